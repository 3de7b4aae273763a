"""Fast Bayesian small area estimation, with compiled samplers checked against R."""

from importlib import import_module
from typing import Any

from pyfh.errors import (
    ConflictWarning,
    ConvergenceWarning,
    InfeasibleError,
    InputError,
    PyfhError,
    PyfhWarning,
    SamplingError,
    TooLargeError,
)

__version__ = "0.6.0"

# Loaded on first use, which keeps `import pyfh` and `pyfh --help` quick.
_SUBPACKAGES = ("datasets", "diagnostics", "io", "mcmc", "phase", "plots", "sae")
_HOMES = {
    "FayHerriot": "pyfh.sae.models",
    "UnitLevel": "pyfh.sae.unit_level",
    "combine": "pyfh.sae.derived",
    "compare": "pyfh.sae.comparison",
    "derive": "pyfh.sae.derived",
    "direct_estimates": "pyfh.sae.inputs.survey",
    "fit_many": "pyfh.sae.batch.running",
    "load": "pyfh.sae.storage",
    "read_table": "pyfh.io",
    "release": "pyfh.sae.release.making",
    "write_table": "pyfh.io",
    **import_module("pyfh.sae.registry").VALUES,
}

__all__ = [
    "ConflictWarning",
    "ConvergenceWarning",
    "InfeasibleError",
    "InputError",
    "PyfhError",
    "PyfhWarning",
    "SamplingError",
    "TooLargeError",
]
__all__ += [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _SUBPACKAGES:
        return import_module(f"pyfh.{name}")
    raise AttributeError(f"module 'pyfh' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
