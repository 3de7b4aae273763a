"""UnitLevel against published answers, simulated populations and bad input."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pyfh


def population(seed, areas=30):
    rng = np.random.default_rng(seed)
    area = np.repeat(np.arange(areas), rng.integers(20, 200, areas))
    x = rng.gamma(4, 2, len(area)) * np.exp(0.2 * rng.standard_normal(areas))[area]
    u = rng.standard_normal(areas)[area]
    units = pd.DataFrame({"area": area, "x": x, "kind": rng.choice(["a", "b"], len(x))})
    units["mean"] = 10 + x + u + 3 * rng.standard_normal(len(x))
    units["total"] = x * (2 + 0.2 * u + 0.4 * rng.standard_normal(len(x)))
    units["proportion"] = 1.0 * (rng.random(len(x)) < expit(0.2 * x - 2 + 0.5 * u))
    slopes, sds = np.random.default_rng([seed, 1]).lognormal(0, 0.15, (2, areas))[:, area]
    errors = 0.5 * sds * rng.standard_normal(len(x))
    units["income"] = np.exp(3.4 + 0.05 * slopes * (x - 8) + 0.15 * u + errors) - 3
    frame = units.groupby("area", as_index=False).agg(x=("x", "mean"), N=("x", "size"))
    return units, frame, (rng.random(len(x)) < 0.12) & (area > 2)


def model(statistic="mean", seed=1, **given):
    units, frame, drawn = population(seed)
    given = {"records": units[drawn], "areas": frame, "population": "N"} | given
    return pyfh.UnitLevel(f"{statistic} ~ x", area="area", statistic=statistic, **given)


POPULATIONS = 40


def errors_of(table, truth, frame):
    """In posterior sds, with the kinds of area that a bias could follow."""
    kinds = {name: pd.qcut(frame[name], 3, labels=False) for name in ("x", "N")}
    z = ((table.estimate - truth) / table.sd).sort_index().to_numpy()
    return pd.DataFrame({"z": z, "sampled": frame.area > 2, **kinds})


def assert_honest(errors, low=0.0):
    """Errors from many populations are standard normal: in all, and in each kind of area.

    The limits are about three standard errors, for 1,200 areas or for those of a kind. The
    estimates may be known to be so many sds ``low``.
    """
    errors = pd.concat(errors)
    errors["z"] = errors.z + low
    assert 0.87 < np.sqrt(np.mean(errors.z**2)) < 1.1
    for kind in ("x", "N", "sampled"):
        for _, z in errors.groupby(kind).z:
            assert abs(z.mean()) < 0.05 + 3 / np.sqrt(len(z))
            assert abs(z.std() - 1) < 0.1 + 2 / np.sqrt(len(z))


@pytest.mark.parametrize("fault", ["z / 1.2", "z * 1.2", "z + 0.3 * (x - 1)", "z + 0.5 * ~sampled"])
def test_the_test_of_calibration_sees_wrong_widths_and_biases_that_cancel(fault):
    rng, frame = np.random.default_rng(1), population(1)[1]
    tables = (pd.DataFrame({"estimate": rng.normal(size=30), "sd": 1}) for _ in range(POPULATIONS))
    errors = [errors_of(table, 0, frame) for table in tables]
    assert_honest(errors)
    with pytest.raises(AssertionError):
        assert_honest([table.assign(z=table.eval(fault)) for table in errors])


@pytest.mark.parametrize("statistic", ["mean", "total", "proportion"])
def test_calibrated_on_simulated_populations(statistic):
    errors = []
    for seed in range(POPULATIONS):
        units, frame, _ = population(seed)
        truth = units.groupby("area")[statistic].agg("sum" if statistic == "total" else "mean")
        errors.append(errors_of(model(statistic, seed).sample(seed=seed).estimates(), truth, frame))
    assert_honest(errors)


def gini(y):
    return np.abs(np.subtract.outer(y, y)).mean() / (2 * y.mean())


def well_off(y):
    return np.mean(y > 45)


INDICATORS = {
    "headcount": lambda y: np.mean(y < 20),
    "gap": lambda y: np.maximum(1 - y / 20, 0).mean(),
    "mean": np.mean,
    "quantile": lambda y: np.quantile(y, 0.25),
    "gini": gini,
    "well_off": well_off,
}


@pytest.fixture(scope="module")
def indicator_errors():
    found = {name: [] for name in INDICATORS}
    given = {"indicator": [*list(INDICATORS)[:-1], well_off], "line": 20, "quantile": 0.25}
    for seed in range(POPULATIONS):
        units, frame, drawn = population(seed)
        mapped = pyfh.UnitLevel("income ~ x", units[drawn], area="area", census=units, **given)
        table = mapped.sample(seed=seed).estimates()
        for name, measure in INDICATORS.items():
            truth = pd.Series({k: measure(y.to_numpy()) for k, y in units.groupby("area").income})
            found[name].append(errors_of(table.xs(name, level=1), truth, frame))
    return found


@pytest.mark.parametrize("name", INDICATORS)
def test_indicators_are_calibrated(indicator_errors, name):
    # No income is drawn above the largest record's, which a Gini coefficient feels.
    assert_honest(indicator_errors[name], low=0.2 * (name == "gini"))


@pytest.mark.parametrize(
    ("given", "of_units"),
    [
        ({"indicator": "mean"}, lambda y: y),
        ({"indicator": "headcount", "line": 6000}, lambda y: y < 6000),
    ],
)
def test_a_covariate_with_one_mean_in_all_areas_keeps_its_slope(given, of_units):
    """Between such areas any slope fits, and it must not be applied to their units."""
    rng = np.random.default_rng(3)
    town, school = rng.integers(20, size=20_000), rng.integers(6, 17, 20_000)
    logs = 8 + 0.1 * school + rng.normal(0, 0.2, 20)[town] + rng.normal(0, 0.5, 20_000)
    census = pd.DataFrame({"town": town, "school": school, "income": np.exp(logs)})
    survey = census.sample(1000, random_state=1)
    mapped = pyfh.UnitLevel("income ~ school", survey, area="town", census=census, **given)
    table = mapped.sample(seed=1).estimates().sort_index()
    truth = of_units(census.income).groupby(town).mean()
    assert table.estimate.mean() == pytest.approx(truth.mean(), rel=0.06)
    assert 0.6 < ((table.estimate - truth) / table.sd).std() < 1.4


def test_a_repeated_record_in_a_cluster_adds_nothing():
    units, frame, drawn = population(1)
    once = units[drawn].assign(home=np.arange(drawn.sum()))
    given = {"areas": frame.assign(N=10**6)}
    sd = [
        model(**given, **design).sample(seed=1).estimates().sd[3:].mean()
        for design in (
            {"records": once},
            {"records": pd.concat([once] * 4), "cluster": "home"},
            {"records": pd.concat([once] * 4)},
        )
    ]
    assert sd[1] == pytest.approx(sd[0], rel=0.15)
    assert sd[2] < 0.7 * sd[0]


@pytest.mark.parametrize(("statistic", "middle", "sd"), [("mean", 10, 3), ("proportion", 0, 0.5)])
def test_weights_undo_an_informative_design(statistic, middle, sd):
    units, frame, _ = population(2, areas=200)
    high = units[statistic] > middle + (units.x if middle else 0)
    chance = np.where(high, 0.45, 0.15)
    records = units.assign(w=1 / chance)[np.random.default_rng(1).random(len(units)) < chance]
    truth = units.groupby("area")[statistic].mean()
    weighted, plain = (
        model(statistic, records=records, areas=frame, weight=w).sample(seed=1).estimates()
        for w in ("w", None)
    )
    assert abs((weighted.estimate - truth).mean()) < 0.07 * sd
    assert (plain.estimate - truth).mean() > 0.3 * sd


def test_an_outlying_record_is_shared_but_an_outlying_area_is_not():
    units, frame, drawn = population(1)
    records, frame = units[drawn], frame.assign(N=10**5)
    area = records.area.value_counts().index[0]
    inside = records.area == area
    base, one, every = (
        model(records=records.assign(mean=records["mean"] + change), areas=frame)
        .sample(seed=1)
        .estimates()
        .estimate[area]
        for change in (0, 30 * inside.sum() * (inside & (inside.cumsum() == 1)), 30 * inside)
    )
    assert one - base < 10
    assert every - base > 28


@pytest.mark.parametrize("response", ["zeros", "proportion"])
def test_the_whole_is_near_the_surveys_regression_estimate(response):
    """Half of the units have next to nothing, which the areas' means do not show."""
    gaps = []
    for seed in range(8):
        units, frame, drawn = population(seed, areas=60)
        rng = np.random.default_rng(seed)
        bare = rng.random(len(units)) < rng.beta(1, 1, 60)[units.area]
        units["x"] = np.where(bare, 0.01, 1) * units.x
        present = rng.random(len(units)) < expit(units.x - 3)
        units["y"] = present * (rng.gamma(2, 1 + units.x) if response == "zeros" else 1.0)
        frame["x"], records = units.groupby("area").x.mean(), units[drawn]
        fit = pyfh.UnitLevel("y ~ x", records, area="area", areas=frame, population="N").sample(
            seed=1
        )
        regression = np.polyval(np.polyfit(records.x, records.y, 1), units.x.mean())
        gaps.append(fit.aggregate(average=True).estimate.item() / regression - 1)
        assert fit.estimates().ci_low.min() >= 0
    assert abs(np.mean(gaps)) < 0.025


