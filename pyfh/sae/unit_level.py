"""The model for a survey's own records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh.errors import ConflictWarning, InputError, collected_warnings, listing, warn
from pyfh.io.frames import takes_tables
from pyfh.posterior import Array
from pyfh.sae.assembly.effects import with_terms
from pyfh.sae.assembly.responses import require_stackable, require_unitless
from pyfh.sae.assembly.shrinkage import sharing
from pyfh.sae.assess.conflict import Conflicts
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.inputs import formulas, panel
from pyfh.sae.inputs.columns import Column, Columns
from pyfh.sae.inputs.panel import Stacked, read_columns
from pyfh.sae.inputs.terms import Term, without_terms
from pyfh.sae.models import Model
from pyfh.sae.records import binary, shrinking
from pyfh.sae.records.candidates import Records, filled_shares, prepared
from pyfh.sae.records.census import Census
from pyfh.sae.records.frame import read_areas, with_levels, with_one_area_column
from pyfh.sae.records.indicators import Indicator, Kind, read_indicators
from pyfh.sae.records.prediction.result import Censuses, CensusFit, Shown, shown_spec
from pyfh.sae.records.prediction.simulation import Prediction, Request
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.replicates import Replication
from pyfh.sae.records.responses import read_responses
from pyfh.sae.records.sample import (
    MANY,
    Sample,
    area_means,
    has,
    locate,
    read_rows,
    require_plausible,
    with_other_areas,
)
from pyfh.sae.records.spec import assemble, latent_specs, summed_spec
from pyfh.sae.region.constraints import Constraints, listed
from pyfh.sae.registry import FOR_RECORDS
from pyfh.sae.spec import Spec

if TYPE_CHECKING:
    from pyfh.sae.fit.computed import EblupFit, IntegratedFit

# Ten folds are usual, and so many draws from each chain tell a mean and an sd well enough.
_FOLDS, _HELD_OUT_DRAWS = 10, 250
# In a small sample, so many records at the ends of the range are no sign of a bound.
_FEW_TIES = 10
_SIMULATED = (
    "This model predicts every unit of the census, which only simulation can do. Use sample()."
)


class UnitLevel(Model):
    """y = x'β + z·u + e for each of a survey's ``records``, with an effect u for each area.

    An area's estimate is that of its sampled units, and a prediction for all its others. How the
    units' variance grows with their size, and how heavy the effects' tails are, is learned.

    Parameters
    ----------
    area
        The column that names the area, or a list of columns that do, in every table.
    areas, population
        A row for each area, sampled or not, and its column of their numbers of units. It has each
        covariate's mean under the covariate's name. Constraints name its columns.
    census, count
        Or a row for each unit, and optionally a column of how many units each row stands for.
    statistic
        ``"mean"``, ``"total"``, ``"proportion"``, or with a census the ``"shares"`` of a column's
        categories. By default a response of 0 or 1 gives a proportion, and any other a mean.
    weight, strata, cluster
        The design, as columns of the records.
    replicates, replicate_method, fay_rho, scale, rscales
        Or with ``weight``, columns of replicate weights, as for `direct_estimates`. Records of an
        area that the replicates drop together are taken as a cluster.
    indicator, quantile
        With a census, in place of a statistic: ``"headcount"``, ``"gap"`` or ``"severity"`` below
        a poverty line, ``"mean"``, a ``"quantile"``, ``"gini"``, a function of an array of
        incomes, or a list of these.
    line, persons
        The poverty line, as a number or a column, and a column of each household's size.
    shift
        Take log(y + shift) to be normal, as Molina and Rao do. By default the shape is learned.
    forest
        With a census, add a random forest's prediction to the covariates. It needs scikit-learn.
    constraints
        Bounds and totals, from the columns of the areas.
    options
        ``prior``, ``beta_prior``, ``fill``, ``nested_in``, ``tau_prior``, ``residual``, ``time``,
        ``effects`` and ``error_correlation``, as for `FayHerriot`. ``time`` names a column of every
        table.
    """

    #: If the census is simulated: the areas' model on each latent scale, and the areas' table.
    latent: Sequence[Spec] = ()
    frame: Columns
    #: The arguments as they were given, with which `compare` fits the model to fewer records.
    given: dict[str, Any] | None = None
    _prediction: Prediction | None = None
    # What builds the Spec of the records' sums by area, which eblup() uses.
    _summed: Callable[[], Spec] | None = None

    @takes_tables
    def __init__(
        self,
        formula: str,
        records: pd.DataFrame,
        *,
        area: str | Sequence[str],
        areas: pd.DataFrame | None = None,
        population: Column | None = None,
        census: pd.DataFrame | None = None,
        count: str | None = None,
        statistic: str | None = None,
        weight: str | None = None,
        strata: str | None = None,
        cluster: str | None = None,
        replicates: Sequence[str] | None = None,
        replicate_method: str | None = None,
        fay_rho: float | None = None,
        scale: float | None = None,
        rscales: ArrayLike | None = None,
        indicator: Kind | Sequence[Kind] | None = None,
        line: float | str | None = None,
        persons: str | None = None,
        quantile: float | None = None,
        shift: float | None = None,
        forest: bool = False,
        constraints: Constraints | Sequence[Constraints] | None = None,
        **options: Any,
    ) -> None:
        given = {k: x for k, x in locals().items() if k not in ("self", "options")} | options
        if unknown := sorted(set(options) - set(FOR_RECORDS)):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        _check_request(given)
        if isinstance(area, list | tuple):
            given = with_one_area_column(given)
        self.given, area, areas = given, str(given["area"]), given["areas"]
        rows = read_rows(given["records"], "records", "record")
        rows = Records(**vars(rows), census=census)
        source = ("areas", "area") if census is None else ("census", "census row")
        table = read_rows(given[source[0]], *source)
        weights = np.ones(len(rows.labels)) if weight is None else rows.numbers(weight, "weight")
        rows.refuse(~(weights >= 0), f"Column {weight!r} is missing or negative", "Correct it.")
        ys = read_responses(formula, rows, weights > 0, statistic == "shares")
        formula, rows, table, gaps = prepared(given, rows, table, list(ys.values()))
        areas, counted = (table.data, None) if census is None else (areas, table)
        fixed, terms = without_terms(formula)
        columns = read_areas(areas, counted, area, options.get("time"))
        columns.notes.extend(rows.notes)
        wanted, labels = len(columns.labels), columns.labels
        terms, groups = _by_level(terms, columns, counted is not None)
        options = dict(with_terms({"nested_in": None, "effects": None} | options, terms, columns))
        if groups and shift is not None:
            raise InputError(
                f"(1 | {':'.join(groups[0])}) differs within areas, and so does not combine with "
                "shift=. Make it a covariate."
            )
        structured = any(options.get(x) is not None for x in ("time", "nested_in"))
        if areas is not None and indicator is not None and not (structured or options["effects"]):
            labels = with_other_areas(rows, area, columns)

        replication = None
        if replicates is not None:
            how = replicate_method, fay_rho, scale, rscales
            replication = Replication.read(rows, replicates, weights, *how)
        options.pop("fill", None)
        horseshoe = shrinking.read_prior(options.pop("beta_prior", None))
        design = weights, strata, cluster, replication
        sample = Sample.read(fixed, rows, area, labels, *design, horseshoe)
        filled = filled_shares(gaps, locate(table, area, labels), sample) if gaps else None
        sample = replace(sample, sharing=sharing(columns, options), filled=filled)
        samples, several = [sample.with_response(*x) for x in ys.items()], [*ys] * (len(ys) > 1)
        if several and indicator is not None:
            raise InputError("An indicator is of one income: give one response.")
        if several and statistic != "shares":
            require_stackable(Stacked.of_responses(columns, several), options)
            require_unitless(options.get("prior"))
        if statistic is None and indicator is None:
            statistic = "proportion" if np.isin([x.y for x in samples], (0, 1)).all() else "mean"
        for one in samples if statistic == "proportion" else ():
            binary.require_binary(one.y)

        if counted is None:
            means, sizes = area_means(sample, columns), columns.positive(population, "population")
        else:
            frame = Census(counted, rows, fixed, area, count, (cluster, strata))
            sizes, means = frame.means(labels)
            frame.note_unmatched(columns)
            columns.refuse(
                sizes[:wanted] == 0, "The census has no units", "Spell the areas alike in both."
            )
            absent = sizes == 0
            means[absent] = np.column_stack([sample.means(x) for x in sample.X.T])[absent]
            sizes[absent] = sample.size[absent]
        everywhere = replace(columns, labels=labels, rows=None, data=None)
        require_plausible(sample, everywhere, means, sizes, census=counted is not None)

        stored: dict[str, Any] = {"formula": formula, "statistic": statistic, "close_bounds": True}
        stored["population"] = sizes[:wanted]
        stored["beta_prior"] = horseshoe if np.ptp(sample.X, axis=0).any() else None
        # These two reproduce published models, to which nothing is added.
        two_stage = any(x.restrict == "prior" for x in listed(constraints))
        asked = options
        if counted is not None and shift is None and not two_stage:
            options = with_levels(options, columns, len(labels), fixed, given)
        curved = statistic == "shares" or any(map(_is_curved, samples))
        simulated = indicator is not None or groups or (curved and counted and not two_stage)
        summed = partial(summed_spec, columns, samples, several, means, sizes, stored, constraints)
        # Levels that nobody asked for must not cost the areas their heavy tails.
        tails = not asked["effects"] and asked.get("time") is None
        if not simulated:
            self.spec = summed(options, tails)
            return
        if two_stage:
            raise InputError("restrict='prior' is for the model of means. Leave restrict= out.")
        if indicator is None:
            shares = statistic == "shares"
            self._summed = None if groups or shares else partial(summed, asked, tails)
            request = Request([Indicator("mean")], groups=groups, responses=several, shares=shares)
        else:
            if not sample.size[:wanted].any():
                raise InputError("No area of areas= has a record. Include one that does.")
            indicators = read_indicators(indicator, line, quantile)
            request = Request(indicators, line, persons, shift, groups)
            stored |= {"indicator": listing(indicators, 20), "shift": shift}
        self.frame = columns
        self._prediction = prediction = Prediction(samples, frame, columns, means, request)
        modelled = columns if len(labels) == wanted else everywhere
        self.latent = latent_specs(prediction, modelled, options, stored)
        shown = Shown.of(
            prediction, prediction.population.area, sample.area, statistic == "total", True
        )
        self.spec = shown_spec(self.latent[0], columns, shown, constraints)

    @classmethod
    def from_saved(cls, arguments: dict[str, Any], data: pd.DataFrame | None) -> "UnitLevel":
        """The model from its ``arguments``, which hold sums by area and no record."""
        model, labels = cls.__new__(cls), arguments["area"]
        options = {name: arguments.get(name) for name in FOR_RECORDS}
        rows = None if data is None else data.index
        columns = read_columns(len(labels), rows, data, labels, options["time"])
        own = ("formula", "statistic", "population", "plain", "indicator", "shift", "beta_prior")
        stored = {name: arguments[name] for name in own if name in arguments}
        # Before format 6, no bound was a covariate in a model of records.
        stored["close_bounds"] = arguments.get("close_bounds", False)
        reduced, constraints = arguments["reduced"], arguments["constraints"]
        modelled, simulated = columns, "latent" in arguments
        if simulated:
            own = arguments["latent"]
            modelled = read_columns(len(own["area"]), None, None, own["area"], own["time"])
            options |= {name: own[name] for name in ("time", "nested_in")}
        names = [name for name, value in reduced.items() if isinstance(value, dict)]
        each = [Reduced(**reduced[name]) for name in names] or [Reduced(**reduced)]
        model.spec = assemble(
            modelled, each, names, None if simulated else constraints, options, stored
        )
        if simulated:
            model.latent = [model.spec]
            model.spec = shown_spec(model.spec, columns, Shown(**arguments["shown"]), constraints)
        return model

    def vetted(self) -> Spec:
        if self._prediction is not None:
            return self.latent[0]
        if self.latent or "indicator" in self.arguments:
            raise InputError("A saved fit holds no census. Build the model again to sample it.")
        return self.spec

    def _simulated(self, fit: Fit) -> tuple[list[Fit], Censuses, Array]:
        """From the first layer's fit: every layer's, the censuses, and the areas in each."""
        assert self._prediction is not None
        fits, (chains, draws) = [fit], fit.arrays["theta"].shape[:2]
        seeds = np.random.default_rng([fit.info["seed"], 3])
        for spec in self.latent[1:]:
            seed = int(seeds.integers(2**63))
            fits.append(_OfSpec(spec).sample(draws, chains, seed, threads=1, progress=False))
        censuses = Censuses.of(self._prediction, fits)
        return fits, censuses, censuses.values(self._prediction.population.area, self.spec)

    def _derived(self, fit: Fit) -> Fit:
        if self._prediction is None:
            counted = self.given and self.given["census"] is not None
            return _OfMeans(fit._draws, self) if counted else fit
        fits, censuses, theta = self._simulated(fit)
        problem = next(filter(None, (x.convergence_problem for x in fits)), None)
        info = fit.info | {"problem": problem, "censuses": len(theta)}
        if self._prediction.request.shift is not None:
            info["shift"] = self._prediction.request.shift
        if self.spec.constrained:
            conflicts, theta = Conflicts(self.spec, theta), censuses.constrained(theta, self.spec)
            if conflicts.message:
                warn(conflicts.message, ConflictWarning)
            info["conflict"] = [conflicts.message, float(conflicts.table()["z"].max())]
        fits = censuses.with_units_slopes(fits)
        arrays = fits[0].arrays | {"theta": theta[censuses.of_draws]}
        if len(fits) > 1:
            info["layers"] = titles = self._prediction.titles
            for title, other in zip(titles[1:], fits[1:], strict=True):
                arrays |= {title + name: x for name, x in other.parameters().items()}
        found = CensusFit(Draws(self.spec, arrays, info), self)
        found.censuses = censuses
        return found

    def fit_of(self, draws: Draws) -> Fit:
        """The fit that has these draws."""
        return (CensusFit if self.latent else Fit)(draws, self)

    def conflict(self) -> pd.DataFrame:
        """As `FayHerriot.conflict`."""
        if not self.latent:
            return super().conflict()
        first = _OfSpec(self.vetted()).sample(seed=0, threads=1, progress=False)
        return Conflicts(self.spec, self._simulated(first)[2]).table()

    def held_out(self) -> pd.DataFrame:
        """By sampled area, the ``estimate`` and ``sd`` without its records, and its ``direct`` one.

        A tenth of the areas is left out at a time. Only means over units have direct estimates, so
        a model of nothing else than quantiles or Gini coefficients gives the mean's.
        """
        if self.given is None:
            raise InputError("A saved fit holds no records. Build the model again to compare it.")
        given, areas = self.given, self.spec.areas
        if not np.isfinite(areas.survey).any():
            mean: dict[str, Any] = {"indicator": "mean", "line": None, "quantile": None}
            return UnitLevel(**given | mean).held_out()
        records, wide = (
            read_rows(given["records"], "records", "record"),
            panel.rows_of(self.spec.columns),
        )
        place, each = locate(records, given["area"], wide.labels), len(areas) // len(wide.labels)
        sampled = areas.sampled[::each]
        fold = np.where(sampled, sampled.cumsum() % _FOLDS, -1)
        found = np.full((len(areas), 2), np.nan)
        for k in np.unique(fold[sampled]):
            kept, own = np.append(fold, -1)[place] != k, fold.repeat(each) == k
            with collected_warnings():
                model = UnitLevel(**given | {"records": given["records"][kept]})
                fit = model.sample(_HELD_OUT_DRAWS, seed=0, threads=1, progress=False)
            if len(model.areas) != len(areas):
                raise InputError("A category is in too few areas to leave any out. Merge it.")
            found[own] = fit.estimates()[["estimate", "sd"]].to_numpy()[own]
        table = pd.DataFrame(found, areas.labels, ["estimate", "sd"])
        return table.assign(direct=areas.survey, direct_se=areas.survey_se).dropna()

    def integrate(self) -> "IntegratedFit":
        """As `FayHerriot.integrate`, unless the census is simulated."""
        if self.latent:
            raise InputError(_SIMULATED)
        return super().integrate()

    def eblup(self, method: str | None = None) -> "EblupFit":
        """The textbook EBLUP and its MSE, by ``"reml"`` (the default) or ``"ml"``.

        It is for reproducing other software: it is linear, and
        takes every record to have the same weight and variance.
        """
        from pyfh.sae.fit.computed import EblupFit
        from pyfh.sae.records.eblup import NestedEblup

        if self.latent and "indicator" not in self.arguments:
            if self._summed is None:
                self.vetted()
                raise InputError(_SIMULATED)
            model = UnitLevel.__new__(UnitLevel)
            model.spec = self._summed()
            return model.eblup(method)
        given = self.arguments
        refused = [n for n in ("constraints", "nested_in", "indicator") if given.get(n) is not None]
        if refused := refused + [part.keyword for part in self.spec.structures]:
            raise InputError(f"eblup() is not defined with {listing(refused)}. Use sample().")
        eblup = NestedEblup(given["plain"], Reduced(**given["reduced"]), method or "reml")
        spec = assemble(self.spec.columns, [eblup.reduced], [], None, {}, {})
        return EblupFit(replace(spec, arguments=given), self, eblup)


class _OfMeans(Fit):
    def by(self, by: Any = None, weights: Any = None, *, average: bool | None = None) -> Any:
        census = read_rows(self.model.given["census"], "census", "census row")
        for name in by if isinstance(by, list | tuple) else [by]:
            if isinstance(name, str) and has(census, name) and not has(self.spec.columns, name):
                raise InputError(
                    f"{name!r} differs within areas, and this model has only their means. Give it "
                    "indicator='mean', to predict every unit of the census."
                )
        return super().by(by, weights, average=average)


class _OfSpec(Model):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec


def _is_curved(sample: Sample) -> bool:
    """Whether the response presses on a bound, which a straight line in the means would cross."""
    y = sample.y
    at_an_end = max(np.average(y == end, weights=sample.weight) for end in (y.min(), y.max()))
    piled = at_an_end >= MANY and np.count_nonzero((y == y.min()) | (y == y.max())) > _FEW_TIES
    return bool(piled or 0 <= y.min() < y.max() <= 1 or sample.many_zeros)


def _by_level(
    terms: list[Term], areas: Columns, census: bool
) -> tuple[list[Term], list[tuple[str, ...]]]:
    """The formula's terms that are the areas' own, and the groups of those that are the units'."""
    own, groups = [], []
    for term in terms:
        names = [*term.groups, *formulas.variables(term.covariate or "")]
        if not (absent := [name for name in names if not has(areas, name)]):
            own.append(term)
        elif term.covariate is not None:
            raise InputError(
                f"s() and a slope for each group are for columns of the areas, which {absent[0]!r} "
                f"is not. For a unit's covariate write a spline such as bs({term.covariate}, df=4)."
            )
        elif not census:
            raise InputError(f"areas has no column {absent[0]!r}. Add it, or give census=.")
        else:
            groups.append(term.groups)
    return own, groups


