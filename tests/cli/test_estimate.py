import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.cli import main

RECORDS, AREAS = pyfh.datasets.iowa()
CALL = ["estimate", "records.csv", "--formula", "corn ~ corn_pixels", "--area", "county"]
FRAME = ["--areas", "areas.csv", "--population", "segments"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RECORDS.to_csv("records.csv", index=False)
    AREAS.to_csv("areas.csv", index=False)


def status(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([*CALL, "--seed", "1", "--out", "out.csv", *arguments])
    return exit.value.code


def assert_written(**given):
    model = pyfh.UnitLevel("corn ~ corn_pixels", RECORDS, area="county", **given)
    expected = model.sample(seed=1).estimates().estimate
    np.testing.assert_allclose(pd.read_csv("out.csv").estimate, expected)


def test_totals_that_meet_a_total():
    assert status(*FRAME, "--statistic", "total", "--total", "800000") == 0
    known = pyfh.Constraints(total=800_000)
    assert_written(areas=AREAS, population="segments", statistic="total", constraints=known)


def test_an_indicator_from_a_census():
    census = pd.concat([RECORDS] * 9)
    census.to_csv("census.csv", index=False)
    assert status("--census", "census.csv", "--indicator", "headcount", "--line", "110") == 0
    assert_written(census=census, indicator="headcount", line=110)


def test_several_indicators_of_persons_below_a_column_of_lines():
    census = pd.concat([RECORDS] * 9).assign(size=lambda d: 1 + d.index % 3)
    census["limit"] = 100 + 10 * (pd.factorize(census.county)[0] % 2)
    census.to_csv("census.csv", index=False)
    census[: len(RECORDS)].to_csv("records.csv", index=False)
    given = ["--indicator", "gap,gini", "--line", "limit", "--persons", "size"]
    assert status("--census", "census.csv", *given) == 0
    model = pyfh.UnitLevel(
        "corn ~ corn_pixels", census[: len(RECORDS)], area="county", census=census,
        indicator=["gap", "gini"], line="limit", persons="size",
    )  # fmt: skip
    expected = model.sample(seed=1).estimates().estimate
    np.testing.assert_allclose(pd.read_csv("out.csv").estimate, expected)


def test_replicate_weights_by_a_pattern():
    weights = pd.DataFrame(20.0 * (np.arange(len(RECORDS))[:, None] % 8 != np.arange(8)))
    records = RECORDS.assign(w=17.5).join(weights.add_prefix("rw"))
    records.to_csv("records.csv", index=False)
    assert status(*FRAME, "--weight", "w", "--replicates", "rw*", "--replicate-method", "jk1") == 0
    model = pyfh.UnitLevel(
        "corn ~ corn_pixels", records, area="county", areas=AREAS, population="segments",
        weight="w", replicates=[f"rw{k}" for k in range(8)], replicate_method="jk1",
    )  # fmt: skip
    expected = model.sample(seed=1).estimates().direct_se
    np.testing.assert_allclose(pd.read_csv("out.csv").direct_se.dropna(), expected.dropna())


def test_each_year():
    for name, table in (("records", RECORDS), ("areas", AREAS)):
        pd.concat(table.assign(year=year) for year in (1, 2)).to_csv(f"{name}.csv", index=False)
    assert status(*FRAME, "--each", "year") == 0
    first, second = pd.read_csv("out.csv").estimate.to_numpy().reshape(2, 12)
    np.testing.assert_allclose(first, second, rtol=0.01)


def test_a_missing_area_writes_nothing(capsys, tmp_path):
    AREAS[AREAS.county != "Hardin"].to_csv("areas.csv", index=False)
    assert status(*FRAME) != 0
    assert "Hardin" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_averages_by_a_column_of_the_census():
    census = pd.concat([RECORDS] * 9).assign(half=lambda d: np.where(d.county < "I", "01", "02"))
    census.to_csv("census.csv", index=False)
    sums = ["--aggregate", "half", "--average", "--aggregate-out", "halves.csv"]
    assert status("--census", "census.csv", *sums) == 0
    by_unit = census.county.map(pd.read_csv("out.csv", index_col="county").estimate)
    halves = pd.read_csv("halves.csv", dtype={"half": str}, index_col="half").estimate
    assert halves.to_dict() == pytest.approx(by_unit.groupby(census.half.values).mean().to_dict())


def test_an_option_given_twice_is_never_only_the_last(capsys, tmp_path):
    RECORDS.to_csv("census.csv", index=False)
    assert status("--census", "census.csv", "--statistic", "total", "--statistic", "mean") == 2
    assert "--statistic takes one value, and was given total and mean" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_a_column_that_varies_within_areas_cannot_group_them(capsys):
    RECORDS.to_csv("census.csv", index=False)
    assert status("--census", "census.csv", "--aggregate", "corn_pixels") == 1
    assert "'corn_pixels' varies within areas" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["areas", "census"])
def test_an_area_of_several_columns(source):
    """The files spell the codes in two ways, and one of the columns is a covariate too."""
    number = dict(zip(AREAS.county, range(12), strict=True))
    frame = AREAS if source == "areas" else pd.concat([RECORDS] * 9)
    records, frame = (
        x.assign(k=x.county.map(number)).eval("half = k % 2") for x in (RECORDS, frame)
    )
    records = records.assign(code=records.k // 2).drop(columns="county")
    frame = frame.assign(code="0" + (frame.k // 2).astype(str)).drop(columns="county")
    records.drop(columns="k").to_csv("records.csv", index=False)
    frame.drop(columns="k").to_csv("frame.csv", index=False)
    given = {source: frame} | ({"population": "segments"} if source == "areas" else {})
    line = [f"--{source}", "frame.csv", *FRAME[2:] * (source == "areas")]
    line += ["--area", "code,half", "--formula", "corn ~ corn_pixels + half"]
    with pytest.raises(SystemExit, match="0"):
        main([*CALL[:2], *line, "--seed", "1", "--out", "out.csv"])
    model = pyfh.UnitLevel("corn ~ corn_pixels + half", records, area="k", **given)
    expected, found = model.sample(seed=1).estimates(), pd.read_csv("out.csv")
    assert found["code, half"].tolist() == [f"0{k // 2}, {k % 2}" for k in expected.index]
    np.testing.assert_allclose(found.estimate, expected.estimate)
