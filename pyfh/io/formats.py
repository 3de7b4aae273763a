"""Get the cells out of each kind of file, through the library that parses it."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, PyfhError, listing
from pyfh.io.cells import TEXT, Cells, check_size, clean
from pyfh.io.columns import plain
from pyfh.io.layout import SAMPLE, take_header

_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".sav", ".rds", ".rda", ".rdata", ".pdf")


def load_cells(
    path: Path, wanted: Collection[str], sheet: str | None, separator: str | None
) -> Cells:
    """The table in a file, under its column names. `wanted` names help to find it."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    check_size(path.name, size=path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"pyfh does not read {suffix} files: save {path.name} as .xlsx or .csv")
    if suffix in (".zip", ".gz"):
        raise InputError(f"{path.name} is compressed: unpack it, and give the table inside")
    if suffix in _TYPED:
        with _parsing(path):
            return _typed_cells(_TYPED[suffix](path), path.name)
    if suffix in (".xlsx", ".xlsm"):
        with _parsing(path):
            cells = _excel(path, wanted, sheet)
    elif suffix == ".json":
        with _parsing(path):
            cells = _census_json(path)
    else:
        cells = _delimited(path, separator)
    take_header(cells, wanted)
    return cells


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (PyfhError, MemoryError):
        raise
    except Exception as error:  # The parsers share no class for a damaged file.
        raise InputError(
            f"{path.name} cannot be read as a {path.suffix} file ({error}): export it again"
        ) from error


def _delimited(path: Path, separator: str | None) -> Cells:
    from charset_normalizer import from_bytes

    data = path.read_bytes()
    lines = max(data.count(b"\n"), data.count(b"\r"))
    check_size(path.name, rows=lines - 1)
    # The library's scores are made for prose: on tables they reject a column of ±, and can rank
    # Windows text above valid UTF-8.
    readings = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    decoded = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if decoded is None:
        raise InputError(f"{path.name} is not UTF-8, UTF-16 or Windows text: save it as CSV UTF-8")
    file = io.TextIOWrapper(io.BytesIO(clean(str(decoded)).encode()), "utf-8", newline="")
    del data, readings, decoded
    separator = separator or _separator(list(islice(filter(str.strip, file), SAMPLE)))
    file.seek(0)

    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    blocks, starts = [], [1]
    fields: list[int] = []
    try:
        while True:
            rows = []
            for row in islice(reader, 20_000):
                rows.append(row)
                starts.append(reader.line_num + 1)
            if not rows:
                break
            fields += map(len, rows)
            check_size(path.name, rows=lines - 1, columns=max(fields[-len(rows) :]))
            blocks.append(_text_frame(rows))
    except csv.Error as error:
        raise InputError(
            f"{path.name}, line {starts[-1]}: a quoted field does not end where it should "
            f"({error}). Close the quotation mark, or double one that is part of the text"
        ) from error
    frame = pd.concat(blocks).fillna("") if blocks else pd.DataFrame()
    frame.index = pd.Index(starts[:-1])
    # Aligned columns end in any number of spaces, so their fields are counted by content.
    counts = (frame != "").sum(axis=1) if separator == " " else pd.Series(fields, frame.index)
    return Cells(frame, path.name, separator, counts)


def _separator(lines: list[str]) -> str:
    """The separator that gives the most lines the same number of fields.

    `csv.Sniffer` takes decimal commas for separators, and gives up at a title.
    """
    lines = [line[:100_000] for line in lines if not line.startswith("# ")]

    def agreement(separator: str) -> int:
        rows = (next(csv.reader([line], delimiter=separator)) for line in lines)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0)

    best = max("\t;|,", key=agreement)
    return " " if agreement(best) < 2 <= agreement(" ") or not agreement(best) else best


def _text_frame(rows: list[list[str]]) -> pd.DataFrame:
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    return pd.DataFrame(
        {i: pd.Series(values, dtype=TEXT).str.strip() for i, values in columns},
        index=pd.RangeIndex(len(rows)),
    )


def _census_json(path: Path) -> Cells:
    rows = json.loads(path.read_bytes())
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise ValueError("it is not a list of rows, as the Census API gives")
    check_size(path.name, rows=len(rows), columns=len(rows[0]))
    frame = _text_frame([["" if v is None else clean(str(v)) for v in row] for row in rows])
    frame.index += 1
    return Cells(frame, path.name, stored=frame.notna())


