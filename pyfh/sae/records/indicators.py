"""What is measured on a group's incomes. The poverty indices are Foster and others' (1984)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.posterior import Array

Kind = str | Callable[[Array], float]
#: The means of the powers 0, 1 and 2 of the poor's shortfalls, as shares of the line.
POVERTY = ("headcount", "gap", "severity")
KINDS = (*POVERTY, "mean", "quantile", "gini")
# A function is tried on this many incomes.
_TRIED = 1000
# A line this many times below the poorest record is in other units, such as thousands.
_FAR_BELOW = 20
# With every unit counted twice a sum doubles, and a quantile or a variance hardly moves.
_GROWTH = 0.25


@dataclass(frozen=True)
class Indicator:
    """``kind`` is one of `KINDS`, or a function of an array of incomes."""

    kind: Kind
    quantile: float | None = None

    def __str__(self) -> str:
        if isinstance(self.kind, str):
            return self.kind
        return getattr(self.kind, "__name__", "function")

    @property
    def additive(self) -> bool:
        """Whether it is a mean over units."""
        return self.kind in (*POVERTY, "mean")

    def limits(self, least: float, most: float) -> tuple[float, float]:
        """Its range, if incomes have this one."""
        if self.kind in ("mean", "quantile"):
            return least, most
        if callable(self.kind):
            return -np.inf, np.inf
        return 0, 1 if least >= 0 or self.kind == "headcount" else np.inf

    def of_units(self, y: Array, line: Array | float) -> Array:
        """What each unit adds, if the indicator is additive."""
        if self.kind == "mean":
            return y
        if self.kind == "headcount":
            return (y < line).astype(float)
        gaps = y / line
        np.maximum(np.subtract(1, gaps, out=gaps), 0, out=gaps)
        return gaps if self.kind == "gap" else np.square(gaps, out=gaps)

    def of_sorted(self, y: Array, weight: Array) -> Array:
        """For each row of increasing incomes. ``weight`` is in people, and may have one row.

        A Gini coefficient is not found here: see `Tally`.
        """
        ends, rows = weight.cumsum(axis=1), np.arange(len(y))
        total = ends[:, -1:]
        if callable(self.kind):
            if np.ptp(weight) > 0:
                even = (np.arange(y.shape[1]) + 0.5) / y.shape[1] * total[0]
                y = np.array([x[np.searchsorted(e, even)] for x, e in zip(y, ends, strict=True)])
            return np.array([float(self.kind(row)) for row in y.copy()])
        # With weights of 1 this is the usual interpolation between order statistics.
        assert self.quantile is not None
        place, middles = (
            0.5 + self.quantile * (total - 1),
            np.broadcast_to(ends - weight / 2, y.shape),
        )
        above = np.minimum((middles < place).sum(axis=1), y.shape[1] - 1)
        below = np.maximum(above - 1, 0)
        step = np.maximum(middles[rows, above] - middles[rows, below], 1e-300)
        share = np.clip(place[:, 0] - middles[rows, below], 0, step) / step
        return y[rows, below] + share * (y[rows, above] - y[rows, below])


def read_indicators(
    given: Kind | Sequence[Kind], line: object, quantile: float | None
) -> list[Indicator]:
    """Each has what it needs, and nothing is given in vain."""
    kinds: list[Any] = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    for kind in kinds or [kinds]:
        if not callable(kind) and kind not in KINDS:
            raise InputError(f"indicator must be a function or one of {KINDS}, not {kind!r}.")
    found = [Indicator(kind, quantile) for kind in kinds]
    if len(set(map(str, found))) < len(found):
        raise InputError(f"The indicators {listing(found)} need a different name each.")
    wanted = [
        ("line", line, POVERTY, np.inf, "the poverty line or a column of lines"),
        ("quantile", quantile, ("quantile",), 1, "such as 0.5 for the median"),
    ]
    for name, value, users, most, meaning in wanted:
        valid = isinstance(value, Real) and 0 < float(value) < most
        valid |= name == "line" and isinstance(value, str)
        if (needing := [kind for kind in kinds if kind in users]) and not valid:
            raise InputError(f"indicator={needing[0]!r} needs {name}=, {meaning}.")
        if value is not None and not needing:
            raise InputError(f"indicator={listing(found)} has no use for {name}=: leave it out.")
    return found


def require_suited(indicators: Sequence[Indicator], line: float | None, incomes: Array) -> None:
    """Refuse a ``line`` on another scale than the incomes, and a function that will not do."""
    low, high = incomes.min(), incomes.max()
    if line is not None and not low / _FAR_BELOW < line <= high:
        raise InputError(
            f"line={line:g} is far from the responses, which run from {low:,.6g} to "
            f"{high:,.6g}. Give both in the same units, and the income itself as the "
            "response: the model finds its own scale."
        )
    # The others put some units on each side of any threshold.
    some = np.concatenate([np.resize(incomes, _TRIED), [low / 2, 2 * high] * 10])
    for function in (x.kind for x in indicators if callable(x.kind)):
        try:
            once, twice = float(function(some.copy())), float(function(np.tile(some, 2)))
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
