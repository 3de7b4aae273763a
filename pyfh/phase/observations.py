"""Observations checked at the door, for one object or many."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pyfh.errors import InputError, listing
from pyfh.phase import _fitting
from pyfh.phase._arrays import Floats, Indices
from pyfh.phase.epochs import days
from pyfh.phase.models import Formula, Model

if TYPE_CHECKING:
    from pyfh.plots.phase import Data

Fault = tuple[NDArray[np.bool_], str]

# No planet or moon lies outside this range; surveys write 99 or -99 for a missing magnitude.
_MAGNITUDES = (-35, 55)


@dataclass(frozen=True)
class Observations:
    """Rows grouped by object: object i has rows offsets[i]:offsets[i + 1]."""

    alpha: Floats
    values: Floats
    errors: Floats | None
    # What the user calls each row.
    rows: NDArray[Any]
    offsets: Indices
    distances: tuple[Floats, Floats] | None = None
    # In days; NaN where a row has none.
    times: Floats | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> Indices:
        return np.diff(self.offsets)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.alpha)) if self.errors is None else self.errors**-2

    def take(self, objects: ArrayLike) -> "Observations":
        """The objects at these positions."""
        chosen = np.asarray(objects, dtype=np.intp)
        counts = self.offsets[chosen + 1] - self.offsets[chosen]
        offsets = np.r_[0, np.cumsum(counts)].astype(np.intp)
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[chosen] - offsets[:-1], counts)
        return Observations(
            self.alpha[rows],
            self.values[rows],
            None if self.errors is None else self.errors[rows],
            self.rows[rows],
            offsets,
            self.distances and (self.distances[0][rows], self.distances[1][rows]),
            None if self.times is None else self.times[rows],
        )

    def reduced(self) -> "Observations":
        """With magnitudes at unit distance."""
        if self.distances is None:
            return self
        return replace(self, values=_reduce(self.values, *self.distances), distances=None)

    def problems(self, model: Model, extrapolate: bool) -> dict[int, str]:
        """Why each object that cannot be fitted cannot be, by its position."""
        return self.too_sparse(model) | self.bad_rows(model, extrapolate)

    def bad_rows(self, model: Model, extrapolate: bool) -> dict[int, str]:
        """The problems that lie in the rows themselves."""
        found: dict[int, str] = {}
        for at_fault, message in self._faults(model, extrapolate):
            rows = np.flatnonzero(at_fault)
            owners, firsts = np.unique(self.offsets.searchsorted(rows, "right"), return_index=True)
            for owner, own in zip((owners - 1).tolist(), np.split(rows, firsts[1:]), strict=False):
                sentence = message.format(name_rows(self.rows[own]))
                found[owner] = f"{found[owner]} {sentence}" if owner in found else sentence
        if model.formula is Formula.LINEXP_FLUX:
            for owner in np.flatnonzero(self._fall_steadily()).tolist():
                found.setdefault(
                    owner,
                    "The values fall steadily as the phase angle grows, as fluxes do. linexp_flux "
                    "takes magnitudes too: pass -2.5 log10(flux).",
                )
        return found

    def too_sparse(self, model: Model) -> dict[int, str]:
        """The objects with fewer distinct angles than free parameters."""
        found, needed = {}, len(model.free)
        distinct = _fitting.count_distinct(self.alpha, self.offsets)
        for owner in np.flatnonzero(distinct < needed).tolist():
            named = name_rows(self.rows[self.offsets[owner] : self.offsets[owner + 1]])
            found[owner] = (
                f"{model.name} needs {needed} distinct phase angles, and there "
                f"{'is' if distinct[owner] == 1 else 'are'} {distinct[owner]} in {named}. "
                "Add observations, or hold parameters with fixed= (--fixed)."
            )
        return found

    def _fall_steadily(self) -> NDArray[np.bool_]:
        """Whether each object's least-squares slope is over five standard errors below zero."""

        def total(x: Floats) -> Floats:
            return np.add.reduceat(x, self.offsets[:-1])

        with np.errstate(all="ignore"):
            x, y = (
                z - np.repeat(total(z) / self.counts, self.counts)
                for z in (self.alpha, self.values)
            )
            r = total(x * y) / np.sqrt(total(x * x) * total(y * y))
            return (r < 0) & (r * r * (self.counts - 2) > 25 * (1 - r * r))

    def _faults(self, model: Model, extrapolate: bool) -> Iterator[Fault]:
        yield from _angle_faults(self.alpha, model, extrapolate)
        kind = "polarization" if model.is_polarization else "magnitude"
        low, high = (-100, 100) if model.is_polarization else _MAGNITUDES
        yield np.isnan(self.values), f"The {kind} is missing or not a number in {{}}. {_REMEDY}"
        yield (
            (self.values < low) | (self.values > high),
            f"The {kind} is outside {low} to {high} in {{}}. {_REMEDY}",
        )
        if self.errors is not None:
            yield np.isnan(self.errors), f"The error is missing or not a number in {{}}. {_REMEDY}"
            yield self.errors <= 0, f"The error is not positive in {{}}. {_REMEDY}"
            yield (
                (self.errors > 1e12) | ((self.errors > 0) & (self.errors < 1e-12)),
                f"The error is outside 1e-12 to 1e12 in {{}}. {_REMEDY}",
            )
        if self.distances is not None:
            yield _distance_fault(*self.distances)