def _excel(path: Path, wanted: Collection[str], name: str | None) -> Cells:
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import EMPTY_CELL

    with zipfile.ZipFile(path) as archive:
        check_size(path.name, size=sum(member.file_size for member in archive.infolist()))
    rows, stored, valueless, width = [], [], set(), 0
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        sheet = _sheet(book.worksheets, wanted, name, path.name)
        for row in sheet.iter_rows():
            texts = [_cell_text(cell) for cell in row]
            while texts and not texts[-1]:
                texts.pop()
            rows.append(texts)
            stored.append([type(cell.value) in (int, float) for cell in row[: len(texts)]])
            valueless |= {
                (cell.row, cell.column)
                for cell in row
                if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            }
            width = max(width, len(texts))
            check_size(path.name, rows=len(rows), columns=width)
    if valueless:
        _refuse_uncalculated(path, sheet.title, valueless)
    lines = pd.RangeIndex(1, len(rows) + 1)
    return Cells(
        _text_frame(rows).set_axis(lines),
        f"{path.name} (sheet {sheet.title!r})",
        stored=pd.DataFrame([row + [False] * (width - len(row)) for row in stored], lines),
    )


def _refuse_uncalculated(path: Path, title: str, valueless: set[tuple[int, int]]) -> None:
    """A formula saved without its result would pass for an empty cell."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True)) as book:
        book[title].reset_dimensions()
        for row in book[title].iter_rows():
            for cell in row:
                if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                    raise InputError(
                        f"{path.name}, cell {cell.coordinate}: the formula has no saved result. "
                        "Open the file in a spreadsheet program and save it"
                    )


def _sheet(sheets: list[Any], wanted: Collection[str], name: str | None, source: str) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table.
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == name.strip().casefold():
                return sheet
        titles = listing(repr(sheet.title) for sheet in sheets)
        raise InputError(f"{source} has no sheet {name!r}, only {titles}")

    def promise(sheet: Any) -> tuple[bool, int]:
        rows = [[*filter(None, map(_cell_text, row))] for row in islice(sheet.iter_rows(), SAMPLE)]
        data = sum(len(row) > 1 and any(re.fullmatch(r"[-\d.,]+", c) for c in row) for row in rows)
        names = {plain(cell) for row in rows for cell in row}
        return data > 1, sum(plain(column) in names for column in wanted)

    promises = [promise(sheet) for sheet in sheets]
    best = [sheet for sheet, score in zip(sheets, promises, strict=True) if score == max(promises)]
    if len(best) > 1 and max(promises)[0]:
        titles = listing(repr(sheet.title) for sheet in best)
        raise InputError(
            f"{source} has tables on sheets {titles}: choose one with sheet= (--sheet)"
        )
    return best[0]


def _cell_text(cell: Any) -> str:
    """What a cell shows, without its rounding."""
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else clean(str(value)).strip()
    style = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    if "%" in style:
        return f"{value * 100:.15g}%"
    if re.fullmatch("0{2,}", style) and value == int(value):
        return str(int(value)).zfill(len(style))
    return repr(value)


def _typed_cells(frame: pd.DataFrame, source: str) -> Cells:
    check_size(source, rows=len(frame), columns=frame.shape[1])
    frame = frame.reset_index(drop=frame.index.names == [None])
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    frame.attrs = {}
    for name, column in frame.items():
        if column.dtype == np.float32:
            frame[name] = column.to_numpy().astype(str).astype(float)  # 1.1, not 1.10000002.
        elif pd.api.types.infer_dtype(column) == "decimal" or column.dtype.kind == "f":
            frame[name] = column.astype(float)
        elif column.dtype.kind == "O":
            text = column.astype(TEXT).fillna("")
            frame[name] = text.map(clean).astype(TEXT).str.strip()
    return Cells(frame.rename(columns=lambda name: clean(str(name)).strip()), source)


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    check_size(path.name, rows=about.num_rows, columns=about.num_columns)
    return pd.read_parquet(path)


def _sas_transport(path: Path) -> pd.DataFrame:
    reader: Any = pd.read_sas(path, format="xport", encoding="cp1252", iterator=True)
    with reader:
        # pandas takes blank text in the last rows for padding, and would drop those rows.
        used = len(path.read_bytes().rstrip(b" ")) - reader.record_start
        reader.nobs = -(-used // reader.record_length)
        check_size(path.name, rows=reader.nobs)
        frame = reader.read()
    # It also decodes the format's zero as the smallest IBM float, 16⁻⁶⁵.
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = numbers.mask(np.abs(numbers) == 16.0**-65, 0.0)
    return frame


_TYPED: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".dta": pd.read_stata,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".sas7bdat": lambda path: pd.read_sas(path, format="sas7bdat", encoding="infer"),
    ".xpt": _sas_transport,
}
