"""Call the R and C++ files in ``R/`` through rpy2. Data goes as values, never as R code."""

import os
import re
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SOURCES = Path(__file__).parent / "R"


@cache
def start_r() -> Any:
    """rpy2's ``robjects``, whose import starts R."""
    before = os.environ.get("LD_LIBRARY_PATH")
    from rpy2 import robjects

    # rpy2 exports R's library path, under which a child Python can load the system's libpython.
    os.environ.pop("LD_LIBRARY_PATH", None)
    if before is not None:
        os.environ["LD_LIBRARY_PATH"] = before
    return robjects


@cache
def _load(file: str) -> Any:
    """An R environment that holds the file's functions."""
    environment = start_r().r("new.env")(parent=start_r().globalenv)
    path = SOURCES / file
    if path.suffix == ".cpp":
        # The code is compiled in another folder, so it takes our headers along.
        code = re.sub(
            r'#include "(.+)"',
            lambda header: (SOURCES / header[1]).read_text(encoding="utf-8"),
            path.read_text(encoding="utf-8"),
        )
        function("bridge.R", "compile_cached")(code, _cache_key(code), environment)
    else:
        start_r().r("sys.source")(str(path), environment, chdir=True)
    return environment


@cache
def load_template(file: str) -> None:
    """Compile and load a TMB template of ``R/``."""
    path = SOURCES / file
    key = _cache_key(path.read_text(encoding="utf-8"))
    call("structured.R", "load_template", template=str(path), key=key)


def _cache_key(code: str) -> str:
    return sha256((code + str(versions())).encode()).hexdigest()[:16]


def function(file: str, name: str) -> Any:
    """The R function ``name`` of a file in ``R/``, which may be passed on as an argument."""
    return _load(file)[name]


def call(file: str, name: str, /, *, seed: int | None = None, **arguments: Any) -> Any:
    """Call an R function with Python values, and return Python values."""
    return to_python(keep(file, name, seed=seed, **arguments))


def keep(file: str, name: str, /, *, seed: int | None = None, **arguments: Any) -> Any:
    """Like ``call``, but the value stays in R, to be an argument of a later call."""
    if seed is not None:
        start_r().r("set.seed")(seed)
    return function(file, name)(**{key: to_r(value) for key, value in arguments.items()})


def versions() -> dict[str, str]:
    """The versions of R, JAGS and the R packages in use."""
    from r_compare.requirements import R_PACKAGES

    found = call("bridge.R", "versions", packages=R_PACKAGES)
    return {name: str(value[0]) for name, value in found.items()}


def to_r(value: Any) -> Any:
    """None becomes NULL, a mapping a list, a frame a data.frame, and the rest a vector or array."""
    r = start_r()
    if value is None:
        return r.NULL
    if isinstance(value, r.rinterface.Sexp):
        return value
    if isinstance(value, pd.DataFrame):
        return r.r("list2DF")(to_r(dict(value.items())))
    if isinstance(value, Mapping):
        return r.ListVector([(str(key), to_r(item)) for key, item in value.items()])
    array = np.asarray(value)
    flat = array.ravel(order="F")
    if array.dtype.kind == "b":
        vector = r.BoolVector(flat.tolist())
    elif array.dtype.kind in "iuf":
        vector = r.FloatVector(
            r.rinterface.FloatSexpVector.from_memoryview(flat.astype(float).data)
        )
    else:
        vector = r.StrVector([r.NA_Character if pd.isna(item) else str(item) for item in flat])
    return r.r("array")(vector, dim=r.IntVector(array.shape)) if array.ndim > 1 else vector


def to_python(value: Any) -> Any:
    """A named list or data.frame becomes a dict, and a vector an array of at least one axis."""
    r = start_r()
    if value is r.NULL:
        return None
    if isinstance(value, r.rinterface.ListSexpVector):
        items, names = [to_python(item) for item in value], r.r("names")(value)
        return items if names is r.NULL else dict(zip(names, items, strict=True))
    if isinstance(value, r.rinterface.StrSexpVector | r.FactorVector):
        return np.array(list(r.r("as.character")(value)))
    # Integers go through doubles, where R's NA is a NaN.
    flat, shape = np.array(r.r("as.double")(value).memoryview()), r.r("dim")(value)
    return flat if shape is r.NULL else flat.reshape(tuple(shape), order="F")
