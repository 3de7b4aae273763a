"""Refuse the codes, such as -999, that stand for a missing value among the true ones."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pyfh.errors import InputError
from pyfh.io.numbers import SENTINELS
from pyfh.posterior import Array

# -2³¹ is what R's missing integer becomes on its way to Python.
_ALWAYS = {*SENTINELS, -(2.0**31)}
_CODE = re.compile(r"-[789]|-([5-9])\1+(\.9+)?|-1111+|-?9+[78]|99+(\.9+)?|888+|777+")
# Among fewer values than this, a true one is often far from the rest, and two are often equal.
_MANY = 30


def refuse_codes(
    name: object, values: Array, named: Callable[[NDArray[np.bool_]], str], argument: str = ""
) -> None:
    """``named`` says, for a message, which rows a mask picks out."""
    if argument in ("se", "moe"):
        # Any negative error is refused later, with the advice to blank its estimate too.
        values = values.clip(0)
    if argument == "size" and np.count_nonzero(values >= 97) == 1:
        # One large area's sample often stands apart, at a size that is also a code.
        values = np.where(np.isin(values, (97, 98, 99)), 0, values)
    for extreme in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        if extreme in _ALWAYS or (_reads_as_code(extreme) and _stands_apart(extreme, values)):
            raise InputError(
                f"Column {name!r} has {extreme:.12g}, which looks like a code and not a value, for "
                f"{named(values == extreme)}. If it means a missing value, blank it, or read the "
                f"file with missing='{extreme:.12g}' (--missing). If it is a true value, write it "
                f"as {extreme + 0.001:.14g}."
            )


def _reads_as_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.12g}") is not None


def _stands_apart(code: float, values: Array) -> bool:
    rest = values[np.isfinite(values)]
    repeated = np.count_nonzero(rest == code) > 1
    # Codes come in families, such as 97, 98 and 99, and one must not hide another.
    near = np.unique(rest[rest * code > code**2 / 200])
    family = [v for v in near if _reads_as_code(v) and abs(v) >= min(abs(code) - 2, 97)]
    rest = rest[~np.isin(rest, family)]
    many = rest.size >= _MANY
    # 97 to 99, 777 and 888 are also everyday counts, so they need the most evidence.
    everyday = 0 < code <= 99 or str(code)[0] in "78"
    if rest.size < (_MANY if everyday else 3 if abs(code) >= 99 else 8):
        return False
    if code < 0 <= rest.min() and (code <= -99 or (repeated and many)):
        return True
    if everyday and code < rest.min():
        return False
    gap = max(rest.min() - code, code - rest.max())
    return bool(gap > (1 if repeated and many else 3) * np.ptp(rest))
