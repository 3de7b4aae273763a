"""A sampled Fay-Herriot posterior, and what can be worked out from its draws."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyfh._chains import whole_number
from pyfh.errors import InputError
from pyfh.posterior import (
    Array,
    Posterior,
    column_blocks,
    describe,
    frame,
    summary_columns,
    tail_probabilities,
)
from pyfh.sae.assess.checks import Checks, Evidence, Finding, area_checks
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit import benchmarking, derivation, disclosure
from pyfh.sae.fit.benchmarking import standing, totals_of
from pyfh.sae.fit.derivation import LIMITS, Traits
from pyfh.sae.fit.groups import is_average, populations
from pyfh.sae.fit.result import estimate_columns
from pyfh.sae.fit.settings import quantity
from pyfh.sae.fit.sums import Summable
from pyfh.sae.fit.wholes import categories, completed, unit_sums
from pyfh.sae.inputs.columns import Codes, Column, Columns, Groups, Mask
from pyfh.sae.inputs.panel import Stacked, cell_name
from pyfh.sae.region.constraints import ROUNDING

if TYPE_CHECKING:
    import xarray

_METHODS = {
    "exact": "independent",
    "gibbs": "Gibbs",
    "metropolis": "Metropolis-Hastings",
    "structured": "latent Gaussian",
}
# How many of the models behind a derived fit its heading names.
_NAMED = 4


def _constant(theta: Array) -> Mask:
    """The areas whose draws differ only by rounding."""
    return np.ptp(theta, axis=(0, 1)) <= 1e-9 * np.abs(theta[0, 0])


class Fit(Summable, Posterior):
    """Draws of ``theta``, ``beta``, ``delta2`` and the variables of the model's parts."""

    def __init__(self, draws: Draws, model: Any) -> None:
        self._draws, self.spec, self.model = draws, draws.spec, model
        areas = self.spec.areas
        cells = ("area", areas.labels)
        if areas.labels.nlevels > 1:
            cells = ("cell", areas.labels.map(cell_name))
        labels: dict[str, Any] = dict.fromkeys(["theta", *LIMITS], cells)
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
        names = ["area", "time", "response"]
        if isinstance(self.spec.columns, Stacked):
            names[labels.nlevels - 1] = "response"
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

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, then the variances: mean, sd, median, interval and diagnostics."""
        return self._parameter_table(summary_columns(self.parameters(), level))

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
        for record in standing(self.benchmarks):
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

    def _range(self) -> Array:
        """With no model to say, a quantity is never negative, or a share, if all its draws are."""
        given, (low, high) = self.spec.arguments, super()._range()
        if given.get("bounded", "derived" in given or "indicator" in given):
            theta, slots = self.arrays["theta"], self.spec.columns.groups(None, "by")
            positive = (
                slots.sums(theta.min(axis=(0, 1)) < -ROUNDING * np.ptp(theta, axis=(0, 1))) == 0
            )[slots.codes]
            share = positive & (slots.sums(theta.max(axis=(0, 1)) > 1 + ROUNDING) == 0)[slots.codes]
            low, high = np.where(positive, np.maximum(low, 0), low), np.where(share, 1, high)
        return np.array([low, high])

    def _never_negative(self) -> bool:
        return bool((self._bounds()[0] >= 0).all())

    def _certain(self) -> Mask:
        return _constant(self.arrays["theta"])

    def _fixed(self) -> Mask:
        """The areas that no benchmark moves."""
        return self.spec.areas.exact

    def _traits(self) -> Traits:
        return {
            "orders": self._orders(),
            "units": disclosure.units(self.spec),
            "public": (~self._confidential(self._certain())).astype(float),
            "settled": self._settled().astype(float),
            "unbounded": np.asarray(np.isinf(self._private_bounds()).all(axis=0), float),
        }

    def _with(self, arrays: dict[str, Array], info: dict[str, Any]) -> Self:
        """With other draws, which have converged if these have."""
        info = {"problem": self._draws.problem} | info
        return type(self)(Draws(self.spec, arrays, info), self.model)

    def _between(self, limits: dict[str, Any]) -> Self:
        if not all(isinstance(other, Fit) for other in limits.values()):
            raise InputError(
                "at_most= and at_least= take fits from sample(). Give fixed bounds as Constraints."
            )
        (_, *turns), sources = derivation.paired([self, *limits.values()])
        arrays = dict(self.arrays)
        for (name, other), turn in zip(limits.items(), turns, strict=True):
            order = derivation.places(self.spec.areas.labels, other.spec.areas.labels)
            arrays[name] = derivation.turned(other.arrays["theta"], turn)[..., order]
        return self._with(arrays, self.info | {"sources": sources})

    def _adjusted(self, info: dict[str, Any]) -> Self:
        theta, records, fixed = self.arrays["theta"], info["benchmarks"], self._fixed()
        lower, upper = np.where(fixed, theta[0, 0], self._bounds())
        if "bounds" in records[-1]:
            given = records[-1]["bounds"]
            lower, upper = np.maximum(lower, given[0]), np.minimum(upper, given[1])
        lower = np.maximum(lower, self.arrays.get("at_least", -np.inf))
        upper = np.minimum(upper, self.arrays.get("at_most", np.inf))
        self.spec.columns.refuse(
            (lower - upper > 1e-9 * np.abs(theta[0, 0])).reshape(-1, len(fixed)).any(axis=0),
            "The bounds, the exact values and any other fit leave no value",
            "Correct the bounds of the benchmark.",
        )
        # A model's total with an error is data, which it has used already.
        sets = unit_sums(self.spec) + [x for x in self.spec.region.sets if x.binding]
        sets += [completed(self.spec, totals_of(x)) for x in standing(records)]
        rng = np.random.default_rng([info["seed"], len(records)])
        theta = benchmarking.adjust(theta, sets, records[-1]["method"], fixed, [lower, upper], rng)
        return self._with(self.arrays | {"theta": theta}, info)

    def thinned(self, draws: int) -> Self:
        """With this many evenly spaced ``draws`` from each chain, to take less room."""
        length = self.arrays["theta"].shape[1]
        step, left = divmod(length, whole_number("draws", draws))
        if left:
            raise InputError(
                f"draws must divide the {length:,} of each chain, and {draws} does not."
            )
        sources = derivation.sources_of(self)
        if any(turn % step for _, turn in sources.values()):
            raise InputError("This fit comes from several with one seed: thin those, then derive.")
        info = self.info | {"sources": {k: [seed, at // step] for k, (seed, at) in sources.items()}}
        if "thin" in info:
            info["thin"] *= step
        return self._with({name: x[:, ::step].copy() for name, x in self.arrays.items()}, info)

    def by(
        self,
        by: Column | None = None,
        weights: Column | None = None,
        *,
        average: bool | None = None,
    ) -> "Derived":
        """A fit whose areas are these groups, or one of all areas: to publish, rank or derive from.

        Each is the sum of totals, or the ``average`` of means and proportions, as in ``aggregate``.
        For any other quantity, say which. Its table has the columns with one value in each group.
        """
        spec, groups = self.spec, self.spec.columns.groups(by, "by")
        if average is None:
            average = is_average(spec)
            if not (average or self._adds_up()):
                raise InputError(
                    "The model does not say whether its areas add up. For acres or people, give "
                    "average=False. For a yield or a rate, give average=True and weights=."
                )
            if average and weights is None and not self._latest_totals():
                weights = populations(spec)
                if weights is None:
                    raise InputError("To average these areas, give weights=, such as populations.")
        given = self._weights(weights, average)
        shares = self._averaging(groups, given) if average else given
        theta = groups.weighted_sums(self.arrays["theta"], shares)
        fixed = _constant(theta)
        theta[..., fixed] = theta[0, 0, fixed]

        own = self._traits()
        traits = {
            name: np.fmin(_least(x, groups, shares), np.inf if name == "orders" else 1)
            for name, x in own.items()
            if name != "units"
        }
        traits["units"] = groups.sums(np.where(shares > 0, own["units"], 0))
        traits["public"] = np.maximum(traits["public"], traits["units"] >= disclosure.FEWEST)
        traits["orders"][fixed] = np.inf
        kind = (
            {"statistic": "mean", "population": groups.sums(given)}
            if average
            else {"statistic": "total"}
        )
        columns = derivation.columns_of_groups(spec.columns, groups)
        if average and categories(spec, given):
            kind["statistic"] = "shares"
        arguments = traits | kind | {"derived": quantity(spec), "bounded": self._never_negative()}
        return Derived.of([self], derivation.sources_of(self), columns, {"theta": theta}, arguments)

    def ranks(
        self, by: Column | None = None, level: float = 0.95, *, ascending: bool = False
    ) -> pd.DataFrame:
        """Each area's median ``rank`` and its interval, among all areas or within each group.

        The largest is 1, unless ``ascending``. Times and responses are ranked apart.
        """
        from scipy.stats import rankdata

        theta, shares = self.arrays["theta"], np.round([0.5, *tail_probabilities(level)], 12)
        found = np.empty((theta.shape[-1], 3), int)
        for members in self.spec.columns.groups(by, "by").members():
            ranks = np.empty((*theta.shape[:2], len(members)), np.int32)
            for own, chain in zip(ranks, theta, strict=True):
                own[:] = rankdata(chain[:, members] * (1 if ascending else -1), "min", axis=1)
            found[members] = np.quantile(ranks, shares, (0, 1), method="inverted_cdf").T
        return pd.DataFrame(found, self.spec.areas.labels, ["rank", "ci_low", "ci_high"])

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


class Derived(Fit):
    """It has draws of ``theta`` alone. It has converged if the fits that it comes from have."""

    @classmethod
    def of(
        cls,
        fits: Sequence[Fit],
        sources: derivation.Sources,
        columns: Columns,
        arrays: dict[str, Array],
        arguments: dict[str, Any],
    ) -> Self:
        models = (x for fit in fits for x in fit.info.get("from", [str(fit.spec)]))
        info = {
            "method": "derived",
            "seed": fits[0].info["seed"],
            "sources": sources,
            "from": list(dict.fromkeys(models)),
            "problem": next(filter(None, (fit.convergence_problem for fit in fits)), None),
        }
        return cls(Draws(derivation.blank_spec(columns, arguments), arrays, info), None)

    @property
    def convergence_problem(self) -> str | None:
        return self.info["problem"]

    def _trait(self, name: str, usual: bool) -> Mask:
        """Before format 4, a derived fit had none but its orders."""
        return np.broadcast_to(self.spec.arguments.get(name, usual), len(self.spec.areas)) > 0

    def _settled(self) -> Mask:
        return self._trait("settled", self.converged)

    def _confidential(self, certain: Mask) -> Mask:
        return super()._confidential(certain) | ~self._trait("public", True)

    def _private_bounds(self) -> Array:
        """What its sources' bounds have become shows only in where its draws end."""
        theta = self.arrays["theta"]
        ends = [theta.min(axis=(0, 1)), theta.max(axis=(0, 1))]
        own = super()._private_bounds()
        return np.where(self._trait("unbounded", True) | np.isfinite(own), own, ends)

    def _fixed(self) -> Mask:
        return self._certain()

    def parameters(self) -> dict[str, Array]:
        return {}

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """No rows: the parameters are those of the fits that it comes from."""
        return frame(dict.fromkeys(["mean", "sd", "median", "ci_low", "ci_high"], np.empty(0)), [])

    def _own_orders(self) -> Array:
        return self.spec.arguments["orders"]

    def check(self, neighbours: Any = None) -> Checks:
        """Only convergence: the models' own checks are those of their fits."""
        sentence = self.convergence_problem or "The fits that it comes from have converged."
        finding = Finding("Convergence", self.converged, np.nan, np.nan, sentence)
        return Checks((finding,), area_checks(self._evidence()))

    def _method(self) -> str:
        models, benchmarks = self.info["from"], self._benchmark_words()
        more = f"; and {len(models) - _NAMED:,} more" * (len(models) > _NAMED)
        return f"{Posterior._heading(self)}, from {'; '.join(models[:_NAMED])}{more}{benchmarks}"

    def _notes(self) -> list[str]:
        return Posterior._notes(self)

    def _shown(self) -> pd.DataFrame:
        return self.estimates().iloc[:, 2:]


def _least(values: Array, groups: Groups, weights: Array) -> Array:
    """Each group's smallest value among the areas that have a weight."""
    least = np.full(len(groups), np.inf)
    np.minimum.at(least, groups.codes[weights > 0], values[weights > 0])
    return least
