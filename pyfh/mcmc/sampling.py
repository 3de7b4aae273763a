"""Markov chain Monte Carlo for any density."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from pyfh._chains import Seed, require_memory
from pyfh._schedule import Schedule
from pyfh.mcmc._run import Run
from pyfh.mcmc._target import Bounds, LogDensity, prepare
from pyfh.mcmc._warmup import WarmUp
from pyfh.mcmc.adaptive import Adaptive
from pyfh.mcmc.modes import Modes
from pyfh.mcmc.proposals import Kernel
from pyfh.mcmc.results import Chains

_MOST_GROWTH = 8


def sample(
    log_density: LogDensity,
    start: ArrayLike,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    *,
    kernel: Kernel | None = None,
    burn: int | None = None,
    thin: int | None = None,
    bounds: Bounds = None,
    names: Sequence[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    warn: bool = True,
) -> Chains:
    """Draw from an unnormalised density.

    `log_density` is a function of one array, or a `scipy.LowLevelCallable` with the signature
    ``double (int, double *, void *)``; it returns -inf where the density is zero. `start` is one
    point, or a row for each chain. `bounds` is one (low, high) pair or one for each parameter,
    with None for an open side.

    Each chain runs ``burn + draws × thin`` iterations of `kernel`, by default `Adaptive`, which
    tunes during `burn` only. Left unset, `burn` and `thin` are chosen to make the draws fit to
    publish. If they are not, a `ConvergenceWarning` says why; ``warn=False`` leaves that check
    to the caller.
    """
    schedule = Schedule.checked(draws, chains, seed, burn, thin, threads, progress)
    draws, chains, seeds = schedule.draws, schedule.chains, schedule.seeds
    density, states, labels = prepare(log_density, start, chains, bounds, names)
    require_memory(chains * draws * (density.size + 1), "Ask for fewer draws and a larger thin.")
    kernel = Adaptive() if kernel is None else kernel
    run = Run(density, states, labels, kernel, seeds, threads, progress)

    warm, modes = WarmUp(run, schedule), Modes(run, schedule)
    outcome = warm()
    points = outcome.stretch.points.reshape(-1, density.size)
    modes.search(warm.homes, points, outcome.stretch.log_density.ravel())
    if warm.mapper and burn is None and (lost := modes.lost(points)):
        warm.mapper.include([mode for mode, _ in lost])
        warm.done += draws * outcome.thin
        outcome = warm.resume()
    info = {"seed": seeds.entropy, "burn": outcome.burn, "thin": outcome.thin}
    stretch = outcome.stretch
    result = Chains(run, stretch, outcome.probe, modes, info)
    for retry in schedule.retries(outcome.thin, _MOST_GROWTH * outcome.thin):
        if not outcome.hopeful or result.converged or result._out_of_reach:
            break
        stretch = stretch.joined(run.advance(retry.draws, retry.thin), retry.first, 2)
        info = info | {"burn": result.info["burn"] + retry.burnt, "thin": retry.thin}
        result = Chains(run, stretch, outcome.probe, modes, info)
    if warn:
        result.warn_unless_converged()
    return result
