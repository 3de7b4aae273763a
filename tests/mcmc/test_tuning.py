"""With no tuning argument, the draws are right or there is a warning."""

from math import exp

import numpy as np
import pytest
from scipy import stats

from pyfh import ConvergenceWarning, SamplingError, mcmc
from pyfh.diagnostics import ess_bulk
from pyfh.mcmc import _warmup
from tests.mcmc.targets import (
    assert_mean,
    assert_standard_normal,
    normal,
    rosenbrock_scores,
    two_modes,
)


@pytest.mark.parametrize("seed", range(8))
def test_badly_scaled_and_correlated_gaussians(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 9))
    units = 10.0 ** rng.uniform(-8, 8, size)
    mean = units * rng.normal(0, 30, size)
    whiten = stats.ortho_group.rvs(size, random_state=rng) * np.geomspace(1, 300, size)
    whiten /= units[:, None]
    result = mcmc.sample(lambda x: normal((x - mean) @ whiten), np.zeros(size), seed=10 + seed)
    assert_standard_normal((result.arrays["x"] - mean) @ whiten)


def test_a_long_run_has_rosenbrocks_moments():
    result = mcmc.sample(mcmc.rosenbrock, [0, 0], draws=100_000, seed=1)
    x, y = np.moveaxis(result.arrays["x"], 2, 0)
    assert_mean(x, 1, precision=0.01)
    assert_mean(y, 11, precision=0.05)
    assert_mean((x - 1) ** 2, 10, precision=0.05)
    assert_mean((x - 1) * (y - 11), 20, precision=0.3)
    assert_mean((y - 11) ** 2, 240.1, precision=3)


@pytest.mark.parametrize("seed", range(5))
def test_a_default_run_reaches_rosenbrocks_tails(seed):
    x = mcmc.sample(mcmc.rosenbrock, [0, 0], seed=seed).arrays["x"]
    assert_standard_normal(rosenbrock_scores(x))


@pytest.mark.parametrize("kernel", [None, mcmc.RandomWalk()])
def test_a_short_run_on_rosenbrock_warns(kernel):
    with pytest.warns(ConvergenceWarning, match="have not converged"):
        mcmc.sample(mcmc.rosenbrock, [0, 0], 500, seed=1, kernel=kernel, burn=200, thin=1)


def test_the_neck_of_a_funnel_is_reached():
    def funnel(x):
        v, a, b = x.tolist()
        return -v * v / 18 - (a * a + b * b) * exp(min(-v, 600)) / 2 - v

    x = mcmc.sample(funnel, np.zeros(3), seed=1).arrays["x"]
    assert_standard_normal(np.dstack([x[..., 0] / 3, x[..., 1] * np.exp(-x[..., 0] / 2)]))


def test_bounds_hold_and_the_density_is_never_called_beyond_them():
    def log_density(x):
        assert x[0] >= 0 and 2 <= x[1] <= 3
        return -x[0] - x[2] ** 2 / 2

    bounds = [(0, None), (2, 3), (-np.inf, np.inf)]
    x = mcmc.sample(log_density, [0, 3, 0], seed=1, bounds=bounds).arrays["x"]
    assert_mean(x, [1, 2.5, 0], precision=0.03)


@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_tuned_walk_accepts_10_to_40_percent(size):
    kernel = mcmc.RandomWalk()
    result = mcmc.sample(lambda x: normal(x / 1e4), np.zeros(size), seed=1, kernel=kernel)
    assert 0.1 < result.acceptance_rate < 0.4


def test_a_fitted_t_is_good_after_a_short_burn():
    precision = np.linalg.inv(0.9 ** np.abs(np.subtract.outer(range(6), range(6))))
    options = {"kernel": mcmc.Independence(), "burn": 1000, "thin": 1}
    result = mcmc.sample(lambda x: -x @ precision @ x / 2, np.ones(6), seed=1, **options)
    assert result.acceptance_rate > 0.55


def test_chains_from_one_start_are_scattered_wider_than_the_target(monkeypatch):
    scattered, disperse = [], _warmup.WarmUp._disperse

    def watched(self):
        disperse(self)
        scattered.extend(chain.states[0, :-1].copy() for chain in self.run.chains)

    monkeypatch.setattr(_warmup.WarmUp, "_disperse", watched)
    mcmc.sample(normal, [0, 0], draws=100, chains=20, seed=1)
    assert 2 < np.std(scattered) < 4


def test_chains_in_separate_modes_are_weighed_or_reported():
    starts = [[-10], [10], [-10], [-10]]
    x = mcmc.sample(two_modes, starts, seed=1).arrays["x"]
    assert_mean(1.0 * (x > 0), 0.7, precision=0.02)
    with pytest.warns(ConvergenceWarning, match="R-hat"):
        mcmc.sample(two_modes, starts, seed=1, kernel=mcmc.RandomWalk(), burn=500)


def test_a_thin_that_proves_too_small_is_doubled():
    calls = []

    def log_density(x):
        calls.append(None)
        return normal(x)

    result = mcmc.sample(log_density, 0, 999, seed=1, kernel=mcmc.RandomWalk(0.5), burn=0)
    assert result.info["thin"] > 1
    assert ess_bulk(result.arrays["x"]) > 400
    # 17 calls look for a valley between the start and the draws.
    assert len(calls) == 1 + 17 + 4 * (result.info["burn"] + 999 * result.info["thin"])


@pytest.mark.parametrize("start", [0, 1.5])
@pytest.mark.parametrize("kernel", [None, mcmc.RandomWalk(1), mcmc.Independence()])
def test_a_chain_that_never_moves_has_not_converged(kernel, start):
    def spike(x):
        return 0.0 if (x == start).all() else -np.inf

    with pytest.warns(ConvergenceWarning, match="too few distinct draws"):
        result = mcmc.sample(spike, [start, start], 200, seed=1, kernel=kernel, burn=2000)
    assert not result.converged


def test_one_stuck_chain_among_good_ones_is_reported():
    def log_density(x):
        return 1e6 if x[0] == 0.5 else normal(x)

    with pytest.warns(ConvergenceWarning):
        mcmc.sample(log_density, [[0], [1], [0.5], [-1]], seed=1, burn=1000, thin=3)


def test_a_density_with_no_integral_is_refused_or_reported():
    with pytest.raises(SamplingError, match="ran off to infinity in a"):
        mcmc.sample(lambda x: 0, 0, seed=1, names=["a"])
    with pytest.warns(ConvergenceWarning, match="not converged for b"):
        mcmc.sample(lambda x: -(x[0] ** 2), [0, 0], seed=1, names=["a", "b"], burn=2000)
