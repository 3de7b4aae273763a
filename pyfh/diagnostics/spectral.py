"""Diagnostics from the spectral density at zero, equal to those of R's ``coda``.

That density, S, comes from the autoregression whose order has the smallest AIC, and S/n estimates
the variance of the mean of n draws.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from pyfh.diagnostics import _loops
from pyfh.diagnostics._blocks import Floats, as_draws, by_quantity

# Any two draws lie on a line, which counts as no information.
_LEAST = 3

_erfc = np.frompyfunc(math.erfc, 1, 1)


def ess_spectral(x: ArrayLike) -> Floats:
    """Effective sample size as n·variance/S, summed over the chains."""
    return by_quantity(_loops.ess_spectral, x, _LEAST)


def geweke(x: ArrayLike) -> Floats:
    """Geweke's (1992) z for each chain, shaped (chain, ...).

    It compares the first tenth with the last half: z = (mean₁ − mean₂)/√(S₁/n₁ + S₂/n₂).
    """

    def z(block: Floats) -> Floats:
        length = block.shape[2]
        first = math.ceil(1 + 0.1 * (length - 1))
        last = math.floor(length - 0.5 * (length - 1)) - 1
        return _loops.geweke(block, first, last)

    draws = as_draws(x)
    return by_quantity(z, draws, _LEAST, shape=(len(draws),), screened=False)


def geweke_p(x: ArrayLike) -> Floats:
    """The smallest two-sided p-value of the chains' ``geweke`` z, Bonferroni-adjusted."""
    z = geweke(x)
    p = np.asarray(_erfc(np.abs(z).max(axis=0) / math.sqrt(2)), float)
    return np.minimum(len(z) * p, 1.0)
