import re
from datetime import date
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import pyfh
from pyfh.report import Contents, write_report
from pyfh.report.figures import Picture
from tests.plots.common import area_table, grid, panel

ILLINOIS = pyfh.datasets.illinois()


def model(data=ILLINOIS, **options):
    return pyfh.FayHerriot("acres ~ corn", data, se="se", area="county", **options)


def page(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def table_of(html, name="areas", number=1):
    """A table of the page, with its numbers read."""
    text = html.split(f'class="table {name}"')[number].partition("</table>")[0]
    head, *rows = [
        [unescape(cell) for cell in re.findall(r"<(?:td|th|button)\b[^>]*>([^<]*)</", row)]
        for row in text.split("</tr>")[:-1]
    ]
    table = pd.DataFrame(rows, columns=head)
    for column in head[text.count('data-role="text"') :]:
        if column not in ("Publish", "Direction"):
            table[column] = table[column].str.replace(",", "").replace("", "nan").astype(float)
    return table


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("pyfh.report.figures._picture", lambda *_: Picture("", "", False))


def test_the_page_stands_alone_and_holds_the_fit(tmp_path):
    fit = model(constraints=pyfh.Constraints(lower="lower", total=11_799)).sample(seed=4321)
    open_before = plt.get_fignums()
    html = page(fit, tmp_path, level=0.9, max_cv=3, source=tmp_path / "corn 2024.csv")
    assert plt.get_fignums() == open_before
    assert re.findall(r'(?:src|href)="([^#].{9})', html) == ["data:image"] * 5
    shown, table = table_of(html), fit.publish(3, level=0.9)
    assert shown.County.tolist() == table.index.tolist()
    expected = {
        "Estimate": table.estimate,
        "Margin of error": (table.ci_high - table.ci_low) / 2,
        "Interval from": table.ci_low,
        "to": table.ci_high,
        "Standard error": table.sd,
        "Direct estimate": table.direct,
        "Direct margin": 1.644854 * table.direct_se,
    }
    np.testing.assert_allclose(shown[list(expected)], pd.DataFrame(expected), atol=0.0501)
    assert (shown.Publish == "yes").tolist() == table.publish.tolist()
    assert (shown["CV (%)"] <= 3).tolist() == table.publish.tolist()
    assert 0 < html.count('<tr class="withheld') == (~table.publish).sum() < len(table)
    assert str(tmp_path) not in html
    wanted = ["acres ~ corn", "4321", pyfh.__version__, "11,799", "are 90%", "corn 2024.csv"]
    wanted += ["<h1>Estimates of acres for 102 areas</h1>", str(date.today())]
    for text in wanted + [finding.sentence for finding in fit.check().findings]:
        assert text in unescape(html)


def test_users_text_stays_text(tmp_path, no_pictures):
    name = "<script>alert('é')</script>"
    data = ILLINOIS[:30].rename(columns={"county": "<i>"})
    data.loc[0, ["<i>", "acres"]] = name, 400
    fit = pyfh.FayHerriot("acres ~ corn", data, se="se", area="<i>").integrate()
    html = page(fit, tmp_path, title="</title><b>", by=["<i>"] * 30, source="<i>")
    assert html.count("<script>") == html.count("</title>") == 1
    assert "<i>" not in html
    assert table_of(html).iloc[0, 0] == name
    assert "<script>" not in fit.check()._repr_html_()


def test_an_unconverged_fit_says_so_first(tmp_path, no_pictures):
    with pytest.warns(pyfh.ConvergenceWarning):
        fit = model().sample(20, seed=1, method="gibbs", thin=1)
    html = page(fit, tmp_path)
    assert "have not converged" in html.partition("<h2>")[0]
    assert set(table_of(html).Publish) == {"no"}


def test_an_eblup_of_small_numbers_keeps_its_digits_and_gets_maps(tmp_path):
    data = ILLINOIS.assign(acres=ILLINOIS.acres[1:] / 1e6, se=ILLINOIS.se / 1e6)
    fit = model(data).eblup()
    html = page(fit, tmp_path, geojson=grid(data.county))
    shown = table_of(html)
    assert shown[["Direct estimate", "Direct margin"]].iloc[0].isna().all()
    np.testing.assert_allclose(shown.Estimate, fit.estimates().estimate, rtol=1e-3)
    assert html.count("<img") == 7


def test_a_failed_report_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("old")
    fit = model().integrate()
    with pytest.raises(pyfh.InputError, match="FeatureCollection"):
        fit.report(path, geojson={})
    with pytest.raises(pyfh.InputError, match="html"):
        fit.report(tmp_path / "data.csv")
    monkeypatch.setattr("pyfh.report.MOST_AREAS", 100)
    with pytest.raises(pyfh.TooLargeError, match="at most 100 areas"):
        fit.report(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_names_stand_wherever_codes_would(tmp_path, no_pictures):
    data = ILLINOIS.assign(county=[f"17{i:03}" for i in range(102)], County_Name=ILLINOIS.county)
    data.loc[[3, 4], "County_Name"], data.loc[5, "County_Name"] = "Twin", None
    data.loc[3, "acres"], data.loc[7, "lower"] = 900, 900
    with pytest.warns(pyfh.PyfhWarning):
        fit = model(data, constraints=pyfh.Constraints(lower="lower")).sample(100, seed=1)
    html = page(fit, tmp_path)
    shown = table_of(html)
    assert shown.Name[2:6].tolist() == [ILLINOIS.county[2], "Twin", "Twin", "17005"]
    assert shown.County.tolist() == data.county.tolist()
    checks = html.partition('id="checks"')[2].partition("</dl>")[0]
    assert "Twin (17003) (+" in checks and f"bound of area {ILLINOIS.county[7]}" in checks
    assert "17007" not in checks and "17007" in str(fit.check())


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({"NAME": ILLINOIS.county + "!"}, True),
        ({"State": ILLINOIS.county + "!"}, True),
        ({"State": "IL" + (ILLINOIS.index // 2).astype(str)}, False),
        ({"name": "corn"}, False),
        ({"name": ILLINOIS.corn}, False),
        ({"name": ILLINOIS.county, "county name": ILLINOIS.county + "!"}, False),
        ({"remark": ILLINOIS.county + "!"}, False),
    ],
)
def test_a_column_is_taken_for_the_names_only_if_that_is_evident(columns, named):
    assert ("name" in model(ILLINOIS.assign(**columns)).eblup()._named_table(None)) == named


@pytest.mark.parametrize(
    ("total", "weights", "figure"), [(11_799, None, "Total"), (None, "truth", "Average")]
)
def test_the_groups_figures_are_those_of_aggregate(tmp_path, no_pictures, total, weights, figure):
    fit = model(constraints=total and pyfh.Constraints(total=total)).sample(seed=1)
    shown = table_of(page(fit, tmp_path, by="district", weights=weights, max_cv=3), "groups")
    expected = fit.aggregate("district", weights, average=weights is not None)
    each = fit.publish(3).groupby(ILLINOIS.district.to_numpy(), sort=False)
    assert shown.District.tolist() == list(map(str, expected.index))
    assert shown["Fit to publish"].tolist() == each.publish.sum().tolist()
    np.testing.assert_allclose(shown["Highest area"], each.estimate.max(), atol=0.051)
    np.testing.assert_allclose(shown[figure], expected.estimate, atol=0.051)
    margins = (expected.ci_high - expected.ci_low) / 2
    np.testing.assert_allclose(shown["Margin of error"], margins, atol=0.051)


def test_means_of_records_are_averaged_by_population(tmp_path, no_pictures):
    segments, counties = pyfh.datasets.iowa()
    options = {"area": "county", "areas": counties, "population": "segments"}
    fit = pyfh.UnitLevel("corn ~ corn_pixels", segments, **options).eblup()
    shown = table_of(page(fit, tmp_path, by=["Iowa"] * 12), "groups")
    expected = np.average(fit.estimates().estimate, weights=counties.segments)
    assert shown.Average[0] == pytest.approx(expected, abs=0.051)


def test_groups_are_found_but_areas_are_never_added_on_a_guess(tmp_path, no_pictures):
    states = np.repeat(["Ohio", "Iowa"], 51)
    for columns in ({"State": states}, {"name": ILLINOIS.county + ", " + states}):
        shown = table_of(page(model(ILLINOIS.assign(**columns)).eblup(), tmp_path), "groups")
        assert shown.iloc[:, :2].to_numpy().tolist() == [["Ohio", 51], ["Iowa", 51]]
        assert not {"Total", "Average"} & set(shown)
    with pytest.raises(pyfh.InputError, match="give the groups with by="):
        page(model().eblup(), tmp_path, weights="corn")


def test_the_fit_statistics_are_the_plain_models(tmp_path, no_pictures):
    fit = model().eblup("ml")
    intercept, slope, delta2 = fit.summary()["mean"]
    sd = np.sqrt(ILLINOIS.se**2 + delta2)
    expected = stats.norm.logpdf(ILLINOIS.acres, intercept + slope * ILLINOIS.corn, sd).sum()
    shown = dict(re.findall(r"<span>(.*?)</span><b>(.*?)</b>", page(fit, tmp_path)))
    assert shown["Log-likelihood"] == f"{expected:,.1f}"
    assert shown["AIC"] == f"{6 - 2 * expected:,.1f}"
    assert shown["BIC"] == f"{3 * np.log(102) - 2 * expected:,.1f}"
    assert "AIC" not in page(model(nested_in="district").sample(seed=1), tmp_path)


def page_of(table, folder, **others):
    empty = dict.fromkeys(Contents._fields) | {"notes": [], "findings": [], "goodness": {}}
    given = {"level": 0.95, "max_cv": 30, "parameters": pd.DataFrame(), "settings": {}}
    contents = Contents(**empty | given | {"areas": table.assign(publish=True)} | others)
    write_report(contents, folder / "page.html", grid("ABC"), None)
    return (folder / "page.html").read_text(encoding="utf-8")


def test_a_panel_shows_series_and_the_last_surveyed_change(tmp_path, no_pictures):
    def change(a, b, level):
        assert (a, b, level) == (2021, 2022, 0.95)
        middle = pd.Series([-5.0, 1, 5], list("ABC"))
        return pd.DataFrame(
            {"estimate": middle, "sd": 1, "ci_low": middle - 2, "ci_high": middle + 2}
        )

    table = panel().assign(group="all")
    html = page_of(table, tmp_path, change=change, quantity="rent", grouped_by="state")
    for heading in ("rent for 3 areas, 2019 to 2023", "Series", "By state, 2023 (no survey)"):
        assert f"{heading}</h" in html
    assert table_of(html, "changes").Direction.tolist() == ["fell", "unclear", "rose"]
    assert table_of(html, "groups").Areas.tolist() == [3]
    assert table_of(html).Year.tolist() == [str(year) for _, year in table.index]


def test_each_response_has_its_own_section_and_digits(tmp_path, no_pictures):
    index = pd.MultiIndex.from_product([list("ABC"), ["acres", "share"]], names=["a", "response"])
    table = area_table(index)
    table.loc[(slice(None), "share"), ["estimate", "ci_low", "ci_high"]] /= 1e4
    html = page_of(table, tmp_path)
    assert html.count("<img") == 14 and "<h2>Series" not in html
    np.testing.assert_allclose(table_of(html, number=2).Estimate, table.estimate[1::2], rtol=0.01)


def test_a_fit_without_direct_estimates_or_parameters_has_no_empty_parts(tmp_path, no_pictures):
    blank = dict.fromkeys(["direct", "direct_se", "residual", "direct_cv", "cv_gain"], np.nan)
    html = page_of(area_table(pd.Index(list("ABC"))).assign(**blank), tmp_path)
    text = html.partition("<body>")[2].partition("<script>")[0]
    assert re.findall(r"<h2[^>]*>(.*?)<", text) == ["Results", "How it was made", "Estimates"]
    assert not re.search("[Dd]irect|nan", text)
