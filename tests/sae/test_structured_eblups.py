"""EBLUPs against R's answers, and their sums and benchmarks against dense algebra."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.sae.engines.latent import eblup, marginal, quadrature
from tests.sae.common import allow_variance_at_an_end, assert_moments
from tests.sae.panels import PANEL, TABLE, panel, records, spatial


@pytest.fixture
def read(shared):
    def read(name):
        (path,) = [*shared.glob(f"*/structured/{name}.csv"), *shared.glob(f"data/{name}.csv*")]
        return pd.read_csv(path)

    return read


def grapes(read):
    given = {"variance": "var", "area": "id", "effects": [pyfh.SAR(read("grapes_edges"))]}
    return pyfh.FayHerriot(
        "grapehect ~ area + workdays - 1", read("grapes"), likelihood="normal", **given
    )


def cps(read, since=2015):
    data = read("cps_state_median_income").query(f"year >= {since}")
    return data.assign(y=np.log(data["income_2024usd"]), v=(data["se"] / data["income"]) ** 2)


def georgia(read):
    data = read("georgia_acs2018")
    return data.assign(y=data["income"] / 1000, se=data["income.se"] / 1000)


@pytest.mark.parametrize("method", ["REML", "ML"])
def test_sar_and_its_mse_are_those_of_sae(read, method):
    table, expected = grapes(read).eblup(method).estimates(), read("sae_sfh_grapes")
    np.testing.assert_allclose(table["estimate"], expected[f"eblup_{method}"], atol=1e-5)
    np.testing.assert_allclose(table["sd"] ** 2, expected[f"mse_{method}"], rtol=1e-5)


def test_the_mse_of_a_large_model_agrees_with_the_dense_one(read, monkeypatch):
    monkeypatch.setattr(eblup, "_DENSE", 0)
    ratio = (
        grapes(read).eblup().estimates()["sd"].to_numpy() ** 2 / read("sae_sfh_grapes")["mse_REML"]
    )
    assert ratio.mean() == pytest.approx(1, abs=0.002)
    assert ratio.between(0.97, 1.1).all()


def test_the_sar_posterior_is_that_of_quadrature(read):
    table, expected = grapes(read).integrate().estimates(), read("posterior_sar_grapes")
    np.testing.assert_allclose(
        (table["estimate"].to_numpy() - expected["mean"]) / expected["sd"], 0, atol=2e-3
    )
    np.testing.assert_allclose(table["sd"], expected["sd"], rtol=1e-3)


def test_sar_on_the_counties(read):
    effects = [pyfh.SAR(read("us_county_edges"), subset=True)]
    model = pyfh.FayHerriot(
        "y ~ x1 + x2", read("sim_county"), variance="var", area="fips", effects=effects
    )
    np.testing.assert_allclose(
        model.eblup().estimates()["estimate"], read("sae_sfh_sim_county")["eblup"], atol=1e-4
    )


@pytest.mark.parametrize(("column", "rho"), [("eblup_S", 0), ("eblup_ST", None)])
def test_space_time_is_that_of_sae(read, column, rho):
    effects = [pyfh.SAR(read("spacetime_edges")), pyfh.AR1(rho)]
    model = pyfh.FayHerriot(
        "Y ~ X1 + X2", read("spacetime"), variance="Var", area="Area", time="Time", effects=effects
    )
    np.testing.assert_allclose(
        model.eblup().estimates()["estimate"], read("sae_stfh_spacetime")[column], atol=1e-6
    )


@pytest.mark.parametrize("reference", ["metafor_raoyu_cps", "sae_stfh_cps"])
def test_the_cps_panel(read, reference):
    expected = read(reference).set_index(["fips", "year"])["eblup"]
    data = cps(read).set_index(["fips", "year"]).loc[expected.index].reset_index()
    effects = [pyfh.SAR(read("us_state_edges"))] if "stfh" in reference else []
    model = pyfh.FayHerriot(
        "y ~ 0 + C(year)", data, variance="v", area="fips", time="year", effects=effects
    )
    np.testing.assert_allclose(model.eblup().estimates()["estimate"], expected, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ year"])
def test_cps_forecasts_cover(read, formula):
    data = cps(read)
    last = (data["year"] == 2024).to_numpy()
    given = {"variance": "v", "area": "fips", "time": "year"}
    fit = pyfh.FayHerriot(formula, data.assign(y=data["y"].mask(last)), **given).sample(seed=1)
    noise = np.random.default_rng(0).normal(0, np.sqrt(data["v"][last]), (4, 1000, 51))
    low, high = np.quantile(fit.arrays["theta"][..., last] + noise, [0.025, 0.975], axis=(0, 1))
    assert 0.9 <= data["y"][last].between(low, high).mean() <= 0.99


def test_two_responses_are_those_of_metafor(read):
    model = pyfh.FayHerriot("y + college ~ log(population)", georgia(read), se=["se", "college.se"])
    expected = read("metafor_bivariate_georgia").iloc[:, 1:].to_numpy().ravel()
    np.testing.assert_allclose(model.eblup().estimates()["estimate"], expected, atol=1e-4)


def test_ybarra_lohr_is_that_of_emdi(read):
    simulated = read("saeme_dataME")
    for model, reference in (
        (
            pyfh.FayHerriot(
                "y ~ college", georgia(read), se="se", covariate_se={"college": "college.se"}
            ),
            "georgia",
        ),
        (
            pyfh.FayHerriot(
                "y ~ x.hat", simulated, variance="vardir", covariate_se={"x.hat": "sqrt(var.x)"}
            ),
            "dataME",
        ),
    ):
        expected = read(f"ybarra_lohr_{reference}")["eblup_emdi"]
        np.testing.assert_allclose(model.eblup().estimates()["estimate"], expected, atol=1e-8)


@allow_variance_at_an_end
def test_the_jackknife_mse_is_the_mean_squared_error():
    rng, errors, mse = np.random.default_rng(0), [], []
    for _ in range(60):
        x = rng.normal(0, 2, 30)
        theta = 1 + x + rng.normal(0, 1, 30)
        data = pd.DataFrame({"y": rng.normal(theta, 1.5), "x": rng.normal(x, 0.5)})
        table = pyfh.FayHerriot("y ~ x", data, se=1.5, covariate_se={"x": 0.5}).eblup().estimates()
        errors.append((table["estimate"] - theta) ** 2)
        mse.append(table["sd"] ** 2)
    assert np.mean(mse) == pytest.approx(np.mean(errors), rel=0.12)


def test_interpolation_and_shared_factors_change_no_posterior(monkeypatch):
    """A large model's short cuts, on one that is small enough to do without them."""
    pairs = [(k, k + step) for step in (1, 20) for k in range(400 - step)]
    rng = np.random.default_rng(0)
    y = np.sin(np.arange(400) / 30) + rng.normal(0, 0.5, 400)

    def model():
        return pyfh.FayHerriot.from_arrays(y, np.ones(400), se=0.3, effects=[pyfh.BYM2(pairs)])

    monkeypatch.setattr(marginal, "COSTLY", np.inf)
    monkeypatch.setattr(quadrature, "_WORK", 1e10)
    exact = model().integrate()
    monkeypatch.setattr(marginal, "COSTLY", 0)
    quick = model()
    integrated, drawn = quick.integrate(), quick.sample(4000, seed=1)
    assert any(getattr(x, "interpolant", None) for x in quick.spec.cache.values())
    for table, column in (("estimates", "estimate"), ("summary", "mean")):
        ours, theirs = (getattr(fit, table)() for fit in (integrated, exact))
        for name in (column, "sd", "ci_low", "ci_high"):
            np.testing.assert_allclose((ours[name] - theirs[name]) / theirs["sd"], 0, atol=0.03)
    assert_moments(drawn.arrays["theta"], *exact.estimates()[["estimate", "sd"]].T.to_numpy())
    for name in ("delta2", "phi"):
        assert_moments(drawn.arrays[name], *exact.summary().loc[name, ["mean", "sd"]])


