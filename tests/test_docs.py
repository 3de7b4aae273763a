import re
import runpy
import shlex
import shutil
from operator import itemgetter
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy.stats import binom

import pyfh
from pyfh.cli import main
from pyfh.sae.models import Model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def write_the_readers_files():
    """The files that the pages suppose their reader to have."""
    data = pyfh.datasets.illinois().assign(state="IL", crop="corn", floor=lambda d: d.lower_loose)
    pyfh.write_table(data, "counties.csv")
    pyfh.write_table(data, "crops.xlsx")
    pyfh.write_table(data.drop(columns="lower"), "survey.csv")
    pyfh.write_table(data[["county"]].assign(rain=1.5), "covariates.xlsx")
    data[["county", "lower"]].to_stata("floors.dta", write_index=False)
    for table, name in zip(pyfh.datasets.iowa(), ["segments.csv", "iowa.csv"], strict=True):
        pyfh.write_table(table, name)
    panel, neighbours = pyfh.datasets.crops()
    crop = panel[panel["year"] == 2024]
    for name, table in {"panel": panel, "neighbours": neighbours, "crop": crop}.items():
        table.to_csv(f"{name}.csv", index=False)
    survey, census, _ = pyfh.datasets.households()
    survey.to_csv("households.csv", index=False)
    census.to_csv("census.csv", index=False)
    Path("totals.csv").write_text("state,crop,total\nIL,corn,11799\n")
    shutil.copy(ROOT / "tests/io/files/f01_nass_census.csv", "quickstats.csv")
    return pyfh.FayHerriot("acres ~ corn", data, se="se").sample(seed=1)


def assert_near(table, truth):
    """The intervals cover, the level is right, and the model is closer than the survey alone."""
    truth = np.asarray(truth)
    misses = np.count_nonzero((truth < table.ci_low) | (truth > table.ci_high))
    assert misses <= binom.ppf(0.995, len(truth), 0.05)
    assert_closer(table, truth)


def assert_closer(table, truth):
    errors, direct = table.estimate - truth, table.direct - truth
    assert abs(errors.mean()) < 3 * np.sqrt(np.nanmean(direct**2) / len(truth))
    assert np.mean(errors**2) < np.nanmean(direct**2)


def illinois(names, fits):
    for fit in fits or [names["model"].sample(seed=1)]:
        data = fit.model.data
        assert_near(fit.estimates(), data["truth"] / data.get("farms", 1))


def batches(names, fits):
    assert_near(names["batch"].estimates(), names["data"]["truth"])


def by_district(census, values, weights=1):
    sums = (
        pd.DataFrame({"part": values * weights, "whole": weights}).groupby(census["district"]).sum()
    )
    return sums["part"] / sums["whole"]


def poverty(names, fits):
    census, table = names["census"], fits[0].estimates()
    shortfall = (1 - census["true_income"] / 4000).clip(0)
    for name, values in {"headcount": shortfall > 0, "gap": shortfall}.items():
        truth = by_district(census, values, census["members"])
        assert_near(table.xs(name, level="response"), truth)


def prevalence(names, fits):
    census = names["census"]
    truth = by_district(census, census["true_smokes"])
    for name in "fit", "from_table":
        assert_near(names[name].estimates(), truth)
    for name in "work", "shares":
        for status, table in names[name].estimates().groupby("response"):
            assert_near(table, by_district(census, census["true_status"] == status))


def incomes(names, fits):
    assert_near(fits[0].estimates(), by_district(names["census"], names["census"]["true_income"]))


def margins(names, fits):
    illinois(names, fits[1:])


def simulated_crops(seed=2024):
    """The simulation's variables in its last year. The bundled table is that of this seed."""
    generator = mock.patch("numpy.random.default_rng", return_value=np.random.default_rng(seed))
    with mock.patch("pandas.DataFrame.to_csv"), generator:
        return runpy.run_path(str(ROOT / "scripts/simulate_crops.py"))


def true_crops():
    """Each county's acres, share harvested and yield."""
    return itemgetter("planted", "share", "crop")(simulated_crops())


