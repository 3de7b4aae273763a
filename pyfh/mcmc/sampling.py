"""Markov chain Monte Carlo for any density."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from pyfh._chains import Seed, require_memory, seed_sequence, whole_number
from pyfh._random import Stream
from pyfh.mcmc._run import Run
from pyfh.mcmc._target import Bounds, LogDensity, prepare
from pyfh.mcmc._warmup import WarmUp
from pyfh.mcmc.adaptive import Adaptive
from pyfh.mcmc.proposals import Kernel
from pyfh.mcmc.results import Chains
from pyfh.posterior import MIN_ESS

_MOST_DOUBLINGS = 3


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
    draws, chains = whole_number("draws", draws), whole_number("chains", chains)
    burn = None if burn is None else whole_number("burn", burn, least=0)
    thin = None if thin is None else whole_number("thin", thin)
    seeds = seed_sequence(seed)
    density, states, labels = prepare(log_density, start, chains, bounds, names)
    require_memory(chains * draws * (density.size + 1), "Ask for fewer draws and a larger thin.")
    kernel = Adaptive() if kernel is None else kernel
    run = Run(density, states, labels, kernel, seeds, threads, progress)

    outcome = WarmUp(run, draws, burn, thin, Stream(seeds.spawn(1)[0]))()
    info = {"seed": seeds.entropy, "burn": outcome.burn, "thin": outcome.thin}
    stretch = run.advance(draws, outcome.thin)
    result = Chains(run, stretch, info)
    # Burn-in can misjudge the thin, and every other draw still serves when it is doubled.
    can_improve = thin is None and outcome.hopeful and draws * chains >= 2 * MIN_ESS
    for _ in range(_MOST_DOUBLINGS if can_improve else 0):
        if result.converged or result.tail_problem:
            break
        spacing, odd = result.info["thin"], draws % 2
        stretch = stretch.joined(run.advance(draws - draws // 2, 2 * spacing), 1 + odd, 2)
        changed = {"burn": result.info["burn"] + odd * spacing, "thin": 2 * spacing}
        result = Chains(run, stretch, info | changed)
    if warn:
        result.warn_unless_converged()
    return result
