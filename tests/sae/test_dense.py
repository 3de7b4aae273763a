"""The compiled steps of standardising, of vetting and of the grid, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from pyfh.sae.core._dense import axes, centred_ranks, residuals
from pyfh.sae.core._scaled import median, orthonormal_basis, orthonormaliser, rough_fit, turned
from pyfh.sae.engines._grid import died_away, interpolated, relevant, sharpest

# The last two are left to LAPACK.
SHAPES = [(1, 1), (3, 3), (20, 1), (20, 3), (40, 11), (700, 3), (60, 20)]
KINDS = {
    "plain": lambda x, rng: x,
    "heavy rows": lambda x, rng: x * 10.0 ** rng.choice([0, 0, 0, 12], (len(x), 1)),
    "unlike columns": lambda x, rng: x * 10.0 ** rng.uniform(-4, 4, x.shape[1]),
    "repeated column": lambda x, rng: np.column_stack([x[:, 1:], x[:, -1]]),
    "zero column": lambda x, rng: x * (np.arange(x.shape[1]) > 0),
    "dummies": lambda x, rng: np.eye(x.shape[1])[np.arange(len(x)) % x.shape[1]],
}


def matrix(shape, kind):
    rng = np.random.default_rng(shape)
    return KINDS[kind](rng.normal(size=shape), rng)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [*SHAPES, (2, 4), (5, 40)])
def test_axes_are_a_singular_value_decomposition(shape, kind):
    x = matrix(shape, kind)
    singular, vectors = axes(x)
    expected = np.linalg.svd(x, compute_uv=False)
    padded = np.append(expected, np.zeros(len(singular) - len(expected)))
    assert_allclose(singular, padded, rtol=2e-9, atol=1e-14 * expected[0])
    assert_allclose(vectors.T @ vectors, np.eye(shape[1]), atol=1e-13)
    columns = x @ vectors
    assert_allclose(columns.T @ columns, np.diag(singular**2), atol=1e-13 * expected[0] ** 2)


@pytest.mark.parametrize("kind", ["plain", "dummies"])
def test_rounding_does_not_turn_the_axes(kind):
    x = matrix((21, 3), kind)
    for factor in np.random.default_rng(1).uniform(0.1, 10, 20):
        noise = 1 + 2e-16 * np.random.default_rng(int(1000 * factor)).normal(size=x.shape)
        assert_allclose(axes(x * factor * noise)[1], axes(x)[1], atol=1e-12)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "heavy rows"])
@pytest.mark.parametrize("shape", SHAPES)
def test_residuals_are_those_of_lstsq(shape, kind):
    x, y = matrix(shape, kind), np.random.default_rng(1).normal(size=(shape[0], 2))
    assert_allclose(residuals(x, y), y - x @ np.linalg.lstsq(x, y)[0], atol=1e-7)


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_ranks_and_medians(count):
    rng = np.random.default_rng(count)
    columns = [rng.standard_cauchy(count), rng.poisson(1, count), np.ones(count)]
    table = np.column_stack([*columns, rng.choice([0, np.inf], count)])
    expected = 2 * rankdata(table, axis=0) - count - 1
    assert_array_equal(centred_ranks(table.astype(np.float32)), expected)
    assert_array_equal([median(column) for column in table.T], np.median(table, axis=0))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", SHAPES[2:])
def test_the_steps_of_standardising(shape, intercept):
    rng, (n, p) = np.random.default_rng(shape), shape
    X, b, sampled = rng.normal(size=shape), rng.uniform(1, 3, n), np.arange(n) % 7 > 0
    if intercept:
        X += 1e5
        X[:, -1] = 2
    Q, basis, _, _ = orthonormal_basis(X, b, sampled)
    assert_allclose(Q[sampled].T @ Q[sampled], np.eye(p), atol=1e-12)
    assert_allclose(X / b[:, None] @ basis, Q, atol=1e-9)

    y, variance = np.where(sampled, rng.normal(size=n), np.nan), rng.exponential(size=sampled.sum())
    variance[:2] = 0
    typical = np.median(variance[2:])
    root = (1 + variance / typical) ** -0.5
    best = np.linalg.lstsq(Q[sampled] * root[:, None], y[sampled] * root)[0]
    for given, expected in [(None, best), (np.ones(p), np.ones(p))]:
        rough, fitted, scale = rough_fit(Q, y, variance, sampled, given)
        assert_allclose(rough, expected, atol=1e-12)
        assert_allclose(fitted, Q @ expected, atol=1e-12)
        assert scale**2 == pytest.approx(typical + np.nanmedian((y - fitted) ** 2), rel=1e-12)

    variance[:2], active = 1e-4, np.arange(n) > 0
    Z = Q @ turned(orthonormaliser(Q, active), Q, variance, sampled)
    assert_allclose(Z[active].T @ Z[active], np.eye(p), atol=1e-12)
    precision = Z[sampled].T / variance @ Z[sampled]
    assert_allclose(precision, np.diag(np.diag(precision)), atol=1e-9)


def test_a_covariate_that_is_constant_where_sampled_is_singular():
    X = np.column_stack([np.ones(9), np.arange(9), [0.1] * 8 + [5]])
    *_, singular, vectors = orthonormal_basis(X, np.arange(1.0, 10), np.arange(9) < 8)
    assert singular[-1] == 0
    assert_array_equal(np.abs(vectors[:, -1]), [0, 0, 1])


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
