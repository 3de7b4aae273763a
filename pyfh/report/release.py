"""The page of a release. It has only what the release's own tables have, so it can be published."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd

from pyfh.errors import listing
from pyfh.io.writing import PathLike, atomic_write, check_destination
from pyfh.report.tables import Column, Table, heading, numbers, value_format
from pyfh.report.templates import template


def _table(table: pd.DataFrame, quantities: Sequence[str]) -> Table:
    table = table.reset_index()
    labels = table.columns[: table.columns.tolist().index(quantities[0])]
    columns = [
        Column(heading(name), ["" if pd.isna(x) else str(x) for x in table[name]], "text")
        for name in labels
    ]
    for name in quantities:
        figures = table[[name, f"{name}_low", f"{name}_high"]]
        figures = figures.set_axis(["estimate", "ci_low", "ci_high"], axis=1)
        spec, titles = value_format(figures), (heading(name), "from", "to")
        columns += [
            Column(x, numbers(figures[k], spec)) for x, k in zip(titles, figures, strict=True)
        ]
        columns.append(Column("CV (%)", numbers(table[f"{name}_cv"], "z,.1f")))
    columns.append(Column("Withheld", table["reason"].tolist()))
    return Table(columns, np.where(table["publish"], "", "withheld").tolist())


def write_release(
    tables: Mapping[str, pd.DataFrame],
    quantities: Sequence[str],
    level: float,
    settings: Mapping[str, str],
    title: str | None,
    path: PathLike,
) -> None:
    check_destination(path, (".html", ".htm"))
    sections = [
        {
            "name": name,
            "published": int(table["publish"].sum()),
            "reasons": table["reason"][~table["publish"]].value_counts().to_dict(),
            "table": _table(table, quantities),
        }
        for name, table in reversed(list(tables.items()))
    ]
    page = template("release.html").render(
        title=title or f"Estimates of {listing(quantities, 10)}",
        date=date.today().isoformat(),
        percent=f"{100 * level:g}%",
        sections=sections,
        settings=settings,
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
