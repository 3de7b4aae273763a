"""Where a batch keeps each finished group, so that memory stays flat and a run can resume."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyfh._chains import seed_sequence
from pyfh.io.writing import atomic_write

VERSION = 1
Key = tuple[str, ...]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def file_name(key: Key) -> str:
    """Readable, safe on any file system, and different for every key."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(key)).strip("-")[:60]
    return f"{words or 'group'}-{digest(key)[:10]}"


class Folder:
    """One JSON file for each group. ``extras`` maps ``save`` and ``report`` to their folders."""

    SUFFIXES: Mapping[str, str] = {"save": ".pyfh", "report": ".html"}

    def __init__(self, path: Path | None, extras: Mapping[str, Path]) -> None:
        if path is None:
            # Removed when the batch that holds this folder is.
            self._temporary = TemporaryDirectory(prefix="pyfh-")
            path = Path(self._temporary.name)
        self.path, self.extras = path, extras
        for folder in (path, *extras.values()):
            folder.mkdir(parents=True, exist_ok=True)

    def seed(self, given: int | None) -> int:
        """The seed given, or else the last run's, without which no group could be reused."""
        path = self.path / "batch.json"
        seed = seed_sequence(self._read(path).get("seed") if given is None else given).entropy
        assert isinstance(seed, int)
        _write(path, json.dumps({"version": VERSION, "seed": seed}).encode())
        return seed

    def read(self, key: Key) -> dict[str, Any]:
        return self._read(self.path / f"{file_name(key)}.json")

    def finished(self, key: Key, fingerprint: str) -> dict[str, Any] | None:
        """The group's record, if it was made from these inputs and all its files are there."""
        record = self.read(key)
        files = [self._extra(key, kind) for kind in self.extras]
        current = record.get("fingerprint") == fingerprint and all(map(Path.exists, files))
        return record if current else None

    def store(self, key: Key, record: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """A record without tables is a failure, which only removes the group's earlier files."""
        path = self.path / f"{file_name(key)}.json"
        # The record goes first and comes back last, so it never vouches for another run's files.
        path.unlink(missing_ok=True)
        for kind in self.extras:
            if kind in files:
                _write(self._extra(key, kind), files[kind])
            else:
                self._extra(key, kind).unlink(missing_ok=True)
        if "tables" in record:
            document = {"version": VERSION, "key": key, **record}
            _write(path, json.dumps(document, default=str).encode())

    def _extra(self, key: Key, kind: str) -> Path:
        return self.extras[kind] / (file_name(key) + self.SUFFIXES[kind])

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        """Empty if the file is absent, damaged or of another version: that work is done again."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            if record["version"] == VERSION:
                return record
        return {}


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
