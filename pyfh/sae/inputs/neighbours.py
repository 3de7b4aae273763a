"""Which areas are neighbours, from pairs, lists, a matrix or a map."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.errors import InputError, listing
from pyfh.io.arrow import geometry_columns
from pyfh.io.codes import match_codes
from pyfh.io.frames import as_pandas
from pyfh.io.neighbours.graphs import GRAPHS, Links, read_graph
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.pairs import KINDS, from_pairs
from pyfh.sae.inputs.panel import areas_of

_MAPS = (".geojson", ".json", ".topojson", ".shp", ".gpkg", ".zip")
# No map has six areas that all touch each other, bar slices of a pie.
_TOO_MANY_TO_TOUCH = 6


def adjacency(source: Any, labels: pd.Index, key: str | None = None, subset: bool = False) -> Any:
    """A symmetric sparse matrix of ones, in the order of ``labels``."""
    return mutual(read_weights(source, Columns(labels), key, subset))


def mutual(weights: Any) -> Any:
    """Ones for the pairs in which either area has the other as a neighbour."""
    return ((weights + weights.T) > 0).astype(float)


def read_weights(
    source: Any, columns: Columns, key: str | None, subset: bool, unequal: bool = False
) -> Any:
    """A sparse matrix whose rows hold the weights of each area's neighbours.

    They are ones, unless ``unequal`` allows weights that add up to 1. If no pair stands in both
    directions, each is taken to stand for both. With ``subset``, pairs that name other areas are
    left out; otherwise they are an error.
    """
    labels = areas_of(columns).labels
    source = opened(source)
    if _is_map(source):
        links = _from_map(source, columns, key)
    else:
        links = _from_any(source, labels)
        if key is not None and links.complete:
            links, labels = replace(links, numbered=False), _keys(columns, key)
    places = _places(links, labels, columns, subset)
    links = _checked_weights(links, unequal)
    first, second = places[links.first], places[links.second]
    kept = (first >= 0) & (second >= 0) & (first != second)
    kept &= ~pd.MultiIndex.from_arrays([first, second]).duplicated()
    if not kept.any():
        raise InputError("No two of the table's areas are neighbours. Check the names in both.")
    n = len(labels)
    weights = sparse.csr_array((links.weights[kept], (first[kept], second[kept])), (n, n))
    graph = mutual(weights)
    if (links.weights == 1).all():
        # In a plain list of pairs, direction means something only for the k nearest.
        nearest = len(set(np.bincount(links.first)) - {0}) == 1
        if not weights.multiply(weights.T).nnz:
            weights = graph
        elif not (links.directed or nearest) and (lone := graph.nnz - weights.nnz):
            columns.note(
                f"{lone:,} of the neighbours' pairs stand one way, and are taken for both."
            )
            weights = graph
        if graph.nnz == n * (n - 1) and n >= _TOO_MANY_TO_TOUCH:
            raise InputError(
                "The neighbours pair every area with every other. Keep only the pairs that are "
                "neighbours, or mark those with 1 in a column called weight, and the rest with 0."
            )
    if len(islands := areas_of(columns).labels[graph.sum(axis=1) == 0]):
        columns.note(f"{listing(islands)} {'have' if islands[1:].size else 'has'} no neighbour.")
    return weights


def as_table(weights: Any, labels: pd.Index) -> pd.DataFrame:
    """The pairs by name, which `read_weights` reads back: each once, unless it has a direction."""
    if not (weights != mutual(weights)).nnz:
        first, second = sparse.triu(weights).nonzero()
        return pd.DataFrame({"from": labels[first], "to": labels[second]})
    links = sparse.coo_array(
        sparse.diags_array(1 / np.maximum(weights.sum(axis=1), 1e-300)) @ weights
    )
    return pd.DataFrame({"from": labels[links.row], "to": labels[links.col], "weight": links.data})


def opened(source: Any) -> Any:
    """A file of pairs or of a matrix as its table. Anything else stays as it is."""
    if not isinstance(source, str | os.PathLike):
        return as_pandas(source)
    suffix = Path(source).suffix.lower()
    if suffix in GRAPHS or _is_map(source):
        return source
    from pyfh.io import read_table

    if suffix == ".rds":
        from pyfh.io.formats import load_r

        return load_r(Path(source).expanduser())
    return read_table(source, keep_totals=True)


def _is_map(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return path.suffix.lower() in _MAPS or bool(geometry_columns(path))
    drawn = isinstance(source, Mapping) and isinstance(source.get("type"), str)
    return drawn or hasattr(source, "__geo_interface__")


def _from_map(source: Any, columns: Columns, key: str | None) -> Links:
    from pyfh.io.shapes import read_shapes

    labels = areas_of(columns).labels
    shapes, names = read_shapes(source, key, wanted=labels), pd.Index([str(x) for x in labels])
    if len(absent := labels[~names.isin(shapes.names)]):
        raise InputError(
            f"The map has no shape whose {shapes.key!r} is {listing(absent)}. Spell the names "
            "alike in both, or give the neighbours as a table of pairs."
        )
    columns.note(f"The map's shapes are matched to the areas by {shapes.key!r}.")
    if shapes.gap:
        columns.note(
            f"They overlap, as simplified shapes do, so gaps to {shapes.gap:.2g} are closed."
        )
    touching = pd.Index(np.array(shapes.touching(), object).ravel())
    pairs = names.get_indexer(touching).reshape(-1, 2)
    first, second = pairs[(pairs >= 0).all(axis=1)].T
    return Links(labels.tolist(), first, second, np.ones(len(first)))


def _from_any(source: Any, labels: pd.Index) -> Links:
    if isinstance(source, str | os.PathLike):
        return read_graph(Path(source).expanduser())
    if isinstance(source, Links):
        return source
    if isinstance(getattr(source, "neighbors", None), Mapping):  # libpysal's W and Graph.
        lists = source.neighbors
        links = Links.of_lists(lists.items(), map(source.weights.get, lists))
        return replace(links, numbered=links.areas == list(range(len(lists))))
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if isinstance(source, list | tuple):
        lengths = {len(row) if pd.api.types.is_list_like(row) else 0 for row in source}
        if len(lengths) != 1:
            raise InputError(KINDS)
        source = np.array(source) if lengths == {len(source)} != {2} else source
    square = isinstance(source, np.ndarray) and source.ndim == 2 and len(source) == len(source.T)
    if sparse.issparse(source) or (square and (len(source) == len(labels) or len(source) > 5)):
        return _in_order(source, labels)
    if not pd.api.types.is_list_like(source):
        raise InputError(KINDS)
    table = pd.DataFrame(source)
    return _from_frame(table, labels) or from_pairs(table, labels)


def _from_mapping(source: Mapping[Any, Any]) -> Links:
    if all(isinstance(row, Mapping | pd.Series) for row in source.values()):
        rows = [dict(row) for row in source.values()]
        # networkx keeps a mapping of each link's attributes.
        weights = [
            [w.get("weight", 1) if isinstance(w, Mapping) else w for w in row.values()]
            for row in rows
        ]
        return replace(Links.of_lists(zip(source, rows, strict=True), weights), complete=False)
    lists = [x if pd.api.types.is_list_like(x) else [x] for x in source.values()]
    return replace(Links.of_lists(zip(source, lists, strict=True)), complete=False, directed=False)


def _in_order(matrix: Any, labels: pd.Index) -> Links:
    if matrix.shape != (len(labels), len(labels)):
        raise InputError(
            f"The neighbours' matrix is {matrix.shape[0]:,} × {matrix.shape[1]:,}, but there are "
            f"{len(labels):,} areas. It needs a row and a column for each, in the table's order."
        )
    return Links.of_matrix(matrix, [None] * len(labels), numbered=True)


def _from_frame(table: pd.DataFrame, labels: pd.Index) -> Links | None:
    """A square matrix, if the table is one. Its rows' names may be a column among others."""
    if table.shape[1] > len(table) > 2:
        headers = pd.Index([_unmarked(name) for name in table.columns])
        for name in (name for name in table if table[name].is_unique):
            if (places := match_codes(table[name], headers)).min() >= 0:
                return _from_frame(table.iloc[:, np.sort(places)].set_axis(table[name]), labels)
        table = table.set_index(table.columns[0])
    if table.shape[1] != len(table) or len(table) < 3 or not table.index.is_unique:
        return None
    rows, headers, values = table.index, table.columns, table.to_numpy()
    unmarked = headers.map(_unmarked)
    counted = [re.sub(r"^V", "", name) for name in unmarked]
    unnamed = counted in ([str(i + start) for i in range(len(rows))] for start in (0, 1))
    if isinstance(rows, pd.RangeIndex):
        for names in (headers, unmarked):
            found = match_codes(names, labels) >= 0
            if found.all() if unnamed else found.sum() > 1:
                return Links.of_matrix(values, names.tolist(), unnamed and names is unmarked)
        return _in_order(values, labels) if unnamed else None
    for names in (headers, unmarked):
        order = match_codes(names, rows)
        if sorted(order) == list(range(len(rows))):
            return Links.of_matrix(values[order], names.tolist())
    # The same, with dots for the spaces and signs in names.
    dotted = [re.sub(r"\W", ".", str(name)) for name in rows] == headers.tolist()
    return Links.of_matrix(values, rows.tolist()) if unnamed or dotted else None


