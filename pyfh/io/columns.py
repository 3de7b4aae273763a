"""Match the names that a user asks for with the headers that a file has."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from functools import lru_cache

import pandas as pd

from pyfh.errors import InputError, listing


@lru_cache(4096, typed=True)
def plain(name: Hashable) -> str:
    """A name without its case, spaces and punctuation: ``CV (%)`` is ``cv``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def match_column(columns: Iterable[str], name: str) -> str | None:
    """The header that `name` means, or None. An exact match wins."""
    columns = list(columns)
    if name in columns:
        return name
    wanted = plain(name)
    found = [column for column in columns if plain(column) == wanted != ""]
    if len(found) > 1:
        raise InputError(
            f"{name!r} could mean {listing(map(repr, found))}: spell it as one of them"
        )
    return found[0] if found else None


def find_column(frame: pd.DataFrame, name: str, table: str = "the table") -> str:
    """The one header that `name` means, ignoring case, spaces and punctuation."""
    found = name if name in frame.columns else match_column(frame.columns, name)
    if found is None:
        raise InputError(
            f"There is no column {name!r}; {table} has {listing(map(repr, frame.columns), 30)}."
        )
    if not frame.columns.is_unique and list(frame.columns).count(found) > 1:
        raise InputError(f"Several columns of {table} are named {found!r}: rename all but one.")
    return found


def respell(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Give each column that one of `names` means that spelling. Other names are passed over."""
    names = list(dict.fromkeys(names))
    spelling: dict[str, str] = {}
    for name in names:
        found = match_column(frame.columns, name)
        if found is not None and found not in names:
            spelling.setdefault(found, name)
    return frame.rename(columns=spelling)


def require_one_spelling(column: pd.Series) -> None:
    """Refuse labels such as ``Corn`` and ``corn``, which would silently be two groups."""
    seen: dict[str, str] = {}
    for label in column.dropna().unique() if column.dtype.kind == "O" else ():
        key = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).rstrip(".")
        # One or two letters are a code, in which case may matter.
        if len(key) > 2 and seen.setdefault(key, label) != label:
            raise InputError(
                f"column {column.name!r} has both {seen[key]!r} and {label!r}: spell them alike, "
                "or if they are different groups, give them different names"
            )
