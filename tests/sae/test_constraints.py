import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pyfh
from pyfh import Constraints
from pyfh.sae.tails import moment_orders
from tests.sae.common import (
    TOTAL,
    allow_conflicts,
    allow_short_chains,
    assert_moments,
    assert_publishable,
    case,
    illinois,
    read,
    stacked,
)

FLOORS = ["lower_loose", "lower", "lower_tight"]


def california(formula="api_stu_total - 1", effect_scale="api_stu_total", **limits):
    return pyfh.FayHerriot(
        f"direct_enroll_total ~ {formula}", pyfh.datasets.california(), se="se_enroll_total",
        area="county", effect_scale=effect_scale,
        constraints=Constraints(**{"lower": "api_stu_total", "total": 3_811_472} | limits),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "limits", "options"),
    [
        ("max_total", {"max_total": 980}, {}),
        ("total", {"total": 980}, {}),
        ("weighted_total_with_upper", {"total": 1062, "upper": "upper", "weights": "weight"}, {}),
        ("max_total_restrict_prior", {"max_total": 980, "restrict": "prior"}, {}),
        ("max_total_restrict_prior", {"max_total": 980, "restrict": "prior"}, {"sweeps": 50}),
    ],
)
def test_ten_areas(name, limits, options):
    expected = read("constrained_ten_areas").query("case == @name")
    model = case(
        "ten_areas",
        "y ~ x",
        constraints=Constraints(lower="lower", **{"restrict": "posterior"} | limits),
    )
    fit = model.sample(3000 if "restrict" in limits else 25_000, seed=1, **options)
    mean, sd, mcse = expected[["mean", "sd", "mcse"]].to_numpy().T
    assert_moments(stacked(fit), mean, sd, mcse, mcse)


@pytest.mark.parametrize("restrict", ["bounds", "posterior", "prior"])
def test_slack_constraints_give_the_plain_posterior(restrict):
    priors = {"prior": pyfh.InverseGamma(3, 80), "beta_prior": pyfh.Normal([100, 3, -2], 5)}
    plain = case("n13", **priors).integrate()
    constraints = Constraints(lower=-1e4, max_total=1e6, restrict=restrict)
    fit = case("n13", constraints=constraints, **priors).sample(4000, seed=1)
    mean = np.append(plain.summary()["mean"], plain.estimates().estimate)
    assert_moments(
        stacked(fit, np.array), mean, np.append(plain.summary().sd, plain.estimates().sd)
    )


@pytest.mark.parametrize("restrict", ["bounds", "posterior", "prior"])
@pytest.mark.parametrize("floor", FLOORS)
def test_illinois_is_publishable_by_default(floor, restrict):
    model = illinois(constraints=Constraints(lower=floor, max_total=TOTAL, restrict=restrict))
    fit = model.sample(seed=1)
    assert_publishable(fit)
    assert (fit.arrays["theta"] >= model.data[floor].to_numpy()).all()
    assert fit.arrays["theta"].sum(axis=-1).max() <= TOTAL * (1 + 1e-12)
    assert (fit.acceptance_rate is None) if restrict != "prior" else fit.acceptance_rate > 0.3


@pytest.mark.parametrize("factor", [1.2, 0.92])
def test_a_distant_total_converges_and_is_reported(factor):
    total = factor * pyfh.datasets.illinois().acres.sum()
    model = illinois(constraints=Constraints(lower="lower_loose", total=total))
    with pytest.warns(pyfh.ConflictWarning, match="the total .* sd from the model's"):
        fit = model.sample(seed=1)
    assert_publishable(fit)
    np.testing.assert_allclose(fit.arrays["theta"].sum(axis=-1), total, rtol=1e-12)
    assert model.conflict().query("conflict").constraint.tolist() == ["total"]


def test_california():
    fit = california().sample(seed=1)
    assert_publishable(fit)
    table, truth = fit.estimates(), pyfh.datasets.california().true_enroll_total.to_numpy()
    assert np.abs(table.estimate / truth - 1).mean() < 0.065
    assert ((table.ci_low <= truth) & (truth <= table.ci_high)).mean() > 0.9
    assert "statistic='total'" in fit.info["repaired"]
    with pytest.raises(pyfh.InputError, match="statistic='total'"):
        california("N", None).sample(seed=1)


def test_bounds_that_conflict_only_together():
    plain = illinois().integrate().estimates()
    model = illinois(constraints=Constraints(lower=plain.estimate + 1.5 * plain.sd))
    assert model.conflict().query("conflict").constraint.tolist() == ["all lower"]
    np.testing.assert_allclose(model.conflict().z[:102], 1.5, atol=0.3)
    assert illinois().conflict().empty


