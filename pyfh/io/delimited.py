"""Split a text file into cells, with pyarrow."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pyfh.errors import InputError, warn
from pyfh.io.cells import SAMPLE, Grid, check_size, tidy

_ENCODINGS = ["utf_16", "cp1252", "cp1250", "cp1251"]


def read_delimited(path: Path, separator: str | None, encoding: str | None) -> Grid:
    data = _utf8(path, encoding)
    if not data or data.isspace():
        raise InputError(f"{path.name} is empty")
    if b"\r" in data:
        data = data.replace(b"\r\n" if b"\n" in data else b"\r", b"\n")
    data += b"" if data.endswith(b"\n") else b"\n"
    count = _count(data, b"\n") + _count(data, b"\r")
    check_size(path.name, rows=count - 1)
    top = [line[:100_000].decode(errors="ignore") for line in islice(_filled(data), SAMPLE)]
    separator = separator or _separator(top)
    if not separator.isascii():
        data, separator = data.replace(separator.encode(), b"\x1f"), "\x1f"
    if separator == " " or any(f'{separator} "' in line for line in top):
        data = _without_padding(data, separator)
    width = _usual_width(top, separator)[0]
    check_size(path.name, rows=count - 1, columns=width)

    # Titles, notes and faulty lines have another number of fields. They are put back below.
    others: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        others[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=min(len(data) + 1, 2**31 - 1), column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    records = len(table) + len(others)
    unclosed = data[data.rfind(b"\n", 0, -1) + 1 :].count(b'"') % 2
    lines = np.arange(1, count + 1)
    if records != count or unclosed:
        lines = _first_lines(data, separator, path.name)
    fields = np.full(records, width)
    if others:
        rows = [next(csv.reader([text], delimiter=separator)) for text in others.values()]
        fields[list(others)] = list(map(len, rows))
        check_size(path.name, rows=records - 1, columns=fields.max())
        aside = np.isin(np.arange(records), list(others))
        order = np.argsort(np.argsort(aside, kind="stable"))
        columns = _merged(columns, rows, order)
    return Grid([tidy(column) for column in columns], lines, path.name, separator, fields)


def _count(data: bytes, byte: bytes) -> int:
    blocks = np.array_split(np.frombuffer(data, np.uint8), 1 + len(data) // 2**20)
    return sum(int(np.count_nonzero(b == ord(byte))) for b in blocks) if byte in data else 0


def _utf8(path: Path, encoding: str | None) -> bytes:
    data = path.read_bytes()
    if encoding is None and data.isascii() and b"\0" not in data[:4]:
        return data
    try:
        return data.decode(encoding or "utf-8").lstrip("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        if encoding:
            raise InputError(f"{path.name} cannot be read as {encoding!r}: {error}") from None
    from charset_normalizer import from_bytes

    # The library's scores are made for prose, so only its measure of garbling is used, and on
    # the words that are in doubt.
    words = data[: 10**6] if b"\0" in data[:99] else b" ".join(_foreign_words(data))
    readings = from_bytes(words, cp_isolation=_ENCODINGS, threshold=10, enable_fallback=False)
    ranked = [(r.chaos, _ENCODINGS.index(e)) for r in readings for e in r.could_be_from_charset]
    if not ranked:
        raise InputError(
            f"{path.name} is not text in a usual encoding: give encoding= (--encoding)"
        )
    encoding = _ENCODINGS[min(ranked)[1]]
    if encoding not in ("utf_16", "cp1252"):
        warn(
            f"{path.name} is read as {encoding}, which gives {words.decode(encoding)[:40]!r}. If "
            "that is wrong, give encoding= (--encoding)"
        )
    return _utf8(path, encoding)


def _foreign_words(data: bytes) -> list[bytes]:
    words = dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]+", data))
    foreign = [word for word in words if not word.isascii()]
    return [word for word in foreign if len(word) > 3][:500] or foreign


def _filled(data: bytes) -> Iterator[bytes]:
    lines = (line for block in io.BytesIO(data) for line in block.splitlines())
    return (line for line in lines if line.strip() and not line.startswith(b"# "))


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of fields above one, and how many lines have it."""

    def width(line: str) -> int:
        if '"' not in line and separator != " ":
            return line.count(separator) + 1
        return len(next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)))

    widths = Counter([width(line) for line in lines if separator in line])
    del widths[1]
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _separator(lines: list[str]) -> str:
    """The separator that gives the most lines the same number of fields.

    `csv.Sniffer` takes decimal commas for separators, and gives up at a title.
    """
    agreeing = {separator: _usual_width(lines, separator)[1] for separator in "\t;|,"}
    best = max(agreeing, key=agreeing.__getitem__)
    if agreeing[best] < 2 and (not agreeing[best] or _usual_width(lines, " ")[1] >= 2):
        return " "
    return best


def _without_padding(data: bytes, separator: str) -> bytes:
    """Remove the spaces that align columns, or that would hide a field's opening quote."""
    before = re.escape(separator.encode())
    return re.sub(rb'(?m)("[^"\n]*")|^ +| +$|(?<=' + before + rb") +", rb"\1", data)


def _first_lines(data: bytes, separator: str, source: str) -> np.ndarray:
    """Where each record starts. pyarrow would let a stray quotation mark swallow whole lines."""
    reader = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=separator, strict=True)
    starts = [1]
    try:
        for _ in reader:
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        raise InputError(
            f"{source}, line {starts[-1]}: a quoted field does not end where it should "
            f"({error}). Close the quotation mark, or double one that is part of the text"
        ) from error
    return np.array(starts[:-1])


def _merged(columns: list[pa.Array], rows: list[list[str]], order: np.ndarray) -> list[pa.Array]:
    blank = pa.repeat(pa.scalar("", pa.large_string()), len(columns[0]))
    merged = []
    for j in range(max(len(columns), *map(len, rows))):
        more = pa.array([row[j] if j < len(row) else "" for row in rows], blank.type)
        merged.append(
            pa.concat_arrays([columns[j] if j < len(columns) else blank, more]).take(order)
        )
    return merged
