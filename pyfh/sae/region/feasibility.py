"""Whether any values within the bounds meet several sets of totals at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyfh.errors import InfeasibleError, listing
from pyfh.posterior import Array

# The solver's tolerance is absolute, at 1e-7. On totals of this size that is only rounding.
_SIZE = 1e4
# A total may be missed by this share, since one that others imply is not enforced by itself.
_AGREEMENT = 1e-9


def require_feasible(lower: Array, upper: Array, sets: Sequence[Any]) -> None:
    """A linear program finds the least by which the `Totals` must be missed, in shares of each."""
    from scipy import sparse
    from scipy.optimize import linprog

    if len(sets) < 2:
        return
    rows = sparse.vstack([totals.rows for totals in sets])
    amounts = np.concatenate([totals.amounts for totals in sets])
    exact = np.concatenate([np.full(len(totals.groups), totals.exact) for totals in sets])
    size = np.maximum(np.abs(amounts), 1e-6 * np.abs(amounts).max() or 1) / _SIZE
    rows = sparse.diags_array(1 / size) @ rows
    unit = 1 / np.maximum(abs(rows).max(axis=0).toarray().ravel(), 1e-100)
    misses = sparse.eye_array(len(size))
    bounds = np.column_stack([lower, upper]) / unit[:, None]
    found = linprog(  # type: ignore[call-overload]
        np.concatenate([np.zeros(len(unit)), exact, np.ones(len(size))]),
        A_eq=sparse.hstack([rows @ sparse.diags_array(unit), misses, -misses]),
        b_eq=amounts / size,
        bounds=np.vstack([bounds, np.tile([0, np.inf], (2 * len(size), 1))]),
    )
    if found.x is None:
        return
    under, over = found.x[len(unit) :].reshape(2, -1)
    gaps = over - under * exact
    if (missed := np.flatnonzero(np.abs(gaps) > _AGREEMENT * _SIZE)).size:
        groups = [(totals, group) for totals in sets for group in range(len(totals.groups))]
        reasons = [
            f"{groups[k][0].name(groups[k][1])} by {abs(gaps * size)[k]:,.6g}" for k in missed
        ]
        raise InfeasibleError(
            f"No estimates can meet all the constraints together. At best they miss "
            f"{listing(reasons, 4)}. Totals of the same areas must add up alike, to nine digits: "
            "correct any that were rounded, or give them a total_se=."
        )
