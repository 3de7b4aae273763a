"""The latent Gaussian engine as a whole: its approximation, its link, and its time limit."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pyfh
from pyfh import Constraints
from pyfh.sae.engines import sampler, unseen
from pyfh.sae.engines.latent import hamiltonian, marginal, propagation
from pyfh.sae.engines.latent.prior import prior_of
from pyfh.sae.engines.latent.proposal import Proposal
from tests.sae.common import TOTAL, assert_moments, illinois


def crops(**options):
    data, neighbours = pyfh.datasets.crops()
    data, effects = data[data.year == 2024], [pyfh.BYM2(neighbours)]
    return pyfh.FayHerriot(
        "crop_yield ~ soil", data, se="yield_se", area="county", effects=effects, **options
    )


def proportions(**options):
    data = pyfh.datasets.illinois()
    data["p"] = np.random.default_rng(1).binomial(20, data.truth / 600) / 20
    return pyfh.FayHerriot("p ~ corn", data, size=20, statistic="proportion", **options)


MODELS = {
    "loose floors": lambda: illinois(constraints=Constraints(lower="lower_loose")),
    "floors and a total": lambda: illinois(constraints=Constraints(lower="lower", total=TOTAL)),
    "conditioned": lambda: illinois(
        constraints=Constraints(lower="lower_loose", max_total=TOTAL, restrict="posterior")
    ),
    "log total": lambda: illinois(transform="log", constraints=Constraints(total=TOTAL)),
    "estimated variances": lambda: illinois(df=5, nested_in="district"),
    "noisy": lambda: illinois(covariate_se={"corn": 0.3}),
    "t in space": lambda: crops(residual=pyfh.StudentT(4)),
    "proportions": proportions,
    "proportions with a total": lambda: proportions(constraints=Constraints(total=TOTAL / 600)),
}
HARD = "floors and a total", "t in space"


@pytest.mark.parametrize("name", MODELS)
def test_integrate_is_near_a_long_chain(name):
    model = MODELS[name]()
    ours, theirs = model.integrate().estimates(), model.sample(10_000, seed=1, thin=2).estimates()
    gaps = (ours - theirs).div(theirs.sd, axis=0).abs().max()
    # These are the figures of docs/methods.md.
    assert gaps[["estimate", "sd"]].max() < (0.1 if name in HARD else 0.04)
    assert gaps[["ci_low", "ci_high"]].max() < (0.45 if name in HARD else 0.13)


@pytest.mark.parametrize(
    "options", [{"residual": pyfh.StudentT()}, {"covariate_se": {"corn": 0.3}}]
)
def test_the_short_cuts_of_large_tables_take_every_kind_of_parameter(options, monkeypatch):
    exact = illinois(nested_in="district", **options).integrate().estimates()
    monkeypatch.setattr(marginal, "COSTLY", 0)
    quick = illinois(nested_in="district", **options).integrate().estimates()
    assert ((quick.estimate - exact.estimate).abs() < 0.05 * exact.sd).all()


def test_a_far_bound_changes_nothing():
    plain = illinois().integrate()
    fit = illinois(constraints=Constraints(lower=-500, upper=1000)).sample(4000, seed=1)
    assert_moments(fit.arrays["theta"], *plain.estimates()[["estimate", "sd"]].T.to_numpy())
    assert_moments(fit.arrays["beta"], *plain.summary()[["mean", "sd"]][:3].T.to_numpy())


@pytest.mark.parametrize("floors", ["lower_loose", "lower", "lower_tight"])
def test_under_close_floors_the_coefficients_still_describe_the_truth(floors):
    data = pyfh.datasets.illinois()
    X = np.column_stack([np.ones(102), data.corn, data.soybeans])
    found = illinois(constraints=Constraints(lower=floors)).sample(seed=1).summary()[:3]
    assert (np.abs(found["mean"] - np.linalg.lstsq(X, data.truth)[0]) < 3 * found.sd).all()


def test_a_floor_of_zero_among_close_floors_says_nothing_of_its_area():
    data = pyfh.datasets.illinois()
    blank, zero = (
        illinois(constraints=Constraints(lower=data.lower.where(data.index % 5 > 0, none)))
        .integrate()
        .estimates()
        for none in (np.nan, 0)
    )
    assert ((zero - blank).div(blank.sd, axis=0)[["estimate", "sd"]].abs() < 0.05).all(axis=None)


def test_a_noisy_total_below_the_floors_leaves_room_above_them():
    rng = np.random.default_rng(1)
    truth = rng.normal(100, 10, 40)
    floors = truth * rng.uniform(0.97, 1, 40)
    # Two standard errors low, which is more than one below the sum of the floors.
    limits = Constraints(lower=floors, total=0.96 * truth.sum(), total_se=0.02 * truth.sum())
    fit = pyfh.FayHerriot.from_arrays(
        rng.normal(truth, 20), np.ones((40, 1)), se=20, constraints=limits
    ).sample(seed=1)
    assert fit.converged and np.mean(truth <= fit.estimates().ci_high) > 0.7


def test_small_counts_on_the_arcsine_scale_are_not_pressed_onto_their_floors():
    rng, covered = np.random.default_rng(1), []
    for _ in range(10):
        x, n = rng.normal(size=200), rng.integers(3, 60, 200)
        truth = 0.05 * np.exp(0.3 * x + rng.normal(0, 0.3, 200))
        floors = Constraints(lower=truth * rng.uniform(0.8, 0.99, 200))
        table = pyfh.FayHerriot.from_arrays(
            rng.binomial(n, truth) / n, np.column_stack([np.ones(200), x]), size=n,
            transform="arcsine", constraints=floors,
        ).integrate().estimates()  # fmt: skip
        covered.append((table.ci_low <= truth) & (truth <= table.ci_high))
    assert np.mean(covered) > 0.9


def test_precise_estimates_next_to_a_floor_of_zero():
    y, se = [9e4, 0.3, 900, 1e6, 5e4, 6e4, 3e4], [1e4, 0.3, 300, 500, 9e3, 9e3, 1e4]
    limits = Constraints(lower=0, total=1.25e6)
    model = pyfh.FayHerriot.from_arrays(
        y, np.ones(7), se=se, constraints=limits, likelihood="normal"
    )
    fit = model.sample(seed=1)
    assert fit.converged
    assert (np.abs(fit.estimates().estimate - y) < 2 * np.array(se)).all()


@pytest.mark.parametrize("restrict", ["bounds", "posterior"])
def test_a_fit_that_runs_out_of_time_stops_and_says_so(restrict, monkeypatch, tmp_path):
    model = illinois(constraints=Constraints(lower="lower", total=TOTAL, restrict=restrict))
    # By this clock, every reading is an hour after the last.
    hours = iter(range(10**9, 10**10, 3600))
    monkeypatch.setattr(sampler, "perf_counter", lambda: next(hours))
    with pytest.warns(pyfh.ConvergenceWarning, match="time limit"):
        fit = model.sample(seed=1)
    assert fit.arrays["theta"].shape[1] < 1000
    np.testing.assert_allclose(fit.arrays["theta"].sum(axis=-1), TOTAL)
    fit.save(tmp_path / "fit.pyfh")
    assert not fit.converged
    assert not pyfh.load(tmp_path / "fit.pyfh").converged


@pytest.mark.parametrize(("trials", "chance"), [(5, 0.3), (81, 0.5), (2100, 0.01), (900, 0.97)])
def test_unseen_units_are_binomial(trials, chance):
    """Even normal scores leave no Monte Carlo error where the expansion is used."""
    z = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)[:, None]
    drawn = unseen.binomial(np.array([1.0 * trials]), chance + 0 * z, z, np.random.default_rng(1))
    counts = np.arange(trials + 1)
    below = np.sort(drawn[:, 0]).searchsorted(counts, "right") / len(z)
    assert np.abs(below - stats.binom.cdf(counts, trials, chance)).max() < (
        1e-4 if trials > 5 else 3e-3
    )


def test_a_short_panel_converges_where_its_area_effects_could_be_its_series():
    rng, (area, year) = np.random.default_rng(3), np.divmod(np.arange(400), 4)
    y = rng.normal(size=100)[area] + 0.3 * rng.normal(size=(100, 4)).cumsum(axis=1).ravel()
    model = pyfh.FayHerriot.from_arrays(
        rng.binomial(30, special.expit(y / 2)) / 30, np.ones(400), area=area, time=year, size=30,
        statistic="proportion",
    )  # fmt: skip
    fit = model.sample(seed=1)
    assert fit.converged
    assert fit.info["thin"] <= 8


def test_t_effects_with_a_far_outlier_against_quadrature():
    y = np.append(np.random.default_rng(1).normal(0, 1.4, 19), 30)
    model = pyfh.FayHerriot.from_arrays(
        y, np.ones(20), se=1.0, residual=pyfh.StudentT(3), likelihood="normal"
    )
    beta, delta = np.linspace(-2, 2, 41), np.linspace(0.01, 4, 200)
    # A t is a normal whose precision is gamma. The outlier needs that far into its lower tail.
    precision = np.geomspace(1e-9, 20, 200)
    sd = np.sqrt(1 + delta[:, None] ** 2 / precision)
    mass = stats.gamma.pdf(precision, 1.5, scale=1 / 1.5) * precision
    each = (stats.norm.pdf(x - beta[:, None, None], 0, sd) @ mass for x in y)
    weights = special.softmax(sum(map(np.log, each))).sum(axis=0)
    mean = weights @ delta
    fit = model.sample(seed=1)
    assert fit.converged
    assert fit.info["thin"] <= 2
    assert_moments(np.sqrt(fit.arrays["delta2"]), mean, np.sqrt(weights @ (delta - mean) ** 2))
    median = np.sqrt(model.integrate().summary().loc["delta2", "median"])
    assert weights @ (delta < median) == pytest.approx(0.5, abs=0.05)


def test_t_effects_of_many_areas_against_quadrature():
    """With δ and β known the areas are independent, and those with one estimate are alike."""
    values, se = np.array([-4.0, 0, 4]), 3.0
    fit = pyfh.FayHerriot.from_arrays(
        np.tile(values, 400), np.ones(1200), se=se, residual=pyfh.StudentT(4), likelihood="normal",
        prior=pyfh.InverseGamma(1e8, 1e8), beta_prior=pyfh.Normal(0, 1e-6),
    ).sample(seed=1)  # fmt: skip
    theta, draws = np.linspace(-25, 25, 2001), fit.arrays["theta"].reshape(-1, 3)
    logs = stats.t.logpdf(theta, 4) + stats.norm.logpdf(values[:, None], theta, se)
    for power in (1, 2):
        expected = special.softmax(logs, axis=1) @ theta**power
        np.testing.assert_allclose(np.mean(draws**power, axis=0), expected, rtol=0.01, atol=0.005)


def test_means_that_crowd_onto_a_ceiling_do_not_all_end_on_it():
    rng = np.random.default_rng(1)
    truth = 1 - rng.exponential(0.05, 40)
    y = np.minimum(truth + rng.normal(0, 0.2, 40), 1)
    fit = pyfh.FayHerriot.from_arrays(
        y, np.ones(40), se=0.25, constraints=Constraints(upper=1), likelihood="normal"
    ).sample(seed=1)
    assert fit.converged
    assert np.median(fit.arrays["theta"]) < 0.97


def test_integrate_gives_small_populations_the_limits_of_a_long_chain():
    rng = np.random.default_rng(1)
    x, population = rng.normal(size=60), np.geomspace(4, 300, 60).round()
    model = pyfh.FayHerriot.from_arrays(
        rng.binomial(3, special.expit(2 * x)) / 3, np.column_stack([np.ones(60), x]), size=3,
        population=population, statistic="proportion",
    )  # fmt: skip
    ours, theirs = model.integrate().estimates(), model.sample(10_000, seed=1).estimates()
    gaps = (ours - theirs)[["ci_low", "ci_high"]].abs()
    assert (gaps[:30] < 1e-9).mean(axis=None) > 0.85
    assert gaps.le(1.01 / population + 0.15 * theirs.sd, axis=0).all(axis=None)


def test_integrate_follows_the_tails_to_where_an_outlier_puts_them():
    data = pyfh.datasets.illinois()
    data.loc[3, "acres"] += 60 * data.se[3]
    model = pyfh.FayHerriot(
        "acres ~ corn", data, se="se", residual=pyfh.StudentT(), likelihood="normal"
    )
    ours, theirs = model.integrate().summary(), model.sample(4000, seed=1).summary()
    gaps = (ours["median"] - theirs["median"]).abs() / theirs.sd
    # These are the figures of docs/methods.md.
    assert gaps[["delta2", "df"]].max() < 0.1
    assert gaps.max() < 0.3


def test_integrate_when_a_total_contradicts_an_outlier():
    data = pyfh.datasets.illinois()
    data.loc[3, "acres"] += 1500
    model = pyfh.FayHerriot(
        "acres ~ corn", data, se="se", residual=pyfh.StudentT(), likelihood="normal",
        constraints=Constraints(total=TOTAL),
    )  # fmt: skip
    with pytest.warns(pyfh.ConflictWarning):
        ours, theirs = model.integrate().estimates(), model.sample(4000, seed=1).estimates()
    gaps = (ours.estimate - theirs.estimate).abs() / theirs.sd
    # These are the figures of docs/methods.md.
    assert gaps.pop(3) < 0.7
    assert gaps.max() < 0.3


def test_integrate_follows_a_panels_ridge_to_where_delta_is_zero():
    rng, n, rows = np.random.default_rng(2), 400, []
    lasting, series = rng.normal(0, 1, n), rng.normal(0, 0.5, n)
    for year in range(5):
        series = 0.7 * series + 0.36 * rng.normal(size=n)
        y = lasting + series + rng.normal(size=n)
        rows.append(pd.DataFrame({"area": range(n), "year": year, "y": y}))
    given = {"data": pd.concat(rows, ignore_index=True), "se": 1, "area": "area", "time": "year"}
    # With so many degrees of freedom the model is Gaussian, but takes expectation propagation.
    ours, theirs = (
        pyfh.FayHerriot("y ~ 1", df=df, **given).integrate().summary().loc["delta2"]
        for df in (1e6, None)
    )
    assert ((ours - theirs).abs() < 0.5 * theirs["sd"]).all()


def test_the_approximation_finds_delta_under_floors():
    rng, n = np.random.default_rng(1), 1500
    truth = special.expit(rng.normal(-1.2, 0.5, n))
    floors = Constraints(lower=truth * rng.uniform(0.8, 1, n), total=truth.sum())
    y = rng.binomial(25, truth) / 25
    spec = pyfh.FayHerriot.from_arrays(
        y,
        np.ones(n),
        size=25,
        statistic="proportion",
        constraints=floors,
    ).spec
    drawn = hamiltonian.parameter_draws(spec)
    assert abs(propagation.approximation_of(spec).peak.point[0] - drawn.mean()) < 1.5 * drawn.std()


def test_a_proposals_density_is_that_of_its_draws():
    """Importance weights of a known density average 1, after a skew and after a shift."""
    prior, rng = prior_of(illinois(nested_in="district").spec), np.random.default_rng(1)
    law = stats.loggamma([0.7, 3])
    points = law.rvs((4000, 2), rng)
    fitted = Proposal.around(prior, np.zeros(2), np.eye(2)).fitted(points, np.ones(4000), 4000)
    assert (fitted.skew.k < -0.1).all()

    moved = stats.loggamma([0.7, 3], loc=[0.8, -0.4])
    old, new = moved.rvs((400, 2), rng), fitted.draw(400, rng)[0]
    at_old, at_new = (moved.logpdf(x).sum(axis=1) - fitted.log_density(x) for x in (old, new))
    for proposal, target in ((fitted, law), (fitted.shifted(old, new, at_new - at_old), moved)):
        drawn, log_density = proposal.draw(100_000, rng)
        np.testing.assert_allclose(proposal.log_density(drawn), log_density, atol=1e-9)
        weights = np.exp(target.logpdf(drawn).sum(axis=1) - log_density)
        assert weights.mean() == pytest.approx(1, abs=0.01)
        assert (weights**2).mean() < 1.5
