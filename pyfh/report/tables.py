"""A report's tables, as text."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyfh.plots import rows
from pyfh.report.contents import Contents

_PARAMETERS = {
    "mean": ("Estimate", ""),
    "sd": ("Standard error", ""),
    "median": ("Median", ""),
    "ci_low": ("Interval from", ""),
    "ci_high": ("to", ""),
    "geweke_p": ("Geweke p", ".2f"),
    "ess": ("Effective draws", ",.0f"),
    "rhat": ("R-hat", ".3f"),
}
_GOODNESS = {
    "explained": ("Variation between areas that the covariates explain", ".0%"),
    "direct_weight": ("Median weight of an area's own direct estimate", ".0%"),
    "log_likelihood": ("Log-likelihood", ",.1f"),
    "aic": ("AIC", ",.1f"),
    "bic": ("BIC", ",.1f"),
}


class Column(NamedTuple):
    """``role`` is "text" for a column of words, or a name by which the page's script finds it."""

    heading: str
    cells: Sequence[str]
    role: str = ""


class Table(NamedTuple):
    """The columns of text come first. ``marks`` are the rows' classes."""

    columns: list[Column]
    marks: Sequence[str] = ()

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def texts(self) -> int:
        return sum(column.role == "text" for column in self.columns)


def numbers(values: Iterable[float], spec: str) -> list[str]:
    return ["" if value != value else format(value, spec) for value in values]


def value_format(table: pd.DataFrame) -> str:
    """The decimals that rounding has left, or else two digits of the smaller sds."""
    shown = table[["estimate", "ci_low", "ci_high"]].dropna().to_numpy()
    for decimals in range(7) if shown.size else ():
        if (np.round(shown, decimals) == shown).all():
            return f"z,.{decimals}f"
    return _format(_typical(_sds(table)))


def _sds(table: pd.DataFrame) -> pd.Series:
    return (table["ci_high"] - table["ci_low"]) / 4


def _typical(errors: pd.Series) -> float:
    """A small one of those that are above zero."""
    errors = errors[np.isfinite(errors) & (errors > 0)]
    return errors.quantile(0.1) if len(errors) else np.inf


def _format(error: float) -> str:
    decimals = max(0, 1 - np.floor(np.log10(error))) if error < np.inf else np.inf
    return f"z,.{decimals:.0f}f" if decimals <= 10 else ",.12g"


def heading(name: object) -> str:
    text = str(name).replace("_", " ")
    return text[:1].upper() + text[1:]


def _who(table: pd.DataFrame, grouped_by: str) -> list[Column]:
    index = table.index
    columns = [Column(heading(index.names[0] or "area"), _texts(index.get_level_values(0)), "text")]
    if "name" in table:
        columns.insert(0, Column("Name", _texts(table["name"]), "text"))
    # A name such as "Adams County, Ohio" has its group in it already.
    if "group" in table:
        groups = _texts(table["group"])
        if not all(map(str.endswith, columns[0].cells, (f", {group}" for group in groups))):
            columns.append(Column(heading(grouped_by), groups, "text"))
    if index.nlevels > 1:
        when = [rows.time_text(time) for time in index.get_level_values(1)]
        columns.append(Column(heading(index.names[1] or "time"), when, "text"))
    return columns


def _texts(values: Iterable[object]) -> list[str]:
    return list(map(str, values))


def _with_interval(name: str, table: pd.DataFrame, spec: str) -> list[Column]:
    return [
        Column(name, numbers(table["estimate"], spec), "estimate"),
        Column("Margin of error", numbers((table["ci_high"] - table["ci_low"]) / 2, spec)),
        Column("Interval from", numbers(table["ci_low"], spec), "low"),
        Column("to", numbers(table["ci_high"], spec), "high"),
        Column("Standard error", numbers(table["sd"], spec)),
    ]


