"""Indicators for groups of units, gathered one area at a time so that memory stays small."""

from collections.abc import Sequence

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.records.indicators import Indicator

# A large group's incomes are kept as the means of this many equal shares of its people. That moves
# a Gini coefficient by about 1e-6.
_SHARES = 1024


def _in_order(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Each census's incomes, sorted, and their weights: in one row if those are all equal."""
    count = max(len(y) for y, _ in parts)
    y = np.hstack([y if len(y) == count else y.repeat(count, axis=0) for y, _ in parts])
    weight = np.concatenate([weight for _, weight in parts])
    if (weight == weight[0]).all():
        y.sort()
        return y, weight[None]
    order = y.argsort()
    weight = weight.take(order)
    order += np.arange(0, y.size, y.shape[1])[:, None]
    return y.take(order), weight


def _condensed(y: Array, weight: Array) -> tuple[Array, Array]:
    """From the Lorenz curve of sorted incomes."""
    people, amounts = (np.pad(x.cumsum(axis=1), ((0, 0), (1, 0))) for x in (weight, y * weight))
    edges, share = np.linspace(0, people[0, -1], _SHARES + 1, retstep=True)
    curves = zip(np.broadcast_to(people, amounts.shape), amounts, strict=True)
    return np.diff([np.interp(edges, *x) for x in curves]) / share, np.full(_SHARES, share)


def _gini(parts: Sequence[tuple[Array, Array]]) -> Array:
    """Σ wᵢwⱼ|yᵢ - yⱼ| over pairs, over Σw Σwy.

    Known incomes are kept apart from simulated ones, which then have equal weights and sort fast.
    """
    kinds = ([x for x in parts if (len(x[0]) == 1) == known] for known in (True, False))
    each = [_in_order(some) for some in kinds if some]
    gaps = sum(np.vecdot(y, w * (2 * w.cumsum(axis=1) - w - w[0].sum())) for y, w in each)
    if len(each) == 2:
        ([known], [own]), (y, weight) = each
        # The distance from all the known incomes is linear between them, and beyond them.
        ends = np.r_[min(y[:, 0].min(), known[0]), known, max(y[:, -1].max(), known[-1])]
        people, amounts = (np.r_[0, x.cumsum(), x.sum()] for x in (own, own * known))
        distances = ends * (2 * people - people[-1]) + amounts[-1] - 2 * amounts
        gaps = gaps + np.vecdot(np.interp(y, ends, distances), weight)
    scale = np.atleast_1d(sum(np.vecdot(*x) for x in each) * sum(w[0].sum() for _, w in each))
    # Where nobody has anything, all are equal.
    return np.divide(gaps, scale, out=np.zeros(len(scale)), where=scale != 0)


class Tally:
    """The indicators of one group, in each simulated census."""

    def __init__(self, indicators: Sequence[Indicator]) -> None:
        self._indicators, self._people = indicators, 0.0
        self._sums: list[Array | float] = [0.0] * len(indicators)
        self._parts: list[tuple[Array, Array]] = []

    def add(self, y: Array, weight: Array, line: Array | float) -> None:
        """``y`` is (census, unit), with one row for units whose incomes are known."""
        self._people += weight.sum()
        for k, indicator in enumerate(self._indicators):
            if indicator.additive:
                self._sums[k] = self._sums[k] + indicator.of_units(y, line) @ weight
        if not all(x.additive for x in self._indicators):
            self._parts.append((y, weight))
            if sum(len(weight) for _, weight in self._parts) > 4 * _SHARES:
                self._parts = [_condensed(*_in_order(self._parts))]

    def values(self) -> list[Array | float]:
        found, ordered = list[Array | float](), None
        for indicator, sums in zip(self._indicators, self._sums, strict=True):
            if indicator.additive:
                found.append(sums / self._people)
            elif indicator.kind == "gini":
                found.append(_gini(self._parts))
            else:
                ordered = ordered or _in_order(self._parts)
                found.append(indicator.of_sorted(*ordered))
        return found
