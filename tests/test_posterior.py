import numpy as np
import pytest

from pyfh.diagnostics._summaries import summaries
from pyfh.posterior import describe, frame


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 40, 41, 1000])
@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 1e-16])
def test_describe_gives_numpys_quantiles(count, level):
    rng = np.random.default_rng(count)
    draws = np.dstack([rng.standard_cauchy((1, count)), rng.integers(3, size=(1, count))])
    low, median, high = np.quantile(draws[0], [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    for bounds in (None, np.array([[-np.inf] * 2, [np.inf] * 2])):
        found = describe(draws, level, bounds)
        expected = {"ci_low": low, "median": median, "ci_high": high, "mean": draws[0].mean(axis=0)}
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-9)


KINDS = {
    "normal": lambda rng, shape: rng.normal(1e9, 1, shape),
    "rising": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
    "ties": lambda rng, shape: rng.poisson(2, shape).astype(float),
    "mostly zero": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.06),
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "every size": lambda rng, shape: 10 ** rng.uniform(-140, 140, shape),
    "last digits": lambda rng, shape: 1 + rng.integers(9, size=shape) * 2.0**-52,
    "subnormal": lambda rng, shape: rng.integers(999, size=shape) * 5e-324,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [2, 5, 12, 64, 65, 100, 257, 4000, 70_001])
def test_summaries_are_numpys_in_any_layout(kind, count):
    rng = np.random.default_rng(count)
    draws, shares = KINDS[kind](rng, (count, 35)), [0.5, 0, 1, 0.025, 0.975, *rng.random(4)]
    before, gaps = draws.copy(), draws - draws[0]
    found = summaries(draws, shares)
    np.testing.assert_array_equal(draws, before)
    places = np.array(shares)[:, None] * (count - 1)
    ranks = np.array([np.floor(places), np.ceil(places)], int)[..., 0]
    under, over = np.sort(draws, axis=0)[ranks]
    np.testing.assert_array_equal(found[2:], under + places % 1 * (over - under))
    error = np.abs(found[0] - (draws[0] + gaps.mean(axis=0)))
    assert (error <= 1e-12 * np.abs(gaps).max(axis=0) + np.spacing(np.abs(found[0]))).all()
    np.testing.assert_allclose(found[1], gaps.std(axis=0, ddof=1), rtol=1e-11)
    np.testing.assert_array_equal(summaries(np.asfortranarray(draws), shares), found)
    np.testing.assert_array_equal(summaries(draws[:, ::-2], shares), found[:, ::-2])


@pytest.mark.parametrize("count", [11, 101, 4001])
def test_summaries_of_draws_that_are_not_finite(count):
    draws = np.random.default_rng(count).normal(size=(count, 6))
    draws[3, 0], draws[-1, 1], draws[:2, 2] = np.nan, np.inf, (np.inf, -np.inf)
    draws[:, 4] = np.inf
    draws[: count // 3, 3] = np.inf
    found = summaries(draws, [0, 0.5, 1])
    assert np.isnan(found[:, 0]).all()
    assert np.isnan(found[1, :5]).all()
    np.testing.assert_array_equal(found[0, 1:5], [np.inf, np.nan, np.inf, np.inf])
    np.testing.assert_array_equal(found[2:, 1:], np.sort(draws, axis=0)[[0, count // 2, -1], 1:])
    np.testing.assert_array_equal(found[:, 5:], summaries(draws[:, 5:], [0, 0.5, 1]))


def test_frames_share_no_names():
    first = frame({"a": np.ones(1)}, ["x"])
    first.index.name = first.columns.name = "changed"
    second = frame({"a": np.ones(1)}, ["x"])
    assert (second.index.name, second.columns.name) == (None, None)
