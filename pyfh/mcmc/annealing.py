"""Optimisation by simulated annealing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh._chains import Seed, require_memory, seed_sequence, whole_number
from pyfh.errors import ConvergenceWarning, InputError, warn
from pyfh.mcmc._density import Density
from pyfh.mcmc._run import Run
from pyfh.mcmc._target import FAR, Bounds, LogDensity, numbers, positive, prepare
from pyfh.mcmc.kernels import Block, MixtureKernel
from pyfh.mcmc.proposals import Kernel, RandomWalk
from pyfh.posterior import Displayed

_COOLING = 1.5  # the ratio of successive temperatures
_MOST_STAGES = 150
_SWEEPS = 100  # steps for each parameter in a stage, by default
_LEAPS = (0.3, 0.1, 0.02)  # as shares of a parameter's range


@dataclass(repr=False, eq=False)
class Optimum(Displayed):
    """The best point found, and an ensemble of nearly as good ones, best first."""

    best: np.ndarray
    log_density: float
    ensemble: np.ndarray
    ensemble_log_density: np.ndarray
    peaks: np.ndarray  # the highest log density that each chain reached in its own search
    names: list[str]
    seed: int

    def summary(self) -> pd.DataFrame:
        """Each parameter's best value, and its range in the ensemble."""
        columns = {"best": self.best, "low": self.ensemble.min(0), "high": self.ensemble.max(0)}
        return pd.DataFrame(columns, pd.Index(self.names, name="parameter"))

    def _heading(self) -> str:
        return f"Log density {self.log_density:.8g}, with {len(self.ensemble):,} near-best points"


