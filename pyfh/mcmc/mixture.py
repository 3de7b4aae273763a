"""Mixtures of multivariate t densities, and the independence Metropolis chain that they feed."""

from math import inf, lgamma, log, pi
from typing import NamedTuple

import numpy as np

from pyfh._random import Stream
from pyfh.mcmc import _steps
from pyfh.mcmc._proposals import Student

# One component starts from the points' moments, which are nearly its answer. Several start at
# scattered points. A proposal need not be the exact maximum, so the steps are few.
_STEPS_FOR_ONE, _STEPS_FOR_SEVERAL = 1, 8


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Importance weights that add up to 1."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


class Mixture(NamedTuple):
    """Component k draws means[k] + z·roots[k], with z a standard t of `df` degrees of freedom.

    Its scale matrix is therefore roots[k]ᵀ·roots[k]. Points are rows.
    """

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    inverses: np.ndarray
    log_peaks: np.ndarray
    df: float

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, roots: np.ndarray, df: float) -> "Mixture":
        """From weights in any proportion."""
        half = means.shape[1] / 2
        if df == inf:
            constant = -half * log(2 * pi)
        else:
            constant = lgamma(df / 2 + half) - lgamma(df / 2) - half * log(df * pi)
        weights = weights / weights.sum()
        means, roots = np.ascontiguousarray(means, float), np.ascontiguousarray(roots, float)
        log_peaks = np.log(weights) + constant - np.linalg.slogdet(roots)[1]
        return cls(weights, means, roots, np.linalg.inv(roots), log_peaks, df)

    @classmethod
    def single(cls, mean: np.ndarray, root: np.ndarray, df: float) -> "Mixture":
        return cls.of(np.ones(1), mean[None], root[None], df)

    @classmethod
    def around(cls, mean: np.ndarray, scale: np.ndarray, df: float) -> "Mixture":
        """One t with this scale matrix, which is (df − 2)/df times its covariance."""
        return cls.single(mean, np.linalg.cholesky(scale).T, df)

    @classmethod
    def fit(
        cls, points: np.ndarray, weights: np.ndarray, df: float, components: int = 1
    ) -> "Mixture":
        """By weighted EM, which gives the same answer each time."""
        points, weights = np.asfortranarray(points), weights / weights.sum()
        mean = weights @ points
        scale = (weights * (points - mean).T) @ (points - mean)
        # The ridge keeps it positive definite when the points lie in a plane.
        scale += np.diag(1e-9 * np.diag(scale) + 1e-100)
        mixture = cls.around(mean, scale, df)
        if components > 1:
            chosen, spread = _seeds((points - mean) @ mixture.inverses[0], weights, components)
            roots = np.tile(spread * mixture.roots, (components, 1, 1))
            mixture = cls.of(np.ones(components), points[chosen], roots, df)
        for _ in range(_STEPS_FOR_SEVERAL if components > 1 else _STEPS_FOR_ONE):
            mixture, _ = mixture.em_step(points, weights)
        return mixture

    def em_step(self, points: np.ndarray, weights: np.ndarray) -> tuple["Mixture", np.ndarray]:
        """The next mixture, and the share of component j's points that k explains, as [j, k].

        This is EM for t mixtures, with each scatter divided by the sum of its points' precisions
        (Kent, Tyler and Vardi 1994), which converges sooner. A component's present shape counts
        as two effective points a dimension, which keeps it from collapsing.
        """
        size, df = points.shape[1], self.df
        z = self.inverses.mT @ (np.ascontiguousarray(points.T) - self.means[:, :, None])
        squares = np.einsum("kin,kin->kn", z, z)
        precisions = 1 / (1 + squares / df)
        falloff = squares / 2 if df == inf else -(df + size) / 2 * np.log(precisions)
        shares = self.log_peaks[:, None] - falloff
        shares = np.exp(np.maximum(shares - shares.max(axis=0), -100))
        shares /= shares.sum(axis=0)
        mass = shares @ weights
        overlap = (shares * weights) @ shares.T / mass[:, None]
        pulls = shares * weights * precisions
        pulls /= pulls.sum(axis=1, keepdims=True)
        ess = 1 / np.einsum("kn,kn->k", pulls, pulls)
        pulls *= (ess / (ess + 2 * size))[:, None]
        shift = z @ pulls[:, :, None]
        scatter = (z * pulls[:, None]) @ z.mT
        # Far points make the scatter so large that rounding would leave it indefinite.
        ridge = 2 * size / (ess + 2 * size) + 1e-12 * np.einsum("kii->k", scatter)
        scatter += ridge[:, None, None] * np.eye(size) - shift * shift.mT
        means = self.means + (shift.mT @ self.roots)[:, 0]
        roots = np.linalg.cholesky(scatter).mT @ self.roots
        return Mixture.of(np.maximum(mass / mass.sum(), 1e-9), means, roots, df), overlap

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """With this `share` given to the components of another, which take this one's df."""
        weights = np.append((1 - share) * self.weights, share * other.weights)
        means, roots = np.vstack([self.means, other.means]), np.vstack([self.roots, other.roots])
        return Mixture.of(weights, means, roots, self.df)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent points, and the log density of each."""
        stream = Stream(np.random.SeedSequence(int(rng.integers(2**63))))
        return self.compiled().sample(stream, count)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Of each row, with every constant."""
        return self.compiled().evaluate(np.ascontiguousarray(points, float))

    def compiled(self, chains: int = 1) -> Student:
        student = Student(self.means.shape[1], chains)
        student.reshape(self)
        return student


def _seeds(z: np.ndarray, weights: np.ndarray, count: int) -> tuple[list[int], float]:
    """Rows spread out by k-means++ (Arthur and Vassilvitskii 2007), and the sd about them."""
    chosen, nearest = [], np.ones(len(z))
    for u in np.random.default_rng(0).random(count):
        running = (weights * nearest).cumsum()
        chosen.append(int(running.searchsorted(u * running[-1])))
        squares = np.square(z - z[chosen[-1]]).sum(axis=1)
        nearest = np.minimum(nearest, squares) if len(chosen) > 1 else squares
    return chosen, np.sqrt(max(weights @ nearest / z.shape[1], 1e-6))


def independence_scan(
    log_weights: np.ndarray, uniforms: np.ndarray, current: float = -inf
) -> np.ndarray:
    """The index of the proposal that an independence Metropolis chain holds after each one.

    A log weight is the target's log density less the proposal's, and `current` is that of the
    state in which the chain starts. The index is −1 until it moves. NaN and −∞ are rejected.
    """
    return _steps.scan(np.ascontiguousarray(log_weights, float), np.log1p(-uniforms), current)
