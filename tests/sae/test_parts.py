"""Every part, link and kind of total: against brute force, and calibrated by simulation."""

import numpy as np
import pytest
from scipy import special, stats

import pyfh
from tests.reference import generative as world
from tests.sae.common import (
    allow_conflicts,
    allow_short_chains,
    assert_moments,
    leave_coefficients_out,
    with_fixed_link,
)

MODELS = [
    "t",
    "t3 conditioned max",
    "t nested conditioned total",
    "noisy",
    "noisy nested conditioned total halves",
    "noisy t df",
    "bounds",
    "bounds total",
    "bounds max halves",
    "bounds soft",
    "bounds single",
    "bounds single total",
    "bounds single soft halves",
    "bounds floors",
    "bounds floors total halves",
    "bounds floors max",
    "bounds floors max slack halves",
    "conditioned single soft",
    "conditioned floors max slack halves",
    "soft nested",
    "bounds nested df total halves",
    "bounds t noisy soft halves",
    "log total",
    "log bounds max nested",
    "logit conditioned total halves",
    "logit bounds soft t",
    "binomial",
    "binomial bounds nested total",
    "poisson t",
    "poisson bounds total halves",
    "poisson nested max",
]


def build(words, y, amounts):
    options = {
        "effect_scale": world.SCALE,
        "prior": pyfh.InverseGamma(3, 1),
        "beta_prior": pyfh.Normal(world.BETA_MEAN, world.BETA_SD),
        "se": world.SE,
        "likelihood": "normal",
    }
    extras = {
        "t": {"residual": pyfh.StudentT()},
        "t3": {"residual": pyfh.StudentT(3)},
        "noisy": {"covariate_se": {"x1": world.X1_SE}},
        "nested": {"nested_in": world.DISTRICTS, "tau_prior": pyfh.InverseGamma(3, 0.5)},
        "df": {"df": 4},
        "log": {"transform": "log", "se": world.SE * y},
        "logit": {"transform": "logit", "se": world.SE * y * (1 - y)},
        "binomial": {"likelihood": "binomial", "size": world.SIZE, "se": None},
        "poisson": {"likelihood": "poisson", "exposure": world.EXPOSURE, "se": None},
    }
    for word in words & set(extras):
        options |= extras[word]
    limits = {}
    if words & {"bounds", "conditioned"}:
        limits["lower"], limits["upper"] = world.to_user(words, np.array(world.bounds(words)))
    if "conditioned" in words:
        limits["restrict"] = "posterior"
    if words & {"total", "max", "soft"}:
        by = world.HALVES if "halves" in words else np.zeros(world.N, int)
        limits["max_total" if "max" in words else "total"] = amounts[by]
        limits |= {"weights": world.WEIGHTS, "by": by}
    if "soft" in words:
        limits["total_se"] = np.full(world.N, world.TOTAL_SE)
    X = np.column_stack([np.ones(world.N), world.X1])
    constraints = pyfh.Constraints(**limits) if limits else None
    model = pyfh.FayHerriot.from_arrays(y, X, constraints=constraints, **options)
    return with_fixed_link(model, world.SOFTNESS)


def stacked(words, fit):
    """(chain, draw, quantity), in the order of the reference's rows."""
    names = fit.spec.parameter_names[2:]
    logs = [np.log(fit.arrays[name])[..., None] for name in names]
    return np.concatenate(
        [fit.arrays["beta"], *logs, world.to_model(words, fit.arrays["theta"])], 2
    )


def simulate(words, rng):
    """The truth, the survey and the totals, which are data unless they are maxima."""
    rows = world.summing(words)
    maximum = rows @ world.to_user(words, np.full(world.N, 1.0 if "slack" in words else 0.5))
    while True:
        prior = world.from_prior(words, 200, rng)
        sums = world.to_user(words, prior.eta) @ rows.T
        under = (sums <= maximum).all(axis=1) | ("max" not in words)
        for k in np.flatnonzero(under & world.allowed(words, prior.eta))[:1]:
            amounts = maximum if "max" in words else sums[k]
            if "soft" in words:
                amounts = rng.normal(amounts, world.TOTAL_SE)
            truth = np.append(prior.parameters[k], prior.eta[k])
            y = world.survey(words, prior.eta[k], rng)
            # Counts that are all alike are refused. Choosing on the data alone biases nothing.
            if np.nanmax(y) > np.nanmin(y):
                return truth, y, amounts


