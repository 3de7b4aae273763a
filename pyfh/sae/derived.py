"""Quantities that are computed from other fits, draw by draw."""

from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh.errors import InputError, listing
from pyfh.posterior import Array, Posterior, frame
from pyfh.sae.assess.checks import Checks, Evidence, Finding, area_checks
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.link import Link
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import standardise
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked, cell_name, naming, read_columns
from pyfh.sae.region.constraints import Region
from pyfh.sae.registry import with_defaults
from pyfh.sae.spec import Spec

#: For each sampled fit behind some draws: its seed, and by how many places its draws are turned.
Sources = dict[str, list[int]]


class Term(NamedTuple):
    """One argument of the function."""

    columns: Columns
    theta: Array
    orders: Array


def derive(function: Callable[..., ArrayLike], *fits: Fit, name: str | None = None) -> "Derived":
    """A fit of ``function`` of the fits' areas, to publish, benchmark, aggregate, report or derive.

    ``function`` gets one array of (chain, draw, area) for each fit, or for each of a fit's
    responses, with the areas in the first fit's order. Fits that were sampled apart are taken to
    be independent. Those that derive from the same fit keep their dependence. ``name`` says what
    the quantity is.
    """
    if not callable(function) or not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise InputError(
            "derive takes a function, and then fits from sample(), as in derive(lambda a, b: "
            "a * b, fit_a, fit_b). integrate() and eblup() keep no draws."
        )
    if len(shapes := {fit.arrays["theta"].shape[:2] for fit in fits}) > 1:
        raise InputError(
            f"The fits have different numbers of chains and draws, {listing(sorted(shapes))}. "
            "Sample them with the same chains= and draws=."
        )
    turns, sources = _turns(fits)
    terms = [term for fit, turn in zip(fits, turns, strict=True) for term in _terms(fit, turn)]
    columns = terms[0].columns
    terms = [_aligned(term, columns) for term in terms]
    with np.errstate(all="ignore"):
        theta = np.array(function(*(term.theta for term in terms)), float)
    if theta.shape != terms[0].theta.shape:
        raise InputError(
            f"The function returned the shape {theta.shape}. It must give a value for each chain, "
            f"draw and area, {terms[0].theta.shape}. To add up areas, use fit.aggregate()."
        )
    columns.refuse(
        ~np.isfinite(theta).all(axis=(0, 1)),
        "The function is undefined or infinite in some draws",
        "Give the fits bounds that keep it defined.",
    )
    problems = [fit.convergence_problem for fit in fits]
    info = {
        "method": "derived",
        "seed": fits[0].info["seed"],
        "sources": sources,
        "from": list(
            dict.fromkeys(x for fit in fits for x in fit.info.get("from", [str(fit.spec)]))
        ),
        "problem": next(filter(None, problems), None),
    }
    orders = np.min([term.orders for term in terms], axis=0)
    return Derived(Draws(_spec(columns, name or "", orders), {"theta": theta}, info), None)


def argument_names(name: str, fit: Fit) -> list[str]:
    """What to call a fit's arrays: its name, or that and each response's, as ``crops.corn``."""
    cells = fit.spec.columns
    return [f"{name}.{x}" for x in cells.slot.labels] if isinstance(cells, Stacked) else [name]


def _sources(fit: Fit) -> Sources:
    if "sources" in fit.info:
        return fit.info["sources"]
    # A benchmark leaves β alone, and so does saving.
    return {sha256(fit.arrays["beta"].tobytes()).hexdigest()[:16]: [fit.info["seed"], 0]}


def _turns(fits: tuple[Fit, ...]) -> tuple[list[int], Sources]:
    """How far to turn each fit's draws, so that a common source is in step with itself.

    Two models that were sampled with one seed may share their random numbers, so those are turned
    out of step.
    """
    length, each = fits[0].arrays["theta"].shape[1], [_sources(fit) for fit in fits]
    turns: dict[int, int] = {}
    known: Sources = {}
    while waiting := [k for k in range(len(fits)) if k not in turns]:
        k = max(waiting, key=lambda k: bool(known.keys() & each[k].keys()))
        needed = {(known[key][1] - at) % length for key, (_, at) in each[k].items() if key in known}
        choices = needed or (round(step * 0.382 * length) % length for step in range(50))
        for turn in choices if len(needed) < 2 else []:
            turned = {key: [seed, (at + turn) % length] for key, (seed, at) in each[k].items()}
            if not any(
                place in known.values() for key, place in turned.items() if key not in known
            ):
                break
        else:
            raise InputError(
                "These fits share a seed, and their draws cannot be paired so as to keep them "
                "independent. Sample each model with a seed of its own."
            )
        turns[k], known = turn, known | turned
    return [turns[k] for k in range(len(fits))], known


