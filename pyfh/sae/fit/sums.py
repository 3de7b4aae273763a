"""Benchmarks and aggregates, for the fits that know how their areas' errors go together."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.fit.groups import populations
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.inputs.columns import Column, Groups
from pyfh.sae.inputs.panel import cell_name
from pyfh.sae.region.constraints import Totals, standard_errors

Record = dict[str, Any]


def totals_of(record: Record) -> Totals:
    """From an entry of ``info["benchmarks"]``."""
    groups = Groups(np.array(record["codes"]), pd.Index(record["groups"]))
    se = np.array(record["se"]) if record.get("se") else None
    return Totals(groups, np.array(record["weights"]), np.array(record["amounts"]), True, se)


class Summable(AreaResult):
    def _adjusted(self, totals: Totals, method: str, info: dict[str, Any]) -> Self:
        raise NotImplementedError

    def _sum_columns(self, groups: Groups, shares: Array, level: float) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def benchmarks(self) -> list[Record]:
        return self.info.get("benchmarks", [])

    @property
    def totals(self) -> Totals | None:
        """The totals that the estimates meet, and every draw."""
        totals = self._latest_totals()
        return totals if totals and totals.binding else None

    def _benchmark_words(self) -> str:
        return "".join(f", benchmarked by {record['method']}" for record in self.benchmarks)

    def _latest_totals(self) -> Totals | None:
        """The latest benchmark's, or else the constraints'."""
        return totals_of(self.benchmarks[-1]) if self.benchmarks else self.spec.region.totals

    def benchmark(
        self,
        total: Any,
        method: str = "ratio",
        *,
        weights: Column | None = None,
        by: Column | None = None,
        se: Any = None,
    ) -> Self:
        """A new fit in which Σ weights·θ equals ``total``, in every draw if it has draws.

        ``"ratio"`` scales the areas and ``"difference"`` shifts them. With ``by``, ``total`` is a
        mapping from group to amount, or a column that repeats each group's amount. With its
        standard error ``se``, the areas share that uncertainty. A total far from the fit, or an
        adjustment that would break a constraint, is an error.
        """
        totals = Totals.read(self.spec.columns, total, weights, by)
        if se is not None:
            totals = replace(totals, se=standard_errors(self.spec.columns, se, totals, "se"))
        record = {
            "method": method,
            "codes": totals.groups.codes.tolist(),
            "groups": [cell_name(label) for label in totals.groups.labels],
            "weights": totals.given_weights.tolist(),
            "amounts": totals.given_amounts.tolist(),
            "se": None if totals.se is None else totals.se.tolist(),
        }
        return self.replayed(record)

    def replayed(self, record: Record) -> Self:
        """With the benchmark that this entry of ``info["benchmarks"]`` describes."""
        info = self.info | {"benchmarks": [*self.benchmarks, record]}
        return self._adjusted(totals_of(record), record["method"], info)

    def aggregate(
        self,
        by: Column | None = None,
        weights: Column | None = None,
        *,
        average: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Σ weights·θ over each group, or over all areas, with its sd, cv and interval.

        With ``average`` it is divided by Σ weights, as a yield or a rate needs. The ``weights``
        are by default those of the fit's total; or for an average of means, the areas' populations
        if the model has them; or else 1. Times and responses are kept apart.
        """
        columns, totals = self.spec.columns, self._latest_totals()
        groups = columns.groups(by, "by")
        if average and weights is None and not totals:
            weights = populations(self.spec)
            if weights is None and "indicator" in self.spec.arguments:
                raise InputError(
                    f"A group's {self.spec.arguments['indicator']} need not be the average of its "
                    "areas'. To average them all the same, give weights=, such as populations."
                )
        shares = totals.given_weights if weights is None and totals else columns.weights(weights)
        if average:
            mass = groups.sums(shares)[groups.codes]
            columns.refuse(
                mass == 0, "The group's weights are all zero", "An average needs a positive weight."
            )
            shares = shares / mass
        return pd.DataFrame(self._sum_columns(groups, shares, level), index=groups.labels)

    def districts(
        self, weights: Column | None = None, *, average: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """``aggregate`` by the model's ``nested_in``, so that districts agree with their areas."""
        found = [part for part in self.spec.effects if part.keyword == "nested_in"]
        if not found:
            raise InputError("This model has no nested_in=: use aggregate(by=).")
        groups = found[0].groups  # type: ignore[attr-defined]
        table = self.aggregate(groups.by_area(), weights, average=average, level=level)
        return table.rename_axis([groups.labels.name, *table.index.names[1:]])
