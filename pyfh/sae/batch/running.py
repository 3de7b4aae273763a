"""Fit one model to each group of a long table, on local cores or a dask cluster."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import joblib
import numpy as np
import pandas as pd

from pyfh import __version__
from pyfh._batches import run_each
from pyfh._chains import whole_number
from pyfh.errors import InputError, listing, warn
from pyfh.io.codes import match_codes
from pyfh.io.columns import match_column, require_one_spelling
from pyfh.io.frames import takes_tables
from pyfh.io.writing import PathLike
from pyfh.sae.batch.folder import Folder, Scratch, digest
from pyfh.sae.batch.recipe import SAMPLE_ARGUMENTS, Recipe
from pyfh.sae.batch.result import Batch, Group
from pyfh.sae.fit.rounding import Unit
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import find, require_columns
from pyfh.sae.inputs.panel import RESPONSE
from pyfh.sae.region.constraints import listed
from pyfh.sae.registry import FOR_RECORDS, OPTIONS, Kind


@takes_tables
def fit_many(
    formula: str,
    data: pd.DataFrame,
    each: str | Sequence[str],
    *,
    seed: int | None = None,
    method: str | None = None,
    benchmark: str | float | Mapping[str, Any] | None = None,
    aggregate: str | Mapping[str, Any] | None = None,
    change: tuple[object, object] | None = None,
    above: str | float | None = None,
    level: float = 0.95,
    max_cv: float | None = None,
    round_to: Unit | None = None,
    disclose: bool = False,
    keep: Sequence[str] = (),
    folder: PathLike | None = None,
    save: PathLike | None = None,
    report: PathLike | None = None,
    report_options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **arguments: Any,
) -> Batch:
    """Fit ``formula`` to each group of rows that share their values of the ``each`` columns.

    ``arguments`` are those of `FayHerriot` and of its ``sample``, with columns given by name. A
    total is a column that repeats each group's amount. A group's result depends on its rows, its
    key and ``seed``, and on nothing else. One that fails is listed, and the others go on.

    With ``areas=`` or ``census=``, ``data`` is unit records and the model is `UnitLevel`. If those
    tables have ``each`` columns too, every group gets its own rows of them.

    Parameters
    ----------
    method
        A sampler, ``"integrate"``, or an EBLUP: ``"reml"``, ``"ml"`` or ``"fh"``.
    benchmark, aggregate
        The first argument of the fit's method of that name, or a mapping of its arguments.
    change
        In a panel, two times: each area's change between them is in ``changes()``.
    above, level, max_cv, round_to, disclose
        As in a fit's ``probability_above`` and ``publish``.
    keep
        Columns to copy into the estimates.
    folder
        Where finished groups are kept. A second run there fits only the groups that are missing
        or whose inputs have changed.
    save, report
        Folders for each group's saved fit and HTML report.
    report_options
        Arguments of each fit's ``report``, such as ``names``, ``by``, ``source`` and ``geojson``.
    jobs, scheduler
        How many local processes to use, by default one a core; or a dask scheduler's address.
    cluster
        For unit records, the survey's clusters. Otherwise it is the same as ``scheduler``.
    """
    sample = {name: arguments.pop(name, None) for name in SAMPLE_ARGUMENTS}
    frames = {name: arguments.pop(name, None) for name in ("areas", "census")}
    if all(table is None for table in frames.values()):
        scheduler = scheduler or cluster
    else:
        arguments["cluster"] = cluster
    recipe = Recipe(
        formula,
        arguments,
        method,
        {name: value for name, value in sample.items() if value is not None},
        benchmark if isinstance(benchmark, Mapping | None) else {"total": benchmark},
        aggregate if isinstance(aggregate, Mapping | None) else {"by": aggregate},
        above,
        level,
        max_cv,
        round_to,
        [keep] if isinstance(keep, str) else keep,
        dict(report_options or {}),
        frames={name: table for name, table in frames.items() if table is not None},
        change=change,
        disclose=disclose,
    )
    batch = run_batch(recipe, data, each, seed, folder, save, report, jobs, scheduler, progress)
    if batch.problems():
        warn(repr(batch))
    return batch


def run_batch(
    recipe: Recipe,
    data: pd.DataFrame,
    each: str | Sequence[str],
    seed: int | None,
    folder: PathLike | None,
    save: PathLike | None,
    report: PathLike | None,
    jobs: int | None,
    cluster: str | None,
    progress: bool | None,
) -> Batch:
    _check_arguments(recipe, data)
    if report is None and any(recipe.report.values()):
        raise InputError("report_options= needs report=, a folder for the reports.")
    jobs = joblib.cpu_count() if jobs is None else whole_number("jobs", jobs)
    each = [each] if isinstance(each, str) else list(() if each is None else each)
    recipe = recipe.written_out(data, each)
    groups = _groups(data, each, recipe.model.get("area"), recipe.model.get("time"))
    wanted = {"save": save, "report": report}
    extras = {kind: Path(path).expanduser() for kind, path in wanted.items() if path is not None}
    store = (
        Scratch(extras, seed) if folder is None else Folder(Path(folder).expanduser(), extras, seed)
    )
    seed = store.seed

    hashes = _row_hashes(data, by_index=recipe.model.get("area") is None)
    places = {kind: str(path.resolve()) for kind, path in extras.items()}
    if isinstance(shapes := recipe.report.get("geojson"), str | Path):
        places["geojson"] = _file_hash(shapes)
    for effect in _effects(recipe):
        if isinstance(source := getattr(effect, "neighbours", None), str | Path):
            places["neighbours"] = _file_hash(source)
    # The order of a factor's levels decides which is the baseline, and is in no row's hash. If it
    # is ordered, as times may be, so do the levels that no row has.
    categorical = [column.cat for _, column in data.select_dtypes("category").items()]
    factors = [column.codes.to_numpy() for column in categorical]
    ordered = [column.ordered and column.categories.tolist() for column in categorical]
    if any(map(callable, [*recipe.model.values(), *np.ravel(recipe.model.get("indicator", []))])):
        # What a function gives may depend on anything, so no earlier result can be vouched for.
        shared = uuid4().hex
    else:
        shared = joblib.hash((__version__, recipe, list(data), data.attrs, ordered, places))
    waiting = []
    for group in groups:
        # Short enough to survive a spreadsheet, like any seed that pyfh chooses.
        group.seed = int(digest(seed, group.key), 16) % 10**15
        orders = [
            np.unique(codes[group.rows], return_inverse=True)[1].tolist() for codes in factors
        ]
        group.fingerprint = digest(shared, group.seed, hashes[group.rows].tobytes().hex(), *orders)
        if kept := store.finished(group.key, group.fingerprint):
            group.status, group.reason, group.resumed = kept["status"], kept["reason"], True
        else:
            waiting.append(group)

    for_group = _splitter(recipe, each, groups)
    inputs = ((for_group(group), data.take(group.rows), group, list(extras)) for group in waiting)
    outcomes = run_each(
        _fit_group,
        inputs,
        len(waiting),
        label="Fitting groups",
        progress=progress,
        jobs=jobs,
        cluster=cluster,
    )
    with closing(outcomes):
        for outcome in outcomes:
            group = waiting[outcome.position]
            if outcome.failed:
                group.reason = outcome.failed
                continue
            tables, files, problem = outcome.value
            group.reason = " ".join(dict.fromkeys(filter(None, [problem, *outcome.warnings])))
            group.status = "unconverged" if problem else "ok"
            record = {name: getattr(group, name) for name in ("status", "reason", "fingerprint")}
            store.store(group.key, record | {"tables": tables}, files)
    if {(group.status, group.reason) for group in groups} == {("failed", groups[0].reason)}:
        raise InputError(f"Every group failed alike: {groups[0].reason}")
    for group in waiting:
        if group.status == "failed" and (earlier := store.earlier_files(group.key)):
            group.reason += f" An earlier run's files are still there: {listing(earlier)}."
    return Batch(each, groups, store, seed, None if recipe.frames else data.copy(deep=False))


def _file_hash(source: str | Path) -> str:
    """A shapefile keeps its areas' names, and their encoding, in files beside it."""
    path = Path(source).expanduser()
    files = [path]
    if path.suffix.lower() == ".shp":
        files += sorted(
            other
            for other in path.parent.iterdir()
            if other.stem == path.stem and other.suffix.lower() in (".dbf", ".shx", ".cpg", ".prj")
        )
    return joblib.hash([file.read_bytes() for file in files])


