from math import cos, exp, pi

import numpy as np
import pytest

from pyfh import ConvergenceWarning, InputError, mcmc
from tests.mcmc.targets import normal


def rastrigin(x):
    return -sum(v * v + 10 - 10 * cos(2 * pi * v) for v in x.tolist())


@pytest.mark.parametrize("size", [2, 10])
def test_rosenbrocks_valley_is_followed_to_its_end(size):
    found = mcmc.anneal(mcmc.rosenbrock, np.full(size, -3), seed=1)
    np.testing.assert_allclose(found.best, 1, atol=0.01)
    assert found.log_density > -1e-6


@pytest.mark.parametrize("seed", range(3))
def test_the_best_of_a_thousand_peaks_is_found(seed):
    found = mcmc.anneal(rastrigin, [4, 4, 4], bounds=(-5.12, 5.12), seed=seed)
    np.testing.assert_allclose(found.best, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("log_density", "bounds", "best"),
    [
        (lambda x: exp(-((x[0] - 3) ** 2)), None, 3),
        (lambda x: -(((x[0] - 1e9) / 1e3) ** 2), None, 1e9),
        (lambda x: -abs(x[0] * 1e6 - 1), None, 1e-6),
        (lambda x: -1e-9 * (x[0] - 2) ** 2, None, 2),
        (lambda x: x[0], (None, 7), 7),
    ],
)
def test_plateaus_units_and_edges(log_density, bounds, best):
    assert mcmc.anneal(log_density, 0, bounds=bounds, seed=1).best[0] == pytest.approx(best, 1e-4)


def test_the_ensemble_spans_the_near_best_region():
    found = mcmc.anneal(normal, [5, 5], within=2, ensemble=300, seed=1, names=["a", "b"])
    values = found.ensemble_log_density
    assert len(np.unique(found.ensemble, axis=0)) == 300
    np.testing.assert_array_equal(values, [normal(x) for x in found.ensemble])
    assert values[0] == found.log_density and (np.diff(values) <= 0).all()
    assert -2.0001 < values[-1] < -1.9
    assert (found.summary().loc[["a", "b"], ["low", "high"]].abs() > 1.5).all(axis=None)


def test_the_seed_alone_decides_the_result():
    one, two = (mcmc.anneal(mcmc.rosenbrock, [0, 0], seed=1, threads=n) for n in (1, 2))
    np.testing.assert_array_equal(one.ensemble, two.ensemble)


def test_a_search_that_is_still_climbing_warns():
    with pytest.warns(ConvergenceWarning, match="still rising"):
        mcmc.anneal(lambda x: x[0], 0, seed=1)


@pytest.mark.parametrize("options", [{"temperatures": (1, 2)}, {"within": 0}, {"steps": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        mcmc.anneal(normal, 0, **options)
