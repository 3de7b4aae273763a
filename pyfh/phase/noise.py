"""Objects laid out by band, night and apparition, and what their best fits learn of the noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyfh.errors import InputError
from pyfh.phase import _fitting, _learning, _noise, scales
from pyfh.phase._arrays import WIDTH, Floats, Indices, padded
from pyfh.phase.epochs import epochs, in_blocks, station_numbers
from pyfh.phase.models import Model
from pyfh.phase.observations import Observations, ObservedCurve
from pyfh.phase.priors import NOISE

# Rows for each call of a kernel, between which Ctrl-C is heard.
_CHUNK = 20_000
# The sd of the normal that stands in for a flat prior on H or m0.
FLAT = 1e3


def is_robust(noise: str) -> bool:
    if noise not in ("robust", "gaussian"):
        raise InputError(f"noise must be 'robust' or 'gaussian', not {noise!r}.")
    return noise == "robust"


def _chunks(offsets: Indices) -> list[tuple[int, int]]:
    edges = np.unique(
        np.r_[offsets.searchsorted(np.arange(0, offsets[-1], _CHUNK)), len(offsets) - 1]
    )
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))


def least_squares(
    model: Model,
    terms: Floats,
    values: Floats,
    weights: Floats,
    offsets: Indices,
    constrained: bool,
) -> tuple[Floats, Floats]:
    """The padded parameters of each group of rows, and their standard errors."""
    params, se = np.zeros((2, len(offsets) - 1, WIDTH))
    fixed = padded([p.is_fixed for p in model.parameters]).astype(np.uint8)
    search = model.starts(constrained), model.profiled, fixed, model.tied and constrained
    for first, last in _chunks(offsets):
        rows, results = offsets[first : last + 1], (params[first:last], se[first:last])
        _fitting.fit(model.formula, terms, values, weights, rows, *search, *results)
    return params, se


class Survey:
    """Object i has the curves first_curve[i]:first_curve[i + 1] of `data`, which are its bands.

    Arrays with an entry for each row are in the kernels' order: by object, night, station and band.
    With `factor`, the scatter multiplies the errors, if there are any, and does not add to them.
    `reference` is the band of each object, counted from 0, against which colours are taken.
    """

    def __init__(
        self,
        model: Model,
        data: Observations,
        first_curve: Indices,
        robust: bool,
        rescale_errors: bool = False,
        reference: Indices | None = None,
    ) -> None:
        self.model, self.data, self.first_curve, self.robust = model, data, first_curve, robust
        self.factor = rescale_errors or data.errors is None
        self.offsets, self.bands = data.offsets[first_curve], np.diff(first_curve)
        self.reference = 0 * self.bands if reference is None else reference
        self.owner = np.repeat(np.arange(len(self.bands)), self.bands)
        owner = np.repeat(self.owner, data.counts)
        band = np.repeat(np.arange(len(data)) - first_curve[self.owner], data.counts)

        night = apparition = station = np.full(len(band), -1, dtype=np.intp)
        self.timed = np.zeros(len(self.bands), dtype=bool)
        if robust and data.times is not None:
            night, apparition = epochs(data.times, owner)
            self.timed = np.logical_or.reduceat(np.isfinite(data.times), self.offsets[:-1])
            night = np.where(self.timed[owner], night, -1)
        if robust and data.stations is not None:
            station = station_numbers(data.stations, owner)
        self.stations = np.maximum.reduceat(station, self.offsets[:-1]) + 1
        self.order = np.lexsort((station, night, owner))
        self.band, self.night, self.apparition, self.station = (
            x[self.order] for x in (band, night, apparition, station)
        )
        self.in_blocks = in_blocks(self.night, self.band, self.offsets) & self.timed
        self.apparitions = (
            self.apparition[self.offsets[1:] - 1] - self.apparition[self.offsets[:-1]] + 1
        )

        self.values = data.values[self.order]
        variance = 1 / data.weights[self.order]
        self.stated = 0 * variance if self.factor else variance
        self.unit = variance if self.factor else np.ones(len(variance))

    @classmethod
    def of(cls, curve: ObservedCurve, rescale_errors: bool = False) -> Self:
        robust = is_robust(curve.noise)
        return cls(curve.model, curve.observations, np.arange(2), robust, rescale_errors)

    @cached_property
    def terms(self) -> Floats:
        return padded(self.model.terms(self.data.alpha[self.order]))

    @cached_property
    def typical(self) -> Floats:
        """Each object's typical error: the geometric mean, or 1 if it has none."""
        logs = np.add.reduceat(np.log(self.data.weights), self.offsets[:-1])
        return np.exp(-logs / np.diff(self.offsets) / 2)

    @cached_property
    def spare(self) -> Indices:
        """For each curve, its object's observations less their free parameters."""
        levels = self.bands * (len(self.model.free) - len(self.model.shape))
        return (np.diff(self.offsets) - levels - len(self.model.shape))[self.owner]

    @cached_property
    def scatter_limits(self) -> tuple[Floats, Floats]:
        """The least and the most scatter of each object's best fit."""
        one = np.ones(len(self.bands))
        if self.factor:
            return NOISE.low * one, NOISE.high * one
        if self.robust:
            unknown = self.spare[self.first_curve[:-1]] < 1
            least = np.where(unknown, scales.ASSUMED_SCATTER, scales.LEAST_SCATTER * self.typical)
            return least, np.where(unknown, least, np.maximum(NOISE.high, self.typical))
        return 0 * one, 0 * one

    def unsorted(self, rows: Floats) -> Floats:
        """From the kernels' order back to that of `data`."""
        out = np.empty_like(rows)
        out[self.order] = rows
        return out

    def outliers(self, learned: "Learned") -> NDArray[np.bool_]:
        """Whether each row of `data`, or its night, has under half its weight."""
        return self.unsorted(np.minimum(learned.trust, learned.night_trust)) < 0.5


