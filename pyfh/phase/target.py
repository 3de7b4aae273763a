"""What the sampler is given: a curve's compiled posterior density, and where to start."""

from enum import IntEnum
from math import log, pi
from typing import Any

import numpy as np

from pyfh import mcmc
from pyfh._chains import Seed, seed_sequence, whole_number
from pyfh.errors import InputError
from pyfh.phase import _density, _fitting
from pyfh.phase._arrays import Floats, padded
from pyfh.phase.fitting import best_fits
from pyfh.phase.models import Formula, Model
from pyfh.phase.observations import Observations
from pyfh.phase.priors import NOISE, Priors, resolve

_CANDIDATES = 256


class Role(IntEnum):
    """How a coordinate of the sampler gives its parameter."""

    STANDARDISED = 0
    PLAIN = 1
    LOGARITHM = 2


class Target:
    """Likelihood times prior, normalised but for `log_allowed`, in the sampler's coordinates."""

    def __init__(
        self, model: Model, data: Observations, priors: Priors | None, estimate_noise: bool
    ) -> None:
        n, size = len(data.alpha), len(model.parameters)
        if estimate_noise and n <= size:
            raise InputError(
                f"{n} observations leave nothing to estimate the noise from, after the {size} "
                f"parameters of {model.name}. Give errors, or more observations."
            )
        self.model = model
        self.parameters = (*model.parameters, NOISE) if estimate_noise else model.parameters
        self.priors = resolve(self.parameters, priors)
        self.roles = [
            Role.LOGARITHM if p.is_scale else Role.PLAIN if p.grid else Role.STANDARDISED
            for p in self.parameters
        ]
        if model.formula is Formula.HG12:
            # No one line follows the valley of H against G12, which has a kink.
            self.roles[1] = Role.PLAIN
        self.best = best_fits(model, data)
        self._spare = n - size
        low, high = np.transpose([(prior.low, prior.high) for prior in self.priors.values()])
        *shapes, constants = np.transpose([prior.shape() for prior in self.priors.values()])
        outer = np.array([prior.quantile(np.array([0.1, 0.9])) for prior in self.priors.values()])
        stand_in = outer.mean(axis=1), (2.7 / (outer[:, 1] - outer[:, 0])) ** 2

        anchor = np.clip(self.best.params[0], low[:size], high[:size])
        if model.formula is Formula.LINEXP_FLUX:
            # The flux must be positive at the anchor whatever the width.
            anchor[3] = max(anchor[3], -0.95 / data.alpha.max())
        weights = data.weights
        self.density = _density.Density(
            model.formula,
            padded(model.terms(data.alpha)),
            data.values,
            weights,
            anchor,
            model.tied,
            self.roles,
            np.array([low, high, *shapes, *stand_in]),
            constants.sum() + (np.log(weights).sum() - n * log(2 * pi)) / 2,
        )

    def sample(self, draws: int, chains: int, seed: Seed, **options: Any) -> mcmc.Chains:
        """Draws in the sampler's coordinates."""
        seeds = seed_sequence(seed)
        starts = self._starts(whole_number("chains", chains), np.random.default_rng(seeds))
        options |= {"kernel": self._kernel(), "names": list(self.priors), "warn": False}
        return mcmc.sample(self.density.compiled(), starts, draws, chains, seeds, **options)

    def _kernel(self) -> mcmc.Kernel:
        """The default kernel, and then a leap across the prior of each outer parameter.

        A width below the smallest angle hides the surge from the data, and so can make a second
        mode, which tuning to the first would miss.
        """
        kernels: list[mcmc.Kernel] = [mcmc.Adaptive()]
        for j, name in enumerate(self.model.names):
            if self.roles[j] is not Role.STANDARDISED:
                ends = self.priors[name].quantile(np.array([0.0005, 0.9995]))
                span = np.ptp(np.log(ends) if self.roles[j] is Role.LOGARITHM else ends)
                kernels.append(mcmc.Block(j, mcmc.RandomWalk(span / 2)))
        return mcmc.Cycle(kernels)

    def _starts(self, chains: int, rng: np.random.Generator) -> Floats:
        """A different point for each chain, from a tempered look at the posterior."""
        for spread in (1, 4, 30, 1000):
            points = self._candidates(spread, rng)
            densities = self.density.evaluate(points)[0]
            if np.isfinite(densities).sum() >= 8:
                # Gumbel noise makes the largest a weighted sample without replacement.
                order = np.argsort(-densities / 3 - rng.gumbel(size=len(points)))
                return points[np.resize(order[: np.isfinite(densities).sum()], chains)]
        raise InputError(
            f"The priors leave next to no admissible parameters for {self.model.name}. Widen them."
        )

    def _candidates(self, spread: float, rng: np.random.Generator) -> Floats:
        count = _CANDIDATES * min(int(spread), 30)
        points = spread * rng.normal(size=(count, len(self.roles)))
        for j, (name, prior) in enumerate(self.priors.items()):
            if self.roles[j] is Role.STANDARDISED:
                continue
            if name == NOISE.name:
                best = max(np.sqrt(self.best.chi2[0] / self._spare), 1e-12)
                near = best * np.exp(points[:, j] / spread / np.sqrt(2 * self._spare))
            else:
                se = np.fmin(self.best.se[0, j], 100)
                near = self.best.params[0, j] + se * points[:, j] / spread
            use = (prior.low < near) & (near < prior.high) & (rng.uniform(size=count) < 0.5)
            values = np.where(use, near, prior.quantile(rng.uniform(size=count)))
            points[:, j] = np.log(values) if self.roles[j] is Role.LOGARITHM else values
        return points

    def log_allowed(self) -> float:
        """The log of the priors' weight on parameters that meet the model's joint condition."""
        if not self.model.tied:
            return 0.0
        # An additive recurrence fills the cube far more evenly than random points do.
        steps = 1.2207440846057596 ** -np.arange(1.0, 4)
        cube = (0.5 + np.outer(steps, np.arange(2**18))) % 1
        params = [
            self.priors[name].quantile(u) for name, u in zip(self.model.names, cube, strict=True)
        ]
        share = _fitting.are_allowed(self.model.formula, padded(np.transpose(params))).mean()
        if share < 1e-3:
            raise InputError(
                f"Under 0.1% of these priors is admissible for {self.model.name}, too little to "
                "measure. Narrow them to the admissible region."
            )
        return log(share)
