"""``restrict="prior"``: Metropolis-Hastings on (β, log δ²), and then θ given each draw."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pyfh import mcmc
from pyfh._random import Stream
from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae._region import AreaStage, Region, Target
from pyfh.sae.limits import Limits
from pyfh.sae.marginal import regress
from pyfh.sae.steps import user_units

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot
    from pyfh.sae.sampling import Run

# The posterior is skewed towards large δ². Under a lighter-tailed proposal, chains stick there.
PROPOSAL_DF = 2


def region_log_probability(
    mean: ArrayLike, sd: ArrayLike, lower: ArrayLike, max_total: float, weights: ArrayLike = 1.0
) -> float:
    """log P(θ ≥ lower and Σ weights·θ ≤ max_total) for independent θᵢ ~ N(meanᵢ, sdᵢ²).

    By inverting the Laplace transform, to about 1e-9 however small the probability.
    """
    mean, sd, lower, weights = np.array(
        np.broadcast_arrays(mean, sd, lower, weights), float, ndmin=2
    )
    if not (np.isfinite([mean, sd, weights]).all() and (sd > 0).all() and (weights > 0).all()):
        raise InputError("mean must be finite, and sd and weights finite and above zero.")
    lower[np.isnan(lower)] = -np.inf
    if weights @ lower >= max_total:
        return -np.inf
    return Region(lower, weights, max_total).log_probability(mean, sd, 1e-10)


class Stages:
    """The two stages, on the standardised scale; a point is β followed by log δ²."""

    def __init__(self, model: "FayHerriot", run: "Run") -> None:
        self.model, self.run = model, run
        n, limits = len(model.areas), Limits.of(model)
        weights = (limits.weight * (limits.total >= 0))[:n]
        if not weights.any():
            raise InputError("restrict='prior' needs a max_total in which some area has a weight.")
        self.region = Region(limits.lower[:n], weights, limits.amounts[0])
        self.seeds = run.seeds.spawn(3)
        # Errors in the log density of this size move no result by half its Monte Carlo error.
        self.allowed = 0.5 / np.sqrt(max(run.draws * run.chains, 1000))

    def target(self, tolerance: float) -> Target:
        prior = self.model.delta2_prior.standardised(self.model.scaled.scale)
        return Target(self.model.scaled, self.region, prior, tolerance)

    def starts(self) -> Array:
        """A draw from the unconstrained posterior for each chain."""
        rng, table = np.random.default_rng(self.seeds[0]), self.model.marginal.table
        log_delta2 = np.array([table.quantile(q) for q in rng.uniform(0.2, 0.95, self.run.chains)])
        fits = regress(self.model.scaled, np.exp(log_delta2))
        sd = np.sqrt(np.linalg.inv(fits.precision).diagonal(axis1=1, axis2=2))
        return np.column_stack([rng.normal(fits.beta, sd), log_delta2])

    def parameters(self) -> tuple[Array, dict[str, Any]]:
        """Sample with the saddlepoint formula, and again by inversion if that proves too rough."""
        run, starts = self.run, self.starts()
        quick, exact = self.target(0), self.target(self.allowed / 100)
        for target in (quick, exact):
            chains = mcmc.sample(
                target.compiled(), starts, run.draws, run.chains, self.seeds[1],
                kernel=mcmc.Independence(df=PROPOSAL_DF), burn=run.burn, thin=run.thin,
                threads=run.threads, progress=run.progress, warn=False,
            )  # fmt: skip
            points = chains.arrays["x"].reshape(-1, starts.shape[1])
            checked = points[:: max(1, len(points) // 24)]
            if target is exact or np.std([quick(x) - exact(x) for x in checked]) < self.allowed:
                break
        return np.ascontiguousarray(chains.arrays["x"]), {
            "burn": chains.info["burn"],
            "thin": chains.info["thin"],
            "acceptance_rate": float(chains.acceptance_rate),
            "integral": "inversion" if target is exact else "saddlepoint",
        }

    def areas(self, points: Array) -> Array:
        """θ for each of the (chain, draw) points, in the user's units."""
        model, run, n = self.model, self.run, len(self.model.areas)
        theta = np.empty((*points.shape[:2], n))
        stages = [
            AreaStage(self.target(0), Stream(seed), points[k], theta[k], run.sweeps or 0)
            for k, seed in enumerate(self.seeds[2].spawn(len(points)))
        ]
        work = n * (640 if run.sweeps else 30 * np.sqrt(n))
        run.advance([stage.advance for stage in stages], stages[0].steps, work, "Drawing areas")
        offset, unit, lower, _ = user_units(model)
        theta *= unit
        theta += offset
        return np.maximum(theta, lower, out=theta)


def sample_two_stages(model: "FayHerriot", run: "Run") -> tuple[Array, Array, dict[str, Any]]:
    """θ, rows of standardised δ², τ² (unused) and β, and the record of the run."""
    stages = Stages(model, run)
    points, info = stages.parameters()
    delta2 = np.exp(points[..., -1:])
    parameters = np.concatenate([delta2, delta2, points[..., :-1]], axis=-1)
    return stages.areas(points), parameters, info | {"sweeps": run.sweeps}
