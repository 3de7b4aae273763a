"""Fit every object and band of a table."""

from itertools import compress
from typing import Any, Unpack
from zlib import crc32

import numpy as np
import pandas as pd

from pyfh._batches import run_each
from pyfh._chains import Seed, seed_sequence, whole_number
from pyfh.errors import SamplingError, listing, warn
from pyfh.phase.basis import Basis, as_model
from pyfh.phase.curve import PhaseCurve
from pyfh.phase.derived import derive
from pyfh.phase.fitting import best_fits
from pyfh.phase.models import Model
from pyfh.phase.observations import Observations
from pyfh.phase.priors import NOISE, Priors, resolve
from pyfh.phase.tables import Columns, Curves, curve_labels, split_curves


def fit_objects(
    table: pd.DataFrame,
    model: str | Basis = "HG1G2",
    *,
    constrained: bool = True,
    extrapolate: bool = False,
    reduced: bool = False,
    **columns: Unpack[Columns],
) -> pd.DataFrame:
    """The best fit of each object and band, a row each.

    `columns` names the columns for `object`, `band`, `alpha`, `value` and `error`, where they do
    not have their usual names, and for `sun_distance` and `observer_distance` if the magnitudes
    are to be reduced. A curve that cannot be fitted keeps its row, with the cause in `problem`.
    """
    found = as_model(model)
    curves = split_curves(table, found, columns, reduced, extrapolate)
    good, data = _usable(curves)
    fits = best_fits(found, data, constrained)
    results: dict[str, Any] = {}
    for name, value, se in zip(found.names, fits.params.T, fits.se.T, strict=True):
        results |= {name: value, f"{name}_se": se}
    results |= derive(found, fits.params) | {"rms": fits.rms}
    if data.errors is not None:
        results["chi2"] = fits.chi2
    results["at_bound"] = _named(found, fits.at_bound)
    results["undetermined"] = _named(found, fits.undetermined)
    return _results(curves, pd.DataFrame(results, index=good), curves.problems)


def sample_objects(
    table: pd.DataFrame,
    model: str | Basis = "HG1G2",
    *,
    draws: int = 1000,
    seed: Seed = None,
    priors: Priors | None = None,
    rescale_errors: bool = False,
    extrapolate: bool = False,
    reduced: bool = False,
    progress: bool | None = None,
    **columns: Unpack[Columns],
) -> pd.DataFrame:
    """As `fit_objects`, with each quantity's posterior median, sd and 95% interval.

    A curve's draws depend on the seed and its own name, not on the rest of the table.
    """
    found = as_model(model)
    curves = split_curves(table, found, columns, reduced, extrapolate)
    good, data = _usable(curves)
    # Faults of the arguments are not those of any one object.
    noisy = data.errors is None or rescale_errors
    resolve((*found.parameters, NOISE) if noisy else found.parameters, priors)
    whole_number("draws", draws)
    entropy, labels = seed_sequence(seed).entropy, curves.labels

    def sample(position: int, label: str) -> dict[str, Any]:
        one = data.take([position])
        own = np.random.SeedSequence(entropy, spawn_key=(crc32(label.encode()),))
        curve = PhaseCurve(one.alpha, one.values, one.errors, model, extrapolate=extrapolate)
        return _posterior_row(curve, draws, own, priors, rescale_errors)

    rows, problems = {}, dict(curves.problems)
    inputs = enumerate(labels[i] for i in good)
    for outcome in run_each(sample, inputs, len(good), label="Objects", progress=progress):
        for message in outcome.warnings:
            warn(message)
        if outcome.failed:
            problems[good[outcome.position]] = outcome.failed
        else:
            rows[good[outcome.position]] = outcome.value
    results = _results(curves, pd.DataFrame.from_dict(rows, orient="index"), problems)
    results.attrs["seed"] = entropy
    return results


_STATISTICS = {"": "median", "_sd": "sd", "_low": "ci_low", "_high": "ci_high"}


def _posterior_row(
    curve: PhaseCurve, draws: int, seed: Seed, priors: Priors | None, rescale_errors: bool
) -> dict[str, Any]:
    # Among thousands of curves a few miss convergence by chance, and get a longer run.
    for length in (draws, 8 * draws):
        post = curve.sample(
            length,
            seed=seed,
            priors=priors,
            rescale_errors=rescale_errors,
            progress=False,
            warn=False,
        )
        if post.converged:
            break
    else:
        raise SamplingError(post.convergence_problem)
    row: dict[str, Any] = {}
    for name, stats in pd.concat([post.summary(), post.derived()]).iterrows():
        row |= {f"{name}{suffix}": stats[key] for suffix, key in _STATISTICS.items()}
    row["rms"] = np.sqrt(np.mean(post.residuals**2))
    if curve.errors is not None:
        row["chi2"] = post.residuals**2 @ curve.observations.weights
    return row | {"undetermined": " ".join(post.undetermined)}


def _usable(curves: Curves) -> tuple[list[int], Observations]:
    good = [i for i in range(len(curves.keys)) if i not in curves.problems]
    return good, curves.observations.take(good).reduced()


def _named(model: Model, flags: np.ndarray) -> np.ndarray:
    """For each row of flags, the flagged parameters' names."""
    bits = 1 << np.arange(len(model.names))
    texts = [" ".join(compress(model.names, code & bits)) for code in range(2 * bits[-1])]
    return np.array(texts, dtype=object)[flags @ bits]


def _results(curves: Curves, fitted: pd.DataFrame, problems: dict[int, str]) -> pd.DataFrame:
    data = curves.observations
    results = curves.keys.assign(
        n=data.counts,
        alpha_low=np.fmin.reduceat(data.alpha, data.offsets[:-1]),
        alpha_high=np.fmax.reduceat(data.alpha, data.offsets[:-1]),
    ).join(fitted)
    results["problem"] = pd.Series(problems, dtype=object)
    texts = results.columns.intersection(["at_bound", "undetermined", "problem"])
    results[texts] = results[texts].fillna("").astype(str)
    results.attrs["columns"] = curves.columns
    if problems:
        labels = curve_labels(curves.keys.iloc[sorted(problems)])
        warn(
            f"{len(problems):,} of {len(results):,} curves could not be fitted: "
            f"{listing(labels)}. The column 'problem' says why."
        )
    return results