def test_a_proportion_is_right_where_the_covariate_hardly_varies():
    """A third of the areas are bare, and the units of the others differ widely."""
    bare, covered = [], []
    for seed in range(6):
        rng, area = np.random.default_rng(seed), np.repeat(np.arange(45), 200)
        x = rng.uniform(0, 8, len(area)) * (area >= 15)
        y = rng.random(len(x)) < expit(x - 3.5 + 0.5 * rng.standard_normal(45)[area])
        units = pd.DataFrame({"area": area, "x": x, "y": 1.0 * y})
        frame = units.groupby("area", as_index=False).mean().assign(N=200)
        given = pyfh.UnitLevel("y ~ x", units[::20], area="area", areas=frame, population="N")
        table = given.sample(seed=1).estimates()
        bare.append((table.estimate - frame.y)[:15].mean())
        covered.append(frame.y.between(table.ci_low, table.ci_high).mean())
    assert abs(np.mean(bare)) < 0.012
    assert np.mean(covered) > 0.92


def test_a_response_of_0_or_1_is_a_proportion():
    units, frame, drawn = population(1)
    given = pyfh.UnitLevel("proportion ~ x", units[drawn], area="area", areas=frame, population="N")
    assert given.arguments["statistic"] == "proportion"


def test_one_record_an_area_still_has_errors(tmp_path):
    fit = model(records=population(1)[0].groupby("area").head(1)).sample(seed=1)
    assert (fit.estimates()["sd"] > 1).all() and (fit.spec.areas.survey_se > 1).all()
    assert fit.estimates()["direct_se"].isna().all()
    assert "nan" not in str(fit.check()).split()
    fit.report(tmp_path / "report.html")


