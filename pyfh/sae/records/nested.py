"""The nested-error regression y = x'β + z·u + e of Battese, Harter and Fuller (1988).

Each area has its own u ~ N(0, λσ²), and e has the variance σ²h. Given λ, everything depends on the
records through sums by area.
"""

from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import Regression, Sites, regression
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.records.mixed import covariance_root
from pyfh.sae.records.sample import Sample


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
        mass, loading, root = sample.sums(precisions * z * z), precisions * z, np.sqrt(precisions)
        data, centres = np.vstack([sample.X.T, y]), np.empty((len(mass), sample.X.shape[1] + 1))
        for row, centre in zip(data, centres.T, strict=True):
            centre[:] = sample.sums(row * loading) / np.where(mass > 0, mass, 1)
            row[:] = (row - z * centre[sample.area]) * root
        return cls(len(y), mass, centres, data @ data.T)

    @property
    def sampled(self) -> Mask:
        return self.mass > 0

    @property
    def p(self) -> int:
        return len(self.within) - 1

    def products(self, ratio: float) -> Array:
        """The generalised cross-products of the covariates and y, at this λ."""
        return self.within + self.centres.T * (self.mass / (1 + ratio * self.mass)) @ self.centres

    def at(self, ratio: float) -> Regression:
        """Generalised least squares."""
        products, p = self.products(ratio), self.p
        root = covariance_root(products[:p, :p])
        beta = root @ (products[p, :p] @ root)
        squares = max(products[p, p] - beta @ products[p, :p], 1e-14 * products[p, p])
        variance = squares / (self.records - p)
        return Regression(beta, variance * root @ root.T, ratio, variance, p)

    def fitted(self, sites: Sites | None) -> Regression:
        """At λ's posterior median; or at its mode, with the ``sites`` of a horseshoe refitted."""
        if sites is None:
            return self.at(self.posterior()[1])
        rows, noise = self.centres[self.sampled], 1 / self.mass[self.sampled]
        return regression(sites, rows, noise, self.within, self.records)

    def trust(self, ratio: float) -> Array:
        """The weight that each area's own effect gets."""
        return ratio * self.mass / (1 + ratio * self.mass)

    def log_likelihood(self, ratio: float, restricted: bool = True) -> float:
        """With β and σ² at their best, less the records' Σ log h and a constant."""
        fit = self.at(ratio)
        deviance = self.records * np.log(fit.variance) + np.log1p(ratio * self.mass).sum()
        return float(restricted * np.linalg.slogdet(fit.covariance)[1] - deviance) / 2

    def posterior(self) -> tuple[float, float]:
        """The log evidence, and λ's posterior median, under a prior flat on the shrinkage."""
        typical = np.median(self.mass[self.sampled])
        nodes = np.arange(-7, 10.1, 0.5)
        values = np.array([self.log_likelihood(x / typical) for x in np.exp(nodes)])
        values += nodes - 2 * np.log1p(np.exp(nodes))
        chances = np.exp(values - values.max())
        middle = np.interp(0.5, (chances.cumsum() - chances / 2) / chances.sum(), nodes)
        return float(values.max() + np.log(chances.sum())), float(np.exp(middle) / typical)

    def effects(self, beta: Array) -> Array:
        """Each area's own estimate of its u."""
        return self.centres[:, -1] - self.centres[:, :-1] @ beta
