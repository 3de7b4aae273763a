"""Put a Spec's chains together from compiled steps."""

from collections.abc import Callable

import numpy as np

from pyfh._kernels import Areas, Chain, Marginal, Regression, Step, Workspace
from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.core.part import Maker, Part
from pyfh.sae.engines._interweaving import Interweaving
from pyfh.sae.engines.interweaving import Plan
from pyfh.sae.engines.marginal import marginal
from pyfh.sae.region._constrained import ConstrainedAreas
from pyfh.sae.spec import Spec

Seeds = list[np.random.SeedSequence]
# What is shared is prepared once; each chain then gets its own step.
StepFor = Callable[[Workspace], Step]


def exact_chains(spec: Spec, seeds: Seeds) -> list[Chain]:
    """Chains of independent draws, for the plain model."""
    table = marginal(spec).table
    return _chains(spec, seeds, [lambda work: Marginal(work, table)])


def gibbs_chains(spec: Spec, seeds: Seeds) -> list[Chain]:
    """A Markov chain for each seed, started apart."""
    scaled = spec.scaled
    steps = [_placed(spec, part, part.step(scaled)) for part in spec.parts if not part.in_prior]
    if spec.effects:
        (effect,) = spec.effects
        return _chains(
            spec, seeds, [_placed(spec, effect, effect.fused(scaled, spec.prior)), *steps]
        )
    prior, count = spec.prior.standardised(scaled.scale), float(scaled.active.sum())
    return _chains(spec, seeds, [lambda work: Regression(work, prior, count), *steps])


def interweave(spec: Spec, chains: list[Chain]) -> None:
    """Add the moves that a chain needs where δ² is small beside the sampling variances."""
    for hold_maxima in (True, False) if spec.limits.rooms else (True,):
        plan = Plan(spec, hold_maxima)
        for chain in chains:
            chain.insert(1, Interweaving(plan))


def user_units(spec: Spec) -> Array:
    """Rows of offset, unit, lower and upper bound, with which a kernel reports θ."""
    return np.array([spec.scaled.offset, spec.scaled.unit, *spec.bounds])


def _placed(spec: Spec, part: Part, make: Maker) -> StepFor:
    return lambda work: make(work, work.values[spec.places[part]])


def _chains(spec: Spec, seeds: Seeds, steps: list[StepFor]) -> list[Chain]:
    """Each chain takes these steps, and then the one that draws θ."""
    steps, units = [*steps, _area_step(spec, seeds[0])], user_units(spec)
    variables = spec.width - len(spec.areas.coefficients)
    rooms = spec.limits.rooms if spec.constrained else 0

    def chain(seed: np.random.SeedSequence) -> Chain:
        work = Workspace(spec.scaled.padded, Stream(seed), variables, rooms)
        work.disperse()
        return Chain(work, [make(work) for make in steps], units)

    return [chain(seed) for seed in seeds]


def _area_step(spec: Spec, seed: np.random.SeedSequence) -> StepFor:
    if not spec.constrained:
        return lambda work: Areas()
    limits = spec.limits
    spread, rows, singles = limits.spread(spec.scaled), limits.rows(), limits.singles()
    matchings = limits.matchings(spread, np.random.default_rng(seed.spawn(1)[0]))

    def make(work: Workspace) -> Step:
        limits.enter(work.theta, spread)
        return ConstrainedAreas(work, rows, *singles, matchings)

    return make
