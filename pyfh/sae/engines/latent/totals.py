"""Every total as one row of a sparse matrix, and as an equation.

A total with a standard error, or a maximum, gets a *remainder*: one more cell, which makes up the
difference. The remainder's prior is the error's normal, or is flat above zero.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.sparse import Form, Matrix, compute, embedded
from pyfh.sae.spec import Spec, once

# The variance of a remainder that stands for a flat prior, in those of its total's areas.
_FLAT = 1e7
# A row of length 1 with a shorter squared distance from the earlier rows follows from them.
_REDUNDANT = 1e-8


class Sums(NamedTuple):
    """``rows`` times the values of the areas and then of the remainders is ``amounts``.

    An area's value is its standardised θ or, under a link, g⁻¹(θ). The remainders have these prior
    ``variances`` and ``lower`` bounds.
    """

    rows: Matrix
    amounts: Array
    variances: Array
    lower: Array


@once
def sums_of(spec: Spec) -> Sums:
    areas, scaled, region = spec.areas, spec.scaled, spec.region
    if not region.counted.any():
        return Sums(sparse.csr_array((0, len(areas))), *np.empty((3, 0)))
    offset, unit = (scaled.offset, scaled.unit) if areas.link.linear else (areas.seen, areas.unseen)
    # Each area's value where the rough fit puts it, and how much that changes over one sd.
    centre = np.clip(scaled.offset, *spec.bounds)
    low, usual, high = (areas.link.inverse(centre + k * scaled.unit) for k in (-0.5, 0, 0.5))
    reach = (high - low) * areas.unseen + 1e-9 * unit
    usual = np.where(region.fixed, region.lower, areas.seen + areas.unseen * usual)

    blocks, columns = [], []
    for totals in region.sets:
        cells, codes = np.flatnonzero(region.counted & (totals.weights > 0)), totals.groups.codes
        used, row = np.unique(codes[cells], return_inverse=True)
        # Each row is in units of about its sum's sd.
        size = np.sqrt(np.bincount(row, (totals.weights * reach)[cells] ** 2))
        entries = (totals.weights * unit)[cells] / size[row]
        blocks.append(sparse.csr_array((entries, (row, cells)), (len(used), len(areas))))
        amounts = totals.amounts - totals.sums(np.where(region.fixed, region.lower, offset))
        se = 0 * totals.amounts if totals.se is None else totals.se
        # A remainder is measured from where it is expected.
        room = np.maximum(totals.amounts - totals.sums(usual), 0) * (not totals.exact)
        variance = (se[used] / size) ** 2 if totals.exact else np.full(len(used), _FLAT)
        lower = np.full(len(used), -np.inf) if totals.exact else -room[used] / size
        columns.append([(amounts - room)[used] / size, variance, lower])
    amounts, variances, lower = np.concatenate(columns, axis=1)
    soft = variances > 0
    remainders = sparse.eye_array(len(soft), format="csr")[:, soft]
    rows = sparse.hstack([sparse.vstack(blocks), remainders], "csr")
    kept = np.arange(len(soft))
    if len(blocks) > 1:
        # Small totals come first. A large one would link all that it crosses in the factor.
        kept = kept[_independent(rows) | soft]
        kept = kept[np.argsort(np.diff(rows.indptr)[kept], kind="stable")]
    return Sums(rows[kept], amounts[kept], variances[soft], lower[soft])


def overlaps(rows: Matrix) -> Form:
    """An empty form for matrices such as rows·D·rows', with D diagonal."""
    size = rows.shape[0] + 1
    links = embedded(abs(rows) @ abs(rows).T, 0, 0, size)
    return Form([sparse.coo_array((size, size))], [], links=[links])


def _independent(rows: Matrix) -> np.ndarray:
    """Rows from which the others follow, as crossing margins share their grand total."""
    rows = sparse.diags_array(rows.power(2).sum(axis=1) ** -0.5) @ rows
    size = rows.shape[0]
    products = embedded(rows @ rows.T + 1e-5 * _REDUNDANT * sparse.eye_array(size), 0, 0, size + 1)
    form = Form([products], [])
    compute(factor := form.factor(), np.empty((0, 1)))
    return factor.entries[form.locate(np.arange(size), np.arange(size)), 0] ** -2 > _REDUNDANT
