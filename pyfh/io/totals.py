"""Find the rows that are totals of other rows.

A reader leaves out those that are beyond doubt. A model never drops a row: it refuses these, and
the doubtful ones too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyfh.io.cells import Cells, arrow, as_text, content, is_text, matching

TOTAL = (
    r"(?i:((grand|state|national|sub)[ -]?)?(totals?|totale|totaal|gesamt|insgesamt|summe)[:.]?)"
)
#: What a total may be called where an area's name should be.
NAMED = (
    rf"(?i:{TOTAL}|(sub-?)?totals?[ ,:].*|.* \(?(sub-?)?total\)?"
    "|[A-Z]{2}_TOT"
    "|sum|mean|average|overall|statewide|all( (areas|counties|districts|regions|states))?)"
)
# A whole is at least this many times its largest part. Below that, chance makes too many sums.
_STANDS_OUT = 2.5
_KEEP = "(keep_totals keeps them)"


def parent_codes(codes: Iterable[object]) -> list[object]:
    """The codes of the nation and of states among the FIPS codes of their counties.

    They are such as 17000, or too short for a county, as 17, US and the 59 of CDC's PLACES are.
    """
    counties, wholes, short = defaultdict(list), {}, []
    for code in codes:
        if re.fullmatch(r"0*[0-9]{1,2}|USA?", str(code)):
            short.append(code)
            continue
        if not re.fullmatch(r"[0-9]{4,5}", str(code)):
            return []
        state, county = divmod(int(str(code)), 1000)
        if county:
            counties[state].append(county % 2)
        else:
            wholes[state] = code
    # Counties have odd numbers, nearly all, which tells them from postcodes and serial numbers.
    odd = [number for numbers in counties.values() for number in numbers]
    if 0 in counties or len(odd) < 3 or sum(odd) < 0.85 * len(odd):
        return []
    if len(short) > len(counties) + 1:  # More than the states and the nation.
        return []
    return short + [code for state, code in wholes.items() if state in counties]


def sums(
    values: NDArray[np.float64], tables: np.ndarray | None, tolerance: float
) -> NDArray[np.intp]:
    """The rows that equal the sum of five or more others in their table, within a tolerance."""
    values = np.where(np.isfinite(values), values, 0)
    if tables is None:
        most = float(values.max())
        if not abs(2 * most - values.sum()) < 2 * tolerance * most:
            return np.empty(0, np.intp)
        tables = np.zeros(len(values), np.intp)
    rest = np.bincount(tables, values)[tables] - values
    found = np.abs(rest - values) < tolerance * values
    if found.any():
        # Chance makes such sums of a doubling series, of two large areas, and of small counts.
        largest = np.zeros(tables.max() + 1)
        np.maximum.at(largest, tables[~found], np.abs(values[~found]))
        found &= values > _STANDS_OUT * largest[tables]
        found &= np.bincount(tables, found)[tables] == 1
        found &= np.bincount(tables, values > 0)[tables] > 5
        found &= (values >= 100) | (np.bincount(tables, values % 1)[tables] > 0)
    return np.flatnonzero(found)


def is_whole(values: NDArray[np.float64], sizes: NDArray[np.float64]) -> bool:
    """Whether the largest value may be the sum of the others and of some that are withheld.

    Those are blank, or else one is absent, and none is above the largest part. A column of
    ``sizes`` in which the row is far the largest, and yet no sum, shows it to be a large area.
    """
    top, withheld = np.nanargmax(values), int(np.isnan(values).sum())
    parts = np.delete(values, top)
    parts = parts[~np.isnan(parts)]
    if np.count_nonzero(parts) < 5 or parts.min() < 0:
        return False
    rest, largest = parts.sum(), parts.max()
    # With no blank to explain the excess, the row must stand further out.
    if not values[top] > (_STANDS_OUT if withheld else 2 * _STANDS_OUT) * largest:
        return False
    if not 0.999 * rest < values[top] < rest + min(max(withheld, 1) * largest, rest):
        return False
    own, others = sizes[top], np.delete(sizes, top, axis=0)
    large = (others.min(axis=0) >= 0) & (own > _STANDS_OUT * others.max(axis=0))
    most = 1.01 * others.sum(axis=0) + (0 if withheld else others.max(axis=0))
    summed = (own > 0.99 * others.sum(axis=0)) & (own < most)
    large &= others.any(axis=0)
    return bool((large & summed).any() or not large.any())


def drop_named(cells: Cells, area: str | None, codes: Collection[str]) -> None:
    """Leave out the rows that are totals by their name or their code."""
    frame = cells.frame
    total, parent = np.zeros((2, len(frame)), bool)
    for name, column in frame.items():
        if name in codes:
            column = as_text(column)
        elif not is_text(column) or content(arrow(column)).max(initial=0) < ord("A"):
            continue
        encoded = pc.dictionary_encode(arrow(column))
        labels, rows = encoded.dictionary, encoded.indices.to_numpy()
        if name in codes and pc.ends_with(labels, "000").true_count:
            parent |= column.isin(
                parent_codes(c for c in labels.to_pylist() if c.isdigit())
            ).to_numpy()
        if content(labels).max(initial=0) < ord("A"):
            continue
        called = matching(labels, NAMED)
        if called.all() or not called.any():
            continue
        if area is not None:
            total |= called[rows] & (name == area or (as_text(frame[area]) == "").to_numpy(bool))
        elif len(labels) > max(2, len(column) / 2):
            total |= called[rows]
        elif len(labels) > 25:  # With fewer, "Total" is a category such as a sex or an age group.
            total |= matching(labels, TOTAL)[rows]
    if not (total | parent).any():
        return
    cells.leave_out(frame.index[total], f"as totals {_KEEP}")
    cells.leave_out(
        frame.index[parent & ~total], f"as the nation or a state, by their codes {_KEEP}"
    )


def drop_sums(cells: Cells, each: list[str]) -> None:
    """Leave out a row that is the sum of the others to five digits, or in two columns."""
    frame = cells.frame
    if frame.empty:
        return
    tables = frame.groupby(each, dropna=False, observed=True).ngroup().to_numpy() if each else None
    evidence: dict[int, int] = defaultdict(int)
    for _, column in frame.items():
        if column.dtype.kind in "if":
            values = column.to_numpy(float)
            for row in sums(values, tables, 1e-4):
                digits = f"{values[row]:.9g}".partition("e")[0].replace(".", "").strip("0")
                exact = len(digits) >= 5 and row in sums(values, tables, 1e-6)
                evidence[row] += 2 if exact else 1
    rows = sorted(row for row, weight in evidence.items() if weight >= 2)
    cells.leave_out(frame.index[rows], f"as the sum of the other rows {_KEEP}")
