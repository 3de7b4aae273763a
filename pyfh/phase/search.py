"""Search for basis functions by annealing, as in Muinonen's MCMC optimisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from pyfh import mcmc
from pyfh._chains import Seed, seed_sequence, whole_number
from pyfh.errors import InputError, TooLargeError, listing
from pyfh.io.frames import takes_tables
from pyfh.phase import _search
from pyfh.phase._arrays import Floats, padded
from pyfh.phase.basis import SLACK, SYSTEMS, Basis
from pyfh.phase.fitting import best_fits
from pyfh.phase.observations import Observations
from pyfh.phase.tables import Columns, curve_labels, split_curves
from pyfh.posterior import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_OBSERVATIONS = 200_000
# As shares of the starting system's mean rms, so that the units do not matter.
_TEMPERATURES = (2e-3, 2e-5)


@dataclass(repr=False, eq=False)
class BasisSearch(Displayed):
    """The systems that a search found, best first, and how well they fit.

    `objects` has each object's rms under the starting system and under the best one. An object
    whose `role` is "left out" was fitted by a system found without it.
    """

    ensemble: list[Basis]
    ensemble_rms: Floats
    objects: pd.DataFrame
    seed: int

    @property
    def best(self) -> Basis:
        return self.ensemble[0]

    @property
    def rms(self) -> float:
        """The best system's mean rms on the objects that it was fitted to."""
        return float(self.summary()["rms"]["searched"])

    @property
    def left_out_rms(self) -> float:
        """The mean rms on objects left out: the figure to judge the search by."""
        return float(self.summary()["rms"]["left out"])

    def summary(self) -> pd.DataFrame:
        """The number of objects searched and left out, and their mean rms before and after."""
        return self.objects.groupby("role", sort=False).agg(
            objects=("rms", "size"), start_rms=("start_rms", "mean"), rms=("rms", "mean")
        )

    def plot(self) -> "Figure":
        """The ensemble's functions, against those of H,G or of the trigonometric system."""
        return self.ensemble[0].plot(self.ensemble[1:])

    def _heading(self) -> str:
        return (
            f"{len(self.ensemble)} {self.best.system} systems of {len(self.best.values)} parameters"
        )

    def _notes(self) -> list[str]:
        if self.left_out_rms < self.summary()["start_rms"]["left out"]:
            return []
        return ["On objects left out, the search did no better than the system it started from."]


@takes_tables
def search_basis(
    table: pd.DataFrame,
    system: str = "magnitude",
    *,
    validation: pd.DataFrame | None = None,
    folds: int = 4,
    nodes: Sequence[Sequence[float]] | None = None,
    constrained: bool = False,
    steps: int = 20_000,
    ensemble: int = 20,
    within: float = 0.02,
    chains: int = 2,
    seed: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    reduced: bool = False,
    **columns: Unpack[Columns],
) -> BasisSearch:
    """Find spline basis functions that minimise the mean rms of their fits to a table's objects.

    `system` is "magnitude" or "polarization". Each of `chains` annealing runs tries about `steps`
    bases, refitting every object's coefficients for each, within the admissible region if
    `constrained`. The result holds up to `ensemble` systems whose mean rms is no more than the
    share `within` of the starting system's above the best. It reports the rms on the objects of
    `validation` or, without those, repeats the search `folds` times to leave each object out
    once. `reduced` and `columns` are those of `fit_objects`.
    """
    if system not in SYSTEMS:
        raise InputError(f"system must be 'magnitude' or 'polarization', not {system!r}.")
    folds, seeds = whole_number("folds", folds, least=2), seed_sequence(seed)
    start = SYSTEMS[system].initial(nodes, constrained)
    if not start.meets_conditions():
        raise InputError(
            f"On these nodes the starting functions break the conditions of a {system} basis. "
            "Place the nodes closer together."
        )
    keys, data = _curves(table, start, columns, reduced)

    def anneal(training: Observations, members: int) -> list[Basis]:
        objective = _objective(start, training)
        scale = max(objective.mean_rms(np.array(start.values)), 1e-9)
        found = mcmc.anneal(
            objective.compiled(),
            start.values,
            bounds=(-5, 5),
            within=within * scale,
            ensemble=members,
            steps=steps,
            temperatures=(_TEMPERATURES[0] * scale, _TEMPERATURES[1] * scale),
            chains=chains,
            seed=seeds.spawn(1)[0],
            threads=threads,
            progress=progress,
        )
        reach = float(np.ceil(1.1 * training.alpha.max()))
        trained = replace(start, max_angle=min(reach, start.max_angle))
        return [replace(trained, values=tuple(x)).normalised() for x in found.ensemble.tolist()]

    if validation is not None:
        other_keys, others = _curves(validation, start, columns, reduced)
        _refuse_overlap(data, others, other_keys)
        systems = anneal(data, ensemble)
        left_out = _rms(systems[0], others)
    else:
        # An object's bands are alike, so they are left out together.
        owners = pd.factorize(keys["object"])[0] if "object" in keys else np.zeros(len(keys), int)
        if owners.max() == 0:
            raise InputError("A search needs two or more objects, or a validation table.")
        systems = anneal(data, ensemble)
        other_keys, others, left_out = keys, data, np.empty(len(data))
        fold = np.random.default_rng(seeds).permutation(owners.max() + 1)[owners] % folds
        for k in np.unique(fold):
            (basis,) = anneal(data.take(np.flatnonzero(fold != k)), 1)
            left_out[fold == k] = _rms(basis, data.take(np.flatnonzero(fold == k)))

    searched = [_rms(basis, data) for basis in systems]
    objects = pd.concat(
        [
            keys.assign(role="searched", start_rms=_rms(start, data), rms=searched[0]),
            other_keys.assign(role="left out", start_rms=_rms(start, others), rms=left_out),
        ],
        ignore_index=True,
    )
    return BasisSearch(systems, np.mean(searched, axis=1), objects, seeds.entropy)  # type: ignore[arg-type]