def _check_arguments(recipe: Recipe, data: pd.DataFrame) -> None:
    """Refuse at once what would make every group fail, or pair values with the wrong rows."""
    if not isinstance(data, pd.DataFrame) or data.empty:
        raise InputError("data must be a data frame with rows. For a file use read_table.")
    known = {*OPTIONS, "constraints", "keep_totals"}
    if recipe.frames:
        from pyfh.sae.unit_level import UnitLevel

        known = {*inspect.signature(UnitLevel).parameters, *FOR_RECORDS}
    if unknown := set(recipe.model) - known:
        raise InputError(f"fit_many has no argument {listing(sorted(unknown))}.")
    steps: dict[Any, Any] = {Fit.benchmark: recipe.benchmark, Fit.aggregate: recipe.aggregate}
    for method, given in [*steps.items(), (Fit.report, recipe.report)]:
        if unknown := set(given or ()) - set(inspect.signature(method).parameters):
            raise InputError(f"{method.__name__} has no argument {listing(sorted(unknown))}.")
    parts: list[Mapping[str, Any]] = [*map(vars, listed(recipe.model.get("constraints")))]
    parts += [recipe.benchmark or {}, recipe.aggregate or {}, recipe.report_columns]
    for part in (recipe.model, *parts):
        for name, value in part.items():
            if _pairs_rows(recipe, part, name, value):
                raise InputError(f"In a batch, give {name} as the name of a column, not as values.")
    for effect in _effects(recipe):
        shape = getattr(source := getattr(effect, "neighbours", None), "shape", (0, 2))
        if shape[0] == shape[-1] and not isinstance(source, pd.DataFrame):
            raise InputError("In a batch, give the neighbours by name, and not as a matrix.")
    _check_columns(recipe, parts, data)


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)


