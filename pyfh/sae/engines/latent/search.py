"""The highest point of a smooth function of a few parameters, by Newton's method on differences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyfh.errors import SamplingError
from pyfh.posterior import Array
from pyfh.sae.engines.latent.prior import Prior
from pyfh.sae.engines.latent.system import System

#: Takes rows of points, since four of them cost no more than one.
Function = Callable[[Array], Array]

_STEP = 1e-3
_LENGTHS = np.array([2, 1, 0.5, 0.15])


class Peak(NamedTuple):
    point: Array
    height: float
    # Minus the Hessian, made positive definite.
    curvature: Array


def starts(function: Function, prior: Prior) -> Array:
    """A few points to climb from, the highest first."""
    variances = np.array([parameter.range[1] == np.inf for parameter in prior.parameters])
    odd = np.cumsum(variances) % 2
    shifts = [0 * odd, -3 * variances, np.where(variances, -3 * odd, 0.7)]
    points = prior.start + np.array([*shifts, np.where(variances, -3 * (1 - odd), -0.5)])
    points = np.clip(points, *prior.limits)
    return points[np.argsort(-function(points))]


def summit(system: System, tolerance: float) -> Peak:
    """The peak of the parameters' posterior."""
    start = starts(system.log_posterior, system.prior)[0]
    return climb(system.log_posterior, start, system.prior.limits, tolerance)


def climb(function: Function, point: Array, limits: Array, tolerance: float) -> Peak:
    """It stops where a step would gain less than ``tolerance``."""
    size, low, high = len(point), limits[0] + 2 * _STEP, limits[1] - 2 * _STEP
    point = np.clip(point, low, high)
    axes, (first, second) = _STEP * np.eye(size), np.triu_indices(size, 1)
    stencil = np.vstack([np.zeros(size), axes, -axes, axes[first] + axes[second]])
    for _ in range(100):
        (height,), up, down, both = np.split(function(point + stencil), [1, 1 + size, 1 + 2 * size])
        if not np.isfinite([height, *up, *down, *both]).all():
            raise SamplingError(
                "The likelihood cannot be computed to any precision here. Check for estimates or "
                "standard errors that are in other units than the rest."
            )
        slope, curvature = (up - down) / (2 * _STEP), np.diag(2 * height - up - down)
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - both - height
        values, vectors = np.linalg.eigh(curvature / _STEP**2)
        curvature = vectors * np.maximum(np.abs(values), 1e-5) @ vectors.T
        free = ~np.where(slope > 0, point >= high, point <= low)
        along = np.linalg.eigh(curvature[np.ix_(free, free)])
        lengths = (slope[free] @ along.eigenvectors) / along.eigenvalues
        step = np.zeros(size)
        step[free] = along.eigenvectors @ np.clip(lengths, -1.5, 1.5)
        if slope @ step < 2 * tolerance:
            return Peak(
                np.clip(point + step * (abs(step).max() < 0.1), low, high), height, curvature
            )
        for scale in (1, 0.03):
            tried = np.clip(point + scale * _LENGTHS[:, None] * step, low, high)
            heights = function(tried)
            if heights.max() > height:
                break
        else:
            break
        point = tried[heights.argmax()]
    return Peak(point, height, curvature)
