"""`pyfh phase`: fit the phase curve of each object and band in a table."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from click.exceptions import Exit

from pyfh.cli.parsing import Argument, Option
from pyfh.errors import InputError, PyfhWarning, collected_warnings, listing, warn

_MODELS = "HG, HG1G2, HG12, HG12star, linexp, linexp_flux, pol_linexp or pol_trig"
_MOST_SHOWN = 10


def _column(text: str, *flags: str) -> Any:
    return Option(*flags, metavar="COLUMN", help=text)


def _held(pairs: list[str]) -> dict[str, float]:
    held = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        try:
            held[name.strip()] = float(value)
        except ValueError:
            raise InputError(
                f"--fixed takes a name and a number, as in G=0.15, not {pair!r}."
            ) from None
    return held


def phase(
    table: Annotated[Path, Argument(help="Observations, one a row.")],
    out: Annotated[
        Path | None, Option(help="Results (.csv, .tsv or .xlsx); else CSV is printed.")
    ] = None,
    model: Annotated[str, Option(help=f"{_MODELS}; or a saved basis (.json).")] = "HG1G2",
    object_: Annotated[str | None, _column("The object's name.", "--object")] = None,
    band: Annotated[str | None, _column("The band.")] = None,
    alpha: Annotated[str | None, _column("The phase angle, in degrees.")] = None,
    value: Annotated[str | None, _column("The magnitude, or polarization in percent.")] = None,
    error: Annotated[str | None, _column("The value's standard error.")] = None,
    time: Annotated[str | None, _column("The time: a Julian date, or a date.")] = None,
    station: Annotated[str | None, _column("The observatory, whose offset is learned.")] = None,
    ignore: Annotated[list[str] | None, _column("A column not to use; may be repeated.")] = None,
    sun_distance: Annotated[str | None, _column("In au, to reduce the magnitudes.")] = None,
    observer_distance: Annotated[str | None, _column("In au, to reduce the magnitudes.")] = None,
    reduced: Annotated[
        bool, Option("--reduced", help="The magnitudes are reduced; use no distances.")
    ] = False,
    fixed: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Hold a parameter, as in G=0.15; may be repeated."),
    ] = None,
    noise: Annotated[
        str, Option(help="robust; or gaussian, which trusts the errors and fits bands apart.")
    ] = "robust",
    reference_band: Annotated[
        str | None, Option(metavar="BAND", help="Colours are against this; else r, V or R.")
    ] = None,
    unconstrained: Annotated[
        bool, Option("--unconstrained", help="Let fits leave the admissible region.")
    ] = False,
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Accept angles past the model's usual range.")
    ] = False,
    sample: Annotated[
        bool, Option("--sample", help="Give posterior medians and 95% intervals.")
    ] = False,
    draws: Annotated[int, Option(help="Draws in each of 4 chains, with --sample.")] = 1000,
    seed: Annotated[int | None, Option(help="Repeats a run of --sample.")] = None,
    jobs: Annotated[
        int | None, Option(help="Objects to sample at a time; by default one a core.")
    ] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if in doubt.")] = None,
    separator: Annotated[str | None, Option(help="The field separator, if in doubt.")] = None,
    sheet: Annotated[str | None, Option(help="The Excel sheet.")] = None,
) -> None:
    """Fit asteroid phase curves, for each object and band in a table.

    Columns with usual names (object, band, alpha, mag or polarization, error, mjd) are found
    without options. A curve that cannot be fitted is reported and keeps its row; the status is
    then 1.
    """
    from functools import partial
    from shutil import copyfileobj
    from tempfile import TemporaryDirectory

    from pyfh import io
    from pyfh._chains import seed_sequence
    from pyfh.cli.surveys import batches, pieces, store, stored
    from pyfh.io.writing import TABLE_SUFFIXES, check_destination
    from pyfh.phase import fit_objects, load_basis, sample_objects
    from pyfh.phase.basis import as_model
    from pyfh.phase.noise import is_robust
    from pyfh.phase.tables import curve_labels, find_columns

    if sample and unconstrained:
        raise InputError("--sample keeps to the admissible region; leave out --unconstrained.")
    if out is not None:
        check_destination(out, TABLE_SUFFIXES)
        if out.exists() and table.exists() and out.samefile(table):
            raise InputError(f"--out would overwrite the observations in {table}; choose another.")
    chosen = load_basis(model) if model.lower().endswith(".json") else model
    given: Any = {
        "object": object_,
        "band": band,
        "alpha": alpha,
        "value": value,
        "error": error,
        "time": time,
        "station": station,
        "sun_distance": sun_distance,
        "observer_distance": observer_distance,
    }
    options: dict[str, Any] = {
        "fixed": _held(fixed or []),
        "noise": noise,
        "reference_band": reference_band,
        "reduced": reduced,
        "extrapolate": extrapolate,
    }
    entropy: Any = seed_sequence(seed).entropy
    if sample:
        fit: Any = partial(sample_objects, draws=draws, seed=entropy, jobs=jobs, **options)
    else:
        fit = partial(fit_objects, constrained=not unconstrained, **options)

    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # Curves that fail are reported below, each with its cause.
        warnings.filterwarnings("ignore", ".* could not be fitted", PyfhWarning)
        folder = Path(scratch)
        layout = {"decimal": decimal, "separator": separator, "sheet": sheet, "keep_totals": True}
        named = [name for name in (object_, band, station) if name]
        parts = pieces(table, folder, text=named, **layout)
        with collected_warnings() as messages:
            first, whole = next(parts), next(parts, None) is None
        first = first.drop(columns=[io.find_column(first, name) for name in ignore or []])
        used: Any = find_columns(first, as_model(chosen), given, reduced, is_robust(noise))
        unused = [name for name in first.columns if name not in used.values()]
        kept = list(dict.fromkeys(used.values()))
        if whole:
            # A longer file is read again below, and warns then.
            for message in messages:
                warn(message)
            tables: Any = [first[kept].set_axis(range(1, len(first) + 1))]
        else:
            # Names must be text in every piece, though some pieces may hold only numbers.
            named = [used[role] for role in ("object", "band", "station") if role in used]
            parts = (part[kept] for part in pieces(table, folder, text=named, **layout))
            tables = batches(parts, folder, used.get("object"), used.get("band"))
        del first, parts

        header: list[str] = []
        errors: list[str] = []
        curves = failures = noted = 0
        for observations in tables:
            results = fit(observations, chosen, **used)
            store(results, folder / "results")
            # A batch in which nothing could be fitted has fewer columns.
            header = max(header, list(results.columns), key=len)
            failed = results[results["problem"] != ""]
            shown = failed.head(_MOST_SHOWN - len(errors))
            labels = curve_labels(shown.filter(["object", "band"]))
            errors += map("error: {}: {}".format, labels, shown["problem"])
            curves, failures = curves + len(results), failures + len(failed)
            noted += (results["notes"] != "").sum()
        rows = (results.reindex(columns=header) for results in stored(folder / "results"))
        io.write_table(rows, out or folder / "results.csv")
        if out is None:
            with (folder / "results.csv").open("rb") as file:
                copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()

    lines = [f"columns: {', '.join(f'{role} = {name}' for role, name in used.items())}"]
    if unused:
        lines[0] += f"; not used: {listing(unused)}"
    lines.append(f"fitted {curves - failures:,} of {curves:,} curves with {model}")
    if sample:
        lines[-1] += f", seed {entropy}"
    if noted:
        lines.append(f"note: see the column 'notes' for {noted:,} of them")
    if failures > len(errors):
        errors.append(f"error: {failures - len(errors):,} more; see the column 'problem'")
    print("\n".join(lines + errors), file=sys.stderr)
    if failures:
        raise Exit(1)
