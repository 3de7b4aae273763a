"""Many covariates: the horseshoe, the dot, the ranking, missing values and the forest."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pyfh
from pyfh.cli import main
from tests.reference import horseshoe


def table(n=40, p=60, seed=0, common=0.7, unsampled=4):
    """Only x0 and x2 matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + common * rng.normal(size=(n, 1))
    data = pd.DataFrame(X).add_prefix("x").assign(name=[f"A{i}" for i in range(n)])
    truth = 20 + 2 * X[:, 0] - 1.5 * X[:, 2] + 0.7 * rng.normal(size=n)
    se = np.where(np.arange(n) < unsampled, np.nan, rng.uniform(0.7, 1.5, n))
    return data.assign(se=se, y=truth + se * rng.normal(size=n)), truth


DATA, TRUTH = table()
AWKWARD = DATA.assign(both=DATA.x0 + DATA.x1, kind=["rare"] + ["a", "b", "b"] * 13)


def model(data=DATA, formula="y ~ .", **options):
    return pyfh.FayHerriot(formula, data, **{"area": "name", "se": "se"} | options)


def sampled(found):
    return found.sample(seed=1)


def scores(estimates, truth):
    """The root mean squared error, and the coverage."""
    covered = (estimates.ci_low <= truth) & (truth <= estimates.ci_high)
    return np.sqrt(np.mean((estimates.estimate - truth) ** 2)), covered.mean()


@pytest.mark.parametrize(
    ("n", "p", "common", "copies"),
    [(30, 50, 0.7, 0), (60, 12, 3, 0), (40, 15, 0.7, 3), (12, 8, 0, 0)],
)
def test_it_is_near_the_exact_horseshoe(n, p, common, copies):
    data = table(n, p, 1, common, 2)[0]
    data = data.assign(**{f"x{p + k}": data.x0 + k * data.x1 for k in range(copies)})
    y, se = data.y.to_numpy(), data.se.to_numpy()
    weights = 1 / (se**2 + np.nanmedian(se**2))[2:]
    unit = np.sqrt(np.cov(y[2:], aweights=weights, ddof=0))
    X = data.filter(like="x").to_numpy()
    mean, sd = horseshoe.posterior(X, y, se, unit, lambda x: np.log(x) - 2 * np.log(2 + x))
    found = model(data, prior=pyfh.Shrinkage(2)).integrate().estimates()
    gaps, ratios = (found.estimate - mean) / sd, found.sd / sd
    assert np.sqrt(np.mean(gaps**2)) < 0.1 and gaps.abs().max() < 0.25
    assert 0.96 < ratios.median() < 1.02 and ratios.min() > 0.92 and ratios.max() < 1.1


def test_every_covariate_is_nearly_as_good_as_the_true_ones():
    found = []
    for seed in range(10):
        data, truth = table(seed=seed)
        each = [model(data, f).integrate().estimates() for f in ("y ~ .", "y ~ x0 + x2", "y ~ 1")]
        found.append([scores(x, truth) for x in each])
    (error, cover), (best, _), (worst, _) = np.mean(found, axis=0)
    assert error < 1.3 * best and error < 0.6 * worst and 0.93 < cover < 0.99


FLOORS = TRUTH * np.random.default_rng(1).uniform(0.95, 1, 40)
CHAIN = pd.DataFrame({"a": DATA.name[:-1].to_numpy(), "b": DATA.name[1:].to_numpy()})


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"statistic": "mean", "size": 9, "population": 300}, 0.9),
        ({"transform": "log"}, 0.9),
        ({"df": 10}, 0.9),
        ({"residual": pyfh.StudentT()}, 0.9),
        ({"nested_in": np.arange(40) // 5}, 0.9),
        ({"effects": pyfh.BYM2(CHAIN)}, 0.9),
        ({"covariate_se": {"x0": 0.1}}, 0.9),
        ({"constraints": pyfh.Constraints(total=TRUTH.sum())}, 0.9),
        ({"constraints": pyfh.Constraints(lower=FLOORS, total=TRUTH.sum())}, 0.4),
    ],
)
def test_more_columns_than_areas_combine_and_are_saved(options, most, tmp_path):
    fit = sampled(model(AWKWARD, **options))
    error, cover = scores(fit.estimates(), TRUTH)
    assert error < most and cover >= 0.85
    fit.save(tmp_path / "fit.pyfh")
    again = pyfh.load(tmp_path / "fit.pyfh")
    assert again.spec.scaled.offset == pytest.approx(fit.spec.scaled.offset)
    assert str(again) == str(fit)


