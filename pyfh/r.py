"""The Python half of ``pyfh.R`` and of the R package, which call pyfh through reticulate.

Numbers cross as bytes, and all else as plain lists. reticulate's own conversion depends on the
versions of pandas and NumPy, and turns R's missing text into "NA" and its missing integer into
-2147483648.
"""

import atexit
import inspect
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.errors import InputError, PyfhError, collected_warnings, listing
from pyfh.io import rvalues
from pyfh.io.neighbours.graphs import Links
from pyfh.io.rvalues import neighbour_list, weighted_list
from pyfh.sae.batch.recipe import Recipe
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.inputs.columns import NamedVector
from pyfh.sae.inputs.survey import ATTRIBUTE
from pyfh.sae.models import Model

__all__ = ["SCRIPT", "call", "neighbour_list", "weighted_list"]

#: What an R session sources.
SCRIPT = str(Path(__file__).with_name("pyfh.R"))
_SCALARS = {float, int, str, bool, type(None)}


class Features(pd.DataFrame):
    """An sf object: a table to a model, and a map to what takes one."""

    _metadata = ["shapes", "crs"]  # noqa: RUF012
    #: In well-known binary.
    shapes: list[bytes]
    #: In well-known text.
    crs: str | None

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
    names: list[str],
    columns: list[dict[str, Any]],
    rows: Any,
    geometry: dict[str, Any] | None,
    noted: dict[str, str] | None,
) -> pd.DataFrame:
    """``rows`` is the number of rows, or their names. ``noted`` is from `direct_estimates`."""
    index = pd.RangeIndex(1, rows + 1) if isinstance(rows, int) else pd.Index(to_series(rows))
    frame = pd.DataFrame(dict(enumerate(map(to_series, columns))), range(len(index)))
    frame = frame.set_axis(names, axis=1).set_axis(index)
    if geometry is not None:
        frame = Features(frame)
        frame.shapes, frame.crs = list(map(bytes, geometry["shapes"])), geometry["crs"]
    if noted:
        frame.attrs[ATTRIBUTE] = noted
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


def to_function(function: Callable[[list[dict[str, Any]]], Any]) -> Callable[..., Any]:
    """A function of arrays, from R's function of what `from_array` makes of them."""

    def of_arrays(*arrays: np.ndarray) -> Any:
        if threading.current_thread() is not threading.main_thread():
            raise InputError("R runs its functions on one thread only: give threads = 1.")
        found = function(list(map(from_array, arrays)))
        if isinstance(found, str):
            raise InputError(f"The R function failed: {found}")
        values = np.frombuffer(found)
        if values.size == 1:
            return values.item()
        return (
            values.reshape(arrays[0].shape, order="F") if values.size == arrays[0].size else values
        )

    return of_arrays


def from_array(values: np.ndarray) -> dict[str, Any]:
    """Its doubles in R's order, and its dimensions."""
    return {"bytes": bytearray(np.asarray(values, float).tobytes("F")), "dim": list(values.shape)}


def _from_column(column: pd.Series) -> dict[str, Any]:
    kind, missing = column.dtype.kind, column.isna().to_numpy()
    if column.dtype.name == "geometry":
        shapes = column.fillna().to_wkb()
        crs = column.crs and column.crs.to_wkt()
        return {"type": "sfc", "shapes": list(map(bytearray, shapes)), "crs": crs}
    if kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
        whole = kind in "iu" and bool((np.abs(numbers[~missing]) < 2**31).all())
        mode = "logical" if kind == "b" else "integer" if whole else "double"
        return {"type": mode, "numbers": from_array(numbers)}
    found = {"type": "character", "text": list(map(str, column)), "missing": from_array(missing)}
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(map(str, column.cat.categories))
        return found | {"type": "factor", "levels": levels, "ordered": bool(column.cat.ordered)}
    if kind == "M":
        return found | {"type": "Date" if column.equals(column.dt.normalize()) else "POSIXct"}
    return found


