"""Look at the tails with separate chains, on a density in which those are raised.

Weighted back, their draws tell of rare places as a far longer run would.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pyfh.mcmc._density import Density, Raised

# Each parameter's tails rise between these two shares of the probability, by this factor.
_START, _END = 0.025, 0.001
_HEIGHT = 100
# By chance, the probability beyond the outer 0.1% of some draws is seldom more than the larger of
# this share and that of this many draws.
_BEYOND_SHARE, _BEYOND_DRAWS = 0.004, 16


class Probe(NamedTuple):
    """Weighted draws of the target, shaped (draw, parameter)."""

    points: np.ndarray
    weights: np.ndarray
    # Whether they went into the neck of a funnel that the kernel has not mapped.
    in_neck: bool = False

    @classmethod
    def of(cls, points: np.ndarray, lifts: ArrayLike = 0) -> "Probe":
        """From (chain, draw, ...) draws of a density whose log was raised by `lifts`."""
        weights = np.exp(-np.broadcast_to(lifts, points[..., 0].size))
        return cls(points.reshape(len(weights), -1), weights / weights.sum())

    def raised(self, density: Density, tails: np.ndarray | bool = True) -> Raised:
        """The density with its tails raised: all, or those marked in a (side, parameter) array."""
        levels = [_START, 1 - _START, _END, 1 - _END]
        cuts = np.quantile(self.points, levels, 0, weights=self.weights, method="inverted_cdf")
        starts, ends = np.ascontiguousarray(cuts).reshape(2, 2, -1)
        return Raised(density, starts, starts + tails * (ends - starts), log(_HEIGHT))

    def missed_by(self, draws: np.ndarray) -> np.ndarray:
        """For each parameter, the probability beyond (chain, draw, ...) draws; 0 if only chance."""
        low, high = np.quantile(draws, [_END, 1 - _END], axis=(0, 1))
        beyond = np.maximum(self.weights @ (self.points < low), self.weights @ (self.points > high))
        return np.where(beyond > max(_BEYOND_SHARE, _BEYOND_DRAWS / draws[..., 0].size), beyond, 0)
