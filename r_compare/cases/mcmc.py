"""The samplers for any density, against R's mcmc and MCMCpack and against emcee."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import LowLevelCallable

from pyfh import mcmc
from r_compare import bridge
from r_compare.parity import Check, compare_draws
from r_compare.registry import benchmark, parity
from r_compare.timing import InR, Python, Race, Target, smallest_ess

IN_R = {"R mcmc::metrop": "with_metrop", "R MCMCpack::MCMCmetrop1R": "with_mcmcpack"}
DRAWS = 10_000
WALKERS = 32

COVARIANCE = 0.9 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
PRECISION = np.linalg.inv(COVARIANCE)


class Problem(NamedTuple):
    title: str
    name: str
    log_density: Callable[[np.ndarray], float]
    compiled: Callable[[], LowLevelCallable]
    exact: Callable[[np.random.Generator, int], np.ndarray]
    step: np.ndarray  # the covariance of the best random walk
    thin: int  # which stores less and loses next to no ESS

    def for_r(self, chains: int, draws: int) -> dict[str, Any]:
        starts = self.exact(np.random.default_rng(1), chains)
        return {
            "target": self.name,
            "starts": starts,
            "step": self.step,
            "draws": draws,
            "thin": self.thin,
        }


def gaussian(x: np.ndarray) -> float:
    return -0.5 * x.dot(PRECISION.dot(x))


def compiled_gaussian() -> LowLevelCallable:
    import numba

    def log_density(size: int, x: Any, _: Any) -> float:
        total = 0.0
        for i in range(10):
            for j in range(10):
                total += x[i] * PRECISION[i, j] * x[j]
        return -0.5 * total

    compiled: Any = numba.cfunc("f8(intc, CPointer(f8), voidptr)")(log_density)
    return LowLevelCallable(compiled.ctypes)


def rosenbrock(x: np.ndarray) -> float:
    return -((1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2) / 20


def exact_rosenbrock(rng: np.random.Generator, count: int) -> np.ndarray:
    x = rng.normal(1, np.sqrt(10), count)
    return np.column_stack([x, rng.normal(x**2, np.sqrt(0.1))])


PROBLEMS = [
    Problem(
        "a correlated Gaussian in 10 dimensions",
        "gaussian",
        gaussian,
        compiled_gaussian,
        lambda rng, count: rng.multivariate_normal(np.zeros(10), COVARIANCE, count),
        2.38**2 / 10 * COVARIANCE,
        thin=5,
    ),
    Problem(
        "the Rosenbrock density",
        "rosenbrock",
        rosenbrock,
        lambda: mcmc.rosenbrock,
        exact_rosenbrock,
        2.38**2 / 2 * np.array([[10, 20], [20, 240.1]]),
        thin=30,
    ),
]


@parity("mcmc")
def same_draws(quick: bool) -> Iterator[Check]:
    for problem in PROBLEMS:
        arguments = problem.for_r(4, 4000 if quick else 20_000)
        start = np.zeros(len(problem.step))
        tuned = mcmc.sample(problem.log_density, start, DRAWS, seed=1)
        walk = mcmc.sample(
            problem.log_density,
            arguments["starts"],
            arguments["draws"],
            seed=1,
            kernel=mcmc.RandomWalk(cov=problem.step),
            burn=0,
            thin=problem.thin,
            warn=False,
        )
        for name, function in IN_R.items():
            theirs = {"x": bridge.call("mcmc.R", function, seed=1, **arguments)}
            for kernel, ours in {"Default kernel": tuned, "Random walk": walk}.items():
                title = f"{kernel} on {problem.title}, against {name}"
                yield compare_draws(title, ours.arrays, theirs)


def _pyfh(name: str, log_density: Any, size: int, draws: int) -> Python:
    return Python(
        name,
        lambda seed: mcmc.sample(log_density, np.zeros(size), draws, seed=seed, threads=1),
        ess=lambda result: smallest_ess(result.arrays),
    )


def _emcee(problem: Problem, steps: int) -> Python:
    import emcee

    def run(seed: int) -> np.ndarray:
        walkers = problem.exact(np.random.default_rng(seed), WALKERS)
        state = emcee.State(walkers, random_state=np.random.RandomState(seed).get_state())
        sampler = emcee.EnsembleSampler(WALKERS, len(problem.step), problem.log_density)
        sampler.run_mcmc(state, steps // 5, thin_by=5)
        return sampler.get_chain().swapaxes(0, 1)

    return Python("emcee", run, ess=smallest_ess)


@benchmark("mcmc")
def effective_draws(quick: bool) -> Iterator[Race]:
    note = (
        f"One thread. pyfh draws 4 chains of {DRAWS:,} from the origin, and its tuning and "
        "diagnostics are timed. The others start from exact draws, with no burn-in. R's density is "
        "written in R, and its step is 2.38²/d times the true covariance. The runs differ in "
        "length, so compare ESS per second."
    )
    for problem in PROBLEMS:
        size = len(problem.step)
        # One long chain, because each call of metrop begins by collecting R's garbage.
        arguments = problem.for_r(1, (120_000 if quick else 400_000) // problem.thin)
        in_r = [InR(name, "mcmc.R", fun, arguments, ess=smallest_ess) for name, fun in IN_R.items()]
        for kind, log_density, ratio in [
            ("Python", problem.log_density, 1.5),
            ("compiled", problem.compiled(), 20),
        ]:
            contenders = [_pyfh("pyfh", log_density, size, DRAWS), *in_r]
            targets = [Target(name, ratio, by="ess") for name in IN_R]
            if kind == "Python":
                contenders.append(_emcee(problem, 500 if quick else 3000))
                targets.append(Target("emcee", 10, by="ess"))
            if not quick:
                contenders.append(_pyfh("pyfh, 4 chains of 1,000", log_density, size, 1000))
            yield Race(f"Sampling {problem.title}, {kind} density", contenders, targets, note)
