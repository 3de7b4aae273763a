"""Models that predict every unit of a census: their parts and their results."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard
from scipy.special import expit
from scipy.stats import truncnorm

import pyfh
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.records import mixed
from pyfh.sae.records.indicators import Indicator
from pyfh.sae.records.prediction.conditioning import conditioned
from pyfh.sae.records.prediction.spread import Spread
from pyfh.sae.records.prediction.tally import Tally
from pyfh.sae.region.constraints import Region, Totals

FOUR = ["headcount", "gap", "severity", "gini"]


def households(seed=1, towns=24, each=150):
    """A simulated census. Large households are poor, and so are women's and the first region."""
    rng = np.random.default_rng(seed)
    town = np.repeat(np.arange(towns), each)
    n = len(town)
    census = pd.DataFrame({"town": town, "region": town % 3, "block": np.arange(n) // 15})
    census = census.assign(x=rng.normal(size=n), sex=rng.choice(["f", "m"], n))
    census["size"] = rng.integers(1, 7, n)
    eta = 0.4 * census.x + 0.4 * (census.sex == "m") + 0.5 * census.region
    eta += 0.2 * rng.normal(size=towns)[town]
    census["income"] = np.exp(eta - 0.15 * census["size"] + 0.4 * rng.normal(size=n))
    census["ill"] = 1.0 * (rng.random(n) < expit(3 * eta - 4))
    census["crop"] = census.income * (rng.random(n) < expit(2 * eta - 2))
    work = eta + rng.logistic(size=n) / 2
    census["status"] = np.where(
        work > 0.8, "busy", np.where(census.x > rng.logistic(2, 1, n), "idle", "away")
    )
    return census.assign(line=0.8 + 0.3 * census.region)


def fitted(census, formula="income ~ x + sex", n=600, **given):
    records = given.pop("records", None)
    records = census.sample(n, random_state=1) if records is None else records
    model = pyfh.UnitLevel(formula, records, area="town", census=census, **given)
    return model.sample(seed=1)


def gini(y):
    y = np.sort(y)
    return y @ (2 * np.arange(len(y)) + 1 - len(y)) / (len(y) * y.sum())


def assert_honest(table, truth, most=3.5, least=0.5):
    z = (table.estimate - truth.reindex(table.index)) / table.sd
    assert z.notna().all()
    assert z.abs().max() < most
    assert len(z) < 10 or least < np.sqrt(np.mean(z**2)) < 1.5


def test_nested_effects_equal_a_dense_solve():
    rng = np.random.default_rng(1)
    cluster, X, y = rng.integers(12, size=80), rng.normal(size=(80, 3)), rng.normal(size=80)
    precision, ridge, sds = rng.uniform(1, 3, 80), np.array([0, 1, 2.0]), [0.5, 0.3, 0.8]
    levels = [
        mixed.Level(cluster, 12, rng.uniform(1, 2, 80), 1),
        mixed.Level(cluster // 3, 5, rng.normal(size=80), 1),
        mixed.Level(cluster // 3, 5, np.ones(80), 1),
    ]
    found = mixed.solve(mixed.Design(X, ridge), levels, sds, y, precision)
    whole = np.hstack([*(np.eye(x.groups)[x.group] * x.loading[:, None] for x in levels), X])
    prior = np.concatenate([np.repeat(np.power(sds, -2), [12, 5, 5]), ridge])
    covariance = np.linalg.inv(whole.T * precision @ whole + np.diag(prior))
    mean = covariance @ (whole.T @ (precision * y))
    np.testing.assert_allclose(found.beta, mean[22:])
    np.testing.assert_allclose(
        np.hstack(found.effects), [mean[:22], covariance.diagonal()[:22]], atol=1e-12
    )
    np.testing.assert_allclose(found.mean, whole @ mean)
    np.testing.assert_allclose(found.variance, np.diag(whole @ covariance @ whole.T))


@pytest.mark.parametrize(("y", "mean", "variance"), [(1, 0, 1), (0, 2, 4), (1, -3, 0.5)])
def test_a_logistic_site_gives_the_moments_of_quadrature(y, mean, variance):
    grid = mean + np.sqrt(variance) * np.linspace(-9, 9, 2001)
    mass = np.exp(-((grid - mean) ** 2) / variance / 2) * expit((2 * y - 1) * grid)
    first = np.average(grid, weights=mass)
    precision, shift = mixed.logistic_sites(*np.array([[y], [mean], [variance]], float))[:, 0]
    ours = 1 / (1 / variance + precision)
    assert ours == pytest.approx(np.average((grid - first) ** 2, weights=mass), rel=2e-3)
    assert ours * (mean / variance + shift) == pytest.approx(first, abs=2e-3)


@pytest.mark.parametrize("stands_for", [1, 4, 10])
def test_a_few_units_vary_as_all_that_they_stand_for(stands_for):
    spread, rng = Spread.normal(1, 1.0, 100), np.random.default_rng(1)
    errors = spread.errors[spread.places(0, np.full(500, stands_for), 4000, np.sqrt(2), rng)]
    assert errors.mean(axis=1).std() == pytest.approx((500 * stands_for) ** -0.5, rel=0.1)


@pytest.mark.parametrize("parts", [1, 40])
def test_weighted_indicators_equal_those_of_the_people(parts):
    rng = np.random.default_rng(1)
    y, persons = rng.lognormal(size=(parts, 2, 300)), rng.integers(1, 5, (parts, 300))
    tally = Tally([Indicator(x, 0.3) for x in (*FOUR, "mean", "quantile", np.median)])
    for some, weight in zip(y, persons.astype(float), strict=True):
        # The incomes of the first few are known, and so the same in every census.
        tally.add(some[1:, :30], weight[:30], 0.7)
        tally.add(some[:, 30:], weight[30:], 0.7)
    people = np.repeat(y[:, 1].ravel(), persons.ravel())
    gaps = np.maximum(1 - people / 0.7, 0)
    found = np.array(tally.values())[:, 1]
    expected = [np.mean(gaps > 0), gaps.mean(), np.mean(gaps**2), gini(people), people.mean()]
    np.testing.assert_allclose(found[:5], expected, rtol=1e-5)
    np.testing.assert_allclose(found[5:], np.quantile(people, [0.3, 0.5]), rtol=0.01)


def test_several_indicators_equal_each_alone():
    census = households()
    table = fitted(census, indicator=FOUR, line=1).estimates()
    for name in ("severity", "gini"):
        alone = fitted(census, indicator=name, line=1 if name == "severity" else None).estimates()
        np.testing.assert_allclose(table.xs(name, level=1), alone)


def test_a_sample_with_no_poor_record_does_not_rule_poverty_out():
    census = households()
    records = census.sample(100, random_state=1)
    line = 0.99 * records.income.min()
    table = fitted(census, records=records, indicator="headcount", line=line).estimates()
    truth = (census.income < line).groupby(census.town).mean()
    assert truth.max() > 0
    assert np.mean(truth.reindex(table.index) <= table.ci_high) > 0.85
    # The rule of three, for no event in 100 trials.
    assert 0.001 < table.estimate.mean() < 0.03


def test_severity_averages_by_people():
    fit = fitted(households(), indicator=["gap", "severity"], line=1, persons="size")
    averaged = fit.aggregate("region", average=True)
    np.testing.assert_allclose(averaged.estimate, fit.by("region").estimates().estimate)


def test_persons_and_a_column_of_lines():
    census = households()
    table = fitted(census, indicator="headcount", line="line", persons="size").by().estimates()
    poor = census.income < census.line
    assert_honest(table, pd.Series({"all": np.average(poor, weights=census["size"])}), 2.5)
    assert table.ci_low.item() > poor.mean()


def test_a_line_may_be_a_column_of_the_areas():
    census = households()
    areas = census[["town", "line"]].drop_duplicates()
    given = {"indicator": "gap", "line": "line"}
    pd.testing.assert_frame_equal(
        fitted(census.drop(columns="line"), areas=areas, **given).estimates(),
        fitted(census, **given).estimates(),
    )


def test_a_regions_gini_coefficient_is_not_an_average():
    census = households()
    fit = fitted(census, indicator="gini")
    assert_honest(fit.by("region").estimates(), census.groupby("region").income.apply(gini))
    whole = fit.by().estimates()
    assert_honest(whole, pd.Series({"all": gini(census.income)}))
    assert whole.ci_low.item() > fit.estimates().estimate.mean()


@pytest.mark.parametrize("each", [150, 5000])
def test_subgroups_add_up_to_their_areas(each):
    census = households(towns=12, each=each)
    fit = fitted(census, indicator="headcount", line=1)
    parts = fit.by(["town", "sex"])
    truth = (census.income < 1).groupby(census.town.astype(str) + ", " + census.sex).mean()
    assert_honest(parts.estimates(), truth)
    assert parts.estimates().direct.notna().all()
    again = parts.by("town").arrays["theta"]
    # A large area is stood for by other units when it is split.
    np.testing.assert_allclose(again, fit.arrays["theta"], atol=1e-12 if each == 150 else 0.1)
    np.testing.assert_allclose(again.mean(axis=1), fit.arrays["theta"].mean(axis=1), atol=0.005)


def test_a_group_finds_its_records_however_they_spell_it():
    census = households().assign(age=lambda d: d.index % 3)
    records = census.sample(600, random_state=1)
    padded = records.assign(age="0" + records.age.astype(str))
    ours, theirs = (
        fitted(census, indicator="headcount", line=1, records=x).by("age").estimates().direct
        for x in (padded, records)
    )
    np.testing.assert_allclose(ours, theirs, equal_nan=False)


def test_counts_stand_for_rows():
    census = households().assign(x=lambda d: d.x.round())
    cells = census.groupby(["town", "region", "x", "sex"]).size().rename("count").reset_index()
    given = {"indicator": FOUR, "line": 1, "records": census.sample(600, random_state=1)}
    ours, theirs = fitted(cells, count="count", **given), fitted(census, **given)
    # Rounding may move one unit of one census by a step, and a limit with it.
    ours, theirs = (x.estimates().drop(columns=["ci_low", "ci_high"]) for x in (ours, theirs))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize("given", [{}, {"indicator": "gini"}])
@pytest.mark.parametrize("towns", [[5], range(24)])
def test_an_area_sampled_whole_is_known(given, towns):
    census = households(each=30)
    records = census[census.town.isin(towns) | (census.index % 5 == 0)]
    table = fitted(census, "crop ~ x + sex", records=records, **given).estimates()
    own = census.crop[census.town == 5]
    assert table.estimate[5] == pytest.approx(gini(own) if given else own.mean())
    assert table.sd[5] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("response", "statistic"), [("ill", "proportion"), ("crop", "mean"), ("crop", "total")]
)
def test_prevalence_and_zeros(response, statistic):
    census = households()
    fit = fitted(census, f"{response} ~ x + sex", statistic=statistic, nested_in="region")
    how = "sum" if statistic == "total" else "mean"
    assert_honest(fit.estimates(), census.groupby("town")[response].agg(how))
    for name in ("region", "sex"):
        assert_honest(fit.by(name).estimates(), census.groupby(name)[response].agg(how))
    assert fit.arrays["theta"].min() >= 0
    assert len(fit.districts(average=how == "mean")) == 3


def test_a_handful_of_positive_values_gives_nothing_negative():
    census = households().assign(rare=lambda d: d.income * (d.x > 2.6))
    fit = fitted(census, "rare ~ x")
    assert fit.arrays["theta"].min() == 0
    assert_honest(fit.by().estimates(), pd.Series({"all": census.rare.mean()}))


@pytest.mark.parametrize("response", ["capped", "share"])
def test_a_mean_stays_within_the_responses_bounds(response):
    census = households().assign(share=lambda d: expit(3 * np.log(d.income) + 4))
    census["capped"] = np.minimum(100 * census.income, 70)
    fit = fitted(census, f"{response} ~ x")
    assert fit.arrays["theta"].max() <= census[response].max()
    assert_honest(fit.estimates(), census.groupby("town")[response].mean())


def test_the_model_of_means_says_how_to_get_subgroups():
    with pytest.raises(pyfh.InputError, match="indicator='mean'"):
        fitted(households()).by("sex")


def test_the_summary_has_the_units_own_slopes():
    found = fitted(households(), "ill ~ x + sex", 1800).summary().loc[["x", "sex[T.m]"]]
    assert (found.sd < 0.2).all()
    assert (np.abs(found["mean"] - 1.2) < 3 * found.sd).all()


def test_a_dot_is_the_records_other_columns():
    census = households()
    records = census.sample(600, random_state=1)[["town", "ill", "x", "sex", "size"]]
    ours, theirs = (
        fitted(census, f"ill ~ {terms}", records=records, weight="size")
        for terms in (".", "x + sex")
    )
    pd.testing.assert_frame_equal(ours.estimates(), theirs.estimates())


def test_a_batch_takes_several_indicators():
    census = households()
    given = {"area": "town", "census": census, "indicator": ["gap", "gini"], "line": 1}
    batch = pyfh.fit_many("income ~ x", census[::6], "sex", **given, seed=1, jobs=1)
    assert len(batch.estimates()) == 2 * 24 * 2


def test_a_bounded_response_stays_within_its_range():
    census = households().assign(share=lambda d: np.minimum(d.income / 2, 1))
    theta = fitted(census, "share ~ x", indicator="quantile", quantile=0.95).arrays["theta"]
    assert 0 < theta.min() < theta.max() == 1


@pytest.mark.parametrize(("response", "given"), [("income", {"indicator": "mean"}), ("ill", {})])
def test_weights_undo_an_informative_design(response, given):
    census = households(each=400)
    chance = np.where(census[response] > census[response].median(), 0.3, 0.1)
    records = census.assign(w=1 / chance)[np.random.default_rng(1).random(len(census)) < chance]
    weighted, plain = (
        fitted(census, f"{response} ~ x", records=records, weight=w, **given).by().estimates()
        for w in ("w", None)
    )
    assert_honest(weighted, pd.Series({"all": census[response].mean()}), 2.5)
    assert (plain.estimate > census[response].mean() + 5 * plain.sd).all()


@pytest.mark.parametrize("in_census", [True, False])
def test_clusters_have_effects(in_census):
    census = households(towns=40)
    census["income"] *= np.random.default_rng(2).lognormal(0, 0.4, 400)[census.block]
    records = census[census.block % 4 == 0]
    given = {"records": records, "indicator": "headcount", "line": 1}
    frame = census if in_census else census.drop(columns="block")
    table = fitted(frame, cluster="block", **given).estimates()
    assert_honest(table, (census.income < 1).groupby(census.town).mean())
    assert table.sd.mean() > 1.2 * fitted(frame, **given).estimates().sd.mean()


@pytest.mark.parametrize("response", ["ill", "wage"])
def test_multilevel_regression_and_poststratification(response):
    census, rng = households(each=600), np.random.default_rng(3)
    census["age"] = rng.integers(5, size=len(census))
    eta = rng.normal(0, 0.7, 5)[census.age] + rng.normal(0, 0.6, (24, 5))[census.town, census.age]
    census = census.assign(ill=1.0 * (rng.random(len(eta)) < expit(eta)))
    census = census.assign(wage=eta + rng.normal(size=len(eta)))
    truth = census[response].groupby(census.town.astype(str) + ", " + census.age.astype(str)).mean()
    tables = [
        fitted(census, f"{response} ~ {terms}", 2400).by(["town", "age"]).estimates()
        for terms in ("(1 | age) + (1 | town:age)", "(1 | age)")
    ]
    assert_honest(tables[0], truth, 4)
    crossed, plain = ((table.estimate - truth).std() for table in tables)
    assert crossed < 0.8 * plain
    towns = fitted(census, f"{response} ~ (1 | age) + (1 | town:age)", 2400).estimates()
    assert_honest(towns, census.groupby("town")[response].mean())


@pytest.mark.parametrize("response", ["ill", "income"])
def test_an_effect_for_each_region(response):
    fit = fitted(households(), f"{response} ~ x + (1 | region)")
    assert "tau2[region]" in fit.summary().index


def test_a_column_of_sizes_is_no_level():
    census = households()
    rows = fitted(census.assign(n=census.town % 5, zone=census.town % 7)).summary().index
    assert "tau2[zone]" in rows
    assert "tau2[n]" not in rows


@pytest.mark.parametrize("term", ["poly(x, 3)", "bs(x, df=4, extrapolation='clip')"])
def test_splines_keep_the_records_knots(term):
    census = households()
    table = fitted(census, f"income ~ {term} + sex", indicator="headcount", line=1).estimates()
    assert_honest(table, (census.income < 1).groupby(census.town).mean())


def test_times_are_kept_apart():
    census = pd.concat(households(k).assign(year=2020 + k) for k in range(3))
    fit = fitted(census, n=1800, indicator="gini", time="year")
    assert_honest(fit.by("sex").estimates(), census.groupby(["sex", "year"]).income.apply(gini))


@pytest.mark.parametrize(
    "given",
    [
        {"indicator": FOUR, "line": 1, "nested_in": "region"},
        {"indicator": "gap", "line": 1, "areas": pd.DataFrame({"town": range(20)})},
        {"formula": "ill ~ x + (1 | region) + (1 | size)"},
        {"formula": "crop ~ x", "statistic": "total"},
        {"formula": "ill + crop ~ x"},
        {"formula": "status ~ x", "statistic": "shares"},
    ],
)
@pytest.mark.parametrize("by", [None, "sex"])
def test_saving_checking_and_the_report(given, by, tmp_path):
    fit = fitted(households(), **given)
    fit = fit.by(by) if by else fit
    fit.save(tmp_path / "fit.pyfh")
    loaded = pyfh.load(tmp_path / "fit.pyfh")
    pd.testing.assert_frame_equal(loaded.estimates(), fit.estimates())
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.check().table, fit.check().table)
    assert fit.check().table.ok["Level"]
    assert fit.draws["theta"].shape[2] == len(fit.estimates())
    loaded.report(tmp_path / "report.html")
    with pytest.raises(pyfh.InputError, match="needs the simulated census"):
        loaded.by("block")
    with pytest.raises(pyfh.InputError, match="holds no census"):
        loaded.model.sample()


def test_a_benchmark_carries_over_to_larger_areas():
    census = households()
    fit = fitted(census, indicator="headcount", line=1)
    wanted = 0.9 * fit.by("region").estimates().estimate
    moved = fit.benchmark(wanted.to_dict(), by="region", weights=1 / 8)
    np.testing.assert_allclose(moved.by("region").estimates().estimate, wanted)


def test_a_benchmark_leaves_an_area_that_was_sampled_whole():
    census = households(each=30)
    fit = fitted(census, "crop ~ x", records=census[(census.town == 5) | (census.index % 3 == 0)])
    moved = fit.benchmark(0.9 * fit.estimates().estimate.sum()).estimates()
    assert moved.estimate[5] == pytest.approx(census.crop[census.town == 5].mean())


def test_a_benchmark_stays_within_range():
    fit = fitted(households(), indicator="headcount", line=2.5)
    moved = fit.benchmark(1.12 * fit.estimates().estimate.sum())
    assert moved.arrays["theta"].max() == 1


def test_areas_can_still_be_averaged_by_given_weights():
    fit = fitted(households(), indicator="gini")
    averaged = fit.by("region", weights=1, average=True).estimates().estimate
    np.testing.assert_allclose(averaged, fit.estimates().estimate.groupby(np.arange(24) % 3).mean())


def test_a_subgroup_of_one_record_is_not_published():
    census = households()
    records = census.sample(600, random_state=1)
    census["kind"] = np.where(census.index == records.index[0], "alone", "others")
    parts = fitted(census, records=records, indicator="mean").by("kind")
    assert parts.publish().publish.to_dict() == {"alone": False, "others": True}


def test_the_eblup_uses_the_means_and_integrate_is_refused():
    census = households()
    records = census.sample(600, random_state=1)
    areas = census.groupby("town", as_index=False).agg(x=("x", "mean"), N=("x", "size"))
    first, second = (
        pyfh.UnitLevel("crop ~ x", records, area="town", **given)
        for given in ({"census": census}, {"areas": areas, "population": "N"})
    )
    pd.testing.assert_frame_equal(first.eblup().estimates(), second.eblup().estimates(), rtol=1e-5)
    with pytest.raises(pyfh.InputError, match=r"every unit of the census.*sample\(\)"):
        first.integrate()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"indicator": ["gap", "gap"], "line": 1}, "different name each"),
        ({"indicator": []}, "must be a function or one of"),
        ({"indicator": ["gini", "severity"]}, "'severity' needs line="),
        ({"indicator": "gini", "line": 1}, "no use for line="),
        ({"indicator": "gap", "line": "limit"}, "limit"),
        ({"indicator": "gini", "persons": "x"}, "'x' is missing, zero or negative for census rows"),
        ({"formula": "ill ~ s(x)"}, "columns of the areas, which 'x' is not"),
        ({"formula": "ill ~ (1 | x)"}, "has 3,600 groups"),
        ({"formula": "income ~ (1 | sex)", "statistic": "proportion"}, "response of 0 or 1"),
        ({"formula": "income ~ (1 | sex)", "indicator": "gini", "shift": 1}, "does not combine"),
        ({"persons": "size"}, "persons= needs indicator="),
        ({"formula": "x ~ sex", "statistic": "shares"}, "2 to 25 categories, but 'x' has 600"),
        ({"formula": "ill + crop ~ x", "statistic": "shares"}, "do not pick one category"),
        ({"formula": "ill ~ x", "constraints": pyfh.Constraints(total=25)}, "upper bounds add up"),
        ({"replicates": ["x", "size"]}, "replicates= needs weight="),
        ({"replicates": ["x", "size"], "weight": "size"}, "needs replicate_method="),
    ],
)
def test_bad_requests_are_refused(given, message):
    with pytest.raises(pyfh.InputError, match=message):
        fitted(households(), **given)


