"""The file of a saved fit: a ZIP archive of one JSON document and NumPy arrays."""

import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh import __version__
from pyfh._chains import require_memory
from pyfh.errors import InputError
from pyfh.io.writing import PathLike, atomic_write
from pyfh.sae.registry import VALUES, value_class

FORMAT, VERSION = "pyfh fit", 6
_DOCUMENT = "fit.json"


def write(path: PathLike, contents: dict[str, Any]) -> None:
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        document = {"format": FORMAT, "version": VERSION, "pyfh": __version__}
        document |= {name: _encode(value, archive) for name, value in contents.items()}
        archive.writestr(_DOCUMENT, json.dumps(document, allow_nan=False), zipfile.ZIP_DEFLATED)


def read(path: Path) -> dict[str, Any]:
    """The contents, with the file's ``version`` and the release, ``pyfh``, that wrote it."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        require_memory(size // 8, "Open the file on a larger machine.")
        document = json.loads(archive.read(_DOCUMENT))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] > VERSION:
            raise InputError(
                f"{path} was saved by pyfh {document['pyfh']} in a newer format: upgrade pyfh."
            )
        contents = {name: _decode(value, archive) for name, value in document.items()}
    model = contents["model"]
    # Before format 4, periods that overlap were independent by default.
    if document["version"] < 4 and model.get("time") is not None:
        model["error_correlation"] = model.get("error_correlation") or [0.0]
    return contents


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    """JSON for a value. Anything but a scalar or a list is an object whose one key is its kind."""

    def each(**parts: Any) -> dict[str, Any]:
        return {name: _encode(part, archive) for name, part in parts.items()}

    match value:
        case np.number() | np.bool_():
            return _encode(value.item(), archive)
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return [_encode(item, archive) for item in value]
        case dict():
            return {"dict": each(**value)}
        case np.ndarray() if value.dtype.kind == "O":
            cells = value.copy()
            cells[pd.isna(value)] = None
            return {"objects": _encode(cells.tolist(), archive)}
        case np.ndarray():
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as file:
                np.save(file, value, allow_pickle=False)
            return {"array": name}
        case pd.CategoricalIndex(ordered=True):
            return {"ordered": each(values=value.astype(object), levels=value.categories)}
        case pd.Index():
            levels = [value.get_level_values(i).to_numpy() for i in range(value.nlevels)]
            return {"index": each(names=list(value.names), levels=levels)}
        case pd.Series():
            return {"series": each(index=value.index, values=value.to_numpy())}
        case pd.DataFrame():
            columns = [column.to_numpy() for _, column in value.items()]
            return {"table": each(index=value.index, names=value.columns, columns=columns)}
        case _ if type(value).__name__ in VALUES:
            arguments = {field.name: getattr(value, field.name) for field in fields(value)}
            return {type(value).__name__: each(**arguments)}
    # Dates, periods and whatever else a table's cells hold.
    return str(value)


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind == "float":
        return float(content)
    if kind == "objects":
        return np.fromiter(_decode(content, archive), object)
    if kind == "array":
        with archive.open(content) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    parts = {name: _decode(content[name], archive) for name in content}
    if kind == "index":
        if len(parts["levels"]) > 1:
            return pd.MultiIndex.from_arrays(parts["levels"], names=parts["names"])
        return pd.Index(parts["levels"][0], name=parts["names"][0])
    if kind == "ordered":
        return pd.CategoricalIndex(parts["values"], parts["levels"], ordered=True)
    if kind == "series":
        return pd.Series(parts["values"], parts["index"])
    if kind == "table":
        table = pd.DataFrame(dict(enumerate(parts["columns"])), parts["index"])
        return table.set_axis(parts["names"], axis=1)
    return parts if kind == "dict" else value_class(kind)(**parts)
