"""Times of observation, and the nights, apparitions, blocks and stations that group them."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh.errors import InputError
from pyfh.phase._arrays import Floats, Indices

# In days. A longer pause is a daytime; or the months in which an asteroid is behind the Sun.
NIGHT_GAP = 0.4
APPARITION_GAP = 100
# Distant objects can be followed almost all year, and come to opposition again after this long.
LONGEST_APPARITION = 400
# Filters are taken in blocks if this share of the rows are in runs of so many in one band, on
# nights that have other bands too. With fewer, a block's effect is much like a row's own scatter.
_BLOCKED_SHARE, _BLOCK_ROWS = 0.25, 3
# A fit's time grows with the cube of an object's stations.
MOST_STATIONS = 300
_MJD_ZERO = pd.Timestamp("1858-11-17", tz="UTC")


def _read(times: ArrayLike) -> tuple[Floats, bool]:
    """The times in days, and whether they were written as calendar dates."""
    # An astropy Time has `mjd`; so has a data frame with such a column, which is not one column.
    times = times if isinstance(times, pd.DataFrame) else getattr(times, "mjd", times)
    if np.ndim(times) > 1:
        raise InputError(f"times must be one-dimensional, but has shape {np.shape(times)}.")
    column = pd.Series(times)
    if column.dtype.kind != "M":
        found: Floats = pd.to_numeric(column, errors="coerce").to_numpy(float, True, np.nan)
        if column.dtype.kind in "fiu" or np.isfinite(found).any():
            found[np.isinf(found)] = np.nan
            return found, False
    dates = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601")
    since = (dates - _MJD_ZERO) / pd.Timedelta(days=1)
    return np.array(since.to_numpy(float, na_value=np.nan), dtype=float), True


def are_dates(column: pd.Series) -> bool:
    """Whether a column holds calendar dates, or plain or modified Julian dates of 1886–2132."""
    found, calendar = _read(column)
    found = found[np.isfinite(found)]
    typical = np.median(found) if len(found) else np.nan
    return bool(len(found)) and (calendar or 1e4 < typical < 1e5 or 2.41e6 < typical < 2.5e6)


def days(times: ArrayLike) -> Floats:
    """Numbers of days as they are, and dates as modified Julian dates; NaN for a missing time."""
    found, _ = _read(times)
    if (np.abs(found) > 1e7).any() or (np.isnan(found).all() and np.any(pd.notna(times))):
        raise InputError(
            "Times must be in days, as Julian dates are, or dates such as 2024-03-01T04:30."
        )
    return found


def _runs(times: Floats, breaks: np.ndarray, longest: float) -> np.ndarray:
    """Add breaks, where a run between those given has lasted `longest` again."""
    start = times[np.flatnonzero(breaks)][np.cumsum(breaks) - 1]
    return breaks | (np.diff((times - start) // longest, prepend=0) > 0)


def epochs(times: Floats, owner: Indices) -> tuple[Indices, Indices]:
    """Number each row's night and apparition, in order of owner and then of time.

    A row without a time is a night by itself, and an owner's undated rows are one apparition.
    """
    order = np.lexsort((times, owner))
    times, undated = times[order], np.isnan(times[order])
    gap = np.diff(times, prepend=np.nan)
    other = (np.diff(owner[order], prepend=-1) != 0) | (undated != np.roll(undated, 1))
    with np.errstate(invalid="ignore"):
        new_night = _runs(times, other | ~(gap <= NIGHT_GAP), 1)
        starts = times[new_night]
        new_apparition = _runs(
            starts, (other | (gap > APPARITION_GAP))[new_night], LONGEST_APPARITION
        )
    night = np.empty(len(times), dtype=np.intp)
    night[order] = np.cumsum(new_night) - 1
    return night, (np.cumsum(new_apparition) - 1)[night]


def in_blocks(night: Indices, band: Indices, offsets: Indices) -> np.ndarray:
    """Whether each object's filters were taken in blocks. Rows are in order of night and band."""
    new_night = np.diff(night, prepend=-2) != 0
    nights, cells = new_night.cumsum(), (new_night | (np.diff(band, prepend=0) != 0)).cumsum()
    own, whole = np.bincount(cells)[cells], np.bincount(nights)[nights]
    crowded = np.add.reduceat((own >= _BLOCK_ROWS) & (own < whole), offsets[:-1], dtype=int)
    return crowded >= _BLOCKED_SHARE * np.diff(offsets)


def station_numbers(stations: np.ndarray, owner: Indices) -> Indices:
    """Number each owner's stations from 0; or −1 if it has only one, whose offset cannot show."""
    codes = pd.Series(pd.factorize(stations)[0]).groupby(owner)
    numbers = codes.rank(method="dense").to_numpy(np.intp) - 1
    if numbers.max() >= MOST_STATIONS:
        raise InputError(f"An object has over {MOST_STATIONS} stations. Check their column.")
    return np.where(codes.transform("nunique") > 1, numbers, -1)