def test_conditioning_equals_that_of_normals():
    rng, sd = np.random.default_rng(1), np.array([1, 2, 0.5, 3])
    theta, anywhere = 10 + sd * rng.normal(size=(20_000, 4)), np.outer([-np.inf, np.inf], sd)
    for se in (None, np.array([2.0])):
        totals = Totals(Groups.single(4), np.ones(4), np.array([46.0]), True, se)
        found = conditioned(theta, Region(*anywhere, (totals,)), anywhere, None, rng)
        gain = sd**2 / (sd @ sd + (0 if se is None else 4))
        np.testing.assert_allclose(found.mean(axis=0), 10 + 6 * gain, atol=0.05)
        np.testing.assert_allclose(found.std(axis=0), sd * np.sqrt(1 - gain), rtol=0.03)
    found = conditioned(theta, Region(np.full(4, 11.0), anywhere[1]), anywhere, None, rng)
    expected = truncnorm(1 / sd, np.inf, 10, sd)
    np.testing.assert_allclose(found.mean(axis=0), expected.mean(), atol=0.05)
    np.testing.assert_allclose(found.std(axis=0), expected.std(), rtol=0.04)


def test_a_distant_bound_leaves_skewed_draws_as_they_are():
    rng, limits = np.random.default_rng(1), np.outer([0, np.inf], np.ones(3))
    theta = rng.lognormal(0, 1.5, (400, 3)) * (rng.random((400, 3)) < 0.7)
    found = conditioned(theta, Region(limits[0], np.full(3, 1e6)), limits, None, rng)
    np.testing.assert_allclose(found, theta, atol=1e-8)


