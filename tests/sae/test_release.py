import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import pyfh
from tests.report.test_report import no_pictures, page, table_of  # noqa: F401
from tests.sae.farms import harvested, planted, share, table, theta
from tests.sae.panels import panel, responses

DATA = table()
ALONE = ((DATA.farms < 3) & (DATA.n > 0)).to_numpy()
LEVELS = ["district", "state"]


def released(levels=LEVELS, **options):
    fits = {"planted": planted(), "harvested": harvested()}
    return pyfh.release(fits, levels, **{"round_to": 100, "publish": "n >= 5"} | options)


def ranges(out, quantity, levels):
    """The least and the most that each withheld cell can be, given every published figure."""
    rows, values = [], []
    for level in ["area", *levels]:
        keys = DATA["county" if level == "area" else level]
        rows += [keys == key for key in keys.unique()]
        values += out.tables[level][quantity][keys.unique()].tolist()
    rows, values = np.array(rows, float), np.array(values)
    shown = ~np.isnan(values)
    found = [
        [sign * linprog(sign * row, A_eq=rows[shown], b_eq=values[shown]).fun for sign in (1, -1)]
        for row in rows[~shown]
    ]
    return np.flatnonzero(~shown), np.array(found)


def test_publish_shows_no_respondent_and_no_floor():
    fit = planted()
    shown, full = fit.publish(), fit.publish(disclose=True)
    pd.testing.assert_frame_equal(full.drop(columns="publish"), fit.estimates())
    assert (full.ci_low.to_numpy() == DATA.floor).sum() > 10
    assert (full.estimate[ALONE] == DATA.truth[ALONE].to_numpy()).all()
    assert shown[ALONE].iloc[:, :-1].isna().all(axis=None) and not shown.publish[ALONE].any()
    assert shown.direct[DATA.n.to_numpy() < 3].isna().all()
    # Each state hides a county of many farms too, or its total would give the others away.
    blank = shown.estimate.isna().to_numpy()
    assert DATA.state[blank & ~ALONE].tolist() == ["north", "south"]
    assert shown.direct[(DATA.n >= 3).to_numpy() & ~blank].notna().all()
    near = ((full.ci_low.to_numpy() - DATA.floor) < 0.25 * full.sd.to_numpy()).to_numpy() & ~blank
    sds = ((shown.estimate - shown.ci_low) / shown.sd)[near & (shown.ci_low > 0)]
    assert set(sds.round(2)) <= {1.96, 2, 3}
    assert (shown.ci_low <= full.ci_low)[~blank].all()


def test_derived_fits_inherit_what_is_confidential(tmp_path):
    pyfh.derive(lambda acres: 2 * acres, planted()).save(tmp_path / "fit.pyfh")
    shown = pyfh.load(tmp_path / "fit.pyfh").publish()
    assert shown.estimate[ALONE].isna().all()
    assert not np.isclose(shown.ci_low, 2 * DATA.floor, rtol=1e-4).any()
    assert harvested().publish().estimate[ALONE].isna().all()
    assert planted().by("county").publish().estimate[ALONE].isna().all()
    assert planted().by("district").publish().estimate.notna().all()


@pytest.mark.usefixtures("no_pictures")
def test_the_report_shows_what_is_published(tmp_path):
    fit = planted()
    html = page(fit, tmp_path, round_to=100, by="district")
    shown, expected = table_of(html), fit.publish(round_to=100)
    np.testing.assert_array_equal(shown["Estimate"], expected.estimate)
    np.testing.assert_array_equal(shown["Direct estimate"].isna(), expected.direct.isna())
    assert "Lower bound" not in shown and "add up to" not in html
    groups = table_of(html, "groups").set_index("District")
    assert groups.Total[DATA.district[ALONE]].isna().all()
    survey = (100 * DATA.se / DATA.acres).median()
    wanted = [f"{survey:.1f}% from the survey alone", "column last", "column floor", "column total"]
    assert [text for text in wanted if text not in html] == []
    assert "Lower bound" in table_of(page(fit, tmp_path, disclose=True))


def test_a_report_with_hidden_areas_has_its_pictures(tmp_path):
    from tests.plots.common import grid

    assert page(planted(), tmp_path, geojson=grid(DATA.county)).count("<img") == 7


def test_a_model_of_records_shows_the_surveys_own_errors():
    segments, counties = pyfh.datasets.iowa()
    options = {"area": "county", "areas": counties, "population": "segments"}
    fit = pyfh.UnitLevel("corn ~ corn_pixels", segments, **options).integrate()
    each = segments.groupby("county").corn.agg(["sem", "size"]).loc[counties.county]
    expected = each["sem"] * np.sqrt(1 - each["size"] / counties.segments.to_numpy())
    np.testing.assert_allclose(fit.estimates().direct_se, expected)
    assert fit.publish().direct.isna().tolist() == (each["size"] < 3).tolist()


