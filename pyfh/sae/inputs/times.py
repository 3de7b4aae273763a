"""From the labels of times to their places on an even grid."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes

_SPAN = re.compile(r"(\d{4})\s*([-–—/_]|to)\s*(\d{4}|\d{2})")
# Quarters, months, half-years and ISO weeks, before or after their year.
_PART = r"(?P<unit>[QMSHW])(?P<part>\d\d?)"
_PARTS_OF_YEARS = (rf"(?P<year>\d{{4}})[-_ /:]?{_PART}", rf"{_PART}[-_ /:]?(?P<year>\d{{4}})")
_IN_A_YEAR = {"Q": 4, "M": 12, "S": 2, "H": 2}
# None can be read in two ways, as 01/02/2022 can. "%Y-%m" also takes 2022-3.
_DATES = (
    *("%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y/%m", "%Y/%m/%d", "%m/%Y", "%m-%Y"),
    *("%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y %B", "%Y-%b", "%d %b %Y", "%d-%b-%Y", "%d%b%Y"),
)
_NUMBERED = r"(?P<word>[^\W\d_]+)[-_ .]*(?P<number>\d+)"
_KINDS = (
    "Give years or other numbers, dates such as '2024-03-31', periods such as '2024Q1' or "
    "'2019-2023', or an ordered factor."
)


class Periods(NamedTuple):
    """Each period's first year, and the number of years in all of them."""

    starts: Array
    years: int


def periods(labels: pd.Index) -> Periods | None:
    """Those of labels such as 2014-2018. 2019/20 and 2019-20 are single crop or fiscal years."""
    spans = [span for text in labels.astype(str) if (span := _SPAN.fullmatch(text.strip()))]
    # Months, such as 2019-03, are no fixed number of years after their own year.
    lengths = {(int(span[3]) - int(span[1])) % 100 + 1 for span in spans}
    if len(spans) < len(labels) or len(lengths) != 1 or (years := lengths.pop()) > 11:
        return None
    split = years == 2 and all(span[2] == "/" or len(span[3]) == 2 for span in spans)
    return Periods(np.array([span[1] for span in spans], float), 1 if split else years)


def steps(labels: pd.Index, name: str, strict: bool = True) -> Codes:
    """How many steps each of these distinct times is after the first.

    A step is the longest interval of which every gap is a multiple. Unless ``strict``, numbers
    that seem to be codes for times are taken as they are.
    """
    if len(labels) < 2:
        raise InputError(f"{name} has only one time. Add others, or leave time= out.")
    if isinstance(labels, pd.CategoricalIndex) and labels.ordered:
        numbers = _of_factor(labels, name)
    else:
        numbers = _numbers(labels, name, strict)
    gaps = np.diff(np.sort(numbers))
    if not gaps.min() > 0:
        twice = labels[pd.Index(numbers).duplicated(keep=False)]
        raise InputError(f"{name} spells one time in several ways: {listing(map(repr, twice))}.")
    # Twelve parts allow for months written as fractions of a year.
    for parts in range(1, 13):
        places = (numbers - numbers.min()) / gaps.min() * parts
        whole = np.round(places)
        if np.abs(places - whole).max() < 0.02 and whole.max() < 50 * len(labels):
            return whole.astype(np.intp)
    raise InputError(
        f"The times in {name} ({listing(labels[np.argsort(numbers)])}) do not fall on an even "
        "grid, or leave most of it empty. Correct any stray one, or number the times 1, 2, 3, …"
    )


def _of_factor(labels: pd.CategoricalIndex, name: str) -> Array:
    """What the labels say, which shows any gap, if that is in the levels' order; else the order."""
    order = np.asarray(labels.codes, float)
    try:
        numbers = _numbers(pd.Index(labels.tolist()), name, strict=True)
    except InputError:
        return order
    return numbers if (np.diff(numbers[order.argsort()]) > 0).all() else order


