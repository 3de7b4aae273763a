"""Refuse the rows that are no areas."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io import totals
from pyfh.io.columns import require_one_spelling
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Panel
from pyfh.sae.registry import Options

_SIZES = ("exposure", "effect_scale", "population")
_NAMED = re.compile(totals.NAMED)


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
        _refuse_totals(list(dict.fromkeys(found)), sign)


def require_no_whole(columns: Columns, direct: Array, design: Array, options: Options) -> None:
    """Refuse a row that is the sum of the others and of withheld ones, at most of its times."""
    labels, tables = columns.labels, [np.arange(len(direct))]
    if isinstance(columns, Panel):
        labels, tables = labels.get_level_values(0), columns.slot.members()
    known = np.where(direct > 0, direct, 0)
    tables = [rows for rows in tables if 2.01 * known[rows].max() > known[rows].sum() > 0]
    if not tables:
        return
    named = [name for name in _SIZES if isinstance(options[name], str)]
    sizes = np.column_stack([design, *(columns.numbers(options[name], name) for name in named)])
    found = [
        labels[rows[known[rows].argmax()]]
        for rows in tables
        if totals.is_whole(direct[rows], sizes[rows])
    ]
    times = {name: np.count_nonzero(known[labels == name]) for name in found}
    _refuse_totals(
        [name for name in times if 2 * found.count(name) >= times[name]],
        "about the sum of the others' estimates, if some are withheld",
    )


def _refuse_totals(found: list[Any], sign: str) -> None:
    if found:
        raise InputError(
            f"{listing(found)} {'have' if found[1:] else 'has'} {sign}, and a total is not an "
            "area. Remove the row, as read_table does with leave_out= (--leave-out). If it is "
            "an area, give keep_totals=True (--keep-totals)."
        )
