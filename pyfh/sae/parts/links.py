"""``transform=``: the log, logit and arcsine scales."""

import numpy as np

from pyfh._kernels import exponentiate
from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.link import Link


class Log(Link):
    name, low = "log", 0.0
    domain = "needs estimates above 0. For totals use statistic='total', which takes zeros as data"

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(x)

    def inverse(self, theta: Array) -> Array:
        if not theta.flags.c_contiguous:
            return np.exp(theta, out=theta)
        exponentiate(theta.reshape(-1))
        return theta

    def slope(self, x: Array) -> Array:
        return 1 / x

    def moments(self, means: Array, sds: Array) -> tuple[Array, Array]:
        # Overflow happens only for unsampled areas, whose moments are not reported.
        with np.errstate(all="ignore"):
            first = np.exp(means + sds**2 / 2)
            return first, first**2 * np.expm1(sds**2)

    def orders(self, order: Array, se: Array, tail: Array, capped: Array) -> Array:
        # exp(θ) has no moments unless θ's upper tail is lighter than any power's. Two cases bend
        # that rule. A power tail as steep as 20 lies beyond any draw's reach, and an estimate with
        # a CV over 200% leaves a mean that only that far tail sets.
        return np.where(((se <= 2) & (tail >= 20)) | (capped > 0), np.inf, 0)


class Logit(Link):
    name, low, high = "logit", 0.0, 1.0
    domain = (
        "needs proportions strictly between 0 and 1. Divide percentages by 100; for estimates of "
        "exactly 0 or 1 use statistic='proportion'"
    )

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log(x / (1 - x))

    def inverse(self, theta: Array) -> Array:
        odds_against = Log().inverse(np.negative(theta, out=theta))
        return np.reciprocal(np.add(odds_against, 1, out=theta), out=theta)

    def slope(self, x: Array) -> Array:
        return 1 / (x * (1 - x))


class Arcsine(Link):
    name, low, high, stabilises = "arcsine", 0.0, 1.0, True
    domain = "needs proportions from 0 to 1. Divide percentages by 100, or use transform='log'"

    def forward(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.arcsin(np.sqrt(x))

    def inverse(self, theta: Array) -> Array:
        # Unclipped, sin² would fold values past either end back into the range.
        np.sin(np.clip(theta, 0, np.pi / 2, out=theta), out=theta)
        return np.square(theta, out=theta)

    def slope(self, x: Array) -> Array:
        return 0.5 / np.sqrt(x * (1 - x))

    def standard_error(self, x: Array, se: Array, size: Array | None) -> Array:
        assert size is not None
        return 0.5 / np.sqrt(size)


def named(name: str | None) -> Link:
    for kind in (Link, Log, Logit, Arcsine):
        if kind.name == name:
            return kind()
    raise InputError(f"transform must be 'log', 'logit', 'arcsine' or None, not {name!r}.")
