"""A path, for the readers that need one, from a path or from an open file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from pyfh.errors import InputError
from pyfh.io.cells import check_size

Source = str | os.PathLike[str] | IO[Any]

# How the formats begin that are usual in a buffer, which has no name to tell by.
_SIGNATURES = {
    b"PAR1": ".parquet",
    b"ARROW1": ".feather",
    b"PK\x03\x04": ".xlsx",
    b"\x1f\x8b": ".gz",
}
_BLOCK = 2**22


def is_source(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "read")


@contextmanager
def on_disk(source: Source) -> Iterator[Path]:
    """An open file is copied from where it stands, its text as UTF-8, and is left open."""
    if isinstance(source, str | os.PathLike):
        yield Path(source).expanduser()
        return
    if not is_source(source):
        raise InputError(f"Give a path or an open file, not a {type(source).__name__}.")
    name = getattr(source, "name", None)
    name = Path(name).name.strip("<>") if isinstance(name, str | os.PathLike) else ""
    with TemporaryDirectory(prefix="pyfh-") as folder:
        path = Path(folder, name or "the open file")
        with path.open("wb") as copy:
            start = _copy(source, copy, path.name)
        suffixes = [suffix for first, suffix in _SIGNATURES.items() if start.startswith(first)]
        yield path.rename(f"{path}{suffixes[0]}") if suffixes and not path.suffix else path


def _copy(source: IO[Any], copy: IO[bytes], name: str) -> bytes:
    """Returns the first bytes."""
    start = b""
    try:
        while block := source.read(_BLOCK):
            data = block.encode() if isinstance(block, str) else block
            check_size(name, size=copy.tell() + len(data))
            copy.write(data)
            start = start or data[:8]
    except InputError:
        raise
    except (ValueError, EOFError) as error:
        raise InputError(f"Cannot read {name} ({error}). Open it with the mode 'rb'.") from error
    if not start:
        raise InputError(f"Nothing is left to read in {name}. If it was just written, seek(0).")
    return start
