"""Keywords → Spec: the one place where options become parts."""

from dataclasses import dataclass, replace
from importlib import import_module
from itertools import repeat
from typing import Any

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae import tails
from pyfh.sae.assembly import shrinkage
from pyfh.sae.assembly.effects import bind_effects, combined
from pyfh.sae.assembly.priors import choose_priors
from pyfh.sae.assembly.responses import options_of_each, require_stackable, stack
from pyfh.sae.assembly.slack import linearised
from pyfh.sae.assembly.statistics import sampling_model
from pyfh.sae.assembly.table import Setup, Table, with_controlled_zeros
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Bounding, Effect, Part
from pyfh.sae.core.priors import Horseshoe, Normal, Shrinkage, Shrunken
from pyfh.sae.core.scaled import standardise
from pyfh.sae.inputs.columns import Columns, Groups
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.inputs.overlap import lag_correlations
from pyfh.sae.inputs.panel import Stacked, naming
from pyfh.sae.region.constraints import Constraints, listed, read_region
from pyfh.sae.registry import OPTIONS, OWN, Options, with_defaults
from pyfh.sae.spec import Spec, open_region


@dataclass(frozen=True, eq=False)
class Call:
    """A call for a model of a table, with its formula read. ``directs`` are by response."""

    formula: str | None
    columns: Columns
    directs: dict[str, Array]
    design: Design
    constraints: Constraints | None
    options: Options

    def given(self, **options: Any) -> "Call":
        return replace(self, options={**self.options, **options})

    def by_response(self) -> list["Call"]:
        """That of each response by itself."""
        each = options_of_each(list(self.directs), self.options)
        return [
            Call(None, self.columns, {name: y}, self.design, None, own)
            for (name, y), own in zip(self.directs.items(), each, strict=True)
        ]


def assemble(call: Call) -> Spec:
    columns, design, options = call.columns, call.design, call.options
    each = [with_controlled_zeros(x.options, columns, *x.directs) for x in call.by_response()]
    directs = call.directs.values()
    tables = [Table.read(columns, y, design, own) for y, own in zip(directs, each, strict=True)]
    prior = next(filter(None, map(shrinkage.chosen_prior, tables, each)), None)
    setups, priors = zip(*map(_setup, tables, repeat(prior), each), strict=True)
    setup, fitted, units = setups[0], priors[0], None
    if len(setups) > 1:
        columns = Stacked.of_responses(columns, list(call.directs))
        require_stackable(columns, options)
        if isinstance(fitted, Shrunken):
            own = zip(setups, priors, strict=True)
            units = np.array([standardise(x.areas, x.areas.sampled, p).scale for x, p in own])
            fitted = Shrunken.joined(priors)
        setup = stack(columns, setups, units)
    setup.resolved.update(
        {name: options[name] for name in ("statistic", "likelihood", "transform")},
        formula=call.formula,
        X=design.matrix,
        names=design.names,
        fill=design.filled,
        beta_prior=fitted and prior,
    )
    return complete(columns, setup, call.constraints, {**options, "beta_prior": fitted})


def _setup(
    table: Table, prior: Horseshoe | Normal | None, options: Options
) -> tuple[Setup, Normal | Shrunken | None]:
    """The sampling model, and the normal prior on β if it has one."""
    fitted: Normal | Shrunken | None
    if isinstance(prior, Horseshoe):
        (areas, parts, resolved), fitted = shrinkage.shrunken(table, prior, options)
    else:
        count = int(np.count_nonzero(table.sampled))
        tails.require_enough_areas(count, len(table.design.names), [], flat_beta=True)
        (areas, parts, resolved), fitted = sampling_model(table, options), prior
        if count < len(table.sampled):
            shrinkage.far_out(table, ~table.sampled)
    resolved |= {"y": table.direct, "se": table.se if table.source else None}
    resolved["zero_se"] = options["zero_se"]
    resolved["effect_scale"] = None if options["effect_scale"] is None else table.effect_scale
    return Setup(areas, parts, resolved), fitted


def complete(
    columns: Columns,
    setup: Setup,
    constraints: Constraints | None,
    options: Options,
    default_prior: Any = None,
) -> Spec:
    """Add the parts, the constraints and the priors to a sampling model."""
    areas, names = setup.areas, setup.areas.coefficients
    lags = lag_correlations(columns, options["error_correlation"])
    if options["time"] is not None and np.ravel(np.array(lags, object)).tolist() == [0]:
        # Independence needs no part, but a saved fit must know that it was stated.
        setup.resolved["error_correlation"], lags = [0.0], None
    given_options, options = options, {**options, "error_correlation": lags}
    parts = bind_effects(options, columns, areas) + setup.parts
    parts += _bind_parts(options, columns, areas)
    if options["tau_prior"] is not None and not any(isinstance(x, Effect) for x in parts):
        raise InputError("tau_prior= is for effects that areas share: give nested_in= too.")
    each = listed(constraints)
    region, each = read_region(each, columns, areas) if each else (open_region(areas), each)
    first = each[0] if each else Constraints()
    parts = combined(parts, options, columns, areas, first)
    responses = columns.slot if isinstance(columns, Stacked) else Groups.single(len(areas))
    options["close_bounds"] = setup.resolved.get("close_bounds", True)
    priors = choose_priors(areas, parts, region, first, options, responses, default_prior)
    if areas.link.stabilises and any(isinstance(x, Bounding) for x in priors.parts):
        areas = linearised(areas, region)
        priors = choose_priors(areas, parts, region, first, options, responses, default_prior)
    scaled, prior, given, parts, softness = priors
    arguments = (
        with_defaults(naming(columns) | {"prior": given, "tau_prior": options["tau_prior"]})
        | setup.resolved
    )
    for part in parts:
        arguments |= part.arguments()
    effects = [part.effect() for part in parts]
    arguments["effects"] = list(filter(None, effects)) or None
    arguments["constraints"] = each if len(each) > 1 else first if each else None
    spec = Spec(columns, areas, parts, region, scaled, prior, arguments, softness)
    if taken := set(names) & set(spec.parameter_names[len(names) :]):
        raise InputError(f"A covariate shares its name with {listing(taken)}: rename it.")
    if spec.restricts_prior:
        from pyfh.sae.engines.two_stage import require_suitable

        require_suitable(spec)
    if np.count_nonzero(areas.sampled) == len(names) or spec.features:
        # Otherwise it may be an EBLUP that is wanted, which has no prior.
        tails.require_proper(spec)
    try:
        tails.require_scatter(spec)
    except InputError:
        if options["prior"] or default_prior or not spec.effects:
            raise
        # A tie within a district is too much for a prior that is flat in δ, but not for this one.
        return complete(columns, setup, constraints, given_options, Shrinkage())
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
