"""Find a funnel by climbing: its neck has little room, so the density there is far higher."""

import numpy as np

from pyfh.mcmc._density import Density

_MOST_STEPS, _LEAST_GAIN = 40, 0.05
# In standard deviations.
_NUDGE, _LENGTHS = 1e-4, np.geomspace(0.01, 8, 12)[:, None]


def climb(
    density: Density, x: np.ndarray, height: float, root: np.ndarray
) -> tuple[np.ndarray, float]:
    """Where steepest ascent ends, and its log density. The rows of `root` are the unit steps."""
    for _ in range(_MOST_STEPS):
        rises = density.evaluate(x + _NUDGE * root) - height
        rises[rises == -np.inf] = 0
        if not rises.any():
            break
        line = x + _LENGTHS * (rises / np.linalg.norm(rises) @ root)
        heights = density.evaluate(line)
        if heights.max() < height + _LEAST_GAIN:
            break
        x, height = line[heights.argmax()], heights.max()
    return x, height
