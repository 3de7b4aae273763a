"""A fit whose draws are of simulated censuses, for the areas or for any other grouping."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InfeasibleError, InputError, listing
from pyfh.io.codes import match_codes
from pyfh.posterior import Array, summarise
from pyfh.sae.assess.checks import Checks, Evidence, Finding, check, conflict_finding, levels_of
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.link import Link
from pyfh.sae.core.part import Orders
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.fit.wholes import completed, unit_sums
from pyfh.sae.inputs.columns import Codes, Columns, Groups
from pyfh.sae.inputs.panel import Panel, Stacked, naming, read_columns, rows_of
from pyfh.sae.records.prediction.conditioning import conditioned
from pyfh.sae.records.prediction.simulation import Prediction
from pyfh.sae.records.sample import has
from pyfh.sae.region.constraints import Constraints, Region, Totals, listed, read_region
from pyfh.sae.spec import Spec
from pyfh.sae.tails import fitted_orders

# The Monte Carlo error of an estimate is then a twentieth of its sd. More draws than the
# default's 4,000 get more censuses in proportion.
_FEWEST_CENSUSES, _DRAWS_OF_A_CENSUS = 400, 10
# An interval's limits have three times that error. A census this small affords more for them.
_SMALL_CENSUS, _DRAWS_OF_A_SMALL_CENSUS = 10_000, 4
# These findings are about the areas' effects, and so are made on the latent scale.
_LATENT_FINDINGS = ("Outliers", "Moran's I")
# These entries of a fit's info say nothing of larger groups.
_OF_THE_AREAS = ("benchmarks", "conflict")
# No one groups by more columns than this.
_MOST_NAMES = 3


class Shown(NamedTuple):
    """What a fit shows besides its draws, by group and indicator, and what a saved one keeps."""

    names: list[str]
    additive: list[bool]
    limits: Array
    people: Array
    units: Array
    #: How many records each group has.
    size: Array
    direct: Array
    #: From each group's own records, and from the variance within all of them.
    direct_se: Array
    pooled_se: Array
    #: Whether the groups are the model's own areas.
    of_areas: bool

    @classmethod
    def of(
        cls, prediction: Prediction, rows: Codes, records: Codes, total: bool, of_areas: bool
    ) -> "Shown":
        """Given the group of each of the census's ``rows``, and of each of the ``records``."""
        people, units, seen = prediction.counts(rows)
        size = np.bincount(records + 1, minlength=len(units) + 1)[1 : len(units) + 1]
        direct, *errors = prediction.direct(records, len(units)) * (people[:, None] if total else 1)
        own, pooled = errors * np.sqrt(np.maximum(1 - seen / units, 0))[:, None]
        own[(seen >= units)[:, None] & (pooled == 0)] = 0
        names = prediction.names
        additive = [x.additive for x in prediction.request.indicators] * len(prediction.ys)
        counts = people, units, np.maximum(size, seen)
        return cls(names, additive, prediction.limits(), *counts, direct, own, pooled, of_areas)

    def merged(self, member: Codes) -> "Shown":
        """For larger groups, with no direct estimates, given the one that each of these is in."""
        people, units, size = (
            np.bincount(member, x).astype(float) for x in (self.people, self.units, self.size)
        )
        blank = np.full((len(people), len(self.names)), np.nan)
        blanks: Any = dict.fromkeys(["direct", "direct_se", "pooled_se"], blank)
        return self._replace(people=people, units=units, size=size, of_areas=False, **blanks)


class _Within(Link):
    """The identity, for quantities that each have their own range."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high


def shown_spec(latent: Spec, groups: Columns, shown: Shown, constraints: Any = None) -> Spec:
    """The ``latent`` model's parameters, with a row for each group and indicator."""
    cells = Stacked.of_responses(groups, shown.names) if len(shown.names) > 1 else groups
    direct, se, count = shown.direct.ravel(), shown.pooled_se.ravel(), len(cells.labels)
    zeros, ones = np.zeros(count), np.ones(count)
    sampled = (shown.size > 0).repeat(len(shown.names))
    # An area that was sampled whole is its direct estimate, and no benchmark moves it.
    exact = (shown.size >= shown.units).repeat(len(shown.names)) & (se == 0) & shown.of_areas
    limits = np.tile(shown.limits, len(groups.labels))
    if latent.arguments["statistic"] == "total":
        limits = limits * shown.people.repeat(len(shown.names))
    areas = Areas(
        cells.labels, direct, shown.direct_se.ravel(), direct, se, np.where(sampled, 0, np.nan),
        np.where(exact, 0, np.nan),
        zeros[:, None][:, :0], latent.areas.coefficients, ones,
        _Within(*limits), zeros, ones, zeros, ones,
        within=latent.areas.within,
    )  # fmt: skip
    own = {name: latent.arguments[name] for name in ("area", "time", "nested_in")}
    arguments = latent.arguments | naming(groups) | {"latent": own, "shown": shown._asdict()}
    arguments |= {"population": shown.people, "units": shown.units}
    arguments |= {} if shown.of_areas else {"nested_in": None}
    region = Region(-np.inf * ones, np.inf * ones)
    if each := listed(constraints):
        # This refuses a total that the quantity's own range rules out.
        read_region([*each, Constraints(lower=limits[0], upper=limits[1])], cells, areas)
        region, each = read_region(each, cells, areas)
        arguments["constraints"] = each if len(each) > 1 else each[0]
    return replace(latent, columns=cells, areas=areas, region=region, arguments=arguments)