@pytest.mark.parametrize("with_totals", [False, True])
@pytest.mark.parametrize(
    ("response", "given"),
    [("ill", {}), ("crop", {}), ("income", {"indicator": "headcount", "line": 1})],
)
def test_floors_and_totals(response, given, with_totals, tmp_path):
    census = households()
    values = census.income < 1 if given else census[response]
    truth = values.groupby(census.town).mean()
    floors = truth * np.random.default_rng(1).uniform(0.9, 1, 24)
    known = [pyfh.Constraints(lower=floors.to_numpy())]
    totals = values.groupby(census.region).mean()
    known += [pyfh.Constraints(total=totals, by="region", weights=1 / 8)] * with_totals
    fit = fitted(census, f"{response} ~ x + sex", constraints=known, **given)
    table, free = fit.estimates(), fitted(census, f"{response} ~ x + sex", **given).estimates()
    # With no total, the floors' usual slack is one error that all the areas share.
    assert_honest(table, truth, least=0.5 if with_totals else 0.3)
    assert (table.estimate - truth).std() < 0.8 * (free.estimate - truth).std()
    assert table.estimate.mean() == pytest.approx(truth.mean(), rel=0.05)
    assert (fit.arrays["theta"] >= floors.to_numpy()).all()
    if with_totals:
        assert np.abs(fit.by("region").arrays["theta"] - totals.to_numpy()).max() < 1e-9
    fit.save(tmp_path / "fit.pyfh")
    loaded = pyfh.load(tmp_path / "fit.pyfh")
    pd.testing.assert_frame_equal(loaded.publish(), fit.publish())
    assert loaded.check().table.ok["Constraints"]
    loaded.report(tmp_path / "report.html")
    with pytest.raises(pyfh.InputError, match="needs the simulated census"):
        fit.by("sex")


