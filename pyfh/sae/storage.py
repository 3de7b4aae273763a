"""Open a saved fit."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from pyfh import __version__
from pyfh.errors import InputError, PyfhError, collected_warnings, warn
from pyfh.io.sources import Source, on_disk
from pyfh.sae.assembly.table import ROUNDING_NOISE
from pyfh.sae.engines.draws import Draws
from pyfh.sae.fit import archive
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.models import FayHerriot


def load(path: Source) -> AreaResult:
    """Open what ``fit.save`` wrote, in this release or an earlier one. Nothing in it is run."""
    try:
        with on_disk(path) as file:
            return _rebuild(archive.read(file))
    except (PyfhError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy share no class for damage.
        name = path if isinstance(path, str | os.PathLike) else "The file"
        raise InputError(f"{name} is damaged, or is not a saved pyfh fit ({error}).") from error


def _model(stored: dict[str, Any]) -> Any:
    arguments = stored["model"]
    # Neighbours could be the name of a file to open; `save` stores their pairs.
    if any(isinstance(getattr(x, "neighbours", None), str) for x in arguments.get("effects") or []):
        raise ValueError("it names a file in place of its neighbours")
    if stored["version"] < 4:
        # A panel had no common effect then, and each of its times was one step.
        arguments["effects"] = [
            replace(x, common=False, span=1) if hasattr(x, "common") else x
            for x in arguments.get("effects") or []
        ]
    if "reduced" in arguments:
        from pyfh.sae.unit_level import UnitLevel

        return UnitLevel.from_saved(arguments, stored["data"])
    # The one argument that would be evaluated as a formula; `save` stores its matrix.
    if isinstance(arguments["smooth"], str) and arguments["smooth"] != "pooled":
        raise ValueError("it holds a formula in place of a matrix")
    if stored["version"] == 1:
        # Format 1 had no notion of rounding noise: any standard error above zero counted.
        least = 2 * ROUNDING_NOISE * np.abs(arguments["y"])
        arguments["se"] = np.where(
            arguments["se"] > 0, np.fmax(arguments["se"], least), arguments["se"]
        )
    if not arguments.get("statistic"):
        # What was saved is the model that was fitted, so there is nothing to repair or refuse.
        arguments["likelihood"] = arguments.get("likelihood") or "normal"
    # In a file, no prior is a flat one, whatever the default is.
    arguments["beta_prior"] = arguments.get("beta_prior") or "flat"
    return FayHerriot.from_arrays(**arguments, data=stored["data"])


def _rebuild(stored: dict[str, Any]) -> AreaResult:
    info = stored["info"]
    if "derived" in stored["model"]:
        from pyfh.sae.derived import from_saved

        return from_saved(stored)
    with collected_warnings():
        model = _model(stored)
        if stored["data"] is not None:
            model.spec.columns.read.update(stored["data"].columns)
        if stored["draws"] is not None:
            if stored["draws"]["theta"].shape[2:] != (len(model.areas),):
                raise ValueError("its draws do not match its areas")
            return model.fit_of(Draws(model.spec, stored["draws"], info))
        fit = model.integrate() if info["method"] == "integrate" else model.eblup(info["method"])
    for record in info.get("benchmarks", []):
        fit = fit.replayed(record)
    fit.info |= info
    then, now = stored["estimates"]["estimate"].to_numpy(), fit.estimates()["estimate"].to_numpy()
    # A search for several parameters and quadrature may take another path on another machine.
    slack = 0.01 * np.nan_to_num(stored["estimates"]["sd"].to_numpy()) if fit.spec.features else 0
    if not np.allclose(then, now, rtol=1e-6, atol=1e-6 * np.ptp(then) + slack):
        warn(
            f"pyfh {__version__} computes other estimates than pyfh {stored['pyfh']} saved, by up "
            f"to {np.abs(then - now).max():.3g}. The changelog says why."
        )
    return fit
