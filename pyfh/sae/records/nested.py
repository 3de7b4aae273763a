"""The nested-error regression y = x'β + z·u + e of Battese, Harter and Fuller (1988).

Each area has its own u ~ N(0, λσ²), and e has the variance σ²h. Given λ, everything depends on the
records through sums by area.
"""

from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import Sites, regression
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.records.sample import Sample


class Solution(NamedTuple):
    """Generalised least squares at some values of λ. ``covariance`` is β's, over σ²."""

    beta: Array
    covariance: Array
    squares: Array
    log_variances: Array
    log_determinant: Array


class Fitted(NamedTuple):
    """A `Solution` at one λ, the ``ratio``, with the weight that each area's own effect gets."""

    ratio: float
    beta: Array
    covariance: Array
    squares: float
    trust: Array
    #: The effective number of coefficients.
    spent: float


class Nested(NamedTuple):
    """``centres`` is each area's regression of the covariates and of y on z, with this ``mass``.

    ``within`` is the cross-product of what those regressions leave, over ``records`` records.
    """

    records: int
    mass: Array
    centres: Array
    within: Array

    @classmethod
    def of(cls, sample: Sample, y: Array, precisions: Array, z: Array) -> "Nested":
        """For errors that have these ``precisions``, and effects that load ``z``."""
        data, mass = np.vstack([sample.X.T, y]), sample.sums(precisions * z * z)
        centres = sample.sums((data * (precisions * z)).T) / np.where(mass > 0, mass, 1)[:, None]
        for row, centre in zip(data, centres.T, strict=True):
            row -= z * centre[sample.area]
        data *= np.sqrt(precisions)
        return cls(len(y), mass, centres, data @ data.T)

    @property
    def sampled(self) -> Mask:
        return self.mass > 0

    @property
    def p(self) -> int:
        return len(self.within) - 1

    def solve(self, ratios: Array) -> Solution:
        mass, centres, p = self.mass[self.sampled], self.centres[self.sampled], self.p
        growth = 1 + ratios[:, None] * mass
        products = self.within + np.array([centres.T * w @ centres for w in mass / growth])
        norms = np.sqrt(products[0].diagonal()[:p])
        scaled = products[:, :p, :p] / np.outer(norms, norms)
        covariance = np.linalg.inv(scaled) / np.outer(norms, norms)
        beta = np.einsum("kij,kj->ki", covariance, products[:, :p, p])
        squares = products[:, p, p] - np.einsum("ki,ki->k", beta, products[:, :p, p])
        determinant = np.linalg.slogdet(scaled)[1] + 2 * np.log(norms).sum()
        squares = np.maximum(squares, 1e-14 * products[:, p, p])
        return Solution(beta, covariance, squares, np.log(growth).sum(axis=1), determinant)

    def at(self, ratio: float) -> Fitted:
        fit, trust = self.solve(np.array([ratio])), ratio * self.mass / (1 + ratio * self.mass)
        return Fitted(ratio, fit.beta[0], fit.covariance[0], fit.squares[0], trust, self.p)

    def fitted(self, sites: Sites | None = None) -> Fitted:
        """At λ's posterior median; or at its mode, with the ``sites`` of a horseshoe refitted."""
        if sites is None:
            return self.at(self.posterior()[1])
        rows, noise = self.centres[self.sampled], 1 / self.mass[self.sampled]
        beta, covariance, ratio, variance, spent = regression(
            sites, rows, noise, self.within, self.records
        )
        trust, squares = (
            ratio * self.mass / (1 + ratio * self.mass),
            variance * (self.records - spent),
        )
        return Fitted(ratio, beta, covariance / variance, squares, trust, spent)

    def log_likelihood(self, ratios: Array, restricted: bool = True) -> Array:
        """With β and σ² at their best, less the records' Σ log h."""
        fit = self.solve(ratios)
        degrees = self.records - restricted * self.p
        deviance = degrees * np.log(fit.squares) + fit.log_variances
        return -0.5 * (deviance + restricted * fit.log_determinant)

    def posterior(self) -> tuple[float, float]:
        """The log evidence, and λ's posterior median, under a prior flat on the shrinkage."""
        typical = np.median(self.mass[self.sampled])
        nodes = np.arange(-7, 10.1, 0.5)
        values = self.log_likelihood(np.exp(nodes) / typical) + nodes - 2 * np.log1p(np.exp(nodes))
        chances = np.exp(values - values.max())
        middle = np.interp(0.5, (chances.cumsum() - chances / 2) / chances.sum(), nodes)
        return float(values.max() + np.log(chances.sum())), float(np.exp(middle) / typical)

    def effects(self, beta: Array) -> Array:
        """Each area's own estimate of its u."""
        return self.centres[:, -1] - self.centres[:, :-1] @ beta
