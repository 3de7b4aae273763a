"""Adjust every draw, after sampling, so that the areas add up to given totals.

Each set of totals is met in turn until all hold, which for ratios is raking. An area that reaches
a bound stays there and the others take its share, as in truncated calibration.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InfeasibleError, InputError, listing
from pyfh.posterior import Array, column_blocks
from pyfh.sae.inputs.columns import Groups, Mask
from pyfh.sae.inputs.panel import cell_name
from pyfh.sae.region.constraints import Totals

#: An entry of ``info["benchmarks"]``: a set of totals in plain lists, its method, and any bounds.
Record = dict[str, Any]

# A total is a mistake if it is this many sds from the fit, and also differs by this factor.
_FAR, _FACTOR = 5.0, 1.75
# The share of a sum's terms by which it may miss its total: the aim, and what is accepted of
# totals that agree with each other to nine digits only.
AIM, ACCEPTED = 1e-12, 2e-9
# Totals that can all be met come nearer by at least a twentieth in this many sweeps.
_PATIENCE = 25


def record_of(totals: Totals) -> Record:
    return {
        "codes": totals.groups.codes.tolist(),
        "groups": [cell_name(label) for label in totals.groups.labels],
        "weights": totals.given_weights.tolist(),
        "amounts": totals.given_amounts.tolist(),
        "exact": totals.exact,
        "se": None if totals.se is None else totals.se.tolist(),
    }


def totals_of(record: Record) -> Totals:
    groups = Groups(np.array(record["codes"]), pd.Index(record["groups"]))
    se = np.array(record["se"]) if record.get("se") else None
    weights, amounts = np.array(record["weights"]), np.array(record["amounts"])
    return Totals(groups, weights, amounts, record.get("exact", True), se)


def standing(records: list[Record]) -> list[Record]:
    """Those that hold. Before format 4, which added ``exact``, each undid the one before."""
    older = [k for k, record in enumerate(records) if "exact" not in record]
    return records[max(older, default=0) :]


class _Margin(NamedTuple):
    """``amounts`` are by group and draw. An area moves in proportion to its ``direction``."""

    totals: Totals
    rows: Any
    amounts: Array
    direction: Array


def adjust(
    theta: Array,
    sets: Sequence[Totals],
    method: str,
    fixed: Mask,
    bounds: Sequence[Array],
    rng: np.random.Generator | None,
) -> Array:
    """New draws that meet the last set of totals, and still meet the others.

    ``bounds`` are the lower and the upper, by area or shaped as ``theta``. Areas that are ``fixed``
    or have no weight stay as they are. Without ``rng``, a total with an error is met as it stands.
    """
    if method not in ("ratio", "difference"):
        raise InputError(f"method must be 'ratio' or 'difference', not {method!r}.")
    new, draws = sets[-1], theta.reshape(-1, len(fixed))
    groups, moves = new.groups, (new.weights > 0) & ~fixed
    held = new.sums(np.where(fixed, draws[0], 0))
    sums, stuck = groups.weighted_sums(theta, new.weights * moves), groups.sums(moves) == 0
    amounts = np.broadcast_to(new.amounts, (len(draws), len(groups)))
    if new.exact:
        if (unmet := stuck & (np.abs(new.amounts - held) > 1e-9 * np.abs(new.amounts))).any():
            raise InfeasibleError(
                f"No area can move to meet {listing(map(new.name, np.flatnonzero(unmet)))}: each "
                "is exact or has no weight."
            )
        _require_plausible(new, sums + held)
        if new.se is not None and rng:
            amounts = amounts + ~stuck * new.se * rng.standard_normal(amounts.shape)
        crossing = ~stuck & ~(sums.reshape(amounts.shape) * (amounts - held) > 0).all(axis=0)
        if method == "ratio" and crossing.any():
            raise InputError(
                f"The areas' sum is zero or of the other sign than "
                f"{listing(map(new.name, np.flatnonzero(crossing)))} in some draws, so a ratio "
                "makes no sense. Use method='difference', or give the total as a constraint."
            )

    # Distances are weighted as the new totals are, so that these move all their areas alike.
    metric = np.max([x.weights for x in sets], axis=0)
    metric = np.where(new.given_weights > 0, new.given_weights, metric)
    margins = []
    for totals in reversed(sets):
        rows, direction = totals.rows, ~fixed * totals.weights / np.where(metric > 0, metric, 1)
        if totals is not new:
            # A total with an error keeps, in each draw, the value that it has there.
            wanted = totals.amounts if totals.binding else draws @ rows.T
        own = np.broadcast_to(amounts if totals is new else wanted, (len(draws), rows.shape[0]))
        if method == "ratio":
            left = totals.amounts - totals.sums(np.where(fixed, draws[0], 0))
            direction = direction * np.where(left < 0, -1, 1)[totals.groups.codes]
        margins.append(_Margin(totals, rows, own.T, direction[:, None]))

    adjusted: Array = np.empty(draws.shape)
    for block in column_blocks(len(fixed), len(draws)):
        lower, upper = (
            x[:, None] if x.ndim == 1 else x.reshape(draws.shape)[block].T for x in bounds
        )
        some = [margin._replace(amounts=margin.amounts[:, block]) for margin in margins]
        adjusted[block] = _raked(draws[block].T.copy(), some, lower, upper, method == "ratio").T
    # An area that moves alone is its total, without the noise of rounding.
    alone = moves & (groups.sums(moves) == 1)[groups.codes] & new.exact
    codes = groups.codes[alone]
    adjusted[:, alone] = (amounts[:, codes] - held[codes]) / new.weights[alone]
    adjusted = adjusted.reshape(theta.shape)
    return np.clip(adjusted, bounds[0], bounds[1], out=adjusted) if alone.any() else adjusted


def _raked(x: Array, margins: list[_Margin], lower: Array, upper: Array, ratio: bool) -> Array:
    """``x`` is by area and draw, and is changed."""
    np.clip(x, lower, upper, out=x)
    sizes = [margin.rows @ np.abs(x) + np.abs(margin.amounts) + 1e-300 for margin in margins]
    history: list[float] = []
    while len(history) <= _PATIENCE or history[-1] < 0.95 * history[-_PATIENCE]:
        misses = []
        for (totals, rows, amounts, direction), size in zip(margins, sizes, strict=True):
            gap, codes = amounts - rows @ x, totals.groups.codes
            gap = gap if totals.exact else np.minimum(gap, 0)
            misses.append((np.abs(gap) / size).max(axis=1))
            if misses[-1].max() <= AIM:
                continue
            move = direction * x if ratio else np.broadcast_to(direction, x.shape)
            if (x == lower).any() or (x == upper).any():
                move = move * np.where(move * gap[codes] > 0, x < upper, x > lower)
            mass = rows @ move
            x += move * np.divide(gap, mass, out=np.zeros(gap.shape), where=mass > 0)[codes]
            np.clip(x, lower, upper, out=x)
        history.append(max(miss.max() for miss in misses))
        if history[-1] <= AIM:
            break
    if ratio and history[-1] > ACCEPTED:
        # No ratio moves an area from zero, which it must if all the others are at their bounds.
        shifts = [margin._replace(direction=np.abs(margin.direction)) for margin in margins]
        return _raked(x, shifts, np.where(x >= 0, np.maximum(lower, 0), lower), upper, False)
    require_met([margin.totals for margin in margins], misses)
    return x


def require_met(sets: Sequence[Totals], misses: Sequence[Array]) -> None:
    """``misses`` are each set's, by group, as shares."""
    pairs = zip(sets, misses, strict=True)
    if names := [x.name(g) for x, miss in pairs for g in np.flatnonzero(~(miss <= ACCEPTED))]:
        raise InfeasibleError(
            f"No benchmark can meet {listing(names, 4)}. It keeps the fit's bounds, its totals and "
            "earlier benchmarks, and its order with any fit that it is derived from. Correct the "
            "totals so that they agree, start from the fit before an earlier benchmark, or "
            "derive with bounded=False."
        )


def _require_plausible(totals: Totals, sums: Array) -> None:
    """Refuse a total that is a mistake, such as one in other units."""
    low, middle, high = np.quantile(sums, [0.16, 0.5, 0.84], axis=(0, 1))
    sd = np.hypot((high - low) / 2, 0 if totals.se is None else totals.se)
    with np.errstate(all="ignore"):
        ratio, z = totals.amounts / middle, np.abs(totals.amounts - middle) / sd
        # A positive sum can be a thousand times too large and yet few sds above its total.
        z = np.where((ratio < 0.1) & (sums * middle > 0).all(axis=(0, 1)), np.inf, z)
    if (far := np.flatnonzero((z > _FAR) & ~((ratio > 1 / _FACTOR) & (ratio < _FACTOR)))).size:
        gaps = [f"{totals.name(g)}, against {middle[g]:,.6g} ± {2 * sd[g]:,.3g}" for g in far]
        raise InputError(
            f"The benchmark is far outside the fit's own uncertainty: {listing(gaps, 3)}. Check "
            "its units and weights=, and that no row of the table is itself a total."
        )