@pytest.mark.parametrize("statistic", ["proportion", "total"])
def test_counts_and_totals_find_the_true_covariates(statistic):
    sizes = np.random.default_rng(2).integers(50, 500, 40)
    data, options = DATA.assign(y=DATA.y * sizes, se=DATA.se * sizes), {"exposure": sizes}
    if statistic == "proportion":
        events = np.random.default_rng(3).binomial(40, expit((TRUTH - 22) / 3))
        data, options = DATA.drop(columns="se").assign(y=events / 40), {"size": 40, "se": None}
    ranked = sampled(model(data, statistic=statistic, **options)).covariates()
    assert list(ranked.index[:2]) == ["x0", "x2"]


def test_units_and_shifts_change_nothing():
    moved = DATA.assign(x0=DATA.x0 + 1e7, x2=DATA.x2 * 1e-8, y=DATA.y * 1e3, se=DATA.se * 1e3)
    ours, theirs = (model(x).integrate().estimates()[["estimate", "sd"]] for x in (DATA, moved))
    np.testing.assert_allclose(theirs / 1e3, ours, rtol=1e-4)


@pytest.mark.parametrize("options", [{"area": "a", "time": "t"}, {"area": None, "nested_in": "a"}])
def test_rows_that_share_their_covariates_count_once(options):
    wide, truth = table(50, unsampled=15)
    rng = np.random.default_rng(0)
    data = wide.filter(like="x").iloc[np.repeat(range(50), 6)].reset_index(names="a")
    truth = truth[data.a] + 0.2 * rng.normal(size=300)
    data["y"] = np.where(data.a < 15, np.nan, rng.normal(truth, 0.4))
    data = data.assign(t=data.index % 6) if "time" in options else data
    found = sampled(model(data, se=0.4, **options)).estimates()[:90]
    assert scores(found, truth[:90])[0] < 1.1 and found.sd.mean() < 1.3


def test_a_few_correlated_terms_keep_their_bend():
    rng = np.random.default_rng(0)
    x = rng.uniform(40, 60, 40)
    data = pd.DataFrame({"x": x, "y": rng.normal(-((x - 50) ** 2) / 30, 1)})
    flat, shrunk = (
        model(data, "y ~ x + I(x^2)", area=None, se=1, beta_prior=prior).integrate().estimates()
        for prior in ("flat", pyfh.Horseshoe())
    )
    assert ((flat.estimate - shrunk.estimate).abs() / flat.sd).max() < 0.35


def test_the_defaults():
    def shrunk(*arguments, **options):
        return "shrunk" in str(model(*arguments, **options))

    eight = "y ~ " + " + ".join(f"x{j}" for j in range(8))
    assert shrunk(DATA, eight) and shrunk(DATA, "y ~ x0", statistic="mean", size=9)
    assert shrunk(AWKWARD[["name", "y", "se", "x0", "x1", "both"]])
    assert shrunk(DATA, "y ~ x0", beta_prior=pyfh.Horseshoe())
    assert not shrunk(DATA, "y ~ x0 + x2") and not shrunk(table(200, 8)[0])
    assert not shrunk(DATA, eight, likelihood="normal")
    assert not shrunk(DATA, eight, statistic="mean", size=9, beta_prior="flat")
    ours, flat = (model(DATA, eight, beta_prior=x).eblup().estimates() for x in (None, "flat"))
    pd.testing.assert_frame_equal(ours, flat)
    with pytest.raises(pyfh.InputError, match="Too few areas"):
        model(beta_prior="flat")
    with pytest.raises(pyfh.InputError, match="beta_prior must be"):
        model(beta_prior="lasso")


def test_a_flat_fit_opens_flat(tmp_path):
    fit = model(DATA, "y ~ x0 + x1", statistic="mean", size=9, beta_prior="flat").integrate()
    fit.save(tmp_path / "fit.pyfh")
    assert pyfh.load(tmp_path / "fit.pyfh").spec.scaled.flat_beta


def test_errors_that_follow_their_estimates_are_still_refused():
    data = DATA.assign(y=np.random.default_rng(0).gamma(1, TRUTH))
    with pytest.raises(pyfh.InputError, match="rise with their own estimates"):
        model(data.assign(se=data.y)).sample()


