"""What the other cells predict for each cell, in a model with parts that is taken as Gaussian."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp

from pyfh.posterior import Array
from pyfh.sae.core.part import Bounding
from pyfh.sae.core.sparse import Matrix
from pyfh.sae.engines.latent.integration import quadrature_of
from pyfh.sae.engines.latent.search import summit
from pyfh.sae.engines.latent.system import System, data_sites
from pyfh.sae.spec import Spec

# A cell with a smaller standardised variance would lose its residual to rounding.
_LEAST_VARIANCE = 1e-4
# One of so few cells can move the parameters' posterior beyond the quadrature's nodes.
_FEW = 40


def _precision(system: System) -> Matrix:
    """Of the areas' sampling errors."""
    sites, n = system.sites, system.prior.areas
    matrix = sparse.diags_array(sites.curvature).tocsr()
    return (matrix + sites.coupling.matrix if sites.coupling else matrix)[:n, :n]


def _predictions(system: System, points: Array) -> tuple[Array, Array]:
    """By cell and point: its standardised error, and the survey's share of that one's variance.

    With P the errors' precision and C θ's covariance, the data's precision is P - PCP.
    """
    precision = _precision(system)
    mean, variance, _ = system.moments(points, precision @ system.theta)
    own = np.where(precision.diagonal() > 0, precision.diagonal(), np.nan)[:, None]
    share = 1 - variance / own
    # A cell that alone determines a coefficient cannot be predicted.
    share = np.where(share > 1e-9, share, np.nan)
    pull = precision @ system.sites.mean[: len(own)]
    return (pull[:, None] - mean) / np.sqrt(own * share), share


@dataclass(frozen=True, eq=False)
class Residuals:
    """At one value of the parameters, without the constraints."""

    system: System
    point: Array
    z: Array
    share: Array

    def correlation_times(self, vectors: Array) -> Array:
        """The residuals' correlation matrix, times each column."""
        precision = _precision(self.system)
        scale = np.nan_to_num((precision.diagonal() * self.share) ** -0.5)[:, None]
        pulls = precision @ (scale * vectors)
        spread = self.system.covariance_times(self.point, self.system.theta, pulls)
        return scale * (pulls - precision @ spread)


def residuals(spec: Spec, fitted: pd.Series) -> Residuals:
    """At the parameters' mode, or for independent areas and groups at their ``fitted`` values.

    Under close bounds those describe the slack, and not the direct estimates.
    """
    free = spec.unconstrained if spec.constrained else spec
    free = replace(free, parts=tuple(part for part in free.parts if part.gaussian))
    system = System(free, data_sites(free, _LEAST_VARIANCE))
    point, prior = summit(system, 0.01).point, system.prior
    if not (spec.structures or any(isinstance(part, Bounding) for part in spec.parts)):
        for k, x in enumerate(prior.parameters):
            if x.name in fitted:
                point[k] = x.coordinate(np.maximum(fitted[x.name] / prior.units[x.name], 1e-300))
    z, share = _predictions(system, point[None])
    return Residuals(system, point, z[:, 0], share[:, 0])


def log_predictive_densities(spec: Spec) -> Array:
    """Of each cell of a Gaussian model given the others: the harmonic mean over the parameters."""
    quadrature, system = quadrature_of(spec), System(spec, data_sites(spec, _LEAST_VARIANCE))
    points, weights = quadrature.nodes, quadrature.weights()
    if len(spec.areas) <= _FEW:
        points, weights = quadrature.points, quadrature.point_weights
    z, share = _predictions(system, points)
    densities = (np.log(_precision(system).diagonal()[:, None] * share / (2 * np.pi)) - z**2) / 2
    return -logsumexp(-densities, axis=1, b=weights) - np.log(spec.scaled.unit)
