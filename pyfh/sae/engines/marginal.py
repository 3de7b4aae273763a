"""The plain model's posterior of log δ², with θ and β integrated out."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyfh._kernels import Workspace, log_prior_density
from pyfh.posterior import Array
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.engines.grid import HIGHEST, cover
from pyfh.sae.spec import Spec
from pyfh.sae.tails import moment_orders

_SUBDIVISIONS = 32
# Lagrange's weights of the nodes -2 ... 3 at the points that divide [0, 1).
_INTERPOLATION = np.linalg.solve(
    np.vander(np.arange(-2.0, 4)).T, np.vander(np.arange(_SUBDIVISIONS) / _SUBDIVISIONS, 6).T
)


@dataclass(frozen=True)
class Regressions:
    """Weighted least squares at some values of δ², all standardised."""

    beta: Array
    precision: Array
    log_variances: Array
    log_determinant: Array
    squares: Array

    @property
    def log_likelihood(self) -> Array:
        """Of δ², with β integrated out, up to a constant."""
        return -0.5 * (self.log_variances + self.log_determinant + self.squares)


def regress(scaled: Scaled, delta2: Array) -> Regressions:
    p, work = scaled.X.shape[1], Workspace(scaled.padded)
    terms, fits = np.empty((len(delta2), 3)), np.empty((len(delta2), p + 1, p))
    # In batches, between which Python sees Ctrl-C.
    size = max(1, 10**8 // (scaled.X.size * (p + 8)))
    for k in (slice(i, i + size) for i in range(0, len(delta2), size)):
        work.regressions(delta2[k], terms[k], fits[k])
    beta, lower = fits[:, p], fits[:, :p]
    if scaled.beta_precision is not None:
        gap = beta - scaled.beta_mean
        terms[:, 2] += (gap @ scaled.beta_precision * gap).sum(axis=1)
    return Regressions(beta, np.where(np.tri(p, dtype=bool), lower, lower.mT), *terms.T)


def search_range(scaled: Scaled) -> tuple[float, float]:
    """An interval of log δ² outside which the likelihood has no peak."""
    return min(log(scaled.variance.min()), 0) - 12, log(1 + scaled.y @ scaled.y) + 8


class Marginal:
    """Evenly spaced ``nodes`` of log δ² that cover its posterior, and the ``log_density`` there.

    With ``moments`` the nodes reach far enough for those of δ²'s first two moments that exist.
    """

    def __init__(self, spec: Spec, moments: bool = False) -> None:
        scaled, prior = spec.scaled, spec.prior.standardised(spec.scaled.scale)
        self.order = moment_orders(spec).variables["delta2"] if moments else 0
        powers = [k for k in (1, 2) if moments and k < self.order]

        def evaluate(nodes: Array) -> Array:
            likelihood = regress(scaled, np.exp(nodes)).log_likelihood
            density = np.fmax(likelihood + log_prior_density(prior, nodes), -1e300)
            return np.array([density, *(density + k * nodes for k in powers)])

        grid = cover(evaluate, *search_range(scaled))
        grid.require_cover()
        self.nodes, self.step = grid.nodes, grid.step
        self.log_density = grid.values[0] - grid.values[0].max()

    def weights(self, power: int = 0) -> Array:
        """With ``moments``: weights for the mean of what grows like δ² to this ``power``."""
        weights = np.exp(self.log_density)
        weights /= weights.sum()
        if self.nodes[-1] == HIGHEST and power < self.order:
            # The terms beyond the last node form a geometric series.
            weights[-1] /= -np.expm1(self.step * (power - self.order))
        return weights

    @cached_property
    def _distribution(self) -> tuple[Array, Array]:
        """The distribution function on a finer grid, and that grid."""
        fine = np.exp(sliding_window_view(self.log_density, 6) @ _INTERPOLATION).ravel()
        below = fine.cumsum() - fine / 2
        return below / fine.sum(), self.nodes[2] + self.step / _SUBDIVISIONS * np.arange(len(fine))

    def quantiles(self, probabilities: Array) -> Array:
        return np.interp(probabilities, *self._distribution)
