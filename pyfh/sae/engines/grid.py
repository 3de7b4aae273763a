"""The one grid over a log variance: even nodes that cover and resolve some integrands."""

from collections.abc import Callable
from math import floor
from typing import NamedTuple

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array

# A node this far below the highest, in log density, changes no digit that matters.
NEGLIGIBLE = 32.0
# A standardised log variance stays within these limits.
LOWEST, HIGHEST = -130.0, 200.0
# Only rounding noise can ask for more.
_MOST_NODES = 4000


class Grid(NamedTuple):
    """``values`` has a row for each log integrand, and a column for each node."""

    nodes: Array
    step: float
    values: Array

    def covers(self, rows: slice = slice(None), depth: float = 18.0) -> bool:
        """Whether these integrands have died away at both ends."""
        values = self.values[rows]
        return bool((values[:, [0, -1]] < values.max(axis=1, keepdims=True) - depth).all())

    def require_cover(self) -> None:
        if not self.covers(slice(1)):
            raise InputError(
                "The posterior of δ² is spread over too many orders of magnitude to compute. Use "
                "more areas, or a prior on the data's scale such as pyfh.Shrinkage()."
            )


def cover(
    evaluate: Callable[[Array], Array],
    low: float,
    high: float,
    *,
    step: float = 1.0,
    widest: float = 0.25,
    finest: float = 1e-7,
    bend: float = 0.3,
    negligible: float = NEGLIGIBLE,
    limits: tuple[float, float] = (LOWEST, HIGHEST),
) -> Grid:
    """Start from ``low`` to ``high``, which hold every peak, and follow the tails up to ``limits``.

    The ``step`` then halves until it is at most ``widest``, and no weighted second difference of
    the first integrand is above ``bend``. For an analytic integrand, plain sums over the nodes
    are then integrals to near rounding error.
    """
    nodes: Array = np.arange(floor(low), floor(high), step, dtype=float)
    values = evaluate(nodes)
    first, last = _relevant(values, negligible)
    while first < 4 or last > len(nodes) - 5:
        more = np.arange(step, max(negligible - 1, 8), step)
        left = nodes[0] - more[::-1] if first < 4 and nodes[0] > limits[0] else more[:0]
        right = nodes[-1] + more if last > len(nodes) - 5 else more[:0]
        right = right[right <= limits[1]]
        if not len(left) + len(right):
            break
        fresh = evaluate(np.concatenate([left, right]))
        nodes = np.concatenate([left, nodes, right])
        values = np.hstack([fresh[:, : len(left)], values, fresh[:, len(left) :]])
        first, last = _relevant(values, negligible)

    while True:
        span = slice(max(first - 3, 0), last + 4)
        nodes, values = nodes[span], values[:, span]
        bends = np.abs(np.diff(values[0], 2)) * np.exp(values[0, 1:-1] - values[0].max())
        resolved = step <= widest and bends.max(initial=0) < bend
        if resolved or step < finest or len(nodes) > _MOST_NODES:
            return Grid(nodes, step, values)
        step /= 2
        between = nodes[:-1] + step
        nodes, values = _interleave(nodes, between), _interleave(values, evaluate(between))
        first, last = _relevant(values, negligible)


def _relevant(values: Array, negligible: float) -> tuple[int, int]:
    """The first and the last node that matters, or beside which a peak that matters could hide."""
    reach, rises = values - values.max(axis=1, keepdims=True), np.diff(values)
    drops = np.array([rises[:, :-1], -rises[:, 1:]])
    reach[:, 1:-1] += np.where(drops.min(axis=0) >= 0, drops.max(axis=0), 0)
    if not (found := np.flatnonzero((reach > -negligible).any(axis=0))).size:
        raise ValueError("No integrand has a finite peak.")
    return found[0], found[-1]


def _interleave(even: Array, odd: Array) -> Array:
    both = np.empty((*even.shape[:-1], even.shape[-1] + odd.shape[-1]))
    both[..., ::2], both[..., 1::2] = even, odd
    return both
