"""Small models written forwards, from prior to data, sharing nothing with pyfh.

A model is a set of words. Simulating from it calibrates a sampler, and weighting many simulations
by their likelihood gives its posterior by brute force.
"""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

N = 7
X1 = np.array([-1.2, -0.7, -0.3, 0.1, 0.4, 0.9, 1.3])
X1_SE = np.array([0.5, 0.3, 0.6, 0.0, 0.4, 0.7, 0.5])
SCALE = np.array([1.0, 1.3, 0.8, 1.0, 1.2, 0.7, 1.0])
SE = np.array([0.9, 1.4, 0.7, 1.1, np.nan, 1.0, 1.6])
SAMPLED = ~np.isnan(SE)
DISTRICTS = np.array([0, 0, 1, 1, 1, 2, 2])
WEIGHTS = np.array([1.0, 2.0, 0.5, 1.0, 1.5, 0.0, 2.5])
HALVES = np.array([0, 1, 0, 0, 1, 0, 1])
# On the model's scale.
LOWER = np.array([-0.6, -np.inf, 0.3, -0.2, 0.0, -np.inf, -np.inf])
UPPER = np.array([np.inf, 0.8, 1.4, np.inf, np.inf, np.inf, np.inf])
BETA_MEAN, BETA_SD = np.array([0.0, 0.4]), np.array([0.6, 0.5])
SIZE = np.array([3, 1, 5, 2, 0, 4, 6])
EXPOSURE = np.array([1.0, 0.5, 2.0, 1.5, 1.0, 0.7, 1.2])
TOTAL_SE = 0.8
SOFTNESS = 0.3


def bounds(words):
    """With "single" no area has two bounds; with "floors" each has a floor, and only that."""
    if "floors" in words:
        return np.where(np.isfinite(LOWER), LOWER, -0.4), np.full(N, np.inf)
    return LOWER, np.where(np.isfinite(LOWER) & ("single" in words), np.inf, UPPER)


def link(words, x):
    """Under "bounds", the value on the model's scale that a normal predictor gives."""
    low, high = bounds(words) if "bounds" in words else (-np.inf, np.inf)
    pushes = np.logaddexp(0, (low - x) / SOFTNESS) - np.logaddexp(0, (x - high) / SOFTNESS)
    return np.clip(x + SOFTNESS * pushes, low, high)


def predictor(words, eta):
    """Its inverse; NaN beyond the bounds."""
    low, high = bounds(words) if "bounds" in words else (-np.inf, np.inf)
    with np.errstate(all="ignore"):
        ratio = np.expm1((low - eta) / SOFTNESS) / np.expm1((eta - high) / SOFTNESS)
        return eta + SOFTNESS * np.log(ratio)


def to_user(words, eta):
    if words & {"log", "poisson"}:
        return np.exp(eta) * (EXPOSURE if "poisson" in words else 1)
    return special.expit(eta) if words & {"logit", "binomial"} else eta


def to_model(words, theta):
    with np.errstate(all="ignore"):
        if words & {"log", "poisson"}:
            return np.log(theta / (EXPOSURE if "poisson" in words else 1))
        return special.logit(theta) if words & {"logit", "binomial"} else theta


def summing(words):
    """A row of weights for each total."""
    return WEIGHTS * (np.arange(2)[:, None] == HALVES) if "halves" in words else WEIGHTS[None]


def true_covariate(count, rng):
    """The mean and variance of each true x₁ given the observed ones, by a grid."""
    variance = np.exp(np.linspace(-12, 10, 2000))
    weight = 1 / (X1_SE**2 + variance[:, None])
    centre = weight @ X1 / weight.sum(axis=1)
    log_p = np.log(variance) - 2 * np.log(X1.var(ddof=1) + variance)
    log_p += 0.5 * (np.log(weight) - weight * (X1 - centre[:, None]) ** 2).sum(axis=1)
    k = rng.choice(2000, count, p=special.softmax(log_p - 0.5 * np.log(weight.sum(axis=1))))
    mean = rng.normal(centre[k], weight.sum(axis=1)[k] ** -0.5)[:, None]
    trust = variance[k, None] * weight[k]
    return trust * X1 + (1 - trust) * mean, trust * X1_SE**2


