"""What the rows and codes of an American Community Survey table mean."""

import re

import pandas as pd

from pyfh.io.cells import TEXT, Cells, as_text
from pyfh.io.columns import match_column
from pyfh.io.numbers import SENTINELS, NumberReader

_ESTIMATE = re.compile(r"(?i)[A-Z]{1,2}\d{2,6}[A-Z]{0,3}([_ ]C\d\d)?[_ ]\d{3,4}P?E")
# The API's geographies in the order of a GEOID, with the digits of each.
_GEOGRAPHIES = {
    "state": 2,
    "county": 3,
    "county subdivision": 5,
    "place": 5,
    "tract": 6,
    "block group": 1,
    "congressional district": 2,
    "public use microdata area": 5,
    "school district (unified)": 5,
    "zip code tabulation area": 5,
}
_CONTROLLED, _CENSORED = -555_555_555, -333_333_333
_Z90 = 1.645  # The Bureau's own rounding.


def recognises(frame: pd.DataFrame) -> bool:
    return any(_ESTIMATE.fullmatch(name) for name in frame.columns)


def decode(cells: Cells, numbers: NumberReader) -> None:
    """Add `area`, and for each estimate with a margin its `…_se` and `…_flag`."""
    _add_area(cells)
    frame = cells.frame
    headers = {name.upper(): name for name in frame.columns}
    columns = dict(frame.items())
    for name in filter(_ESTIMATE.fullmatch, frame.columns):
        censored = as_text(frame[name]).str.fullmatch(r"(?i)([\d,.]+|median) ?[-+]")
        estimate = _read(frame[name], censored, numbers)
        if margin_name := headers.get(name[:-1].upper() + "M"):
            marks = as_text(frame[margin_name])
            margin = _read(frame[margin_name], marks.str.fullmatch(r"\*+"), numbers)
            controlled = (marks == "*****") | (margin == _CONTROLLED)
            censored |= (marks == "***") | (margin == _CENSORED)
            columns[margin_name] = margin.mask(margin.isin(SENTINELS) | censored).mask(
                controlled, 0
            )
            columns[f"{name}_se"] = columns[margin_name] / _Z90
            flag = pd.Series("", frame.index, TEXT).mask(controlled, "controlled")
            columns[f"{name}_flag"] = flag.mask(censored, "censored")
        columns[name] = estimate.mask(estimate.isin(SENTINELS) | censored)
    cells.frame = pd.DataFrame(columns)


def _read(column: pd.Series, coded: pd.Series, numbers: NumberReader) -> pd.Series:
    coded = coded | as_text(column).str.fullmatch(r"([Nn]|\*+)")
    return numbers.read(column[~coded], ".").reindex(column.index)


def _add_area(cells: Cells) -> None:
    frame = cells.frame
    if "area" in frame:
        return
    identifier = match_column(frame.columns, "GEO_ID")
    if identifier and (geo_id := as_text(frame[identifier])).str.match(r"\w{7}US").any():
        # A download often has the state or the nation among its counties.
        level, code = geo_id.str[:7], geo_id.str[9:]
        counts = level[geo_id.str.match(r"\w{7}US")].value_counts()
        commonest = max(counts.index[counts == counts.max()])
        cells.frame = frame.assign(area=code)
        cells.leave_out(frame.index[level != commonest], "of another geography")
    elif identifier:
        cells.frame = frame.assign(area=as_text(frame[identifier]))
    else:
        parts = [
            (as_text(frame[column]), digits)
            for name, digits in _GEOGRAPHIES.items()
            if (column := match_column(frame.columns, name))
        ]
        if parts:
            codes = [part.str.zfill(digits) for part, digits in parts]
            cells.frame = frame.assign(area=sum(codes[1:], codes[0]))
            cells.leave_out(frame.index[parts[-1][0] == ""], "of another geography")
