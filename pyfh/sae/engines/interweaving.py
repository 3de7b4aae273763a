"""The directions along which θ can move with the parameters while every total stays put."""

from itertools import pairwise

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.part import Effect
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.engines._interweaving import Directions
from pyfh.sae.inputs.columns import Codes, Groups
from pyfh.sae.spec import Spec

Vector = tuple[Codes, Array]


class Plan:
    """What ``Interweaving`` needs. A *row* is a total or a fixed area, which no move may change.

    With ``hold_maxima`` the sums under a maximum are rows too, which suits a tight maximum;
    otherwise they may change as far as their room allows. In a model that is not conjugate only
    the ``effect``'s groups move, since other steps carry θ along with β and the variances.
    """

    def __init__(self, spec: Spec, effect: Effect | None, hold_maxima: bool) -> None:
        scaled, limits, n = spec.scaled, spec.limits, len(spec.areas)
        groups, loading = effect.groups if effect else None, scaled.loading
        self.prior = spec.prior.standardised(scaled.scale)
        self.tau_prior = (effect or spec).prior.standardised(scaled.effect_unit)
        place = spec.places[effect] if effect else slice(0, 0)
        self.first, self.last = place.start, place.stop - 1
        self._weight = limits.weight[:n]
        self.limits, self.firmness = limits.rows(), limits.firmness
        self.loading = loading
        self.group = (groups.codes if groups else np.empty(0)).astype(np.intc)
        total, fixed = limits.total[:n], ~limits.free[:n]
        # No straight line keeps a curved total.
        self._fixed = fixed = fixed | ((total >= 0) & bool(spec.curve))
        held = hold_maxima or not limits.rooms
        self.maximum = (np.full(n, -1) if held else total).astype(np.intc)
        self.row = (total if held else np.full(n, -1)).astype(np.intc)
        self.row[fixed] = self.row.max() + 1 + np.arange(fixed.sum())
        self._rows = rows = int(self.row.max()) + 1
        self._moves = scaled.active & ~fixed
        self._moves[spec.anchors.areas] = False
        self._rooms = scaled.size + np.arange(0 if held else limits.rooms)
        areas = np.flatnonzero(self._moves)
        self.moving = np.append(areas, self._rooms).astype(np.intc)

        shifts = []
        if groups:
            shifts = self._group_shifts([k[self._moves[k]] for k in groups.members()])
        self.scale_delta = self.scale_tau = False
        self.correction = np.zeros((0, 0))
        if spec.conjugate:
            shifts = self._regression_moves(scaled, groups, rows) + shifts
        self.area_shifts, self.coefficient_shifts = (
            Directions([shift[k] for shift in shifts]) for k in (0, 1)
        )

    def _regression_moves(
        self, scaled: Scaled, groups: Groups | None, rows: int
    ) -> list[tuple[Vector, Vector]]:
        """The shifts of β. It also finds how the coefficients make up for a change of scale."""
        X, (n, p), loading = scaled.X, scaled.X.shape, self.loading
        areas = np.flatnonzero(self._moves)
        # How each coefficient changes each row, with the rows brought to one size.
        sizes = self._row_sums(np.ones(n))[:, None]
        effects = np.column_stack([self._row_sums(x) for x in X.T]) / sizes
        _, singular, rotation = np.linalg.svd(np.linalg.qr(effects, mode="r"))
        rank = int(np.sum(singular > 1e-9 * singular.max(initial=0)))
        null = rotation[rank:].T
        weighted = X @ null / np.sqrt(scaled.variance + 1e-12)[:, None]
        null = null @ np.linalg.eigh(weighted.T @ weighted)[1]
        shifts = [(self._vector(areas, X[areas] @ d), (np.arange(p), d)) for d in null.T]

        count = len(groups) if groups else 0
        self.scale_tau = bool(groups) and rank == rows
        # Where β alone cannot make up for a change in the rows, the groups may.
        if groups and rank < rows and rows * (p + count) <= 50 * n:
            of_groups = np.zeros((rows + 1, count))
            np.add.at(of_groups, (self.row + 1, self.group), self._weight * loading)
            effects = np.hstack([effects, of_groups[1:] / sizes])
            rank = np.linalg.matrix_rank(effects, rtol=1e-9)
        self.scale_delta = bool(rank == rows)
        self.correction = np.zeros((p + count, rows * self.scale_delta))
        if self.scale_delta:
            self.correction[: effects.shape[1]] = np.linalg.pinv(effects) / sizes.T
        return shifts

    def _row_sums(self, values: Array) -> Array:
        return np.bincount(self.row + 1, self._weight * values, self._rows + 1)[1:].astype(float)

    def _vector(self, areas: Codes, values: Array) -> Vector:
        """A direction of some areas, with what it takes from the room under their maxima."""
        if not self._rooms.size:
            return areas, values
        touched, place = np.unique(self.maximum[areas], return_inverse=True)
        taken = np.bincount(place, self._weight[areas] * values)[touched >= 0]
        return np.append(areas, self._rooms[touched[touched >= 0]]), np.append(values, -taken)

    def _group_shifts(self, members: list[Codes]) -> list[tuple[Vector, Vector]]:
        """A group outside the rows moves alone; two within one row move against each other."""
        blocked = set(self.group[self._fixed])
        shifts, within = [], dict[int, list[tuple[float, int]]]()
        for g, areas in enumerate(members):
            rows = self.row[areas]
            touched = set(rows.tolist()) - {-1}
            if g in blocked or not areas.size or len(touched) > 1:
                continue
            if touched:
                effect = (self._weight[areas] * self.loading[areas])[rows >= 0].sum()
                within.setdefault(touched.pop(), []).append((effect, g))
            else:
                direction = self._vector(areas, self.loading[areas])
                shifts.append((direction, (np.array([self.first + g]), np.ones(1))))
        for neighbours in within.values():
            for (effect, g), (other, h) in pairwise(sorted(neighbours)):
                amounts = np.array([1, -effect / other])
                areas = np.append(members[g], members[h])
                values = self.loading[areas] * np.repeat(amounts, [len(members[k]) for k in (g, h)])
                shifts.append(
                    (self._vector(areas, values), (self.first + np.array([g, h]), amounts))
                )
        return shifts
