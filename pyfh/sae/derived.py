"""Quantities that are computed from other fits, draw by draw, and fits that are put together."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh.errors import InputError, listing
from pyfh.io.frames import takes_tables
from pyfh.posterior import Array
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit import derivation
from pyfh.sae.fit.benchmarking import Record, record_of
from pyfh.sae.fit.derivation import LIMITS, Traits, paired, turned
from pyfh.sae.fit.groups import is_mean, populations
from pyfh.sae.fit.sampled import Derived, Fit
from pyfh.sae.fit.settings import quantity
from pyfh.sae.fit.wholes import categories
from pyfh.sae.inputs.columns import Columns, Groups, find
from pyfh.sae.inputs.panel import Stacked, cell_name, read_columns, rows_of
from pyfh.sae.region.constraints import ROUNDING, Constraints, Totals

# So many of each chain's draws show how a function scales.
_COMPARED = 50


class Term(NamedTuple):
    """One argument of the function."""

    columns: Columns
    theta: Array
    traits: Traits
    statistic: str | None


def derive(
    function: Callable[..., ArrayLike], *fits: Fit, name: str | None = None, bounded: bool = True
) -> Derived:
    """A fit of ``function`` of the fits' areas, to publish, benchmark, aggregate, report or derive.

    ``function`` gets one array of (chain, draw, area) for each fit, or for each of a fit's
    responses, with the areas in the first fit's order. Fits that were sampled apart are taken to
    be independent. Those that derive from the same fit keep their dependence. ``name`` says what
    the quantity is.

    If in every draw the result is at most one of the fits, or at least, or never negative, or a
    share, then a benchmark keeps it so, unless ``bounded`` is false.
    """
    if not callable(function) or not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise InputError(
            "derive takes a function, and then fits from sample(), as in derive(lambda a, b: "
            "a * b, fit_a, fit_b). integrate() and eblup() keep no draws."
        )
    turns, sources = paired(fits)
    terms = [term for fit, turn in zip(fits, turns, strict=True) for term in _terms(fit, turn)]
    columns = terms[0].columns
    terms = [_aligned(term, columns) for term in terms]
    with np.errstate(all="ignore"):
        theta = np.array(function(*(term.theta for term in terms)), float)
    if theta.shape != terms[0].theta.shape:
        raise InputError(
            f"The function returned the shape {theta.shape}. It must give a value for each chain, "
            f"draw and area, {terms[0].theta.shape}. To add up areas, use fit.by() or aggregate()."
        )
    columns.refuse(
        ~np.isfinite(theta).all(axis=(0, 1)),
        "The function is undefined or infinite in some draws",
        "Give the fits bounds that keep it defined.",
    )
    arrays = {"theta": theta} | (_order(theta, [x.theta for x in terms]) if bounded else {})
    traits = {key: np.fmin.reduce([term.traits[key] for term in terms]) for key in terms[0].traits}
    arguments = traits | {"derived": name or "", "bounded": bounded}
    arguments["statistic"] = _statistic(function, terms, theta)
    return Derived.of(fits, sources, columns, arrays, arguments)


def _statistic(
    function: Callable[..., ArrayLike], terms: Sequence[Term], theta: Array
) -> str | None:
    """What merging areas would do: double a total, and leave a mean, such as a yield, alone.

    So the totals among the terms are doubled. A term of no known kind is tried as a total too, and
    if that gives the other answer, there is none.
    """
    totals = frozenset(k for k, term in enumerate(terms) if term.statistic == "total")
    unknown = [k for k, term in enumerate(terms) if term.statistic is None]
    if not totals:
        return None
    found, expected = set(), np.roll(theta[:, :_COMPARED], 1, axis=-1)
    for doubled in {totals, totals.union(unknown), *(totals | {k} for k in unknown)}:
        # The areas change places, to show up a function that has, say, their populations in it.
        given = (np.roll(x.theta, 1, axis=-1) * (1 + (k in doubled)) for k, x in enumerate(terms))
        with np.errstate(all="ignore"):
            values = np.asarray(function(*given))[:, :_COMPARED]
        for name, factor in {"mean": 1, "total": 2}.items():
            if np.allclose(values, factor * expected, atol=0):
                found.add(name)
    return found.pop() if len(found) == 1 else None


def _order(theta: Array, others: Sequence[Array]) -> dict[str, Array]:
    """The draws that these never pass. Only those that come within a factor of two can matter.

    ``theta`` is moved back where it passes them by rounding alone.
    """
    limits: dict[str, Array] = {}
    for other in others:
        above, below = (
            any(
                (sign * (x - y) > ROUNDING * np.abs(y)).any()
                for x, y in zip(theta, other, strict=True)
            )
            for sign in (1, -1)
        )
        if above != below and any(
            (np.abs(x - y) < np.minimum(np.abs(x), np.abs(y))).any()
            for x, y in zip(theta, other, strict=True)
        ):
            name, nearer = ("at_least", np.maximum) if above else ("at_most", np.minimum)
            limits[name] = nearer(limits[name], other) if name in limits else other
            nearer(theta, other, out=theta)
    return limits


def _known_statistic(fits: Sequence[Fit]) -> str | None:
    if all(is_mean(fit.spec) for fit in fits):
        return "mean"
    return "total" if all(fit._adds_up() for fit in fits) else None


def argument_names(name: str, fit: Fit) -> list[str]:
    """What to call a fit's arrays: its name, or that and each response's, as ``crops.corn``."""
    cells = fit.spec.columns
    return [f"{name}.{x}" for x in cells.slot.labels] if isinstance(cells, Stacked) else [name]


def _picked(term: Term, columns: Columns, where: Any) -> Term:
    traits = {name: x[where] for name, x in term.traits.items()}
    return Term(columns, term.theta[..., where], traits, term.statistic)


def _terms(fit: Fit, turn: int) -> list[Term]:
    cells = fit.spec.columns
    whole = Term(cells, turned(fit.arrays["theta"], turn), fit._traits(), _known_statistic([fit]))
    if not isinstance(cells, Stacked):
        return [whole]
    count = len(cells.slot)
    return [_picked(whole, cells.wide, slice(k, None, count)) for k in range(count)]


def _aligned(term: Term, columns: Columns) -> Term:
    return _picked(term, columns, derivation.places(columns.labels, term.columns.labels))


@takes_tables
def combine(
    fits: Sequence[Fit] | Mapping[Any, Fit],
    each: str | Sequence[str] = "table",
    *,
    zeros: pd.DataFrame | None = None,
) -> Derived:
    """One fit of all these fits' areas, such as a nation's from its states'.

    It keeps their bounds and totals, and their tables' columns. With a mapping, its keys fill the
    column or columns ``each``, and join an area's name if fits share it, as in "Adams, corn".
    ``zeros`` are the rows of more areas, which are known to have none, as one with no farms is.
    """
    parts = list(fits.values()) if isinstance(fits, Mapping) else fits
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(x, Fit) for x in parts):
        raise InputError("combine takes a list of fits from sample(), or a mapping to them.")
    keys: list[dict[str, Any]] = [{}] * len(parts)
    if isinstance(fits, Mapping):
        names = [each] if isinstance(each, str) else list(each)
        values = [key if isinstance(key, tuple) else (key,) for key in fits]
        if any(len(key) != len(names) for key in values):
            raise InputError(f"each= must name a column for each part of a key like {values[0]}.")
        keys = [dict(zip(names, key, strict=True)) for key in values]
    tables = [fit.spec.columns.data for fit in parts]
    return combined(parts, list(zip(tables, keys, strict=True)), zeros)


def _none(like: Fit, rows: pd.DataFrame) -> Derived:
    """A fit of areas that are exactly zero."""
    area, *time = map(str, like.spec.areas.labels.names)
    parts = area.split(", ")
    several = len(parts) > 1 and set(parts) <= set(rows)
    columns = read_columns(
        len(rows), rows.index, rows, parts if several else area, next(iter(time), None)
    )
    ones = np.ones(len(rows))
    traits = dict.fromkeys(like._traits(), ones) | {"orders": np.inf * ones, "units": 0 * ones}
    theta = np.broadcast_to(0.0, (*like.arrays["theta"].shape[:2], len(rows)))
    return Derived.of([like], {}, columns, {"theta": theta}, traits | {"derived": ""})


def _naming(fits: Sequence[Fit], data: pd.DataFrame, each: list[str]) -> dict[str, Any]:
    """The ``area`` and any ``time``. ``data`` gains the areas' column if it lacks it."""
    first, *others = (rows_of(fit.spec.columns).labels for fit in fits)
    labels = first.append(others)
    name, areas = str(first.names[0]), labels.get_level_values(0)
    parts = name.split(", ") if set(name.split(", ")) <= set(data) else [name]
    if parts == [name]:
        data[name] = areas
    if labels.has_duplicates:
        if not each:
            raise InputError(
                f"Several fits have {listing(map(cell_name, labels[labels.duplicated()].unique()))}"
                ". Give a mapping from each fit's key, such as its crop, to the fit."
            )
        parts += [x for x in each if data.groupby(parts)[x].nunique().max() > 1]
    given = {"area": parts if parts[1:] else name}
    return given | ({"time": labels.get_level_values(1)} if labels.nlevels > 1 else {})