def estimates(table: pd.DataFrame, contents: Contents) -> Table:
    spec, z = value_format(table), NormalDist().inv_cdf((1 + contents.level) / 2)
    columns = [
        *_who(table, contents.grouped_by),
        *_with_interval("Estimate", table, spec),
        # Upwards, as in publish(), so that a withheld CV never reads as the limit.
        Column("CV (%)", numbers(np.ceil(10 * table["cv"] - 1e-9) / 10, "z,.1f")),
        Column("Publish", np.where(table["publish"], "yes", "no").tolist()),
    ]
    others = [
        ("Direct estimate", table["direct"], spec, "direct"),
        ("Direct margin", (z * table["direct_se"]).where(table["direct"].notna()), spec, ""),
        ("Residual", table["residual"], "z.1f", ""),
        ("Lower bound", table["lower"], spec, ""),
        ("Upper bound", table["upper"], spec, ""),
    ]
    columns += [
        Column(name, numbers(values, form), role)
        for name, values, form, role in others
        if values.notna().any()
    ]
    marks = np.char.add(
        np.where(table["publish"], "", "withheld "), np.where(table["outlier"], "outlier", "")
    )
    return Table(columns, np.char.strip(marks).tolist())


def changes(table: pd.DataFrame, contents: Contents) -> Table:
    verdict = np.select([table["ci_low"] > 0, table["ci_high"] < 0], ["rose", "fell"], "unclear")
    figures = _with_interval("Change", table, value_format(table))
    return Table([*_who(table, contents.grouped_by), *figures, Column("Direction", list(verdict))])


def groups(table: pd.DataFrame, contents: Contents) -> Table:
    """Of a table with a row for each area."""
    spec, each = value_format(table), table.groupby("group", sort=False, observed=True)
    first = each.head(1).set_index("group")
    columns = [
        Column(heading(contents.grouped_by), _texts(first.index), "text"),
        Column("Areas", numbers(each.size(), ",")),
        Column("Fit to publish", numbers(each["publish"].sum(), ",")),
    ]
    figures = []
    if kind := contents.group_figure:
        # An average is known better than its areas, and its margin may need another digit.
        margins = first["group_moe"][first["group_moe"] > 1e-9 * first["group_estimate"].abs()]
        own = _format(min(_typical(_sds(table)), 5 * _typical(margins)))
        figures += [
            (heading(kind), first["group_estimate"], own),
            ("Margin of error", first["group_moe"], own),
            (f"Direct {kind}", first["group_direct"], own),
        ]
    figures += [
        ("Lowest area", each["estimate"].min(), spec),
        ("Median area", each["estimate"].median(), spec),
        ("Highest area", each["estimate"].max(), spec),
        ("Median CV (%)", each["cv"].median(), ",.1f"),
        ("Median direct CV (%)", each["direct_cv"].median(), ",.1f"),
    ]
    columns += [Column(name, numbers(v, form)) for name, v, form in figures if v.notna().any()]
    return Table(columns)


def _five_digits(value: float) -> str:
    return "" if value != value else format(value, ",.0f" if 1e4 < abs(value) < 1e15 else ",.5g")


def parameters(summary: pd.DataFrame) -> Table:
    columns = [Column("Parameter", _texts(summary.index), "text")]
    for name in summary:
        title, spec = _PARAMETERS.get(str(name), (str(name), ""))
        cells = numbers(summary[name], spec) if spec else list(map(_five_digits, summary[name]))
        columns.append(Column(title, cells))
    return Table(columns)


def statistics(table: pd.DataFrame, contents: Contents) -> dict[str, str]:
    """How well the model fits. In brackets is what a right model would give."""
    lines = {}
    both, z = table[["direct", "estimate"]].dropna(), table["residual"].dropna().to_numpy()
    if len(both) > 2 and np.isfinite(both).all(axis=None) and (both.nunique() > 1).all():
        lines["Correlation of model and direct estimates"] = f"{np.corrcoef(both.T)[0, 1]:.3f}"
    for name, value in contents.goodness.items():
        if np.isfinite(value):
            lines[_GOODNESS[name][0]] = format(value, _GOODNESS[name][1])
    if len(z) > 3 and z.std() > 0:
        scores = (z - z.mean()) / z.std()
        lines |= {
            "Residuals within ±1.96 (expected: 95%)": f"{(np.abs(z) <= 1.96).mean():.1%}",
            "Mean of the residuals (expected: 0)": f"{z.mean():z.2f}",
            "Their standard deviation (expected: 1)": f"{z.std(ddof=1):.2f}",
            "Their skewness (expected: 0)": f"{np.mean(scores**3):z.2f}",
            "Their excess kurtosis (expected: 0)": f"{np.mean(scores**4) - 3:z.2f}",
        }
    return lines
