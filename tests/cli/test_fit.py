import inspect
import io
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyfh
from pyfh.cli import app, main
from pyfh.sae.registry import OPTIONS

FILES = Path(__file__).parents[1] / "io" / "files"
BASE = [FILES / "n01_base.csv", "--formula", "y ~ x1 + x2", "--se", "se"]
DATA = pyfh.datasets.illinois().assign(n=np.arange(102) % 9 + 4)
DATA["total"] = DATA.groupby("district").truth.transform("sum").round()
ILLINOIS = ["illinois.csv", "--formula", "acres ~ corn", "--se", "se", "--seed", 1]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("illinois.csv", index=False)


def status(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(["fit", *map(str, arguments)])
    return exit.value.code


def written(name="out.csv"):
    return pyfh.read_table(name, text=[pd.read_csv(name).columns[0]]).pipe(
        lambda table: table.set_index(table.columns[0])
    )


def estimates(*arguments):
    assert status(*arguments, "--out", "out.csv") == 0
    return written()


def test_every_argument_is_an_option():
    options = {parameter.name for parameter in app.commands["fit"].params}
    calls = (pyfh.FayHerriot, pyfh.FayHerriot.sample, pyfh.read_table, pyfh.fit_many)
    wanted = {name for call in calls for name in inspect.signature(call).parameters}
    wanted |= set(OPTIONS)
    wanted |= {field.name for field in fields(pyfh.Constraints)}
    assert wanted - options == {
        "self",
        "data",
        "path",
        "constraints",
        "arguments",
        "options",
        "scheduler",
        "report_options",
    }


@pytest.mark.parametrize(
    "files",
    [
        [FILES / "n01_base.csv"],
        [FILES / "j01_direct.csv", "--join", "covariates.csv"],
    ],
)
def test_the_base_case(files):
    shuffled = (FILES / "j01_covariates_shuffled.csv").read_text()
    Path("covariates.csv").write_text(shuffled + "A05,3,3.46\n")
    table = estimates(*files, *BASE[1:], "--method", "integrate", "--summary", "summary.csv")
    assert (
        Path("out.csv")
        .read_text()
        .startswith("area,direct,direct_se,estimate,sd,cv,ci_low,ci_high\n")
    )
    assert table.loc["A01", ["estimate", "sd"]].tolist() == pytest.approx(
        [119.85085, 4.19694], 1e-6
    )
    assert written("summary.csv").loc["delta2", "mean"] == pytest.approx(38.72342)


@pytest.mark.parametrize(
    "options, arguments, sampling",
    [
        (
            "--prior half_cauchy:5 --effect-scale N",
            {"prior": pyfh.HalfCauchy(5), "effect_scale": "n"},
            {},
        ),
        (
            "--prior InverseGamma(1,rate=2) --beta-prior normal:[100,0],50 --transform log",
            {
                "prior": pyfh.InverseGamma(1, 2),
                "beta_prior": pyfh.Normal([100, 0], 50),
                "transform": "log",
            },
            {},
        ),
        (
            "--smooth ~log(n) --size n --method gibbs --draws 900 --chains 3 --burn 99 --thin 4",
            {"smooth": "~log(n)", "size": "n"},
            {"method": "gibbs", "draws": 900, "chains": 3, "burn": 99, "thin": 4},
        ),
        (
            "--nested-in district --tau-prior shrinkage --df n --lower lower_loose --upper 400 "
            "--total total --by district",
            {
                "nested_in": "district",
                "tau_prior": pyfh.Shrinkage(),
                "df": "n",
                "constraints": pyfh.Constraints(
                    lower="lower_loose", upper=400, total="total", by="district"
                ),
            },
            {},
        ),
        (
            "--lower lower_loose --max-total 11799 --restrict prior --sweeps 5",
            {
                "constraints": pyfh.Constraints(
                    lower="lower_loose", max_total=11799, restrict="prior"
                )
            },
            {"sweeps": 5},
        ),
    ],
)
def test_options_give_what_python_gives(options, arguments, sampling):
    model = pyfh.FayHerriot("acres ~ corn", DATA, se="se", area="county", **arguments)
    expected = model.sample(seed=1, **sampling).estimates()
    assert_frame_equal(estimates(*ILLINOIS, *options.split()), expected, check_exact=True)


def test_benchmark_aggregate_round_and_save():
    totals = ",".join(f"D{i}={1400 + 10 * i}" for i in range(1, 10))
    table = estimates(
        *ILLINOIS, "--benchmark", totals, "--by", "district", "--benchmark-method", "difference",
        "--aggregate", "district", "--aggregate-out", "sums.csv", "--round-to", 5, "--max-cv", 6,
        "--above", "truth", "--keep", "district", "--save", "fit.pyfh",
    )  # fmt: skip
    assert table.groupby("district").estimate.sum().tolist() == list(range(1410, 1500, 10))
    np.testing.assert_allclose(written("sums.csv").estimate, range(1410, 1500, 10))
    assert ((table.publish == "True") == (table.cv <= 6)).all()
    saved = pyfh.load("fit.pyfh")
    np.testing.assert_array_equal(saved.probability_above("truth"), table.probability_above)


@pytest.mark.parametrize(
    "name", ["f05_stata.dta", "f06_sas.xpt", "f08_excel.xlsx", "f09_semicolon_cp1252.csv"]
)
def test_every_format_fits(name):
    table = estimates(FILES / name, *BASE[1:], "--area", "area", "--method", "eblup")
    assert len(table) == 12
    assert table.index[table.direct.isna()].tolist() == ["03005"]
    assert table.estimate["03005"] == pytest.approx(124, abs=5)


def test_quick_stats_fits_as_downloaded():
    table = estimates(
        FILES / "f01_nass_census.csv", "--formula", "Value ~ 1", "--lower", 0, "--seed", 1,
        "--total", "Value_total",
    )  # fmt: skip
    assert table.estimate.sum() == pytest.approx(1_402_300)
    assert table.Value_flag["03005"] == "withheld"


@pytest.mark.parametrize("options", [[], ["--moe", "B99999_001M"]])
def test_a_controlled_acs_estimate_is_exact(options):
    table = estimates(FILES / "f03_acs_download.csv", "--formula", "B99999_001E ~ 1", *options)
    assert table.loc["03005", ["estimate", "sd"]].tolist() == [61_000, 0]
    assert table.direct_se["03001"] == 2000


def test_controlled_estimates_reach_the_model_from_python():
    table = pyfh.read_table(FILES / "f04_acs_api.csv")
    model = pyfh.FayHerriot(
        "B99999_001E ~ 1", table, moe="B99999_001M", area="area", prior=pyfh.Shrinkage()
    )
    assert model.integrate().estimates().sd["03003"] == 0


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([FILES / "f02_nass_survey.csv", "--formula", "Value ~ 1"], "needs standard errors"),
        (
            [FILES / "j01_direct.csv", *BASE[1:], "--join", FILES / "j01_covariates_shuffled.csv"],
            "no row for A05, and its rows for A31 match none",
        ),
        (BASE[:3], "needs standard errors"),
        (["absent.csv", *BASE[1:]], "no file absent.csv"),
        ([*BASE, "--lower", "floor"], "no column 'floor'"),
        ([*BASE, "--total", "3,400"], "no separators"),
        ([*BASE, "--prior", "half_cauchy"], "half_cauchy:scale"),
        ([*BASE, "--prior", "jeffreys"], "improper"),
        ([*BASE, "--method", "nuts"], "one of exact"),
        ([*BASE, "--method", "integrate", "--benchmark", 5], "makes no draws"),
        ([*BASE, "--by", "area"], "--by needs --total"),
        ([*BASE, "--jobs", 2], "--jobs needs --each"),
        ([*ILLINOIS, "--save", "illinois.csv"], "also an input"),
        ([*ILLINOIS, "--report", "absent/report.html"], "does not exist"),
    ],
)
def test_a_mistake_is_one_message_and_no_file(arguments, message, capsys):
    assert status(*arguments, "--out", "out.csv") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert [path.name for path in Path().iterdir()] == ["illinois.csv"]