def test_one_negative_record_rules_out_a_floor_of_zero():
    units, _, drawn = population(1)
    records = units[drawn].assign(total=lambda table: 1000 + table["mean"])
    assert model("total", records=records).areas.least == 0
    records.loc[records.index[0], "total"] = -5
    assert model("total", records=records).areas.least == -np.inf


def test_an_area_sampled_whole_is_known():
    units, _, drawn = population(1)
    table = model(records=units[drawn | (units.area == 5)]).sample(seed=1).estimates()
    assert table.estimate[5] == pytest.approx(units["mean"][units.area == 5].mean())
    assert table.sd[5] == pytest.approx(0, abs=1e-9)


def test_a_census_and_its_counts_equal_the_means():
    units, frame, drawn = population(1)
    frame["kind_b"] = (units.kind == "b").groupby(units.area).mean()
    cells = units.assign(x=units.groupby("area").x.transform("mean"))
    cells = cells.groupby(["area", "x", "kind"], as_index=False).size()
    first, *others = (
        pyfh.UnitLevel("mean ~ x + kind", units[drawn], area="area", **given).eblup().estimates()
        for given in (
            {"areas": frame, "population": "N"},
            {"census": units},
            {"census": cells, "count": "size"},
        )
    )
    for other in others:
        np.testing.assert_allclose(other.estimate, first.estimate, rtol=1e-6)


