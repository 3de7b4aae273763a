"""The compiled loops of the grid over δ², against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from pyfh.sae.engines._grid import died_away, interpolated, relevant, sharpest


@pytest.mark.parametrize("seed", range(30))
def test_the_grids_loops(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 6, (1 + seed % 3, 7 + 5 * seed)).cumsum(axis=1).round(seed % 2)
    drops = values[:, 1:-1] - values[:, :-2], values[:, 1:-1] - values[:, 2:]
    reach = values - values.max(axis=1, keepdims=True)
    for depth in (1, 20):
        assert died_away(values, depth) == (reach[:, [0, -1]] < -depth).all()
    row = reach[0].copy()
    assert sharpest(row) == pytest.approx((np.abs(np.diff(row, 2)) * np.exp(row[1:-1])).max())
    reach[:, 1:-1] += np.where(np.minimum(*drops) >= 0, np.maximum(*drops), 0)
    assert relevant(values, 9) == tuple(np.flatnonzero((reach > -9).any(axis=0))[[0, -1]])

    weights = rng.dirichlet(np.ones(6), 5).T.copy()
    fine = (sliding_window_view(row, 6) @ weights).ravel()
    floor = np.median(fine)
    first, last = np.flatnonzero(fine > floor + 1e-9)[[0, -1]]
    found, skipped = interpolated(row, weights, floor + 1e-9, floor - 2)
    assert skipped == first
    assert_allclose(found, np.maximum(fine[first : last + 1], floor - 2))


def test_the_grid_takes_no_nan_for_an_answer():
    row = np.array([-50, -1, np.nan, 0, -50])
    assert np.isnan(sharpest(row))
    assert not died_away(row[None], 1)
    with pytest.raises(ValueError, match="No integrand"):
        relevant(row[None], 9)
