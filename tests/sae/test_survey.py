from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from pyfh import FayHerriot, InputError, direct_estimates

DESIGN = {"area": "area", "weight": "w", "strata": "stratum"}


@pytest.fixture
def records():
    rng = np.random.default_rng(1)
    x = rng.normal(50, 10, 120)
    return pd.DataFrame(
        {
            "area": rng.choice(list("ABCDEF"), 120),
            "stratum": np.repeat(["s1", "s2", "s3"], 40),
            "psu": np.tile(np.repeat(np.arange(10), 4), 3),
            "w": rng.uniform(5, 30, 120),
            "x": x,
            "y": 3 * x + rng.normal(0, 5, 120),
            "units": 400,
        }
    )


@pytest.fixture
def areas():
    return pd.DataFrame({"area": list("GFEDCBA"), "x": np.arange(47.0, 54), "N": 300})


def test_totals_and_their_variances_are_unbiased_over_every_two_stage_sample():
    rng = np.random.default_rng(2)
    population = pd.DataFrame(
        {
            "psu": np.repeat(range(3), 3),
            "unit": range(9),
            "area": list("AABABBABA"),
            "y": rng.normal(10, 4, 9),
            "w": 9 / 4,
            "three": 3,
        }
    )
    tables = pd.concat(
        direct_estimates(
            population.iloc[[*first, *second]],
            "y",
            area="area",
            weight="w",
            statistic="total",
            cluster=["psu", "unit"],
            fpc=["three", "three"],
            areas=["A", "B"],
        ).fillna(0)
        for psus in combinations(range(3), 2)
        for first, second in product(*(combinations(range(3 * p, 3 * p + 3), 2) for p in psus))
    )
    by_area = tables.assign(variance=tables.se**2).groupby("area")
    np.testing.assert_allclose(by_area.direct.mean(), population.groupby("area").y.sum())
    np.testing.assert_allclose(by_area.variance.mean(), by_area.direct.var(ddof=0))


def test_an_area_that_is_a_stratum_gets_the_textbook_mean(records):
    table = direct_estimates(
        records.assign(w=10), "y", area="stratum", weight="w", strata="stratum", fpc="units"
    )
    groups = records.groupby("stratum").y
    np.testing.assert_allclose(table.direct, groups.mean())
    np.testing.assert_allclose(table.se, groups.sem() * np.sqrt(0.9))
    assert (table.df == 39).all()
    assert (table.sample_size == 40).all()


def test_areas_keep_their_order_and_columns_and_the_unsampled_get_a_row(records, areas):
    table = direct_estimates(records, "y", areas=areas, **DESIGN)
    pd.testing.assert_frame_equal(table[areas.columns], areas)
    assert table.loc[0, ["direct", "se", "df"]].isna().all()
    assert table.sample_size[0] == 0
    alone = direct_estimates(records, "y", **DESIGN)
    np.testing.assert_allclose(table.direct[:0:-1], alone.direct)
    indexed = direct_estimates(records, "y", areas=areas.set_index("area"), **DESIGN)
    pd.testing.assert_frame_equal(indexed, table)


def test_the_regression_estimator_is_exact_for_a_linear_variable(records, areas):
    exact = records.assign(y=7 + 2 * records.x)
    options = {"areas": areas, "auxiliary_means": "x", **DESIGN}
    means = direct_estimates(exact, "y", **options)[1:]
    totals = direct_estimates(exact, "y", statistic="total", population="N", **options)[1:]
    np.testing.assert_allclose(means.direct, 7 + 2 * areas.x[1:])
    np.testing.assert_allclose(totals.direct, 300 * means.direct)
    assert (means.se == 0).all()


def test_one_record_gives_a_mean_a_standard_error_of_exactly_zero(records):
    records.loc[:19, "area"] = [f"Z{i}" for i in range(20)]
    single = direct_estimates(records, "y", **DESIGN).query("sample_size == 1")
    assert len(single) == 20
    assert (single[["se", "df"]] == 0).all(axis=None)
    totals = direct_estimates(records, "y", statistic="total", **DESIGN).query("sample_size == 1")
    assert (totals.se > 0).all()
    assert (totals.df == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_results_follow_the_units_and_ignore_the_order_of_records(records, seed):
    before = direct_estimates(records, "y", cluster="psu", **DESIGN)
    changed = records.sample(frac=1, random_state=seed).assign(y=lambda r: 1e9 + 100 * r.y)
    after = direct_estimates(changed.set_axis([0] * 120), "y", cluster="psu", **DESIGN)
    np.testing.assert_allclose(after.direct, 1e9 + 100 * before.direct)
    np.testing.assert_allclose(after.se, 100 * before.se, rtol=1e-8)


def test_records_outside_the_subset_count_as_zeros_of_a_total(records):
    kept = records.x > 50
    options = {"statistic": "total", **DESIGN}
    table = direct_estimates(records.assign(y=records.y[kept]), "y", subset=kept[::-1], **options)
    zeros = direct_estimates(records.assign(y=records.y * kept), "y", **options)
    np.testing.assert_allclose(table[["direct", "se"]], zeros[["direct", "se"]])
    assert table.sample_size.sum() == kept.sum()


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (("y", np.nan), {}, "'y' of records has no finite number at index 7.*subset="),
        (("y", "n/a"), {}, "index 7.*'n/a'"),
        (("w", -1), {}, "negative at index 7"),
        (("area", None), {}, "'area' of records is empty at index 7"),
        (("stratum", "s4"), {}, "only one unit was sampled in 'stratum' s4"),
        (("units", 401), {"fpc": "units"}, "varies within 'stratum' s1"),
        (None, {"areas": list("ABCDE")}, "records has 'area' 'F'"),
        (None, {"areas": list("ABCDEFF")}, "F more than once"),
        (None, {"areas": pd.DataFrame({"area": list("ABCDEF"), "se": 1})}, "column name se"),
        (None, {"cluster": "village"}, "no column 'village'; records has"),
        (None, {"cluster": ["psu", "x"], "fpc": "units"}, "1 column.* for 2 stage"),
        (None, {"statistic": "median"}, "statistic must be"),
        (None, {"statistic": "ratio"}, "go together"),
        (None, {"statistic": "total", "auxiliary_means": "x"}, "needs population="),
        (None, {"subset": "x"}, "true or false"),
        (None, {"subset": [False] * 120}, "no record"),
    ],
)
def test_bad_input_is_named(records, cell, options, message):
    if cell:
        records = records.astype({cell[0]: object})
        records.loc[7, cell[0]] = cell[1]
    with pytest.raises(InputError, match=message):
        direct_estimates(records, "y", **DESIGN, **options)


