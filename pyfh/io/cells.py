"""A table between its file and its meaning."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyfh.errors import InputError, TooLargeError, warn

TEXT: Final = pd.StringDtype("pyarrow")
#: How many rows at the top of a file decide its layout.
SAMPLE = 100
MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 100_000_000


def check_size(source: str, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a file past a limit."""
    for amount, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if amount > limit:
            raise TooLargeError(
                f"{source} has more than {limit:,} {unit}, the most that pyfh reads: split it, or "
                "load it with pandas and pass the data frame"
            )


def clean(text: str) -> str:
    """Give one spelling to text that looks the same, so that names compare equal."""
    text = unicodedata.normalize("NFC", text)
    for old, new in (("\xa0", " "), ("\u202f", " "), ("\u200b", ""), ("\ufeff", ""), ("\0", "")):
        text = text.replace(old, new)
    return text


def arrow(column: pd.Series) -> pa.Array:
    """A text column as one Arrow array."""
    array: Any = column.array
    cells = array.__arrow_array__()
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def bounds(cells: pa.Array) -> NDArray[np.int64]:
    """Where each cell starts in the array's buffer, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)


def content(cells: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all the cells, which tell at little cost what no cell holds."""
    ends = bounds(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]


def initials(cells: pa.Array) -> NDArray[np.uint8]:
    """The first byte of each cell, or zero if it is blank."""
    ends = bounds(cells)
    return np.append(content(cells), np.uint8(0))[ends[:-1] - ends[0]] * (np.diff(ends) > 0)


def tidy(cells: pa.Array) -> pa.Array:
    """Cells that are clean and stripped, and blank when missing."""
    cells = cells.fill_null("") if cells.null_count else cells
    data = content(cells)
    lowest = data.min(initial=255)
    if lowest == 0 or data.max(initial=0) > 127:
        odd = pc.match_substring_regex(cells, r"[^\x01-\x7f]")
        cleaned = pa.array(map(clean, cells.filter(odd).to_pylist()), cells.type)
        cells, lowest = pc.replace_with_mask(cells, odd, cleaned), 0
    return pc.utf8_trim_whitespace(cells) if lowest <= ord(" ") else cells


def matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which cells match the pattern from end to end."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def is_text(column: pd.Series) -> bool:
    return column.dtype == TEXT


def as_text(column: pd.Series) -> pd.Series:
    """Cells as codes: blank if missing, and 17.0 as 17, since tools store codes as floats."""
    ready = is_text(column) and not arrow(column).null_count
    text = column if ready else column.astype(TEXT).fillna("")
    cells = arrow(text)
    if (content(cells) == ord(".")).any() and matching(cells, r"(\d+(\.0)?)?").all():
        return text.str.removesuffix(".0")
    return text


@dataclass
class Grid:
    """Every cell of a text file or a sheet, as tidy text, before the header is known."""

    columns: list[pa.Array]
    lines: NDArray[np.intp]
    source: str
    #: Of a text file: its separator, and how many fields each line has.
    separator: str | None = None
    fields: NDArray[np.intp] | None = None
    #: Of a sheet: the cells stored as numbers, by row and column.
    stored: NDArray[np.bool_] | None = None

    def rows(self, positions: Sequence[int] | NDArray[np.intp]) -> list[list[str]]:
        wanted = pa.array(positions, pa.int64())
        cells: list[Any] = [column.take(wanted).to_pylist() for column in self.columns]
        return [list(row) for row in zip(*cells, strict=True)]


@dataclass
class Cells:
    """Rows indexed by their line in the file. Text cells are stripped, and blank when empty."""

    frame: pd.DataFrame
    source: str
    separator: str | None = None
    #: Of a sheet: the cells stored as numbers, whose text always has a decimal point.
    stored: pd.DataFrame | None = None
    left_out: list[str] = field(default_factory=list)

    def place(self, line: object) -> str:
        return f"{'line' if self.separator else 'row'} {line}"

    def error(self, line: object, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(line)}: {problem}")

    def leave_out(self, lines: pd.Index, why: str, show: list[str] | None = None) -> None:
        """Drop rows, and remember them for `report`, by the cells in `show` or their first ones."""
        if lines.empty:
            return
        rows = self.frame.loc[lines[:4], show or self.frame.columns].astype(TEXT).fillna("")
        self.note(lines.tolist(), rows.to_numpy(object).tolist(), why)
        self.frame = self.frame.drop(lines)

    def note(self, lines: list[int], first_rows: list[list[str]], why: str) -> None:
        shown = []
        for line, values in zip(lines, first_rows, strict=False):
            start = ", ".join([value for value in values if value][:3])
            shown.append(f"{self.place(line)} ({start[:60]!r})")
        more = f" and {len(lines) - len(shown):,} more" if len(lines) > len(shown) else ""
        self.left_out.append(f"{', '.join(shown)}{more}, {why}")

    def report(self) -> None:
        if self.left_out:
            warn(f"{self.source}: left out {'; '.join(self.left_out)}")
