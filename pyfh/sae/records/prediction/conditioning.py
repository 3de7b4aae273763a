"""Simulated censuses, made to meet bounds and totals.

A draw keeps its rank in each area's posterior. That posterior, taken as a normal, is cut to the
area's bounds and tilted until the draw meets the totals (Lindqvist and Taraldsen 2005). For
independent normal areas with totals, or with bounds, this is exact conditioning. A draw that no
constraint is near stays as it is, whatever the posterior's shape.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from pyfh.posterior import Array
from pyfh.sae.engines.latent.tilted import log_mass
from pyfh.sae.fit.benchmarking import adjust
from pyfh.sae.region.constraints import Region, Totals

# Tilting brings a sum within this many sds of its total, and raking does the rest.
_NEAR, _MOST_SWEEPS = 1e-3, 25


class _Tilted:
    """``values`` are (census, area), after each posterior's mean has moved by ``shift`` sds."""

    def __init__(self, theta: Array, limits: Array, bounds: Array) -> None:
        self.mean, self._bounds = theta.mean(axis=0), bounds
        self.free = (bounds[0] < bounds[1]) & (np.ptp(theta, axis=0) > 1e-9 * np.abs(self.mean))
        self.sd = np.where(self.free, theta.std(axis=0), 1)
        low, high = (np.where(self.free, limits, [[-np.inf], [np.inf]]) - self.mean) / self.sd
        z = np.clip((theta - self.mean) / self.sd, low, high)
        # The logs of each draw's rank, and of 1 less that.
        self._ranks = np.array([log_mass(low + 0 * z, z), log_mass(z, high + 0 * z)])
        self._ranks = np.nan_to_num(self._ranks - log_mass(low, high), nan=-np.inf)
        self._original, self.shift = theta, np.zeros(theta.shape)
        self._update()

    def _update(self) -> None:
        ends = (np.where(self.free, self._bounds, [[-np.inf], [np.inf]]) - self.mean) / self.sd
        (low, high), (rank, rest) = ends[:, None] - self.shift, self._ranks
        below = np.logaddexp(rest + log_ndtr(low), rank + log_ndtr(high))
        above = np.logaddexp(rest + log_ndtr(-low), rank + log_ndtr(-high))
        z = np.sign(above - below) * ndtri_exp(np.minimum(below, above))
        values = np.where(self.free, self.mean + self.sd * (z + self.shift), self._original)
        self.values = np.clip(values, *self._bounds)
        held = np.exp(rest + (z**2 - low**2) / 2) + np.exp(rank + (z**2 - high**2) / 2)
        self._slopes = self.free * self.sd * np.clip(1 - held, 1e-9, 1)

    def toward(self, totals: Totals, amounts: Array) -> bool:
        """One step of Newton's method. Says whether the sums were near these ``amounts``."""
        groups, weights, codes = totals.groups, totals.weights, totals.groups.codes
        gap = amounts - groups.weighted_sums(self.values, weights)
        gap = gap if totals.exact else np.minimum(gap, 0)
        # An area moves as it covaries with the sum, if all of a group are correlated alike.
        sds = weights * self.sd * self.free
        alone, together = groups.sums(sds**2), groups.sums(sds) ** 2
        variance = groups.weighted_sums(self._original, weights).var(axis=0)
        if ((np.abs(gap) <= _NEAR * np.sqrt(alone)) | (alone == 0)).all():
            return True
        rho = np.clip(np.nan_to_num((variance - alone) / (together - alone)), 0, 1)[codes]
        direction = (sds > 0) * ((1 - rho) * sds / np.sqrt(together[codes] + 1e-300) + rho)
        mass = groups.weighted_sums(self._slopes, weights * direction)
        step = direction * np.divide(gap, mass, out=np.zeros(gap.shape), where=mass > 0)[:, codes]
        # At a bound the slope is near zero, and a whole step would overshoot.
        reach = 3 + np.abs(self.shift)
        self.shift += np.clip(step, -reach, reach)
        self._update()
        return False


def conditioned(
    theta: Array, region: Region, limits: Array, kept: Totals | None, rng: np.random.Generator
) -> Array:
    """``theta`` is (census, area), within rows of ``limits``.

    The sums of ``kept`` stay what they are in each census, as far as the bounds allow.
    """
    bounds = np.clip([region.lower, region.upper], *limits)
    with np.errstate(all="ignore"):
        draws = _Tilted(theta, limits, bounds)
        if kept is not None:
            ends = (np.array([kept.sums(x) for x in rows]) for rows in (limits, bounds))
            sums = _Tilted(kept.groups.weighted_sums(theta, kept.weights), *ends).values
            any(draws.toward(kept, sums) for _ in range(_MOST_SWEEPS))
        for totals in (x for x in region.sets if x.se is not None):
            assert totals.se is not None
            # A total with an error is one more observation of the sum.
            sums = totals.groups.weighted_sums(draws.values, totals.weights)
            gain = sums.var(axis=0) / (sums.var(axis=0) + totals.se**2)
            sums += gain * (totals.amounts + totals.se * rng.standard_normal(sums.shape) - sums)
            any(draws.toward(totals, sums) for _ in range(_MOST_SWEEPS))
        binding = [x for x in region.sets if x.binding]
        for _ in range(_MOST_SWEEPS):
            if not [x for x in binding if not draws.toward(x, x.amounts)]:
                break
    if not binding:
        return draws.values
    return adjust(draws.values[None], binding, "difference", ~draws.free, list(bounds), None)[0]
