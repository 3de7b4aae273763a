"""The plain model's posterior of log δ², with θ and β integrated out."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from pyfh._kernels import Workspace, exponentiate, log_prior_density
from pyfh.posterior import Array
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.engines._exact import Table
from pyfh.sae.engines._grid import interpolated
from pyfh.sae.engines.grid import HIGHEST, NEGLIGIBLE, cover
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


def _regressions(
    scaled: Scaled, work: Workspace, delta2: Array, fitted: bool
) -> tuple[Array, Array]:
    """The terms of `Workspace.regressions`, and its fits if they are wanted."""
    p = scaled.X.shape[1]
    fitted |= not scaled.flat_beta
    terms, fits = np.empty((len(delta2), 3)), np.empty((len(delta2) * fitted, p + 1, p))
    # In batches, between which Python sees Ctrl-C.
    size = max(1, 10**8 // (scaled.X.size * (p + 8)))
    for k in (slice(i, i + size) for i in range(0, len(delta2), size)):
        work.regressions(delta2[k], terms[k], fits[k] if fitted else None)
    if scaled.beta_precision is not None:
        gap = fits[:, p] - scaled.beta_mean
        terms[:, 2] += (gap @ scaled.beta_precision * gap).sum(axis=1)
    return terms, fits


def regress(scaled: Scaled, delta2: Array, work: Workspace | None = None) -> Regressions:
    p = scaled.X.shape[1]
    terms, fits = _regressions(scaled, work or Workspace(scaled.padded), delta2, True)
    beta, lower = fits[:, p], fits[:, :p]
    precision = np.where(np.tri(p, dtype=bool), lower, lower.swapaxes(1, 2))
    return Regressions(beta, precision, *terms.T)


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
        self.work = work = Workspace(scaled.padded)
        powers = [k for k in (1, 2) if moments and k < self.order]

        def evaluate(nodes: Array) -> Array:
            likelihood = -0.5 * _regressions(scaled, work, np.exp(nodes), False)[0].sum(axis=1)
            density = np.fmax(likelihood + log_prior_density(prior, nodes), -1e300)
            return np.array([density, *(density + k * nodes for k in powers)])

        low, high = search_range(scaled)
        # On a small table, spare nodes cost less than another round.
        spare = 60 if scaled.X.size < 200 else 30 if scaled.X.size < 2000 else 0
        grid = cover(evaluate, low - spare, high, step=0.25 if scaled.X.size < 500 else 1.0)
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
    def table(self) -> Table:
        """The density between the nodes too, for continuous draws and quantiles."""
        density, first = interpolated(self.log_density, _INTERPOLATION, -NEGLIGIBLE, -100)
        exponentiate(density)
        spacing = self.step / _SUBDIVISIONS
        return Table(self.nodes[2] + first * spacing, spacing, density)
