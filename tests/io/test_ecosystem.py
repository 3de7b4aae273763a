"""Tables of polars and Arrow, Feather and GeoParquet files, open files, and GeoDataFrames."""

import gzip
import io
import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import pyfh
from tests.plots.common import grid
from tests.sae.panels import NAMES, PAIRS, PANEL, TABLE

pl, geopandas = pytest.importorskip("polars"), pytest.importorskip("geopandas")

DATA = TABLE.assign(y=TABLE.y.mask(TABLE.index == 3), name=[f"Küste {k}" for k in range(25)])
KINDS = {
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
}


def estimates(data, formula="y ~ x + state", **options):
    return (
        pyfh.FayHerriot(formula, data, **{"se": "se", "area": "area"} | options)
        .integrate()
        .estimates()
    )


def shapes():
    squares = geopandas.GeoDataFrame.from_features(grid(NAMES, 5)["features"]).geometry
    return geopandas.GeoDataFrame({"code": NAMES, "acres": range(25)}, geometry=squares, crs=5070)


@pytest.mark.parametrize("other", KINDS.values(), ids=KINDS)
def test_any_table_goes_where_a_data_frame_does(other, tmp_path):
    options = {"area": "area", "se": "se", "method": "reml", "jobs": 1}
    segments, counties = pyfh.datasets.iowa()
    curves = pyfh.datasets.phase_curves()

    def written(table):
        pyfh.write_table(table, tmp_path / "out.csv")
        return pd.read_csv(tmp_path / "out.csv")

    calls = [
        lambda t: estimates(t(DATA), effects=[pyfh.SAR(t(PAIRS))]),
        lambda t: pyfh.fit_many("y ~ x", t(PANEL), "year", **options).estimates(),
        lambda t: (
            pyfh.FayHerriot.from_arrays(
                DATA.y.to_numpy(), t(DATA[["N", "x"]]), se="se", data=t(DATA)
            )
            .eblup()
            .summary()
        ),
        lambda t: pyfh.direct_estimates(
            t(segments.assign(w=2.0)), "corn", area="county", weight="w", areas=t(counties)
        ),
        lambda t: pyfh.phase.fit_objects(t(curves), "HG", noise="gaussian"),
        lambda t: written(t(DATA)),
    ]
    for call in calls:
        assert_frame_equal(call(other), call(pd.DataFrame))


def test_the_types_and_the_series_of_polars():
    pl.Series(["a level of another table"], dtype=pl.Categorical)
    table = pl.from_pandas(DATA.round(4)).with_columns(
        pl.col("state").cast(pl.Categorical),
        pl.col("area").cast(pl.Enum(NAMES)),
        pl.col("x", "se").map_elements(lambda x: Decimal(str(x)), pl.Decimal(10, 4)),
    )
    expected = estimates(DATA.round(4))
    assert_frame_equal(estimates(table), expected)
    assert_frame_equal(estimates(table, se=table["se"].cast(float), area=table["area"]), expected)
    days = PANEL.assign(year=[date(year, 1, 1) for year in PANEL.year])
    for other in KINDS.values():
        found = estimates(other(days), time="year")
        np.testing.assert_allclose(found, estimates(PANEL, time="year"))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.feather", DATA.to_feather),
        ("a.feather", lambda path: pyfh.write_table(DATA, path)),
        ("a.arrow", lambda path: pl.from_pandas(DATA).write_ipc(path, compression="zstd")),
        ("a.feather", lambda path: shapes()[["geometry"]].join(DATA).to_feather(path)),
        ("a.parquet", lambda path: shapes()[["geometry"]].join(DATA).to_parquet(path)),
        (
            "a.geoparquet",
            lambda path: (
                shapes()[["geometry"]].join(DATA).to_parquet(path, geometry_encoding="geoarrow")
            ),
        ),
    ],
)
def test_feather_and_geoparquet_are_tables(name, write, tmp_path):
    write(tmp_path / name)
    assert_frame_equal(pyfh.read_table(tmp_path / name), DATA.astype({"district": str}))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-50])
    with pytest.raises(pyfh.InputError, match="export it again"):
        pyfh.read_table(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".feather"])
