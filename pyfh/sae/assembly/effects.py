"""``effects=`` and ``time=``: the structured parts of a model, and what they do not go with."""

from typing import Any

from pyfh.errors import InputError
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import AreaEffect, Likelihood, Part, Structure
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked, areas_of
from pyfh.sae.region.constraints import Constraints
from pyfh.sae.registry import Options

_KINDS = "pyfh.BYM2(neighbours), pyfh.SAR(neighbours), pyfh.AR1() and pyfh.RandomWalk()"


def bind_effects(options: Options, columns: Columns, areas: Areas) -> tuple[Part, ...]:
    """The area's effect and then the one over time. A panel has an independent one, and an AR1."""
    given: Any = options["effects"]
    given = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if given and isinstance(columns, Stacked):
        raise InputError(
            "Several responses do not combine with effects=: their correlated effects already "
            "take the place of the area's. Fit the responses one by one."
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
    if len(spatial + temporal) < len(parts):
        raise InputError(f"effects= takes a list of {_KINDS}, not {given!r}.")
    if len(spatial) > 1 or len(temporal) > 1:
        raise InputError("effects= takes at most one effect in space, and one over time.")
    if options["time"] is not None:
        from pyfh.sae.parts.series import AR1

        spatial = spatial or [AreaEffect(areas_of(columns))]
        return *spatial, *(temporal or [AR1().bind(options, columns, areas)])
    return tuple(spatial)


def require_compatible(parts: tuple[Part, ...], constraints: Constraints | None) -> None:
    """The structured models integrate Gaussian effects out, so every part must be one."""
    if not (structures := [part for part in parts if isinstance(part, Structure)]):
        return
    name = structures[-1].keyword
    if constraints and constraints.restrict == "prior":
        raise InputError(
            f"restrict='prior' does not combine with {name}: it needs the probability of the whole "
            "region, which can be computed only for independent areas. Leave restrict= out."
        )
    counts = any(isinstance(part, Likelihood) for part in parts)
    if counts and not all(part.in_prior for part in structures):
        raise InputError(
            "Correlated sampling errors, such as those of periods that overlap, need a Gaussian "
            "likelihood: counts are independent given θ. Give standard errors, with "
            "transform='logit' or 'log'."
        )
    for part in parts:
        if not (part.gaussian or isinstance(part, Likelihood)):
            raise InputError(
                f"{part.keyword}= does not combine with {name}: that model's effects are "
                f"integrated out, which needs normal effects and known variances. Leave one out."
            )