def test_a_group_spelt_two_ways_is_refused(capsys):
    DATA.assign(crop=["Corn"] * 101 + ["corn"]).to_csv("illinois.csv", index=False)
    assert status(*ILLINOIS, "--nested-in", "crop") == 1
    assert "'Corn' and 'corn'" in capsys.readouterr().err


def test_each_lists_failures_in_its_status_and_resumes(capsys):
    totals = DATA[["district", "total"]].drop_duplicates().rename(columns={"total": "amount"})
    totals.assign(amount=totals.amount.mask(totals.district == "D2", 1)).to_csv(
        "totals.csv", index=False
    )
    command = [
        *ILLINOIS, "--area", "county", "--join", "totals.csv", "--each", "district", "--jobs", 1,
        "--lower", "lower_loose", "--total", "amount", "--out", "out.csv", "--status", "status.csv",
    ]  # fmt: skip
    assert status(*command) == 3
    assert "D2 (failed): No estimates can meet" in capsys.readouterr().err
    assert len(written()) == (DATA.district != "D2").sum()

    totals.to_csv("totals.csv", index=False)
    assert status(*command) == 0
    assert written("status.csv").query("resumed == 'False'").index.tolist() == ["D2"]
    np.testing.assert_allclose(written().groupby("district").estimate.sum(), totals.amount)


