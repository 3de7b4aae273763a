"""``effects=`` and ``time=``: the structured parts of a model, and what they do not go with."""

from typing import Any

from pyfh.errors import InputError
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import AreaEffect, Effect, Part, Structure
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked, areas_of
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

    found = [FormulaTerm.read(term, columns) for term in dict.fromkeys(terms)]
    return {**options, "effects": listed_effects(options) + found}


def bind_effects(options: Options, columns: Columns, areas: Areas) -> tuple[Part, ...]:
    """The area's effect, the one over time, and then any that groups share.

    A panel has an independent effect for each area, and an AR1, unless it is given others.
    """
    given = listed_effects(options)
    if given and isinstance(columns, Stacked):
        raise InputError(
            "Several responses do not combine with effects=, or with a formula's random effects: "
            "their correlated effects already take the place of the area's. Fit the responses one "
            "by one."
        )
    parts = [
        effect.bind(options, columns, areas)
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

        spatial = spatial or [AreaEffect(areas_of(columns))]
        series: Any = temporal[0] if temporal else AR1().bind(options, columns, areas)
        return *spatial, series, *series.common(options, areas), *shared
    return *spatial, *shared


def require_compatible(parts: tuple[Part, ...], constraints: Constraints) -> None:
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
    if any(part.keyword == "residual" for part in parts):
        for part in structures:
            if not part.independent_part:
                raise InputError(
                    f"residual= does not combine with {part.keyword}, which leaves a row no "
                    "independent effect of its own to have heavy tails. BYM2 does."
                )
