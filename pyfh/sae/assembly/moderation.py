"""Noisy variance estimates, each shrunk to a common level by as much as the table supports."""

import numpy as np

from pyfh.posterior import Array

# With fewer degrees of freedom than this, a variance estimate is mostly an accident of the one or
# two most extreme units, however much the areas' estimates seem to differ.
_TRUSTED_DF = 30.0
# Grids over the variance of the areas' true log variances, and over how much noisier than under
# normality the estimates are.
_BETWEEN = np.exp(np.linspace(-6, 3, 19))[:, None, None]
_NOISIER = np.exp(np.linspace(0, 2.5, 6))[:, None]
_MOST_AREAS = 2000
# The shares of its supposed degrees of freedom that a table may have. It gets the largest whose log
# likelihood is this near to the best, on at most so many areas.
_DF_SHARES, _NEAR_BEST, _MOST_TESTED = 2.0 ** -np.arange(9), 1.0, 400
# Chance does not give this share of so many areas one and the same sample size, above 1.
_PLANNED, _FEWEST_PLANNED = 2 / 3, 6


def fitted_values(X: Array, y: Array, weights: Array) -> Array:
    """Weighted least squares over the areas with a weight, predicting all."""
    used = weights > 0
    X, root = X / np.maximum(np.abs(X).max(axis=0), 1e-300), np.sqrt(weights[used])
    return X @ np.linalg.lstsq(X[used] * root[:, None], y[used] * root)[0]


def moderated(estimates: Array, df: Array, residuals: Array, per_unit: Array) -> Array:
    """Each area's unit variance. Areas without degrees of freedom get the common one.

    Times ``per_unit`` it is the sampling variance of the area's ``residuals`` from a regression.
    With skewed data a variance estimate rises with its own sampling error, and weighting by it
    would favour the low estimates. So that part of each is removed first.
    """
    from scipy.special import digamma, polygamma

    estimates = np.where(df > 0, estimates, 0)
    pooled = df @ estimates / df.sum()
    known = estimates > 0
    if known.sum() < 5:
        return np.full(len(df), pooled)
    half, residuals, sampling = df[known] / 2, residuals[known], pooled * per_unit[known]
    logs, noise = np.log(estimates[known] / pooled * half) - digamma(half), polygamma(1, half)

    weights = (sampling + np.median(sampling) + 1e-300) ** -1.0
    weights = (weights / weights.max()) ** 2
    total = sampling + max(np.average(residuals**2 - sampling, weights=weights), 0) + 1e-300
    design = np.column_stack([np.ones(len(half)), residuals / np.sqrt(total)])
    root = (noise + 0.5) ** -0.5
    level, slope = np.linalg.lstsq(design * root[:, None], logs * root)[0]

    some = slice(None, None, 1 + len(half) // _MOST_AREAS)
    left, spread = (logs - design @ [level, slope])[some], _BETWEEN + _NOISIER * noise[some]
    log_chances = -0.5 * (np.log(spread) + left**2 / spread).sum(axis=-1, keepdims=True)
    chances = np.exp(log_chances - log_chances.max()) * np.sqrt(_BETWEEN)
    ratio = np.exp(np.sum(chances * np.log(_NOISIER / _BETWEEN)) / chances.sum())

    trust = df[known] / (df[known] + _TRUSTED_DF) / (1 + ratio * noise)
    variances = np.ones(len(df))
    variances[known] = np.exp(trust * (logs - level - slope * design[:, 1] * sampling / total))
    return variances * pooled * df.sum() / (df @ variances)


def effective_df(ratios: Array, most: Array) -> Array:
    """The ``most`` degrees of freedom, scaled down if these variance ``ratios`` show fewer.

    The true variances are taken as log-normal, so only the χ² of an estimate from few units gives
    its logarithm a long lower tail.
    """
    from scipy.special import digamma, gammaln, logsumexp

    known = np.flatnonzero(ratios > 0)
    known = known[:: 1 + len(known) // _MOST_TESTED]
    if len(known) < 5:
        return most
    logs, z = np.log(ratios[known]), np.linspace(-3.5, 3.5, 29)[:, None]
    found = []
    for share in _DF_SHARES:
        # Beyond 30, the χ² is all but log-normal itself, and too narrow for these nodes.
        half = np.clip(share * most[known], 1, _TRUSTED_DF) / 2
        level = np.mean(logs - digamma(half) + np.log(half))
        u = logs - level - np.sqrt(_BETWEEN[::2]) * z + np.log(half)
        densities = logsumexp(half * u - np.exp(u) - gammaln(half) - z**2 / 2, axis=1)
        found.append(densities.sum(axis=1).max())
    return most * _DF_SHARES[np.argmax(found >= np.max(found) - _NEAR_BEST)]


def to_one_unit(size: Array) -> Array:
    """What turns the squared standard error of a mean into the variance of one unit.

    That is n if the design fixed the sizes. If chance did, the error was linearised, and its square
    is short by the factor (n - 1)/n.
    """
    sizes, counts = np.unique(size[size > 0], return_counts=True)
    planned = (
        counts.sum() >= _FEWEST_PLANNED and (counts * (sizes > 1)).max() >= _PLANNED * counts.sum()
    )
    return size if planned else size**2 / np.maximum(size - 1, 1)


def sampled_share(size: Array, population: Array | None) -> Array:
    """The sampling fraction that an area's standard error allows for.

    It is the area's own if it has many units, and otherwise the whole survey's.
    """
    if population is None:
        return np.zeros(len(size))
    return np.minimum((size + 5) / (population + 5 * population.sum() / size.sum()), 0.99)
