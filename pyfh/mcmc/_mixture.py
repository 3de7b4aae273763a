"""Mixtures of multivariate t densities."""

from math import inf, lgamma, log, pi
from typing import NamedTuple

import numpy as np

from pyfh.mcmc._frame import Frame, shrunken_root
from pyfh.mcmc._proposals import Student


class Mixture(NamedTuple):
    """Component k draws means[k] + z·roots[k], with z a standard t of `df` degrees of freedom."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    inverses: np.ndarray
    log_peaks: np.ndarray
    df: float

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, roots: np.ndarray, df: float) -> "Mixture":
        half = means.shape[1] / 2
        if df == inf:
            constant = -half * log(2 * pi)
        else:
            constant = lgamma(df / 2 + half) - lgamma(df / 2) - half * log(df * pi)
        roots = np.ascontiguousarray(roots)
        log_peaks = np.log(weights) + constant - np.linalg.slogdet(roots)[1]
        return cls(weights, np.ascontiguousarray(means), roots, np.linalg.inv(roots), log_peaks, df)

    @classmethod
    def single(cls, mean: np.ndarray, root: np.ndarray, df: float) -> "Mixture":
        return cls.of(np.ones(1), mean[None], root[None], df)

    def compiled(self, chains: int = 1) -> Student:
        student = Student(self.means.shape[1], chains)
        student.reshape(self)
        return student


def fit_single(draws: np.ndarray, frame: Frame, ess: float, df: float) -> Mixture:
    """One t, by a few EM steps on (chain, draw, size) draws that are worth `ess`."""
    origin = draws[0, -1]
    z = np.ascontiguousarray(((draws.reshape(-1, len(origin)) - origin) @ frame.inverse).T)
    weights = np.full(z.shape[1], 1 / z.shape[1])
    for turns_left in range(2 if df < inf else 0, -1, -1):
        mean = z @ weights
        centred = z - mean[:, None]
        scatter = (centred * weights) @ centred.T
        if turns_left:
            ridge = np.eye(len(z)) * (1e-9 * scatter.trace() + 1e-100)
            squares = np.einsum("in,in->n", np.linalg.inv(scatter + ridge) @ centred, centred)
            weights = 1 / (df + squares)
            weights /= weights.sum()
    fitted = frame.transformed(shrunken_root(scatter, ess))
    return Mixture.single(origin + mean @ frame.root, fitted.root, df)
