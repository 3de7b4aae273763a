"""Tell a table's header and data from the titles, units and notes around them.

A row is left out only if it cannot be an area. One that could be stays, or is an error.
"""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyfh.errors import InputError, warn
from pyfh.io.cells import SAMPLE, Cells, Grid, content, initials, matching
from pyfh.io.columns import distinct, plain
from pyfh.io.numbers import MISSING, is_number
from pyfh.io.totals import TOTAL

_RULE = "[-–—_=]*"
_COMMENT = "(?is:(#|(notes?|sources?):).*)"
#: The first bytes of those two.
_MARKS = np.isin(np.arange(256), list("\0-–_=#NnSs".encode()))
_SOURCE = "sources?|fontes?|fuentes?|quellen?|bron"
_NOTE = re.compile(
    rf"(?i)(not[ea]s?|{_SOURCE}|footnotes?)( ?\d*[:.]| [-–])|[*†]+ |[`©]|\(\w+\) |\d+/ "
)

Row = list[str]
Positions = NDArray[np.intp]


def take_header(grid: Grid, wanted: Collection[str], missing: Collection[str]) -> Cells:
    """Name the columns from the header, and drop what is not data above and below it."""
    cells = Cells(pd.DataFrame(), grid.source, grid.separator)
    first = next((c for c in grid.columns if content(c).size), grid.columns[0])
    marked = np.flatnonzero(_MARKS[initials(first)])
    kept, comments = _blank_and_comments(grid, marked)
    top = np.flatnonzero(kept & ~comments)[:SAMPLE]
    if not top.size:
        raise InputError(f"{grid.source} {'has only comments' if kept.any() else 'is empty'}")

    def leave_out(rows: Positions, why: str) -> None:
        if (rows := rows[kept[rows]]).size:
            cells.note(grid.lines[rows].tolist(), grid.rows(rows[:4]), why)
            kept[rows] = False

    rows = grid.rows(top)
    at = _header_row(rows, wanted)
    header, line = rows[at], grid.lines[top[at]]
    numbers = [name for name in header if is_number(name)]
    if len(numbers) == len(header) or not all(map(str.isdigit, numbers)):
        raise cells.error(line, "numbers stand where column names should: add a row of names")
    start, names = _stacked(rows, at, grid.lines[top], wanted)
    kept[top[start : at + 1]] = False
    kept[top[0]] &= not re.fullmatch("(?i)sep=.?", rows[0][0])
    leave_out(np.arange(top[at]), "above the header")
    leave_out(_notes(grid, np.flatnonzero(kept)[-SAMPLE:]), "below the table")
    leave_out(np.flatnonzero(comments), "as comments")
    j = next(j for j, name in enumerate(header) if name)
    alike = pc.indices_nonzero(pc.equal(grid.columns[j], header[j])).to_numpy().astype(np.intp)
    if (alike := alike[kept[alike]]).size:
        leave_out(alike[[row == header for row in grid.rows(alike)]], "repeating the header")
    below = [rows[i] for i in np.flatnonzero(kept[top])[:20]]
    if below and "Geographic Area Name" in below[0]:
        kept[kept.argmax()] = False  # Every Census download has this row: nothing to report.
    elif _are_units(below, missing) or _are_labels(below, missing):
        leave_out(np.flatnonzero(kept)[:1], "as units or labels")

    body = np.flatnonzero(kept)
    _check_fields(grid, body, top[at], names, cells)
    whole = body.size and body[-1] - body[0] + 1 == body.size
    columns = [c[body[0] : body[-1] + 1] if whole else c.take(body) for c in grid.columns]
    headers = distinct([" ".join(name.split()) for name in names])
    used = [j for j, column in enumerate(columns) if names[j] or content(column).size]
    lines = pd.Index(grid.lines[body])
    texts = {headers[j]: pd.arrays.ArrowStringArray(columns[j]) for j in used}
    cells.frame = pd.DataFrame(texts, lines, copy=False)
    if grid.stored is not None:
        cells.stored = pd.DataFrame(grid.stored[body][:, used], lines, list(texts))
    return cells


