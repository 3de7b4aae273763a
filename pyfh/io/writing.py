"""Write files whole or not at all, and tables whose text stays text."""

import csv
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from pyfh.errors import InputError, TooLargeError
from pyfh.io.frames import takes_tables

PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".feather")
EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767
# What a spreadsheet would run as a formula. A signed number is harmless.
FORMULA = r"\s*(?:[=@]|[+-].*[^\d.])"


def check_destination(path: PathLike, suffixes: tuple[str, ...] = ()) -> None:
    """Refuse a path that cannot be written, so that callers can ask before a long run."""
    path = Path(path).expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: end its name with one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a regular file")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: you may not write in the folder {path.parent}")


@contextmanager
def atomic_write(path: PathLike, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds.

    A reader sees the old file or the new one, never a part. A replaced file keeps its permissions.
    Unless it is ``durable``, a power cut may still damage it.
    """
    check_destination(path)
    target = Path(path).expanduser().resolve()
    temporary = target.with_name(f".{target.stem[:40]}.{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


@takes_tables
def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table as CSV, TSV, Excel, Parquet or Feather, by the suffix of `path`.

    A named index becomes the first column. Several frames with the same columns are written one
    after another; only the last two hold them in memory together. Text that a spreadsheet would
    run, such as ``=1+1``, is a text cell in Excel and takes a leading apostrophe in CSV.
    """
    if not isinstance(table, Iterable) or isinstance(table, str | Mapping | np.ndarray):
        raise InputError("write_table takes a data frame, such as fit.estimates(), then a path")
    check_destination(path, TABLE_SUFFIXES)
    table = table.to_frame() if isinstance(table, pd.Series) else table
    parts = map(_with_index, [table] if isinstance(table, pd.DataFrame) else table)
    suffix = Path(path).suffix.lower()
    with atomic_write(path) as temporary:
        if suffix == ".xlsx":
            with _workbook(temporary) as book:
                _write_sheet(parts, book.add_worksheet())
        elif suffix in (".parquet", ".feather"):
            _write_arrow(parts, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                _write_text(parts, file, "\t" if suffix == ".tsv" else ",")


def sheet_name(name: str) -> str:
    """Excel allows 31 characters, and none of these."""
    return re.sub(r"[][:*?/\\']", " ", name)[:31]


def write_workbook(tables: list[tuple[str, pd.DataFrame]], path: PathLike) -> None:
    """Write each named table as a sheet, as `write_table` would."""
    check_destination(path, (".xlsx",))
    if len({sheet_name(name).lower() for name, _ in tables}) < len(tables):
        raise InputError(f"cannot write {path}: Excel would give two of its sheets one name")
    with atomic_write(path) as temporary, _workbook(temporary) as book:
        for name, table in tables:
            _write_sheet([_with_index(table)], book.add_worksheet(sheet_name(name)))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    numbered = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    return frame if numbered else frame.reset_index(allow_duplicates=True)


def _inert(values: pd.Series) -> pd.Series:
    if values.dtype.kind != "O":
        return values
    text = values.astype("string")
    return text.mask(text.str.match(FORMULA, na=False), "'" + text)


def _write_text(parts: Iterable[pd.DataFrame], file: TextIO, separator: str) -> None:
    for number, part in enumerate(parts):
        safe = pd.DataFrame({i: _inert(values) for i, (_, values) in enumerate(part.items())})
        header = _inert(pd.Series(part.columns, dtype=object)).tolist() if number == 0 else False
        # The csv module quotes a carriage return only if that ends its lines.
        texts = [values for _, values in safe.items() if values.dtype.kind == "O"]
        returns = "\r" in "".join(map(str, part.columns)) or any(
            text.str.contains("\r", regex=False).any() for text in texts
        )
        quoting: Any = csv.QUOTE_NONNUMERIC if returns else csv.QUOTE_MINIMAL
        safe.to_csv(
            file, sep=separator, index=False, header=header, lineterminator="\n", quoting=quoting
        )


def _write_arrow(parts: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import feather, parquet

    try:
        # A column that is empty in one part has its type from another.
        tables = [pa.Table.from_pandas(part, preserve_index=False) for part in parts]
        whole = pa.concat_tables(tables, promote_options="permissive")
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path.suffix[1:].title()} needs one name and one type for each column ({error}): "
            "write a .csv file"
        ) from error
    write = feather.write_feather if path.suffix.lower() == ".feather" else parquet.write_table
    write(whole.replace_schema_metadata(), path)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    """XlsxWriter hides a full disk in an exception of its own, and leaves its scraps behind."""
    from tempfile import TemporaryDirectory

    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    packed = BytesIO()
    try:
        with (
            TemporaryDirectory(prefix=".pyfh-", dir=path.parent) as scraps,
            Workbook(packed, options | {"tmpdir": scraps}) as book,
        ):
            yield book
    except FileCreateError as error:
        raise OSError(error.args[0].errno, error.args[0].strerror) from error
    path.write_bytes(packed.getbuffer())


def _write_sheet(parts: Iterable[pd.DataFrame], sheet: Any) -> None:
    sheet.freeze_panes(1, 0)
    row = 0
    for part in parts:
        header = [[str(name) for name in part.columns]] if row == 0 else []
        if row + len(header) + len(part) > EXCEL_ROWS or part.shape[1] > _EXCEL_COLUMNS:
            raise TooLargeError(
                f"an Excel sheet holds {EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns: "
                "write a .csv file"
            )
        cells = part.astype(object).where(part.notna(), None)
        for values in chain(header, cells.itertuples(index=False, name=None)):
            for column, value in enumerate(values):
                if isinstance(value, int | float) and abs(value) != float("inf"):
                    sheet.write(row, column, value)
                elif len(str(value)) > _EXCEL_CHARACTERS:
                    raise TooLargeError(
                        f"an Excel cell holds {_EXCEL_CHARACTERS:,} characters, and row "
                        f"{row + 1} has more in column {column + 1}: write a .csv file"
                    )
                elif value is not None:
                    # write() would take "{=1+1}" for an array formula, whatever the options.
                    sheet.write_string(row, column, str(value))
            row += 1
