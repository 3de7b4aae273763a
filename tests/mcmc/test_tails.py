"""The default finds the probability in funnels, filaments and heavy tails, or says it has not."""

import pickle
from math import exp, log1p

import numpy as np
import pytest
from scipy import stats

from pyfh import ConvergenceWarning, mcmc
from pyfh.mcmc._proposals import Local
from pyfh.mcmc._run import Stretch
from pyfh.mcmc._target import bounded_density
from pyfh.mcmc.mixture import Mixture
from pyfh.mcmc.tails import mapping
from pyfh.mcmc.tails.probing import Probe
from pyfh.mcmc.tails.sticking import Sticking
from tests.mcmc.targets import assert_mean, assert_standard_normal, normal


class LocalMoves(mcmc.Kernel):
    """Local moves alone, within components that are unlike each other and the target."""

    def __init__(self, count, stretching):
        rng = np.random.default_rng(1)
        roots = (np.eye(2) + rng.normal(0, 0.3, (count, 2, 2))) * np.c_[[1, 0.3, 2]][:count, None]
        self.mixture = Mixture.of(np.ones(count) / count, rng.normal(size=(count, 2)), roots, 5)
        self.stretching = stretching

    def _bind(self, site):
        local = Local(self.mixture.compiled(site.plan.chains), 3)
        local.stretching = self.stretching
        return site.metropolis("Local", local, tuned=False)


@pytest.mark.parametrize(("count", "stretching"), [(1, 0.7), (3, 0), (3, 0.7)])
def test_local_moves_keep_the_target(count, stretching):
    kernel = LocalMoves(count, stretching)
    result = mcmc.sample(normal, [0, 0], 2000, seed=1, kernel=kernel, burn=200, thin=20)
    assert_standard_normal(result.arrays["x"])


def test_a_probe_crowds_the_tails_and_weighs_them_back():
    exact = np.random.default_rng(1).normal(size=(4, 1000, 2))
    raised = Probe.of(exact).raised(bounded_density(normal, None, ["a", "b"]))
    grid = np.dstack(np.meshgrid(*[np.linspace(-6, 6, 241)] * 2)).reshape(-1, 2)
    mass = np.exp(raised.evaluate(grid))
    chosen = np.random.default_rng(2).choice(len(grid), 4000, p=mass / mass.sum())
    probe = Probe.of(grid[chosen], raised.lifts(grid[chosen]))
    far = probe.points[:, 0] > 3.025
    assert far.mean() > 20 * stats.norm.sf(3.025)
    assert probe.weights @ far == pytest.approx(stats.norm.sf(3.025), rel=0.25)

    assert not probe.missed_by(exact).any()
    cut = exact.clip([-9, -2.225], 9)
    assert probe.missed_by(cut) == pytest.approx([0, stats.norm.sf(2.225)], rel=0.25)


def test_the_tail_ess_counts_visits_to_a_tail_and_not_draws():
    proposal = Mixture.single(np.zeros(1), np.full((1, 1), 0.5), np.inf).compiled()
    x = np.random.default_rng(1).normal(size=(4, 1000, 1))
    assert Sticking(proposal, x, -(x[..., 0] ** 2) / 2).tail_ess > 2500
    x[0, 100:130] = 3
    assert Sticking(proposal, x, -(x[..., 0] ** 2) / 2).tail_ess < 400


@pytest.mark.parametrize("seed", range(4))
def test_a_dependent_cauchy_has_its_tails(seed):
    def log_density(x):
        a, b = x.tolist()
        return -1.5 * log1p(a * a + (b - 0.9 * a) ** 2 / 0.19)

    x = mcmc.sample(log_density, [0, 0], seed=seed).arrays["x"]
    u, v = x[..., 0], (x[..., 1] - 0.9 * x[..., 0]) / 0.19**0.5
    uniform = np.dstack([(1 + u * u + v * v) ** -0.5, np.arctan2(u, v) / (2 * np.pi) + 0.5])
    assert_standard_normal(stats.norm.ppf(uniform))
    assert_mean(1.0 * (np.abs(x) > stats.cauchy.isf(0.01)), 0.02, precision=0.005)


