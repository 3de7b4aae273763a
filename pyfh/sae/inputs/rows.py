"""Refuse the rows that are no areas, and the values that are no measurements."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io import totals
from pyfh.io.columns import require_one_spelling
from pyfh.io.numbers import SENTINELS
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns

_NAMED = re.compile(totals.NAMED)
# -2³¹ is what R's missing integer becomes on its way to Python.
_ALWAYS = {*SENTINELS, -(2.0**31)}
_CODE = re.compile(r"-[89]|-([5-9])\1+(\.9+)?|-1111+|-?9{2,}[78]|999+(\.9+)?|99\.9+")


def require_areas(columns: Columns, direct: Array, keep_totals: bool) -> None:
    """Refuse a name spelt two ways, and totals. In a panel, each time is a table of its own."""
    labels: Any = columns.labels
    tables = None
    if labels.nlevels > 1:
        labels, tables = labels.get_level_values(0), pd.factorize(labels.droplevel(0))[0]
    names = [] if isinstance(labels, pd.RangeIndex) else list(dict.fromkeys(labels.tolist()))
    require_one_spelling(names, labels.name)
    if keep_totals:
        return
    called = [name for name in names if isinstance(name, str) and _NAMED.fullmatch(name.strip())]
    signs: dict[str, list[Any]] = {
        "the name of a total": called if len(called) < len(names) else [],
        "the code of the nation or of a state": totals.parent_codes(names),
        "the sum of the others' estimates": [labels[i] for i in totals.sums(direct, tables, 1e-3)],
    }
    for sign, found in signs.items():
        if found := list(dict.fromkeys(found)):
            raise InputError(
                f"{listing(found)} {'have' if found[1:] else 'has'} {sign}, and a total is not an "
                "area. Remove the row, as read_table does with leave_out= (--leave-out). If it is "
                "an area, give keep_totals=True (--keep-totals)."
            )


def require_measurements(name: str, values: Array, columns: Columns) -> None:
    """Refuse a value such as -999 or 9999 that stands far from all the others."""
    for extreme in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        if extreme not in _ALWAYS and not _CODE.fullmatch(f"{extreme:.12g}"):
            continue
        rest = values[np.isfinite(values)]
        alike = [v for v in np.unique(rest[rest * extreme > extreme**2 / 200]) if _is_code(v)]
        rest = rest[~np.isin(rest, [extreme, *alike])]
        if extreme not in _ALWAYS:
            if rest.size < (3 if abs(extreme) >= 99 else 8):
                continue
            gap = max(rest.min() - extreme, extreme - rest.max())
            if gap <= 3 * np.ptp(rest) and not extreme <= -99 < 0 <= rest.min():
                continue
        columns.fail(
            values == extreme,
            f"Column {name!r} has {extreme:.12g}, which looks like a code and not a value,",
            f"If it means a missing value, blank it, or read the file with missing='{extreme:.12g}'"
            f" (--missing). If it is a true value, write it as {extreme + 0.001:.14g}.",
        )


def _is_code(value: float) -> bool:
    return abs(value) >= 99 and _CODE.fullmatch(f"{value:.12g}") is not None
