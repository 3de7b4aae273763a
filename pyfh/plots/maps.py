"""Values by area, drawn on a map."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.path import Path as Outline

from pyfh.errors import InputError, listing, warn
from pyfh.io.shapes import MapSource, read_shapes
from pyfh.plots import literal, panels, rows, shortened
from pyfh.plots.layout import Inset, lay_out

NO_VALUE = "#cfcfcf"
_OVER = "#c8361c"
_CLASSES = 7
# Columns whose zero is the middle of their scale.
_SIGNED = ("residual", "cv_gain")


class Classes(NamedTuple):
    """Class k runs from above ``edges[k]`` up to ``edges[k + 1]``; the first has its low end."""

    edges: np.ndarray
    colours: np.ndarray


def quantile_classes(values: np.ndarray) -> Classes:
    """About as many areas in each, so that no extreme value takes the others' colours."""
    distinct = np.unique(values)
    if len(distinct) <= _CLASSES:
        inner = _round_within(distinct[:-1] / 2 + distinct[1:] / 2, np.diff(distinct) / 2.1)
    else:
        cuts = np.unique(np.quantile(values, np.linspace(0, 1, _CLASSES + 1)))
        if len(cuts) < 4:  # most areas share one value
            cuts = np.quantile(distinct, np.linspace(0, 1, _CLASSES + 1))
        inner = _round_within(cuts[1:-1], np.minimum(np.diff(cuts)[1:], np.diff(cuts)[:-1]) / 3)
    edges = np.array([values.min(), *inner, values.max()])
    return Classes(edges, colormaps["YlGnBu"](np.linspace(0.08, 0.95, len(edges) - 1)))


def signed_classes(values: np.ndarray) -> Classes:
    """Equal steps about zero, set by nine areas in ten."""
    step = (np.quantile(np.abs(values), 0.9) or np.abs(values).max() or 1) / 3
    inner = _round_within(np.array([step]), np.array([step / 4])) * [-3, -2, -1, 0, 1, 2, 3]
    return _clipped(values, inner, colormaps["PuOr_r"](np.linspace(0.08, 0.92, 8)))


def cv_classes(values: np.ndarray, max_cv: float) -> Classes:
    """Steps up to the limit for publishing, and red beyond it."""
    if values.max() <= 0.6 * max_cv:  # so few of those steps would say little
        edges = quantile_classes(values).edges
        return Classes(edges, colormaps["Blues"](np.linspace(0.12, 0.7, len(edges) - 1)))
    step = max_cv / (6 if max_cv % 3 == 0 else 5)
    inner = np.append(np.arange(step, max_cv - step / 2, step), max_cv)
    colours = colormaps["Blues"](np.linspace(0.12, 0.85, len(inner)))
    return _clipped(values, inner, np.vstack([colours, ListedColormap([_OVER])(0)]))


def _clipped(values: np.ndarray, inner: np.ndarray, colours: np.ndarray) -> Classes:
    """Only the classes from the least value's to the greatest's."""
    first, last = np.searchsorted(inner, [values.min(), values.max()])
    edges = np.array([values.min(), *inner[first:last], values.max()])
    return Classes(edges, colours[first : last + 1])


