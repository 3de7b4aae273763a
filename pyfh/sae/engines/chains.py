"""Put a Spec's chains together from compiled steps."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from pyfh._chains import Advance, run_chains
from pyfh._kernels import Areas, Chain, OverrelaxedAreas, Regression, Step, Workspace
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.core._cells import Cells
from pyfh.sae.core.part import Effect, Maker, Part
from pyfh.sae.engines._interweaving import Interweaving
from pyfh.sae.engines._sweeps import MOST_COEFFICIENTS, Sweeps
from pyfh.sae.engines.general import General
from pyfh.sae.engines.interweaving import Plan
from pyfh.sae.region._constrained import ConstrainedAreas
from pyfh.sae.region._curved import CurvedAreas
from pyfh.sae.region._limits import enter
from pyfh.sae.region._redraw import Redraw
from pyfh.sae.spec import Spec

Seeds = list[np.random.SeedSequence]
# What is shared is prepared once; each chain then gets its own step.
StepFor = Callable[[Workspace], Step]


class Markov:
    """A Markov chain for each seed, started apart."""

    def __init__(self, spec: Spec, seeds: Seeds) -> None:
        self.spec, scaled = spec, spec.scaled
        self.general = None if spec.conjugate else General(spec, seeds[0].spawn(1)[0])
        prior = spec.prior.standardised(scaled.scale)
        simple = spec.conjugate and scaled.flat_beta and not (spec.features or prior["scale"])
        if simple and scaled.X.shape[1] <= MOST_COEFFICIENTS and scaled.sampled.all():
            self.chains = _chains(spec, seeds, [partial(Sweeps, prior=prior)])
            return
        first: StepFor
        if self.general:
            first = self.general.step
        elif spec.effects:
            first = _placed(spec, spec.effects[0], spec.effects[0].fused(scaled, spec.prior))
        else:
            count = float(scaled.active.sum())
            first = partial(Regression, prior=prior, count=count, overrelax=bool(spec.features))
        on_data = [part for part in spec.parts if not part.in_prior and part is not spec.likelihood]
        others = [_placed(spec, part, part.step(scaled)) for part in on_data]
        last = area_step(spec, seeds[0], self.general.cells if self.general else {})
        self.chains = _chains(spec, seeds, [first, *others, last])
        if self.general:
            self.general.survey(restart=True)

    def interweave(self) -> None:
        """Add the moves that a chain needs where δ² is small beside the sampling variances."""
        spec, general = self.spec, self.general
        if general and not spec.effects:
            return
        effects: Sequence[Effect | None] = spec.effects or (None,)
        for effect in effects:
            for hold_maxima in (True, False) if spec.limits.rooms else (True,):
                plan = Plan(spec, effect, hold_maxima)
                for chain in self.chains:
                    chain.insert(
                        1, Interweaving(plan, general.cells[chain.work] if general else None)
                    )


def advance(schedule: Schedule, chains: list[Advance], steps: int, work: float, label: str) -> None:
    """``work`` is roughly the operations in one step."""
    # Starting threads costs more than they save on a millisecond's job.
    threads = 1 if work * steps * len(chains) < 2e6 else schedule.threads
    progress = None if schedule.progress and label != "Sampling" else schedule.progress
    first = int(2e7 / work)
    run_chains(chains, steps, threads=threads, progress=progress, label=label, first_chunk=first)


def user_units(spec: Spec) -> Array:
    """Rows of offset, unit, lower and upper bound, with which a kernel reports θ."""
    return np.array([spec.scaled.offset, spec.scaled.unit, *spec.bounds])


def _placed(spec: Spec, part: Part, make: Maker) -> StepFor:
    return lambda work: make(work, work.values[spec.places[part]])


def _chains(spec: Spec, seeds: Seeds, steps: list[StepFor]) -> list[Chain]:
    units = user_units(spec)
    variables = spec.width - len(spec.areas.coefficients)
    rooms = spec.limits.rooms if spec.constrained else 0

    def chain(seed: np.random.SeedSequence) -> Chain:
        work = Workspace(spec.scaled.padded, Stream(seed), variables, rooms)
        work.disperse()
        return Chain(work, [make(work) for make in steps], units)

    return [chain(seed) for seed in seeds]


def area_step(
    spec: Spec, seed: np.random.SeedSequence, cells: Mapping[Workspace, Cells]
) -> StepFor:
    if not spec.constrained and not spec.likelihood:
        gibbs_only = spec.parts and spec.conjugate and not spec.effects
        return lambda work: OverrelaxedAreas() if gibbs_only else Areas()
    limits = spec.limits
    spread, rows, singles = limits.spread(spec.scaled), limits.rows(), limits.singles()
    matchings = limits.matchings(spread, Stream(seed.spawn(1)[0]))
    # In totals of very few areas, pairs do as much as a redraw and cost less.
    counted = np.count_nonzero(limits.total[: limits.areas] >= 0)
    layout = limits.layout() if counted > 4 * len(limits.amounts) else None
    # Among many areas the general engine's costly moves mix the parameters, and leave θ to these.
    sweeps = 1 if spec.conjugate else min(1 + len(spec.areas) // 150, 4)

    def make(work: Workspace) -> Step:
        if spec.curve:
            limits.enter_curved(work.theta, spec.curve.values)
        else:
            enter(limits, work.theta, spread)
        if spec.likelihood or spec.curve:
            return CurvedAreas(cells[work], spec.curve, limits, matchings)
        redraw = Redraw(layout) if layout else None
        return ConstrainedAreas(work, rows, limits.firmness, *singles, matchings, redraw, sweeps)

    return make
