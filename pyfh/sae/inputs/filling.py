"""``fill="median"``: a missing covariate takes its column's median, or its commonest category."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.errors import InputError
from pyfh.io.columns import match_column
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.spelling import variables

T = TypeVar("T", bound=np.generic)


def is_wanted(fill: Any) -> bool:
    if not (fill is None or isinstance(fill, bool) or (isinstance(fill, str) and fill == "median")):
        raise InputError(f"fill must be 'median', not {fill!r}.")
    return bool(fill)


def usual_values(columns: Columns, names: Iterable[str]) -> dict[str, Any]:
    """For each of these names that is a column with a value."""
    found = {}
    for name in names:
        if match_column(columns.headers, name) and len(values := columns.find(name).dropna()):
            if values.dtype.kind in "iuf":
                # One of the column's own values, so that a code stays a code.
                found[name] = values.quantile(0.5, interpolation="lower")
            else:
                found[name] = values.value_counts().index[0]
    return found


def filled(columns: Columns, values: Mapping[str, Any]) -> tuple[Columns, dict[str, Mask]]:
    """With these ``values`` in the gaps, which a note lists; and where each column had them."""
    assert columns.data is not None
    gaps, changed, places = {}, {}, []
    for name, value in values.items():
        if match_column(columns.headers, name) and (column := columns.find(name)).hasnans:
            gaps[name], changed[column.name] = column.isna().to_numpy(), column.fillna(value)
            shown = f"{value:.6g}" if isinstance(value, float) else value
            places.append(f"{name} with {shown} for {columns.named(gaps[name])}")
    if not gaps:
        return columns, gaps
    columns.note(f"Missing values were filled in: {'; '.join(places)}.")
    data: pd.DataFrame = columns.data.copy(deep=False)
    for header, column in changed.items():
        data[header] = column
    return replace(columns, data=data), gaps


def in_design(gaps: Mapping[str, NDArray[T]], names: Sequence[str]) -> NDArray[T]:
    """The same marks, or shares of them, for the columns of a design that have these names."""
    none = np.zeros_like(next(iter(gaps.values())))

    def of(name: str) -> NDArray[T]:
        used = [*variables(name), name.partition("[")[0]]
        return np.max([none, *(gaps[x] for x in used if x in gaps)], axis=0)

    return np.column_stack([of(name) for name in names])
