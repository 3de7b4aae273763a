"""From the labels of times to their places on an even grid."""

import re

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.columns import Codes

_SPAN = re.compile(r"(\d{4})\s*[-–/]\s*(\d{4}|\d{2})")
_KINDS = "Give years or other numbers, dates, or periods such as '2024Q1' or '2019-2023'."


def steps(labels: pd.Index, name: str) -> Codes:
    """How many steps each of these distinct times is after the first.

    A step is the longest interval of which every gap is a multiple.
    """
    if len(labels) < 2:
        raise InputError(f"{name} has only one time. Add others, or leave time= out.")
    numbers = _numbers(labels, name)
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


def _numbers(labels: pd.Index, name: str) -> np.ndarray:
    if isinstance(labels, pd.PeriodIndex):
        return np.array([period.ordinal for period in labels], float)
    if labels.inferred_type in ("date", "datetime", "datetime64"):
        return _from_dates(pd.DatetimeIndex(labels).tz_localize(None))
    texts = labels.astype(str).str.strip()
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)
    if np.isfinite(numbers).all():
        _refuse_packed(texts, name)
        return numbers
    spans = [span for text in texts if (span := _SPAN.fullmatch(text))]
    if len(spans) == len(texts):
        # Months, such as 2019-03, are no fixed number of years after their own year.
        lengths = {(int(span[2]) - int(span[1])) % 100 for span in spans}
        if len(lengths) == 1 and lengths.pop() <= 10:
            return np.array([span[1] for span in spans], float)
    if texts.str.fullmatch(r"\d{4}([- ]?[Qq][1-4]|-\d\d(-\d\d)?( 00:00:00)?)").all():
        try:
            starts = [pd.Period(re.sub(" (?=[Qq])", "", text)).start_time for text in texts]
            return _from_dates(pd.DatetimeIndex(starts))
        except ValueError:
            pass
    raise InputError(f"Cannot put the times in {name} in order: {listing(labels)}. {_KINDS}")


def _from_dates(dates: pd.DatetimeIndex) -> np.ndarray:
    """Months, if every date has its own and they are not whole weeks apart; or else days."""
    months = np.array(12 * dates.year + dates.month, float)
    days = np.array((dates - dates.min()) / pd.Timedelta(days=1), float)
    weekly = len(days) > 3 and not (days % 7).any()
    return months if len(set(months)) == len(months) and not weekly else days


def _refuse_packed(texts: pd.Index, name: str) -> None:
    """From 201912 to 202001 is one step, and not 89."""
    packed = r"(19|20)\d\d(\.?[1-4]|\.?(0[1-9]|1[0-2])(\d\d)?)(\.0)?"
    if texts.str.fullmatch(packed).all() and texts.str[:4].nunique() > 1:
        raise InputError(
            f"{name} seems to pack a year and a month or quarter into one number, as in "
            f"{texts[0]}. Write dates, or periods such as '2024-03' or '2024Q1'."
        )