def from_prior(words, count, rng):
    """Parameters, as pyfh's summary orders them and with variances in logs, and θ's prior."""
    beta, delta2 = rng.normal(BETA_MEAN, BETA_SD, (count, 2)), 1 / rng.gamma(3, size=(count, 1))
    parameters, spread, x = [beta, np.log(delta2)], delta2 * SCALE**2, X1
    mean = np.zeros((count, N))
    if "nested" in words:
        tau2 = 0.5 / rng.gamma(3, size=(count, 1))
        mean += rng.normal(0, np.sqrt(tau2), (count, 3))[:, DISTRICTS]
        parameters.append(np.log(tau2))
    if words & {"t", "t3"}:
        df = 3 if "t3" in words else 2 + rng.gamma(2, 10, (count, 1))
        spread = spread / rng.gamma(df / 2, 2 / df, (count, N))
        parameters += [np.log(df)] if "t" in words else []
    if "noisy" in words:
        x, doubt = true_covariate(count, rng)
        spread = spread + beta[:, 1:] ** 2 * doubt
    mean, sd = mean + beta[:, :1] + beta[:, 1:] * x, np.sqrt(spread)
    eta = link(words, rng.normal(mean, sd))
    return SimpleNamespace(parameters=np.hstack(parameters), eta=eta, mean=mean, sd=sd)


def allowed(words, eta):
    """Under restrict="posterior", failing the bounds throws the parameters away too."""
    low, high = bounds(words)
    return ((eta >= low) & (eta <= high)).all(axis=1) | (not words & {"bounds", "conditioned"})


def survey(words, eta, rng):
    """Direct estimates on the user's scale."""
    if "binomial" in words:
        y = rng.binomial(SIZE, to_user(words, eta)) / np.maximum(SIZE, 1)
    elif "poisson" in words:
        y = rng.poisson(to_user(words, eta))
    else:
        y = to_user(
            words, eta + SE * (rng.standard_t(4, N) if "df" in words else rng.normal(size=N))
        )
    return np.where(SAMPLED, y, np.nan)


def log_likelihoods(words, y, eta):
    """Of each sampled area; a Gaussian one is on the model's scale."""
    with np.errstate(all="ignore"):
        theta, errors = to_user(words, eta), stats.t(4) if "df" in words else stats.norm
        if "binomial" in words:
            return stats.binom.logpmf(np.round(y * SIZE), SIZE, theta)[:, SAMPLED]
        if "poisson" in words:
            return stats.poisson.logpmf(y, theta)[:, SAMPLED]
        return (errors.logpdf((to_model(words, y) - eta) / SE) - np.log(SE))[:, SAMPLED]


def weighted_prior(words, amounts, count, rng):
    """Rows of parameters and θ on the model's scale, and their log weights given the totals."""
    prior, rows = from_prior(words, count, rng), summing(words)
    theta, log_weights = to_user(words, prior.eta), np.zeros(len(prior.eta))
    if "max" in words:
        log_weights[(theta @ rows.T > amounts).any(axis=1)] = -np.inf
    if "soft" in words:
        log_weights += stats.norm.logpdf(amounts, theta @ rows.T, TOTAL_SE).sum(axis=1)
    for row, amount in zip(rows, amounts, strict=True) if "total" in words else ():
        # The heaviest area takes what is left, at the price of its density there.
        i = row.argmax()
        theta[:, i] += (amount - theta @ row) / row[i]
        eta = to_model(words, theta)
        x, nudged = (predictor(words, to_model(words, theta + k))[:, i] for k in (0, 1e-9))
        inside = np.isfinite(x + nudged)
        prior.eta[:, i], x = np.where(inside, [eta[:, i], x], 0)
        density = stats.norm.logpdf(x, prior.mean[:, i], prior.sd[:, i])
        log_weights += np.where(inside, density + np.log(np.where(inside, nudged - x, 1)), -np.inf)
    possible = (log_weights > -np.inf) & allowed(words, prior.eta)
    return np.hstack([prior.parameters, prior.eta])[possible], log_weights[possible]
