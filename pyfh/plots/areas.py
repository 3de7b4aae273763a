"""Pictures of a small area fit, from its table: see `pyfh.plots.rows`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from pyfh.errors import InputError, listing
from pyfh.plots import literal, panels, rows, series, shortened
from pyfh.plots.style import scale_for, tidy

MOST_NAMED = 60
# More intervals than these are narrower than a pixel.
MOST_INTERVALS = 4000
_MOST_LABELLED = 5
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}
_TOGETHER = ("direct", "intervals", "cv", "residuals")


def plot(
    table: pd.DataFrame,
    kind: str | None = None,
    time: object = None,
    response: object = None,
    areas: Sequence[object] | None = None,
) -> Figure:
    """One of the `KINDS` or ``"series"``, or by default four in one figure, for each response."""
    if kind not in (None, *KINDS, "series"):
        known = listing(map(repr, [*KINDS, "series", "covariates"]))
        raise InputError(f"kind must be one of {known}, not {kind!r}.")
    parts = rows.by_response(table, response)
    if kind == "series":
        table, *others = parts.values()
        chosen = series.choose(table, areas)
        if others or time is not None:
            raise InputError("A series is of one response (response=), and of all times.")
        figure = plt.figure(figsize=series.size(len(chosen)), layout="constrained")
        series.draw(figure, table, chosen)
        return figure
    if areas is not None:
        raise InputError("areas= chooses the areas of plot('series').")
    if table["direct"].isna().all():
        if kind not in (None, "intervals"):
            raise InputError(f"plot({kind!r}) needs direct estimates, and this fit has none.")
        kind = "intervals"
    drawings = []
    for each, part in parts.items():
        one, when = rows.at_time(part, time)
        for name in _TOGETHER if kind is None else [kind]:
            all_times = time is None and name != "intervals"
            drawings.append((name, part, each, "") if all_times else (name, one, each, when))
    figure, grid = panels(len(drawings), columns=2, size=(7.0, 4.6))
    for axes, (name, part, each, when) in zip(grid, drawings, strict=True):
        draw(axes, name, part, rows.subject(each, when))
    return figure


def draw(axes: Axes, kind: str, table: pd.DataFrame, subject: str = "") -> None:
    KINDS[kind](axes, table)
    if subject:
        axes.set_title(f"{axes.get_title()}: {literal(subject)}")
    tidy(axes, named_x=kind == "intervals" and len(table) <= MOST_NAMED)


def direct(axes: Axes, table: pd.DataFrame) -> None:
    """Model against direct estimates. Shrinkage makes the cloud flatter than the diagonal."""
    table = table.dropna(subset="direct")
    _dots(axes, table["direct"], table["estimate"])
    _diagonal(axes, table[["direct", "estimate"]].to_numpy())
    axes.set(xlabel="direct estimate", ylabel="model estimate")
    axes.set_title("Model against direct estimates")


def intervals(axes: Axes, table: pd.DataFrame) -> None:
    """The intervals in order of their estimates, with the direct estimates and the bounds."""
    count = len(table)
    rank = np.unique(np.linspace(0, count - 1, min(count, MOST_INTERVALS)).round().astype(int))
    table = table.sort_values("estimate").iloc[rank]
    x, named = rank + 1, count <= MOST_NAMED
    size = float(np.clip(40 / np.sqrt(len(x)), 1, 4))
    axes.vlines(x, table["ci_low"], table["ci_high"], color="C0", alpha=0.45, linewidth=size / 2.5)
    marks = {
        "direct": ("direct", "x", "0.45"),
        "lower": ("lower bound", "_", "C3"),
        "upper": ("upper bound", "_", "C1"),
        "estimate": ("estimate and interval", "o", "C0"),
    }
    for column, (label, marker, colour) in marks.items():
        if table[column].notna().any():
            style: dict[str, Any] = {
                "markersize": size * (1 + (marker == "_")),
                "markeredgewidth": size / 4,
            }
            axes.plot(x, table[column], marker, color=colour, label=label, **style)
    axes.set_yscale(**scale_for(table["estimate"].to_numpy()))
    if named:
        axes.set_xticks(x, list(map(shortened, rows.labels(table))), rotation=90, fontsize=7)
    else:
        shown = f" ({len(x):,} of {count:,} shown)" * (len(x) < count)
        axes.set_xlabel(f"areas in order of estimate{shown}")
    axes.legend(loc="upper left", frameon=False, fontsize=8, markerscale=4 / size)
    axes.set_title("Intervals")


def cv(axes: Axes, table: pd.DataFrame) -> None:
    """The model's CV against the direct estimate's. Points below the diagonal gained precision."""
    table = table[table["cv_gain"] < 100]
    axes.set(xlabel="direct CV (%)", ylabel="model CV (%)", title="Gain in precision")
    if table.empty:
        return
    _dots(axes, table["direct_cv"], table["cv"])
    _diagonal(axes, table[["direct_cv", "cv"]].to_numpy())


def residuals(axes: Axes, table: pd.DataFrame) -> None:
    """Residuals against x'β. About 95% should lie within the dashes, all the way along."""
    table = table.dropna(subset="residual")
    x, label = "synthetic", "regression estimate"
    if table[x].nunique() == 1:
        x, label = "direct_cv", "direct CV (%)"
    _dots(axes, table[x], table["residual"])
    outliers = table[table["outlier"]].sort_values("residual", key=np.abs, ascending=False)
    _dots(axes, outliers[x], outliers["residual"], "C3")
    for level in (-1.96, 0, 1.96):
        axes.axhline(level, linestyle="--" if level else "-", **_GUIDE)
    axes.set_xscale(**scale_for(table[x].to_numpy()))
    axes.set(xlabel=label, ylabel="standardised residual")
    axes.set_title("Residuals")
    _name(axes, outliers, x)


