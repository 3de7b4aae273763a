import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import pyfh
from pyfh.sae.assembly import smoothing
from pyfh.sae.engines.latent.cells import Cells
from r_compare import bridge, cli, headlines, registry, report
from r_compare.parity import compare_draws
from r_compare.timing import Python, Race, Target

TITLE = "<script>a | b</script>"


def status(*arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture
def cases(monkeypatch):
    """Small cases in place of the real ones, which need no R."""
    pytest.importorskip("threadpoolctl")
    for kind in ("parity", "benchmark"):
        getattr(registry, kind).select()
        monkeypatch.setattr(registry, kind, registry.Registry())
    monkeypatch.setattr(cli, "_need_r", lambda: None)
    monkeypatch.setattr(bridge, "versions", dict)
    a, b = np.random.default_rng(1).normal(size=(2, 2, 500))
    for name, theirs in {"same": b, "shifted": b + 1, "broken": b * np.nan}.items():
        check = compare_draws(TITLE, {"$x^": a}, {"$x^": theirs})
        registry.parity(name)(lambda quick, check=check: [check])
    contenders = [Python(name, lambda seed: sum(range(1000))) for name in ("pyfh", "other")]
    registry.benchmark("race")(lambda quick: [Race(TITLE, contenders, [Target("other", 1000)])])
    registry.benchmark("curve")(lambda quick: [Race("Curve", contenders, size=n) for n in (1, 9)])

    def density(quick):
        return [Race("Density", contenders)]

    density.__module__ = "r_compare.cases.mcmc"
    registry.benchmark("density")(density)


def test_a_mismatch_sets_the_exit_status(cases, tmp_path, capsys):
    assert status("parity", "--only", "same", "--folder", tmp_path) == 0
    assert status("parity", "--folder", tmp_path) == 1
    assert "1 passed, 2 failed" in capsys.readouterr().out
    json.loads((tmp_path / "parity.json").read_text(), parse_constant=pytest.fail)


def test_an_unknown_case_lists_the_known(cases, capsys):
    assert status("bench", "--only", "rase") == 1
    assert "race, curve" in capsys.readouterr().err


def test_the_report_stands_alone_and_text_stays_text(cases, tmp_path):
    assert status("report", "--folder", tmp_path) == 1
    status("parity", "--folder", tmp_path)
    status("bench", "--quick", "--folder", tmp_path)
    assert status("report", "--folder", tmp_path) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "1 of 3 checks pass" in page
    assert "0 of 1 targets are met" in page
    assert set(re.findall(r'(?:src|href)="(#|\w+)', page)) == {"#", "data"}


def test_docs_replaces_only_the_figures_and_refuses_quick_or_partial_timings(cases, tmp_path):
    page = tmp_path / "page.md"
    marked = "{}\n{}\n" + report.END
    ours = marked.format(report.START.format("small-areas"), "stale")
    others = marked.format(report.START.format("mcmc-and-phase"), "kept")
    page.write_text(f"Before\n{ours}\n{others}\nAfter\n")
    status("bench", "--quick", "--folder", tmp_path)
    assert status("docs", "--folder", tmp_path, "--page", page) == 1
    assert status("bench", "--only", "curve", "--folder", tmp_path) == 1
    (tmp_path / "bench.json").unlink()
    status("bench", "--only", "curve", "--folder", tmp_path)
    assert status("docs", "--folder", tmp_path, "--page", page) == 1
    status("bench", "--only", "race", "--folder", tmp_path)
    assert status("docs", "--folder", tmp_path, "--page", page) == 0
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before\n")
    assert text.endswith(f"\n{others}\nAfter\n")
    assert "stale" not in text
    assert text.count("| Curve: 9 |") == 1


def test_a_subject_names_all_its_cases(cases):
    assert list(registry.benchmark.select(["small-areas"])) == ["race", "curve"]
    assert list(registry.benchmark.select(["mcmc-and-phase", "race"])) == ["race", "density"]


def test_the_readme_quotes_its_races_in_order_once_all_are_timed(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (page := tmp_path / "README.md").write_text(report.START.format("headlines") + report.END)
    contenders = [Python(name, lambda seed: sum(range(1000))) for name in ("pyfh", "TMB")]
    races = [Race(title, contenders) for title in reversed(headlines.TITLES)]
    registry.benchmark("first")(lambda quick: races[:1])
    registry.benchmark("rest")(lambda quick: races[1:])
    status("bench", "--only", "first", "--folder", tmp_path)
    assert status("readme", "--folder", tmp_path) == 1
    status("bench", "--only", "rest", "--folder", tmp_path)
    assert status("readme", "--folder", tmp_path) == 0
    rows = [line.split(" | ") for line in page.read_text("utf-8").splitlines()[4:-4]]
    assert [row[0] for row in rows] == [f"| {title}" for title in headlines.TITLES]
    assert all(row[1].endswith("× TMB") for row in rows)


def test_timings_that_were_stored_without_distances_still_open(cases, tmp_path):
    status("bench", "--quick", "--only", "race", "--folder", tmp_path)
    path = tmp_path / "bench.json"
    stored = json.loads(path.read_text())
    for row in stored["races"][0]["contenders"]:
        del row["distance"], row["distance_ratio"]
    path.write_text(json.dumps(stored | {"format": 1}))
    assert status("report", "--folder", tmp_path) == 0


def test_without_r_the_command_says_what_to_install(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "r_compare", "parity"],
        env=os.environ | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "apt-get install r-base-dev" in done.stderr


@pytest.fixture
def own_table(tmp_path):
    path = tmp_path / "counties.csv"
    data = pyfh.datasets.illinois().head(24)
    data.loc[0, "acres"] = np.nan
    data.loc[1, "se"] = 0
    data["total"] = data.groupby("district")["truth"].transform("sum")
    data.to_csv(path, index=False)
    return ["parity", path, "--formula", "acres ~ corn", "--quick", "--folder", tmp_path]


@pytest.mark.r
def test_a_table_of_ones_own_with_the_options_of_pyfh_fit(own_table, capsys):
    options = "--se se --zero-se exact --lower lower_loose --total total --by district --seed 2"
    assert status(*own_table, *options.split()) == 0
    assert re.search(r"counties.csv against JAGS \| agree", capsys.readouterr().out)


@pytest.mark.r
def test_a_fault_in_pyfh_fails_that_check(own_table, monkeypatch):
    pooled = smoothing.pooled
    options = ["--se", "se", "--smooth", "pooled", "--size", "5"]
    assert status(*own_table, *options) == 0
    monkeypatch.setattr(smoothing, "pooled", lambda *given: 1.5 * pooled(*given))
    assert status(*own_table, *options) == 1


@pytest.mark.r
def test_a_wrong_link_fails_the_check_of_default_bounds(own_table, monkeypatch, capsys):
    options = ["--se", "se", "--zero-se", "unsampled", "--lower", "lower_loose"]
    assert status(*own_table, *options) == 0

    def softer(**fields):
        return Cells(**fields | {"softness": 10 * fields["softness"]})

    monkeypatch.setattr("pyfh.sae.engines.latent.cells.Cells", softer)
    assert status(*own_table, *options) == 1
    assert "MISMATCH" in capsys.readouterr().out


def test_model_options_without_a_table_are_refused(capsys):
    assert status("parity", "--se", "se") == 1
    assert "give its file and --formula" in capsys.readouterr().err
