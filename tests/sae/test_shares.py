from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.optimize import linprog
from scipy.special import expit, softmax

import pyfh
from pyfh.cli import main
from tests.report.test_report import table_of
from tests.sae.common import assert_moments
from tests.sae.panels import NAMES, PAIRS

KINDS = ["employed", "unemployed", "inactive"]
ERRORS = [f"{kind}_se" for kind in KINDS]


def table(seed=0):
    """A simulated labour force survey's counts, in 25 areas of which the first has no sample."""
    rng, areas = np.random.default_rng(seed), np.arange(25)
    x, n = rng.normal(size=25), rng.integers(15, 120, 25) * (areas > 0)
    data = pd.DataFrame({"area": NAMES, "x": x, "n": n, "N": rng.integers(200, 2000, 25)})
    logits = np.c_[0.7 + 0.2 * x, -1.2 - 0.4 * x, 0 * x] + rng.normal(0, 0.3, (25, 3))
    data[KINDS] = rng.multinomial(n, softmax(logits, axis=1))
    return data.assign(district=areas // 5, state=np.where(areas < 10, "north", "south"))


def as_shares(data, design_effect=1.0):
    shares = data[KINDS].div(data.n.where(data.n > 0), axis=0)
    errors = np.sqrt(design_effect * (shares * (1 - shares)).div(data.n, axis=0))
    return data.assign(**shares, **errors.add_suffix("_se"))


DATA = table()
PANEL = pd.concat([DATA.assign(year=2020), table(1).assign(year=2021)], ignore_index=True)
OPTIONS = {"area": "area", "statistic": "shares", "size": "n"}


def model(data=DATA, kinds=KINDS, right="x", **options):
    return pyfh.FayHerriot(f"{' + '.join(kinds)} ~ {right}", data, **OPTIONS | options)


@cache
def fit():
    return model(population="N").sample(seed=1)


@cache
def panel():
    return model(PANEL, time="year", population="N", effects=[pyfh.BYM2(PAIRS)]).sample(seed=1)


def draws(fit):
    """(draw, row, category)."""
    theta = fit.arrays["theta"]
    return theta.reshape(-1, theta.shape[-1] // 3, 3)


def assert_whole(fit):
    np.testing.assert_allclose(draws(fit).sum(axis=-1), 1, rtol=1e-10)
    assert draws(fit).min() >= 0


def logit_normal_moments(events, trials):
    """E p, E p² and E (1 - p)² by area, on a grid, with flat priors on the mean and the sd."""
    z = np.linspace(-6, 6, 81)
    mean, sd = (x.ravel() for x in np.meshgrid(np.linspace(-4, 2, 121), np.arange(0.01, 2.5, 0.02)))
    p = expit(mean[:, None] + sd[:, None] * z)
    terms = (
        np.exp(-z * z / 2)
        * p ** events[:, None, None]
        * (1 - p) ** (trials - events)[:, None, None]
    )
    posterior = softmax(np.log(terms.sum(axis=-1)).sum(axis=0))
    terms /= terms.sum(axis=-1, keepdims=True)
    return [(terms * x).sum(axis=-1) @ posterior for x in (p, p * p, (1 - p) ** 2)]


def test_the_posterior_is_that_of_a_grid():
    employed, unemployed, inactive = DATA[KINDS].to_numpy().T
    a, aa, not_aa = logit_normal_moments(unemployed, DATA.n.to_numpy())
    b, bb, not_bb = logit_normal_moments(inactive, inactive + employed)
    mean = np.c_[(1 - a) * (1 - b), a, (1 - a) * b].ravel()
    sd = np.sqrt(np.c_[not_aa * not_bb, aa, not_aa * bb].ravel() - mean**2)
    found = model(right="1", prior="flat_sd").sample(2000, seed=1)
    assert_moments(found.arrays["theta"], mean, sd)
    assert_whole(found)


def test_the_order_of_the_categories_plays_no_part():
    data, order = as_shares(DATA).round(3), [2, 0, 1]
    fits = [
        model(data, [KINDS[k] for k in x], se=[ERRORS[k] for k in x], population="N").sample(seed=1)
        for x in (range(3), order)
    ]
    np.testing.assert_array_equal(draws(fits[0])[..., order], draws(fits[1]))
    assert fits[1].estimates().loc[NAMES[0]].index.tolist() == [KINDS[k] for k in order]


def test_standard_errors_set_the_effective_sample_size():
    def trials(data, **options):
        steps = model(data, **options).spec.steps.values()
        return np.array([step.likelihood.size for step in steps])

    counted = trials(DATA)
    np.testing.assert_allclose(counted, [DATA.n, DATA.n - DATA.unemployed])
    np.testing.assert_allclose(trials(as_shares(DATA)), counted)
    for size in ("n", None):
        halved = trials(as_shares(DATA, 2), se=ERRORS, size=size)
        np.testing.assert_allclose(halved, counted / 2, rtol=0.02)


def test_a_finite_population_keeps_its_sample():
    data = DATA.assign(N=DATA.n + np.where(np.arange(25) == 1, 0, 10))
    people = draws(model(data, population="N").sample(seed=1)) * data.N.to_numpy()[:, None]
    unseen = people - data[KINDS].to_numpy()
    np.testing.assert_allclose(unseen, unseen.round().clip(0), atol=1e-9)
    np.testing.assert_allclose(unseen.sum(axis=-1).max(axis=0), data.N - data.n, atol=1e-9)


@pytest.mark.parametrize("statistic", ["shares", "proportion"])
def test_the_unseen_units_of_a_clustered_population_are_clustered_too(statistic):
    """Households of five are all in one category, and each area has twelve of them."""
    rng = np.random.default_rng(3)
    seen, unseen = (rng.multinomial(n, [0.5, 0.2, 0.3], 200) for n in (8, 4))
    data = pd.DataFrame(5 * seen, columns=KINDS).assign(area=range(200), n=40, N=60)
    # What the design gives: 5 for the households, and 1 - n/N for the finite population.
    data, count = as_shares(data, 5 / 3), 3 if statistic == "shares" else 1
    options = {"statistic": statistic, "se": ERRORS if count > 1 else ERRORS[0], "population": "N"}
    found = model(data, KINDS[:count], "1", **options).sample(seed=1).estimates()
    truth = ((seen + unseen) / 12)[:, :count].ravel()
    assert np.mean((found.ci_low - 1e-9 <= truth) & (truth <= found.ci_high + 1e-9)) > 0.93
    assert (found.estimate - truth).std() / found.sd.mean() == pytest.approx(1, abs=0.12)


def test_districts_have_an_effect_for_each_step():
    found = model(nested_in="district", population="N").sample(seed=1)
    assert {"tau2[unemployed]", "tau2[inactive]"} <= set(found.summary().index)
    assert_frame_equal(found.districts(average=True), found.aggregate("district", average=True))


def test_larger_areas_are_shares_too():
    districts = fit().by("district")
    assert_whole(districts)
    expected = np.average(draws(fit())[:, :5], axis=1, weights=DATA.N[:5])
    np.testing.assert_allclose(draws(districts)[:, 0], expected)
    rounded = districts.publish(round_to=0.05).estimate.groupby("district").sum()
    np.testing.assert_allclose(rounded, 1)
    rate = pyfh.derive(
        lambda employed, unemployed, _: unemployed / (employed + unemployed), districts
    )
    np.testing.assert_allclose(
        rate.estimates().estimate[0], np.mean(expected[:, 1] / expected[:, :2].sum(axis=1))
    )


@pytest.mark.parametrize("kinds", [KINDS[1:2], KINDS[:2], KINDS])
def test_a_benchmark_keeps_each_area_whole(kinds):
    people = DATA.groupby("state").N.sum()
    totals = {kind: share * people for kind, share in zip(KINDS, [0.58, 0.11, 0.31], strict=True)}
    found = fit().benchmark({kind: totals[kind] for kind in kinds}, weights="N", by="state")
    assert_whole(found)
    for kind in kinds:
        north = draws(found)[:, :10, KINDS.index(kind)] @ DATA.N[:10]
        np.testing.assert_allclose(north, totals[kind]["north"])
    np.testing.assert_allclose(found.publish(round_to=0.001).estimate.groupby("area").sum(), 1)


def test_totals_that_make_no_whole_are_refused():
    totals = dict(zip(KINDS, DATA.N.sum() * np.array([0.58, 0.11, 0.32]), strict=True))
    with pytest.raises(pyfh.InfeasibleError, match="Leave one category out"):
        fit().benchmark(totals, weights="N")


def test_a_panel_with_a_map():
    found = panel()
    assert_whole(found)
    table = found.estimates()
    assert table.index.names == ["area", "year", "response"]
    assert {"phi[unemployed]", "time2[inactive]"} <= set(found.summary().index)
    by_year = table.estimate.unstack("year")
    change = found.change(2020, 2021).estimate
    np.testing.assert_allclose(change, (by_year[2021] - by_year[2020])[change.index])
    assert found.draws.theta.sel(cell="01002 (2021, inactive)").time == 2021
    assert "Moran's I, unemployed" in found.check().table.index
    people = PANEL.N[25:]
    total = 0.11 * people.sum()
    moved = found.benchmark({"unemployed": {2021: total}}, weights="N")
    assert_whole(moved)
    np.testing.assert_allclose(draws(moved)[:, 25:, 1] @ people, total)
    np.testing.assert_allclose(draws(moved)[:, :25], draws(found)[:, :25])
    states = moved.by("state")
    assert_whole(states)
    south = np.average(draws(moved)[:, 35:], axis=1, weights=people[10:])
    np.testing.assert_allclose(draws(states)[:, -1], south)
    assert states.estimates().index.names == ["state", "year", "response"]


def test_a_panels_rows_may_come_in_any_order():
    data = PANEL.sample(frac=1, random_state=1)[:-4].copy()
    data.iloc[0, data.columns.get_indexer([*KINDS, "n"])] = 1, 0, 0, 1
    found = model(data, time="year", population="N").sample(seed=1)
    table = found.publish().reset_index().merge(data, on=["area", "year"])
    assert table.direct.isna().equals(table.n < 3)
    sums = (table.estimate * table.N).groupby([table.state, table.year, table.response]).sum()
    np.testing.assert_allclose(found.aggregate("state", "N").estimate[sums.index], sums)


def test_an_outlier_is_named_with_its_category():
    data = DATA.copy()
    data.loc[7, [*KINDS, "n"]] = 10, 85, 5, 100
    checks = model(data).sample(seed=1).check()
    assert checks.areas.query("outlier").index.tolist() == [(NAMES[7], "unemployed")]
    assert not checks.table.ok["Outliers, unemployed"]
    np.testing.assert_allclose(checks.areas.synthetic.groupby("area").sum(), 1)


@pytest.mark.parametrize("make", [fit, panel, lambda: panel().by("state")])
def test_shares_come_back_the_same(make, tmp_path):
    saved = make()
    saved.save(tmp_path / "fit.pyfh")
    back = pyfh.load(tmp_path / "fit.pyfh")
    assert (type(back), repr(back), repr(back.check())) == (
        type(saved),
        repr(saved),
        repr(saved.check()),
    )
    assert_frame_equal(back.publish(round_to=0.01), saved.publish(round_to=0.01), check_exact=True)


def test_the_report_has_each_category(tmp_path):
    names = [f"County {k}" for k in range(25)] * 2
    panel().report(tmp_path / "page.html", names=np.repeat(names, 3), by="state", round_to=0.001)
    html = (tmp_path / "page.html").read_text("utf-8")
    expected = panel().publish(round_to=0.001).xs("employed", level="response")
    np.testing.assert_array_equal(table_of(html)["Estimate"], expected.estimate)
    assert "unemployed against inactive and employed" in html and "area County" in html
    assert html.count("clearly rose") == 3


def test_a_release_adds_up_and_gives_no_withheld_share_away():
    out = pyfh.release({"share": fit()}, ["district", "all"], round_to=0.01, max_cv=30)
    areas, districts = (
        out.tables[x].share.unstack("response")[KINDS] for x in ("area", "district")
    )
    np.testing.assert_allclose(districts.sum(axis=1), 1)
    shown = areas.loc[NAMES].to_numpy().ravel()
    np.testing.assert_allclose(areas.dropna().sum(axis=1)[lambda x: x.index.isin(NAMES)], 1)
    hidden = np.isnan(shown)
    assert 4 <= hidden.sum() < 50
    # A reader is granted the sums of the withheld cells, with no error of rounding.
    values = fit().estimates().estimate.to_numpy()
    within = pd.get_dummies(DATA.district).T * DATA.N.to_numpy() / 1000
    rows = np.r_[np.kron(np.eye(25), np.ones(3)), np.kron(within, np.eye(3))][:, hidden]
    for cell in np.eye(hidden.sum()):
        low, high = (
            s * linprog(s * cell, A_eq=rows, b_eq=rows @ values[hidden]).fun for s in (1, -1)
        )
        assert high - low > 0.01


def test_a_batch_and_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, formula = as_shares(PANEL), " + ".join(KINDS) + " ~ x"
    options = OPTIONS | {"se": ERRORS, "population": "N", "seed": 1, "jobs": 1}
    batch = pyfh.fit_many(formula, data, "year", save="fits", **options)
    whole = batch.combined()
    assert_whole(whole.by("year"))
    np.testing.assert_allclose(whole.estimates().estimate, batch.estimates().estimate)
    np.testing.assert_allclose(
        whole.publish(round_to=0.05).estimate.to_numpy().reshape(-1, 3).sum(axis=1), 1
    )
    data.to_csv("survey.csv", index=False)
    line = "fit survey.csv --area area --statistic shares --size n --population N --seed 1"
    errors = ",".join(f"{kind}={kind}_se" for kind in KINDS)
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                *f"{line} --each year --jobs 1 --out out.csv --se {errors}".split(),
                "--formula",
                formula,
            ]
        )
    np.testing.assert_allclose(
        pd.read_csv("out.csv").estimate, batch.estimates().estimate, atol=0.01
    )
    DATA.to_csv("survey.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main([*f"{line} --out out.csv".split(), "--formula", formula])
    np.testing.assert_allclose(pd.read_csv("out.csv").estimate, fit().estimates().estimate)


def test_a_stored_fit_of_shares_opens():
    stored = pyfh.load(Path(__file__).parent / "stored" / "shares-5.pyfh")
    assert_whole(stored.benchmark({"inactive": 0.3 * DATA.N.sum()}, weights="N"))


def edited(row, **values):
    data = as_shares(DATA)
    data.loc[row, list(values)] = list(values.values())
    return data


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model(as_shares(DATA), KINDS[:2]), "Name every category"),
        (lambda: model(kinds=KINDS[:1]), "needs every category"),
        (lambda: model(edited(3, employed=0.99)), "not add up to 1 for area 01004\\."),
        (lambda: model(edited(3, employed=np.nan)), "blank and others not for area 01004"),
        (lambda: model(edited(3, employed=1.1, unemployed=-0.1, inactive=0)), "negative"),
        (lambda: model(DATA.assign(n=2 * DATA.n)), "counts must add up to size="),
        (lambda: model(as_shares(DATA), size=None), "needs size="),
        (lambda: model(as_shares(DATA), se="employed_se"), "for each category"),
        (lambda: model(as_shares(DATA, 1e4), se=ERRORS), "in percent"),
        (
            lambda: model(DATA.assign(retired=0), [*KINDS, "retired"]),
            "No sampled unit is in retired",
        ),
        (lambda: model(constraints=pyfh.Constraints(lower=0)), "benchmark()"),
        (lambda: model(transform="log"), "statistic='shares' sets the scale"),
        (lambda: model().integrate(), "Use sample()"),
        (lambda: model().eblup(), "Use sample()"),
    ],
)
def test_what_makes_no_shares_is_refused(call, message):
    with pytest.raises(pyfh.InputError, match=message):
        call()


def test_an_area_of_two_people_is_withheld_and_protected():
    data = DATA.copy()
    data.loc[6, [*KINDS, "n", "N"]] = 1, 1, 0, 2, 2
    found = model(data, population="N").sample(seed=1)
    blank = found.publish().estimate.isna()
    assert blank[blank].index.unique("area").tolist() == [NAMES[6]] and blank.sum() == 3
    out = pyfh.release({"share": found}, ["district"], max_cv=np.inf).tables["area"]
    assert set(out.reason.xs(NAMES[6], level="area")) == {"fewer than three units"}
    others = out[out.reason == "protects another row"]
    assert set(others.district) == {1} and set(others.index.get_level_values("response")) == {
        *KINDS
    }
