"""What the rows and codes of a USDA NASS Quick Stats download mean."""

import numpy as np
import pandas as pd

from pyfh.errors import listing, warn
from pyfh.io.cells import TEXT, Cells, as_text
from pyfh.io.columns import match_column, plain
from pyfh.io.numbers import NumberReader

# Each field's header on the web page, then in the API and the bulk files.
_HEADERS = {
    "level": ("Geo Level", "agg_level_desc"),
    "state": ("State ANSI", "state_fips_code"),
    "district": ("Ag District Code", "asd_code"),
    "county": ("County ANSI", "county_code"),
    "name": ("County", "county_name"),
    "value": ("Value",),
    "cv": ("CV (%)",),
    "program": ("Program", "source_desc"),
    "year": ("Year",),
    "period": ("Period", "reference_period_desc"),
    "week": ("Week Ending",),
    "item": ("Data Item", "short_desc"),
    "domain": ("Domain", "domain_desc"),
    "category": ("Domain Category", "domaincat_desc"),
}
_TABLE = ("program", "year", "period", "week", "item", "domain", "category")
_CV_LIMITS = {"(H)": (99.95, "CV at least 99.95%"), "(L)": (0.05, "CV under 0.05%")}
# As in "YIELD, MEASURED IN BU / ACRE". A slash before "MEASURED IN" is part of a name.
_RATE = r"MEASURED IN.*(?:/|PCT|INDEX)|\b(?:YIELD|AVG|MEDIAN|PCT)\b"
_WITHOUT_VALUE = {"(D)": "withheld", "(S)": "too few reports"}


def _headers(frame: pd.DataFrame) -> dict[str, str]:
    found = {}
    for field, names in _HEADERS.items():
        for name in reversed(names):
            if column := match_column(frame.columns, name):
                found[field] = column
    return found


def recognises(frame: pd.DataFrame) -> bool:
    names = set(map(plain, frame.columns))
    return all(names & set(map(plain, _HEADERS[field])) for field in ("level", "state", "value"))


def decode(cells: Cells, numbers: NumberReader) -> None:
    """Keep the rows of the finest geography, and add `area` and the `Value_…` columns."""
    headers = _headers(cells.frame)
    blank = pd.Series("", cells.frame.index, TEXT)
    text = dict.fromkeys(_HEADERS, blank) | {
        field: as_text(cells.frame[column]).str.upper() for field, column in headers.items()
    }
    value, cv, flag = _values(cells, headers, text, numbers)
    area, is_area, is_remainder, is_whole, parent = _geography(text)

    tables = pd.DataFrame(
        {field: text[field].map({v: plain(v) for v in text[field].unique()}) for field in _TABLE}
    )
    table = tables.assign(parent=parent).groupby([*_TABLE, "parent"], sort=False).ngroup()
    whole = value.where(is_whole).groupby(table).transform("max")
    # Rates do not add up, and a remainder that is withheld cannot be taken off.
    parts = value.where(is_remainder, 0.0).mask(text["item"].str.contains(_RATE))
    rest = parts.groupby(table).transform("sum").mask(parts.isna().groupby(table).transform("any"))

    name = headers["value"]
    added = {name: value, "area": area, f"{name}_se": value.abs() * cv / 100, f"{name}_flag": flag}
    if "cv" in headers:
        added[headers["cv"]] = cv
    if is_whole.any():
        added |= {f"{name}_total": whole - rest, f"{name}_whole": whole}

    show = [headers.get("name", headers["state"]), name]
    cells.leave_out(area.index[is_remainder], "as remainders of counties not listed", show)
    show = [headers["level"], headers["state"], name]
    cells.leave_out(area.index[is_whole], f"as totals, now in {name}_total", show)
    cells.leave_out(area.index[~(is_area | is_remainder | is_whole)], "of another geography", show)
    cells.frame = cells.frame.assign(**{key: new[is_area] for key, new in added.items()})
    varying = [headers[field] for field in _TABLE if tables[field][is_area].nunique() > 1]
    if varying:
        warn(
            f"{cells.source} holds {len(tables[is_area].drop_duplicates()):,} tables, which differ "
            f"in {listing(varying)}: each needs a fit of its own (fit_many, --each)"
        )


def _values(
    cells: Cells, headers: dict[str, str], text: dict[str, pd.Series], numbers: NumberReader
) -> tuple[pd.Series, pd.Series, pd.Series]:
    small = text["value"] == "(Z)"
    # The middle of what (Z) allows. Zero would turn its CV into a standard error of zero.
    value = numbers.read(cells.frame[headers["value"]][~small], ".").reindex(small.index)
    value = value.mask(small, 0.25)
    flag = text["value"].map(_WITHOUT_VALUE | {"(Z)": "under half a unit"}).astype(TEXT).fillna("")

    cv = pd.Series(np.nan, value.index)
    if "cv" in headers:
        coded = text["cv"].isin(_CV_LIMITS)
        cv = numbers.read(cells.frame[headers["cv"]][~coded], ".").reindex(value.index)
    for code, (limit, meaning) in _CV_LIMITS.items():
        here = (text["cv"] == code) & value.notna()
        cv = cv.mask(here, limit)
        flag = flag.mask(here, (flag + "; " + meaning).str.removeprefix("; "))
    return value, cv, flag


def _geography(text: dict[str, pd.Series]) -> tuple[pd.Series, ...]:
    """Each row's code; whether it is an area, a remainder or their whole; and that whole's code."""
    state, level = text["state"].str.zfill(2), text["level"]
    is_state = level.str.startswith("STATE")
    counties = level.str.startswith("COUNT") | (text["name"] != "")
    districts = level.str.startswith("AG")
    if counties.any():
        other = text["name"].str.startswith("OTHER ") | (text["county"] == "998")
        other |= (text["name"] == "") & (text["county"] == "")
        code = text["county"].str.zfill(3).mask(text["county"] == "", " " + text["name"])
        return state + code, counties & ~other, counties & other, is_state & ~counties, state
    if districts.any():
        other = text["district"].isin(["98", "99"])
        code = text["district"].str.zfill(2)
        return state + code, districts & ~other, districts & other, is_state, state
    other = state.isin(["00", "98"])
    return state, is_state & ~other, is_state & other, level.str.startswith("NATION"), state.str[:0]
