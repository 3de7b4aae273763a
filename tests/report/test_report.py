import re
from html import unescape

import numpy as np
import pytest
from matplotlib import pyplot as plt

import pyfh

ILLINOIS = pyfh.datasets.illinois()


def model(data=ILLINOIS, **options):
    return pyfh.FayHerriot("acres ~ corn", data, se="se", area="county", **options)


def page(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def area_rows(html):
    table = html.partition('id="areas"')[2].partition("</table>")[0].partition("<tbody>")[2]
    return [re.findall(r"<t[hd][^>]*>(.*?)</t", row) for row in table.split("</tr>")[:-1]]


def test_the_page_stands_alone_and_holds_the_fit(tmp_path):
    fit = model(constraints=pyfh.Constraints(lower="lower", total=11_799)).sample(seed=4321)
    open_before = plt.get_fignums()
    html = page(fit, tmp_path, level=0.9)
    assert plt.get_fignums() == open_before
    assert re.findall(r'(?:src|href)="(.{10})', html) == ["data:image"] * 4
    rows, table = np.array(area_rows(html)), fit.estimates(0.9)
    assert rows[:, 0].tolist() == table.index.tolist()
    np.testing.assert_allclose(rows[:, 1:7].astype(float), table.drop(columns="cv"), atol=0.0501)
    wanted = ["acres ~ corn", "4321", pyfh.__version__, "11,799", "are 90%"]
    for text in wanted + [finding.sentence for finding in fit.check().findings]:
        assert text in unescape(html)


def test_users_text_stays_text(tmp_path):
    name = "<script>alert('é')</script>"
    data = ILLINOIS[:30].rename(columns={"county": "<i>"})
    data.loc[0, ["<i>", "acres"]] = name, 400
    fit = pyfh.FayHerriot("acres ~ corn", data, se="se", area="<i>").integrate()
    html = page(fit, tmp_path, title="</title><b>")
    assert html.count("<script>") == html.count("</title>") == 1
    assert "<i>" not in html
    assert unescape(area_rows(html)[0][0]) == name
    assert "<script>" not in fit.check()._repr_html_()


def test_an_unconverged_fit_says_so_first(tmp_path):
    with pytest.warns(pyfh.ConvergenceWarning):
        fit = model().sample(20, seed=1, method="gibbs", thin=1)
    assert "have not converged" in page(fit, tmp_path).partition("<h2>")[0]


def test_an_eblup_of_small_numbers_keeps_its_digits_and_gets_maps(tmp_path):
    data = ILLINOIS.assign(acres=ILLINOIS.acres[1:] / 1e6, se=ILLINOIS.se / 1e6)
    geometry = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1]]]}
    shapes = {"features": [{"id": name, "geometry": geometry} for name in data.county]}
    fit = model(data).eblup()
    html = page(fit, tmp_path, geojson=shapes)
    rows = area_rows(html)
    assert rows[0][1] == ""
    np.testing.assert_allclose([float(row[3]) for row in rows], fit.estimates().estimate, rtol=1e-3)
    assert html.count("<img") == 6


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
