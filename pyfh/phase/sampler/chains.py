"""Independence chains for one object's posterior, whose proposals also measure its integral."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import ceil, log, sqrt
from typing import Any

import numpy as np

from pyfh._chains import Bar, require_memory, thread_count
from pyfh._schedule import MIN_ESS, Schedule
from pyfh.mcmc.evidence import Evidence
from pyfh.mcmc.mixture import Mixture, independence_scan
from pyfh.phase._arrays import WIDTH, Floats
from pyfh.phase.noise import Survey
from pyfh.phase.priors import Priors
from pyfh.phase.sampler.proposal import adapt, first_guess, guarded
from pyfh.phase.sampler.target import PARTS, Target
from pyfh.phase.scales import SHARED
from pyfh.posterior import convergence_problem

Evaluate = Callable[[Floats], tuple[Floats, Floats]]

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
        self, evaluate: Evaluate, mixture: Mixture, batch: int, rng: np.random.Generator
    ) -> None:
        self.evaluate, self.mixture, self.batch, self.rng = evaluate, mixture, batch, rng
        self.tried, self.admitted, self.sums = 0, 0, np.full(2, -np.inf)

    def take(self, wanted: int) -> tuple[Floats, Floats]:
        """The log weights and records of at most this many."""
        share = 0.98 * (self.admitted + 1) / (self.tried + 1)
        points, log_q = self.mixture.draw(min(ceil(wanted / share) + 16, self.batch), self.rng)
        heights, records = self.evaluate(points)
        inside = np.flatnonzero(np.isfinite(heights))
        log_weights = heights[inside] - log_q[inside]
        self.tried, self.admitted = self.tried + len(points), self.admitted + len(inside)
        if len(inside):
            top = log_weights.max()
            weights = np.exp(log_weights - top)
            sums = np.log([weights.sum(), weights @ weights]) + top * np.array([1, 2])
            self.sums = np.logaddexp(self.sums, sums)
        return log_weights[:wanted], records.take(inside[:wanted], axis=0)

    def integral(self) -> Evidence:
        total, squares = self.sums
        variance = np.exp(squares - 2 * total) - 1 / self.tried
        return Evidence(float(total) - log(self.tried), sqrt(max(variance, 0)))


class _Chains:
    """Metropolis-Hastings chains, each of which starts at its first proposal."""

    def __init__(self, proposals: _Proposals, schedule: Schedule) -> None:
        self.proposals, self.progress = proposals, schedule.progress
        self.heights = np.full(schedule.chains, -np.inf)
        self.states = np.empty((schedule.chains, 0))

    def advance(self, draws: int, burn: int, thin: int) -> Floats:
        """The kept records, as (chain, draw, entry)."""
        chains, steps = len(self.heights), burn + draws * thin
        kept: list[list[Floats]] = [[] for _ in range(chains)]
        done = 0
        with closing(Bar("Sampling", chains * steps, self.progress)) as bar:
            while done < chains * steps:
                log_weights, records = self.proposals.take(chains * steps - done)
                if not self.states.size:
                    self.states = np.zeros((chains, records.shape[1]))
                # One chain after another uses up the proposals.
                ends = np.arange(steps - done % steps, len(records), steps)
                for part in zip(np.split(log_weights, ends), np.split(records, ends), strict=True):
                    chain, first = divmod(done, steps)
                    count = first + 1 + np.arange(len(part[0])) - burn
                    kept[chain].append(self._walk(chain, *part, (count > 0) & (count % thin == 0)))
                    done += len(count)
                bar.show(done)
        return np.stack([np.concatenate(own) for own in kept])

    def _walk(self, chain: int, log_weights: Floats, records: Floats, keep: np.ndarray) -> Floats:
        uniforms = self.proposals.rng.random(len(records))
        path = independence_scan(log_weights, uniforms, self.heights[chain])
        kept = records.take(path[keep], axis=0)
        kept[path[keep] < 0] = self.states[chain]
        if len(path) and path[-1] >= 0:
            self.heights[chain], self.states[chain] = log_weights[path[-1]], records[path[-1]]
        return kept


def sample(survey: Survey, priors: Priors | None, schedule: Schedule) -> Run:
    """Draw from the posterior of a survey's only object, trying harder if the chains fail."""
    target = Target(survey, priors, schedule.seeds)
    require_memory(4 * schedule.kept * (WIDTH + 1) * (target.bands + 2), "Ask for fewer draws.")
    workers = thread_count(schedule.threads, PARTS) if len(survey.values) >= _THREADED_ROWS else 1
    with ThreadPoolExecutor(workers) as pool:
        for run in _attempts(
            target, partial(target.evaluate, pool=pool if workers > 1 else None), schedule
        ):
            if not run.problem or schedule.thin or schedule.kept < 2 * MIN_ESS:
                break
    return run


def _attempts(target: Target, evaluate: Evaluate, schedule: Schedule) -> Iterator[Run]:
    """Chains; the same ones made longer; and then both again, from better proposals."""
    rng = np.random.default_rng(schedule.seeds)
    batch = min(_BATCH, max(_BATCH_ROWS // len(target.survey.values), 64))

    def density(points: Floats) -> Floats:
        return evaluate(points)[0]

    def result() -> Run:
        found = target.quantities(records.reshape(schedule.kept, -1))
        arrays = {name: x.reshape(*records.shape[:2], -1) for name, x in found.items()}
        info = {"seed": schedule.seeds.entropy, "burn": burn, "thin": thin}
        problem = convergence_problem(_monitored(target, arrays))
        return Run(target, arrays, info, proposals.integral(), problem)

    mixture, thin = first_guess(density, *target.outline(), target.unscaled, rng), 1
    for effort in (1, 4, 16):
        mixture, efficiency = adapt(density, mixture, target.outer, effort, rng)
        # An independence chain's autocorrelation time is about 2/efficiency − 1.
        wanted = (2 / efficiency - 1) * min(max(3 * MIN_ESS / schedule.kept, 0.3), 2)
        thin = schedule.thin or min(max(ceil(wanted), effort // 2, thin), _MOST_THIN)
        burn = _BURN * thin if schedule.burn is None else schedule.burn
        proposals = _Proposals(evaluate, guarded(mixture, target.outer), batch, rng)
        chains = _Chains(proposals, schedule)
        records = chains.advance(schedule.draws, burn, thin)
        yield result()
        for retry in schedule.retries(thin, (4 if effort == 1 else 2) * thin):
            more = chains.advance(retry.draws, 0, retry.thin)
            records = np.concatenate([records[:, retry.first :: 2], more], axis=1)
            burn, thin = burn + retry.burnt, retry.thin
            yield result()


def _monitored(target: Target, arrays: dict[str, Floats]) -> dict[str, Floats]:
    fixed = [p.name for p in target.parameters if p.is_fixed]
    return {
        name if target.bands == 1 else f"{name} of band {band + 1}": values[..., band]
        for name, values in arrays.items()
        if name not in (*fixed, "colour")
        for band in range(1 if name in SHARED else target.bands)
    }
