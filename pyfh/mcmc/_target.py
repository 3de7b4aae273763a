"""Check a density, its starting points, its bounds and its names."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.mcmc._density import Density

LogDensity = Callable[[np.ndarray], Any] | LowLevelCallable
Bounds = Sequence[Any] | np.ndarray | None

MOST_DIMENSIONS = 2000
# Stands for an absent bound; sums of squares of such numbers are still finite.
FAR = 1e150


def numbers(name: str, value: ArrayLike) -> np.ndarray:
    """A copy of an argument as finite floats."""
    try:
        array = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number or a regular array of numbers.") from error
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers, not {value!r}.")
    return array


def parameter_names(names: Sequence[str] | None, size: int) -> list[str]:
    if names is None:
        return [f"x[{i}]" for i in range(size)]
    labels = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(labels) != size:
        raise InputError(f"There are {size} parameters but {len(labels)} names.")
    if repeated := [name for name, count in Counter(labels).items() if count > 1]:
        raise InputError(f"Each parameter needs its own name, but {listing(repeated)} is repeated.")
    return labels


def bounded_density(log_density: LogDensity, bounds: Bounds, names: list[str]) -> Density:
    size = len(names)
    if size > MOST_DIMENSIONS:
        raise TooLargeError(f"{size:,} parameters are too many; the limit is {MOST_DIMENSIONS:,}.")
    pairs = np.array((None, None) if bounds is None else bounds, dtype=object)
    try:
        if pairs.shape not in [(2,), (size, 2)]:
            raise ValueError
        box = np.where(np.equal(pairs, np.array(None)), [-FAR, FAR], pairs).astype(float)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be one (low, high) pair of numbers, or {size}: one for each parameter. "
            "None leaves a side open."
        ) from None
    lower, upper = np.broadcast_to(box, (size, 2)).clip(-FAR, FAR).T.copy()
    if empty := [names[i] for i in np.flatnonzero(~(lower < upper))]:
        raise InputError(f"The lower bound must be below the upper one for {listing(empty)}.")
    return Density(log_density, lower, upper)


def prepare(
    log_density: LogDensity,
    start: ArrayLike,
    chains: int,
    bounds: Bounds,
    names: Sequence[str] | None,
) -> tuple[Density, np.ndarray, list[str]]:
    """The density, each chain's first point followed by its log density, and the names."""
    points = np.atleast_2d(numbers("start", start))
    if points.ndim > 2 or len(points) not in (1, chains):
        raise InputError(
            f"start has shape {points.shape}; give one point, or a row for each of the "
            f"{chains} chains."
        )
    labels = parameter_names(names, points.shape[1])
    density = bounded_density(log_density, bounds, labels)
    outside = ((points < density.lower) | (points > density.upper)).any(axis=0)
    if outside.any():
        culprits = listing(labels[i] for i in np.flatnonzero(outside))
        raise InputError(f"start lies outside the bounds of {culprits}.")
    values = density.evaluate(points)
    if values.min() == -np.inf:
        raise InputError(
            f"The density is zero at the start, {points[values.argmin()].tolist()}. "
            "Start where log_density is finite."
        )
    states = np.column_stack([points, values])
    return density, np.broadcast_to(states, (chains, states.shape[1])), labels


def positive(name: str, value: float) -> float:
    checked = numbers(name, value)
    if checked.ndim or checked <= 0:
        raise InputError(f"{name} must be one positive number, not {value!r}.")
    return float(checked)
