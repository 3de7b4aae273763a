"""The normals cut to bounds on which the general engine rests."""

import numpy as np
import pytest
from scipy import special, stats

from pyfh.sae.core._cells import Bounds


@pytest.mark.parametrize("width", [np.inf, 30, 1, 1e-2, 1e-6])
@pytest.mark.parametrize("sign", [1, -1])
def test_masses_and_moments(width, sign):
    a = np.array([-40, -9, -2, -0.5, 0, 0.3, 4, 45.0])
    a = np.maximum(a, -width / 2)
    low, high = np.sort(sign * np.array([a, a + width]), axis=0)
    mass, mean, variance = Bounds(3 + 2 * low, 3 + 2 * high).moments(
        np.full(8, 3.0), np.full(8, 2.0)
    )
    # By the midpoint rule, from the bound that is nearer the mode.
    reach = np.minimum(width, np.where(a > 0, 40 / (a + 4), 9 - a))
    x = a + reach * (np.arange(200_000)[:, None] + 0.5) / 200_000
    density = stats.norm.logpdf(x) - stats.norm.logpdf(np.maximum(a, 0))
    weights = np.exp(density)
    expected = np.log(2 * reach * weights.mean(axis=0)) + stats.norm.logpdf(np.maximum(a, 0))
    np.testing.assert_allclose(mass, expected, atol=1e-7)
    centre = np.average(x, axis=0, weights=weights)
    spread = np.average((x - centre) ** 2, axis=0, weights=weights)
    np.testing.assert_array_less(np.abs(sign * (mean - 3) / 2 - centre), 1e-3 * np.sqrt(spread))
    np.testing.assert_allclose(variance, 4 * spread, rtol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_bound_at_any_depth(sign):
    a = np.concatenate([np.linspace(-10, 10, 1199), np.geomspace(10, 1e3, 400), [-np.inf]])
    bounds = np.sort(sign * np.array([a, np.full(len(a), np.inf)]), axis=0)
    _, mean, variance = Bounds(*bounds).moments(np.zeros(len(a)), np.ones(len(a)))
    hazard = np.sqrt(2 / np.pi) / special.erfcx(a / np.sqrt(2))
    expected = 1 - hazard * (hazard - np.maximum(a, -50))
    np.testing.assert_array_less(np.abs(sign * mean - hazard), 1e-7 * np.sqrt(expected))
    np.testing.assert_allclose(variance, expected, rtol=1e-3)
    for row in np.arange(len(a)).reshape(-1, 8):
        found = Bounds(*bounds[:, row].copy()).log_mass(np.zeros(8), np.ones(8))
        assert found == pytest.approx(special.log_ndtr(-a[row]).sum(), rel=1e-14, abs=1e-9)
