"""Join tables by area, naming the areas that only one of them has."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.cells import as_text
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column, respell

_PLACE = re.compile(r"(?i)state|province|region|country|district|county|fips|geo_?id")
_TOPIC = re.compile(r"(?i)year|time|period|date|month|crop|commodity|item|variable|sex|age")


def join_by_area(
    table: pd.DataFrame, other: pd.DataFrame, area: str, path: Path, add_areas: bool
) -> pd.DataFrame:
    """Add the columns of `other`, read from `path`, keeping the rows of `table` in order."""
    alike = {
        name: found
        for name in table.columns
        if (found := match_column(other.columns, name)) and (found == name or found not in table)
    }
    labels = [name for name in alike if name != area and table[name].dtype.kind != "f"]
    if area in other:
        # A year or a crop that both tables have, and that tells an area's rows apart, is a key too.
        keys = [area]
        keys += [n for n in labels if _splits(table, area, n) or _splits(other, area, alike[n])]
        _require_one_place(table, keys, path)
    else:
        # Totals come by state and crop, say, and each goes to all the rows of its group.
        keys, add_areas = labels, False
    other = respell(other, keys)
    if not keys:
        raise InputError(
            f"{path.name} has no column {area!r} to join by, only {listing(map(repr, other))}"
        )
    ours, theirs = _keys(table, other, keys)
    if theirs.has_duplicates:
        raise InputError(
            f"{path.name} has more than one row for {_named(other, keys, theirs.duplicated())}: "
            "keep one, or give both files the column that tells them apart"
        )
    rows = theirs.get_indexer(ours)
    lacking, extra = rows < 0, ~theirs.isin(ours)
    lacks = f"{path.name} has no row for {_named(table, keys, lacking)}"
    extras = _named(other, keys, extra)
    if lacking.any() and extra.any():
        raise InputError(
            f"{lacks}, and its rows for {extras} match none in the first file. Spell the areas "
            "alike in both, or add the missing rows with empty cells"
        )
    if lacking.any():
        warn(f"{lacks}: its columns are missing there")
    if extra.any() and not add_areas:
        remedy = " (add_areas predicts them)" if area in other else ""
        warn(f"left out {extras}, found only in {path.name}{remedy}")

    matched = other.reindex(rows).set_axis(table.index)
    same = {
        found: name
        for name, found in alike.items()
        if name not in keys
        and np.array_equal(*_numbered(table[name][~lacking], matched[found][~lacking]))
    }
    # Cash and cash, with different values, stay two columns under their own names.
    differing = [name for name in other.columns if name in table and name not in (*keys, *same)]
    renamed = {name: f"{name}_{path.name.partition('.')[0]}" for name in differing}
    if renamed:
        warn(
            f"{path.name} has other values of {listing(differing)} than the first file: "
            f"they are named {listing(renamed.values())}"
        )
    renamed = {**renamed, **same}
    matched = matched.rename(columns=renamed)
    joined = pd.concat([table, matched.drop(columns=table.columns, errors="ignore")], axis=1)
    if add_areas and extra.any():
        joined = pd.concat([joined, other[extra].rename(columns=renamed)], ignore_index=True)
    joined.attrs = table.attrs
    return joined


def _splits(table: pd.DataFrame, area: str, name: str) -> bool:
    return table[name].dtype.kind != "f" and table.groupby(area)[name].nunique().max() > 1


def _require_one_place(table: pd.DataFrame, keys: list[str], path: Path) -> None:
    """Rows with one name may share covariates if they are two crops, but not if two counties."""
    repeated = table.duplicated(keys, keep=False).to_numpy()
    if not repeated.any():
        return
    counts = table[repeated].groupby(keys).nunique().max()
    telling = [n for n in counts.index[counts > 1] if table[n].dtype.kind != "f"]
    places = [name for name in telling if _PLACE.search(name) and table[name].dtype.kind == "O"]
    places = places or [name for name in telling if _PLACE.fullmatch(name)]
    if places or (repeated.mean() < 0.5 and not any(map(_TOPIC.search, telling))):
        raise InputError(
            f"the first file has several rows named {_named(table, keys, repeated)}, which may be "
            f"different places, and {path.name} does not say which it means. Give it the column "
            f"that tells them apart ({listing(places or telling, 3)}), or join by a code"
        )


def _numbered(ours: pd.Series, theirs: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Both columns as numbers, which are equal where the codes match."""
    (numbers, known), theirs = pd.factorize(as_text(ours)), as_text(theirs)
    places, own = match_codes(theirs, known), pd.factorize(theirs)[0]
    return numbers, np.where(places < 0, len(known) + own, places)


def _keys(table: pd.DataFrame, other: pd.DataFrame, keys: list[str]) -> list[pd.MultiIndex]:
    sides = zip(*(_numbered(table[key], other[key]) for key in keys), strict=True)
    return [pd.MultiIndex.from_arrays(side) for side in sides]


def _named(table: pd.DataFrame, keys: list[str], rows: np.ndarray) -> str:
    found = table.loc[rows, keys].drop_duplicates().itertuples(index=False, name=None)
    return listing(" ".join(map(str, key)) for key in found)
