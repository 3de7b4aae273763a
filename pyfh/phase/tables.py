"""A table of observations, sorted into objects and bands."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.columns import find_column, plain
from pyfh.phase._arrays import Indices
from pyfh.phase.epochs import are_dates, days
from pyfh.phase.models import Model
from pyfh.phase.observations import Observations, name_rows, numbers

MOST_BANDS = 40


class Columns(TypedDict, total=False):
    """Which column holds what. One that is not named is looked for under its usual names."""

    object: str | None
    band: str | None
    alpha: str | None
    value: str | None
    error: str | None
    time: str | None
    station: str | None
    sun_distance: str | None
    observer_distance: str | None


_USUAL = {
    "object": "object object_id name asteroid designation target provid permid ssnamenr "
    "ssObjectId ObjID id",
    "band": "band filter fid filt optFilter",
    "station": "station stn obscode observatory",
    "alpha": "alpha alpha_deg phase phase_deg phase_angle phase_angle_deg",
}
_MAGNITUDE = _USUAL | {
    "value": "mag magnitude reduced_mag reduced_magnitude m magpsf magpsf_red V V_mag value",
    "error": "error err sigma mag_err mag_error e_mag V_err dm rmsmag sigmapsf",
}
_POLARIZATION = _USUAL | {
    "value": "polarization polarisation pol P Pr Pr_pct value",
    "error": "error err sigma err_pct pol_err P_err Pr_err",
}
# In order of preference, since a table often gives one time in several ways.
_TIMES = "mjd jd midpointMjdTai midPointTai mjd_obs obstime datetime date_obs time date epoch"
# Patterns for headers in their plain form.
_DISTANCES = {
    "sun_distance": "r|rau|rh|[rd]helio|(helio|sun).*(dist|range).*|objsunltc.*",
    "observer_distance": "delta(au|km)?|dobs|range(ltc)?(au|km)?|(topo|geo|obs).*(dist|range).*",
}
_BAND_HEADER, _MAGNITUDE_HEADER = ".*(band|filt).*", "(?!.*(err|sig|rms|unc)).*(?<!i)mag.*"
_FILTER = r"(.*[ _:-]|[ZzL])?[ugrizyocwUBVRIGJHK]['ps]?"


def _matches(table: pd.DataFrame, pattern: str) -> list[Hashable]:
    """The columns whose plain names fit. Fink puts "i:" before some of its own."""
    return [c for c in table.columns if re.fullmatch(pattern, plain(str(c).removeprefix("i:")))]


def _option(role: str) -> str:
    return f"{role}= (--{role.replace('_', '-')})"


def find_columns(
    table: pd.DataFrame, model: Model, given: Columns, reduced: bool, robust: bool
) -> dict[str, Hashable]:
    """The header for each role that the table fills."""
    if not isinstance(table, pd.DataFrame):
        raise InputError("The observations must be a data frame; pyfh.read_table reads a file.")
    if unknown := set(given) - set(Columns.__annotations__):
        raise TypeError(f"unexpected argument {listing(sorted(unknown))}")
    usual = _POLARIZATION if model.is_polarization else _MAGNITUDE
    headers = listing(map(repr, table.columns), 30)
    named = {role: name for role, name in given.items() if name is not None}
    found: dict[str, Hashable] = {}
    for role in [*named, *(role for role in usual if role not in named)]:
        if role not in named:
            pattern = "|".join(map(plain, usual[role].split()))
            matches = [c for c in _matches(table, pattern) if c not in found.values()]
            if role == "object" and (len(matches) > 1 or any(table[c].is_unique for c in matches)):
                # An id may number the observations.
                matches = [c for c in matches if plain(c) != "id"]
            if role == "value" and [plain(c) for c in matches] in (["v"], ["vmag"]):
                # Beside another magnitude, V may be the ephemeris's prediction.
                matches = list(dict.fromkeys(matches + _matches(table, _MAGNITUDE_HEADER)))
        else:
            matches = [find_column(table, str(named[role]))]
        if len(matches) > 1:
            raise InputError(
                f"The {role} could be in {listing(map(repr, matches))}. "
                f"Choose with {_option(role)}."
            )
        if matches:
            found[role] = matches[0]

    if not robust:
        found = {role: name for role, name in found.items() if role not in ("time", "station")}
    elif "time" not in found and (time := _time_column(table, found)) is not None:
        found["time"] = time

    # With no column to spare, the table can only be of one object.
    spare = len(table.columns) > len(found)
    for role in ["alpha", "value", *(["object"] if spare else [])]:
        if role not in found:
            raise InputError(
                f"No column has a usual name for the {role} of {model.name} "
                f"({', '.join(usual[role].split())}); the table has {headers}. "
                f"Name it with {_option(role)}."
            )
    _check_distances(table, model, found, reduced)
    for name in [] if "band" in found else [c for c in table.columns if c not in found.values()]:
        labels = pd.Series(pd.unique(np.ravel(table[name].dropna()))[: MOST_BANDS + 1]).astype(str)
        alike = name in _matches(table, _BAND_HEADER) or labels.str.fullmatch(_FILTER).all()
        if alike and 1 < len(labels) <= MOST_BANDS:
            raise InputError(
                f"The column {name!r} could be the band. Name it with {_option('band')}, or drop "
                "it (--ignore) to fit all rows as one band."
            )
    return found


def _time_column(table: pd.DataFrame, found: dict[str, Hashable]) -> Hashable | None:
    named = [c for name in _TIMES.split() for c in _matches(table, plain(name))]
    named = [column for column in named if column not in found.values()]
    for column in named:
        if are_dates(table[find_column(table, str(column))]):
            return column
    if named:
        warn(
            f"The column {named[0]!r} holds neither Julian dates nor dates such as 2024-03-01, so "
            f"nights and apparitions are not allowed for. If it counts days, name it with "
            f"{_option('time')}."
        )
    return None


def _check_distances(
    table: pd.DataFrame, model: Model, found: dict[str, Hashable], reduced: bool
) -> None:
    both = " and ".join(map(_option, _DISTANCES))
    given = sum(role in found for role in _DISTANCES)
    if given and (model.is_polarization or reduced):
        raise InputError("Distances are for reducing apparent magnitudes only; leave them out.")
    if given == 1:
        raise InputError(f"Reducing magnitudes takes both {both}.")
    seen = [_matches(table, pattern) for pattern in _DISTANCES.values()]
    if all(seen) and not (given or reduced or model.is_polarization):
        raise InputError(
            f"The table has distances, in {seen[0][0]!r} and {seen[1][0]!r}. If its magnitudes "
            f"are apparent, reduce them with {both}; if not, say reduced=True (--reduced)."
        )


@dataclass(frozen=True)
class Curves:
    """The curves of a table, in the order in which they first appear."""

    keys: pd.DataFrame
    observations: Observations
    problems: dict[int, str]
    columns: dict[str, Hashable]
    # The curves that can be fitted, in groups that are fitted together, and where each starts.
    good: Indices
    first_curve: Indices


def curve_labels(keys: pd.DataFrame) -> list[str]:
    """A name for each row of object and band."""
    return [
        ", ".join(str(key) for key in row if not pd.isna(key)) or "(no name)"
        for row in keys.to_numpy(dtype=object)
    ]


def split_curves(
    table: pd.DataFrame,
    model: Model,
    given: Columns,
    reduced: bool,
    extrapolate: bool,
    robust: bool = False,
) -> Curves:
    """Group the rows, and find what is wrong with each curve that cannot be fitted."""
    columns = find_columns(table, model, given, reduced, robust)
    if table.empty:
        raise InputError("The table has no rows.")
    keys = pd.DataFrame(
        {role: _key(table[columns[role]]) for role in ("object", "band") if role in columns},
        index=pd.RangeIndex(len(table)),
    )
    codes = np.zeros(len(table), dtype=np.intp)
    for _, key in keys.items():
        own, distinct = pd.factorize(key, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0]
    order = np.argsort(codes, kind="stable")
    offsets = np.r_[0, np.bincount(codes).cumsum()].astype(np.intp)

    def column(role: str) -> np.ndarray:
        return numbers(table[columns[role]], role)[order]

    data = Observations(
        column("alpha"),
        column("value"),
        column("error") if "error" in columns else None,
        table.index.to_numpy()[order],
        offsets,
        (column("sun_distance"), column("observer_distance"))
        if "sun_distance" in columns
        else None,
        days(table[columns["time"]])[order] if "time" in columns else None,
        _key(table[columns["station"]]).to_numpy(object)[order] if "station" in columns else None,
    )
    data.refuse_radians(model, extrapolate)
    keys = keys.iloc[order[offsets[:-1]]].reset_index(drop=True)
    problems = data.bad_rows(model, extrapolate)
    if "object" in keys:
        for i in np.flatnonzero(keys["object"].isna()).tolist():
            rows = name_rows(data.rows[offsets[i] : offsets[i + 1]])
            problems[i] = f"The object is not named in {rows}. Name it in every row."
    owners = np.arange(len(keys))
    if robust and not model.is_polarization:
        owners = pd.factorize(keys["object"])[0] if "object" in keys else 0 * owners

    def groups() -> tuple[Indices, Indices]:
        good = np.argsort(owners, kind="stable")
        good = good[~np.isin(good, list(problems))]
        return good, np.r_[np.flatnonzero(np.diff(owners[good], prepend=-2)), len(good)]

    good, first = groups()
    usable = data.take(good)
    unfit = replace(usable, offsets=usable.offsets[first]).too_sparse(model)
    for i in np.flatnonzero(np.diff(first) > MOST_BANDS).tolist():
        unfit[i] = (
            f"The object has over {MOST_BANDS} bands. Check the column of bands, or fit each by "
            "itself with noise='gaussian' (--noise gaussian)."
        )
    for i, cause in unfit.items():
        problems |= dict.fromkeys(good[first[i] : first[i + 1]].tolist(), cause)
    return Curves(keys, data, problems, columns, *groups())


def _key(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    # One blank turns a column of asteroid numbers into floats.
    return column.convert_dtypes() if column.dtype.kind == "f" else column
