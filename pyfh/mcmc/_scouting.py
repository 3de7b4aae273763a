"""Cover a curved, skewed or many-peaked density with a mixture of t densities.

A mixture fitted only to where the chains have been is a trap: they mix fast inside it, rarely
leave it, and so look converged with their tails missing. This one is grown by importance sampling.
Each round sends draws beyond the present components, and puts new components where the density
is found to outweigh them.
It goes on until those finds die out.
"""

from typing import NamedTuple

import numpy as np

from pyfh._random import Stream
from pyfh.mcmc._density import Density
from pyfh.mcmc._mixture import Mixture

MOST_SCOUTED = 12
_FIRST_COMPONENTS = 8
_MOST_COMPONENTS = 64
_MOST_ROUNDS = 100
_QUIET_ROUNDS = 4
_SCOUTS = 600  # in a round, for each dimension
# A find is a point where the density is this many times the mixture's, and has at least this mass.
_FIND_RATIO = 100
_FIND_MASS = 2e-6
# A component that explains less than this share of its own points is spare.
_OWN_SHARE = 0.65
# The share kept by one wide t, for the places that all the components miss.
_DEFENCE = 0.05


class Survey(NamedTuple):
    mixture: Mixture
    covered: float  # the share of the mass that the mixture matches
    unmapped: float  # the share still being found in each round at the end; 0 if finished


def can_scout(draws: np.ndarray) -> bool:
    """Whether (chain, draw, size) draws hold enough distinct points to place the components."""
    size = draws.shape[2]
    distinct = np.count_nonzero(np.diff(draws[..., 0], axis=1))
    return size <= MOST_SCOUTED and distinct >= 20 * _FIRST_COMPONENTS * size