def test_the_dot_takes_nothing_that_gives_the_answer_away():
    data, truth = table(60, 3, unsampled=0)
    rng, people = np.random.default_rng(0), np.random.default_rng(1).integers(500, 900, 60)
    leaks = {
        "y_se": rng.random(60), "Sample size": rng.integers(3, 30, 60), "n": rng.integers(3, 9, 60),
        "ci_low": rng.random(60), "other": rng.random(60), "other_moe": rng.random(60),
        "est_b": rng.random(60), "se_b": rng.random(60), "county_fips": np.arange(60),
        "v": (data.se**2).round(3), "top": (data.y + 1.96 * data.se).round(1),
        "logs": np.log(data.y), "count": (data.y * people).round(), "label": data.name + "!",
        "year": 2020, "row": range(60),
    }  # fmt: skip
    kept = {"census": truth, "region_SE": rng.integers(0, 2, 60), "var1": rng.random(60)}
    kept |= {"elevation": rng.random(60), "elevation_sd": rng.random(60), "lower_income": truth**2}
    found = model(data.assign(**leaks, **kept), statistic="mean", size=9, population=people)
    assert found.areas.coefficients == ["Intercept", "x0", "x1", "x2", *kept]
    said = str(sampled(found))
    assert "The dot took x0, x1, x2, census" in said and all(name in said for name in leaks)


def test_the_dot_knows_the_survey_by_where_it_has_values():
    seen = DATA.y.notna()
    data = DATA.iloc[:, 57:].assign(wheat=DATA.x0.where(seen), farms=seen * (1 + DATA.index))
    assert model(data).areas.coefficients == ["Intercept", "x57", "x58", "x59"]
    assert model(data, "y ~ . - x57 + farms").areas.coefficients[1:] == ["x58", "x59", "farms"]


def test_the_ranking_is_printed_plotted_and_reported(tmp_path):
    fit = sampled(model(DATA.assign(x0=DATA.x0 * 1000)))
    ranked = fit.covariates()
    assert list(ranked.index[:2]) == ["x0", "x2"] and ranked.importance.sum() == pytest.approx(100)
    assert ranked.ci_low["x0"] < 2 * DATA.x0.std() < ranked.ci_high["x0"]
    assert "matter most are x0, x2" in str(fit)
    assert fit.plot("covariates").axes[0].get_yticklabels()[0].get_text() == "x0"
    fit.report(tmp_path / "report.html")
    assert "<h2>Covariates</h2>" in (tmp_path / "report.html").read_text("utf-8")


def test_a_missing_value_is_filled_named_and_doubted():
    data = AWKWARD.assign(x0=DATA.x0.mask(DATA.index == 1), kind=AWKWARD.kind.mask(DATA.index == 7))
    with pytest.raises(pyfh.InputError, match=r"area A1\. .*fill='median'"):
        model(data)
    fit = model(data, fill="median").integrate()
    assert "for area A1; kind with b for area A7" in str(fit) and data.x0.hasnans
    assert fit.estimates().sd["A1"] > 1.6 * model(AWKWARD).integrate().estimates().sd["A1"]


def test_an_area_far_outside_the_sample_is_named_and_widened():
    data = table(200, 8)[0].assign(x0=lambda x: x.x0.mask(x.index == 2, 12))
    flat, shrunk = (model(data, beta_prior=x).integrate() for x in ("flat", pyfh.Horseshoe()))
    assert all("area A2 lie far outside the sample's (x0)" in str(x) for x in (flat, shrunk))
    ratios = shrunk.estimates().sd / flat.estimates().sd
    assert ratios["A2"] > 3 and ratios.drop("A2").max() < 1.3


def test_the_command_line(tmp_path, capsys):
    AWKWARD.assign(x5=DATA.x5.mask(DATA.index == 9)).to_csv(tmp_path / "in.csv", index=False)
    arguments = [
        "fit",
        str(tmp_path / "in.csv"),
        "--formula",
        "y ~ .",
        "--se",
        "se",
        "--keep",
        "x7",
    ]
    arguments += ["--area", "name", "--fill", "median", "--beta-prior", "horseshoe", "--seed", "1"]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--out", str(tmp_path / "out.csv")])
    said = capsys.readouterr().out
    assert "x5, x6, x8" in said and "for area A9" in said and "shrunk" in said
    assert scores(pd.read_csv(tmp_path / "out.csv"), TRUTH)[0] < 0.9


def population(seed=0, p=80, bend=0.0):
    rng, area = np.random.default_rng(seed), np.repeat(np.arange(30), 100)
    X = rng.normal(size=(3000, p)) + 0.7 * rng.normal(size=(30, p))[area]
    y = 20 + 2 * X[:, 0] - 1.5 * X[:, 2] + bend * np.abs(X[:, 1]) + rng.normal(size=3000)
    units = pd.DataFrame(X).add_prefix("x").assign(area=area, y=y + rng.normal(0, 0.4, 30)[area])
    return units, units.sample(60 if p > 60 else 300, random_state=seed)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("frame", ["census", "areas"])
