"""Read a map, name its shapes as the areas are named, and find the shapes that touch."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pyfh.errors import InputError, TooLargeError, listing, warn
from pyfh.io.arrow import FEATHER, PARQUET
from pyfh.io.codes import code_text, match_codes
from pyfh.io.columns import plain
from pyfh.io.documents import read_json
from pyfh.io.sources import Source, is_source, on_disk


class Geographic(Protocol):
    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


MapSource = Source | Mapping[str, Any] | Geographic

MOST_MB = 500
_THROUGH_GDAL = (".shp", ".gpkg", ".zip")
_OWN_ID = "id"
# What GIS programs call the row numbers that they add.
_ROW_NUMBER = re.compile(r"(?i)(objectid|oid|fid|gid|ogc_fid|cartodb_id|poly_id|index)(_?\d*)")
# The properties that say which place a feature is, or where it lies.
_PLACE = re.compile(
    r"(?i).*(geo_?id|fips|code|fp|nuts_id|iso).*|(gid|name)_\d|(state|province|region|country).*"
)


@dataclass(frozen=True)
class Shapes:
    """Polygons. Ring r is ``points[rings[r]:rings[r + 1]]``, and is closed.

    Polygon p has the rings from ``polygons[p]`` up to ``polygons[p + 1]``: its outline, then its
    holes. ``owners[p]`` is the position of its name in ``names``, or −1 if it has none.
    """

    names: list[str]
    owners: np.ndarray
    points: np.ndarray
    rings: np.ndarray
    polygons: np.ndarray
    #: The property that gave the names.
    key: str = ""

    def boxes(self) -> np.ndarray:
        """For each polygon: its least x and y, then its greatest."""
        starts = self.rings[self.polygons[:-1]]
        return np.hstack([end.reduceat(self.points, starts) for end in (np.minimum, np.maximum)])

    def touching(self) -> list[tuple[str, str]]:
        """Each pair of names whose shapes share a point, or would but for rounding, once."""
        return [(self.names[a], self.names[b]) for a, b in self._contiguity[0].tolist()]

    @property
    def gap(self) -> float:
        """The widest gap that `touching` puts down to shapes that were simplified one by one."""
        return self._contiguity[1]

    @cached_property
    def _contiguity(self) -> tuple[np.ndarray, float]:
        shapely = _library("shapely", "Finding neighbours on a map")
        from pyfh.io.neighbours.contiguity import touching_pairs

        polygons = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, self.points, (self.rings, self.polygons)
        )
        # A map joined to a panel repeats each shape for every year.
        repeated = pd.MultiIndex.from_arrays([self.owners, shapely.to_wkb(polygons)]).duplicated()
        kept = (self.owners >= 0) & ~repeated
        return touching_pairs(polygons[kept], self.owners[kept], _rounding_step(self.points))


class _Layer(NamedTuple):
    """Features: their properties, and GeoJSON geometries or an array of well-known binary."""

    name: str
    properties: dict[str, list[Any]]
    geometries: list[Any] | np.ndarray
    crs: Any


def read_shapes(source: MapSource, key: str | None = None, *, wanted: Iterable[object]) -> Shapes:
    """The polygons of GeoJSON, TopoJSON, a shapefile, a GeoPackage, GeoParquet or a GeoDataFrame.

    ``key`` is the property that names them; by default, the one that matches most of the
    ``wanted`` areas. A shape that matches an area is named ``str(area)``, whatever its spelling.
    Shapes that match none are kept.
    """
    return _read(source, key, wanted)[0]


def joined(table: pd.DataFrame, source: MapSource, key: str | None) -> Any:
    """A GeoDataFrame of the table's rows, each with its area's shape and the map's properties."""
    geopandas, shapely = (_library(x, "A GeoDataFrame") for x in ("geopandas", "shapely"))
    areas = table.index.get_level_values(0)
    _, layer, labels = _read(source, key, areas)
    shapes = layer.geometries
    if isinstance(shapes, np.ndarray):
        shapes = shapely.from_wkb(shapes, on_invalid="fix")
    else:
        shapes = [shape and shapely.geometry.shape(shape) for shape in shapes]
    features = pd.DataFrame(layer.properties).dropna(axis=1, how="all")
    features = features.drop(columns=[*table, *table.index.names, "geometry"], errors="ignore")
    features = features.assign(geometry=shapes).set_axis(labels).dropna(subset="geometry")
    once, names = features[~features.index.duplicated()], pd.Index(list(map(str, areas)))
    for name in features.index[features.index.duplicated()].intersection(names):  # Islands.
        parts = features["geometry"][name].to_numpy()
        once.loc[name, "geometry"] = shapely.union_all(shapely.make_valid(parts))
    if len(absent := names.difference(once.index, sort=False)):
        warn(f"The map has no shape for {listing(absent)}, whose geometry is left empty.")
    both = pd.concat([table, once.reindex(names).set_axis(table.index)], axis=1)
    return geopandas.GeoDataFrame(both, geometry="geometry", crs=layer.crs)


