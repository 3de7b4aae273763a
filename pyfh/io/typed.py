"""Read the formats that say what type each column has: Stata, SAS, SPSS, R, Parquet and Feather."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.io import rvalues
from pyfh.io.arrow import FEATHER, PARQUET, read_arrow
from pyfh.io.cells import TEXT, Cells, arrow, check_size, clean, tidy
from pyfh.io.columns import distinct

MAX_R_BYTES = 200_000_000
_READSTAT = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
}


def read_typed(path: Path, name: str | None, encoding: str | None) -> Cells:
    suffix = path.suffix.lower()
    if suffix in _READSTAT:
        frame = _readstat(path, encoding)
    else:
        frame = read_arrow(path) if suffix in (*PARQUET, *FEATHER) else _r(path, name, encoding)
    check_size(path.name, rows=len(frame), columns=frame.shape[1])
    numbered = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=numbered, allow_duplicates=True)
    names = distinct([clean(str(name)).strip() for name in frame.columns])
    columns = {
        name: _column(column) for name, (_, column) in zip(names, frame.items(), strict=True)
    }
    return Cells(pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(frame) + 1)), path.name)


def _column(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype == np.float32:
        return column.to_numpy().astype(str).astype(float)  # 1.1, not 1.10000002.
    kind = pd.api.types.infer_dtype(column)
    if kind == "integer" and not column.hasnans:
        return column.astype(np.int64)
    if kind == "boolean" and not column.hasnans:
        return column.astype(bool)
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
        values = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(values), np.nan, values)  # R's NA is a NaN that signals.
    if column.dtype.kind == "O":
        return pd.arrays.ArrowStringArray(tidy(arrow(column.astype(TEXT))))
    return column


def _readstat(path: Path, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    read = getattr(pyreadstat, _READSTAT[path.suffix.lower()])
    if path.suffix.lower() == ".xpt":
        # A transport file says neither how its text is encoded nor how many rows it has.
        encoding = encoding or "cp1252"
        if path.stat().st_size % 80:
            raise ValueError("it is cut short, since it does not end with a whole 80-byte record")
    options = {"encoding": encoding} if encoding else {}
    about = read(str(path), metadataonly=True, **options)[1]
    width = sum(about.variable_storage_width.values())
    rows = about.number_rows or path.stat().st_size // max(width, 1)
    check_size(path.name, rows=rows, columns=about.number_columns, size=rows * width)
    frame, about = read(str(path), **options)
    for name, labels in about.variable_value_labels.items():
        if name in frame and f"{name}_label" not in frame:
            frame[f"{name}_label"] = frame[name].map(labels)
    singles = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
    return frame.astype({name: np.float32 for name in singles if frame[name].dtype.kind == "f"})


def read_r(path: Path, encoding: str | None) -> Any:
    """What an unpacked R file holds."""
    import rdata

    if path.stat().st_size > MAX_R_BYTES:
        raise TooLargeError(f"{path.name}, unpacked, is over {MAX_R_BYTES:,} bytes: save it as CSV")
    classes: Any = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    plain_frame = classes["data.frame"]
    classes |= dict.fromkeys(rvalues.CLASSES, rvalues.vector) | {
        "nb": rvalues.neighbour_list,
        "listw": rvalues.weighted_list,
        "data.frame": lambda columns, attributes: plain_frame(_flat(columns), attributes),
    }
    # It warns of each class that it reads as the plain value beneath, such as a tibble.
    with warnings.catch_warnings(action="ignore"):
        found = rdata.read_rds(path, default_encoding=encoding or "utf-8", constructor_dict=classes)
    if hasattr(found, "dims") and found.ndim == 2:  # A matrix with names is xarray's.
        names = [
            found[side].values.tolist() if side in found.coords else None for side in found.dims
        ]
        return rvalues.matrix(found.values, *names)
    return found


def _flat(columns: dict[str, Any]) -> dict[str, Any]:
    """With a column for each column of a matrix, as scale() and poly() make, and without shapes."""
    flat = {}
    for name, values in columns.items():
        if isinstance(values, list):
            continue
        if np.ndim(values) == 1 or values.shape[1] == 1:
            flat[name] = np.ravel(values) if hasattr(values, "dims") or values.ndim > 1 else values
        else:
            flat |= {f"{name}.{j}": x for j, x in enumerate(np.asanyarray(values).T, 1)}
    return flat


def _r(path: Path, name: str | None, encoding: str | None) -> pd.DataFrame:
    found = read_r(path, encoding)
    objects = found if isinstance(found, dict) else {path.stem: found}
    frames = {str(key): value for key, value in objects.items() if isinstance(value, pd.DataFrame)}
    if name is None and len(frames) == 1:
        [name] = frames
    if name not in frames:
        held = f"the data frames {listing(map(repr, frames))}: choose one with sheet= (--sheet)"
        raise InputError(f"{path.name} holds {held if frames else 'no data frame'}")
    return frames[name]
