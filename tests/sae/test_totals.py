"""Several sets of totals at once."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pyfh
from pyfh import Constraints
from pyfh.sae.engines.latent.system import System, data_sites
from tests.sae.common import (
    allow_short_chains,
    assert_moments,
    leave_coefficients_out,
    with_fixed_link,
)

ROW, COLUMN = np.divmod(np.arange(6), 3)
Y, SE = np.array([0.9, 0.2, 1.4, 0.5, 1.1, 0.1]), 0.6
TRUTH = np.array([0.8, 0.4, 1.1, 0.6, 0.9, 0.3])
# A sharper link would pile up more at the floor than the grid could resolve.
FLOOR, SOFTNESS = 0.1, 0.6


def margins(truth, *groupings):
    return [Constraints(total=np.bincount(by, truth)[by], by=by) for by in groupings]


def known_parameters(constraints, **options):
    """Each area's prior is N(0, 1)."""
    priors = {"prior": pyfh.InverseGamma(1e8, 1e8), "beta_prior": pyfh.Normal(0, 1e-6)}
    given = {"se": SE, "likelihood": "normal", "constraints": constraints} | priors | options
    return pyfh.FayHerriot.from_arrays(given.pop("y", Y), np.ones((6, 1)), **given)


def tables(truth, reach):
    """A fine grid of the 2 × 3 tables with the margins of this one."""
    steps = np.linspace(-reach, reach, 900)
    a, b = (x.ravel() for x in np.meshgrid(steps, steps))
    return truth + np.column_stack([a, b, -a - b, -a, -b, a + b])


@pytest.mark.parametrize("kind", ["gaussian", "posterior", "bounds", "log"])
def test_crossing_margins_against_quadrature(kind):
    theta = tables(TRUTH, 2.5 if kind == "gaussian" else 1)
    constraints, options = margins(TRUTH, ROW, COLUMN), {}
    if kind in ("posterior", "bounds"):
        theta = theta[(theta > FLOOR).all(axis=1)]
        constraints.append(Constraints(lower=FLOOR, restrict=kind))
    # What the prior and the survey see, and the log of its slope in θ.
    eta, seen, y, log_slope = theta, theta, Y, 0
    if kind == "bounds":
        eta = FLOOR + SOFTNESS * np.log(np.expm1((theta - FLOOR) / SOFTNESS))
        log_slope = -special.log_expit((eta - FLOOR) / SOFTNESS)
    if kind == "log":
        theta = theta[(theta > 0).all(axis=1)]
        eta = seen = np.log(theta)
        y, log_slope, options = np.log(Y), -eta, {"transform": "log", "se": SE * Y}
    weights = special.softmax((log_slope - eta**2 / 2 - (y - seen) ** 2 / (2 * SE**2)).sum(axis=1))
    mean = weights @ theta
    sd = np.sqrt(weights @ (theta - mean) ** 2)

    model = with_fixed_link(known_parameters(constraints, **options), SOFTNESS)
    draws = model.sample(10_000, seed=1, thin=2).arrays["theta"]
    for by in (ROW, COLUMN):
        np.testing.assert_allclose((draws - TRUTH) @ (by[:, None] == np.unique(by)), 0, atol=1e-9)
    # The grid's edge at the floor is good to about this.
    assert_moments(draws, mean, sd, 0.003 * sd, 0.003 * sd)


def test_a_maximum_inside_a_total_keeps_the_draws_that_meet_it():
    whole = Constraints(total=TRUTH.sum())
    free = known_parameters(whole).sample(50_000, seed=1).arrays["theta"].reshape(-1, 6)
    kept = free[(free @ (ROW[:, None] == [0, 1]) <= [2.4, 2.2]).all(axis=1)]
    both = [whole, Constraints(max_total={0: 2.4, 1: 2.2}, by=ROW)]
    draws = known_parameters(both).sample(8000, seed=2, thin=2).arrays["theta"]
    error = kept.std(axis=0) / np.sqrt(len(kept))
    assert_moments(draws, kept.mean(axis=0), kept.std(axis=0), error, error)


