"""Turn an argument that stands for a column into one checked value for each area."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pyfh.errors import InputError, listing
from pyfh.io.codes import match_codes
from pyfh.io.columns import find_column, match_column, require_one_spelling
from pyfh.io.numbers import truths
from pyfh.posterior import Array
from pyfh.sae.inputs.arithmetic import compute
from pyfh.sae.inputs.missing import refuse_codes
from pyfh.sae.inputs.spelling import variables

Column = str | float | ArrayLike
Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]


class NamedVector(dict[str, Any]):
    """A vector from R, whose names may be areas, groups or row numbers, or may mean nothing."""


def find(data: pd.DataFrame, name: str, table: str = "the table") -> pd.Series:
    """The column that this name means."""
    return data[find_column(data, name, table)]


def is_computed(text: str, headers: Collection[str]) -> bool:
    """Whether an argument is arithmetic on a table's columns, and not the name of one."""
    if not len(headers) or text in headers or not re.search(r"[-+*/^(`]", text):
        return False
    header, names = match_column(headers, text), variables(text)
    if header is None:
        return any(match_column(headers, name) for name in names) or "/" in text
    # "cv (%)" means the column CV (%), but "se / n" is not the column se_n.
    parts = [match_column(headers, name) for name in names]
    return (
        bool(parts)
        and all(parts)
        and "".join(text.lower().split()) != "".join(header.lower().split())
    )


def require_columns(text: str, data: pd.DataFrame, table: str = "the table") -> None:
    """Refuse an argument that names a column, or computes with one, that the table lacks."""
    for name in variables(text) if is_computed(text, data.columns) else [text]:
        find_column(data, name, table)


def title(value: object, argument: str) -> str:
    """What to call an argument at the start of a message."""
    return f"Column {value!r}" if isinstance(value, str) else argument


def cell_name(label: object) -> str:
    """An area, with any time and response in brackets."""
    if not isinstance(label, tuple):
        return str(label)
    return f"{label[0]} ({', '.join(map(str, label[1:]))})"


def _name_of(value: object) -> Any:
    return value if isinstance(value, str) else getattr(value, "name", None)


@dataclass(frozen=True)
class Groups:
    """Each area's group, as a position in ``labels``, which are in order of appearance."""

    codes: Codes
    labels: pd.Index

    @classmethod
    def single(cls, areas: int) -> "Groups":
        return cls(np.zeros(areas, np.intp), pd.Index(["all"]))

    def __len__(self) -> int:
        return len(self.labels)

    def sums(self, values: ArrayLike) -> Array:
        return np.bincount(self.codes, np.asarray(values, float), len(self)).astype(float)

    def weighted_sums(self, draws: Array, weights: Array) -> Array:
        """Σ weights·draws over each group, along the last axis."""
        if len(self) == 1:
            return draws @ weights[:, None]
        return np.stack([draws[..., k] @ weights[k] for k in self.members()], axis=-1)

    def members(self) -> list[Codes]:
        ends = np.cumsum(np.bincount(self.codes, minlength=len(self)))
        return np.split(np.argsort(self.codes, kind="stable"), ends[:-1])

    def by_area(self) -> NDArray[Any]:
        return self.labels.to_numpy()[self.codes]


