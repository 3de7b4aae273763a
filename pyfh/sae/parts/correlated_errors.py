"""``error_correlation=`` and ``error_covariance=``: an area's sampling errors move together."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from pyfh.errors import InputError, TooLargeError, listing
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Part, Structure
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.inputs.panel import Panel, Stacked
from pyfh.sae.registry import Options

MOST_PAIRS = 20_000_000
# A correlation matrix with a smaller eigenvalue makes one estimate a function of the others.
_SINGULAR = 1e-4


def bind(options: Options, columns: Columns, areas: Areas) -> Part:
    if not isinstance(columns, Panel):
        raise InputError("Correlated sampling errors need time=, or several responses.")
    slots, stacked = len(columns.slot), isinstance(columns, Stacked)
    rows = np.arange(len(areas)) // slots if stacked else columns.area.codes
    count = int(rows.max()) + 1
    named = columns.wide if isinstance(columns, Stacked) else Columns(columns.area.labels)
    if count * slots**2 > MOST_PAIRS:
        raise TooLargeError(
            f"Correlated sampling errors take at most {MOST_PAIRS:,} areas × times². Fit fewer "
            "times, or regions apart."
        )
    if isinstance(columns, Stacked):
        given, blocks = _between_responses(options, columns, areas)
    else:
        given, blocks = _by_lag(options, columns)
    noisy = np.flatnonzero((areas.se > 0) & ~areas.exact)
    cell = np.full((count, slots), -1)
    cell[rows[noisy], columns.slot.codes[noisy]] = noisy
    blocks = np.where((cell[:, :, None] >= 0) & (cell[:, None] >= 0), blocks, np.eye(slots))
    named.refuse(
        np.isnan(blocks.sum(axis=(1, 2))),
        "The correlation or covariance of the sampling errors is missing",
        "Fill it in; 0 means independent.",
    )
    least = np.linalg.eigvalsh(blocks)[:, 0]
    named.refuse(
        least < _SINGULAR,
        "No sampling errors can have these correlations",
        "Each must lie well within -1 and 1, and together they must make a positive definite "
        "matrix. Overlapping five-year tables have [0.8, 0.6, 0.4, 0.2].",
    )
    return CorrelatedErrors(given, len(areas), cell, blocks)


def _by_lag(options: Options, cells: Panel) -> tuple[Any, Array]:
    try:
        lags = np.array(options["error_correlation"], float, ndmin=1)
    except (TypeError, ValueError):
        lags = np.empty(0)
    if options["error_covariance"] is not None or lags.ndim != 1 or not lags.size:
        raise InputError(
            "With time=, give error_correlation= as a list by lag, such as [0.8, 0.6, 0.4, 0.2] "
            "for overlapping five-year tables."
        )
    gaps = np.abs(cells.steps[:, None] - cells.steps)
    return lags.tolist(), np.array([1, *lags, 0])[np.minimum(gaps, len(lags) + 1)]


def _between_responses(options: Options, cells: Stacked, areas: Areas) -> tuple[Any, Array]:
    if options["error_correlation"] is not None and options["error_covariance"] is not None:
        raise InputError("Give error_correlation= or error_covariance=, not both.")
    argument = "error_correlation" if options["error_covariance"] is None else "error_covariance"
    names, given = list(cells.slot.labels), options[argument]
    pairs = {f"{names[j]}:{names[k]}": (j, k) for j, k in combinations(range(len(names)), 2)}
    if not isinstance(given, Mapping):
        given = {next(iter(pairs)) if len(pairs) == 1 else "": given}
    either = pairs | {f"{names[k]}:{names[j]}": (j, k) for j, k in pairs.values()}
    se = areas.direct_se.reshape(-1, len(names))
    blocks = np.tile(np.eye(len(names)), (len(se), 1, 1))
    for key, value in given.items():
        if (pair := either.get(":".join(key) if isinstance(key, tuple) else key)) is None:
            raise InputError(
                f"{argument} must map pairs of responses to columns or numbers. The pairs are "
                f"{listing(map(repr, pairs))}."
            )
        (j, k), values = pair, cells.wide.numbers(value, argument)
        if argument == "error_covariance":
            product = se[:, j] * se[:, k]
            values = np.divide(values, product, out=np.zeros(len(se)), where=product > 0)
        blocks[:, j, k] = blocks[:, k, j] = values
    return {key: blocks[:, j, k].copy() for key, (j, k) in pairs.items()}, blocks


@dataclass(frozen=True, eq=False)
class CorrelatedErrors(Structure):
    """By area: its noisy cells (or -1), and their correlations."""

    given: Any
    count: int
    cell: Codes
    blocks: Array
    keyword = "error_correlation"

    def arguments(self) -> dict[str, Any]:
        return {"error_correlation": self.given}

    def settings(self) -> dict[str, str]:
        how = f"by lag: {listing(self.given)}" if isinstance(self.given, list) else "as given"
        return {"Sampling errors": f"correlated, {how}"}

    def _matrix(self, blocks: Array) -> Any:
        """By cell; a cell without a sampling error has a row of the identity."""
        rows, columns = np.broadcast_arrays(self.cell[:, :, None], self.cell[:, None])
        used = (rows >= 0) & (columns >= 0)
        matrix = sparse.csr_array((blocks[used], (rows[used], columns[used])), (self.count,) * 2)
        return matrix + sparse.diags_array(1.0 * (matrix.diagonal() == 0))

    def error_correlation(self) -> Any:
        return self._matrix(self.blocks)

    def error_precision(self) -> Any:
        return self._matrix(np.linalg.inv(self.blocks).astype(float))
