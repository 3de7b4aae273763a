"""Read a table as an agency saves it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from io import TextIOBase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pyfh.errors import InputError, listing, warn
from pyfh.io import totals
from pyfh.io.agencies import acs, eurostat, quickstats
from pyfh.io.cells import (
    SAMPLE,
    Cells,
    arrow,
    as_text,
    bounds,
    content,
    initials,
    is_text,
    matching,
)
from pyfh.io.columns import find_column, match_column, respell
from pyfh.io.formats import Request, load_cells
from pyfh.io.joining import join_by_area
from pyfh.io.numbers import SENTINELS, NumberReader
from pyfh.io.sources import Source, is_source, on_disk
from pyfh.io.writing import FORMULA

_CODE_NAME = re.compile(
    r"(?i)(.*[\W_])?(id|code|ansi)|.*(fips|geo_?id)\d*|(state|county)fp\d*"
    r"|county|state|district|region|tract|zip|municipality"
)


def read_table(
    path: Source,
    *,
    area: str | None = None,
    join: Source | Iterable[Source] = (),
    add_areas: bool = False,
    text: Collection[str] = (),
    numbers: Collection[str] = (),
    missing: Collection[str] = (),
    decimal: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    each: Collection[str] = (),
    leave_out: Collection[str] = (),
    keep_totals: bool = False,
) -> pd.DataFrame:
    """Read a table from text, a workbook, Stata, SAS, SPSS, R, Parquet, Feather or JSON.

    It may be zipped, or an open file. The shapes of a GeoParquet file are left out.
    Titles, totals and notes are left out, with a warning that names them. Codes stay text.

    Parameters
    ----------
    area
        The column that names the areas. Here and below, a name matches its header whatever the
        case, spaces and punctuation, and the column takes the spelling given.
    join
        Files of covariates or bounds, joined by `area`. One without that column, such as a file of
        totals by state, is joined by the columns that it shares.
    add_areas
        Add the areas that only a joined file has, as unsampled ones.
    text, numbers
        Columns that stay text, and columns that must be numbers.
    missing
        More marks for a missing number, such as ``"-999"``.
    decimal, separator, sheet, encoding
        The decimal mark, the field separator, the sheet (or the file in a ZIP archive, or the
        object in an R file) and the text's encoding, where the file leaves a doubt. All but
        `decimal` are those of the first file.
    each
        In a file of many tables, the columns that tell them apart: each may have its own total.
    leave_out
        Rows to leave out, by their area, or by their first cell if there is no `area`.
    keep_totals
        Keep rows that are called totals, or that are the sum of the others.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}')
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f'separator must be one character or "tab", not {separator!r}')
    if pd.api.types.is_list_like(area):
        raise InputError("area= takes one column: give a code that no two areas share")
    text, numbers, missing, each, leave_out = map(_names, (text, numbers, missing, each, leave_out))
    reader = _Reader(area, text, numbers, missing, decimal, each, leave_out, keep_totals)
    with on_disk(path) as first:
        # Text from an open file has been decoded already.
        table = reader.read(
            first, sheet, separator, None if isinstance(path, TextIOBase) else encoding
        )
    if area is not None:
        find_column(table, area)
    joined: Any = [join] if is_source(join) else join or ()
    for name in joined:
        if area is None and match_column(table.columns, "area") is None:
            raise InputError("to join files, name the column they share with area= (--area)")
        key = area or find_column(table, "area")
        with on_disk(name) as other:
            more = replace(reader, area=key).read(other)
        table = join_by_area(table, more, key, other, add_areas)
    if absent := [name for name in leave_out if name not in reader.found]:
        raise InputError(f"there is no row {listing(map(repr, absent))} to leave out")
    # Only now is it known whether some file has a name exactly as it was asked for.
    table = respell(table, [*text, *numbers])
    for name in [*text, *numbers, *each]:
        find_column(table, name)
    return table


def _names(given: Any) -> list[str]:
    return (
        [] if given is None else [*map(str, given if pd.api.types.is_list_like(given) else [given])]
    )


