"""Compiled densities, seeds, threads, continuation and what a result offers."""

import ctypes
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import LowLevelCallable
from scipy.optimize import rosen

from pyfh import InputError, mcmc
from pyfh.diagnostics import mcse_mean
from tests.mcmc.targets import assert_mean, normal

FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_double, ctypes.c_int, ctypes.POINTER(ctypes.c_double), ctypes.c_void_p
)
JITTER = mcmc.Proposal(lambda rng, x: x + rng.normal(size=len(x)), symmetric=True)


def test_a_numba_density_gets_its_user_data():
    numba = pytest.importorskip("numba")

    @numba.cfunc("f8(intc, CPointer(f8), voidptr)")
    def log_density(size, x, data):
        centre, total = numba.carray(data, size, np.float64), 0.0
        for i in range(size):
            total -= (x[i] - centre[i]) ** 2 / 2
        return total

    centre = np.array([3.0, -40.0])
    compiled = LowLevelCallable(log_density.ctypes, centre.ctypes.data_as(ctypes.c_void_p))
    assert_mean(mcmc.sample(compiled, [0, 0], seed=1).arrays["x"], centre, precision=0.03)


def test_compiled_chains_run_on_threads_without_the_gil():
    seen = set()

    def log_density(size, x, _):
        seen.add(threading.get_ident())
        return -(x[0] ** 2)

    options = {"kernel": mcmc.RandomWalk(2), "burn": 0, "thin": 5, "threads": 2}
    mcmc.sample(LowLevelCallable(FUNCTION(log_density)), 0, seed=1, **options)
    assert seen - {threading.get_ident()}

    # This function of Python's own ignores its arguments, and says whether the GIL is held.
    numba = pytest.importorskip("numba")
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    held = numba.cfunc("f8(intc, CPointer(f8), voidptr)")(
        lambda n, x, _: -(x[0] ** 2) - holds_gil()
    )
    result = mcmc.sample(LowLevelCallable(held.ctypes), 0, seed=1, **options)
    np.testing.assert_array_equal(result.log_density[:, -1], -(result.arrays["x"][:, -1, 0] ** 2))


@pytest.mark.parametrize("size", [2, 3, 7])
def test_the_compiled_rosenbrock_is_scipys(size):
    options = {"kernel": mcmc.RandomWalk(0.1), "burn": 0, "thin": 1, "warn": False}
    result = mcmc.sample(mcmc.rosenbrock, np.zeros(size), 50, 1, seed=1, **options)
    np.testing.assert_allclose(result.log_density[0], -rosen(result.arrays["x"][0].T) / 20)


@pytest.mark.parametrize("kernel", [None, mcmc.Tempering(temperatures=3), JITTER])
def test_the_seed_alone_decides_the_draws(kernel):
    def draws(seed, threads):
        options = {"kernel": kernel, "burn": 1000, "thin": 3, "threads": threads, "warn": False}
        return mcmc.sample(mcmc.rosenbrock, [0, 0], seed=seed, **options).arrays["x"]

    first = draws(1, 1)
    np.testing.assert_array_equal(first, draws(1, 3))
    assert not np.array_equal(first, draws(2, 1))
    assert not np.array_equal(first[0], first[1])


def test_an_unseeded_run_can_be_repeated():
    first = mcmc.sample(normal, 0, warn=False)
    again = mcmc.sample(normal, 0, seed=first.info["seed"], warn=False)
    np.testing.assert_array_equal(first.arrays["x"], again.arrays["x"])


@pytest.mark.parametrize("burn", [0, 1, 7, 60, 1234, 20_011])
@pytest.mark.parametrize("kernel", [mcmc.RandomWalk(), mcmc.Independence(), mcmc.RandomWalk(1)])
def test_a_chain_runs_burn_plus_draws_times_thin(burn, kernel):
    calls = []

    def log_density(x):
        calls.append(None)
        return normal(x)

    mcmc.sample(log_density, [0, 0], 11, 2, seed=1, kernel=kernel, burn=burn, thin=3, warn=False)
    assert len(calls) == 1 + 2 * (burn + 33)


@pytest.mark.parametrize("kernel", [None, mcmc.Tempering(temperatures=3), JITTER])
def test_a_continued_run_is_the_longer_run(kernel):
    options = {"kernel": kernel, "burn": 501, "thin": 5, "seed": 1, "warn": False}
    short, long = (mcmc.sample(normal, [0, 0], draws, **options) for draws in (333, 1000))
    for _ in range(2):
        continued = short.extend(667)
        np.testing.assert_array_equal(continued.arrays["x"], long.arrays["x"])
        assert continued.acceptance.equals(long.acceptance)
        assert continued.info == long.info
    assert short.arrays["x"].shape == (4, 333, 2)


def test_memory_does_not_grow_with_the_iterations():
    def peak(burn, thin):
        options = {"kernel": mcmc.RandomWalk(), "burn": burn, "thin": thin, "warn": False}
        tracemalloc.start()
        mcmc.sample(mcmc.rosenbrock, [0, 0], seed=1, **options)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(5000, 1)
    assert peak(1_000_000, 1000) < 2 * peak(5000, 1)


def test_a_density_may_keep_or_overwrite_its_argument():
    kept = []

    def untidy(x):
        value = normal(x)
        if len(kept) < 50:
            kept.append((x[:], value))
        else:
            x[:] = np.nan
        return value

    tidy, result = (mcmc.sample(f, [1, 2], seed=1) for f in (normal, untidy))
    np.testing.assert_array_equal(result.arrays["x"], tidy.arrays["x"])
    assert all(normal(x) == value for x, value in kept)


def test_names_reach_the_summary_the_draws_and_the_plots():
    result = mcmc.sample(normal, [0, 0], seed=1, names=["slope", "$cost"])
    assert result.summary().index.tolist() == ["slope", "$cost"]
    assert result.draws["x"].dims == ("chain", "draw", "dimension")
    assert result.draws["x"].sel(dimension="slope").shape == (4, 1000)
    assert "accepted" in repr(result)
    assert len(result.plot_pairs().axes) == 3
    plt.close("all")


def test_a_pickled_result_keeps_its_draws_but_cannot_go_on():
    result = mcmc.sample(lambda x: normal(x), 0, seed=1)
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    assert copy.acceptance.equals(result.acceptance)
    with pytest.raises(InputError, match="lost its density"):
        copy.extend(10)


def test_the_draws_needed_give_the_precision():
    result = mcmc.sample(normal, [0, 0], seed=1)
    assert result.draws_needed(mcse=0.1) == 0
    more = result.draws_needed(mcse=0.005)
    assert mcse_mean(result.extend(more).arrays["x"]).max() == pytest.approx(0.005, rel=0.15)
    assert result.draws_needed(relative=0.005) == pytest.approx(more, rel=0.1)


def test_the_suggested_burn_covers_the_transient():
    options = {"kernel": mcmc.RandomWalk(1), "thin": 2, "seed": 1, "warn": False}
    result = mcmc.sample(normal, 200, 2000, burn=0, **options)
    arrival = 2 * (result.arrays["x"][..., 0] > 5).sum(axis=1).max()
    assert 0.9 * arrival < result.suggested_burn() < 2 * arrival
    assert mcmc.sample(normal, 200, 2000, burn=1000, **options).suggested_burn() == 1000
