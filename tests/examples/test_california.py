import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def study():
    return runpy.run_path(str(ROOT / "examples" / "california_study.py"))


def test_the_demo_scores_its_models_and_says_where_its_report_is(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["demo.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    printed = capsys.readouterr().out
    error, covered = re.search(r"\(above\) +([\d.]+)% +(\d+) of 57", printed).groups()
    assert float(error) < 5
    assert int(covered) >= 52
    error, covered = re.search(r"Model +([\d.]+)% +(\d+) of 3103", printed).groups()
    assert float(error) < 9 and 0.92 < int(covered) / 3103 < 0.97
    assert (tmp_path / "turnout.html").as_uri() in printed
    assert "Autauga" in (tmp_path / "turnout.html").read_text("utf-8")
    assert (tmp_path / "turnout.png").stat().st_size > 100_000


def test_the_study_scores_only_the_counties_that_have_an_estimate(study):
    results = np.tile([11.0, 9, 13], (2, 57, 1))
    small = np.flatnonzero(study["THIRD"] == 0)
    results[0, small] = 11, 10.5, 14.5
    results[1, small[0]] = np.nan
    score = study["score"](results, np.full(57, 10.0), 1.0)
    expected = {"error": 1, "width": 4, "cover": 9400 / 113, "small": 1800 / 37, "large": 100}
    assert {name: score[name] for name in expected} == pytest.approx(expected)


@pytest.mark.r
def test_the_studys_models_beat_the_direct_estimates(study):
    sample = study["draw_sample"](study["load_schools"](), np.random.default_rng(0))
    assert (len(sample), sample.weight.sum()) == (200, pytest.approx(6194))
    for part, truth in (("totals", "true_enroll_total"), ("means", "true_api00")):
        errors = {
            name: study["score"](found[None], study["COUNTIES"][truth].to_numpy(), 1.0)["error"]
            for name, found in study[part](sample, 0)
        }
        assert list(errors.values())[-1] < errors["Direct"] / 3
