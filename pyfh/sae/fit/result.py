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
from pyfh.sae.assess.checks import Checks, Evidence, Finding, area_checks, check
from pyfh.sae.assess.goodness import goodness
from pyfh.sae.core.horseshoe import FEW
from pyfh.sae.core.part import Orders
from pyfh.sae.fit import archive, disclosure
from pyfh.sae.fit.benchmarking import Record, standing, totals_of
from pyfh.sae.fit.change import cells_of_two, change_table
from pyfh.sae.fit.covariates import designs, ranking
from pyfh.sae.fit.groups import (
    group_estimates,
    is_total,
    natural_range,
    report_groups,
    usual_weights,
)
from pyfh.sae.fit.naming import area_names, relabelled
from pyfh.sae.fit.publish import MAX_CV, check_arguments, shielded, with_rounded
from pyfh.sae.fit.rounding import Unit, controlled, units_of
from pyfh.sae.fit.settings import description, quantity, settings
from pyfh.sae.fit.wholes import unit_sums
from pyfh.sae.inputs.columns import Codes, Column, Mask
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


def _without_sums(finding: Finding) -> Finding:
    """The check of the level quotes sums, from which a withheld figure could be had."""
    if finding.check != "Level" or finding.ok is None:
        return finding
    side = "above" if finding.statistic > 0 else "below"
    verdict = "agree with the survey's" if finding.ok else f"are too far {side} the survey's"
    return finding._replace(sentence=f"In sum, the sampled areas' estimates {verdict}.")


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
    def _latent(self) -> Spec:
        """The model that has the regression."""
        return self.spec

    @property
    def benchmarks(self) -> list[Record]:
        return self.info.get("benchmarks", [])

    def _latest_totals(self) -> Totals | None:
        """The latest benchmark's, or else the constraints'."""
        return totals_of(self.benchmarks[-1]) if self.benchmarks else self.spec.region.totals

    @property
    def totals(self) -> Totals | None:
        """The latest totals that the estimates meet, and every draw."""
        totals = self._latest_totals()
        return totals if totals and totals.binding else None

    def _held(self) -> list[Totals]:
        """Every set of totals that the estimates meet."""
        added = map(totals_of, standing(self.benchmarks))
        return [totals for totals in (*self.spec.region.sets, *added) if totals.binding]

    def _adds_up(self) -> bool:
        return is_total(self.spec, self._latest_totals())

    def _averaged_by(self) -> Array | None:
        return usual_weights(self.spec, self._latest_totals())

    def _given_bounds(self) -> Array:
        """Rows of lower and upper bounds; not the region's, which totals may have closed."""
        given, bounds = self.spec.constraints, np.empty((2, len(self.spec.areas)))
        bounds[0] = -np.inf if given.lower is None else given.lower
        bounds[1] = np.inf if given.upper is None else given.upper
        each = [bounds, *(x["bounds"] for x in self.benchmarks if "bounds" in x)]
        return np.array([np.max(each, axis=0)[0], np.min(each, axis=0)[1]])

    def _range(self) -> Array:
        return natural_range(self.spec)

    def _bounds(self) -> Array:
        """All that limits each area by itself."""
        each = np.array([self._given_bounds(), self._range(), self.spec.areas.range])
        bounds = np.array([each[:, 0].max(axis=0), each[:, 1].min(axis=0)])
        return np.where(self.spec.areas.exact, self.spec.areas.direct, bounds)

    def _private_bounds(self) -> Array:
        return disclosure.private(self._given_bounds())

    def _confidential(self, certain: Mask) -> Mask:
        """The areas whose value is known, and is that of one or two units."""
        return certain & disclosure.too_few(disclosure.units(self.spec))

    def _settled(self) -> Mask:
        """The areas whose draws have converged."""
        return np.full(len(self.spec.areas), self.converged)

    def _evidence(self) -> Evidence:
        raise NotImplementedError

    def _method(self) -> str:
        raise NotImplementedError

    def _readings(self) -> list[str]:
        """What was repaired or assumed, and how the inputs were read."""
        repaired = [self.info["repaired"]] if "repaired" in self.info else []
        notes = dict.fromkeys(self.info.get("notes", []) + self.spec.columns.notes)
        return [*repaired, *self.info.get("assumed", []), *notes, *self._strongest()]

    def _strongest(self) -> list[str]:
        if designs(self._latent)[0].shape[1] <= FEW + 1:
            return []
        names = listing(self.covariates().index[:FEW])
        return [f"The covariates that matter most are {names}: see covariates()."]

    def _heading(self) -> str:
        return f"{self.spec}\n{self._method()}"

    def _area_columns(self, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        raise NotImplementedError

    def estimates(self, level: float = 0.95) -> pd.DataFrame:
        """By area, in input order: direct, direct_se, estimate, sd, cv (%), ci_low and ci_high."""
        areas = self.spec.areas
        direct = {"direct": areas.direct, "direct_se": areas.direct_se}
        return frame(direct | self._area_columns(level), areas.labels)

    def covariates(self, level: float = 0.95) -> pd.DataFrame:
        """The covariates, ranked by how much they matter to the areas' estimates.

        ``effect`` is what one sd of a covariate, over the areas, adds on the model's scale, and
        ``importance`` is its percentage of all the effects' sizes. Correlated covariates share it.
        """
        return ranking(self._latent, self.summary(level))

    def _change_columns(self, first: Codes, second: Codes, level: float) -> dict[str, Array]:
        raise NotImplementedError

    def change(self, start: object, end: object, level: float = 0.95) -> pd.DataFrame:
        """By area, its value at the time ``end`` less that at ``start``, as in ``estimates``.

        An area that has no row for one of them is left blank.
        """
        return change_table(self.spec, start, end, partial(self._change_columns, level=level))

    def difference(self, first: object, second: object, level: float = 0.95) -> pd.DataFrame:
        """The ``first`` area less the ``second``, with its sd and interval, at each time."""
        ours, theirs, labels = cells_of_two(self.spec.columns, first, second)
        return frame(self._change_columns(theirs, ours, level), labels).drop(columns="cv")

    def check(self, neighbours: Any = None) -> Checks:
        """Outliers, tests of fit, the gain in CV and conflict with constraints, in sentences.

        With ``neighbours``, as `BYM2` takes them, or a spatial effect, Moran's test is among them.
        """
        return check(self._evidence(), neighbours)

    def _area_table(self, level: float = 0.95) -> pd.DataFrame:
        """The estimates, with each area's checks and its ``lower`` and ``upper`` bounds."""
        table = self.estimates(level).join(area_checks(self._evidence()).drop(columns="cv"))
        bounds = self._given_bounds()
        table["lower"], table["upper"] = np.where(np.isfinite(bounds), bounds, np.nan)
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
        ``"covariates"`` shows those that matter most.
        """
        from pyfh.plots import covariates
        from pyfh.plots.areas import plot

        if kind == "covariates":
            return covariates.plot(self.covariates())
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

        ``geojson`` is any map: GeoJSON, a shapefile, a GeoPackage, GeoParquet or a GeoDataFrame.
        A panel is mapped at ``time``, by default the latest. Each response has its own map.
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

    def to_geodataframe(
        self, geojson: "MapSource", key: str | None = None, table: pd.DataFrame | None = None
    ) -> Any:
        """``estimates()``, or a ``table`` such as ``publish()``, with the areas' shapes.

        The map and ``key`` are as for ``plot_map``. It keeps the map's properties and projection.
        """
        from pyfh.io.shapes import joined

        return joined(self.estimates() if table is None else table, geojson, key)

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
        round_to: Unit | None = None,
        disclose: bool = False,
    ) -> None:
        """Write one self-contained HTML page: maps, checks, estimates and how they were made.

        ``names`` is a column of the areas' names. ``by`` is one of groups, such as states, which
        get a table; ``weights`` average the areas within them. The figures are those of
        ``publish``, with its ``max_cv``, ``round_to`` and ``disclose``. ``source`` names the input
        file, ``geojson`` and ``key`` are as for ``plot_map``, and ``neighbours`` as for ``check``.
        """
        from pyfh.report import Contents, require_writable, write_report

        require_writable(path, len(self.spec.areas))
        spec, evidence, parameters = self.spec, self._evidence(), self.summary(level)
        table = self._named_table(names, level)
        shown = self.publish(max_cv, round_to, level, disclose=disclose)
        blank = shown["estimate"].isna()
        hidden = (shown["direct"].isna() & table["direct"].notna()) | blank
        table[shown.columns] = shown
        table["residual"], table["outlier"] = (
            table["residual"].mask(hidden),
            table["outlier"] & ~hidden,
        )
        if not disclose:
            private = np.isfinite(self._private_bounds()).T
            table[["lower", "upper"]] = table[["lower", "upper"]].mask(private)
        groups, figure = report_groups(spec, by, table.get("name")), ""
        if groups is None and weights is not None:
            raise InputError("weights= average the areas of each group: give the groups with by=.")
        if groups is not None:
            table["group"] = groups.by_area()
            shares = self._averaged_by() if weights is None else spec.columns.weights(weights)
            if shares is not None or self._adds_up():
                figure = "total" if shares is None else "average"
                sums = group_estimates(table, shares, getattr(self, "aggregate", None), level)
                table = pd.concat([table, sums], axis=1)
        if neighbours is not None:
            from pyfh.sae.inputs.neighbours import adjacency

            neighbours = adjacency(neighbours, areas_of(spec.columns).labels)
        named = relabelled(self, table["label"]) if "label" in table else self
        findings, notes = named.check(neighbours).findings, named._notes()
        if hidden.any():
            findings = tuple(map(_without_sums, findings))
            notes.append(
                f"So that no respondent is disclosed, {(hidden & ~blank).sum():,} direct estimates "
                f"from fewer than three records are not shown, nor any figure of {blank.sum():,} "
                "rows."
            )
        blank_areas = table.index[blank].get_level_values(0)

        def change(start: object, end: object, level: float) -> pd.DataFrame:
            return self.change(start, end, level).drop(index=blank_areas)

        contents = Contents(
            title=title,
            quantity=quantity(spec),
            method=description(spec, evidence.bayesian, derived=parameters.empty),
            source=None if source is None else os.path.basename(source),
            notes=notes,
            findings=findings,
            level=level,
            max_cv=max_cv,
            areas=table,
            grouped_by=str(groups.labels.name or "group") if groups else "",
            group_figure=figure,
            change=change,
            goodness=goodness(evidence),
            parameters=parameters,
            covariates=None if parameters.empty else ranking(self._latent, parameters),
            settings=settings(spec, self._method(), self.info, self._held(), round_to),
        )
        write_report(contents, path, geojson, key)

    def publish(
        self,
        max_cv: float = MAX_CV,
        round_to: Unit | None = None,
        level: float = 0.95,
        *,
        at_most: Column | None = None,
        disclose: bool = False,
    ) -> pd.DataFrame:
        """``estimates`` with a flag, ``publish``: the CV is at most ``max_cv`` and all converged.

        ``round_to`` is a unit such as 100 or 0.1, or units by size, as ``{0: 10, 1000: 100}``.
        Rounded estimates keep their totals, and stay ``at_most`` these values, such as the
        published figures of a larger quantity. Their CV counts the error of rounding.

        Unless told to ``disclose``, it shows no direct estimate from fewer than three records, no
        exact value of fewer than three units, and no limit from which an area's bound can be read.
        """
        check_arguments(max_cv, round_to)
        table, columns = self.estimates(level), self.spec.columns
        values, held = table["estimate"].to_numpy(), self._held() + unit_sums(self.spec)
        confidential = self._confidential(disclosure.certain(table))
        units = np.zeros(len(values)) if round_to is None else units_of(round_to, values)
        most = columns.numbers(np.inf if at_most is None else at_most, "at_most", infinite=True)
        columns.refuse(
            values > most + units + 1e-12 * np.abs(most),
            "The estimate is above at_most by more than rounding can mend",
            "Give that limit to the model, as a bound or with derive().",
        )
        if not disclose:
            table = disclosure.blurred(table, self._private_bounds(), self._range(), level)
        if round_to is not None:
            table = with_rounded(
                table, controlled(values, units, self._bounds(), most, held), units
            )
        if not disclose:
            table.loc[
                disclosure.records(self.spec) < disclosure.FEWEST, ["direct", "direct_se"]
            ] = np.nan
            table.loc[shielded(columns, table, units, confidential, held)] = np.nan
        return table.assign(publish=(table["cv"] <= max_cv) & self._settled())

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

    def _parameter_table(self, table: dict[str, Array]) -> pd.DataFrame:
        """The summary of a posterior, without the moments that do not exist."""
        orders, names = self._moment_orders(), self.spec.parameter_names
        others = [orders.variables.get(name, np.inf) for name in names[len(orders.beta) :]]
        order = np.concatenate([orders.beta, others])
        blank_moments(table, order, positive=np.arange(len(names)) >= len(orders.beta))
        return frame(table, names)

    def _moment_notes(self) -> list[str]:
        orders = self._moment_orders()
        least = orders.theta.min() if self.spec.areas.link.linear else np.inf
        if min(*orders.variables.values(), orders.beta.min(), least) > 2:
            return []
        return [
            "A mean or sd shown as inf or NaN does not exist in this model: use the median and "
            "the interval. An area without a mean has its median as its estimate."
        ]
