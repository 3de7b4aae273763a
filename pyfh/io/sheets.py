"""Get the cells of a workbook's sheet or of a JSON table, where some are stored as numbers."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.io.cells import SAMPLE, Grid, check_size, tidy
from pyfh.io.columns import plain
from pyfh.io.writing import EXCEL_ROWS

MAX_WORKBOOK_CELLS = 10_000_000
MAX_JSON_BYTES = 200_000_000

#: A row's number and, by column, the text of each filled cell and whether it was a number.
Row = tuple[int, dict[int, tuple[str, bool]]]
Sheets = dict[str, Callable[[], Iterator[Row]]]


def read_sheet(path: Path, wanted: Collection[str], name: str | None) -> Grid:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _grid(_plain_rows(_json_rows(path)), path.name)
    if suffix != ".xls":
        _check_workbook(path)
    if suffix in (".xls", ".ods"):
        from python_calamine import CalamineWorkbook

        book: Any = CalamineWorkbook.from_path(path)
        sheets: Sheets = {t: partial(_calamine_rows, book, t) for t in book.sheet_names}
    else:
        from openpyxl import load_workbook

        book = load_workbook(path, read_only=True, data_only=True)
        stale = _awaits_calculation(path)
        sheets = {s.title: partial(_excel_rows, s, path.name, stale) for s in book.worksheets}
    with closing(book):
        title = _choose(sheets, wanted, name, path.name)
        return _grid(sheets[title](), f"{path.name} (sheet {title!r})")


def _check_workbook(path: Path) -> None:
    """Count the closing tags of rows and cells, which is a hundred times quicker than parsing."""
    with ZipFile(path) as archive:
        check_size(path.name, size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            rows = cells = 0
            with archive.open(name) as file:
                while block := file.read(2**22):
                    rows += block.count(b"row>")
                    cells += block.count(b"c>") + block.count(b"table-cell>")
                    if rows > EXCEL_ROWS or cells > MAX_WORKBOOK_CELLS:
                        raise TooLargeError(
                            f"{path.name} has a sheet of more than {EXCEL_ROWS:,} rows or "
                            f"{MAX_WORKBOOK_CELLS:,} cells, the most that pyfh reads: save it "
                            "as CSV"
                        )


def _awaits_calculation(path: Path) -> bool:
    """Whether a program that cannot compute formulas wrote the workbook, as XlsxWriter says it did.

    openpyxl answers yes for every workbook that does not say.
    """
    with ZipFile(path) as archive:
        about = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml"))
    return re.search(rb'fullCalcOnLoad="(1|true)"', about) is not None


def _grid(rows: Iterable[Row], source: str) -> Grid:
    lines: list[int] = []
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    numbers: dict[int, list[int]] = defaultdict(list)
    size = 0
    for line, cells in rows:
        for column, (text, is_number) in cells.items():
            texts[column][len(lines)] = text
            size += len(text)
            if is_number:
                numbers[column].append(len(lines))
        lines.append(line)
        check_size(source, size=size, rows=len(lines) - 1, columns=len(texts))
    if not texts:
        raise InputError(f"{source} is empty")
    stored = np.zeros((len(lines), len(texts)), bool)
    columns = []
    for j, column in enumerate(sorted(texts)):
        stored[numbers[column], j] = True
        columns.append(
            tidy(pa.array([*map(texts[column].get, range(len(lines)))], pa.large_string()))
        )
    return Grid(columns, np.array(lines), source, stored=stored)


def _choose(sheets: Sheets, wanted: Collection[str], name: str | None, source: str) -> str:
    if name is not None:
        for title in sheets:
            if title.strip().casefold() == str(name).strip().casefold():
                return title
        raise InputError(f"{source} has no sheet {name!r}, only {listing(map(repr, sheets))}")

    def promise(title: str) -> tuple[bool, int]:
        rows = [[text for text, _ in row.values()] for _, row in islice(sheets[title](), SAMPLE)]
        data = sum(len(row) > 1 and any(re.fullmatch(r"[-\d.,]+", c) for c in row) for row in rows)
        names = {plain(cell) for row in rows for cell in row}
        return data > 1, sum(plain(column) in names for column in wanted)

    promises = {title: promise(title) for title in sheets}
    best = [title for title in sheets if promises[title] == max(promises.values())]
    if len(best) > 1 and promises[best[0]][0]:
        raise InputError(
            f"{source} has tables on sheets {listing(map(repr, best))}: choose one with sheet= "
            "(--sheet)"
        )
    return best[0]


def _excel_rows(sheet: Any, source: str, stale: bool) -> Iterator[Row]:
    """openpyxl's public rows are padded to their last formatted cell, which may be the 16,384th."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    def no_result(place: str) -> InputError:
        return InputError(
            f"{source}, cell {place}: the formula has no saved result. Open the file in a "
            "spreadsheet program, recalculate and save it"
        )

    # By column: its first formula, while all of them have XlsxWriter's stand-in of 0.
    zeros: dict[int, str | None] = {}

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Any) -> Any:
            cell = super().parse_cell(element)
            empty = cell["value"] is None and cell["data_type"] == "n"
            if (empty or stale) and element.find(FORMULA_TAG) is not None:
                if empty:
                    raise no_result(element.get("r"))
                first = zeros.get(cell["column"], element.get("r"))
                zeros[cell["column"]] = first if cell["value"] == 0 else None
            return cell

    @cache
    def style(number: int) -> str:
        """The format of positive numbers, without its colours, padding and literal text."""
        code = ReadOnlyCell(sheet, 1, 1, None, style_id=number or 0).number_format or ""
        code = re.sub(r'"[^"]*"|\[[^]]*]|[_*].|\\[^-]', "", code).partition(";")[0]
        return code.replace("\\", "").strip()

    book = sheet.parent
    with sheet._get_source() as file:
        dates = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
        for line, row in Parser(file, sheet._shared_strings, True, book.epoch, **dates).parse():
            filled = (cell for cell in row if cell["value"] not in (None, ""))
            if cells := {c["column"]: _shown(c["value"], style(c["style_id"])) for c in filled}:
                yield line, cells
    if place := next(filter(None, zeros.values()), None):
        raise no_result(place)


