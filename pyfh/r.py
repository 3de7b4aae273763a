"""The Python half of ``pyfh.R``, which lets R call pyfh through reticulate.

Numbers cross as bytes, and all else as plain lists. reticulate's own conversion depends on the
versions of pandas and NumPy, and turns R's missing text into "NA" and its missing integer into
-2147483648.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.errors import PyfhError, collected_warnings
from pyfh.io import rvalues
from pyfh.io.neighbours.graphs import Links
from pyfh.io.rvalues import neighbour_list, weighted_list
from pyfh.sae.inputs.columns import NamedVector

__all__ = ["SCRIPT", "call", "neighbour_list", "weighted_list"]

#: What an R session sources.
SCRIPT = str(Path(__file__).with_name("pyfh.R"))
_SCALARS = {float, int, str, bool, type(None)}


class Features(pd.DataFrame):
    """An sf object: a table to a model, and a map to what takes one."""

    _metadata = ["shapes"]  # noqa: RUF012
    #: In well-known binary.
    shapes: list[bytes]

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        rows = zip(self.to_dict("index").values(), self.shapes, strict=True)
        features = [{"properties": row, "geometry": shape} for row, shape in rows]
        return {"type": "FeatureCollection", "features": features}


def to_series(vector: dict[str, Any]) -> pd.Series:
    """From its ``type``, its ``attributes``, and its ``numbers``, or ``text`` and what is NA."""
    kind, attributes = vector["type"], dict(vector["attributes"])
    if kind == "character":
        text = pd.Series(vector["text"]).mask(np.frombuffer(vector["numbers"]) == 1)
        return pd.Series(rvalues.vector(text, attributes))
    values = pd.Series(rvalues.vector(np.frombuffer(vector["numbers"]), attributes))
    if "factor" in attributes.get("class", ()):
        levels = pd.CategoricalDtype(attributes["levels"], "ordered" in attributes["class"])
        return pd.Series(pd.Categorical.from_codes(values.fillna(0).astype(int) - 1, dtype=levels))
    if kind == "double" or values.dtype.kind == "M":
        return values.astype(np.int64) if values.dtype == "Int64" and not values.hasnans else values
    if kind == "logical":
        return values.astype("boolean") if values.hasnans else values.astype(bool)
    return values if values.hasnans else values.astype(np.int64)


def to_frame(
    names: list[str], columns: list[dict[str, Any]], rows: Any, shapes: list[bytearray] | None
) -> pd.DataFrame:
    """``rows`` is the number of rows, or a vector of their names."""
    index = pd.RangeIndex(1, rows + 1) if isinstance(rows, int) else pd.Index(to_series(rows))
    frame = pd.DataFrame(dict(enumerate(map(to_series, columns))), range(len(index)))
    frame = frame.set_axis(names, axis=1).set_axis(index)
    if shapes is not None:
        frame = Features(frame)
        frame.shapes = list(map(bytes, shapes))
    return frame


def to_values(vector: dict[str, Any], names: list[str] | None, table: bool) -> Any:
    """One value, a list or a mapping. A ``table``, as from tapply(), is named by its groups."""
    values = [np.nan if pd.isna(value) else value for value in to_series(vector).tolist()]
    if names is None or len(set(names)) < len(names):
        return values[0] if len(values) == 1 else values
    return (dict if table else NamedVector)(zip(names, values, strict=True))


def to_matrix(vector: dict[str, Any], shape: list[int], rows: Any, columns: Any) -> Any:
    values = to_series(vector).to_numpy().reshape(shape, order="F")
    if shape[1] == 1 and columns is None:  # As scale() gives.
        return values[:, 0]
    return rvalues.matrix(values, rows, columns)


def to_sparse(entries: pd.DataFrame, shape: list[int], names: list[str] | None) -> Any:
    i, j, x = (entries[name].to_numpy() for name in "ijx")
    matrix = sparse.csr_array((x, (i - 1, j - 1)), (shape[0], shape[1]))
    numbered = names == [str(row) for row in range(1, shape[0] + 1)]
    return matrix if names is None else Links.of_matrix(matrix, names, numbered)


def to_function(function: Callable[[bytearray], Any]) -> Callable[[np.ndarray], Any]:
    """A function of an array, from R's function of its bytes."""
    return lambda values: function(bytearray(np.ascontiguousarray(values, float)))


def from_frame(table: pd.DataFrame | pd.Series) -> list[dict[str, Any]]:
    """The reverse of `to_frame`, with the index as the first columns."""
    numbered = table.index.names == [None] and table.index.dtype.kind in "iu"
    frame = pd.DataFrame(table).reset_index(drop=numbered, allow_duplicates=True)
    columns = []
    for name, column in frame.items():
        kind = {"b": bool, "i": float, "u": float, "f": float}.get(column.dtype.kind, str)
        factor = isinstance(column.dtype, pd.CategoricalDtype)
        time = None
        if column.dtype.kind == "M":
            time = "Date" if column.equals(column.dt.normalize()) else "POSIXct"
        columns.append(
            {
                "name": str(name),
                "values": [kind() if pd.isna(value) else kind(value) for value in column],
                "missing": column.isna().tolist(),
                "levels": list(map(str, column.cat.categories)) if factor else None,
                "ordered": factor and bool(column.cat.ordered),
                "time": time,
            }
        )
    return columns


def _bound(function: Callable[..., Any], args: list[Any], keywords: dict[str, Any]) -> Any:
    """The call's result. Where only one value will do, its name, as from quantile(), is dropped."""
    signature = inspect.signature(function)
    names = [*signature.parameters, *[""] * len(args)]

    def plain(name: str, value: Any) -> Any:
        if not (
            isinstance(value, NamedVector) and len(value) == 1 and name in signature.parameters
        ):
            return value
        wanted = signature.parameters[name].annotation
        return (
            next(iter(value.values())) if set(get_args(wanted) or [wanted]) <= _SCALARS else value
        )

    return function(*map(plain, names, args), **{k: plain(k, v) for k, v in keywords.items()})


def call(function: Callable[..., Any], args: list[Any], keywords: Any) -> dict[str, Any]:
    """The result, with the warnings and any error as text for R to raise as its own."""
    value: Any = None
    error = None
    with collected_warnings() as warnings:
        try:
            value = _bound(function, args, dict(keywords))
        except (PyfhError, OSError) as caught:
            error = str(caught)
        except MemoryError:
            error = "There is not enough memory: use fewer draws or chains, or a smaller table."
    table = isinstance(value, pd.DataFrame | pd.Series)
    return {
        "value": from_frame(value) if table else value,
        "table": table,
        "warnings": warnings,
        "error": error,
    }
