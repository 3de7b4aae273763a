"""What proposes the parameters: a mixture of t's, in coordinates that leave no curved ridge."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri

from pyfh.mcmc.mixture import Mixture
from pyfh.posterior import Array
from pyfh.sae.engines.latent.prior import Prior

_DF = 7.0
# With more cells than this, several parameters lie on a narrow ridge that their tails can leave.
# The wide t is then less correlated, and has a larger share.
_MANY_CELLS = 2000


class Proposal(NamedTuple):
    """The ``mixture`` is of straightened points, which have the same density as the points."""

    prior: Prior
    mixture: Mixture

    @classmethod
    def around(cls, prior: Prior, point: Array, scale: Array) -> "Proposal":
        centre, *beside = prior.straightened(point + 1e-5 * np.eye(len(point) + 1, len(point), -1))
        slopes = (beside - centre) / 1e-5
        return cls(prior, Mixture.around(centre, slopes.T @ scale @ slopes, _DF))

    def fitted(self, points: Array, weights: Array, worth: float, wider: float = 1) -> "Proposal":
        """As many t's as points that are ``worth`` this many draws can tell, and a wide one."""
        points, size = self.prior.straightened(points), points.shape[1]
        count = int(np.clip(worth / (8 * size * (size + 3)), 1, 4))
        fitted, whole = (Mixture.fit(points, weights, _DF, k) for k in (count, 1))
        fitted = Mixture.of(fitted.weights, fitted.means, wider * fitted.roots, _DF)
        scale = 1.8**2 * whole.roots[0].T @ whole.roots[0]
        many = size > 3 and self.prior.areas > _MANY_CELLS
        scale += 0.3 * many * (np.diag(scale.diagonal()) - scale)
        wide = Mixture.around(whole.means[0], scale, _DF)
        return Proposal(self.prior, fitted.joined(wide, 0.1 if many else 0.05))

    def joined(self, other: "Proposal", share: float) -> "Proposal":
        return Proposal(self.prior, self.mixture.joined(other.mixture, share))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points, and the log density of each."""
        points, log_density = self.mixture.draw(count, rng)
        return self.prior.straightened(points, back=True), log_density

    def log_density(self, points: Array) -> Array:
        return self.mixture.log_density(self.prior.straightened(points))

    def spread_evenly(self, count: int) -> tuple[Array, Array]:
        """The same of about this many points of Halton's sequence."""
        weights, means, roots = self.mixture[:3]
        counts = np.ceil(weights * count).astype(int)
        z, k = ndtri(_halton(counts.sum(), means.shape[1] + 1)), np.arange(len(counts))
        # The χ² quantile is slow, and smooth enough in a normal score to interpolate.
        scores, k = np.linspace(-5, 5, 201), np.repeat(k, counts)
        lengths = (_DF / 2 / gammaincinv(_DF / 2, ndtr(scores))) ** 0.5
        t = z[:, :-1] * np.interp(z[:, -1], scores, lengths)[:, None]
        points = means[k] + np.einsum("ni,nij->nj", t, roots[k])
        log_density = Mixture.of(1.0 * counts, means, roots, _DF).log_density(points)
        return self.prior.straightened(points, back=True), log_density


def _halton(count: int, size: int) -> Array:
    """Each column is 1, 2, 3, … with the digits in a prime base mirrored about the point."""
    primes = [k for k in range(2, 8 * size) if all(k % j for j in range(2, k))]
    out = np.zeros((size, count))
    for row, base in zip(out, primes, strict=False):
        rest, place = np.arange(1, count + 1), 1.0
        while rest[-1]:
            (rest, digit), place = np.divmod(rest, base), place / base
            row += digit * place
    return out.T
