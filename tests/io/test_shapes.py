import json
import sys
import zipfile
from itertools import combinations

import numpy as np
import pyogrio.raw
import pytest
import shapely

from pyfh import InputError
from pyfh.errors import TooLargeError
from pyfh.io.shapes import read_shapes

TOWNS = {"Łódź": (0, 0, 1, 1), "B": (1, 0, 2, 1), "C": (2, 1, 3, 2), "Isle": (5, 5, 6, 6)}
PAIRS = [("Łódź", "B"), ("B", "C")]


def touching(source, key=None, *, wanted):
    return read_shapes(source, key, wanted=wanted).touching()


def collection(named):
    features = [
        {"properties": {"name": name}, "geometry": shapely.geometry.mapping(shape)}
        for name, shape in named
    ]
    return {"type": "FeatureCollection", "features": features}


def boxes(named):
    return collection((name, shapely.box(*box)) for name, box in named)


def write(path, towns=TOWNS, **options):
    shapes = shapely.to_wkb([shapely.box(*box) for box in towns.values()])
    names = [np.array(list(towns), object)]
    options |= {"geometry_type": "Polygon", "crs": "EPSG:4326", "encoding": "UTF-8"}
    pyogrio.raw.write(path, shapes, names, ["name"], **options)
    return path


@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".geojson", ".zip"])
def test_every_format_gives_the_same_neighbours(tmp_path, suffix):
    path = write(tmp_path / f"towns{suffix.replace('.zip', '.shp')}")
    if suffix == ".zip":
        parts, path = list(tmp_path.iterdir()), tmp_path / "towns.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts:
                archive.write(part, f"2024/{part.name}")
    assert touching(path, wanted=TOWNS) == PAIRS
    assert read_shapes(path, wanted=["B"]).names == list(TOWNS)


def test_topojson_and_objects_with_a_geo_interface_are_read(tmp_path):
    class Frame:
        __geo_interface__ = boxes(TOWNS.items())

    assert touching(Frame(), wanted=TOWNS) == PAIRS
    arcs = [[[1, 0], [1, 1]], [[1, 1], [0, 0], [1, 0]], [[1, 0], [2, 1], [1, 1]]]
    shapes = [
        {"type": "Polygon", "id": name, "arcs": [ring]}
        for name, ring in {"A": [0, 1], "B": [2, -1]}.items()
    ]
    objects = {"towns": {"type": "GeometryCollection", "geometries": shapes}}
    path = tmp_path / "towns.json"
    path.write_text(json.dumps({"type": "Topology", "objects": objects, "arcs": arcs}))
    assert touching(path, wanted="AB") == [("A", "B")]


def test_the_layer_is_the_one_that_holds_the_areas(tmp_path):
    path = write(tmp_path / "all.gpkg", {"Nation": (0, 0, 6, 6)}, layer="nation")
    write(path, layer="towns")
    assert touching(path, wanted=TOWNS) == touching(path, "name", wanted=TOWNS) == PAIRS
    write(path, layer="old")
    with pytest.raises(InputError, match=r"towns\.name and old\.name all match"):
        touching(path, wanted=TOWNS)
    assert touching(path, "old.name", wanted=TOWNS) == PAIRS


@pytest.mark.parametrize("decimals", [3, 5, 15])
@pytest.mark.parametrize("seed", range(3))
def test_a_turned_and_rounded_brick_wall_keeps_its_neighbours(seed, decimals):
    # Corners meet the middle of edges, so rounding opens slivers and no vertex is shared.
    rng = np.random.default_rng(seed)
    bricks = [
        shapely.box(left, row, right, row + 1)
        for row in range(5)
        for left, right in np.lib.stride_tricks.sliding_window_view(
            np.sort(rng.choice(20, 7, replace=False)) / 2, 2
        )
    ]
    expected = [
        (str(a), str(b)) for a, b in combinations(range(30), 2) if bricks[a].intersects(bricks[b])
    ]
    turn = np.linalg.qr(rng.normal(size=(2, 2))).Q
    turned = shapely.transform(bricks, lambda xy: np.round(xy @ turn / 3 + 40, decimals))
    assert touching(collection(enumerate(turned)), wanted=range(30)) == expected


def test_features_of_one_name_are_one_shape_and_nameless_ones_are_none():
    named = [*TOWNS.items(), ("Isle", (3, 1, 4, 2)), ("B", (1, 0, 2, 1)), (None, (0, 1, 1, 2))]
    assert touching(boxes(named), wanted=TOWNS) == [*PAIRS, ("C", "Isle")]


@pytest.mark.parametrize(
    ("mapped", "areas"),
    [(["01001", "17003"], [1001, 17003]), ([1001.0, 17003], ["01001", "17003"])],
)
def test_codes_stored_as_numbers_match_codes_with_leading_zeros(mapped, areas):
    shapes = boxes(zip(mapped, TOWNS.values(), strict=False))
    assert touching(shapes, wanted=areas) == [tuple(map(str, areas))]


def test_a_features_own_id_is_not_hidden_by_a_property_called_id():
    shapes = boxes(TOWNS.items())
    for number, feature in enumerate(shapes["features"]):
        feature |= {"id": feature["properties"]["name"], "properties": {"id": number}}
    assert touching(shapes, wanted=TOWNS) == touching(shapes, "id", wanted=TOWNS) == PAIRS


