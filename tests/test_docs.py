import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

import pyfh
from pyfh.cli import main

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
    Path("totals.csv").write_text("state,crop,total\nIL,corn,11799\n")
    shutil.copy(ROOT / "tests/io/files/f01_nass_census.csv", "quickstats.csv")
    return pyfh.FayHerriot("acres ~ corn", data, se="se").sample(seed=1)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__, "fit": write_the_readers_files()}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^pyfh (.*)", code.replace("\\\n", ""), re.MULTILINE):
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(command))
            assert stopped.value.code == 0, command
    plt.close("all")


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/write_reference.py"


def test_no_folder_is_crowded():
    folders = {path.parent for path in (ROOT / "pyfh").rglob("*.py")}
    assert max(len(list(folder.glob("*.py"))) for folder in folders) <= 18


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
