"""What proposes the parameters: a mixture of t's, in coordinates that leave no ridge or skew."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri

from pyfh.mcmc.mixture import Mixture
from pyfh.posterior import Array
from pyfh.sae.engines.latent.prior import Prior

_DF = 7.0
# A skew is measured this many sds out. One tail is at most so many times as long as the other.
_SKEW_AT, _MOST_SKEW = 1.6, 4.0
# A shift of fewer sds gains little, and may be chance.
_LEAST_SHIFT = 0.15


class Skew(NamedTuple):
    """A hyperbola for each coordinate: x = median + scale·(y + k(√(1 + y²) - 1)), with |k| < 1.

    The log of a variance that the data hardly tell has a long lower tail, and a short upper one.
    """

    median: Array | float = 0.0
    scale: Array | float = 1.0
    k: Array | float = 0.0

    @classmethod
    def of(cls, x: Array, weights: Array) -> "Skew":
        levels = ndtr(_SKEW_AT * np.array([-1, 0, 1]))
        low, median, high = np.quantile(x, levels, axis=0, weights=weights, method="inverted_cdf")
        scale, most = (high - low + 1e-9) / 2 / _SKEW_AT, (_MOST_SKEW - 1) / (_MOST_SKEW + 1)
        k = ((high + low) / 2 - median) / scale / (np.hypot(1, _SKEW_AT) - 1)
        return cls(median, scale, np.clip(k, -most, most))

    def applied(self, y: Array) -> Array:
        return self.median + self.scale * (y + self.k * (np.sqrt(1 + y * y) - 1))

    def removed(self, x: Array) -> Array:
        u, rest = (x - self.median) / self.scale + self.k, 1 - self.k**2
        return (u - self.k * np.sqrt(u * u + rest)) / rest

    def log_jacobian(self, y: Array) -> Array:
        return np.log(self.scale * (1 + self.k * y / np.sqrt(1 + y * y))).sum(axis=1)


class Proposal(NamedTuple):
    """The ``mixture`` is of the points once they are straightened, and their ``skew`` removed."""

    prior: Prior
    mixture: Mixture
    skew: Skew = Skew()

    @classmethod
    def around(cls, prior: Prior, point: Array, scale: Array) -> "Proposal":
        centre, *beside = prior.straightened(point + 1e-5 * np.eye(len(point) + 1, len(point), -1))
        slopes = (beside - centre) / 1e-5
        return cls(prior, Mixture.around(centre, slopes.T @ scale @ slopes, _DF))

    def fitted(
        self, points: Array, weights: Array, worth: float, keeping: float = 0.0
    ) -> "Proposal":
        """As many t's as points that are ``worth`` this many draws can tell, and a wide one.

        It may be ``keeping`` a share for its present t's, and then keeps its skew too.
        """
        x, size = self.prior.straightened(points), points.shape[1]
        skew = self.skew if keeping or worth < 40 else Skew.of(x, weights)
        count = int(np.clip(worth / (8 * size * (size + 3)), 1, 6))
        fitted, whole = (Mixture.fit(skew.removed(x), weights, _DF, k) for k in (count, 1))
        fitted = Mixture.of(
            fitted.weights, fitted.means, (1.15 if keeping else 1) * fitted.roots, _DF
        )
        fitted = fitted.joined(Mixture.single(whole.means[0], 2.2 * whole.roots[0], _DF), 0.1)
        return Proposal(
            self.prior, fitted.joined(self.mixture, keeping) if keeping else fitted, skew
        )

    def shifted(self, old: Array, new: Array, log_ratios: Array) -> "Proposal":
        """Moved onto the posterior, by Metropolis's ratios for these moves, if it lies beside it.

        With g the log of the posterior over this density, each is g(new) - g(old) and some noise.
        So a regression tells g's slope from far fewer moves than the draws' mean would need.
        """
        mixture = self.mixture
        whole = Mixture.fit(mixture.draw(1000, np.random.default_rng(0))[0], np.ones(1000), _DF)
        y = [self.skew.removed(self.prior.straightened(x)) for x in (old, new)]
        start, end = np.clip((y - whole.means[0]) @ whole.inverses[0], -3, 3)
        # The noise grows with the jump, and its mean is minus half its variance.
        jumps = (end - start) ** 2
        rows = np.column_stack([end - start, end**2 - start**2, jumps, log_ratios.clip(-6, 6)])
        rows /= np.sqrt(0.5 + jumps.sum(axis=1, keepdims=True))
        slope, bend, _ = np.split(np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0], 3)
        # So would a normal move and widen, if it is to end a little wider than the posterior.
        stretch = np.clip(0.75 - 2 * bend, 0.5, 1) ** -0.5
        shift = np.clip(slope * stretch**2 * (np.abs(slope) > _LEAST_SHIFT), -1.5, 1.5)
        if not shift.any() and stretch.max() < 1 + _LEAST_SHIFT / 2:
            return self
        change = whole.inverses[0] * stretch @ whole.roots[0]
        means = (mixture.means - whole.means) @ change + whole.means + shift @ whole.roots[0]
        return self._replace(
            mixture=Mixture.of(mixture.weights, means, mixture.roots @ change, _DF)
        )

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points, and the log density of each."""
        return self._points(*self.mixture.draw(count, rng))

    def _points(self, y: Array, log_density: Array) -> tuple[Array, Array]:
        points = self.prior.straightened(self.skew.applied(y), back=True)
        return points, log_density - self.skew.log_jacobian(y)

    def log_density(self, points: Array) -> Array:
        y = self.skew.removed(self.prior.straightened(points))
        return self.mixture.log_density(y) - self.skew.log_jacobian(y)

    def spread_evenly(self, count: int) -> tuple[Array, Array]:
        """The same of about this many points of Halton's sequence."""
        weights, means, roots = self.mixture[:3]
        counts = np.ceil(weights * count).astype(int)
        z, k = ndtri(_halton(counts.sum(), means.shape[1] + 1)), np.arange(len(counts))
        # The χ² quantile is slow, and smooth enough in a normal score to interpolate.
        scores, k = np.linspace(-5, 5, 201), np.repeat(k, counts)
        lengths = (_DF / 2 / gammaincinv(_DF / 2, ndtr(scores))) ** 0.5
        t = z[:, :-1] * np.interp(z[:, -1], scores, lengths)[:, None]
        y = means[k] + np.einsum("ni,nij->nj", t, roots[k])
        return self._points(y, Mixture.of(1.0 * counts, means, roots, _DF).log_density(y))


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