def test_a_bound_cannot_move_an_area_that_was_sampled_whole():
    census = households(each=30)
    records = census[(census.town == 5) | (census.index % 3 == 0)]
    with pytest.raises(pyfh.InfeasibleError, match="for area 5, where every unit"):
        fitted(census, records=records, indicator="gini", constraints=pyfh.Constraints(lower=0.6))


def test_a_total_far_from_the_census_is_a_conflict():
    with pytest.warns(pyfh.ConflictWarning, match=r"the total \(20\)"):
        fit = fitted(households(), "ill ~ x", constraints=pyfh.Constraints(total=20))
    assert fit.arrays["theta"].max() <= 1
    assert fit.model.conflict().conflict.all()
    assert not fit.check().table.ok["Constraints"]


def test_several_responses_are_predicted_together():
    census = households()
    census["well"] = 1 - census.ill * (np.random.default_rng(1).random(len(census)) < 0.9)
    names = ["ill", "well", "crop"]
    fit = fitted(census, "ill + well + crop ~ x + sex")
    assert_honest(fit.estimates(), census.groupby("town")[names].mean().stack())
    assert_honest(fit.by("sex").estimates(), census.groupby("sex")[names].mean().stack())
    theta = fit.arrays["theta"].reshape(-1, 24, 3)
    assert theta.min() >= 0
    assert np.mean([np.corrcoef(theta[:, k, :2].T)[0, 1] for k in range(24)]) < -0.2


