"""Against published tables and fits by other software, which are read in place."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from pyfh.phase import PhaseCurve, evaluate, functions
from pyfh.phase.models import MODELS

# The references are plain least squares.
PlainCurve = partial(PhaseCurve, noise="gaussian")


def read(shared, pattern):
    files = sorted(shared.glob(pattern))
    return pd.concat([pd.read_csv(file, dtype={"object": str}) for file in files])


@pytest.fixture(scope="module")
def magnitudes(shared):
    return dict(list(read(shared, "public-data/mag_*.csv").groupby("object")))


def test_published_basis_table(shared):
    table = read(shared, "public-data/published_basis_penttila2016.csv")
    ours = functions.hg1g2(table["alpha"].to_numpy())
    np.testing.assert_allclose(ours, table[["phi1", "phi2", "phi3"]], atol=1e-8, rtol=0)


def test_model_grid(shared):
    grid = read(shared, "reference/phase_model_grid.csv")
    for (system, p1, p2), rows in grid.groupby(["system", "p1", "p2"], dropna=False):
        params = dict(zip(MODELS[system].names, [0, p1, p2], strict=False))
        ours = evaluate(system, rows["alpha_deg"], params, extrapolate=True)
        np.testing.assert_allclose(ours, rows["dmag_spec"], atol=2e-8, rtol=0)


@pytest.mark.parametrize("method", ["sbpy_model_unconstrained", "sbpy_slsqp_constrained"])
def test_h_systems(shared, magnitudes, method, monkeypatch):
    # With sbpy's slip in Φ₃ put in, nothing else may differ.
    monkeypatch.setattr(functions, "_SURGE_SLOPE", 10 * functions._SURGE_SLOPE)
    monkeypatch.setattr(functions, "_published", functions._published.__wrapped__)
    reference = read(shared, "reference/phase_fits_magnitude.csv").query("method == @method")
    assert len(reference) == 64
    for row in reference.itertuples():
        data = magnitudes[row.object]
        curve = PlainCurve(data["alpha_deg"], data["mag"], model=row.system, extrapolate=True)
        fit = curve.fit(constrained=method == "sbpy_slsqp_constrained")
        expected = [row.H, row.p1, row.p2][: len(fit.params)]
        # At the jump of H,G12, the reference stops on either side.
        tolerance = 5e-4 if row.p1 == 0.2 else 2e-5
        assert list(fit.params.values()) == pytest.approx(expected, abs=tolerance), row
        assert fit.rms == pytest.approx(row.rms_mag, abs=1e-6)


@pytest.mark.parametrize(("model", "file"), [("linexp", "magnitude"), ("linexp_flux", "flux")])
def test_linear_exponential(shared, magnitudes, model, file):
    for name, n, *params, rms in read(shared, f"reference/phase_fits_linexp_{file}.csv").to_numpy():
        data = magnitudes[name].query("alpha_deg <= 25")
        fit = PlainCurve(data["alpha_deg"], data["mag"], model=model).fit()
        assert len(data) == n
        assert list(fit.params.values()) == pytest.approx(params, rel=1e-4, abs=1e-6), name
        assert fit.rms == pytest.approx(rms, abs=1e-6)


def test_polarization(shared):
    observed = read(shared, "public-data/pol_*.csv").query("err_pct > 0")
    for row in read(shared, "reference/phase_fits_polarization.csv").itertuples():
        data = observed[observed["object"] == row.object]
        if row.object in ("1 Ceres", "4 Vesta"):
            data = data.query("band == 'V'")
        model = "pol_linexp" if row.model == "linexp" else "pol_trig"
        if model == "pol_linexp":
            data = data.query("alpha_deg <= 30")
        curve = PlainCurve(data["alpha_deg"], data["Pr_pct"], data["err_pct"], model)
        fit = curve.fit(constrained=row.model != "trig_free_c2")
        expected = [row.p1, row.p2, row.p3, row.p4][: len(fit.params)]
        assert list(fit.params.values()) == pytest.approx(expected, rel=1e-4, abs=1e-6), row
        assert fit.chi2 == pytest.approx(row.chi2, abs=1e-5)
        assert bool(fit.at_bound) == row.at_bound
        features = [row.alpha_inv, row.h, row.alpha_min, row.Pmin]
        assert list(fit.derived().values()) == pytest.approx(features, rel=1e-4)


def test_aurelia_leaves_the_width_open_and_nysa_does_not(magnitudes):
    def undetermined(name):
        data = magnitudes[name]
        return PhaseCurve(data["alpha_deg"], data["mag"], model="linexp").fit().undetermined

    assert "d" in undetermined("419 Aurelia")
    assert undetermined("44 Nysa") == []