@pytest.mark.parametrize("unit", [100, {0: 10, 2000: 100, 20_000: 1000}])
def test_every_table_adds_up(unit):
    out = released(round_to=unit, ratios={"share": "harvested / planted"})
    areas, districts, states = out.tables.values()
    both = ["planted", "harvested"]
    for rows in (areas, districts):
        np.testing.assert_array_equal(rows.groupby("state")[both].sum(), states[both])
    whole = districts[districts.publish & districts.index.isin(DATA.district)]
    np.testing.assert_array_equal(
        areas.groupby("district")[both].sum().loc[whole.index], whole[both]
    )
    for rows in (areas[areas.publish], whole, states):
        assert (rows.harvested <= rows.planted).all()
        np.testing.assert_allclose(rows.share, rows.harvested / rows.planted)
        assert rows.share.between(rows.share_low, rows.share_high).all()
    assert areas.index.str.startswith("Other counties (D").any()
    if unit == 100:
        assert states.planted.tolist() == DATA.total.unique().round(-2).tolist()
        exact = planted().aggregate("district").estimate[whole.index]
        assert (whole.planted - exact).abs().max() < 100


def test_each_withheld_row_has_its_reason_and_no_figure():
    areas = released().tables["area"]
    assert areas[~areas.publish].filter(regex="planted|harvested").isna().all(axis=None)
    reasons = areas.reason[DATA.county].to_numpy()
    assert set(reasons[ALONE]) == {"fewer than three units"}
    assert set(reasons[(DATA.n < 5) & ~ALONE]) == {"fails the publication rule"}
    assert set(reasons[DATA.n >= 5]) == {"", "protects another row"}
    assert not np.isin(released(round_to=None).tables["area"].planted_low, DATA.floor).any()
    assert released(publish=None, max_cv=np.inf, disclose=True).tables["area"].publish.all()


@pytest.mark.parametrize("levels", [LEVELS, ["soil", "district", "state"]])
@pytest.mark.parametrize("rule", ["n >= 5", None])
def test_a_linear_program_recovers_no_withheld_cell(levels, rule):
    out = released(levels, publish=rule)
    everything = released(levels, publish=None, max_cv=np.inf, disclose=True).tables["area"]
    for quantity in ("planted", "harvested"):
        cells, found = ranges(out, quantity, levels)
        assert (found[:, 1] - found[:, 0] > 99).all()
        alone = np.isin(cells, np.flatnonzero(ALONE))
        values = everything[quantity][DATA.county[ALONE]]
        assert (found[alone, 1] >= 1.1 * values - 1e-6).all()
    assert out.tables["state"].publish.all()
    if rule is None:
        assert out.tables["area"].publish[DATA.county].sum() >= 34


def test_a_total_that_gives_an_area_away_is_named():
    data = DATA.assign(state=DATA.state.mask(DATA.index == 3, "islet"))
    fit = pyfh.combine([planted()])
    fit = fit.benchmark(planted().aggregate(data.state).estimate, by=data.state.to_numpy())
    with pytest.warns(pyfh.PyfhWarning, match="gives away 003"):
        pyfh.release({"planted": fit})
    with pytest.warns(pyfh.PyfhWarning, match="gives away area 003"):
        fit.publish()


def test_crops_are_kept_apart_and_shares_are_averaged():
    both = pyfh.combine({"corn": planted(), "oats": planted(1)}, "crop")
    out = pyfh.release({"planted": both}, ["state", "all"], by="crop")
    assert out.tables["area"].index.names == ["crop", "county"]
    assert out.tables["all"].planted["oats", "all"] == pytest.approx(table(1).truth.sum())
    with pytest.raises(pyfh.InputError, match="not known to add up"):
        pyfh.release({"share": share()}, ["state"])
    found = pyfh.release({"share": share()}, ["state"], weights={"share": "last"}).tables["state"]
    expected = np.average(theta(share())[..., :24], -1, DATA["last"][:24])
    np.testing.assert_allclose(
        found.iloc[0, :2].astype(float), [expected.mean(), expected.std(ddof=1)]
    )


def test_a_mean_is_averaged_by_the_weights_of_its_total():
    options = {"se": "share_se", "area": "county", "statistic": "mean", "size": 5}
    fit = pyfh.FayHerriot("share ~ 1", DATA, population="farms + 5", **options).sample(seed=1)
    fit = fit.benchmark("harvest", weights="truth", by="state")
    found = pyfh.release({"share": fit}, ["state"]).tables["state"].share
    np.testing.assert_allclose(found, (DATA.harvest / DATA.total).unique())


def test_a_derived_ratio_of_totals_is_not_added_up():
    percent = pyfh.derive(lambda a, b: 100 * a / b, harvested(), planted())
    with pytest.raises(pyfh.InputError, match="not known to add up"):
        pyfh.release({"percent": percent}, ["state"])
    lost = pyfh.derive(np.subtract, planted(), harvested())
    found = pyfh.release({"lost": lost}, ["state"]).tables["state"].lost
    np.testing.assert_allclose(found, (DATA.total - DATA.harvest).unique())