def _numbers(labels: pd.Index, name: str, strict: bool) -> Array:
    if isinstance(labels, pd.PeriodIndex):
        return np.array([period.ordinal for period in labels], float)
    if labels.inferred_type in ("date", "datetime", "datetime64"):
        return _from_dates(pd.DatetimeIndex(labels).tz_localize(None))
    texts = labels.astype(str).str.strip()
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)
    if np.isfinite(numbers).all():
        digits = texts.str.removesuffix(".0")
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
        if digits.str.fullmatch(r"(19|20)\d{6}").all() and not dates.hasnans:
            return _from_dates(dates)
        if strict:
            _refuse_codes(digits, numbers, name)
        return numbers
    if found := periods(labels):
        return found.starts
    for read in (_parts_of_years, _written_dates, _numbered):
        if (places := read(texts)) is not None:
            return places
    raise InputError(f"Cannot put the times in {name} in order: {listing(labels)}. {_KINDS}")


def _parts_of_years(texts: pd.Index) -> Array | None:
    for pattern in _PARTS_OF_YEARS:
        found = pd.Series(texts).str.upper().str.extract(f"^{pattern}$")
        if found["unit"].hasnans or found["unit"].nunique() > 1:
            continue
        if (unit := found["unit"][0]) == "W":
            mondays = found["year"] + " " + found["part"] + " 1"
            dates = pd.to_datetime(mondays, format="%G %V %u", errors="coerce")
            return None if dates.hasnans else np.array((dates - dates.min()).dt.days, float)
        year, part = found["year"].to_numpy(float), found["part"].to_numpy(float)
        if ((part >= 1) & (part <= _IN_A_YEAR[unit])).all():
            return np.asarray(year * _IN_A_YEAR[unit] + part, float)
    return None


def _written_dates(texts: pd.Index) -> Array | None:
    for layout in _DATES:
        if not (dates := pd.to_datetime(texts, format=layout, errors="coerce")).hasnans:
            return _from_dates(dates)
    return None


def _numbered(texts: pd.Index) -> Array | None:
    """One word and a count, as in Wave 1 or FY2022."""
    found = pd.Series(texts).str.lower().str.extract(f"^{_NUMBERED}$")
    if found["word"].hasnans or found["word"].nunique() > 1:
        return None
    numbers = found["number"].to_numpy(float)
    return None if _wraps(numbers) or numbers.max() > 9999 else numbers


def _from_dates(dates: pd.DatetimeIndex) -> Array:
    """Months, if every date has its own and they are not whole weeks apart; or else days."""
    months = np.array(12 * dates.year + dates.month, float)
    days = np.array((dates - dates.min()) / pd.Timedelta(days=1), float)
    weekly = len(days) > 3 and not (days % 7).any()
    return months if len(set(months)) == len(months) and not weekly else days


def _wraps(numbers: Array) -> bool:
    """Whether these look like years of two digits, on both sides of 2000."""
    in_century = ((numbers >= 0) & (numbers < 100) & (numbers % 1 == 0)).all()
    return bool(in_century and numbers.max() >= 80 and np.diff(np.sort(numbers)).max() > 50)


def _refuse_codes(digits: pd.Index, numbers: Array, name: str) -> None:
    """From 201912 to 202001 is one step, and not 89. So it is from 99 to 00."""
    whole = digits.str.fullmatch(r"(19|20)\d\d([1-9]|[0-5]\d|[0-3]\d\d)").all()
    # Written as a number, 2019.10 loses its zero. 2019.25 and 2019.5 are true fractions.
    dotted = digits.str.fullmatch(r"(19|20)\d\d\.([1-4]|0[1-9]|1[0-2])").all()
    if (whole or dotted) and digits.str[:4].nunique() > 1:
        raise InputError(
            f"{name} seems to pack a year and a week, month or quarter into one number, as in "
            f"{digits[0]}. Write dates, or periods such as '2024-W09', '2024-03' or '2024Q1'."
        )
    if _wraps(numbers):
        raise InputError(
            f"{name} seems to hold two-digit years from two centuries, such as "
            f"{numbers.max():g} and {numbers.min():02g}. Write them with four digits."
        )
