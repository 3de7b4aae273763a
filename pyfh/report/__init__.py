"""One self-contained HTML page about a small area fit."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from io import BytesIO
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from pyfh.errors import TooLargeError
from pyfh.io.writing import PathLike, atomic_write, check_destination
from pyfh.plots.areas import KINDS
from pyfh.plots.maps import GeoJSON, draw_map

MOST_AREAS = 100_000

_CAPTIONS = {
    "direct": "Each point is a sampled area. Its distance from the diagonal is how far the model "
    "moved it.",
    "intervals": "The areas in order of their estimates, with any bounds.",
    "cv": "Below the diagonal, the model's coefficient of variation is the smaller.",
    "residuals": "About 95% should lie between the dashes, with no trend or funnel.",
}
# Batches may write reports on several threads, and matplotlib's text layout is shared.
_DRAWING = Lock()


class Contents(NamedTuple):
    """Each of the ``findings`` has a ``check``, a ``verdict`` and a ``sentence``."""

    title: str
    model: str
    notes: Sequence[str]
    findings: Sequence[Any]
    level: float
    areas: pd.DataFrame
    parameters: pd.DataFrame
    settings: Mapping[str, str]


def require_writable(path: PathLike, areas: int) -> None:
    """Refuse a report before any work on its contents."""
    check_destination(path, (".html", ".htm"))
    if areas > MOST_AREAS:
        raise TooLargeError(
            f"A report holds at most {MOST_AREAS:,} areas, not {areas:,}. Use check() and plot(), "
            "and write estimates() as a table."
        )


def write_report(
    contents: Contents, path: PathLike, geojson: GeoJSON | None, key: str | None
) -> None:
    table, summary = contents.areas, contents.parameters
    figures = []
    if geojson is not None:
        for column, caption in (("estimate", "Estimates."), ("cv", "Their CV, in percent.")):
            image = _png(draw_map, table[column], geojson, key)
            figures.append((image, f"{caption} Grey shapes have no value."))
    figures += [(_png(KINDS[kind], table), _CAPTIONS[kind]) for kind in KINDS]
    page = _template().render(
        title=contents.title,
        model=contents.model,
        notes=contents.notes,
        findings=contents.findings,
        figures=figures,
        level=f"{100 * contents.level:g}%",
        parameters=_cells(summary, {name: _parameter_format(name) for name in summary}),
        areas=_area_cells(table),
        outliers=table["outlier"].tolist(),
        settings=contents.settings,
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


@cache
def _template() -> Template:
    loader = PackageLoader(__name__, ".")
    options = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return options.get_template("page.html")


def _png(draw: Callable[..., None], *arguments: object) -> str:
    # Not through pyplot, which would keep the figure and might open a window.
    figure, buffer = Figure((6.4, 4.3), layout="constrained"), BytesIO()
    with _DRAWING:
        draw(figure.add_subplot(), *arguments)
        figure.savefig(buffer, format="png", dpi=150)
    return b64encode(buffer.getvalue()).decode()


def _parameter_format(column: object) -> str:
    return {"ess": ",.0f", "rhat": ".3f", "geweke_p": ".2f"}.get(str(column), ",.5g")


def _cells(table: pd.DataFrame, formats: dict) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: ["" if np.isnan(value) else format(value, spec) for value in table[name]]
            for name, spec in formats.items()
        },
        index=table.index,
    )


def _area_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Every value to one number of decimals, which shows two digits of the smaller sds."""
    widths = (table["ci_high"] - table["ci_low"]) / 4
    smaller = widths[widths > 0].quantile(0.1)
    decimals = max(0, 1 - np.floor(np.log10(smaller))) if 0 < smaller < np.inf else np.inf
    spec = f"z,.{decimals:.0f}f" if decimals <= 10 else ".12g"
    formats = dict.fromkeys(["direct", "direct_se", "estimate", "sd", "ci_low", "ci_high"], spec)
    formats |= {side: spec for side in ("lower", "upper") if table[side].notna().any()}
    return _cells(table, formats | {"cv": ",.1f", "residual": "z.1f"})
