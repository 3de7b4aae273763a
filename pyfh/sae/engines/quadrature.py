"""The plain model's posterior by quadrature over δ²: no draws, and memory linear in the areas."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from pyfh.posterior import Array, tail_probabilities
from pyfh.sae.engines.marginal import Marginal, regress
from pyfh.sae.spec import Spec
from pyfh.sae.tails import require_proper


def mixture_quantile(weights: Array, means: Array, sds: Array, probability: float) -> Array:
    """The quantile of each row's mixture of normals, by Newton's method within a bracket."""
    used = weights > 1e-11
    weights, means, sds = weights[used] / weights[used].sum(), means[:, used], sds[:, used]
    each = means + ndtri(probability) * sds
    low, high, x = each.min(axis=1), each.max(axis=1), each[:, weights.argmax()].copy()
    tolerance = 1e-4 * sds[:, weights.argmax()]
    rows = np.flatnonzero(tolerance > 0)
    for _ in range(200):
        if not rows.size:
            break
        at, spread = x[rows], sds[rows]
        z = (at[:, None] - means[rows]) / spread
        excess = ndtr(z) @ weights - probability
        density = (np.exp(-0.5 * z * z) / spread) @ weights / np.sqrt(2 * np.pi)
        low[rows], high[rows] = np.where(excess < 0, [at, high[rows]], [low[rows], at])
        with np.errstate(all="ignore"):
            newton = at - excess / density
        inside = (newton >= low[rows]) & (newton <= high[rows])
        x[rows] = np.where(inside, newton, (low[rows] + high[rows]) / 2)
        # The error after a step of Newton's is about the square of the step.
        rows = rows[np.abs(x[rows] - at) > tolerance[rows] * np.where(inside, 1, 1e-5)]
    return x


class Mixtures:
    """A posterior in which each area is a mixture of normals over some nodes."""

    COLUMNS = ("mean", "sd", "median", "ci_low", "ci_high")
    spec: Spec

    def weights(self, power: int = 0) -> Array:
        """The nodes' weights, for integrating what grows as this power of δ²."""
        raise NotImplementedError

    def conditionals(self) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of areas, with the mean and sd of θ at each node, on the model's scale."""
        raise NotImplementedError

    def parameters(self, level: float) -> dict[str, Array]:
        """The same as `areas`, of the coefficients and the other parameters."""
        raise NotImplementedError

    def _moments(self, means: Array, variances: Array) -> tuple[Array, Array]:
        mean = means @ self.weights()
        return mean, np.sqrt((variances + (means - mean[:, None]) ** 2) @ self.weights(1))

    def areas(self, level: float, median: bool = True) -> dict[str, Array]:
        """Mean, sd, median and central interval of each area; the median only if it is wanted."""
        areas = self.spec.areas
        table = np.empty((5, len(areas)))
        wanted = dict(enumerate([0.5, *tail_probabilities(level)], 2))
        if not median:
            del wanted[2]
        for rows, means, sds in self.conditionals():
            with np.errstate(all="ignore"):
                table[:2, rows] = self._moments(*areas.link.moments(means, sds))
            for k, probability in wanted.items():
                quantile = mixture_quantile(self.weights(), means, sds, probability)
                table[k, rows] = areas.link.inverse(quantile)
        fixed = self.spec.region.fixed
        table[:, fixed] = np.outer([1, 0, 1, 1, 1], self.spec.region.lower[fixed])
        return dict(zip(self.COLUMNS, table, strict=True))


class Quadrature(Mixtures):
    """The posterior with no Monte Carlo error: a mixture of normals over nodes of δ²."""

    def __init__(self, spec: Spec) -> None:
        require_proper(spec)
        self.spec, self.marginal = spec, Marginal(spec, moments=True)
        self._delta2 = np.exp(self.marginal.nodes)
        fits = regress(spec.scaled, self._delta2)
        self._beta, self._covariance = fits.beta, np.linalg.inv(fits.precision)

    def weights(self, power: int = 0) -> Array:
        return self.marginal.weights(power)

    def conditionals(self) -> Iterator[tuple[slice, Array, Array]]:
        scaled, nodes = self.spec.scaled, len(self._delta2)
        covariance = self._covariance.reshape(nodes, -1).T
        width = max(1, 2**16 // max(covariance.shape))
        for start in range(0, len(scaled.y), width):
            rows = slice(start, start + width)
            X, variance = scaled.X[rows], scaled.variance[rows, None]
            weight = 1 / (variance + self._delta2)
            shrinkage = variance * weight
            leverage = (X[:, :, None] * X[:, None]).reshape(len(X), -1) @ covariance
            mean = shrinkage * (X @ self._beta.T) + self._delta2 * weight * scaled.y[rows, None]
            sd = np.sqrt(shrinkage * (self._delta2 + shrinkage * np.abs(leverage)))
            unit = scaled.unit[rows, None]
            yield rows, scaled.offset[rows, None] + unit * mean, unit * sd

    def parameters(self, level: float) -> dict[str, Array]:
        scaled, marginal = self.spec.scaled, self.marginal
        probabilities = [0.5, *tail_probabilities(level)]
        means = scaled.coefficients(self._beta).T
        variances = np.einsum("ij,kjl,il->ik", scaled.basis, self._covariance, scaled.basis)
        sds = np.sqrt(np.abs(variances))
        beta = [
            *self._moments(means, sds**2),
            *(mixture_quantile(marginal.weights(), means, sds, q) for q in probabilities),
        ]
        mean = self._delta2 @ marginal.weights(1)
        delta2 = [
            mean,
            np.sqrt((self._delta2 - mean) ** 2 @ marginal.weights(2)),
            *np.exp(marginal.quantiles(np.array(probabilities))),
        ]
        table = np.column_stack([beta, np.multiply(delta2, scaled.scale**2)])
        return dict(zip(self.COLUMNS, table, strict=True))
