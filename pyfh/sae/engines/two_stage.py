"""``restrict="prior"``: Metropolis-Hastings on (β, log δ²), and then θ given each draw."""

from typing import Any

import numpy as np

from pyfh import mcmc
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.engines._two_stage import AreaStage, Region, Target
from pyfh.sae.engines.draws import Draws, in_user_units, user_units
from pyfh.sae.engines.marginal import Marginal, regress
from pyfh.sae.engines.sampler import advance
from pyfh.sae.spec import Spec

# The posterior is skewed towards large δ². Under a lighter-tailed proposal, chains stick there.
PROPOSAL_DF = 2


def require_suitable(spec: Spec) -> None:
    if not spec.prior.proper:
        raise InputError(
            f"restrict='prior' with prior={spec.arguments['prior']!r} has an improper posterior: "
            "its likelihood tends to a constant as δ grows. Leave prior= out, choose a proper one "
            "such as pyfh.Shrinkage(), or leave restrict= out."
        )
    others = [part.keyword for part in spec.parts]
    if not spec.areas.link.linear:
        others.append(f"the {spec.areas.link.name} scale")
    if others:
        raise InputError(
            f"restrict='prior' does not combine with {listing(others)}. Leave restrict= out."
        )
    spec.columns.refuse(
        spec.region.fixed,
        "The value is fixed, by a zero standard error or by the constraints,",
        "restrict='prior' needs a region with volume: leave restrict= out.",
    )


class Stages:
    """The two stages, on the standardised scale; a point is β followed by log δ²."""

    def __init__(self, spec: Spec, run: Schedule, sweeps: int | None) -> None:
        self.spec, self.run, self.sweeps = spec, run, sweeps or 0
        n, limits = len(spec.areas), spec.limits
        weights = (limits.weight * (limits.total >= 0))[:n]
        if not weights.any():
            raise InputError("restrict='prior' needs a max_total in which some area has a weight.")
        self.region = Region(limits.lower[:n], weights, limits.amounts[0])
        self.seeds = run.seeds.spawn(3)
        # Errors in the log density of this size move no result by half its Monte Carlo error.
        self.allowed = 0.5 / np.sqrt(max(run.draws * run.chains, 1000))

    def target(self, tolerance: float) -> Target:
        prior = self.spec.prior.standardised(self.spec.scaled.scale)
        return Target(self.spec.scaled, self.region, prior, tolerance)

    def starts(self) -> Array:
        """A draw from the unconstrained posterior for each chain."""
        rng = np.random.default_rng(self.seeds[0])
        log_delta2 = Marginal(self.spec).quantiles(rng.uniform(0.2, 0.95, self.run.chains))
        fits = regress(self.spec.scaled, np.exp(log_delta2))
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
        spec, run, n = self.spec, self.run, len(self.spec.areas)
        theta = np.empty((*points.shape[:2], n))
        stages = [
            AreaStage(self.target(0), Stream(seed), points[k], theta[k], self.sweeps)
            for k, seed in enumerate(self.seeds[2].spawn(len(points)))
        ]
        work = n * (640 if self.sweeps else 30 * np.sqrt(n))
        advance(run, [stage.advance for stage in stages], stages[0].steps, work, "Drawing areas")
        offset, unit, lower, _ = user_units(spec)
        theta *= unit
        theta += offset
        return np.maximum(theta, lower, out=theta)


def sample_two_stages(spec: Spec, run: Schedule, sweeps: int | None) -> Draws:
    stages = Stages(spec, run, sweeps)
    points, info = stages.parameters()
    rows = np.concatenate([np.exp(points[..., -1:]), points[..., :-1]], axis=-1)
    info = {"method": "metropolis", "seed": run.seeds.entropy, **info, "sweeps": sweeps}
    return Draws(spec, in_user_units(spec, stages.areas(points), rows), info)
