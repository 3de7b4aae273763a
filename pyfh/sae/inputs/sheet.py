"""A table as a model reads it: a whole data frame, or a few rows of one that many models share."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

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


class _Rows(Sheet):
    """Some rows of a data frame. pandas is slow to cut those out, and to hand out each column."""

    def __init__(
        self, whole: pd.DataFrame, span: slice, headers: list[str], found: dict[str, Any]
    ) -> None:
        self._whole, self._span, self._headers, self._found = whole, span, headers, found

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._whole.iloc[self._span]

    @property
    def index(self) -> pd.Index:
        return self._whole.index[self._span]

    @property
    def headers(self) -> list[str]:
        return self._headers

    def column(self, name: str) -> tuple[str, Any]:
        if name not in self._found:
            self._found[name] = super().column(name)
        header, values = self._found[name]
        return header, values[self._span]


def cut(frame: pd.DataFrame, lengths: Iterable[int]) -> Iterator[Sheet]:
    """One run of rows after another, which share their look-ups. The frame must not change."""
    headers, start = Sheet(frame).headers, 0
    found: dict[str, Any] = {}
    for length in lengths:
        yield _Rows(frame, slice(start, start + length), headers, found)
        start += length
