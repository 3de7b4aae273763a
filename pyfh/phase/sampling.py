"""Independence chains for one object's posterior, whose proposals also measure its integral."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from math import ceil, log, sqrt
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pyfh._chains import Bar, require_memory, thread_count
from pyfh._schedule import MIN_ESS, Schedule
from pyfh.mcmc import Evidence
from pyfh.phase import _density
from pyfh.phase._arrays import WIDTH, Floats
from pyfh.phase.noise import Survey
from pyfh.phase.priors import Priors
from pyfh.phase.proposal import Mixture, adapt, first_guess
from pyfh.phase.target import PARTS, Target
from pyfh.posterior import convergence_problem

_BURN = 25
_MOST_THIN = 64
# A batch of proposals bounds the memory, and the wait for Ctrl-C.
_BATCH, _BATCH_ROWS = 8192, 20_000_000
# Below this many rows, threads cost more than they save.
_THREADED_ROWS = 200


@dataclass(frozen=True)
class Run:
    """Each quantity as (chain, draw, band)."""

    target: Target
    arrays: dict[str, Floats]
    info: dict[str, Any]
    # Of the target, which is not normalised for the model's joint condition.
    integral: Evidence
    problem: str | None


class _Proposals:
    """An endless supply of admissible proposals, with the running sums of their weights."""

    def __init__(
        self, evaluate: Callable[[Floats], tuple[Floats, Floats]], mixture: Mixture, batch: int, rng: np.random.Generator
    ) -> None:
        self.evaluate, self.mixture, self.batch, self.rng = evaluate, mixture, batch, rng
        self.tried, self.admitted, self.sums = 0, 0, np.full(2, -np.inf)

    def take(self, wanted: int) -> tuple[Floats, Floats]:
        """The log weights and records of at most this many."""
        share = (self.admitted + 1) / (self.tried + 1)
        points = self.mixture.sample(min(ceil(wanted / share) + 16, self.batch), self.rng)
        heights, records = self.evaluate(points)
        inside = np.flatnonzero(np.isfinite(heights))
        log_weights = heights[inside] - self.mixture.log_density(points[inside])
        self.tried, self.admitted = self.tried + len(points), self.admitted + len(inside)
        if len(inside):
            self.sums = np.logaddexp(self.sums, logsumexp([log_weights, 2 * log_weights], axis=1))
        return log_weights[:wanted], records[inside[:wanted]]

    def integral(self) -> Evidence:
        total, squares = self.sums
        variance = np.exp(squares - 2 * total) - 1 / self.tried
        return Evidence(float(total) - log(self.tried), sqrt(max(variance, 0)))


def _chain(proposals: _Proposals, draws: int, burn: int, thin: int, show: Callable[[int], None]) -> Floats:
    """The records of a Metropolis-Hastings chain, which starts at its first proposal."""
    kept, done, steps = [], 0, burn + draws * thin
    height, record = -np.inf, np.empty(0)
    while done < steps:
        log_weights, records = proposals.take(steps - done)
        if not len(records):
            continue
        path = _density.walk(log_weights, proposals.rng.exponential(size=len(records)), height)
        # Until the chain moves its path is -1, which picks the record that it came with.
        records = np.vstack([records, record]) if done else records
        count = done + 1 + np.arange(len(path)) - burn
        kept.append(records[path[(count > 0) & (count % thin == 0)]])
        height, record = np.r_[log_weights, height][path[-1]], records[path[-1]]
        done += len(path)
        show(len(path))
    return np.concatenate(kept)


def sample(survey: Survey, priors: Priors | None, schedule: Schedule) -> Run:
    """Draw from the posterior of a survey's only object, trying harder if the chains fail."""
    target = Target(survey, priors, schedule.seeds)
    rng, rows = np.random.default_rng(schedule.seeds), len(survey.values)
    require_memory(4 * schedule.kept * (WIDTH + 1) * (target.bands + 2), "Ask for fewer draws.")
    workers = thread_count(schedule.threads, PARTS)
    with ThreadPoolExecutor(workers) as pool:

        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            return target.evaluate(points, pool if workers > 1 and rows >= _THREADED_ROWS else None)

        def density(points: Floats) -> Floats:
            return evaluate(points)[0]

        mixture = first_guess(density, *target.outline(), target.unscaled, rng)
        thin = 0
        for effort in (1, 2, 8, 16):
            mixture, efficiency = adapt(density, mixture, target.outer, effort, rng)
            # An independence chain's autocorrelation time is about 2/efficiency − 1.
            wanted = (2 / efficiency - 1) * min(max(3 * MIN_ESS / schedule.kept, 0.3), 2)
            thin = schedule.thin or min(max(ceil(wanted), 2 * thin), _MOST_THIN)
            burn = _BURN * thin if schedule.burn is None else schedule.burn
            batch = min(_BATCH, max(_BATCH_ROWS // rows, 64))
            proposals = _Proposals(evaluate, mixture.guarded(target.outer), batch, rng)
            records = _chains(proposals, schedule, burn, thin)
            arrays = {
                name: np.reshape(values, (schedule.chains, schedule.draws, -1))
                for name, values in target.quantities(records).items()
            }
            problem = convergence_problem(_monitored(target, arrays))
            if not problem or schedule.thin or schedule.kept < 2 * MIN_ESS:
                break
    info = {"seed": schedule.seeds.entropy, "burn": burn, "thin": thin}
    return Run(target, arrays, info, proposals.integral(), problem)


def _chains(proposals: _Proposals, schedule: Schedule, burn: int, thin: int) -> Floats:
    steps, done = schedule.chains * (burn + schedule.draws * thin), 0
    with closing(Bar("Sampling", steps, schedule.progress)) as bar:

        def show(more: int) -> None:
            nonlocal done
            done += more
            bar.show(done)

        return np.concatenate([_chain(proposals, schedule.draws, burn, thin, show) for _ in range(schedule.chains)])


def _monitored(target: Target, arrays: dict[str, Floats]) -> dict[str, Floats]:
    fixed = [p.name for p in target.parameters if p.is_fixed]
    return {
        name if target.bands == 1 else f"{name} of band {band + 1}": values[..., band]
        for name, values in arrays.items()
        if name not in fixed
        for band in range(1 if name in ("night", "apparition") else target.bands)
    }
