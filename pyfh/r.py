"""The Python half of ``pyfh.R``, which lets R call pyfh through reticulate.

Tables cross as plain lists. reticulate's own conversion depends on the versions of pandas and
NumPy, and turns R's missing text into "NA" and its missing integer into -2147483648.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import PyfhError, collected_warnings

#: What an R session sources.
SCRIPT = str(Path(__file__).with_name("pyfh.R"))


def to_frame(columns: list[dict[str, Any]], rows: list[str] | None) -> pd.DataFrame:
    """Each column has a ``name``, ``values``, which are ``missing``, and a factor's ``levels``."""
    made = []
    for column in columns:
        values = pd.Series(column["values"], name=column["name"])
        values = values.mask(np.array(column["missing"], bool))
        if column["levels"] is not None:
            values = values.astype(pd.CategoricalDtype(column["levels"]))
        made.append(values)
    frame = pd.concat(made, axis=1)
    return frame.set_axis(rows or pd.RangeIndex(1, len(frame) + 1))


def from_frame(table: pd.DataFrame | pd.Series) -> list[dict[str, Any]]:
    """The reverse of `to_frame`, with the index as the first columns."""
    numbered = table.index.names == [None] and table.index.dtype.kind in "iu"
    frame = pd.DataFrame(table).reset_index(drop=numbered, allow_duplicates=True)
    columns = []
    for name, column in frame.items():
        kind = {"b": bool, "i": float, "u": float, "f": float}.get(column.dtype.kind, str)
        factor = isinstance(column.dtype, pd.CategoricalDtype)
        columns.append(
            {
                "name": str(name),
                "values": [kind() if pd.isna(value) else kind(value) for value in column],
                "missing": column.isna().tolist(),
                "levels": list(map(str, column.cat.categories)) if factor else None,
            }
        )
    return columns


def call(function: Callable[..., Any], args: list[Any], keywords: Any) -> dict[str, Any]:
    """The result, with the warnings and any error as text for R to raise as its own."""
    value: Any = None
    error = None
    with collected_warnings() as warnings:
        try:
            value = function(*args, **dict(keywords))
        except PyfhError as caught:
            error = str(caught)
    table = isinstance(value, pd.DataFrame | pd.Series)
    return {
        "value": from_frame(value) if table else value,
        "table": table,
        "warnings": warnings,
        "error": error,
    }