def counties_by_age(seed):
    rng = np.random.default_rng(seed)
    county, age = np.divmod(np.arange(4 * rng.integers(9, 30)), 4)
    data = pd.DataFrame({"county": county, "age": age, "state": county % 3, "n": 40})
    data["people"] = rng.lognormal(7, 1, len(data)).round()
    data["truth"] = special.expit(age / 3 - 1.5 + rng.normal(0, 0.4, len(data)))
    data["y"] = rng.binomial(40, data.truth) / 40
    return data.assign(floor=data.truth * rng.uniform(0.5, 1, len(data)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("population", [None, "people"])
def test_nested_and_crossing_totals_and_floors_hold_in_every_draw(seed, population):
    data = counties_by_age(seed)
    cases = data.truth * data.people
    sets = [
        Constraints(total=cases.groupby([data[x] for x in by]).sum(), by=by, weights="people")
        for by in (["county"], ["state", "age"], ["state"])
    ]
    fit = pyfh.FayHerriot(
        "y ~ C(age) + (1 | county)", data, area=["county", "age"], size="n", statistic="proportion",
        population=population, constraints=[Constraints(lower="floor"), *sets],
    ).sample(seed=1)  # fmt: skip
    draws = fit.arrays["theta"].reshape(-1, len(data))
    assert fit.converged
    assert fit.estimates().index[1] == "0, 1"
    assert (draws >= data.floor.to_numpy() * (1 - 1e-12)).all()
    assert (draws <= 1).all()
    for codes in (data.county, data.state * 4 + data.age):
        rows = pd.get_dummies(codes).to_numpy() * data.people.to_numpy()[:, None]
        np.testing.assert_allclose(draws @ rows / (data.truth @ rows), 1, rtol=1e-9)


def test_totals_that_contradict_each_other_are_refused_before_sampling():
    (rows,), (columns,) = margins(TRUTH, ROW), margins(1.1 * TRUTH, COLUMN)
    with pytest.raises(pyfh.InfeasibleError, match="total"):
        known_parameters([rows, columns])
    # Each margin allows these bounds alone, and the two together do not.
    ceilings = Constraints(lower=0, upper=[9, 9, 0.1, 0.1, 0.1, 9])
    for margin in margins(TRUTH, ROW, COLUMN):
        known_parameters([ceilings, margin])
    with pytest.raises(pyfh.InfeasibleError, match="total"):
        known_parameters([ceilings, *margins(TRUTH, ROW, COLUMN)])


def test_a_total_on_the_arcsine_scale_against_rejection():
    options = {"y": Y / 2, "transform": "arcsine", "size": 12, "se": None}
    options |= {"prior": pyfh.InverseGamma(1e8, 1e6), "beta_prior": pyfh.Normal(0.7, 1e-6)}
    free = known_parameters(None, **options).sample(100_000, seed=1).arrays["theta"].reshape(-1, 6)
    kept = free[np.abs(free.sum(axis=1) - 2.2) < 0.01]
    draws = known_parameters(Constraints(total=2.2), **options).sample(4000, seed=1).arrays["theta"]
    np.testing.assert_allclose(draws.sum(axis=-1), 2.2, rtol=1e-9)
    error = kept.std(axis=0) / np.sqrt(len(kept))
    assert_moments(draws, kept.mean(axis=0), kept.std(axis=0), error, error)


@allow_short_chains
def test_a_list_of_constraints_is_saved(tmp_path):
    constraints = [Constraints(lower=FLOOR), *margins(TRUTH, ROW, COLUMN)]
    fit = known_parameters(constraints).sample(100, seed=1)
    fit.save(tmp_path / "fit.pyfh")
    again = pyfh.load(tmp_path / "fit.pyfh").model.sample(100, seed=1)
    np.testing.assert_array_equal(again.arrays["theta"], fit.arrays["theta"])


def many_totals(kind, counties=210):
    """Three cells for each county, which has a total. Some effects are shared by all counties."""
    rng, (county, age) = np.random.default_rng(1), np.divmod(np.arange(3 * counties), 3)
    x = rng.normal(size=len(age))
    truth = 50 + 3 * x + 2 * age + rng.normal(0, 3, len(age))
    table = pd.DataFrame({"county": county, "age": age, "x": x, "y": rng.normal(truth, 4)})
    given, limits = {"se": 4, "likelihood": "normal"}, margins(truth, age, county)
    if kind == "panel":
        # Pairs of counties have a total in each year.
        pairs = 3 * (county // 2) + age
        limits = Constraints(total=np.bincount(pairs, truth)[pairs], by=county // 2)
        return pyfh.FayHerriot(
            "y ~ x", table, area="county", time="age", constraints=limits, **given
        )
    if "floors" in kind:
        limits = [Constraints(lower=truth * rng.uniform(0.8, 1, len(age))), *limits]
    return pyfh.FayHerriot("y ~ s(x) + (1 | age)", table, constraints=limits, **given)


@pytest.mark.parametrize("kind", ["crossing", "panel", "floors", "floors given"])
def test_the_order_of_elimination_changes_no_estimate(kind, monkeypatch):
    if "given" in kind:
        leave_coefficients_out(monkeypatch)
    found = []
    for late in (True, False):
        model = many_totals(kind)
        system, fit = System(model.spec, data_sites(model.spec)), model.sample(seed=int(late))
        assert bool(system.late) == late
        for totals in model.spec.region.sets:
            sums = totals.groups.weighted_sums(fit.arrays["theta"][0], totals.weights)
            np.testing.assert_allclose(sums / totals.amounts, 1, rtol=1e-9)
        points = system.prior.start + np.array([[0], [-1], [1], [-4]])
        moments = system.moments(points, system.theta)[:2]
        found.append((np.diff(system.log_likelihoods(points)[0]), moments, fit.estimates()))
        monkeypatch.setattr("pyfh.sae.engines.latent.system._MANY_TOTALS", np.inf)
    likelihoods, moments, (first, second) = zip(*found, strict=True)
    np.testing.assert_allclose(*likelihoods, atol=1e-3)
    np.testing.assert_allclose(*moments, atol=1e-5)
    gaps = (first - second)[["estimate", "sd"]].div(first.sd, axis=0)
    assert gaps.abs().max(axis=None) < 0.15


@pytest.mark.parametrize("kind", ["crossing", "panel", "floors"])
def test_a_factor_grows_no_faster_than_the_totals(kind):
    specs = (many_totals(kind, counties).spec for counties in (400, 1600))
    small, large = (System(spec, data_sites(spec)).form.work for spec in specs)
    assert large < 5 * small