def _pairs_rows(recipe: Recipe, part: Mapping[str, Any], name: str, value: Any) -> bool:
    """Whether a value is by row, and not by group, time, response, covariate or lag."""
    if name == "indicator":
        return False
    if name == "constraints" or (name in ("area", "by", "nested_in") and _are_names(value)):
        return False
    responses = formulas.by_response(recipe.formula)
    keyed = name in OPTIONS and OPTIONS[name].kind in (Kind.COLUMNS, Kind.VALUES, Kind.PAIRS)
    if isinstance(value, dict):
        by_time = "total" in name and recipe.model.get("time") is not None
        if part.get("by") is not None or by_time:
            return False
        if keyed or set(value) <= set(responses):
            return any(map(pd.api.types.is_list_like, value.values()))
    if isinstance(value, list | tuple) and (keyed or len(value) == len(responses) > 1):
        return False
    return pd.api.types.is_list_like(value)


def _effects(recipe: Recipe) -> list[Any]:
    given = recipe.model.get("effects") or []
    return list(given) if isinstance(given, list | tuple) else [given]


def _check_columns(recipe: Recipe, parts: list[Mapping[str, Any]], data: pd.DataFrame) -> None:
    formulas.split(recipe.formula)
    if recipe.frames:
        return  # Which of its tables has a column is for UnitLevel to say.
    kinds = (Kind.NUMBERS, Kind.LABELS)
    named = [
        v for name, v in recipe.model.items() if name in OPTIONS and OPTIONS[name].kind in kinds
    ]
    named += [recipe.above, *recipe.keep, formulas.response_name(recipe.formula)]
    for part in parts:
        named += [value for name, value in part.items() if name not in ("restrict", "method")]
    for name in (x for value in named for x in (value if _are_names(value) else [value])):
        if isinstance(name, str) and name != RESPONSE:
            require_columns(name, data)