@pytest.mark.parametrize("each", [150, 5000])
def test_shares_add_up_to_one(each):
    census = households(each=each)
    fit = fitted(census, "status ~ x + (1 | sex)", 1200, statistic="shares")
    for name in ("town", "sex"):
        found = fit.by(name)
        assert_honest(
            found.estimates(), pd.crosstab(census[name], census.status, normalize=0).stack()
        )
        sums = found.arrays["theta"].reshape(4000, -1, 3).sum(axis=-1)
        np.testing.assert_allclose(sums, 1, atol=1e-12)
    assert {"idle: x", "busy: x"} <= set(fit.summary().index)


def test_shares_meet_a_total_and_still_add_up():
    census = households()
    known = pyfh.Constraints(total={"busy": (census.status == "busy").sum()}, weights=150)
    fit = fitted(census, "status ~ x", statistic="shares", constraints=known)
    theta = fit.arrays["theta"].reshape(4000, 24, 3)
    np.testing.assert_allclose(theta.sum(axis=-1), 1)
    np.testing.assert_allclose(150 * theta[..., 1].sum(axis=-1), known.total["busy"])


@pytest.mark.parametrize("given", [{"indicator": "headcount", "line": 1}, {}])
def test_a_region_has_an_effect_unasked(given):
    """Regions differ, and their many small towns hardly do."""
    census, rng = households(towns=240, each=40), np.random.default_rng(2)
    census["region"] = census.town % 12
    census["income"] = np.exp(rng.normal(rng.normal(0, 0.25, 12)[census.region], 0.6))
    fit = fitted(census, n=720, areas=pd.DataFrame({"town": range(240)}), **given)
    truth = (census.income < 1 if given else census.income).groupby(census.region).mean()
    assert_honest(fit.by("region").estimates(), truth)
    assert "groups by region were given effects" in repr(fit)


