"""Independent draws by rejection."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyfh._chains import Seed, require_memory, seed_sequence, whole_number
from pyfh._random import Stream
from pyfh.errors import InputError, SamplingError
from pyfh.mcmc._target import Bounds, LogDensity, bounded_density, numbers, parameter_names
from pyfh.mcmc.proposals import Independence
from pyfh.mcmc.results import Draws

_BATCH_VALUES = 1 << 16

Source = Callable[[int], tuple[np.ndarray, np.ndarray]]


class Accepted(Draws):
    """The result of `rejection_sample`: one chain of independent draws."""

    @property
    def acceptance_rate(self) -> float:
        return self.log_density.size / self.info["proposals"]

    def _monitored(self) -> dict[str, np.ndarray]:
        return {}  # independent draws have nothing to converge to

    def _heading(self) -> str:
        return f"{self.log_density.size:,} independent draws ({self.acceptance_rate:.1%} accepted)"


def rejection_sample(
    log_density: LogDensity,
    envelope: Any,
    log_bound: float,
    draws: int = 1000,
    *,
    seed: Seed = None,
    bounds: Bounds = None,
    names: Sequence[str] | None = None,
    max_proposals: int = 10**8,
) -> Accepted:
    """Keep x, drawn from the density s, with probability g(x)/(A·s(x)).

    g is exp(`log_density`), and A is exp(`log_bound`), which no g(x)/s(x) may exceed. The
    `envelope` s is an `Independence` with its mean and spread given, or a frozen `scipy.stats`
    distribution. A run that would take over `max_proposals` stops as soon as that is plain.
    """
    draws, most = whole_number("draws", draws), whole_number("max_proposals", max_proposals)
    if numbers("log_bound", log_bound).ndim:
        raise InputError("log_bound must be one number.")
    seeds = seed_sequence(seed)
    for_proposals, for_decisions = seeds.spawn(2)
    propose, stream = _source(envelope, for_proposals), Stream(for_decisions)
    size = propose(2)[0].shape[1]
    labels = parameter_names(names, size)
    density = bounded_density(log_density, bounds, labels)
    require_memory(draws * (size + 1), "Ask for fewer draws.")

    points, values = np.empty((draws, size)), np.empty(draws)
    kept = proposals = 0
    while kept < draws:
        batch = min(max((draws - kept) * (proposals + 1) // (kept + 1), 64), _BATCH_VALUES // size)
        x, log_s = propose(batch)
        log_g = density.evaluate(x)
        log_ratio = log_g - log_s
        # Rounding may lift a ratio just over a bound that is exact.
        if (excess := log_ratio - log_bound - 1e-12 * (1 + abs(log_s) + abs(log_bound))).max() > 0:
            worst = excess.argmax()
            raise SamplingError(
                f"The bound is violated: at {x[worst].tolist()} log(density/envelope) is "
                f"{log_ratio[worst]:.10g}, above log_bound = {log_bound:.10g}. Raise log_bound, "
                "or use an envelope with heavier tails."
            )
        chosen = np.flatnonzero(stream.exponential(batch) > log_bound - log_ratio)[: draws - kept]
        points[kept : kept + len(chosen)] = x[chosen]
        values[kept : kept + len(chosen)] = log_g[chosen]
        kept += len(chosen)
        proposals += batch if kept < draws else int(chosen[-1]) + 1
        if kept < draws and (proposals >= most or (2 * kept + 10) * most < draws * proposals):
            raise SamplingError(
                f"Only {kept:,} of {proposals:,} proposals were accepted, so {draws:,} draws would "
                f"take over max_proposals = {most:,}. Lower log_bound, bring the envelope closer "
                "to the density, or use pyfh.mcmc.sample."
            )
    info = {"seed": seeds.entropy, "proposals": proposals}
    return Accepted(points[None], values[None], density, labels, info)


def _source(envelope: Any, seed: np.random.SeedSequence) -> Source:
    """A function from a count to that many points, as rows, and their log densities."""
    if isinstance(envelope, Independence):
        student, stream = envelope._mixture().compiled(), Stream(seed)
        return lambda count: student.sample(stream, count)
    if not (hasattr(envelope, "rvs") and hasattr(envelope, "logpdf")):
        raise InputError("envelope must be an Independence, or a frozen scipy.stats distribution.")
    rng = np.random.default_rng(seed)

    def propose(count: int) -> tuple[np.ndarray, np.ndarray]:
        points = envelope.rvs(size=count, random_state=rng)
        log_s = np.asarray(envelope.logpdf(points), dtype=float)
        if log_s.shape != (count,) or not np.isfinite(log_s).all():
            raise InputError("The envelope's logpdf must give one finite number for each draw.")
        return np.reshape(points, (count, -1)), log_s

    return propose
