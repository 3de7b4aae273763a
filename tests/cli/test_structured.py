import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.cli import main
from tests.sae.panels import PAIRS, PANEL, TABLE, panel, records, responses


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, table in {
        "pairs": PAIRS,
        "panel": PANEL,
        "table": TABLE,
        "records": records(),
    }.items():
        table.to_csv(f"{name}.csv", index=False)
    yield
    # The command prints its warnings, so pytest's filter does not see them.
    assert "warning:" not in capsys.readouterr().err


def status(line):
    with pytest.raises(SystemExit) as exit:
        main(line.split())
    return exit.value.code


def assert_written(path, table):
    found = pd.read_csv(path)
    assert list(found)[: table.index.nlevels] == table.index.names
    np.testing.assert_allclose(found["estimate"], table["estimate"], rtol=1e-6)


def test_a_panel_in_space():
    assert not status(
        "fit panel.csv --formula y~x --se se --area area --time year --effects sar,random_walk "
        "--neighbours pairs.csv --error-correlation 0.4,0.2 --total total --by state --seed 1 "
        "--out out.csv --change 2019,2022 --change-out change.csv"
    )
    effects, totals = (
        [pyfh.SAR(PAIRS), pyfh.RandomWalk()],
        pyfh.Constraints(total="total", by="state"),
    )
    fit = panel(effects=effects, error_correlation=[0.4, 0.2], constraints=totals).sample(seed=1)
    assert_written("out.csv", fit.estimates())
    assert_written("change.csv", fit.change(2019, 2022))


def test_totals_by_year_and_a_trend():
    assert not status(
        "fit panel.csv --formula y~year --se se --area area --time year --total 2019=520,2021=530 "
        "--seed 1 --out out.csv"
    )
    sums = pd.read_csv("out.csv").groupby("year")["estimate"].sum()
    assert np.isclose(sums, [520, 0, 530, 0]).tolist() == [True, False, True, False]


def test_a_benchmarked_eblup_of_two_responses():
    assert not status(
        "fit table.csv --formula y+b~x --se se,b_se --area area --error-correlation y:b=0.3 "
        "--method eblup --benchmark y=510 --out out.csv --aggregate state --aggregate-out sums.csv"
    )
    fit = responses(error_correlation=0.3).eblup().benchmark({"y": 510})
    assert_written("out.csv", fit.estimates())
    assert_written("sums.csv", fit.aggregate("state"))


def test_records_over_time():
    assert not status(
        "estimate records.csv --formula y~x --area area --time year --areas panel.csv --seed 1 "
        "--population N --effects bym2 --neighbours pairs.csv --out out.csv"
    )
    given = {"time": "year", "effects": [pyfh.BYM2(PAIRS)], "population": "N"}
    model = pyfh.UnitLevel("y ~ x", records(), area="area", areas=PANEL, **given)
    assert_written("out.csv", model.sample(seed=1).estimates())


def test_deriving_from_saved_fits():
    common = "fit table.csv --area area --seed 1 --keep state,total --formula"
    assert not status(f"{common} y~x --se se --save a.pyfh")
    assert not status(f"{common} y+b~x --se se,b_se --save f.pyfh")
    assert not status(
        "derive sqrt(a*f.b)/10 --fit a=a.pyfh --fit f=f.pyfh --benchmark total --by state "
        "--round-to 0.1 --out out.csv --report out.html"
    )
    fit = pyfh.derive(lambda a, y, b: np.sqrt(a * b) / 10, pyfh.load("a.pyfh"), pyfh.load("f.pyfh"))
    assert_written("out.csv", fit.benchmark("total", by="state").publish(round_to=0.1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--effects bym2", "--neighbours"),
        ("--neighbours pairs.csv", "--effects"),
        ("--effects car", "takes a list"),
        ("--change 2019", "two of its times"),
        ("--change 2019,2030", "no time"),
        ("--error-correlation high", "list by lag"),
        ("--effects sar --neighbours table.csv", "two columns"),
    ],
)
def test_mistakes_are_one_message(options, message, capsys):
    call = "fit panel.csv --formula y~x --se se --area area --time year --method eblup"
    assert status(f"{call} {options}") == 1
    assert message in capsys.readouterr().err
