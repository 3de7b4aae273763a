"""Cover a curved, skewed or many-peaked density with a mixture of t densities.

A mixture fitted only to where the chains have been is a trap: they mix fast inside it, rarely
leave it, and so look converged with their tails missing. This one grows where the density is found
to outweigh it, by importance sampling or by `tails.probing`. It is fitted in coordinates z
in which the density's single t is standard.
"""

import numpy as np

from pyfh._random import Stream
from pyfh.mcmc._density import Density
from pyfh.mcmc.mixture import Mixture

_FIRST_COMPONENTS = 8
_MOST_ADDED = 3  # at a time
_MOST_GROWN = 64
MOST_MODES = 16  # that were lost, and are put back
MOST_COMPONENTS = _MOST_GROWN + _MOST_ADDED + MOST_MODES
_MOST_ROUNDS = 20
# Scouting ends after so many rounds whose finds hold less than this mass.
_QUIET_ROUNDS, _QUIET_MASS = 3, 2e-4
_CAPPED = 20  # the heaviest points of a round, which count as equals
_SCOUTS = 600  # in a round, for each dimension
# A find is a point where the density is this many times the mixture's, and has at least this mass.
_FIND_RATIO = 100
_FIND_MASS = 2e-6
# A component that explains less than this share of its own points is spare.
_OWN_SHARE = 0.4
# The share kept by one wide t, for the places that all the components miss.
_DEFENCE = 0.05


def enough_draws(draws: np.ndarray) -> bool:
    """Whether (chain, draw, size) draws hold enough distinct points to place the components."""
    distinct = int(np.count_nonzero(np.diff(draws[..., 0], axis=1)))
    return distinct >= min(20 * _FIRST_COMPONENTS * draws.shape[2], 1500)


def standard(points: np.ndarray, single: Mixture) -> np.ndarray:
    """Points of any shape as rows of z."""
    return (points.reshape(-1, points.shape[-1]) - single.means[0]) @ single.inverses[0]


def first_fit(draws: np.ndarray, single: Mixture) -> Mixture:
    z = standard(draws, single)
    z = z[:: -(-len(z) // (500 * z.shape[1]))]
    return Mixture.fit(z, np.ones(len(z)), single.df, _FIRST_COMPONENTS)


def grown(parts: Mixture, z: np.ndarray, mass: np.ndarray, excess: np.ndarray) -> Mixture:
    """Add components at the draws of most positive `excess`, and refit all to the draws."""
    if len(parts.weights) < _MOST_GROWN:
        parts = _extended(parts, z[excess > 0], excess[excess > 0])
    # The shapes attend more to the tails than their mass would have it, but not the weights.
    for power in (0.3, 0.3, 1):
        parts, _ = parts.em_step(z, mass**power)
    return parts


def scouted(parts: Mixture, density: Density, single: Mixture, stream: Stream) -> Mixture:
    """Grow a mixture by importance sampling, which in few dimensions is quicker than any chain.

    Each round sends draws beyond the present components, and puts new ones at its finds. It goes
    on until those die out.
    """
    size, origin, root = density.size, single.means[0], single.roots[0]
    quiet, interest = 0, np.ones(len(parts.weights))
    for _ in range(_MOST_ROUNDS):
        z, log_scout = _scouts(parts, interest).compiled().sample(stream, _SCOUTS * size)
        # A user's density may overflow far beyond where any chain would go.
        near = np.abs(z).max(axis=1) < 20 + 2 * np.abs(parts.means).max()
        z, log_scout = z[near], log_scout[near]
        log_mass = density.evaluate(origin + z @ root) - log_scout
        inside = log_mass > log_mass.max() - 20
        if inside.sum() < _CAPPED:
            break
        z, log_mass = z[inside], log_mass[inside] - np.logaddexp.reduce(log_mass[inside])
        mass = np.exp(log_mass)
        log_p = log_mass + log_scout[inside] + np.log(_SCOUTS * size)
        excess = log_p - parts.log_density(z)
        finds = (excess > np.log(_FIND_RATIO)) & (mass > _FIND_MASS)
        quiet, count = quiet + 1 if mass[finds].sum() < _QUIET_MASS else 0, len(interest)
        if quiet == _QUIET_ROUNDS or count >= _MOST_GROWN:
            break
        if finds.any():
            parts = _extended(parts, z[finds], excess[finds])
            interest = np.append(interest / 2, np.ones(len(parts.weights) - count))
        # Stray heavy points and one round's luck must not undo what earlier rounds mapped.
        before = parts.weights
        parts, overlap = parts.em_step(z, np.minimum(mass, np.sort(mass)[-_CAPPED]))
        keep = _needed(overlap, count) | (not finds.any())
        weights, interest = (parts.weights + before)[keep], interest[keep]
        parts = Mixture.of(weights, parts.means[keep], parts.roots[keep], parts.df)
    return parts


def _scouts(parts: Mixture, interest: np.ndarray) -> Mixture:
    """The components with wide and needle-shaped copies, and half of the weight on the newest.

    The wide ones find where a ridge bends away, and the needles where a funnel narrows.
    """
    weights = (interest / interest.sum() + 1 / len(interest)) / 2
    _, lengths, axes = np.linalg.svd(parts.roots)
    lengths[:, 0] *= 2.5
    lengths[:, 1:] *= 0.3
    roots = np.vstack([parts.roots, 6 * parts.roots, lengths[:, :, None] * axes])
    shares = np.outer([0.45, 0.35, 0.2], weights).ravel()
    return Mixture.of(shares, np.tile(parts.means, (3, 1)), roots, df=4)


def _needed(overlap: np.ndarray, settled: int) -> np.ndarray:
    """Leave out a few spare components among the first `settled`, but never two neighbours."""
    keep, own = np.ones(len(overlap), bool), np.diag(overlap)
    if len(overlap) > _FIRST_COMPONENTS + 4:
        for k in np.argsort(own[:settled])[:4]:
            keep[k] = own[k] > _OWN_SHARE or overlap[k, ~keep].sum() > 0.05
    return keep


def proposal(parts: Mixture, single: Mixture) -> Mixture:
    """In the density's coordinates, with flatter weights for the tails' sake, and the wide t."""
    origin, root = single.means[0], single.roots[0]
    own = Mixture.of(parts.weights**0.6, origin + parts.means @ root, parts.roots @ root, parts.df)
    return own.joined(Mixture.single(origin, 3 * root, parts.df), _DEFENCE)


def _extended(parts: Mixture, z: np.ndarray, excess: np.ndarray) -> Mixture:
    """Copy a few components, each to the heaviest of the points `z` that lie nearest to it."""
    if not len(z):
        return parts
    z = z[np.argsort(-excess)]
    nearest = np.square((z - parts.means[:, None]) @ parts.inverses).sum(axis=2).argmin(axis=0)
    heaviest = np.sort(np.unique(nearest, return_index=True)[1])[:_MOST_ADDED]
    weights = np.append(parts.weights, parts.weights[nearest[heaviest]] / 4)
    roots = np.vstack([parts.roots, parts.roots[nearest[heaviest]]])
    return Mixture.of(weights, np.vstack([parts.means, z[heaviest]]), roots, parts.df)
