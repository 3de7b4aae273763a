import pickle
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyfh import ConvergenceWarning, InputError
from pyfh.diagnostics import mcse_mean
from pyfh.phase import LogUniform, Normal, PhaseCurve, model_probabilities
from tests.reference.phase import TYPICAL, curve, simulate

# Narrow enough for draws from the prior to find the posterior, and wide enough to meet the
# joint conditions and the kink of H,G12.
PRIORS = {
    "HG": {"H": (6.7, 7.3), "G": Normal(0.15, 0.2)},
    "HG1G2": {"H": (6.7, 7.3), "G1": (0, 1), "G2": (0.2, 1)},
    "HG12": {"H": Normal(7, 0.1), "G12": (-0.08, 0.9)},
    "HG12star": {"H": (6.7, 7.3), "G12": (0, 1)},
    "linexp": {"m0": (6.8, 7.6), "a": (0, 1), "d": (0.01, 10), "k": (0, 0.05)},
    "linexp_flux": {"m0": (6.8, 7.6), "a": (0, 1), "d": LogUniform(0.05, 10), "k": (-0.03, 0)},
    "pol_linexp": {"A": LogUniform(1, 10), "d": (3, 15), "k": (0.1, 0.5)},
    "pol_trig": {"b": (5, 50), "c1": (0.2, 1.5), "c2": (0, 5), "alpha0": Normal(20, 3)},
}
ADMISSIBLE = {"G": (-0.253, 1.194)}


def from_prior(model, priors, rng, size):
    columns = []
    for name, prior in priors.items():
        if isinstance(prior, Normal):
            ends = (np.array(ADMISSIBLE.get(name, (-np.inf, np.inf))) - prior.mean) / prior.sd
            columns.append(stats.truncnorm(*ends, prior.mean, prior.sd).rvs(size, rng))
        elif isinstance(prior, LogUniform):
            columns.append(np.exp(rng.uniform(np.log(prior.low), np.log(prior.high), size)))
        else:
            columns.append(rng.uniform(*prior, size))
    p = np.array(columns)
    if model == "HG1G2":
        return p[:, p[1] + p[2] <= 1]
    return p[:, p[0] >= p[1] * p[2]] if model == "pol_linexp" else p


@pytest.mark.parametrize("noise", ["known", "estimated", "rescaled"])
@pytest.mark.parametrize("model", PRIORS)
def test_posterior_and_evidence_match_brute_force(model, noise):
    rng = np.random.default_rng(5)
    scale = 0.5 if "pol" in model else 0.12
    alpha, values = simulate(model, rng, n=7, noise=scale)
    errors = None if noise == "estimated" else scale * np.linspace(0.8, 1.2, 7)
    priors = dict(PRIORS[model])
    if noise != "known":
        priors["sigma"] = LogUniform(0.03, 3) if errors is None else (0.3, 3)

    p = from_prior(model, priors, rng, 150_000)
    sd = (1 if errors is None else errors) * (1 if noise == "known" else p[-1, :, None])
    z = (values - curve(model, alpha, p[..., None])) / sd
    likelihood = np.exp((-0.5 * z**2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1))
    weights = likelihood / likelihood.sum()

    post = PhaseCurve(alpha, values, errors, model, noise="gaussian").sample(
        2000, seed=1, priors=priors, rescale_errors=noise == "rescaled"
    )
    for (name, draws), exact in zip(post.arrays.items(), p, strict=True):
        centre = weights @ exact
        for ours, theirs in [(draws, exact), ((draws - centre) ** 2, (exact - centre) ** 2)]:
            error = np.hypot(mcse_mean(ours), np.linalg.norm(weights * (theirs - weights @ theirs)))
            assert abs(ours.mean() - weights @ theirs) < 4 * error, name
    evidence = post.evidence()
    error = np.hypot(evidence.error, np.linalg.norm(weights))
    assert error < 0.08
    assert abs(evidence.log_integral - np.log(likelihood.mean())) < 4 * error