@dataclass(frozen=True)
class Columns:
    """Reads column names, arrays, Series and single numbers against one list of areas."""

    labels: pd.Index
    rows: pd.Index | None = None
    data: pd.DataFrame | None = None
    # The headers of the columns that have been looked up.
    read: set[Any] = field(default_factory=set)
    # What a row is called in messages.
    noun: str = "area"
    # How the inputs were read, where there was a choice: sentences for the printed fit.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, count: int, rows: pd.Index | None, data: pd.DataFrame | None, area: Column | None
    ) -> "Columns":
        """Name the areas by ``area``, or else by the rows' index or position."""
        if count == 0:
            raise InputError("The table has no rows.")
        labels = pd.RangeIndex(count) if rows is None else rows
        unnamed = cls(labels, rows, data)
        if unnamed.names_several(area):
            groups = unnamed.groups(area, "area")
            labels = groups.labels[groups.codes]
        elif area is not None:
            labels = pd.Index(unnamed.values(area, "area"), name=_name_of(area))
        if isinstance(labels, pd.MultiIndex):
            labels = pd.Index([" ".join(map(str, key)) for key in labels])
        where = f"column {area!r}" if isinstance(area, str) else "the areas' names"
        if labels.hasnans:
            raise InputError(
                f"Rows {listing(np.flatnonzero(labels.isna()) + 1)} have no name in {where}: "
                "name those areas, or remove the rows."
            )
        if not labels.is_unique:
            raise InputError(
                f"Area {listing(labels[labels.duplicated()].unique())} appears more than once in "
                f"{where}. Give each area one row and its own name (area=), and fit different "
                "years or crops separately."
            )
        if area is None or not labels.name:
            labels = labels.rename(labels.name or "area")
        return cls(labels, rows, data, unnamed.read)

    @property
    def headers(self) -> list[str]:
        return [] if self.data is None else self.data.columns.tolist()

    def find(self, name: str, table: str = "the table") -> pd.Series:
        if self.data is None:
            raise InputError(f"There is no table to find {name!r} in: pass its values as an array.")
        column = find(self.data, name, table)
        self.read.add(column.name)
        return column

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def name(self, position: int) -> str:
        """One area, for a message."""
        return f"{self.noun} {cell_name(self.labels[position])}"

    def named(self, where: Mask | Codes) -> str:
        """The areas picked out by ``where``, for a message."""
        labels = self.labels[where]
        return f"{self.noun}{'s' * (len(labels) > 1)} {listing(map(cell_name, labels))}"

    def refuse(self, where: Mask, problem: str, remedy: str) -> None:
        """Raise "<problem> for <areas>. <remedy>" if any area is picked out."""
        if np.count_nonzero(where):
            self.fail(where, problem, remedy)

    def fail(self, where: Mask, problem: str, remedy: str) -> NoReturn:
        raise InputError(f"{problem} for {self.named(where)}. {remedy}")

    def positions(self, index: pd.Index, argument: str) -> Codes | slice:
        """Where each area is in a pandas object, which is never paired by position alone."""
        by_area = index.name is not None and index.name == self.labels.name
        keys = [self.labels] if by_area or self.rows is None else [self.rows, self.labels]
        # Row numbers can pass for area codes in another order, unless they are the table's own.
        if index.is_(keys[0]) or (index.equals(keys[0]) and not self.labels.isin(index).all()):
            return slice(None)
        if index.is_unique:
            found = [index.get_indexer(key) for key in keys[:-1] if key.is_unique]
            found.append(self._among(index))
            found = [where for where in found if (where >= 0).all()]
            if found and np.array_equal(found[0], found[-1]):
                return found[0]
        absent = self._among(index.unique()) < 0
        raise InputError(
            f"The index of {argument} does not tell which value is whose"
            + (f": it lacks {self.named(absent)}" if absent.any() else "")
            + f". Index it by {self.labels.name!r}, each area once, or pass a plain array in the "
            "table's order."
        )

    def _among(self, index: pd.Index) -> Codes:
        if self.labels.nlevels > 1 or index.nlevels > 1:
            return index.get_indexer(self.labels)
        return match_codes(self.labels, index, "the table")

    def by_row(self, value: Any, argument: str) -> Any:
        """R names what predict() gives by row number, and what quantile() gives as it likes."""
        if not isinstance(value, NamedVector):
            return value
        names, values, areas = list(value), list(value.values()), self.labels.get_level_values(0)
        by_area = match_codes(areas, names)
        if len(names) == 1 and (by_area < 0).all() and not isinstance(values[0], str):
            return values[0]
        if self.rows is None or len(names) != len(self.rows):
            return value
        by_row = match_codes(self.rows, names)
        if (by_row < 0).any() or np.array_equal(by_area, np.arange(len(names))):
            return value
        if (by_area >= 0).all() and areas.is_unique and not np.array_equal(by_area, by_row):
            raise InputError(
                f"The names of {argument} could be the table's row numbers or its areas, which "
                "are in another order. Make it a column of the table; or if it is in the table's "
                "order, as from predict(), give it through unname()."
            )
        return np.array(values)[by_row]

    def values(self, value: Any, argument: str) -> NDArray[Any]:
        """One value of any kind for each area."""
        value = self.by_row(value, argument)
        if isinstance(value, str):
            return self.find(value).to_numpy()
        if isinstance(value, dict):
            value = pd.Series(list(value.values()), pd.Index(list(value), name=self.labels.name))
        if isinstance(value, pd.Series):
            return value.to_numpy()[self.positions(value.index, argument)]
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(float), np.nan)
        values = np.asarray(value)
        if values.shape not in ((), (len(self.labels),)):
            raise InputError(
                f"{argument} has shape {values.shape}, but there are {len(self.labels):,} areas: "
                "give one value for each."
            )
        return np.broadcast_to(values, len(self.labels))

    def numbers(self, value: Any, argument: str, infinite: bool = False) -> Array:
        """A new array of one number for each area, NaN where it is missing.

        Every column of numbers comes through here. Arrays are taken as given, since a saved fit
        holds them and must always open.
        """
        name = title(value, argument)
        if isinstance(value, str) and is_computed(value, self.headers):
            value = compute(value, lambda column: self.numbers(column, argument))
        values = truths(self.values(value, argument))
        if values.dtype.kind in "mMc":
            raise InputError(f"{name} holds {values.dtype} values: convert them to plain numbers.")
        if values.dtype.kind not in "biuf":
            missing = pd.isna(values)
            text = ~missing & [not isinstance(v, Real | Decimal | np.bool_) for v in values]
            if text.any():
                unreadable = text & pd.isna(pd.to_numeric(values.astype(str), errors="coerce"))
                shown = unreadable if unreadable.any() else text
                self.fail(
                    shown,
                    f"{name} holds text, such as {str(values[shown][0])!r}, in place of a number",
                    "Correct it, or read the file with pyfh.read_table.",
                )
            values = np.where(missing, np.nan, values)
        numbers = values.astype(float)
        if not infinite:
            self.refuse(np.isinf(numbers), f"{name} is infinite", "Correct the value.")
        if isinstance(value, str | pd.Series):
            refuse_codes(
                value if isinstance(value, str) else argument, numbers, self.named, argument
            )
        return numbers

    def positive(self, value: Any, argument: str, needed: Mask | bool = True) -> Array:
        """Numbers that must be there, and above zero, wherever they are ``needed``."""
        numbers = self.numbers(value, argument, infinite=argument == "df")
        self.refuse(
            needed & ~(numbers > 0),
            f"{title(value, argument)} is missing, zero or negative",
            f"{argument} must be above zero.",
        )
        return numbers

    def weights(self, value: Any) -> Array:
        """The weights of a total: 1 unless given."""
        if value is None:
            return np.ones(len(self.labels))
        weights = self.numbers(value, "weights")
        self.refuse(
            ~(weights >= 0),
            f"{title(value, 'weights')} is missing or negative",
            "Every area needs a weight; one of 0 leaves it out of the total.",
        )
        return weights

    def names_several(self, value: Any) -> bool:
        """Whether this is a list of columns, and not of one label for each area."""
        if not (isinstance(value, list | tuple) and value and self.headers):
            return False
        if not all(isinstance(name, str) for name in value):
            return False
        return len(value) != len(self.labels) or set(value) <= set(self.headers)

    def groups(self, value: Any, argument: str) -> Groups:
        """The groups of a column or of several together, or one group of all areas for None."""
        if self.names_several(value):
            return _combined([Columns.groups(self, name, argument) for name in value])
        if value is None:
            return Groups.single(len(self.labels))
        codes, labels = pd.factorize(self.values(value, argument))
        self.refuse(codes < 0, f"{title(value, argument)} is missing", "Give every area a group.")
        name = _name_of(value)
        if isinstance(value, str | pd.Series):  # A saved fit has arrays, and must always open.
            require_one_spelling(labels, name or argument)
        return Groups(codes, pd.Index(labels, name=name))

    def totals(self, value: Any, groups: Groups, argument: str) -> Array:
        """One amount for each group: from a mapping, from a column that repeats it, or as given."""
        if isinstance(value, NamedVector) and len(value) == 1 and groups.labels.tolist() == ["all"]:
            [value] = value.values()
        if isinstance(value, pd.Series) and len(value) == len(self.labels):
            by_cell = self.labels.nlevels > 1 and value.index.equals(self.rows)
            value = self.values(value, argument) if by_cell or len(value) != len(groups) else value
        if isinstance(value, dict | pd.Series):
            amounts = _by_group(pd.Series(value), groups, argument)
        elif np.ndim(value) == 0 and not isinstance(value, str) and len(groups) > 1:
            raise InputError(
                f"{argument} is one number, but there are {len(groups)} groups. Give a mapping "
                "from group to amount, or a column that repeats each group's amount."
            )
        elif np.shape(value) == (len(groups),) and len(groups) != len(self.labels):
            raise InputError(
                f"{argument} is a bare list, which does not say whose amount is whose. Give a "
                "mapping from group to amount."
            )
        else:
            repeated = self.numbers(value, argument)
            amounts = np.full(len(groups), np.nan)
            given = np.flatnonzero(~np.isnan(repeated))[::-1]
            amounts[groups.codes[given]] = repeated[given]
            self.refuse(
                ~np.isnan(repeated) & (repeated != amounts[groups.codes]),
                f"{title(value, argument)} differs from the first value in its group",
                "It must repeat one amount for each group (by=).",
            )
        absent = np.isnan(amounts)
        if (absent := absent & ~self._may_lack(absent, groups)).any():
            raise InputError(
                f"{title(value, argument)} gives no finite amount for "
                f"{listing(groups.labels[absent])}: every group needs one."
            )
        return amounts

    def _may_lack(self, absent: Mask, groups: Groups) -> Mask:
        """Which of the groups whose amounts are ``absent`` can do without, and keep NaN."""
        return np.zeros_like(absent)


