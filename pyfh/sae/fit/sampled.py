"""A sampled Fay-Herriot posterior, and what can be worked out from its draws."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyfh.posterior import Array, Posterior, column_blocks, describe, frame, summary_columns
from pyfh.sae.assess.checks import Evidence
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit import benchmarking
from pyfh.sae.fit.result import estimate_columns
from pyfh.sae.fit.sums import Summable, totals_of
from pyfh.sae.inputs.columns import Codes, Column, Groups
from pyfh.sae.inputs.panel import Stacked, cell_name
from pyfh.sae.region.constraints import Totals

if TYPE_CHECKING:
    import xarray

_METHODS = {
    "exact": "independent",
    "gibbs": "Gibbs",
    "metropolis": "Metropolis-Hastings",
    "structured": "latent Gaussian",
}


class Fit(Summable, Posterior):
    """Draws of ``theta``, ``beta``, ``delta2`` and the variables of the model's parts."""

    def __init__(self, draws: Draws, model: Any) -> None:
        self._draws, self.spec, self.model = draws, draws.spec, model
        areas = self.spec.areas
        cells = ("area", areas.labels)
        if areas.labels.nlevels > 1:
            cells = ("cell", areas.labels.map(cell_name))
        labels: dict[str, Any] = {"theta": cells}
        if "beta" in draws.arrays:
            labels["beta"] = ("coefficient", areas.coefficients)
        labels |= {v.name: v.labels for v in self.spec.variables if v.labels is not None}
        Posterior.__init__(self, draws.arrays, labels, draws.info)

    @cached_property
    def draws(self) -> "xarray.Dataset":
        """Every variable, as (chain, draw, ...), ready for ArviZ.

        With times or responses θ is by ``cell``, which has those and the area as coordinates.
        """
        dataset, labels = super().draws, self.spec.areas.labels
        names = ["area", "response" if isinstance(self.spec.columns, Stacked) else "time"]
        levels = {
            n: ("cell", labels.get_level_values(k).to_numpy())
            for k, n in enumerate(names[: labels.nlevels])
        }
        return dataset.assign_coords(levels) if labels.nlevels > 1 else dataset

    @property
    def convergence_problem(self) -> str | None:
        """Why the draws are not fit to publish and what to do, or None."""
        if "time_limit" in self.info:
            return self._draws.problem
        return self._draws.problem and (
            f"{self._draws.problem} Ask for more draws or a thin above {self.info['thin']}. Left "
            "unset, burn and thin are chosen to suit 4 chains of 1,000 draws."
        )

    @property
    def converged(self) -> bool:
        """Whether R-hat ≤ 1.01 and ESS ≥ 400, for the parameters and for every area."""
        return self._draws.problem is None

    @property
    def acceptance_rate(self) -> float | None:
        """The share of Metropolis-Hastings proposals accepted; None for the other methods."""
        return self.info.get("acceptance_rate")

    def parameters(self) -> dict[str, Array]:
        return self._draws.parameters

    def _summary(self, level: float) -> tuple[dict[str, Array], list[str]]:
        return self._parameter_table(summary_columns(self.parameters(), level))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, then the variances: mean, sd, median, interval and diagnostics."""
        return frame(*self._summary(level))

    def _evidence(self) -> Evidence:
        fitted = pd.Series({name: np.median(x) for name, x in self.parameters().items()})
        return Evidence(self.spec, self.estimates(), fitted, bayesian=True, draws=self._draws)

    def _reach(self, name: str) -> float:
        return float(np.abs(self.arrays[name]).max())

    def _own_orders(self) -> Array:
        return self._moment_orders().theta

    def _orders(self) -> Array:
        """Below what order each area's moments are finite."""
        order = self._own_orders()
        for record in self.benchmarks:
            totals = totals_of(record)
            shared = _least(order, totals.groups, totals.weights)[totals.groups.codes]
            # A positive area's share of a fixed total is bounded.
            if record["method"] == "ratio" and not self.spec.areas.link.linear:
                shared = np.full(len(order), np.inf)
            order = np.where((totals.weights > 0) & ~self.spec.areas.exact, shared, order)
        return order

    def _area_columns(self, level: float) -> dict[str, Array]:
        region = self.spec.region
        bounds = np.array([region.lower, region.upper]) if self.spec.linked else None
        described = partial(describe, self.arrays["theta"], bounds=bounds)
        return estimate_columns(described, level, self._orders(), self.spec.areas.link.linear)

    def _adjusted(self, totals: Totals, method: str, info: dict[str, Any]) -> Self:
        rng = np.random.default_rng([info["seed"], len(info["benchmarks"])])
        theta = benchmarking.adjust(self.spec, self.arrays["theta"], totals, method, rng)
        draws = Draws(self.spec, self.arrays | {"theta": theta}, info)
        return type(self)(draws, self.model)

    def _change_columns(self, first: Codes, second: Codes, level: float) -> dict[str, Array]:
        theta, order = self.arrays["theta"], self._orders()
        changes = partial(describe, theta[..., second] - theta[..., first])
        order = np.minimum(order[first], order[second])
        return estimate_columns(changes, level, order, self.spec.areas.link.linear)

    def _sum_columns(self, groups: Groups, shares: Array, level: float) -> dict[str, Array]:
        sums = groups.weighted_sums(self.arrays["theta"], shares)
        fixed = np.ptp(sums, axis=(0, 1)) <= 1e-10 * np.abs(sums[0, 0])
        order = np.where(fixed, np.inf, _least(self._orders(), groups, shares))
        columns = estimate_columns(
            partial(describe, sums), level, order, self.spec.areas.link.linear
        )
        if (order <= 1).any():
            # The sum's own median would not agree with the areas' estimates.
            parts = groups.sums(shares * self._area_columns(level)["estimate"])
            columns["estimate"] = np.where(order > 1, columns["estimate"], parts)
        return columns

    def probability_above(self, threshold: Column) -> pd.Series:
        """The probability that each area exceeds a threshold: a number, an array or a column."""
        limit = self.spec.columns.numbers(threshold, "threshold", infinite=True)
        theta = self.arrays["theta"]
        blocks = column_blocks(theta.shape[0] * theta.shape[1], len(limit))
        share = np.concatenate([(theta[..., k] > limit[k]).mean(axis=(0, 1)) for k in blocks])
        share[np.isnan(limit)] = np.nan
        return pd.Series(share, index=self.spec.areas.labels, name="probability")

    def _method(self) -> str:
        info = self.info
        parts = [f"{Posterior._heading(self)} ({_METHODS[info['method']]})", f"seed {info['seed']}"]
        if info["method"] != "exact":
            parts += [f"burn {info['burn']:,}", f"thin {info['thin']:,}"]
        if self.acceptance_rate is not None:
            parts.append(f"{self.acceptance_rate:.0%} accepted")
        return ", ".join(parts) + self._benchmark_words()

    def _notes(self) -> list[str]:
        return Posterior._notes(self) + self._readings() + self._moment_notes()


def _least(values: Array, groups: Groups, weights: Array) -> Array:
    """Each group's smallest value among the areas that have a weight."""
    least = np.full(len(groups), np.inf)
    np.minimum.at(least, groups.codes[weights > 0], values[weights > 0])
    return least
