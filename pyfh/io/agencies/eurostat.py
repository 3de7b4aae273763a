"""What the keys and flags of a Eurostat TSV download mean."""

import re

import pandas as pd

from pyfh.io.cells import TEXT, Cells
from pyfh.io.columns import match_column
from pyfh.io.numbers import NumberReader


def _keys(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if re.search(r"(?i)\\ ?time([_ ]period)?$", name)]


def recognises(frame: pd.DataFrame) -> bool:
    return len(_keys(frame)) == 1


def decode(cells: Cells, numbers: NumberReader) -> None:
    """Split the key column into its dimensions, and each period into a value and its flag."""
    [key] = _keys(cells.frame)
    dimensions = [name.strip() for name in key.partition("\\")[0].split(",")]
    wrong = cells.frame[key].str.count(",") != len(dimensions) - 1
    if wrong.any():
        raise cells.error(wrong.idxmax(), f"the key must have a code for each of {key!r}")
    parts = cells.frame[key].str.split(",", expand=True)
    columns = {part: parts[i].astype(TEXT) for i, part in enumerate(dimensions)}
    for period in cells.frame.columns.drop(key):
        text = cells.frame[period]
        columns[period] = numbers.read(
            text.str.replace(r" ?[a-z@][A-Za-z@]*$", "", regex=True), "."
        )
        columns[f"{period}_flag"] = text.str.replace(r"^(:|[-\d.]+)? ?", "", regex=True)
    cells.frame = pd.DataFrame(columns)
    if name := match_column(columns, "geo"):
        # A region's code starts with that of each region, and the country, that it lies in.
        geo = columns[name]
        # Sums such as DE_TOT, Germany with the former GDR, and EU_V lie in nothing.
        sums = geo.str.fullmatch(r"((EU|EA|EEA)(\d\d.*|_.*)?|EFTA|.*_TOT)")
        above = {code[:end] for code in geo[~sums].unique() for end in range(2, len(code))}
        wider = geo.isin(above) | sums
        if not wider.all():
            cells.leave_out(geo.index[wider], "of a wider geography", dimensions[::-1])
