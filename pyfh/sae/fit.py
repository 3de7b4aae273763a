"""A sampled Fay-Herriot posterior, and what can be worked out from its draws."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyfh._kernels import screen
from pyfh.errors import InputError
from pyfh.posterior import MAX_RHAT, MIN_ESS, Array, Posterior, column_blocks, describe
from pyfh.sae import benchmarking
from pyfh.sae.columns import Column, Groups
from pyfh.sae.constraints import Totals
from pyfh.sae.results import AreaResult, estimate_columns

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot

# R-hat and ESS are computed in full for the areas that look worst on each of three measures.
_SUSPECTS = 4

_METHODS = {"exact": "independent", "gibbs": "Gibbs", "metropolis": "Metropolis-Hastings"}


class Fit(AreaResult, Posterior):
    """Draws of ``theta``, ``beta`` and ``delta2``; with districts, also ``tau2`` and ``u``."""

    def __init__(
        self, model: "FayHerriot", arrays: Mapping[str, Array], info: Mapping[str, Any]
    ) -> None:
        self.model, areas = model, model.areas
        labels: dict[str, Any] = {
            "theta": ("area", areas.labels),
            "beta": ("coefficient", areas.coefficients),
        }
        if areas.districts:
            labels["u"] = ("district", areas.districts.labels)
        Posterior.__init__(self, arrays, labels, info)

    @property
    def remedy(self) -> str:  # type: ignore[override]
        return (
            f"Ask for more draws or a thin above {self.info['thin']}. Left unset, burn and thin "
            "are chosen to suit 4 chains of 1,000 draws."
        )

    @property
    def acceptance_rate(self) -> float | None:
        """The share of Metropolis-Hastings proposals accepted; None for the other methods."""
        return self.info.get("acceptance_rate")

    def parameters(self) -> dict[str, Array]:
        return self._series(name for name in ("beta", "delta2", "tau2") if name in self.arrays)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, then the variances: mean, sd, median, interval and diagnostics."""
        table = Posterior.summary(self, level)
        return self._parameter_table({str(name): table[name].to_numpy() for name in table})

    def _monitored(self) -> dict[str, Array]:
        if self.info["method"] == "exact":
            return {}
        theta, series = self.arrays["theta"], self.parameters()
        if theta.shape[1] > 1:
            # Each limit is about half of what would fail: ESS 400, R-hat 1.01, or a stuck chain.
            share = min(1, 2 * MIN_ESS / theta[..., 0].size)
            limits = (1 - share) / (1 + share), MAX_RHAT - 1, 0.3
            for measure, limit in zip(screen(theta), limits, strict=True):
                # NaN is an area that never moves, which the constraints or a transform can cause.
                suspects = np.flatnonzero((measure > limit) & ~self.model.region.fixed)
                for i in suspects[np.argsort(measure[suspects])[-_SUSPECTS:]]:
                    if np.ptp(theta[..., i]) > 1e-13 * abs(theta[0, 0, i]):
                        series[f"area {self.model.areas.labels[i]}"] = theta[..., i]
        return series

    @property
    def totals(self) -> Totals | None:
        """The totals that every draw meets: the latest benchmark's, or else the constraints'."""
        if not (benchmarks := self.info.get("benchmarks")):
            return self.model.region.totals
        return self._benchmark_totals(benchmarks[-1])

    @staticmethod
    def _benchmark_totals(record: dict[str, Any]) -> Totals:
        groups = Groups(np.array(record["codes"]), pd.Index(record["groups"]))
        return Totals(groups, np.array(record["weights"]), np.array(record["amounts"]), exact=True)

    def _orders(self) -> Array:
        """Below what order each area's moments are finite."""
        order = self.model.orders.theta
        for record in self.info.get("benchmarks", []):
            totals = self._benchmark_totals(record)
            shared = _least(order, totals.groups, totals.weights)[totals.groups.codes]
            # A positive area's share of a fixed total is bounded.
            if record["method"] == "ratio" and self.model.areas.transform.name:
                shared = np.full(len(order), np.inf)
            order = np.where((totals.weights > 0) & ~self.model.areas.exact, shared, order)
        return order

    def _area_columns(self, level: float) -> dict[str, Array]:
        return estimate_columns(describe(self.arrays["theta"], level), self._orders())

    def benchmark(
        self,
        total: Any,
        method: str = "ratio",
        *,
        weights: Column | None = None,
        by: Column | None = None,
    ) -> "Fit":
        """A new fit in which Σ weights·θ equals ``total`` in every draw.

        ``"ratio"`` scales the areas and ``"difference"`` shifts them. With ``by``, ``total`` is a
        mapping from group to amount, or a column that repeats each group's amount. An adjustment
        that would break a constraint is an error.
        """
        totals = Totals.read(self.model.columns, total, weights, by)
        theta = benchmarking.adjust(self.model, self.arrays["theta"], totals, method)
        record = {
            "method": method,
            "codes": totals.groups.codes.tolist(),
            "groups": [str(label) for label in totals.groups.labels],
            "weights": totals.weights.tolist(),
            "amounts": totals.amounts.tolist(),
        }
        info = self.info | {"benchmarks": [*self.info.get("benchmarks", []), record]}
        return Fit(self.model, self.arrays | {"theta": theta}, info)

    def aggregate(
        self,
        by: Column | None = None,
        weights: Column | None = None,
        *,
        average: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Σ weights·θ over each group, or over all areas, with its sd, cv and interval.

        With ``average`` it is divided by Σ weights, as a yield or a rate needs.
        """
        groups = self.model.columns.groups(by, "by")
        shares = self.model.columns.weights(weights)
        if average:
            mass = groups.sums(shares)[groups.codes]
            self.model.columns.refuse(
                mass == 0, "The group's weights are all zero", "An average needs a positive weight."
            )
            shares = shares / mass
        table = describe(groups.weighted_sums(self.arrays["theta"], shares), level)
        fixed = table["sd"] <= 1e-11 * np.abs(table["median"])
        order = np.where(fixed, np.inf, _least(self._orders(), groups, shares))
        columns = estimate_columns(table, order)
        if (order <= 1).any():
            # The sum's own median would not agree with the areas' estimates.
            parts = groups.sums(shares * self._area_columns(level)["estimate"])
            columns["estimate"] = np.where(order > 1, columns["estimate"], parts)
        return pd.DataFrame(columns, index=groups.labels)

    def districts(
        self, weights: Column | None = None, *, average: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """``aggregate`` by the model's ``nested_in``, so that districts agree with their areas."""
        districts = self.model.areas.districts
        if not districts:
            raise InputError("This model has no nested_in=: use aggregate(by=).")
        table = self.aggregate(districts.by_area(), weights, average=average, level=level)
        return table.set_axis(districts.labels)

    def probability_above(self, threshold: Column) -> pd.Series:
        """The probability that each area exceeds a threshold: a number, an array or a column."""
        limit = self.model.columns.numbers(threshold, "threshold", infinite=True)
        theta = self.arrays["theta"]
        blocks = column_blocks(theta.shape[0] * theta.shape[1], len(limit))
        share = np.concatenate([(theta[..., k] > limit[k]).mean(axis=(0, 1)) for k in blocks])
        share[np.isnan(limit)] = np.nan
        return pd.Series(share, index=self.model.areas.labels, name="probability")

    def _heading(self) -> str:
        info = self.info
        parts = [f"{Posterior._heading(self)} ({_METHODS[info['method']]})", f"seed {info['seed']}"]
        if info["method"] != "exact":
            parts += [f"burn {info['burn']:,}", f"thin {info['thin']:,}"]
        if self.acceptance_rate is not None:
            parts.append(f"{self.acceptance_rate:.0%} accepted")
        parts += [f"benchmarked by {record['method']}" for record in info.get("benchmarks", [])]
        return f"{self.model}\n{', '.join(parts)}"

    def _notes(self) -> list[str]:
        return Posterior._notes(self) + self._moment_notes()


def _least(values: Array, groups: Groups, weights: Array) -> Array:
    """Each group's smallest value among the areas that have a weight."""
    least = np.full(len(groups), np.inf)
    np.minimum.at(least, groups.codes[weights > 0], values[weights > 0])
    return least
