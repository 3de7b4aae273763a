"""The loops that work a block at a time, on tables that end at awkward places in a block."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pyfh
from tests.sae.common import assert_moments, stacked

SHAPES = [(3, 1), (7, 2), (16, 4), (21, 5), (131, 3), (260, 4), (140, 9)]


def table(n, p, **options):
    rng = np.random.default_rng(n)
    X, se = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))]), rng.uniform(0.3, 1.2, n)
    y = rng.normal(X.sum(axis=1), np.hypot(1, se))
    return pyfh.FayHerriot.from_arrays(y, X, se=se, prior=pyfh.InverseGamma(6, 5), **options)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_every_area_gets_a_normal_of_its_own(n, p, method):
    model = table(n, p)
    fit, expected = model.sample(5001, seed=1, method=method, thin=2), model.integrate()
    summary, estimates = expected.summary(), expected.estimates()
    moments = np.append(summary["mean"], estimates.estimate), np.append(summary.sd, estimates.sd)
    assert_moments(stacked(fit, np.array), *moments)

    areas, delta2 = model.areas, fit.arrays["delta2"][..., None]
    mean, share = fit.arrays["beta"] @ areas.X.T, delta2 / (delta2 + areas.se**2)
    z = (
        (fit.arrays["theta"] - mean - share * (areas.y - mean)) / np.sqrt(share) / areas.se
    ).ravel()
    assert stats.kstest(z, "norm").pvalue > 1e-4
    # The generator finishes the tails of each block of 128 apart from the rest.
    for block in np.split(np.abs(z).reshape(-1, n), range(128, n, 128), axis=1):
        assert (
            stats.binomtest((block > 4.3).sum(), block.size, 2 * stats.norm.sf(4.3)).pvalue > 1e-4
        )
    # A normal that served twice would be correlated with one a little later.
    lagged = np.fft.irfft(np.abs(np.fft.rfft(z, 2 * len(z))) ** 2)[1:1000] / np.sqrt(len(z))
    assert np.abs(lagged).max() < 5


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["total", "max_total"]))
def test_a_region_is_entered_and_paired(seed, kind):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(12, 60))
    by, weights = (
        rng.integers(0, rng.integers(1, 5), n),
        rng.choice([0, 1, 2.5], n, p=[0.1, 0.6, 0.3]),
    )
    inside = rng.normal(0, 3, n)
    lower, upper = inside + rng.choice([0.1, 2, np.inf], (2, n)) * [[-1], [1]]
    totals = {kind: np.bincount(by, weights * inside)[by]}
    given = pyfh.Constraints(lower=lower, upper=upper, weights=weights, by=by, **totals)
    spec = table(n, 2, constraints=given).spec
    limits = spec.limits
    spread, theta = limits.spread(spec.scaled), rng.normal(0, 5, len(limits.total))

    theta = limits.entered(theta, spread)
    assert (theta >= limits.lower - 1e-9).all()
    assert (theta <= limits.upper + 1e-9).all()
    np.testing.assert_allclose(limits.sums(limits.weight * theta), limits.amounts, atol=1e-9)

    counts = np.bincount(limits.total[limits.total >= 0])
    for first, second in limits.matchings(spread, rng):
        real = first != second
        assert len({*first[real], *second[real]}) == 2 * real.sum() == 2 * (counts // 2).sum()
        assert (limits.total[first[real]] == limits.total[second[real]]).all()
