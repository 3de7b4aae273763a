"""Several chains on one kernel, advanced together."""

from copy import copy
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pyfh._chains import CHUNK_SECONDS, run_chains, thread_count
from pyfh.errors import InputError, SamplingError, listing
from pyfh.mcmc._density import Density
from pyfh.mcmc._plan import Plan
from pyfh.mcmc._steps import Chain, Conditional, Step
from pyfh.mcmc._target import FAR
from pyfh.mcmc.kernels import Tempering
from pyfh.mcmc.proposals import Kernel, checked

# Less work than this is over before threads would have paid for themselves.
_THREAD_SECONDS = 0.004


class Stretch(NamedTuple):
    """What some iterations gave. The coldest rung is first."""

    points: np.ndarray  # (rung, chain, draw, parameter)
    log_density: np.ndarray  # (rung, chain, draw)
    counts: np.ndarray  # tries and acceptances: (update or pair of rungs, chain, 2)
    round_trips: int

    def joined(self, later: "Stretch", first: int = 0, step: int = 1) -> "Stretch":
        """The draws [first::step] of this stretch, followed by those of a later one."""
        return Stretch(
            np.concatenate([self.points[:, :, first::step], later.points], axis=2),
            np.concatenate([self.log_density[:, :, first::step], later.log_density], axis=2),
            self.counts + later.counts,
            self.round_trips + later.round_trips,
        )


class Run:
    def __init__(
        self,
        density: Density,
        states: np.ndarray,
        names: list[str],
        kernel: Kernel,
        seeds: np.random.SeedSequence,
        threads: int | None,
        progress: bool | None,
    ) -> None:
        self.density, self.names, self.progress = density, names, progress
        self.temperatures = np.ones(1)
        kernel = checked(kernel)
        if isinstance(kernel, Tempering):
            self.temperatures, kernel = kernel._ladder(density.size), kernel._kernel
        self.plans = [Plan(density, states, names) for _ in self.temperatures]
        steps = [kernel._bind(plan.everywhere()) for plan in self.plans]
        cold = self.plans[0]
        cold.check_coverage()
        if self.tempered and any(isinstance(leaf.step, Conditional) for leaf in cold.leaves):
            raise InputError("A Gibbs draw holds at temperature 1 only, so it cannot be tempered.")
        self.tuners = [tuner for plan in self.plans for tuner in plan.tuners.values()]
        self.chains = []
        for i, seed in enumerate(seeds.spawn(len(states))):
            generator = np.random.default_rng(seed.spawn(1)[0]) if cold.calls_python else None
            self.chains.append(
                Chain(i, density, steps, 1 / self.temperatures, states[i], seed, generator)
            )
        if threads is None and (cold.calls_python or not density.compiled):
            threads = 1  # threads would only queue for the GIL
        self.threads = thread_count(threads, len(states))
        self._pace = CHUNK_SECONDS  # seconds for one iteration of one chain, once measured

    @property
    def tempered(self) -> bool:
        return len(self.temperatures) > 1

    def copy(self) -> "Run":
        """A run that goes on from here; the kernel, which no longer tunes, is shared."""
        twin = copy(self)
        twin.chains = [chain.copy() for chain in self.chains]
        return twin

    def aside(self, density: Density, step: Step, seeds: np.random.SeedSequence) -> "Run":
        """Other chains, which start where these are, and take one `step` on another density."""
        other = copy(self)
        other.density, other.plans, other.temperatures = density, self.plans[:1], np.ones(1)
        points = np.array([chain.states[0, :-1] for chain in self.chains])
        states = np.column_stack([points, density.evaluate(points)])
        other.chains = [
            Chain(i, density, [step], np.ones(1), states[i], seed, None)
            for i, seed in enumerate(seeds.spawn(len(states)))
        ]
        return other

    def advance(self, draws: int, thin: int, label: str = "Sampling", hot: bool = False) -> Stretch:
        """Run draws × thin iterations, and keep the cold rung's draws or, if `hot`, all rungs'."""
        shape = (len(self.plans) if hot else 1, len(self.chains), draws)
        points, log_density = np.empty((*shape, self.density.size)), np.empty(shape)
        for plan in self.plans:
            plan.reset()
        for i, chain in enumerate(self.chains):
            chain.record(points[:, i], log_density[:, i], thin)
            chain.swaps[:], chain.round_trips = 0, 0
        self._iterate(draws * thin, label)
        if max(points.max(), -points.min()) > FAR * 1e-10:
            self._refuse_runaway(points)
        swaps = np.array([chain.swaps for chain in self.chains]).swapaxes(0, 1)
        counts = np.concatenate([self.plans[0].counts(), swaps])
        return Stretch(points, log_density, counts, sum(c.round_trips for c in self.chains))

    def _iterate(self, iterations: int, label: str) -> None:
        work = iterations * len(self.chains)
        threads = self.threads if work * self._pace > _THREAD_SECONDS else 1
        began = perf_counter()
        run_chains(
            [chain.advance for chain in self.chains],
            iterations,
            threads=threads,
            # Burn-in comes in many windows, of which only long ones deserve a bar.
            progress=self.progress if label == "Sampling" or not self.progress else None,
            label=label,
            first_chunk=int(CHUNK_SECONDS / self._pace),
        )
        self._pace = (perf_counter() - began + 1e-6) * threads / work

    def _refuse_runaway(self, points: np.ndarray) -> None:
        far = np.abs(points).max(axis=(0, 1, 2)) > FAR * 1e-10
        where = "at the highest temperature " if self.tempered else ""
        raise SamplingError(
            f"A chain ran off to infinity in {listing(np.array(self.names)[far])}: {where}the "
            "density has no finite integral. Give bounds, or a proper prior."
        )
