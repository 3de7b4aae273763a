"""A table as a model reads it: a whole data frame, or a few rows of one that many models share."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.io.columns import find_column


class Sheet:
    """A data frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._whole = frame

    @property
    def frame(self) -> pd.DataFrame:
        return self._whole

    @property
    def index(self) -> pd.Index:
        return self._whole.index

    @property
    def headers(self) -> list[str]:
        return self._whole.columns.tolist()

    @property
    def attrs(self) -> dict[Any, Any]:
        return self._whole.attrs

    def column(self, name: str) -> tuple[str, Any]:
        """The header that this name means, and its values: NumPy's array, or pandas' own."""
        header = find_column(self._whole, name)
        column = self._whole[header]
        return header, column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    def values(self, name: str) -> tuple[str, NDArray[Any]]:
        """The same, always as NumPy's array."""
        header, column = self.column(name)
        return header, column if isinstance(column, np.ndarray) else column.to_numpy()

    def labels(self, name: str) -> tuple[str, pd.Index]:
        """The same, as an index of that name."""
        header, values = self.values(name)
        return header, pd.Index(values, name=name)


class _Shared(Sheet):
    """A data frame in which each thing is looked up once."""

    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__(frame)
        self._columns: dict[str, tuple[str, Any]] = {}
        self._labels: dict[str, tuple[str, pd.Index]] = {}

    @cached_property
    def headers(self) -> list[str]:
        return super().headers

    def column(self, name: str) -> tuple[str, Any]:
        if name not in self._columns:
            self._columns[name] = super().column(name)
        return self._columns[name]

    def labels(self, name: str) -> tuple[str, pd.Index]:
        if name not in self._labels:
            self._labels[name] = super().labels(name)
        return self._labels[name]


class _Rows(Sheet):
    """Some rows of a data frame. pandas is slow to cut those out, and to hand out each column."""

    def __init__(self, shared: _Shared, span: slice) -> None:
        self._whole, self._shared, self._span = shared.frame, shared, span

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._whole.iloc[self._span]

    @property
    def index(self) -> pd.Index:
        return self._whole.index[self._span]

    @property
    def headers(self) -> list[str]:
        return self._shared.headers

    def column(self, name: str) -> tuple[str, Any]:
        header, values = self._shared.column(name)
        return header, values[self._span]

    def labels(self, name: str) -> tuple[str, pd.Index]:
        header, labels = self._shared.labels(name)
        # Any other type may be owed to the other rows: one gap turns integers to floats.
        if labels.dtype.kind in "iu" or isinstance(labels.dtype, pd.StringDtype):
            return header, labels[self._span]
        return super().labels(name)


def cut(frame: pd.DataFrame, lengths: Iterable[int]) -> Iterator[Sheet]:
    """One run of rows after another, which share their look-ups. The frame must not change."""
    shared, start = _Shared(frame), 0
    for length in lengths:
        yield _Rows(shared, slice(start, start + length))
        start += length
