"""Complementary suppression: withhold more cells, until none follows from the published sums.

A withheld cell is safe if another table, with that cell changed enough, has the same published
figures. A linear program finds the change that touches the fewest published cells, and those are
withheld too. This is done for one cell after another, so the result is safe but not always least.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.fit.rounding import components
from pyfh.sae.inputs.columns import Codes, Mask
from pyfh.sae.region.constraints import Totals

#: For all that the published figures show, a withheld one could be larger by this share.
PROTECTION = 0.1
# A cell that is withheld only for another's sake need only not follow from them.
_LEAST_CHANGE = 0.01


class Figures(NamedTuple):
    """One quantity, by area, as it counts in a sum.

    ``empty`` areas are known to be zero, and ``known`` totals are public whatever is withheld.
    With shares, each run of so many ``categories`` is one whole.
    """

    values: Array
    units: Array
    empty: Mask
    known: Sequence[Totals]
    categories: int = 0


def complemented(
    withheld: Mask, sums: Any, quantities: Sequence[Figures], confidential: Mask
) -> tuple[Mask, Mask]:
    """All the cells to withhold, and those of them that a known total gives away all the same.

    The cells are the areas, and then the sparse rows of 0 and 1 that are their ``sums``. A cell is
    withheld for every quantity or for none. ``confidential`` areas do not shield each other, since
    each of their respondents knows its own value.
    """
    share = np.where(withheld, PROTECTION, _LEAST_CHANGE)
    tables = [_Table(figures, sums, share, confidential) for figures in quantities]
    withheld, exposed = withheld.copy(), np.zeros(len(withheld), bool)
    while any((withheld & ~table.safe).any() for table in tables):
        for table in tables:
            table.safe |= table.evidently_safe(withheld)
            for cell in np.flatnonzero(withheld & ~table.safe):
                if not table.safe[cell]:
                    exposed[cell] |= not table.protect(cell, withheld)
    return withheld, exposed


class _Table:
    """Its ``rows`` are the cells, and then the known totals."""

    def __init__(self, figures: Figures, sums: Any, share: Array, confidential: Mask) -> None:
        from scipy import sparse

        self.figures, self.share, self.confidential = figures, share, confidential
        self.areas, self.cells = len(confidential), len(share)
        known = [1.0 * (totals.rows > 0) for totals in figures.known if totals.exact]
        self.rows: Any = sparse.vstack([sparse.eye_array(self.areas), sums, *known], "csr")
        self.values = self.rows @ figures.values
        self.signed = (figures.values < 0).any()
        unit = (self.rows @ sparse.diags_array(figures.units)).max(axis=1).toarray().ravel()
        least = np.maximum(unit, 1e-9 * np.abs(self.values).max() or 1)[: self.cells]
        self.needed = np.maximum(share * np.abs(self.values[: self.cells]), least)
        self.empty = self.rows @ (1.0 * ~figures.empty) == 0
        self.safe = self.empty[: self.cells].copy()
        # To withhold a sum costs as much as its areas, and among equals the smaller goes first.
        order = np.argsort(np.argsort(np.abs(self.values), kind="stable"))
        self.price = np.diff(self.rows.indptr) + order / len(order)
        self.columns, self.block_of = self.rows.tocsc(), np.empty(self.areas, np.intp)
        for number, (_, areas) in enumerate(components(self.rows[self.areas :])):
            self.block_of[areas] = number

    def evidently_safe(self, withheld: Mask) -> Mask:
        """Withheld areas that lie in just the same published sums can trade their values."""
        from scipy import sparse

        published = np.r_[~withheld, np.ones(len(self.values) - self.cells, bool)]
        # A sum of random numbers tells one set of rows from another.
        marks = self.rows.T @ (published * np.random.default_rng(0).uniform(1, 2, len(published)))
        hidden = np.flatnonzero(withheld[: self.areas] & ~self.figures.empty)
        kinds, kind = np.unique(marks[hidden], return_inverse=True)
        members = sparse.csr_array((np.ones(len(kind)), (hidden, kind)), (self.areas, len(kinds)))
        rows, spare = self.rows[: self.cells], np.zeros(self.areas)
        spare[hidden] = (np.abs(self.figures.values) * ~self.confidential)[hidden]
        touched = 1.0 * (rows @ members > 0)
        room = touched @ (members.T @ spare) - rows @ spare
        unsummed = touched @ (1.0 * (kinds == 0)) > 0
        return withheld & (unsummed | (room >= self.needed * (1 - 1e-9)))

    def members(self, row: int | np.integer) -> Codes:
        return self.rows.indices[self.rows.indptr[row] : self.rows.indptr[row + 1]]

    def wholes(self, areas: Codes) -> Codes:
        """With the other shares of the same areas, against which alone a share can move."""
        if (count := self.figures.categories) < 2:
            return areas
        return np.add.outer(count * np.unique(areas // count), range(count)).ravel()

    def protect(self, cell: int | np.integer, withheld: Mask) -> bool:
        """Add to ``withheld`` what this cell needs. False if the known totals leave no way."""
        own, shown = self.members(cell), np.r_[~withheld, np.ones(len(self.values) - self.cells)]
        # A small program is much the quicker, so the smallest published sum is searched first.
        around = np.flatnonzero(shown * self.columns[:, own].sum(axis=1) == len(own))
        block = np.flatnonzero(self.block_of == self.block_of[own[0]])
        scopes = [*map(self.wholes, map(self.members, around)), block]
        scopes = sorted({np.sort(x).tobytes(): x for x in scopes}.values(), key=len)
        signs = (1, -1) if self.share[cell] == PROTECTION else (-1, 1)
        self.safe[cell] = True
        for public, sign, areas in product((True, False), signs, scopes):
            if self.changed(
                cell, sign, np.sort(areas), withheld, public, len(areas) < len(scopes[-1])
            ):
                return public
        return False

    def changed(
        self,
        cell: int | np.integer,
        sign: int,
        areas: Codes,
        withheld: Mask,
        public: bool,
        local: bool,
    ) -> bool:
        """Whether a change to these ``areas`` can move the cell; if so, all that moves is withheld.

        If the known totals are ``public``, they stay. In a ``local`` search, so do the published
        sums that hold all these areas, or any others.
        """
        from scipy import sparse
        from scipy.optimize import Bounds, milp

        touching = self.columns[:, areas].tocsr()
        inside = np.diff(touching.indptr)
        block = np.flatnonzero(inside)
        sums = touching[block[len(areas) :]]
        relation = sparse.hstack([sums, -sparse.eye_array(sums.shape[0])])
        known, place = block >= self.cells, np.flatnonzero(block == cell)[0]
        published = ~known & ~withheld[np.where(known, 0, block)]
        edge = (inside[block] < np.diff(self.rows.indptr)[block]) | (inside[block] == len(areas))

        # The variables are each row's rise and its fall, in multiples of what the cell needs.
        rise = np.where(
            self.empty[block] | (local & published & edge) | (known & public), 0, np.inf
        )
        fall = (
            rise.copy() if self.signed else np.minimum(rise, self.values[block] / self.needed[cell])
        )
        own = self.wholes(self.members(cell))
        fall[: len(areas)][self.confidential[areas] & ~np.isin(areas, own)] = 0
        low, high, side = np.zeros((2, len(block))), np.array([rise, fall]), int(sign < 0)
        if high[side, place] < 1:
            return False
        low[side, place], high[1 - side, place] = 1, 0
        price = np.where(published, self.price[block], 1e-6)
        found = milp(
            np.r_[price, price / np.where(published, np.clip(fall, 1e-6, 1), 1)],
            bounds=Bounds(low.ravel(), high.ravel()),
            constraints=(sparse.hstack([relation, -relation]), 0, 0),
        )
        if found.x is None:
            return False
        change, cells = np.abs(np.subtract(*found.x.reshape(2, -1)))[~known], block[~known]
        withheld[cells[change > 1e-7]] = True
        moved = change * self.needed[cell] >= self.needed[cells] * (1 - 1e-9)
        self.safe[cells] |= public & moved & (self.share[cells] < PROTECTION)
        return True
