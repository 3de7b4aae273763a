"""The t mixture and the independence scan that the whole project shares."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from pyfh.mcmc.mixture import Mixture, independence_scan
from tests.mcmc.targets import assert_standard_normal

MEANS = np.array([[-4.0, 0], [3, 2]])
SCALES = np.array([[[1, 0.6], [0.6, 2]], [[0.3, -0.2], [-0.2, 0.5]]])


def two_components(df):
    first, second = (Mixture.around(m, s, df) for m, s in zip(MEANS, SCALES, strict=True))
    return first.joined(second, 0.3)


def test_draws_and_their_density_are_scipys():
    points, log_q = two_components(7).draw(40_000, np.random.default_rng(1))
    parts = [stats.multivariate_t(m, s, 7) for m, s in zip(MEANS, SCALES, strict=True)]
    exact = np.log(0.7 * parts[0].pdf(points) + 0.3 * parts[1].pdf(points))
    assert log_q == pytest.approx(exact)
    assert two_components(7).log_density(np.asfortranarray(points)) == pytest.approx(exact)

    line = np.array([1, -2])
    margins = [stats.t(7, part.loc @ line, np.sqrt(line @ part.shape @ line)) for part in parts]
    uniform = 0.7 * margins[0].cdf(points @ line) + 0.3 * margins[1].cdf(points @ line)
    assert stats.kstest(uniform, "uniform").pvalue > 0.01


@pytest.mark.parametrize("df", [7, np.inf])
def test_a_fit_to_importance_weighted_points_finds_the_mixture(df):
    rng = np.random.default_rng(2)
    points, log_q = Mixture.around(np.zeros(2), 9 * np.eye(2), 4).draw(60_000, rng)
    weights = np.exp(two_components(df).log_density(points) - log_q)
    exact, log_p = two_components(df).draw(10_000, rng)
    divergence = np.mean(log_p - Mixture.fit(points, weights, df, 4).log_density(exact))
    assert divergence < 0.02

    fitted = Mixture.fit(points, weights, df, 2)
    for _ in range(40):
        fitted, _ = fitted.em_step(points, weights)
    order = fitted.means[:, 0].argsort()
    assert fitted.weights[order] == pytest.approx([0.7, 0.3], abs=0.02)
    assert fitted.means[order] == pytest.approx(MEANS, abs=0.05)
    assert (fitted.roots.mT @ fitted.roots)[order] == pytest.approx(SCALES, rel=0.1)


def test_points_in_a_plane_still_give_a_density():
    points = np.random.default_rng(1).normal(size=(50, 1)) * [1, 2, 0]
    assert np.isfinite(Mixture.fit(points, np.ones(50), 5, 3).log_density(points)).all()


def test_the_scan_turns_lopsided_proposals_into_the_target():
    rng = np.random.default_rng(3)
    points, log_q = Mixture.around(np.ones(1), np.eye(1), 3).draw(40_000, rng)
    held = independence_scan(-(points[:, 0] ** 2) / 2 - log_q, rng.random(len(points)))
    assert_standard_normal(points[held].reshape(4, -1, 1))


def test_the_scan_stays_at_its_start_until_a_proposal_is_accepted():
    log_weights = np.array([np.nan, -np.inf, -1, -0.5, -9, 2])
    halves = np.full(6, 0.5)
    assert independence_scan(log_weights, halves, 0).tolist() == [-1, -1, -1, 3, 3, 5]
    assert independence_scan(log_weights, halves).tolist() == [-1, -1, 2, 3, 3, 5]


def test_the_mixture_is_imported_without_the_samplers():
    code = "import sys, pyfh.mcmc.mixture; print({'pandas', 'pyfh.mcmc.kernels'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