def qq(axes: Axes, table: pd.DataFrame) -> None:
    """Ordered residuals against normal quantiles, in a band that holds each with 95%."""
    ordered = table["residual"].dropna().sort_values()
    count, rank = len(ordered), np.arange(1, len(ordered) + 1)
    expected = ndtri((rank - 3 / 8) / (count + 1 / 4))
    # The k-th of n uniform values is Beta(k, n + 1 − k). The band is smooth but at its ends.
    some = (np.minimum(rank, count + 1 - rank) < 50) | (rank % (1 + count // 200) == 0)
    band = (ndtri(betaincinv(rank[some], count + 1 - rank[some], p)) for p in (0.025, 0.975))
    axes.fill_between(expected[some], *band, color="0.9", linewidth=0, zorder=0)
    _dots(axes, expected, ordered)
    axes.axline((0, 0), slope=1, **_GUIDE)
    axes.set(xlabel="normal quantile", ylabel="standardised residual", title="Normal Q-Q plot")


def _diagonal(axes: Axes, values: np.ndarray) -> None:
    ends = [values.min(), values.max()] if values.size else []
    axes.plot(ends, ends, **_GUIDE)
    axes.set_xscale(**scale_for(values))
    axes.set_yscale(**scale_for(values))


def _name(axes: Axes, outliers: pd.DataFrame, x: str) -> None:
    """Name the worst outliers, but none whose name would print over another's."""
    axes.autoscale_view()
    places = (axes.transScale + axes.transLimits).transform(outliers[[x, "residual"]].to_numpy())
    names, heights = rows.labels(outliers), list[float]()
    for i, (across, up) in enumerate(places[: 4 * _MOST_LABELLED]):
        if len(heights) < _MOST_LABELLED and all(abs(up - other) > 0.04 for other in heights):
            heights.append(up)
            text = shortened(names[i], 32)
            if outliers.index.nlevels > 1:
                text += f", {literal(rows.time_text(outliers.index[i][1]))}"
            side, shift = ("right", -4) if across > 0.5 else ("left", 4)
            at = outliers[x].iloc[i], outliers["residual"].iloc[i]
            axes.annotate(text, at, (shift, -2), textcoords="offset points", size=8, ha=side)


def _dots(axes: Axes, x: pd.Series | np.ndarray, y: pd.Series, colour: str = "C0") -> None:
    many = len(x) > 500
    axes.plot(
        x,
        y,
        "o",
        color=colour,
        markersize=2.5 if many else 5,
        markeredgewidth=0,
        alpha=0.4 if many else 0.8,
    )


KINDS: dict[str, Callable[[Axes, pd.DataFrame], None]] = {
    "direct": direct,
    "intervals": intervals,
    "cv": cv,
    "residuals": residuals,
    "qq": qq,
}
