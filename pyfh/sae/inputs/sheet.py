"""What is left of a wrapper around data frames, until its last callers pass them as they are."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

_Frame: Any = object


class Sheet(_Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame


def cut(frame: pd.DataFrame, lengths: Iterable[int]) -> Iterator[Any]:
    start = 0
    for length in lengths:
        yield Sheet(frame.iloc[start : start + length])
        start += length
