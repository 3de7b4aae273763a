"""`pyfh run`: from one file that names the inputs, models, links and release, to that release."""

import inspect
import json
import re
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from hashlib import file_digest
from pathlib import Path
from typing import Annotated, Any

from click.exceptions import Exit

import pyfh
from pyfh.cli.derive import from_expression
from pyfh.cli.fit import INCOMPLETE, Count, File
from pyfh.cli.options import NeighbourOptions, Text, option, parse_value
from pyfh.cli.parsing import Argument
from pyfh.errors import InputError, collected_warnings, listing
from pyfh.sae.registry import OPTIONS, Kind

Section = dict[str, Any]
WORKBOOK = "release.xlsx"
# In quotes, "false" would count as true, and a seed would be another seed.
_FLAGS = ("disclose", "bounded", "keep_totals", "add_areas", "neighbours_subset")
_NUMBERS = ("seed", "draws", "chains", "burn", "thin", "sweeps", "time_limit", "max_cv", "level")
_PATHS = ("file", "join", "neighbours")
_BACKSLASH = "Write a path that has backslashes in single quotes"
# The column that tells the tables apart, if there is only one.
_ONE = "(table)"


def run(
    programme: Annotated[Path, Argument(help="A TOML file. Its formulas are run as Python.")],
    out: Annotated[
        File, option("The folder for the release.  [default: PROGRAMME's name]", "PATH")
    ] = None,
    against: Annotated[File, option("An earlier release's folder, for revisions.", "PATH")] = None,
    jobs: Annotated[Count, option("Processes; by default one a core.", "N")] = None,
    cluster: Annotated[Text, option("Or a dask scheduler.", "ADDRESS")] = None,
    progress: Annotated[bool | None, option("By default shown in a terminal.")] = None,
) -> None:
    """Fit a programme's models, derive its quantities, and write its release."""
    from pyfh.io.writing import atomic_write
    from pyfh.sae.batch.folder import digest, file_name
    from pyfh.sae.fit.derivation import LIMITS
    from pyfh.sae.inputs.columns import Columns
    from pyfh.sae.release.making import satisfied
    from pyfh.sae.release.result import read_workbook

    plan, home, out = _read(programme), programme.parent, out or programme.with_suffix("")
    earlier = against and (against / WORKBOOK if against.is_dir() else against)
    if earlier:
        if earlier.resolve() == (out / WORKBOOK).resolve():
            raise InputError("--against is the release that this run would replace: give --out")
        read_workbook(earlier)

    given = dict(plan["input"])
    area, each, zero = given.pop("area"), _listed(given.pop("each", [])), given.pop("zero", None)
    files = [home / name for name in (given.pop("file"), *_listed(given.pop("join", [])))]
    first, *within = _listed(area)
    table = pyfh.read_table(files[0], area=first, join=files[1:], each=[*each, *within], **given)
    rows = Columns(table.index, table.index, table, noun="row")
    none = satisfied(False if zero is None else zero, rows)

    fits: dict[str, Any] = {}
    seeds, converged = {}, True
    for name, section in plan["models"].items():
        arguments = {"area": area, "each": each} | _model(section, home, files)
        data = table if arguments["each"] else table.assign(**{_ONE: "all"})
        arguments["each"] = arguments["each"] or _ONE
        seeds[name] = int(digest(plan["seed"], name), 16) % 10**15
        folder = out / "fits" / file_name((name,))
        with collected_warnings():  # The batch's one warning lists only its first problems.
            batch = pyfh.fit_many(
                data=data[~none], seed=seeds[name], folder=folder, save=folder, jobs=jobs,
                scheduler=cluster, progress=progress, **arguments,
            )  # fmt: skip
        print(f"{name}: {batch.heading()}")
        for problem in batch.problems():
            print(f"{name}: {problem}", file=sys.stderr)
        fits[name] = batch.combined(plan.get("draws"), zeros=data[none])
        converged &= batch.ok
    for name, section in plan.get("derived", {}).items():
        used = {key: fits[key] for key in _quantities(section["expression"]) if key in fits}
        fits[name] = from_expression(
            section["expression"], used, name, section.get("bounded", True)
        )
        if (totals := section.get("benchmark")) is not None:
            if isinstance(totals, list):
                totals = {"total": _constraints(totals)}
            limits = {side: fits[totals[side]] for side in LIMITS if side in totals}
            fits[name] = fits[name].benchmark(**totals | limits)

    wanted = dict(plan["release"])
    title, quantities = wanted.pop("title", None), _listed(wanted.pop("quantities"))
    release = pyfh.release({name: fits[name] for name in quantities}, **wanted)
    inputs = {}
    for path in dict.fromkeys([programme, *files]):
        with path.open("rb") as file:
            name = path.relative_to(home) if path.is_relative_to(home) else Path(path.name)
            inputs[name.as_posix()] = file_digest(file, "sha256").hexdigest()
    made = {f"SHA-256 of {name}": value for name, value in inputs.items()}
    release = replace(release, settings=release.settings | {"Seed": str(plan["seed"])} | made)
    if earlier:
        pyfh.write_table(release.revisions(earlier), out / "revisions.csv")
    else:
        (out / "revisions.csv").unlink(missing_ok=True)  # It would be an earlier run's.
    release.write(out / WORKBOOK)
    release.report(out / "release.html", title)
    record = {"pyfh": pyfh.__version__, "seed": plan["seed"], "seeds": seeds, "sha256": inputs}
    with atomic_write(out / "run.json") as temporary:
        temporary.write_text(json.dumps(record, indent=2) + "\n")
    print(release)
    if not converged:
        raise Exit(INCOMPLETE)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _quantities(expression: str) -> list[str]:
    """Those that it names, as ``status`` in ``status.unemployed``."""
    from pyfh.sae.inputs.spelling import variables

    return [name.partition(".")[0] for name in variables(expression)]