def test_more_columns_than_records(frame, binary):
    units, records = population()
    if binary:
        units, records = (x.assign(y=1 * (x.y > 20)) for x in (units, records))
    units, records = (x.assign(both=x.x0 + x.x1) for x in (units, records))
    means, known = units.groupby("area").mean(), units.drop(columns="y")
    given = {"census": known}
    if frame == "areas":
        given = {"areas": known.groupby("area").mean().reset_index(), "population": 100}
    found = pyfh.UnitLevel("y ~ .", records, area="area", **given)
    fit = sampled(found)
    error, cover = scores(fit.estimates(), means.y)
    assert fit.covariates().index[0] in ("x0", "x2", "both")
    assert error < (0.65 if binary else 0.35) * means.y.std() and cover > 0.85
    with pytest.raises(pyfh.InputError, match="does not shrink"):
        found.eblup()


def test_areas_that_share_their_covariates_count_once():
    wide, truth = table(50)
    rng, district = np.random.default_rng(0), np.repeat(range(50), 6)
    areas = (
        wide.filter(like="x").iloc[district].reset_index(names="district").reset_index(names="a")
    )
    truth, records = truth[district] + 0.2 * rng.normal(size=300), areas.iloc[[*range(90, 300)] * 4]
    records = records.assign(y=rng.normal(truth[records.a], 0.8))
    given = {"area": "a", "areas": areas, "population": 500, "nested_in": "district"}
    found = sampled(pyfh.UnitLevel("y ~ .", records, **given)).estimates()[:90]
    assert scores(found, truth[:90])[0] < 1.1 and found.sd.mean() < 1.3


def test_the_dot_and_the_gaps_of_records():
    units, records = population(p=3)
    units = units.assign(logs=np.log(units.y), poor=units.y < 18, unit_id=units.index, kind="a")
    units.loc[::2, "kind"] = "b"
    records = units.loc[records.index].assign(spending=lambda x: x.y + x.x1)
    records.iloc[3, 0] = np.nan
    census, unseen = units.drop(columns="y"), units.index.difference(records.index)[0]
    census.loc[unseen, ["kind", "x1"]] = "rare", np.nan
    found = pyfh.UnitLevel("y ~ .", records, area="area", census=census, fill="median")
    assert found.areas.coefficients == ["Intercept", "x0", "x1", "x2", "kind[T.b]"]
    said = str(sampled(found))
    assert "spending (not in the census)" in said and "No record has the kind rare" in said
    assert "for record 4." in said and f"for census row {unseen + 1}." in said


@pytest.mark.parametrize("frame", ["census", "areas"])
def test_an_area_whose_mean_was_filled_in_is_doubted(frame):
    units, records = population(p=3)
    if frame == "areas":
        units = units.groupby("area", as_index=False).mean()
    sds = []
    for known in (units, units.assign(x0=units.x0.mask(units.area == 4))):
        given = {frame: known, "fill": "median"} | ({"population": 100} if frame == "areas" else {})
        found = pyfh.UnitLevel("y ~ .", records[records.area != 4], area="area", **given)
        sds.append(sampled(found).estimates().sd)
    ratios = sds[1] / sds[0]
    assert ratios[4] > 2 and ratios.drop(4).max() < 1.2


def test_a_census_tells_a_large_value_from_a_code():
    units, records = population(p=3)
    units["moved"] = np.where(units.index.isin(records.index), units.index % 30, units.index % 99)
    units.loc[records.index[:2], "moved"] = 98
    records = units.loc[records.index]
    assert "moved" in str(pyfh.UnitLevel("y ~ .", records, area="area", census=units))
    with pytest.raises(pyfh.InputError, match="looks like a code"):
        pyfh.UnitLevel("y ~ .", records, area="area", census=units.assign(moved=units.index % 30))


def test_a_forest_finds_a_bend():
    pytest.importorskip("sklearn")
    units, records = population(p=6, bend=4)
    (plain, _), (error, cover) = (
        scores(
            sampled(
                pyfh.UnitLevel("y ~ .", records, area="area", census=units, forest=x)
            ).estimates(),
            units.groupby("area").y.mean(),
        )
        for x in (False, True)
    )
    assert error < 0.8 * plain and cover > 0.85
