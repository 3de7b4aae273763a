import numpy as np
import pytest
from scipy import stats

from pyfh import InputError, SamplingError, mcmc
from tests.mcmc.targets import normal

# The largest ratio of exp(-x²/2) to the Cauchy density, which is reached at x = ±1.
LOG_BOUND = np.log(2 * np.pi) - 0.5


@pytest.mark.parametrize("envelope", [stats.cauchy(), mcmc.Independence(0, 1, df=1)])
def test_draws_and_acceptance_are_exact(envelope):
    result = mcmc.rejection_sample(normal, envelope, LOG_BOUND, 20_000, seed=1)
    assert stats.kstest(result.arrays["x"].ravel(), "norm").pvalue > 0.001
    assert result.acceptance_rate == pytest.approx(np.sqrt(np.e / (2 * np.pi)), abs=0.01)
    assert result.converged


@pytest.mark.parametrize(
    "envelope", [stats.multivariate_normal([0, 0]), mcmc.Independence([0, 0], 1, df=np.inf)]
)
def test_a_bound_that_is_reached_everywhere_holds(envelope):
    result = mcmc.rejection_sample(normal, envelope, np.log(2 * np.pi), 4000, seed=1, bounds=(0, 9))
    assert result.acceptance_rate == pytest.approx(0.25, abs=0.015)
    assert stats.kstest(result.arrays["x"].ravel(), "halfnorm").pvalue > 0.001


def test_a_violated_bound_is_an_error():
    with pytest.raises(SamplingError, match=r"bound is violated: at \[-?(0\.9|1\.0)"):
        mcmc.rejection_sample(normal, stats.cauchy(), LOG_BOUND - 0.001, seed=1)


def test_a_hopeless_envelope_is_given_up_early():
    with pytest.raises(SamplingError, match=r"Only 0 of \d\d,\d{3} proposals"):
        mcmc.rejection_sample(normal, stats.cauchy(), 50, seed=1, max_proposals=10**6)


@pytest.mark.parametrize("envelope", [mcmc.Independence(), mcmc.RandomWalk(1), stats.poisson(1)])
def test_an_envelope_must_be_a_given_density(envelope):
    with pytest.raises(InputError, match="Independence"):
        mcmc.rejection_sample(normal, envelope, 5)
