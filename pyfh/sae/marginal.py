"""The plain model's posterior of log δ², with θ and β integrated out, on an adaptive grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pyfh._kernels import Table, Workspace, log_prior_density
from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.scaled import UNSAMPLED, Scaled

# A node this far below the highest, in log density, changes no digit that matters.
NEGLIGIBLE = 32.0
# log δ² on the standardised scale stays within these limits.
LOWEST, HIGHEST = -130.0, 200.0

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


def _terms(scaled: Scaled, work: Workspace, delta2: Array, fits: Array | None) -> Array:
    terms = np.empty((len(delta2), 3))
    # In batches, between which Python sees Ctrl-C.
    size = max(1, 10**8 // (scaled.X.size * (scaled.X.shape[1] + 8)))
    for k in (slice(i, i + size) for i in range(0, len(delta2), size)):
        work.regressions(delta2[k], terms[k], None if fits is None else fits[k])
    return terms


def regress(scaled: Scaled, delta2: Array, work: Workspace | None = None) -> Regressions:
    p = scaled.X.shape[1]
    fits = np.empty((len(delta2), p + 1, p))
    terms = _terms(scaled, work or Workspace(scaled.padded), delta2, fits)
    beta, lower = fits[:, p], fits[:, :p]
    if scaled.beta_precision is not None:
        gap = beta - scaled.beta_mean
        terms[:, 2] += np.einsum("ki,ij,kj->k", gap, scaled.beta_precision, gap)
    precision = np.where(np.tri(p, dtype=bool), lower, lower.swapaxes(1, 2))
    return Regressions(beta, precision, *terms.T)


def search_range(scaled: Scaled) -> tuple[float, float]:
    """An interval of log δ² outside which the likelihood has no peak."""
    variance = scaled.variance[scaled.variance < UNSAMPLED]
    low = np.log(variance.min()) - 12
    return float(min(low, -12)), float(np.log(1 + scaled.y @ scaled.y) + 8)


class Marginal:
    """Evenly spaced ``nodes`` of log δ² that cover its posterior, and the ``log_density`` there.

    The density is analytic and the nodes resolve its sharpest peak, so plain sums over them are
    integrals to near rounding error. ``order`` is that of δ² (see ``tails``); with ``moments``
    the nodes reach far enough for those of its first two moments that exist.
    """

    def __init__(
        self, scaled: Scaled, prior: dict[str, float], order: float, moments: bool = False
    ) -> None:
        self.order = order
        work = Workspace(scaled.padded)
        powers = np.array([0, *(k for k in (1, 2) if moments and k < order)])[:, None]

        def evaluate(nodes: Array) -> Array:
            if scaled.beta_precision is None:
                likelihood = -0.5 * _terms(scaled, work, np.exp(nodes), None).sum(axis=1)
            else:
                likelihood = regress(scaled, np.exp(nodes), work).log_likelihood
            return np.fmax(likelihood + log_prior_density(prior, nodes), -1e300)

        def relevant(nodes: Array, values: Array) -> NDArray[np.intp]:
            """Nodes that matter, or beside which a peak that matters could hide."""
            tilted = values + powers * nodes
            drops = tilted[:, 1:-1] - tilted[:, :-2], tilted[:, 1:-1] - tilted[:, 2:]
            top = tilted.max(axis=1, keepdims=True)
            tilted[:, 1:-1] += np.where(np.minimum(*drops) >= 0, np.maximum(*drops), 0)
            return np.flatnonzero((tilted > top - NEGLIGIBLE).any(axis=0))

        step = 1.0
        low, high = np.floor(search_range(scaled))
        # On a small table, spare nodes cost less than another round.
        nodes = np.arange(low - 30 * (scaled.X.size < 2000), high)
        values = evaluate(nodes)
        while True:
            keep = relevant(nodes, values)
            more = np.arange(1.0, 31)
            left = nodes[0] - more[::-1] if keep[0] < 4 and nodes[0] > LOWEST else more[:0]
            right = nodes[-1] + more if keep[-1] > len(nodes) - 5 else more[:0]
            if not len(added := np.concatenate([left, right := right[right <= HIGHEST]])):
                break
            nodes, fresh = np.concatenate([left, nodes, right]), evaluate(added)
            values = np.concatenate([fresh[: len(left)], values, fresh[len(left) :]])
        if max(values[0], values[-1]) > values.max() - 18:
            raise InputError(
                "The posterior of δ² is spread over too many orders of magnitude to compute. Use "
                "more areas, or a prior on the data's scale such as pyfh.Shrinkage()."
            )

        while True:
            span = slice(max(keep[0] - 3, 0), keep[-1] + 4)
            nodes, values = nodes[span], values[span]
            bend = np.abs(np.diff(values, 2)) * np.exp(values[1:-1] - values.max())
            if (step <= 0.25 and bend.max() < 0.3) or step < 1e-7:
                break
            step /= 2
            between = nodes[:-1] + step
            nodes, values = (_interleave(nodes, between), _interleave(values, evaluate(between)))
            keep = relevant(nodes, values)
        self.nodes, self.step, self.log_density = nodes, step, values - values.max()

    def weights(self, power: int = 0) -> Array:
        """Weights for the mean of something that grows like δ² to this ``power``."""
        weights = np.exp(self.log_density)
        weights /= weights.sum()
        if self.nodes[-1] == HIGHEST and power < self.order:
            # The terms beyond the last node form a geometric series.
            weights[-1] /= -np.expm1(self.step * (power - self.order))
        return weights

    @cached_property
    def table(self) -> Table:
        """The density between the nodes too, for continuous draws and quantiles."""
        fine = (sliding_window_view(self.log_density, 6) @ _INTERPOLATION).ravel()
        keep = np.flatnonzero(fine > -NEGLIGIBLE)
        spacing = self.step / _SUBDIVISIONS
        return Table(
            self.nodes[2] + keep[0] * spacing,
            spacing,
            np.exp(np.maximum(fine[keep[0] : keep[-1] + 1], -100)),
        )


def _interleave(even: Array, odd: Array) -> Array:
    both = np.empty(len(even) + len(odd))
    both[::2], both[1::2] = even, odd
    return both