def test_reports_for_one_table_and_for_each():
    named = DATA[:23].replace("D2", "<b>/..").assign(name="Vale " + DATA.county, zone="Uplands")
    named.to_csv("illinois.csv", index=False)
    more = ["--names", "name", "--report-by", "zone", "--max-cv", 7.25, "--weights", "n"]
    assert status(*ILLINOIS, "--report", "all.html", "--title", "Corn", *more) == 0
    assert "<title>Corn" in Path("all.html").read_text("utf-8")
    each = ["--each", "district", "--jobs", 1, "--report", "pages", "--title", "Corn"]
    assert status(*ILLINOIS, *each, *more, "--out", "out.csv") == 0
    assert "Corn: &lt;b&gt;/.." in next(Path("pages").glob("b-*.html")).read_text("utf-8")
    for page in (Path("all.html"), next(Path("pages").glob("D1-*"))):
        text = page.read_text("utf-8")
        assert all(word in text for word in ("Vale C001", "Uplands", "7.25%", "illinois.csv"))


def test_a_plain_fit_imports_nothing_slow():
    code = "import sys, pyfh.cli\ntry: pyfh.cli.main()\nfinally: print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "fit", *BASE, "--out", Path("out.csv").resolve()],
        capture_output=True, text=True, check=True, cwd=Path(pyfh.__file__).parents[1],
    )  # fmt: skip
    slow = {"formulaic", "joblib", "matplotlib", "openpyxl", "rich", "scipy", "xarray"}
    assert not slow & set(done.stdout.split())


def test_an_unconverged_fit_is_marked_and_fails():
    short = ["--method", "gibbs", "--draws", "20", "--thin", "1", "--out", "out.csv"]
    with pytest.raises(SystemExit) as stopped:
        main(["fit", *map(str, ILLINOIS), *short])
    assert stopped.value.code == 3
    assert set(written("out.csv").status) == {"unconverged"}


def test_parts_come_from_the_registry():
    options = "--residual", "student_t:4", "--covariate-se", "corn=0.2", "--save", "fit.pyfh"
    assert len(estimates(*ILLINOIS, *options)) == 102
    given = pyfh.load("fit.pyfh").model.arguments
    assert given["residual"] == pyfh.StudentT(4)
    assert set(given["covariate_se"]["corn"]) == {0.2}


def test_each_table_loses_its_own_state_row(capsys):
    table = estimates(
        FILES / "s01_batch_state_rows.csv", "--formula", "acres ~ corn", "--se", "se", "--area",
        "county", "--each", "crop", "--benchmark", "tot", "--jobs", 1, "--seed", 1,
    )  # fmt: skip
    assert "Illinois" in capsys.readouterr().err
    assert len(table) == 30
    np.testing.assert_allclose(table.estimate / table.direct, 1, rtol=0.2)


def test_computed_columns_and_parquet():
    computed = ["--formula", "acres / n ~ corn", "--se", "se / n", "--method", "eblup"]
    assert status("illinois.csv", *computed, "--out", "out.parquet") == 0
    np.testing.assert_allclose(pd.read_parquet("out.parquet").direct_se, DATA.se / DATA.n)


def test_a_narrow_console_and_no_memory_end_without_a_traceback(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "stderr", console)
    call = [FILES / "p14_cp1250.csv", "--formula", "y ~ x", "--se", "se"]
    assert status(*call) == 0
    assert b"Opole" in console.buffer.getvalue()
    monkeypatch.setattr(pyfh.FayHerriot, "sample", lambda *_, **__: np.empty(2**55))
    assert status(*call) == 1
    assert b"error: there is not enough memory" in console.buffer.getvalue()

    def unloadable(*_, **__):
        raise ImportError("_sparsetools.so: failed to map segment from shared object")

    monkeypatch.setattr(pyfh.FayHerriot, "sample", unloadable)
    assert status(*call) == 1
    assert console.buffer.getvalue().count(b"error: there is not enough memory") == 2