@dataclass(frozen=True)
class Learned:
    """The best fits of a survey's objects. Parameters are padded."""

    # For each object: the parameters that its bands share, and their precision matrix.
    shared: Floats
    gram: Floats
    # The noise, in the coordinates of `_learning`.
    coordinates: Floats
    # What the chance of outliers adds to the log likelihood that has the trusts below.
    penalty: Floats
    # The share of its weight that a row keeps, on average, for being one of several in a night.
    crowding: Floats
    # For each curve. `lever` is how far each parameter moves the band's mean magnitude, and
    # `reference_lever` how far it moves the reference band's curve at the same angles.
    params: Floats
    se: Floats
    lever: Floats
    reference_lever: Floats
    colour_se: Floats
    # For each row, in the kernels' order. The residuals are net of all effects.
    trust: Floats
    night_trust: Floats
    residuals: Floats
    station_offsets: Floats

    def colours(self, shared: Floats, params: Floats, reference: Indices) -> Floats:
        """Each band's curve less its reference's, averaged over the band's own angles.

        `params` is (..., band, parameter), before `admissible`.
        """
        own, other = params - shared, params.take(reference, axis=-2) - shared
        return (own * self.lever - other * self.reference_lever).sum(axis=-1)


def learn(survey: Survey, constrained: bool = True) -> Learned:
    """Fit each object with its noise, starting from least squares through all its bands."""
    model, objects, curves = survey.model, len(survey.bands), len(survey.data)
    # No one precise row may decide the start, since the scatter is likely to outweigh its error.
    weights = 1 / (
        survey.stated + survey.unit * np.repeat(survey.typical, np.diff(survey.offsets)) ** 2
    )
    start, _ = least_squares(
        model, survey.terms, survey.values, weights, survey.offsets, constrained
    )
    rows = len(survey.values)
    out = Learned(
        shared=start,
        gram=np.zeros((objects, WIDTH, WIDTH)),
        coordinates=np.zeros((objects, 6 + survey.bands.max())),
        penalty=np.zeros(objects),
        crowding=np.zeros(objects),
        params=np.zeros((curves, WIDTH)),
        se=np.zeros((curves, WIDTH)),
        lever=np.zeros((curves, WIDTH)),
        reference_lever=np.zeros((curves, WIDTH)),
        colour_se=np.zeros(curves),
        trust=np.zeros(rows),
        night_trust=np.zeros(rows),
        residuals=np.zeros(rows),
        station_offsets=np.zeros(rows),
    )
    has_level = len(model.free) > len(model.shape)
    noise = _noise.Noise(survey, FLAT if has_level else 0)
    priors = scales.APPARITION, scales.SHAPE, scales.STATION, scales.BAND
    learner = _learning.Learner(survey, noise, constrained, priors, out)
    for first, last in _chunks(survey.offsets):
        learner.run(first, last)
    out.colour_se[survey.in_blocks[survey.owner]] *= scales.RECURRENCE
    return out


def admissible(
    model: Model,
    shared: Floats,
    params: Floats,
    lever: Floats,
    low: Floats,
    high: Floats,
    constrained: bool = True,
) -> Floats:
    """Bring each band's shape back within the limits that the shared one keeps.

    The band's level then moves so that its mean magnitude does not.
    """
    if not model.varied:
        return params
    found = params.copy()
    for j in model.varied:
        found[..., j] = np.clip(params[..., j], low[j], high[j])
    if model.tied and constrained:
        # Go back towards the shared shape, which is admissible, as far as G1 + G2 = 1.
        total = found[..., 1] + found[..., 2]
        rise = total - shared[..., 1] - shared[..., 2]
        back = np.divide(total - 1, rise, out=0 * total, where=(total > 1) & (rise > 0))
        for j in model.varied:
            found[..., j] -= np.minimum(back, 1) * (found[..., j] - shared[..., j])
    shift = sum((params[..., j] - found[..., j]) * lever[:, j] for j in model.varied)
    found[..., 0] = np.clip(params[..., 0] + shift, low[0], high[0])
    return found
