import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from pyfh import InputError, PyfhWarning
from pyfh.plots.maps import choropleth

VALUES = pd.Series([1.0, 3.0], ["01", "02"], name="$a^$")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def square(x, y=0.0, side=3.0):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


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


def test_each_shape_takes_its_areas_colour_and_holes_stay_empty(tmp_path):
    shapes = collection(_02=[square(0), square(1, 1, 1)], _09=[square(4)], _01=[square(8)])
    path = tmp_path / "map.geojson"
    path.write_text(json.dumps(shapes), encoding="utf-8-sig")
    figure = choropleth(VALUES, path)
    viridis = plt.get_cmap("viridis")
    for x, colour in [(0.5, viridis(1.0)), (1.5, [1] * 3), (5, [0.85] * 3), (9, viridis(0.0))]:
        np.testing.assert_allclose(colour_at(figure, x, 1.5), colour[:3], atol=0.01)


def test_a_map_across_the_date_line_is_kept_together():
    figure = choropleth(VALUES, collection(_01=[square(175)], _02=[square(-179)]))
    assert np.ptp(figure.axes[0].get_xlim()) < 15


def test_names_match_however_their_accents_and_spaces_are_encoded():
    shapes = collection(**{"_Don\u0303a\xa0Ana ": [square(0)]})
    (drawn,) = choropleth(pd.Series([5.0], ["Doña Ana"]), shapes).axes[0].collections
    assert drawn.get_array().tolist() == [5.0]


def test_an_area_without_a_shape_is_named():
    with pytest.warns(PyfhWarning, match="leaves out 02"):
        choropleth(VALUES, collection(_01=[square(0)]), key="code")


def test_two_properties_that_match_differently_are_not_guessed_between():
    shapes = collection(_01=[square(0)], _02=[square(4)])
    shapes["features"][0]["id"], shapes["features"][1]["id"] = "02", "01"
    with pytest.raises(InputError, match="id and code all match"):
        choropleth(VALUES, shapes)


@pytest.mark.parametrize(
    ("geojson", "key", "message"),
    [
        (collection(_1=[square(0)]), "code", "leading zeros"),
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
