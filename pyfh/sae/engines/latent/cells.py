"""The areas and the totals' remainders, as the kernels take them (see ``latent.h``)."""

from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.part import Family
from pyfh.sae.engines.latent.totals import sums_of
from pyfh.sae.spec import Spec, once

#: The variance of a cell that is known. With any less, rounding would reach the likelihood.
KNOWN = 1e-7
# A t with this many degrees of freedom is a normal, to eight digits.
_NORMAL = 1e8


class Cells(NamedTuple):
    """Standardised bounds, curve and data. The first ``areas`` entries are the areas'.

    Where ``cut``, the bounds truncate the cell's prior, and ``softness`` and ``lift`` only choose
    the coordinate in which a chain moves. Elsewhere they are a link of that softness.
    """

    areas: int
    lower: Array
    upper: Array
    cut: np.ndarray
    softness: Array
    lift: Array
    curve: str | None
    offset: Array
    unit: Array
    direct: Array
    precision: Array
    family: Family

    def uncut(self) -> "Cells":
        """Without the bounds that truncate, so that such a cell's η is its t."""
        lower, upper = np.where(self.cut, [[-np.inf], [np.inf]], [self.lower, self.upper])
        return self._replace(lower=lower, upper=upper, lift=0 * self.lift)


def data(spec: Spec) -> tuple[Array, Array]:
    """The standardised direct estimates and their variances. What constraints fix is known."""
    scaled, (lower, upper), (low, high) = spec.scaled, spec.bounds, spec.link_bounds
    fixed = lower == upper
    y = np.where(fixed, scaled.standardise(np.where(fixed, lower, 0)), scaled.y)
    variance = np.where(scaled.sampled, scaled.variance, np.inf)
    # No link reaches its bound, so an area that is held there says nothing of the parameters.
    silent = ((lower <= low) | (upper >= high)) & ~spec.areas.exact
    # Unless the others are too few to tell them.
    silent &= np.count_nonzero((scaled.sampled | fixed) & ~silent) > scaled.X.shape[1] + 4
    return y, np.where(fixed, np.where(silent, np.inf, 0), variance)


def model_scale(spec: Spec) -> tuple[Array, Array]:
    """The offset and unit of θ. They undo what `KNOWN` adds to a cell that is all but known."""
    y, variance = data(spec)
    kept = np.where(spec.bounds[0] == spec.bounds[1], 0, np.sqrt(np.minimum(variance / KNOWN, 1)))
    return spec.scaled.offset + spec.scaled.unit * y * (1 - kept), spec.scaled.unit * kept


@once
def cells_of(spec: Spec) -> Cells:
    scaled, sums, (y, variance) = spec.scaled, sums_of(spec), data(spec)
    free, rooms = spec.bounds[0] < spec.bounds[1], len(sums.lower)
    lower, upper = scaled.standardise(np.where(free, spec.bounds, [[-np.inf], [np.inf]]))

    def padded(values: Array | np.ndarray | float, fill: Array | float = 0) -> Array:
        return np.append(np.broadcast_to(values, len(y)), np.broadcast_to(fill, rooms))

    family = spec.family
    if spec.likelihood:
        seen, variance = free & scaled.sampled, np.where(free, np.inf, variance)
        events, trials = padded(family.events * seen), padded(family.trials * seen)
        family = family._replace(events=events, trials=trials, shift=padded(family.shift))
    df = np.where(free, np.fmin(family.df, _NORMAL), _NORMAL)
    return Cells(
        areas=len(y),
        lower=padded(lower, sums.lower),
        upper=padded(upper, np.inf),
        cut=padded(free & spec.truncated, np.isfinite(sums.lower)) > 0,
        softness=padded(spec.softness, 1),
        lift=padded(0),
        curve=spec.areas.link.name if spec.curved else None,
        offset=padded(scaled.offset),
        unit=padded(scaled.unit, 1),
        direct=padded(y),
        precision=padded(1 / np.maximum(variance, np.where(free, KNOWN / 1000, KNOWN))),
        family=family._replace(df=padded(df, _NORMAL)),
    )
