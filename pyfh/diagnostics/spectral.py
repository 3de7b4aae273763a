"""Diagnostics from the spectral density at zero, equal to those of R's ``coda``.

That density, S, comes from the autoregression whose order has the smallest AIC, and S/n estimates
the variance of the mean of n draws.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from pyfh.diagnostics import _loops
from pyfh.diagnostics._blocks import Floats, as_draws, by_quantity, standardise

# Any two draws lie on a line, which counts as no information.
_LEAST = 3

_erfc = np.vectorize(math.erfc, otypes=[float])


def ess_spectral(x: ArrayLike) -> Floats:
    """Effective sample size as n·variance/S, summed over the chains."""

    def size(block: Floats) -> Floats:
        standardise(block)
        length = block.shape[2]
        _, variance, density = _loops.spectrum(block, 0, length)
        ratio = np.divide(variance, density, out=np.zeros_like(density), where=density > 0)
        return length * ratio.sum(axis=1)

    return by_quantity(size, x, _LEAST)


def geweke(x: ArrayLike) -> Floats:
    """Geweke's (1992) z for each chain, shaped (chain, ...).

    It compares the first tenth with the last half: z = (mean₁ − mean₂)/√(S₁/n₁ + S₂/n₂).
    """

    def z(block: Floats) -> Floats:
        quantities, chains, length = block.shape
        first = math.ceil(1 + 0.1 * (length - 1))
        last = math.floor(length - 0.5 * (length - 1)) - 1
        # Each chain stands alone: one that is stuck or not finite gives NaN, and hides no other.
        block = block.reshape(-1, 1, length)
        with np.errstate(all="ignore"):
            standardise(block)
            early, _, early_density = _loops.spectrum(block, 0, first)
            late, _, late_density = _loops.spectrum(block, last, length)
            error = np.sqrt(early_density / first + late_density / (length - last))
            return ((early - late) / error).reshape(quantities, chains).T

    draws = as_draws(x)
    return by_quantity(z, draws, _LEAST, shape=(len(draws),), screened=False)


def geweke_p(x: ArrayLike) -> Floats:
    """The smallest two-sided p-value of the chains' ``geweke`` z, Bonferroni-adjusted."""
    z = geweke(x)
    p = _erfc(np.abs(z).max(axis=0) / math.sqrt(2))
    return np.minimum(len(z) * p, 1.0)
