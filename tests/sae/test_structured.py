"""The structured samplers and quadrature, against dense algebra, brute force and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import pyfh
from pyfh._schedule import Schedule
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.engines import choice
from pyfh.sae.engines.latent.gaussian import marginal_of
from pyfh.sae.engines.latent.proposal import Proposal
from tests.reference import structured as dense
from tests.sae.common import (
    allow_short_chains,
    assert_moments,
    leave_coefficients_out,
    with_fixed_link,
)

GAUSSIAN = ["bym2", "sar", "ar1", "bym2 ar1 lags", "sar walk", "bym2 districts", "responses"]
GAUSSIAN += ["ar1 common", "walk means common lags"]
WITH_TOTALS = ["bym2 total", "sar ar1 total", "walk lags soft"]
OTHERS = [
    "bym2 binomial",
    "sar poisson",
    "bym2 bounds ceilings",
    "sar bounds soft",
    "sar conditioned max",
    "bym2 districts binomial bounds soft",
    "bym2 ar1 binomial",
    "walk bounds lags",
    "ar1 means common",
    "ar1 common bounds",
    "responses bounds",
    "sar t",
]


def build(world, y, totals=None):
    words, prior = world.words, pyfh.InverseGamma(dense.SHAPE, dense.RATE)
    options = {"prior": prior, "beta_prior": pyfh.Normal(0, dense.BETA_SD), "area": world.area}
    options["likelihood"] = next(iter(words & {"binomial", "poisson"}), "normal")
    options |= {"normal": {"se": world.se}, "binomial": {"size": dense.TRIALS}, "poisson": {}}[
        options["likelihood"]
    ]
    effects = {"bym2": pyfh.BYM2(dense.PAIRS), "sar": pyfh.SAR(dense.PAIRS)}
    course = {"common": "common" in words, "span": 2 if "means" in words else 1}
    effects |= {"ar1": pyfh.AR1(**course), "walk": pyfh.RandomWalk(**course)}
    options["tau_prior"] = prior if words & {"common", "districts"} else None
    options["effects"] = [effect for word, effect in effects.items() if word in words]
    if world.timed:
        options["time"] = dense.YEARS[world.slot]
    if "t" in words:
        options["residual"] = pyfh.StudentT(dense.DF)
    if "lags" in words:
        options["error_correlation"] = dense.LAGS
    if "districts" in words:
        options["nested_in"] = dense.DISTRICT[world.area]
    limits = {}
    if world.bounded:
        limits = {
            "lower": world.to_user(world.lower),
            "restrict": "bounds" if "bounds" in words else "posterior",
        }
    if "ceilings" in words:
        limits["upper"] = world.upper
    if words & {"total", "soft", "max"}:
        limits["max_total" if "max" in words else "total"] = totals[world.slot]
        limits |= {
            "weights": world.weights,
            "total_se": np.full(world.n, dense.TOTAL_SE) if "soft" in words else None,
        }
    options["constraints"] = pyfh.Constraints(**limits) if limits else None
    if "responses" not in words:
        return with_fixed_link(pyfh.FayHerriot.from_arrays(y, world.X, **options), dense.SOFTNESS)
    y, options["se"] = ({name: x[k::3] for k, name in enumerate("abc")} for x in (y, world.se))
    model = pyfh.FayHerriot.from_arrays(y, world.X[::3, :2], **options | {"area": None})
    # Users cannot give several responses a proper prior in their own units, which these tests need.
    part = model.spec.parts[0]

    class Proper(type(part)):
        def parameters(self, scaled, _):
            found = super().parameters(scaled, None)
            priors = [VariancePrior(dense.SHAPE, dense.RATE / unit**2) for unit in part.units]
            return [*(replace(x, prior=p) for x, p in zip(found, priors, strict=False)), *found[3:]]

    model.spec = replace(model.spec, parts=(Proper(**vars(part)), *model.spec.parts[1:]))
    return with_fixed_link(model, dense.SOFTNESS)


def simulate(world, rng):
    """The truth, the survey and the totals, which are data unless they are maxima."""
    maxima = world.sums(np.full(world.n, 0.4))
    while True:
        prior = world.draw(1, 1, rng)
        eta, sums = prior.eta[0], world.sums(prior.eta[0])
        y = world.survey(eta, rng)
        inside = "conditioned" not in world.words or (eta >= world.lower).all()
        if inside and ("max" not in world.words or (sums <= maxima).all()) and np.nanstd(y) > 0:
            totals = rng.normal(sums, dense.TOTAL_SE * ("soft" in world.words))
            return np.hstack(prior[1:])[0], y, maxima if "max" in world.words else totals


def stacked(world, fit):
    """(chain, draw, quantity): β, the parameters and θ on the model's scale."""
    names = world.draw_parameters(1, np.random.default_rng(0))
    parameters = [fit.arrays[name][..., None] for name in names]
    return np.concatenate([fit.arrays["beta"], *parameters, world.to_model(fit.arrays["theta"])], 2)


