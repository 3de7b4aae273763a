"""Coordinates in which a distribution looks like a unit ball."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pyfh.errors import InputError
from pyfh.mcmc._target import numbers


class Frame(NamedTuple):
    """x = z·root, so that unit covariance in z is rootᵀ·root in x.

    A frame is refined by estimating a covariance in its own z, which stays well conditioned
    however badly scaled and correlated x is.
    """

    root: np.ndarray
    inverse: np.ndarray
    log_volume: float

    @classmethod
    def diagonal(cls, scales: np.ndarray) -> "Frame":
        return cls(np.diag(scales), np.diag(1 / scales), np.log(scales).sum())

    @classmethod
    def of(cls, root: np.ndarray) -> "Frame":
        root = np.ascontiguousarray(root)
        return cls(root, np.linalg.inv(root), np.linalg.slogdet(root)[1])

    def transformed(self, matrix: np.ndarray) -> "Frame":
        """The frame whose root is matrix·root, or this one if rounding would spoil that."""
        root = matrix @ self.root
        lengths = np.abs(root).max(axis=0)
        if not (lengths.min() > 1e-150 and lengths.max() < 1e150):
            return self
        try:
            frame = Frame.of(root)
        except np.linalg.LinAlgError:
            return self
        return frame if np.abs(root @ frame.inverse - np.eye(len(root))).max() < 1e-4 else self


def shrunken_root(covariance: np.ndarray, ess: float) -> np.ndarray:
    """A root, with orthogonal rows, of a covariance estimated in z from `ess` effective draws.

    Noise alone spreads the eigenvalues with a relative variance of about size/ess. They are
    pulled towards their median by the share of their spread which that explains.
    """
    values, vectors = np.linalg.eigh(covariance)
    size = len(values)
    if not values[-1] > 0:
        return np.eye(size)
    values = np.maximum(values, 1e-12 * values[-1])
    middle = np.sqrt(values[size // 2] * values[(size - 1) // 2])
    noise = 0.7 * size / ess
    share = min(0.8, noise / (np.mean((values / middle - 1) ** 2) + 1e-12))
    return (vectors * np.sqrt((1 - share) * values + share * middle)).T


class Spread(NamedTuple):
    """A user's standard deviations, or the root of their covariance."""

    values: np.ndarray

    @classmethod
    def given(cls, scale: ArrayLike | None, cov: ArrayLike | None) -> "Spread | None":
        if scale is None:
            return None if cov is None else cls(_cholesky(cov))
        if cov is not None:
            raise InputError("Give scale or cov, not both.")
        values = numbers("scale", scale)
        if values.ndim > 1 or values.min() <= 0:
            raise InputError(
                "scale must be one positive standard deviation, or one for each parameter; "
                "a matrix goes in cov."
            )
        return cls(values)

    def frame(self, size: int) -> Frame:
        if self.values.ndim and len(self.values) != size:
            name = "cov" if self.values.ndim == 2 else "scale"
            raise InputError(
                f"{name} is for {len(self.values)} parameters, but its kernel moves {size}."
            )
        if self.values.ndim == 2:
            return Frame.of(self.values)
        return Frame.diagonal(np.broadcast_to(self.values, size))


def _cholesky(cov: ArrayLike) -> np.ndarray:
    matrix = np.atleast_2d(numbers("cov", cov))
    if matrix.shape != (len(matrix), len(matrix)):
        raise InputError(f"cov must be a square matrix, not of shape {matrix.shape}.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(sd, sd)).any():
        raise InputError("cov must be symmetric and positive definite, but is not symmetric.")
    try:
        root = np.linalg.cholesky(matrix).T
        # Rounding lets some singular matrices through, and a chain would keep to their plane.
        if (np.diag(root) < 1e-7 * sd).any():
            raise np.linalg.LinAlgError
    except np.linalg.LinAlgError:
        raise InputError(
            "cov is not positive definite: each variance must be positive, and no parameter a "
            "linear function of the others."
        ) from None
    return root
