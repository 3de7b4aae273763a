"""A mixture of multivariate t distributions, fitted to a posterior by importance sampling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi
from typing import Self

import numpy as np

from pyfh.errors import InputError
from pyfh.phase._arrays import Floats

LogDensity = Callable[[Floats], Floats]

_FREEDOM = 20
# The weights of a copy that is twice as wide, and of one that spans the outer priors.
_WIDE, _SPANNING = 0.03, 0.03
_LADDER = np.geomspace(0.004, 4, 10)
_MOST_ROUNDS, _MOST_COMPONENTS = 40, 9
# Effective draws for each draw. Thinning a fair mixture's chains costs less than improving it.
_GOOD, _FAIR = 0.45, 0.25


@dataclass(frozen=True)
class Mixture:
    weights: Floats
    means: Floats
    covariances: Floats

    @cached_property
    def _roots(self) -> Floats:
        return np.linalg.cholesky(self.covariances).astype(float)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        points = rng.standard_normal((count, self.means.shape[1]))
        points /= np.sqrt(rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        stops = rng.multinomial(count, self.weights).cumsum()
        for own, mean, root in zip(
            np.split(points, stops[:-1]), self.means, self._roots, strict=True
        ):
            own[:] = mean + own @ root.T
        return points.take(rng.permutation(count), axis=0)

    def parts(self, points: Floats) -> Floats:
        """The log of each component's weight times its density, as (component, point)."""
        size = points.shape[1]
        roots, inverses = self._roots, np.linalg.inv(self._roots)
        z = inverses @ points.T
        z -= inverses @ self.means[..., None]
        constant = (
            lgamma((_FREEDOM + size) / 2) - lgamma(_FREEDOM / 2) - size / 2 * log(_FREEDOM * pi)
        )
        heights = np.log(self.weights) - np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1) + constant
        squares = np.einsum("kdn,kdn->kn", z, z)
        return heights[:, None] - (_FREEDOM + size) / 2 * np.log(1 + squares / _FREEDOM)

    def log_density(self, points: Floats) -> Floats:
        parts = self.parts(points)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))

    @classmethod
    def single(cls, mean: Floats, covariance: Floats) -> Self:
        return cls(np.ones(1), mean[None], covariance[None])

    def guarded(self, outer: list[int]) -> "Mixture":
        """With components that keep trying what this one may have missed."""
        mean = self.weights @ self.means
        apart = self.means - mean
        whole = np.tensordot(self.weights, self.covariances, 1) + (self.weights * apart.T) @ apart
        centre, spanning = mean.copy(), 1.5 * whole
        centre[outer] = spanning[outer] = spanning[:, outer] = 0
        spanning[outer, outer] = 1
        return Mixture(
            np.r_[(1 - _WIDE - _SPANNING) * self.weights, _WIDE, _SPANNING],
            np.vstack([self.means, mean, centre]),
            np.concatenate([self.covariances, [4 * whole, spanning]]),
        )


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: Floats) -> float:
    return 1 / float(np.sum(normalised(log_weights) ** 2))


def _fit(points: Floats, weights: Floats, components: int, rng: np.random.Generator) -> Mixture:
    """By weighted expectation-maximisation, with each covariance drawn towards the whole's."""
    size, effective = points.shape[1], 1 / (weights @ weights)
    mean = weights @ points
    whole = (weights * (points - mean).T) @ (points - mean)
    whole += np.diag(1e-9 * np.diag(whole) + 1e-24)
    if components == 1:
        return Mixture.single(mean, whole)
    means = points[rng.choice(len(points), components, p=weights)]
    mixture = Mixture(
        np.full(components, 1 / components), means, np.array([whole / 2] * components)
    )
    for _ in range(12):
        parts = mixture.parts(points)
        shares = np.exp(parts - parts.max(axis=0))
        shares *= weights / shares.sum(axis=0)
        mass = shares.sum(axis=1) + 1e-12
        means = shares @ points / mass[:, None]
        apart = points.T - means[..., None]
        squares = (shares[:, None] * apart) @ apart.transpose(0, 2, 1)
        pull = (size + 2) / effective
        covariances = (squares + pull * whole / 2) / (mass + pull)[:, None, None]
        mixture = Mixture((mass + 0.01) / (mass + 0.01).sum(), means, covariances)
    return mixture