def plain_covariance(fit):
    """Of the EBLUP's errors at its δ², with what the estimate of δ² adds on the diagonal."""
    X, psi = np.column_stack([np.ones(25), TABLE["x"]]), TABLE["se"].to_numpy() ** 2
    inverse = np.diag(1 / (psi + fit.summary().loc["delta2", "mean"]))
    P = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
    covariance = np.diag(psi) - psi[:, None] * P * psi
    np.fill_diagonal(covariance, fit.estimates()["sd"] ** 2)
    return covariance


@pytest.mark.parametrize("method", ["ratio", "difference"])
def test_a_benchmarked_eblup_has_the_errors_of_benchmarked_draws(method):
    fit = pyfh.FayHerriot("y ~ x", TABLE, se="se", area="area").eblup()
    rng, north = np.random.default_rng(0), (TABLE["state"] == "north").to_numpy()
    draws = rng.multivariate_normal(fit.estimates()["estimate"], plain_covariance(fit), 200_000)
    np.testing.assert_allclose(
        fit.aggregate("state")["sd"]["north"], draws[:, north].sum(axis=1).std(), rtol=0.005
    )
    total, sums = rng.normal(540, 2, (len(draws), 1)), draws.sum(axis=1, keepdims=True)
    draws = draws * total / sums if method == "ratio" else draws + (total - sums) / 25
    moved = fit.benchmark(540, method, se=2)
    np.testing.assert_allclose(moved.estimates()["estimate"], draws.mean(axis=0), atol=0.01)
    np.testing.assert_allclose(moved.estimates()["sd"], draws.std(axis=0), rtol=0.007)
    np.testing.assert_allclose(
        moved.aggregate("state")["sd"]["north"], draws[:, north].sum(axis=1).std(), rtol=0.007
    )
    assert fit.benchmark(540, method).aggregate().iloc[0, :2].tolist() == pytest.approx([540, 0])
    with pytest.raises(pyfh.InputError, match="far outside"):
        fit.benchmark(5400, method)


def test_the_sums_and_changes_of_other_eblups_are_near_the_posteriors():
    units = records().query("year == 2019")
    from_records = pyfh.UnitLevel("y ~ x", units, area="area", areas=TABLE, population="N")
    walk = [pyfh.RandomWalk(common=False)]
    for model in (spatial(effect=pyfh.SAR), panel(effects=walk), from_records):
        ours, theirs = (
            x.aggregate("state", weights=1) for x in (model.eblup(), model.sample(seed=1))
        )
        np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.12)
    model = panel(PANEL, effects=walk)
    ours, theirs = (fit.change(2019, 2022)["sd"] for fit in (model.eblup(), model.integrate()))
    assert (ours / theirs).mean() == pytest.approx(1, abs=0.08)
