import numpy as np
import pytest

import pyfh
from tests.sae.common import illinois
from tests.sae.farms import harvested, planted, share, table, theta

DATA = pyfh.datasets.illinois().assign(half=lambda d: d.index % 2)
MARGINS = [
    pyfh.Constraints(total=DATA.groupby(by).truth.sum(), by=by) for by in ("district", "half")
]


def sums(fit, by):
    return np.stack([theta(fit)[..., DATA[by] == key].sum(-1) for key in sorted(set(DATA[by]))], -1)


@pytest.fixture(scope="module")
def fit():
    return illinois(DATA).sample(100, seed=1)


def test_crossing_margins_are_raked(fit):
    raked = theta(fit).copy()
    for given in MARGINS * 60:
        for key, total in given.total.items():
            own = raked[..., DATA[given.by] == key]
            raked[..., DATA[given.by] == key] = own * total / own.sum(-1, keepdims=True)
    together = fit.benchmark(MARGINS)
    in_turn = fit.benchmark(MARGINS[1].total, by="half").benchmark(MARGINS[0].total, by="district")
    np.testing.assert_allclose(theta(together), raked, rtol=1e-10)
    np.testing.assert_allclose(theta(in_turn), raked, rtol=1e-10)
    assert "by ratio to 2 sets of totals" in repr(together)


def test_an_eblup_keeps_both_margins_and_has_the_errors_of_draws(tmp_path):
    eblup = illinois(DATA).eblup().benchmark(MARGINS)
    for given in MARGINS:
        found = eblup.aggregate(given.by).sort_index()
        np.testing.assert_allclose(found.estimate, given.total)
        assert found.sd.max() < 1e-3
    drawn = illinois(DATA).sample(seed=1).benchmark(MARGINS)
    np.testing.assert_allclose(eblup.estimates().sd, drawn.estimates().sd, rtol=0.08)
    eblup.save(tmp_path / "fit.pyfh")
    np.testing.assert_allclose(pyfh.load(tmp_path / "fit.pyfh").estimates(), eblup.estimates())


def test_a_benchmark_that_contradicts_an_earlier_one_is_refused(fit):
    for start in (fit, illinois().eblup()):
        with pytest.raises(pyfh.InfeasibleError, match="earlier benchmark"):
            start.benchmark(11_799).benchmark(11_900)


def test_totals_with_other_weights_both_hold(fit):
    weights = np.where(DATA.half, 1.0, 3.0) + DATA.index / 100
    found = theta(fit.benchmark(11_799).benchmark(weights @ DATA.truth, weights=weights))
    np.testing.assert_allclose(found.sum(-1), 11_799)
    np.testing.assert_allclose(found @ weights, weights @ DATA.truth)


def test_a_difference_shifts_alike_all_areas_that_no_bound_holds(fit, tmp_path):
    given = pyfh.Constraints(lower="lower", total=DATA.truth.sum())
    moved = fit.benchmark([given], "difference")
    floors, after = DATA.lower.to_numpy(), theta(moved)
    np.testing.assert_allclose(after.sum(-1), DATA.truth.sum())
    before = np.maximum(theta(fit), floors)
    shift = (after - before).min(-1, keepdims=True)
    np.testing.assert_allclose(after, np.maximum(before + shift, floors))
    assert (after == floors).any()
    moved.save(tmp_path / "fit.pyfh", data=True)
    again = pyfh.load(tmp_path / "fit.pyfh").benchmark(MARGINS[1:])
    assert (theta(again) >= floors).all()


def test_a_maximum_moves_only_the_draws_above_it(fit):
    before = theta(fit).sum(-1)
    capped = fit.benchmark(pyfh.Constraints(max_total=np.median(before)))
    np.testing.assert_allclose(theta(capped).sum(-1), np.minimum(before, np.median(before)))


def test_the_models_totals_and_floors_are_kept():
    data = table()
    districts = data.groupby("soil").truth.sum()
    found = theta(planted().benchmark(districts, by="soil"))
    np.testing.assert_allclose(found[..., :24].sum(-1), data.total[0])
    np.testing.assert_allclose(found[..., ::3].sum(-1), districts[0])
    assert (found >= data.floor.to_numpy()).all()


@pytest.mark.parametrize("method", ["ratio", "difference"])
def test_shares_stay_between_zero_and_one(method):
    rest = pyfh.derive(lambda x: 1 - x, share())
    for fit, mean in [(share(), 0.99), (rest, 0.03)]:
        found = theta(fit.benchmark(48 * mean, method))
        np.testing.assert_allclose(found.mean(-1), mean)
        assert found.min() >= 0 and found.max() <= 1


def test_areas_at_zero_rise_when_the_others_are_full():
    half = pyfh.derive(lambda x: x * (x > np.median(x, axis=-1, keepdims=True)), share())
    found = theta(half.benchmark(25))
    assert (theta(half).sum(-1) < 24).all()
    np.testing.assert_allclose(found.sum(-1), 25)
    assert ((found >= theta(half)) & (found <= theta(share()))).all()


