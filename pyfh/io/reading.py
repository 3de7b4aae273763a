"""Read a table as an agency saves it."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pyfh.errors import InputError, warn
from pyfh.io import acs, quickstats
from pyfh.io.cells import Cells, as_text, is_text
from pyfh.io.columns import find_column, match_column, respell
from pyfh.io.formats import load_cells
from pyfh.io.joining import join_by_area
from pyfh.io.layout import SAMPLE, drop_labelled_totals, drop_summed_total
from pyfh.io.numbers import SENTINELS, NumberReader
from pyfh.io.writing import FORMULA, PathLike

_CODE_NAME = re.compile(
    r"(?i)(.*[\W_])?(id|code|ansi)|.*(fips|geo_?id)\d*|(state|county)fp\d*"
    r"|county|state|district|region|tract|zip|municipality"
)


def read_table(
    path: PathLike,
    *,
    area: str | None = None,
    join: PathLike | Iterable[PathLike] = (),
    add_areas: bool = False,
    text: Collection[str] = (),
    numbers: Collection[str] = (),
    missing: Collection[str] = (),
    decimal: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    keep_totals: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Stata, SAS or Parquet table, or a Quick Stats or ACS download.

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
    decimal, separator, sheet
        The decimal mark, the field separator and the Excel sheet, where the file leaves a doubt.
        `separator` and `sheet` are those of the first file.
    keep_totals
        Keep rows that are called totals, or that are the sum of the others.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}')
    separator = "\t" if separator in ("tab", r"\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f'separator must be one character or "tab", not {separator!r}')
    text, numbers, missing = (
        [names] if isinstance(names, str) else [*map(str, names)]
        for names in (text, numbers, missing)
    )
    reader = _Reader(area, text, numbers, missing, decimal, keep_totals)
    table = reader.read(Path(path).expanduser(), sheet, separator)
    if area is not None:
        find_column(table, area)
    for name in [join] if isinstance(join, str | os.PathLike) else join:
        if area is None and match_column(table.columns, "area") is None:
            raise InputError("to join files, name the column they share with area= (--area)")
        key = area or find_column(table, "area")
        other = Path(name).expanduser()
        more = _Reader(key, text, numbers, missing, decimal, keep_totals).read(other, None, None)
        table = join_by_area(table, more, key, other, add_areas)
    for name in [*text, *numbers]:
        find_column(table, name)
    return table


@dataclass
class _Reader:
    area: str | None
    text: Collection[str]
    numbers: Collection[str]
    missing: Collection[str]
    decimal: str | None
    keep_totals: bool

    def read(self, path: Path, sheet: str | None, separator: str | None) -> pd.DataFrame:
        codes = [*([self.area] if self.area else []), *self.text]
        wanted = [*codes, *self.numbers]
        cells = load_cells(path, wanted, sheet, separator)
        if cells.frame.empty:
            raise InputError(f"{cells.source} has column names and no rows of data")

        def present(names: Iterable[str]) -> set[str]:
            return {found for name in names if (found := match_column(cells.frame.columns, name))}

        parser = NumberReader(cells, self.decimal, self.missing, present(codes))
        agency = next(
            (source for source in (quickstats, acs) if source.recognises(cells.frame)), None
        )
        if agency:
            agency.decode(cells, parser)
        attrs = cells.frame.attrs
        area = match_column(cells.frame.columns, self.area) if self.area else None
        find_totals = not (agency or self.keep_totals)
        if find_totals:
            drop_labelled_totals(cells, area)

        as_codes, as_numbers = present(codes), present(self.numbers)
        if agency:
            as_codes |= present(["area"])
        columns: dict[object, pd.Series] = {}
        for name, column in cells.frame.items():
            if name in as_codes or (name not in as_numbers and self._is_code(column)):
                columns[name] = _labels(as_text(column))
            elif name in as_numbers or self._holds_numbers(cells, column, parser):
                columns[name] = _numbers(cells, column, parser)
            else:
                columns[name] = _labels(as_text(column)) if is_text(column) else column
        cells.frame = pd.DataFrame(columns)
        if find_totals:
            drop_summed_total(cells)
        cells.report()
        if cells.frame.empty:
            raise InputError(f"{cells.source} has no row for an area")
        if area and cells.frame[area].isna().any():
            line = cells.frame[area].isna().idxmax()
            raise cells.error(line, f"column {area!r} is empty: name the area, or remove the row")
        table = respell(cells.frame.reset_index(drop=True), wanted)
        table.attrs = attrs
        return table

    def _holds_numbers(self, cells: Cells, column: pd.Series, parser: NumberReader) -> bool:
        if not is_text(column):
            return column.dtype.kind in "fi"
        if cells.separator is None and cells.stored is None:
            return False  # Stata, SAS and Parquet say which columns are text.
        values = parser.present(column)
        if values.empty:
            return not str(column.name).endswith("_flag")
        top = values.head(SAMPLE)
        if 2 * len(parser.words(top)) > len(top):
            return False
        if values.str.fullmatch(r"(0[0-9]+|[1-9][0-9]{15,})").any() and not (
            values.str.contains("[.,]").any()
        ):
            return False
        words = parser.words(values)
        if len(words):
            warn(
                f"{cells.source}, {cells.place(words.index[0])}: {words.iloc[0]!r} is not a "
                f"number, so column {column.name!r} is read as text"
            )
        return words.empty

    def _is_code(self, column: pd.Series) -> bool:
        if str(column.name).lower() != "area":
            return _CODE_NAME.fullmatch(str(column.name)) is not None
        # An area may also be a size: if another column names the areas, or if it has decimals.
        return self.area is None and not as_text(column).str.fullmatch(r"\d*[.,][\d.,]+").any()


def _numbers(cells: Cells, column: pd.Series, parser: NumberReader) -> pd.Series:
    values = parser.read(column)
    if (coded := values.isin(SENTINELS)).any():
        warn(
            f"{cells.source}, {cells.place(coded.idxmax())}: {values[coded].iloc[0]:.0f} in column "
            f"{column.name!r} is a Census code, and is read as missing"
        )
        values = values.mask(coded)
    # Years and counts stay whole, so that they print and match as they were written.
    whole = column.dtype.kind != "f" and ((values == values.round()) & (values.abs() < 2**53)).all()
    return values.astype(np.int64) if whole else values


def _labels(column: pd.Series) -> pd.Series:
    """Text in pandas' default type, missing where blank, without `write_table`'s apostrophe."""
    column = column.mask(column.str.match("'" + FORMULA), column.str.removeprefix("'"))
    return pa.array(column.mask(column == "")).to_pandas().set_axis(column.index)
