"""The commands of ``python -m r_compare``."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Annotated

from click import echo
from click.exceptions import Exit

from pyfh.cli import run
from pyfh.cli.fit import FitOptions
from pyfh.cli.options import ModelOptions
from pyfh.cli.parsing import Argument, Commands, Option
from pyfh.errors import InputError, listing
from r_compare import headlines, registry, results, tables
from r_compare.parity import Check
from r_compare.requirements import what_to_install
from r_compare.timing import run_race

app = Commands("Compare pyfh with R.")

Quick = Annotated[bool, Option("--quick", help="Fewer draws, repeats and sizes.")]
Only = Annotated[
    list[str] | None, Option(help="Run only this case or subject; repeat it for more. See `list`.")
]
Folder = Annotated[Path, Option(help="Where the results are kept.")]
FOLDER = Path("comparison")


def _need_r() -> None:
    if message := what_to_install():
        raise InputError(message)
    if not find_spec("rpy2"):
        raise InputError("The comparison needs rpy2: run `pip install '.[r]'` in pyfh's folder.")


@dataclass(kw_only=True)
class Table(ModelOptions):
    """The options of `pyfh fit`, but with no file the built-in cases run."""

    file: Annotated[
        Path | None, Argument(help="A table of your own, to check instead of the cases.")
    ] = None  # type: ignore[assignment]
    formula: Annotated[str, Option(help="The model of that table.")] = ""


def _own_table(table: Table, how: FitOptions, only: list[str] | None) -> registry.Case[Check]:
    if not (table.file and table.formula) or only:
        raise InputError("To check your own table, give its file and --formula, and no --only.")
    if how.benchmark or how.method not in (None, "exact", "gibbs", "metropolis"):
        raise InputError(
            "parity compares a sampler's own draws: no --benchmark, integrate or EBLUP."
        )
    from r_compare.reference import check_model

    title, model = table.file.name, table.model()
    options = {k: v for k, v in vars(how).items() if v is not None and "benchmark" not in k}
    return lambda quick: [check_model(title, model, quick, **options)]


@app.add
def parity(
    table: Table, how: FitOptions, quick: Quick = False, only: Only = None, folder: Folder = FOLDER
) -> None:
    """Check that pyfh and R give the same answers; exit with status 1 if not."""
    if table == Table() and how == FitOptions():
        cases = registry.parity.select(only or ())
    else:
        cases = {"table": _own_table(table, how, only)}
    _need_r()
    checks = []
    for name, case in cases.items():
        for check in case(quick):
            echo(f"{name}: {check.title}: {check.verdict}", err=True)
            outcome = {"case": name, "verdict": check.verdict, "passed": check.passed}
            checks.append(asdict(check) | outcome)
    content = {"machine": results.machine(), "quick": quick, "checks": checks}
    results.save(folder / "parity.json", content)
    echo(tables.parity_table(checks).markdown())
    failed = sum(not check["passed"] for check in checks)
    echo(f"\nparity: {len(checks) - failed} passed, {failed} failed")
    if failed:
        raise Exit(1)


def _setting(result: tables.Result) -> list[object]:
    """What timings must share to stand in one table."""
    return [result["machine"] | {"date": None}, result["quick"], result["cpu_time"]]


@app.add
def bench(
    quick: Quick = False,
    only: Only = None,
    folder: Folder = FOLDER,
    cpu_time: Annotated[
        bool, Option("--cpu-time", help="Count processor time, for a busy machine.")
    ] = False,
) -> None:
    """Time pyfh and its peers side by side."""
    cases = registry.benchmark.select(only or ())
    _need_r()
    from threadpoolctl import threadpool_limits

    # This starts R, whose linear algebra must be loaded before its threads can be limited.
    conditions = {"machine": results.machine(), "quick": quick, "cpu_time": cpu_time}
    earlier = results.load(folder / "bench.json") if only else None
    if earlier and _setting(earlier) != _setting(conditions):
        raise InputError(
            f"The timings in {folder} are from another machine, other versions or other options, "
            "so these cannot join them. Choose another --folder, or run every case."
        )
    kept, order = earlier["races"] if earlier else [], list(registry.benchmark.select())
    races: list[tables.Result] = []
    for name, case in cases.items():
        began, timed = perf_counter(), []
        for race in case(quick):
            with threadpool_limits(1):
                timed.append({"case": name, **run_race(race, quick=quick, cpu=cpu_time)})
            size = f" ({race.size:,})" if race.size else ""
            echo(f"{race.title}{size}\n\n{tables.race_table(timed[-1]).markdown()}\n")
        echo(f"{name} took {perf_counter() - began:.0f} s", err=True)
        races += timed
        kept = [race for race in kept if race["case"] != name and race["case"] in order] + timed
        kept.sort(key=lambda race: order.index(race["case"]))
        results.save(folder / "bench.json", conditions | {"races": kept})
    if (targets := tables.target_table(races)).rows:
        echo(targets.markdown())


@app.add
def report(folder: Folder = FOLDER) -> None:
    """Write report.html from the results of `parity` and `bench`."""
    from r_compare.report import write_html

    timings, checks = (results.load(folder / name) for name in ("bench.json", "parity.json"))
    if not (timings or checks):
        raise InputError(f"{folder} holds no results. Run `parity` or `bench` first.")
    write_html(folder / "report.html", timings, checks)
    echo(f"Wrote {folder / 'report.html'}")


def _full_timings(folder: Path) -> tables.Result:
    timings = results.load(folder / "bench.json")
    if not timings or timings["quick"]:
        raise InputError(f"{folder} holds no full timings. Run `bench` without --quick first.")
    return timings


@app.add
def docs(
    folder: Folder = FOLDER,
    page: Annotated[Path, Option(help="The page to refresh.")] = Path("docs/performance.md"),
) -> None:
    """Refresh the performance page's figures, for each subject that `bench` has timed."""
    from r_compare.report import figures_of, write_between_marks

    timings = _full_timings(folder)
    timed = {race["case"] for race in timings["races"]}
    subjects = {k: v for k, v in registry.benchmark.subjects().items() if timed.intersection(v)}
    if missing := [name for names in subjects.values() for name in names if name not in timed]:
        raise InputError(f"{folder} has no timings of {listing(missing)}. Run `bench`.")
    write_between_marks(page, {k: figures_of(timings, v) for k, v in subjects.items()})
    echo(f"Wrote the figures for {listing(subjects)} in {page}")


@app.add
def readme(
    folder: Folder = FOLDER,
    page: Annotated[Path, Option(help="The page to refresh.")] = Path("README.md"),
) -> None:
    """Refresh the README's table of speeds, and print it."""
    from r_compare.report import write_between_marks

    timings = _full_timings(folder)
    table, machine = headlines.table(timings["races"]).markdown(padded=False), timings["machine"]
    measured = f"Measured with pyfh {machine['versions']['pyfh']}, on {machine['processor']}."
    write_between_marks(page, {"headlines": f"{table}\n\n{measured}"})
    echo(table)


def list_cases() -> None:
    """Name the subjects and cases that --only takes."""
    for command, cases in (("parity", registry.parity), ("bench", registry.benchmark)):
        for subject, names in cases.subjects().items():
            echo(f"{command}, {subject}: {', '.join(names)}")


app.add(list_cases, "list")


def main(arguments: Sequence[str] | None = None) -> None:
    run(app, arguments, "python -m r_compare")
