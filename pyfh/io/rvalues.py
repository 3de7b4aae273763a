"""R's classes as pandas has them, whether they come from a file or from a running R."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyfh.io.neighbours.graphs import Links

#: The classes whose plain numbers are not their values.
CLASSES = ("integer64", "Date", "POSIXct", "haven_labelled_spss")


def vector(values: Any, attributes: Mapping[str, Any]) -> Any:
    """The values that R shows, from a vector's plain numbers and its attributes."""
    classes = np.ravel(attributes.get("class", []))
    if "integer64" in classes:
        # bit64 keeps an integer's bits in a double, and the least integer stands for NA.
        whole = np.array(values, np.float64).view(np.int64)
        missing = whole == np.iinfo(np.int64).min
        return pd.arrays.IntegerArray(whole, missing)
    if np.asarray(values).dtype.kind in "OU":
        text = pd.Series(values)
        return text.mask(text.isin(np.ravel(attributes.get("na_values", [])))).array
    with np.errstate(invalid="ignore"):  # R's NA is a NaN that signals.
        numbers = np.ma.filled(np.ma.asarray(values).astype(float), np.nan)
        numbers = np.where(np.isnan(numbers), np.nan, numbers)
    if "Date" in classes:
        return pd.to_datetime(np.floor(numbers), unit="D").array
    if "POSIXct" in classes:
        from dateutil.tz import gettz

        zone = gettz(str(np.ravel(attributes.get("tzone", ""))[0]) or None)
        times = pd.to_datetime(numbers, unit="s", utc=True).round("us")
        return times.tz_convert(zone).tz_localize(None).array
    low, high = attributes.get("na_range", (np.inf, -np.inf))
    declared = np.isin(numbers, attributes.get("na_values", []))
    return np.where(declared | ((low <= numbers) & (numbers <= high)), np.nan, numbers)


def neighbour_list(lists: Any, attributes: Mapping[str, Any]) -> Links:
    """spdep's nb: for each area the positions of its neighbours, or 0 if it has none."""
    lists = lists.values() if isinstance(lists, Mapping) else lists
    places = [np.ravel(others).astype(np.intp) for others in lists]
    first = np.repeat(np.arange(len(places)), [len(others) for others in places])
    second = np.concatenate(places) - 1
    rows, names = [str(row) for row in range(1, len(places) + 1)], attributes.get("region.id")
    areas = rows if names is None else np.ravel(names).tolist()
    kept = second >= 0
    return Links(
        areas, first[kept], second[kept], np.ones(kept.sum()), list(map(str, areas)) == rows
    )


def weighted_list(parts: Mapping[str, Any], attributes: object = None) -> Links:
    """spdep's listw: an nb, and a weight for each of its neighbours."""
    weights = [np.ravel(row) for row in parts["weights"] if row is not None]
    return replace(parts["neighbours"], weights=np.concatenate(weights).astype(float))


def matrix(values: np.ndarray, rows: Any, columns: Any) -> np.ndarray | pd.DataFrame:
    """A data frame if the matrix has names. Row numbers, as spdep leaves them, name no areas."""
    if rows is None and columns is None:
        return values
    if columns is None and list(rows) == [str(row) for row in range(1, len(values) + 1)]:
        rows, columns = None, [f"V{j}" for j in range(1, values.shape[1] + 1)]
    return pd.DataFrame(
        values, pd.RangeIndex(1, len(values) + 1) if rows is None else rows, columns
    )