_REMEDY = "Correct or remove such rows."


def name_rows(rows: NDArray[Any]) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {listing(rows.tolist())}"


def _angle_faults(alpha: Floats, model: Model, extrapolate: bool) -> Iterator[Fault]:
    yield np.isnan(alpha), f"The phase angle is missing or not a number in {{}}. {_REMEDY}"
    yield alpha < 0, "The phase angle is negative in {}. Give angles without a sign."
    limit = model.last_angle if extrapolate else model.max_angle
    remedy = "Remove such rows or choose another model"
    if limit < model.last_angle:
        remedy += ", or allow wider angles with extrapolate=True (--extrapolate)"
    name = model.name.replace("{", "{{").replace("}", "}}")
    yield (
        alpha > limit,
        f"The phase angle is outside the 0–{limit:g}° of {name} in {{}}. {remedy}.",
    )


def _distance_fault(sun: Floats, observer: Floats) -> Fault:
    usable = (sun > 0) & (observer > 0) & (sun < 1e4) & (observer < 1e4)
    return ~usable, "A distance is missing or outside 0 to 10,000 au in {}. Give distances in au."


def _refuse(faults: Iterator[Fault], rows: NDArray[Any]) -> None:
    found = [text.format(name_rows(rows[bad])) for bad, text in faults if bad.any()]
    if found:
        raise InputError(" ".join(found))


def numbers(given: ArrayLike, what: str, size: int | None = None) -> Floats:
    """A private vector of floats, with NaN for whatever is masked or not a number."""
    if isinstance(given, np.ma.MaskedArray):
        given = np.where(np.ma.getmaskarray(given), None, given.data)  # type: ignore[call-overload]
    unit = getattr(given, "unit", None)
    if what == "alpha" and unit is not None and str(unit) != "deg":
        raise InputError(f"Phase angles must be in degrees, not {unit}.")
    array = np.asarray(given)
    if array.ndim > 1:
        raise InputError(f"{what} must be one-dimensional, but has shape {array.shape}.")
    if array.ndim == 0:
        array = np.repeat(array, size or 1)
    if size is not None and len(array) != size:
        raise InputError(f"{what} has {len(array)} entries, and there are {size} observations.")
    if array.dtype.kind not in "fiu":
        return pd.to_numeric(pd.Series(array), errors="coerce").to_numpy(float, True, np.nan)
    return np.array(array, dtype=float)


def _row_labels(given: ArrayLike, size: int) -> NDArray[Any]:
    return given.index.to_numpy() if isinstance(given, pd.Series) else np.arange(size)


def checked_angles(alpha: ArrayLike, model: Model, extrapolate: bool) -> Floats:
    """Angles at which to evaluate a model."""
    angles = numbers(alpha, "alpha")
    _refuse(_angle_faults(angles, model, extrapolate), _row_labels(alpha, len(angles)))
    return angles


def one_object(
    alpha: ArrayLike,
    values: ArrayLike,
    errors: ArrayLike | None,
    times: ArrayLike | None,
    model: Model,
    extrapolate: bool,
) -> Observations:
    """One object's observations, or an error that names the rows at fault."""
    angles = numbers(alpha, "alpha")
    size = len(angles)
    if size == 0:
        raise InputError("There are no observations.")
    found = Observations(
        angles,
        numbers(np.atleast_1d(values) if np.ndim(values) == 0 else values, "values", size),
        None if errors is None else numbers(errors, "errors", size),
        _row_labels(alpha, size),
        np.array([0, size], dtype=np.intp),
        times=None if times is None else numbers(days(times), "times", size),
    )
    if problems := found.problems(model, extrapolate):
        raise InputError(problems[0])
    return found


def _reduce(magnitudes: Floats, sun: Floats, observer: Floats) -> Floats:
    return magnitudes - 5 * np.log10(sun * observer)


def reduce_magnitudes(
    magnitudes: ArrayLike, sun_distance: ArrayLike, observer_distance: ArrayLike
) -> Floats:
    """Apparent magnitudes as they would be at 1 au from Sun and observer: V − 5 log(rΔ)."""
    apparent = numbers(magnitudes, "magnitudes")
    sun = numbers(sun_distance, "sun_distance", len(apparent))
    observer = numbers(observer_distance, "observer_distance", len(apparent))
    _refuse(iter([_distance_fault(sun, observer)]), _row_labels(magnitudes, len(apparent)))
    return _reduce(apparent, sun, observer)


class ObservedCurve:
    """One object's observations in one band, with their model: what a result knows of its curve."""

    def __init__(
        self, model: Model, observations: Observations, extrapolate: bool, noise: str
    ) -> None:
        self.model, self.observations, self.extrapolate = model, observations, extrapolate
        self.noise = noise

    @property
    def alpha(self) -> Floats:
        return self.observations.alpha

    @property
    def values(self) -> Floats:
        return self.observations.values

    @property
    def errors(self) -> Floats | None:
        return self.observations.errors

    def drawn(self, residuals: Floats, errors: Floats | None, notes: list[str]) -> "Data":
        from pyfh.plots.phase import Data

        model = self.model
        return Data(
            model.name, model.is_polarization, self.alpha, self.values, errors, residuals, notes
        )
