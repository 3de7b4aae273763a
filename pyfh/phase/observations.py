"""Observations checked at the door, for one object or many."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pyfh.errors import InputError, listing
from pyfh.phase._arrays import Floats, Indices
from pyfh.phase.epochs import days
from pyfh.phase.models import Formula, Model

if TYPE_CHECKING:
    from pyfh.plots.phase import Data

Fault = tuple[NDArray[np.bool_], str]

# No planet or moon lies outside this range; surveys write 99 or -99 for a missing magnitude.
_MAGNITUDES = (-35, 55)
# The steepest that a surge, and a branch of polarization, can be for each degree. For each radian,
# magnitudes rise by 1 to 3. Over a smaller range than this, rotation alone could be as steep.
_STEEPEST, _LEAST_RADIANS = (0.6, 2), 0.05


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
    stations: NDArray[Any] | None = None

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
            None if self.stations is None else self.stations[rows],
        )

    def reduced(self) -> "Observations":
        """With magnitudes at unit distance."""
        if self.distances is None:
            return self
        return replace(self, values=_reduce(self.values, *self.distances), distances=None)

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
            slope, se = self._slopes()
            for owner in np.flatnonzero(slope < -5 * se).tolist():
                found.setdefault(
                    owner,
                    "The values fall steadily as the phase angle grows, as fluxes do. linexp_flux "
                    "takes magnitudes too: pass -2.5 log10(flux).",
                )
        return found

    def too_sparse(self, model: Model) -> dict[int, str]:
        """The objects with fewer distinct angles than free parameters."""
        found, needed = {}, len(model.free)
        distinct, last = 0 * self.counts, np.full(len(self), -np.inf)
        for _ in range(needed):
            later = np.where(self.alpha > np.repeat(last, self.counts), self.alpha, np.inf)
            last = np.minimum.reduceat(later, self.offsets[:-1])
            distinct += last < np.inf
        for owner in np.flatnonzero(distinct < needed).tolist():
            named = name_rows(self.rows[self.offsets[owner] : self.offsets[owner + 1]])
            found[owner] = (
                f"{model.name} needs {needed} distinct phase angles, and there "
                f"{'is' if distinct[owner] == 1 else 'are'} {distinct[owner]} in {named}. "
                "Add observations, or hold parameters with fixed= (--fixed)."
            )
        return found

    def refuse_radians(self, model: Model, extrapolate: bool) -> None:
        """Distant objects do keep to small angles, but their curves are not so steep."""
        low, high = np.fmin.reduce(self.alpha), np.fmax.reduce(self.alpha)
        if extrapolate or not low + _LEAST_RADIANS < high <= np.pi:
            return
        with np.errstate(all="ignore"):
            slope, se = self.reduced()._slopes()
            weight = np.nansum(se**-2)
            pooled = abs(np.nansum(slope / se**2) / weight)
            if pooled - 3 / np.sqrt(weight) > _STEEPEST[model.is_polarization]:
                raise InputError(
                    f"The phase angles seem to be in radians: none is over π, and the values "
                    f"change by {pooled:.2g} for each unit. Multiply them by 180/π. If they are in "
                    "degrees, pass extrapolate=True (--extrapolate)."
                )

    def _slopes(self) -> tuple[Floats, Floats]:
        """Each object's least-squares slope, and its standard error."""

        def total(x: Floats) -> Floats:
            return np.add.reduceat(x, self.offsets[:-1])

        with np.errstate(all="ignore"):
            x, y = (
                z - np.repeat(total(z) / self.counts, self.counts)
                for z in (self.alpha, self.values)
            )
            slope = total(x * y) / total(x * x)
            spread = np.maximum(total(y * y) / total(x * x) - slope**2, 1e-12)
            return slope, np.sqrt(spread / (self.counts - 2))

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
    stations: ArrayLike | None,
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
        stations=None if stations is None else np.array(stations, dtype=object),
    )
    if stations is not None and np.shape(stations) != (size,):
        raise InputError(f"stations must name the observatory of each of the {size} observations.")
    found.refuse_radians(model, extrapolate)
    if problems := found.too_sparse(model) | found.bad_rows(model, extrapolate):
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
        self.noise, self.alpha = noise, observations.alpha
        self.values, self.errors = observations.values, observations.errors

    def drawn(self, residuals: Floats, errors: Floats | None, notes: list[str]) -> "Data":
        from pyfh.plots.phase import Data

        model = self.model
        return Data(
            model.name, model.is_polarization, self.alpha, self.values, errors, residuals, notes
        )
