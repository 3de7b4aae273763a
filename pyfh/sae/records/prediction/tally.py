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
    y = np.hstack([np.broadcast_to(y, (count, y.shape[1])) for y, _ in parts])
    weight = np.concatenate([weight for _, weight in parts])
    if np.ptp(weight) == 0:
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


class Tally:
    """The indicators of one group, in each simulated census."""

    def __init__(self, indicators: Sequence[Indicator]) -> None:
        self._indicators, self._people = indicators, 0.0
        self._sums: dict[Indicator, Array | float] = {x: 0.0 for x in indicators if x.additive}
        self._parts: list[tuple[Array, Array]] = []

    def add(self, y: Array, weight: Array, line: Array | float) -> None:
        """``y`` is (census, unit), with one row for units whose incomes are known."""
        self._people += weight.sum()
        for indicator in self._sums:
            self._sums[indicator] = self._sums[indicator] + indicator.of_units(y, line) @ weight
        if len(self._sums) < len(self._indicators):
            self._parts.append((y, weight))
            if sum(len(weight) for _, weight in self._parts) > 4 * _SHARES:
                self._parts = [_condensed(*_in_order(self._parts))]

    def values(self) -> list[Array | float]:
        ordered = _in_order(self._parts) if self._parts else ()
        return [
            self._sums[x] / self._people if x.additive else x.of_sorted(*ordered)
            for x in self._indicators
        ]
