"""Poverty mapping: fit the records' log incomes, and predict an indicator over a census."""

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.records import clusters
from pyfh.sae.records.census import Census
from pyfh.sae.records.continuous import reduce
from pyfh.sae.records.indicators import Indicator
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.sample import Sample

# Units whose predictions differ by under this share of the units' sd share a cell.
_CELL, _MOST_CELLS = 1 / 8, 256
_MOST_RECORDS = 50_000


def learn_shift(sample: Sample) -> float:
    """The c for which the residuals of log(y + c) within areas have no skewness."""
    used = slice(None, None, 1 + len(sample.y) // _MOST_RECORDS)
    y, area, X = sample.y[used], sample.area[used], sample.X[used]
    # With few records in an area, taking out its mean would take out their skewness too.
    size = np.bincount(area)[area] + 2.0
    columns = [x - np.bincount(area, x - x.mean())[area] / size for x in X.T]
    basis = np.linalg.qr(np.column_stack(columns)).Q
    least, spread, low, high = sample.y.min(), sample.y.std(), -7.0, 4.5
    for _ in range(12):
        middle = (low + high) / 2
        logs = np.log(y - least + spread * np.exp(middle))
        logs -= np.bincount(area, logs - logs.mean())[area] / size
        residuals = logs - basis @ (basis.T @ logs)
        low, high = (low, middle) if np.square(residuals) @ residuals > 0 else (middle, high)
    return float(spread * np.exp((low + high) / 2) - least)


def _slopes_covariance(sample: Sample, logs: Array, beta: Array) -> Array:
    """That of the records' own estimate of β, over the units' variance."""
    rho = clusters.correlation(sample, logs - sample.X @ beta)
    precisions = sample.effective_weight / clusters.design_effects(sample, rho)
    return Nested.of(sample, logs, precisions, np.ones(len(logs))).fitted().covariance


class Mapping:
    """``reduced`` is for every area of ``labels``; the first ``wanted`` are in the census."""

    def __init__(
        self,
        sample: Sample,
        census: Census,
        labels: pd.Index,
        wanted: int,
        means: Array,
        indicator: Indicator,
        shift: float | None,
    ) -> None:
        indicator.require_suited(sample.y)
        self.shift = learn_shift(sample) if shift is None else float(shift)
        if not sample.y.min() + self.shift > 0:
            raise InputError(
                f"shift={shift!r} leaves an income of {sample.y.min():,.6g} without a logarithm. "
                "Give a larger shift, or leave it out to have it learned."
            )
        self._indicator, self._sample = indicator, sample
        logs = np.log(sample.y + self.shift)
        reduced = reduce(sample, logs, means, None, total=False)
        self._slopes_root = np.linalg.cholesky(_slopes_covariance(sample, logs, reduced.beta))
        assert reduced.noise is not None
        self._sd, self.reduced = reduced.noise[0, 0], reduced._replace(noise=None)
        self._degrees = len(sample.y) - len(sample.names) - np.count_nonzero(sample.size) / 2

        # The census, as cells of units with all but the same prediction.
        predicted, p = sample.X @ reduced.beta, len(sample.names)
        width = max(_CELL * self._sd, 2 * np.ptp(predicted) / _MOST_CELLS)
        middle, sums = (
            (predicted.min() + predicted.max()) / 2,
            np.zeros((1 + p, wanted * _MOST_CELLS)),
        )
        for codes, design, counts in census.pieces(labels[:wanted]):
            place = np.floor((design @ reduced.beta - middle) / width + _MOST_CELLS / 2)
            cell = codes * _MOST_CELLS + np.clip(place, 0, _MOST_CELLS - 1).astype(np.intp)
            for row, x in zip(sums, (1, *design.T), strict=True):
                row += np.bincount(cell, x * counts, len(row))
        self._cells = sums.reshape(1 + p, wanted, _MOST_CELLS).swapaxes(0, 1)

    def shown(self) -> Reduced:
        """The wanted areas, with the indicator's direct estimates where it is a mean over units."""
        sample, terms = self._sample, self._indicator.of_units(self._sample.y)
        direct = se = np.full(sample.areas, np.nan)
        if terms is not None:
            direct = sample.means(terms)
            se = clusters.direct_errors(sample, terms, clusters.correlation(sample, terms))
        return self.reduced._replace(direct=direct, direct_se=se).of_areas(slice(len(self._cells)))

    def draws(self, theta: Array, rng: np.random.Generator) -> Array:
        """The indicator, from draws of each area's mean log income.

        The units lie about that mean by the records' slopes. The area model's β will not do: it
        is a slope between areas, of which areas with like means say next to nothing.
        """
        shape, count = theta.shape[:2], theta[..., 0].size
        sd = self._sd * np.sqrt(self._degrees / rng.chisquare(self._degrees, count))
        errors = rng.standard_normal((count, len(self.reduced.beta))) @ self._slopes_root.T
        beta = self.reduced.beta + sd[:, None] * errors
        found = np.empty((len(beta), len(self._cells)))
        for i, sums in enumerate(self._cells):
            counts, design = sums[0, sums[0] > 0], sums[1:, sums[0] > 0]
            offsets = beta @ (design / counts - self.reduced.X[i, :, None])
            means = theta[..., i].reshape(-1, 1) + offsets
            found[:, i] = self._indicator.draws(means, counts, sd, self.shift, rng)
        return found.reshape(*shape, -1)
