"""Every part of the Gibbs sampler, alone and combined, against brute force and by calibration."""

import numpy as np
import pytest
from scipy import stats

import pyfh
from tests.reference import fay_herriot as reference
from tests.sae.common import allow_conflicts, allow_short_chains, assert_moments, stacked

N = 12
X = np.column_stack([np.ones(N), np.linspace(-1, 1, N)[np.arange(N) * 5 % N]])
SE = np.linspace(0.7, 1.8, N)
SCALE = np.linspace(1.3, 0.8, N)
WEIGHTS = np.array([1, 2, 0.5, 1, 0, 1.5, 1, 3, 1, 0.7, 1, 1])
# One district has a single area, and the last has no sampled one.
DISTRICTS = np.array([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 4, 4])
UNSAMPLED = [3, 10, 11]
BETA_MEAN, BETA_SD = np.array([5.0, 1]), np.array([1.5, 1])
LOWER = np.where(np.arange(N) % 3 == 0, X @ BETA_MEAN - 0.7, -np.inf)
UPPER = np.where(np.arange(N) % 4 == 3, X @ BETA_MEAN + 1.5, np.inf)
GROUPINGS = {
    "total": np.zeros(N, int),
    "halves": (DISTRICTS > 1) * 1,
    "crossed": np.arange(N) % 3,
    "by_district": DISTRICTS,
}

MODELS = [
    "bounds", "total", "total bounds", "total max bounds", "halves bounds", "crossed max",
    "crossed bounds", "exact bounds total", "nested", "nested exact", "nested total bounds",
    "nested total max bounds", "nested halves", "nested crossed", "nested by_district",
    "df", "df total bounds", "df nested total bounds",
]  # fmt: skip


def build(parts, y, amounts, **priors):
    """The model with these parts, and the same for the brute force."""
    y, se = y.copy(), SE.copy()
    y[UNSAMPLED] = se[UNSAMPLED] = np.nan
    limits, theirs, rows = {}, {"b": SCALE}, []
    options = {"effect_scale": SCALE, "zero_se": "exact"} | priors
    if "bounds" in parts:
        limits |= {"lower": LOWER, "upper": UPPER}
    if "nested" in parts:
        options["nested_in"] = theirs["districts"] = DISTRICTS
    else:
        options.pop("tau_prior", None)
    if "df" in parts:
        options["df"] = theirs["df"] = 4
    A, a = np.zeros((0, N)), np.zeros(0)
    for groups in (GROUPINGS[name] for name in parts if name in GROUPINGS):
        A = (groups == np.unique(groups)[:, None]) * WEIGHTS
        a = amounts(A)
        limits |= {"max_total" if "max" in parts else "total": dict(enumerate(a))}
        limits |= {"weights": WEIGHTS, "by": groups}
        rows += [] if "max" in parts else list(zip(A, a, strict=True))
    model_se = se.copy()
    if "exact" in parts:
        model_se[1] = 0
        rows.append((np.eye(N)[1], y[1]))

    def inside(theta):
        within = ((theta >= LOWER) & (theta <= UPPER)).all(axis=-1) | ("bounds" not in parts)
        return within & ((theta @ A.T <= a).all(axis=-1) | ("max" not in parts))

    if rows:
        theirs["equal"] = tuple(map(np.array, zip(*rows, strict=True)))
    constraints = pyfh.Constraints(**limits, restrict="posterior") if limits else None
    model = pyfh.FayHerriot.from_arrays(
        y, X, se=model_se, likelihood="normal", constraints=constraints, **options
    )
    return model, (y, X, se), theirs | {"inside": inside}


@pytest.mark.parametrize("priors", ["weak data", "informed"])
@pytest.mark.parametrize("name", MODELS)
def test_against_brute_force(name, priors):
    parts, rng = name.split(), np.random.default_rng(2)
    truth = X @ BETA_MEAN + rng.normal(0, 0.25, N)
    y = truth + rng.normal(0, 0.6 if priors == "weak data" else 1.6, N)
    y[1] = truth[1]
    ours = {"tau_prior": pyfh.HalfCauchy(0.5)}
    theirs = {"tau_log_prior": lambda v: -0.5 * np.log(v) - np.log(0.25 + v)}
    if priors == "informed":
        ours |= {"prior": pyfh.Shrinkage(2.0), "beta_prior": pyfh.Normal(BETA_MEAN, BETA_SD)}
        theirs |= {"log_prior": lambda v: -2 * np.log(2 + v)}
        theirs |= {"beta_prior": (np.diag(BETA_SD**-2), BETA_MEAN)}
    model, data, options = build(parts, y, lambda A: A @ truth, **ours)
    draws, weights = reference.brute_force(*data, draws=200_000, **options, **theirs)
    # Hamiltonian chains need longer to visit the far lower tail of δ.
    slow = {"nested", "max"} <= set(parts)
    fit = model.sample(8000, seed=1, thin=16 if slow else 2, burn=500)

    theta = fit.arrays["theta"]
    assert options["inside"](theta).mean() > 1 - 1e-4
    if "equal" in options:
        np.testing.assert_allclose(theta @ options["equal"][0].T / options["equal"][1], 1, 1e-9)
    # A bounded function of each quantity has every moment, so its errors can be judged.
    centre, moving = weights @ draws, np.ptp(draws, axis=0) > 1e-6
    spread = np.sqrt(weights @ (draws - centre) ** 2)[moving]
    squashed = [np.tanh((x - centre)[..., moving] / (2 * spread)) for x in (draws, stacked(fit))]
    mean = weights @ squashed[0]
    squares = (squashed[0] - mean) ** 2
    sd = np.sqrt(weights @ squares)
    sd_error = np.sqrt(weights**2 @ (squares - sd**2) ** 2) / (2 * sd)
    assert 1 / (weights @ weights) > 2000
    assert_moments(squashed[1], mean, sd, np.sqrt(weights**2 @ squares), sd_error)