def _curves(
    table: pd.DataFrame, start: Basis, columns: Columns, reduced: bool
) -> tuple[pd.DataFrame, Observations]:
    if len(table) > MOST_OBSERVATIONS:
        raise TooLargeError(
            f"A search takes up to {MOST_OBSERVATIONS:,} observations, not {len(table):,}. "
            "Choose well-observed, representative objects."
        )
    curves = split_curves(table, start.model, columns, reduced, extrapolate=False)
    if curves.problems:
        labels = curve_labels(curves.keys)
        causes = [f"{labels[i]} ({cause})" for i, cause in sorted(curves.problems.items())]
        raise InputError(f"The search cannot use {listing(causes, 4)}.")
    return curves.keys, curves.observations.reduced()


def _refuse_overlap(data: Observations, others: Observations, keys: pd.DataFrame) -> None:
    def marks(curves: Observations) -> list[bytes]:
        points = curves.alpha + 1j * curves.values
        return [np.sort(own).tobytes() for own in np.split(points, curves.offsets[1:-1])]

    searched = set(marks(data))
    if shared := [i for i, mark in enumerate(marks(others)) if mark in searched]:
        raise InputError(
            f"The curves of {listing(curve_labels(keys.iloc[shared]))} are in both tables, so "
            "they are not left out. Remove them from one."
        )


def _shares(data: Observations) -> Floats:
    """Weights that add up to 1 for each object."""
    return data.weights / np.repeat(np.add.reduceat(data.weights, data.offsets[:-1]), data.counts)


def _rms(basis: Basis, data: Observations) -> Floats:
    return np.sqrt(
        best_fits(basis.model, data).chi2 / np.add.reduceat(data.weights, data.offsets[:-1])
    )


def _objective(start: Basis, data: Observations) -> _search.Objective:
    """The splines are affine in their values, so the kernel needs only their unit responses."""
    model, grid, size = start.model, start.grid, len(start.values)
    alpha = np.r_[grid, data.alpha]
    base = replace(start, values=(0.0,) * size).terms(alpha)
    design, owners = np.empty((len(alpha), size)), []
    for k, unit in enumerate(np.eye(size)):
        response = replace(start, values=tuple(unit)).terms(alpha) - base
        owners.append(np.abs(response).max(axis=0).argmax())
        design[:, k] = response[:, owners[-1]]
    return _search.Objective(
        model.formula,
        padded(base),
        design,
        np.searchsorted(owners, np.arange(base.shape[1] + 1)),
        len(grid),
        data.values,
        _shares(data),
        data.offsets,
        padded(best_fits(model, data).params),
        model.starts(constrained=True)[0, 1:],
        model.tied,
        SLACK,
    )
