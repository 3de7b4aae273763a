"""The three versions of each baseline are the same algorithm."""

import numpy as np
import pytest
from scipy.stats import truncnorm

from r_compare import bridge, counties, reference
from r_compare.parity import compare_draws

pytestmark = pytest.mark.r


def assert_same_draws(versions, **arguments):
    first, *others = (bridge.call(*version, seed=1, **arguments) for version in versions)
    assert np.ptp(first["delta2"]) > 0
    for other in others:
        for name, draws in first.items():
            np.testing.assert_allclose(other[name], draws, rtol=1e-8)


def test_gibbs():
    versions = (
        ("gibbs.cpp", "gibbs_cpp"),
        ("gibbs.R", "gibbs_loops"),
        ("gibbs.R", "gibbs_vectorised"),
    )
    assert_same_draws(
        versions, **reference.plain_arguments(counties.illinois()), draws=20, burn=5, thin=3
    )


@pytest.mark.parametrize("floors", counties.FLOORS)
def test_metropolis(floors):
    versions = [("constrained.cpp", "metropolis_cpp")]
    versions += [("metropolis.R", f"metropolis_{style}") for style in ("loops", "vectorised")]
    constraints = counties.floors_and_total(floors, restrict="prior")
    model = reference.talk_model(counties.illinois(constraints=constraints))
    proposal = reference.proposal(model)
    assert_same_draws(versions, model=model, proposal=proposal, draws=10, burn=2, thin=2)


@pytest.mark.parametrize(
    "version",
    [("constrained.cpp", "theta_cpp"), ("theta.R", "theta_loops"), ("theta.R", "theta_vectorised")],
)
@pytest.mark.parametrize(("lower", "total"), [(-1, 2), (0.1, 9), (2, 5), (-0.5, 0.3), (-9, -3)])
def test_theta_of_one_area_is_a_truncated_normal(version, lower, total):
    model = {"y": 0, "X": [[1]], "s2": 2, "lower": lower, "total": total}
    model |= {"beta_mean": 0, "beta_precision": [[1]], "scale": 1}
    given = {"beta": np.zeros((4000, 1)), "delta2": np.full(4000, 2)}
    theta = bridge.call(*version, seed=1, model=model, sweeps=2, **given)["theta"]
    exact = truncnorm(lower, total).rvs((1, 4000), random_state=1)
    assert compare_draws("", {"theta": exact}, {"theta": theta[None]}).passed


@pytest.mark.parametrize("total", [3, 8.0, 100 * np.sqrt(2 / np.pi), 70, 90, 200])
def test_region_probability_against_convolution(total):
    # A hundred half-normals, tilted so that the sum's density is well resolved at the total.
    tilt, step = max(100 / total - 1.3, 0), min(total / 100, 1) / 50
    x = (np.arange(1000) + 0.5) * step
    mass = np.exp(-x * x / 2 - tilt * x) * step / np.sqrt(2 * np.pi)
    sums = np.fft.irfft(np.fft.rfft(mass / mass.sum(), 1 << 17) ** 100)
    at = (np.arange(sums.size) + 50) * step
    inside = np.clip((total - at) / step + 0.5, 0, 1) * np.exp(tilt * np.minimum(at - total, step))
    exact = 100 * np.log(mass.sum()) + tilt * total + np.log(sums @ inside)
    zeros = np.zeros(100)
    found = bridge.call(
        "metropolis.R", "log_region", m=zeros, s=zeros + 1, lower=zeros, total=total
    )
    assert found[0] == pytest.approx(exact, abs=0.01)