def test_floors_that_carry_unsampled_areas_away():
    data = pyfh.datasets.illinois()
    data.loc[20:, "acres"] = np.nan
    with pytest.warns(pyfh.ConflictWarning, match="unsampled areas.*Add a total"):
        illinois(data, constraints=Constraints(lower="lower", restrict="posterior")).sample(seed=1)
    table = illinois(data, constraints=Constraints(lower="lower")).sample(seed=1).estimates()
    assert table.estimate.sum() == pytest.approx(data.truth.sum(), rel=0.05)


@pytest.mark.parametrize("restrict", ["bounds", "posterior"])
def test_a_floor_far_in_the_tail(restrict):
    with pytest.warns(pyfh.ConflictWarning, match="lower bound of area A01"):
        fit = case("b01", constraints=Constraints(lower="lower", restrict=restrict)).sample(seed=1)
    draws = fit.arrays["theta"][..., 0]
    assert 375.91 <= draws.min() <= draws.max() < 380
    assert fit.converged


@pytest.mark.parametrize("limits", [{"lower": 1e12}, {"upper": -1e9}, {"total": 1e13}])
@allow_conflicts
@allow_short_chains
def test_nothing_hangs_however_far(limits):
    fit = case("n13", constraints=Constraints(**limits)).sample(200, 2, seed=1, thin=2)
    assert np.isfinite(fit.arrays["theta"]).all()
    assert fit.arrays["theta"].min() >= limits.get("lower", -np.inf)


def test_tight_bounds():
    floors = read("b02").lower.to_numpy()
    fit = case("b02", constraints=Constraints(lower="lower", total=3400.18)).sample(seed=1)
    assert_publishable(fit)
    assert (fit.arrays["theta"] >= floors).all()
    np.testing.assert_allclose(fit.arrays["theta"].sum(axis=-1), 3400.18, rtol=1e-12)
    for kind in ("total", "max_total"):
        fit = case("b02", constraints=Constraints(lower="lower", **{kind: 3366.14})).sample(seed=1)
        assert (fit.arrays["theta"] == floors).all()
        assert (fit.estimates().sd == 0).all()
        assert fit.converged
        assert fit.summary().loc["delta2", "median"] > 1
        with pytest.raises(pyfh.InfeasibleError, match=r"shortfall of 66\.14 "):
            case("b02", constraints=Constraints(lower="lower", **{kind: 3300}))


def test_one_total_for_each_group():
    data = pyfh.datasets.illinois()
    totals = data.groupby("district").truth.sum()
    data["amount"] = data.district.map(totals)
    fits = [
        illinois(data, constraints=Constraints(lower="lower", total=given, by="district")).sample(
            seed=1
        )
        for given in (totals[::-1], totals.to_dict(), "amount", data.amount)
    ]
    assert all(np.array_equal(fit.arrays["theta"], fits[0].arrays["theta"]) for fit in fits)
    districts = fits[0].aggregate("district")
    np.testing.assert_allclose(districts.estimate, totals[districts.index], rtol=1e-12)
    assert districts.sd.max() < 1e-9


def test_an_area_alone_in_its_total_is_fixed():
    groups = np.minimum(np.arange(len(read("n01"))), 1)
    fit = case("n01", constraints=Constraints(total={0: 120, 1: 3300}, by=groups))
    assert fit.spec.region.fixed.tolist() == (groups == 0).tolist()
    assert fit.spec.region.lower[0] == 120


def test_many_counties_with_state_totals():
    rng = np.random.default_rng(1)
    x, se, state = rng.normal(size=3144), rng.uniform(5, 15, 3144), rng.integers(51, size=3144)
    truth = rng.normal(150 + 20 * x, 15)
    totals = dict(enumerate(np.bincount(state, truth)))
    constraints = Constraints(lower=truth * rng.uniform(0.8, 1, 3144), total=totals, by=state)
    X = np.column_stack([np.ones(3144), x])
    model = pyfh.FayHerriot.from_arrays(rng.normal(truth, se), X, se=se, constraints=constraints)
    assert_publishable(model.sample(seed=1))


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["total", "max_total"]),
    st.booleans(),
    st.sampled_from(["bounds", "posterior"]),
)
# A total that presses its areas onto the flat of a link, or all but pins one to its bound.
@example(823, "total", True, "bounds")
@example(902, "max_total", True, "bounds")
@example(4159752, "max_total", True, "posterior")
@example(47, "total", True, "bounds")
@allow_conflicts
@allow_short_chains
def test_every_draw_meets_every_constraint(seed, kind, nested, restrict):
    rng = np.random.default_rng(seed)
    n, scale = rng.integers(12, 40), 10.0 ** rng.integers(-6, 7)
    b = np.exp(rng.normal(0, rng.choice([0.1, 2]), n))
    truth, se = scale * b * rng.normal(10, 1, n), scale * b * np.exp(rng.normal(0, 2, n))
    gaps = rng.choice([0, 1e-9, 0.1, 3, np.nan], (2, n), p=[0.05, 0.05, 0.3, 0.3, 0.3]) * scale * b
    lower, upper = truth - gaps[0], truth + gaps[1]
    by, weights = rng.integers(rng.integers(1, 6), size=n), rng.choice([0, 0.01, 1, 50], n)
    A = (by == np.unique(by)[:, None]) * weights
    sums = {kind: dict(zip(np.unique(by), A @ truth, strict=True)), "weights": weights, "by": by}
    y = np.where(np.arange(n) < n - 3, rng.normal(truth, se), np.nan)
    model = pyfh.FayHerriot.from_arrays(
        y, b, se=se, effect_scale=b, nested_in=np.arange(n) % 4 if nested else None,
        constraints=Constraints(lower=lower, upper=upper, restrict=restrict, **sums),
        likelihood="normal",
    )  # fmt: skip
    theta = model.sample(100, 2, seed=1, burn=0, thin=1).arrays["theta"]
    assert not ((theta < lower) | (theta > upper) | np.isnan(theta)).any()
    excess = theta @ A.T - A @ truth
    assert ((np.abs(excess) if kind == "total" else excess) <= 1e-9 * (A @ truth)).all()


