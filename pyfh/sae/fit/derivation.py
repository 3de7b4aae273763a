"""What a fit that is made from others needs: their draws in step, and a Spec with no model."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.posterior import Array, Posterior
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.link import Link
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import standardise
from pyfh.sae.fit.benchmarking import totals_of
from pyfh.sae.inputs.columns import Codes, Columns, Groups
from pyfh.sae.inputs.panel import Stacked, cell_name, naming, read_columns
from pyfh.sae.region.constraints import Region
from pyfh.sae.registry import with_defaults
from pyfh.sae.spec import Spec

#: For each sampled fit behind some draws: its seed, and by how many places its draws are turned.
Sources = dict[str, list[int]]
#: By area, what a derived fit inherits, always the least of its sources': the ``orders`` of its
#: moments, its number of ``units``, and as 0 or 1 whether it is ``public`` (not confidential),
#: ``settled`` (converged) and ``unbounded`` (by a bound of its own).
Traits = dict[str, Array]
#: The arrays of draws that a benchmark keeps a fit between.
LIMITS = ("at_least", "at_most")


def sources_of(fit: Posterior) -> Sources:
    if "sources" in fit.info:
        return fit.info["sources"]
    # A benchmark leaves β alone, and so does saving.
    return {sha256(fit.arrays["beta"].tobytes()).hexdigest()[:16]: [fit.info["seed"], 0]}


def paired(fits: Sequence[Posterior]) -> tuple[list[int], Sources]:
    """How far to turn each fit's draws, so that a common source is in step with itself.

    Two models that were sampled with one seed may share their random numbers, so those are turned
    out of step. The first fit is not turned.
    """
    if len(shapes := {fit.arrays["theta"].shape[:2] for fit in fits}) > 1:
        raise InputError(
            f"The fits have different numbers of chains and draws, {listing(sorted(shapes))}. "
            "Sample them with the same chains= and draws=."
        )
    length, each = fits[0].arrays["theta"].shape[1], [sources_of(fit) for fit in fits]
    turns: dict[int, int] = {}
    known: Sources = {}
    while waiting := [k for k in range(len(fits)) if k not in turns]:
        k = max(waiting, key=lambda k: not known.keys().isdisjoint(each[k]))
        needed = {(known[key][1] - at) % length for key, (_, at) in each[k].items() if key in known}
        choices = needed or (round(step * 0.382 * length) % length for step in range(length))
        taken = set(map(tuple, known.values()))
        for turn in choices if len(needed) < 2 else []:
            turned = {key: [seed, (at + turn) % length] for key, (seed, at) in each[k].items()}
            if not any(tuple(place) in taken for key, place in turned.items() if key not in known):
                break
        else:
            raise InputError(
                "These fits share a seed, and their draws cannot be paired so as to keep them "
                "independent. Sample each model with a seed of its own."
            )
        turns[k], known = turn, known | turned
    return [turns[k] for k in range(len(fits))], known


def turned(draws: Array, turn: int) -> Array:
    """Read-only, since they may be the fit's own."""
    draws = np.roll(draws, turn, axis=1) if turn else draws.view()
    draws.flags.writeable = False
    return draws


def places(ours: pd.Index, theirs: pd.Index) -> Codes | slice:
    """Where each of our areas is among theirs."""
    if ours.equals(theirs):
        return slice(None)
    if odd := set(ours) ^ set(theirs):
        raise InputError(
            f"Not every fit has {listing(sorted(map(cell_name, odd)))}. Fit each quantity to the "
            "same areas; a row with a blank estimate is predicted."
        )
    return theirs.get_indexer(ours)


def columns_of(given: dict[str, Any], data: pd.DataFrame | None) -> Columns:
    """From an ``area``, and any ``time`` or ``responses``."""
    rows = None if data is None else data.index
    columns = read_columns(len(given["area"]), rows, data, given["area"], given.get("time"))
    return Stacked.of_responses(columns, given["responses"]) if "responses" in given else columns


def columns_of_groups(columns: Columns, groups: Groups) -> Columns:
    """Each group as an area, with the columns of the table that have one value in each."""
    if isinstance(columns, Stacked):
        wide = columns_of_groups(columns.wide, columns.of_rows(groups))
        return Stacked.of_responses(wide, list(columns.slot.labels))
    labels, codes, data = groups.labels, groups.codes, columns.data
    given: dict[str, Any] = {"area": labels.get_level_values(0)}
    if labels.nlevels < columns.labels.nlevels:
        given = {"area": pd.Index(["all"] * len(labels))}
    if columns.labels.nlevels > 1:
        given["time"] = labels.get_level_values(-1)
    if data is not None:
        alike = (data.groupby(codes).nunique(dropna=False) == 1).all().to_numpy()
        data = data.iloc[np.unique(codes, return_index=True)[1], alike].reset_index(drop=True)
    return columns_of(given, data if data is not None and data.shape[1] else None)


def blank_spec(columns: Columns, given: dict[str, Any]) -> Spec:
    """That of areas with no data. ``given`` has its name, ``derived``, and its `Traits`.

    It may have ``constraints`` with bounds, and records of the ``totals`` that its draws meet.
    """
    n = len(columns.labels)
    blank, zeros, ones = np.full(n, np.nan), np.zeros(n), np.ones(n)
    areas = Areas(
        columns.labels, blank, blank, blank, blank, zeros, ones, ones[:, None], ["Intercept"], ones,
        Link(), zeros, ones, zeros, ones,
    )  # fmt: skip
    scaled = standardise(areas, areas.sampled, None)
    arguments = with_defaults(naming(columns)) | {"constraints": None, "formula": None} | given
    if isinstance(columns, Stacked):
        arguments["responses"] = list(columns.slot.labels)
    lower, upper = -np.inf * ones, np.inf * ones
    if bounds := arguments["constraints"]:
        lower, upper = bounds.lower, bounds.upper
    region = Region(lower, upper, tuple(map(totals_of, given.get("totals", []))))
    areas = replace(areas, y=blank, se=blank)
    return Spec(columns, areas, (), region, scaled, VariancePrior(1), arguments)
