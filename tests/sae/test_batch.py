import errno
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyfh
from pyfh.sae.batch.recipe import Recipe
from pyfh.sae.batch.result import Group
from pyfh.sae.batch.running import _splitter

DATA = pyfh.datasets.illinois().assign(year=2022)
DATA["total"] = DATA.groupby("district").truth.transform("sum").round()
CONSTRAINTS = pyfh.Constraints(lower="lower_loose", total="total")


def run(data=DATA, **options):
    usual = {"se": "se", "area": "county", "constraints": CONSTRAINTS, "seed": 1, "jobs": 1}
    return pyfh.fit_many("acres ~ corn", data, ["year", "district"], **usual | options)


@pytest.fixture(scope="module")
def expected():
    return run().estimates()


def test_each_group_is_its_own_fit_with_its_own_total(expected):
    assert expected.index.names == ["year", "district", "county"]
    assert expected.index.get_level_values("county").tolist() == DATA.county.tolist()
    sums = expected.estimate.groupby("district").sum()
    np.testing.assert_allclose(sums, DATA.groupby("district").total.first(), rtol=1e-9)

    rows, status = DATA[DATA.district == "D2"], run().status
    model = pyfh.FayHerriot("acres ~ corn", rows, se="se", area="county", constraints=CONSTRAINTS)
    alone = model.sample(seed=status.seed[2022, "D2"]).estimates()
    assert_frame_equal(expected.loc[2022, "D2"].drop(columns="status"), alone, check_exact=True)
    assert status.seed.is_unique


def test_results_do_not_depend_on_order_company_or_workers(expected):
    shuffled = DATA[DATA.district != "D1"].sample(frac=1, random_state=1)
    found = run(shuffled, jobs=2).estimates()
    assert_frame_equal(found.sort_index(), expected.drop("D1", level=1), check_exact=True)
    first = shuffled[shuffled.district == shuffled.district.iloc[0]].county.tolist()
    assert found.index.get_level_values("county")[: len(first)].tolist() == first


def local_cluster():
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def test_on_a_dask_cluster(expected, tmp_path):
    with local_cluster() as cluster:
        batch = run(cluster=cluster.scheduler_address, save=tmp_path)
        assert cluster.scheduler.n_tasks > 0
    assert_frame_equal(batch.estimates(), expected, check_exact=True)
    saved = pyfh.load(next(tmp_path.glob("2022-D3-*.pyfh")))
    np.testing.assert_array_equal(saved.estimates().estimate, expected.estimate[2022, "D3"])


def test_a_failed_group_is_listed_and_the_rest_are_kept(expected, tmp_path):
    run(folder=tmp_path / "run", save=tmp_path / "fits")
    broken = DATA.assign(total=DATA.total.mask(DATA.district == "D4", 5))
    with pytest.warns(pyfh.PyfhWarning, match=r"2022, D4 \(failed\).*shortfall"):
        batch = run(broken, folder=tmp_path / "run", save=tmp_path / "fits")
    assert not batch.ok
    assert_frame_equal(batch.estimates(), expected.drop("D4", level=1))
    assert "An earlier run's files are still there" in batch.status.reason[2022, "D4"]
    assert run(folder=tmp_path / "run", save=tmp_path / "fits").status.resumed.all()


@pytest.mark.parametrize(
    "mistake", [{"se": "sd"}, {"keep": "nme"}, {"prior": "flat"}, {"zero_se": "exactly", "seed": 2}]
)
def test_a_mistake_changes_nothing_in_a_finished_batch(tmp_path, mistake):
    places = {"folder": tmp_path / "run", "save": tmp_path / "fits", "data": DATA[:23]}
    run(**places)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    with pytest.raises(pyfh.InputError):
        run(**places | mistake)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_a_full_disk_keeps_the_earlier_results(tmp_path, monkeypatch):
    places = {"folder": tmp_path / "run", "save": tmp_path / "fits", "data": DATA[:23]}
    run(**places)
    write = Path.write_bytes

    def full(path, content):
        if path.suffix == ".pyfh":
            raise OSError(errno.ENOSPC, "full")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*\.pyfh"):
        patch.setattr(Path, "write_bytes", full)
        run(**places, seed=2)
    assert run(**places).status.resumed.all()


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "batch.json").write_text('{"jobs": [1, 2]}')
    with pytest.raises(pyfh.InputError, match="another folder"):
        run(folder=tmp_path)
    with pytest.raises(pyfh.InputError, match="not a writable folder"):
        run(folder=tmp_path / "new", save=tmp_path / "batch.json" / "fits")
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"jobs": [1, 2]}']