def _parameters(function: Any) -> list[str]:
    return [x for x in inspect.signature(function).parameters if x not in ("self", "path", "fits")]


def _require_known(
    section: Any, known: Iterable[str], where: str, needed: Iterable[str] = ()
) -> None:
    if not isinstance(section, dict):
        raise InputError(f"{where} must be a table of settings, not {section!r}")
    _require_among(list(section), list(known), where)
    if absent := [key for key in needed if key not in section]:
        raise InputError(f"{where} needs {listing(absent)}")
    for key, value in section.items():
        if key in _FLAGS and not isinstance(value, bool):
            raise InputError(f"{key} in {where} must be true or false, with no quotes")
        if key in _NUMBERS and type(value) not in (int, float):
            raise InputError(f"{key} in {where} must be a number, with no quotes")
        if key in ("formula", "expression", "title") and not isinstance(value, str):
            raise InputError(f"{key} in {where} must be text in quotes")
        if key in _PATHS and not all(
            isinstance(x, str) and min(x, default="") >= " " for x in _listed(value)
        ):
            raise InputError(f"{key} in {where} is {value!r}, which is no path. {_BACKSLASH}")


def _require_among(names: Any, known: list[str], where: str) -> None:
    if unknown := [name for name in _listed(names) if name not in known]:
        raise InputError(
            f"{where} has no use for {listing(unknown)}; it takes {listing(known, 40)}"
        )


def _parsed(path: Path) -> Section:
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not in UTF-8 ({error}): save it as that") from None
    except tomllib.TOMLDecodeError as error:
        # In its ASCII form, a no-break space or a curly quote shows.
        lines = [text.split("\n")[int(k) - 1] for k in re.findall(r"line (\d+)", str(error))]
        shown = "".join(f": {line!a}" + f". {_BACKSLASH}" * ("\\" in line) for line in lines)
        raise InputError(f"{path} is not TOML. {error}{shown}") from None


def _read(path: Path) -> Section:
    """Refuse, before any fit, what can be seen to be wrong in the file alone."""
    from pyfh.sae.batch.recipe import SAMPLE_ARGUMENTS
    from pyfh.sae.fit.derivation import LIMITS
    from pyfh.sae.fit.sampled import Fit

    plan = _parsed(path)
    needed = ["seed", "input", "models", "release"]
    _require_known(plan, [*needed, "draws", "derived"], path.name, needed)
    reading = ["file", "zero", *_parameters(pyfh.read_table)]
    _require_known(plan["input"], reading, "[input]", ["file", "area"])
    fitting = ["formula", "each", "constraints", "keep_totals", "method", "benchmark", *OPTIONS]
    fitting += [*SAMPLE_ARGUMENTS, *_parameters(NeighbourOptions)]
    for part in {"models", "derived"} & set(plan):
        if not isinstance(plan[part], dict) or not all(
            isinstance(x, dict) for x in plan[part].values()
        ):
            raise InputError(f"give each of the {part} a name and a heading, as [{part}.planted]")
    for name, section in plan["models"].items():
        _require_known(section, fitting, f"[models.{name}]", ["formula"])
        _constraints(section.get("constraints", []))
    made = list(plan["models"])
    for name, section in plan.get("derived", {}).items():
        where = f"[derived.{name}]"
        _require_known(section, ["expression", "benchmark", "bounded"], where, ["expression"])
        _require_among(_quantities(section["expression"]), [*made, "pi"], where)
        if isinstance(totals := section.get("benchmark", []), list):
            _constraints(totals)
        else:
            where = f"the benchmark of {name}"
            _require_known(totals, _parameters(Fit.benchmark), where, ["total"])
            _require_among([totals[side] for side in LIMITS if side in totals], made, where)
        made.append(name)
    wanted = ["quantities", "title", *_parameters(pyfh.release)]
    _require_known(plan["release"], wanted, "[release]", ["quantities"])
    _require_among(plan["release"]["quantities"], made, "quantities in [release]")
    return plan


def _constraints(given: Any) -> list[Any]:
    for section in _listed(given):
        _require_known(section, _parameters(pyfh.Constraints), "constraints")
    return [pyfh.Constraints(**section) for section in _listed(given)]


def _model(section: Section, home: Path, files: list[Path]) -> Section:
    """The arguments of `fit_many`. A file of neighbours is added to ``files``."""
    arguments = dict(section)
    spatial = {x: arguments.pop(x) for x in _parameters(NeighbourOptions) if x in arguments}
    if "neighbours" in spatial:
        spatial["neighbours"] = home / spatial["neighbours"]
        files.append(spatial["neighbours"])
    arguments["effects"] = NeighbourOptions(**spatial).effects_of(
        _listed(section.get("effects", []))
    )
    arguments["constraints"] = _constraints(section.get("constraints", [])) or None
    for name in section:
        if name in OPTIONS and OPTIONS[name].kind is Kind.VALUE:
            arguments[name] = parse_value(section[name])
    return arguments