def test_namesakes_in_other_regions_are_not_merged():
    named = [(name, (x + i, 0, x + i + 1, 1)) for x in (0, 50) for i, name in enumerate("ABCD")]
    with pytest.raises(InputError, match="far apart that share a name: A, B and C"):
        read_shapes(boxes(named), wanted="ABC")


def test_a_heap_of_shapes_is_refused(monkeypatch):
    monkeypatch.setattr("pyfh.io.neighbours.contiguity._MOST_OVERLAPS_EACH", 1)
    with pytest.raises(TooLargeError, match="on top of each other"):
        touching(boxes((i, (0, 0, 1, 1)) for i in range(100)), wanted=[0])


def test_only_geojson_is_read_without_the_extra(tmp_path, monkeypatch):
    path, shapes = write(tmp_path / "towns.shp"), boxes(TOWNS.items())
    for name in ("shapely", "pyogrio"):
        monkeypatch.setitem(sys.modules, name, None)
    assert read_shapes(shapes, wanted=TOWNS).names == list(TOWNS)
    with pytest.raises(InputError, match="extra 'maps'"):
        read_shapes(path, wanted=TOWNS)


@pytest.mark.parametrize(
    ("lost", "message"), [(".shx", "beside it"), (".dbf", "no properties"), (".shp", "no such")]
)
def test_a_shapefile_without_its_companions_says_so(tmp_path, lost, message):
    path = write(tmp_path / "towns.shp")
    path.with_suffix(lost).unlink()
    with pytest.raises(InputError, match=message):
        read_shapes(path, wanted=TOWNS)


@pytest.mark.parametrize("suffix", [".shp", ".gpkg", ".zip"])
def test_a_damaged_file_is_refused(tmp_path, suffix):
    (path := tmp_path / f"towns{suffix}").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match="may be damaged"):
        read_shapes(path, wanted=TOWNS)


def test_a_zip_is_limited_by_what_it_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr("pyfh.io.shapes.MOST_MB", 1)
    with zipfile.ZipFile(path := tmp_path / "towns.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("towns.shp", bytes(2_000_000))
    with pytest.raises(TooLargeError, match="over 1 MB"):
        read_shapes(path, wanted=TOWNS)


def numbered(codes, **more):
    shapes = boxes((code, (i, 0, i + 1, 1)) for i, code in enumerate(codes))
    for i, feature in enumerate(shapes["features"]):
        feature["properties"] |= {"OBJECTID": i + 1} | {key: more[key][i] for key in more}
    return shapes


def test_a_map_is_not_matched_on_its_row_numbers():
    with pytest.raises(InputError, match="name and OBJECTID all match"):
        read_shapes(numbered(["003", "001", "002"]), wanted=[1, 2, 3])
    with pytest.raises(InputError, match="OBJECTID and name all match"):
        read_shapes(numbered(["003", "001", "OO2"]), wanted=[1, 2, 3])
    with pytest.raises(InputError, match="just numbers the features"):
        read_shapes(numbered("CAB"), wanted=[1, 2, 3])
    assert read_shapes(numbered("CAB"), "OBJECTID", wanted=[1, 2, 3]).names == ["1", "2", "3"]
    assert read_shapes(numbered(["01", "02", "03"]), wanted=[1, 2, 3]).key == "name"


def test_one_namesake_is_refused_but_an_areas_island_is_not():
    with pytest.raises(InputError, match="named A, which differ in 'GEOID'"):
        read_shapes(numbered("ABCDA", GEOID=[11, 12, 13, 14, 21]), wanted="ABCD")
    with pytest.raises(InputError, match="share a name: A"):
        read_shapes(numbered("ABCDAZ"), wanted="ABCD")
    island = numbered("ABCDAZ", GEOID=[11, 12, 13, 14, 11, 21])
    assert ("A", "D") in touching(island, wanted="ABCD")


def test_shapes_simplified_one_by_one_keep_their_neighbours():
    rng = np.random.default_rng(0)
    centres = np.indices((12, 12)).reshape(2, -1).T + rng.uniform(-0.3, 0.3, (144, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centres)))
    cells = shapely.segmentize(shapely.clip_by_rect(cells, -0.5, -0.5, 11.5, 11.5), 0.02)
    cells = shapely.transform(cells, lambda xy: xy + 0.05 * np.sin(9 * xy[:, ::-1]))
    pairs = list(combinations(range(144), 2))
    true = {(str(a), str(b)) for a, b in pairs if cells[a].intersects(cells[b])}
    rough = shapely.simplify(cells, 0.08)
    lost = len(true) - sum(rough[a].intersects(rough[b]) for a, b in pairs)
    found = set(touching(collection(enumerate(rough)), wanted=range(144)))
    # Shapes that all but meet at a corner are gained.
    assert true <= found and len(found - true) < lost / 2


def test_neighbours_across_the_antimeridian():
    split = {"W": (170, 0, 180, 5), "E": (-180, 0, -170, 5), "Far": (0, 0, 5, 5)}
    assert touching(boxes(split.items()), wanted=split) == [("W", "E")]
    astride = split | {"W": (170, 0, 175, 5), "E": (-175, 0, -170, 5), "On": (175, 0, -175, 5)}
    assert touching(boxes(astride.items()), wanted=astride) == [("W", "On"), ("E", "On")]
