"""Indicators of an area's incomes, when log(income + shift) is normal (Molina and Rao 2010)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from pyfh.errors import InputError
from pyfh.posterior import Array

KINDS = ("headcount", "gap", "mean", "quantile", "gini")
# A larger area is stood for by this many units.
_UNITS = 1000
# A line this many times below the poorest record is in other units, such as thousands.
_FAR_BELOW = 20
# With every unit counted twice a sum doubles, and a quantile or a variance hardly moves.
_GROWTH = 0.25


@dataclass(frozen=True)
class Indicator:
    """``kind`` is one of `KINDS`, or a function of an array of incomes."""

    kind: str | Callable[[Array], float]
    line: float | None
    quantile: float | None

    def __post_init__(self) -> None:
        if not callable(self.kind) and self.kind not in KINDS:
            raise InputError(f"indicator must be a function or one of {KINDS}, not {self.kind!r}.")
        wanted: list[tuple[str, Any, bool, float, str]] = [
            ("line", self.line, self.kind in ("headcount", "gap"), np.inf, "the poverty line"),
            ("quantile", self.quantile, self.kind == "quantile", 1, "such as 0.5 for the median"),
        ]
        for name, value, needed, most, meaning in wanted:
            if needed and not (isinstance(value, Real) and 0 < float(value) < most):
                raise InputError(f"indicator={self.kind!r} needs {name}=, {meaning}.")
            if value is not None and not needed:
                raise InputError(f"indicator={self} has no use for {name}=: leave it out.")

    def __str__(self) -> str:
        return (
            self.kind if isinstance(self.kind, str) else getattr(self.kind, "__name__", "function")
        )

    def require_suited(self, incomes: Array) -> None:
        """Refuse a line on another scale than these incomes, and a function that will not do."""
        low, high = incomes.min(), incomes.max()
        if self.line is not None and not low / _FAR_BELOW < self.line <= high:
            raise InputError(
                f"line={self.line:g} is far from the responses, which run from {low:,.6g} to "
                f"{high:,.6g}. Give both in the same units, and the income itself as the "
                "response: the model takes its logarithm."
            )
        if not callable(self.kind):
            return
        # The others put some units on each side of any threshold.
        some = np.concatenate([np.resize(incomes, _UNITS), [low / 2, 2 * high] * 10])
        try:
            once, twice = float(self.kind(some.copy())), float(self.kind(np.tile(some, 2)))
        except TypeError as error:
            raise InputError(
                "indicator= must be a function of one argument, an array of incomes, that gives "
                f"one number, as lambda y: np.mean(y < 6000) does. This one fails: {error}"
            ) from error
        if abs(twice - once) > _GROWTH * abs(once):
            raise InputError(
                "The indicator changes with the number of units, as a sum or a count does, and an "
                "area is simulated with fewer units than it has. Give a mean or a share, and "
                "multiply the estimates by the areas' populations."
            )

    def of_units(self, y: Array) -> Array | None:
        """What each unit adds, if the indicator is a mean over them."""
        if self.line is not None:
            gaps = np.maximum(1 - y / self.line, 0)
            return gaps if self.kind == "gap" else np.sign(gaps)
        return y if self.kind == "mean" else None

    def draws(
        self, means: Array, counts: Array, sd: Array, shift: float, rng: np.random.Generator
    ) -> Array:
        """For an area with ``counts`` units a cell. ``means`` is (draw, cell), ``sd`` by draw."""
        if self.of_units(counts) is None:
            return self._simulated(means, counts, sd, shift, rng)
        first, second = self._moments(means, sd[:, None], shift)
        spread = np.sqrt(np.maximum(second - first**2, 0) @ counts)
        values = (first @ counts + spread * rng.standard_normal(len(means))) / counts.sum()
        return (
            values
            if self.line is None
            else np.clip(values, 0, 1 if self.kind == "headcount" else None)
        )

    def _moments(self, mean: Array, sd: Array, shift: float) -> tuple[Array, Array]:
        """The first two of one unit's term, from those of a log-normal below the line."""
        limit = np.inf if self.line is None else np.log(max(self.line + shift, 1e-300))
        below = ndtr((limit - mean) / sd)
        if self.kind == "headcount":
            return below, below
        one, two = (
            np.exp(k * mean + (k * sd) ** 2 / 2) * ndtr((limit - mean) / sd - k * sd)
            for k in (1, 2)
        )
        origin, unit = (shift, 1.0) if self.line is None else (self.line + shift, -self.line)
        return (one - origin * below) / unit, (two - 2 * origin * one + origin**2 * below) / unit**2

    def _simulated(
        self, means: Array, counts: Array, sd: Array, shift: float, rng: np.random.Generator
    ) -> Array:
        """Simulate the area's units, or for a large area a few of them.

        Evenly spread units give a large area's limit. A random set strays from that as the whole
        area does, but further by the root of the ratio of their sizes.
        """
        size = int(np.clip(np.round(counts.sum()), 1, _UNITS))
        places = (np.arange(size) + 0.5) / size
        cells = np.searchsorted(counts.cumsum() / counts.sum(), places)
        noise = rng.standard_normal((len(means), size))
        random = self._of(np.exp(means[:, cells] + sd[:, None] * noise) - shift)
        if counts.sum() < _UNITS + 0.5:
            return random
        # Multiples of the golden ratio give every run of units an even spread of errors.
        errors = ndtri(places)[np.argsort(np.argsort(np.arange(size) * 0.6180339887 % 1))]
        even = self._of(np.exp(means[:, cells] + sd[:, None] * errors / errors.std()) - shift)
        gaps = random - even
        return even + gaps.mean() + (gaps - gaps.mean()) * np.sqrt(size / counts.sum())

    def _of(self, incomes: Array) -> Array:
        """For each row."""
        if callable(self.kind):
            return np.array([float(self.kind(row)) for row in incomes])
        incomes.sort()
        size = incomes.shape[1]
        if self.quantile is not None:
            place = self.quantile * (size - 1)
            below, above = incomes[:, int(place)], incomes[:, min(int(place) + 1, size - 1)]
            return below + place % 1 * (above - below)
        return incomes @ (2 * np.arange(size) + 1 - size) / (size * incomes.sum(axis=1))
