from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import pyfh
from pyfh import FayHerriot, InputError
from pyfh.sae.comparison import leave_one_out
from tests.reference import generative as world
from tests.sae.test_parts import build, simulate

ILLINOIS = pyfh.datasets.illinois()
FEW = ILLINOIS[:14].assign(district=list("AAAABBBCCCDDDE"))


def model(data=FEW, formula="acres ~ corn", **options):
    return FayHerriot(formula, data, se="se", area="county", **options)


def refitted(data, i, **options):
    """The density of area i's estimate under a model that has never seen it."""
    blind = (
        model(data.assign(acres=data.acres.mask(data.index == i)), **options).integrate().quadrature
    )
    ((_, means, sds),) = blind.conditionals()
    full = model(data, **options).areas
    variance = sds[i] ** 2 + full.se[i] ** 2
    terms = -0.5 * (np.log(2 * np.pi * variance) + (full.y[i] - means[i]) ** 2 / variance)
    return logsumexp(terms, b=blind.marginal.weights())


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ({}, {}),
        ({}, {"prior": "flat_variance", "effect_scale": "lower"}),
        ({}, {"prior": pyfh.InverseGamma(2, 50), "beta_prior": pyfh.Normal([100, 0], sd=[5, 3])}),
        ({}, {"prior": pyfh.HalfCauchy(0.1), "transform": "log"}),
        ({"se": FEW.se.mask(FEW.index < 4, 0)}, {"zero_se": "exact"}),
        ({"acres": FEW.acres.mask(FEW.index == 5)}, {}),
        # Without the outlier δ is a hundred times smaller, where importance sampling would fail.
        ({"acres": FEW.acres.mask(FEW.index == 2, 5000)}, {}),
    ],
)
def test_leaving_out_equals_refitting(change, options):
    data = FEW.assign(**change)
    ours = leave_one_out(model(data, **options))
    expected = pd.Series(
        {data.county[i]: refitted(data, i, **options) for i in data.dropna().index}
    )
    if ours.min() < -50:
        # The refit's own grid stops short of the tail that predicts so wild a value.
        wild = ours.idxmin()
        assert ours[wild] == pytest.approx(dense(data, 2, np.arange(-20, 40, 0.1)), abs=1e-4)
        ours, expected = ours.drop(wild), expected.drop(wild)
    pd.testing.assert_series_equal(ours, expected, check_names=False, atol=1e-4, rtol=0)


def dense(data, i, grid, nested=False, scale=None):
    """log p(y) − log p(y without i), from full covariance matrices, with flat priors on the sds."""

    def log_evidence(rows):
        X, y = np.column_stack([np.ones(len(rows)), rows.corn]), rows.acres.to_numpy()
        same = rows.district.to_numpy()[:, None] == rows.district.to_numpy()
        points = np.array(list(product(grid, grid if nested else [0.0])))
        delta2, tau2 = np.exp(points).T[..., None, None]
        spread = np.eye(len(y)) if scale is None else np.diag(rows[scale] ** 2)
        V = np.diag(rows.se**2) + delta2 * spread + nested * tau2 * same
        W = np.linalg.inv(V)
        A, b = X.T @ W @ X, X.T @ W @ y[:, None]
        squares = W @ y @ y - (b * np.linalg.solve(A, b)).sum(axis=(1, 2))
        logs = np.linalg.slogdet(V)[1] + np.linalg.slogdet(A)[1] + len(y) * np.log(2 * np.pi)
        return logsumexp(0.5 * (points.sum(axis=1) - logs - squares))

    return log_evidence(data) - log_evidence(data.drop(i))


def test_districts_are_integrated_out():
    data = FEW.assign(acres=FEW.acres + 25 * FEW.district.isin(["B", "E"]), b=np.linspace(2, 6, 14))
    ours = leave_one_out(model(data, nested_in="district", effect_scale="b"))
    for i in (0, 5, 13):
        expected = dense(data, i, np.arange(-20, 20, 0.5), nested=True, scale="b")
        assert ours.iloc[i] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["bounds total", "t df", "binomial bounds", "poisson max", "conditioned", "noisy"]
)
def test_one_fit_equals_brute_force(name):
    words, rng = set(name.split()), np.random.default_rng(5)
    _, y, amounts = simulate(words, rng)
    draws, log_weights = world.weighted_prior(words, amounts, 400_000, rng)
    each = world.log_likelihoods(words, y, draws[:, -world.N :])
    joint = log_weights + each.sum(axis=1)
    expected = logsumexp(joint) - logsumexp(joint[:, None] - each, axis=0)
    np.testing.assert_allclose(leave_one_out(build(words, y, amounts)), expected, atol=0.15)


@pytest.mark.parametrize("restrict", ["bounds", "prior"])
def test_true_floors_improve_the_score(restrict):
    data = ILLINOIS[:20]
    limits = pyfh.Constraints(lower="lower_tight", max_total=data.truth.sum(), restrict=restrict)
    table = pyfh.compare({"plain": model(data), "floors": model(data, constraints=limits)})
    assert table.difference["plain"] < -2 * table.difference_se["plain"]


def test_densities_follow_a_change_of_units():
    moved = FEW.assign(acres=1e9 + 1e3 * FEW.acres, se=1e3 * FEW.se)
    before, after = leave_one_out(model()), leave_one_out(model(moved))
    np.testing.assert_allclose(after, before - np.log(1e3), atol=1e-5)


def test_the_model_that_made_the_data_wins_whatever_the_fit_or_the_order_of_rows():
    right = model(ILLINOIS, "acres ~ corn + soybeans")
    mean = model(ILLINOIS[::-1], "acres ~ 1")
    table = pyfh.compare({"mean": mean.eblup(), "right": right.sample(seed=1)})
    gaps = leave_one_out(mean) - leave_one_out(right)
    assert table.index.tolist() == ["right", "mean"]
    assert table.difference.tolist() == pytest.approx([0, gaps.sum()])
    assert table.difference_se.tolist() == pytest.approx([0, gaps.std() * np.sqrt(102)])
    assert gaps.sum() < -4 * table.difference_se["mean"]
    assert pyfh.compare(mean, right).index.tolist() == ["model 2", "model 1"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FEW, {"transform": "log"}, "different transforms"),
        (FEW[1:], {}, "same direct estimates: see C001"),
        (FEW, {"formula": "acres ~ district"}, "cannot predict C014"),
    ],
)
def test_what_does_not_compare_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        pyfh.compare(model(), model(data, **options))


def test_an_area_that_the_posterior_cannot_spare_is_refused():
    with pytest.raises(InputError, match="too few remain"):
        leave_one_out(model(FEW[:4]))
    with pytest.raises(InputError, match="too few remain"):
        leave_one_out(model(FEW.assign(district=list("AAAAAAABBBBBBC")), nested_in="district"))
    assert np.isfinite(leave_one_out(model(FEW[:5]))).all()