def combined(
    fits: Sequence[Fit],
    tables: Sequence[tuple[pd.DataFrame | None, dict[str, Any]]],
    zeros: pd.DataFrame | None,
) -> Derived:
    """``tables`` has each fit's table, and the values of the columns that tell the fits apart."""
    sampled, first, each = list(fits), fits[0].spec, list(tables[0][1])
    if len({(fit.spec.areas.labels.nlevels, *argument_names("", fit)) for fit in fits}) > 1:
        raise InputError(
            "Combine fits that all have times or all have none, and that have the same responses "
            "in the same order."
        )
    frames = []
    for fit, (table, keys) in zip(fits, tables, strict=True):
        blank = pd.DataFrame(index=range(len(rows_of(fit.spec.columns).labels)))
        frames.append((blank if table is None else table).assign(**keys))
    if zeros is not None and len(zeros):
        if isinstance(first.columns, Stacked):
            raise InputError("zeros= is for fits of one response: leave those areas out.")
        zeros = zeros.assign(**{name: find(zeros, name, "zeros=") for name in each})
        groups = (
            zeros.groupby(each, sort=False, dropna=False, observed=True) if each else [(0, zeros)]
        )
        frames += [rows for _, rows in groups]
        fits = [*fits, *(_none(fits[0], rows) for rows in frames[len(fits) :])]
    data = pd.concat(frames, ignore_index=True)
    given = _naming(fits, data, each)
    columns = read_columns(len(data), data.index, data, given["area"], given.get("time"))
    if isinstance(first.columns, Stacked):
        columns = Stacked.of_responses(columns, list(first.columns.slot.labels))

    turns, sources = paired(fits)
    arrays = {}
    for name, none in zip(("theta", *LIMITS), (np.nan, -np.inf, np.inf), strict=True):
        if any(name in fit.arrays for fit in fits):
            own = (np.broadcast_to(x.arrays.get(name, none), x.arrays["theta"].shape) for x in fits)
            arrays[name] = np.concatenate(list(map(turned, own, turns)), axis=-1)
    each_traits = [fit._traits() for fit in fits]
    arguments: dict[str, Any] = {
        k: np.concatenate([x[k] for x in each_traits]) for k in each_traits[0]
    }
    lower, upper = np.concatenate([fit._given_bounds() for fit in fits], axis=1)
    arguments |= {"derived": quantity(first), "constraints": Constraints(lower=lower, upper=upper)}
    arguments |= {"bounded": all(fit._never_negative() for fit in sampled)}
    arguments["totals"] = _joined_totals(fits, data, each)
    arguments["statistic"] = _known_statistic(sampled)
    if all(categories(fit.spec) for fit in fits):
        arguments["statistic"] = "shares"
    if all(populations(fit.spec) is not None for fit in sampled):
        sizes = np.concatenate([x.spec.columns.weights(populations(x.spec)) for x in sampled])
        arguments["population"] = np.pad(sizes, (0, len(columns.labels) - len(sizes)))
    return Derived.of(sampled, sources, columns, arrays, arguments)


