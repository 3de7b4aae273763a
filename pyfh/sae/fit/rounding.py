"""Controlled rounding: each figure goes to a multiple next to it, so that the sums do too.

For nested totals, or two that cross, the linear program's solution is whole already.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from pyfh.errors import InputError, listing, warn
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Groups
from pyfh.sae.region.constraints import Totals

#: One unit, or a mapping from sizes to the unit of the figures that are at least that large.
Unit = float | Mapping[float, float]

# Lets a value such as 0.3 / 0.1 count as the whole number that it stands for.
_SLACK = 1e-7
# A figure takes the farther multiple to keep a bound, if that is within this share of it.
_WORTH = 0.1
# The costs, in order of priority, where taking the farther multiple costs at most 1: crossing a
# bound, a sum that is more than a unit out, and a known total at its farther multiple.
_BOUND, _SUM, _TOTAL = 10.0, 100.0, 1000.0


def ceil(values: Array) -> Array:
    return np.ceil(values - _SLACK)


def floor(values: Array) -> Array:
    return np.floor(values + _SLACK)


def units_of(round_to: Unit, values: Array) -> Array:
    """Each value's unit. Values below the least size have that size's."""
    scale = round_to if isinstance(round_to, Mapping) else {0: round_to}
    try:
        sizes, units = np.array(sorted((float(k), float(v)) for k, v in scale.items())).T
        usable = (units > 0).all() and np.isfinite([sizes, units]).all()
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(
            "round_to must be a unit such as 100 or 0.1, or units by size such as "
            f"{{0: 10, 1000: 100}}, not {round_to!r}."
        )
    return units[np.searchsorted(sizes[1:], np.abs(values), side="right")]


def tidy(values: Array, units: Array) -> Array:
    """3 × 0.1 is not the float 0.3 until it is rounded again."""
    exponents = [Decimal(repr(x)).normalize().as_tuple().exponent for x in set(units.tolist())]
    return np.round(values, max(0, -min(map(int, exponents), default=0))) + 0


def components(rows: Any) -> list[tuple[Codes, Codes]]:
    """The rows and the columns of each independent block of a sparse matrix."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    graph = sparse.block_array([[None, rows != 0], [rows.T != 0, None]])
    count, codes = connected_components(graph, directed=False)
    order = np.argsort(codes, kind="stable")
    blocks = np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])
    return [(k[k < rows.shape[0]], k[k >= rows.shape[0]] - rows.shape[0]) for k in blocks]


def controlled(
    values: Array,
    units: Array,
    bounds: Array,
    most: Array,
    known: Sequence[Totals],
    levels: Sequence[Groups] = (),
) -> Array:
    """Multiples of ``units``, none above ``most``, with the least squared change.

    ``known`` totals go to their nearest multiples, and the sums over ``levels`` to one next to
    them. The rows of lower and upper ``bounds`` give way to both.
    """
    exact = values / units
    down = np.fmin(floor(exact), floor(most / units))
    free = (exact - down > _SLACK) & ~(down + 1 > floor(most / units))
    lower, upper = bounds / units
    cost = 1 - 2 * (exact - down)
    cost -= _BOUND * ((down < lower - _SLACK) & (down + 1 - exact <= _WORTH * np.abs(exact)))
    cost += _BOUND * ((down + 1 > upper + _SLACK) & (exact - down <= _WORTH * np.abs(exact)))
    # An area that is known exactly is the last to leave its nearest multiple.
    cost = np.where(lower == upper, _BOUND * np.sign(0.5 - exact + down), cost)
    up = free & (cost < 0)
    rounded = (down + up) * units
    if known or levels:
        steps = np.where(up, -units, units) * free
        rounded += steps * _changes(values, rounded, steps, np.abs(cost), units, known, levels)
    missed: list[str] = []
    for totals in known:
        excess = totals.sums(rounded) - totals.amounts
        allowed = (1 - _SLACK) * _largest(totals.groups, totals.weights * units)
        beyond = np.abs(excess) > allowed if totals.exact else excess > _SLACK * allowed
        missed += map(totals.name, np.flatnonzero(beyond))
    if missed:
        warn(
            f"The rounded estimates miss {listing(missed, 4)}: no multiples next to the estimates "
            "keep every total and limit. Round to a smaller unit."
        )
    return tidy(rounded, units)


