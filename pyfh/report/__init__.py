"""One self-contained HTML page about a small area fit."""

from datetime import date
from typing import Any

import pandas as pd

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.io.shapes import MapSource
from pyfh.io.writing import PathLike, atomic_write, check_destination
from pyfh.plots import rows
from pyfh.plots.maps import Map
from pyfh.report import figures, tables
from pyfh.report.contents import Contents
from pyfh.report.templates import template

__all__ = ["Contents", "require_writable", "write_report"]

MOST_AREAS = 100_000


def require_writable(path: PathLike, areas: int) -> None:
    """Refuse a report before any work on its contents."""
    check_destination(path, (".html", ".htm"))
    if areas > MOST_AREAS:
        raise TooLargeError(
            f"A report holds at most {MOST_AREAS:,} areas, not {areas:,}. Use check() and plot(), "
            "and write estimates() as a table."
        )


def write_report(
    contents: Contents, path: PathLike, source: MapSource | None, key: str | None
) -> None:
    table = contents.areas
    areas = table.set_axis(table.index.get_level_values(0))
    areas = areas[~areas.index.duplicated(keep="last")]
    shapes = None if source is None else Map(source, key, areas)
    parts = rows.by_response(table)
    page = template("page.html").render(
        report=contents,
        title=contents.title or _title(contents, parts, len(areas)),
        scope=_title(contents, parts, len(areas)) if contents.title else "",
        date=date.today().isoformat(),
        map_key=shapes.key if shapes else None,
        unmapped=shapes.left_out if shapes else [],
        to_look_at=[finding.check for finding in contents.findings if finding.verdict == "look"],
        sections=[_section(name, part, shapes, contents) for name, part in parts.items()],
        covariates=figures.of_covariates(contents),
        parameters=tables.parameters(contents.parameters),
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _title(contents: Contents, parts: dict[Any, pd.DataFrame], count: int) -> str:
    what = contents.quantity if None in parts else listing(parts).replace("_", " ")
    title = f"Estimates{f' of {what}' if what else ''} for {count:,} areas"
    when = [rows.time_text(time) for time in rows.times(next(iter(parts.values())))]
    return rows.subject(title, " to ".join(dict.fromkeys(when[:1] + when[-1:])))


def _section(
    response: object, table: pd.DataFrame, shapes: Map | None, contents: Contents
) -> dict[str, Any]:
    """All that the page shows of one response."""
    latest, when = rows.at_time(table)
    name = contents.quantity if response is None else str(response).replace("_", " ")
    return {
        "suffix": "" if response is None else f": {response}",
        "when": when,
        "key_figures": _key_figures(table, contents),
        "maps": figures.of_maps(table, name, shapes, contents.max_cv) if shapes else [],
        "intervals": figures.of_intervals(table, contents),
        "series": figures.of_series(table, contents) if when else None,
        "times": [rows.time_text(time) for time in rows.times(table)],
        "change": _change(table, response, shapes, contents),
        "groups": tables.groups(latest, contents) if "group" in table else None,
        "statistics": tables.statistics(table, contents),
        "diagnostics": figures.of_checks(table),
        "estimates": tables.estimates(table, contents),
    }


def _key_figures(table: pd.DataFrame, contents: Contents) -> list[tuple[str, str, str]]:
    """Each is a figure, what it is, and what to compare it with."""
    count, direct = len(table), int(table[["direct", "direct_cv"]].notna().any(axis=1).sum())
    fit, limit = int(table["publish"].sum()), f"CV at most {contents.max_cv:g}%"
    spec = tables.value_format(table)
    low, middle, high = tables.numbers(table["estimate"].quantile([0, 0.5, 1]), spec)
    surveyed, precise, gain = "", f"of {count:,}", ""
    if direct:
        surveyed = f"{'all' if direct == count else f'{direct:,}'} with a direct estimate"
    if table["direct_cv"].notna().any():
        precise = f"{(table['direct_cv'] <= contents.max_cv).sum():,} from the survey alone"
        gain = f"{table['direct_cv'].median():,.1f}% from the survey alone"
    cv = table["cv"].dropna()
    return [
        (f"{count:,}", "areas" if table.index.nlevels == 1 else "estimates", surveyed),
        (f"{fit:,}", f"fit to publish ({limit})", precise),
        (f"{cv.median():,.1f}%" if len(cv) else "none", "median CV", gain),
        (middle, "median estimate", f"from {low} to {high}"),
    ]


def _change(
    table: pd.DataFrame, response: object, shapes: Map | None, contents: Contents
) -> dict[str, Any] | None:
    """Between the last two times that were surveyed."""
    surveyed = table.dropna(subset="direct")
    last = rows.times(table if surveyed.empty else surveyed)[-2:].tolist()
    if len(last) < 2 or contents.change is None:
        return None
    try:
        change = rows.by_response(contents.change(*last, level=contents.level))[response]
    except InputError as refusal:
        return {"span": "", "sentence": f"The change is not shown. {refusal}", "table": None}
    about = rows.at_time(table, last[1])[0].filter(["name", "label", "group"])
    change = change.dropna(subset="estimate").join(about)
    span = "from " + " to ".join(map(rows.time_text, last))
    rose, fell = (change["ci_low"] > 0).sum(), (change["ci_high"] < 0).sum()
    return {
        "span": span,
        "sentence": f"Of {len(change):,} areas, {rose:,} clearly rose and {fell:,} clearly fell: "
        f"the {contents.percent} interval of their change lies on one side of zero.",
        "pictures": [figures.of_change(change, f"change {span}", shapes)] if shapes else [],
        "table": tables.changes(change, contents),
    }
