import numpy as np
import pytest
from scipy import stats

from pyfh import ConvergenceWarning, InputError, mcmc
from tests.mcmc.targets import normal, skewed, two_modes

LOG_2PI = np.log(2 * np.pi)
INTEGRALS = {
    "rosenbrock": (mcmc.rosenbrock, [0, 0], {}, LOG_2PI),
    "skewed": (skewed, [1, 1, 1], {}, np.log(2) + LOG_2PI),
    "gaussian": (
        lambda x: normal(x * 1e5) - 1e4,
        np.zeros(10),
        {},
        5 * np.log(2e-10 * np.pi) - 1e4,
    ),
    "bounded": (lambda x: -x.sum(), [1, 1], {"bounds": (0, 2)}, 2 * np.log(1 - np.exp(-2))),
    "uniform": (lambda x: 0, [1, 1], {"bounds": (0, 3)}, np.log(9)),
    "two modes": (two_modes, [10], {"kernel": mcmc.Tempering()}, LOG_2PI / 2),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_known_integrals(name):
    log_density, start, options, exact = INTEGRALS[name]
    found = mcmc.bridge(mcmc.sample(log_density, start, seed=1, **options))
    assert found.error < 0.04
    assert abs(found.log_integral - exact) < 4 * found.error


@pytest.mark.parametrize(
    ("kernel", "draws"), [(mcmc.RandomWalk(1.5), 2500), (mcmc.Independence(0, 1, df=50), 300)]
)
def test_the_error_is_the_spread_of_repeated_runs(kernel, draws):
    options = {"kernel": kernel, "burn": 100, "thin": 1, "warn": False}
    runs = (mcmc.sample(normal, [0, 0], draws, seed=seed, **options) for seed in range(100))
    found = np.array([mcmc.bridge(run) for run in runs if run.converged])
    z = (found[:, 0] - LOG_2PI) / found[:, 1]
    assert abs(z.mean()) < 0.5
    assert 0.8 < z.std() < 1.22


def test_rejection_draws_can_be_bridged():
    found = mcmc.bridge(mcmc.rejection_sample(normal, stats.cauchy(), 2, 4000, seed=1))
    assert abs(found.log_integral - LOG_2PI / 2) < 4 * found.error < 0.03


def test_model_probabilities_and_averages_of_a_conjugate_pair():
    y, priors = 2.0, {"narrow": 0.5, "wide": 5.0}

    def posterior(sd, seed):
        constant = LOG_2PI + np.log(sd)
        return mcmc.sample(lambda x: normal(x - y) + normal(x / sd) - constant, 0, seed=seed)

    runs = {name: posterior(sd, seed) for seed, (name, sd) in enumerate(priors.items())}
    table = mcmc.model_probabilities(runs, prior={"wide": 3, "narrow": 1})
    variances = np.square(list(priors.values()))
    exact = np.array([1, 3]) * stats.norm.pdf(y, 0, np.sqrt(1 + variances))
    exact /= exact.sum()
    assert (abs(table["probability"] - exact) < 4 * table["probability_error"]).all()
    assert table["probability_error"].tolist() == pytest.approx(
        [table["probability"].prod() * np.hypot(*table["error"])] * 2
    )

    average = mcmc.model_average(
        table, {name: run.arrays["x"][..., 0] for name, run in runs.items()}
    )
    shrink = variances / (1 + variances)
    mean = exact @ shrink * y
    assert abs(average["mean"] - mean) < 4 * average["error"] < 0.08
    assert average["sd"] == pytest.approx(
        np.sqrt(exact @ (shrink + (shrink * y - mean) ** 2)), 0.04
    )


def test_draws_that_have_not_converged_warn_again():
    options = {"kernel": mcmc.RandomWalk(0.05), "burn": 0, "thin": 1, "warn": False}
    with pytest.warns(ConvergenceWarning, match="have not converged"):
        mcmc.bridge(mcmc.sample(normal, 0, seed=1, **options))


def test_what_cannot_be_integrated_is_refused():
    with pytest.raises(InputError, match="too few"):
        mcmc.bridge(mcmc.sample(normal, 0, 10, seed=1, warn=False))
    coin = mcmc.Gibbs(0, lambda rng, x: rng.integers(2))
    with pytest.raises(InputError, match="continuous"):
        mcmc.bridge(mcmc.sample(lambda x: 0, 0, seed=1, kernel=coin, warn=False))
    with pytest.raises(InputError, match="a weight for each of a"):
        mcmc.model_probabilities({"a": mcmc.Evidence(0, 0)}, prior={"b": 1})
