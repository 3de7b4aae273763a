"""The samplers for any density, against loops written by hand, R's mcmc and MCMCpack, and emcee."""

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
STEPS = 400_000  # of a rival's random walk, which give it an ESS well above 200
WALKERS = 32
PROPOSAL_DF = 30

COVARIANCE = 0.9 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
PRECISION = np.linalg.inv(COVARIANCE)


class Problem(NamedTuple):
    title: str
    name: str
    log_density: Callable[[np.ndarray], float]
    compiled: Callable[[], LowLevelCallable]
    for_numba: Callable[[np.ndarray], float]
    exact: Callable[[np.random.Generator, int], np.ndarray]
    step: np.ndarray  # the covariance of the best random walk
    thin: int  # which stores less and loses next to no ESS
    normal: bool  # whether it is near enough to normal for an independence sampler, and for emcee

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


def gaussian_by_loops(x: np.ndarray) -> float:
    total = 0.0
    for i in range(10):
        for j in range(10):
            total += x[i] * PRECISION[i, j] * x[j]
    return -0.5 * total


def compiled_gaussian() -> LowLevelCallable:
    from r_compare.posteriors import compiled

    return compiled(gaussian_by_loops)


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
        gaussian_by_loops,
        lambda rng, count: rng.multivariate_normal(np.zeros(10), COVARIANCE, count),
        2.38**2 / 10 * COVARIANCE,
        thin=5,
        normal=True,
    ),
    Problem(
        "the Rosenbrock density",
        "rosenbrock",
        rosenbrock,
        lambda: mcmc.rosenbrock,
        rosenbrock,
        exact_rosenbrock,
        2.38**2 / 2 * np.array([[10, 20], [20, 240.1]]),
        thin=30,
        normal=False,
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


def _walk(log_density: Any, x: np.ndarray, steps: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """A draw for each row of `steps`, which is shaped (draw, thin, parameter)."""
    draws, y, here = np.empty((len(steps), len(x))), x.copy(), log_density(x)
    for i in range(len(steps)):
        for j in range(steps.shape[1]):
            for k in range(len(x)):
                y[k] = x[k] + steps[i, j, k]
            there = log_density(y)
            if there + slack[i, j] > here:
                x, y, here = y, x, there
        draws[i] = x
    return draws


def _jump(log_density: Any, points: np.ndarray, log_q: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which of the proposed `points` an independence sampler holds at each step."""
    held, at, here = np.empty(len(points), np.intp), 0, -np.inf
    for i in range(len(points)):
        there = log_density(points[i]) - log_q[i]
        if there + slack[i] > here:
            at, here = i, there
        held[i] = at
    return held


def _by_hand(problem: Problem, compiled: bool) -> Python:
    """The quickest short sampler for one who knows the density's mean and covariance."""
    import numba

    log_density: Any = problem.log_density
    loop: Any = _jump if problem.normal else _walk
    if compiled:
        log_density, loop = numba.njit(problem.for_numba), numba.njit(loop)
    size = len(problem.step)

    def jump(seed: int) -> np.ndarray:
        rng, count = np.random.default_rng(seed), 4 * DRAWS
        z = rng.standard_normal((count, size))
        z *= np.sqrt(PROPOSAL_DF / rng.chisquare(PROPOSAL_DF, (count, 1)))
        log_q = -(PROPOSAL_DF + size) / 2 * np.log1p(np.einsum("ij,ij->i", z, z) / PROPOSAL_DF)
        points = z @ np.linalg.cholesky(COVARIANCE).T
        return points[loop(log_density, points, log_q, rng.standard_exponential(count))][None]

    def walk(seed: int) -> np.ndarray:
        rng, shape = np.random.default_rng(seed), (STEPS // problem.thin, problem.thin)
        steps = (
            rng.standard_normal((shape[0] * shape[1], size)) @ np.linalg.cholesky(problem.step).T
        )
        start, slack = problem.exact(rng, 1)[0], rng.standard_exponential(shape)
        return loop(log_density, start, steps.reshape(*shape, size), slack)[None]

    method = "independence sampler" if problem.normal else "random walk"
    name = f"{'numba' if compiled else 'Python'} {method}"
    return Python(name, jump if problem.normal else walk, ess=smallest_ess)


def _emcee(problem: Problem) -> Python:
    import emcee

    def log_densities(x: np.ndarray) -> np.ndarray:
        return -0.5 * np.einsum("ij,ij->i", x @ PRECISION, x)

    def run(seed: int) -> np.ndarray:
        walkers = problem.exact(np.random.default_rng(seed), WALKERS)
        state = emcee.State(walkers, random_state=np.random.RandomState(seed).get_state())
        sampler = emcee.EnsembleSampler(WALKERS, len(PRECISION), log_densities, vectorize=True)
        sampler.run_mcmc(state, 600, thin_by=5)
        return sampler.get_chain().swapaxes(0, 1)

    return Python("emcee", run, ess=smallest_ess)


@benchmark("mcmc")
def effective_draws(quick: bool) -> Iterator[Race]:
    note = (
        f"One thread. pyfh draws 4 chains of {DRAWS:,} from the origin, and its tuning and "
        "diagnostics are timed. The others start from exact draws, with no burn-in, and all but "
        "emcee are given the true covariance: a walk's step is 2.38²/d times that, and the "
        "independence sampler is a t at the true mean. R's density is written in R, and emcee's "
        "is vectorised. The runs differ in length, so compare ESS per second."
    )
    for problem in PROBLEMS:
        size = len(problem.step)
        # One long chain, because each call of metrop begins by collecting R's garbage.
        steps = 120_000 if quick and problem.normal else STEPS
        arguments = problem.for_r(1, steps // problem.thin)
        in_r = [InR(name, "mcmc.R", fun, arguments, ess=smallest_ess) for name, fun in IN_R.items()]
        for kind, log_density, ratio in [
            ("Python", problem.log_density, 1.5),
            ("compiled", problem.compiled(), 20),
        ]:
            ours = _pyfh("pyfh", log_density, size, DRAWS)
            contenders = [ours, _by_hand(problem, kind == "compiled"), *in_r]
            targets = [Target(name, ratio, by="ess") for name in IN_R]
            # On the curved ridge emcee's ESS is about 40 after 3,000 steps, too few to measure.
            if kind == "Python" and problem.normal:
                contenders.append(_emcee(problem))
                targets.append(Target("emcee", 10, by="ess"))
            if not quick:
                contenders.append(_pyfh("pyfh, 4 chains of 1,000", log_density, size, 1000))
            yield Race(f"Sampling {problem.title}, {kind} density", contenders, targets, note)