def _read(
    source: MapSource, key: str | None, wanted: Iterable[object]
) -> tuple[Shapes, _Layer, list[str | None]]:
    """With the layer that the shapes are from, and the name of each of its features."""
    areas = list(dict.fromkeys(wanted))
    layer, key, labels = _match(_layers(source), areas, key, getattr(wanted, "name", None))
    geometries = layer.geometries
    unpack = _from_binary if isinstance(geometries, np.ndarray) else _from_geojson
    features, points, rings, polygons = unpack(geometries)
    if not np.isfinite(points).all():
        raise InputError("The map has a malformed geometry: a coordinate is not a number.")
    owners, names = pd.factorize(np.array(labels, object)[features])
    if not len(names):
        raise InputError("The map has no Polygon or MultiPolygon for the areas.")
    shapes = Shapes(names.tolist(), owners, points, rings, polygons, key)
    _refuse_namesakes(shapes, features, layer, set(map(str, areas)))
    return shapes, layer, labels


def _library(name: str, job: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f"{job} needs {name}: install pyfh with its extra 'maps'.") from error


def _layers(source: MapSource) -> list[_Layer]:
    content: Any = getattr(source, "__geo_interface__", source)
    if is_source(content):
        with on_disk(content) as path:
            if path.suffix.lower() in _THROUGH_GDAL:
                return _gdal_layers(path)
            if path.suffix.lower() in (*PARQUET, *FEATHER):
                return _arrow_layers(path)
            kind = "GeoJSON, GeoParquet, a shapefile (.shp or .zip) or a GeoPackage (.gpkg)"
            content = read_json(path, kind, MOST_MB, "simplify its shapes")
            if isinstance(content, Mapping) and content.get("type") == "Topology":
                return _gdal_layers(path)
    features = content.get("features") if isinstance(content, Mapping) else None
    if not isinstance(features, list | tuple) or not all(
        isinstance(feature, Mapping) and isinstance(feature.get("properties") or {}, Mapping)
        for feature in features
    ):
        raise InputError(
            "The map must be a GeoJSON FeatureCollection, with a feature for each area."
        )
    given = [feature.get("properties") or {} for feature in features]
    names = dict.fromkeys(name for row in given for name in row)
    own = f"feature.{_OWN_ID}" if _OWN_ID in names else _OWN_ID
    properties = {own: [feature.get("id") for feature in features]}
    properties |= {str(name): [row.get(name) for row in given] for name in names}
    geometries = [feature.get("geometry") for feature in features]
    if any(isinstance(geometry, bytes) for geometry in geometries):  # As from R's sf.
        return [_Layer("", properties, np.array(geometries, object), getattr(source, "crs", None))]
    # GeoJSON is in degrees, unless it is of the older kind that names its system.
    crs = (content.get("crs") or {}).get("properties", {}).get("name", "EPSG:4326")
    return [_Layer("", properties, geometries, getattr(source, "crs", crs))]


def _arrow_layers(path: Path) -> list[_Layer]:
    geopandas, [place] = _library("geopandas", f"Reading {path.name}"), _datasets(path)
    read = geopandas.read_parquet if path.suffix.lower() in PARQUET else geopandas.read_feather
    try:
        table = read(place)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a map. ({error})") from error
    table = table.reset_index(drop=table.index.names == [None], allow_duplicates=True)
    properties = table.select_dtypes(exclude="geometry").astype(object)
    columns = properties.where(properties.notna(), None).to_dict("list")
    return [_Layer("", columns, table.geometry.force_2d().to_wkb().to_numpy(), table.crs)]


