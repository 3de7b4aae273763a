"""Values by area, drawn on the shapes of a GeoJSON file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path as Outline

from pyfh.errors import InputError, listing, warn
from pyfh.io.documents import read_json
from pyfh.plots import literal, panels

GeoJSON = str | os.PathLike[str] | Mapping[str, Any]

MOST_MB = 500


def choropleth(values: pd.Series, geojson: GeoJSON, key: str | None = None) -> Figure:
    """Colour each area's shapes by its value; shapes with no value are grey.

    `values` is indexed by area. `geojson` is a FeatureCollection, as a file or a dict. `key` is
    the property that names each feature's area; by default, the one that matches the most areas.
    """
    figure, (axes,) = panels(1, size=(8.0, 5.5))
    draw_map(axes, values, geojson, key)
    return figure


def draw_map(axes: Axes, values: pd.Series, geojson: GeoJSON, key: str | None) -> None:
    """`choropleth` on the caller's axes."""
    features = _features(geojson)
    areas = pd.Index([_text(area) for area in values.index])
    if areas.has_duplicates:
        raise InputError(f"two areas read as {listing(areas[areas.duplicated()])}: rename one")
    names = _names(features, areas, key)
    try:
        outlines = [list(_rings(feature.get("geometry"))) for feature in features]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the GeoJSON has a malformed geometry ({error})") from error
    drawn = [i for i, rings in enumerate(outlines) if rings]
    if not drawn:
        raise InputError("the GeoJSON has no Polygon or MultiPolygon to colour")
    missing = areas.difference([names[i] for i in drawn], sort=False)
    if len(missing):
        warn(f"the map leaves out {listing(missing)}: the GeoJSON has no polygon for them")

    paths = [
        Outline.make_compound_path(*(Outline(ring, closed=True) for ring in outlines[i]))
        for i in drawn
    ]
    aspect = _project(paths)
    by_area = pd.Series(values.to_numpy(float, na_value=np.nan), areas).replace(np.inf, np.nan)
    shapes = PathCollection(
        paths,
        array=by_area.reindex([names[i] for i in drawn]).to_numpy(),
        norm=scale_for(by_area.dropna().to_numpy()),
        cmap=colormaps["viridis"].with_extremes(bad="0.85"),
        edgecolors="white",
        linewidths=0.5 if len(paths) < 500 else 0.1,
    )
    axes.add_collection(shapes)
    axes.autoscale_view()
    axes.set_aspect(aspect)
    axes.set_axis_off()
    axes.figure.colorbar(shapes, ax=axes, shrink=0.7, label=literal(values.name or ""))


def scale_for(values: np.ndarray) -> str:
    """Totals of very unequal areas would crowd into one end of a linear scale."""
    return "log" if values.size and 0 < 50 * values.min() < values.max() else "linear"


def _features(geojson: GeoJSON) -> list[dict[str, Any]]:
    content: Any = getattr(geojson, "__geo_interface__", geojson)
    if isinstance(content, str | os.PathLike):
        content = read_json(Path(content).expanduser(), "GeoJSON", MOST_MB, "simplify its shapes")
    features = content.get("features") if isinstance(content, Mapping) else None
    if not isinstance(features, list | tuple) or not all(
        isinstance(feature, Mapping) and isinstance(feature.get("properties") or {}, Mapping)
        for feature in features
    ):
        raise InputError(
            "the map must be a GeoJSON FeatureCollection, with a feature for each area"
        )
    return list(features)


def _text(label: object) -> str:
    whole = isinstance(label, float) and label.is_integer()
    return normalize("NFKC", f"{label:.0f}" if whole else str(label)).strip()


def _names(features: list[dict[str, Any]], areas: pd.Index, key: str | None) -> list[str]:
    """Each feature's area."""
    table = pd.DataFrame(
        [{"id": feature.get("id"), **(feature.get("properties") or {})} for feature in features],
        dtype=object,
    ).dropna(axis=1, how="all")
    if key is not None and key not in table:
        raise InputError(f"the features have no property {key!r}; they have {listing(table, 20)}")
    labels = (table if key is None else table[[key]]).map(_text)
    matches = pd.Series({name: areas.isin(column).sum() for name, column in labels.items()})
    if not matches.any():
        first = listing(f"{name}={column.iloc[0]!r}" for name, column in labels.items())
        raise InputError(
            f"no feature is named like the areas ({listing(map(repr, areas), 3)}); the first has "
            f"{first or 'no properties'}. Codes must agree as text, leading zeros included"
        )
    best = labels[matches.index[matches == matches.max()]]
    matched = best.where(best.isin(set(areas)), "")
    if not matched.eq(matched.iloc[:, 0], axis=0).all(axis=None):
        raise InputError(
            f"the properties {listing(best)} all match the areas: choose one with key="
        )
    return best.iloc[:, 0].tolist()


def _rings(geometry: Mapping[str, Any] | None) -> Iterator[np.ndarray]:
    """Closed rings, outlines anticlockwise and holes clockwise, as matplotlib needs to fill."""
    if geometry is None:
        return
    if geometry["type"] == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _rings(part)
    elif geometry["type"] in ("Polygon", "MultiPolygon"):
        coordinates = geometry["coordinates"]
        for polygon in [coordinates] if geometry["type"] == "Polygon" else coordinates:
            for number, points in enumerate(polygon):
                ring = np.array([*points, points[0]], float)[:, :2]
                if not np.isfinite(ring).all():
                    raise ValueError("a coordinate is not a number")
                x, y = (ring - ring[0]).T
                anticlockwise = x[:-1] @ y[1:] > x[1:] @ y[:-1]
                yield ring if anticlockwise == (number == 0) else ring[::-1]


def _project(paths: list[Outline]) -> float:
    """Join up a map that crosses the 180th meridian, in place, and give its aspect ratio."""
    vertices = [np.asarray(path.vertices) for path in paths]
    x, y = np.concatenate(vertices).T
    if np.abs(x).max() > 360 or np.abs(y).max() > 90:
        return 1.0  # not degrees: already projected
    if np.ptp(x % 360) < np.ptp(x) - 90:
        for points in vertices:
            points[:, 0] %= 360
    return float(1 / np.cos(np.radians((y.min() + y.max()) / 2)))
