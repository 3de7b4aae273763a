"""Areas' estimates through time, from the table of a panel."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.plots import literal, rows, shortened
from pyfh.plots.style import tidy

SHOWN = 12
MOST = 60
_COLUMNS = 4


def choose(table: pd.DataFrame, areas: Sequence[object] | None = None) -> list[object]:
    """These areas, by code or name; by default a dozen, evenly spread by their mean estimate."""
    if table.index.nlevels == 1:
        raise InputError("A series needs a panel: fit the model with time=.")
    codes = table.index.get_level_values(0)
    if areas is None:
        ranked = table["estimate"].groupby(codes, observed=True).mean().sort_values(ascending=False)
        ranks = np.linspace(0, len(ranked) - 1, min(SHOWN, len(ranked))).round().astype(int)
        return ranked.index[ranks].tolist()
    areas = [areas] if pd.api.types.is_scalar(areas) else list(areas)
    known = dict(zip(rows.labels(table), codes, strict=True)) | {code: code for code in codes}
    if unknown := [area for area in areas if area not in known]:
        raise InputError(f"The fit has no area {listing(map(repr, unknown))}.")
    if not 0 < len(areas) <= MOST:
        error = TooLargeError if areas else InputError
        raise error(f"One figure holds the series of 1 to {MOST} areas, not {len(areas):,}.")
    return [known[area] for area in areas]


def size(count: int) -> tuple[float, float]:
    """Of a figure for so many areas, in inches."""
    return max(2.75 * min(count, _COLUMNS), 5.5), 2.0 * ceil(count / _COLUMNS) + 0.4 + (count < 3)


def draw(figure: Figure, table: pd.DataFrame, areas: list[object]) -> None:
    """A panel for each area, on its own vertical scale."""
    every, columns = rows.times(table), min(len(areas), _COLUMNS)
    spaced = every.dtype.kind in "iuf"
    x = every.to_numpy(float) if spaced else np.arange(len(every))
    ticks = np.arange(len(every))[:: -ceil(len(every) / 4)][::-1]
    entries: dict[str, Any] = {}
    for number, area in enumerate(areas):
        axes = figure.add_subplot(ceil(len(areas) / columns), columns, number + 1)
        own = table[table.index.get_level_values(0) == area]
        own = own.iloc[np.argsort(every.get_indexer(own.index.get_level_values(1)))]
        _series(axes, x[every.get_indexer(own.index.get_level_values(1))], own)
        axes.set_xticks(x[ticks], [literal(rows.time_text(time)) for time in every[ticks]])
        margin = 0.04 * np.ptp(x) or 1
        axes.set_xlim(x[0] - margin, x[-1] + margin)
        axes.set_title(shortened(rows.labels(own)[0], 34), size=9.5, loc="left")
        entries |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )


def _series(axes: Axes, x: np.ndarray, own: pd.DataFrame) -> None:
    band = x, own["ci_low"], own["ci_high"]
    if len(x) > 1:
        axes.fill_between(*band, color="C0", alpha=0.2, linewidth=0, label="interval")
    else:
        axes.vlines(*band, color="C0", alpha=0.2, linewidth=6, label="interval")
    axes.plot(x, own["estimate"], color="C0", marker="." * (len(x) < 15), label="estimate")
    surveyed = own["direct"].notna().to_numpy()
    if surveyed.any():
        axes.plot(x, own["direct"], "x", color="0.35", markersize=3.5, label="direct")
    if surveyed.any() and not surveyed.all():
        alone = x[~surveyed], own["estimate"][~surveyed]
        axes.plot(*alone, "o", color="C0", mfc="white", markersize=4.5, label="no direct estimate")
    axes.yaxis.set_major_locator(MaxNLocator(4))
    tidy(axes)
    axes.tick_params(labelsize=8)