def test_reordered_levels_are_fitted_again(tmp_path):
    def fitted(levels):
        data = DATA[:23].assign(g=pd.Categorical(np.resize(["a", "b"], 23), levels))
        data = data[["district", "county", "acres", "se", "g"]]
        options = {"se": "se", "area": "county", "folder": tmp_path, "jobs": 1}
        return pyfh.fit_many("acres ~ .", data, "district", **options)

    assert "g[T.b]" in fitted(["a", "b"]).summary().loc["D1"].index
    assert fitted(["a", "b"]).status.resumed.all()
    assert "g[T.a]" in fitted(["b", "a"]).summary().loc["D1"].index


def test_each_group_of_records_gets_its_own_rows_of_the_frame():
    areas = pd.DataFrame({"Year": ["02", "01", "02", "04"], "n": [5, 6, 7, 8]})
    groups = [Group(("oats", year), (), np.arange(1)) for year in (1, 2, 3)]
    for_group = _splitter(Recipe("y ~ 1", {}, frames={"areas": areas}), ["crop", "year"], groups)
    assert [for_group(g).frames["areas"].n.tolist() for g in groups] == [[6], [5, 7], []]


def test_unconverged_groups_are_marked():
    with pytest.warns(pyfh.PyfhWarning, match="9 unconverged"):
        batch = run(draws=20, max_cv=30)
    assert batch.status.reason.str.contains("R-hat").all()
    assert set(zip(*map(batch.estimates().get, ["status", "publish"]), strict=True)) == {
        ("unconverged", False)
    }


def test_a_second_run_fits_only_what_changed(tmp_path):
    options = {"folder": tmp_path, "seed": None, "constraints": None, "draws": 50}
    first = run(**options).estimates()
    changed = DATA.assign(acres=DATA.acres.mask(DATA.county == "C001", 140))
    next(tmp_path.glob("2022-D9-*")).write_text("{")
    second = run(changed[::-1], **options)
    assert set(second.status[~second.status.resumed].index) == {(2022, "D1"), (2022, "D9")}
    assert_frame_equal(second.estimates().drop("D1", level=1).sort_index(), first[12:])
    for change in ({"seed": 5}, {"prior": pyfh.Shrinkage()}, {"level": 0.9}):
        options |= change
        assert not run(changed, **options).status.resumed.any()
    with pytest.raises(pyfh.InputError, match="no longer holds"):
        second.estimates()


