"""Fit every object and band of a table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, Unpack
from zlib import crc32

import numpy as np
import pandas as pd

from pyfh._batches import run_each
from pyfh._chains import Seed, whole_number
from pyfh._schedule import Schedule
from pyfh.errors import InputError, SamplingError, listing, warn
from pyfh.io.frames import takes_tables
from pyfh.phase import _fitting
from pyfh.phase._arrays import Floats, Indices, padded
from pyfh.phase.basis import Basis, as_model
from pyfh.phase.derived import derive
from pyfh.phase.fitting import NO_CURVE, fit_survey
from pyfh.phase.models import Model
from pyfh.phase.noise import Survey, is_robust, learn
from pyfh.phase.notes import noise_notes
from pyfh.phase.posterior import undetermined
from pyfh.phase.priors import NOISE, Priors, resolve
from pyfh.phase.sampler.chains import sample
from pyfh.phase.scales import SHARED
from pyfh.phase.tables import Columns, Curves, curve_labels, split_curves
from pyfh.posterior import Posterior, describe

# Colours are taken against the first of these that an object has.
_REFERENCES = ("r", "V", "R")
# Threads share the interpreter, but processes take a second to start.
_OBJECTS_FOR_PROCESSES = 100


@takes_tables
def fit_objects(
    table: pd.DataFrame,
    model: str | Basis = "HG1G2",
    *,
    fixed: Mapping[str, float] | None = None,
    noise: str = "robust",
    reference_band: Any = None,
    constrained: bool = True,
    extrapolate: bool = False,
    reduced: bool = False,
    **columns: Unpack[Columns],
) -> pd.DataFrame:
    """The best fit of each object and band, a row each.

    An object's bands of brightness are fitted together, and each gets its colour against
    `reference_band`; with ``noise="gaussian"`` each is fitted by itself. `fixed` and `noise` are
    those of `PhaseCurve`.

    `columns` names the columns for `object`, `band`, `alpha`, `value`, `error`, `time` and
    `station`, where they do not have their usual names, and for `sun_distance` and
    `observer_distance` if the magnitudes are to be reduced. A curve that cannot be fitted keeps its
    row, with the cause in `problem`.
    """
    found, robust = as_model(model).holding(fixed), is_robust(noise)
    curves = split_curves(table, found, columns, reduced, extrapolate, robust)
    reference = _references(curves, found, robust, reference_band)
    if not len(curves.good):
        return _results(
            curves, pd.DataFrame(columns=[*found.names, "notes"], dtype=float), curves.problems
        )
    data = curves.observations.take(curves.good).reduced()
    survey = Survey(found, data, curves.first_curve, robust, reference=reference)
    learned = learn(survey, constrained) if robust else None
    fits = fit_survey(survey, learned, constrained)
    results: dict[str, Any] = {}
    for name, value, se in zip(found.names, fits.params.T, fits.se.T, strict=True):
        results |= {name: value, f"{name}_se": se}
    if learned is not None and reference is not None:
        other = (curves.first_curve[:-1] + reference)[survey.owner]
        colour = learned.colours(learned.shared[survey.owner], learned.params, other)
        results["colour"] = np.where(reference[survey.owner] < 0, np.nan, colour)
        unknown = np.isnan(results["colour"] + fits.se[:, 0])
        results["colour_se"] = np.where(unknown, np.nan, learned.colour_se)
    results |= derive(found, fits.params) | {"rms": fits.rms}
    if data.errors is not None:
        results["chi2"] = fits.chi2
    results["at_bound"] = _named(found, fits.at_bound)
    results["undetermined"] = _named(found, fits.undetermined)
    notes = {
        curves.good[i]: " ".join(own) for i, own in noise_notes(survey, learned, fits.chi2).items()
    }
    fitted = pd.DataFrame(results, index=curves.good).assign(notes=pd.Series(notes, dtype=object))
    failed = curves.good[~np.isfinite(fits.chi2)].tolist()
    problems = curves.problems | dict.fromkeys(failed, NO_CURVE)
    return _results(curves, fitted.drop(failed), problems, reference)


@takes_tables
def sample_objects(
    table: pd.DataFrame,
    model: str | Basis = "HG1G2",
    *,
    draws: int = 1000,
    seed: Seed = None,
    priors: Priors | None = None,
    fixed: Mapping[str, float] | None = None,
    noise: str = "robust",
    reference_band: Any = None,
    rescale_errors: bool = False,
    extrapolate: bool = False,
    reduced: bool = False,
    jobs: int | None = None,
    progress: bool | None = None,
    **columns: Unpack[Columns],
) -> pd.DataFrame:
    """As `fit_objects`, with each quantity's posterior median, sd and 95% interval.

    `jobs` objects are sampled at a time, by default one a core. An object's draws depend on the
    seed and its own name, not on `jobs` or the rest of the table.
    """
    import joblib

    found, robust = as_model(model).holding(fixed), is_robust(noise)
    curves = split_curves(table, found, columns, reduced, extrapolate, robust)
    reference = _references(curves, found, robust, reference_band)
    # Faults of the arguments are not those of any one object.
    noisy = curves.observations.errors is None or rescale_errors
    resolve((*found.parameters, NOISE) if noisy else found.parameters, priors)
    schedule = Schedule.checked(draws, 4, seed, None, None, 1, False)
    jobs = joblib.cpu_count() if jobs is None else whole_number("jobs", jobs)
    entropy, first = schedule.seeds.entropy, curves.first_curve
    count, together = len(first) - 1, robust and not found.is_polarization
    labels = curve_labels(curves.keys.filter(["object"]) if together else curves.keys)

    def inputs() -> Iterator[tuple[Any, ...]]:
        for i in range(count):
            own = curves.good[first[i] : first[i + 1]]
            data = curves.observations.take(own).reduced()
            seeds = np.random.SeedSequence(entropy, spawn_key=(crc32(labels[own[0]].encode()),))
            against = None if reference is None else reference[i : i + 1]
            survey = Survey(found, data, np.array([0, len(own)]), robust, rescale_errors, against)
            yield survey, priors, replace(schedule, seeds=seeds), reference is not None

    numbers: dict[str, Floats] = {}
    texts = np.full((len(curves.keys), 2), "", dtype=object)
    problems = dict(curves.problems)
    with joblib.parallel_config("threading" if count < _OBJECTS_FOR_PROCESSES else "loky"):
        for outcome in run_each(
            _posterior_rows, inputs(), count, label="Objects", progress=progress, jobs=jobs
        ):
            own = curves.good[first[outcome.position] : first[outcome.position + 1]]
            for message in outcome.warnings:
                warn(message)
            if outcome.failed:
                problems |= dict.fromkeys(own.tolist(), outcome.failed)
                continue
            values, texts[own] = outcome.value
            for name, value in values.items():
                if name not in numbers:
                    numbers[name] = np.full(len(curves.keys), np.nan)
                numbers[name][own] = value
    fitted = pd.DataFrame(numbers, curves.keys.index).assign(
        undetermined=texts[:, 0], notes=texts[:, 1]
    )
    results = _results(curves, fitted, problems, reference)
    results.attrs["seed"] = entropy
    return results


_STATISTICS = {"": "median", "_sd": "sd", "_low": "ci_low", "_high": "ci_high"}
# The draws whose median is taken as the curve, for the residuals.
_CURVE_DRAWS = 64


def _posterior_rows(
    survey: Survey, priors: Priors | None, schedule: Schedule, coloured: bool
) -> tuple[dict[str, Floats], list[tuple[str, str]]]:
    """The numbers for each band of one object, by column; and each band's texts."""
    run = sample(survey, priors, schedule)
    if run.problem:
        raise SamplingError(f"{run.problem} {Posterior.remedy}")
    model, data, target = survey.model, survey.data, run.target
    draws = {name: x.reshape(schedule.kept, -1) for name, x in run.arrays.items()}
    params = np.stack([draws[name] for name in model.names], axis=-1)
    shown: dict[str, Floats] = {name: draws[name] for name in model.names}
    blank = np.full(params.shape[:2], np.nan)
    colour = draws.pop("colour", np.zeros_like(blank))
    if coloured:
        shown["colour"] = colour if survey.reference[0] >= 0 else blank
    shown |= {name: x for name, x in draws.items() if name not in SHARED}
    # Every object of a table has the same columns, even one whose times are all missing.
    for name in SHARED:
        if survey.robust and (data.stations if name == "station" else data.times) is not None:
            shown[name] = draws.get(name, blank)
    derived = derive(model, params.reshape(-1, len(model.names)))
    shown |= {name: x.reshape(params.shape[:2]) for name, x in derived.items()}

    numbers: dict[str, Floats] = {}
    for name, x in shown.items():
        stats = _described(x)
        numbers |= {f"{name}{suffix}": stats[key] for suffix, key in _STATISTICS.items()}
    terms = survey.unsorted(survey.terms)
    some = padded(params[:: max(len(params) // _CURVE_DRAWS, 1)])
    curves = np.column_stack([_fitting.fitted(model.formula, p, terms, data.offsets) for p in some])
    curves.sort()
    squares = (data.values - curves[:, len(some) // 2]) ** 2
    numbers["rms"] = np.sqrt(np.add.reduceat(squares, data.offsets[:-1]) / data.counts)
    if data.errors is not None:
        numbers["chi2"] = np.add.reduceat(squares * data.weights, data.offsets[:-1])

    notes = noise_notes(survey, target.learned, fit_survey(survey, target.learned).chi2)
    texts = []
    for band in range(target.bands):
        loose = undetermined(
            target.parameters, target.priors, {k: x[:, band] for k, x in draws.items()}
        )
        texts.append((" ".join(loose), " ".join(notes.get(band, []))))
    return numbers, texts


def _described(draws: Floats) -> dict[str, Floats]:
    """The statistics of each column, over the draws that have the quantity."""
    present = np.isfinite(draws)
    if present.all():
        return describe(draws[None])
    parts = [
        describe((x[own] if own.any() else x * np.nan).reshape(1, -1, 1))
        for x, own in zip(draws.T, present.T, strict=True)
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _references(curves: Curves, model: Model, robust: bool, wanted: Any) -> Indices | None:
    """The place among each object's bands of the one for colours, or −1; None if there are none."""
    if not robust or model.is_polarization or "band" not in curves.keys:
        if wanted is not None:
            raise InputError("Colours need magnitudes, a column of bands and noise='robust'.")
        return None
    names = curves.keys["band"].astype(str).to_numpy()
    known = curves.keys["band"].astype("category").cat.categories.astype(str)
    if wanted is not None and str(wanted) not in known:
        raise InputError(f"There is no band {wanted!r}; the table has {listing(known)}.")
    names, first = names[curves.good], curves.first_curve
    if wanted is None:
        # Failing the usual ones, the band with the most observations.
        rank = -curves.observations.counts[curves.good].astype(float)
        for k, name in enumerate(_REFERENCES):
            rank[names == name] = k - 1e15
    else:
        rank = 1.0 * (names != str(wanted))
    best = np.lexsort((rank, np.repeat(np.arange(len(first) - 1), np.diff(first))))[first[:-1]]
    return np.where(rank[best] > 0, -1, best - first[:-1])


def _named(model: Model, flags: np.ndarray) -> np.ndarray:
    """For each row of flags, the flagged parameters' names."""
    bits = 1 << np.arange(len(model.names))
    texts = [" ".join(compress(model.names, code & bits)) for code in range(2 * bits[-1])]
    return np.array(texts, dtype=object)[flags @ bits]


def _results(
    curves: Curves, fitted: pd.DataFrame, problems: dict[int, str], reference: Indices | None = None
) -> pd.DataFrame:
    data, first = curves.observations, curves.first_curve
    if reference is not None and "colour" in fitted:
        other = curves.good[np.repeat(first[:-1] + reference, np.diff(first))]
        names = curves.keys["band"].iloc[other].set_axis(curves.good)
        fitted.insert(fitted.columns.get_loc("colour"), "reference_band", names)  # type: ignore[arg-type]
        fitted["reference_band"] = fitted["reference_band"].where(fitted["colour"].notna())
    results = curves.keys.assign(
        n=data.counts,
        alpha_low=np.fmin.reduceat(data.alpha, data.offsets[:-1]),
        alpha_high=np.fmax.reduceat(data.alpha, data.offsets[:-1]),
    ).join(fitted)
    results["problem"] = pd.Series(problems, dtype=object)
    texts = results.columns.intersection(["at_bound", "undetermined", "notes", "problem"])
    results[texts] = results[texts].astype(object).fillna("").astype(str)
    results.attrs["columns"] = curves.columns
    if problems:
        labels = curve_labels(curves.keys.iloc[sorted(problems)])
        warn(
            f"{len(problems):,} of {len(results):,} curves could not be fitted: "
            f"{listing(labels)}. The column 'problem' says why."
        )
    return results
