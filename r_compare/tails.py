"""Densities with a funnel, a filament or a heavy tail, and exact draws to judge a run by.

A run is right if, for every parameter, the share of its draws below each true quantile in LEVELS
lies between LEAST and MOST. ``python -m r_compare.tails`` runs the study.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import log1p
from time import process_time

import click
import numpy as np

from r_compare import posteriors
from r_compare.posteriors import Data, Model

LEVELS = np.array([0.005, 0.025, 0.1, 0.5, 0.9, 0.975, 0.995])
LEAST = np.array([0.0005, 0.0125, 0.065, 0.44, 0.865, 0.95, 0.98])
MOST = 1 - LEAST[::-1]
_EXACT = 400_000

Exact = Callable[[np.random.Generator], np.ndarray]


def true_quantiles(exact: Exact) -> np.ndarray:
    return np.quantile(exact(np.random.default_rng(0)), LEVELS, axis=0)


def miss(draws: np.ndarray, quantiles: np.ndarray) -> float:
    """The largest error in a share, as a multiple of what is allowed."""
    error = (draws[:, :, None] < quantiles).mean(axis=(0, 1)).T - LEVELS
    return float(np.maximum(error / (MOST - LEVELS), error / (LEAST - LEVELS)).max())


def _cells(rng: np.random.Generator, log_mass: np.ndarray, count: int = _EXACT) -> np.ndarray:
    mass = np.exp(log_mass - log_mass.max()).ravel()
    return rng.choice(len(mass), count, p=mass / mass.sum())


def exact_schools(d: Data, rng: np.random.Generator) -> np.ndarray:
    """τ from a grid, with the rest integrated out, and then μ and θ from their conditionals."""
    y, variance, tau = d["y"], d["sigma"] ** 2, np.geomspace(1e-5, 300, 20_000)
    weights = 1 / (variance + tau[:, None] ** 2)
    precision, pull = weights.sum(axis=1) + 1 / 25, weights @ y
    fit = np.log(weights).sum(axis=1) - np.log(precision) - weights @ y**2 + pull**2 / precision
    k = _cells(rng, fit / 2 + np.log(tau / (25 + tau**2)))
    mu = rng.normal(pull[k] / precision[k], precision[k] ** -0.5)[:, None]
    own = tau[k, None] ** 2 * weights[k]
    return np.column_stack([rng.normal(mu + own * (y - mu), np.sqrt(own * variance)), mu, tau[k]])


def exact_one_comp(d: Data, rng: np.random.Generator) -> np.ndarray:
    """From a grid in the logs of k_a, K_m, V_m/(K_m + 10) and σ."""
    ranges = [(0.4, 1.6, 40), (1e-5, 3000, 100), (0.02, 0.16, 50), (0.06, 0.35, 40)]
    axes = [np.geomspace(*each) for each in ranges]
    k_a, k_m, slope = np.meshgrid(*axes[:3], indexing="ij")
    v_m, logs, sigma = slope * (k_m + 10), np.log(d["C_hat"]), axes[3]
    squares = np.vectorize(posteriors.one_comp_misfit, excluded={4})(
        k_a, k_m, v_m / d["V"], d["D"] / d["V"], logs
    )
    prior = sum(
        np.log(x / (1 + x**2)) for x in (k_a[..., None], k_m[..., None], v_m[..., None], sigma)
    )
    log_mass = prior - len(logs) * np.log(sigma) - squares[..., None] / sigma**2 / 2
    cells = np.unravel_index(_cells(rng, log_mass), log_mass.shape)
    x = np.column_stack(
        [
            axis[k] * (axis[1] / axis[0]) ** rng.uniform(-0.5, 0.5, len(k))
            for axis, k in zip(axes, cells, strict=True)
        ]
    )
    x[:, 2] *= x[:, 1] + 10
    return x


def rosenbrock(size: int) -> tuple[Model, Exact]:
    """For three or more dimensions, which the grid covers."""

    def log_density(x: np.ndarray) -> float:
        total = 0.0
        for i in range(len(x) - 1):
            total -= (1 - x[i]) ** 2 + 100 * (x[i + 1] - x[i] ** 2) ** 2
        return total / 20

    def exact(rng: np.random.Generator) -> np.ndarray:
        """The coordinates form a Markov chain: sum backwards on a grid, and draw forwards."""
        grid = np.arange(-6, 18, 0.01)
        own, link = -((1 - grid) ** 2) / 20, -5 * (grid - grid[:, None] ** 2) ** 2
        rest = [own]
        for _ in range(size - 2):
            rest.insert(0, own + np.log(np.exp(link) @ np.exp(rest[0]) + 1e-300))
        cells = [_cells(rng, rest[0])]
        for log_mass in rest[1:]:
            cells.append(np.empty(_EXACT, int))
            for k in np.unique(cells[-2]):
                here = cells[-2] == k
                cells[-1][here] = _cells(rng, link[k] + log_mass, here.sum())
        x = grid[np.transpose(cells)] + rng.uniform(-0.005, 0.005, (_EXACT, size - 1))
        return np.column_stack([x, rng.normal(x[:, -1] ** 2, 0.1**0.5)])

    return Model(log_density, [0] * size), exact


def cauchy(size: int) -> tuple[Model, Exact]:
    """A multivariate t with one degree of freedom, and a correlation of 0.9 between neighbours."""

    def log_density(x: np.ndarray) -> float:
        squares = x[0] ** 2
        for i in range(1, size):
            squares += (x[i] - 0.9 * x[i - 1]) ** 2 / 0.19
        return -(size + 1) / 2 * log1p(squares)

    def exact(rng: np.random.Generator) -> np.ndarray:
        scale = 0.9 ** np.abs(np.subtract.outer(range(size), range(size)))
        return rng.multivariate_normal(np.zeros(size), scale, _EXACT) / rng.normal(size=(_EXACT, 1))

    return Model(log_density, [0] * size), exact


def cauchy_steps(size: int) -> tuple[Model, Exact]:
    """Each coordinate is the one before plus a Cauchy step, so the tails are thin rays."""

    def log_density(x: np.ndarray) -> float:
        total = -log1p(x[0] ** 2)
        for i in range(1, size):
            total -= log1p((x[i] - x[i - 1]) ** 2)
        return total

    return Model(log_density, [0] * size), lambda rng: rng.standard_cauchy((_EXACT, size)).cumsum(1)


def problems() -> Iterator[tuple[str, Model, Exact]]:
    """Those from posteriordb are left out if its data are absent."""
    if posteriors.FOLDER.is_dir():
        solved = {"eight_schools": exact_schools, "one_comp": exact_one_comp}
        for title, (name, build) in posteriors.MODELS.items():
            if name in solved:
                d = posteriors.data(name)
                yield title, build(d), partial(solved[name], d)
    for size in (5, 8, 12):
        yield f"Rosenbrock in {size} dimensions", *rosenbrock(size)
    for size in (2, 10):
        yield f"Multivariate Cauchy in {size} dimensions", *cauchy(size)
    yield "Cauchy steps in 3 dimensions", *cauchy_steps(3)


@click.command()
@click.option("--seeds", default=40)
@click.option("--first", default=1000)
@click.option("--only", default="")
def study(seeds: int, first: int, only: str) -> None:
    """Count the default's verdicts and misses, on the problems whose title contains `only`."""
    for title, model, exact in problems():
        if only not in title:
            continue
        quantiles, sample, runs = true_quantiles(exact), model.sampler(), []
        for seed in range(first, first + seeds):
            began = process_time()
            result = sample(seed, threads=1, progress=False)
            converged, seconds = result.converged, process_time() - began
            runs.append((miss(model.reported(result.arrays["x"]), quantiles), converged, seconds))
        misses, verdicts, times = np.transpose(runs)
        right, trusted = misses <= 1, verdicts == 1
        print(
            f"{title}: of {seeds} runs, {sum(right & trusted)} right and converged, "
            f"{sum(~right & trusted)} wrong and converged, {sum(~trusted)} not converged; "
            f"largest miss {misses.max():.2f}, median {np.median(times):.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    study()