def dense_posterior(name, count=20_000):
    """A model, and by importance sampling over its parameters: their weights, and θ given each."""
    world, rng = dense.World(name), np.random.default_rng(2)
    _, y, totals = simulate(world, rng)
    parameters = world.draw_parameters(count, rng)
    totals = totals if world.words & {"total", "soft"} else None
    height, mean, covariance = world.gaussian(parameters, y, totals)
    return world, build(world, y, totals), parameters, special.softmax(height), mean, covariance


def moments(weights, means, variances):
    """The mean and sd of a mixture, and the Monte Carlo error of each."""
    mean = weights @ means
    squares = variances + (means - mean) ** 2
    sd = np.sqrt(weights @ squares)
    errors = (np.sqrt(weights**2 @ x**2) for x in (means - mean, (squares - sd**2) / (2 * sd)))
    return mean, sd, *errors


@pytest.mark.parametrize("name", GAUSSIAN + WITH_TOTALS)
def test_gaussian_models_against_dense_algebra(name):
    world, model, parameters, weights, means, covariance = dense_posterior(name)
    fit = model.sample(4000, seed=1)
    expected = moments(weights, means, np.einsum("kii->ki", covariance))
    assert_moments(fit.arrays["theta"], *expected)
    for key, values in parameters.items():
        assert_moments(np.tanh(fit.arrays[key]), *moments(weights, np.tanh(values), 0))
    if "total" in world.words:
        sums = world.sums(fit.arrays["theta"])
        np.testing.assert_allclose(sums - fit.totals.amounts, 0, atol=1e-12)
    integrated, (mean, sd, mean_error, sd_error) = model.integrate(), expected
    table = integrated.estimates()
    assert (abs(table["estimate"] - mean) < 4.5 * mean_error + 2e-3 * sd).all()
    assert (abs(table["sd"] - sd) < 4.5 * sd_error + 4e-3 * sd).all()
    for key, values in parameters.items():
        below = weights @ (values < integrated.summary().loc[key, "ci_high"])
        assert below == pytest.approx(0.975, abs=0.008)


@pytest.mark.parametrize("name", ["bym2", "sar", "bym2 ar1 districts common", "sar walk"])
def test_two_responses_in_space_and_time_against_dense_algebra(name):
    """Their covariance is that of one response times their own, with shared effects for each."""
    world, rng = dense.World(name), np.random.default_rng(1)
    y, units = rng.normal(size=(2, world.n)) * [[1], [30]], np.array([1, 30])
    effects = {"bym2": pyfh.BYM2(dense.PAIRS), "sar": pyfh.SAR(dense.PAIRS)}
    effects |= {"ar1": pyfh.AR1(), "walk": pyfh.RandomWalk(common=False)}
    spec = pyfh.FayHerriot.from_arrays(
        dict(zip("ab", y, strict=True)), world.X, area=world.area, likelihood="normal",
        se={"a": world.se, "b": 30 * world.se},
        time=dense.YEARS[world.slot] if world.timed else None,
        effects=[effect for word, effect in effects.items() if word in world.words],
        nested_in=dense.DISTRICT[world.area] if "districts" in name else None,
    ).spec  # fmt: skip
    system = marginal_of(spec).system
    points = system.prior.start + rng.normal(size=(6, len(system.prior.start)))
    values = {k: x * system.prior.units[k] for k, x in system.prior.reported(points).items()}
    variances = [x for x in ("delta2", "time2", "tau2", "common2") if f"{x}[a]" in values]
    covariance = np.diag(np.kron(world.se, units) ** 2)
    for variance in variances:
        alone = world.covariances(
            values | {x: np.full(6, 1.0 * (x == variance)) for x in variances}
        )
        sd = np.sqrt([values[f"{variance}[{x}]"] for x in "ab"]).T
        r = values["corr[a, b]"] * (variance in ("delta2", "time2"))
        between = (np.eye(2) + r[:, None, None] * (1 - np.eye(2))) * sd[:, None] * sd[..., None]
        covariance = covariance + np.array(list(map(np.kron, alone, between)))
    X, y, inverse = np.kron(world.X, np.eye(2)), y.T.ravel(), np.linalg.inv(covariance)
    information, score = X.T @ inverse @ X, y @ inverse @ X
    squares = y @ inverse @ y - np.einsum("ki,kij,kj->k", score, np.linalg.inv(information), score)
    expected = -(squares + np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]) / 2
    assert np.ptp(expected) > 1
    assert np.ptp(system.log_likelihoods(points)[0] - expected) < 1e-6


@pytest.mark.parametrize("name", ["ar1", "bym2 ar1"])
def test_straightening_a_panels_parameters_keeps_their_density(name):
    world, rng = dense.World(name), np.random.default_rng(1)
    prior = marginal_of(build(world, simulate(world, rng)[1]).spec).system.prior
    for point in 2 * rng.normal(size=(5, len(prior.start))):
        near = point + 1e-6 * np.eye(len(point) + 1, len(point), -1)
        centre, *beside = straight = prior.straightened(near)
        assert not np.allclose(centre, point)
        assert abs(np.linalg.det((beside - centre) / 1e-6)) == pytest.approx(1, 1e-4)
        np.testing.assert_allclose(prior.straightened(straight, back=True), near)