@pytest.mark.parametrize("statistic", ["mean", "total", "proportion"])
def test_floors_a_total_saving_and_the_report(statistic, tmp_path):
    units, frame, _ = population(1)
    truth = units.groupby("area")[statistic].agg("sum" if statistic == "total" else "mean")
    known = pyfh.Constraints(lower="floor", total=truth.sum())
    given = model(statistic, areas=frame.assign(floor=0.9 * truth), constraints=known)
    fit = given.sample(seed=1)
    theta = fit.arrays["theta"]
    assert (theta >= 0.9 * truth.to_numpy() - 1e-9).all()
    np.testing.assert_allclose(theta.sum(axis=-1), truth.sum())
    fit.save(tmp_path / "fit.npz")
    loaded = pyfh.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.estimates(), fit.estimates())
    np.testing.assert_array_equal(loaded.model.sample(seed=1).arrays["theta"], theta)
    loaded.report(tmp_path / "report.html")
    # Well below the fit, so that no draw of a proportion is scaled past 1.
    free = model(statistic).sample(seed=1).benchmark(0.8 * truth.sum())
    assert free.estimates().estimate.sum() == pytest.approx(0.8 * truth.sum())


def test_a_poverty_map_is_saved_without_its_records(tmp_path):
    units, _, drawn = population(1)
    given = {"census": units, "indicator": "headcount", "line": 20}
    fit = pyfh.UnitLevel("income ~ x", units[drawn], area="area", **given).sample(seed=1)
    fit.save(tmp_path / "fit.npz")
    loaded = pyfh.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.estimates(), fit.estimates())
    loaded.report(tmp_path / "report.html")
    with np.load(tmp_path / "fit.npz") as stored:
        sizes = {n for name in stored for n in np.shape(stored[name])}
    assert 30 in sizes and not {drawn.sum(), len(units)} & sizes


