"""The table to publish: a flag from the CV, and rounding that keeps totals and bounds."""

from decimal import Decimal

import numpy as np
import pandas as pd

from pyfh.errors import InfeasibleError, InputError
from pyfh.posterior import Array
from pyfh.sae.fit.rounding import ceil, floor, round_to_total
from pyfh.sae.inputs.columns import Column
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec

MAX_CV = 30.0


def check_arguments(max_cv: float, round_to: float | None) -> None:
    if not max_cv > 0:
        raise InputError(f"max_cv must be a percentage above zero, such as 30, not {max_cv!r}.")
    if round_to is not None and not 0 < round_to < np.inf:
        raise InputError(f"round_to must be a unit such as 100 or 0.1, not {round_to!r}.")


def publication_table(
    spec: Spec,
    table: pd.DataFrame,
    totals: Totals | None,
    converged: bool,
    max_cv: float,
    round_to: float | None,
    at_most: Column | None = None,
) -> pd.DataFrame:
    check_arguments(max_cv, round_to)
    most = spec.columns.numbers(np.inf if at_most is None else at_most, "at_most", infinite=True)
    spec.columns.refuse(
        table["estimate"].to_numpy() > most + (round_to or 0) + 1e-12 * np.abs(most),
        "The estimate is above at_most by more than rounding can mend",
        "Give that limit to the model, as a bound or with derive().",
    )
    table["publish"] = (table["cv"] <= max_cv) & converged
    if round_to is None:
        return table

    units = {name: table[name].to_numpy() / round_to for name in ("sd", "ci_low", "ci_high")}
    estimate = _rounded(spec, totals, table["estimate"].to_numpy() / round_to, round_to, most)
    exact = spec.areas.exact
    # Uncertainty is rounded outwards, even past a bound, so that it never claims precision.
    rounded = {
        "estimate": estimate,
        "sd": ceil(units["sd"]),
        "ci_low": np.where(exact, estimate, np.minimum(floor(units["ci_low"]), estimate)),
        "ci_high": np.where(exact, estimate, np.maximum(ceil(units["ci_high"]), estimate)),
    }
    # 3 × 0.1 is not the float 0.3 until it is rounded again.
    decimals = max(0, -int(Decimal(repr(float(round_to))).normalize().as_tuple().exponent))
    columns = {name: np.round(values * round_to, decimals) + 0 for name, values in rounded.items()}
    return table.assign(**columns, cv=ceil(10 * table["cv"].to_numpy()) / 10 + 0)


def _rounded(spec: Spec, totals: Totals | None, values: Array, unit: float, limit: Array) -> Array:
    """The estimates, as whole numbers of units."""
    areas, given = spec.areas, spec.constraints
    # Not the region's bounds, which close on any area that a total leaves no room.
    lower = np.full(len(areas), -np.inf) if given.lower is None else given.lower
    upper = np.full(len(areas), np.inf) if given.upper is None else given.upper
    low = ceil(np.maximum(lower, np.maximum(areas.link.low, areas.least)) / unit)
    high = floor(np.fmin(np.minimum(upper, areas.link.high), limit) / unit)
    if (low > high).any():
        raise InfeasibleError(
            f"No multiple of {unit:g} lies within the bounds of {spec.columns.named(low > high)}. "
            "Round to a smaller unit."
        )
    rounded = np.clip(np.round(values), low, high)
    if totals is None:
        return rounded

    least, most = np.where(areas.exact, rounded, [low, high])
    for group, members in enumerate(totals.groups.members()):
        weights = totals.weights[members]
        if not weights.any():
            continue
        amount = totals.amounts[group] / unit
        if totals.exact and np.isin(weights, (0, 1)).all():
            amount = np.floor(amount + 0.5)
        found = round_to_total(
            values[members], least[members], most[members], weights, amount, totals.exact
        )
        if found is None:
            raise InfeasibleError(
                f"No multiples of {unit:g} keep both the bounds and {totals.name(group)}. "
                "Round to a smaller unit."
            )
        rounded[members] = found
    return rounded
