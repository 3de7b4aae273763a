"""The region on the standardised scale, laid out for the Gibbs sampler's kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyfh._kernels import ROW
from pyfh.posterior import Array
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Codes, Mask
from pyfh.sae.region.constraints import Region

Indices = NDArray[np.intc]

# How widely each round of pairs strays from the order of the areas' sizes, in log units. Like
# sizes trade most; the two rounds with no noise link every area to every other.
# Their number is prime, so that each serves in turn for draws and for reflections.
_PAIR_NOISE = np.array([0, 2, 3, 2, 5, 3, 2, 3, 0, 3, 2, 3, 100, 2, 3, 4, 2]) / 10


@dataclass(frozen=True, eq=False)
class Limits:
    """An entry for each padded area, and then one for the room left under each maximum.

    With those, every total is exact: Σ weight·θ over the entries whose ``total`` is g equals
    ``amounts[g]``. Fixed areas count in none; their ``total``, like that of a free area, is -1.
    """

    lower: Array
    upper: Array
    weight: Array
    total: Codes
    amounts: Array
    # For each room, one over the variance of its total; 0 under a maximum.
    firmness: Array
    areas: int

    @classmethod
    def of(cls, region: Region, bounds: Array, scaled: Scaled) -> "Limits":
        """``bounds`` are the region's, on the model's scale."""
        lower, upper = (scaled.pad(side) for side in scaled.standardise(bounds))
        weight, total = np.ones(scaled.size), np.full(scaled.size, -1)
        amounts = firmness = np.empty(0)
        totals, counted = region.totals, np.flatnonzero(region.counted)
        if totals and counted.size:
            codes = totals.groups.codes[counted]
            used = np.bincount(codes).nonzero()[0]
            total[counted] = used.searchsorted(codes)
            known = totals.sums(np.where(region.fixed, region.lower, scaled.offset))
            weights = (totals.weights * scaled.unit)[counted]
            weight[counted] = weights / weights.max()
            amounts = (totals.amounts - known)[used] / weights.max()
            if totals.se is not None:
                firmness = (weights.max() / totals.se[used]) ** 2
            elif not totals.exact:
                firmness = np.zeros(len(used))
        rooms = len(firmness)
        return cls(
            lower=np.append(lower, np.where(firmness > 0, -np.inf, 0)),
            upper=np.append(upper, np.full(rooms, np.inf)),
            weight=np.append(weight, np.ones(rooms)),
            total=np.append(total, np.arange(rooms)),
            amounts=amounts,
            firmness=firmness,
            areas=len(scaled.y),
        )

    @property
    def rooms(self) -> int:
        return len(self.firmness)

    @property
    def free(self) -> Mask:
        return self.lower < self.upper

    @property
    def is_area(self) -> Mask:
        return np.arange(len(self.lower)) < self.areas

    def rows(self) -> Array:
        return np.array([self.lower, self.upper, self.weight, 1 / self.weight])

    def sums(self, values: Array | Mask) -> Array:
        return np.bincount(self.total + 1, values, len(self.amounts) + 1)[1:].astype(float)

    def spread(self, scaled: Scaled) -> Array:
        """Roughly the posterior sd of each entry; it only guides the start and the pairing."""
        padded, n = scaled.padded, scaled.size
        keep = 1 / (1 + padded.variance)
        centre, spread = keep * padded.direct, np.sqrt(keep * padded.variance)
        beyond = np.maximum(self.lower[:n] - centre, centre - self.upper[:n]) / spread
        spread = np.append(spread / np.maximum(1, 1.7 + 0.6 * beyond), np.zeros(self.rooms))
        spread[n:] = (self.sums(self.weight * spread) / self.sums(self.is_area))[: self.rooms]
        return spread

    def singles(self) -> tuple[Indices, Indices]:
        """The areas that can move alone, by maximum, and where each maximum's areas start."""
        alone = np.flatnonzero(self.free & self.is_area & ((self.total < 0) | (self.rooms > 0)))
        alone = alone[np.argsort(self.total[alone], kind="stable")]
        starts = np.searchsorted(self.total[alone], np.arange(self.rooms + 1))
        return alone.astype(np.intc), starts.astype(np.intc)

    def entered(self, theta: Array, spread: Array) -> Array:
        """θ moved into the region, each entry by about its share of the variance ``spread``²."""

        def own(sums: Array) -> Array:
            return np.append(sums, 0)[self.total]

        theta, variances = np.clip(theta, self.lower, self.upper), (self.weight * spread) ** 2
        # What the bounds keep from the first round is then made up by any entry with room.
        for share in (variances / (own(self.sums(variances)) + 1e-300)).clip(max=1), 1:
            gap = own(self.amounts - self.sums(self.weight * theta))
            room = self.weight * np.where(gap > 0, self.upper - theta, theta - self.lower)
            room = np.clip(room, 0, np.abs(gap) * share)
            offered = np.maximum(own(self.sums(room)), np.abs(gap)) + 1e-300
            theta += gap * room / offered / self.weight
        return theta

    def matchings(self, spread: Array, rng: np.random.Generator) -> Indices:
        """Rounds of disjoint pairs within the totals, as (round, 2, pair).

        Each pairs neighbours in an order by size, from which the entry at a *cut* is moved last.
        One of an odd number so sits out, and two rounds pair each with either neighbour.
        """
        entries, rounds = np.flatnonzero(self.total >= 0), len(_PAIR_NOISE)
        total, counts = self.total[entries], np.bincount(self.total[entries])
        size = np.log(self.weight * np.minimum(spread, self.upper - self.lower + 1e-300))[entries]
        keys = size + _PAIR_NOISE[:, None] * rng.standard_normal((rounds, len(entries)))
        orders = entries[(total + keys / (4 * np.abs(keys).max(initial=1))).argsort(axis=1)]
        cuts = np.where(counts % 2, rng.integers(counts, size=(rounds, len(counts))), counts)
        cuts[0], cuts[rounds // 2] = counts, 0
        group = np.repeat(np.arange(len(counts)), counts - counts % 2)
        place = np.arange(len(group)) - group.searchsorted(group)
        place = (place + (place >= cuts[:, group])) % counts[group]
        place += (counts.cumsum() - counts)[group]
        pairs = np.take_along_axis(orders, place, axis=1).reshape(rounds, len(group) // 2, 2).mT
        # The padding pairs an area with itself, which changes nothing.
        padding = [(0, 0), (0, 0), (0, -pairs.shape[2] % ROW)]
        return np.pad(pairs, padding, constant_values=np.argmax(self.total >= 0)).astype(
            np.intc, "C"
        )
