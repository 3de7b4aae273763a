"""Save a fit and load it again: a ZIP file of one JSON document and NumPy arrays."""

import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyfh import __version__
from pyfh._chains import require_memory
from pyfh.errors import InputError, PyfhError, collected_warnings, warn
from pyfh.sae.constraints import Constraints
from pyfh.sae.fit import Fit
from pyfh.sae.model import FayHerriot
from pyfh.sae.priors import HalfCauchy, InverseGamma, Normal, Shrinkage
from pyfh.sae.results import AreaResult

FORMAT, VERSION = "pyfh fit", 1
_DOCUMENT = "fit.json"
# All that a file can have built. These names and their fields are part of the format.
_PARTS = {
    part.__name__: part for part in (Constraints, HalfCauchy, InverseGamma, Normal, Shrinkage)
}


def save(fit: AreaResult, path: str | os.PathLike[str], data: bool) -> None:
    from pyfh.io.writing import atomic_write

    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        contents = {
            "info": fit.info,
            "model": fit.model.arguments,
            "data": fit.model.data if data else None,
            "estimates": fit.estimates(),
            "draws": fit.arrays if isinstance(fit, Fit) else None,
        }
        document = {"format": FORMAT, "version": VERSION, "pyfh": __version__}
        document |= {name: _encode(value, archive) for name, value in contents.items()}
        archive.writestr(_DOCUMENT, json.dumps(document, allow_nan=False), zipfile.ZIP_DEFLATED)


def load(path: str | os.PathLike[str]) -> AreaResult:
    """Open what ``fit.save`` wrote, in this release or an earlier one. Nothing in it is run."""
    path = Path(path).expanduser()
    try:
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
            return _rebuild({name: _decode(value, archive) for name, value in document.items()})
    except PyfhError:
        raise
    except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a saved pyfh fit ({error}).") from error


def _rebuild(stored: dict[str, Any]) -> AreaResult:
    arguments, info = stored["model"], stored["info"]
    # The one argument that would be evaluated as a formula; `save` stores its matrix.
    if isinstance(arguments["smooth"], str) and arguments["smooth"] != "pooled":
        raise ValueError("it holds a formula in place of a matrix")
    with collected_warnings():
        model = FayHerriot.from_arrays(**arguments, data=stored["data"])
        if stored["draws"] is not None:
            if stored["draws"]["theta"].shape[2:] != (len(model.areas),):
                raise ValueError("its draws do not match its areas")
            return Fit(model, stored["draws"], info)
        fit = model.integrate() if info["method"] == "integrate" else model.eblup(info["method"])
    then, now = stored["estimates"]["estimate"].to_numpy(), fit.estimates()["estimate"].to_numpy()
    if not np.allclose(then, now, rtol=1e-6, atol=1e-6 * np.ptp(then)):
        warn(
            f"pyfh {__version__} computes other estimates than pyfh {stored['pyfh']} saved, by up "
            f"to {np.abs(then - now).max():.3g}. The changelog says why."
        )
    return fit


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
        case pd.Index():
            levels = [value.get_level_values(i).to_numpy() for i in range(value.nlevels)]
            return {"index": each(names=list(value.names), levels=levels)}
        case pd.Series():
            return {"series": each(index=value.index, values=value.to_numpy())}
        case pd.DataFrame():
            columns = [column.to_numpy() for _, column in value.items()]
            return {"table": each(index=value.index, names=value.columns, columns=columns)}
        case _ if type(value) in _PARTS.values():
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
    if kind == "series":
        return pd.Series(parts["values"], parts["index"])
    if kind == "table":
        table = pd.DataFrame(dict(enumerate(parts["columns"])), parts["index"])
        return table.set_axis(parts["names"], axis=1)
    return parts if kind == "dict" else _PARTS[kind](**parts)
