"""A quick slice of the scoreboard: real populations, whose areas' true values are known."""

import importlib.util
import runpy
import sys

import pandas as pd
import pytest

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


@pytest.fixture
def census(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "scoreboard")
    spec = importlib.util.spec_from_file_location("census", shared / "scoreboard/census.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "census", module)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("route", "task", "samples"),
    [
        ("poverty", "lucas_informative_gap", 3),
        ("poverty", "lucas_clustered_gini", 3),
        ("poverty", "eusilc_gini", 3),
        ("zeros", "oregon", 10),
        ("prevalence", "washington", 10),
    ],
)
def test_with_a_census(census, route, task, samples):
    found = census.run({task: census.ROUTES[route][task]}, samples).iloc[0]
    assert found.refused == found.impossible == 0
    assert found.cover > 85
    assert abs(found.level) < 10
    assert found.vs_direct < 0.9
