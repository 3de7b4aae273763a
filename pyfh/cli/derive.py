"""`pyfh derive`: from saved fits to the estimates of a quantity that follows from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pyfh
from pyfh.cli.fit import BatchOptions, FitOptions, OutputOptions, check, recipe_for, write_results
from pyfh.cli.options import ConstraintOptions, Text, option
from pyfh.cli.parsing import Argument
from pyfh.errors import InputError, listing


@dataclass(kw_only=True)
class DeriveOptions:
    expression: Annotated[str, Argument(help='Arithmetic on the fits, such as "acres * share".')]
    fit: Annotated[
        list[str],
        option("A saved fit and its name; repeatable. Columns are the first one's.", "NAME=FILE"),
    ]
    name: Annotated[Text, option("What the quantity is.", "TEXT")] = None
    benchmark: Annotated[Text, option("Adjust the draws to this total.", "VALUE")] = None
    benchmark_se: Annotated[Text, option("That total's standard error.", "VALUE")] = None
    benchmark_method: Annotated[str, option("How to adjust them.", "ratio|difference")] = "ratio"
    weights: Annotated[Text, option("Weights in every sum.", "COLUMN")] = None
    by: Annotated[Text, option("Groups that each have a total.", "COLUMNS")] = None


def from_expression(expression: str, fits: dict[str, Any], name: str, bounded: bool = True) -> Any:
    """The fit of some arithmetic on named fits. Its columns are those of the first."""
    from pyfh.sae.derived import argument_names
    from pyfh.sae.inputs.arithmetic import compute
    from pyfh.sae.inputs.spelling import variables

    names = [term for key, fit in fits.items() for term in argument_names(key, fit)]
    if unknown := [term for term in variables(expression) if term not in (*names, "pi")]:
        raise InputError(
            f"the expression has {listing(unknown)}, but the fits are {listing(names)}"
        )

    def function(*draws: Any) -> Any:
        return compute(expression, dict(zip(names, draws, strict=True)).__getitem__)

    return pyfh.derive(function, *fits.values(), name=name, bounded=bounded)


def derive(given: DeriveOptions, output: OutputOptions) -> None:
    """Compute a quantity from saved fits, draw by draw."""
    import pandas as pd

    paths = {name.strip(): Path(path) for name, _, path in (x.partition("=") for x in given.fit)}
    if len(paths) < len(given.fit) or Path() in paths.values():
        raise InputError("give each --fit as NAME=FILE, with a name of its own")
    sums = ConstraintOptions(weights=given.weights, by=given.by)
    how = FitOptions(
        benchmark=given.benchmark,
        benchmark_se=given.benchmark_se,
        benchmark_method=given.benchmark_method,
    )
    check(sums, list(paths.values()), how, output, BatchOptions())
    fits = {name: pyfh.load(path) for name, path in paths.items()}
    result = from_expression(given.expression, fits, given.name or given.expression)
    table, source = result.spec.columns.data, next(iter(paths.values()))
    time = {"time": result.spec.arguments["time"]}
    recipe = recipe_for(
        "", time, pd.DataFrame() if table is None else table, sums, how, output, source
    )
    write_results(
        recipe, result.benchmark(**recipe.benchmark) if recipe.benchmark else result, output
    )