def _round_within(values: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Round numbers, each within its slack of a value."""
    unit = 10 ** np.floor(np.log10(2 * slack))
    unit = np.where(5 * unit <= 2 * slack, 5 * unit, unit)
    return np.round(values / unit) * unit


class Map:
    """A map's shapes, matched to the areas and laid out once for any number of drawings.

    ``areas`` is indexed by area. Its ``group`` draws borders, and that or ``label`` names insets.
    """

    def __init__(self, source: MapSource, key: str | None, areas: pd.DataFrame) -> None:
        shapes = read_shapes(source, key, wanted=areas.index)
        areas = areas.assign(label=rows.labels(areas)).set_axis(list(map(str, areas.index)))
        # Each polygon's row of `areas`, or −1.
        row = np.append(areas.index.get_indexer(pd.Index(shapes.names)), -1)[shapes.owners]
        if (row < 0).all():
            raise InputError("The map has no Polygon or MultiPolygon for the areas.")
        #: The property by which the shapes were matched.
        self.key = shapes.key
        self.left_out: list[str] = areas["label"][~areas.index.isin(shapes.names)].tolist()
        if self.left_out:
            warn(f"The map leaves out {listing(self.left_out)}: it has no polygon for them.")
        layout = lay_out(shapes, row >= 0)
        self._frame = layout.frame
        self._insets = [(inset, _caption(inset, areas, row)) for inset in layout.insets]

        rings: dict[int, list[np.ndarray]] = {}
        for p in np.flatnonzero(layout.shown):
            ends = shapes.rings[shapes.polygons[p] : shapes.polygons[p + 1] + 1]
            for number, (start, end) in enumerate(pairwise(ends)):
                ring = _wound(layout.points[start:end], anticlockwise=number == 0)
                rings.setdefault(shapes.owners[p], []).append(ring)
        self._names = [shapes.names[owner] if owner >= 0 else None for owner in rings]
        self._paths = [_outline(parts) for parts in rings.values()]
        self._borders = np.empty((0, 2, 2))
        if "group" in areas:
            codes = dict(zip(areas.index, pd.factorize(areas["group"])[0].tolist(), strict=True))
            self._borders = _borders(self._paths, [codes.get(name, -1) for name in self._names])

    @property
    def aspect(self) -> float:
        """Height over width, within what a page can hold."""
        width, height = np.ptp(self._frame, axis=0)
        return float(np.clip(height / (width or 1), 0.2, 1.5))

    def size(self, width: float) -> tuple[float, float]:
        """A panel of this width, in inches, that the map and its legend fill."""
        return width, width * self.aspect + 0.7

    def hatch(self, axes: Axes, areas: pd.Index) -> None:
        names = set(map(str, areas))
        paths = [path for path, name in zip(self._paths, self._names, strict=True) if name in names]
        style: dict[str, Any] = {"facecolors": "none", "edgecolors": _OVER, "linewidths": 0.3}
        axes.add_collection(PathCollection(paths, hatch="//////", **style), autolim=False)

    def draw(
        self, axes: Axes, values: pd.Series, label: str, classify: Callable[[np.ndarray], Classes]
    ) -> None:
        """Colour each area by its value's class. Shapes with no value are grey."""
        by_name = pd.Series(values.to_numpy(float, na_value=np.nan), list(map(str, values.index)))
        shown = by_name.reindex(self._names).to_numpy()
        colours = np.tile(ListedColormap([NO_VALUE])(0), (len(shown), 1))
        if np.isfinite(shown).any():
            classes, known = classify(shown[np.isfinite(shown)]), ~np.isnan(shown)
            colours[known] = classes.colours[np.searchsorted(classes.edges[1:-1], shown[known])]
            _legend(axes, classes, label)
        few = len(shown) < 500
        if not few:
            # Drawn underneath, the outlines show only along the coast.
            coast = PathCollection(self._paths, facecolors="none", edgecolors="0.4", linewidths=0.6)
            axes.add_collection(coast, autolim=False)
        axes.add_collection(
            PathCollection(
                self._paths,
                facecolors=colours,
                # In their own colour, the outlines of tiny shapes close the seams between them.
                edgecolors="0.45" if few else "#00000030" if len(shown) < 10_000 else "face",
                linewidths=0.35 if few else 0.12,
            ),
            autolim=False,
        )
        borders = LineCollection(list(self._borders), colors="0.2", capstyle="round")
        borders.set_linewidth(1.0 if few else 0.45)
        axes.add_collection(borders, autolim=False)
        for inset, caption in self._insets:
            corner, (width, height) = tuple(inset.frame[0]), np.ptp(inset.frame, axis=0)
            axes.add_patch(Rectangle(corner, width, height, fill=False, color="0.75", lw=0.5))
            axes.annotate(caption, corner, (3, 3), textcoords="offset points", size=6.5, c="0.3")
        margin = 0.005 * (np.ptp(self._frame, axis=0).max() or 1)
        (left, bottom), (right, top) = self._frame + np.array([[-margin], [margin]])
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()


def choropleth(
    tables: Mapping[str, pd.DataFrame], column: str, source: MapSource, key: str | None = None
) -> Figure:
    """A map of a column for each table, which is indexed by area, under that table's title."""
    every = pd.concat(tables.values())
    shapes = Map(source, key, every[~every.index.duplicated()])
    figure, grid = panels(len(tables), 2, shapes.size(9.0 if shapes.aspect < 0.8 else 5.5))
    for axes, (title, table) in zip(grid, tables.items(), strict=True):
        classify = signed_classes if column in _SIGNED else quantile_classes
        shapes.draw(axes, table[column], column, classify)
        axes.set_title(literal(title))
    return figure


def _legend(axes: Axes, classes: Classes, label: str) -> None:
    steps = np.arange(len(classes.edges))
    key = axes.figure.colorbar(
        PathCollection(
            [], cmap=ListedColormap(classes.colours), norm=BoundaryNorm(steps, len(steps) - 1)
        ),
        ax=axes,
        location="bottom",
        shrink=0.6 if axes.figure.bbox.width / axes.figure.dpi > 8 else 0.85,
        aspect=38,
        pad=0.02,
    )
    key.set_ticks(steps.tolist(), labels=_edge_texts(classes.edges), size=8.5)
    key.set_label(literal(label), size=9.5)
    key.ax.tick_params(length=0)
    key.ax.spines[:].set_visible(False)


def _edge_texts(edges: np.ndarray) -> list[str]:
    """The breaks in full, and the ends to the fewest digits that keep them apart from those."""
    for digits in range(3, 13):
        ends = [float(f"{end:.{digits}g}") for end in edges[[0, -1]]]
        shown = [ends[0], *edges[1:-1], ends[1]]
        if (np.diff(shown) > 0).all():
            break
    return [f"{edge:z,.12g}".replace("-", "−") for edge in shown]


def _caption(inset: Inset, areas: pd.DataFrame, row: np.ndarray) -> str:
    """The one area or group in an inset, or the end that its names share, and its scale."""
    inside = areas.iloc[np.unique(row[inset.members & (row >= 0)])]
    options = [inside["label"].str.rpartition(", ")[2], inside.get("group", inside["label"])]
    name = next((column.iloc[0] for column in options if column.nunique() == 1), "")
    scale = "" if 0.95 < inset.scale < 1.05 else f"×{float(f'{inset.scale:.2g}'):g}"
    if name == "" and len(inside) <= 3:
        name = f"{inside['label'].iloc[0]} +{len(inside) - 1}"
    name = shortened(name, 14)
    return (f"{name} {scale}" if len(name) < 9 else f"{scale}\n{name}").strip()


def _wound(ring: np.ndarray, anticlockwise: bool) -> np.ndarray:
    """matplotlib leaves a hole empty only if it runs against its outline."""
    x, y = (ring - ring[0]).T
    return ring if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == anticlockwise else ring[::-1]


def _outline(rings: list[np.ndarray]) -> Outline:
    ends = np.cumsum([0, *map(len, rings)])
    codes = np.full(ends[-1], Outline.LINETO)
    codes[ends[:-1]], codes[ends[1:] - 1] = Outline.MOVETO, Outline.CLOSEPOLY
    return Outline(np.concatenate(rings), codes)


def _borders(paths: list[Outline], groups: list[int]) -> np.ndarray:
    """The edges that shapes of two groups share, as (edge, end, coordinate)."""
    points = np.concatenate([path.vertices for path in paths]) @ [1, 1j]
    group = np.repeat(groups, [len(path) for path in paths])[1:]
    drawn = (np.concatenate([path.codes for path in paths])[1:] != Outline.MOVETO) & (group >= 0)
    edges, group = np.sort(np.column_stack([points[:-1], points[1:]])[drawn]), group[drawn]
    order = np.lexsort(edges.T)
    edges, group = edges[order], group[order]
    shared = edges[1:][(edges[1:] == edges[:-1]).all(axis=1) & (group[1:] != group[:-1])]
    return np.stack([shared.real, shared.imag], axis=-1)
