"""The rows of a release: the areas, and then the groups of each larger level."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.columns import Codes, Columns, Groups, Mask

#: A column, or several together.
Named = str | Sequence[str]
AREA, ALL = "area", "all"


class Level(NamedTuple):
    """``keys`` has a row for each group, whose first area is at ``first``."""

    name: str
    groups: Groups
    keys: pd.DataFrame
    first: Codes
    #: Where its groups are among the rows of all levels.
    rows: slice

    def lies_in(self, other: "Level") -> bool:
        codes = other.groups.codes
        return other is not self and bool((codes == codes[self.first][self.groups.codes]).all())


def summing(codes: Codes, count: int) -> Any:
    """A sparse row for each group. An area whose code is negative is in none."""
    areas = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(areas)), (codes[areas], areas)), (count, len(codes)))


def _keys(columns: Columns, named: Named, argument: str) -> dict[str, Any]:
    found = {}
    for name in [named] if isinstance(named, str) else named:
        if not isinstance(name, str):
            raise InputError(f"{argument} takes the names of columns of the first fit's table.")
        found[name] = Columns.groups(columns, name, argument).by_area()
    return found


def read_levels(
    columns: Columns, levels: Sequence[Named], by: Named
) -> tuple[list[Level], list[str]]:
    """The areas' level comes first. With the columns, such as crop or year, that all keep apart."""
    labels = columns.labels
    apart = _keys(columns, by, "by=")
    apart |= {str(labels.names[k]): labels.get_level_values(k) for k in range(1, labels.nlevels)}
    # An area such as "Adams, corn" is named by several columns.
    parts = str(labels.names[0]).split(", ")
    own: dict[str, Any] = {str(labels.names[0]): labels.get_level_values(0)}
    if len(parts) > 1 and set(parts) <= set(columns.headers):
        own = _keys(columns, parts, "area")
    each = [(AREA, own)]
    for named in levels:
        whole = named == ALL and ALL not in columns.headers
        keys = {ALL: [ALL] * len(labels)} if whole else _keys(columns, named, "levels=")
        each.append((", ".join(keys), keys))
    if len(dict(each)) < len(each):
        raise InputError(f"Each level needs a name of its own: {listing(x for x, _ in each)}.")
    found, start = [], 0
    for name, keys in each:
        table = pd.DataFrame(apart | keys)
        codes = np.asarray(table.groupby(list(table), sort=False, observed=True).ngroup(), np.intp)
        first = np.unique(codes, return_index=True)[1]
        groups, rows = Groups(codes, pd.RangeIndex(len(first))), slice(start, start + len(first))
        found.append(Level(name, groups, table.iloc[first].reset_index(drop=True), first, rows))
        start = rows.stop
    return found, list(apart)


def ancestors(level: Level, levels: Sequence[Level]) -> list[Level]:
    """A chain of larger levels, each of which lies in the next."""
    chain = [level]
    later = levels[[x.name for x in levels].index(level.name) + 1 :]
    for other in later:
        if chain[-1].lies_in(other):
            chain.append(other)
    return chain[1:]


def others(level: Level, levels: Sequence[Level], withheld: Mask) -> list[tuple[Level, Codes]]:
    """For each larger level, by area: the published group of it that takes in its withheld row.

    It is the smallest such group, so the sum of those rows follows from what is published anyway.
    """
    waiting, found = withheld[level.rows][level.groups.codes], []
    for larger in ancestors(level, levels):
        taken = waiting & ~withheld[larger.rows][larger.groups.codes]
        found.append((larger, np.where(taken, larger.groups.codes, -1)))
        waiting = waiting & ~taken
    return found


def plural(name: str) -> str:
    """Of a level's name, if that is a word and not a code."""
    word = name.lower().replace("_", " ")
    if not re.fullmatch("[a-z ]+", word) or word.endswith(("code", "id", "s", "name")):
        return "areas"
    return re.sub("(?<![aeiou])y$", "ie", word) + "s"