def bare():
    """A model that does not say what it estimates."""
    data = DATA.assign(y=DATA["last"] / DATA.farms, error=8)
    return pyfh.FayHerriot("y ~ 1", data, se="error", area="county").sample(seed=4)


def test_a_bare_model_is_added_or_averaged_only_when_told():
    fit = bare()
    with pytest.raises(pyfh.InputError, match=r"weights=\{'yield'.*add='yield'"):
        pyfh.release({"yield": fit}, ["state"])
    for weights in (None, "farms"):
        with pytest.raises(pyfh.InputError, match="average=False"):
            fit.by("state", weights)
    assert pyfh.release({"yield": fit}).tables["area"].publish.all()
    north = fit.estimates().estimate[:24]
    for told, expected in [
        ({"add": "y"}, north.sum()),
        ({"weights": {"y": "farms"}}, np.average(north, weights=DATA.farms[:24])),
    ]:
        found = pyfh.release({"y": fit}, ["state"], **told).tables["state"]
        assert found.y["north"] == pytest.approx(expected)
    summed = fit.benchmark(fit.estimates().estimate.sum(), se=1)
    assert summed.by("state").estimates().estimate["north"] == pytest.approx(north.sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("function", "adds"),
    [
        (lambda acres, other: acres * other, True),
        (lambda acres, other: acres - other, True),
        (lambda acres, other: acres / other, False),
        (lambda acres, other: acres / DATA.farms.to_numpy(), False),
        (lambda acres, other: np.log(acres), False),
        (lambda acres, other: 2 * other, False),
    ],
)
def test_a_derived_quantity_is_added_only_if_it_must_be_a_total(function, adds):
    fit = pyfh.derive(function, planted(), bare())
    if adds:
        np.testing.assert_allclose(theta(fit.by())[..., 0], theta(fit).sum(-1))
        return
    with pytest.raises(pyfh.InputError, match="not known to add up"):
        pyfh.release({"y": fit}, ["state"])


@pytest.mark.parametrize("model", [panel, responses])
def test_times_and_responses_are_kept_apart(model, tmp_path):
    fit = model().sample(seed=1)
    out = pyfh.release({"y": fit}, ["state"], add="y", round_to=0.1, publish="x > 0")
    areas, states = out.tables.values()
    slot = fit.estimates().index.names[1]
    np.testing.assert_allclose(
        states.y, fit.aggregate("state").estimate.swaplevel()[states.index], atol=0.1
    )
    np.testing.assert_allclose(areas.groupby([slot, "state"]).y.sum()[states.index], states.y)
    assert not areas.publish.all()
    out.write(tmp_path / "out.xlsx")
    assert out.revisions(tmp_path / "out.xlsx").empty


def test_only_the_table_that_did_not_converge_is_withheld():
    with pytest.warns(pyfh.ConvergenceWarning):
        short = planted(1).model.sample(10, seed=5)
    both = pyfh.combine({"corn": planted().thinned(10), "oats": short}, "crop")
    areas = pyfh.release({"planted": both}, ["state"], by="crop").tables["area"]
    late = (areas.reason == "not converged").groupby("crop").sum()
    assert late["corn"] == 0 and late["oats"] > 40


def test_the_workbook_the_page_and_the_revisions(tmp_path):
    out = released()
    out.write(tmp_path / "out.xlsx")
    sheets = pd.read_excel(tmp_path / "out.xlsx", None, dtype={"county": str}, engine="openpyxl")
    assert list(sheets) == ["area", *LEVELS, "about this release"]
    assert sheets["area"].county.tolist() == out.tables["area"].index.tolist()
    np.testing.assert_array_equal(sheets["area"].planted, out.tables["area"].planted)
    assert out.revisions(tmp_path / "out.xlsx").empty
    finer = released(round_to={"planted": 10, "harvested": 100})
    changed = finer.revisions(tmp_path / "out.xlsx").set_index(["level", "row", "quantity"])
    old, new = (x.tables["state"].planted["north"] for x in (out, finer))
    assert changed.loc["state", "north", "planted"][:3].tolist() == [old, new, new - old]
    out.report(tmp_path / "out.html", "<Crops>")
    html = (tmp_path / "out.html").read_text("utf-8")
    assert "<Crops>" not in html and f"<td>{old:,.0f}</td>" in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"publish": "m > 3"}, "Cannot evaluate"),
        ({"publish": "n"}, "true or false"),
        ({"add": "planted", "weights": {"planted": "farms"}}, "add= names planted"),
        ({"levels": ["region"]}, "region"),
        ({"levels": ["state", "state"]}, "name of its own"),
        ({"ratios": {"r": "planted / sown"}}, "names sown"),
        ({"ratios": {"planted": "planted / harvested"}}, "two columns"),
        ({"round_to": {"planted": 10, "sown": 10}}, "names sown"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(pyfh.InputError, match=message):
        released(**options)
