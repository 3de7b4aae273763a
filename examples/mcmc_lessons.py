"""Three lessons in Metropolis-Hastings sampling, as pictures.

python examples/mcmc_lessons.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

from pyfh import mcmc
from pyfh.diagnostics import ess_bulk


def run(log_density, start, kernel, thin=1):
    """Four chains of 2,000 draws. The warnings are left out here, and put in the titles."""
    return mcmc.sample(
        log_density, start, 2000, seed=1, kernel=kernel, burn=10_000, thin=thin, warn=False
    )


def title(name, result):
    ess = ess_bulk(result.arrays["x"]).min()
    verdict = "converged" if result.converged else "not converged"
    if result.tail_problem:
        verdict += ": light tails"
    return f"{name}\n{result.acceptance_rate:.2%} accepted, ESS {ess:,.0f}\n{verdict}"


def columns(heading, count):
    """A figure with a column for each sampler: its draws above, and its trace below."""
    figure, axes = plt.subplots(
        2, count, figsize=(3.6 * count + 0.6, 6.2), sharey="row", layout="constrained"
    )
    figure.suptitle(heading, fontweight="bold")
    return figure, axes.T


def trace(axes, result):
    axes.plot(result.arrays["x"][..., 0].T, linewidth=0.6)
    axes.set(xlabel="draw", ylabel="x")


def histogram(axes, result, density, limit):
    edges, grid = np.linspace(-limit, limit, 61), np.linspace(-limit, limit, 400)
    axes.hist(result.arrays["x"].ravel(), edges, density=True, color="0.75", label="draws")
    axes.plot(grid, density(grid), color="black", linewidth=1.2, label="target")
    axes.set(xlabel="x", ylabel="density")


def step_sizes():
    """Small steps are accepted and go nowhere; large ones are refused; a ridge needs more."""
    kernels = {
        "Steps too small (sd 0.01)": mcmc.RandomWalk(0.01),
        "Steps too large (sd 100)": mcmc.RandomWalk(100),
        "Steps tuned to 10-40% accepted": mcmc.RandomWalk(),
        "The default kernel": mcmc.Adaptive(),
    }
    figure, grid = columns("Step sizes on the Rosenbrock density, 20,000 iterations a chain", 4)
    ridge = np.linspace(-12, 13, 200)
    for (top, bottom), (name, kernel) in zip(grid, kernels.items(), strict=True):
        result = run(mcmc.rosenbrock, [0, 0], kernel, thin=10)
        top.plot(ridge, ridge**2, color="0.8", linewidth=1)
        for chain in result.arrays["x"]:
            top.plot(*chain.T, ".", markersize=3)
        top.set(title=title(name, result), xlabel="x", ylabel="y")
        trace(bottom, result)
    return figure


def light_tails():
    """A chain reaches the tails seldom, and then cannot leave them."""
    kernels = {
        "Normal proposal, scale 0.5": mcmc.Independence(0, 0.5, df=np.inf),
        "t proposal, scale 0.5, 2 df": mcmc.Independence(0, 0.5, df=2),
    }
    figure, grid = columns("Independence samplers for N(0, 1)", 2)
    for (top, bottom), (name, kernel) in zip(grid, kernels.items(), strict=True):
        result = run(lambda x: -(x[0] ** 2) / 2, 0, kernel)
        histogram(top, result, lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), 4)
        top.set(title=title(name, result), yscale="log", ylim=(2e-4, 1))
        trace(bottom, result)
    top.legend(frameon=False)
    return figure


def mixtures():
    """Judged by its own density, a jump to the other mode looks impossible to undo."""

    def density(x):
        return (np.exp(-((x + 4) ** 2) / 2) + np.exp(-((x - 4) ** 2) / 2)) / np.sqrt(8 * np.pi)

    def log_density(x):
        return np.logaddexp(-((x[0] + 4) ** 2) / 2, -((x[0] - 4) ** 2) / 2)

    parts = [mcmc.Independence(-4, 1), mcmc.Independence(4, 1)]
    kernels = {
        "Mixture kernel": mcmc.MixtureKernel(parts),
        "Mixture proposal": mcmc.MixtureProposal(parts),
    }
    figure, grid = columns("The same two proposals, one at each mode, mixed in two ways", 2)
    for (top, bottom), (name, kernel) in zip(grid, kernels.items(), strict=True):
        result = run(log_density, 0, kernel)
        histogram(top, result, density, 8)
        top.set_title(title(name, result))
        trace(bottom, result)
    return figure


def main(folder="mcmc-lessons"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for lesson in (step_sizes, light_tails, mixtures):
        path = Path(folder, f"{lesson.__name__}.png")
        figure = lesson()
        figure.savefig(path, dpi=100)
        plt.close(figure)
        print(f"{path}: {lesson.__doc__}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
