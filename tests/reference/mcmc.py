"""Metropolis-Hastings in plain NumPy, for many one-dimensional chains at once."""

import numpy as np


def acceptance_rate(log_density, exact_draws, propose, log_q, rng):
    """The mean chance of accepting one move from each exact draw; log_q is of (new, old)."""
    old = exact_draws
    new = propose(rng, old)
    log_ratio = log_density(new) + log_q(old, new) - log_density(old) - log_q(new, old)
    return np.exp(np.minimum(log_ratio, 0)).mean()