class Censuses(NamedTuple):
    """Each layer's θ as (area, census), and the census that each (chain, draw) shows."""

    prediction: Prediction
    thetas: list[Array]
    of_draws: Codes
    seed: int

    @classmethod
    def of(cls, prediction: Prediction, fits: Sequence[Fit]) -> "Censuses":
        shape, seed = fits[0].arrays["theta"].shape, fits[0].info["seed"]
        draws = shape[0] * shape[1]
        small = prediction.population.count.sum() <= _SMALL_CENSUS
        count = draws // (_DRAWS_OF_A_SMALL_CENSUS if small else _DRAWS_OF_A_CENSUS)
        count = min(draws, max(_FEWEST_CENSUSES, count))
        used = np.arange(count) * draws // count
        thetas, areas = list[Array](), prediction.sample.areas
        for fit in fits:
            # One fit has the first layers of all the responses.
            thetas += [*fit.arrays["theta"].reshape(draws, areas, -1)[used].T.copy()]
        # Those draws show their own census, and the others repeat them in a random order.
        of_draws = np.full(draws, -1)
        of_draws[used] = np.arange(count)
        rng = np.random.default_rng([seed, 2])
        of_draws[of_draws < 0] = rng.permutation(draws - count) % count
        return cls(prediction, thetas, of_draws.reshape(shape[:2]), seed)

    def values(self, group: Codes, spec: Spec) -> Array:
        """As (census, row of this Spec), given the group of each census row."""
        people = spec.arguments["population"]
        found = self.prediction.simulate(self.thetas, self.seed, group, len(people))
        if spec.arguments["statistic"] == "total":
            found *= people[:, None]
        return found.reshape(len(found), -1)

    def with_units_slopes(self, fits: Sequence[Fit]) -> list[Fit]:
        """The layers' fits, with the coefficients that predict the units."""
        layers, rng = iter(self.prediction.layers), np.random.default_rng([self.seed, 5])
        found = []
        for fit in fits:
            each = np.split(fit.arrays["beta"], len(fit.spec.areas) // len(self.thetas[0]), -1)
            beta = np.concatenate([next(layers).with_units_slopes(x, rng) for x in each], -1)
            found.append(Fit(Draws(fit.spec, fit.arrays | {"beta": beta}, fit.info), None))
        return found

    def constrained(self, theta: Array, spec: Spec) -> Array:
        """These ``values``, given the Spec's bounds and totals."""
        limits, cells, kept = np.array(spec.areas.range), spec.columns, None
        beyond = np.maximum(spec.region.lower - theta[0], theta[0] - spec.region.upper)
        shown = Shown(**spec.arguments["shown"])
        whole = (shown.size >= shown.units).repeat(len(shown.names))
        if (wrong := whole & (beyond > 1e-9 * np.abs(theta[0]))).any():
            raise InfeasibleError(
                f"The value is outside its bounds for {cells.named(wrong)}, where every unit was "
                "sampled. Correct the bounds, or blank those that do not apply."
            )
        if spec.linked:
            # A real floor lies just under the truth, so floors are no sign that the whole is high.
            bounded = (spec.region.lower > limits[0]) | (spec.region.upper < limits[1])
            people = 1 if spec.arguments["statistic"] == "total" else spec.arguments["population"]
            slots = cells.groups(None, "by")
            kept = Totals(slots, bounded * cells.weights(people), np.zeros(len(slots)), True)
        rng = np.random.default_rng([self.seed, 4])
        sets = [*unit_sums(spec), *(completed(spec, x) for x in spec.region.sets)]
        return conditioned(theta, replace(spec.region, sets=tuple(sets)), limits, kept, rng)


class CensusFit(Fit):
    """``theta`` is the indicators. ``beta`` and the variances are on the model's latent scale."""

    censuses: Censuses | None = None

    @property
    def _latent(self) -> Spec:
        spec: Spec = self.model.latent[0]
        return spec

    @property
    def _layout(self) -> Shown:
        return Shown(**self.spec.arguments["shown"])

    @property
    def _groups(self) -> Columns:
        return rows_of(self.spec.columns)

    @property
    def convergence_problem(self) -> str | None:
        return self.info["problem"]

    def parameters(self) -> dict[str, Array]:
        return Draws(self._latent, self.arrays, self.info).parameters

    def _moment_orders(self) -> Orders:
        orders = fitted_orders(self._latent, self._reach)
        return replace(orders, theta=np.full(len(self.spec.areas), np.inf))

    def _parameter_table(self, table: dict[str, Array]) -> pd.DataFrame:
        return Fit(Draws(self._latent, self.arrays, self.info), None)._parameter_table(table)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The first layer's parameters, and then the others'."""
        first, *others = self.info.get("layers", [""])
        table = super().summary(level).add_prefix(first, axis=0)
        more = {k: x for k, x in self.arrays.items() if k.startswith(tuple(others))}
        return pd.concat([table, summarise(more, level)]) if more else table

    def _evidence(self) -> Evidence:
        # The constraints were judged on the simulated censuses.
        spec = replace(self.spec, parts=(), arguments=self.spec.arguments | {"constraints": None})
        latent, shown, levels = self._latent, self._layout, {}
        if shown.of_areas:
            step = len(latent.columns.slot) if isinstance(latent.columns, Stacked) else 1
            rows = step * np.arange(len(shown.people)).repeat(len(shown.names))
            levels = {k: Groups(x.codes[rows], x.labels) for k, x in levels_of(latent).items()}
        return Evidence(spec, self.estimates(), pd.Series(dtype=float), True, levels=levels)

    def _latent_checks(self, neighbours: Any = None) -> Checks:
        spec, labels = self._latent, self.spec.areas.labels
        if self._layout.of_areas and len(labels) == len(spec.areas):
            # A report may have given the areas their names.
            spec = replace(spec, areas=replace(spec.areas, labels=labels))
        areas = spec.areas
        estimates = pd.DataFrame({"estimate": areas.y, "sd": areas.se, "cv": 0.0}, areas.labels)
        fitted = pd.Series({name: np.median(x) for name, x in self.parameters().items()})
        return check(Evidence(spec, estimates, fitted, True, levels={}), neighbours)

    def _with_residuals(self, table: pd.DataFrame, latent: Checks) -> pd.DataFrame:
        if not self._layout.of_areas:
            return table
        rows = np.arange(len(table))
        if not isinstance(self._latent.columns, Stacked):
            rows //= len(self._layout.names)
        return table.assign(
            **{x: latent.areas[x].to_numpy()[rows] for x in ("residual", "outlier")}
        )

    def _area_table(self, level: float = 0.95) -> pd.DataFrame:
        return self._with_residuals(super()._area_table(level), self._latent_checks())

    def check(self, neighbours: Any = None) -> Checks:
        """The level and the gain in CV against the survey, and the areas' latent residuals."""
        own, latent = check(self._evidence()), self._latent_checks(neighbours)
        findings = {x.check: x for x in own.findings}
        findings |= {x.check: x for x in latent.findings if x.check in _LATENT_FINDINGS}
        if "conflict" in self.info:
            findings["Constraints"] = conflict_finding(*self.info["conflict"])
        sentence = self.convergence_problem or "The chains agree, and have enough effective draws."
        last = Finding("Convergence", self.converged, np.nan, np.nan, sentence)
        areas = self._with_residuals(own.areas, latent)
        return Checks((*findings.values(), last), areas, own.levels)

    def by(self, by: Any = None, weights: Any = None, *, average: bool | None = None) -> Any:
        """The fit for the groups of one or more columns of the census or the areas; or the whole.

        Each group is measured on its own people, in the same simulated censuses. With ``weights``
        or ``average``, or with groups that are not given by name, areas add up as in any fit.
        """
        names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        # A list as long as the areas is their groups' labels.
        labels = len(names) == len(self._groups.labels) > _MOST_NAMES
        if weights is not None or average is not None or labels or set(map(type, names)) - {str}:
            return super().by(by, weights, average=average)
        table, shown = self._groups, self._layout
        censuses = None if self.benchmarks or self.spec.constrained else self.censuses
        averaged = all(shown.additive) and all(has(table, name) for name in names)
        if censuses is None and not averaged:
            raise InputError(
                f"{listing(shown.names)} by {listing(names) or 'the whole'} needs the simulated "
                "census, which a saved, benchmarked or constrained fit does not have. Call by() on "
                "the fit that sample() gave with no constraints, and then save or benchmark that."
            )
        if averaged and (censuses is None or shown.of_areas):
            columns, member = _grouped(table, names, _time(table))
            new = shown.merged(member)
            if self.censuses is not None and shown.of_areas:
                prediction, of_area = self.censuses.prediction, np.append(member, -1)
                records = of_area[prediction.sample.area.clip(max=len(member))]
                rows = of_area[prediction.population.area]
                new = Shown.of(prediction, rows, records, self._total, False)
            spec = shown_spec(self._latent, columns, new)
            shares = np.ones(len(member)) if self._total else shown.people / new.people[member]
            draws = self.arrays["theta"].shape[:2]
            theta = self.arrays["theta"].reshape(*draws, len(member), -1).swapaxes(2, 3)
            theta = Groups(member, columns.labels).weighted_sums(theta, shares).swapaxes(2, 3)
            # Shares add up to 1 only to rounding.
            theta = theta.reshape(*draws, -1).clip(*spec.areas.range)
        else:
            assert censuses is not None
            columns, rows, records = self._census_groups(censuses.prediction, names)
            new = Shown.of(censuses.prediction, rows, records, self._total, False)
            spec = shown_spec(self._latent, columns, new)
            theta = censuses.values(rows, spec)[censuses.of_draws]
        info = {name: value for name, value in self.info.items() if name not in _OF_THE_AREAS}
        fit = CensusFit(Draws(spec, self.arrays | {"theta": theta}, info), self.model)
        fit.censuses = censuses
        return fit

    @property
    def _total(self) -> bool:
        return bool(self.spec.arguments["statistic"] == "total")

    def _census_groups(
        self, prediction: Prediction, names: list[str]
    ) -> tuple[Columns, Codes, Codes]:
        """The groups, and that of each census row and each record; -1 where there is none."""
        areas, census, sample = self.model.frame, prediction.census, prediction.sample
        area = prediction.population.area
        inside, listed = prediction.population.count > 0, sample.area < prediction.areas

        def values(name: str, rows: Columns, area: Codes, used: Any) -> Any:
            if has(areas, name):
                return areas.find(name).array[area]
            column = rows.find(name, "the census")
            missing = np.zeros(len(column), bool)
            missing[used] = column.isna().to_numpy()[used]
            rows.refuse(missing, f"Column {name!r} is missing", "Fill it in, to group by it.")
            return column.array[used]

        keys = {name: values(name, census.rows, area[inside], inside) for name in names}
        numbers = census.rows.labels[inside]
        data = pd.DataFrame(keys, range(len(numbers)))
        rows = Columns(numbers, data=data, noun=census.rows.noun)
        time = _time(areas)
        columns, member = _grouped(rows, names, None if time is None else time[area[inside]])
        group, records = np.zeros(len(area), np.intp), np.full(len(listed), -1)
        group[inside] = member
        if all(has(areas, name) or has(census.records, name) for name in names):
            used, own = np.flatnonzero(sample.kept)[listed], sample.area[listed]
            ours = [values(name, census.records, own, used) for name in names]
            theirs: list[Any] = [
                np.asarray(keys[name][np.unique(member, return_index=True)[1]]) for name in names
            ]
            if time is not None:
                ours, theirs = [*ours, time[own]], [*theirs, columns.labels.get_level_values(1)]
            known = pd.MultiIndex.from_arrays(theirs or [[0]])
            codes = [
                match_codes(*pair) for pair in zip(ours or [0 * own], known.levels, strict=True)
            ]
            known = pd.MultiIndex.from_arrays(known.codes)
            records[listed] = known.get_indexer(pd.MultiIndex.from_arrays(codes))
        return columns, group, records


def _time(columns: Columns) -> pd.Index | None:
    return columns.labels.get_level_values(1) if isinstance(columns, Panel) else None


def _grouped(rows: Columns, names: list[str], time: pd.Index | None) -> tuple[Columns, Codes]:
    """The groups of these columns, each time apart, and the group of each row."""
    groups = Columns.groups(rows, names or None, "by")
    member = groups.codes
    if time is not None:
        member = pd.factorize(pd.factorize(time)[0] * len(groups) + member)[0]
    first = np.unique(member, return_index=True)[1]
    labels = groups.labels[groups.codes[first]].rename(", ".join(names) or "area")
    data = pd.DataFrame({x: rows.find(x).array[first] for x in names}) if names else None
    index = None if data is None else data.index
    return read_columns(
        len(first), index, data, labels, None if time is None else time[first]
    ), member