def _datasets(path: Path) -> list[str]:
    """What to ask GDAL for: the file, or each map in a zip."""
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    places, size = [str(path.absolute())], path.stat().st_size
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            places = [
                f"/vsizip/{path.absolute().as_posix()}/{name}"
                for name in archive.namelist()
                if name.lower().endswith((".shp", ".gpkg")) and not name.startswith("__MACOSX")
            ]
    if size > MOST_MB * 10**6:
        raise TooLargeError(f"{path} holds over {MOST_MB} MB: simplify its shapes.")
    if not places:
        raise InputError(f"{path} holds no shapefile or GeoPackage.")
    return places


def _gdal_layers(path: Path) -> list[_Layer]:
    pyogrio = _library("pyogrio", f"Reading {path.name}")
    unreadable = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, zipfile.BadZipFile
    layers = []
    try:
        for place in _datasets(path):
            for name in [name for name, kind in pyogrio.list_layers(place) if kind is not None]:
                about, _, shapes, fields = pyogrio.raw.read(place, layer=name, force_2d=True)
                columns = zip(about["fields"], (field.tolist() for field in fields), strict=True)
                layers.append(_Layer(name, dict(columns), shapes, about["crs"]))
    except (*unreadable, OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as a map. It may be damaged, and a shapefile needs its .shx, .dbf "
            f"and .cpg beside it. ({error})"
        ) from error
    return layers


def _match(
    layers: list[_Layer], areas: list[object], key: str | None, column: object
) -> tuple[_Layer, str, list[str | None]]:
    """The layer that holds the areas, the property that names them, and each feature's name."""
    spelt = [code_text(area) for area in areas]
    if (twice := pd.Index(spelt).duplicated()).any():
        raise InputError(f"Two areas read as {listing(pd.Index(spelt)[twice])}: rename one.")
    offered = {
        f"{layer.name}.{name}" if len(layers) > 1 else name: (layer, name)
        for layer in layers
        for name, values in layer.properties.items()
        if any(value is not None for value in values)
    }
    tried = [full for full in offered if key in (None, full, full.split(".", 1)[-1])]
    if key is not None and not tried:
        raise InputError(
            f"The map's features have no property {key!r}; they have {listing(offered, 20)}."
        )
    texts = {x: [*map(code_text, offered[x][0].properties[offered[x][1]])] for x in tried}
    matched = {full: match_codes(texts[full], spelt) for full in tried}
    counts = {full: len(set(found) - {-1}) for full, found in matched.items()}
    if not any(counts.values()):
        first = listing(f"{full}={column[0]!r}" for full, column in texts.items())
        raise InputError(
            f"The map has no feature named like the areas ({listing(map(repr, spelt), 3)}); the "
            f"first has {first or 'no properties'}. Spell the names alike in both."
        )
    best = max(tried, key=lambda full: (counts[full], not _counts_rows(texts[full])))
    (layer, name), found = offered[best], matched[best]
    # Row numbers match small codes by chance, and match them all even if a true code is misspelt.
    chance = key is None and _counts_rows(texts[best]) and plain(name) != plain(column)
    rivals = [
        full
        for full in tried
        if counts[full] >= counts[best] / (2 if chance else 1)
        and (offered[full][0] is not layer or (matched[full] != found)[matched[full] >= 0].any())
    ]
    if rivals:
        raise InputError(
            f"The map's properties {listing([best, *rivals])} all match the areas: choose one with "
            "key=."
        )
    one_to_one = counts[best] == len(areas) == len(found)
    if chance and (_ROW_NUMBER.fullmatch(name) or (name.endswith(_OWN_ID) and not one_to_one)):
        raise InputError(
            f"Only the map's {best!r} matches the areas, and it just numbers the features. If the "
            f"areas are those numbers, give key={best!r}; the map also has {listing(offered, 20)}."
        )
    unnamed = column == "area" != plain(name) and _counts_rows(spelt)
    if key is None and unnamed and not _counts_rows(texts[best]):
        raise InputError(
            f"The areas are just the table's row numbers, which the map's {best!r} may match by "
            f"chance. Give the model area=, or if the match is right give key={best!r}."
        )
    match_codes(texts[best], spelt, f"the map's {best!r}")
    named = zip(found, texts[best], strict=True)
    return layer, best, [str(areas[place]) if place >= 0 else text for place, text in named]


