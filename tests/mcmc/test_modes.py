"""A mode that a run was shown is kept, or its loss is reported."""

import pickle
from math import exp, log, log1p

import numpy as np
import pytest

from pyfh import ConvergenceWarning, mcmc
from tests.mcmc.targets import assert_mean

WIDE = np.zeros(5)


def unequal_modes(gap=8.0, sd=0.2, share=0.3):
    """A standard normal in five dimensions, and a narrow one beside it, and the latter's centre."""
    centre = np.array([gap, 0, 0, 0, 0])

    def log_density(x):
        wide = log1p(-share) - x @ x / 2
        narrow = log(share / sd**5) - (x - centre) @ (x - centre) / 2 / sd**2
        return max(wide, narrow) + log1p(exp(-abs(wide - narrow)))

    return log_density, centre


def in_mode(result, centre, sd=0.2):
    return 1.0 * (np.linalg.norm(result.arrays["x"] - centre, axis=2) < 5 * sd)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("gap", "sd"), [(8, 0.2), (0.5, 0.05)])
def test_a_mode_with_chains_started_in_it_is_kept(gap, sd, seed):
    log_density, narrow = unequal_modes(gap, sd)
    result = mcmc.sample(log_density, [WIDE, WIDE, narrow, narrow], seed=seed)
    assert_mean(in_mode(result, narrow, sd), 0.3, precision=0.02)


@pytest.mark.parametrize("seed", range(2))
def test_tempering_finds_a_narrow_mode(seed):
    log_density, narrow = unequal_modes()
    result = mcmc.sample(log_density, WIDE, seed=seed, kernel=mcmc.Tempering())
    assert_mean(in_mode(result, narrow), 0.3, precision=0.02)


def test_a_kernel_that_cannot_jump_says_which_mode_it_lost():
    log_density, narrow = unequal_modes(gap=4, sd=0.1)
    with pytest.warns(ConvergenceWarning, match=r"miss a mode near \((4|3\.9).*about (2[6-9]|3)"):
        result = mcmc.sample(log_density, [WIDE] * 3 + [narrow], seed=7, kernel=mcmc.RandomWalk())
    assert not in_mode(result, narrow).any()
    assert not pickle.loads(pickle.dumps(result)).converged


def test_a_start_in_a_mode_of_no_weight_raises_no_alarm():
    log_density, narrow = unequal_modes(gap=12, share=1e-6)
    result = mcmc.sample(log_density, [WIDE, WIDE, narrow, narrow], seed=1)
    assert result.converged
    assert not in_mode(result, narrow).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_python_kernel_does_not_scatter_chains_out_of_their_modes(seed):
    log_density, narrow = unequal_modes()
    nudge = mcmc.Proposal(lambda rng, x: x + rng.normal(0, 0.1, 5), symmetric=True)
    kernel = mcmc.MixtureKernel([mcmc.RandomWalk(), nudge], [9, 1])
    starts = [WIDE, WIDE, narrow, narrow]
    with pytest.warns(ConvergenceWarning):
        result = mcmc.sample(log_density, starts, 200, seed=seed, kernel=kernel, burn=2000, thin=1)
    assert in_mode(result, narrow).mean(axis=1).round().tolist() == [0, 0, 1, 1]
