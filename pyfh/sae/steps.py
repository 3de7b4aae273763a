"""Assemble chains from a model's parts. A new part adds a function that makes its step."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pyfh._kernels import Areas, Chain, Marginal, Regression, Step, Workspace
from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae._constrained import ConstrainedAreas
from pyfh.sae._interweaving import Interweaving
from pyfh.sae._production import Districts, Variances
from pyfh.sae.interweaving import Plan
from pyfh.sae.limits import Limits, bounds_in_force
from pyfh.sae.scaled import split_by_district

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot

# What is shared is prepared once; each chain then gets its own step.
Maker = Callable[[Workspace], Step]


def make_chains(
    model: "FayHerriot", seeds: list[np.random.SeedSequence], exact: bool, constrained: bool = True
) -> list[Chain]:
    """A chain for each seed, started apart. ``constrained=False`` ignores bounds and totals."""
    scaled, districts = model.scaled, model.areas.districts
    constrained = constrained and model.constrained
    makers: list[Maker] = [_parameters(model, exact), *_variances(model)]
    rooms = 0
    areas: Maker = lambda work: Areas()  # noqa: E731
    if constrained:
        limits = Limits.of(model)
        areas, rooms = _constrained_areas(model, limits, seeds[0]), limits.rooms
    units = user_units(model, constrained)

    def chain(seed: np.random.SeedSequence) -> Chain:
        work = Workspace(scaled.padded, Stream(seed), len(districts or ()), rooms)
        work.disperse()
        return Chain(work, [make(work) for make in [*makers, areas]], units)

    return [chain(seed) for seed in seeds]


def user_units(model: "FayHerriot", constrained: bool = True) -> Array:
    """Rows of offset, unit, lower and upper bound, with which a kernel reports θ."""
    return np.array([model.scaled.offset, model.scaled.unit, *bounds_in_force(model, constrained)])


def _priors(model: "FayHerriot") -> tuple[dict[str, float], dict[str, float]]:
    return (
        model.delta2_prior.standardised(model.scaled.scale),
        model.tau2_prior.standardised(model.scaled.district_scale),
    )


def _loading(model: "FayHerriot") -> Array:
    """How much of its district's effect each standardised area has."""
    return model.scaled.district_scale / model.scaled.unit


def _parameters(model: "FayHerriot", exact: bool) -> Maker:
    if exact:
        return partial(Marginal, table=model.marginal.table)
    scaled, districts = model.scaled, model.areas.districts
    prior, tau_prior = _priors(model)
    count = float(scaled.active.sum())
    if not districts:
        return partial(Regression, prior=prior, count=count)
    loading = _loading(model)
    mass, centres, within = split_by_district(districts, loading * scaled.active, scaled.X)
    return partial(
        Districts, prior=prior, tau_prior=tau_prior, count=count, loading=loading, mass=mass,
        district=districts.codes.astype(np.intc), centres=centres, within=within.T @ within,
    )  # fmt: skip


def _variances(model: "FayHerriot") -> list[Maker]:
    areas = model.areas
    if areas.df is None:
        return []
    known = 1e100
    df = model.scaled.pad(np.where(areas.se > 0, np.fmin(areas.df, known), known), known)
    return [lambda work: Variances(df, model.scaled.padded.variance)]


def interweave(model: "FayHerriot", chains: list[Chain], constrained: bool = True) -> None:
    """Add the moves that a chain needs where δ² is small beside the sampling variances."""
    limits = Limits.of(model, constrained and model.constrained)
    for hold_maxima in (True, False)[: 1 + bool(limits.rooms)]:
        plan = Plan(model, limits, _loading(model), hold_maxima)
        for chain in chains:
            chain.insert(1, Interweaving(plan, *_priors(model)))


def _spread(model: "FayHerriot", limits: Limits) -> Array:
    """Roughly the posterior sd of each entry of θ; it only guides the start and the pairing."""
    padded = model.scaled.padded
    keep, n = 1 / (1 + padded.variance), len(padded.variance)
    centre, spread = keep * padded.direct, np.sqrt(keep * padded.variance)
    beyond = np.maximum(limits.lower[:n] - centre, centre - limits.upper[:n]) / spread
    spread = np.append(spread / np.maximum(1, 1.7 + 0.6 * beyond), np.zeros(limits.rooms))
    spread[n:] = (limits.sums(limits.weight * spread) / limits.sums(limits.is_area))[: limits.rooms]
    return spread


def _constrained_areas(model: "FayHerriot", limits: Limits, seed: np.random.SeedSequence) -> Maker:
    spread, rows, singles = _spread(model, limits), limits.rows(), limits.singles()
    matchings = limits.matchings(spread, np.random.default_rng(seed.spawn(1)[0]))

    def make(work: Workspace) -> Step:
        limits.enter(work.theta, spread)
        return ConstrainedAreas(work, rows, *singles, matchings)

    return make
