"""The groups of a report, such as states, and their estimates where it is clear how areas add."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pyfh.io.columns import plain
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Column, Groups
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec


def report_groups(spec: Spec, by: Column | None, names: pd.Series | None) -> Groups | None:
    """By default the model's districts, a column called state, or the Ohio of "Adams, Ohio"."""
    columns, data = spec.columns, spec.columns.data
    if by is not None:
        return columns.groups(by, "by=")
    if (districts := spec.arguments.get("nested_in")) is not None:
        groups = columns.groups(districts, "nested_in")
        return Groups(groups.codes, groups.labels.rename("district"))
    candidates = [
        pd.Series(columns.values(column.to_numpy(), "by="), name=header)
        for header, column in ({} if data is None else data).items()
        if plain(header) == "state"
    ]
    areas = columns.labels.get_level_values(0)
    text = pd.Series(list(map(str, areas if names is None else names)), name="group")
    if text.str.contains(", ", regex=False).all():
        candidates.append(text.str.replace(r"^.*, ", "", regex=True))
    for column in candidates:
        if not column.hasnans and 1 < column.nunique() <= areas.nunique() / 2:
            codes, labels = pd.factorize(column)
            return Groups(codes, pd.Index(labels, name=column.name))
    return None


def is_mean(spec: Spec) -> bool:
    """Whether the model estimates a mean over each area's units."""
    given = spec.arguments
    if "shown" in given and "indicator" in given:
        return all(given["shown"]["additive"])
    kind = given.get("statistic") or given.get("indicator") or given.get("likelihood")
    return kind in ("mean", "proportion", "shares", "binomial", "headcount", "gap")


def is_average(spec: Spec) -> bool:
    """The same, or another indicator that is no sum, such as a median."""
    return is_mean(spec) or "indicator" in spec.arguments


def populations(spec: Spec) -> Column | None:
    """The areas' numbers of units, if the model has them and estimates a mean over those units."""
    # A model of unit records keeps them with its sums too, and older saved ones only there.
    return spec.arguments.get("plain", spec.arguments).get("population") if is_mean(spec) else None


def natural_range(spec: Spec) -> Array:
    """Rows of the least and the most that such a quantity can be, as anyone knows."""
    areas = spec.areas
    low, high = np.maximum(areas.link.low, areas.least), areas.link.high
    if spec.arguments.get("statistic") in ("proportion", "shares"):
        low, high = np.maximum(low, 0), 1
    return np.array([np.broadcast_to(x, len(areas)) for x in (low, high)], float)


def is_total(spec: Spec, totals: Totals | None) -> bool:
    """Whether the areas are known to add up: the model says so, or it has their plain sum."""
    given = spec.arguments
    if given.get("statistic") or is_average(spec):
        return given.get("statistic") == "total"
    weights = _weights_of(spec, totals)
    return given.get("likelihood") == "poisson" or (weights is not None and (weights == 1).all())


def usual_weights(spec: Spec, totals: Totals | None) -> Array | None:
    """Those by which the areas are known to be averaged: their total's, or their populations."""
    weights, population = _weights_of(spec, totals), populations(spec)
    if weights is not None and not np.isin(weights, (0, 1)).all() and not is_total(spec, totals):
        return weights
    return None if population is None else spec.columns.weights(population)


def _weights_of(spec: Spec, totals: Totals | None) -> Array | None:
    """The total of one response says nothing of how another adds up."""
    several = "response" in spec.areas.labels.names[1:]
    return None if totals is None or several else totals.given_weights


def group_estimates(
    table: pd.DataFrame,
    weights: Array | None,
    aggregate: Callable[..., pd.DataFrame] | None,
    level: float,
) -> pd.DataFrame:
    """For each row, its ``group``'s figures at the same time and for the same response.

    They are totals, or averages by any ``weights``. Errors are correlated across areas, so only a
    fit that can ``aggregate`` gives a margin.
    """
    keys = [table["group"], *map(table.index.get_level_values, range(1, table.index.nlevels))]
    codes = table.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    mass = np.bincount(codes, weights)[codes]
    shares = np.ones(len(table)) if weights is None else weights / np.where(mass > 0, mass, 1)

    def summed(column: str) -> Array:
        terms = shares * np.where(shares > 0, table[column], 0)
        return np.where(mass > 0, np.bincount(codes, terms)[codes], np.nan)

    figures = {"group_estimate": summed("estimate"), "group_direct": summed("direct")}
    figures["group_moe"] = np.full(len(table), np.nan)
    shown = ~np.isnan(figures["group_estimate"])
    if aggregate is not None:
        sums = aggregate(codes, shares, level=level)
        # Its rows are in order of appearance, as the codes are.
        half = (sums["ci_high"] - sums["ci_low"]).to_numpy() / 2
        figures["group_moe"] = np.where(shown, half[codes], np.nan)
    return pd.DataFrame(figures, table.index)
