"""A table of results as bare columns: a batch has no use for a data frame of each group's."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray


class Columnar(NamedTuple):
    columns: dict[Any, NDArray[Any]]
    labels: pd.Index

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Columnar":
        return cls({name: column.to_numpy() for name, column in table.items()}, table.index)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, self.labels.copy())

    def plain(self) -> dict[str, Any]:
        """``cells`` holds each column as JSON can. The first ``levels`` are the labels."""
        labels, names = self.labels.tolist(), self.labels.names
        levels = zip(*labels, strict=True) if len(names) > 1 else [labels]
        return {
            "columns": _cells([*(name or "group" for name in names), *self.columns]),
            "levels": len(names),
            "cells": [*map(_cells, levels), *map(_column, self.columns.values())],
        }


def _column(values: NDArray[Any]) -> Sequence[Any]:
    return values.tolist() if values.dtype.kind in "biuf" else _cells(pd.Series(values).tolist())


def _cells(values: Sequence[Any]) -> Sequence[Any]:
    return values if set(map(type, values)) <= {str, int} else list(map(_cell, values))


def _cell(value: Any) -> Any:
    """What JSON has no form for, such as a date, becomes text."""
    return None if value is pd.NA else json.loads(json.dumps(value, default=str))
