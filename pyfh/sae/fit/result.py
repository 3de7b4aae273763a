"""What the results of all three ways of fitting have in common."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.columns import find_column
from pyfh.io.writing import PathLike
from pyfh.posterior import Array, Displayed, frame
from pyfh.sae.assess.checks import Checks, Evidence, area_checks, check
from pyfh.sae.assess.goodness import goodness
from pyfh.sae.core.part import Orders
from pyfh.sae.fit import archive
from pyfh.sae.fit.change import change_table
from pyfh.sae.fit.groups import group_estimates, group_weights, report_groups
from pyfh.sae.fit.naming import area_names, relabelled
from pyfh.sae.fit.publish import MAX_CV, publication_table
from pyfh.sae.fit.settings import description, quantity, settings
from pyfh.sae.inputs.columns import Codes, Column
from pyfh.sae.inputs.panel import areas_of
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec
from pyfh.sae.tails import blank_moments, fitted_orders

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyfh.io.shapes import MapSource

_ONE_SD = 0.682689492137


def estimate_columns(
    describe: Callable[[float], dict[str, Array]], level: float, order: Array, linear: bool
) -> dict[str, Array]:
    """The published columns, from what ``describe`` gives for a level.

    Where a posterior has no mean, the estimate is its median. Where only the link takes away its
    sd, half the width of its central 68% stands in.
    """
    table = describe(level)
    blank_moments(table, order)
    if not linear and (order <= 2).any():
        central = describe(_ONE_SD)
        table["sd"] = np.where(order > 2, table["sd"], (central["ci_high"] - central["ci_low"]) / 2)
    estimate, sd = np.where(order > 1, table["mean"], table["median"]), table["sd"]
    with np.errstate(all="ignore"):
        cv = np.where(sd == 0, 0.0, 100 * sd / np.abs(estimate))
    limits = {name: table[name] for name in ("ci_low", "ci_high")}
    return {"estimate": estimate, "sd": sd, "cv": cv, **limits}


class AreaResult(Displayed):
    """Estimates for a model's areas. ``info`` records how they were made."""

    spec: Spec
    #: What made this result, for the user; nothing here reads it.
    model: Any
    info: dict[str, Any]

    @property
    def converged(self) -> bool:
        return True

    @property
    def totals(self) -> Totals | None:
        """The totals that the estimates meet."""
        return None

    def _evidence(self) -> Evidence:
        raise NotImplementedError

    def _method(self) -> str:
        raise NotImplementedError

    def _readings(self) -> list[str]:
        """What was repaired or assumed, and how the inputs were read."""
        repaired = [self.info["repaired"]] if "repaired" in self.info else []
        return repaired + self.info.get("assumed", []) + self.spec.columns.notes

    def _heading(self) -> str:
        return f"{self.spec}\n{self._method()}"

    def _area_columns(self, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def _estimate_columns(self, level: float) -> dict[str, Array]:
        areas = self.spec.areas
        return {"direct": areas.direct, "direct_se": areas.direct_se} | self._area_columns(level)

    def _summary(self, level: float) -> tuple[dict[str, Array], list[str]]:
        """The columns of the summary, and the names of its rows."""
        raise NotImplementedError

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        raise NotImplementedError

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """By area, in input order: direct, direct_se, estimate, sd, cv (%), ci_low and ci_high."""
        return frame(self._estimate_columns(level), self.spec.areas.labels)

    def _change_columns(self, first: Codes, second: Codes, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def change(self, start: object, end: object, level: float = 0.95) -> pd.DataFrame:
        """By area, its value at the time ``end`` less that at ``start``, as in ``estimates``.

        An area that has no row for one of them is left blank.
        """
        return change_table(self.spec, start, end, partial(self._change_columns, level=level))

    def check(self, neighbours: Any = None) -> Checks:
        """Outliers, tests of fit, the gain in CV and conflict with constraints, in sentences.

        With ``neighbours``, as `BYM2` takes them, or a spatial effect, Moran's test is among them.
        """
        return check(self._evidence(), neighbours)

    def _area_table(self, level: float = 0.95) -> pd.DataFrame:
        """The estimates, with each area's checks and its ``lower`` and ``upper`` bounds."""
        table = self.estimates(level).join(area_checks(self._evidence()).drop(columns="cv"))
        for side in ("lower", "upper"):
            given = getattr(self.spec.constraints, side)
            table[side] = np.nan if given is None else np.where(np.isfinite(given), given, np.nan)
        return table

    def _named_table(self, names: Column | None, level: float = 0.95) -> pd.DataFrame:
        """`_area_table`, with each area's ``name`` and ``label`` if there are any."""
        return pd.concat([self._area_table(level), area_names(self.spec.columns, names)], axis=1)

    def plot(
        self,
        kind: str | None = None,
        *,
        names: Column | None = None,
        time: object = None,
        response: str | None = None,
        areas: Sequence[object] | None = None,
    ) -> "Figure":
        """``"direct"``, ``"intervals"``, ``"cv"``, ``"residuals"``, ``"qq"`` or ``"series"``.

        By default the first four, for each response. A panel's intervals are those of ``time``,
        by default the latest, and its series are those of ``areas``, by default a dozen.
        """
        from pyfh.plots.areas import plot

        return plot(self._named_table(names), kind, time, response, areas)

    def plot_map(
        self,
        geojson: "MapSource",
        key: str | None = None,
        column: str = "estimate",
        *,
        time: object = None,
        response: str | None = None,
    ) -> "Figure":
        """Map a column of ``estimates()`` or ``check().areas``; ``key`` is the areas' property.

        ``geojson`` is any map: GeoJSON, a shapefile, a GeoPackage or a GeoDataFrame. A panel is
        mapped at ``time``, by default the latest. Each response has its own map.
        """
        from pyfh.plots import maps, rows

        table = self._named_table(None)
        if column not in (numbers := table.columns.difference(["name", "label"], sort=False)):
            raise InputError(f"column must be one of {listing(numbers, 20)}, not {column!r}.")
        titled = {}
        for name, part in rows.by_response(table, response).items():
            shown, when = rows.at_time(part, time)
            titled[rows.subject(name, when)] = shown
        return maps.choropleth(titled, column, geojson, key)

    def report(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        names: Column | None = None,
        by: Column | None = None,
        weights: Column | None = None,
        max_cv: float = MAX_CV,
        level: float = 0.95,
        source: PathLike | None = None,
        geojson: "MapSource | None" = None,
        key: str | None = None,
        neighbours: Any = None,
    ) -> None:
        """Write one self-contained HTML page: maps, checks, estimates and how they were made.

        ``names`` is a column of the areas' names. ``by`` is one of groups, such as states, which
        get a table; ``weights`` average the areas within them. ``max_cv`` is as for ``publish``,
        ``source`` names the input file, and ``geojson`` and ``key`` are as for ``plot_map``.
        ``neighbours`` are as for ``check``.
        """
        from pyfh.report import Contents, require_writable, write_report

        require_writable(path, len(self.spec.areas))
        spec, evidence, parameters = self.spec, self._evidence(), self.summary(level)
        flags = self.publish(max_cv, level=level)["publish"]
        table = self._named_table(names, level).assign(publish=flags)
        groups, weighted = report_groups(spec, by, table.get("name")), None
        if groups is None and weights is not None:
            raise InputError("weights= average the areas of each group: give the groups with by=.")
        if groups is not None:
            table["group"] = groups.by_area()
            if weighted := group_weights(spec, self.totals, weights):
                sums = group_estimates(table, *weighted, getattr(self, "aggregate", None), level)
                table = pd.concat([table, sums], axis=1)
        if neighbours is not None:
            from pyfh.sae.inputs.neighbours import adjacency

            neighbours = adjacency(neighbours, areas_of(spec.columns).labels)
        named = relabelled(self, table["label"]) if "label" in table else self
        contents = Contents(
            title=title,
            quantity=quantity(spec),
            method=description(spec, evidence.bayesian, derived=parameters.empty),
            source=None if source is None else os.path.basename(source),
            notes=named._notes(),
            findings=named.check(neighbours).findings,
            level=level,
            max_cv=max_cv,
            areas=table,
            grouped_by=str(groups.labels.name or "group") if groups else "",
            group_figure=weighted[1] if weighted else "",
            change=getattr(self, "change", None),
            goodness=goodness(evidence),
            parameters=parameters,
            settings=settings(spec, self._method(), self.info, self.totals),
        )
        write_report(contents, path, geojson, key)

    def publish(
        self,
        max_cv: float = MAX_CV,
        round_to: float | None = None,
        level: float = 0.95,
        *,
        at_most: Column | None = None,
    ) -> pd.DataFrame:
        """``estimates`` with a flag, ``publish``: the CV is at most ``max_cv`` and all converged.

        ``round_to`` is a unit such as 100 or 0.1. Rounded estimates keep their bounds and totals.
        They also stay ``at_most`` these values, such as the published figures of a larger quantity.
        """
        table = self.estimates(level)
        return publication_table(
            self.spec, table, self.totals, self.converged, max_cv, round_to, at_most
        )

    def save(self, path: PathLike, data: bool | str | Sequence[str] = ()) -> None:
        """Write a file for `pyfh.load`, with the columns of the table that the model used.

        ``data`` names more columns to keep. True keeps them all, and False none.
        """
        table = None if data is False else self.spec.columns.data
        if table is not None and not isinstance(data, bool):
            names = [data] if isinstance(data, str) else data
            wanted = [*self.spec.columns.read, *(find_column(table, name) for name in names)]
            table = table.loc[:, table.columns.isin(wanted)]
        contents = {
            "info": self.info,
            "model": self.spec.arguments,
            "data": table,
            "estimates": self.estimates(),
            "draws": getattr(self, "arrays", None),
        }
        archive.write(path, contents)

    def _reach(self, name: str) -> float:
        """How far from zero the posterior takes a variable, but for a share of about 1e-4."""
        raise NotImplementedError

    def _moment_orders(self) -> Orders:
        return fitted_orders(self.spec, self._reach)

    def _parameter_table(self, table: dict[str, Array]) -> tuple[dict[str, Array], list[str]]:
        """The summary of a posterior, without the moments that do not exist."""
        orders, names = self._moment_orders(), self.spec.parameter_names
        others = [orders.variables.get(name, np.inf) for name in names[len(orders.beta) :]]
        order = np.concatenate([orders.beta, others])
        blank_moments(table, order, positive=np.arange(len(names)) >= len(orders.beta))
        return table, names

    def _moment_notes(self) -> list[str]:
        orders = self._moment_orders()
        least = orders.theta.min() if self.spec.areas.link.linear else np.inf
        if min(*orders.variables.values(), orders.beta.min(), least) > 2:
            return []
        return [
            "A mean or sd shown as inf or NaN does not exist in this model: use the median and "
            "the interval. An area without a mean has its median as its estimate."
        ]
