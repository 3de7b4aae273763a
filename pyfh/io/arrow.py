"""Parquet and Feather files, which may hold a map."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyfh.io.cells import check_size

PARQUET, FEATHER = (".parquet", ".pq", ".geoparquet"), (".feather", ".arrow", ".ipc")


def geometry_columns(path: Path) -> list[str]:
    """Those that GeoParquet's metadata names; none in any other file, or a damaged one."""
    from pyarrow.parquet import read_schema

    try:
        if path.suffix.lower() in PARQUET:
            about = read_schema(path).metadata
        elif path.suffix.lower() in FEATHER:
            with pa.OSFile(str(path)) as file:
                about = pa.ipc.open_file(file).schema.metadata
        else:
            return []
    except (OSError, pa.ArrowInvalid):  # Whatever reads the file says what is wrong.
        return []
    return list(json.loads(about[b"geo"])["columns"]) if b"geo" in (about or {}) else []


def read_arrow(path: Path) -> pd.DataFrame:
    """The table, without any shapes."""
    table = _parquet(path) if path.suffix.lower() in PARQUET else _feather(path)
    return table.drop_columns(geometry_columns(path)).to_pandas()


def _feather(path: Path) -> pa.Table:
    """The file does not say how large it is unpacked, so it is measured a batch at a time."""
    batches, size = [], 0
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for k in range(reader.num_record_batches):
            batches.append(reader.get_batch(k))
            size += batches[-1].nbytes
            check_size(f"{path.name}, unpacked,", size=size)
    return pa.Table.from_batches(batches, reader.schema)


def _parquet(path: Path) -> pa.Table:
    from pyarrow.parquet import ParquetFile, read_metadata, read_table

    about = read_metadata(path)
    size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    check_size(path.name, size=size, rows=about.num_rows, columns=about.num_columns)
    # A long text is stored once, however many rows have it: measure it before it is repeated.
    texts = [c.path for c in about.schema if c.physical_type == "BYTE_ARRAY" and c.path == c.name]
    with ParquetFile(path, read_dictionary=texts) as file:
        for column in file.read(texts).columns:
            for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
    check_size(f"{path.name}, unpacked,", size=size)
    return read_table(path)
