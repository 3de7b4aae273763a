"""The model for a survey's own records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.assembly.effects import with_terms
from pyfh.sae.assembly.responses import require_stackable, require_unitless
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Column, Columns
from pyfh.sae.inputs.panel import Stacked, read_columns
from pyfh.sae.inputs.terms import Term, without_terms
from pyfh.sae.models import Model
from pyfh.sae.records import binary, continuous, shrinking
from pyfh.sae.records.candidates import Tables, prepared
from pyfh.sae.records.census import Census
from pyfh.sae.records.frame import areas_of_census
from pyfh.sae.records.indicators import Indicator, Kind, read_indicators
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.prediction.result import Censuses, CensusFit, Shown, shown_spec
from pyfh.sae.records.prediction.simulation import Prediction, Request, has_many_zeros
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.responses import error_correlations
from pyfh.sae.records.sample import (
    Sample,
    area_means,
    has,
    require_plausible,
    rows_of,
    with_other_areas,
)
from pyfh.sae.records.spec import assemble, assemble_responses
from pyfh.sae.region.constraints import Constraints
from pyfh.sae.registry import FOR_RECORDS
from pyfh.sae.spec import Spec

if TYPE_CHECKING:
    from pyfh.sae.fit.computed import EblupFit, IntegratedFit


class UnitLevel(Model):
    """y = x'β + z·u + e for each of a survey's ``records``, with an effect u for each area.

    An area's estimate is that of its sampled units, and a prediction for all its others. How the
    units' variance grows with their size, and how heavy the effects' tails are, is learned.

    Parameters
    ----------
    area
        The column that names the area, in every table.
    areas, population
        A row for each area, sampled or not, and its column of their numbers of units. It has each
        covariate's mean under the covariate's name. Constraints name its columns.
    census, count
        Or a row for each unit, and optionally a column of how many units each row stands for.
    statistic
        ``"mean"``, ``"total"`` or ``"proportion"``. By default a response of 0 or 1 gives a
        proportion, and any other a mean.
    weight, strata, cluster
        The design, as columns of the records.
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
    options
        ``prior``, ``beta_prior``, ``fill``, ``nested_in``, ``tau_prior``, ``residual``, ``time``,
        ``effects`` and ``error_correlation``, as for `FayHerriot`. ``time`` names a column of every
        table.
    """

    #: If the census is simulated: the areas' model on each latent scale, and the areas' table.
    latent: Sequence[Spec] = ()
    frame: Columns
    _prediction: Prediction | None = None
    # What builds the Spec of the records' sums by area, which integrate() and eblup() use.
    _summed: Callable[[], Spec] | None = None

    def __init__(
        self,
        formula: str,
        records: pd.DataFrame,
        *,
        area: str,
        areas: pd.DataFrame | None = None,
        population: Column | None = None,
        census: pd.DataFrame | None = None,
        count: str | None = None,
        statistic: str | None = None,
        weight: str | None = None,
        strata: str | None = None,
        cluster: str | None = None,
        indicator: Kind | Sequence[Kind] | None = None,
        line: float | str | None = None,
        persons: str | None = None,
        quantile: float | None = None,
        shift: float | None = None,
        forest: bool = False,
        constraints: Constraints | None = None,
        **options: Any,
    ) -> None:
        if unknown := sorted(set(options) - set(FOR_RECORDS)):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        given: dict[str, Any] = {
            "areas": areas,
            "population": population,
            "census": census,
            "count": count,
        }
        given |= {"indicator": indicator, "line": line, "quantile": quantile, "shift": shift}
        given["persons"] = persons
        _check_request(given | options | {"statistic": statistic, "constraints": constraints})
        rows = rows_of(records, "records", "record")
        counted = None if census is None else rows_of(census, "census", "census row")
        named = [area, weight, strata, cluster, count, line, persons, *options.values()]
        tables, fill = Tables(formula, rows, counted, areas), options.pop("fill", None)
        named += [population] * isinstance(population, str)
        formula, rows, counted, areas = prepared(tables, area, named, fill, forest)
        fixed, terms = without_terms(formula)
        time, alone = options.get("time"), formulas.by_response(fixed)
        listed = areas is not None
        if areas is None:
            assert counted is not None
            areas = areas_of_census(counted, [*filter(None, [area, time])])
        count_of_areas = len(rows_of(areas, "areas", "area").labels)
        columns = read_columns(count_of_areas, areas.index, areas.copy(), area, time)
        columns.notes.extend(rows.notes)
        terms, groups = _by_level(terms, columns, counted is not None)
        labels, options = (
            columns.labels,
            dict(with_terms({"nested_in": None, "effects": None} | options, terms, columns)),
        )
        if groups and (len(alone) > 1 or constraints is not None or shift is not None):
            raise InputError(
                f"(1 | {':'.join(groups[0])}) differs within areas, and so does not combine with "
                "several responses, constraints= or shift=. Make it a covariate."
            )
        structured = time is not None or options["effects"] or options["nested_in"] is not None
        if listed and indicator is not None and not structured:
            labels = with_other_areas(rows, area, columns)
        horseshoe = shrinking.read_prior(options.pop("beta_prior", None))
        samples = [
            Sample.read(one, rows, area, labels, weight, strata, cluster, horseshoe)
            for one in alone.values()
        ]
        sample = samples[0]
        if statistic is None and indicator is None:
            statistic = "proportion" if np.isin([x.y for x in samples], (0, 1)).all() else "mean"
        stored: dict[str, Any] = {"formula": formula, "statistic": statistic}
        stored["beta_prior"] = horseshoe if sample.X.std(axis=0).any() else None

        if counted is None:
            means, sizes = area_means(sample, columns), columns.positive(population, "population")
        else:
            frame = Census(counted, rows, fixed, area, count, (cluster, strata))
            sizes, means = frame.means(labels)
            frame.note_unmatched(columns)
            columns.refuse(
                sizes[: len(areas)] == 0,
                "The census has no units",
                "Spell the areas alike in both.",
            )
            absent = sizes == 0
            means[absent] = np.column_stack([sample.means(x) for x in sample.X.T])[absent]
            sizes[absent] = sample.size[absent]
        everywhere = replace(columns, labels=labels, rows=None, sheet=None)
        require_plausible(sample, everywhere, means, sizes, census=counted is not None)

        stored["population"] = sizes[: len(areas)]

        if len(alone) > 1:
            if indicator is not None:
                raise InputError("An indicator is of one income: give one response.")
            cells = Stacked.of_responses(columns, list(alone))
            require_stackable(cells, options)
            require_unitless(options.get("prior"))
            if statistic != "proportion" and options.get("error_correlation") is None:
                options["error_correlation"] = error_correlations(samples, list(cells.slot.labels))
            each = [_reduced(one, means, sizes, statistic) for one in samples]
            self.spec = assemble_responses(cells, each, constraints, options, stored)
            return
        if indicator is None:
            summed = partial(_summed, columns, sample, means, sizes, constraints, options, stored)
            curved = np.isin(sample.y, (0, 1)).all() or (
                statistic != "proportion" and has_many_zeros(sample)
            )
            if counted is None or constraints is not None or not (curved or groups):
                self.spec = summed()
                return
            if statistic == "proportion":
                binary.require_binary(sample.y)
            self._summed = None if groups else summed
            request = Request([Indicator("mean")], groups=groups)
        else:
            if not sample.size[: len(areas)].any():
                raise InputError("No area of areas= has a record. Include one that does.")
            request = Request(
                read_indicators(indicator, line, quantile), line, persons, shift, groups
            )
            if len(request.indicators) > 1 and time is not None:
                raise InputError("Several indicators do not combine with time=. Fit each alone.")
            stored = stored | {"indicator": listing(request.indicators, 20), "shift": shift}
        self.frame, self._prediction = columns, Prediction(sample, frame, columns, means, request)
        modelled = columns if len(labels) == len(areas) else everywhere
        self.latent = [
            assemble(modelled, layer.reduced, None, options, stored)
            for layer in self._prediction.layers
        ]
        of_rows = self._prediction.population.area
        shown = Shown.of(self._prediction, of_rows, sample.area, statistic == "total", True)
        self.spec = shown_spec(self.latent[0], columns, shown)

    @classmethod
    def from_saved(cls, arguments: dict[str, Any], data: pd.DataFrame | None) -> "UnitLevel":
        """The model from its ``arguments``, which hold sums by area and no record."""
        model, labels = cls.__new__(cls), arguments["area"]
        options = {name: arguments.get(name) for name in FOR_RECORDS}
        rows = None if data is None else data.index
        columns = read_columns(len(labels), rows, data, labels, options["time"])
        own = ("formula", "statistic", "population", "plain", "indicator", "shift", "beta_prior")
        stored = {name: arguments[name] for name in own if name in arguments}
        reduced, constraints = arguments["reduced"], arguments["constraints"]
        if "latent" in arguments:
            own = arguments["latent"]
            modelled = read_columns(len(own["area"]), None, None, own["area"], own["time"])
            options |= {name: own[name] for name in ("time", "nested_in")}
            model.latent = [assemble(modelled, Reduced(**reduced), None, options, stored)]
            model.spec = shown_spec(model.latent[0], columns, Shown(**arguments["shown"]))
        elif all(isinstance(value, dict) for value in reduced.values()):
            cells, each = Stacked.of_responses(columns, list(reduced)), reduced.values()
            model.spec = assemble_responses(
                cells, [Reduced(**r) for r in each], constraints, options, stored
            )
        else:
            model.spec = assemble(columns, Reduced(**reduced), constraints, options, stored)
        return model

    def vetted(self) -> Spec:
        if self._prediction is not None:
            return self.latent[0]
        if self.latent or "indicator" in self.arguments:
            raise InputError("A saved fit holds no census. Build the model again to sample it.")
        return self.spec

    def _derived(self, fit: Fit) -> Fit:
        if self._prediction is None:
            return fit
        fits, (chains, draws) = [fit], fit.arrays["theta"].shape[:2]
        for spec in self.latent[1:]:
            seed = int(np.random.default_rng([fit.info["seed"], 3]).integers(2**63))
            fits.append(_OfSpec(spec).sample(draws, chains, seed, threads=1, progress=False))
        censuses = Censuses.of(self._prediction, fits)
        theta = censuses.draws(self._prediction.population.area, self.spec)
        problem = next(filter(None, (x.convergence_problem for x in fits)), None)
        info = fit.info | {"problem": problem, "censuses": censuses.thetas[0].shape[1]}
        if self._prediction.request.shift is not None:
            info["shift"] = self._prediction.request.shift
        found = CensusFit(Draws(self.spec, fit.arrays | {"theta": theta}, info), self)
        found.censuses = censuses
        return found

    def fit_of(self, draws: Draws) -> Fit:
        """The fit that has these draws."""
        return (CensusFit if self.latent else Fit)(draws, self)

    def _from_sums(self) -> "UnitLevel":
        if self._summed is None:
            self.vetted()
            raise InputError("This model is simulated over the census. Use sample().")
        model = UnitLevel.__new__(UnitLevel)
        model.spec = self._summed()
        return model

    def integrate(self) -> "IntegratedFit":
        """As `FayHerriot.integrate`. It reduces a census to its means."""
        return self._from_sums().integrate() if self.latent else super().integrate()

    def eblup(self, method: str | None = None) -> "EblupFit":
        """The textbook EBLUP and its MSE, by ``"reml"`` (the default) or ``"ml"``.

        It is for reproducing other software: it is linear, and
        takes every record to have the same weight and variance.
        """
        from pyfh.sae.fit.computed import EblupFit
        from pyfh.sae.records.eblup import NestedEblup

        if self.latent and "indicator" not in self.arguments:
            return self._from_sums().eblup(method)
        given = self.arguments
        refused = [n for n in ("constraints", "nested_in", "indicator") if given.get(n) is not None]
        if refused := refused + [part.keyword for part in self.spec.structures]:
            raise InputError(f"eblup() is not defined with {listing(refused)}. Use sample().")
        shrinking.require_determined(given["plain"]["sums"])
        eblup = NestedEblup(given["plain"], Reduced(**given["reduced"]), method or "reml")
        spec = assemble(self.spec.columns, eblup.reduced, None, {}, {})
        return EblupFit(replace(spec, arguments=given), self, eblup)


class _OfSpec(Model):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec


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


def _reduced(sample: Sample, means: Array, sizes: Array, statistic: str | None) -> Reduced:
    if statistic == "proportion":
        return binary.reduce(sample, means, sizes)
    return continuous.reduce(sample, sample.y, means, sizes, statistic == "total")


def _summed(
    columns: Columns,
    sample: Sample,
    means: Array,
    sizes: Array,
    constraints: Constraints | None,
    options: dict[str, Any],
    stored: dict[str, Any],
) -> Spec:
    """The model that needs only the areas' means of the covariates."""
    reduced, ones = _reduced(sample, means, sizes, stored["statistic"]), np.ones(len(sample.y))
    plain = {"sums": Nested.of(sample, sample.y, ones, ones)._asdict(), "means": means}
    plain |= {"population": sizes, "total": stored["statistic"] == "total"}
    return assemble(columns, reduced, constraints, options, stored | {"plain": plain})


def _check_request(given: dict[str, Any]) -> None:
    if given["statistic"] not in (None, "mean", "proportion", "total"):
        raise InputError(
            f"statistic must be 'mean', 'proportion' or 'total', not {given['statistic']!r}."
        )
    if given["census"] is None and (given["areas"] is None or given["population"] is None):
        raise InputError(
            "Give areas=, with each area's covariate means, and population=, its column of their "
            "numbers of units. Or give census=, with a row for each unit."
        )
    if not isinstance(given.get("time"), str | None):
        raise InputError("time= must be the name of a column, in the records and in the areas.")
    needs = {"count": "census", "indicator": "census"}
    needs |= dict.fromkeys(["line", "persons", "quantile", "shift"], "indicator")
    for name, needed in needs.items():
        if given[name] is not None and given[needed] is None:
            raise InputError(f"{name}= needs {needed}= too.")
    clashes = [
        ("census", "population", "the census counts the units"),
        ("indicator", "statistic", "give one of them"),
        ("indicator", "constraints", "it is not linear in the model, so use fit.benchmark()"),
    ]
    for name, other, reason in clashes:
        if given[name] is not None and given.get(other) is not None:
            raise InputError(f"{name}= does not combine with {other}=: {reason}.")
