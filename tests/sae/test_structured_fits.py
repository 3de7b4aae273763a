"""What users do with models of space, time and several responses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import pyfh
from pyfh.sae.comparison import leave_one_out
from pyfh.sae.inputs.neighbours import adjacency
from tests.sae.common import allow_conflicts, allow_short_chains, allow_variance_at_an_end
from tests.sae.panels import NAMES, PAIRS, PANEL, TABLE, YEARS, panel, records, responses, spatial

FEW = {"draws": 60, "seed": 1, "thin": 1, "burn": 0}
FORECAST = PANEL.assign(y=PANEL["y"].mask(PANEL["year"] == 2022))
FLOORS = pyfh.Constraints(lower="floor", total="total", by="state")
UNITS = records()


def unit_level(formula="y ~ x", one_year=True, **options):
    units, areas = (UNITS[UNITS["year"] == 2019], TABLE) if one_year else (UNITS, PANEL)
    return pyfh.UnitLevel(formula, units, area="area", areas=areas, population="N", **options)


def proportions(**options):
    return pyfh.FayHerriot(
        "p ~ x", PANEL, area="area", time="year", statistic="proportion", size="n", **options
    )


FITS = {
    "bym2": lambda: spatial().sample(**FEW),
    "sar, integrated": lambda: spatial(effect=pyfh.SAR, nested_in="district").integrate(),
    "benchmarked eblup": lambda: (
        panel(error_correlation=[0.4]).eblup().benchmark("total", by="state")
    ),
    "panel with floors": lambda: panel(
        FORECAST, effects=[pyfh.SAR(PAIRS), pyfh.RandomWalk()], constraints=FLOORS
    ).sample(**FEW),
    "totals of some years": lambda: panel(constraints=pyfh.Constraints(total={2020: 510})).sample(
        **FEW
    ),
    "means": lambda: spatial(statistic="mean", size="n", population="N").sample(**FEW),
    "statistic total": lambda: panel(statistic="total", exposure="N", error_correlation=0.3).sample(
        **FEW
    ),
    "proportions with a total": lambda: proportions(
        population="N", constraints=pyfh.Constraints(total=dict.fromkeys(YEARS, 10.5))
    ).sample(**FEW),
    "responses": lambda: responses(error_correlation=0.3).sample(**FEW),
    "responses with limits": lambda: responses(
        constraints=pyfh.Constraints(lower={"y": "floor"}, total={"y": "total"}, by="state")
    ).sample(**FEW),
    "responses as means": lambda: responses(
        statistic="mean", size="n", population="N", nested_in="district"
    ).sample(**FEW),
    "responses in space and time": lambda: responses(
        PANEL,
        time="year",
        effects=[pyfh.BYM2(PAIRS)],
        error_correlation=0.3,
        constraints=pyfh.Constraints(lower={"y": "floor"}, total={"y": "total"}, by="state"),
    ).sample(**FEW),
    "eblup of responses in districts": lambda: responses(nested_in="district").eblup(),
    "t over time": lambda: panel(residual=pyfh.StudentT()).sample(**FEW),
    "records in space": lambda: unit_level(effects=[pyfh.BYM2(PAIRS)], constraints=FLOORS).sample(
        **FEW
    ),
    "records over time": lambda: unit_level("high ~ x", False, time="year").sample(**FEW),
    "records with two responses": lambda: unit_level("y + other ~ x").sample(**FEW),
    "derived": lambda: pyfh.derive(np.log, panel().sample(**FEW), name="log y"),
}


@pytest.mark.parametrize("kind", FITS)
@allow_conflicts
@allow_short_chains
@allow_variance_at_an_end
def test_a_fit_keeps_its_limits_is_saved_and_is_reported(kind, tmp_path):
    fit = FITS[kind]()
    table, region = fit.publish(round_to=0.001), fit.spec.region
    assert np.isfinite(table[["estimate", "sd"]]).all(axis=None)
    values = (
        fit.arrays["theta"] if hasattr(fit, "arrays") else fit.estimates()["estimate"].to_numpy()
    )
    assert (values >= region.lower).all()
    if totals := fit.totals:
        gaps = totals.groups.weighted_sums(values, totals.weights) - totals.amounts
        np.testing.assert_allclose(gaps, 0, atol=1e-7)
        np.testing.assert_allclose(totals.sums(table["estimate"]), totals.amounts, atol=6e-4)
    fit.save(tmp_path / "fit.pyfh")
    back = pyfh.load(tmp_path / "fit.pyfh")
    assert (type(back), repr(back)) == (type(fit), repr(fit))
    assert_frame_equal(back.publish(round_to=0.001), table)
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).estimates(), fit.estimates())
    assert_frame_equal(back.check().table, fit.check().table)
    if kind in ("panel with floors", "responses as means", "derived"):
        back.report(tmp_path / "fit.html", neighbours=PAIRS)
        assert "01025" in (tmp_path / "fit.html").read_text("utf-8")


@allow_short_chains
def test_the_defaults_converge_and_repeat():
    for model in (panel(effects=[pyfh.BYM2(PAIRS)]), responses(), spatial(constraints=FLOORS)):
        assert model.sample(seed=1).converged
        one, two = (model.sample(40, 5, 2, thin=1, threads=k).arrays["theta"] for k in (1, 2))
        np.testing.assert_array_equal(one, two)
        assert len(np.unique(one[:, -1, 0])) == 5


@allow_short_chains
def test_a_panel_is_labelled_by_area_and_time():
    fit = panel(FORECAST, nested_in="district").sample(**FEW)
    assert fit.estimates().index.equals(pd.MultiIndex.from_frame(PANEL[["area", "year"]]))
    assert list(fit.summary().index[2:]) == ["delta2", "time2", "time_rho", "common2", "tau2"]
    latest = fit.draws["theta"].where(fit.draws["time"] == 2022, drop=True)
    assert list(latest["area"].values) == NAMES
    sums = fit.estimates().groupby([PANEL["district"].to_numpy(), "year"])["estimate"].sum()
    for table in (fit.aggregate("district"), fit.districts()):
        assert table.index.names == ["district", "year"]
        np.testing.assert_allclose(table["estimate"], sums[table.index])
    assert fit.aggregate().index.tolist() == YEARS
    sd = fit.estimates()["sd"].unstack()
    assert (sd[2022] > sd[2021]).all()


@allow_conflicts
@allow_short_chains
def test_a_year_without_a_total_is_still_summed():
    fit = FITS["totals of some years"]()
    sums = fit.aggregate()
    assert sums["estimate"].between(490, 540).all()
    assert (sums["sd"] > 1e-6).tolist() == [True, False, True, True]


def test_an_exact_area_stays_exact():
    data = TABLE.assign(se=TABLE["se"].mask(TABLE.index == 3, 0).mask(TABLE.index == 4, 1e-7))
    model = spatial(data=data, effect=pyfh.SAR, zero_se="exact")
    for fit in (model.sample(seed=1), model.integrate(), model.eblup()):
        table = fit.estimates().iloc[3:5]
        np.testing.assert_allclose(table["estimate"], table["direct"], atol=2e-8)
        np.testing.assert_allclose(table["sd"], [0, 1e-7], rtol=0.05, atol=1e-12)


def test_a_mean_that_sar_leaves_undefined_is_not_reported():
    north = TABLE["state"] == "north"
    apart = PAIRS[(PAIRS["from"] < "01011") == (PAIRS["to"] < "01011")]
    model = spatial(apart, TABLE.assign(y=TABLE["y"].mask(north)), pyfh.SAR)
    drawn, integrated = model.sample(seed=1), model.integrate()
    for fit in (drawn, integrated):
        assert np.isinf(fit.estimates()["sd"]).tolist() == north.tolist()
        assert fit.summary()["mean"].isna().tolist() == [True, False, False, False]
    np.testing.assert_allclose(
        drawn.estimates()["estimate"], integrated.estimates()["estimate"], atol=0.25
    )


def test_units_change_nothing():
    scaled = TABLE.assign(b=1e6 * TABLE["b"] + 1e12, b_se=1e6 * TABLE["b_se"])
    ours, theirs = (responses(x).integrate().estimates()["sd"].unstack() for x in (TABLE, scaled))
    np.testing.assert_allclose(theirs / [1e6, 1], ours, rtol=2e-3)


def test_a_covariance_is_a_correlation():
    data = TABLE.assign(cov=0.3 * TABLE["se"] * TABLE["b_se"])
    given = [{"error_covariance": {("b", "y"): "cov"}}, {"error_correlation": 0.3}, {}]
    first, second, none = (responses(data, **x).eblup().estimates()["estimate"] for x in given)
    np.testing.assert_allclose(first, second, rtol=1e-6)
    assert not np.allclose(first, none, rtol=1e-3)


def test_records_tell_their_responses_sampling_correlation():
    found = unit_level("y + other ~ x").arguments["error_correlation"]["y:other"]
    assert found[0] == pytest.approx(0.6, abs=0.1)


def test_time_improves_on_the_years_apart():
    def error(model, truth):
        return np.mean((model.sample(seed=1).estimates()["estimate"].to_numpy() - truth) ** 2)

    together, apart = error(unit_level(one_year=False, time="year"), PANEL["truth"]), []
    for year, areas in PANEL.groupby("year"):
        model = pyfh.UnitLevel(
            "y ~ x", UNITS[UNITS["year"] == year], area="area", areas=areas, population="N"
        )
        apart.append(error(model, areas["truth"]))
    assert together < 0.7 * np.mean(apart)


def test_too_few_areas_get_a_proper_prior():
    few = PANEL[PANEL["area"] < "01004"]
    assert "HalfCauchy" in repr(panel(few))
    assert "flat_sd" in repr(panel())
    with pytest.raises(pyfh.InputError, match="Too few areas"):
        panel(few, prior="flat_sd")


def test_morans_test_finds_what_a_spatial_effect_then_explains():
    plain = pyfh.FayHerriot("y ~ x", TABLE, se="se", area="area").integrate()
    assert "Moran's I" not in plain.check().table.index
    found = plain.check(PAIRS).table.loc["Moran's I"]
    assert not found["ok"]
    assert "BYM2" in found["sentence"]
    assert spatial(effect=pyfh.SAR).integrate().check().table.loc["Moran's I", "ok"]
    assert pyfh.compare({"plain": plain, "sar": spatial(effect=pyfh.SAR)}).index[0] == "sar"


@allow_variance_at_an_end
def test_morans_test_keeps_its_level():
    rng, p, graph = np.random.default_rng(0), [], adjacency(PAIRS, pd.Index(NAMES))
    for _ in range(120):
        data = TABLE.assign(y=rng.normal(TABLE["x"], np.hypot(1, TABLE["se"])))
        fit = pyfh.FayHerriot("y ~ x", data, se="se", area="area", likelihood="normal").eblup()
        p.append(fit.check(graph).findings[-1].p)
    assert stats.kstest(p, "uniform").pvalue > 0.01


@allow_variance_at_an_end
def test_morans_test_keeps_its_level_with_districts():
    rng, p, (row, column) = np.random.default_rng(0), [], np.divmod(np.arange(144), 12)
    graph = 1.0 * (abs(row - row[:, None]) + abs(column - column[:, None]) == 1)
    data = pd.DataFrame({"se": 1.0, "district": row // 3 * 4 + column // 3})
    for _ in range(30):
        data["y"] = rng.normal(0, 1.5, 16)[data["district"]] + rng.normal(0, 1.4, 144)
        model = pyfh.FayHerriot("y ~ 1", data, se="se", nested_in="district", likelihood="normal")
        p.append(model.eblup().check(graph).table.p["Moran's I"])
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_leaving_an_area_out_is_as_fitting_without_it():
    scores = leave_one_out(spatial(likelihood="normal"))
    for k in (0, 12):
        data = TABLE.assign(y=TABLE["y"].mask(TABLE.index == k))
        theta = spatial(data=data).sample(10_000, seed=1).arrays["theta"][..., k]
        density = stats.norm.pdf(TABLE["y"][k], theta, TABLE["se"][k]).mean()
        assert scores.iloc[k] == pytest.approx(np.log(density), abs=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: spatial(constraints=pyfh.Constraints(max_total=600, restrict="prior")),
            "whole region",
        ),
        (lambda: proportions(error_correlation=[0.5]), "Gaussian likelihood"),
        (lambda: responses(PANEL, time="year", error_correlation=[0.5]), "over time"),
        (lambda: responses(se="se"), "for each response"),
        (lambda: responses(prior=pyfh.HalfCauchy(1)), "different units"),
        (lambda: responses(constraints=pyfh.Constraints(total=500)), "which response"),
        (lambda: responses(error_correlation={"y:c": 0.1}), "'y:b'"),
        (lambda: panel(effects=[pyfh.AR1(), pyfh.RandomWalk()]), "at most one"),
        (lambda: panel(effects=[pyfh.AR1]), "takes a list"),
        (lambda: panel(effects=[pyfh.StudentT()]), "takes a list"),
        (lambda: panel(TABLE, time=None, effects=[pyfh.AR1()]), "needs time="),
        (lambda: panel(area=None), "give area="),
        (lambda: panel(pd.concat([PANEL, PANEL[3:4]])), r"01004 \(2019\)"),
        (lambda: panel(PANEL.assign(year=PANEL["year"].mask(PANEL.index == 6))), "row 7"),
        (
            lambda: panel(PANEL.assign(se=PANEL["se"].mask(PANEL.index == 26, -1))),
            r"01002 \(2020\)",
        ),
        (lambda: panel(PANEL.assign(y=PANEL["y"].where(PANEL["year"] == 2019))), "two times"),
        (lambda: panel(error_correlation=[0.9, 0.1]), "positive definite"),
        (lambda: spatial(error_correlation=[0.5]), "need time="),
        (lambda: panel(constraints=pyfh.Constraints(total=500)), "4 groups"),
        (lambda: panel(constraints=pyfh.Constraints(total={2018: 500})), "2018"),
        (
            lambda: panel(constraints=pyfh.Constraints(total={("north", 2019): 200}, by="state")),
            "south",
        ),
        (lambda: spatial(constraints=FLOORS).eblup(), "constraints"),
        (lambda: proportions().eblup(), "binomial"),
        (lambda: spatial().eblup("fh"), "reml"),
        (lambda: spatial().sample(method="gibbs"), "'structured'"),
        (lambda: unit_level(effects=[pyfh.SAR(PAIRS)]).eblup(), "SAR"),
        (lambda: spatial().eblup().change(1, 2), "time="),
        (lambda: panel().eblup().change(2019, 2030), "2019, 2020, 2021 and 2022"),
    ],
)
@allow_variance_at_an_end
def test_what_cannot_work_is_refused_with_its_reason(make, message):
    with pytest.raises(pyfh.InputError, match=message):
        make()


@allow_variance_at_an_end
def test_a_batch_of_panels_or_of_responses_is_its_groups_alone():
    effects, data = [pyfh.BYM2(PAIRS, subset=True)], PANEL.sample(frac=1, random_state=0)
    given = {"area": "area", "method": "eblup", "jobs": 1}
    batch = pyfh.fit_many(
        "y ~ x", data, "state", se="se", time="year", effects=effects, error_correlation=[0.3, 0.1],
        change=(2019, 2022), benchmark="total", **given,
    )  # fmt: skip
    alone = panel(data[data["state"] == "south"], effects=effects, error_correlation=[0.3, 0.1])
    fit = alone.eblup().benchmark("total")
    assert_frame_equal(batch.estimates().loc["south"].iloc[:, :-1], fit.estimates(), rtol=1e-3)
    assert_frame_equal(
        batch.changes().loc["south"].iloc[:, :-1],
        fit.change(2019, 2022).sort_index(),
        rtol=1e-2,
        atol=1e-3,
    )
    batch = pyfh.fit_many("y + b ~ x", data, "year", se=["se", "b_se"], keep="state", **given)
    alone = responses(data[data["year"] == 2020]).eblup().estimates()
    assert_frame_equal(batch.estimates().loc[2020][list(alone)], alone, rtol=1e-4)
    with pytest.raises(pyfh.InputError, match="not as a matrix"):
        pyfh.fit_many(
            "y ~ x", data, "year", se="se", effects=[pyfh.SAR(np.ones((25, 25)))], **given
        )
