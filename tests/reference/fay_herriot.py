"""Fay-Herriot posteriors by dense linear algebra and brute force, sharing nothing with pyfh."""

from itertools import product

import numpy as np
from scipy import stats

FLAT_SD = lambda v: -0.5 * np.log(v)  # noqa: E731


def plain(y, X, se, log_prior=FLAT_SD, b=1.0, beta_prior=None):
    """Means and sds of (β, δ², θ), by a fine grid over log δ²."""
    sampled, b = ~np.isnan(y), np.broadcast_to(b, y.shape)
    P, m = beta_prior or (np.zeros((X.shape[1],) * 2), np.zeros(X.shape[1]))
    rows = []
    for delta2 in np.exp(np.arange(-45, 25, 0.05)) * np.nanvar(y / b):
        v = np.where(sampled, se**2 + delta2 * b**2, np.inf)
        known = np.nan_to_num(y)
        Q = np.linalg.inv(X.T / v @ X + P)
        beta = Q @ (X.T @ (known / v) + P @ m)
        r = known - X @ beta
        log_p = log_prior(delta2) + np.log(delta2) + 0.5 * np.linalg.slogdet(Q)[1]
        log_p -= 0.5 * (np.log(v[sampled]).sum() + r @ (r / v) + (beta - m) @ P @ (beta - m))
        keep = delta2 * b**2 / v
        variance = (1 - keep) * delta2 * b**2 + (1 - keep) ** 2 * np.sum(X @ Q * X, axis=1)
        rows.append([log_p, *beta, delta2, *(X @ beta + keep * r), *np.diag(Q), 0, *variance])
    rows = np.array(rows)
    weights = np.exp(rows[:, 0] - rows[:, 0].max())
    weights /= weights.sum()
    means, variances = np.split(rows[:, 1:], 2, axis=1)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def brute_force(
    y, X, se, *, draws, log_prior=FLAT_SD, b=1.0, districts=None, tau_log_prior=FLAT_SD,
    beta_prior=None, df=None, equal=None, inside=None, seed=0,
):  # fmt: skip
    """Weighted independent draws of (β, log δ², [log τ²], θ).

    Given the variances, which lie on a grid, everything is jointly normal, also under the linear
    equalities `equal` = (A, a). Draws for which `inside(θ)` is false are thrown away. With `df`,
    draws under wider normal errors are weighted to Student's.
    """
    rng, (n, p) = np.random.default_rng(seed), X.shape
    Z = X if districts is None else np.hstack([X, np.eye(districts.max() + 1)[districts]])
    k = Z.shape[1]
    width = se if df is None else 2 * se
    precision, known = np.nan_to_num(1 / width**2), np.nan_to_num(y)
    residual = np.hstack([-Z, np.eye(n)]) / np.broadcast_to(b, n)[:, None]
    fixed, pull = (
        np.diag(np.append(np.zeros(k), precision)),
        np.append(np.zeros(k), precision * known),
    )
    if beta_prior:
        fixed[:p, :p], pull[:p] = beta_prior[0], beta_prior[0] @ beta_prior[1]
    on_u = np.diag((np.arange(k + n) >= p) & (np.arange(k + n) < k)) * 1.0

    axis = np.arange(-17, 13, 0.5) + np.log(np.nanmedian(se**2))
    grid = np.array(list(product(axis, repeat=1 if districts is None else 2)))
    delta2, tau2 = np.exp(grid[:, 0]), np.exp(grid[:, -1])
    Q = fixed + residual.T @ residual / delta2[:, None, None] + on_u / tau2[:, None, None]
    cov = np.linalg.inv(Q)
    # Measured from the least squares fit, the quadratic forms below do not cancel.
    origin = np.linalg.lstsq(X[precision > 0], y[precision > 0])[0]
    origin = np.concatenate([origin, np.zeros(k - p), X @ origin])
    pull = pull - fixed @ origin
    mean = origin + cov @ pull
    log_p = log_prior(delta2) + (1 - n / 2) * grid[:, 0]
    log_p += 0.5 * (cov @ pull @ pull - np.linalg.slogdet(Q)[1])
    if districts is not None:
        log_p += tau_log_prior(tau2) + (1 - (k - p) / 2) * grid[:, 1]
    if equal:
        A = np.hstack([np.zeros((len(equal[0]), k)), equal[0]])
        spread, gap = np.linalg.inv(A @ cov @ A.T), equal[1] - mean @ A.T
        log_p += 0.5 * (np.linalg.slogdet(spread)[1] - np.einsum("gi,gij,gj->g", gap, spread, gap))
        gain = cov @ A.T @ spread

    chances = np.exp(log_p - log_p.max())
    out = []
    for g, count in enumerate(rng.multinomial(draws, chances / chances.sum())):
        if count:
            noise = rng.normal(size=(k + n, count))
            z = mean[g] + np.linalg.solve(np.linalg.cholesky(Q[g]).T, noise).T
            if equal:
                z += (equal[1] - z @ A.T) @ gain[g].T
            z = z[inside(z[:, k:])] if inside else z
            out.append(np.hstack([z[:, :p], np.tile(grid[g], (len(z), 1)), z[:, k:]]))
    out = np.vstack(out)
    weights = np.ones(len(out))
    if df is not None:
        error = (y - out[:, -n:])[:, precision > 0] / se[precision > 0]
        weights = np.exp((stats.t.logpdf(error, df) + error**2 / 8).sum(axis=1))
    return out, weights / weights.sum()