def anneal(
    log_density: LogDensity,
    start: ArrayLike,
    *,
    bounds: Bounds = None,
    names: Sequence[str] | None = None,
    within: float = 1.0,
    ensemble: int = 200,
    steps: int | None = None,
    temperatures: tuple[float, float] | None = None,
    chains: int = 4,
    seed: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Optimum:
    """Maximise `log_density` by sampling density^(1/T) while the temperature T falls.

    To minimise a cost, pass its negative. Each chain takes about `steps` self-tuning steps while
    T falls geometrically between `temperatures`, (hot, cold); by default from the typical
    difference in log density across the bounds, or around the start, to 1e-8 or less. The result
    also holds up to `ensemble` distinct points whose log density is `within` that of the best.
    """
    chains, members = whole_number("chains", chains), whole_number("ensemble", ensemble)
    within, seeds = positive("within", within), seed_sequence(seed)
    density, states, labels = prepare(log_density, start, chains, bounds, names)
    require_memory(4 * members * (density.size + 1), "Ask for a smaller ensemble.")
    low, high = _territory(density, states[0, :-1])
    search = _Search(Run(density, states, labels, _kernel(high - low), seeds, threads, progress))
    if temperatures is None:
        hot = _typical_difference(density, states[0], np.random.default_rng(seeds.spawn(1)[0]))
        cold = 1e-8 * min(hot, 1)
    else:
        ends = numbers("temperatures", temperatures)
        if ends.shape != (2,) or not ends[0] > ends[1] > 0:
            raise InputError("temperatures must be (hot, cold), with hot > cold > 0.")
        hot, cold = ends
    stages = min(max(ceil((log(hot) - log(cold)) / log(_COOLING)), 10), _MOST_STAGES)
    usual = _SWEEPS * density.size
    length = usual if steps is None else max(whole_number("steps", steps) // stages, 2)

    records = []
    for temperature in np.geomspace(hot, cold, stages):
        search.stage(temperature, length)
        records.append(search.peaks().max())
    peaks = search.peaks()
    # At equilibrium a state lies about size·T/2 below the top.
    late = cold * (hot / cold) ** (2 / (stages - 1))
    if records[-1] - records[-3] > 100 * density.size * late + 1e-9 * abs(records[-1]):
        warn(
            "The best value was still rising when annealing ended. Take more steps, or give "
            "bounds if the density has no maximum.",
            ConvergenceWarning,
        )
    near = search.near_best(within, members, min(length, usual), cold)
    return Optimum(
        near[0, :-1],
        float(near[0, -1]),
        near[:, :-1],
        near[:, -1],
        peaks,
        labels,
        seeds.entropy,  # type: ignore[arg-type]
    )


class _Search:
    """Chains whose tuned steps are the pilot's, which retunes at every temperature."""

    def __init__(self, run: Run) -> None:
        self.run, self.density = run, run.density
        (self.tuner,) = run.tuners
        self.tuner.give_pilot(1)
        self.bounds = self.density.lower.copy(), self.density.upper.copy()
        self.reach = np.zeros(self.density.size)

    def peaks(self) -> np.ndarray:
        return np.array([chain.best[-1] for chain in self.run.chains])

    def stage(self, temperature: float, length: int) -> None:
        self._fence()
        for chain in self.run.chains:
            chain.betas[:] = 1 / temperature
            # A chain so far below its best has frozen into a worse basin, or onto a plateau.
            if chain.states[0, -1] < chain.best[-1] - (10 + 2 * self.density.size) * temperature:
                chain.states[0] = chain.best
        spacing = max(1, length // max(200, 4 * self.density.size))
        stretch = self.run.advance(length // spacing, spacing, "Annealing")
        self.tuner.steer_pilot(stretch.points[0], length)

    def _fence(self) -> None:
        """Close open sides well beyond the best points: a hot density may have no integral."""
        best = np.array([chain.best[:-1] for chain in self.run.chains])
        self.reach = np.maximum(self.reach, 10 * (1 + np.abs(best).max(axis=0)))
        lower, upper = self.bounds
        closed = upper - lower < FAR / 2
        self.density.lower[:] = np.where(closed, lower, np.maximum(lower, -self.reach))
        self.density.upper[:] = np.where(closed, upper, np.minimum(upper, self.reach))

    def near_best(self, within: float, members: int, length: int, cold: float) -> np.ndarray:
        """Rows of a point and its log density, sampled where states lie about within/2 down."""
        chains, size = self.run.chains, self.density.size
        winner = chains[self.peaks().argmax()].best
        for chain in chains:
            if chain.best[-1] < winner[-1] - within:
                chain.best[:] = winner
            chain.states[0] = chain.best
        self.tuner.pilot.scales[:] = np.sqrt(within / size / cold)
        for _ in range(4):
            self.stage(within / size, length)
        self.tuner.pilot.tuning = False
        stretch = self.run.advance(ceil(2 * members / len(chains)), 3 * size, "Annealing")
        rows = np.dstack([stretch.points[0], stretch.log_density[0]]).swapaxes(0, 1)
        best = chains[self.peaks().argmax()].best
        rows = np.vstack([best, *rows])
        rows = rows[rows[:, -1] >= best[-1] - within]
        rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:members]]
        return rows[np.argsort(-rows[:, -1], kind="stable")]


def _territory(density: Density, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The box or, along its open sides, the start's surroundings."""
    closed = density.upper - density.lower < FAR / 2
    low = np.where(closed, density.lower, np.maximum(density.lower, x - 1 - np.abs(x)))
    high = np.where(closed, density.upper, np.minimum(density.upper, x + 1 + np.abs(x)))
    return low, high


def _kernel(widths: np.ndarray) -> Kernel:
    """Tuned steps, which shrink into one basin as it cools, and fixed leaps to other basins."""
    leaps = [
        Block(i, RandomWalk(share * width)) for i, width in enumerate(widths) for share in _LEAPS
    ]
    return MixtureKernel([RandomWalk(), MixtureKernel(leaps)], [0.7, 0.3])


def _typical_difference(density: Density, state: np.ndarray, rng: np.random.Generator) -> float:
    low, high = _territory(density, state[:-1])
    gaps = np.abs(density.evaluate(rng.uniform(low, high, (50, density.size))) - state[-1])
    gaps = gaps[np.isfinite(gaps) & (gaps > 0)]
    return float(np.clip(np.median(gaps), 1e-100, 1e100)) if gaps.size else 1.0
