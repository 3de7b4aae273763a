"""Densities with known answers."""

from math import log

import numpy as np
from scipy import stats

from pyfh.diagnostics import mcse_mean


def normal(x):
    return -0.5 * x.dot(x)


def skewed(x):
    """a ~ Gamma(3), b | a ~ N(a, 1) and c | b ~ N(b/2, 1)."""
    a, b, c = x.tolist()
    return 2 * log(a) - a - (b - a) ** 2 / 2 - (c - b / 2) ** 2 / 2 if a > 0 else -np.inf


def skewed_scores(x):
    a, b, c = np.moveaxis(x, -1, 0)
    return np.dstack([stats.norm.ppf(stats.gamma(3).cdf(a)), b - a, c - b / 2])


def rosenbrock_scores(x):
    return np.dstack([(x[..., 0] - 1) / 10**0.5, (x[..., 1] - x[..., 0] ** 2) * 10**0.5])


def two_modes(x):
    """Weights 0.3 and 0.7, 20 standard deviations apart along the first axis."""
    first = np.logaddexp(log(0.3) - (x[0] + 10) ** 2 / 2, log(0.7) - (x[0] - 10) ** 2 / 2)
    return first + normal(x[1:])


def assert_mean(draws, expected, precision):
    """The mean is right within Monte Carlo error, and that error is small enough to tell."""
    error = mcse_mean(draws)
    assert np.max(error) < precision
    assert np.max(np.abs(np.mean(draws, axis=(0, 1)) - expected) / error) < 4.2


def assert_standard_normal(scores, precision=0.05):
    size = scores.shape[2]
    assert_mean(scores, 0, precision)
    rows, columns = np.triu_indices(size)
    assert_mean(scores[..., rows] * scores[..., columns], rows == columns, 2 * precision)
