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
    z = (draws.reshape(-1, len(origin)) - origin) @ frame.inverse
    weights = np.full(len(z), 1 / len(z))
    for turns_left in range(2 if df < inf else 0, -1, -1):
        mean = weights @ z
        centred = z - mean
        root = shrunken_root((centred.T * weights) @ centred, ess)
        if turns_left:
            standard = centred @ np.linalg.inv(root)
            weights = 1 / (df + np.einsum("ni,ni->n", standard, standard))
            weights /= weights.sum()
    return Mixture.single(origin + mean @ frame.root, frame.transformed(root).root, df)
