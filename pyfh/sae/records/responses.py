"""Several responses that are measured on the same records."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from pyfh.sae.records.sample import Sample

# Responses that are all but one variable would make the sampling covariance singular.
_SHRINKAGE = 0.999


def error_correlations(samples: Sequence[Sample], names: Sequence[str]) -> dict[str, float]:
    """By pair: the correlation of the units' errors within areas, which their means share."""
    first = samples[0]
    data = np.column_stack([first.X, *(sample.y for sample in samples)])
    data -= np.column_stack([first.means(column) for column in data.T])[first.area]
    # Where a column was constant within areas, only rounding is left of it.
    data[:, : first.X.shape[1]] /= np.linalg.norm(first.X, axis=0)
    X, y = np.split(
        data * np.sqrt(first.weight / first.weight.mean())[:, None], [first.X.shape[1]], 1
    )
    basis, singular, _ = np.linalg.svd(X, full_matrices=False)
    basis = basis[:, singular > 1e-10]
    errors = y - basis @ (basis.T @ y)
    errors /= np.linalg.norm(errors, axis=0) + 1e-300
    return {
        f"{names[j]}:{names[k]}": _SHRINKAGE * float(errors[:, j] @ errors[:, k])
        for j, k in combinations(range(len(names)), 2)
    }