def test_an_open_file_reads_as_its_path_does(suffix, tmp_path):
    pyfh.write_table(DATA, path := tmp_path / f"table{suffix}")
    expected = pyfh.read_table(path)
    with path.open("rb") as file:
        assert_frame_equal(pyfh.read_table(file), expected)
        with pytest.raises(pyfh.InputError, match=r"seek\(0\)"):
            pyfh.read_table(file)
    assert_frame_equal(pyfh.read_table(io.BytesIO(path.read_bytes())), expected)


def test_open_text_joins_and_saved_fits(tmp_path):
    text = DATA[["area", "name", "y"]].to_csv(index=False)
    (tmp_path / "latin.csv").write_text(text, "latin-1")
    more = gzip.compress(DATA[["area", "se"]].to_csv(index=False).encode())
    with (tmp_path / "latin.csv").open(encoding="latin-1") as file:
        table = pyfh.read_table(file, area="area", join=io.BytesIO(more), encoding="latin-1")
    assert_frame_equal(table, DATA[["area", "name", "y", "se"]])
    with (
        (tmp_path / "latin.csv").open(encoding="utf-8") as file,
        pytest.raises(pyfh.InputError, match="'rb'"),
    ):
        pyfh.read_table(file)
    fit = pyfh.FayHerriot("y ~ 1", table, se="se").eblup()
    fit.save(tmp_path / "fit.pyfh")
    back = pyfh.load(io.BytesIO((tmp_path / "fit.pyfh").read_bytes()))
    assert_frame_equal(back.estimates(), fit.estimates())


def test_geoparquet_gives_neighbours_and_other_parquet_gives_pairs(tmp_path):
    shapes().set_index("code").to_parquet(tmp_path / "map.parquet")
    PAIRS.to_parquet(tmp_path / "pairs.parquet")
    for name, source in {"map": shapes(), "pairs": PAIRS}.items():
        found = estimates(DATA, effects=[pyfh.SAR(tmp_path / f"{name}.parquet")])
        assert_frame_equal(found, estimates(DATA, effects=[pyfh.SAR(source)]))


@pytest.mark.parametrize("kind", ["frame", "parquet", "gpkg", "geojson", "open"])
def test_estimates_join_their_map(kind, tmp_path):
    source = drawn = shapes()[::-1]
    if kind == "open":
        source = io.StringIO(drawn.to_json())
    elif kind != "frame":
        source = tmp_path / f"map.{kind}"
        drawn.to_parquet(source) if kind == "parquet" else drawn.to_file(source)
    fit = pyfh.FayHerriot("y ~ x", PANEL, se="se", area="area", time="year").integrate()
    found = fit.to_geodataframe(source)
    assert_frame_equal(pd.DataFrame(found.iloc[:, :7]), fit.estimates(), check_column_type=False)
    assert found.crs.to_epsg() == 5070
    assert found.acres.tolist() == [*range(25)] * 4
    assert found.geometry.geom_equals(
        geopandas.GeoSeries([*shapes().geometry] * 4, found.index, crs=found.crs)
    ).all()
    found.to_file(tmp_path / "out.gpkg")
    assert geopandas.read_file(tmp_path / "out.gpkg").year.tolist() == PANEL.year.tolist()


def test_islands_are_joined_and_an_area_with_no_shape_keeps_its_row():
    drawn = shapes().set_crs(4326, allow_override=True).assign(code=[*NAMES[:-1], NAMES[-2]])
    fit = pyfh.FayHerriot("y ~ x", DATA, se="se", area="area").eblup()
    with pytest.warns(pyfh.PyfhWarning, match=f"no shape for {NAMES[-1]}"):
        found = fit.to_geodataframe(json.loads(drawn.to_json()), table=fit.publish())
    assert found.crs.to_epsg() == 4326 and found.publish.all()
    assert [shape and shape.area for shape in found.geometry[-3:]] == [1, 2, None]


def test_row_numbers_are_not_matched_to_a_maps_codes():
    drawn = shapes().assign(number=np.roll(range(1, 26), 1))[["number", "geometry"]]
    fit = pyfh.FayHerriot("y ~ x", DATA.set_axis(range(1, 26)), se="se").eblup()
    features = json.loads(drawn.to_json(drop_id=True))
    with pytest.raises(pyfh.InputError, match="row numbers"):
        fit.to_geodataframe(features)
    assert fit.to_geodataframe(features, "number").number.tolist() == [*range(1, 26)]
