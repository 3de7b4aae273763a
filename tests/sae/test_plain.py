"""The plain model's four ways of fitting, against references and each other."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, stats

import pyfh
from tests.reference import fay_herriot as reference
from tests.sae.common import assert_moments, case, illinois, read, stacked

PRIORS = [
    ("flat_sd", reference.FLAT_SD),
    ("flat_variance", lambda v: 0.0),
    (pyfh.Shrinkage(9.0), lambda v: -2 * np.log(9 + v)),
    (pyfh.HalfCauchy(2.0), lambda v: -0.5 * np.log(v) - np.log(4 + v)),
    (pyfh.InverseGamma(3, 20), lambda v: -4 * np.log(v) - 20 / v),
]


def moments(fit):
    summary, estimates = fit.summary(), fit.estimates()
    return np.append(summary["mean"], estimates.estimate), np.append(summary.sd, estimates.sd)


def assert_matches(fit, mean, sd):
    ours = moments(fit)
    np.testing.assert_allclose((ours[0] - mean) / sd, 0, atol=1e-6)
    np.testing.assert_allclose(ours[1] / sd, 1, atol=1e-6)


def milk(shared, **options):
    data = pd.read_csv(shared / "public-data/milk.csv")
    return pyfh.FayHerriot("yi ~ C(MajorArea)", data, se="SD", **options)


def test_integrate_matches_the_illinois_reference():
    expected = read("posterior_illinois")
    assert_matches(illinois().integrate(), expected["mean"], expected.sd)


@pytest.mark.parametrize("prior", ["flat_sd", "flat_variance"])
def test_integrate_matches_the_milk_reference(shared, prior):
    expected = pd.read_csv(shared / f"reference/posterior_milk_{prior}.csv")
    assert_matches(milk(shared, prior=prior).integrate(), expected["mean"], expected.sd)


@pytest.mark.parametrize(("prior", "log_prior"), PRIORS)
@pytest.mark.parametrize("informed", [False, True])
def test_every_method_matches_dense_quadrature(prior, log_prior, informed):
    data = read("n13")
    data["b"] = np.linspace(0.5, 2, len(data))
    mean, cov = np.array([90, 3.5, 0]), np.array([[9, 1, 0], [1, 0.5, 0], [0, 0, 2]])
    beta_prior = pyfh.Normal(mean, cov=cov) if informed else None
    model = case(data, prior=prior, effect_scale="b", beta_prior=beta_prior)
    expected = reference.plain(
        data.y.to_numpy(), model.areas.X, data.se.to_numpy(), log_prior, data.b.to_numpy(),
        (np.linalg.inv(cov), mean) if informed else None,
    )  # fmt: skip
    assert_matches(model.integrate(), *expected)
    for method in ("exact", "gibbs"):
        assert_moments(stacked(model.sample(10_000, seed=1, method=method), np.array), *expected)


def test_integrated_intervals_are_the_quantiles_of_the_draws():
    model = case("n08")
    draws, fit = stacked(model.sample(50_000, seed=1), np.array), model.integrate()
    for column, probability in (("ci_low", 0.05), ("ci_high", 0.95)):
        limits = np.append(fit.summary(0.9)[column], fit.estimates(0.9)[column])
        shares = (draws < limits).mean(axis=(0, 1))
        assert np.abs(shares - probability).max() < 4.5 * np.sqrt(0.05 * 0.95 / 200_000)


def test_exact_draws_are_continuous_and_independent():
    delta2 = illinois().sample(5000, seed=1).arrays["delta2"]
    assert len(np.unique(delta2)) == delta2.size
    assert pyfh.diagnostics.ess_bulk(delta2) > 0.9 * delta2.size


def test_two_distant_modes_are_both_found():
    # Precise areas that agree, and noisy ones that do not.
    y = np.concatenate([np.tile([1e-3, -1e-3], 5), np.tile([6.0, -6.0], 2)])
    se = np.repeat([1e-3, 1], [10, 4])
    model = pyfh.FayHerriot.from_arrays(y, np.ones(14), se=se)
    expected = reference.plain(y, np.ones((14, 1)), se)
    assert_matches(model.integrate(), *expected)
    fit = model.sample(20_000, seed=1)
    assert 0.02 < (fit.arrays["delta2"] > 0.01).mean() < 0.98
    assert_moments(stacked(fit, np.array), *expected)


@pytest.mark.parametrize(
    ("name", "delta2", "area", "estimate", "sd"),
    [
        ("n01", 38.72342, "A01", 119.85085, 4.19694),
        ("n03", 39.66376, "A01", 122.56, 1e-10),
        ("n08", 0.98906, "A01", 117.07940, 1.27186),
        ("n13", 34.88801, "A04", 103.71713, 6.50089),
    ],
)
def test_awkward_numbers(name, delta2, area, estimate, sd):
    fit = case(name).integrate()
    assert fit.summary().loc["delta2", "mean"] == pytest.approx(delta2, abs=6e-6)
    assert fit.estimates().loc[area, "estimate"] == pytest.approx(estimate, abs=6e-6)
    assert fit.estimates().loc[area, "sd"] == pytest.approx(sd, rel=5e-6, abs=0)
    for method in ("exact", "gibbs"):
        drawn = case(name).sample(seed=1, method=method).estimates().loc[area]
        assert drawn.estimate == pytest.approx(estimate, abs=0.15 * sd)
        assert drawn.sd == pytest.approx(sd, rel=0.1, abs=0)


@pytest.mark.parametrize(("name", "scale", "shift"), [("n05", 1e7, 0), ("n06", 1, 1e9)])
def test_scaled_and_shifted_tables(name, scale, shift):
    for fit in (lambda m: m.integrate(), lambda m: m.eblup(), lambda m: m.sample(seed=1)):
        base, moved = fit(case("n01")).estimates(), fit(case(name)).estimates()
        np.testing.assert_allclose((moved.estimate - shift) / scale, base.estimate, atol=1e-5)
        np.testing.assert_allclose(moved.sd / scale, base.sd, rtol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(-60, 60), st.integers(-30, 30), st.integers(0, 7), st.integers(0, 2**16))
def test_results_follow_the_units_and_the_order(y_power, x_power, shift_power, seed):
    data, scale = read("n13"), 10.0**y_power
    base = case(data, prior=pyfh.Shrinkage()).integrate().estimates()
    changed = data.assign(
        y=data.y * scale, se=data.se * scale, x1=(data.x1 + 10**shift_power) * 10.0**x_power
    ).sample(frac=1, random_state=seed)
    moved = case(changed, prior=pyfh.Shrinkage()).integrate().estimates()
    assert list(moved.index) == list(changed.area)
    columns = ["estimate", "sd", "ci_low", "ci_high"]
    np.testing.assert_allclose(moved.loc[base.index, columns] / scale, base[columns], rtol=1e-6)


def test_exact_area():
    model = case("n02", zero_se="exact")
    fits = (
        model.integrate(),
        model.eblup(),
        model.sample(seed=1),
        model.sample(method="gibbs", seed=1),
    )
    for fit in fits:
        row = fit.estimates().loc["A01"]
        assert (row.estimate, row.sd, row.ci_low, row.ci_high) == (122.56, 0, 122.56, 122.56)
    assert fits[0].summary().loc["delta2", "mean"] == pytest.approx(39.66376, abs=1e-5)


def test_exact_area_when_the_variance_is_near_zero():
    data = read("n08")
    data.loc[0, "se"] = 0
    model = case(data, zero_se="exact")
    # Error contrasts need no inverse of the zero variance.
    K, grid = linalg.null_space(model.areas.X.T), np.exp(np.arange(-60, 12, 0.2))
    laws = (stats.multivariate_normal(cov=K.T * (data.se.to_numpy() ** 2 + v) @ K) for v in grid)
    weights = np.sqrt(grid) * [law.pdf(K.T @ data.y) for law in laws]
    mean = model.integrate().summary().loc["delta2", "mean"]
    assert mean == pytest.approx(weights @ grid / weights.sum(), rel=1e-7)


@pytest.mark.parametrize(
    ("spare", "finite"),
    [(2, []), (3, ["beta mean"]), (4, ["beta mean", "beta sd", "delta2 mean"]),
     (6, ["beta mean", "beta sd", "delta2 mean", "delta2 sd"])],
)  # fmt: skip
def test_moments_that_do_not_exist_are_not_reported(spare, finite):
    data = read("n01").head(4 + spare)
    data.loc[0, "y"] = np.nan
    for fit in (case(data).integrate(), case(data).sample(seed=1)):
        summary, estimates = fit.summary(), fit.estimates()
        for row, name in (("x1", "beta"), ("delta2", "delta2")):
            for moment in ("mean", "sd"):
                assert np.isfinite(summary.loc[row, moment]) == (f"{name} {moment}" in finite)
        assert np.isfinite(summary[["median", "ci_low", "ci_high"]]).all(axis=None)
        assert np.isfinite(estimates.sd.iloc[0]) == ("beta sd" in finite)
        assert np.isfinite(estimates.estimate).all()
        assert np.isfinite(estimates.sd[1:]).all()


@pytest.mark.parametrize("shape", [0.01, 0.6])
def test_a_mean_that_barely_exists(shape):
    # With exact data, δ² is inverse gamma with shape + (n - p)/2.
    model = pyfh.FayHerriot.from_arrays(
        [1.0, 2, 6], np.ones(3), se=0, zero_se="exact", prior=pyfh.InverseGamma(shape, 1)
    )
    row = model.integrate().summary().loc["delta2"]
    assert row["mean"] == pytest.approx(8 / shape, rel=1e-6)
    assert row.ci_high == pytest.approx(stats.invgamma(1 + shape, scale=8).ppf(0.975), rel=1e-4)


def test_many_covariates():
    rng = np.random.default_rng(1)
    X, se = rng.normal(size=(90, 30)), rng.uniform(0.5, 2, 90)
    y = rng.normal(X.sum(axis=1), np.hypot(se, 2))
    model = pyfh.FayHerriot.from_arrays(y, X, se=se, beta_prior="flat")
    expected = reference.plain(y, X, se)
    assert_matches(model.integrate(), *expected)
    assert_moments(stacked(model.sample(seed=1), np.array), *expected)


@pytest.mark.parametrize("method", ["reml", "ml", "fh"])
@pytest.mark.parametrize("name", ["milk", "grapes"])
def test_eblup_matches_r_sae(shared, name, method):
    model = milk(shared)
    if name == "grapes":
        data = pd.read_csv(shared / "public-data/grapes_synthetic.csv")
        model = pyfh.FayHerriot("grapehect ~ area + workdays - 1", data, variance="var")
    fit, key = model.eblup(method), method.upper()
    areas = pd.read_csv(shared / f"reference/sae_fh_{name}_areas.csv")
    np.testing.assert_allclose(fit.estimates().estimate, areas[f"eblup_{key}"], rtol=1e-6)
    np.testing.assert_allclose(fit.estimates().sd ** 2, areas[f"mse_{key}"], rtol=1e-6)
    summary = fit.summary()
    expected = pd.read_csv(shared / f"reference/sae_fh_{name}_params.csv")
    expected = expected[expected.method == key].head(len(summary))
    np.testing.assert_allclose(summary["mean"], np.roll(expected.value, -1), rtol=1e-6)
    np.testing.assert_allclose(summary.sd[:-1], expected.se[1:], rtol=1e-6)


def test_eblup_in_closed_form():
    # With equal variances and one mean, REML and the moment estimate are s² - se².
    y = np.array([1.0, 5, 2, 9, 4, 7, np.nan])
    model, s2 = pyfh.FayHerriot.from_arrays(y, np.ones(7), se=1), np.nanvar(y, ddof=1)
    for method, delta2 in (("reml", s2 - 1), ("fh", s2 - 1), ("ml", s2 * 5 / 6 - 1)):
        assert model.eblup(method).summary().loc["delta2", "mean"] == pytest.approx(delta2)
    table, shrinkage = model.eblup().estimates(), 1 / s2
    np.testing.assert_allclose(table.estimate[:6], y[:6] + shrinkage * (np.nanmean(y) - y[:6]))
    np.testing.assert_allclose(table.sd[:6] ** 2, 1 - shrinkage + 5 * shrinkage / 6)
    assert table.sd[6] ** 2 == pytest.approx(s2 - 1 + s2 / 6)


@pytest.mark.parametrize("far", [5.0, 9.0])
def test_eblup_finds_the_higher_of_two_peaks(far):
    y = np.concatenate([np.tile([2e-3, -2e-3], 5), np.tile([far, -far], 2)])
    se = np.repeat([1e-3, 1], [10, 4])

    def deviance(u):
        return np.sum(np.log(se**2 + np.exp(u)) + y**2 / (se**2 + np.exp(u)))

    peaks = [optimize.minimize_scalar(deviance, bounds=b) for b in ((-20, -5), (-1, 8))]
    best = np.exp(min(peaks, key=lambda peak: peak.fun).x)
    assert (best > 1) == (far == 9)
    fit = pyfh.FayHerriot.from_arrays(y, np.ones(14), se=se).eblup("ml")
    assert fit.summary().loc["delta2", "mean"] == pytest.approx(best, rel=1e-4)


def test_eblup_explains_a_zero_variance():
    with pytest.warns(pyfh.PyfhWarning, match="δ² = 0.*regression alone"):
        fit = case("n08").eblup()
    assert fit.summary().loc["delta2", "mean"] == 0
    assert "δ² = 0" in repr(fit)


def test_eblup_drops_a_bias_term_that_makes_the_mse_negative():
    se = np.array([0.01, *[1.0] * 9])
    with pytest.warns(pyfh.PyfhWarning, match="bias correction"):
        fit = pyfh.FayHerriot.from_arrays(np.linspace(0, 0.1, 10), np.ones(10), se=se).eblup("fh")
    assert (fit.estimates().sd > 0).all()


def test_eblup_with_effect_scale_is_the_divided_model():
    data = read("n13").assign(b=np.linspace(1, 30, 30)[: len(read("n13"))] ** 0.25)
    fit, b = case(data, effect_scale="b").eblup().estimates(), data.b.to_numpy()
    X = np.column_stack([np.ones(len(b)), data.x1, data.x2]) / b[:, None]
    divided = pyfh.FayHerriot.from_arrays(data.y / b, X, se=data.se / b).eblup().estimates()
    np.testing.assert_allclose(fit[["estimate", "sd"]] / b[:, None], divided[["estimate", "sd"]])


def test_real_counties_as_counts_and_as_rates(shared):
    data = pd.read_csv(shared / "public-data/acs2023_county_poverty.csv", dtype={"GEOID": str})
    with pytest.raises(pyfh.InputError, match=r"snap.*Kalawao"):
        pyfh.FayHerriot("pov_count ~ snap", data, se="pov_se", area="NAME")
    data = data.fillna({"snap": 0})
    rates = data[["pov_count", "pov_se", "snap"]].div(data.pep, axis=0)
    for table in (data, rates):
        model = pyfh.FayHerriot("pov_count ~ snap", table, se="pov_se")
        exact, drawn = model.integrate().estimates(), model.sample(500, seed=1).estimates()
        assert (np.abs(drawn.estimate - exact.estimate) / exact.sd).max() < 5 / np.sqrt(2000)
        assert (np.abs(model.eblup().estimates().estimate - exact.estimate) / exact.sd).max() < 0.1