def _groups(data: pd.DataFrame, each: list[str], area: Any, time: str | None) -> list[Group]:
    if not each:
        raise InputError("Name the columns that tell the tables apart, with each=.")
    columns = [find(data, name).reset_index(drop=True) for name in each]
    for name, column in zip(each, columns, strict=True):
        require_one_spelling(column.unique(), name)
        if column.hasnans:
            raise InputError(
                f"Rows {listing(np.flatnonzero(column.isna()) + 1)} have no {name!r}, so they are "
                "in no group: fill it in, or remove them."
            )
    # Fitted in the order of their names, areas get the same draws however the rows are sorted.
    keys = list(filter(None, [*(area if _are_names(area) else [area]), time]))
    names = [data.index.to_flat_index()] * (area is None) + [find(data, key) for key in keys]
    rank = np.lexsort([pd.factorize(x.astype(str), sort=True)[0] for x in names[::-1]]).argsort()
    groups = []
    for key, found in columns[0].groupby(columns, observed=True, sort=False).indices.items():
        values, rows = key if isinstance(key, tuple) else (key,), np.asarray(found)
        text = tuple(f"{v:.15g}" if isinstance(v, float) else str(v) for v in values)
        groups.append(Group(values, text, rows[np.argsort(rank[rows], kind="stable")]))
    if len({group.key for group in groups}) < len(groups):
        raise InputError(f"{listing(each)} mix numbers and text that read alike: use one type.")
    return sorted(groups, key=lambda group: group.rows.min())


def _splitter(recipe: Recipe, each: list[str], groups: list[Group]) -> Callable[[Group], Recipe]:
    """A function that gives a group its own rows of any table that has ``each`` columns."""
    places: dict[str, tuple[list[int], dict[Any, Any]]] = {}
    for name, table in recipe.frames.items():
        found = {i: c for i, key in enumerate(each) if (c := match_column(table.columns, key))}
        if found:
            spelt = [
                _as_in_groups(table[c], [g.values[i] for g in groups]) for i, c in found.items()
            ]
            rows = table.groupby(spelt, sort=False).indices
            keyed = {key if isinstance(key, tuple) else (key,): at for key, at in rows.items()}
            places[name] = list(found), keyed

    def for_group(group: Group) -> Recipe:
        own = {
            name: recipe.frames[name].take(rows.get(tuple(group.values[i] for i in keys), []))
            for name, (keys, rows) in places.items()
        }
        return replace(recipe, frames={**recipe.frames, **own}) if own else recipe

    return for_group


def _as_in_groups(column: pd.Series, values: list[Any]) -> np.ndarray:
    """A column's keys as the groups spell them, and None for any other."""
    known = list(dict.fromkeys(values))
    return np.array([*known, None], object)[match_codes(column, known, f"column {column.name!r}")]


def _row_hashes(data: pd.DataFrame, by_index: bool) -> np.ndarray:
    # One gap turns a column of integers to floats, which must not count as a change elsewhere.
    floats: dict[Any, type] = dict.fromkeys(data.select_dtypes("integer").columns, float)
    texts = {name: str for name, kind in data.dtypes.items() if kind == np.dtype(object)}
    return pd.util.hash_pandas_object(data.astype(floats | texts), index=by_index).to_numpy()


def _plain(table: pd.DataFrame) -> dict[str, Any]:
    """As a group's file holds it. The first ``levels`` of its columns are the labels."""
    names = [name or "group" for name in table.index.names]
    labels = table.index if len(names) > 1 else zip(table.index)
    cells = table.to_numpy(object).tolist()
    rows = [
        [*label, *(None if x is pd.NA else x for x in row)]
        for label, row in zip(labels, cells, strict=True)
    ]
    return {"columns": [*names, *table.columns], "levels": len(names), "rows": rows}


def _fit_group(
    recipe: Recipe, rows: pd.DataFrame, group: Group, extras: list[str]
) -> tuple[dict[str, Any], dict[str, bytes], str | None]:
    """A group's tables, its files and any problem of convergence.

    It runs on a worker, which may not see the caller's disk, so files travel back as bytes.
    """
    fit = recipe.fit(recipe.build(rows), group.seed, threads=1, progress=False)
    tables = {name: _plain(table) for name, table in recipe.tables(fit).items()}
    files = {}
    for kind in extras:
        with TemporaryDirectory() as folder:
            path = Path(folder, "fit" + Folder.SUFFIXES[kind])
            if kind == "save":
                fit.save(path)
            else:
                recipe.write_report(fit, path, ", ".join(group.key))
            files[kind] = path.read_bytes()
    return tables, files, getattr(fit, "convergence_problem", None)
