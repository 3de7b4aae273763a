"""The scale on which a model is fitted. Results are always on the user's."""

import numpy as np

from pyfh.posterior import Array


class Link:
    """An increasing function g, from the user's scale to the model's. This one is the identity."""

    name: str | None = None
    # The values that an area can have.
    low, high = -np.inf, np.inf
    # What to tell the user about a direct estimate at which g is undefined.
    domain = ""
    # Whether standard errors on this scale follow from the sample sizes alone.
    stabilises = False

    @property
    def linear(self) -> bool:
        return self.name is None

    def forward(self, x: Array) -> Array:
        return x

    def inverse(self, theta: Array) -> Array:
        """Transform back, in place."""
        return theta

    def slope(self, x: Array) -> Array:
        """g′(x)."""
        return np.ones_like(x)

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        return se if self.linear else se * self.slope(x)

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the model's scale; one beyond the range of values is no bound."""
        if self.linear:
            return lower, upper
        return (
            np.where(lower < self.low, -np.inf, self.forward(np.clip(lower, self.low, self.high))),
            np.where(upper > self.high, np.inf, self.forward(np.clip(upper, self.low, self.high))),
        )

    def moments(self, means: Array, sds: Array) -> tuple[Array, Array]:
        """The mean and variance of g⁻¹ of each normal."""
        if self.linear:
            return means, sds**2
        grid = np.linspace(-6.5, 6.5, 131)
        weights = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()
        centre, first, second = self.inverse(means.copy()), 0 * means, 0 * means
        for z, weight in zip(grid, weights, strict=True):
            gap = self.inverse(means + z * sds) - centre
            first, second = first + weight * gap, second + weight * gap**2
        return centre + first, np.abs(second - first**2)

    def orders(self, order: Array, se: Array, tail: Array, capped: Array) -> Array:
        """The orders of the areas' moments on the user's scale, from those on the model's.

        ``tail`` is the power of each area's upper tail, and ``capped`` marks an upper limit.
        """
        return order if self.linear else np.full(len(order), np.inf)
