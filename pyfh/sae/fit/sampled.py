"""A sampled Fay-Herriot posterior, and what can be worked out from its draws."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array, Posterior, column_blocks, describe
from pyfh.sae.assess.checks import Evidence
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit import benchmarking
from pyfh.sae.fit.result import AreaResult, estimate_columns
from pyfh.sae.inputs.columns import Column, Groups
from pyfh.sae.region.constraints import Totals, standard_errors
from pyfh.sae.tails import moment_orders

_METHODS = {"exact": "independent", "gibbs": "Gibbs", "metropolis": "Metropolis-Hastings"}


class Fit(AreaResult, Posterior):
    """Draws of ``theta``, ``beta``, ``delta2`` and the variables of the model's parts."""

    def __init__(self, draws: Draws, model: Any) -> None:
        self._draws, self.spec, self.model = draws, draws.spec, model
        areas = self.spec.areas
        labels: dict[str, Any] = {
            "theta": ("area", areas.labels),
            "beta": ("coefficient", areas.coefficients),
        }
        labels |= {v.name: v.labels for v in self.spec.variables if v.labels is not None}
        Posterior.__init__(self, draws.arrays, labels, draws.info)

    @property
    def convergence_problem(self) -> str | None:
        """Why the draws are not fit to publish and what to do, or None."""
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

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, then the variances: mean, sd, median, interval and diagnostics."""
        table = Posterior.summary(self, level)
        return self._parameter_table({str(name): table[name].to_numpy() for name in table})

    def _evidence(self) -> Evidence:
        fitted = pd.Series({name: np.median(x) for name, x in self.parameters().items()})
        return Evidence(self.spec, self.estimates(), fitted, bayesian=True, draws=self._draws)

    @property
    def totals(self) -> Totals | None:
        """The totals that every draw meets."""
        totals = self._latest_totals()
        return totals if totals and totals.binding else None

    def _latest_totals(self) -> Totals | None:
        """The latest benchmark's, or else the constraints'."""
        if not (benchmarks := self.info.get("benchmarks")):
            return self.spec.region.totals
        return self._benchmark_totals(benchmarks[-1])

    @staticmethod
    def _benchmark_totals(record: dict[str, Any]) -> Totals:
        groups = Groups(np.array(record["codes"]), pd.Index(record["groups"]))
        se = np.array(record["se"]) if record.get("se") else None
        return Totals(groups, np.array(record["weights"]), np.array(record["amounts"]), True, se)

    def _orders(self) -> Array:
        """Below what order each area's moments are finite."""
        order = moment_orders(self.spec).theta
        for record in self.info.get("benchmarks", []):
            totals = self._benchmark_totals(record)
            shared = _least(order, totals.groups, totals.weights)[totals.groups.codes]
            # A positive area's share of a fixed total is bounded.
            if record["method"] == "ratio" and not self.spec.areas.link.linear:
                shared = np.full(len(order), np.inf)
            order = np.where((totals.weights > 0) & ~self.spec.areas.exact, shared, order)
        return order

    def _area_columns(self, level: float) -> dict[str, Array]:
        region = self.spec.region
        bounds = np.array([region.lower, region.upper]) if self.spec.normalised else None
        described = partial(describe, self.arrays["theta"], bounds=bounds)
        return estimate_columns(described, level, self._orders(), self.spec.areas.link.linear)

    def benchmark(
        self,
        total: Any,
        method: str = "ratio",
        *,
        weights: Column | None = None,
        by: Column | None = None,
        se: Any = None,
    ) -> "Fit":
        """A new fit in which Σ weights·θ equals ``total`` in every draw.

        ``"ratio"`` scales the areas and ``"difference"`` shifts them. With ``by``, ``total`` is a
        mapping from group to amount, or a column that repeats each group's amount. With its
        standard error ``se``, each draw moves to its own draw of the total. A total far from the
        fit, or an adjustment that would break a constraint, is an error.
        """
        totals = Totals.read(self.spec.columns, total, weights, by)
        if se is not None:
            totals = replace(totals, se=standard_errors(self.spec.columns, se, totals, "se"))
        rng = np.random.default_rng([self.info["seed"], 1 + len(self.info.get("benchmarks", []))])
        theta = benchmarking.adjust(self.spec, self.arrays["theta"], totals, method, rng)
        record = {
            "method": method,
            "codes": totals.groups.codes.tolist(),
            "groups": [str(label) for label in totals.groups.labels],
            "weights": totals.weights.tolist(),
            "amounts": totals.amounts.tolist(),
            "se": None if totals.se is None else totals.se.tolist(),
        }
        info = self.info | {"benchmarks": [*self.info.get("benchmarks", []), record]}
        return Fit(
            replace(self._draws, arrays=self.arrays | {"theta": theta}, info=info), self.model
        )

    def aggregate(
        self,
        by: Column | None = None,
        weights: Column | None = None,
        *,
        average: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Σ weights·θ over each group, or over all areas, with its sd, cv and interval.

        The ``weights`` are by default those of the fit's total, or else 1. With ``average`` it is
        divided by Σ weights, as a yield or a rate needs.
        """
        groups = self.spec.columns.groups(by, "by")
        totals = self._latest_totals()
        shares = (
            totals.weights if weights is None and totals else self.spec.columns.weights(weights)
        )
        if average:
            mass = groups.sums(shares)[groups.codes]
            self.spec.columns.refuse(
                mass == 0, "The group's weights are all zero", "An average needs a positive weight."
            )
            shares = shares / mass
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
        return pd.DataFrame(columns, index=groups.labels)

    def districts(
        self, weights: Column | None = None, *, average: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """``aggregate`` by the model's ``nested_in``, so that districts agree with their areas."""
        if (districts := self.spec.arguments["nested_in"]) is None:
            raise InputError("This model has no nested_in=: use aggregate(by=).")
        table = self.aggregate(districts, weights, average=average, level=level)
        return table.set_axis(pd.Index(self.labels["u"][1]))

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
        parts += [f"benchmarked by {record['method']}" for record in info.get("benchmarks", [])]
        return ", ".join(parts)

    def _notes(self) -> list[str]:
        return Posterior._notes(self) + self._repairs() + self._moment_notes()


def _least(values: Array, groups: Groups, weights: Array) -> Array:
    """Each group's smallest value among the areas that have a weight."""
    least = np.full(len(groups), np.inf)
    np.minimum.at(least, groups.codes[weights > 0], values[weights > 0])
    return least
