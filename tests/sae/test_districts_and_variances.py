"""Districts, smoothing and transformations; test_gibbs.py checks the samplers' draws."""

from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, special

import pyfh
from pyfh.sae.parts.links import Log
from pyfh.sae.tails import moment_orders
from tests.reference import fay_herriot as reference
from tests.sae.common import TOTAL, assert_moments, assert_publishable, case, illinois, read

FLOORS_AND_TOTAL = pyfh.Constraints(lower="lower", total=TOTAL)


@pytest.mark.parametrize(
    "options",
    [
        {"nested_in": "district"},
        {"df": 3},
        {"nested_in": "district", "constraints": FLOORS_AND_TOTAL},
        {"nested_in": "district", "df": 8, "constraints": FLOORS_AND_TOTAL},
    ],
)
def test_defaults_are_publishable(options):
    assert_publishable(illinois(**options).sample(seed=1))


@pytest.mark.parametrize(("delta", "tau"), [(0, 0), (0, 20), (20, 0)])
@pytest.mark.parametrize("part", ["nested", "df", "total", "max_total"])
def test_defaults_are_publishable_when_a_variance_is_near_zero(delta, tau, part):
    rng, data = np.random.default_rng(1), pyfh.datasets.illinois()
    effects = rng.normal(0, tau, 9)[data.district.factorize()[0]]
    truth = 150 + 20 * data.corn + effects + rng.normal(0, delta, 102)
    data["acres"] = rng.normal(truth, 0.7 * data.se)
    options = {"df": 6} if part == "df" else {"nested_in": "district"}
    if "total" in part:
        options["constraints"] = pyfh.Constraints(lower=0.8 * truth, **{part: truth.sum()})
    assert_publishable(illinois(data, **options).sample(seed=1))


def test_districts_far_more_variable_than_their_counties():
    data = pyfh.datasets.illinois()
    data["acres"] = 1e4 * np.sin(data.district.factorize()[0]) + data.corn
    prior = pyfh.InverseGamma(5, 1e-8)
    fit = illinois(data, nested_in="district", prior=prior).sample(seed=1)
    assert fit.summary().loc["delta2", "mean"] == pytest.approx(1e-8 / 4, rel=0.1)
    assert fit.summary().loc["corn", "median"] == pytest.approx(1, abs=0.5)


def test_districts_agree_with_their_counties():
    fit = illinois(nested_in="district").sample(seed=1)
    assert list(fit.summary().index[-2:]) == ["delta2", "tau2"]
    sums = fit.estimates().estimate.groupby(fit.model.data.district.to_numpy()).sum()
    np.testing.assert_allclose(fit.districts().estimate, sums)
    assert fit.draws.u.dims == ("chain", "draw", "district")


def test_flat_tau_needs_enough_districts():
    data = pyfh.datasets.illinois()
    data["level"] = data.district.factorize()[0] % 3
    options = {"se": "se", "nested_in": "level"}
    assert (
        moment_orders(pyfh.FayHerriot("acres ~ corn", data, **options).spec).variables["tau2"]
        == 0.5
    )
    with pytest.raises(pyfh.InputError, match=r"needs 4 .* there are 3.*tau_prior"):
        pyfh.FayHerriot("acres ~ corn + level", data, tau_prior="flat_sd", **options)
    fit = pyfh.FayHerriot("acres ~ corn", data, **options).sample(seed=1)
    assert np.isfinite(fit.summary().sd).tolist() == [False, True, True, False]


def sized():
    data = read("n01")
    data["n"] = np.resize([1, 2, 5, 9, 30], len(data))
    data["se"] = np.where(data.n == 1, 0, 3 * data.se / np.sqrt(data.n))
    data.loc[1, "se"] = np.nan
    return data, (data.se > 0).to_numpy()


