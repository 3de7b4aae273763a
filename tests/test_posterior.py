import numpy as np
import pytest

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


def test_frames_share_no_names():
    first = frame({"a": np.ones(1)}, ["x"])
    first.index.name = first.columns.name = "changed"
    second = frame({"a": np.ones(1)}, ["x"])
    assert (second.index.name, second.columns.name) == (None, None)