def simulate(parts, rng):
    """Parameters and θ from the proper priors, within the fixed inequalities, and then y."""
    while True:
        beta = rng.normal(BETA_MEAN, BETA_SD)
        delta2, tau2 = 2 / rng.gamma(3), 1 / rng.uniform() - 1
        u = rng.normal(0, np.sqrt(tau2), 5)[DISTRICTS] * ("nested" in parts)
        theta = rng.normal(X @ beta + u, np.sqrt(delta2) * SCALE)
        within = "bounds" not in parts or ((theta >= LOWER) & (theta <= UPPER)).all()
        if within and ("max" not in parts or WEIGHTS @ theta <= WEIGHTS @ X @ BETA_MEAN + 5):
            break
    y = theta + SE * (rng.standard_t(4, N) if "df" in parts else rng.normal(size=N))
    variances = [delta2, tau2][: 1 + ("nested" in parts)]
    return np.concatenate([beta, np.log(variances), theta]), y


@pytest.mark.parametrize(
    ("name", "method"),
    [("", "exact"), ("", "gibbs"), ("total max bounds", None), ("nested", None), ("df", None),
     ("df nested halves bounds", None)],
)  # fmt: skip
@allow_conflicts
@allow_short_chains
def test_simulation_based_calibration(name, method):
    parts, rng, ranks = name.split(), np.random.default_rng(1), []
    priors = {
        "prior": pyfh.InverseGamma(3, 2),
        "tau_prior": pyfh.Shrinkage(1.0),
        "beta_prior": pyfh.Normal(BETA_MEAN, BETA_SD),
    }
    for seed in range(640):
        truth, y = simulate(parts, rng)
        # An exact total is data: the true sum. A maximum is part of the prior.
        source = X @ BETA_MEAN if "max" in parts else truth[-N:]
        model = build(parts, y, lambda A, x=source: A @ x + 5 * ("max" in parts), **priors)[0]
        fit = model.sample(39, 1, seed, method=method, burn=100, thin=15)
        ranks.append((stacked(fit)[0] < truth).sum(axis=0))
    p = [stats.chisquare(np.bincount(r // 5, minlength=8)).pvalue for r in np.transpose(ranks)]
    assert min(p) > 0.005 / len(p)


@pytest.mark.parametrize(
    "priors", [{}, {"prior": pyfh.Shrinkage(2.0), "beta_prior": pyfh.Normal(BETA_MEAN, BETA_SD)}]
)
def test_overrelaxed_steps_keep_the_posterior(priors):
    # With so many degrees of freedom this is the plain model, which quadrature solves. Few areas
    # put δ² as far from normal as the overrelaxation is allowed to meet it.
    y = X @ BETA_MEAN + np.random.default_rng(3).normal(0, 3, N)
    y[3] = np.nan
    given = {"se": np.where(np.isnan(y), np.nan, SE), "likelihood": "normal"} | priors
    plain = pyfh.FayHerriot.from_arrays(y, X, **given).integrate()
    fit = pyfh.FayHerriot.from_arrays(y, X, df=1e9, **given).sample(50_000, seed=1, thin=1)
    assert_moments(fit.arrays["theta"], *plain.estimates()[["estimate", "sd"]].to_numpy().T)
    quantiles = plain.summary()[["ci_low", "median", "ci_high"]].to_numpy().T
    below = stacked(fit, np.array)[..., None, :3] < quantiles
    gaps = below.mean(axis=(0, 1)) - np.array([[0.025], [0.5], [0.975]])
    assert np.abs(gaps / pyfh.diagnostics.mcse_mean(below)).max() < 4.5
    # Plain Gibbs steps can only correlate θ positively.
    assert pyfh.diagnostics.ess_bulk(fit.arrays["theta"]).max() > 1.2 * 200_000
