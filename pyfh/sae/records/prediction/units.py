"""The census's units that are simulated: all of a small area's, and an even spread of a large's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.records.census import Census, together
from pyfh.sae.records.prediction.spread import GOLDEN

# About this many units are simulated in all, with limits for an area and for a part of one.
_IN_ALL, _FEWEST, _MOST, _FEWEST_OF_A_PART = 150_000, 100, 2000, 50
# Indices are scaled to span less than 1, so that an area's code plus an index sorts by both. A tie
# is broken by far less than any real difference, and far more than rounding.
_SPAN, _TIE = 0.8, 1e-7


def evenly(mass: Array, stratum: Codes, wanted: Codes) -> Codes:
    """A systematic sample of rows by their ``mass``: so many from each of the sorted strata."""
    totals, own = np.bincount(stratum, mass, len(wanted)), np.repeat(np.arange(len(wanted)), wanted)
    places = (np.arange(len(own)) - (wanted.cumsum() - wanted)[own] + 0.5) / wanted[own]
    return np.searchsorted(mass.cumsum(), (totals.cumsum() - totals)[own] + places * totals[own])


class Units(NamedTuple):
    """Census rows, by area and then by group. Each ``stands_for`` so many units."""

    row: Codes
    area: Codes
    group: Codes
    stands_for: Array
    X: Array


class Population:
    """The census's rows in the areas of ``labels``, and how many units of each are ``left``.

    ``index`` is coefficients that order units by their prediction.
    """

    def __init__(self, census: Census, labels: pd.Index, index: Array) -> None:
        self._census, self._labels, self._coefficients = census, labels, index
        self.area, values = census.areas(labels), np.hstack([X @ index for _, X in census.pieces()])
        self.left = self.count = np.where(self.area < 0, 0, census.count)
        self._low, self._range = values.min(), np.ptp(values) or 1.0
        # Ties are broken evenly, so that the order of the census's rows does not matter.
        self._index = self._scaled(values) + _TIE * (np.arange(len(values)) * GOLDEN % 1)
        self._order = np.argsort(self.area + self._index)

    def _scaled(self, values: Array) -> Array:
        return 0.1 + _SPAN * np.clip((values - self._low) / self._range, 0, 1)

    def traits(self, areas: int) -> Array:
        """By area, the logs of its number of units and of their index's sd, less their means.

        Units that differ in what is known of them tend to differ in what is not. Areas beyond the
        census have 0.
        """
        size, sums, squares = (
            np.bincount(self.area + 1, self.count * self._index**k)[1:] for k in range(3)
        )
        squares = np.maximum(squares - sums**2 / size, 0)
        # Two units of the common spread keep an area of one or two from seeming uniform.
        variance = (squares + 2 * squares.sum() / size.sum()) / (size + 1) + _TIE
        traits = np.log([size, np.sqrt(variance)]).T
        return np.pad(traits - traits.mean(axis=0), ((0, areas - len(size)), (0, 0)))

    def context(self, block: Codes) -> Array:
        """By block of rows within an area: its mean index less the area's."""
        area, size = self.area + 1, np.bincount(self.area + 1, self.count)
        sums = np.bincount(area, self.count * self._index)
        gaps = self._index - (sums / np.maximum(size, 1e-300))[area]
        means = np.bincount(block, self.count * gaps) / np.maximum(
            np.bincount(block, self.count), 1e-300
        )
        return means * self._range / _SPAN

    def match(self, X: Array, area: Codes, kinds: Sequence[tuple[Codes, Codes]]) -> Codes:
        """Take from the census, for each record, a unit of its area with the nearest prediction.

        It is of the same ``kinds``, such as clusters, each given for the rows and for the records.
        """
        theirs, ours = together((self.area, area), *kinds) if kinds else (self.area, area)
        order = np.argsort(theirs + self._index) if kinds else self._order
        keys = ours + self._scaled(X @ self._coefficients) - _TIE / 100
        turn, ends = np.argsort(keys), np.append(0, self.count[order].cumsum())
        places = ends[np.searchsorted((theirs + self._index)[order], keys[turn])]
        # No two records take one unit, and each leaves room in its area for those after it.
        rank, own = np.arange(len(turn)), area[turn]
        last = np.bincount(self.area + 1, self.count)[1:].cumsum()[own]
        places = np.minimum(places, last - (np.bincount(own).cumsum()[own] - rank))
        places = np.maximum.accumulate(places - rank) + rank
        rows = np.empty(len(turn), np.intp)
        rows[turn] = order[np.searchsorted(ends, places + 0.5) - 1]
        self.left = np.maximum(self.count - np.bincount(rows, minlength=len(self.count)), 0)
        return rows

    def units(self, group: Codes) -> Units:
        """Those that stand for what is left, given each row's group."""
        areas = len(self._labels)
        order = self._order[self.left[self._order] > 0]
        area, mass, groups = self.area[order], self.left[order], group.max() + 1
        most = int(np.clip(_IN_ALL // areas, _FEWEST, _MOST))
        # A small area keeps its order, and so its random numbers, however it is grouped.
        large = np.bincount(area, mass, areas) > most
        keys = area * groups + group[order] * large[area]
        if (keys[1:] < keys[:-1]).any():
            turn = np.argsort(keys, kind="stable")
            order, area, mass, keys = order[turn], area[turn], mass[turn], keys[turn]
        first = np.diff(keys, prepend=-1) > 0
        stratum, parts = first.cumsum() - 1, np.bincount(area[first])[area[first]]
        totals = np.bincount(stratum, mass)
        wanted = np.clip(totals.round(), 1, np.maximum(most // parts, _FEWEST_OF_A_PART))
        chosen = evenly(mass, stratum, wanted.astype(np.intp))
        row, count = order[chosen], (totals / wanted)[stratum[chosen]]
        return Units(row, area[chosen], group[row], count, self._census.design(row))
