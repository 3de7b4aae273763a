"""A quick slice of the scoreboard: real populations, whose areas' true values are known."""

import runpy

import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::pyfh.errors.PyfhWarning")

TASKS = ["belgium_income", "chem97_fail", "mu284_tax", "california_tight"]


@pytest.fixture(scope="module")
def board(shared):
    found = runpy.run_path(str(shared / "scoreboard/score.py"))
    baseline = pd.read_csv(shared / "scoreboard/baseline.csv", index_col=["method", "task"])

    def run(route):
        tasks = {name: found["TASKS"][name] for name in TASKS}
        return found["run"](found["route"](found[route]), tasks, samples=10)

    return found | {"baseline": baseline, "run": run}


def test_floors(board):
    result = board["floors"](samples=10)
    assert result.cover.min() > 89
    assert board["against"](result, board["baseline"].loc["conditioned"], "score") < 0.78


def test_table(board):
    result = board["run"]("table")
    assert not result.refused.any()
    assert result.cover.min() > 88
    assert board["against"](result, board["baseline"].loc["textbook"], "score") < 0.3


def test_bare(board):
    result = board["run"]("bare")
    assert ((result.refused >= 80) | (result.cover >= 85)).all()


def test_records(board):
    result = board["run"]("records")
    assert not result.refused.any()
    assert result.cover.min() > 88
    assert board["against"](result, board["baseline"].loc["tuned"], "score") < 1
