"""Benchmarks and aggregates, for the fits that know how their areas' errors go together."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.fit.benchmarking import Record, record_of, standing
from pyfh.sae.fit.groups import is_average, populations
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.inputs.columns import Column, Columns, Groups
from pyfh.sae.region.constraints import Constraints, Totals, listed, read_bounds, standard_errors


def _records(columns: Columns, each: list[Constraints], method: str) -> list[Record]:
    """One for each set of totals. The first has all the bounds."""
    records = []
    for given in each:
        if (amounts := given.max_total if given.total is None else given.total) is not None:
            totals = Totals.read(columns, amounts, given.weights, given.by, given.total is not None)
            if given.total_se is not None:
                totals = replace(totals, se=standard_errors(columns, given.total_se, totals, "se"))
            records.append(record_of(totals) | {"method": method})
    if not records:
        raise InputError("A benchmark needs a total. Give bounds alone to the model.")
    if any(given.bounded for given in each):
        records[0]["bounds"] = [side.tolist() for side in read_bounds(each, columns)]
    return records


class Summable(AreaResult):
    def _adjusted(self, info: dict[str, Any]) -> Self:
        """With the last of this ``info``'s benchmarks."""
        raise NotImplementedError

    def _between(self, limits: dict[str, Any]) -> Self:
        raise InputError("at_most= and at_least= pair the draws of two fits. Use sample().")

    def _sum_columns(self, groups: Groups, shares: Array, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def _benchmark_words(self) -> str:
        records = standing(self.benchmarks)
        methods = " and ".join(dict.fromkeys(record["method"] for record in records))
        several = f" to {len(records)} sets of totals" * (len(records) > 1)
        return f", benchmarked by {methods}{several}" if records else ""

    def benchmark(
        self,
        total: Any,
        method: str = "ratio",
        *,
        weights: Column | None = None,
        by: Column | None = None,
        se: Any = None,
        at_most: AreaResult | None = None,
        at_least: AreaResult | None = None,
    ) -> Self:
        """A new fit in which Σ weights·θ equals ``total``, in every draw if it has draws.

        ``"ratio"`` scales the areas and ``"difference"`` shifts them. With ``by``, ``total`` is a
        mapping from group to amount, or a column that repeats each group's amount. With its
        standard error ``se``, the areas share that uncertainty. For several margins or new bounds,
        ``total`` is a list of `Constraints`. ``at_most`` and ``at_least`` are other sampled fits.

        The fit's bounds, range, totals and earlier benchmarks all still hold. A total that
        contradicts them, or is far from the fit, is an error.
        """
        first = total[0] if isinstance(total, list | tuple) and total else total
        if not isinstance(first, Constraints):
            total = Constraints(total=total, total_se=se, weights=weights, by=by)
        elif any(x is not None for x in (weights, by, se)):
            raise InputError("Give weights=, by= and total_se= inside each of the Constraints.")
        limits = {"at_least": at_least, "at_most": at_most}
        limits = {name: other for name, other in limits.items() if other is not None}
        fit = self._between(limits) if limits else self
        for record in _records(self.spec.columns, listed(total), method):
            fit = fit.replayed(record)
        return fit

    def replayed(self, record: Record) -> Self:
        """With the benchmark that this entry of ``info["benchmarks"]`` describes."""
        return self._adjusted(self.info | {"benchmarks": [*self.benchmarks, record]})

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
        groups = self.spec.columns.groups(by, "by")
        if is_average(self.spec) and not (average or weights is not None or self._latest_totals()):
            raise InputError(
                "Means and proportions do not add up. Give average=True; or for a total, the "
                "areas' populations as weights=."
            )
        shares = self._weights(weights, average)
        shares = self._averaging(groups, shares) if average else shares
        return pd.DataFrame(self._sum_columns(groups, shares, level), index=groups.labels)

    def _weights(self, weights: Column | None, average: bool) -> Array:
        totals = self._latest_totals()
        if average and weights is None and not totals:
            weights = populations(self.spec)
            if weights is None and "indicator" in self.spec.arguments:
                raise InputError(
                    f"A group's {self.spec.arguments['indicator']} need not be the average of its "
                    "areas'. To average them all the same, give weights=, such as populations."
                )
        if weights is None and totals:
            return totals.given_weights
        return self.spec.columns.weights(weights)

    def _averaging(self, groups: Groups, weights: Array) -> Array:
        mass = groups.sums(weights)[groups.codes]
        self.spec.columns.refuse(
            mass == 0, "The group's weights are all zero", "An average needs a positive weight."
        )
        return weights / mass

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
