"""A plain Markov chain for the Fay-Herriot model under the exact regularised horseshoe."""

import numpy as np


def posterior(X, y, se, unit, log_prior, iterations=4000, seed=0):
    """θ's means and sds. X has no intercept, and ``log_prior`` is of log δ²."""
    rng, seen, p = np.random.default_rng(seed), ~np.isnan(y), X.shape[1]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    level = np.nanmean(y)
    Z, z, noise = X[seen], (y[seen] - level) / unit, (se[seen] / unit) ** 2

    def variances(tau, local):
        return 1 / ((tau * local) ** -2 + 1)

    def collapsed(tau, delta2):
        """The log posterior of log τ and log δ², with β and θ integrated out."""
        covariance = Z * variances(tau, local) @ Z.T + 100 + np.diag(noise + delta2)
        fit = np.linalg.slogdet(covariance)[1] + z @ np.linalg.solve(covariance, z)
        prior = np.log(tau) - np.log1p((tau * (p - 1)) ** 2) + log_prior(delta2 * unit**2)
        return prior - fit / 2, covariance

    def of_local(local):
        v = variances(tau, local)
        return np.log(local) - np.log1p(local**2) - (np.log(v) + beta**2 / v) / 2

    local, tau, delta2, kept = np.ones(p), 1 / p, 0.3, []
    for _ in range(iterations):
        height, covariance = collapsed(tau, delta2)
        proposed = np.array([tau, delta2]) * np.exp(0.7 * rng.normal(size=2))
        other = collapsed(*proposed)
        if np.log(rng.random()) < other[0] - height:
            (tau, delta2), covariance = proposed, other[1]
        # A draw from the prior, moved by its kriged error, is one from the posterior.
        v = variances(tau, local)
        beta, intercept = rng.normal(0, np.sqrt(v)), rng.normal(0, 10)
        error = z - Z @ beta - intercept - rng.normal(0, np.sqrt(noise + delta2))
        weights = np.linalg.solve(covariance, error)
        beta, intercept = beta + v * (weights @ Z), intercept + 100 * weights.sum()
        for _ in range(2):
            proposed = local * np.exp(1.5 * rng.normal(size=p))
            accepted = np.log(rng.random(p)) < of_local(proposed) - of_local(local)
            local = np.where(accepted, proposed, local)
        mean, trust = X @ beta + intercept, np.zeros(len(y))
        trust[seen] = delta2 / (delta2 + noise)
        mean[seen] += trust[seen] * (z - mean[seen])
        kept.append([mean, delta2 * (1 - trust)])
    means, within = np.array(kept[iterations // 10 :]).transpose(1, 0, 2)
    return level + unit * means.mean(axis=0), unit * np.sqrt(
        means.var(axis=0) + within.mean(axis=0)
    )