def test_a_poor_proposal_changes_no_posterior():
    _, model, parameters, weights, _, _ = dense_posterior("bym2")
    marginal = marginal_of(model.spec)
    marginal.proposal = Proposal.around(
        marginal.system.prior, marginal.peak.point + 0.5, 3 * np.eye(2)
    )
    fit = model.sample(2000, seed=1, thin=5)
    for key, values in parameters.items():
        assert_moments(np.tanh(fit.arrays[key]), *moments(weights, np.tanh(values), 0))


def test_a_change_against_dense_algebra():
    world, model, _, weights, means, covariance = dense_posterior("bym2 ar1 lags")
    rows = (world.area == np.arange(7)[:, None]) * np.array([-1, 0, 1])[world.slot]
    expected = moments(weights, means @ rows.T, np.einsum("ai,kij,aj->ka", rows, covariance, rows))
    for fit, tolerance in ((model.integrate(), 0.02), (model.sample(4000, seed=1), 0.05)):
        change = fit.change(2001, 2004)
        assert list(change) == list(fit.estimates())
        np.testing.assert_allclose(
            (change["estimate"] - expected[0]) / expected[1], 0, atol=tolerance
        )
        np.testing.assert_allclose(change["sd"], expected[1], rtol=tolerance)
    np.testing.assert_allclose(
        fit.change(2001, 2002)["direct_se"][0],
        np.sqrt(world.errors[0, 0] + world.errors[1, 1] - 2 * world.errors[0, 1]),
    )
    # Area 1 has no row for 2002.
    assert fit.change("2001", "2002")["estimate"].isna().tolist() == [k == 1 for k in range(7)]


@pytest.mark.parametrize(
    "name", [*OTHERS, "bym2 districts binomial bounds soft given", "walk bounds lags given"]
)
@allow_short_chains
def test_other_models_against_brute_force(name, monkeypatch):
    if "given" in name:
        leave_coefficients_out(monkeypatch)
    world, rng = dense.World(name), np.random.default_rng(5)
    prior = world.draw(20_000, 20, rng)

    def weigh(y, totals, eta):
        log_weights, gaps = world.log_likelihood(y, eta), world.sums(eta) - totals
        if "soft" in world.words:
            log_weights -= (gaps**2).sum(axis=1) / (2 * dense.TOTAL_SE**2)
        if "conditioned" in world.words:
            log_weights[(eta < world.lower).any(axis=1) | (gaps > 0).any(axis=1)] = -np.inf
        return special.softmax(log_weights)

    # Of a few surveys, the one on which brute force wastes least.
    surveys = [simulate(world, rng)[1:] for _ in range(12)]
    y, totals = min(surveys, key=lambda data: np.square(weigh(*data, prior.eta[::20])).sum())
    weights, draws = weigh(y, totals, prior.eta), np.hstack(prior[1:])
    assert 1 / (weights @ weights) > 800
    fit = build(world, y, totals).sample(1500, seed=1, thin=1)

    # A bounded function of each quantity has every moment, so its errors can be judged.
    ours = stacked(world, fit)
    low, centre, high = np.quantile(ours, [0.1, 0.5, 0.9], axis=(0, 1))
    theirs, ours = (np.tanh((x - centre) / (high - low)) for x in (draws, ours))
    # Draws that share their parameters count as one.
    shares = weights.reshape(20_000, 20)
    first, second = (
        np.einsum("ij,ijk->ik", shares, x.reshape(20_000, 20, -1)) for x in (theirs, theirs**2)
    )
    mass = shares.sum(axis=1) + 1e-300
    means = first / mass[:, None]
    assert_moments(ours, *moments(mass, means, second / mass[:, None] - means**2))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("bym2 total", 100),
        ("sar ar1 lags", 100),
        ("responses", 60),
        ("bym2 poisson", 50),
        ("sar bounds total", 40),
    ],
)
def test_simulation_based_calibration(name, count):
    world, rng, ranks = dense.World(name), np.random.default_rng(1), []
    for seed in range(count):
        truth, y, totals = simulate(world, rng)
        model = build(world, y, totals)
        schedule = Schedule.checked(10, 4, seed, 0, 4, 1, False)
        fit = choice.sample(model.spec, schedule, "structured", None)
        ranks.append((stacked(world, fit).reshape(40, -1)[1:] < truth).sum(axis=0))
    p = [stats.chisquare(np.bincount(r // 10, minlength=4)).pvalue for r in np.transpose(ranks)]
    assert min(p) > 0.002 / len(p)
    # Pooled over the quantities, a posterior that is too narrow or too wide shows sooner.
    outer = np.mean((np.array(ranks) < 5) | (np.array(ranks) >= 35), axis=1)
    assert abs(outer.mean() - 0.25) < 3.5 * stats.sem(outer)
