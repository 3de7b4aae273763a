"""Array types, and the padding that the kernels expect."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

WIDTH = 4


def padded(rows: ArrayLike) -> Floats:
    """Copy an array, filling its last axis with zeros up to the kernels' width."""
    given = np.asarray(rows, dtype=float)
    out = np.zeros((*given.shape[:-1], WIDTH))
    out[..., : given.shape[-1]] = given
    return out
