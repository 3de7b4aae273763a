"""Sampling variances smoothed across areas, which also fills in the zero and missing ones."""

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array


def pooled(variance: Array, size: Array | None) -> Array:
    """s²/nᵢ, with s² = Σnᵢ²sᵢ²/Σ(nᵢ-1) over the areas that have a variance and nᵢ > 1."""
    if size is None:
        raise InputError("smooth='pooled' needs size=, the sample sizes.")
    known = ~np.isnan(variance) & (size > 1)
    total = np.sum(size[known] ** 2 * variance[known])
    if not total > 0:
        raise InputError(
            "smooth='pooled' needs an area with a size above 1 and a standard error above 0."
        )
    return total / np.sum(size[known] - 1) / size


def regressed(variance: Array, size: Array | None, design: Array) -> Array:
    """Fitted values of a gamma regression of the variances, with a log link.

    Given the sizes, the response is sᵢ²nᵢ/(nᵢ-1) with weight nᵢ-1.
    """
    known = (variance > 0) & (True if size is None else size > 1)
    weight = np.ones(known.sum()) if size is None else size[known] - 1
    response = variance[known] * (1 if size is None else (weight + 1) / weight)
    design = design / np.maximum(np.abs(design).max(axis=0), 1e-300)
    x = design[known]
    if not known.any() or np.linalg.matrix_rank(x) < np.linalg.matrix_rank(design):
        raise InputError(
            f"The {known.sum()} areas with a standard error above 0 (and a size above 1) cannot "
            "determine every term of smooth=. Use fewer terms, or smooth='pooled'."
        )

    def loss(coefficients: Array) -> float:
        with np.errstate(over="ignore"):
            return float(weight @ (response * np.exp(-x @ coefficients) + x @ coefficients))

    # The loss is convex, so Newton's steps, halved until they descend, reach its minimum.
    coefficients = np.linalg.lstsq(x, np.log(response))[0]
    for _ in range(200):
        ratio = response * np.exp(-x @ coefficients)
        root = np.sqrt(weight * ratio)
        step = np.linalg.lstsq(x * root[:, None], root * (1 - 1 / ratio))[0]
        while np.abs(x @ step).max() > 1e-3 and loss(coefficients + step) > loss(coefficients):
            step /= 2
        coefficients += step
        if np.abs(x @ step).max() < 1e-8:
            return np.exp(design @ coefficients)
    raise InputError("The regression in smooth= does not settle. Use fewer terms, or 'pooled'.")
