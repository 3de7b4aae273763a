from itertools import product

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.sae.fit.rounding import round_to_total

DATA = pyfh.datasets.illinois()


def fitted(seed=1, **constraints):
    model = pyfh.FayHerriot(
        "acres ~ corn", DATA, se="se", area="county", constraints=pyfh.Constraints(**constraints)
    )
    return model.sample(seed=seed)


def test_rounding_is_the_best_of_all_that_add_up():
    rng = np.random.default_rng(1)
    for _ in range(60):
        values = rng.uniform(1, 4, 4)
        low, total = np.ceil(values - rng.exponential(1, 4)).clip(0), np.round(values.sum())
        found = round_to_total(values, low, np.full(4, 5.0), np.ones(4), total, exact=True)
        every = np.array(list(product(range(6), repeat=4)))
        allowed = every[(every >= low).all(axis=1) & (every.sum(axis=1) == total)]
        if found is None:
            assert not len(allowed)
        else:
            assert (found >= low).all() and found.sum() == total
            best = ((allowed - values) ** 2).sum(axis=1).min()
            assert ((found - values) ** 2).sum() == pytest.approx(best)


def test_the_flag_follows_the_cv():
    fit = pyfh.FayHerriot("acres ~ corn", DATA, se="se").integrate()
    table = fit.publish(max_cv=fit.estimates().cv.median())
    assert table.publish.sum() == 51
    assert table.cv[table.publish].max() < table.cv[~table.publish].min()
    pd.testing.assert_frame_equal(table.drop(columns="publish"), fit.estimates())


def test_unconverged_draws_are_not_for_publishing():
    with pytest.warns(pyfh.ConvergenceWarning):
        fit = pyfh.FayHerriot("acres ~ corn", DATA, se="se").sample(20, method="gibbs", seed=1)
    assert not fit.publish().publish.any()


@pytest.mark.parametrize("unit", [0.1, 1, 10])
def test_rounding_keeps_floors_and_each_groups_total(unit):
    totals = DATA.groupby("district").truth.sum().round(-1)
    fit = fitted(lower="lower_loose", total=totals, by="district")
    table, before = fit.publish(round_to=unit), fit.estimates()
    assert (table.estimate.round(1) == table.estimate).all()
    np.testing.assert_allclose(table.estimate / unit, (table.estimate / unit).round())
    np.testing.assert_allclose(table.estimate.groupby(DATA.district.to_numpy()).sum(), totals)
    assert (table.estimate.to_numpy() >= DATA.lower_loose).all()
    assert (table.ci_low <= before.ci_low).all()
    assert (table.ci_high >= before.ci_high).all()
    assert table.estimate.between(table.ci_low, table.ci_high).all()
    assert (table.estimate - before.estimate).abs().max() < 1.01 * unit
    assert (table.sd >= before.sd).all()


def test_rounding_keeps_a_benchmark():
    total = round(DATA.acres.sum()) + 17
    assert fitted().benchmark(total).publish(round_to=1).estimate.sum() == total


def test_rounding_stays_under_a_ceiling():
    values, free = np.full(10, 0.6), np.full(10, np.inf)
    assert round_to_total(values, -free, free, np.ones(10), 6.9, exact=False).sum() == 6


def test_a_weighted_total_is_kept_to_half_a_weight():
    weights = np.linspace(1, 3, len(DATA))
    total = weights @ DATA.acres
    table = fitted(total=total, weights=weights).publish(round_to=20)
    assert abs(weights @ table.estimate - total) <= 20 * 3 / 2


def test_a_unit_too_coarse_for_the_floors_is_refused():
    fit = fitted(lower="lower_loose", total=DATA.truth.sum())
    with pytest.raises(pyfh.InfeasibleError, match="smaller unit"):
        fit.publish(round_to=200)