def _shown(value: Any, style: str = "") -> tuple[str, bool]:
    """What a cell shows, without its rounding, and whether it is a number."""
    if type(value) not in (int, float):
        return str(value), False
    if "%" in style:
        return f"{value * 100:.15g}%", True
    if value % 1 or not abs(value) < 1e15:
        return repr(value), True
    return str(int(value)).zfill(len(style) if re.fullmatch("0+", style) else 0), True


def _plain_rows(rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    for line, row in enumerate(rows, 1):
        if cells := {j: _shown(value) for j, value in enumerate(row) if value not in (None, "")}:
            yield line, cells


def _calamine_rows(book: Any, title: str) -> Iterator[Row]:
    from python_calamine import CellError

    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    check_size(title, rows=sheet.total_height, columns=sheet.total_width)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return _plain_rows([c.value if isinstance(c, CellError) else c for c in row] for row in rows)


def _json_rows(path: Path) -> list[list[Any]]:
    """A list of rows or of records, by itself or as the one list in an object."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise TooLargeError(f"{path.name} is over {MAX_JSON_BYTES:,} bytes: download it as CSV")
    rows = json.loads(path.read_bytes())
    if isinstance(rows, dict):
        lists = [value for value in rows.values() if isinstance(value, list)]
        rows = lists[0] if len(lists) == 1 else rows.get("data")
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row))
        check_size(path.name, rows=len(rows), columns=len(names))
        return [names, *([*map(row.get, names)] for row in rows)]
    if isinstance(rows, list) and all(type(r) is list and len(r) == len(rows[0]) for r in rows):
        return rows
    raise ValueError("it is not a list of records, or of rows of one length")
