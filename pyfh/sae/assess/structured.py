"""What the other cells predict for each cell of a structured model, and for the spatial test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.engines.structured.quadrature import quadrature_of
from pyfh.sae.engines.structured.search import climb, starts
from pyfh.sae.engines.structured.system import System, data_sites
from pyfh.sae.spec import Spec, once

# A cell with a smaller standardised variance would lose its residual to rounding.
_LEAST_VARIANCE = 1e-4


def _predictions(system: System, points: Array) -> tuple[Array, Array]:
    """By cell and point: its standardised error, and the survey's share of that one's variance."""
    precision, pull = (x[:, None] for x in system.sites[:2])
    mean, variance, _ = system.moments(points, system.seen)
    share = 1 - precision * variance
    # A cell that alone determines a coefficient cannot be predicted.
    share = np.where((precision > 0) & (share > 1e-9), share, np.nan)
    return (pull - precision * mean) / np.sqrt(precision * share), share


@dataclass(frozen=True, eq=False)
class Residuals:
    """At the parameters' posterior mode, without the constraints."""

    system: System
    point: Array
    z: Array
    share: Array

    def correlation_times(self, vectors: Array) -> Array:
        """The residuals' correlation matrix, times each column."""
        root = np.sqrt(self.system.sites.precision)[:, None]
        scale = np.nan_to_num(self.share**-0.5)[:, None]
        spread = self.system.covariance_times(self.point, self.system.seen, root * scale * vectors)
        return scale * (scale * vectors - root * spread)


@once
def residuals(spec: Spec) -> Residuals:
    free = spec.unconstrained if spec.constrained else spec
    system = System(free, data_sites(free, _LEAST_VARIANCE))
    start = starts(system.log_posterior, system.prior)[0]
    point = climb(system.log_posterior, start, system.prior.limits, 0.01).point
    z, share = _predictions(system, point[None])
    return Residuals(system, point, z[:, 0], share[:, 0])


def log_predictive_densities(spec: Spec) -> Array:
    """Of each sampled cell given all the others: the harmonic mean over the parameters."""
    if spec.constrained or spec.likelihood:
        raise InputError(
            "A model with effects in space or time, or with several responses, is scored only "
            "with a Gaussian likelihood and no constraints. Judge it by fit.check()."
        )
    quadrature, sampled = quadrature_of(spec), spec.areas.sampled
    system = System(spec, data_sites(spec, _LEAST_VARIANCE))
    z, share = (x[sampled] for x in _predictions(system, quadrature.nodes))
    densities = (np.log(system.sites.precision[sampled, None] * share / (2 * np.pi)) - z**2) / 2
    return -logsumexp(-densities, axis=1, b=quadrature.weights())
