"""The areas' data, as every layer sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.core.link import Link
from pyfh.sae.inputs.columns import Codes, Mask


@dataclass(frozen=True, eq=False)
class Areas:
    """One entry for each area, in input order.

    ``direct`` and ``direct_se`` are as given, and ``survey`` and ``survey_se`` are what the model
    makes of them. ``y`` and ``se`` are those on the model's scale, and NaN for an unsampled area.

    On the model's scale θ is ``offset + gain·(x'β + effects)``. On the user's it is
    ``seen + unseen·g⁻¹(θ)``, and is never below ``least``.
    """

    labels: pd.Index
    direct: Array
    direct_se: Array
    survey: Array
    survey_se: Array
    y: Array
    se: Array
    X: Array
    coefficients: list[str]
    effect_scale: Array
    link: Link
    offset: Array
    gain: Array
    seen: Array
    unseen: Array
    least: Array | float = -np.inf
    # The number of each area's unseen units, if their outcomes are to be drawn.
    units_left: Array | None = None
    # Or rows of the sd and skewness of what those units' own noise adds to the area.
    noise: Array | None = None
    # Rows R with R'R the precision that unit records give β, whatever the areas' rank.
    within: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sampled(self) -> Mask:
        return ~np.isnan(self.y)

    @cached_property
    def exact(self) -> Mask:
        """The areas whose value is their direct estimate."""
        return (self.se == 0) | (self.unseen == 0)

    @property
    def finite(self) -> bool:
        """Whether an area's value is a draw about its θ."""
        return self.units_left is not None or self.noise is not None

    @property
    def range(self) -> tuple[Array, Array]:
        """The least and the most that each area can be."""
        ends = [
            self.seen + end * np.where(self.unseen > 0, self.unseen, 1)
            for end in (self.link.low, self.link.high)
        ]
        return np.maximum(ends[0], self.least), ends[1]

    @cached_property
    def variances(self) -> Array:
        """The sampled areas' sampling variances, in the units of δ²."""
        return (self.se / (self.gain * self.effect_scale))[self.sampled] ** 2

    @cached_property
    def _partly_seen(self) -> bool:
        return bool(np.count_nonzero(self.unseen != 1))

    def to_user(self, theta: Array, where: Mask | Codes | slice = slice(None)) -> Array:
        """From the model's scale, in place. These areas lie along the last axis."""
        self.link.inverse(theta)
        if self._partly_seen:
            theta *= self.unseen[where]
            theta += self.seen[where]
        return theta

    def bounds(self, lower: Array, upper: Array) -> Array:
        """Rows of bounds on the model's scale. They say nothing of θ if no unit is unseen."""
        if not self._partly_seen:
            return np.array(self.link.bounds(lower, upper))
        unseen = np.where(self.unseen > 0, self.unseen, 1)
        bounds = self.link.bounds((lower - self.seen) / unseen, (upper - self.seen) / unseen)
        return np.where(self.unseen > 0, bounds, [[-np.inf], [np.inf]])