def _counts_rows(texts: list[str | None]) -> bool:
    return any(all(x == str(i) for i, x in enumerate(texts, start)) for start in (0, 1))


def _from_geojson(geometries: Any) -> tuple[np.ndarray, ...]:
    """Each polygon's feature, and the ``points``, ``rings`` and ``polygons`` of `Shapes`."""
    try:
        found = [(i, rings) for i, shape in enumerate(geometries) for rings in _polygons(shape)]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The map has a malformed geometry ({error}).") from error
    every = [ring for _, rings in found for ring in rings]
    return (
        np.array([feature for feature, _ in found], int),
        np.concatenate([np.empty((0, 2)), *every]),
        np.cumsum([0, *map(len, every)]),
        np.cumsum([0, *(len(rings) for _, rings in found)]),
    )


def _polygons(geometry: Mapping[str, Any] | None) -> Iterator[list[np.ndarray]]:
    if geometry is None:
        return
    if geometry["type"] == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(part)
    elif geometry["type"] in ("Polygon", "MultiPolygon"):
        coordinates = geometry["coordinates"]
        for polygon in [coordinates] if geometry["type"] == "Polygon" else coordinates:
            if rings := [_ring(points) for points in polygon if len(points)]:
                yield rings


def _ring(points: Any) -> np.ndarray:
    """Closed, and of at least four points even if simplifying has collapsed it."""
    ring = np.array(points, float)[:, [0, 1]]
    lacking = max(4 - len(ring), int((ring[0] != ring[-1]).any()))
    return np.vstack([ring, *[ring[0]] * lacking]) if lacking else ring


def _from_binary(geometries: Any) -> tuple[np.ndarray, ...]:
    """As `_from_geojson`."""
    shapely = _library("shapely", "Reading this map")
    parts = shapely.from_wkb(geometries, on_invalid="fix")
    features = np.arange(len(parts))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        features = features[index]
    kept = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    if not kept.any():
        return _from_geojson([])
    _, points, (rings, polygons) = shapely.to_ragged_array(parts[kept])
    return features[kept], points, rings, polygons


def _refuse_namesakes(shapes: Shapes, features: np.ndarray, layer: _Layer, areas: set[str]) -> None:
    """A national map matched by name would give Adams County, Illinois every other Adams."""
    names = np.array([*shapes.names, None], object)[shapes.owners]
    ours = pd.Index(names).isin(areas)
    vouched = all(name.isdigit() for name in areas)
    for name in filter(_PLACE.fullmatch, layer.properties):
        texts = [code_text(value) for value in layer.properties[name]]
        if _counts_rows(texts):
            continue
        vouched |= len(set(texts)) >= len(shapes.names)
        # An area's islands share its code. If most areas have several codes, they are its parts'.
        codes = pd.Series(np.array(texts, object)[features[ours]]).groupby(names[ours]).nunique()
        if 0 < (codes > 1).sum() < len(codes) / 2:
            raise InputError(
                f"The map has several features named {listing(codes.index[codes > 1])}, which "
                f"differ in {name!r}. Match on a code, or keep only your own region's features; "
                "if they are one area, dissolve them."
            )
    if areas.issuperset(shapes.names):
        return
    corners = {"west": "min", "south": "min", "east": "max", "north": "max"}
    boxes = pd.DataFrame(shapes.boxes(), columns=list(corners))
    each = boxes.groupby([shapes.owners, features]).agg(corners).drop(index=-1, errors="ignore")
    whole = each.groupby(level=0).agg(corners)
    one, all_ = (b["east"] - b["west"] + b["north"] - b["south"] for b in (each, whole))
    # Features that one code holds together are islands, unless many are very far apart.
    sizes = one.groupby(level=0)
    apart = whole.index[all_ > (5 * sizes.max() if vouched else 1.01 * sizes.sum())]
    scattered = [shapes.names[i] for i in apart if shapes.names[i] in areas]
    if len(scattered) >= (max(3, len(areas) / 10) if vouched else 1):
        raise InputError(
            f"The map has features far apart that share a name: {listing(scattered)}. Match on "
            "a code, or keep only your own region's features."
        )


def _rounding_step(points: np.ndarray) -> float:
    """The last decimal place that the coordinates use."""
    some = points[:: 1 + len(points) // 10_000]
    return next((10.0**-d for d in range(10) if (np.round(some, d) == some).all()), 0.0)
