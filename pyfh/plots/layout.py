"""Put a map's shapes on the page: project them, and bring outlying parts into insets."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pyfh.io.shapes import Shapes

# These are shares of the main part's longer side.
_GAP = 0.09  # of open water, which sets a part off
_STRETCH = 0.17  # that the frame may grow, to leave a part where it is
_INSET = 0.07, 0.23  # the least and most for an inset's longer side
_CELL = 0.0125  # of the grid on which insets find room
_MOST_INSETS = 8
# Beyond this many degrees from its centre, a map is one of the world.
_WIDE = 60


class Inset(NamedTuple):
    """``members`` marks its polygons, and ``scale`` is relative to the main part's."""

    members: np.ndarray
    frame: np.ndarray
    scale: float


class Layout(NamedTuple):
    """``points`` replace the shapes' own. A frame is a row of least x and y, and one of most."""

    points: np.ndarray
    shown: np.ndarray
    frame: np.ndarray
    insets: list[Inset]


def lay_out(shapes: Shapes, wanted: np.ndarray) -> Layout:
    """Frame the polygons that are ``wanted``, and the rest too unless those are most of the map."""
    starts = shapes.rings[shapes.polygons]
    polygon = np.repeat(np.arange(len(wanted)), np.diff(starts))
    framed = np.ones_like(wanted) if wanted.mean() >= 0.5 else wanted
    degrees = bool((np.abs(shapes.points).max(axis=0) <= [360.001, 90.001]).all())

    def project(members: np.ndarray, points: np.ndarray) -> np.ndarray:
        if not degrees:
            return points.copy()
        return _azimuthal(points, _centre(shapes.points[members[polygon]]))

    if degrees and _is_world(shapes.points[starts[:-1][framed]]):
        points = _equal_earth(_unwrapped(shapes.points, shapes.rings))
        return Layout(points, np.ones_like(wanted), _frame(points[framed[polygon]]), [])

    points = project(framed, shapes.points)
    main, outlying = _parts(shapes.owners, _boxes(points, starts), points, polygon, framed, wanted)
    points = project(main, shapes.points)
    frame, boxes = _frame(points[main[polygon]]), _boxes(points, starts)
    around = ~framed & _overlap(boxes, frame)
    side = np.ptp(frame, axis=0).max()
    drawings, scales, sizes, wests = [], [], [], []
    for members in outlying:
        own = project(members, shapes.points[members[polygon]])
        own -= own.min(axis=0)
        scale = np.clip(own.max(), *np.multiply(_INSET, side)) / (own.max() or 1)
        width, height = scale * own.max(axis=0)
        # The margin is deeper below, where the inset's name goes.
        sizes.append(np.array([max(width + 0.02 * side, 0.11 * side), height + 0.04 * side]))
        drawings.append(scale * own + [(sizes[-1][0] - width) / 2, 0.03 * side])
        scales.append(float(scale))
        wests.append(points[members[polygon], 0].mean() < frame[:, 0].mean())
    # The first round finds how large the page must be, and the second lines the insets up on it.
    for _ in range(2):
        taken = boxes[main]
        for size, west in zip(sizes, wests, strict=True):
            corner = _room(taken, frame, size, _CELL * side, west)
            taken = np.concatenate([taken, [[corner, corner + size]]])
            frame = _frame(np.vstack([frame, taken[-1]]))
    insets = list(map(Inset, outlying, taken[main.sum() :], scales))
    for inset, drawing in zip(insets, drawings, strict=True):
        points[inset.members[polygon]] = inset.frame[0] + drawing
        around &= ~_overlap(boxes, inset.frame)
    return Layout(points, np.any([main, around, *outlying], axis=0), _frame(taken), insets)


def _frame(points: np.ndarray) -> np.ndarray:
    points = points.reshape(-1, 2)
    return np.array([points.min(axis=0), points.max(axis=0)])