def test_nysa(shared):
    rows = pd.read_csv(shared / "public-data/mag_helsinki_examples.csv").query(
        "object == '44 Nysa'"
    )
    priors = {"m0": (5, 9), "a": (0, 2), "d": (0.01, 20), "k": (0, 0.1)}
    post = PhaseCurve(rows["alpha_deg"], rows["mag"], 0.01, "linexp", noise="gaussian").sample(
        20_000, seed=1, priors=priors
    )
    summary, sd = post.summary(), np.array([0.0094, 0.01306, 0.13001, 0.00063])
    assert (abs(summary["mean"] - [7.12919, 0.24457, 1.07644, 0.0219885]) < 0.02 * sd).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.02)
    assert post.notes == []


@pytest.mark.parametrize(
    ("alpha", "a", "d"),
    [([0.6, 1, 1.4, 2.2, 4, 5.3, 15.4], 0.04, 0.9), ([2, 3, 5, 8, 11, 15, 24], 0.2, 15)],
)
@pytest.mark.parametrize("seed", range(6))
def test_a_loose_width_is_sampled_in_full_and_reported(alpha, a, d, seed):
    """Any a fits when d is below the first angle: a ridge, or else a faint second mode."""
    alpha = np.array(alpha)
    values = curve("linexp", alpha, [8.5, a, d, 0.05])
    post = PhaseCurve(alpha, values, 0.01, "linexp", noise="gaussian").sample(4000, seed=seed)

    # Quadrature over a and d, with m0 and k, which are far from their limits, projected out.
    edges = np.geomspace(0.01, 20, 601)
    a, d = np.linspace(0, 2, 1001)[:-1, None] + 0.001, np.sqrt(edges[1:] * edges[:-1])
    line = np.c_[np.ones(7), alpha]
    project = (np.eye(7) - line @ np.linalg.pinv(line)) / 0.01
    y, e = project @ values, project @ np.exp(-alpha[:, None] / d)
    mass = np.exp(-0.5 * (2 * a * (y @ e) + a**2 * (e**2).sum(0))) * np.diff(edges)
    for low, high in pairwise(edges[[0, 300, 540, 600]]):
        inside = ((low < post.arrays["d"]) & (post.arrays["d"] < high)).astype(float)
        exact = mass[:, (low < d) & (d < high)].sum() / mass.sum()
        assert exact > 0.003
        assert abs(inside.mean() - exact) < 4 * mcse_mean(inside)
    assert re.search("The data do not constrain (a and )?d", repr(post))
    assert post.summary()["determined"][["d", "k"]].tolist() == [False, True]


@pytest.mark.parametrize("seed", range(6))
def test_both_sides_of_the_kink_of_hg12_get_their_weight(seed):
    """Far from opposition, H follows G12 closely and turns sharply at 0.2."""
    rng = np.random.default_rng(seed)
    alpha = rng.uniform(8, 16, 40)
    values = rng.normal(curve("HG12", alpha, [12, 0.18]), 0.02)
    g12 = np.linspace(-0.0818919, 0.909714, 4001)
    residuals = values - curve("HG12", alpha, [0, g12[:, None]])
    mass = np.exp(-0.5 * 40 * residuals.var(axis=1) / 0.02**2)
    draws = PhaseCurve(alpha, values, 0.02, "HG12", noise="gaussian").sample(seed=1).arrays["G12"]
    assert abs(draws.mean() - mass @ g12 / mass.sum()) < 4 * mcse_mean(draws)


