"""The manual's examples recover the parameters from which their table was simulated."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from pyfh.phase import evaluate
from tests.phase.test_many import command

ROOT = Path(__file__).parents[2]


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The page's variables and the value of each line that is an expression, and the truth."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyfh/datasets").mkdir(parents=True)
    simulation = runpy.run_path(str(ROOT / "scripts/simulate_phase_curves.py"))
    text, names, shown = (ROOT / "docs/phase.md").read_text("utf-8"), {}, {}
    for line in "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)).splitlines():
        if re.match(r"[\w.]+\(", line):
            shown[line.split("  #")[0]] = eval(line, names)
        else:
            exec(line, names)
    plt.close("all")
    return names, shown, simulation, re.findall(r"^pyfh phase (.*)", text, re.MULTILINE)


def test_the_examples_find_the_simulated_truth(page, capsys):
    names, shown, simulation, commands = page

    def result(start):
        (found,) = (value for line, value in shown.items() if line.startswith(start))
        return found

    def assert_near(table, known, error):
        for name in known:
            assert (abs(table[name] - known[name]) < 3.5 * table[name + error]).all(), name

    stony = dict(zip(["H", "G1", "G2"], simulation["TRUTH"]["sim-stony"][0], strict=True))
    true_curve = evaluate("HG1G2", [0, 10, 20], stony)
    summary, band = result("post.summary"), result("post.predict")
    for name, value in stony.items():
        assert abs(summary["mean"][name] - value) < 3 * summary["sd"][name] < 0.25
        assert abs(result("curve.fit")[name] - value) < 3 * summary["sd"][name]
    assert (abs(band["mean"] - true_curve) < 3 * band["sd"]).all()
    integral = result("post.derived").loc["phase_integral"]
    exact = 0.009082 + 0.4061 * stony["G1"] + 0.8092 * stony["G2"]
    assert abs(integral["mean"] - exact) < 3 * integral["sd"]
    for rival in result("near.sample"), result("PhaseCurve(rows").curve.sample(seed=1):
        fitted = rival.predict([10, 20])["mean"]
        np.testing.assert_allclose(fitted, true_curve[1:], atol=0.03)
    assert result("curve.compare")["probability"][["HG1G2", "HG12star"]].sum() > 0.5

    rows = names["results"]
    truth = [np.ravel(simulation["TRUTH"][name]) for name in rows["object"]]
    truth = pd.DataFrame(truth, columns=["H", "G1", "G2", "A", "d", "k"])
    truth["colour"] = rows["band"].map(simulation["COLOURS"])
    truth["H"] += truth["colour"]
    assert [command(capsys, *line.split())[0] for line in commands] == [0, 0, 0]
    for fits in rows, pd.read_csv("fits.csv"):
        assert_near(fits, truth[["H", "G1", "G2"]], "_se")
        assert_near(fits[rows["band"] == "R"], truth.loc[rows["band"] == "R", ["colour"]], "_se")
    for posts in names["posteriors"], pd.read_excel("polarization.xlsx", engine="openpyxl"):
        assert_near(posts, truth[["A", "d", "k"]], "_sd")
    # The noise has an sd of 0.01 to 0.03, so no basis can honestly fit much closer.
    assert 0.012 < names["search"].left_out_rms < 0.025
    assert_near(pd.read_csv("refits.csv")[rows["band"] == "R"], {"colour": -0.4}, "_se")
