"""Match the names that a user asks for with the headers that a file has."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache

import pandas as pd

from pyfh.errors import InputError, listing

_REPEAT = re.compile(r" \(column \d+\)$")


@lru_cache(4096, typed=True)
def plain(name: Hashable) -> str:
    """A name without its case, spaces and punctuation: ``CV (%)`` is ``cv``."""
    return re.sub(r"(?:[^\w<>]|_)+", "", unicodedata.normalize("NFKC", str(name)).casefold())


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
        if repeats := [c for c in frame.columns if plain(unnumbered(str(c))) == plain(name)]:
            raise InputError(
                f"{len(repeats)} columns are named {name!r}: choose one of "
                f"{listing(map(repr, repeats))}."
            )
        raise InputError(
            f"There is no column {name!r}; {table} has {listing(map(repr, frame.columns), 30)}."
        )
    if not frame.columns.is_unique and list(frame.columns).count(found) > 1:
        raise InputError(f"Several columns of {table} are named {found!r}: rename all but one.")
    return found


def distinct(names: list[str]) -> list[str]:
    """Headers with their column's number where they are blank or repeated."""
    counts = Counter(names)
    return [
        f"column_{i}" if not name else name if counts[name] == 1 else f"{name} (column {i})"
        for i, name in enumerate(names, 1)
    ]


def unnumbered(header: str) -> str:
    """A repeated header without the number that `distinct` gave it."""
    return _REPEAT.sub("", header)


def respell(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Give each column that one of `names` means that spelling. Other names are passed over."""
    names = list(dict.fromkeys(names))
    spelling: dict[str, str] = {}
    for name in names:
        found = match_column(frame.columns, name)
        if found is not None and found not in names:
            spelling.setdefault(found, name)
    return frame.rename(columns=spelling) if spelling else frame


def require_one_spelling(labels: Iterable[object], column: object) -> None:
    """Refuse labels such as ``Corn`` and ``corn``, which would silently be two groups."""
    seen: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        key = " ".join(unicodedata.normalize("NFKC", label).split())
        # One or two letters are a code, in which case may matter.
        other = seen.setdefault(key.casefold().rstrip(".") if len(key) > 2 else key, label)
        if other != label:
            raise InputError(
                f"column {column!r} has both {other!r} and {label!r}: spell them alike, or if "
                "they really differ, give them different names"
            )