@pytest.mark.parametrize("given", [{"indicator": "mean"}, {}])
def test_many_covariates_leave_the_level_of_an_unsampled_region_alone(given):
    census, rng = households(towns=400, each=40), np.random.default_rng(2)
    names = [f"z{k}" for k in range(6)]
    census[names] = rng.normal(size=(len(census), 6))
    census["region"] = census.town // 50
    chance = np.where(census.income > census.income.median(), 0.3, 0.06) * (census.region > 0)
    records = census[rng.random(len(census)) < chance].assign(w=lambda d: 1 / chance[d.index])
    fit = fitted(census, f"income ~ x + {' + '.join(names)}", records=records, weight="w", **given)
    found, truth = fit.by("region").estimates(), census.groupby("region").income.mean()
    assert found.estimate[0] == pytest.approx(truth[0], rel=0.15)
    assert found.sd[0] < 0.2 * truth[0]


def test_the_check_names_a_region_that_the_survey_contradicts():
    fit = fitted(households(), "ill ~ x", 1800)
    assert fit.check().table.ok["Larger levels"]
    wanted = fit.by("region").estimates()
    np.testing.assert_allclose(fit.check().levels.estimate, wanted.estimate)
    np.testing.assert_allclose(fit.check().levels.direct, wanted.direct, atol=0.02)
    moved = fit.benchmark((wanted.estimate * [1, 0.7, 1]).to_dict(), by="region", weights=1 / 8)
    found = moved.check().table.loc["Larger levels"]
    assert not found.ok
    assert "own estimate in 1 (-" in found.sentence


