from itertools import product

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.sae.fit.rounding import controlled
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.region.constraints import Totals

DATA = pyfh.datasets.illinois()


def fitted(seed=1, **constraints):
    model = pyfh.FayHerriot(
        "acres ~ corn", DATA, se="se", area="county", constraints=pyfh.Constraints(**constraints)
    )
    return model.sample(seed=seed)


def rounded(values, *sets):
    free = np.full(len(values), np.inf)
    return controlled(values, np.ones(len(values)), np.array([-free, free]), free, sets)


def totals(codes, amounts, exact=True):
    groups = Groups(np.array(codes), pd.RangeIndex(len(amounts)))
    return Totals(groups, np.ones(len(codes)), np.array(amounts, float), exact)


def test_rounding_is_the_best_of_all_that_keep_both_margins():
    rng, every = np.random.default_rng(1), np.array(list(product(range(2), repeat=9)))
    margins = np.divmod(np.arange(9), 3)
    for _ in range(20):
        # A mixture of whole tables with the same margins.
        values = 5 + rng.dirichlet(np.ones(4)) @ [
            np.eye(3)[rng.permutation(3)].ravel() for _ in "abcd"
        ]
        sets = [totals(codes, [16, 16, 16]) for codes in margins]
        allowed = [x for x in 5 + every if all((s.sums(x) == 16).all() for s in sets)]
        found = rounded(values, *sets)
        assert all((s.sums(found) == 16).all() for s in sets)
        best = ((allowed - values) ** 2).sum(axis=1).min()
        assert ((found - values) ** 2).sum() == pytest.approx(best)


def test_where_nearest_multiples_disagree_the_larger_total_keeps_its_own():
    codes = np.arange(20) // 2
    found = rounded(np.full(20, 5.2), totals(codes, [10.4] * 10), totals([0] * 20, [104]))
    assert found.sum() == 104
    assert set(np.bincount(codes, found)) == {10, 11}


def test_rounding_keeps_every_set_of_constraints():
    data = DATA.assign(half=DATA.index % 2, state=DATA.truth.round(-1).sum())
    sets = [pyfh.Constraints(total="state")]
    for by in ("district", "half"):
        sets.append(pyfh.Constraints(total=data.truth.round(-1).groupby(data[by]).sum(), by=by))
    fit = pyfh.FayHerriot("acres ~ corn", data, se="se", constraints=sets).sample(seed=1)
    estimate = fit.publish(round_to=10).estimate
    for given in sets[1:]:
        assert estimate.groupby(data[given.by]).sum().tolist() == given.total.tolist()
    assert (estimate - fit.estimates().estimate).abs().max() < 10


def test_a_tiny_area_is_not_rounded_up_to_its_floor():
    data = DATA.assign(acres=100 * DATA.acres, se=100 * DATA.se, floor=100 * DATA.lower_loose)
    data.loc[0, ["acres", "se", "floor"]] = 1.2, 0.05, 1
    limits = pyfh.Constraints(lower="floor", restrict="posterior")
    fit = pyfh.FayHerriot("acres ~ corn", data, se="se", constraints=limits).sample(seed=1)
    table = fit.publish(round_to=100)
    assert table.loc[0, ["estimate", "publish"]].tolist() == [0, False]
    assert (table.estimate >= data.floor)[1:].all()
    by_size = fit.publish(round_to={0: 0.1, 1000: 100})
    assert by_size.loc[0, ["estimate", "publish"]].tolist() == [1.2, True]
    assert by_size.estimate[1:].equals(table.estimate[1:])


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
    assert rounded(np.full(10, 0.6), totals([0] * 10, [6.9], exact=False)).sum() == 6


def test_a_weighted_total_is_kept_to_half_a_weight():
    weights = np.linspace(1, 3, len(DATA))
    total = weights @ DATA.acres
    table = fitted(total=total, weights=weights).publish(round_to=20)
    assert abs(weights @ table.estimate - total) <= 20 * 3 / 2


def test_floors_give_way_to_the_total_under_a_coarse_unit():
    table = fitted(lower="lower_loose", total=DATA.truth.sum()).publish(round_to=200)
    assert table.estimate.sum() == 11_800
    assert not table.publish[table.estimate == 0].any()


def test_a_total_that_rounding_cannot_keep_is_named():
    fit = fitted(total=DATA.truth.sum())
    with pytest.warns(pyfh.PyfhWarning, match="miss the total"):
        fit.publish(round_to=10, at_most=fit.estimates().estimate)


@pytest.mark.parametrize("unit", [0, "ten", {}, {0: -1}, np.inf])
def test_a_bad_unit_is_refused(unit):
    with pytest.raises(pyfh.InputError, match="round_to must be"):
        pyfh.FayHerriot("acres ~ corn", DATA, se="se").eblup().publish(round_to=unit)