def test_an_area_of_several_columns():
    units, frame, drawn = population(1)
    units, frame = (x.assign(tens=x.area // 10, ones=x.area % 10) for x in (units, frame))
    records = units.loc[drawn, ["tens", "ones", "x", "mean"]]
    given = {"area": ["tens", "ones"], "areas": frame.astype({"ones": str}), "population": "N"}
    found = pyfh.UnitLevel("mean ~ .", records, **given).sample(seed=1).estimates()
    assert found.index[12] == "1, 2"
    np.testing.assert_allclose(found, model().sample(seed=1).estimates())
    with pytest.raises(pyfh.InputError, match="'tens, ones' is missing for records"):
        pyfh.UnitLevel("mean ~ x", records.assign(ones=records.ones.mask(records.x > 20)), **given)


def test_many_areas_have_heavy_tails_only_if_some_stand_out():
    rng, area = np.random.default_rng(1), np.repeat(np.arange(3000), 5)
    frame, errors = pd.DataFrame({"area": range(3000), "N": 100}), rng.normal(size=len(area))

    def residual(effects):
        records = pd.DataFrame({"area": area, "y": effects[area] + errors})
        given = pyfh.UnitLevel("y ~ 1", records, area="area", areas=frame, population="N")
        return given.arguments["residual"]

    normal = rng.normal(size=3000)
    assert residual(normal) is None
    assert residual(np.append(normal[1:], 6)) == pyfh.StudentT()
    assert residual(rng.standard_t(8, 3000)) == pyfh.StudentT()


def test_districts():
    frame = population(1)[1]
    fit = model(areas=frame.assign(district=frame.area // 5), nested_in="district").sample(seed=1)
    plain = model().sample(seed=1).estimates()
    assert "tau2" in fit.arrays
    assert (abs(fit.estimates().estimate - plain.estimate) < plain.sd).all()


def test_a_batch_equals_its_single_fits():
    parts = {seed: population(seed) for seed in (1, 2)}
    records = pd.concat(units[drawn].assign(year=k) for k, (units, _, drawn) in parts.items())
    areas = pd.concat(frame.assign(year=k) for k, (_, frame, _) in parts.items())
    table = (
        pyfh.fit_many(
            "mean ~ x", records, each="year", area="area", areas=areas, population="N", seed=1
        )
        .estimates()
        .reset_index()
    )
    alone = model(seed=2).sample(seed=1).estimates()
    assert (abs(table.estimate[table.year == 2].to_numpy() - alone.estimate) < alone.sd / 5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[frame.area != 7], "records have 'area' 7"),
        (lambda frame: frame.assign(N=frame.N.where(frame.area != 7, 1)), "more records.*7"),
        (lambda frame: frame.assign(x=frame.x * frame.N), "'x'.*not totals"),
        (lambda frame: frame.drop(columns="x"), "no column 'x'"),
        (lambda frame: frame.assign(x=frame.x.where(frame.area != 7)), "'x' is missing.*7"),
    ],
)
def test_a_bad_frame_is_refused(change, message):
    with pytest.raises(pyfh.InputError, match=message):
        model(areas=change(population(1)[1]))


@pytest.mark.parametrize("side", ["census", "records"])
def test_a_category_on_one_side_is_refused(side):
    units, _, drawn = population(1)
    tables = {"census": units, "records": units[drawn]}
    tables[side] = tables[side].assign(kind=tables[side].kind.where(tables[side].x < 12, "c"))
    with pytest.raises(pyfh.InputError, match=f"Only the {side} has the category c"):
        pyfh.UnitLevel("mean ~ kind", area="area", **tables)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(("ours", "theirs"), [("corn", "CornHec"), ("soybeans", "SoyBeansHec")])
def test_eblup_equals_sae(shared, method, ours, theirs):
    records, areas = pyfh.datasets.iowa()
    formula = f"{ours} ~ corn_pixels + soybean_pixels"
    given = pyfh.UnitLevel(formula, records, area="county", areas=areas, population="segments")
    expected = pd.read_csv(shared / "reference/structured/sae_bhf_cornsoybean.csv")
    np.testing.assert_allclose(
        given.eblup(method).estimates().estimate,
        expected[f"{theirs}_eblup_{method.upper()}"],
        rtol=1e-6,
    )


@pytest.mark.parametrize(("indicator", "column"), [("headcount", "incidence"), ("gap", "gap")])
def test_poverty_agrees_with_sae(shared, indicator, column):
    folder = shared / "public-data/structured"
    table = pyfh.UnitLevel(
        "income ~ age2 + age3 + age4 + age5 + nat1 + educ1 + educ3 + labor1 + labor2",
        pd.read_csv(folder / "incomedata.csv.gz"),
        area="prov",
        census=pd.read_csv(folder / "income_xoutsamp_cells.csv").rename(columns={"domain": "prov"}),
        count="count",
        areas=pd.DataFrame({"prov": [5, 34, 40, 42, 44]}),
        indicator=indicator,
        line=6477.484,
        shift=3600,
    )
    table = table.sample(seed=1).estimates()
    expected = pd.read_csv(shared / "reference/structured/sae_ebp_income.csv", index_col="prov")
    assert len(table) == 5
    assert (abs(table.estimate - expected[f"{column}_exact"]) < table.sd / 2).all()


def mapped(formula="income ~ x", **given):
    units, _, drawn = population(1)
    census = units.assign(region=units.area % 3)
    return pyfh.UnitLevel(formula, units[drawn], area="area", census=census, **given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"indicator": lambda y: np.sum(y < 20)}, "changes with the number of units"),
        ({"indicator": lambda y: np.sum(y > 400)}, "changes with the number of units"),
        ({"indicator": lambda y, threshold: 0}, "one argument.*threshold"),
        ({"indicator": lambda y: y < 20}, "gives one number"),
        ({"formula": "log(income) ~ x", "indicator": "headcount", "line": 20}, "line=20 is far"),
        ({"indicator": "gap", "line": 0.02}, "line=0.02 is far"),
    ],
)
def test_an_unsuited_indicator_is_refused(given, message):
    with pytest.raises(pyfh.InputError, match=message):
        mapped(**given)