def _combined(each: list[Groups]) -> Groups:
    """Each combination that occurs, with a label such as "Adams, 18-24"."""
    if len(each) == 1:
        return each[0]
    found: Any
    codes, found = pd.MultiIndex.from_arrays([groups.codes for groups in each]).factorize()
    parts = [groups.labels[found.get_level_values(k)].map(str) for k, groups in enumerate(each)]
    name = ", ".join(str(groups.labels.name) for groups in each)
    labels = pd.Index(list(map(", ".join, zip(*parts, strict=True))), name=name)
    if not labels.is_unique:
        raise InputError(
            f"Two combinations of {name} both read {listing(labels[labels.duplicated()])}. Take "
            "the commas out of their labels."
        )
    return Groups(codes, labels)


def _by_group(amounts: pd.Series, groups: Groups, argument: str) -> Array:
    if groups.labels.nlevels == 1 < amounts.index.nlevels:
        amounts = amounts.set_axis([", ".join(map(str, key)) for key in amounts.index])
    if groups.labels.nlevels == amounts.index.nlevels == 1:
        places = match_codes(amounts.index, groups.labels)
    else:
        places = groups.labels.get_indexer(amounts.index)
    if (places < 0).any() or len(set(places)) < len(places):
        unknown = listing(map(repr, amounts.index[places < 0]))
        raise InputError(
            f"{argument} must name each group once, and no others ({unknown}). "
            f"The groups (by=) are {listing(map(repr, groups.labels))}."
        )
    ordered = amounts.set_axis(places).reindex(range(len(groups)))
    return Columns(groups.labels).numbers(ordered.to_numpy(), argument)
