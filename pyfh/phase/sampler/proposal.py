"""Fit a t mixture to a posterior by adaptive importance sampling."""

from collections.abc import Callable

import numpy as np

from pyfh.errors import InputError
from pyfh.mcmc.mixture import Mixture, normalised
from pyfh.phase._arrays import Floats

LogDensity = Callable[[Floats], Floats]

_DF = 20
# The weight that is shared by a copy twice as wide, and one that spans the outer priors.
_GUARD = 0.06
_LADDER = np.geomspace(0.004, 4, 10)
_MOST_ROUNDS, _MOST_COMPONENTS = 40, 9
# Effective draws for each draw. Thinning a fair mixture's chains costs less than improving it.
_GOOD, _FAIR = 0.45, 0.25


def guarded(mixture: Mixture, outer: list[int]) -> Mixture:
    """With components that keep trying what this one may have missed."""
    weights, mean = mixture.weights, mixture.weights @ mixture.means
    apart = mixture.means - mean
    whole = np.tensordot(weights, mixture.roots.mT @ mixture.roots, 1) + (weights * apart.T) @ apart
    centre, spanning = mean.copy(), 1.5 * whole
    centre[outer] = spanning[outer] = spanning[:, outer] = 0
    spanning[outer, outer] = 1
    roots = np.linalg.cholesky([4 * whole, spanning]).mT
    return mixture.joined(Mixture.of(np.ones(2), np.array([mean, centre]), roots, _DF), _GUARD)


def effective_size(log_weights: Floats) -> float:
    return 1 / float(np.sum(normalised(log_weights) ** 2))


def first_guess(
    density: LogDensity, mean: Floats, covariance: Floats, unscaled: range, rng: np.random.Generator
) -> Mixture:
    """Improve an outline with the spread along each `unscaled` coordinate, and each pair."""
    if not unscaled:
        return Mixture.around(mean, covariance, _DF)
    near = Mixture.around(mean, covariance / 4, _DF).draw(16, rng)[0]
    near[:, unscaled] = mean[unscaled]
    centre, axes = near[density(near).argmax()], np.eye(len(mean))[unscaled]
    steps = np.r_[-_LADDER[::-1], _LADDER]
    heights = density(centre + np.kron(axes, steps[:, None])).reshape(len(axes), -1)
    if not np.isfinite(heights).all():
        return Mixture.around(mean, covariance, _DF)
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
    return Mixture.around(mean + shifts @ axes, covariance, _DF)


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
        points, log_proposal = guarded(mixture, outer).draw(count, rng)
        log_weights = density(points) - log_proposal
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
        mixture = Mixture.fit(points, weights, _DF, min(components, 1 + int(effective / needed)))
        if done:
            break
    if not efficiency:
        raise InputError("The priors leave next to no admissible parameters. Widen them.")
    return mixture, efficiency
