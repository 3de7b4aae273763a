"""A report's pictures."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from io import BytesIO
from threading import Lock
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyfh.plots import areas, covariates, maps, rows, series
from pyfh.report.contents import Contents

# Inches, across the page and across half of it.
_FULL, _HALF = 11.0, 5.5
_DIAGNOSTICS = {
    "direct": "Each point is a direct estimate. Its distance from the diagonal is how far the "
    "model moved it.",
    "cv": "Below the diagonal, the model's coefficient of variation is the smaller.",
    "residuals": "About 95% should lie between the dashes, with no trend or funnel.",
    "qq": "If the model's errors are normal, about 95% of the points lie in the band.",
}
# Batches may write reports on several threads, and matplotlib's text layout is shared.
_DRAWING = Lock()


class Picture(NamedTuple):
    png: str
    caption: str
    wide: bool


def _picture(size: tuple[float, float], caption: str, draw: Callable[[Figure], None]) -> Picture:
    # Not through pyplot, which would keep the figure and might open a window.
    figure, buffer = Figure(size, layout="constrained"), BytesIO()
    with _DRAWING:
        draw(figure)
        figure.savefig(buffer, format="png", dpi=180)
    return Picture(b64encode(buffer.getvalue()).decode(), caption, size[0] > _HALF)


def _plot(
    kind: str, table: pd.DataFrame, size: tuple[float, float], caption: str, when: str = ""
) -> Picture:
    return _picture(size, caption, lambda f: areas.draw(f.add_subplot(), kind, table, when))


def _map(
    shapes: maps.Map,
    values: pd.Series,
    label: str,
    caption: str,
    classify: Callable[[np.ndarray], maps.Classes],
    hatched: pd.Index | None = None,
) -> Picture:
    def draw(figure: Figure) -> None:
        axes = figure.add_subplot()
        shapes.draw(axes, values, label, classify)
        if hatched is not None:
            shapes.hatch(axes, hatched)

    return _picture(shapes.size(_FULL if shapes.aspect < 0.8 else _HALF), caption, draw)


def of_maps(table: pd.DataFrame, name: str, shapes: maps.Map, max_cv: float) -> list[Picture]:
    table, when = rows.at_time(table)
    withheld = table.index[~table["publish"]]
    estimates = "The estimates, in classes of about equal numbers of areas. Grey shapes have none."
    if len(withheld):
        estimates += " Hatched areas are not fit to publish."
    precision = (
        "The coefficient of variation (CV) is the standard error over the estimate. Any area "
        f"above {max_cv:g}% is red."
    )
    label, cv_label = rows.subject(name or "estimate", when), rows.subject("CV (%)", when)
    return [
        _map(shapes, table["estimate"], label, estimates, maps.quantile_classes, withheld),
        _map(shapes, table["cv"], cv_label, precision, partial(maps.cv_classes, max_cv=max_cv)),
    ]


def of_intervals(table: pd.DataFrame, contents: Contents) -> Picture:
    table, when = rows.at_time(table)
    caption = f"The areas in order of their estimates, with {contents.percent} intervals."
    height = 4.6 if len(table) <= areas.MOST_NAMED else 3.6
    return _plot("intervals", table, (_FULL, height), caption, when)


def of_series(table: pd.DataFrame, contents: Contents) -> Picture:
    chosen, count = series.choose(table), table.index.get_level_values(0).nunique()
    which = "Each area" if len(chosen) == count else f"{len(chosen)} of the {count:,} areas"
    caption = (
        f"{which}, from the highest to the lowest, with {contents.percent} intervals. Each has "
        "its own vertical scale."
    )
    return _picture(series.size(len(chosen)), caption, lambda f: series.draw(f, table, chosen))


def of_change(table: pd.DataFrame, label: str, shapes: maps.Map) -> Picture:
    caption = "The estimated change. The table says where its direction is clear."
    return _map(shapes, table["estimate"], label, caption, maps.signed_classes)


def of_covariates(contents: Contents) -> list[Picture]:
    """Their ranking, if there are several."""
    if (table := contents.covariates) is None or len(table) < 2:
        return []
    caption = (
        f"What one sd of each covariate adds on the model's scale, with its {contents.percent} "
        "interval. Covariates that are correlated share their effect."
    )
    size = _FULL, covariates.height(table)
    return [_picture(size, caption, lambda f: covariates.draw(f.add_subplot(), table))]


def of_checks(table: pd.DataFrame) -> list[Picture]:
    """Those for which the fit has something to show."""
    needs = {"direct": "direct", "cv": "cv_gain", "residuals": "residual", "qq": "residual"}
    return [
        _plot(kind, table, (_HALF, 3.9), caption)
        for kind, caption in _DIAGNOSTICS.items()
        if table[needs[kind]].notna().any()
    ]