@pytest.mark.parametrize("model", ["HG1G2", "linexp", "pol_linexp"])
def test_intervals_cover_at_their_rate(model):
    rng = np.random.default_rng(6)
    priors = PRIORS[model] | {"sigma": LogUniform(0.01, 0.1)}
    alpha, runs = np.geomspace(0.3, 25, 12), 80
    ranks = []
    for seed, truth in enumerate(from_prior(model, priors, rng, 10 * runs).T[:runs]):
        values = rng.normal(curve(model, alpha, truth), truth[-1])
        post = PhaseCurve(alpha, values, model=model).sample(
            250, seed=seed, priors=priors, threads=1, warn=False
        )
        band = post.predict([5], level=0.8).iloc[0]
        inside = band["ci_low"] < curve(model, np.array([5.0]), truth)[0] < band["ci_high"]
        ranks.append(
            [*((x < t).mean() for x, t in zip(post.arrays.values(), truth, strict=True)), inside]
        )
    *ranks, inside = np.transpose(ranks)
    for own in ranks:
        assert stats.kstest(own, "uniform").pvalue > 0.001
    for covered in [inside, *((own > 0.1) & (own < 0.9) for own in ranks)]:
        assert stats.binomtest(int(covered.sum()), runs, 0.8).pvalue > 0.001


@pytest.mark.parametrize("model", TYPICAL)
def test_defaults_converge_and_derived_intervals_hold_the_best_fit(model):
    observed = PhaseCurve(*simulate(model, np.random.default_rng(7), n=40), model=model)
    post = observed.sample(seed=1)
    assert post.converged
    assert list(post.draws) == [*TYPICAL[model], "sigma"]
    derived, best = post.derived(), pd.Series(observed.fit().derived())
    assert ((derived["ci_low"] < best) & (best < derived["ci_high"])).all()
    assert (derived["share"] == 1).all()


@pytest.fixture(scope="module")
def stony():
    return PhaseCurve(*simulate("HG1G2", np.random.default_rng(8), n=30), 0.02)


def test_the_seed_decides_the_draws(stony):
    one, two = (stony.sample(seed=3, threads=threads) for threads in (1, 2))
    assert one.draws.equals(two.draws)
    assert not one.draws.equals(stony.sample(seed=4).draws)
    assert pickle.loads(pickle.dumps(one)).summary().equals(one.summary())


def test_a_short_run_warns(stony):
    with pytest.warns(ConvergenceWarning, match="G1"):
        stony.sample(30, seed=1)


def test_a_prior_that_outweighs_or_cuts_off_the_data_is_reported(stony):
    assert stony.sample(seed=1).undetermined == []
    assert "G1" in stony.sample(seed=1, priors={"G1": Normal(0.3, 0.005)}).undetermined
    cut = stony.sample(seed=1, priors={"H": (5, 6.9)})
    assert cut.arrays["H"].max() <= 6.9
    assert "H" in cut.undetermined


def test_the_model_that_made_the_data_wins():
    params = {"H": 7, "G1": 0.05, "G2": 0.7}
    observed = PhaseCurve(*simulate("HG1G2", np.random.default_rng(9), 40, 0.01, params))
    table = observed.compare(["HG", "HG1G2", "HG12star"], seed=1)
    assert table["probability"]["HG1G2"] > 0.99
    assert (table["error"] < 0.05).all()


def test_only_like_models_of_the_same_data_are_compared(stony):
    post = stony.sample(seed=1)
    other = PhaseCurve(stony.alpha[1:], stony.values[1:], 0.02, "HG").sample(seed=1)
    with pytest.raises(InputError, match="same observations"):
        model_probabilities([post, other])
    with pytest.raises(InputError, match="one name"):
        model_probabilities([post, post])


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"G": (0, 1)}, "parameters are H, G1 and G2"),
        ({"sigma": (0, 1)}, "rescale_errors"),
        ({"G1": (2, 3)}, "outside its admissible values, 0 to 1"),
        ({"G1": Normal(9, 0.1)}, "outside its admissible values"),
        ({"H": (5, np.inf)}, "finite limits"),
        ({"H": 7}, r"must be \(low, high\)"),
        ({"G1": (0.6, 1), "G2": (0.6, 1)}, "no admissible parameters"),
    ],
)
def test_bad_priors(stony, priors, message):
    with pytest.raises(InputError, match=message):
        stony.sample(priors=priors)


def test_the_noise_needs_a_spare_observation():
    with pytest.raises(InputError, match="Give errors"):
        PhaseCurve([1, 5, 10], [7, 7.3, 7.5]).sample()