def test_population_figures_that_cannot_be_right_are_refused(records, areas):
    with pytest.raises(InputError, match="below the number of units sampled"):
        direct_estimates(records.assign(units=30), "y", fpc="units", **DESIGN)
    with pytest.raises(InputError, match="not totals"):
        totals = areas.assign(x=areas.x * areas.N)
        direct_estimates(records, "y", areas=totals, auxiliary_means="x", **DESIGN)
    with pytest.raises(InputError, match="constant or follows from the others"):
        direct_estimates(records, "y", areas=areas, auxiliary_means={"units": "N"}, **DESIGN)
    with pytest.raises(InputError, match="below the number of records"):
        few = areas.assign(N=2)
        direct_estimates(records, "y", areas=few, statistic="total", population="N", **DESIGN)
    with pytest.raises(InputError, match="sums to zero in A"):
        none = records.assign(x=records.x * (records.area != "A"))
        direct_estimates(none, "y", statistic="ratio", denominator="x", **DESIGN)


@pytest.mark.parametrize(
    "options",
    [{"smooth": "pooled", "size": "sample_size"}, {"df": "df", "zero_se": "unsampled"}],
)
def test_the_table_feeds_the_model(records, options):
    records["area"] = np.append(np.arange(119) % 25, 25)
    table = direct_estimates(records, "y", areas=range(27), **DESIGN)
    assert table.sample_size[25:].tolist() == [1, 0]
    fit = FayHerriot("direct ~ 1", table, se="se", area="area", **options).sample(seed=1)
    assert (fit.estimates().sd > 0).sum() == 27


def jackknife(seed=1):
    """Twenty areas of six clusters of 15, each cluster left out in turn."""
    rng, psu = np.random.default_rng(seed), np.repeat(np.arange(120), 15)
    table = pd.DataFrame({"area": psu // 6, "psu": psu, "w": 10.0})
    table["y"] = rng.normal(0, 0.5, 120)[psu] + rng.normal(size=len(psu))
    weights = {f"r{k}": table.w * (psu != k) * 120 / 119 for k in range(120)}
    return table.join(pd.DataFrame(weights)), list(weights)


@pytest.mark.parametrize("calibration", [0, 0.002])
def test_replicates_show_the_clusters_that_they_stand_for(calibration):
    table, names = jackknife()
    table[names] *= np.random.default_rng(1).normal(1, calibration, (len(table), len(names)))
    given = {"area": "area", "weight": "w"}
    design = direct_estimates(table, "y", cluster="psu", **given)
    found = direct_estimates(table, "y", replicates=names, replicate_method="jk1", **given)
    assert found.df.tolist() == design.df.tolist() == [5] * 20
    np.testing.assert_allclose(found.effective_size, design.effective_size, rtol=0.02)
    assert design.effective_size.max() < 30


def test_a_stratified_jackknife_of_a_total_equals_the_design(records):
    names, same = [f"r{k}" for k in range(30)], records.index // 40
    for k, name in enumerate(names):
        factor = np.where(same == k // 10, (records.psu != k % 10) * 10 / 9, 1)
        records[name] = records.w * factor
    given = {"area": "area", "weight": "w", "statistic": "total"}
    expected = direct_estimates(records, "y", strata="stratum", cluster="psu", **given).se
    given |= {"replicates": names, "replicate_method": "jkn"}
    for scales in ({"scale": 0.9}, {"rscales": [0.9] * 30}, {"scale": 2, "rscales": 0.45}):
        np.testing.assert_allclose(direct_estimates(records, "y", **given, **scales).se, expected)
    for scales in ({}, {"rscales": [0.9] * 29}, {"scale": -1}):
        with pytest.raises(InputError, match="rscales"):
            direct_estimates(records, "y", **given, **scales)


def test_a_calibrated_weight_may_be_negative(records):
    records.loc[0, "w"] = -4.2
    found = direct_estimates(records, "y", **DESIGN).set_index("area").direct
    sums = (records.w * records.y).groupby(records.area).sum()
    np.testing.assert_allclose(found, sums / records.w.groupby(records.area).sum())
    records.loc[0, "w"] = -4200
    with pytest.raises(InputError, match=f"outweigh the others in {records.area[0]}"):
        direct_estimates(records, "y", **DESIGN)


def test_a_code_among_the_values_is_refused(records):
    records.loc[5, "y"] = 999999999
    with pytest.raises(InputError, match=r"999999999.*index 5"):
        direct_estimates(records, "y", **DESIGN)
