"""The one place where a table of polars, Arrow or the like becomes one of pandas."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import pandas as pd

P = ParamSpec("P")
T = TypeVar("T")


def as_pandas(value: Any) -> Any:
    """Any table that narwhals knows as a pandas one; a lazy one is computed. All else as it is."""
    # Importing narwhals takes longer than a small fit does.
    if isinstance(value, pd.DataFrame) or not hasattr(type(value), "columns"):
        return value
    import narwhals

    table = narwhals.from_native(value, pass_through=True)
    if isinstance(table, narwhals.LazyFrame):
        table = table.collect()
    return table.to_pandas() if isinstance(table, narwhals.DataFrame) else value


def takes_tables(function: Callable[P, T]) -> Callable[P, T]:
    """Pass each argument through `as_pandas`."""

    @wraps(function)
    def converting(*given: Any, **named: Any) -> T:
        return function(*map(as_pandas, given), **{k: as_pandas(x) for k, x in named.items()})

    return converting