def scout(density: Density, draws: np.ndarray, single: Mixture, stream: Stream) -> Survey | None:
    """Grow a mixture from the chains' draws; None if the density is too unlike any.

    It works in the coordinates of the `single` t that was fitted to the draws.
    """
    size, origin, root = density.size, single.means[0], single.roots[0]
    z = (draws.reshape(-1, size) - origin) @ single.inverses[0]
    z = z[:: -(-len(z) // (500 * size))]
    parts = _seeds(z, single.df)
    for _ in range(5):
        parts, _ = _improved(parts, z, np.ones(len(z)))
    found, best, interest = [1.0], 0.0, np.ones(len(parts.weights))
    for turn in range(_MOST_ROUNDS):
        z, log_scout = _scouts(parts, interest).compiled().sample(stream, _SCOUTS * size)
        # A user's density may overflow far beyond where any chain would go.
        near = np.abs(z).max(axis=1) < 20 + 2 * np.abs(parts.means).max()
        z, log_scout = z[near], log_scout[near]
        log_mass = density.evaluate(origin + z @ root) - log_scout
        inside = log_mass > log_mass.max() - 30
        if not inside.any():
            return None
        z, log_mass = z[inside], log_mass[inside] - np.logaddexp.reduce(log_mass[inside])
        mass = np.exp(log_mass)
        log_p = log_mass + log_scout[inside] + np.log(_SCOUTS * size)
        excess = log_p - parts.compiled().evaluate(z)
        finds = (excess > np.log(_FIND_RATIO)) & (mass > _FIND_MASS)
        found.append(mass[finds].sum())
        covered = float(mass @ np.exp(-excess.clip(0)))
        count, finished = len(interest), not any(found[-_QUIET_ROUNDS:])
        if turn > 3 and max(covered, best) < 0.02:
            return None
        best = max(best, covered)
        if finished or count >= _MOST_COMPONENTS:
            break
        if finds.any():
            parts = _extended(parts, z[finds], excess[finds])
            interest = np.append(interest / 2, np.ones(len(parts.weights) - count))
        parts, overlap = _improved(parts, z, mass)
        keep = _needed(overlap, count) | (not finds.any())
        weights, interest = parts.weights[keep], interest[keep]
        parts = Mixture.of(weights / weights.sum(), parts.means[keep], parts.roots[keep], parts.df)
    q = _proposal(parts)
    mixture = Mixture.of(q.weights, origin + q.means @ root, q.roots @ root, q.df)
    return Survey(mixture, best, 0 if finished else float(np.mean(found[1:][-10:])))


def _scouts(parts: Mixture, interest: np.ndarray) -> Mixture:
    """The components with wide and needle-shaped copies, and half of the weight on the newest.

    The wide ones find where a ridge bends away, and the needles where a funnel narrows.
    """
    weights = (interest / interest.sum() + 1 / len(interest)) / 2
    _, lengths, axes = np.linalg.svd(parts.roots)
    lengths[:, 0] *= 2.5
    lengths[:, 1:] *= 0.3
    return Mixture.of(
        np.outer([0.45, 0.35, 0.2], weights).ravel(),
        np.tile(parts.means, (3, 1)),
        np.vstack([parts.roots, 6 * parts.roots, lengths[:, :, None] * axes]),
        4,
    )


def _needed(overlap: np.ndarray, settled: int) -> np.ndarray:
    """Leave out a few spare components among the first `settled`, but never two neighbours."""
    keep, own = np.ones(len(overlap), bool), np.diag(overlap)
    if len(overlap) > _FIRST_COMPONENTS + 4:
        for k in np.argsort(own[:settled])[:4]:
            keep[k] = own[k] > _OWN_SHARE or overlap[k, ~keep].sum() > 0.05
    return keep


def _proposal(parts: Mixture) -> Mixture:
    """Flatter weights, which send more proposals to the tails, and the wide t."""
    weights, size = parts.weights**0.6, parts.means.shape[1]
    return Mixture.of(
        np.append(weights * (1 - _DEFENCE) / weights.sum(), _DEFENCE),
        np.vstack([parts.means, np.zeros(size)]),
        np.vstack([parts.roots, 3 * np.eye(size)[None]]),
        parts.df,
    )


def _seeds(z: np.ndarray, df: float) -> Mixture:
    """Small round components at points spread out as by k-means++."""
    chosen, nearest = [], np.ones(len(z))
    for u in np.random.default_rng(0).random(_FIRST_COMPONENTS):
        running = nearest.cumsum()
        chosen.append(running.searchsorted(u * running[-1]))
        squares = np.square(z - z[chosen[-1]]).sum(axis=1)
        nearest = np.minimum(nearest, squares) if len(chosen) > 1 else squares
    count, size = len(chosen), z.shape[1]
    root = np.eye(size) * np.sqrt(max(nearest.mean() / size, 1e-6))
    return Mixture.of(np.full(count, 1 / count), z[chosen], np.tile(root, (count, 1, 1)), df)


def _extended(parts: Mixture, z: np.ndarray, excess: np.ndarray) -> Mixture:
    """Copy a few components, each to the heaviest of the points `z` that lie nearest to it."""
    if not len(z):
        return parts
    z = z[np.argsort(-excess)]
    nearest = np.square((z - parts.means[:, None]) @ parts.inverses).sum(axis=2).argmin(axis=0)
    heaviest = np.sort(np.unique(nearest, return_index=True)[1])[:3]
    weights = np.append(parts.weights, parts.weights[nearest[heaviest]] / 4)
    return Mixture.of(
        weights / weights.sum(),
        np.vstack([parts.means, z[heaviest]]),
        np.vstack([parts.roots, parts.roots[nearest[heaviest]]]),
        parts.df,
    )


def _improved(parts: Mixture, z: np.ndarray, mass: np.ndarray) -> tuple[Mixture, np.ndarray]:
    """One EM step on points of the given masses, and who explains each component's points.

    A component's present shape counts as a few effective points, which keeps it from collapsing.
    """
    size, df = z.shape[1], parts.df
    standard = parts.inverses.mT @ (np.ascontiguousarray(z.T) - parts.means[:, :, None])
    closeness = df / (df + np.einsum("kin,kin->kn", standard, standard))
    shares = parts.log_peaks[:, None] + (df + size) / 2 * np.log(closeness)
    shares = np.exp(np.maximum(shares - shares.max(axis=0), -100))
    shares /= shares.sum(axis=0)
    weights = shares @ mass
    overlap = (shares * mass) @ shares.T / weights[:, None]
    shares *= mass
    pulls = shares * closeness
    pulls /= pulls.sum(axis=1, keepdims=True)
    ess = 1 / np.einsum("kn,kn->k", pulls, pulls)
    pulls *= (ess / (ess + 2 * size))[:, None]
    shift = standard @ pulls[:, :, None]
    scatter = (standard * pulls[:, None]) @ standard.mT - shift * shift.mT
    scatter += (2 * size / (ess + 2 * size))[:, None, None] * np.eye(size)
    weights = np.maximum(weights / weights.sum(), 1e-9)
    improved = Mixture.of(
        weights / weights.sum(),
        parts.means + (shift.mT @ parts.roots)[:, 0],
        np.linalg.cholesky(scatter).mT @ parts.roots,
        df,
    )
    return improved, overlap
