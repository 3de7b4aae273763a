"""Exact draws of a model that is not Gaussian, by Markov chains that its approximation steers."""

from contextlib import suppress
from functools import cache, partial
from math import ceil, sqrt
from typing import Any

import numpy as np

from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.errors import SamplingError
from pyfh.posterior import Array
from pyfh.sae.core.sparse import LANES
from pyfh.sae.engines.latent._chains import Chains
from pyfh.sae.engines.latent.drift import Drift
from pyfh.sae.engines.latent.marginal import COSTLY
from pyfh.sae.engines.latent.propagation import Approximation, approximation_of, rough_marginal
from pyfh.sae.engines.latent.proposal import Proposal
from pyfh.sae.engines.latent.records import Recorder
from pyfh.sae.engines.latent.search import Peak
from pyfh.sae.engines.latent.target import Target
from pyfh.sae.engines.sampler import Sampler
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.spec import Spec

# The steps of a Hamiltonian move are tuned until it fails about this often.
_REJECTED = 0.17
_MOST_STEPS = 24
# The iterations between one fit of the parameters' proposal and the next. Few models need them all.
_ROUNDS = 40, 100, 200
# A share of accepted proposals that leaves little to gain.
_ENOUGH = 0.5
# The sites are fitted again if the chains settle this many sds from where they were expected.
_ASTRAY = 1.0
# Up to this many totals are raked with every effect: if there are no more cells × totals than the
# second, or if the chains mix badly. A lone one always is.
_FEW, _CHEAP = 12, 3000
# A large model proposes its parameters only often enough for this ESS, at which R-hat is safe.
_PARAMETERS_ESS = 1000


@cache
def _kicks(steps: int) -> Array:
    """Rows of their times and lengths, which are those of a quadrature rule for the force.

    Gauss's rule suits a smooth weight (Laskar and Robutel 2001), and even steps a stiff one.
    """
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    gauss = np.array([1 + nodes, weights]) / 2
    even = np.array([0.5 + np.arange(steps), np.ones(steps)]) / steps
    return 0.6 * gauss + 0.4 * even


class Group:
    """Four chains, with their parameters' ``points`` and the log prior of those."""

    #: Of the last run, for each proposal: the points, and the log of Metropolis's ratio.
    tried: tuple[Array, Array]

    def __init__(self, target: Target, points: Array, seed: np.random.SeedSequence) -> None:
        self._weights, self._rng = target.weights, np.random.default_rng(seed.spawn(1)[0])
        self.points, (weights, self._log_prior) = points, self._weights(points)
        self.chains = Chains(target, Stream(seed), len(weights[0]))
        if not any(np.isfinite(self.chains.start(weights[0], sd)).all() for sd in (1, 1, 0.3, 0)):
            raise SamplingError(
                "No start was found that meets every total within the bounds. Together they may "
                "leave some areas no room at all: relax a bound, or leave a total out."
            )

    def _run(self, points: Array, log_odds: Array, ends: Codes, steps: int, out: Any) -> Array:
        """Returns the points that the chains hold at each draw.

        Each row of ``ends`` is that of `Chains.run` for one draw. ``log_odds`` are those of
        proposing the chains' own points and then the new ones.
        """
        weights, log_prior = self._weights(points)
        current = self._log_prior - log_odds[:LANES]
        ratios = (log_prior - log_odds[LANES:]).reshape(-1, LANES)
        kicks = _kicks(steps) if steps else None
        held = np.full((len(ends), LANES), -1)
        for draw in range(len(ends)):
            self.chains.run(weights, ratios, current, ends[draw], kicks, held[draw])
            if out:
                self.chains.record(out[0][:, draw], out[1][:, draw])
        # The last proposal that each chain accepted, counting its old point as the first.
        last = LANES * (1 + np.maximum.accumulate(held)) + np.arange(LANES)
        path = np.vstack([self.points, points])[last]
        self.tried = points, ratios.ravel()
        self.points, self._log_prior = path[-1], np.append(self._log_prior, log_prior)[last[-1]]
        return path

    def run(
        self, proposal: Proposal, draws: int, thin: int, moves: float, steps: int, out: Any = None
    ) -> Array:
        """``moves`` is the average number of proposals in an iteration."""
        iterations = thin * np.arange(draws)[:, None] + np.arange(thin + 1)
        ends = np.ceil(moves * iterations).astype(np.intp)
        points, log_odds = proposal.draw(LANES * ends[-1, -1], self._rng)
        log_odds = np.append(proposal.log_density(self.points), log_odds)
        return self._run(points, log_odds, ends, steps, out)

    def walk(self, root: Array) -> None:
        """A random-walk move of the parameters alone."""
        lengths = np.exp(-2 * self._rng.random((LANES, 1)))
        points = self.points + 2 * lengths * self._rng.standard_normal(self.points.shape) @ root
        accepted = self.chains.accepted.copy()
        self._run(points, np.zeros(2 * LANES), np.array([[0, 1]]), 0, None)
        self.chains.accepted[:] = accepted


