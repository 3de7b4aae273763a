"""Join tables by area, naming the areas that only one of them has."""

from pathlib import Path

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing, warn
from pyfh.io.cells import as_text
from pyfh.io.columns import respell


def join_by_area(
    table: pd.DataFrame, other: pd.DataFrame, area: str, path: Path, add_areas: bool
) -> pd.DataFrame:
    """Add the columns of `other`, read from `path`, keeping the rows of `table` in order."""
    other = respell(other, table.columns)
    shared = [name for name in other.columns if name in table and name != area]
    if area in other:
        # A year or a crop that both tables have, and that tells an area's rows apart, is a key too.
        keys = [area] + [n for n in shared if _splits(table, area, n) or _splits(other, area, n)]
    else:
        # Totals come by state and crop, say, and each goes to all the rows of its group.
        keys, add_areas = [name for name in shared if table[name].dtype.kind != "f"], False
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
    differing = [
        name
        for name in shared
        if name not in keys
        and not _comparable(table[name][~lacking]).equals(_comparable(matched[name][~lacking]))
    ]
    renamed = {name: f"{name}_{path.stem}" for name in differing}
    if renamed:
        warn(
            f"{path.name} has other values of {listing(differing)} than the first file: "
            f"they are named {listing(renamed.values())}"
        )
    matched = matched.rename(columns=renamed)
    joined = pd.concat([table, matched.drop(columns=table.columns, errors="ignore")], axis=1)
    if add_areas and extra.any():
        joined = pd.concat([joined, other[extra].rename(columns=renamed)], ignore_index=True)
    joined.attrs = table.attrs
    return joined


def _splits(table: pd.DataFrame, area: str, name: str) -> bool:
    return table[name].dtype.kind != "f" and table.groupby(area)[name].nunique().max() > 1


def _comparable(column: pd.Series) -> pd.Series:
    """Without the case and the leading zeros that one program keeps and another does not."""
    return as_text(column).str.lower().str.replace(r"^0+(\d+)$", r"\1", regex=True)


def _keys(table: pd.DataFrame, other: pd.DataFrame, keys: list[str]) -> list[pd.MultiIndex]:
    sides: list[list[pd.Series]] = [[], []]
    for key in keys:
        exact = [as_text(table[key]), as_text(other[key])]
        loose = [_comparable(column) for column in exact]
        distinct = all(a.nunique() == b.nunique() for a, b in zip(exact, loose, strict=True))
        for side, column in zip(sides, loose if distinct else exact, strict=True):
            side.append(column)
    return [pd.MultiIndex.from_arrays(side) for side in sides]


def _named(table: pd.DataFrame, keys: list[str], rows: np.ndarray) -> str:
    found = table.loc[rows, keys].drop_duplicates().itertuples(index=False, name=None)
    return listing(" ".join(map(str, key)) for key in found)