def _terms(fit: Fit, turn: int) -> list[Term]:
    theta, cells, orders = fit.arrays["theta"], fit.spec.columns, fit._orders()
    theta = np.roll(theta, turn, axis=1) if turn else theta.view()
    theta.flags.writeable = False
    if not isinstance(cells, Stacked):
        return [Term(cells, theta, orders)]
    count = len(cells.slot)
    return [Term(cells.wide, theta[..., k::count], orders[k::count]) for k in range(count)]


def _aligned(term: Term, columns: Columns) -> Term:
    ours, theirs = columns.labels, term.columns.labels
    if ours.equals(theirs):
        return term
    if odd := set(ours) ^ set(theirs):
        raise InputError(
            f"Not every fit has {listing(sorted(map(cell_name, odd)))}. Fit each quantity to the "
            "same areas; a row with a blank estimate is predicted."
        )
    order = theirs.get_indexer(ours)
    return Term(columns, term.theta[..., order], term.orders[order])


def _spec(columns: Columns, name: str, orders: Array) -> Spec:
    """That of areas about which nothing is given."""
    n = len(columns.labels)
    blank, zeros, ones = np.full(n, np.nan), np.zeros(n), np.ones(n)
    areas = Areas(
        columns.labels, blank, blank, blank, blank, zeros, ones, ones[:, None], ["Intercept"], ones,
        Link(), zeros, ones, zeros, ones,
    )  # fmt: skip
    scaled = standardise(areas, areas.sampled, None)
    arguments = with_defaults(naming(columns)) | {"constraints": None, "formula": None}
    arguments |= {"derived": name, "orders": orders}
    areas = replace(areas, y=blank, se=blank)
    return Spec(
        columns,
        areas,
        (),
        Region(-np.inf * ones, np.inf * ones),
        scaled,
        VariancePrior(1),
        arguments,
    )


def from_saved(stored: dict[str, Any]) -> "Derived":
    given, data = stored["model"], stored["data"]
    rows = None if data is None else data.index
    columns = read_columns(len(given["area"]), rows, data, given["area"], given["time"])
    columns.read.update([] if data is None else data.columns)
    spec = _spec(columns, given["derived"], given["orders"])
    return Derived(Draws(spec, stored["draws"], stored["info"]), None)


class Derived(Fit):
    """It has draws of ``theta`` alone. It has converged if the fits that it comes from have."""

    @property
    def convergence_problem(self) -> str | None:
        return self.info["problem"]

    @property
    def converged(self) -> bool:
        return self.info["problem"] is None

    def parameters(self) -> dict[str, Array]:
        return {}

    def _summary(self, level: float) -> tuple[dict[str, Array], list[str]]:
        return dict.fromkeys(["mean", "sd", "median", "ci_low", "ci_high"], np.empty(0)), []

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """No rows: the parameters are those of the fits that it comes from."""
        return frame(*self._summary(level))

    def _own_orders(self) -> Array:
        return self.spec.arguments["orders"]

    def _evidence(self) -> Evidence:
        return Evidence(self.spec, self.estimates(), pd.Series(dtype=float), bayesian=True)

    def check(self, neighbours: Any = None) -> Checks:
        """Only convergence: the models' own checks are those of their fits."""
        sentence = self.convergence_problem or "The fits that it comes from have converged."
        finding = Finding("Convergence", self.converged, np.nan, np.nan, sentence)
        return Checks((finding,), area_checks(self._evidence()))

    def _method(self) -> str:
        benchmarks = self._benchmark_words()
        return f"{Posterior._heading(self)}, from {'; '.join(self.info['from'])}{benchmarks}"

    def _notes(self) -> list[str]:
        return Posterior._notes(self)

    def _shown(self) -> pd.DataFrame:
        return self.estimates().iloc[:, 2:]
