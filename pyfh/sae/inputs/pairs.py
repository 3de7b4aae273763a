"""Find the pairs of neighbours in a table that may have names, lengths and weights beside them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.codes import match_codes
from pyfh.io.columns import unnumbered
from pyfh.io.neighbours.graphs import Links
from pyfh.posterior import Array

KINDS = (
    "neighbours must be a table of pairs with two columns, a mapping from each area to a list of "
    "others, a square matrix, or a map."
)
_WEIGHT = re.compile(r"(?i)2|w|w_?ij|value|freq|weight.*")
_ADJACENT = re.compile(r"(?i).*(adj|contig|neighbou?r|touch).*")
_FLAGS = {"yes": 1, "no": 0, "y": 1, "n": 0, "true": 1, "false": 0}


def from_pairs(table: pd.DataFrame, labels: pd.Index) -> Links:
    ends = _area_columns(table, labels)
    if table[ends[1]].count() < table[ends[0]].count() / 2:
        ends.reverse()  # The second is the one that names an area only once.
    first, second = (table[name].to_numpy(object) for name in ends)
    given = _weights(table.drop(columns=ends), table[ends])
    weights = np.ones(len(table)) if given is None else given
    headers = [unnumbered(name) for name in ends if isinstance(name, str)]
    if pd.isna(first[0]) and len(headers) == 2:
        # The Census Bureau's file of 2010 has no header: that was its first pair.
        first, second = np.insert(first, 0, headers[0]), np.insert(second, 0, headers[1])
        weights = np.insert(weights, 0, 1)
    elif len(headers) == 2 and (match_codes(headers, labels) >= 0).all():
        raise InputError("The neighbours' header is a pair of areas. Add a header row: from, to.")
    codes, areas = pd.factorize(np.concatenate([_filled_down(first, second), second]))
    ours, theirs = codes.reshape(2, -1)
    kept = (ours >= 0) & (theirs >= 0)  # A blank stands beside an island.
    return Links(
        areas.tolist(),
        ours[kept],
        theirs[kept],
        weights[kept],
        complete=False,
        directed=given is not None,
    )


def _area_columns(table: pd.DataFrame, labels: pd.Index) -> list[Any]:
    """The two columns that name far more areas than any other."""
    names = list(table.columns)
    if len(names) > 2 and len(table):
        counts = {name: _areas_named(table[name], labels) for name in names}
        *_, third, second, _ = sorted(counts.values())
        if third <= second / 2 and second:
            names = [name for name in names if counts[name] >= second]
    if len(names) != 2 or table.empty or not table.columns.is_unique:
        raise InputError(
            f"{KINDS} This has the columns {listing(map(repr, table.columns))}: keep the two that "
            f"name areas as the table does ({listing(labels, 3)})."
        )
    return names


def _areas_named(column: pd.Series, labels: pd.Index) -> int:
    # R and pandas write the rows' numbers first.
    if str(column.name) in ("column_1", "Unnamed: 0", "X", "index") and column.is_unique:
        return 0
    if column.dtype.kind == "f" != labels.dtype.kind and (column % 1 > 0).any():
        return 0
    return len(set(match_codes(column, labels)) - {-1})


def _filled_down(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """An area may be named only on the first of its lines."""
    blank = pd.isna(first)
    if (blank & ~pd.isna(second)).any() and (blank[0] or not pd.Index(first[~blank]).is_unique):
        raise InputError(
            f"The neighbours' first column is blank beside {listing(second[blank])}. Name the "
            "area on every line, and put an island in the first column."
        )
    return first[np.maximum.accumulate(np.where(blank, 0, np.arange(len(first))))]


def _weights(others: pd.DataFrame, pairs: pd.DataFrame) -> Array | None:
    """Those of the one column that says whether, or how far, a pair are neighbours."""
    numbers = {name: x for name in others if (x := _numbers(others[name])) is not None}
    flags = [name for name, x in numbers.items() if set(x[np.isfinite(x)]) == {0, 1}]
    named = [name for name in numbers if _WEIGHT.fullmatch(str(name))]
    named += [name for name in flags if name not in named and _ADJACENT.fullmatch(str(name))]
    # A table of all the pairs needs such a column, whatever its name.
    areas = max(pairs.nunique())
    chosen = named or (flags if len(pairs) >= areas * (areas - 1) / 2 else [])
    if len(chosen) > 1 or (flags and not chosen):
        raise InputError(
            f"It is not clear whether {listing(map(repr, chosen or flags))} says which pairs are "
            "neighbours. If a column does, call it weight, and remove the others."
        )
    return numbers[chosen[0]] if chosen else None


def _numbers(column: pd.Series) -> Array | None:
    """A column that is mostly numbers, or yes and no, with NaN for the rest."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    words = column.astype(str).str.lower()
    numbers = np.asarray(words.map(_FLAGS).fillna(pd.to_numeric(words, errors="coerce")), float)
    return numbers if 2 * np.isfinite(numbers).sum() > column.count() else None
