"""Pictures of a small area fit, from its tables: a row for each area."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pyfh.errors import InputError, listing
from pyfh.plots import literal, panels
from pyfh.plots.maps import scale_for

MOST_NAMED = 60
# More intervals than these are narrower than a pixel.
MOST_INTERVALS = 4000
_MOST_LABELLED = 5
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}


def plot(table: pd.DataFrame, kind: str | None = None) -> Figure:
    """One of the `KINDS`, or by default all four in one figure."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"kind must be one of {listing(map(repr, KINDS))}, not {kind!r}.")
    kinds = list(KINDS) if kind is None else [kind]
    figure, grid = panels(len(kinds), columns=2, size=(7.0, 4.6))
    for name, axes in zip(kinds, grid, strict=True):
        KINDS[name](axes, table)
    return figure


def direct(axes: Axes, table: pd.DataFrame) -> None:
    """Model against direct estimates. Shrinkage makes the cloud flatter than the diagonal."""
    table = table.dropna(subset="direct")
    _dots(axes, table["direct"], table["estimate"])
    values = table[["direct", "estimate"]].to_numpy()
    ends = [values.min(), values.max()]
    axes.plot(ends, ends, **_GUIDE)
    scale = scale_for(values)
    axes.set(xscale=scale, yscale=scale, xlabel="direct estimate", ylabel="model estimate")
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
    axes.set_yscale(scale_for(table["estimate"].to_numpy()))
    if named:
        axes.set_xticks(x, [_short(area) for area in table.index], rotation=90, fontsize=7)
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
    values = table[["direct_cv", "cv"]].to_numpy()
    scale = scale_for(values)
    ends = [values.min() if scale == "log" else 0, values.max()]
    axes.plot(ends, ends, **_GUIDE)
    axes.set(xscale=scale, yscale=scale)
    if scale == "log":
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))


def residuals(axes: Axes, table: pd.DataFrame) -> None:
    """Residuals against x'β. About 95% should lie within the dashes, all the way along."""
    table = table.dropna(subset="residual")
    x, label = "synthetic", "regression estimate"
    if table[x].nunique() == 1:
        x, label = "direct_cv", "direct CV (%)"
    _dots(axes, table[x], table["residual"])
    outliers = table[table["outlier"]].sort_values("residual", key=np.abs, ascending=False)
    _dots(axes, outliers[x], outliers["residual"], "C3")
    for area, row in outliers.head(_MOST_LABELLED).iterrows():
        at = row[x], row["residual"]
        axes.annotate(_short(area), at, (4, 2), textcoords="offset points", fontsize=8)
    for level in (-1.96, 0, 1.96):
        axes.axhline(level, linestyle="--" if level else "-", **_GUIDE)
    axes.set_xscale(scale_for(table[x].to_numpy()))
    axes.set(xlabel=label, ylabel="standardised residual")
    axes.set_title("Residuals")


def _dots(axes: Axes, x: pd.Series, y: pd.Series, colour: str = "C0") -> None:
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


def _short(area: object) -> str:
    text = str(area)
    return literal(text if len(text) <= 20 else text[:19] + "…")


KINDS: dict[str, Callable[[Axes, pd.DataFrame], None]] = {
    "direct": direct,
    "intervals": intervals,
    "cv": cv,
    "residuals": residuals,
}