def test_the_areas_inequality_is_that_of_the_survey():
    """Errors that add, and do not multiply, are not what normal scores expect."""
    errors = []
    for seed in range(8):
        census, rng = households(seed, towns=60, each=200), np.random.default_rng(seed)
        spread = rng.lognormal(0, 0.5, 60)[census.town]
        census["income"] = 3 * spread**2 + rng.lognormal(0.5 * census.x, 0.5) * spread
        fit = fitted(census, "income ~ x", 1200, indicator="gini")
        mean = fit.arrays["theta"].mean(axis=-1)
        errors.append((mean.mean() - census.groupby("town").income.apply(gini).mean()) / mean.std())
    assert abs(np.mean(errors)) < 1


def test_several_indicators_over_time(tmp_path):
    census = pd.concat(households(k).assign(year=2020 + k) for k in range(3))
    fit = fitted(census, n=1800, indicator=["mean", "gini"], time="year")
    for found, name in ((fit, "town"), (fit.by("region"), "region")):
        truth = census.groupby([name, "year"]).income.agg(["mean", gini]).stack()
        assert_honest(found.estimates(), truth, 4)
    fit.save(tmp_path / "fit.pyfh")
    loaded = pyfh.load(tmp_path / "fit.pyfh")
    pd.testing.assert_frame_equal(loaded.change(2020, 2022), fit.change(2020, 2022))
    loaded.report(tmp_path / "report.html")


