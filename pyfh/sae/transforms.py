"""Scales on which the model can be fitted; results are always on the original one."""

import numpy as np

from pyfh._kernels import exponentiate
from pyfh.errors import InputError
from pyfh.posterior import Array


class Transform:
    """An increasing function g. This base class is the identity."""

    name: str | None = None
    # The values that an area can have.
    low, high = -np.inf, np.inf
    # What to tell the user about a direct estimate at which g is undefined.
    domain = ""

    def forward(self, x: Array) -> Array:
        return x

    def inverse(self, theta: Array) -> Array:
        """Transform back, in place."""
        return theta

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        return se

    def bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the model's scale; one beyond the range of values is no bound."""
        return (
            np.where(lower < self.low, -np.inf, self.forward(np.clip(lower, self.low, self.high))),
            np.where(upper > self.high, np.inf, self.forward(np.clip(upper, self.low, self.high))),
        )


class Log(Transform):
    name, low = "log", 0.0
    domain = "needs estimates above 0. Fit without a transform and with Constraints(lower=0)"

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(x)

    def inverse(self, theta: Array) -> Array:
        if not theta.flags.c_contiguous:
            return np.exp(theta, out=theta)
        exponentiate(theta.reshape(-1))
        return theta

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        return se / x


class Logit(Transform):
    name, low, high = "logit", 0.0, 1.0
    domain = (
        "needs proportions strictly between 0 and 1. Divide percentages by 100; for estimates of "
        "exactly 0 or 1 use transform='arcsine'"
    )

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(x / (1 - x))

    def inverse(self, theta: Array) -> Array:
        from scipy.special import expit

        return expit(theta, out=theta)

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        return se / (x * (1 - x))


class Arcsine(Transform):
    name, low, high = "arcsine", 0.0, 1.0
    domain = "needs proportions from 0 to 1. Divide percentages by 100, or use transform='log'"

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.arcsin(np.sqrt(x))

    def inverse(self, theta: Array) -> Array:
        # Unclipped, sin² would fold values past either end back into the range.
        np.sin(np.clip(theta, 0, np.pi / 2, out=theta), out=theta)
        return np.square(theta, out=theta)

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        assert size is not None
        return 0.5 / np.sqrt(size)


def named(name: str | None) -> Transform:
    for kind in (Transform, Log, Logit, Arcsine):
        if kind.name == name:
            return kind()
    raise InputError(f"transform must be 'log', 'logit', 'arcsine' or None, not {name!r}.")
