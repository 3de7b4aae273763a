"""The shadow of a model with constraints: its sites, and their likelihood at given means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core._cells import Bounds
from pyfh.sae.core.sparse import LANES, Product
from pyfh.sae.engines.structured.gaussian import total_rows
from pyfh.sae.engines.structured.split import Split
from pyfh.sae.engines.structured.system import KNOWN, Sites, Sums, System
from pyfh.sae.spec import Spec


class Sighting(NamedTuple):
    """One chain's cells at one moment. The last two are what `Walker.shape` returns."""

    mean: Array
    errors: Array
    spread: Array
    cells: Array
    totals: Array


class Shadow:
    """The sites' drift is in proportion to how far the mean spread is from ``typical``."""

    def __init__(self, system: System, typical: float = 0.0) -> None:
        self.system, self._typical = system, typical
        self.sites = sites = system.sites
        self.split = Split(self.system)
        self._precision, self._pull = (np.repeat(x[:, None], LANES, 1) for x in sites[:2])
        if sites.sums:
            self._sums, self._squares = Product(sites.sums.rows), Product(sites.sums.rows**2)

    def drifted(self, spread: Array) -> list[Array]:
        """The weights of the drift's two terms, if there is a drift."""
        distance = spread.mean(axis=0) - self._typical if self.sites.drift is not None else None
        return [] if distance is None else [distance, distance**2]

    def weigh(
        self, mean: Array, errors: Array | None, spread: Array, wanted: bool = True
    ) -> tuple[Array, Array, Array]:
        """The sites' log likelihood, with θ integrated out; its slope in the means and the errors.

        The first is left as zeros unless it is ``wanted``.
        """
        sites, height = self.sites, np.zeros(LANES)
        if sites.drift is not None:
            mean = mean - sites.drift[:, None] * self.drifted(spread)[0]
        seen = mean if errors is None else mean + errors
        kept = 1 / (1 + self._precision * spread)
        slope = kept * (self._pull - self._precision * seen)
        if wanted:
            terms = np.log(kept) + self._pull * (seen + slope * spread) + slope * seen
            height = np.ones(len(terms)) @ terms / 2
        if not sites.sums:
            return height, slope, slope
        gap = sites.sums.amounts[:, None] - self._sums(mean + spread * slope)
        variance = sites.sums.variance[:, None] + self._squares(spread * kept)
        tilt = self._sums.back(gap / variance)
        height -= (gap**2 / variance + np.log(variance)).sum(axis=0) / 2
        return height, slope + tilt * kept, slope + tilt * (kept - 1)


def fit_shadow(spec: Spec, sightings: Sequence[Sighting], damping: float = 0.0) -> Shadow:
    """Sites with the slope and the curvature that the true weight has on average.

    ``damping``, from 0 to 1, holds the means nearer to where they were seen.
    """
    mean, errors, spread, cells, totals = map(np.array, zip(*sightings, strict=True))
    slope, bend, reach = cells.swapaxes(0, 1)
    typical, drift = float(spread.mean()), None
    if spec.normalised:
        drift = _drift(spec, mean.mean(axis=0), spread.mean(axis=0)) / typical
        mean = mean - drift * (spread.mean(axis=1, keepdims=True) - typical)
    # A cell's average curvature may not be upwards, though it may be in some sightings.
    bend = bend - np.minimum(bend.mean(axis=0), 0)
    bend += damping * (1 - bend) * spec.scaled.active
    left = np.maximum((1 - bend).mean(axis=0), KNOWN)
    precision = np.maximum((bend / spread).mean(axis=0), 0) / left
    pull = (bend / spread * (mean + errors) + slope).mean(axis=0) / left
    sums = None
    if spec.region.counted.any():
        rows, limits = total_rows(spec, reach.mean(axis=0) / left), spec.limits
        tilt, variance = totals.swapaxes(0, 1)
        whole = variance.mean(axis=0)
        if limits.rooms and limits.firmness.all():
            whole += 1 / limits.firmness
        elif limits.rooms:
            # A maximum holds a sum only while it tilts it.
            whole /= np.maximum((tilt != 0).mean(axis=0), 1e-3)
        amounts = tilt.mean(axis=0) * whole + rows @ (mean + spread * slope).mean(axis=0)
        own = rows**2 @ (spread.mean(axis=0) * left)
        sums = Sums(rows, amounts, np.maximum(whole - own, 1e-4 * whole))
    return Shadow(System(spec, Sites(precision, pull, sums, drift)), typical)


def _drift(spec: Spec, mean: Array, spread: Array) -> Array:
    """How far each mean must move, for each unit of log spread, to keep its mean within bounds.

    Beside a close bound the data fix little else, so the posterior is a ridge in this direction.
    """
    bounds, pad = Bounds(*spec.prior_bounds), spec.scaled.pad
    (_, before, variance), (_, after, _) = (
        bounds.moments(pad(mean), pad(np.sqrt(spread * growth), 1))[:, : len(mean)]
        for growth in (1, 1.001)
    )
    one_sided = np.isfinite(spec.prior_bounds[:, : len(mean)]).sum(axis=0) == 1
    return np.where(one_sided, (before - after) / 0.001 * spread / np.maximum(variance, 1e-300), 0)
