"""The pages' script, in Chromium."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import pyfh
from tests.report.test_report import no_pictures  # noqa: F401
from tests.sae.farms import harvested, planted
from tests.sae.panels import NAMES, PANEL

pytestmark = pytest.mark.usefixtures("no_pictures")

QUIETLY = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1300,900"
)
VISIBLE = """return [...arguments[0].querySelectorAll("tbody tr")]
    .filter((row) => row.checkVisibility())
    .map((row) => [...row.cells].map((cell) => cell.textContent))"""


@pytest.fixture(scope="module")
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in QUIETLY.split() + ["--no-sandbox"] * as_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture
def opened(chromium, tmp_path):
    """Opens a fit's or a release's page. No test may leave an error in the console."""

    def page(result, **options):
        result.report(tmp_path / "page.html", **options)
        chromium.get((tmp_path / "page.html").as_uri())
        return chromium

    yield page
    assert [entry["message"] for entry in chromium.get_log("browser")] == []


def find(within, selector):
    return within.find_elements("css selector", selector)


def shown(block):
    headings = [x.get_attribute("textContent") for x in find(block, "thead th")]
    return pd.DataFrame(block.parent.execute_script(VISIBLE, block), columns=headings)


def sort(block, heading):
    next(
        x for x in find(block, "thead button") if x.get_attribute("textContent") == heading
    ).click()
    return shown(block)[heading]


def test_a_table_is_paged_sorted_and_searched(opened):
    rng, names = np.random.default_rng(0), [f"County {k}" for k in range(1, 450)] + ["Doña Ana"]
    data = pd.DataFrame({"name": names, "y": rng.normal(900, 1500, 450), "se": 300})
    data.loc[:4, "y"] = np.nan
    fit = pyfh.FayHerriot("y ~ 1", data, se="se", area="name").integrate()
    table, [block] = fit.publish(round_to=1), find(opened(fit, round_to=1), ".areas")
    assert shown(block).Name.tolist() == names[:100]
    find(block, ".more")[0].click()
    assert find(block, "[role=status]")[0].text == "400 of 450 rows" and len(shown(block)) == 400

    for expected in (np.sort(table.estimate), np.sort(table.estimate)[::-1]):
        assert sort(block, "Estimate").tolist() == [f"{x:z,.0f}" for x in expected[:100]]
    assert sort(block, "Name").tolist() == names[:100]  # County 2 comes before County 10.
    for _ in range(2):
        assert "" not in sort(block, "Direct estimate").tolist()

    [search], [flagged] = find(block, "[type=search]"), find(block, "[type=checkbox]")
    search.send_keys("dona")
    assert shown(block).Name.tolist() == ["Doña Ana"]
    assert not find(block, ".more")[0].is_displayed()
    search.send_keys("\b" * 4, "12 county")
    flagged.click()
    expected = table.index[~table.publish & table.index.str.contains("12")]
    assert sorted(shown(block).Name) == sorted(expected) != []


def test_any_areas_series_is_drawn_without_its_withheld_figures(opened):
    # The second area is one farm in 2020, and the third always.
    alone = (PANEL.area == NAMES[2]) | ((PANEL.area == NAMES[1]) & (PANEL.year == 2020))
    data = PANEL.assign(n=np.where(alone, 1, 30), N=np.where(alone, 1, 400))
    options = {"statistic": "mean", "size": "n", "population": "N"}
    fit = pyfh.FayHerriot("y ~ x", data, se="se", area="area", time="year", **options).integrate()
    [chooser] = find(opened(fit), ".chooser")
    for option, name, points in zip(find(chooser, "option"), NAMES, (4, 3, 0, 4), strict=False):
        option.click()
        dots = [[float(x.get_attribute(k)) for k in ("cx", "cy")] for x in find(chooser, "circle")]
        assert option.text == f"{name} · north" and len(dots) == points
        if points:
            estimates = fit.publish().estimate[name].dropna()
            across, down = np.transpose(dots)
            assert np.corrcoef(across, estimates.index)[0, 1] == pytest.approx(1)
            assert np.corrcoef(down, estimates)[0, 1] == pytest.approx(-1, abs=0.01)


def test_each_table_of_a_release_is_searched_by_itself(opened):
    fits = {"planted": planted(), "harvested": harvested()}
    out = pyfh.release(fits, ["district"], round_to=100, publish="n >= 5")
    districts, areas = find(opened(out), ".areas")
    expected = out.tables["area"].planted.sort_values(ascending=False)
    sort(areas, "Planted")
    assert sort(areas, "Planted").tolist() == ["" if x != x else f"{x:,.0f}" for x in expected]
    find(areas, "[type=search]")[0].send_keys("other")
    assert len(shown(areas)) == out.tables["area"].index.str.startswith("Other").sum() > 0
    assert len(shown(districts)) == len(out.tables["district"])