def _check_request(given: dict[str, Any]) -> None:
    if given["statistic"] not in (None, "mean", "proportion", "total", "shares"):
        raise InputError(
            "statistic must be 'mean', 'proportion', 'total' or 'shares', not "
            f"{given['statistic']!r}."
        )
    if given["statistic"] == "shares" and given["census"] is None:
        raise InputError(
            "statistic='shares' needs census=: a row for each unit, or with count= for each area "
            "and combination of the covariates."
        )
    if given["census"] is None and (given["areas"] is None or given["population"] is None):
        raise InputError(
            "Give areas=, with each area's covariate means, and population=, its column of their "
            "numbers of units. Or give census=, with a row for each unit."
        )
    if isinstance(given["area"], list | tuple) and not given["area"]:
        raise InputError("area= must name a column, or several.")
    if given["forest"] and given["census"] is None:
        raise InputError("forest= needs census= too.")
    if not isinstance(given.get("time"), str | None):
        raise InputError("time= must be the name of a column, in the records and in the areas.")
    needs = {"count": "census", "indicator": "census"}
    needs |= dict.fromkeys(["line", "persons", "quantile", "shift"], "indicator")
    needs |= dict.fromkeys(["replicate_method", "fay_rho", "scale", "rscales"], "replicates")
    needs["replicates"] = "weight"
    for name, needed in needs.items():
        if given[name] is not None and given[needed] is None:
            raise InputError(f"{name}= needs {needed}= too.")
    clashes = [
        ("census", "population", "the census counts the units"),
        ("indicator", "statistic", "give one of them"),
        ("replicates", "cluster", "they stand for the design"),
        ("replicates", "strata", "they stand for the design"),
    ]
    for name, other, reason in clashes:
        if given[name] is not None and given.get(other) is not None:
            raise InputError(f"{name}= does not combine with {other}=: {reason}.")