class Hamiltonian(Sampler):
    """Chains come in fours, and any beyond those that were asked for are dropped."""

    # The parameters of the last draws that were kept.
    _visited: Array

    def __init__(self, spec: Spec, schedule: Schedule) -> None:
        system = approximation_of(spec).system
        super().__init__(spec, schedule, "structured", system.form.work)
        self.recorder, self.steps, self.moves = Recorder(spec, system), 3, 1.0
        self._few = int(np.clip(_CHEAP // len(spec.areas), 1, _FEW))
        start = rough_marginal(spec).proposal
        try:
            self._start(approximation_of(spec), start, self._few)
        except SamplingError:
            # Own effects can meet any totals that can be met, if slowly.
            self._start(approximation_of(spec), start, 0)
        self._warm_up()

    def _start(self, approximation: Approximation, proposal: Proposal, few: int) -> None:
        drift = Drift(approximation, proposal)
        target = Target(self.spec, approximation, drift, self.recorder.picked, few)
        points = np.clip(approximation.points, *approximation.system.prior.limits)
        seeds = self.schedule.seeds.spawn(-(-self.schedule.chains // LANES))
        self.groups = [Group(target, points, seed) for seed in seeds]
        self._approximation, self.proposal = approximation, proposal

    @property
    def most_thin(self) -> int:
        updates = (len(self.spec.areas) + 200) * self.schedule.kept * (self.steps + 2 * self.moves)
        return int(np.clip(5e9 / updates, 8, 128))

    def _tune(self, iterations: int, root: Array | None = None) -> tuple[Array, float]:
        """Run, with a random walk too if it has a ``root``, and then choose the steps.

        Returns the points visited, and the share of the proposals that was accepted.
        """
        seen, length = [], iterations if root is None else 2
        with self.timed(iterations):
            for group in self.groups:
                group.chains.accepted[:] = 0
                for _ in range(iterations // length):
                    seen.append(group.run(self.proposal, length, 1, 1, self.steps))
                    if root is not None:
                        group.walk(root)
        landed, moved = np.mean([x.chains.accepted for x in self.groups], axis=0) / iterations
        # The error in the energy falls as the square of the steps' length.
        wanted = self.steps * sqrt(max(1 - moved, 0) / _REJECTED)
        # Near the target, one step too few costs more than one too many.
        wanted = min(wanted + 0.1, max(wanted - 0.1, self.steps))
        # A lone kick follows no curvature, so it suits only a weight that is all but constant.
        fewest = max(ceil(self.steps / 2), 1 if moved > 0.997 else 2)
        self.steps = int(np.clip(ceil(wanted), fewest, _MOST_STEPS))
        return np.concatenate(seen).reshape(-1, seen[0].shape[-1]), landed

    def _last_moves(self, seen: Array) -> tuple[Array, Array, Array]:
        """The start, end and log ratio of each move of the last `_tune`, but a group's first."""
        old = np.vstack([x[:-LANES] for x in np.split(seen, len(self.groups))])
        new, ratios = (np.concatenate([x.tried[k][LANES:] for x in self.groups]) for k in (0, 1))
        return old, new, np.nan_to_num(ratios, nan=-np.inf)

    def relearn(self) -> None:
        """The last draws have seen more of the parameters' tails than the warm-up did."""
        seen = self._visited[:, :: 1 + self._visited.shape[1] // 500]
        seen = seen.reshape(-1, seen.shape[-1])
        fitted = self.proposal.fitted(seen, np.ones(len(seen)), len(seen) / 3, 0.1)
        with suppress(SamplingError):
            self._start(self._approximation, fitted, _FEW)
        self._tune(20)
        self._choose_moves(self._tune(100)[1])

    def _warm_up(self) -> None:
        first, curvature = self.proposal, self._approximation.peak.curvature
        root: Any = None
        for _ in range(2):
            self._tune(10)
        for length in _ROUNDS:
            seen, landed = self._tune(length, root)
            if root is None and landed > _ENOUGH / 2:
                self.proposal = first.shifted(*self._last_moves(seen))
                landed = landed if self.proposal is first else self._tune(20)[1]
            if landed > _ENOUGH or self.affordable < 4 * length:
                break
            spread = np.cov(seen.T) + 0.05 * np.linalg.inv(curvature + np.eye(len(curvature)))
            if root is not None or landed > _ENOUGH / 2:
                seen = seen[len(seen) // 5 :]
                self.proposal = first.fitted(seen, np.ones(len(seen)), len(seen) / 6, 0.1)
                found = Peak(seen.mean(axis=0), np.nan, np.linalg.inv(spread).astype(float))
                gap = found.point - self._approximation.peak.point
                if gap @ found.curvature @ gap > _ASTRAY**2:
                    first = self.proposal
                    with suppress(SamplingError):
                        self._start(self._approximation.about(found), first, self._few)
                    self._tune(10)
                if root is not None and (landed := self._tune(30)[1]) > _ENOUGH:
                    break
            root = np.linalg.cholesky(spread / len(spread)).T
        if (left := (self.schedule.burn or 0) - self.iterations) > 0:
            self._tune(left)
        self._choose_moves(landed)

    def _choose_moves(self, landed: float) -> None:
        # A move of the parameters costs about two steps.
        self.moves = int(np.clip(round(0.6 / max(landed, 0.01)), 1, max(2, self.steps // 2)))
        if self.work > COSTLY / 3 and self.schedule.judged and landed > _ENOUGH:
            # A proposal is worth about landed³ independent draws.
            self.moves = min(self.moves, _PARAMETERS_ESS / landed**3 / self.schedule.kept)

    def first_thin(self) -> int:
        """A run that falls short is thinned further at no loss, unless it is too short to judge."""
        return 1 if self.schedule.judged else super().first_thin()

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        spec, chains = self.spec, self.schedule.chains
        theta = np.empty((chains, draws, len(spec.areas)))
        picked = np.empty((chains, draws, len(self.recorder.picked)))
        points = np.empty((LANES * len(self.groups), draws, self.groups[0].points.shape[1]))
        # Proposals are made for a block of draws at a time, whatever the clock says.
        block = int(np.clip(3e7 / self.work / thin, 10, 250))
        blocks = [iter(range(0, draws, block)) for _ in self.groups]

        def advance(group: int, count: int) -> None:
            lanes = slice(LANES * group, LANES * (group + 1))
            for _, first in zip(range(count), blocks[group], strict=False):
                span = slice(first, min(first + block, draws))
                out = theta[lanes, span], picked[lanes, span]
                path = self.groups[group].run(
                    self.proposal, span.stop - first, thin, self.moves, self.steps, out
                )
                points[lanes, span] = path.swapaxes(0, 1)

        jobs = [partial(advance, group) for group in range(len(self.groups))]
        with self.timed(draws * thin):
            self.run(jobs, -(-draws // block), 4 * self.work * block * thin, label)
        self._visited = points
        theta *= spec.scaled.unit
        theta += spec.scaled.offset
        return np.clip(theta, *spec.bounds, out=theta), self.recorder.named(points[:chains], picked)


def parameter_draws(spec: Spec) -> Array:
    """Enough to integrate over, and always the same. No area is kept."""
    chains = Hamiltonian(spec, Schedule.checked(1000, LANES, 0, None, None, 1, False))
    thin = int(np.clip(3e5 / chains.work, 1, 8))
    path = chains.groups[0].run(chains.proposal, 400, thin, max(chains.moves, 1), chains.steps)
    return path.reshape(-1, path.shape[-1])
