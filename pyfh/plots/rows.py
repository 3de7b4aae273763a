"""A fit's table is indexed by area, then by any time, then by any level named "response".

Its column ``label``, if there is one, is what to call each row's area.
"""

from typing import Any

import pandas as pd

from pyfh.errors import InputError, listing

RESPONSE = "response"


def by_response(table: pd.DataFrame, only: object = None) -> dict[Any, pd.DataFrame]:
    """Each response's rows, without that level. A table of one response has the key None."""
    parts: dict[Any, pd.DataFrame] = {None: table}
    if RESPONSE in table.index.names[1:]:
        groups = table.groupby(level=RESPONSE, sort=False, observed=True)
        parts = {name: part.droplevel(RESPONSE) for name, part in groups}
    if only is None:
        return parts
    if None in parts:
        raise InputError("This fit has one response: leave response= out.")
    if only not in parts:
        raise InputError(f"response must be one of {listing(map(repr, parts))}, not {only!r}.")
    return {only: parts[only]}


def times(table: pd.DataFrame) -> pd.Index:
    """The times of one response's table, in order. Only a panel has any."""
    if table.index.nlevels == 1:
        return pd.Index([])
    every = pd.Index(table.index.get_level_values(1).unique().tolist())
    numbers = pd.to_numeric(every.astype(str), errors="coerce")
    return every.sort_values() if pd.isna(numbers).any() else every[numbers.argsort()]


def at_time(table: pd.DataFrame, time: Any = None) -> tuple[pd.DataFrame, str]:
    """A row for each area, by default at a panel's latest time, and what to call that time."""
    every = times(table)
    if every.empty:
        if time is not None:
            raise InputError("This fit is not a panel: leave time= out.")
        return table, ""
    time = every[-1] if time is None else time
    rows = table[table.index.get_level_values(1) == time].droplevel(1)
    if rows.empty:
        raise InputError(f"time must be one of {listing(map(repr, every.tolist()))}, not {time!r}.")
    forecast = rows["direct"].isna().all() and table["direct"].notna().any()
    return rows, time_text(time) + (" (no survey)" if forecast else "")


def subject(response: object, when: str) -> str:
    return ", ".join(str(word) for word in (response, when) if word)


def time_text(time: object) -> str:
    return str(time).removesuffix(" 00:00:00").removesuffix(".0")


def labels(table: pd.DataFrame) -> list[str]:
    """What to call each row's area."""
    return list(map(str, table["label"] if "label" in table else table.index.get_level_values(0)))