def _unmarked(header: object) -> str:
    """R's read.csv puts an X before a header that is a number."""
    return re.sub(r"^X(?=\d)", "", str(header))


def _keys(columns: Columns, key: str) -> pd.Index:
    """What a column of the table calls each area."""
    areas, keys = areas_of(columns), columns.groups(key, "key")
    if not np.array_equal(areas.codes, keys.codes):
        raise InputError(f"Column {key!r} must give each area a code of its own, as key= asks.")
    return keys.labels


def _places(links: Links, labels: pd.Index, columns: Columns, subset: bool) -> Codes:
    """Each of the links' areas' place among the labels, or -1."""
    places, order = match_codes(links.areas, labels), np.arange(len(labels))
    # R keeps the row numbers of a table from which some rows were taken.
    rows: Any = (
        [] if columns.rows is None or isinstance(columns.rows, pd.RangeIndex) else columns.rows
    )
    numbered = links.numbered or ((places < 0).any() and links.areas == list(map(str, rows)))
    if numbered and len(places) == len(labels):
        if (places >= 0).all() and (places != order).any():
            raise InputError(
                "The neighbours are numbered, and the numbers could be the table's rows or its "
                "areas, which are in another order. Give key=, the column that has their numbers."
            )
        if (places != order).any():
            columns.note("The neighbours name no areas, and are taken in the table's order.")
        return order
    unknown = [area for area, place in zip(links.areas, places, strict=True) if place < 0]
    numbers = " If they go by numbers of their own, give key=, the column that has those."
    numbers *= links.complete
    if unknown and not subset:
        raise InputError(
            f"The neighbours name {listing(unknown, 20)}, which the table lacks. Correct the "
            "spelling, or add a row with no estimate. If the table holds only some of their "
            f"areas, give subset=True.{numbers}"
        )
    if links.complete and len(absent := labels[~np.isin(order, places)]):
        raise InputError(
            f"The neighbours lack {listing(absent)}. Spell the names alike in both, and list an "
            f"island with no neighbour.{numbers}"
        )
    if unknown:
        columns.note(f"The neighbours also name {listing(unknown)}, which the table lacks.")
    return places


def _checked_weights(links: Links, unequal: bool) -> Links:
    """The links that count. Weights that are alike in each row say no more than ones do."""
    kept = (links.weights != 0) & (links.first != links.second)
    first, second, weights = links.first[kept], links.second[kept], links.weights[kept]
    each = pd.Series(np.where(weights > 0, weights, np.nan)).groupby(first)
    known = each.count() == each.size()
    # Printed weights are rounded.
    alike, standardised = each.max() <= 1.001 * each.min(), (each.sum() - 1).abs() < 0.02
    if (known & alike).all():
        weights = np.ones(len(weights))
    elif not (unequal and (known & standardised).all()):
        rows = known.index[~(known & alike)]
        names = [f"row {i + 1}" if links.areas[i] is None else links.areas[i] for i in rows]
        raise InputError(
            f"The neighbours of {listing(names)} have unequal, negative or missing weights. Give "
            "the pairs alone, or 0s and 1s. SAR also takes weights that add up to 1 for each area."
        )
    return replace(links, first=first, second=second, weights=weights)
