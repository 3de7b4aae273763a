import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from pyfh import InputError, PyfhWarning
from pyfh.io.shapes import read_shapes
from pyfh.plots import maps
from pyfh.plots.layout import lay_out
from tests.plots.common import grid, square, squares

VALUES = pd.Series([1.0, 3.0], ["01", "02"], name="$a^$")
MAINLAND = {f"{x} {y}": (x, y) for x in range(-110, -80) for y in range(30, 45)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def choropleth(values, source, key=None, **columns):
    table = values.to_frame(name := values.name or "value").assign(**columns)
    return maps.choropleth({"": table}, name, source, key)


def collection(**polygons):
    return {
        "type": "FeatureCollection",
        "features": [
            {
                "properties": {"state": "01", "code": name[1:]},
                "geometry": {"type": "Polygon", "coordinates": rings},
            }
            for name, rings in polygons.items()
        ],
    }


def colour_at(figure, x, y):
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())
    column, row = figure.axes[0].transData.transform((x, y))
    return pixels[len(pixels) - int(row), int(column), :3] / 255


def laid_out(places, wanted=None):
    shapes = read_shapes(squares(places), wanted=wanted or places)
    layout = lay_out(shapes, np.isin(shapes.names, list(wanted or places))[shapes.owners])
    return layout, dict(zip(places, layout.points.reshape(-1, 5, 2), strict=True))


