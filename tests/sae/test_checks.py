import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyfh
from pyfh import Constraints, FayHerriot
from pyfh.sae.core.part import student_scores

ILLINOIS = pyfh.datasets.illinois()


def model(data=ILLINOIS, formula="acres ~ corn + soybeans", **options):
    return FayHerriot(formula, data, se="se", area="county", **options)


def flagged(fit):
    return {finding.check for finding in fit.check().findings if finding.ok is False}


def test_residuals_equal_those_from_dropping_each_area():
    fit = model(effect_scale="lower", nested_in="district").sample(seed=1)
    delta2, tau2 = fit.summary()["median"][["delta2", "tau2"]]
    X, y, district = fit.model.areas.X, ILLINOIS.acres.to_numpy(), ILLINOIS.district.to_numpy()
    V = np.diag(ILLINOIS.se**2 + delta2 * ILLINOIS.lower**2) + tau2 * (
        district[:, None] == district
    )
    V += 1e8 * X @ X.T
    residual = fit.check().areas.residual
    for i in (0, 40, 101):
        rest = np.arange(102) != i
        gain = np.linalg.solve(V[rest][:, rest], V[rest, i])
        expected = (y[i] - gain @ y[rest]) / np.sqrt(V[i, i] - gain @ V[rest, i])
        assert residual.iloc[i] == pytest.approx(expected, abs=1e-4)


def test_a_residual_with_an_estimated_variance_is_a_normal_score():
    z, df = np.array([-30.0, -2, 0.5, 6, 3]), np.array([1, 2, 5, 30, np.inf])
    expected = np.sign(z) * stats.norm.isf(stats.t.sf(np.abs(z), df))
    np.testing.assert_allclose(student_scores(z, np.ones(5), df), expected, atol=2e-3)
    rng = np.random.default_rng(1)
    mixed = np.sqrt(0.6) * rng.standard_t(3, 5000) + np.sqrt(0.4) * rng.normal(size=5000)
    scores = student_scores(mixed, np.full(5000, 0.6), np.full(5000, 3.0))
    assert stats.kstest(scores, "norm").pvalue > 0.01


@pytest.mark.parametrize("options", [{}, {"transform": "log"}])
def test_predictive_p_values_equal_those_from_simulated_surveys(options):
    fit = model(ILLINOIS[:30], **options).sample(250, seed=1)
    areas = fit.model.areas
    seen = (areas.y - areas.link.forward(fit.arrays["theta"].reshape(-1, 30))) / areas.se
    again = np.random.default_rng(1).normal(size=(40, *seen.shape))
    spread = np.mean(np.square(again).sum(axis=-1) > np.square(seen).sum(axis=-1))
    extreme = np.mean(np.abs(again).max(axis=-1) > np.abs(seen).max(axis=-1))
    names = ["Predictive spread", "Predictive extreme"]
    assert fit.check().table.p[names].tolist() == pytest.approx([spread, extreme], abs=0.01)
    integrated = fit.model.integrate().check().table.p[names].tolist()
    assert integrated == pytest.approx([spread, extreme], abs=0.05)


def test_the_gain_follows_its_definition():
    fit = model().eblup()
    table, found = fit.estimates(), fit.check().table
    gain = 100 - table.cv / (table.direct_se / table.direct)
    assert found.statistic["CV gain"] == pytest.approx(gain.median())
    assert found.ok["Predictive spread"] is pd.NA


def test_a_right_model_is_seldom_flagged():
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(60, 102)) * np.hypot(8, ILLINOIS.se.to_numpy())
    fits = (model(ILLINOIS.assign(acres=100 + 9 * ILLINOIS.corn + e)).integrate() for e in noise)
    checks = [fit.check() for fit in fits]
    assert sum(not found.ok for found in checks) <= 6
    assert pd.concat(found.areas.residual for found in checks).std() == pytest.approx(1, abs=0.03)


def test_each_fault_trips_its_check():
    typo = ILLINOIS.assign(acres=ILLINOIS.acres.mask(ILLINOIS.county == "C007", 250))
    found = model(typo).eblup().check()
    assert found.areas.query("outlier").index.tolist() == ["C007"]
    assert "area C007 (+" in repr(found)
    assert not found.ok

    assert "Predictive spread" in flagged(model(ILLINOIS.assign(se=4 * ILLINOIS.se)).integrate())
    biased = model().sample(seed=1).benchmark(1.2 * 11_799)
    assert {"Level", "Predictive spread", "Predictive extreme"} <= flagged(biased)
    with pytest.warns(pyfh.ConflictWarning):
        assert "Constraints" in flagged(model(constraints=Constraints(total=14_000)).sample(seed=1))
    with pytest.warns(pyfh.ConvergenceWarning):
        assert "Convergence" in flagged(model().sample(20, seed=1, method="gibbs", thin=1))


@pytest.mark.parametrize(
    "options",
    [
        {"df": 5, "nested_in": "district", "constraints": Constraints(lower="lower", total=11_799)},
        {"constraints": Constraints(lower="lower_loose", max_total=11_799, restrict="prior")},
    ],
)
def test_sound_models_pass(options):
    assert flagged(model(**options).sample(seed=1)) == set()


@pytest.mark.parametrize("transform", ["logit", "arcsine"])
def test_the_direct_cv_is_on_the_original_scale(transform):
    share = ILLINOIS.acres / 400
    rates = ILLINOIS.assign(acres=share, se=np.sqrt(share * (1 - share) / 300))
    found = model(rates, transform=transform, size=300).integrate().check()
    np.testing.assert_allclose(found.areas.direct_cv, 100 * rates.se / rates.acres)


def test_the_arcsine_gain_is_over_the_surveys_own_errors():
    share = ILLINOIS.acres / 400
    rates = ILLINOIS.assign(acres=share, se=np.sqrt(share * (1 - share) / 600))
    found = model(rates, transform="arcsine", size=300).integrate().check()
    np.testing.assert_allclose(found.areas.direct_cv, 100 * rates.se / rates.acres)


def test_close_floors_make_no_false_outliers():
    assert flagged(model(constraints=Constraints(lower="lower_tight")).sample(seed=1)) == set()


def test_unsampled_exact_and_unpredictable_areas_have_no_false_figures():
    data = ILLINOIS.assign(alone=ILLINOIS.index == 2)
    data.loc[0, "acres"], data.loc[1, "se"], data.loc[3, "acres"] = np.nan, 0, 0
    found = model(data, "acres ~ corn + alone", zero_se="exact").integrate().check()
    assert np.flatnonzero(found.areas.residual.isna()).tolist() == [0, 2]
    assert np.flatnonzero(found.areas.cv_gain.isna()).tolist() == [0, 1, 3]
    assert found.table.statistic.notna().all()
    exact = model(ILLINOIS.assign(se=0), zero_se="exact").integrate().check()
    assert exact.table.ok.dropna().index.tolist() == ["Outliers"]
