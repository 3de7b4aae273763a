"""Every kernel, and every way to combine them, leaves a known target invariant."""

from math import log

import numpy as np
import pytest
from scipy import stats

from pyfh import ConvergenceWarning, mcmc
from pyfh.mcmc import (
    Adaptive,
    Block,
    Cycle,
    Gibbs,
    Independence,
    MixtureKernel,
    MixtureProposal,
    Proposal,
    RandomWalk,
    SingleVariable,
    Tempering,
)
from pyfh.mcmc.mixture import Mixture
from tests.mcmc.targets import (
    assert_mean,
    assert_standard_normal,
    normal,
    skewed,
    skewed_scores,
    two_modes,
)
from tests.reference.mcmc import acceptance_rate

DRIFT = Proposal(
    lambda rng, x: x + rng.normal(0.4, 1, len(x)),
    lambda new, x: normal(new - x - 0.4) - len(x) * log(2 * np.pi) / 2,
)
MULTIPLY = Proposal(
    lambda rng, x: x * np.exp(rng.normal(0, 0.7)),
    lambda new, x: -(log(new[0] / x[0]) ** 2) / 0.98 - log(new[0]),
)
UNIFORM = Proposal(lambda rng, x: x + rng.uniform(-2, 2, len(x)), symmetric=True)
OFF_CENTRE = Independence([4, 2, 2], [2, 2.5, 1.5], df=4)
DRAW_B = Gibbs("b", lambda rng, x: rng.normal((x[0] + x[2] / 2) / 1.25, 1.25**-0.5))
DRAW_C = Gibbs("c", lambda rng, x: rng.normal(x[1] / 2))
DRAW_BC = Gibbs([1, 2], lambda rng, x: (b := rng.normal(x[0]), rng.normal(b / 2)))

