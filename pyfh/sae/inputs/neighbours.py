"""Which areas are neighbours, from pairs, a mapping, a matrix or a map."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.columns import Codes

_MAPS = (".geojson", ".json", ".topojson", ".shp", ".gpkg")
_KINDS = (
    "neighbours must be a table of pairs with two columns, a mapping from each area to a list of "
    "others, a square matrix, or a map."
)


def adjacency(source: Any, labels: pd.Index, key: str | None = None, subset: bool = False) -> Any:
    """A symmetric sparse matrix of ones, in the order of ``labels``.

    A pair may be given in either direction or in both. With ``subset``, pairs that name other
    areas are left out; otherwise they are an error.
    """
    first, second = _pairs(opened(source), labels, key, subset)
    kept = (first >= 0) & (second >= 0) & (first != second)
    if not kept.any():
        raise InputError("No two of the table's areas are neighbours. Check the names in both.")
    shape = len(labels), len(labels)
    one_way = sparse.csr_array((np.ones(kept.sum()), (first[kept], second[kept])), shape)
    return ((one_way + one_way.T) > 0).astype(float)


def as_table(matrix: Any, labels: pd.Index) -> pd.DataFrame:
    """Each pair once, by name."""
    first, second = sparse.triu(matrix).nonzero()
    return pd.DataFrame({"from": labels[first], "to": labels[second]})


def opened(source: Any) -> Any:
    """A file of pairs as its table. Anything else, a map's file too, stays as it is."""
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() in (*_MAPS, ".zip"):
        return source
    from pyfh.io import read_table

    return read_table(source)


def _pairs(source: Any, labels: pd.Index, key: str | None, subset: bool) -> tuple[Codes, Codes]:
    drawn = isinstance(source, Mapping) and isinstance(source.get("type"), str)
    if drawn or isinstance(source, str | os.PathLike) or hasattr(source, "__geo_interface__"):
        return _from_map(source, labels, key)
    if isinstance(source, pd.DataFrame) and set(source.index) == set(source.columns):
        places = _places(source.index, labels, subset)
        first, second = _from_matrix(source.loc[:, source.index].to_numpy(), source.index)
        return places[first], places[second]
    if sparse.issparse(source) or (
        isinstance(source, np.ndarray) and source.shape == (len(labels), len(labels))
    ):
        return _from_matrix(source, labels)
    if isinstance(source, Mapping):
        # An island is listed with no neighbour, and its name must be right too.
        source = [
            (area, other)
            for area, others in source.items()
            for other in [area, *(others if pd.api.types.is_list_like(others) else [others])]
        ]
    if not pd.api.types.is_list_like(source):
        raise InputError(_KINDS)
    table = pd.DataFrame(source)
    if table.shape[1] > 2:
        table = _two_columns(table, labels)
    if table.shape[1] != 2:
        raise InputError(f"{_KINDS} This has the columns {listing(map(repr, table.columns))}.")
    if all(isinstance(name, str) and name in labels for name in table.columns[:2]):
        raise InputError("The neighbours' header is a pair of areas. Add a header row: from, to.")
    places = _places(table.iloc[:, :2].to_numpy(object).ravel(), labels, subset)
    return places[::2], places[1::2]


def _two_columns(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """The columns that name areas, if just two do. A column of weights must add nothing to them."""
    weights = [name for name in table if name == 2 or str(name).lower().startswith("weight")]
    others = table.drop(columns=weights)
    named = [name for name in others if len(set(_places(others[name], labels, True)) - {-1}) > 1]
    if len(named) != 2:
        return table
    for name in weights:
        values = pd.to_numeric(table[name], errors="coerce").to_numpy(float)
        _require_equal_weights(table[named[0]].to_numpy(), values)
        table = table[values != 0]
    return table[named]


def _from_map(source: Any, labels: pd.Index, key: str | None) -> tuple[Codes, Codes]:
    from pyfh.io.shapes import read_shapes

    shapes, names = read_shapes(source, key, wanted=labels), pd.Index([str(x) for x in labels])
    if len(absent := labels[~names.isin(shapes.names)]):
        raise InputError(
            f"The map has no shape for {listing(absent)}. Spell the names alike in both, or give "
            "the neighbours as a table of pairs."
        )
    pairs = np.array(shapes.touching(), object).reshape(-1, 2)
    return names.get_indexer(pd.Index(pairs[:, 0])), names.get_indexer(pd.Index(pairs[:, 1]))


def _from_matrix(matrix: Any, labels: pd.Index) -> tuple[Codes, Codes]:
    if matrix.shape != (len(labels), len(labels)):
        raise InputError(
            f"The neighbours' matrix is {matrix.shape[0]:,} × {matrix.shape[1]:,}, but there are "
            f"{len(labels):,} areas. It needs a row and a column for each, in the table's order."
        )
    matrix = sparse.coo_array(sparse.csr_array(matrix, dtype=float))
    used = (matrix.data != 0) & (matrix.row != matrix.col)
    _require_equal_weights(labels[matrix.row[used]].to_numpy(), matrix.data[used])
    return matrix.row[used], matrix.col[used]


def _require_equal_weights(areas: np.ndarray, weights: np.ndarray) -> None:
    """Row-standardised weights say no more than the pairs do. Any others would be lost."""
    each = pd.Series(weights[weights != 0]).groupby(areas[weights != 0])
    unequal = ~(each.max() <= 1.001 * each.min(skipna=False))
    if unequal.any():
        raise InputError(
            f"The neighbours of {listing(unequal.index[unequal])} have unequal or missing weights, "
            "but the models weigh an area's neighbours alike. Give the pairs alone, or 0s and 1s."
        )


def _places(names: Any, labels: pd.Index, subset: bool) -> Codes:
    """Each name's place among the labels. A blank, as beside an island, gets -1."""
    codes, found = pd.factorize(names)
    places = labels.get_indexer(pd.Index(np.asarray(found)))
    if (places < 0).any() and (spelt := _spelt(labels)).is_unique:
        places = np.where(places < 0, spelt.get_indexer(_spelt(found)), places)
    if (places < 0).any() and not subset:
        raise InputError(
            f"The neighbours name {listing(found[places < 0], 20)}, which the table lacks. Correct "
            "the spelling, or add a row with no estimate. If the table holds only some of their "
            "areas, give subset=True."
        )
    return np.append(places, -1)[codes]


def _spelt(names: Any) -> pd.Index:
    """So that the code '01001' is the number 1001, as a spreadsheet makes it."""
    texts = [str(name).strip().removesuffix(".0") for name in names]
    return pd.Index([text.lstrip("0") if text.isdigit() else text for text in texts], dtype=object)