@dataclass
class _Reader:
    area: str | None
    text: list[str]
    numbers: list[str]
    missing: list[str]
    decimal: str | None
    each: list[str]
    leave_out: list[str]
    keep_totals: bool
    #: The names in `leave_out` that some file has had.
    found: set[str] = field(default_factory=set)

    def read(
        self,
        path: Path,
        sheet: str | None = None,
        separator: str | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        named = [self.area] if self.area else []
        codes = [*named, *self.text]
        request = Request([*codes, *self.numbers], self.missing, sheet, separator, encoding)
        cells = load_cells(path, request)
        if cells.frame.empty:
            raise InputError(f"{cells.source} has column names and no rows of data")

        def present(names: Iterable[str]) -> list[str]:
            return [found for name in names if (found := match_column(cells.frame.columns, name))]

        parser = NumberReader(cells, self.decimal, self.missing, present(codes))
        agency = next((a for a in (quickstats, acs, eurostat) if a.recognises(cells.frame)), None)
        if agency:
            agency.decode(cells, parser)
        area = next(iter(present(named)), None)
        if self.leave_out:
            names = as_text(cells.frame[area or cells.frame.columns[0]])
            chosen = names[names.isin(self.leave_out)]
            self.found.update(chosen)
            cells.leave_out(chosen.index, "as asked")

        as_numbers = present(self.numbers)
        as_codes = present([*codes, "area"] if agency else codes)
        as_codes += [
            n for n in cells.frame.columns if n not in as_numbers and self._is_code(cells, n)
        ]
        find_totals = not (agency or self.keep_totals)
        if find_totals:
            totals.drop_named(cells, area, as_codes)
        columns = {
            name: _labels(column)
            if name in as_codes
            else _typed(cells, column, parser, name in as_numbers)
            for name, column in cells.frame.items()
        }
        cells.frame = pd.DataFrame(columns, cells.frame.index, copy=False)
        if find_totals:
            totals.drop_sums(cells, present(self.each))
        cells.report()
        if cells.frame.empty:
            raise InputError(f"{cells.source} has no row for an area")
        if area and cells.frame[area].hasnans:
            line = cells.frame[area].isna().idxmax()
            raise cells.error(line, f"column {area!r} is empty: name the area, or remove the row")
        cells.frame.index = pd.RangeIndex(len(cells.frame))
        return respell(cells.frame, named)

    def _is_code(self, cells: Cells, name: object) -> bool:
        if str(name).lower() != "area":
            return _CODE_NAME.fullmatch(str(name)) is not None
        # An area may also be a size: if another column names the areas, or if it has decimals.
        return not (self.area or as_text(cells.frame[name]).str.fullmatch(r"\d*[.,][\d.,]+").any())


def _typed(cells: Cells, column: pd.Series, parser: NumberReader, numeric: bool) -> Any:
    """A column's values: numbers if it must be ``numeric``, or if it holds nothing else."""
    if not is_text(column):
        if numeric and column.dtype.kind not in "biuf":
            column = as_text(column)
        elif not numeric and column.dtype.kind not in "fi":
            return column.array
    # Stata, SAS, R and Parquet say which columns are text.
    elif not numeric and ((cells.separator is None and cells.stored is None) or _is_label(column)):
        return _labels(column)
    elif (values := parser.plain(column)) is not None:
        return _numbers(cells, values, whole=True)
    elif not numeric and not _holds_numbers(cells, column, parser):
        return _labels(column)
    return _numbers(cells, parser.read(column), whole=column.dtype.kind != "f")


def _is_label(column: pd.Series) -> bool:
    """Whether digits are codes, by their leading zeros or their length, or a flag is empty."""
    cells = arrow(column)
    data = content(cells)
    if not data.size:
        return str(column.name).endswith("_flag")
    if (data == ord(".")).any() or (data == ord(",")).any():
        return False
    lengths = np.diff(bounds(cells))
    odd = (lengths > 15) | ((lengths > 1) & (initials(cells) == ord("0")))
    return bool(odd.any() and matching(cells.filter(odd), "[0-9]+").any())


def _holds_numbers(cells: Cells, column: pd.Series, parser: NumberReader) -> bool:
    top = parser.present(column.head(SAMPLE))
    top = top if len(top) else parser.present(column).head(SAMPLE)
    if 2 * len(parser.words(top)) > len(top):
        return False
    words = parser.words(column)
    if len(words):
        warn(
            f"{cells.source}, {cells.place(words.index[0])}: {words.iloc[0]!r} is not a "
            f"number, so column {column.name!r} is read as text"
        )
    return words.empty


def _numbers(cells: Cells, column: pd.Series, whole: bool) -> np.ndarray:
    values = column.to_numpy()
    if (values <= max(SENTINELS)).any() and (coded := np.isin(values, SENTINELS)).any():
        warn(
            f"{cells.source}, {cells.place(column.index[coded][0])}: {values[coded][0]:.0f} in "
            f"column {column.name!r} is a Census code, and is read as missing"
        )
        values = np.where(coded, np.nan, values)
    # Years and counts stay whole, so that they print and match as they were written.
    whole = whole and all((part == part.round()).all() for part in (values[:SAMPLE], values))
    if whole and (np.abs(values) < 2**53).all():
        return values.astype(np.int64)
    return values if values.flags.writeable else values.copy()


def _labels(column: pd.Series) -> Any:
    """Text in pandas' default type, missing where blank, without `write_table`'s apostrophe."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind == "O":
        return column.array
    cells = arrow(as_text(column))
    if (content(cells) == ord("'")).any():
        disarmed = pc.match_substring_regex(cells, "^'" + FORMULA)
        cells = pc.if_else(disarmed, pc.utf8_slice_codeunits(cells, 1), cells)
    blank = np.diff(bounds(cells)) == 0
    return (pc.if_else(blank, None, cells) if blank.any() else cells).to_pandas().array
