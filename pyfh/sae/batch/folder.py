"""Where a batch keeps each finished group, so that memory stays flat and a run can resume."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyfh._chains import seed_sequence
from pyfh.errors import InputError
from pyfh.io.writing import atomic_write

VERSION = 1
Key = tuple[str, ...]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def file_name(key: Key) -> str:
    """Readable, safe on any file system, and different for every key."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", " ".join(key)).strip("-")[:60]
    return f"{words or 'group'}-{digest(key)[:10]}"


def _json(key: Key, record: Mapping[str, Any]) -> bytes:
    """One line. What JSON has no form for, such as a date, becomes text."""
    return json.dumps({"version": VERSION, "key": key, **record}, default=str).encode() + b"\n"


class Folder:
    """One JSON file for each group. ``extras`` maps ``save`` and ``report`` to their folders."""

    SUFFIXES: Mapping[str, str] = {"save": ".pyfh", "report": ".html"}

    def __init__(self, path: Path, extras: Mapping[str, Path], seed: int | None) -> None:
        """Without a ``seed`` it takes the last run's, without which no group could be reused."""
        self.path, self.extras = path, extras
        for folder in (path, *extras.values()):
            existing = next(p for p in (folder, *folder.absolute().parents) if p.exists())
            if not (existing.is_dir() and os.access(existing, os.W_OK)):
                raise InputError(f"Cannot write in {folder}: {existing} is not a writable folder.")
        last = self._last_seed()
        entropy = seed_sequence(last if seed is None else seed).entropy
        assert isinstance(entropy, int)
        self.seed, self._ready = entropy, False

    def _last_seed(self) -> int | None:
        path = self.path / "batch.json"
        if not path.exists():
            return None
        about = self._read(path)
        if set(about) != {"version", "seed"} or not isinstance(about["seed"], int):
            raise InputError(
                f"{path} was not written by a batch of this pyfh, and would be overwritten: choose "
                "another folder."
            )
        return about["seed"]

    def _prepare(self) -> None:
        """Nothing is made or changed until there is a result to keep."""
        for folder in (self.path, *self.extras.values()):
            folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path / "batch.json") as temporary:
            temporary.write_text(json.dumps({"version": VERSION, "seed": self.seed}))
        self._ready = True

    def read(self, key: Key) -> dict[str, Any]:
        record = self._read(self.path / f"{file_name(key)}.json")
        with suppress(AttributeError, KeyError, TypeError):
            tables = record["tables"].values()
            if all(len(row) == len(x["columns"]) for x in tables for row in x["rows"]):
                return record
        return {}

    def finished(self, key: Key, fingerprint: str) -> dict[str, Any] | None:
        """The group's record, if it was made from these inputs and all its files are there."""
        record, files = self.read(key), (self.extra(key, kind) for kind in self.extras)
        current = record.get("fingerprint") == fingerprint and all(map(Path.exists, files))
        return record if current else None

    def store(self, key: Key, record: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        """Replace the group's files, once all the new ones are written."""
        if not self._ready:
            self._prepare()
        path = self.path / f"{file_name(key)}.json"
        with ExitStack() as stack:
            # A record that a power cut damages is only fitted again, so the disk is not waited for.
            stack.enter_context(atomic_write(path, durable=False)).write_bytes(_json(key, record))
            for kind, content in files.items():
                stack.enter_context(atomic_write(self.extra(key, kind))).write_bytes(content)
            if files:
                # It goes first and comes back last, so it never vouches for another run's files.
                path.unlink(missing_ok=True)

    def earlier_files(self, key: Key) -> list[Path]:
        return [path for kind in self.extras if (path := self.extra(key, kind)).exists()]

    def extra(self, key: Key, kind: str) -> Path:
        return self.extras[kind] / (file_name(key) + self.SUFFIXES[kind])

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        """Empty if the file is absent, damaged or of another version: that work is done again."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            if record["version"] == VERSION:
                return record
        return {}


class Scratch(Folder):
    """For a batch that was given no folder. A file for each small group would double its time."""

    def __init__(self, extras: Mapping[str, Path], seed: int | None) -> None:
        # Removed when the batch that holds this folder is.
        self._temporary = TemporaryDirectory(prefix="pyfh-")
        super().__init__(Path(self._temporary.name), extras, seed)
        self._records, self._places = self.path / "records", dict[Key, int]()

    def read(self, key: Key) -> dict[str, Any]:
        if key not in self._places:
            return {}
        with self._records.open("rb") as file:
            file.seek(self._places[key])
            return json.loads(file.readline())

    def store(self, key: Key, record: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        if files:
            super().store(key, {}, files)
        with self._records.open("ab") as file:
            self._places[key] = file.tell()
            file.write(_json(key, record))