@pytest.mark.parametrize("method", ["jk1", "fay"])
def test_replicate_weights_stand_for_the_clusters(method):
    census, rng = households(), np.random.default_rng(1)
    records = census[census.block % 3 == 0].assign(w=3.0)
    cluster = pd.factorize(records.block)[0]
    factors = (1 - np.eye(80)) * 80 / 79
    if method == "fay":
        factors = 1 + 0.5 * hadamard(64)[1 + np.arange(80) // 2] * (-1) ** np.arange(80)[:, None]
    # Each replicate is calibrated anew.
    weights = 3 * factors[cluster] * rng.normal(1, 0.02, (len(cluster), factors.shape[1]))
    names = [f"r{k}" for k in range(weights.shape[1])]
    records = records.join(pd.DataFrame(weights, records.index, names))
    design = {"replicates": names, "replicate_method": method, "weight": "w"}
    design |= {"fay_rho": 0.5} if method == "fay" else {}
    ours, theirs = (
        fitted(census.drop(columns="block"), "ill ~ x", records=records, **x).estimates()
        for x in (design, {"cluster": "block", "weight": "w"})
    )
    np.testing.assert_allclose(ours[["estimate", "sd"]], theirs[["estimate", "sd"]])
    direct = pyfh.direct_estimates(records, "ill", area="town", **design).se
    unseen = 1 - records.groupby("town").size() / 150
    np.testing.assert_allclose(ours.direct_se, direct.to_numpy() * np.sqrt(unseen))


@pytest.mark.parametrize(("response", "given"), [("ill", {}), ("income", {"indicator": "gini"})])
def test_compare_prefers_the_covariate_that_tells_areas_apart(response, given):
    census = households(each=60)
    records, census = census[::2], census.assign(region=census.region + 0.5)
    models = {
        terms: pyfh.UnitLevel(
            f"{response} ~ {terms}", records.assign(region=records.region + 0.5), area="town",
            census=census, **given,
        )
        for terms in ("x", "x + region")
    }  # fmt: skip
    table = pyfh.compare(models)
    assert list(table.index) == ["x + region", "x"]
    assert table.difference["x"] < -2 * table.difference_se["x"]