@pytest.mark.parametrize("given", [{}, {"indicator": "headcount", "line": 20}])
def test_averages_over_a_column_of_the_census_count_its_units(given, tmp_path):
    fit, frame = mapped(**given).sample(seed=1), population(1)[1]
    fit.save(tmp_path / "fit.pyfh", data="region")
    region, sums = frame.area % 3, fit.estimates().estimate * frame.N
    expected = sums.groupby(region).sum() / frame.N.groupby(region).sum()
    for found in (fit, pyfh.load(tmp_path / "fit.pyfh")):
        np.testing.assert_allclose(found.aggregate("region", average=True).estimate, expected)
    assert list(fit.model.data) == ["area", "region"]


def test_gini_coefficients_do_not_average():
    with pytest.raises(pyfh.InputError, match=r"gini need not be.*weights="):
        mapped(indicator="gini").sample(seed=1).aggregate(average=True)


def test_the_fit_names_the_areas_that_it_leaves_out():
    fit = mapped(indicator="mean", areas=pd.DataFrame({"area": range(29)})).sample(seed=1)
    assert "The census also has 29" in repr(fit)


def test_a_dummy_that_no_record_has_is_named():
    with pytest.raises(pyfh.InputError, match=r"area < 2.* constant"):
        mapped("income ~ x + I(1 * (area < 2))", beta_prior="flat")


def test_a_batch_never_resumes_a_function(tmp_path):
    units, _, drawn = population(1)
    line = {}

    def share(y):
        return np.mean(y < line["amount"])

    def run(**given):
        given |= {"census": units, "seed": 1}
        batch = pyfh.fit_many("income ~ x", units[drawn], "kind", area="area", **given)
        return batch.estimates().estimate.mean()

    for line["amount"], jobs in ((20, 2), (40, 1)):
        expected = run(indicator="headcount", line=line["amount"], jobs=1)
        assert run(indicator=share, folder=tmp_path, jobs=jobs) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("seed", [1, 2])
def test_tight_floors_that_follow_the_areas(seed, tmp_path):
    rng, area = np.random.default_rng(seed), np.repeat(np.arange(80), 200)
    x = rng.lognormal(3, 0.5, len(area))
    y = 2 * x * rng.lognormal(0, 0.4, 80)[area] * rng.gamma(10, 0.1, len(area))
    units = pd.DataFrame({"area": area, "x": x, "y": y})
    areas = units.groupby("area").agg(x=("x", "mean"), N=("x", "size"), truth=("y", "sum"))
    truth = areas.truth.to_numpy()
    known = pyfh.Constraints(lower=truth * rng.uniform(0.96, 0.995, 80), total=truth.sum())
    fit = pyfh.UnitLevel(
        "y ~ x", units.groupby("area").head(8), area="area", areas=areas.reset_index(),
        population="N", statistic="total", constraints=known,
    ).sample(seed=1, time_limit=30)  # fmt: skip
    table = fit.estimates()
    assert ((table.ci_low <= truth) & (truth <= table.ci_high)).mean() > 0.9
    # The floors alone are 2.25% short.
    assert np.abs(table.estimate / truth - 1).mean() < 0.018
    fit.save(tmp_path / "fit.pyfh")
    again = pyfh.load(tmp_path / "fit.pyfh").model.sample(seed=1).estimates()
    assert ((again.estimate - table.estimate).abs() < 0.2 * table.sd).all()
