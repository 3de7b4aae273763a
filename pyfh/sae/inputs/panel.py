"""Tables in which an area has several *cells*: one for each time, or for each response."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.inputs import times
from pyfh.sae.inputs.columns import Codes, Column, Columns, Groups, Mask, cell_name, title

RESPONSE = "response"


@dataclass(frozen=True)
class Crossed(Groups):
    """The groups ``within``, split by time or by response."""

    within: Groups

    def by_area(self) -> NDArray[Any]:
        return self.within.by_area()


@dataclass(frozen=True, kw_only=True)
class Panel(Columns):
    """A row for each cell, labelled by its area and its ``slot``: its time or its response.

    ``steps`` is each slot's place in order. Totals and sums are for each slot apart.
    """

    area: Groups
    slot: Groups
    steps: Codes

    @classmethod
    def over_time(cls, data: Columns, area: Column | None, time: Column) -> "Panel":
        """``data`` reads the table by row."""
        if area is None:
            raise InputError("With time=, give area= too: the column that names each row's area.")
        areas, slots = data.groups(area, "area"), data.groups(time, "time")
        kind = getattr(data.find(time) if isinstance(time, str) else time, "dtype", None)
        if isinstance(kind, pd.CategoricalDtype) and kind.ordered:
            slots = Groups(slots.codes, slots.labels.astype(kind))
        labels = _crossed(_named(areas, "area"), _named(slots, "time"))
        if not labels.is_unique:
            raise InputError(
                f"Area {listing(map(cell_name, labels[labels.duplicated()].unique()))} appears "
                "more than once. Give each area one row for each time."
            )
        # A saved fit has an Index, and must always open.
        steps = times.steps(slots.labels, title(time, "time"), not isinstance(time, pd.Index))
        return cls(labels, data.rows, data.data, data.read, area=areas, slot=slots, steps=steps)

    def values(self, value: Any, argument: str) -> NDArray[Any]:
        """A mapping or a Series by area gives all of an area's cells its value."""
        value, name = self.by_row(value, argument), self.labels.names[0]
        by_area = isinstance(value, dict) and not isinstance(next(iter(value), None), tuple)
        if by_area or (isinstance(value, pd.Series) and value.index.names == [name]):
            if by_area or value.index.is_unique:
                areas = Columns(self.area.labels.rename(name))
                return areas.values(value, argument)[self.area.codes]
        elif isinstance(value, dict):
            value = pd.Series(value)
        return super().values(value, argument)

    def groups(self, value: Any, argument: str) -> Groups:
        within = super().groups(value, argument)
        if argument != "by":
            return within
        parts = self.apart
        if value is not None and not any(np.array_equal(within.codes, x.codes) for x in parts):
            parts = [_named(within, "group"), *parts]
        if len(parts) == 1:
            return Crossed(parts[0].codes, parts[0].labels, within)
        cells = np.ravel_multi_index([x.codes for x in parts], [len(x) for x in parts])
        labels = _crossed(*parts)
        return Crossed(pd.factorize(cells)[0], labels[~labels.duplicated()], within)

    @property
    def apart(self) -> list[Groups]:
        """The times, the responses, or both."""
        return [Groups(self.slot.codes, self.slot.labels.rename(self.labels.names[-1]))]

    def _may_lack(self, absent: Mask, groups: Groups) -> Mask:
        """A slot may be given no amount at all, if another has them."""
        slots = self.groups(None, "by")
        none = (slots.sums(~absent[groups.codes]) == 0)[slots.codes]
        return (groups.sums(none) > 0) & ~absent.all()