def derived(names, fits):
    """A survey's counties share one δ and so miss together: coverage is an average over surveys."""
    acres, share, crop = true_crops()
    assert_near(fits[1].estimates(), share)
    assert_near(fits[2].estimates(), crop)
    directs = np.cumprod([fit.spec.areas.direct for fit in fits], axis=0)
    truths, linked = (
        np.cumprod([acres, share, crop], axis=0),
        ("planted", "harvested", "production"),
    )
    for name, direct, truth in zip(linked, directs, truths, strict=True):
        assert_closer(names[name].estimates().assign(direct=direct), truth)
    code, held = blocks(ROOT / "docs/derived.md")[0][1], []
    for seed in range(40):
        world, found = simulated_crops(seed), {}
        with mock.patch("pyfh.datasets.crops", return_value=[world["years"][-1]]):
            exec(code, found)
        truths = np.cumprod([world["planted"], world["share"], world["crop"]], axis=0)
        low, high = np.array([found[x].estimates()[["ci_low", "ci_high"]] for x in linked]).T
        held.append(((low < truths.T) & (high > truths.T)).mean(axis=0))
    # Three standard errors of the mean of 40 surveys.
    np.testing.assert_allclose(np.mean(held, axis=0), 0.95, atol=0.02)


def programme(names, fits):
    acres, _, crop = true_crops()
    areas = pd.read_excel("corn/release.xlsx", engine="openpyxl").query("year == 2024")
    areas = areas.set_index("county").loc[names["data"]["county"].unique()]
    shown = areas["publish"].to_numpy()
    assert 16 < shown.sum() < 64
    misses = (crop < areas["yield_low"]) | (crop > areas["yield_high"])
    assert misses.sum() <= binom.ppf(0.995, shown.sum(), 0.05)
    direct = names["data"].query("year == 2024")["planted"].to_numpy()
    assert np.mean((areas["planted"] - acres)[shown] ** 2) < np.mean((direct - acres)[shown] ** 2)


def panel(names, fits):
    assert_near(fits[0].estimates().xs(2024, level="year"), true_crops()[2])


def responses(names, fits):
    acres, _, crop = true_crops()
    both = fits[0].estimates()
    assert_near(both.xs("crop_yield", level="response"), crop)
    assert_near(both.xs("acres", level="response"), acres / names["data"]["cropland"])


# How each page that simulates its data is held to the truth, from its variables and its fits.
TRUTHS = {
    "batches.md": batches,
    "benchmarks.md": illinois,
    "checks.md": illinois,
    "constraints.md": margins,
    "covariates.md": incomes,
    "crops.md": programme,
    "derived.md": derived,
    "formulas.md": illinois,
    "model.md": illinois,
    "panel.md": panel,
    "poverty.md": poverty,
    "prevalence.md": prevalence,
    "release.md": illinois,
    "report.md": illinois,
    "space-and-time.md": responses,
}


def test_every_page_of_simulated_areas_has_a_truth():
    simulated = {
        page.name
        for page in PAGES
        for _, code in blocks(page)
        if re.search("(?i)simulated|default_rng", code) and re.search("FayH|UnitL|fit_many", code)
    }
    assert simulated <= set(TRUTHS)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, fits = {"__name__": __name__, "fit": write_the_readers_files()}, []

    def kept(model, *arguments, sample=Model.sample, **options):
        fits.append(sample(model, *arguments, **options))
        return fits[-1]

    for language, code in blocks(page):
        if language == "python":
            with monkeypatch.context() as patched:
                patched.setattr(Model, "sample", kept)
                exec(code, names)
        if language == "toml" and (named := re.match(r"# (\S+)\n", code)):
            Path(named[1]).write_text(code)
        for command in re.findall(r"^pyfh (.*)", code.replace("\\\n", ""), re.MULTILINE):
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(command))
            assert stopped.value.code == 0, command
            warnings = re.findall("^warning: (.*)", capsys.readouterr().err, re.MULTILINE)
            assert len(warnings) == ("quickstats" in command), warnings  # its state's row
    plt.close("all")
    if page.name in TRUTHS:
        TRUTHS[page.name](names, fits)


def test_the_readmes_speeds_are_those_of_the_performance_page():
    readme, page = (
        (ROOT / name).read_text("utf-8") for name in ("README.md", "docs/performance.md")
    )
    rows = re.findall(r"^\| .*\d×.*", readme, re.MULTILINE)
    assert len(rows) == 6 and all(row in page for row in rows)


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/write_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
