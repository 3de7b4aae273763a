"""Round estimates so that they still respect their bounds and add up."""

import heapq

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Lets a value such as 0.3 / 0.1 count as the whole number that it stands for.
_SLACK = 1e-7


def ceil(values: Array) -> Array:
    return np.ceil(values - _SLACK)


def floor(values: Array) -> Array:
    return np.floor(values + _SLACK)


def round_to_total(
    values: Array, low: Array, high: Array, weights: Array, total: float, exact: bool
) -> Array | None:
    """Whole numbers near `values`, between whole `low` and `high`, with this weighted sum.

    From the nearest whole numbers, one value at a time takes the step towards the total that adds
    the least squared error, which with equal weights is the best rounding there is. Whole numbers
    may be unable to give the sum: it is then within half the largest weight. Unless `exact`, the
    total is only a ceiling. The result is None if the bounds leave no way.
    """
    rounded = np.clip(np.round(values), low, high)
    gap = total - weights @ rounded
    step = 1.0 if exact and gap > 0 else -1.0
    limit = high if step > 0 else low

    def cost(i: int) -> tuple[float, int]:
        return (1 + 2 * step * (rounded[i] - values[i])) / weights[i], i

    moves = [cost(int(i)) for i in np.flatnonzero((rounded != limit) & (weights > 0))]
    heapq.heapify(moves)
    while moves and step * gap > _SLACK:
        _, i = heapq.heappop(moves)
        if exact and step * gap < weights[i] / 2:
            continue
        rounded[i] += step
        gap -= step * weights[i]
        if rounded[i] != limit[i]:
            heapq.heappush(moves, cost(i))
    kept = abs(gap) <= weights.max() / 2 + _SLACK if exact else gap >= -_SLACK
    return rounded if kept else None
