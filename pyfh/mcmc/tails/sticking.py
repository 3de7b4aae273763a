"""Judge the default kernel's draws by the places where it sticks.

An independence proposal holds a chain for about as long as the density outweighs it there. If no
draw has a heavy weight, the proposal fits the tails. If one has, it may be the near end of a
funnel or a ridge, and the bulk ESS and R-hat say little about what lies beyond.
"""

from functools import cached_property
from math import inf, log

import numpy as np

from pyfh.diagnostics import mcse_mean
from pyfh.mcmc._proposals import Student

_TAIL = 0.01
# Chains that stick need this tail ESS, or this share of fewer draws. It is above the bulk's limit,
# because it is overstated for as long as the chains have not been to the far end of the tail.
_NEEDED_ESS, _NEEDED_SHARE = 1200, 0.3


def log_heavy(size: int) -> float:
    """The log of a heavy weight over the median, more than chance gives a fitted normal density."""
    return min(max(size / 5, log(20)), log(10_000))


def _log_remote(size: int) -> float:
    """The log of a weight that marks a place unlike the bulk. Regressions reach about half."""
    return 6 + max(size, 20) / 10


class Sticking:
    """Draws shaped (chain, draw, parameter), and their weights under a proposal."""

    def __init__(self, proposal: Student, points: np.ndarray, log_p: np.ndarray) -> None:
        log_q = proposal.evaluate(np.ascontiguousarray(points).reshape(log_p.size, -1))
        self.points, self.log_weights = points, log_p - log_q.reshape(log_p.shape)
        middle = np.median(self.log_weights)
        self.log_weights -= middle
        self._proposal, self._remote = proposal, middle + _log_remote(points.shape[2])
        self.stuck = self.log_weights > log_heavy(points.shape[2])
        # Only walks in the bulk's shape take a chain so far from a single t. They can visit the
        # mouth of a filament often, in the probes too, and yet never follow it to its end.
        remote = bool(self.log_weights.max() > _log_remote(points.shape[2]))
        self.unmapped = remote and len(proposal.mixture.weights) == 1

    def are_remote(self, points: np.ndarray, log_p: np.ndarray) -> np.ndarray:
        """Whether each of some other points is in a place unlike the bulk."""
        return log_p - self._proposal.evaluate(points) > self._remote

    @cached_property
    def tail_ess(self) -> float:
        """The least ESS of the outer 1% of any parameter or of the weight; inf if nothing stuck."""
        if not self.stuck.any():
            return inf
        sizes = [_share_ess(self.log_weights)]
        for x in np.moveaxis(self.points, 2, 0):
            sizes += [_share_ess(x), _share_ess(-x)]
        return float(np.fmin.reduce(sizes, initial=inf))

    @property
    def needed_ess(self) -> float:
        return min(_NEEDED_SHARE * self.stuck.size, _NEEDED_ESS)


def _share_ess(x: np.ndarray) -> float:
    """The ESS for the share of the draws in the top tail."""
    # As one long chain, since a chain with no draw there would count as one that never moved.
    top = (x >= np.quantile(x, 1 - _TAIL)).ravel()
    return float(top.var() / mcse_mean(top) ** 2)