KERNELS = {
    "default": None,
    "walk": RandomWalk([1.5, 1.5, 1]),
    "walk with cov": RandomWalk(cov=[[4, 4, 2], [4, 6, 3], [2, 3, 3]]),
    "tuned walk": RandomWalk(),
    "t": OFF_CENTRE,
    "t of fractional df": Independence(3, 2, df=2.5),
    "normal": Independence(4, 3.5, df=np.inf),
    "fitted t": Independence(),
    "asymmetric": DRIFT,
    "symmetric": UNIFORM,
    "mixture kernel": MixtureKernel([RandomWalk(0.5), OFF_CENTRE, DRIFT], [1, 3, 1]),
    "mixture proposal": MixtureProposal([RandomWalk(0.5), OFF_CENTRE], [1, 3]),
    "tuned mixture proposal": MixtureProposal([RandomWalk(), Independence()]),
    "nested mixture proposal": MixtureProposal(
        [MixtureProposal([RandomWalk(2), DRIFT]), OFF_CENTRE], [0.4, 0.6]
    ),
    "single variable": SingleVariable(),
    "single variable t": SingleVariable(Independence(2, 2)),
    "blocks": Cycle([Block(["c", "a"]), Block(1, Independence())]),
    "random blocks": MixtureKernel([Block([0, 1], Adaptive()), Block([1, 2], UNIFORM)]),
    "nested blocks": Cycle([Block([2, 0], Block(-1, MULTIPLY)), Block([1, 2], SingleVariable())]),
    "gibbs": Cycle([Block("a"), DRAW_B, DRAW_C]),
    "block gibbs": Cycle([Block("a", MULTIPLY), DRAW_BC]),
    "gibbs between jumps": Cycle([OFF_CENTRE, DRAW_BC]),
    "tempering": Tempering(temperatures=4),
    "tempered t": Tempering(MixtureKernel([OFF_CENTRE, RandomWalk(1)]), [1, 2, 5]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_target_is_invariant(name):
    options = {"burn": 1500, "thin": 4, "names": ["a", "b", "c"], "warn": False}
    result = mcmc.sample(skewed, [1, 1, 1], 2500, seed=1, kernel=KERNELS[name], **options)
    assert_standard_normal(skewed_scores(result.arrays["x"]), precision=0.06)
    np.testing.assert_array_equal(
        result.log_density[:, -1], [skewed(x) for x in result.arrays["x"][:, -1]]
    )


def test_the_hastings_ratio_is_the_right_way_up():
    kernel = Independence(0, 2, df=np.inf)
    result = mcmc.sample(normal, 0, 10_000, seed=1, kernel=kernel, burn=10, thin=1)
    assert_mean(result.arrays["x"] ** 2, 1, precision=0.015)


@pytest.mark.parametrize("scale", [0.5, 2.4, 10])
def test_a_walk_is_accepted_at_the_known_rate(scale):
    kernel = RandomWalk(scale)
    result = mcmc.sample(normal, 0, 20_000, seed=1, kernel=kernel, burn=100, thin=1)
    assert result.acceptance_rate == pytest.approx(2 / np.pi * np.arctan(2 / scale), abs=0.007)


def test_mixtures_are_accepted_as_in_plain_numpy():
    rng = np.random.default_rng(1)
    exact, parts = rng.normal(size=200_000), [stats.t(5, -1.5, 1), stats.t(5, 1.5, 1)]

    def rate(choices):
        def propose(rng, x):
            return rng.permutation(np.concatenate([t.rvs(len(x), rng) for t in choices]))[: len(x)]

        def log_q(new, _):
            return np.log(np.mean([t.pdf(new) for t in choices], axis=0))

        return acceptance_rate(stats.norm.logpdf, exact, propose, log_q, rng)

    proposals = [Independence(-1.5, 1), Independence(1.5, 1)]
    blended, mixed = (
        mcmc.sample(normal, 0, 20_000, seed=1, kernel=combine(proposals), burn=100, thin=1)
        for combine in (MixtureProposal, MixtureKernel)
    )
    assert blended.acceptance_rate == pytest.approx(rate(parts), abs=0.01)
    np.testing.assert_allclose(mixed.acceptance["rate"], [rate([t]) for t in parts], atol=0.012)
    assert blended.acceptance_rate > mixed.acceptance_rate + 0.1


@pytest.mark.parametrize("df", [1, 4, 5, 2.5, np.inf])
@pytest.mark.parametrize("count", [1, 3])
def test_the_compiled_mixture_density_is_scipys(df, count):
    rng = np.random.default_rng(count)
    weights, means = rng.dirichlet(np.ones(count)), rng.normal(size=(count, 3))
    roots = rng.normal(size=(count, 3, 3)) + 2 * np.eye(3)
    points = rng.normal(size=(6, 3)) * np.array([[1], [1], [3], [10], [1e3], [1e60]])
    terms = [
        np.log(weight) + stats.multivariate_t(mean, root.T @ root, df).logpdf(points)
        for weight, mean, root in zip(weights, means, roots, strict=True)
    ]
    ours = Mixture.of(weights, means, roots, df).compiled().evaluate(points)
    np.testing.assert_allclose(ours, np.logaddexp.reduce(terms), rtol=1e-9)


def test_gibbs_moves_a_discrete_parameter_beside_a_tuned_block():
    def log_density(x):
        assert x[0] in (0, 1)
        return log([0.25, 0.75][int(x[0])]) - (x[1] - x[0]) ** 2 / 2

    def draw(rng, x):
        return rng.random() < 1 / (1 + np.exp(0.5 - x[1]) / 3)

    result = mcmc.sample(log_density, [0, 0], seed=1, kernel=Cycle([Gibbs(0, draw), Block(1)]))
    assert_mean(result.arrays["x"], 0.75, precision=0.03)
    assert result.acceptance.index.tolist() == ["Gibbs on x[0]", "RandomWalk on x[1]"]
    assert result.acceptance["rate"].iloc[0] == 1


def test_each_kernel_gets_its_share_of_the_turns():
    kernel = MixtureKernel([RandomWalk(1), RandomWalk(5)], [3, 1])
    table = mcmc.sample(normal, 0, 5000, seed=1, kernel=kernel, burn=50, thin=2).acceptance
    assert table.index.tolist() == ["RandomWalk #1", "RandomWalk #2"]
    assert table["proposals"].sum() == 40_000
    assert table["proposals"].iloc[0] == pytest.approx(30_000, abs=400)


@pytest.mark.parametrize("size", [1, 3])
def test_tempering_weighs_modes_20_sd_apart(size):
    result = mcmc.sample(two_modes, np.full(size, -10), 2000, seed=1, kernel=Tempering())
    assert_mean(1.0 * (result.arrays["x"][..., 0] > 0), 0.7, precision=0.012)
    assert (result.acceptance.filter(like="Swap", axis=0)["rate"] > 0.3).all()


def test_tempering_warns_when_states_do_not_travel():
    kernel = Tempering(RandomWalk(1), [1, 1e6])
    with pytest.warns(ConvergenceWarning, match="up the temperatures and back"):
        mcmc.sample(normal, np.zeros(4), seed=1, kernel=kernel, burn=2000, thin=10)


def test_light_tails_are_reported_even_when_the_draws_look_well():
    def cauchy(x):
        return -log(1 + x[0] ** 2)

    with pytest.warns(ConvergenceWarning, match="^The independence proposal .* lighter tails"):
        result = mcmc.sample(
            cauchy, 0, seed=1, kernel=Independence(0, 3, df=np.inf), burn=9, thin=3
        )
    assert not result.converged


@pytest.mark.parametrize("seed", range(5))
def test_only_a_narrow_normal_proposal_is_called_light(seed):
    def problem(kernel):
        options = {"kernel": kernel, "burn": 100, "thin": 1, "warn": False}
        return mcmc.sample(normal, 0, seed=seed, **options).tail_problem

    narrow = Independence(0, 0.5, df=np.inf)
    assert "lighter tails" in problem(narrow)
    assert "lighter tails" in problem(MixtureProposal([narrow, Independence(0, 0.3, df=np.inf)]))
    assert problem(MixtureProposal([narrow, RandomWalk(2)])) is None
    assert problem(Independence(0, 0.5, df=3)) is None
    assert problem(MixtureKernel([narrow, RandomWalk(2)])) is None
    assert problem(MixtureKernel([narrow, Independence(0, 2)])) is None
