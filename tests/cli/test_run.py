import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.cli import main
from tests.sae.farms import LIMITS, OPTIONS, table
from tests.sae.test_batch import local_cluster

PROGRAMME = """
seed = 1
draws = 100

[input]
file = "farms.csv"
area = "county"
each = ["state", "crop"]
zero = "farms == 0"

[models.planted]
formula = "acres ~ 1"
se = "se"
statistic = "total"
exposure = "last"
size = "n"
population = "farms"
total_from = "mean"
constraints = { lower = "floor", total = "total" }

[models.share]
formula = "share ~ 1"
each = "crop"
se = "share_se"
transform = "logit"
likelihood = "normal"

[derived.harvested]
expression = "planted * share"
benchmark = { total = "harvest", by = ["state", "crop"] }

[release]
quantities = ["planted", "harvested"]
levels = ["district", "state"]
by = "crop"
round_to = { 0 = 10, 1000 = 100 }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = pd.concat([table(0).assign(crop="corn"), table(1).assign(crop="oats")])
    none = data[:1].assign(county="900", farms=0, n=0, last=0, floor=0, acres=np.nan, se=np.nan)
    pd.concat([data, none]).to_csv("farms.csv", index=False)
    Path("crops.toml").write_text(PROGRAMME)


def status(line):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    return stopped.value.code


def test_a_programme_is_made_resumed_and_revised(capsys):
    assert status("run crops.toml --jobs 1") == 0
    sheets = workbook("crops")
    areas, states = sheets["area"], sheets["state"].set_index(["crop", "state"])
    both = ["planted", "harvested"]
    pd.testing.assert_frame_equal(
        areas.groupby(["crop", "state"])[both].sum(), states[both], check_dtype=False
    )
    assert abs(states.harvested["oats", "north"] - table(1).harvest[0]) < 100
    assert areas.set_index("county").loc["900", [*both, "publish"]].tolist() == [0, 0, True]
    record = json.loads(Path("crops/run.json").read_text())
    assert record["sha256"]["farms.csv"] == sha256(Path("farms.csv").read_bytes()).hexdigest()

    data = pd.read_csv("farms.csv", dtype=str)
    own = (data.crop == "oats") & (data.state == "north")
    data.loc[own, "total"] = str(table(1).total[0] + 1000)
    data.to_csv("farms.csv", index=False)
    Path("crops").rename("earlier")
    Path("crops").mkdir()
    Path("earlier/fits").rename("crops/fits")
    capsys.readouterr()
    assert status("run crops.toml --jobs 1 --against earlier") == 0
    assert "4 ok, 3 kept from an earlier run" in capsys.readouterr().out
    revisions = pd.read_csv("crops/revisions.csv").query("level == 'state'")
    changed = revisions[revisions.revision.abs() > 100]
    assert changed[["row", "quantity"]].to_numpy().tolist() == [["oats, north", "planted"]]


def workbook(folder):
    return pd.read_excel(f"{folder}/release.xlsx", None, dtype={"county": str}, engine="openpyxl")


def test_a_dask_cluster_makes_the_same_release():
    with local_cluster() as cluster:
        assert status(f"run crops.toml --out there --cluster {cluster.scheduler_address}") == 0
        assert cluster.scheduler.n_tasks > 0
    assert status("run crops.toml --jobs 1") == 0
    for name, sheet in workbook("crops").items():
        pd.testing.assert_frame_equal(workbook("there")[name], sheet, check_exact=True)


def test_one_table_of_shares_and_a_rate_from_them():
    from tests.sae.test_shares import DATA

    DATA.to_csv("jobs.csv", index=False)
    Path("jobs.toml").write_text(f"""
        seed = 1
        input = {{ file = "jobs.csv", area = ["state", "area"] }}
        [models.status]
        formula = "employed + unemployed + inactive ~ x"
        statistic = "shares"
        size = "n"
        population = "N"
        benchmark = {{ total = {{ unemployed = {0.1 * DATA.N.sum()} }}, weights = "N" }}
        [derived.jobless]
        expression = "status.unemployed / (status.employed + status.unemployed)"
        [release]
        quantities = "status"
        levels = ["all"]
        round_to = 0.01
    """)
    assert status("run jobs.toml --jobs 1") == 0
    whole = workbook("jobs")["all"].set_index("response").status
    assert whole["unemployed"] == 0.1 and whole.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 1", "seed = ", "is not TOML"),
        ("seed = 1", "", "needs seed"),
        ("exposure", "exposed", "[models.planted] has no use for exposed"),
        ("lower =", "floor =", "has no use for floor"),
        ("planted * share", "planted * part", "has no use for part"),
        ('"harvested"]', '"reaped"]', "has no use for reaped"),
        ("seed = 1", "seed\xa0= 1", r"'seed\xa0= 1'"),
        ("seed = 1", 'seed = "1"', "must be a number, with no quotes"),
        ("[release]", '[release]\ndisclose = "false"', "must be true or false"),
        ('"farms.csv"', r'"data\farms.csv"', "backslashes in single quotes"),
        ('"farms.csv"', r'"C:\Users\farms.csv"', "backslashes in single quotes"),
        ("[models.planted]", "[models]", "as [models.planted]"),
        ('total = "harvest"', 'total = "harvest", at_most = "sown"', "has no use for sown"),
        ('{ total = "harvest", by = ["state", "crop"] }', '"harvest"', "a table of settings"),
    ],
)
def test_a_mistake_in_the_file_is_found_before_any_fit(old, new, message, capsys):
    Path("crops.toml").write_text(PROGRAMME.replace(old, new), "utf-8")
    assert status("run crops.toml") == 1
    assert message in capsys.readouterr().err
    assert not Path("crops").exists()


def test_a_batch_has_a_national_total():
    data = table().sample(frac=1, random_state=1)
    options = {"area": "county", "se": "share_se", "seed": 1, "jobs": 1}
    batch = pyfh.fit_many(
        "share ~ 1", data, "state", save="fits", aggregate={"by": "state"}, **options
    )
    whole, states = batch.combined().aggregate().iloc[0], batch.aggregates()
    assert whole.estimate == pytest.approx(states.estimate.sum())
    assert whole.sd == pytest.approx(np.hypot(*states.sd), rel=0.05)
    districts = (
        batch.estimates().estimate.droplevel(0)[data.county].groupby(data.district.to_numpy())
    )
    np.testing.assert_allclose(
        batch.combined().aggregate("district").estimate.sort_index(), districts.sum()
    )
    with pytest.raises(pyfh.InputError, match="save="):
        pyfh.fit_many("share ~ 1", data, "state", **options).combined()


def test_batches_and_the_command_take_a_time_limit(capsys):
    options = OPTIONS | {"constraints": LIMITS, "jobs": 1, "seed": 1}
    with pytest.warns(pyfh.PyfhWarning, match="time limit of 1e-09 seconds"):
        batch = pyfh.fit_many("acres ~ 1", table(), "state", time_limit=1e-9, **options)
    assert set(batch.status.status) == {"unconverged"}
    with pytest.raises(pyfh.InputError, match="time_limit must be"):
        pyfh.fit_many("acres ~ 1", table(), "state", time_limit=0, **options)
    table().to_csv("one.csv", index=False)
    line = "fit one.csv --formula share~1 --se share_se --upper 1 --total 46"
    line += " --time-limit 1e-9"
    assert status(line) == 3
    assert "time limit" in capsys.readouterr().err


def test_the_command_takes_several_columns():
    data = pd.read_csv("farms.csv", dtype={"county": str})[:-1]
    data["sum"] = data.groupby(["state", "crop"]).share.transform("sum")
    data.to_csv("two.csv", index=False)
    line = "fit two.csv --formula share~1 --se share_se --area county,crop --total sum --seed 1"
    line += " --by state,crop --nested-in state,district --tau-prior half_cauchy:1 --out out.csv"
    assert status(line + " --aggregate state,crop --aggregate-out sums.csv") == 0
    model = pyfh.FayHerriot(
        "share ~ 1", data, se="share_se", area=["county", "crop"], nested_in=["state", "district"],
        constraints=pyfh.Constraints(total="sum", by=["state", "crop"]),
        tau_prior=pyfh.HalfCauchy(1),
    )  # fmt: skip
    found, expected = pd.read_csv("out.csv", index_col=0), model.sample(seed=1).estimates()
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=2e-3)
    np.testing.assert_allclose(pd.read_csv("sums.csv").estimate, data["sum"].unique())
    assert (
        status(
            "fit two.csv --formula share~1 --se share_se --area county,crop "
            "--each state --jobs 1 --out each.csv"
        )
        == 0
    )
    assert len(pd.read_csv("each.csv")) == 96
