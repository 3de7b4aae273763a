"""Read a survey of any size as batches of whole objects, whatever the order of its rows."""

import gzip
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, collected_warnings, warn
from pyfh.io import read_table

# Enough that the cost of a call is lost in the work, and small beside the libraries' own memory.
PIECE_BYTES, BATCH_ROWS = 4_000_000, 100_000
# A text file's first lines hold any titles and the header, and so are put before each piece.
_HEAD_LINES = 50
_TEXT = (".csv", ".tsv", ".psv", ".txt", ".dat")


def pieces(path: Path, folder: Path, **options: Any) -> Iterator[pd.DataFrame]:
    """The rows of a text or Parquet file, some at a time; those of any other, all at once."""
    name = path.name.lower()
    if name.endswith((".parquet", ".pq")) and path.is_file() and path.stat().st_size > PIECE_BYTES:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path, buffer_size=PIECE_BYTES, pre_buffer=False) as parquet:
            yield from (batch.to_pandas() for batch in parquet.iter_batches(BATCH_ROWS))
        return
    if path.is_file() and name.removesuffix(".gz").endswith(_TEXT):
        with _opened(path) as file:
            head = b"".join(islice(file, _HEAD_LINES))
            bodies = _bodies(file)
            first = list(islice(bodies, 2))
            # UTF-16, which has zero bytes, cannot be cut at the byte that ends a line.
            if len(first) == 2 and b"\0" not in head:
                copy = folder / name.removesuffix(".gz")
                yield from _read_each(head, chain(first, bodies), copy, options)
                return
    yield read_table(path, **options)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path.name} is damaged, or is no gzip file: {error}") from None


def _bodies(file: Any) -> Iterator[bytes]:
    while body := file.read(PIECE_BYTES) + file.readline():
        # A quoted cell may hold line ends.
        for _ in range(_HEAD_LINES):
            if body.count(b'"') % 2 == 0:
                break
            body += file.readline()
        yield body


def _read_each(
    head: bytes, bodies: Iterable[bytes], copy: Path, options: dict[str, Any]
) -> Iterator[pd.DataFrame]:
    """Read each body under the head, with the whole file's line numbers in any message."""
    lines = repeated = 0

    def renumbered(message: object) -> str:
        return re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + lines), str(message))

    for body in bodies:
        copy.write_bytes(head + body)
        try:
            with collected_warnings() as messages:
                piece = read_table(copy, **options)
        except InputError as error:
            raise InputError(renumbered(error)) from None
        if not lines:
            copy.write_bytes(head)
            with collected_warnings() as of_head:
                repeated = len(read_table(copy, **options))
        for message in messages:
            if not lines or message not in of_head:
                warn(renumbered(message))
        yield piece[repeated if lines else 0 :]
        lines += body.count(b"\n")


def batches(
    parts: Iterable[pd.DataFrame], folder: Path, key: Any, band: Any
) -> Iterator[pd.DataFrame]:
    """Regroup the pieces on disk, so that each value of the column `key` is in one batch.

    Rows are numbered from 1. Every batch knows the whole table's bands, as categories.
    """
    spool, rows, counts, bands = folder / "pieces", 0, Counter[Any](), set[Any]()
    for part in parts:
        store(part.set_axis(rows + 1 + np.arange(len(part))), spool)
        rows += len(part)
        counts.update(_names(part, key).value_counts(sort=False).to_dict())
        bands.update(part[band].dropna().unique() if band else [])
    sizes = pd.Series(counts)
    batch_of = (sizes.cumsum() - sizes) // BATCH_ROWS
    for part in stored(spool):
        for number, own in part.groupby(batch_of[_names(part, key)].to_numpy()):
            store(own, folder / f"batch {number}")
    for number in batch_of.unique():
        batch = pd.concat(stored(folder / f"batch {number}"))
        yield batch.astype({band: pd.CategoricalDtype(list(bands))} if band else {})


def _names(part: pd.DataFrame, key: Any) -> pd.Series:
    # A blank turns a piece's numbers into floats, which must not rename them.
    names = part[key] if key else pd.Series("", part.index)
    return names.convert_dtypes().astype("string").fillna("")


def store(frame: pd.DataFrame, path: Path) -> None:
    with path.open("ab") as file:
        pickle.dump(frame, file)


def stored(path: Path) -> Iterator[pd.DataFrame]:
    """The frames that `store` put in a scratch file, which is then deleted."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    path.unlink()
