"""The directions along which θ can move with the parameters while every total stays put."""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.engines._interweaving import Directions
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.spec import Spec


class Plan:
    """What ``Interweaving`` needs. A *row* is a total or a fixed area, which no move may change.

    With ``hold_maxima`` the sums under a maximum are rows too, which suits a tight maximum;
    otherwise they may change as far as their room allows.
    """

    def __init__(self, spec: Spec, hold_maxima: bool) -> None:
        scaled, limits, n = spec.scaled, spec.limits, len(spec.areas)
        self.prior = spec.prior.standardised(scaled.scale)
        self.limits, self.firmness = limits.rows(), limits.firmness
        self._weight = limits.weight[:n]
        total, fixed = limits.total[:n], ~limits.free[:n]
        held = hold_maxima or not limits.rooms
        self.maximum = (np.full(n, -1) if held else total).astype(np.intc)
        self.row = (total if held else np.full(n, -1)).astype(np.intc)
        self.row[fixed] = self.row.max() + 1 + np.arange(fixed.sum())
        self._rooms = scaled.size + np.arange(0 if held else limits.rooms)
        areas = np.flatnonzero(scaled.active & ~fixed)
        self.moving = np.append(areas, self._rooms).astype(np.intc)

        # How each coefficient changes each row, with the rows brought to one size.
        X, sizes = scaled.X, self._row_sums(np.ones(n))[:, None]
        effects = np.column_stack([self._row_sums(x) for x in X.T]) / sizes
        _, singular, rotation = np.linalg.svd(np.linalg.qr(effects, mode="r"))
        rank = int(np.sum(singular > 1e-9 * singular.max(initial=0)))
        null = rotation[rank:].T
        weighted = X @ null / np.sqrt(scaled.variance + 1e-12)[:, None]
        self.coefficient_shifts = (null @ np.linalg.eigh(weighted.T @ weighted)[1]).T.copy()
        self.area_shifts = Directions(
            [self._vector(areas, X[areas] @ shift) for shift in self.coefficient_shifts]
        )
        # δ can be rescaled only if the coefficients can make up for that in every row.
        self.scale_delta = rank == len(sizes)
        self.correction = np.zeros((X.shape[1], 0))
        if self.scale_delta:
            self.correction = np.ascontiguousarray(np.linalg.pinv(effects) / sizes.T)

    def _row_sums(self, values: Array) -> Array:
        return np.bincount(self.row + 1, self._weight * values)[1:].astype(float)

    def _vector(self, areas: Codes, values: Array) -> tuple[Codes, Array]:
        """A direction of some areas, with what it takes from the room under their maxima."""
        if not self._rooms.size:
            return areas, values
        touched, place = np.unique(self.maximum[areas], return_inverse=True)
        taken = np.bincount(place, self._weight[areas] * values)[touched >= 0]
        return np.append(areas, self._rooms[touched[touched >= 0]]), np.append(values, -taken)