@dataclass(frozen=True, kw_only=True)
class Stacked(Panel):
    """Several responses: each row of the ``wide`` table, which may be a panel, once for each."""

    wide: Columns

    @classmethod
    def of_responses(cls, wide: Columns, responses: list[str]) -> "Stacked":
        row, slot = np.divmod(np.arange(len(wide.labels) * len(responses)), len(responses))
        areas, slots = areas_of(wide), Groups(slot, pd.Index(responses, name=RESPONSE))
        levels = [_named(Groups(row, labels), "area") for labels in naming(wide).values()]
        return cls(
            _crossed(*levels, slots), None, wide.data, wide.read,
            area=Groups(areas.codes[row], areas.labels), slot=slots,
            steps=np.arange(len(responses)), wide=wide,
        )  # fmt: skip

    @property
    def apart(self) -> list[Groups]:
        times = self.wide.apart if isinstance(self.wide, Panel) else []
        return [*(Groups(x.codes.repeat(len(self.slot)), x.labels) for x in times), self.slot]

    def of_rows(self, groups: Groups) -> Groups:
        """The groups of the wide table's rows, from those that ``by`` makes of the cells."""
        codes, first = pd.factorize(groups.codes[:: len(self.slot)])
        if not isinstance(groups.labels, pd.MultiIndex):
            return Groups.single(len(codes))
        return Groups(codes, groups.labels.droplevel(-1)[first])

    def values(self, value: Any, argument: str) -> NDArray[Any]:
        if (each := each_response(list(self.slot.labels), value, argument)) is not None:
            nothing = 1.0 if argument == "weights" else np.nan
            columns = [self.wide.numbers(nothing if x is None else x, argument, True) for x in each]
            return np.column_stack(columns).ravel()
        if isinstance(value, str) and value == RESPONSE:
            return self.slot.by_area()
        if np.shape(value) == (len(self.labels),):
            return Columns.values(self, value, argument)
        return self.wide.values(value, argument).repeat(len(self.slot))

    def totals(self, value: Any, groups: Groups, argument: str) -> Array:
        if (each := each_response(list(self.slot.labels), value, argument)) is not None:
            within = self.of_rows(groups)
            amounts = [
                np.full(len(within), np.nan) if x is None else self.wide.totals(x, within, argument)
                for x in each
            ]
            value = np.column_stack(amounts)[within.codes].ravel()
        elif np.shape(value) != (len(self.labels),):
            raise InputError(
                f"Say which response {argument} is for, as in {{{self.slot.labels[0]!r}: …}}."
            )
        return super().totals(value, groups, argument)


def each_response(names: list[str], value: Any, argument: str) -> list[Any] | None:
    """Each one's own value, if this is a mapping by response or a list of columns."""
    if isinstance(value, dict) and set(value) & set(names):
        if unknown := set(value) - set(names):
            raise InputError(
                f"{argument} names {listing(map(repr, unknown))}, but the responses are "
                f"{listing(map(repr, names))}."
            )
        return [value.get(name) for name in names]
    listed = isinstance(value, list | tuple) and len(value) == len(names)
    return list(value) if listed and all(isinstance(item, str) for item in value) else None


def read_columns(
    count: int,
    rows: pd.Index | None,
    data: pd.DataFrame | None,
    area: Column | None,
    time: Column | None,
) -> Columns:
    """The areas of a table, or with ``time`` its cells."""
    if time is None or not count:
        return Columns.of(count, rows, data, area)
    by_row = Columns(pd.RangeIndex(1, count + 1), rows, data, noun="row")
    return Panel.over_time(by_row, area, time)


def naming(columns: Columns) -> dict[str, Any]:
    """The ``area`` and ``time`` that give these rows their labels again."""
    labels = rows_of(columns).labels
    levels = map(labels.get_level_values, range(labels.nlevels))
    return dict(zip(("area", "time"), levels, strict=False))


def rows_of(columns: Columns) -> Columns:
    """The table's rows, each of which may have several responses."""
    return columns.wide if isinstance(columns, Stacked) else columns


def areas_of(columns: Columns) -> Groups:
    """Each cell's area."""
    if isinstance(columns, Panel):
        return columns.area
    return Groups(np.arange(len(columns.labels)), columns.labels)


def _named(groups: Groups, name: str) -> Groups:
    return Groups(groups.codes, groups.labels.rename(groups.labels.name or name))


def _crossed(*levels: Groups) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([x.labels[x.codes] for x in levels])
