"""Mixtures of t densities, fitted to weighted points, which propose the parameters."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from pyfh.posterior import Array

_DF = 7.0
_MOST = 6


class Mixture(NamedTuple):
    """Component k is ``means[k] + roots[k]·t``."""

    shares: Array
    means: Array
    roots: np.ndarray

    @classmethod
    def single(cls, mean: Array, covariance: Array) -> "Mixture":
        return cls(np.ones(1), mean[None], np.linalg.cholesky(covariance)[None])

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """With this ``share`` of the other."""
        return Mixture(
            np.append((1 - share) * self.shares, share * other.shares),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.roots, other.roots]),
        )

    def _place(self, component: np.ndarray, normals: Array, chi2: np.ndarray) -> Array:
        t = normals * np.sqrt(_DF / chi2)[:, None]
        return self.means[component] + np.einsum("nij,nj->ni", self.roots[component], t)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        component = self.shares.cumsum()[:-1].searchsorted(rng.random(count))
        normals = rng.standard_normal((count, self.means.shape[1]))
        return self._place(component, normals, rng.chisquare(_DF, count))

    def spread_evenly(self, count: int) -> tuple[Array, Array]:
        """About this many points of Halton's sequence, and the log of their density."""
        counts, size = np.ceil(self.shares * count).astype(int), self.means.shape[1] + 1
        uniform = _halton(counts.sum(), size)
        component = np.repeat(np.arange(len(counts)), counts)
        points = self._place(
            component, ndtri(uniform[:, :-1]), 2 * gammaincinv(_DF / 2, uniform[:, -1])
        )
        return points, self._replace(shares=counts / counts.sum()).log_density(points)

    def _terms(self, points: Array) -> tuple[Array, Array]:
        """Each component's log density, and squared distance, as (component, point)."""
        z = np.linalg.inv(self.roots) @ (points.T - self.means[:, :, None])
        squares = np.einsum("kin,kin->kn", z, z)
        peaks = np.log(self.shares) - np.log(np.einsum("kii->ki", self.roots)).sum(axis=1)
        return peaks[:, None] - (_DF + points.shape[1]) / 2 * np.log1p(squares / _DF), squares

    def log_density(self, points: Array) -> Array:
        """Up to a constant that all mixtures share."""
        terms = self._terms(points)[0]
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))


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


def covariance_of(points: Array, weights: Array) -> Array:
    """Kept positive definite. The weights add up to 1."""
    centred = points - weights @ points
    return centred.T * weights @ centred + 1e-12 * np.eye(points.shape[1])


def fit_mixture(points: Array, weights: Array, worth: float, rng: np.random.Generator) -> Mixture:
    """By EM, with as many components as points that are ``worth`` this many draws can tell."""
    used = weights > 1e-4 * weights.mean()
    points, weights, size = points[used], weights[used] / weights[used].sum(), points.shape[1]
    whole = covariance_of(points, weights)
    count = int(np.clip(worth / (8 * size * (size + 3)), 1, _MOST))
    roots = np.tile(np.linalg.cholesky(whole), (count, 1, 1))
    means = points[rng.choice(len(points), count, p=weights)]
    mixture = Mixture(np.full(count, 1 / count), means, roots)
    for _ in range(12):
        terms, squares = mixture._terms(points)
        held = np.exp(terms - terms.max(axis=0))
        held *= weights / held.sum(axis=0)
        shares, pulls = held.sum(axis=1), held * (_DF + size) / (_DF + squares) + 1e-300
        means = pulls @ points / pulls.sum(axis=1, keepdims=True)
        gaps = points.T - means[:, :, None]
        # A few draws' worth of the whole covariance keeps a component from closing on one point.
        scatter = (gaps * pulls[:, None]) @ gaps.swapaxes(1, 2) + whole * (size / worth)
        roots = np.linalg.cholesky(scatter / (shares + size / worth)[:, None, None])
        mixture = Mixture((shares + 0.02) / (1 + 0.02 * count), means, roots)
    return mixture