def first_guess(
    density: LogDensity, mean: Floats, covariance: Floats, unscaled: range, rng: np.random.Generator
) -> Mixture:
    """Improve an outline with the spread along each `unscaled` coordinate, and each pair."""
    if not unscaled:
        return Mixture.single(mean, covariance)
    near = Mixture.single(mean, covariance / 4).sample(16, rng)
    near[:, unscaled] = mean[unscaled]
    centre, axes = near[density(near).argmax()], np.eye(len(mean))[unscaled]
    steps = np.r_[-_LADDER[::-1], _LADDER]
    heights = density(centre + np.kron(axes, steps[:, None])).reshape(len(axes), -1)
    if not np.isfinite(heights).all():
        return Mixture.single(mean, covariance)
    weights = np.array([normalised(line + np.log(np.gradient(steps))) for line in heights])
    shifts = weights @ steps
    sds = np.sqrt(weights @ steps**2 - shifts**2 + _LADDER[0] ** 2)

    # Second differences across the corners of each pair give their partial correlation.
    first, second = np.triu_indices(len(axes), 1)
    one, other = (axes * sds[:, None])[[first, second]]
    corners = np.vstack([one + other, -one - other, one - other, other - one])
    across = np.nan_to_num(density(centre + corners), neginf=0).reshape(4, -1)
    precision = np.eye(len(axes))
    precision[second, first] = np.array([-1, -1, 1, 1]) @ across / 4
    values, vectors = np.linalg.eigh(precision)
    roots = sds[:, None] * vectors / np.sqrt(np.clip(values, 0.1, 4))
    covariance = covariance.copy()
    covariance[np.ix_(unscaled, unscaled)] = roots @ roots.T
    return Mixture.single(mean + shifts @ axes, covariance)


def adapt(
    density: LogDensity, mixture: Mixture, outer: list[int], effort: int, rng: np.random.Generator
) -> tuple[Mixture, float]:
    """Refit a mixture to its own weighted draws until it is good, or stops improving.

    Also returns the last draws' effective size as a share of those that were admissible.
    """
    size = mixture.means.shape[1]
    needed, components, efficiency, rounds = 10 + 6 * size, len(mixture.weights), 0.0, 0
    count = effort * (500 + 50 * size)
    for _ in range(_MOST_ROUNDS):
        proposal = mixture.guarded(outer)
        points = proposal.sample(count, rng)
        log_weights = density(points) - proposal.log_density(points)
        inside = np.isfinite(log_weights)
        points, log_weights = points[inside], log_weights[inside]
        if len(points) < 2 * needed:
            if count > 200_000:
                break
            count *= 4
            continue
        effective = effective_size(log_weights)
        before, efficiency = efficiency, effective / len(points)
        # Weights that rest on a few points are flattened, so that the mixture moves by steps.
        power = 1.0
        while effective_size(power * log_weights) < needed:
            power *= 0.7
        rounds += 1
        stalled = rounds > 1 and efficiency < 1.4 * before and (power == 1 or rounds > 6)
        done = efficiency > _GOOD or (
            stalled and power == 1 and (efficiency > _FAIR or components == _MOST_COMPONENTS)
        )
        if stalled and not done:
            components, count = min(3 * components, _MOST_COMPONENTS), min(2 * count, 16_000)
        weights = normalised(power * log_weights)
        mixture = _fit(points, weights, min(components, 1 + int(effective / needed)), rng)
        if done:
            break
    if not efficiency:
        raise InputError("The priors leave next to no admissible parameters. Widen them.")
    return mixture, efficiency