@pytest.mark.parametrize(("size", "seed", "cut"), [(5, 0, 19.2), (5, 1, 19.2), (8, 2, 4.39)])
def test_rosenbrocks_filament_is_found(size, seed, cut):
    """The cut is the last coordinate's 97.5% quantile, from r_compare.tails."""
    x = mcmc.sample(mcmc.rosenbrock, np.zeros(size), seed=seed).arrays["x"]
    assert_mean(1.0 * (x[..., -1] > cut), 0.025, precision=0.005)


@pytest.mark.parametrize("seed", range(4))
def test_a_filament_that_is_not_mapped_is_reported(seed, monkeypatch):
    monkeypatch.setattr(mapping, "MOST_MAPPED", 0)
    with pytest.warns(ConvergenceWarning, match="a tail of"):
        result = mcmc.sample(mcmc.rosenbrock, np.zeros(5), seed=seed, burn=2000, thin=30)
    assert not result.converged
    assert not pickle.loads(pickle.dumps(result)).converged


@pytest.mark.parametrize("seed", range(3))
def test_a_filament_in_too_many_dimensions_to_map_is_reported_without_a_longer_run(
    seed, monkeypatch
):
    monkeypatch.setattr(Stretch, "joined", lambda *_: pytest.fail("the run was lengthened"))
    with pytest.warns(ConvergenceWarning, match="has not mapped"):
        result = mcmc.sample(mcmc.rosenbrock, np.zeros(21), seed=seed)
    assert not result.converged


@pytest.mark.parametrize("size", [30, 100])
def test_one_remote_draw_shows_an_unmapped_tail_though_the_tail_ess_is_high(size):
    proposal = Mixture.single(np.zeros(size), np.eye(size), 5).compiled()
    x = np.random.default_rng(1).normal(size=(4, 1000, size))
    log_p = -np.square(x).sum(axis=2) / 2
    assert not Sticking(proposal, x, log_p).unmapped
    log_p[0, 0] += 20
    sticking = Sticking(proposal, x, log_p)
    assert sticking.tail_ess > sticking.needed_ess
    assert sticking.unmapped


def test_a_tail_that_only_the_draws_find_is_mapped_and_they_are_drawn_again(monkeypatch):
    monkeypatch.setattr(mapping.Mapper, "after_window", lambda *_: False)
    result = mcmc.sample(mcmc.rosenbrock, np.zeros(5), 1500, seed=1)
    assert result.arrays["x"].shape == (4, 1500, 5)
    assert_mean(1.0 * (result.arrays["x"][..., -1] > 19.2), 0.025, precision=0.005)


@pytest.mark.parametrize("size", [1, 4, 12])
def test_a_normal_density_is_not_probed(size):
    calls = []

    def log_density(x):
        calls.append(None)
        return normal(x)

    info = mcmc.sample(log_density, np.ones(size), 1200, seed=size).info
    # The look for valleys and the climb take a few calls, and a probe would take thousands.
    assert 0 < len(calls) - 4 * (info["burn"] + 1200 * info["thin"]) < 200


def hierarchy(groups, spread):
    """θ, μ and log τ, centred, for estimates with a standard error of 1 and an sd of `spread`."""
    y = stats.norm.ppf((np.arange(groups) + 0.5) / groups)
    y *= spread / y.std()

    def log_density(x):
        theta, mu, log_tau = x[:-2], x[-2], x[-1]
        own, misfit = (theta - mu) * exp(-log_tau), y - theta
        prior = log_tau - mu**2 / 50 - log1p(exp(2 * log_tau) / 25)
        return prior - groups * log_tau - (own @ own + misfit @ misfit) / 2

    return log_density, np.zeros(groups + 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_neck_that_the_draws_never_entered_is_reported(seed):
    with pytest.warns(ConvergenceWarning, match="has not mapped"):
        mcmc.sample(*hierarchy(20, 1.6), seed=seed, bounds=(-30, 30))


def test_a_hierarchy_whose_neck_holds_nothing_converges():
    assert mcmc.sample(*hierarchy(20, 2.5), seed=1, bounds=(-30, 30)).converged
