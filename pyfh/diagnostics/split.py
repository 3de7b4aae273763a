"""Rank-normalised, split-chain diagnostics, equal to those of R's ``posterior``.

Source: Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16, 667-718.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from pyfh.diagnostics import _loops
from pyfh.diagnostics._blocks import Floats, by_quantity
from pyfh.diagnostics._summaries import summaries

# Half a chain needs two draws for a variance and three for an autocorrelation.
_LEAST_FOR_RHAT = 4
_LEAST_FOR_ESS = 6

_score_table = lru_cache(maxsize=4)(_loops.score_table)


def rhat(x: ArrayLike) -> Floats:
    """R-hat, which is near 1 when the chains agree; publish at 1.01 or below.

    It is √((B/W + n − 1)/n), with B and W the variances between and within the half chains of
    n draws: the larger of its values on the normal scores of x and of |x − median|.
    """
    return by_quantity(lambda block: _ranked(block, ess=False)[0], x, _LEAST_FOR_RHAT)


def ess_bulk(x: ArrayLike) -> Floats:
    """Effective sample size for the centre of the distribution; publish at 400 or above.

    It is N/(1 + 2Σρₜ) on the normal scores of the N draws, with the autocorrelations ρₜ cut off
    by Geyer's initial monotone sequence.
    """
    return by_quantity(lambda block: _ranked(block, rhat=False)[1], x, _LEAST_FOR_ESS)


def rhat_ess(x: ArrayLike) -> tuple[Floats, Floats]:
    """``rhat(x)`` and ``ess_bulk(x)``, for the price of one ranking."""
    result = by_quantity(_ranked, x, _LEAST_FOR_RHAT, shape=(2,))
    return result[0], result[1]


def ess_tail(x: ArrayLike) -> Floats:
    """Effective sample size for intervals: the smaller of those of the 5% and 95% quantiles."""

    def tails(block: Floats) -> Floats:
        halves = _halves(block)
        low, high = (
            _loops.ess((halves <= cut[:, None, None]).astype(np.float64))
            for cut in summaries(block.reshape(len(block), -1).T, [0.05, 0.95])[2:]
        )
        return np.minimum(low, high)

    return by_quantity(tails, x, _LEAST_FOR_ESS)


def mcse_mean(x: ArrayLike) -> Floats:
    """Monte Carlo standard error of the mean: sd/√ESS, with the ESS of the draws themselves."""

    def error(block: Floats) -> Floats:
        block, scale = _loops.standardised(block)
        sd = scale * block.std(axis=(1, 2), ddof=1)
        return sd / np.sqrt(_loops.ess(_halves(block)))

    return by_quantity(error, x, _LEAST_FOR_ESS)


def _halves(block: Floats) -> Floats:
    """Cut each chain in two, leaving out the middle draw of an odd length."""
    quantities, chains, length = block.shape
    if length % 2:
        block = np.delete(block, length // 2, axis=2)
    return np.ascontiguousarray(block).reshape(quantities, 2 * chains, length // 2)


def _ranked(block: Floats, rhat: bool = True, ess: bool = True) -> Floats:
    halves = _halves(block)
    # The median counts the middle draws that the halves leave out.
    medians = np.median(block, axis=(1, 2)) if rhat and halves.size < block.size else None
    return _loops.ranked(halves, _score_table(halves[0].size), medians, rhat, ess)
