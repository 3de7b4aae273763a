"""Tell a table's header and data from the titles, units, totals and notes around them."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.io.cells import Cells, is_text
from pyfh.io.columns import plain
from pyfh.io.numbers import MISSING, is_number

#: How many rows at the top of a file decide its layout.
SAMPLE = 200

_TOTAL = (
    r"(?i:((grand|state|national|sub)[ -]?)?(totals?|totale|totaal|gesamt|insgesamt|summe)[:.]?)"
)
_TOTAL_AMONG_AREAS = (
    rf"(?i:{_TOTAL}|(sub-?)?totals?[ ,:].*|.* \(?(sub-?)?total\)?"
    "|sum|mean|average|overall|statewide|all( (areas|counties|districts|regions|states))?)"
)
_NOTE = re.compile(r"(?i)(notes?|sources?|footnotes?)( ?\d*[:.]| [-–])|[*†`©]|\(\w+\) |\d+/ ")


def take_header(cells: Cells, wanted: Collection[str]) -> None:
    """Name the columns from the header row, and drop what is not data above and below it."""
    ruled = cells.frame.isin(["", "-", "--", "–", "—"]).all(axis=1)
    cells.frame = cells.frame.loc[~ruled, (cells.frame != "").any()]
    if cells.frame.empty:
        raise InputError(f"{cells.source} is empty")
    top = cells.frame.head(SAMPLE)
    line = _header_line(top.drop(_comments(top, cells.separator)), wanted, cells.source)
    header = cells.frame.loc[[line]].iloc[0]
    numbers = [name for name in header.tolist() if is_number(name)]
    if len(numbers) == len(header) or not all(map(str.isdigit, numbers)):
        raise cells.error(line, "numbers stand where column names should: add a row of names")

    above = cells.frame.index[cells.frame.index < line]
    hint = above[cells.frame.iloc[: len(above), 0].str.fullmatch("(?i)sep=.?").to_numpy(bool)]
    cells.frame = cells.frame.drop([line, *hint])
    cells.leave_out(above.difference(hint), "above the header")
    _drop_notes(cells)
    cells.leave_out(_comments(cells.frame, cells.separator), "as comments")
    alike = cells.frame[cells.frame.iloc[:, 0] == header.iloc[0]]
    cells.leave_out(alike.index[(alike == header).all(axis=1)], "repeating the header")
    _drop_second_header(cells)
    _check_fields(cells, line, header)

    used = [i for i in header.index.tolist() if header[i] or (cells.frame[i] != "").any()]
    names = [" ".join(header[i].split()) or f"column_{i + 1}" for i in used]
    for name, count in Counter(names).items():
        if count > 1:
            raise cells.error(line, f"{count} columns are named {name!r}: give each its own name")
    cells.frame = cells.frame[used].set_axis(names, axis=1)
    if cells.stored is not None:
        cells.stored = cells.stored[used].set_axis(names, axis=1)


def _header_line(top: pd.DataFrame, wanted: Collection[str], source: str) -> int:
    """The first row as wide as the data, unless a row of names holds more of those wanted."""
    rows = dict(zip(top.index, top.to_numpy(object).tolist(), strict=True))
    if not rows:
        raise InputError(f"{source} starts with comments only: add a row of names")
    width = {line: sum(map(bool, row)) for line, row in rows.items()}
    usual = np.quantile(list(width.values()), 0.75, method="higher")
    # R and pandas leave the name of the first column blank.
    first = next(line for line, row in rows.items() if width[line] + (not row[0]) >= usual)

    keys = {plain(name) for name in wanted}
    named = {
        line: len(keys & set(map(plain, row)))
        for line, row in rows.items()
        if line <= first + 2 and width[line] > 1
    }
    best = max(named, key=named.__getitem__, default=first)
    if named.get(best, 0) > named.get(first, 0):
        return best
    if any(map(is_number, rows[first])):
        # Data wider than its header: the header is the row of words just before it.
        before = [line for line in rows if line < first and width[line] > max(1, usual / 2)]
        return next((n for n in reversed(before) if not any(map(is_number, rows[n]))), first)
    return first


def _comments(frame: pd.DataFrame, separator: str | None) -> pd.Index:
    marked = frame[frame.iloc[:, 0].str.match("(?i:#|(notes?|sources?):)")]
    return pd.Index(
        line
        for line, first, *rest in marked.itertuples(name=None)
        if (first.startswith("#") and separator == " ")
        or (re.search(r" \D", first) and not any(map(is_number, rest)))
    )


def _drop_notes(cells: Cells) -> None:
    """Notes end a table and fill one cell. So may an unsampled area, which must stay."""
    tail = cells.frame.tail(SAMPLE + 1)
    lines, rows = list(tail.index), [[*filter(None, row)] for row in tail.to_numpy(object)]
    longest = max((len(row[0]) for row in rows if len(row) > 1), default=np.inf)
    start = len(rows)
    for i in reversed(range(1, len(rows))):
        text = rows[i][0]
        if len(rows[i]) > 1 and (any(map(is_number, rows[i])) or not _NOTE.match(text)):
            break
        set_apart = lines[i] > lines[i - 1] + 1 or ": " in text or text.endswith(".")
        unlike_a_name = " " in text and len(text) > max(15, longest * (1 if set_apart else 2))
        if _NOTE.match(text) or unlike_a_name or re.fullmatch(_TOTAL, rows[i - 1][0]):
            start = i
    cells.leave_out(pd.Index(lines[start:]), "below the table")


def _drop_second_header(cells: Cells) -> None:
    """Units or labels under the names: a first row of words where all others have numbers."""
    top = cells.frame.head(SAMPLE).to_numpy(object)
    if len(top) < 2 or any(map(is_number, top[0])):
        return
    if "Geographic Area Name" in top[0]:
        cells.frame = cells.frame.iloc[1:]  # Every Census download has this row: nothing to report.
        return
    over_numbers = [
        word
        for word, *rest in top.T
        if word not in rest and 2 * sum(map(is_number, rest)) > sum(map(bool, rest))
    ]
    # Beside a name, one word is more likely a mark for a missing value.
    if len({word.lower() for word in over_numbers} - MISSING) >= (2 if top[0][0] else 1):
        cells.leave_out(cells.frame.index[:1], "as units or labels")


def _check_fields(cells: Cells, line: int, header: pd.Series) -> None:
    """A field too many or too few shifts the rest of its line into the wrong columns."""
    if cells.fields is None or cells.frame.empty:
        return
    last = header.index[header != ""][-1]
    fields = cells.fields[cells.frame.index]
    wrong = (fields <= last) | ~fields.isin([cells.fields[line], fields.mode()[0]])
    wrong |= (cells.frame.loc[:, last + 1 :] != "").any(axis=1)
    wrong &= ~cells.frame.iloc[:, 0].str.fullmatch(_TOTAL) | (fields > last)
    if wrong.any():
        bad = wrong.idxmax()
        remedy = (
            f"Name every column, and quote any value that contains {cells.separator!r}"
            if fields[bad] > last
            else "Give the line a field for each column, empty if the value is missing"
        )
        raise cells.error(bad, f"{fields[bad]} fields under {last + 1} column names. {remedy}")


def drop_labelled_totals(cells: Cells, area: str | None) -> None:
    """Leave out rows that are called totals where an area's name should be."""
    frame = cells.frame
    total = pd.Series(False, frame.index)
    for name, column in frame.items():
        if not is_text(column):
            continue
        called = column.str.fullmatch(_TOTAL_AMONG_AREAS)
        if called.all() or not called.any():
            continue
        if area is not None:
            total |= called & (name == area or frame[area].isna() | (frame[area] == ""))
        elif (distinct := column.nunique()) > max(2, len(column) / 2):
            total |= called
        elif distinct > 25:  # With fewer, "Total" is a category such as a sex or an age group.
            total |= column.str.fullmatch(_TOTAL)
    cells.leave_out(frame.index[total], "as totals (keep_totals keeps them)")


def drop_summed_total(cells: Cells) -> None:
    """Leave out a first or last row that is the sum of the others, whatever it is called."""
    for name, column in cells.frame.select_dtypes("number").items():
        values = column.to_numpy(float, na_value=np.nan)
        for end in (-1, 0):
            rest = np.delete(values, end)
            # The last test keeps one dominant area, or a doubling series, from passing by chance.
            if (
                (rest > 0).sum() >= 5
                and abs(np.nansum(rest) - values[end]) <= 1e-4 * values[end] < np.inf
                and values[end] > 2.5 * np.nanmax(np.abs(rest))
            ):
                why = f"whose {name!r} is the sum of the other rows (keep_totals keeps it)"
                cells.leave_out(cells.frame.index[[end]], why)
                return
