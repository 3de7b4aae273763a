"""Random effects and smooths in a formula."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pyfh
from pyfh.sae.inputs.terms import Term, without_terms
from tests.sae.common import allow_short_chains, assert_moments


def cells(n=36):
    rng = np.random.default_rng(2)
    a, b, x = np.arange(n) % 6, np.arange(n) // 6 % 3, rng.normal(size=n)
    y = 1 + x + rng.normal(size=6)[a] + x * rng.normal(size=3)[b] + rng.normal(size=n)
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": y, "se": rng.uniform(0.5, 1, n)})


def model(formula, data=None, **options):
    data = cells() if data is None else data
    return pyfh.FayHerriot(formula, data, se="se", likelihood="normal", **options)


@pytest.mark.parametrize(
    ("formula", "fixed", "terms"),
    [
        ("y ~ x + (1 | a)", "y ~ x", [(("a",), None)]),
        ("y ~ (1|a/b)", "y ~ 1", [(("a",), None), (("a", "b"), None)]),
        ("y ~ (1 | a:`b c`) + x - 1", "y ~ x - 1", [(("a", "b c"), None)]),
        ("y ~ x + (0 + x | a)", "y ~ x", [(("a",), "x")]),
        ("y ~ x + (x || a)", "y ~ x", [(("a",), None), (("a",), "x")]),
        ("y ~ x + (1 + x | a)", "y ~ x", [(("a",), "x", True)]),
        ("y ~ x + (x | a) - 1", "y ~ x + 0", [(("a",), "x", True)]),
        ("y ~ s(log(x))", "y ~ log(x)", [((), "log(x)")]),
        ("y ~ (x > 1 | a > 2)", "y ~ (x > 1 | a > 2)", []),
    ],
)
def test_terms_are_read_as_in_lme4(formula, fixed, terms):
    left, found = without_terms(formula)
    assert (left.split(), found) == (fixed.split(), [Term(*term) for term in terms])


def test_crossed_effects_and_slopes_against_dense_quadrature():
    data, prior = cells(), pyfh.InverseGamma(3, 2)
    X, slopes = np.column_stack([np.ones(36), data.x]), pd.get_dummies(data.b) * data[["x"]].values
    # The prior is on the mean square that a slope adds.
    square = np.mean(data.x**2)
    shapes = [np.eye(36), np.equal.outer(*[data.a.values] * 2), slopes @ slopes.T / square]
    logs = np.array(np.meshgrid(*[np.linspace(-3.5, 4, 22)] * 3)).reshape(3, -1).T
    psi = data.se.values**2
    W = np.linalg.inv(np.tensordot(np.exp(logs), np.array(shapes, float), 1) + np.diag(psi))
    information = X.T @ W @ X
    P = W - W @ X @ np.linalg.solve(information, X.T @ W)
    heights = (
        np.linalg.slogdet(W)[1] - np.linalg.slogdet(information)[1] - P @ data.y.values @ data.y
    )
    weights = special.softmax(heights / 2 - (3 * logs + 2 * np.exp(-logs)).sum(axis=1))
    means = data.y.values - psi * (P @ data.y.values)
    mean = weights @ means
    sd = np.sqrt(weights @ (psi - psi**2 * np.einsum("kii->ki", P) + (means - mean) ** 2))

    found = model("y ~ x + (1 | a) + (0 + x | b)", prior=prior, tau_prior=prior)
    table = found.integrate().estimates()
    np.testing.assert_allclose((table.estimate - mean) / sd, 0, atol=0.01)
    np.testing.assert_allclose(table.sd, sd, rtol=0.005)
    fit = found.sample(4000, seed=1)
    assert_moments(fit.arrays["theta"], mean, sd)
    variances = [fit.arrays[name] for name in ("delta2", "tau2[a]", "tau2[x | b]")]
    variances[2] = variances[2] * square
    centre = weights @ logs
    assert_moments(np.log(np.stack(variances, -1)), centre, (weights @ (logs - centre) ** 2) ** 0.5)
    assert fit.draws["u[a]"].shape == (4, 4000, 6)


def sloped(groups=12):
    rng = np.random.default_rng(5)
    g, x = np.arange(6 * groups) % groups, rng.normal(5, 2, 6 * groups)
    u = rng.multivariate_normal([0, 0], [[2, 0.6], [0.6, 0.4]], groups)[g]
    y = x + u[:, 0] + u[:, 1] * (x - 5) + rng.normal(0, 1.2, len(g))
    return pd.DataFrame({"g": g, "x": x, "y": y, "se": 0.7})


def test_a_correlated_intercept_and_slope_against_dense_quadrature():
    data, prior = sloped(6), pyfh.InverseGamma(3, 2)
    z, X = ((data.x - data.x.mean()) / data.x.std(ddof=0)).values, np.c_[np.ones(36), data.x]
    same, y = np.equal.outer(*[data.g.values] * 2), data.y.values
    shapes = np.array([np.eye(36), same, same * np.outer(z, z), same * np.add.outer(z, z)])
    axes = [*[np.linspace(-2, 3, 10)] * 3, np.linspace(-0.95, 0.95, 20)]
    *logs, rho = np.array(np.meshgrid(*axes)).reshape(4, -1)
    delta2, a, b = np.exp(logs)
    W = np.linalg.inv(np.tensordot(np.c_[delta2 + 0.49, a, b, rho * (a * b) ** 0.5], shapes, 1))
    information = X.T @ W @ X
    P = W - W @ X @ np.linalg.solve(information, X.T @ W)
    heights = np.linalg.slogdet(W)[1] - np.linalg.slogdet(information)[1] - P @ y @ y
    weights = special.softmax(heights / 2 - sum(3 * x + 2 * np.exp(-x) for x in logs))
    means = y - 0.49 * (P @ y)
    mean = weights @ means
    sd = np.sqrt(weights @ (0.49 - 0.49**2 * np.einsum("kii->ki", P) + (means - mean) ** 2))

    found = model("y ~ x + (x | g)", data, prior=prior, tau_prior=prior)
    table = found.integrate().estimates()
    np.testing.assert_allclose((table.estimate - mean) / sd, 0, atol=0.01)
    np.testing.assert_allclose(table.sd, sd, rtol=0.005)
    fit = found.sample(4000, seed=1)
    assert_moments(fit.arrays["theta"], mean, sd)
    slope = np.log(fit.arrays["tau2[x | g]"] * data.x.var(ddof=0))
    drawn = np.stack([np.log(fit.arrays["tau2[g]"]), slope, fit.arrays["corr[x | g]"]], -1)
    centre = weights @ (exact := np.c_[logs[1], logs[2], rho])
    assert_moments(drawn, centre, (weights @ (exact - centre) ** 2) ** 0.5)


def test_a_correlated_intercept_and_slope_against_lme4():
    """lmer(y ~ x + (I(x - mean(x)) | g)) of lme4 1.1.31. Its residual variance is δ² + se²."""
    found = model("y ~ x + (1 + x | g)", sloped())
    expected = [1.011575, 0.906152, 1.099618 - 0.49, 0.996760, 0.395640, 0.915136]
    np.testing.assert_allclose(found.eblup().summary()["mean"], expected, rtol=2e-3)
    # ranef() of group 1.
    effects = found.sample(seed=1).draws["u[x | g]"].mean(["chain", "draw"]).to_series()
    assert effects[["1: intercept", "1: slope"]].tolist() == pytest.approx(
        [-1.535, -0.949], rel=0.1
    )


def test_each_response_has_its_own_correlated_pair():
    data, rng = sloped(), np.random.default_rng(1)
    a, b = rng.normal(0, 10, (2, 12))[:, data.g]
    data["w"] = rng.normal(a + b * (data.x - 5), 12)
    both = pyfh.FayHerriot("y + w ~ x + (x | g)", data.assign(w_se=7), se=["se", "w_se"])
    found = both.eblup().summary()["mean"]
    alone = model("y ~ x + (x | g)", data).eblup().summary()["mean"]
    for name in ("tau2[g]", "tau2[x | g]", "corr[x | g]"):
        assert found[f"{name}[y]"] == pytest.approx(alone[name], rel=0.1)
    assert found["tau2[g][w]"] > 20 * found["tau2[g][y]"]


def test_a_stored_fit_with_a_correlated_pair_opens():
    stored = pyfh.load(Path(__file__).parent / "stored" / "correlated-6.pyfh")
    assert stored.draws["u[x | g]"].shape == (2, 20, 12)
    again = model("y ~ x + (x | g)", sloped(6)).integrate().summary()
    pd.testing.assert_frame_equal(stored.model.integrate().summary(), again)


def test_several_columns_in_nested_in_are_levels():
    prior = pyfh.HalfCauchy(1)
    ours = model("y ~ x", nested_in=["a", "b"], tau_prior=prior).integrate().estimates()
    theirs = model("y ~ x + (1 | a/b)", tau_prior=prior).integrate().estimates()
    pd.testing.assert_frame_equal(ours.drop(columns="cv"), theirs.drop(columns="cv"), atol=0.005)


@pytest.mark.parametrize("bend", [0, 1])
def test_a_smooth_finds_a_curve_and_costs_little_on_a_line(bend):
    rng = np.random.default_rng(1)
    x = rng.uniform(-3, 3, 300)
    truth = x + 2 * bend * np.sin(2 * x) + rng.normal(0, 0.3, 300)
    data = pd.DataFrame({"x": x, "y": rng.normal(truth), "se": 1})
    smooth, line = (model(f, data).integrate().estimates() for f in ("y ~ s(x)", "y ~ x"))
    ratio = (smooth.estimate - truth).std() / (line.estimate - truth).std()
    assert ratio < (0.55 if bend else 1.05)
    assert ((smooth.ci_low < truth) & (truth < smooth.ci_high)).mean() > 0.88


@allow_short_chains
def test_terms_are_saved(tmp_path):
    fit = model("y ~ s(x) + (1 | a/b) + (x | b)").sample(100, seed=1)
    fit.save(tmp_path / "fit.pyfh")
    back = pyfh.load(tmp_path / "fit.pyfh")
    pd.testing.assert_frame_equal(back.summary(), fit.summary())
    np.testing.assert_array_equal(back.model.sample(100, seed=1).draws.theta, fit.draws.theta)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("(x + se | a)", "independent ones"),
        ("(x | a) + (1 | a)", "repeats one"),
        ("s(x, k=4)", "one covariate"),
        ("s(b)", "four or more"),
        ("(1 | se)", "fewer than there are rows"),
        ("(1 | nowhere)", "nowhere"),
    ],
)
def test_a_term_that_cannot_work_says_why(term, message):
    with pytest.raises(pyfh.InputError, match=message):
        model(f"y ~ {term}")
