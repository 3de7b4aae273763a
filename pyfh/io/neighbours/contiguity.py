"""Which polygons touch, as a person who looks at the map would say."""

from typing import Any

import numpy as np

from pyfh.errors import TooLargeError

# Real maps have under ten.
_MOST_OVERLAPS_EACH = 200
# Of the pairs that meet, shapes simplified one by one overlap in 14 to 70%, and clean maps in 2%.
_ROUGH = 0.1
# This multiple of the slivers' ninth decile loses about 1% of the neighbours of coarse maps.
_GAP_PER_SLIVER = 1.25


def touching_pairs(polygons: Any, owners: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    """Each pair of ``owners`` whose polygons touch, and the widest gap put down to simplifying.

    ``step`` is what the coordinates are rounded to.
    """
    import shapely

    size = np.sqrt(np.bincount(owners, shapely.area(polygons := _unwrapped(polygons))))
    gap = _GAP_PER_SLIVER * _sliver_width(polygons, owners)
    polygons, owners = _across_the_antimeridian(polygons, owners)
    # Rounding moves a corner off its neighbour's edge by up to √2 steps.
    reach = np.clip(1.5 * step, 1e-4 * size, 0.02 * size)
    reach = np.maximum(reach, np.minimum(gap, size / 2))[owners]
    near = shapely.box(*(shapely.bounds(polygons) + reach[:, None] * [-1, -1, 1, 1]).T)
    tree, found, tried = shapely.STRtree(polygons), [], 0
    for start in range(0, len(polygons), 256):
        a, b = tree.query(near[start : start + 256])
        tried += len(a)
        if tried > _MOST_OVERLAPS_EACH * (start + 5000):
            raise TooLargeError("The map's shapes lie on top of each other: keep one layer.")
        a += start
        a, b = np.compress(owners[a] < owners[b], [a, b], axis=1)
        shapely.prepare(polygons[a])
        close = shapely.dwithin(polygons[a], polygons[b], np.minimum(reach[a], reach[b]))
        shapely.destroy_prepared(polygons[a])
        if gap:
            close[close] = ~_kept_apart(polygons[a[close]], polygons[b[close]], tree, gap)
        found.append(np.column_stack([owners[a[close]], owners[b[close]]]))
    return np.unique(np.concatenate(found), axis=0), gap


def _kept_apart(first: Any, second: Any, tree: Any, gap: float) -> np.ndarray:
    """Whether what lies between each pair is a third shape, and not an empty gap.

    That halves the false pairs. Over a short way, the third shape may itself have strayed.
    """
    import shapely

    ways = shapely.shortest_line(first, second)
    covered = np.isin(np.arange(len(ways)), tree.query(shapely.centroid(ways), "intersects")[0])
    return covered & (shapely.length(ways) > 0.4 * gap)


def _sliver_width(polygons: Any, owners: np.ndarray) -> float:
    """Simplifying shapes one by one leaves gaps between them about as wide as their overlaps."""
    import shapely

    some = np.arange(0, len(polygons), 1 + len(polygons) // 100)
    a, b = shapely.STRtree(polygons).query(polygons[some], "intersects")
    pairs = np.compress(owners[some[a]] != owners[b], [some[a], b], axis=1)
    first, second = shapely.make_valid(polygons[pairs[:, :: 1 + len(a) // 1000]])
    overlaps = shapely.intersection(first, second)
    area, smaller = shapely.area(overlaps), np.minimum(shapely.area(first), shapely.area(second))
    # A city inside its county is no sliver.
    slivers = (area > 1e-6 * smaller) & (area < smaller / 4)
    if slivers.sum() <= max(4, _ROUGH * len(slivers)):
        return 0.0
    # A thin triangle's height is four times its area over its perimeter.
    return float(np.quantile(4 * area[slivers] / shapely.length(overlaps[slivers]), 0.9))


def _in_degrees(polygons: Any) -> bool:
    """Whether the coordinates are longitudes, east or from 0 to 360, that go all the way round."""
    import shapely

    west, south, east, north = shapely.total_bounds(polygons)
    return bool(west > -181 and 300 < east - west < 400 and max(-south, north) < 91)


def _unwrapped(polygons: Any) -> Any:
    """With a polygon that steps from 179° to -179° going on to 181°, and not round the world."""
    import shapely

    if not _in_degrees(polygons):
        return polygons
    points, which = shapely.get_coordinates(polygons, return_index=True)
    jumps = np.abs(np.diff(points[:, 0]))
    # A step of the full 360° runs along the edge of the map, as Antarctica's does.
    crossing = which[1:][(jumps > 270) & (jumps < 359.999) & (np.diff(which) == 0)]
    points[np.isin(which, crossing) & (points[:, 0] < points[:, 0].min() + 180), 0] += 360
    return shapely.set_coordinates(polygons.copy(), points)


def _across_the_antimeridian(polygons: Any, owners: np.ndarray) -> tuple[Any, np.ndarray]:
    """With a copy, beyond the map's eastern edge, of each polygon on its western one."""
    import shapely

    if not _in_degrees(polygons):
        return polygons, owners
    boxes = shapely.bounds(polygons)
    western = boxes[:, 0] + 360 < boxes[:, 2].max() + 1
    copies = shapely.transform(polygons[western], lambda points: np.add(points, [360, 0]))
    return np.concatenate([polygons, copies]), np.concatenate([owners, owners[western]])