def test_no_county_harvests_more_than_it_planted(tmp_path):
    data, acres = table(), theta(planted())
    totals = 0.99 * data.groupby("state").total.first()
    pyfh.derive(np.multiply, planted(), share()).save(tmp_path / "fit.pyfh")
    free = pyfh.derive(np.multiply, planted(), share(), bounded=False)
    assert (theta(free.benchmark(totals, by="state")) > acres).any()
    for fit in (
        pyfh.load(tmp_path / "fit.pyfh").benchmark(totals, by="state"),
        free.benchmark(totals, by="state", at_most=planted()),
    ):
        assert (theta(fit) <= acres).all()
        np.testing.assert_allclose(theta(fit)[..., :24].sum(-1), totals["north"])
    with pytest.raises(pyfh.InfeasibleError, match="bounded=False"):
        pyfh.derive(np.multiply, planted(), share()).benchmark(totals * 1.02, by="state")


def test_a_share_that_passes_one_by_rounding_keeps_the_order():
    full = pyfh.derive(lambda x: np.where(x > 0.97, 1 + 3e-16, x), share(), bounded=False)
    totals = 0.99 * table().groupby("state").total.first()
    found = pyfh.derive(np.multiply, planted(), full).benchmark(totals, by="state")
    assert (theta(found) <= theta(planted())).all()


def test_a_districts_share_has_an_interval(tmp_path):
    districts = [fit.by("district") for fit in (harvested(), planted())]
    ratio = pyfh.derive(np.divide, *districts)
    expected = theta(harvested())[..., 6:12].sum(-1) / theta(planted())[..., 6:12].sum(-1)
    np.testing.assert_allclose(theta(ratio)[..., 1], expected)
    districts[1].save(tmp_path / "fit.pyfh", data="state")
    states = pyfh.load(tmp_path / "fit.pyfh").by("state").estimates()
    np.testing.assert_allclose(states.estimate, table().total.unique())
    assert (states.sd < 1e-6).all()


def test_groups_of_means_are_averages():
    data = table()
    options = {"se": "share_se", "area": "county", "statistic": "mean", "size": 5}
    fit = pyfh.FayHerriot("share ~ 1", data, population="farms + 5", **options).sample(seed=1)
    expected = np.average(theta(fit), -1, data.farms + 5)
    np.testing.assert_allclose(theta(fit.by("district").by())[..., 0], expected)
    with pytest.raises(pyfh.InputError, match="do not add up"):
        fit.aggregate("district")
    with pytest.raises(pyfh.InputError, match="weights="):
        pyfh.FayHerriot("share ~ 1", data, **options).sample(seed=1).by("state")


@pytest.mark.parametrize("by", ["state", None])
def test_groups_keep_times_and_responses_apart(by, tmp_path):
    from tests.sae.panels import panel, responses

    for model in (panel(), responses()):
        fit = model.sample(seed=1)
        fit.by(by, average=False).save(tmp_path / "fit.pyfh")
        found = pyfh.load(tmp_path / "fit.pyfh").estimates()
        np.testing.assert_allclose(found.iloc[:, 2:], fit.aggregate(by))
        assert found.index.nlevels == 2
        first, second = fit.estimates().index.unique(0)[:2]
        each = fit.estimates().estimate
        np.testing.assert_allclose(
            fit.difference(first, second).estimate, each[first] - each[second]
        )


def test_ranks_and_differences(fit):
    draws = theta(fit).reshape(-1, 102)
    ranks = 1 + (draws > draws[:, [5]]).sum(1)
    assert fit.ranks().iloc[5].tolist() == np.sort(ranks)[[199, 9, 389]].tolist()
    assert fit.ranks("half", ascending=True).ci_high.max() == 51
    first, second = DATA.county[[5, 9]]
    gap, found = draws[:, 5] - draws[:, 9], fit.difference(first, second).iloc[0]
    expected = [gap.mean(), gap.std(ddof=1), *np.quantile(gap, [0.025, 0.975])]
    np.testing.assert_allclose(found, expected)
    exact = illinois().eblup().difference(first, second).iloc[0]
    np.testing.assert_allclose(exact[:2], found[:2], atol=0.15 * found.sd)
    with pytest.raises(pyfh.InputError, match="no area 'Atlantis'"):
        fit.difference(first, "Atlantis")


def test_thinned_fits_stay_converged_and_in_step(tmp_path):
    planted().thinned(50).save(tmp_path / "fit.pyfh")
    few = pyfh.load(tmp_path / "fit.pyfh")
    assert few.converged
    ratio = pyfh.derive(np.divide, harvested().thinned(50), few)
    np.testing.assert_allclose(theta(ratio), (theta(harvested()) / theta(planted()))[:, ::20])
    with pytest.raises(pyfh.InputError, match="must divide"):
        planted().thinned(300)


def test_combined_fits_keep_their_totals_and_gain_zeros(tmp_path):
    none = table()[:2].assign(county=["900", "901"], crop="oats", farms=0)
    both = pyfh.combine({"corn": planted(), "oats": planted(1)}, "crop", zeros=none)
    both.save(tmp_path / "fit.pyfh", data=True)
    both = pyfh.load(tmp_path / "fit.pyfh")
    assert both.estimates().index[[0, 48, 97]].tolist() == ["000, corn", "000, oats", "901, oats"]
    np.testing.assert_array_equal(theta(both)[..., 48:96], theta(planted(1)))
    published = both.publish(round_to=100, disclose=True)
    assert published.iloc[-1, 2:].tolist() == [0, 0, 0, 0, 0, True]
    assert published.estimate[48:72].sum() == round(table(1).total[0], -2)
    with pytest.raises(pyfh.InputError, match="Several fits have 000"):
        pyfh.combine([planted(), planted(1)])
