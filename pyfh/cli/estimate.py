"""`pyfh estimate`: from a survey's records to estimates by area."""

import fnmatch
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pyfh
from pyfh.cli.fit import BatchOptions, FitOptions, OutputOptions, carry_out, check, recipe_for
from pyfh.cli.options import (
    ConstraintOptions,
    NeighbourOptions,
    Several,
    Text,
    amount,
    correlations,
    labels,
    names,
    option,
    parse_value,
    several,
)
from pyfh.cli.parsing import Argument
from pyfh.errors import InputError
from pyfh.sae.registry import OPTIONS

if TYPE_CHECKING:
    import pandas as pd

Number = float | None
_INDICATORS = "With a census, one or more of headcount, gap, severity, mean, quantile and gini."


@dataclass(kw_only=True)
class RecordOptions(NeighbourOptions, ConstraintOptions):
    """The arguments of `UnitLevel`, under the same names."""

    file: Annotated[Path, Argument(help="The records: a row for each sampled unit.")]
    formula: Annotated[str, option('Such as "income ~ age + C(education)".', "FORMULA")]
    area: Annotated[
        str, option("The column or columns that name the area, in every file.", "COLUMNS")
    ]
    areas: Annotated[Path | None, option("Each area's size and covariate means.", "FILE")] = None
    population: Annotated[Text, option("Its column of the areas' units.", "COLUMN")] = None
    census: Annotated[Path | None, option("Or a row for each unit.", "FILE")] = None
    count: Annotated[Text, option("How many units each of its rows stands for.", "COLUMN")] = None
    statistic: Annotated[Text, option("What to estimate.", "mean|proportion|total|shares")] = None
    weight: Annotated[Text, option("The sampling weights.", "COLUMN")] = None
    strata: Annotated[Text, option("The strata.", "COLUMN")] = None
    cluster: Annotated[Text, option("The survey's clusters.", "COLUMN")] = None
    replicates: Annotated[Several, option("Or its replicate weights, as in rw*.", "COLUMNS")] = None
    replicate_method: Annotated[Text, option("How they were made.", "sdr|brr|fay|jk1|...")] = None
    fay_rho: Annotated[Number, option("Fay's coefficient.", "SHARE")] = None
    scale: Annotated[Number, option("The multiplier of their squares.", "NUMBER")] = None
    indicator: Annotated[Several, option(_INDICATORS, "NAMES")] = None
    line: Annotated[Text, option("The poverty line, or a column of lines.", "AMOUNT")] = None
    persons: Annotated[Text, option("Each household's size, to count people.", "COLUMN")] = None
    quantile: Annotated[Number, option("Which quantile, such as 0.5.", "SHARE")] = None
    shift: Annotated[Number, option("Fit log(y + shift); by default learned.", "AMOUNT")] = None
    prior: Annotated[Text, option(OPTIONS["prior"].help, "PRIOR")] = None
    nested_in: Annotated[Text, option(OPTIONS["nested_in"].help, "COLUMN")] = None
    tau_prior: Annotated[Text, option(OPTIONS["tau_prior"].help, "PRIOR")] = None
    residual: Annotated[Text, option(OPTIONS["residual"].help, "KIND")] = None
    time: Annotated[Text, option("The column of times, in every file.", "COLUMN")] = None
    effects: Annotated[Several, option(OPTIONS["effects"].help, "EFFECTS")] = None
    error_correlation: Annotated[Several, option(OPTIONS["error_correlation"].help, "VALUES")] = (
        None
    )
    separator: Annotated[Text, option("The field separator, or tab.", "CHARACTER")] = None
    encoding: Annotated[Text, option("The text's encoding, such as cp1250.", "NAME")] = None
    decimal: Annotated[Text, option("The decimal mark.", ".|,")] = None
    missing: Annotated[Several, option("A mark for a missing number; repeatable.", "TEXT")] = None

    def read(self, path: Path, text: list[str], by_area: bool = False) -> "pd.DataFrame":
        """A unit is never a total, whatever it looks like; an area's row may be one."""
        area, *within = several(self.area) or [self.area]
        return pyfh.read_table(
            path,
            area=area if by_area else None,
            text=[area, *text],
            each=[*within, *filter(None, [self.time])] if by_area else (),
            missing=self.missing or (),
            decimal=self.decimal,
            separator=self.separator,
            encoding=self.encoding,
            keep_totals=not by_area,
        )

    def read_census(self, groups: list[str], each: list[str]) -> "pd.DataFrame":
        """``groups`` are its columns that group the areas. A covariate among them stays one."""
        from pyfh.io.columns import find_column, match_column
        from pyfh.sae.inputs.formulas import variables

        assert self.census is not None
        covariates = variables(self.formula)
        census = self.read(self.census, [g for g in groups if not match_column(covariates, g)])
        wanted = filter(None, [*several(self.area), self.time, *each])
        keys = [key for name in wanted if (key := match_column(census.columns, name))]
        for name in groups if keys else ():
            if census.groupby(keys)[find_column(census, name)].nunique().max() > 1:
                raise InputError(
                    f"{name!r} varies within areas of the census, so it cannot group them. Give a "
                    "column that has one value in each area, such as its region"
                )
        return census


@dataclass(kw_only=True)
class Batches(BatchOptions):
    """--cluster is the survey's here."""

    scheduler: Annotated[Text, option("Or a dask scheduler.", "ADDRESS")] = None


def _matching(table: "pd.DataFrame", patterns: list[str]) -> list[str]:
    """A pattern that matches no column stays, for the model to refuse."""
    headers = list(map(str, table.columns))
    return [name for x in patterns for name in fnmatch.filter(headers, x) or [x]]


def estimate(model: RecordOptions, how: FitOptions, output: OutputOptions, batch: Batches) -> None:
    """Estimate each area's mean, total, proportion, shares or poverty from a survey's records."""
    if not (model.areas or model.census):
        raise InputError("give the areas' sizes and covariate means with --areas, or --census")
    inputs = [model.file, model.areas, model.census, model.neighbours]
    check(model, [*filter(None, inputs)], how, output, batch)
    records = model.read(model.file, [*filter(None, [model.strata, model.cluster])])
    frames = {}
    texts = (model.by, model.nested_in, output.aggregate, output.report_by)
    groups = [name for text in texts for name in several(text)]
    if model.areas:
        frames["areas"] = model.read(model.areas, groups, by_area=not names(batch.each))
    if model.census:
        frames["census"] = model.read_census([] if model.areas else groups, names(batch.each))
    table = frames["areas" if model.areas else "census"]
    same = ["count", "statistic", "weight", "strata", "persons", "quantile", "shift", "time"]
    same += ["replicate_method", "fay_rho", "scale"]
    arguments = {name: getattr(model, name) for name in same} | {"area": several(model.area)}
    arguments |= {"indicator": names(model.indicator) or None, "line": amount(model.line)}
    arguments["replicates"] = _matching(records, names(model.replicates)) or None
    arguments["nested_in"] = labels(table, model.nested_in)
    arguments |= {
        name: parse_value(getattr(model, name)) for name in ("prior", "tau_prior", "residual")
    }
    arguments |= {"population": amount(model.population), "cluster": model.cluster}
    arguments["effects"] = model.effects_of(model.effects)
    arguments["error_correlation"] = correlations(model.error_correlation)
    arguments["constraints"] = model.constraints(table)
    recipe = recipe_for(model.formula, arguments, table, model, how, output, model.file)
    carry_out(replace(recipe, frames=frames), records, how, output, batch, batch.scheduler)
