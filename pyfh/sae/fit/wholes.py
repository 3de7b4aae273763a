"""What follows for any fit of shares, since each area's add up to one."""

import numpy as np
import pandas as pd

from pyfh.errors import InfeasibleError, InputError
from pyfh.posterior import Array
from pyfh.sae.fit.benchmarking import ACCEPTED
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.inputs.panel import Stacked, rows_of
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec


def categories(spec: Spec, weights: Array | None = None) -> int:
    """How many cells in a row make a whole. 0 for no shares, or ``weights`` that differ in one."""
    cells = spec.columns
    if spec.arguments.get("statistic") != "shares" or not isinstance(cells, Stacked):
        return 0
    count = len(cells.slot)
    return 0 if weights is not None and np.ptp(weights.reshape(-1, count), axis=1).any() else count


def unit_sums(spec: Spec) -> list[Totals]:
    """Those sums as a set of totals; none unless these are shares."""
    if not (count := categories(spec)):
        return []
    rows = Groups(np.arange(len(spec.areas)) // count, rows_of(spec.columns).labels)
    return [Totals(rows, np.ones(len(spec.areas)), np.ones(len(rows)), True)]


def completed(spec: Spec, totals: Totals) -> Totals:
    """With a total for the categories that have none: what the others leave of the weights.

    It holds anyway, but raking reaches it in a few sweeps if told, and in a hundred if not.
    """
    if not (totals.exact and (count := categories(spec, totals.given_weights))):
        return totals
    groups = totals.groups
    first, places, row = np.unique(groups.codes[::count], return_index=True, return_inverse=True)
    amounts = totals.given_amounts[groups.codes].reshape(-1, count)[places]
    wholes, sums = np.bincount(row, totals.given_weights[::count]), np.nansum(amounts, axis=1)
    given = np.isfinite(amounts).sum(axis=1)
    some, every = given > 0, given == count
    advice = "Leave one category out, to take what the others leave"
    if totals.se is not None:
        if every.any():
            raise InputError(f"The totals of all categories cannot err independently. {advice}.")
        return totals
    excess = np.where(every, np.abs(sums - wholes), sums - wholes)
    if (wrong := np.flatnonzero(excess > ACCEPTED * wholes)).size:
        k = wrong[0]
        where = f" with {totals.name(first[k])}" * (len(first) > 1)
        raise InfeasibleError(
            f"The categories' totals{where} add up to {sums[k]:,.12g}, and the areas' weights to "
            f"{wholes[k]:,.12g}. A total is the sum of weights × shares: give counts, with the "
            f"populations as weights=. {advice}, if they differ by rounding."
        )
    rest = (np.isnan(amounts) & some[:, None])[row].ravel()
    codes = np.where(rest, len(groups) + row.repeat(count), groups.codes)
    used, codes = np.unique(codes, return_inverse=True)
    labels = pd.Index([*groups.labels, *["the other categories"] * len(first)], tupleize_cols=False)
    amounts = np.r_[totals.given_amounts, wholes - sums]
    return Totals(Groups(codes, labels[used]), totals.given_weights, amounts[used], True)
