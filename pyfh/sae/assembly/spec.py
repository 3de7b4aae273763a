"""Keywords → Spec: the one place where options become parts."""

from importlib import import_module
from typing import Any

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae import tails
from pyfh.sae.assembly.areas import read_areas
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect, Part
from pyfh.sae.core.priors import Normal, Shrinkage, VariancePrior
from pyfh.sae.core.scaled import standardise, with_unit_information_prior
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.region.constraints import Constraints, read_region
from pyfh.sae.registry import OPTIONS, OWN, Options, with_defaults
from pyfh.sae.spec import Spec


def assemble(
    formula: str | None,
    columns: Columns,
    direct: Array,
    design: Design,
    constraints: Constraints | None,
    options: Options,
) -> Spec:
    areas, resolved = read_areas(columns, direct, design, options)
    parts = _bind_parts(options, columns, areas)
    region, constraints = read_region(constraints, columns, areas)
    restricts_prior = constraints is not None and constraints.restrict == "prior"

    beta_prior = options["beta_prior"]
    if beta_prior is not None and not isinstance(beta_prior, Normal):
        raise InputError(
            f"beta_prior must be a pyfh.Normal, not {beta_prior!r}. Left out, it is flat, "
            "except under restrict='prior', where a flat β makes the posterior improper."
        )
    default = Shrinkage() if restricts_prior else "flat_sd"
    given = default if options["prior"] is None else options["prior"]
    prior = VariancePrior.of(given, (areas.se / areas.effect_scale)[areas.sampled] ** 2)
    effects = [part for part in parts if isinstance(part, Effect)]
    tails.require_enough_areas(
        areas, [prior, *(e.prior for e in effects)], beta_prior is None and not restricts_prior
    )
    groups = effects[0].groups if effects else None
    scaled = standardise(areas, region.restricted, beta_prior, groups)
    if restricts_prior and beta_prior is None:
        scaled = with_unit_information_prior(scaled)

    resolved |= {"area": columns.labels, "prior": given, "beta_prior": beta_prior}
    for part in parts:
        resolved |= part.arguments()
    arguments = with_defaults(resolved) | {
        "y": direct,
        "X": design.matrix,
        "names": design.names,
        "formula": formula,
        "constraints": constraints,
    }
    spec = Spec(columns, areas, parts, region, scaled, prior, arguments)
    if taken := set(design.names) & set(spec.parameter_names[len(design.names) :]):
        raise InputError(f"A covariate shares its name with {listing(taken)}: rename it.")
    if restricts_prior:
        from pyfh.sae.engines.two_stage import require_suitable

        require_suitable(spec)
    tails.require_proper(spec)
    return spec


def _bind_parts(options: Options, columns: Columns, areas: Areas) -> tuple[Part, ...]:
    binders: list[Any] = []
    for name, option in OPTIONS.items():
        if option.part is None or (value := options[name]) is None:
            continue
        if option.part != OWN:
            value = import_module(f"pyfh.sae.parts.{option.part}")
        elif not hasattr(value, "bind"):
            raise InputError(f"{name}={value!r} is not understood. {option.help}")
        if value not in binders:
            binders.append(value)
    return tuple(binder.bind(options, columns, areas) for binder in binders)