def test_a_killed_run_resumes(tmp_path):
    years = pd.concat([DATA.assign(year=year) for year in range(12)])
    years.to_parquet(tmp_path / "years.parquet")
    code = (
        "import sys, pandas; from tests.sae.test_batch import run; "
        "run(pandas.read_parquet(sys.argv[1] + '/years.parquet'), folder=sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path]) as process:
        while len(list(tmp_path.glob("[0-9]*.json"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    finished = len(list(tmp_path.glob("[0-9]*.json")))
    batch = run(years, folder=tmp_path)
    assert 5 <= batch.status.resumed.sum() == finished < len(batch.status)
    assert_frame_equal(batch.estimates().loc[[0]], run(years[years.year == 0]).estimates())


def test_other_methods_and_tables(tmp_path):
    eblups = run(method="reml", constraints=None, keep="truth", prior=None, data=DATA[:23])
    assert eblups.estimates().truth.tolist() == DATA.truth[:23].tolist()
    assert eblups.summary().loc[2022, "D2"].index.tolist() == ["Intercept", "corn", "delta2"]
    batch = run(constraints=None, benchmark="total", aggregate={"by": None}, draws=50)
    np.testing.assert_allclose(batch.aggregates().estimate, DATA.total.unique())
    batch.write(tmp_path / "all.xlsx")
    assert len(pyfh.read_table(tmp_path / "all.xlsx")) == 102


@pytest.mark.parametrize("kind", ["int64", "Int64", "string", "category", object])
def test_each_of_many_small_tables_is_as_if_alone(kind, tmp_path):
    rng, tables = np.random.default_rng(1), 130
    table, area = np.divmod(np.arange(9 * tables), 9)
    data = pd.DataFrame({"table": table, "area": pd.Series(area).astype(kind)})
    data["y"], data["x"] = rng.normal(size=(2, len(data)))
    data["x"], data["se"] = data.x.astype("Float64"), 0.5
    data["day"], data["count"] = pd.Timestamp("2024-03-01"), pd.array(area, "Int64")
    # Faults in one table must not reach those that are read with it.
    data.loc[0, "x"] = pd.NA
    if kind != "int64":
        data.loc[9, "area"] = None
    options = {"se": "se", "area": "area", "keep": ["day", "count"], "draws": 20, "seed": 1}
    with pytest.warns(pyfh.PyfhWarning, match="'x' is missing"):
        batch = pyfh.fit_many("y ~ x", data, "table", jobs=1, **options)
        stored = pyfh.fit_many("y ~ x", data, "table", jobs=1, folder=tmp_path, **options)
    assert (batch.status.status == "failed").sum() == 1 + (kind != "int64")
    estimates, summary = batch.estimates(), batch.summary()
    assert_frame_equal(stored.estimates(), estimates, check_exact=True)
    assert_frame_equal(stored.summary(), summary, check_exact=True)
    assert set(estimates.day) == {"2024-03-01 00:00:00"}
    for k in (2, 110, 111, tables - 1):
        model = pyfh.FayHerriot("y ~ x", data[data.table == k], se="se", area="area")
        alone = model.sample(20, seed=batch.status.seed[k])
        assert list(map(str, estimates.loc[k].index)) == list("012345678")
        np.testing.assert_array_equal(estimates.loc[k].iloc[:, :7], alone.estimates())
        np.testing.assert_array_equal(summary.loc[k].iloc[:, :-1], alone.summary())


def test_a_groups_file_holds_its_tables_by_row(tmp_path):
    batch = run(DATA[:12], folder=tmp_path, constraints=None)
    table = json.loads(next(tmp_path.glob("2022-D1-*")).read_text())["tables"]["estimates"]
    assert set(table) == {"columns", "levels", "rows"}
    assert table["rows"][0] == ["C001", *batch.estimates().iloc[0, :-1]]


def test_an_unexpected_error_stops_one_group_only(monkeypatch):
    fit = Recipe.fit

    def fragile(self, model, *arguments, **options):
        return 1 / 0 if "C001" in model.areas.labels else fit(self, model, *arguments, **options)

    monkeypatch.setattr(Recipe, "fit", fragile)
    with pytest.warns(pyfh.PyfhWarning, match="ZeroDivisionError"):
        assert run().status.status.tolist() == ["failed"] + ["ok"] * 8


@pytest.mark.parametrize(
    "options, message",
    [
        ({"se": DATA.se}, "name of a column"),
        ({"constraints": pyfh.Constraints(total={"D1": 5})}, "total as the name of a column"),
        ({"se": "sd"}, "^There is no column 'sd'"),
        ({"aggregate": {"bye": "district"}}, "no argument bye"),
        ({"data": DATA.assign(district=["North", "north"] * 51)}, "'North' and 'north'"),
        ({"drawz": 5}, "no argument drawz"),
        ({"method": "integrate", "draws": 5}, "cannot take draws"),
        ({"data": DATA.assign(year=DATA.year.mask(DATA.index == 6))}, "Rows 7 have no 'year'"),
    ],
)
def test_mistakes_are_refused_before_any_fit(options, message):
    with pytest.raises(pyfh.InputError, match=message):
        run(**options)


def test_a_shapefile_whose_names_changed_is_fitted_again(tmp_path):
    from tests.io.test_shapes import write
    from tests.sae.panels import NAMES, TABLE

    def fitted():
        given = {"se": "se", "area": "area", "method": "reml", "folder": tmp_path / "run"}
        effects = [pyfh.SAR(tmp_path / "map.shp")]
        return pyfh.fit_many("y ~ x", TABLE, "n", effects=effects, **given).status.resumed.all()

    squares = [(k % 5, k // 5, k % 5 + 1, k // 5 + 1) for k in range(25)]
    write(tmp_path / "map.shp", dict(zip(NAMES, squares, strict=True)))
    assert [fitted(), fitted()] == [False, True]
    write(tmp_path / "other.shp", dict(zip([*NAMES[1:], NAMES[0]], squares, strict=True)))
    (tmp_path / "other.dbf").replace(tmp_path / "map.dbf")
    assert not fitted()
