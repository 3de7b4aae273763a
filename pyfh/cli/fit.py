"""`pyfh fit`: from files to estimates, for one table or for each of many."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from click.exceptions import Exit

from pyfh.cli.options import (
    ConstraintOptions,
    ModelOptions,
    Several,
    Text,
    column,
    labels,
    names,
    option,
)
from pyfh.cli.parsing import Option
from pyfh.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from pyfh.sae.batch.recipe import Recipe
    from pyfh.sae.fit.result import AreaResult

#: The exit status when a fit did not converge, or some of a batch's groups failed.
INCOMPLETE = 3

Count = int | None
File = Path | None


@dataclass(kw_only=True)
class FitOptions:
    method: Annotated[
        Text,
        option(
            "A sampler (exact, gibbs, metropolis, structured), integrate, or an EBLUP (eblup, "
            "reml, ml, fh). By default the best sampler for the model.",
            "METHOD",
        ),
    ] = None
    draws: Annotated[Count, option("Draws to keep from each chain.  [default: 1000]", "N")] = None
    chains: Annotated[Count, option("Chains.  [default: 4]", "N")] = None
    burn: Annotated[Count, option("Iterations to discard; by default chosen.", "N")] = None
    thin: Annotated[Count, option("Iterations for each draw; by default chosen.", "N")] = None
    sweeps: Annotated[Count, option("Gibbs sweeps for each metropolis draw.", "N")] = None
    time_limit: Annotated[
        float | None, option("For one table's chains.  [default: 900]", "SECONDS")
    ] = None
    seed: Annotated[Count, option("Makes the run repeatable.", "N")] = None
    threads: Annotated[Count, option("Threads for one table's chains.", "N")] = None
    progress: Annotated[bool | None, option("By default shown in a terminal.")] = None
    benchmark: Annotated[
        Text, option("Adjust the fit afterwards to this total, given as --total is.", "VALUE")
    ] = None
    benchmark_se: Annotated[Text, option("That total's standard error.", "VALUE")] = None
    benchmark_method: Annotated[str, option("How to adjust them.", "ratio|difference")] = "ratio"


@dataclass(kw_only=True)
class OutputOptions:
    out: Annotated[File, option("The estimates, as .csv, .tsv, .xlsx or .parquet.", "FILE")] = None
    level: Annotated[float, Option(help="The intervals' probability.")] = 0.95
    max_cv: Annotated[float | None, option("Add a publish flag: CV at most this.", "PERCENT")] = (
        None
    )
    round_to: Annotated[float | None, option("Round, keeping totals and bounds.", "UNIT")] = None
    disclose: Annotated[
        bool, Option("--disclose", help="Publish the values of one or two units, and bounds.")
    ] = False
    above: Annotated[Text, option("Add the probability of exceeding this.", "VALUE")] = None
    keep: Annotated[Several, option("Input columns to copy into the estimates.", "COLUMNS")] = None
    summary: Annotated[File, option("The coefficients and variances.", "FILE")] = None
    aggregate: Annotated[Text, option("Sum the areas by these groups.", "COLUMNS")] = None
    average: Annotated[bool, Option("--average", help="Average them instead.")] = False
    aggregate_out: Annotated[File, option("Where those sums go.", "FILE")] = None
    change: Annotated[Text, option("Two times: each area's change between them.", "A,B")] = None
    change_out: Annotated[File, option("Where those changes go.", "FILE")] = None
    report: Annotated[File, option("An HTML report; with --each, a folder of them.", "PATH")] = None
    geojson: Annotated[File, option("The areas' shapes, for the report's map.", "FILE")] = None
    key: Annotated[Text, option("The shapes' property that names the areas.", "NAME")] = None
    title: Annotated[Text, option("The report's title.", "TEXT")] = None
    names: Annotated[Text, option("The areas' names, for the report.", "COLUMN")] = None
    report_by: Annotated[Text, option("Groups, such as states, for the report.", "COLUMN")] = None
    save: Annotated[File, option("The fit, for pyfh.load; with --each, a folder.", "PATH")] = None

    @property
    def tables(self) -> dict[str, Path]:
        paths = {"estimates": self.out, "summary": self.summary, "aggregates": self.aggregate_out}
        paths["changes"] = self.change_out
        return {name: path for name, path in paths.items() if path}


@dataclass(kw_only=True)
class BatchOptions:
    each: Annotated[Several, option("Fit each group of these columns apart.", "COLUMNS")] = None
    jobs: Annotated[Count, option("Processes to fit them; by default one a core.", "N")] = None
    folder: Annotated[
        File, option("Where finished groups are kept, to resume.  [default: OUT.groups]", "PATH")
    ] = None
    status: Annotated[File, option("How each group fared, as a table.", "FILE")] = None


@dataclass(kw_only=True)
class TableBatches(BatchOptions):
    cluster: Annotated[Text, option("Or a dask scheduler.", "ADDRESS")] = None


def fit(model: ModelOptions, how: FitOptions, output: OutputOptions, batch: TableBatches) -> None:
    """Fit a Fay-Herriot model to a table of direct estimates."""
    if model.add_areas and not model.join:
        raise InputError("--add-areas needs --join")
    check(
        model,
        [model.file, *(model.join or ()), *filter(None, [model.neighbours])],
        how,
        output,
        batch,
    )
    each = names(batch.each)
    table = model.read(
        [*each, *filter(None, [output.aggregate, output.names, output.report_by])],
        [*filter(None, [how.benchmark, how.benchmark_se, output.above])],
        each,
    )
    recipe = recipe_for(
        model.formula, model.arguments(table), table, model, how, output, model.file
    )
    if (flag := model.companion(table, "flag")) and flag not in recipe.keep:
        recipe = replace(recipe, keep=[*recipe.keep, flag])
    carry_out(recipe, table, how, output, batch, batch.cluster)


def carry_out(
    recipe: "Recipe",
    table: "pd.DataFrame",
    how: FitOptions,
    output: OutputOptions,
    batch: BatchOptions,
    scheduler: str | None,
) -> None:
    if each := names(batch.each):
        _fit_each(
            recipe, table, [column(table, name) for name in each], how, output, batch, scheduler
        )
    else:
        model = recipe.written_out(table).build(table)
        result = recipe.fit(model, how.seed, how.threads, how.progress)
        write_results(recipe, result, output)


def check(
    model: ConstraintOptions,
    inputs: list[Path],
    how: FitOptions,
    output: OutputOptions,
    batch: BatchOptions,
) -> None:
    """Refuse, before any work, options that would do nothing and files that cannot be written."""
    from pyfh.io.writing import TABLE_SUFFIXES, check_destination

    summed = model.total or model.max_total or how.benchmark
    grouped_by = output.aggregate or output.report_by
    needs: list[tuple[str, object, str, object]] = [
        ("--by", model.by, "--total, --max-total or --benchmark", summed),
        ("--weights", model.weights, "a total, --aggregate or --report-by", summed or grouped_by),
        ("--benchmark-method", how.benchmark_method != "ratio", "--benchmark", how.benchmark),
        ("--benchmark-se", how.benchmark_se, "--benchmark", how.benchmark),
        ("--average", output.average, "--aggregate", output.aggregate),
        ("--aggregate-out", output.aggregate_out, "--aggregate", output.aggregate),
        ("--change-out", output.change_out, "--change", output.change),
        ("--change", batch.each and output.change, "--change-out", output.change_out),
        ("--geojson", output.geojson, "--report", output.report),
        ("--key", output.key, "--geojson", output.geojson),
        ("--names", output.names, "--report", output.report),
        ("--report-by", output.report_by, "--report", output.report),
        ("--title", output.title, "--report", output.report),
        ("--each", batch.each, "--out", output.out),
        ("--aggregate", batch.each and output.aggregate, "--aggregate-out", output.aggregate_out),
    ]
    needs += [(f"--{name}", value, "--each", batch.each) for name, value in vars(batch).items()]
    for name, given, needed, present in needs:
        if given and not present:
            raise InputError(f"{name} needs {needed}")
    if batch.each and how.threads:
        raise InputError("with --each, use --jobs in place of --threads")

    if output.geojson and not output.geojson.is_file():
        raise InputError(f"there is no file {output.geojson}")

    tables = [*output.tables.values(), *filter(None, [batch.status])]
    others = [] if batch.each else [*filter(None, [output.report, output.save])]
    taken = {path.resolve() for path in (*inputs, output.geojson) if path}
    for path in tables + others:
        suffixes = (".html", ".htm") if path == output.report else ()
        check_destination(path, TABLE_SUFFIXES if path in tables else suffixes)
        if path.resolve() in taken:
            raise InputError(f"{path} is also an input or another output: choose a new name")
        taken.add(path.resolve())
    for path in filter(None, [batch.folder, output.report, output.save] if batch.each else []):
        if path.resolve() in taken:
            raise InputError(f"with --each, {path} must be a folder, and it is also a file here")


def recipe_for(
    formula: str,
    arguments: dict[str, Any],
    table: "pd.DataFrame",
    model: ConstraintOptions,
    how: FitOptions,
    output: OutputOptions,
    source: Path,
) -> "Recipe":
    """``table`` is the one with a row for each area."""
    from pyfh.sae.batch.recipe import SAMPLE_ARGUMENTS, Recipe

    sums, benchmark, aggregate = model.sums(table), None, None
    if how.benchmark:
        total = column(table, model.parsed(how.benchmark))
        benchmark = {"total": total, "method": how.benchmark_method, **sums}
        benchmark["se"] = column(table, model.parsed(how.benchmark_se))
    if output.aggregate:
        aggregate = sums | {"by": labels(table, output.aggregate), "average": output.average}
    report: dict[str, Any] = {"title": output.title, "geojson": output.geojson, "key": output.key}
    report |= {"names": column(table, output.names), "by": labels(table, output.report_by)}
    report |= {"weights": sums["weights"] if output.report_by else None, "source": source.name}
    return Recipe(
        formula,
        arguments,
        how.method,
        {name: getattr(how, name) for name in SAMPLE_ARGUMENTS if getattr(how, name) is not None},
        benchmark,
        aggregate,
        column(table, model.parsed(output.above)),
        output.level,
        output.max_cv,
        output.round_to,
        list(dict.fromkeys(column(table, name) for name in names(output.keep))),
        report if output.report else {},
        change=tuple(names([output.change or ""])) or None,
        disclose=output.disclose,
    )


def write_results(recipe: "Recipe", result: "AreaResult", output: OutputOptions) -> None:
    from pyfh.io import write_table

    tables = recipe.tables(result)
    if not result.converged:
        tables = {name: table.assign(status="unconverged") for name, table in tables.items()}
    for name, path in output.tables.items():
        write_table(tables[name], path)
    if output.save:
        result.save(output.save)
    if output.report:
        recipe.write_report(result, output.report)
    print(result)
    for name in ("estimates", "aggregates", "changes"):
        if name in tables and name not in output.tables:
            print(f"\n{tables[name].to_string(float_format='{:.8g}'.format)}")
    if not result.converged:
        raise Exit(INCOMPLETE)


def _fit_each(
    recipe: "Recipe",
    table: "pd.DataFrame",
    each: list[str],
    how: FitOptions,
    output: OutputOptions,
    options: BatchOptions,
    scheduler: str | None,
) -> None:
    from pyfh.io import write_table
    from pyfh.sae.batch.running import run_batch

    if recipe.model["area"] is None:
        raise InputError("--each needs --area")
    batch = run_batch(
        recipe,
        table,
        each,
        seed=how.seed,
        folder=options.folder or Path(f"{output.out}.groups"),
        save=output.save,
        report=output.report,
        jobs=options.jobs,
        cluster=scheduler,
        progress=how.progress,
    )
    print(batch.heading())
    for problem in batch.problems():
        print(problem, file=sys.stderr)
    if options.status:
        write_table(batch.status, options.status)
    for name, path in output.tables.items():
        batch.write(path, name)
    if not batch.ok:
        raise Exit(INCOMPLETE)
