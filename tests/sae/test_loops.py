"""The loops that work a block at a time, on tables that end at awkward places in a block."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pyfh
from pyfh._random import Stream
from pyfh.sae.engines._exact import Run
from pyfh.sae.engines.exact import exact
from pyfh.sae.region._limits import enter
from tests.sae.common import assert_moments, stacked

SHAPES = [(3, 1), (7, 2), (16, 4), (21, 5), (131, 3), (260, 4), (140, 9)]


def table(n, p, **options):
    rng = np.random.default_rng(n)
    X, se = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))]), rng.uniform(0.3, 1.2, n)
    y = rng.normal(X.sum(axis=1), np.hypot(1, se))
    return pyfh.FayHerriot.from_arrays(y, X, se=se, prior=pyfh.InverseGamma(6, 5), **options)


def stream(seed=1):
    return Stream(np.random.SeedSequence(seed))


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


@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_exact_draws_keep_to_their_rows_however_they_are_asked_for(n, p):
    sampler, found = exact(table(n, p).spec), []
    for pieces in ([65], [1, 30, 2, 32]):
        theta, rows = np.full((70, n), np.nan), np.full((70, 1 + p), np.nan)
        run = Run(sampler, stream(), theta[:65], rows[:65])
        for count in pieces:
            run.advance(count)
        found.append(np.hstack([theta, rows]))
    np.testing.assert_array_equal(*found)
    assert np.isfinite(found[0][:65]).all()
    assert np.isnan(found[0][65:]).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["total", "max_total"]))
def test_a_region_is_entered_paired_and_laid_out(seed, kind):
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

    enter(limits, theta, spread)
    assert (theta >= limits.lower - 1e-9).all()
    assert (theta <= limits.upper + 1e-9).all()
    np.testing.assert_allclose(limits.sums(limits.weight * theta), limits.amounts, atol=1e-9)

    counts = np.bincount(limits.total[limits.total >= 0])
    for first, second in limits.matchings(spread, stream(seed)):
        real = first != second
        assert len({*first[real], *second[real]}) == 2 * real.sum() == 2 * (counts // 2).sum()
        assert (limits.total[first[real]] == limits.total[second[real]]).all()

    layout, areas = limits.layout(), np.full(limits.layout().starts[-1], -1)
    for source, target, size in layout.runs:
        areas[target : target + size] = np.arange(source, source + size)
    for total, part in enumerate(np.split(areas, layout.starts[1:-1])):
        assert len(part) % 8 == 0
        assert part[part >= 0].tolist() == np.flatnonzero(limits.total[:n] == total).tolist()
        assert layout.runs[layout.run_ends[total] - 1, 1] < layout.starts[total + 1]
    np.testing.assert_array_equal(layout.weight, np.where(areas < 0, 0, limits.weight[areas]))
    np.testing.assert_array_equal(layout.lower, np.where(areas < 0, -np.inf, limits.lower[areas]))
