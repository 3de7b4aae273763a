"""``restrict="prior"``: the region's probability, and the two stages built on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pyfh
from pyfh.sae.engines._two_stage import Region
from tests.sae.common import TOTAL, assert_moments, illinois, read, stacked


def region_log_probability(mean, sd, lower, max_total, weights=1.0):
    mean, sd, lower, weights = np.array(
        np.broadcast_arrays(mean, sd, lower, weights), float, ndmin=2
    )
    return Region(lower, weights, max_total).log_probability(mean, sd, 1e-10)


def saddlepoint(mean, sd, lower, total):
    mean, sd, lower = np.array(np.broadcast_arrays(mean, sd, lower), float)
    return Region(lower, np.ones(len(mean)), total).log_probability(mean, sd, 0)


@pytest.mark.parametrize("row", list(read("region_probability").itertuples()))
def test_region_probability_on_illinois(row):
    data = pyfh.datasets.illinois()
    mean = row.Intercept + row.corn * data.corn + row.soybeans * data.soybeans
    arguments = mean, np.sqrt(row.delta2), data[row.bounds], row.max_total
    assert region_log_probability(*arguments) == pytest.approx(row.log_probability, abs=1e-6)
    assert saddlepoint(*arguments) == pytest.approx(row.log_probability, abs=1e-3)


@pytest.mark.parametrize("second_lower", [0.5, -np.inf])
@pytest.mark.parametrize("total", [1.05, 3.0, 12.0])
@pytest.mark.parametrize("sds", [(1, 1), (5, 0.05), (0.3, 20)])
def test_region_probability_of_two_areas(sds, total, second_lower):
    first, second = stats.norm(1, sds[0]), stats.norm(0.6, sds[1])

    def density(x):
        return second.pdf(x) * max(first.cdf((total - x) / 2) - first.cdf(0.2), 0)

    low, high = max(second_lower, second.ppf(1e-16)), min(total - 0.4, second.isf(1e-16))
    expected = integrate.quad(density, low, high, epsabs=0, epsrel=1e-10, limit=200)[0]
    ours = region_log_probability([1, 0.6], sds, [0.2, second_lower], total, [2, 1])
    assert ours == pytest.approx(np.log(expected), abs=1e-6)


def test_region_probability_in_closed_form():
    # Without bounds the sum is normal; under a huge sd the region is a simplex of flat density.
    assert region_log_probability([1, 2], [3, 4], -np.inf, -500) == pytest.approx(
        special.log_ndtr(-503 / 5)
    )
    flat = -special.gammaln(21) - 20 * np.log(1e9 * np.sqrt(2 * np.pi))
    assert region_log_probability(np.zeros(20), 1e9, 0, 1) == pytest.approx(flat, abs=1e-7)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(-1e4, 1e4), st.floats(-4, 5), st.floats(-3, 4))
def test_the_saddlepoint_is_found_however_far(mean, log_sd, log_room):
    arguments = mean + np.linspace(-1, 1, 40), 10**log_sd, 0, 10**log_room
    exact = region_log_probability(*arguments)
    assert exact <= 1e-9
    assert saddlepoint(*arguments) == pytest.approx(exact, abs=0.1, rel=1e-9)


@pytest.mark.parametrize("spare", [3, 8, 15, 25])
def test_region_probability_with_room_to_spare(spare):
    ours = region_log_probability(np.full(9, 50.0), 1, 0, 450 + 3 * spare)
    assert ours == pytest.approx(special.log_ndtr(spare), abs=1e-9)


def test_sweeps_are_right_under_tight_floors():
    model = illinois(
        constraints=pyfh.Constraints(lower="lower_tight", max_total=TOTAL, restrict="prior")
    )
    exact, swept = (model.sample(500, seed=1, sweeps=k).arrays["theta"] for k in (None, 20))
    error = exact.std(axis=(0, 1)) * np.sqrt(2 / 2000)
    assert np.abs((swept - exact).mean(axis=(0, 1)) / error).max() < 4.5


def test_a_rough_saddlepoint_gives_way_to_inversion():
    few = pyfh.FayHerriot.from_arrays(
        [1, 2.5, 3], np.ones(3), se=1, effect_scale=[1, 10, 0.1],
        constraints=pyfh.Constraints(lower=0, max_total=9, restrict="prior"),
    )  # fmt: skip
    assert few.sample(seed=1, thin=1).info["integral"] == "inversion"
    constraints = pyfh.Constraints(lower="lower_loose", max_total=TOTAL, restrict="prior")
    fit = illinois(constraints=constraints).sample(1000, 1, 1, burn=2000, thin=8, sweeps=100)
    assert fit.info["integral"] == "saddlepoint"
    summary = fit.summary()
    assert summary.loc["Intercept", "mean"] == pytest.approx(125, abs=3)
    assert summary.loc["delta2", "mean"] == np.inf


@pytest.mark.parametrize("sweeps", [None, 30])
def test_against_simulation_from_the_model(sweeps):
    # Weights, a missing bound, an unsampled area and unequal effects, by importance sampling.
    rng, count = np.random.default_rng(1), 400_000
    y, se = np.array([1.0, 2, 0.5, 2.5, np.nan]), np.array([1.5, 2, 1, 1.5, np.nan])
    lower, weights = np.array([0, -np.inf, 0.5, 0, 0]), np.array([1, 2, 0.5, 0, 1])
    b = np.array([1, 0.8, 1.2, 1, 1.5])
    beta, delta2 = rng.normal(1.3, 0.25, count), 6 / rng.gamma(5, size=count)
    theta, todo = np.empty((count, 5)), np.arange(count)
    while todo.size:
        theta[todo] = rng.normal(beta[todo, None], np.sqrt(delta2[todo, None]) * b)
        todo = todo[(theta[todo] < lower).any(axis=1) | (theta[todo] @ weights > 7)]
    likelihood = stats.norm.pdf(y[:4], theta[:, :4], se[:4]).prod(axis=1)
    draws, w = np.column_stack([beta, np.log(delta2), theta]), likelihood / likelihood.sum()
    mean = w @ draws
    sd = np.sqrt(w @ (draws - mean) ** 2)
    model = pyfh.FayHerriot.from_arrays(
        y, np.ones(5), se=se, effect_scale=b, prior=pyfh.InverseGamma(5, 6),
        beta_prior=pyfh.Normal(1.3, 0.25),
        constraints=pyfh.Constraints(lower=lower, max_total=7, weights=weights, restrict="prior"),
    )  # fmt: skip
    error = sd * np.sqrt(w @ w)
    assert_moments(stacked(model.sample(5000, seed=1, sweeps=sweeps)), mean, sd, error, error)
