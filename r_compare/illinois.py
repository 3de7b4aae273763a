"""The simulated Illinois counties, on which most cases run, in pyfh's form and in R's."""

from typing import Any

import numpy as np

import pyfh
from r_compare import bridge

FORMULA = "acres ~ corn + soybeans"
TOTAL = 11_799
FLOORS = ("lower_loose", "lower", "lower_tight")


def model(**options: Any) -> Any:
    """pyfh's model of the counties."""
    return pyfh.FayHerriot(FORMULA, pyfh.datasets.illinois(), se="se", area="county", **options)


def arrays() -> dict[str, Any]:
    """The arguments ``y``, ``X`` and ``s2`` of the R functions."""
    data = pyfh.datasets.illinois()
    return {
        "y": data["acres"].to_numpy(),
        "X": np.column_stack([np.ones(len(data)), data["corn"], data["soybeans"]]),
        "s2": data["se"].to_numpy() ** 2,
    }


def talk_model_in_r(floors: str) -> tuple[Any, Any]:
    """The talk's constrained model in R, and a proposal that R fitted to it."""
    lower = pyfh.datasets.illinois()[floors]
    in_r = bridge.keep("metropolis.R", "constrained_model", **arrays(), lower=lower, total=TOTAL)
    density = bridge.function("constrained.cpp", "log_posterior_cpp")
    return in_r, bridge.keep("metropolis.R", "fit_proposal", seed=1, model=in_r, density=density)