def _largest(groups: Groups, values: Array) -> Array:
    largest = np.full(len(groups), 1e-300)
    np.maximum.at(largest, groups.codes, values)
    return largest


class _Rows(NamedTuple):
    """Sums, in units of their largest step, that should change by between ``low`` and ``high``.

    A sum may go on by ``other``, to its farther multiple, at that ``price``; and beyond at a fine.
    """

    low: Array
    high: Array
    other: Array
    price: Array
    fine: Array


def _changes(
    values: Array,
    rounded: Array,
    steps: Array,
    cost: Array,
    units: Array,
    known: Sequence[Totals],
    levels: Sequence[Groups],
) -> Array:
    """1 for each figure that must take its step, from its best multiple to the other."""
    from scipy import sparse

    sums = [Totals(groups, np.ones(len(values)), groups.sums(values), True) for groups in levels]
    finest = max((len(totals.groups) for totals in known), default=1)
    matrices, parts = [], []
    for totals in [*known, *sums]:
        groups, weights = totals.groups, totals.weights
        unit = _largest(groups, weights * units)
        unit[unit <= 1e-300] = 1
        amount, now = totals.amounts / unit, totals.sums(rounded) / unit
        plain = (groups.sums((weights != 0) & (weights != 1)) == 0) & totals.exact
        aim = np.where(plain, np.floor(amount + 0.5), amount)
        # Whole units rarely give a weighted total, but can come within half the largest step.
        band = np.where(plain | (not totals.exact), 0, 0.5)
        other = np.sign(amount - aim) * (np.abs(amount - aim) > _SLACK)
        price = 1 - 2 * np.abs(amount - aim)
        if totals in sums:
            # A sum of figures in several units need not be a multiple itself.
            price, fine = price * (groups.sums(units != unit[groups.codes]) == 0), _SUM
        else:
            # Where their nearest multiples disagree, the larger totals keep theirs.
            price, fine = _TOTAL * finest / len(groups) + _SUM * price, 10 * _TOTAL * finest
        low = np.where(totals.exact, aim - band - now, -np.inf)
        parts.append((low, aim + band - now, other, price, np.full(len(groups), fine)))
        matrices.append(sparse.diags_array(1 / unit) @ totals.rows @ sparse.diags_array(steps))
    matrix, rows = sparse.vstack(matrices, "csr"), _Rows(*np.concatenate(parts, axis=1))

    found = _solved(matrix, rows, cost, np.full(len(cost), np.nan), np.zeros(len(cost)))
    for sums_in, cells in components(matrix) if _fractional(found).any() else []:
        block, own = matrix[sums_in][:, cells], _Rows(*(x[sums_in] for x in rows))
        x, settled = found[cells], np.full(len(cells), np.nan)
        # From the coarsest unit down, so that finer figures make up for what is left over.
        for unit in np.unique(units[cells])[::-1]:
            these = units[cells] == unit
            settled[these] = np.where(_fractional(x), np.nan, x.round())[these]
            if np.isnan(settled[these]).any():
                x = _solved(block, own, cost[cells], settled, these)
                settled[these] = x[these].round()
        found[cells] = settled
    return found.round()


def _fractional(x: Array) -> Any:
    return np.abs(x - x.round()) > 1e-6


def _solved(matrix: Any, rows: _Rows, cost: Array, settled: Array, whole: Any) -> Array:
    """The cheapest changes between 0 and 1, where they are not ``settled``."""
    from scipy import sparse
    from scipy.optimize import Bounds, milp

    count, eye = len(rows.low), sparse.eye_array(len(rows.low))
    low = np.r_[np.nan_to_num(settled), np.zeros(3 * count)]
    high = np.r_[np.nan_to_num(settled, nan=1), np.ones(count), np.full(2 * count, np.inf)]
    slacks = [sparse.diags_array(-rows.other), eye, -eye]
    found = milp(
        np.r_[cost, rows.price, rows.fine, rows.fine],
        integrality=np.r_[whole, np.zeros(3 * count)],
        bounds=Bounds(low, high),
        constraints=(sparse.hstack([matrix, *slacks]), rows.low, rows.high),
        # Looking for simplifications takes far longer than solving a long row does.
        options={"presolve": bool(np.any(whole))},
    )
    assert found.x is not None, found.message  # The fines make every case feasible.
    return found.x[: len(cost)]
