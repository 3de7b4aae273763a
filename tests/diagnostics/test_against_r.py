import numpy as np
import pytest
from scipy.signal import lfilter

from pyfh import diagnostics
from r_compare import bridge

pytestmark = pytest.mark.r


def autoregression(phi, chains, length, seed=0):
    noise = np.random.default_rng(seed).normal(size=(chains, length, 4))
    return lfilter([1], [1, -phi], noise, axis=1)


CASES = {
    "independent": autoregression(0, 4, 1000),
    "sticky": autoregression(0.9, 4, 1000),
    "past the direct lags": autoregression(0.998, 2, 3000),
    "antithetic": autoregression(-0.9, 4, 500),
    "alternating": autoregression(-0.9999, 2, 100),
    "odd length": autoregression(0.5, 3, 333),
    "even count of odd chains": autoregression(0.5, 4, 101),
    "quantile on a draw": autoregression(0.5, 1, 1001),
    "one chain": autoregression(0.5, 1, 400),
    "ties": np.round(autoregression(0.7, 4, 301)),
    "rejections": np.repeat(autoregression(0.3, 4, 100), 5, axis=1),
    "binary": (autoregression(0.5, 4, 200) > 1).astype(float),
    "heavy tails": np.exp(3 * autoregression(0.5, 4, 400)),
    "chains apart": autoregression(0.5, 4, 600) + np.arange(4)[:, None, None],
    "chains of unequal spread": autoregression(0, 2, 400) * np.array([1, 5])[:, None, None],
    **{f"{n} draws": autoregression(0.3, 2, n, seed=n) for n in (4, 5, 6, 7, 11, 12, 13, 25)},
}

IN_R = {
    "rhat": "posterior::rhat(x)",
    "ess_bulk": "posterior::ess_bulk(x)",
    "ess_tail": "posterior::ess_tail(x)",
    "mcse_mean": "posterior::mcse_mean(x)",
    "ess_spectral": "sum(apply(x, 2, coda::effectiveSize))",
    "geweke": "apply(x, 2, function(chain) coda::geweke.diag(chain)$z)",
}


def in_r(name, draws):
    FloatVector, r = bridge.start_r().FloatVector, bridge.start_r().r

    function = r(f"function(x, n) {{x <- matrix(x, n); suppressWarnings({IN_R[name]})}}")
    return np.array(function(FloatVector(draws.ravel()), draws.shape[1]))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", IN_R)
def test_equals_r(name, case):
    draws = CASES[case]
    expected = np.stack([in_r(name, draws[..., k]) for k in range(draws.shape[2])], axis=-1)
    found = getattr(diagnostics, name)(draws)
    np.testing.assert_allclose(found, expected.reshape(found.shape), rtol=1e-6, atol=1e-12)
