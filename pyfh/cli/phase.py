"""`pyfh phase`: fit the phase curve of each object and band in a table."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from click.exceptions import Exit

from pyfh.cli.parsing import Argument, Option
from pyfh.errors import InputError, PyfhWarning, listing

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
    from tempfile import TemporaryDirectory

    from pyfh import io
    from pyfh.io.writing import TABLE_SUFFIXES, check_destination
    from pyfh.phase import fit_objects, load_basis, sample_objects
    from pyfh.phase.tables import curve_labels

    if sample and unconstrained:
        raise InputError("--sample keeps to the admissible region; leave out --unconstrained.")
    if out is not None:
        check_destination(out, TABLE_SUFFIXES)
        if out.exists() and table.exists() and out.samefile(table):
            raise InputError(f"--out would overwrite the observations in {table}; choose another.")
    chosen = load_basis(model) if model.lower().endswith(".json") else model
    observations = io.read_table(
        table,
        text=[name for name in (object_, band) if name],
        decimal=decimal,
        separator=separator,
        sheet=sheet,
        keep_totals=True,
    )
    observations = observations.drop(
        columns=[io.find_column(observations, name) for name in ignore or []]
    )
    observations.index += 1
    options: dict[str, Any] = {
        "object": object_,
        "band": band,
        "alpha": alpha,
        "value": value,
        "error": error,
        "time": time,
        "fixed": _held(fixed or []),
        "noise": noise,
        "reference_band": reference_band,
        "sun_distance": sun_distance,
        "observer_distance": observer_distance,
        "reduced": reduced,
        "extrapolate": extrapolate,
    }
    with warnings.catch_warnings():
        # Curves that fail are reported below, each with its cause.
        warnings.filterwarnings("ignore", ".* could not be fitted", PyfhWarning)
        if sample:
            results = sample_objects(
                observations, chosen, draws=draws, seed=seed, jobs=jobs, **options
            )
        else:
            results = fit_objects(observations, chosen, constrained=not unconstrained, **options)
    if out is None:
        with TemporaryDirectory() as folder:
            io.write_table(results, path := Path(folder, "results.csv"))
            sys.stdout.buffer.write(path.read_bytes())
            sys.stdout.flush()
    else:
        io.write_table(results, out)

    used = results.attrs["columns"]
    unused = [name for name in observations.columns if name not in used.values()]
    failed = results[results["problem"] != ""]
    lines = [f"columns: {', '.join(f'{role} = {name}' for role, name in used.items())}"]
    if unused:
        lines[0] += f"; not used: {listing(unused)}"
    lines.append(f"fitted {len(results) - len(failed):,} of {len(results):,} curves with {model}")
    if sample:
        lines[-1] += f", seed {results.attrs['seed']}"
    if noted := (results["notes"] != "").sum():
        lines.append(f"note: see the column 'notes' for {noted:,} of them")
    shown = failed.head(_MOST_SHOWN)
    labels = curve_labels(shown.filter(["object", "band"]))
    lines += [f"error: {name}: {why}" for name, why in zip(labels, shown["problem"], strict=True)]
    if len(failed) > len(shown):
        lines.append(f"error: {len(failed) - len(shown):,} more; see the column 'problem'")
    print("\n".join(lines), file=sys.stderr)
    if len(failed):
        raise Exit(1)
