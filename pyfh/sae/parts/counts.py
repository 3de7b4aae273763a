"""The binomial and Poisson likelihoods. Counts are effective ones, so they need not be whole."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, expit, gammaincc, gammaln, xlogy

from pyfh.posterior import Array
from pyfh.sae.core.part import Family, Likelihood
from pyfh.sae.inputs.columns import Codes

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class Counts(Likelihood):
    """``events`` have the mean ``size``·g⁻¹(θ). Both are zero for an unsampled area.

    With a ``shift``, the mean is at θ plus that: the sample is known to differ from its area.
    """

    events: Array
    size: Array
    shift: Array
    kind = ""

    def family(self) -> Family:
        return Family(self.kind, events=self.events, trials=self.size, shift=self.shift)

    def _moments(self, eta: Array) -> tuple[Array, Array]:
        """The mean and variance of a count of size 1."""
        raise NotImplementedError

    def _at_most(self, events: Array, size: Array, eta: Array) -> Array:
        """The distribution function, continued to counts that are not whole."""
        raise NotImplementedError

    def _start(self) -> Array:
        raise NotImplementedError

    def guide(self, X: Array, offset: Array, scale: Array) -> tuple[Array, Array]:
        """Gaussian data y and se that are like the counts wherever θ is likely to be.

        Each likelihood's slope and curvature are averaged over θ's posterior, in a rough fit.
        """
        used = self.size > 0
        X, offset, scale = X[used] / scale[used, None], (offset + self.shift)[used], scale[used]
        events, size = self.events[used], self.size[used]
        X = np.linalg.svd(X, full_matrices=False)[0]
        eta, doubt = self._start()[used], np.zeros(len(X))
        typical = float(np.median(scale)) ** 2
        delta2 = 0.25 / typical
        # A weak pull to the common level keeps the fit finite when a covariate separates the zeros.
        ridge, pooled = typical / (25 * len(X)), np.average(eta - offset, weights=size) / scale
        for _ in range(12):
            mean, variance = self._moments(eta[:, None] + np.sqrt(doubt)[:, None] * _NODES)
            noise = 1 / np.maximum(size * (variance @ _WEIGHTS), 1e-6)
            y = eta + noise * (events - size * (mean @ _WEIGHTS))
            z, weight = (y - offset) / scale, 1 / (noise / scale**2 + delta2)
            precision = X.T * weight @ X + ridge * np.eye(X.shape[1])
            residual = z - X @ np.linalg.solve(precision, X.T @ (weight * z + ridge * pooled))
            step = y - scale * residual * (1 - delta2 * weight) - eta
            eta, doubt = eta + np.clip(step, -1, 1), noise * delta2 * weight
            # One step of Fisher scoring, kept within reach of the last value.
            information = float(weight @ weight)
            score = float(np.square(weight * residual).sum() - weight.sum()) / information
            least = 0.25 / information**0.5
            delta2 = min(max(delta2 + score, delta2 / 4, least), 4 * delta2, 9 / typical)
        guide = np.full((2, len(used)), np.nan)
        guide[:, used] = y - self.shift[used], np.sqrt(noise)
        return guide[0], guide[1]

    def tail(self, eta: Array, areas: Codes) -> Array:
        events, size, eta = self.events[areas], self.size[areas], eta + self.shift[areas]
        below = np.where(events >= 1, self._at_most(np.maximum(events - 1, 0), size, eta), 0)
        below = np.where(events < 1, events * self._at_most(0 * events, size, eta), below)
        return (below + self._at_most(events, size, eta)) / 2


class Binomial(Counts):
    keyword, kind = "binomial likelihood", "binomial"

    def _moments(self, eta: Array) -> tuple[Array, Array]:
        chance: Array = expit(eta)
        return chance, chance * (1 - chance)

    def _at_most(self, events: Array, size: Array, eta: Array) -> Array:
        return np.asarray(
            betainc(np.maximum(size - events, 1e-300), events + 1, expit(-eta)), float
        )

    def _start(self) -> Array:
        return np.log((self.events + 0.5) / (self.size - self.events + 0.5))

    def log_constants(self) -> Array:
        k, n = self.events, self.size
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


class Poisson(Counts):
    keyword, kind = "Poisson likelihood", "poisson"

    def _moments(self, eta: Array) -> tuple[Array, Array]:
        return np.exp(eta), np.exp(eta)

    def _at_most(self, events: Array, size: Array, eta: Array) -> Array:
        return gammaincc(events + 1, size * np.exp(eta))

    def _start(self) -> Array:
        return np.log((self.events + 0.5) / np.maximum(self.size, 1e-300))

    def log_constants(self) -> Array:
        return xlogy(self.events, self.size) - gammaln(self.events + 1)
