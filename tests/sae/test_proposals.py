"""The stand-ins that make the samplers fast: how close they are, and how well the chains mix."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pyfh
from pyfh import Constraints, diagnostics
from pyfh._kernels import Chain, Workspace
from pyfh._random import Stream
from pyfh.sae.engines._exact import Exact
from pyfh.sae.engines.draws import user_units
from pyfh.sae.engines.exact import tabulated
from tests.sae.common import TOTAL, allow_conflicts, assert_moments, case, illinois, stacked

PLAIN = {
    "illinois": illinois,
    "a tiny error": lambda: case("n03"),
    "exact areas": lambda: case("n02", zero_se="exact"),
    "nearly collinear": lambda: case("n10"),
    "two areas to spare": lambda: pyfh.FayHerriot.from_arrays(
        [1, 5, 2, 9], [[1, 0], [1, 1], [1, 2], [1, 4]], se=[1e-3, 1, 30, 2], likelihood="normal"
    ),
    "a firm prior": lambda: illinois(beta_prior=pyfh.Normal([0, 0, 0], [1e-3, 1, 1e3])),
}


@pytest.mark.parametrize("name", PLAIN)
def test_interpolated_fits_are_the_weighted_least_squares_ones(name):
    spec = PLAIN[name]().spec
    (found, fits), scaled = tabulated(spec), spec.scaled
    n, p = scaled.X.shape

    def drawn(x, nodes, fits):
        """β from the same normals, whatever the fits."""
        work = Workspace(scaled.padded, Stream(np.random.SeedSequence(1)))
        chain = Chain(work, [Exact(np.full(20, x), nodes, fits)], user_units(spec))
        chain.record(np.empty((20, n)), rows := np.empty((20, 1 + p)), 1)
        chain.advance(20)
        return rows[:, 1:]

    normals = drawn(2.0, np.arange(6.0), np.tile(np.eye(p + 1, p), (6, 1, 1)))
    for x in found.quantiles(np.linspace(1e-6, 1 - 1e-6, 101)):
        weighted = scaled.X.T / (scaled.variance + np.exp(x))
        precision, pull = weighted @ scaled.X, weighted @ scaled.y
        if not scaled.flat_beta:
            precision = precision + scaled.beta_precision
            pull = pull + scaled.beta_precision @ scaled.beta_mean
        gaps = drawn(x, found.nodes, fits) - np.linalg.solve(precision, pull)
        np.testing.assert_allclose(gaps @ np.linalg.cholesky(precision), normals, atol=1e-4)


@pytest.mark.parametrize("floors", ["lower_loose", "lower", "lower_tight"])
@pytest.mark.parametrize("restrict", ["bounds", "posterior"])
@pytest.mark.parametrize(
    "total", [{"max_total": TOTAL}, {"total": TOTAL}, {"total": TOTAL, "total_se": 30}], ids=str
)
def test_unthinned_chains_mix_well(floors, restrict, total):
    constraints = Constraints(lower=floors, restrict=restrict, **total)
    fit = illinois(constraints=constraints).sample(8000, seed=1, thin=1)
    # Gibbs sampling serves the first, and Hamiltonian moves the second.
    share = {"posterior": 0.4, "bounds": 0.1}[restrict]
    assert diagnostics.ess_bulk(stacked(fit)).min() > share * 32_000


@pytest.mark.parametrize("table", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_areas_do_not_stick_under_close_floors(table, seed):
    rng, n = np.random.default_rng(table), 50
    x = rng.normal(size=n)
    p = special.expit(-1 + 0.5 * x + 0.4 * rng.normal(size=n))
    size = rng.integers(10, 80, n)
    y = rng.binomial(size, p) / size
    data = pd.DataFrame({"y": y, "x": x, "n": size, "floor": p * rng.uniform(0.88, 0.995, n)})
    data["se"] = np.sqrt(y * (1 - y) / size)
    constraints = Constraints(lower="floor", total=p.sum())
    model = pyfh.FayHerriot(
        "y ~ x", data, se="se", size="n", statistic="proportion", constraints=constraints
    )
    draws = model.sample(10_000, seed=seed, thin=4).arrays["theta"]
    # Long batches show the rare sticking that a sum of autocorrelations cuts off.
    means = draws.reshape(80, 500, -1).mean(axis=1)
    assert (80 * draws.var(axis=(0, 1)) / means.var(axis=0)).min() > 8000


@pytest.mark.parametrize(
    ("floors", "restrict"),
    [
        ("lower", "bounds"),
        ("lower_tight", "bounds"),
        ("lower_loose", "posterior"),
        ("lower", "posterior"),
    ],
)
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_maximum_keeps_the_draws_that_meet_it(floors, restrict, share):
    # At some values of the parameters it has room to spare, and at others it binds.
    given = {"lower": floors, "restrict": restrict}
    plain = illinois(constraints=Constraints(**given))
    free = plain.sample(15_000, seed=1)
    sums = free.arrays["theta"].sum(axis=-1, keepdims=True)
    most = np.quantile(sums, share)
    model = illinois(constraints=Constraints(**given, max_total=most))
    # A maximum also limits the slack that sets the link and the priors.
    same = {name: getattr(plain.spec, name) for name in ("parts", "prior", "softness")}
    model.spec = replace(model.spec, **same)
    fit = model.sample(10_000, seed=2)
    own = fit.arrays["theta"].sum(axis=-1, keepdims=True)
    assert own.max() <= most * (1 + 1e-12)
    theirs = np.concatenate([stacked(free), sums], axis=-1)[sums[..., 0] <= most][None]
    mean, sd = theirs.mean(axis=(0, 1)), theirs.std(axis=(0, 1))
    errors = diagnostics.mcse_mean(theirs), diagnostics.mcse_mean((theirs - mean) ** 2) / (2 * sd)
    assert_moments(np.concatenate([stacked(fit), own], axis=-1), mean, sd, *errors)


@pytest.mark.parametrize("kind", ["total", "max_total", "slack", "soft"])
@allow_conflicts
def test_large_totals_against_rejection(kind):
    """With the parameters all but known."""
    rng, n = np.random.default_rng(1), 36
    y, se, weights = rng.normal(0, 1, n), rng.uniform(0.5, 2, n), rng.uniform(0.5, 2, n)
    by = np.where(np.arange(n) < 20, np.arange(n) % 2, 2)
    lower = np.where(np.arange(n) % 4 < 2, rng.normal(0, 1, n), -np.inf)
    upper = np.where(np.arange(n) % 4 == 2, rng.normal(0, 1, n), lower + 2)
    upper[np.isinf(upper) | (np.arange(n) % 12 == 1) | (np.arange(n) % 4 == 0)] = np.inf
    centre, sd = y / (1 + se**2), se / np.sqrt(1 + se**2)
    law = stats.truncnorm((lower - centre) / sd, (upper - centre) / sd, centre, sd)
    rows = weights * (by == np.arange(3)[:, None])
    spread = np.sqrt(rows**2 @ law.var())
    amounts = rows @ law.mean() + spread * (0.8 if kind == "slack" else -1)

    draws = law.rvs((300_000, n), rng)
    gaps = (amounts - draws @ rows.T) / spread
    chances = {"total": np.abs(gaps) < 0.1, "soft": np.exp(-2 * gaps**2)}.get(kind, gaps > 0)
    chances = chances[:, by] / chances[:, by].sum(axis=0)
    mean = (chances * draws).sum(axis=0)
    squares = (draws - mean) ** 2
    variance = (chances * squares).sum(axis=0)
    errors = [np.sqrt((chances**2 * x).sum(axis=0)) for x in (squares, (squares - variance) ** 2)]

    limits = {"total" if kind in ("total", "soft") else "max_total": amounts[by]}
    limits |= {"total_se": spread[by] / 2} if kind == "soft" else {}
    model = pyfh.FayHerriot.from_arrays(
        y, np.ones((n, 1)), se=se, likelihood="normal",
        prior=pyfh.InverseGamma(1e8, 1e8), beta_prior=pyfh.Normal(0, 1e-6),
        constraints=Constraints(
            lower=lower, upper=upper, weights=weights, by=by, restrict="posterior", **limits
        ),
    )  # fmt: skip
    theta = model.sample(25_000, seed=1, thin=1).arrays["theta"]
    assert_moments(theta, mean, np.sqrt(variance), errors[0], errors[1] / (2 * np.sqrt(variance)))
