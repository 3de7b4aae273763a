"""Diagnostics from the spectral density at zero, equal to those of R's ``coda``.

That density, S, comes from the autoregression whose order has the smallest AIC, and S/n estimates
the variance of the mean of n draws.
"""

from numpy.typing import ArrayLike

from pyfh.diagnostics import _loops
from pyfh.diagnostics._blocks import Floats, as_draws, by_quantity

# Any two draws lie on a line, which counts as no information.
_LEAST = 3


def ess_spectral(x: ArrayLike) -> Floats:
    """Effective sample size as n·variance/S, summed over the chains."""
    return by_quantity(_loops.ess_spectral, x, _LEAST)


def geweke(x: ArrayLike) -> Floats:
    """Geweke's (1992) z for each chain, shaped (chain, ...).

    It compares the first tenth with the last half: z = (mean₁ − mean₂)/√(S₁/n₁ + S₂/n₂).
    """
    draws = as_draws(x)
    return by_quantity(_loops.geweke, draws, _LEAST, shape=(len(draws),), screened=False)


def geweke_p(x: ArrayLike) -> Floats:
    """The smallest two-sided p-value of the chains' ``geweke`` z, Bonferroni-adjusted."""
    return by_quantity(lambda block: _loops.smallest_p(_loops.geweke(block)), x, _LEAST)