def test_each_shape_takes_its_areas_colour_and_holes_stay_empty(tmp_path):
    # In metres, so that the map is drawn as it is.
    shapes = collection(
        _02=[square(0, 500), square(1, 501, 1)], _09=[square(3, 500)], _01=[square(6, 500)]
    )
    path = tmp_path / "map.geojson"
    path.write_text(json.dumps(shapes), encoding="utf-8-sig")
    figure = choropleth(VALUES, path)
    low, high = maps.quantile_classes(VALUES.to_numpy()).colours
    for x, colour in [(0.5, high), (1.5, [1] * 3), (4, [0xCF / 255] * 3), (7, low)]:
        np.testing.assert_allclose(colour_at(figure, x, 501.5), colour[:3], atol=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_one_extreme_value_leaves_the_others_their_colours(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, rng.uniform(0.01, 3), 700) * 10.0 ** rng.integers(-6, 9)
    values[0] *= 1e6
    edges = maps.quantile_classes(values).edges
    counts = np.bincount(np.searchsorted(edges[1:-1], values))
    assert len(counts) == 7 and 30 < counts.min() < counts.max() < 170
    assert len(set(maps._edge_texts(edges))) == 8


@pytest.mark.parametrize(
    ("values", "classes"), [([4], 1), ([0, 1, 1], 2), ([0] * 99 + list(range(20)), 7)]
)
def test_tied_values_still_get_classes(values, classes):
    found = maps.quantile_classes(np.array(values, float))
    assert len(set(np.searchsorted(found.edges[1:-1], values))) == len(found.colours) == classes


def test_only_a_cv_above_the_limit_is_red():
    values = np.array([12, 30, 30.01, 500])
    edges, colours = maps.cv_classes(values, 30)
    red, _, blue, _ = colours[np.searchsorted(edges[1:-1], values)].T
    assert (red > blue).tolist() == [False, False, True, True]
    red, _, blue, _ = maps.cv_classes(np.linspace(2, 4, 50), 30).colours.T
    assert (red < blue).sum() == 7


@pytest.mark.parametrize("world", [False, True])
def test_the_projection_keeps_areas(world):
    longitudes = range(-180, 180, 30) if world else [0]
    places = {f"{x} {y}": (x, y) for x in longitudes for y in range(20, 70)}
    _, drawn = laid_out(places)
    x, y = np.array(list(drawn.values())).T
    areas = (x[:-1] * y[1:] - x[1:] * y[:-1]).sum(axis=0) / 2
    south = np.radians([corner[1] for corner in places.values()])
    on_sphere = np.radians(1) * (np.sin(south + np.radians(1)) - np.sin(south))
    np.testing.assert_allclose(areas, on_sphere, rtol=1e-3)


def test_a_map_across_the_date_line_is_kept_together():
    layout, drawn = laid_out({"west": (179, 0), "east": (-180, 0)})
    np.testing.assert_allclose(drawn["west"][1], drawn["east"][0], atol=1e-12)
    np.testing.assert_allclose(np.ptp(layout.frame, axis=0), np.radians([2, 1]), rtol=1e-3)


def test_outlying_parts_go_to_insets_that_cover_nothing():
    far = {"Attu": (179, 60), "Adak": (-180, 60), "Maui": (-156, 20), "Guam": (144, 13)}
    places = MAINLAND | far | {"Key": (-81, 28)}
    layout, drawn = laid_out(places, [name for name in places if name != "Guam"])
    names = np.array(list(places))
    assert [names[i.members].tolist() for i in layout.insets] == [["Attu", "Adak"], ["Maui"]]
    assert names[~layout.shown].tolist() == ["Guam"]
    for inset in layout.insets:
        low, high = inset.frame
        inside = [((low <= drawn[name]) & (drawn[name] <= high)).all(axis=1) for name in places]
        assert np.all(inside, axis=1)[inset.members].all()
        assert not np.any(inside, axis=1)[layout.shown & ~inset.members].any()
    mainland = np.ptp(np.vstack([drawn[name] for name in MAINLAND]), axis=0)
    assert mainland.prod() > 0.7 * np.ptp(layout.frame, axis=0).prod()


def test_one_region_of_a_national_map_fills_the_panel():
    layout, drawn = laid_out(MAINLAND, ["-100 35", "-99 35"])
    corners = np.vstack([drawn["-100 35"], drawn["-99 35"]])
    np.testing.assert_allclose(layout.frame, [corners.min(axis=0), corners.max(axis=0)])


def test_groups_name_the_insets_and_have_borders():
    places = MAINLAND | {"Maui": (-156, 20), "Oahu": (-157, 20)}
    groups = ["Hawaii" if x < -150 else "west" if x < -100 else "east" for x, _ in places.values()]
    axes = choropleth(pd.Series(1.0, list(places)), squares(places), group=groups).axes[0]
    assert [text.get_text().split()[0] for text in axes.texts] == ["Hawaii"]
    assert len(axes.collections[-1].get_segments()) == 15


def test_names_match_however_their_accents_and_spaces_are_encoded():
    shapes = grid(["Don\u0303a\xa0Ana ", "Luna"])
    assert read_shapes(shapes, wanted=["Doña Ana"]).names == ["Doña Ana", "Luna"]


def test_an_area_without_a_shape_is_named():
    with pytest.warns(PyfhWarning, match="leaves out Brook"):
        choropleth(VALUES, collection(_01=[square(0)]), key="code", label=["Ashby", "Brook"])


def test_two_properties_that_match_differently_are_not_guessed_between():
    shapes = collection(_01=[square(0)], _02=[square(4)])
    shapes["features"][0]["id"], shapes["features"][1]["id"] = "02", "01"
    with pytest.raises(InputError, match="id and code all match"):
        choropleth(VALUES, shapes)


@pytest.mark.parametrize(
    ("geojson", "key", "message"),
    [
        (collection(_7=[square(0)]), "code", "no feature named like"),
        (collection(_01=[square(0)]), "fips", "no property 'fips'; they have state and code"),
        (collection(_01=[[1, 2]]), None, "malformed"),
        (collection(_01=[]), None, "no Polygon"),
        ({"type": "Topology"}, None, "FeatureCollection"),
        (collection(), None, "no feature"),
        ("absent.geojson", None, "Cannot read"),
        (__file__, None, "not GeoJSON"),
    ],
)
def test_a_map_that_cannot_be_drawn_says_why(geojson, key, message):
    with pytest.raises(InputError, match=message):
        choropleth(VALUES, geojson, key)
