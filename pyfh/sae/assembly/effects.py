"""``effects=`` and ``time=``: the structured parts of a model, and what they do not go with."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.sae.assembly.responses import require_unitless
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import AreaEffect, Effect, Part, Structure
from pyfh.sae.core.priors import Shrinkage, VariancePrior
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked, areas_of, rows_of
from pyfh.sae.inputs.terms import Term
from pyfh.sae.region.constraints import Constraints
from pyfh.sae.registry import Options

_KINDS = "pyfh.BYM2(neighbours), pyfh.SAR(neighbours), pyfh.AR1() and pyfh.RandomWalk()"


def listed_effects(options: Options) -> list[Any]:
    given: Any = options["effects"]
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def with_terms(options: Options, terms: list[Term], columns: Columns) -> Options:
    """With a formula's terms among the effects, and so the outer levels of ``nested_in``."""
    levels = options["nested_in"]
    if columns.names_several(levels):
        terms = [Term(tuple(levels[:k]), None) for k in range(1, len(levels))] + terms
    if not terms:
        return options
    from pyfh.sae.parts.terms import FormulaTerm

    for term in (term for term in set(terms) if term.correlated):
        others = {x for x in terms if x.groups == term.groups} - {term}
        if any(x.correlated or x.covariate in (None, term.covariate) for x in others):
            name = ":".join(term.groups)
            raise InputError(
                f"({term.covariate} | {name}) gives each group an intercept and a slope, and "
                f"another term repeats one. Leave that out. A further slope is (0 + z | {name})."
            )
    found = [FormulaTerm.read(term, columns) for term in dict.fromkeys(terms)]
    return {**options, "effects": listed_effects(options) + found}


def bind_effects(options: Options, columns: Columns, areas: Areas) -> tuple[Part, ...]:
    """The area's effect, the one over time, and then any that groups share.

    A panel has an independent effect for each area, and an AR1, unless it is given others.
    """
    given = listed_effects(options)
    rows = rows_of(columns)
    parts = [
        effect.bind(options, columns if hasattr(effect, "groups") else rows, areas)
        if hasattr(effect, "bind") and not isinstance(effect, type)
        else None
        for effect in given
    ]
    spatial: list[Part] = [part for part in parts if isinstance(part, AreaEffect)]
    temporal: list[Part] = [
        part for part in parts if isinstance(part, Structure) and part not in spatial
    ]
    shared: list[Part] = [part for part in parts if isinstance(part, Effect)]
    if len(spatial + temporal + shared) < len(parts):
        raise InputError(f"effects= takes a list of {_KINDS}, not {given!r}.")
    if len(spatial) > 1 or len(temporal) > 1:
        raise InputError("effects= takes at most one effect in space, and one over time.")
    if options["time"] is not None:
        from pyfh.sae.parts.series import AR1

        spatial = spatial or [AreaEffect(areas_of(rows))]
        series: Any = temporal[0] if temporal else AR1().bind(options, rows, areas)
        return *spatial, series, *series.common(options, areas), *shared
    return *spatial, *shared


def combined(
    parts: tuple[Part, ...],
    options: Options,
    columns: Columns,
    areas: Areas,
    constraints: Constraints,
) -> tuple[Part, ...]:
    """The parts as one model, with what any two need of each other."""
    if isinstance(columns, Stacked):
        parts = _for_responses(parts, options, columns)
    _require_compatible(parts, constraints)
    tied = any(isinstance(part, Structure) and not part.independent_part for part in parts)
    if tied and options["residual"] is not None:
        from pyfh.sae.parts.student import Residuals

        # The first independent effect is the one with heavy tails.
        return Residuals(VariancePrior.of(Shrinkage(), areas.variances)), *parts
    return parts


def _for_responses(parts: tuple[Part, ...], options: Options, cells: Stacked) -> tuple[Part, ...]:
    """Responses have correlated effects in space and time, and their own copies of the others."""
    from pyfh.sae.parts.responses import OfResponse, Responses, SeriesOfResponses
    from pyfh.sae.parts.series import Series

    responses = next(part for part in parts if isinstance(part, Responses))
    each = next((part for part in parts if isinstance(part, AreaEffect)), responses.each)
    # Districts that are given for each cell are taken as they are, and so can join responses.
    by_cell = np.shape(options["nested_in"]) == (len(cells.labels),)
    found: list[Part] = [responses := replace(responses, each=each)]
    for part in parts:
        if isinstance(part, Series):
            found.append(SeriesOfResponses(part, responses))
        elif isinstance(part, Effect) and not (by_cell and part.keyword == "nested_in"):
            require_unitless(part.given)
            copies = range(len(cells.slot))
            found += [OfResponse(part.prior, part.given, part, cells.slot, k) for k in copies]
        elif not isinstance(part, Responses | AreaEffect):
            found.append(part)
    return tuple(found)


def _require_compatible(parts: tuple[Part, ...], constraints: Constraints) -> None:
    """Refuse the pairs of parts that make no model together."""
    if not (structures := [part for part in parts if isinstance(part, Structure)]):
        return
    if constraints.restrict == "prior":
        raise InputError(
            f"restrict='prior' does not combine with {structures[-1].keyword}: it needs the "
            "probability of the whole region, which can be computed only for independent areas. "
            "Leave restrict= out."
        )
    correlated = any(part.keyword == "error_correlation" for part in parts)
    if correlated and any(part.family() for part in parts):
        raise InputError(
            "Correlated sampling errors, such as those of periods that overlap, need a Gaussian "
            "likelihood: counts, and errors with their own df=, are independent given θ. Give "
            "standard errors, with transform='logit' or 'log' if need be."
        )