@pytest.mark.parametrize(
    ("limits", "options", "message"),
    [
        ({"lower": "lower", "upper": 140}, {}, "lower bound is above the upper bound for areas C0"),
        ({"upper": 100, "total": TOTAL}, {}, "shortfall of 1,599 below the total"),
        ({"lower": np.inf}, {}, "excludes every value"),
        ({"upper": 0}, {"transform": "log"}, "excludes every value"),
        ({"lower": "lower", "total": {f"D{k}": 2000 - 1900 * (k == 4) for k in range(1, 10)},
          "by": "district"}, {}, "total of group D4"),
        ({"total": {"D1": 5}, "by": "district"}, {}, "no finite amount for D2"),
        ({"total": {"D0": 5}, "by": "district"}, {}, "'D0'"),
        ({"total": 5, "by": "district"}, {}, "one number, but there are 9 groups"),
        ({"total": [5] * 9, "by": "district"}, {}, "bare list"),
        ({"total": "truth"}, {}, "differs from the first value"),
        ({"total": np.nan}, {}, "no finite amount"),
        ({"total": 5, "weights": "corn"}, {}, "'corn' is missing or negative for areas"),
        ({"total": 5, "max_total": 5}, {}, "not both"),
        ({"by": "district"}, {}, "describe a total"),
        ({"total_se": 5}, {}, "give total= too"),
        ({"total": TOTAL, "total_se": -5}, {}, "total_se is negative"),
        ({"total": -5}, {"transform": "log"}, "shortfall"),
        ({"total": 5, "restrict": "prior"}, {}, "one max_total"),
        ({"max_total": TOTAL, "restrict": "prior"}, {"prior": "flat_sd"}, "improper"),
        ({"max_total": TOTAL, "restrict": "prior"}, {"beta_prior": "flat"}, "improper"),
        ({"max_total": TOTAL, "restrict": "prior"}, {"df": 5}, "does not combine"),
    ],
)  # fmt: skip
def test_refusals(limits, options, message):
    with pytest.raises(pyfh.InputError, match=message):
        illinois(constraints=Constraints(**limits), **options)


def test_an_exact_area_outside_its_bounds_is_refused():
    with pytest.raises(pyfh.InfeasibleError, match="A01"):
        case("n02", zero_se="exact", constraints=Constraints(upper=120))


def test_totals_that_lie_on_the_regression_are_refused():
    data = pd.DataFrame({"y": np.arange(9.0), "g": np.arange(9) // 3})
    constraints = Constraints(total={0: 12, 1: 12, 2: 12}, by="g")
    with pytest.raises(pyfh.InputError, match="improper"):
        pyfh.FayHerriot("y ~ 1", data, se=1, constraints=constraints)


def test_bounded_unsampled_areas_have_moments():
    data = read("n01").head(7)
    data.loc[:1, "y"] = np.nan
    sds = [
        moment_orders(
            case(data, constraints=Constraints(**limits, restrict="posterior")).spec
        ).theta[0]
        > 2
        for limits in ({"lower": 0}, {"lower": 0, "upper": 500}, {"lower": 0, "max_total": 900})
    ]
    assert sds == [False, True, True]


@pytest.mark.parametrize("options", [{}, {"nested_in": "district", "residual": pyfh.StudentT()}])
@pytest.mark.parametrize("total", [None, TOTAL])
def test_close_floors_elsewhere_do_not_drag_down_an_area_without_one(total, options):
    data = pyfh.datasets.illinois()
    data.loc[::8, ["acres", "lower"]] = np.nan
    data.loc[::16, "lower"] = 0
    plain = illinois(data, **options).sample(seed=1).estimates()[::8]
    fit = illinois(data, constraints=Constraints(lower="lower", total=total), **options).sample(
        seed=1
    )
    table = fit.estimates()[::8]
    assert ((table.estimate - plain.estimate) / plain.sd).abs().max() < 0.4
    np.testing.assert_allclose(table.sd, plain.sd, rtol=0.15)
