"""What every Markov chain sampler does: choose the thinning, keep draws, and try again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from pyfh import diagnostics
from pyfh._chains import Advance, run_chains
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.engines.draws import Draws, finished, screen
from pyfh.sae.spec import Spec

# Draws in one round of the pilot, over all chains.
PILOT = 800
# Out of time, a chain still keeps this many draws, so that there is something to summarise.
_FEWEST = 10
# Chains that need so much thinning are tuned again.
_RELEARN_AT = 4, 16


def advance(
    schedule: Schedule, chains: Sequence[Advance], steps: int, work: float, label: str
) -> None:
    """``work`` is roughly the operations in one step."""
    # Starting threads costs more than they save on a millisecond's job.
    threads = 1 if work * steps * len(chains) < 2e6 else schedule.threads
    progress = None if schedule.progress and label != "Sampling" else schedule.progress
    first = int(2e7 / work)
    run_chains(chains, steps, threads=threads, progress=progress, label=label, first_chunk=first)


class Sampler:
    """A subclass warms its chains up when it is made. ``work`` is that of one iteration."""

    def __init__(self, spec: Spec, schedule: Schedule, method: str, work: float) -> None:
        self.spec, self.schedule, self.method, self.work = spec, schedule, method, work
        self.iterations, self._seconds = 0, 0.0

    @property
    def most_thin(self) -> int:
        raise NotImplementedError

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        """θ on the model's scale, and standardised rows of δ², β and the parts' variables."""
        raise NotImplementedError

    def run(self, chains: Sequence[Advance], steps: int, work: float, label: str) -> None:
        advance(self.schedule, chains, steps, work, label)

    @contextmanager
    def timed(self, iterations: int) -> Iterator[None]:
        began = perf_counter()
        yield
        self.iterations += iterations
        self._seconds += perf_counter() - began

    @property
    def affordable(self) -> float:
        """The iterations that there is still time for."""
        left = self.schedule.deadline - perf_counter()
        return (
            left * self.iterations / self._seconds if self._seconds and self.iterations else np.inf
        )

    def first_thin(self) -> int:
        """Run ever longer rounds until one is long enough to show the thinning that is needed."""
        spec, schedule, thin = self.spec, self.schedule, 1
        draws = max(20, min(PILOT // schedule.chains, int(2e7 / len(spec.areas))))
        count = draws * schedule.chains
        watched = np.repeat(
            ["delta2" in spec.parameter_names, True, *(x.labels is None for x in spec.variables)],
            [1, len(spec.areas.coefficients), *(variable.size for variable in spec.variables)],
        )
        while True:
            theta, rows = self.keep(draws, thin, "Warming up")
            share = np.fmax(diagnostics.ess_bulk(rows[..., watched]), 1).min() / count
            # The largest of many noisy correlations overstates the largest true one.
            noise = np.sqrt(np.log(theta.shape[2]) / count)
            lagged = screen(theta)[0]
            slowest = np.fmax.reduce(lagged[~spec.region.fixed], initial=0)
            correlation = max(slowest - noise * (1 - slowest), (1 - share) / (1 + share))
            each = min(max(correlation, 0.01), 0.99) ** (1 / thin)
            needed = min(schedule.spacing((1 + each) / (1 - each), theta.shape[2]), self.most_thin)
            if needed <= 6 * thin or self.affordable < 2 * draws * needed:
                if needed == thin == 1 and draws < schedule.draws:
                    self.open_with(theta, rows)
                return needed
            thin = min(needed, 20 * thin)

    def open_with(self, theta: Array, rows: Array) -> None:
        """The pilot's draws need no thinning, so the sample may begin with them."""

    def relearn(self) -> None:
        """The chains mix badly, so a warm-up that was cut short may have missed a tail."""

    def sample(self) -> Draws:
        """Draws that have converged, unless the thinning or the time runs out first."""
        spec, schedule = self.spec, self.schedule
        wanted, count = schedule.thin or self.first_thin(), schedule.draws
        thin = int(np.clip(self.affordable / count, 1, wanted))
        count = int(np.clip(self.affordable, min(_FEWEST, count), count))
        info: dict[str, Any] = {"method": self.method, "seed": schedule.seeds.entropy}
        info |= {"burn": self.iterations, "thin": thin}
        if stopped := thin < wanted or count < schedule.draws:
            info["time_limit"] = schedule.time_limit
        arrays = finished(spec, *self.keep(count, thin, "Sampling"), schedule.seeds)
        # Any of the pilot's draws that were kept were no burn-in.
        info["burn"] = self.iterations - count * thin
        draws = Draws(spec, arrays, info)
        for retry in schedule.retries(thin, self.most_thin):
            if stopped or not draws.problem:
                break
            if self.affordable < retry.draws * retry.thin:
                return Draws(spec, arrays, draws.info | {"time_limit": schedule.time_limit})
            if retry.thin in _RELEARN_AT:
                self.relearn()
            # In place, so that the draws never take much more memory than was checked.
            kept = count - retry.draws
            fresh = finished(spec, *self.keep(retry.draws, retry.thin, "Sampling"), schedule.seeds)
            for name, values in arrays.items():
                for chain, more in zip(values, fresh[name], strict=True):
                    chain[:kept], chain[kept:] = chain[retry.first :: 2], more
            changed = {"burn": draws.info["burn"] + retry.burnt, "thin": retry.thin}
            draws = Draws(spec, arrays, draws.info | changed)
        return draws