def from_frame(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    """The reverse of `to_frame`, with the index as the first columns."""
    numbered = table.index.names == [None] and table.index.dtype.kind in "iu"
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    frame = frame.reset_index(drop=numbered, allow_duplicates=True)
    columns = [{"name": str(name), **_from_column(column)} for name, column in frame.items()]
    return {"columns": columns, "noted": table.attrs.get(ATTRIBUTE)}


def _by_area(table: pd.DataFrame, fit: AreaResult) -> pd.DataFrame:
    """A fit's table that has been to R, with the index that `from_frame` made into columns."""
    names = [name for name in fit.spec.areas.labels.names if name is not None]
    if absent := [name for name in names if name not in table]:
        raise InputError(f"The table needs the column {listing(absent)}, as the estimates have.")
    return table.set_index(names) if names else table


def _bound(function: Callable[..., Any], args: list[Any], keywords: dict[str, Any]) -> Any:
    """The call's result. R has no integers unless asked, and quantile() names its one value."""
    signature = inspect.signature(function)
    names = [*signature.parameters, *[""] * len(args)]

    def plain(name: str, value: Any) -> Any:
        if name not in signature.parameters:
            return value
        if name == "table" and isinstance(fit := getattr(function, "__self__", None), AreaResult):
            return value if value is None else _by_area(value, fit)
        annotation = signature.parameters[name].annotation
        wanted = set(get_args(annotation) or [annotation])
        if isinstance(value, NamedVector) and len(value) == 1 and wanted <= _SCALARS:
            [value] = value.values()
        whole = isinstance(value, float) and value.is_integer()
        return int(value) if whole and int in wanted and float not in wanted else value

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


def leave() -> None:
    """R quits without ending Python, which would leave a batch's workers behind for minutes."""
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        loky.get_reusable_executor(reuse=True).shutdown()
        atexit._run_exitfuncs()


# The rest is for the R package alone.


def fitter(model: Callable[..., Model]) -> Callable[..., AreaResult]:
    """One function that builds this kind of model and fits it, by a `method` of `fit_many`."""

    def fit(*args: Any, **keywords: Any) -> AreaResult:
        own = inspect.signature(Model.sample).parameters
        sample = {name: keywords.pop(name) for name in own if name in keywords}
        method, *run = (sample.pop(x, None) for x in ("method", "seed", "threads", "progress"))
        return Recipe("", {}, method, sample).fit(_bound(model, list(args), keywords), *run)

    return fit


def kind(value: Any) -> str:
    """What R should make of a result."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return "scalar"
    if isinstance(value, np.ndarray):
        return "array" if value.dtype.kind in "iuf" and value.ndim else "scalar"
    if isinstance(value, dict):
        return "object" if value.get("type") == "FeatureCollection" else "list"
    kinds: dict[str, Any] = {"list": list | tuple, "table": pd.DataFrame | pd.Series}
    for name, classes in (kinds | {"fit": AreaResult}).items():
        if isinstance(value, classes):
            return name
    return "figure" if hasattr(value, "savefig") else "function" if callable(value) else "object"


def scalar(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def items(value: dict[Any, Any] | list[Any]) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"names": list(map(str, value)), "values": list(value.values())}
    return {"names": list(getattr(value, "_fields", ())), "values": list(value)}


def pixels(figure: Any, width: float) -> dict[str, Any]:
    """A figure as rows of RGBA bytes, this many pixels wide. It is closed."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    figure.set_dpi(width / figure.get_figwidth())
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = np.asarray(canvas.buffer_rgba())
    return {"bytes": bytearray(image), "dim": list(image.shape[:2])}


def coefficients(fit: AreaResult) -> pd.Series:
    """The estimates of β, which are the first rows of the summary."""
    summary = fit.summary()
    fitted = getattr(fit.model, "latent", None) or [fit.spec]
    return summary["mean"][summary.index.isin(fitted[0].areas.coefficients)]


def draws(fit: Any) -> dict[str, Any]:
    """Every variable as (draw, chain, variable), with the names that R's posterior expects."""
    if not hasattr(fit, "arrays"):
        raise InputError("This fit has no draws: leave out method, to sample the posterior.")
    names, blocks = [], []
    for name, values in fit.arrays.items():
        blocks.append(values.reshape(*values.shape[:2], -1))
        labels = fit.labels[name][1] if name in fit.labels else range(1, blocks[-1].shape[2] + 1)
        names += [name] if values.ndim == 2 else [f"{name}[{label}]" for label in labels]
    return from_array(np.concatenate(blocks, axis=2).swapaxes(0, 1)) | {"names": names}
