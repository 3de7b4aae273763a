import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm, rankdata

from pyfh import InputError, diagnostics
from pyfh.diagnostics import ess_bulk, ess_spectral, ess_tail, geweke, mcse_mean, rhat

POOLED = [rhat, ess_bulk, ess_tail, mcse_mean, ess_spectral, diagnostics.geweke_p]


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


@pytest.mark.parametrize("phi", [-0.3, 0, 0.8, 0.99])
def test_autoregression_has_its_known_effective_size(phi):
    x = lfilter([1], [1, -phi], noise(4, 100_000), axis=1)
    exact = x.size * (1 - phi) / (1 + phi)
    assert ess_bulk(x) == pytest.approx(exact, rel=0.15)
    assert ess_spectral(x) == pytest.approx(exact, rel=0.1)
    assert mcse_mean(x) == pytest.approx(1 / (1 - phi) / np.sqrt(x.size), rel=0.1)
    assert rhat(x) < 1.01


def test_disagreement_in_location_spread_or_time_is_seen():
    x = noise(4, 1000)
    assert rhat(x + np.array([[0], [0], [0], [1]])) > 1.05
    assert rhat(x * np.array([[1], [1], [1], [3]])) > 1.05
    drifting = x + np.linspace(0, 2, 1000)
    assert rhat(drifting) > 1.05
    assert (geweke(drifting) < -3).all()


def test_geweke_p_adjusts_the_most_extreme_chain():
    x = noise(3, 500, 20)
    expected = np.minimum(1, 3 * (2 * norm.sf(np.abs(geweke(x)))).min(axis=0))
    np.testing.assert_allclose(diagnostics.geweke_p(x), expected)


@pytest.mark.parametrize("function", POOLED)
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1e-9, 0), (1, 1e8)])
def test_units_do_not_matter(function, scale, shift):
    x = noise(3, 401, 5)
    unit = scale if function is mcse_mean else 1
    np.testing.assert_allclose(function(x * scale + shift) / unit, function(x), rtol=1e-5)


@pytest.mark.parametrize("function", POOLED)
def test_a_stuck_or_broken_quantity_is_nan_and_spoils_no_other(function):
    x = noise(4, 100, 5)
    x[:, :, 0] = 0.1
    x[2, :, 1] = 0.1
    x[1, 7, 2] = np.nan
    x[3, 99, 3] = np.inf
    np.testing.assert_array_equal(function(x), [*[np.nan] * 4, function(x[:, :, 4])])
    assert np.isfinite(function(x)[4])


@pytest.mark.parametrize("function", POOLED)
def test_shapes_and_types(function):
    x = noise(2, 3000, 5, 7)
    before = x.copy()
    result = function(x)
    assert result.shape == (5, 7)
    assert result[4, 6] == function(x[:, :, 4, 6])
    assert isinstance(function(x[0, :, 0, 0]), float)
    np.testing.assert_array_equal(x, before)
    counts = (10 * x).astype(np.int32)
    np.testing.assert_array_equal(function(counts), function(counts.astype(float)))
    assert function(x[:, :, :0]).shape == (0, 7)
    assert np.isnan(function(x[:, :2])).all()
    with pytest.raises(InputError, match="chain, draw"):
        function(["a", "b"])


@pytest.mark.parametrize("length", [5, 200, 201])
def test_rhat_ess_is_both(length):
    x = noise(4, length, 3)
    np.testing.assert_array_equal(diagnostics.rhat_ess(x), [rhat(x), ess_bulk(x)])


@pytest.mark.parametrize("outlier", [1e10, 1e30])
def test_draws_that_differ_only_in_their_last_digits_are_ranked_exactly(outlier):
    x = noise(2, 1000)
    x[0, 0] = outlier
    assert ess_bulk(x) == ess_bulk(rankdata(x).reshape(x.shape))


@pytest.mark.parametrize("length", [4, 50, 1000, 32_768, 32_770])
@pytest.mark.parametrize(
    "shape",
    [np.positive, np.round, np.sign, lambda x: np.exp(9 * x), lambda x: 2e-323 * np.round(1e9 * x)],
)
def test_rhat_is_that_of_scipys_ranks(length, shape):
    x = shape(noise(4, length) * [[1], [1], [1], [1.3]])
    x[:, 0], x[:, 1] = x.min(), x.max()

    def of_ranks(values):
        z = norm.ppf((rankdata(values) - 3 / 8) / (x.size + 1 / 4)).reshape(8, -1)
        with np.errstate(all="ignore"):
            ratio = z.mean(axis=1).var(ddof=1) / z.var(axis=1, ddof=1).mean()
        return np.sqrt(ratio + 1 - 2 / length)

    if np.ptp(distances := np.abs(x - np.median(x))):
        assert rhat(x) == pytest.approx(max(of_ranks(x), of_ranks(distances)), rel=1e-9)
    else:
        assert np.isnan(rhat(x))


def test_extra_memory_is_bounded():
    x = noise(4, 500, 2000)
    rhat(x[:, :, 0])
    tracemalloc.start()
    diagnostics.rhat_ess(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 5


def test_scipy_is_not_imported():
    code = "import sys, pyfh; pyfh.diagnostics.rhat(range(9)); exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