def _boxes(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.stack([end.reduceat(points, starts[:-1]) for end in (np.minimum, np.maximum)], 1)


def _overlap(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return ((boxes[:, 0] <= frame[1]) & (boxes[:, 1] >= frame[0])).all(axis=1)


def _directions(points: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(points).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _centre(points: np.ndarray) -> np.ndarray:
    """The middle of the longitudes and latitudes, also across the 180th meridian."""
    x, y, _ = _directions(points).mean(axis=0)
    near = np.degrees(np.arctan2(y, x))
    turned = np.column_stack([(points[:, 0] - near + 180) % 360 - 180 + near, points[:, 1]])
    # Quantiles, so that a speck on the far side of the globe does not pull the centre.
    return np.quantile(turned, [0.05, 0.95], axis=0).mean(axis=0)


def _is_world(places: np.ndarray) -> bool:
    cosines = _directions(places) @ _directions(_centre(places)[None])[0]
    return bool(np.mean(cosines < np.cos(np.radians(_WIDE))) > 0.2)


def _azimuthal(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Lambert's equal-area projection of the unit sphere."""
    x, y, z = _directions(points - [centre[0], 0]).T
    sin, cos = np.sin(np.radians(centre[1])), np.cos(np.radians(centre[1]))
    k = np.sqrt(2 / np.maximum(1 + sin * z + cos * x, 1e-9))
    return np.column_stack([k * y, k * (cos * z - sin * x)])


def _unwrapped(points: np.ndarray, rings: np.ndarray) -> np.ndarray:
    """A ring that steps from 180° to −180° and back would be drawn as a streak round the world."""
    points = points.copy()
    steps = np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180)
    for ring in np.unique(np.searchsorted(rings, steps, "right") - 1):
        lon = points[rings[ring] : rings[ring + 1], 0]
        turns = np.round((np.unwrap(lon, period=360) - lon) / 360)
        if turns[-1] == 0:  # or else it goes round a pole
            lon += 360 * (turns - np.round(turns.mean()))
    return points


def _equal_earth(points: np.ndarray) -> np.ndarray:
    """The equal-area projection of Šavrič, Patterson and Jenny."""
    lon, lat = np.radians(points - [180 if points[:, 0].min() > -90 else 0, 0]).T
    t = np.arcsin(np.sqrt(3) / 2 * np.sin(lat))
    y = np.polynomial.Polynomial([0, 1.340264, 0, -0.081106, 0, 0, 0, 0.000893, 0, 0.003796])
    return np.column_stack([2 / np.sqrt(3) * lon * np.cos(t) / y.deriv()(t), y(t)])


def _parts(
    owners: np.ndarray,
    boxes: np.ndarray,
    points: np.ndarray,
    polygon: np.ndarray,
    framed: np.ndarray,
    wanted: np.ndarray,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The polygons of the main part, and those of each inset, largest first."""
    size = np.ptp(boxes, axis=1).prod(axis=1)
    order = np.flatnonzero(framed)[np.argsort(-size[framed], kind="stable")]
    # Each area is at home where its largest polygon is.
    areas, first = np.unique(owners[order], return_index=True)
    homes = order[first]
    core = np.quantile(boxes[homes].reshape(-1, 2), [0.1, 0.9], axis=0)
    gap = _GAP * np.ptp(core, axis=0).max()
    if gap == 0:
        return framed, []
    part = np.where(framed, _clusters(points, polygon, framed, gap), -1)
    counts = np.bincount(part[homes[wanted[homes]]], minlength=part.max() + 1)
    if counts.max() <= counts.sum() / 2:
        return framed, []
    largest = counts.argmax()
    frame = _frame(boxes[part == largest])
    most = np.ptp(frame, axis=0) + _STRETCH * np.ptp(frame, axis=0).max()
    home = homes[np.searchsorted(areas, owners).clip(max=len(areas) - 1)]
    for other in np.unique(part[framed & (part != largest)]):
        members = part == other
        joint = _frame(np.concatenate([boxes[members], [frame]]))
        if (np.ptp(joint, axis=0) <= most).all():
            part[members], frame = largest, joint
        elif not wanted[members].any():
            part[members] = -1
    for other in np.setdiff1d(part[framed], [-1, *part[homes]]):
        members = part == other
        its_home = home[members][0]
        if size[members].sum() < 0.01 * size[its_home]:
            part[members] = -1  # specks of an area that is shown elsewhere
        elif part[its_home] != largest:
            part[members] = part[its_home]
    outlying = [part == other for other in np.setdiff1d(part, [-1, largest])]
    if len(outlying) > _MOST_INSETS:
        return framed, []
    return part == largest, sorted(outlying, key=lambda members: -size[members].sum())


def _clusters(
    points: np.ndarray, polygon: np.ndarray, framed: np.ndarray, gap: float
) -> np.ndarray:
    """Number each polygon's cluster: those that chains of gaps under about ``gap`` join."""
    used, count = framed[polygon], len(framed)
    cells, cell = np.unique(np.floor(points[used] / (gap / 4)) @ [1, 1j], return_inverse=True)
    pairs = KDTree(np.column_stack([cells.real, cells.imag])).query_pairs(4, output_type="ndarray")
    links = np.vstack([np.column_stack([polygon[used], count + cell]), count + pairs])
    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), (count + len(cells),) * 2)
    return connected_components(graph, directed=False)[1][:count]


def _room(
    taken: np.ndarray, page: np.ndarray, size: np.ndarray, cell: float, left: bool
) -> np.ndarray:
    """The lower left corner of a free place: low, to one side, and adding little to the page."""
    need = np.ceil(size / cell).astype(int)
    origin = page[0] - (need + 2) * cell
    shape = np.ceil(np.ptp(page, axis=0) / cell).astype(int) + 2 * (need + 3)
    full = np.zeros(shape, bool)
    cells = np.floor((taken - origin) / cell + [[-0.5], [0.5]]).astype(int).clip(0)
    for (x0, y0), (x1, y1) in cells.tolist():
        full[x0 : x1 + 1, y0 : y1 + 1] = True
    for axis in (0, 1):
        full = np.asarray(sliding_window_view(full, need[axis], axis).any(axis=-1))
    corners = origin + (np.argwhere(~full) + 0.01) * cell
    grown = np.maximum(corners + size, page[1]) - np.minimum(corners, page[0])
    anchor = [page[0, 0] if left else page[1, 0] - size[0], page[0, 1]]
    away = np.abs(corners - anchor) @ [1, 2]
    wrong_side = (corners[:, 0] + size[0] / 2 < page[:, 0].mean()) != left
    cost = grown.prod(axis=1) / np.ptp(page, axis=0).max() + np.where(wrong_side, 0.3, 0.12) * away
    return corners[np.argmin(cost)]