def _blank_and_comments(grid: Grid, marked: Positions) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are not blank or ruled, and which are comments."""
    kept, comments = np.ones(len(grid.lines), bool), np.zeros(len(grid.lines), bool)
    blank = marked
    for column in grid.columns:
        blank = blank[matching(column.take(blank), _RULE)] if blank.size else blank
    kept[blank] = False
    marked = marked[kept[marked]]
    if marked.size:
        marked = marked[matching(grid.columns[0].take(marked), _COMMENT)]
        for position, (text, *rest) in zip(marked, grid.rows(marked), strict=True):
            spaced = text.startswith("#") and grid.separator == " "
            worded = re.search(r" \D", text) and not any(map(is_number, rest))
            comments[position] = bool(spaced or worded)
    return kept, comments


def _has_values(row: Row) -> bool:
    """Whether a row has numbers other than years, which may name columns."""
    return any(is_number(cell) and not re.fullmatch(r"(19|20)\d\d", cell) for cell in row)


def _header_row(rows: list[Row], wanted: Collection[str]) -> int:
    """The first row as wide as the data, unless a row of names holds more of those wanted."""
    width = [len(row) - row.count("") for row in rows]
    usual = sorted(width)[-(-3 * (len(rows) - 1) // 4)]
    # R and pandas leave the rows' names without a name, and a user may move those to the end.
    unnamed = [not row[0] or (usual > 5 and all(row[:-1]) and not row[-1]) for row in rows]
    first = next(i for i in range(len(rows)) if width[i] + unnamed[i] >= usual)

    keys = {plain(name) for name in wanted}
    wide = [i for i in range(min(first + 3, len(rows))) if width[i] > max(1, usual / 2)]
    named = {i: len(keys & set(map(plain, rows[i]))) for i in wide}
    best = max(named, key=named.__getitem__, default=first)
    if named.get(best, 0) > named.get(first, 0):
        return best
    if _has_values(rows[first]):
        # Data wider than its header: the header is the row of words just before it.
        return max((i for i in wide if i < first and not _has_values(rows[i])), default=first)
    # A row that names groups of columns, again and again, stands above their own names.
    below = rows[first + 1 : first + 2]
    repeats = len({*rows[first], ""}) <= width[first]
    if repeats and below and width[first + 1] >= width[first] and not _has_values(below[0]):
        return first + (len({*below[0]} - MISSING) > len({*rows[first], ""}))
    return first


def _stacked(
    rows: list[Row], at: int, lines: Positions, wanted: Collection[str]
) -> tuple[int, Row]:
    """Where the header starts, and its names: with the rows above it, if they need them."""
    header, start = rows[at], at
    while start and lines[start - 1] + 1 == lines[start]:
        above = rows[start - 1]
        if not any(above[1:]) or _has_values(above) or above[0].endswith(":"):
            break
        start -= 1
    counts = Counter(header)
    repeated = [j for j, name in enumerate(header) if name and counts[name] > 1]
    upper = [list(row) for row in rows[start:at]]
    blank = any(row[j] for row in upper for j, name in enumerate(header) if not name)
    if not (upper and (repeated or blank)):
        return at, header
    for row in upper:
        # A name over a group of columns is written once, above the first of them.
        for j in repeated if repeated and row[repeated[0]] else ():
            row[j] = row[j] or (row[j - 1] if j - 1 in repeated else "")
    keys = {plain(name) for name in wanted}
    names = [
        name if counts[name] == 1 and plain(name) in keys else " ".join([*words, name]).strip()
        for *words, name in zip(*upper, header, strict=True)
    ]
    return start, names


def _notes(grid: Grid, tail: Positions) -> Positions:
    """The notes that end a table. A long name with no values is an unsampled area, and stays."""
    if tail.size < 2 or sum(map(is_number, grid.rows(tail[-1:])[0])) > 1:
        return tail[:0]
    rows, lines = [[*filter(None, row)] for row in grid.rows(tail)], grid.lines[tail]
    coded = all(is_number(row[0]) for row in rows if len(row) > 1 and any(map(is_number, row)))
    start = len(rows)
    # Below the source there may be a legend, in columns of its own, but no more data.
    for i in reversed(range(1, len(rows))):
        if any(map(is_number, rows[i][1:])):
            break
        if len(rows[i]) == 1 and re.match(f"(?i)({_SOURCE}) ?:", rows[i][0]):
            start = i
    for i in reversed(range(1, start)):
        text = rows[i][0]
        if len(rows[i]) > 1 and (any(map(is_number, rows[i])) or not _NOTE.match(text)):
            break
        words = len(text.split())
        set_apart = lines[i] > lines[i - 1] + 1 or re.fullmatch(TOTAL, rows[i - 1][0])
        sentence = ": " in text or (words > 3 and text.endswith("."))
        bare = grid.fields is not None and grid.fields[tail[i]] == 1
        prose = (sentence and (set_apart or bare)) or (words > 2 and set_apart and (bare or coded))
        if _NOTE.match(text) or prose:
            start = i
    line, (text, *rest) = lines[start - 1], rows[start - 1]
    if not rest and len(re.findall(r"\b[a-z]{4,}", text)) > 1:
        warn(
            f"{grid.source}: {text!r}, on line {line}, is kept as an area without an estimate. "
            "If it is a note, remove it or name it in leave_out= (--leave-out)"
        )
    return tail[start:]


def _are_units(rows: list[Row], missing: Collection[str]) -> bool:
    """Whether the first row names no area, and has words where all the others have numbers."""
    if len(rows) < 2 or any(
        re.match(r"[-+<>]?[.,]?\d", cell) and is_number(cell) for cell in rows[0]
    ):
        return False
    marks = MISSING | {mark.lower() for mark in missing}
    units = 0
    for j, (word, *rest) in enumerate(zip(*rows, strict=True)):
        if not word or word.lower() in marks:
            if word and not j:
                return False
        elif 2 * sum(map(is_number, rest)) > sum(map(bool, rest)):
            # The first column's numbers may be codes, and this word another.
            units += bool(j and word not in rest and re.search(r"[^\W\d]{2}|[%$€£]", word))
        elif not re.fullmatch(r"[(\[].*[)\]]", word):
            return False
    return units > 0


def _are_labels(rows: list[Row], missing: Collection[str]) -> bool:
    """Whether the first row is a second header: different words over codes and over all numbers."""
    marks = MISSING | {mark.lower() for mark in missing}
    over_numbers, over_codes = [], False
    for word, *rest in zip(*rows, strict=True):
        worded = bool(re.search(r"[^\W\d]{3}", word)) and word.lower() not in marks
        if 2 * sum(map(is_number, rest)) > sum(map(bool, rest)):
            over_numbers.append(word if worded and word not in rest else "")
        if len(rest) > 2 and all(re.fullmatch(r"\w*\d\w*", cell) for cell in rest):
            over_codes |= worded and not re.search(r"\d", word) and word == rows[0][0]
    return over_codes and all(over_numbers) and len(set(over_numbers)) == len(over_numbers) > 1


def _check_fields(grid: Grid, body: Positions, header: int, names: Row, cells: Cells) -> None:
    """A field too many or too few shifts the rest of its line into the wrong columns."""
    if grid.fields is None or not body.size:
        return
    last = max(j for j, name in enumerate(names) if name)
    fields = grid.fields[body]
    usual = np.bincount(fields).argmax()
    wrong = (fields <= last) | ((fields != usual) & (fields != grid.fields[header]))
    for column in grid.columns[last + 1 :]:
        filled = pc.binary_length(column).to_numpy()[body] > 0
        # A column that every line fills, and that the header has a field for, only lacks a name.
        if not (filled.all() and usual == grid.fields[header] > 5):
            wrong |= filled
    if wrong.any():
        wrong &= ~matching(grid.columns[0], TOTAL)[body] | (fields > last)
    if wrong.any():
        bad = wrong.argmax()
        remedy = (
            f"Name every column, and quote any value that contains {grid.separator!r}"
            if fields[bad] > last
            else "Give the line a field for each column, empty if the value is missing, or start "
            "it with '# ' if it is a note"
        )
        problem = f"{fields[bad]} fields under {last + 1} column names. {remedy}"
        raise cells.error(grid.lines[body[bad]], problem)