def test_pooled_variances():
    data, known = sized()
    s2 = (data.n**2 * data.se**2)[known].sum() / (data.n - 1)[known].sum()
    model = case(data, smooth="pooled", size="n")
    np.testing.assert_allclose(model.areas.se**2, s2 / data.n)
    by_hand = case(data, se=np.sqrt(s2 / data.n)).integrate().estimates()
    table = model.integrate().estimates()
    np.testing.assert_allclose(table.estimate, by_hand.estimate)
    np.testing.assert_array_equal(table.direct_se, data.se)
    exact = case(data, smooth="pooled", size="n", zero_se="exact")
    assert exact.areas.exact.tolist() == (data.n == 1).tolist()


@pytest.mark.parametrize("size", [None, "n"])
def test_gamma_regression(size):
    data, known = sized()
    X, n = np.column_stack([np.ones(len(data)), np.log(data.n)]), data.n[known]
    response, weight = data.se[known] ** 2 * (n / (n - 1) if size else 1), n - 1 if size else 1
    score = lambda c: X[known].T @ (weight * (response / np.exp(X[known] @ c) - 1))  # noqa: E731
    expected = np.exp(X @ optimize.root(score, [5, -1]).x)
    np.testing.assert_allclose(
        case(data, smooth="~ log(n)", size=size).areas.se ** 2, expected, 1e-6
    )


TRANSFORMS = {
    "log": (np.log, np.exp, lambda d: d.se / d.y),
    "logit": (special.logit, special.expit, lambda d: d.se / (d.y * (1 - d.y))),
    "arcsine": (
        lambda y: np.arcsin(np.sqrt(y)),
        lambda t: np.sin(np.clip(t, 0, np.pi / 2)) ** 2,
        lambda d: 0.5 / np.sqrt(d.n),
    ),
}


def rates():
    data = read("n13")
    return data.assign(y=(data.y - 80) / 100, se=data.se / 100, n=40)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    data, (forward, inverse, se) = rates(), TRANSFORMS[name]
    model = case(data, transform=name, size="n")
    fit, exact = model.sample(10_000, seed=1), model.integrate().estimates()
    by_hand = case(data.assign(y=forward(data.y), se=se(data)))
    theta = fit.arrays["theta"]
    np.testing.assert_allclose(theta, inverse(by_hand.sample(10_000, seed=1).arrays["theta"]))
    np.testing.assert_allclose(exact.ci_low, inverse(by_hand.integrate().estimates().ci_low))
    np.testing.assert_array_equal(exact.direct, data.y)
    finite = (data.y.notna() | (name != "log")).to_numpy()
    np.testing.assert_allclose(fit.estimates().sd, exact.sd, rtol=0.03)
    assert_moments(theta[..., finite], *exact[["estimate", "sd"]][finite].to_numpy().T)
    medians = np.median(theta, axis=(0, 1))[~finite]
    np.testing.assert_allclose(fit.estimates().estimate[~finite], medians)
    np.testing.assert_allclose(exact.estimate[~finite], medians, rtol=0.01)


def test_the_compiled_exponential():
    x = np.append(np.linspace(-700, 700, 10_001), [-np.inf, -800, np.nan, np.inf])
    np.testing.assert_allclose(Log().inverse(x.copy()), np.exp(x), rtol=2e-14)


