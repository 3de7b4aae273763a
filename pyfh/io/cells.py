"""A table between its file and its meaning."""

import unicodedata
from dataclasses import dataclass, field
from typing import Final

import pandas as pd

from pyfh.errors import InputError, TooLargeError, warn

TEXT: Final = "string[pyarrow]"
MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000


def check_size(source: str, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a file past a limit."""
    for amount, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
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


def is_text(column: pd.Series) -> bool:
    return column.dtype == TEXT


def as_text(column: pd.Series) -> pd.Series:
    """Cells as codes: blank if missing, and 17.0 as 17, since tools store codes as floats."""
    text = column.astype(TEXT).fillna("")
    if text.str.endswith(".0").any() and text.str.fullmatch(r"(\d+(\.0)?)?").all():
        return text.str.removesuffix(".0")
    return text


@dataclass
class Cells:
    """Rows indexed by their line in the file. Text cells are stripped, and blank when empty."""

    frame: pd.DataFrame
    source: str
    #: Of a text file: its separator, and how many fields each line has.
    separator: str | None = None
    fields: pd.Series | None = None
    #: Of a spreadsheet: the cells stored as numbers, whose text always has a decimal point.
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
        shown = []
        for line, *values in rows.itertuples(name=None):
            start = ", ".join([value for value in values if value][:3])
            shown.append(f"{self.place(line)} ({start[:60]!r})")
        more = f" and {len(lines) - 4:,} more" if len(lines) > 4 else ""
        self.left_out.append(f"{', '.join(shown)}{more}, {why}")
        self.frame = self.frame.drop(lines)

    def report(self) -> None:
        if self.left_out:
            warn(f"{self.source}: left out {'; '.join(self.left_out)}")