@pytest.mark.parametrize(
    "name",
    [
        *MODELS,
        "t nested conditioned total given",
        "poisson bounds total halves given",
        "bounds floors max slack halves own",
        "poisson bounds total halves own",
    ],
)
def test_against_brute_force(name, monkeypatch):
    if "given" in name:
        leave_coefficients_out(monkeypatch)
    if "own" in name.split():
        # As in a large table, each area's own effect takes up the raking.
        monkeypatch.setattr("pyfh.sae.engines.latent.hamiltonian._FEW", 1)
    words, rng = set(name.split()), np.random.default_rng(3)

    def brute_force(y, amounts, count):
        draws, log_weights = world.weighted_prior(words, amounts, count, rng)
        log_weights += world.log_likelihoods(words, y, draws[:, -world.N :]).sum(axis=1)
        return draws, special.softmax(log_weights)

    # Of a few surveys, the one on which brute force wastes least.
    surveys = [simulate(words, rng)[1:] for _ in range(6)]
    y, amounts = min(surveys, key=lambda data: np.square(brute_force(*data, 20_000)[1]).sum())
    draws, weights = brute_force(y, amounts, 2_000_000 if "conditioned" in words else 400_000)
    assert 1 / (weights @ weights) > 2000
    fit = build(words, y, amounts).sample(8000, seed=1, thin=2, burn=500)
    if "total" in words:
        np.testing.assert_allclose(fit.arrays["theta"] @ world.summing(words).T / amounts, 1, 1e-9)

    # A bounded function of each quantity has every moment, so its errors can be judged.
    centre = weights @ draws
    spread = np.sqrt(weights @ (draws - centre) ** 2)
    theirs, ours = (np.tanh((x - centre) / (2 * spread)) for x in (draws, stacked(words, fit)))
    mean = weights @ theirs
    squares = (theirs - mean) ** 2
    sd = np.sqrt(weights @ squares)
    sd_error = np.sqrt(weights**2 @ (squares - sd**2) ** 2) / (2 * sd)
    assert_moments(ours, mean, sd, np.sqrt(weights**2 @ squares), sd_error)


@pytest.mark.parametrize("name", MODELS)
@allow_conflicts
@allow_short_chains
def test_simulation_based_calibration(name):
    words, rng, ranks = set(name.split()), np.random.default_rng(1), []
    for seed in range(320):
        truth, y, amounts = simulate(words, rng)
        fit = build(words, y, amounts).sample(39, 1, seed, burn=100, thin=8)
        ranks.append((stacked(words, fit)[0] < truth).sum(axis=0))
    p = [stats.chisquare(np.bincount(r // 5, minlength=8)).pvalue for r in np.transpose(ranks)]
    assert min(p) > 0.002 / len(p)


@allow_short_chains
def test_no_chain_starts_where_a_curved_total_ran_away():
    words, rng = {"log", "total"}, np.random.default_rng(1)
    for seed in range(60):
        fit = build(words, *simulate(words, rng)[1:]).sample(40, 1, seed, burn=100, thin=8)
        # The prior puts 1e-4 above this.
        assert np.median(fit.arrays["delta2"]) < 12


@pytest.mark.parametrize(
    ("name", "traps"),
    [
        ("log total", []),
        ("binomial bounds nested total", [317, 352, 357]),
        ("poisson bounds total halves", [145, 233]),
    ],
)
@allow_conflicts
def test_curved_totals_converge_on_every_survey(name, traps):
    """In the surveys numbered in ``traps``, a chain that starts badly never comes back."""
    words, rng = set(name.split()), np.random.default_rng(78)
    surveys = [simulate(words, rng)[1:] for _ in range(360)]
    for seed in [*range(60), *traps]:
        fit = build(words, *surveys[seed]).sample(seed=seed)
        assert fit.converged
