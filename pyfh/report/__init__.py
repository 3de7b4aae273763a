"""One self-contained HTML page about a small area fit."""

from base64 import b64encode
from collections.abc import Callable
from functools import cache
from io import BytesIO
from threading import Lock

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from pyfh import __version__
from pyfh.errors import TooLargeError, listing
from pyfh.io.writing import PathLike, atomic_write, check_destination
from pyfh.plots.areas import KINDS, area_table
from pyfh.plots.maps import GeoJSON, draw_map
from pyfh.sae.checks import check
from pyfh.sae.results import AreaResult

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


def write_report(
    fit: AreaResult,
    path: PathLike,
    title: str | None,
    geojson: GeoJSON | None,
    key: str | None,
    level: float,
) -> None:
    """See ``AreaResult.report``."""
    check_destination(path, (".html", ".htm"))
    if len(fit.model.areas) > MOST_AREAS:
        raise TooLargeError(
            f"A report holds at most {MOST_AREAS:,} areas, not {len(fit.model.areas):,}. Use "
            "check() and plot(), and write estimates() as a table."
        )
    table = area_table(fit, level)
    figures = []
    if geojson is not None:
        for column, caption in (("estimate", "Estimates."), ("cv", "Their CV, in percent.")):
            image = _png(draw_map, table[column], geojson, key)
            figures.append((image, f"{caption} Grey shapes have no value."))
    figures += [(_png(KINDS[kind], table), _CAPTIONS[kind]) for kind in KINDS]
    summary = fit.summary(level)
    page = _template().render(
        title=title or "Small area estimates",
        model=repr(fit.model),
        notes=fit._notes(),
        findings=check(fit).findings,
        figures=figures,
        level=f"{100 * level:g}%",
        parameters=_cells(summary, {name: _parameter_format(name) for name in summary}),
        areas=_area_cells(table),
        outliers=table["outlier"].tolist(),
        settings=_settings(fit),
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


def _settings(fit: AreaResult) -> dict[str, object]:
    """What was asked for, beyond what the model's one line says."""
    model, info = fit.model, fit.info
    areas, smooth = model.areas, model.arguments["smooth"]
    totals = getattr(fit, "totals", None)
    described = {
        "Model": repr(model),
        "Fit": fit._heading().rpartition("\n")[2],
        "Seed": info.get("seed", "none: this fit uses no random numbers"),
        "Prior on β": "flat" if model.flat_beta else model.beta_prior or "unit information",
        "Districts": areas.districts and f"{len(areas.districts):,}, prior {model.tau_prior}",
        "Effect scale": model.arguments["effect_scale"] is not None
        and f"from {areas.effect_scale.min():,.6g} to {areas.effect_scale.max():,.6g}",
        "Sampling variances": smooth is not None
        and ("pooled" if isinstance(smooth, str) else "smoothed by regression"),
        "Exact areas": int(areas.exact.sum()) or None,
        "Totals": totals and listing(map(totals.name, range(len(totals.groups)))),
        "Version": f"pyfh {__version__}",
    }
    return {
        name: value for name, value in described.items() if value is not None and value is not False
    }
