from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import diagnostics
from pyfh.sae.core.part import Bounding

FILES = Path(__file__).parent / "files"
TOTAL = 11799
# Any warning of pyfh's fails a test, but for these.
# Its chains are cut short on purpose.
allow_short_chains = pytest.mark.filterwarnings("ignore::pyfh.errors.ConvergenceWarning")
# Its constraints are random or far-fetched.
allow_conflicts = pytest.mark.filterwarnings("ignore::pyfh.errors.ConflictWarning")
# Some of its EBLUPs estimate a variance as zero, or a correlation as 1.
allow_variance_at_an_end = pytest.mark.filterwarnings(
    r"ignore:(?s).*(REML puts|estimates? δ² = 0):pyfh.errors.PyfhWarning"
)


def read(name):
    return pd.read_csv(next(FILES.glob(f"{name}*.csv")))


def case(name, formula="y ~ x1 + x2", **options):
    """A model of one of the invented tables, or of a frame like them."""
    data = read(name) if isinstance(name, str) else name
    return pyfh.FayHerriot(formula, data, **{"se": "se", "area": "area"} | options)


def illinois(data=None, **options):
    data = pyfh.datasets.illinois() if data is None else data
    return pyfh.FayHerriot("acres ~ corn + soybeans", data, se="se", area="county", **options)


def with_fixed_link(model, softness):
    """Without what pyfh chooses from the data under bounds, so that the model can be simulated."""
    parts = tuple(part for part in model.spec.parts if not isinstance(part, Bounding))
    model.spec = replace(model.spec, parts=parts, softness=softness / model.spec.scaled.unit)
    return model


def stacked(fit, variance=np.log):
    """(chain, draw, quantity): β, the variances and θ."""
    arrays = fit.arrays
    variances = [variance(arrays[name])[..., None] for name in ("delta2", "tau2") if name in arrays]
    return np.concatenate([arrays["beta"], *variances, arrays["theta"]], axis=-1)


def assert_moments(draws, mean, sd, mcse=0.0, sd_error=0.0):
    """Means and variances agree within 4.5 Monte Carlo errors, the reference's included."""
    z = (draws.mean(axis=(0, 1)) - mean) / np.hypot(diagnostics.mcse_mean(draws), mcse)
    assert np.abs(z).max() < 4.5, z.round(1)
    squares = (draws - mean) ** 2
    error = np.hypot(diagnostics.mcse_mean(squares), 2 * sd * sd_error)
    z = (squares.mean(axis=(0, 1)) - sd**2) / error
    assert np.abs(z).max() < 4.5, z.round(1)


def assert_publishable(fit):
    moving = np.append(np.ones(len(fit.spec.parameter_names), bool), ~fit.spec.region.fixed)
    rhat, ess = diagnostics.rhat_ess(stacked(fit)[..., moving])
    assert rhat.max() <= 1.01
    assert ess.min() >= 400


def leave_coefficients_out(monkeypatch):
    """Have chains treat every coefficient as they do most of a great many."""
    monkeypatch.setattr("pyfh.sae.engines.latent.layout._FEWEST", 1)
    monkeypatch.setattr("pyfh.sae.engines.latent.layout._MOST_MISMATCH", np.inf)
