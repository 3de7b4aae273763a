"""Priors of a phase curve's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf, isfinite, log, pi
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from pyfh.errors import InputError, listing
from pyfh.phase import _fitting
from pyfh.phase._arrays import Floats, padded
from pyfh.phase.models import Model, Parameter


@dataclass(frozen=True)
class Uniform:
    """Flat between two finite limits. A pair ``(low, high)`` means the same."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -inf < self.low < self.high < inf:
            raise InputError(f"{self} needs finite limits, the lower one first.")

    def quantile(self, u: Floats) -> Floats:
        return self.low + u * (self.high - self.low)

    def shape(self) -> tuple[float, float, float, float]:
        """m, t, p and c in the log density c + p·log x − t·(x − m)²/2."""
        return 0, 0, 0, -log(self.high - self.low)

    def within(self, low: float, high: float) -> Self:
        return replace(self, low=max(self.low, low), high=min(self.high, high))


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Flat in the logarithm, between two positive limits."""

    def __post_init__(self) -> None:
        if not 0 < self.low < self.high < inf:
            raise InputError(f"{self} needs positive, finite limits, the lower one first.")

    def quantile(self, u: Floats) -> Floats:
        return self.low * (self.high / self.low) ** u

    def shape(self) -> tuple[float, float, float, float]:
        return 0, 0, -1, -log(log(self.high / self.low))


@dataclass(frozen=True)
class Normal:
    """A normal density, cut to the admissible values and to any limits given."""

    mean: float
    sd: float
    low: float = -inf
    high: float = inf

    def __post_init__(self) -> None:
        if not (isfinite(self.mean) and 0 < self.sd < inf and self.low < self.high):
            raise InputError(f"{self} needs a finite mean, a positive sd and limits in order.")
        if not np.diff(self._ends) > 1e-9:
            raise InputError(f"{self} has next to no weight between its limits.")

    @property
    def _ends(self) -> Floats:
        return ndtr((np.array([self.low, self.high]) - self.mean) / self.sd)

    def quantile(self, u: Floats) -> Floats:
        first, last = self._ends
        return self.mean + self.sd * ndtri(first + u * (last - first))

    def shape(self) -> tuple[float, float, float, float]:
        first, last = self._ends
        return self.mean, self.sd**-2, 0, -log(self.sd * (last - first)) - log(2 * pi) / 2

    def within(self, low: float, high: float) -> Self:
        return replace(self, low=max(self.low, low), high=min(self.high, high))


@dataclass(frozen=True)
class Fixed:
    """All the weight on one value."""

    low: float
    high: float

    def quantile(self, u: Floats) -> Floats:
        return np.full(np.shape(u), self.low)

    def shape(self) -> tuple[float, float, float, float]:
        return 0, 0, 0, 0


Prior = Uniform | Normal
Priors = Mapping[str, Prior | tuple[float, float]]

# In the units of the values; beside error bars, the factor that multiplies them.
NOISE = Parameter("sigma", 1e-4, 100, 1, vague=inf, floor=0, is_scale=True)


def log_density(prior: Prior | Fixed, x: Floats) -> Floats:
    """At values within the prior's limits."""
    mean, precision, power, constant = prior.shape()
    return constant - precision * (x - mean) ** 2 / 2 + (power * np.log(x) if power else 0)


def resolve(parameters: tuple[Parameter, ...], given: Priors | None) -> dict[str, Prior | Fixed]:
    """Each parameter's prior: the user's, cut to the admissible values, or else the default."""
    given = given or {}
    names = [parameter.name for parameter in parameters]
    if unknown := [name for name in given if name not in names]:
        hint = " With error bars, sigma needs rescale_errors=True." if "sigma" in unknown else ""
        raise InputError(
            f"There is a prior for {listing(unknown)}, but the parameters are "
            f"{listing(names)}.{hint}"
        )
    priors: dict[str, Prior | Fixed] = {}
    for parameter in parameters:
        if parameter.is_fixed:
            if parameter.name in given:
                raise InputError(f"{parameter.name} is fixed, so it cannot have a prior.")
            priors[parameter.name] = Fixed(parameter.low, parameter.high)
            continue
        default = (LogUniform if parameter is NOISE else Uniform)(parameter.low, parameter.high)
        prior = given.get(parameter.name, default)
        if isinstance(prior, tuple | list) and len(prior) == 2:
            prior = Uniform(*prior)
        if not isinstance(prior, Prior):
            raise InputError(
                f"The prior of {parameter.name} must be (low, high), or pyfh.phase's Uniform, "
                f"LogUniform or Normal, not {prior!r}."
            )
        # A scale is sampled in its logarithm, which needs a start above zero.
        floor = 1e-12 if parameter.is_scale else parameter.floor
        try:
            priors[parameter.name] = prior.within(floor, parameter.ceiling)
        except InputError:
            raise InputError(
                f"The prior of {parameter.name}, {prior}, lies outside its admissible values, "
                f"{parameter.floor:g} to {parameter.ceiling:g}."
            ) from None
    return priors


def log_allowed(model: Model, priors: Mapping[str, Prior | Fixed]) -> float:
    """The log of the priors' weight on parameters that meet the model's joint condition."""
    if not model.tied:
        return 0.0
    # An additive recurrence fills the cube far more evenly than random points do.
    steps = 1.2207440846057596 ** -np.arange(1.0, 4)
    cube = (0.5 + np.outer(steps, np.arange(2**18))) % 1
    params = [priors[name].quantile(u) for name, u in zip(model.names, cube, strict=True)]
    share = _fitting.are_allowed(model.formula, padded(np.transpose(params))).mean()
    if share < 1e-3:
        raise InputError(
            f"Under 0.1% of these priors is admissible for {model.name}, too little to "
            "measure. Narrow them to the admissible region."
        )
    return log(share)