def test_which_areas_have_a_mean_on_the_log_scale():
    data = read("n13").assign(g=np.arange(30) // 10)
    data.loc[0, ["y", "se"]] = [1, 8]
    fit = case(data, transform="log", df=30).sample(seed=1)
    table = fit.estimates()
    low, median, high = np.quantile(fit.arrays["theta"], special.ndtr([-1, 0, 1]), axis=(0, 1))
    by_quantiles = np.isclose(table.estimate, median, 1e-12) & np.isclose(
        table.sd, (high - low) / 2
    )
    assert list(table.index[by_quantiles]) == ["A01", "A04", "A10"]
    assert fit.publish().publish["A04"]
    np.testing.assert_allclose(
        fit.aggregate("g").estimate, table.estimate.groupby(data.g.values).sum()
    )


def test_bounds_map_through_the_transform():
    data = rates().head(9)
    lower = np.array([0.42, 0, -1, 0.2, *[np.nan] * 5])
    model = case(
        data, transform="log", constraints=pyfh.Constraints(lower=lower, restrict="posterior")
    )
    draws, _ = reference.brute_force(
        np.log(data.y.to_numpy()), model.areas.X, (data.se / data.y).to_numpy(), draws=200_000,
        inside=lambda theta: ~(np.exp(theta[:, :4]) < lower[:4]).any(axis=1),
    )  # fmt: skip
    theta, expected = model.sample(5000, seed=1).arrays["theta"][..., :3], np.exp(draws[:, 4:7])
    assert theta[..., 0].min() >= 0.42
    error = expected.std(axis=0) / np.sqrt(len(expected))
    assert_moments(theta, expected.mean(axis=0), expected.std(axis=0), error, error)


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        (0, {"transform": "log"}, r"area A01.*statistic='total'"),
        (1, {"transform": "logit"}, "area A01.*statistic='proportion'"),
        (1.5, {"transform": "arcsine", "size": "n"}, "area A01.*percentages"),
        (0.5, {"transform": "arcsine"}, "needs size="),
        (0.5, {"transform": "arcsine", "size": "n", "df": 3}, "nothing for df="),
        (0.5, {"transform": "sqrt"}, "transform must be"),
        (0.5, {"smooth": "pooled"}, "needs size="),
        (0.5, {"smooth": "pooled", "size": 1}, "size above 1"),
        (0.5, {"smooth": "~ x1", "df": 4}, "do not combine"),
        (0.5, {"smooth": "se ~ x1"}, "right-hand formula"),
        (0.5, {"smooth": "~ C(area)", "size": np.arange(30) + 1}, "cannot determine"),
        (0.5, {"df": 0}, "df is missing, zero or negative for areas A01"),
        (0.5, {"nested_in": "y"}, "'y' is missing for areas A04 and A10"),
    ],
)
def test_refusals(first, options, message):
    data = rates()
    data.loc[0, "y"] = first
    with pytest.raises(pyfh.InputError, match=message):
        case(data, **options)


PARTS = {
    "nested": {"nested_in": "district"},
    "df": {"df": 6},
    "student": {"residual": pyfh.StudentT()},
    "noisy": {"covariate_se": {"corn": 0.1}},
    "smooth": {"smooth": "~ corn"},
    "log": {"transform": "log"},
    "logit": {"transform": "logit"},
    "arcsine": {"transform": "arcsine", "size": 200},
    "bounds": {"constraints": pyfh.Constraints(lower="lower_loose")},
    "total": {"constraints": pyfh.Constraints(lower="lower_loose", total=TOTAL / 250)},
    "prior": {"constraints": pyfh.Constraints(lower="lower_loose", max_total=48, restrict="prior")},
}
UNDEFINED = {
    "df smooth", "df arcsine", "smooth arcsine",
    "student prior", "noisy prior",
    "nested prior", "df prior", "log prior", "logit prior", "arcsine prior",
}  # fmt: skip


@pytest.mark.parametrize(
    "names",
    [f"{a} {b}" for a, b in combinations(PARTS, 2) if not PARTS[a].keys() & PARTS[b].keys()],
)
def test_the_documented_combinations(names):
    data = pyfh.datasets.illinois()
    data[["acres", "se", "lower_loose"]] /= 250
    data.loc[:2, "acres"] = np.nan
    first, second = (PARTS[name] for name in names.split())
    options = {"effect_scale": np.linspace(0.8, 1.2, 102)} | first | second
    if names in UNDEFINED:
        with pytest.raises(pyfh.InputError):
            illinois(data, **options)
    else:
        fit = illinois(data, **options).sample(seed=1)
        assert fit.estimates().estimate.between(0.1, 0.9).all()
        assert fit.converged


def test_two_districts_get_a_proper_prior_by_default():
    assert illinois(nested_in=np.arange(102) % 2).sample(seed=1).converged