def _joined_totals(fits: Sequence[Fit], data: pd.DataFrame, each: Sequence[str]) -> list[Record]:
    """Each fit's first set of totals as one set, then each one's second, and so on."""
    sizes = [len(fit.spec.areas) for fit in fits]
    ends = np.cumsum([len(rows_of(fit.spec.columns).labels) for fit in fits])
    keys = data[list(each)].iloc[ends - 1].to_numpy().tolist()
    records = []
    for exact in (True, False):
        held = [[totals for totals in fit._held() if totals.exact == exact] for fit in fits]
        for sets in zip_longest(*held):
            codes, labels, weights, amounts = [], list[str](), [], []
            for own, size, key in zip(sets, sizes, keys, strict=True):
                own = own or Totals(Groups.single(size), np.ones(size), np.full(1, np.nan), exact)
                codes.append(own.groups.codes + len(labels))
                within = [cell_name(label) for label in own.groups.labels]
                labels += [
                    ", ".join(map(str, key if key and x == "all" else [*key, x])) for x in within
                ]
                weights.append(own.given_weights)
                amounts.append(own.given_amounts)
            groups = Groups(np.concatenate(codes), pd.Index(labels))
            totals = Totals(groups, np.concatenate(weights), np.concatenate(amounts), exact)
            records.append(record_of(totals))
    return records


def from_saved(stored: dict[str, Any]) -> Derived:
    given, data = stored["model"], stored["data"]
    columns = derivation.columns_of(given, data)
    columns.read.update([] if data is None else data.columns)
    spec = derivation.blank_spec(columns, given)
    return Derived(Draws(spec, stored["draws"], stored["info"]), None)
