"""A release's quantities: their rounded figures for any sums of areas."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.posterior import Array, describe
from pyfh.sae.fit import disclosure
from pyfh.sae.fit.derivation import places, turned
from pyfh.sae.fit.publish import with_rounded
from pyfh.sae.fit.rounding import Unit, controlled, tidy, units_of
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.fit.suppression import Figures
from pyfh.sae.fit.wholes import categories, unit_sums
from pyfh.sae.inputs.columns import Column, Columns, Groups, Mask
from pyfh.sae.region.constraints import Totals

# How many draws are summed at once.
_BLOCK = 250


def _table(draws: Array, estimate: Array, level: float) -> pd.DataFrame:
    found = describe(draws, level)
    table = pd.DataFrame(
        {"estimate": estimate} | {x: found[x] for x in ("sd", "ci_low", "ci_high")}
    )
    table.loc[disclosure.certain(table), "sd"] = 0
    return table.assign(cv=(100 * table["sd"] / table["estimate"].abs()).where(table["sd"] > 0, 0))


def _blurred(table: pd.DataFrame, draws: Array, private: Mask, level: float) -> pd.DataFrame:
    """A sum of private bounds shows in where its draws end."""
    least, most = draws.min(axis=(0, 1)), draws.max(axis=(0, 1))
    ends = np.where(private, [least, most], [[-np.inf], [np.inf]])
    share = least.min() >= 0 and most.max() <= 1
    return disclosure.blurred(table, ends, np.array([[-np.inf], [1 if share else np.inf]]), level)


class Quantity:
    """One fit, in the order of the release's areas. ``weights`` is None for one that adds up."""

    def __init__(
        self,
        name: str,
        fit: Fit,
        turn: int,
        columns: Columns,
        weights: Column | None,
        add: bool,
        unit: Unit | None,
        level: float,
        disclose: bool,
    ) -> None:
        spec, order = fit.spec, places(columns.labels, fit.spec.areas.labels)
        self.unit, self.level = unit, level
        self.draws = turned(fit.arrays["theta"], turn)[..., order]
        self.traits = {key: x[order] for key, x in fit._traits().items()}
        self.private = (self.traits["unbounded"] == 0) & (not disclose)
        table = fit.estimates(level).drop(columns=["direct", "direct_se"])
        if not disclose:
            table = disclosure.blurred(table, fit._private_bounds(), fit._range(), level)
        self.table = table.iloc[order].reset_index(drop=True)
        self.values = self.rounded = self.table["estimate"].to_numpy()
        self.bounds = fit._bounds()[:, order]
        self.known = [
            replace(
                x,
                groups=Groups(x.groups.codes[order], x.groups.labels),
                given_weights=x.given_weights[order],
            )
            for x in fit._held() + unit_sums(spec)
        ]
        self.weights = None if weights is None else columns.weights(weights)
        if weights is None and not add and (usual := fit._averaged_by()) is not None:
            self.weights = usual[order]
        self.summable = add or self.weights is not None or fit._adds_up()
        self.name, self.categories = name, categories(spec)

    def units(self, values: Array) -> Array:
        return np.zeros(len(values)) if self.unit is None else units_of(self.unit, values)

    def round(self, levels: Sequence[Groups], larger: Sequence["Quantity"]) -> None:
        """It stays under those of the ``larger`` that have its unit, and that it never passes."""
        if self.unit is None:
            return
        most = np.full(len(self.values), np.inf)
        for other in larger:
            if other.unit == self.unit and (self.values <= other.values * (1 + 1e-12)).all():
                most = np.minimum(most, other.rounded)
        sums = levels if self.weights is None else []
        units = self.units(self.values)
        self.rounded = controlled(self.values, units, self.bounds, most, self.known, sums)

    def figures(self, confidential: Mask) -> Figures:
        weights = np.ones(len(self.values)) if self.weights is None else self.weights
        zero = disclosure.certain(self.table) & (self.values == 0) & ~confidential
        units = self.units(self.values)
        empty = zero | (weights == 0)
        return Figures(weights * self.rounded, weights * units, empty, self.known, self.categories)

    def summed(self, rows: Any) -> tuple[Array, Array, Array]:
        """The draws, the estimates and the rounded estimates of these sums, or of the areas."""
        if rows is None:
            return self.draws, self.values, self.rounded
        if self.weights is not None:
            mass = rows @ self.weights
            rows = (
                sparse.diags_array(1 / np.where(mass > 0, mass, np.inf))
                @ rows
                @ sparse.diags_array(self.weights)
            )
        draws = np.empty((*self.draws.shape[:2], rows.shape[0]))
        for ours, theirs in zip(draws, self.draws, strict=True):
            for start in range(0, len(ours), _BLOCK):
                ours[start : start + _BLOCK] = theirs[start : start + _BLOCK] @ rows.T
        values, rounded = rows @ self.values, rows @ self.rounded
        if self.unit is not None and self.weights is not None:
            rounded = self._averages_rounded(values)
        if self.unit is not None:
            rounded = tidy(rounded, self.units(np.r_[values, self.values]))
        return draws, values, rounded

    def _averages_rounded(self, values: Array) -> Array:
        """Each to its nearest multiple, except that the shares of one group still add up to one."""
        units, endless = self.units(values), np.full(len(values), np.inf)
        if not self.categories or len(values) % self.categories:
            return np.round(values / units) * units
        codes = np.arange(len(values)) // self.categories
        groups = Groups(codes, pd.RangeIndex(codes[-1] + 1))
        # The rows of "Other counties" have other areas for each category, and make no whole.
        ones = np.where(np.isclose(groups.sums(values), 1, rtol=1e-8), 1, np.nan)
        wholes = Totals(groups, np.ones(len(values)), ones, True)
        return controlled(values, units, np.array([-endless, endless]), endless, [wholes])

    def of(self, rows: Any) -> pd.DataFrame:
        """The figures of these sums, or of the areas."""
        (draws, values, rounded), table = self.summed(rows), self.table
        if rows is not None:
            private = rows @ (1.0 * self.private) > 0
            table = _blurred(_table(draws, values, self.level), draws, private, self.level)
        return table if self.unit is None else with_rounded(table, rounded, self.units(values))


class Ratio:
    """Its published figure is that of its parts' published figures."""

    def __init__(self, name: str, above: Quantity, below: Quantity, unit: Unit | None) -> None:
        self.name, self.above, self.below, self.unit = name, above, below, unit

    def of(self, rows: Any) -> pd.DataFrame:
        top, bottom = self.above.summed(rows), self.below.summed(rows)
        with np.errstate(all="ignore"):
            draws, values, shown = (
                np.where(y == 0, np.nan, x / y) for x, y in zip(top, bottom, strict=True)
            )
        # A draw with nothing below says nothing of the ratio.
        draws, level = np.where(np.isnan(draws), np.nan_to_num(values), draws), self.above.level
        private = self.above.private | self.below.private
        private = private if rows is None else rows @ (1.0 * private) > 0
        table = _blurred(_table(draws, values, level), draws, private, level)
        if self.unit is None:
            table["cv"] = np.hypot(
                table["cv"], 100 * (shown - values) / np.where(values, values, 1)
            )
            table["estimate"], table["ci_low"] = shown, np.minimum(table["ci_low"], shown)
            table["ci_high"] = np.maximum(table["ci_high"], shown)
        else:
            units = units_of(self.unit, shown)
            table = with_rounded(table, tidy(np.round(shown / units) * units, units), units)
        table.loc[np.isnan(shown)] = np.nan
        return table
