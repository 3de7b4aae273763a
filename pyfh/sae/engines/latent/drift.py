"""How the sites move with the parameters.

A curve's mean over a normal depends on the normal's variance. So sites that suit one δ put the
level wrong at another, and a chain that holds its normals could hardly change δ.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from pyfh.posterior import Array
from pyfh.sae.core.field import Variance
from pyfh.sae.core.sparse import LANES, in_fours
from pyfh.sae.engines.latent.propagation import Approximation, distance
from pyfh.sae.engines.latent.proposal import Proposal

# Each of these sweeps moves a cell by at most so many sds, since far points can make them diverge.
_SWEEPS, _LONGEST = 12, 2.0
# They stop when one moves all the cells together by less than this.
_SETTLED = 0.2
# Beyond this many sds of all the cells together, only a change's relative error counts.
_FAR = 5.0
# The quantiles of the summed variances that the points span. Chains stick in the upper tail.
_SPAN = 0.1, 0.99


class Drift:
    """At a point, the sites gain a multiple of this ``gradient`` and ``level``.

    That is the first principal component of the sites that match the means at a few points.
    """

    def __init__(self, approximation: Approximation, proposal: Proposal) -> None:
        prior, sites = approximation.system.prior, approximation.system.sites
        self._parameters = prior.parameters
        count = LANES * min(1 + len(self._parameters), 5)
        points = _far_apart(proposal, count)
        changes = np.concatenate(
            [_changes(approximation, points[batch]) for batch in in_fours(count)], axis=-1
        )
        # Each change is measured by the sds that it moves its cell.
        sd, counted = (
            np.sqrt(approximation.variance),
            approximation.system.sums.rows.sum(axis=0) > 0,
        )
        scales = np.array([sd, counted / (sites.gain * sd)])[..., None]
        changes = np.nan_to_num(changes) * (scales > 0)
        flat = (changes * scales).reshape(-1, count)
        near = 1 / np.hypot(_FAR, np.linalg.norm(flat, axis=0))
        shares = near * np.linalg.eigh((flat * near).T @ (flat * near))[1][:, -1]
        self.gradient, self.level = changes @ shares
        amounts = flat @ shares @ flat / max(np.square(flat @ shares).sum(), 1e-300)
        # A ridge keeps the fit smooth where the points are too few for the features.
        features = self._features(points)
        sizes = np.diag(0.03 * near.mean() * np.cov(features.T, aweights=near**2).diagonal() ** 0.5)
        rows = np.vstack([features * near[:, None], sizes])
        targets = np.append(amounts * near, np.zeros(len(sizes)))
        self._coefficients = np.linalg.lstsq(rows, targets)[0]
        self._ends = amounts.min() - 2 * np.ptp(amounts), amounts.max() + 2 * np.ptp(amounts)

    def _features(self, points: Array) -> Array:
        columns = [np.ones(len(points))]
        for parameter, x in zip(self._parameters, points.T, strict=True):
            columns += [
                parameter.smooth(x),
                *[parameter.value(x)] * isinstance(parameter, Variance),
            ]
        return np.column_stack(columns)

    def __call__(self, points: Array) -> Array:
        return np.clip(self._features(points) @ self._coefficients, *self._ends)


def _far_apart(proposal: Proposal, count: int) -> Array:
    prior = proposal.prior
    points = np.clip(proposal.draw(1000, np.random.default_rng(0))[0], *prior.limits)
    variances = [isinstance(x, Variance) for x in prior.parameters]
    order = np.exp(points[:, variances]).sum(axis=1).argsort()
    ranks = ndtr(np.linspace(ndtri(_SPAN[0]), ndtri(_SPAN[1]), count))
    return points[order[(1000 * ranks).astype(int)]]


def _changes(approximation: Approximation, points: Array) -> Array:
    """What the gradients and levels must gain, with all else as it is, to match the means."""
    first = sites = approximation.system.sites.in_lanes()
    for _ in range(_SWEEPS):
        sweep = approximation.propagation.sweep(sites, points)
        old, new, reach = sweep.old, sweep.new, _LONGEST * np.sqrt(sweep.variance)
        shift = np.clip(sweep.shift, -reach, reach)
        rise = new.level - old.level + (new.gain - old.gain) * sweep.shift
        sites = old._replace(
            gradient=old.gradient + shift / sweep.variance,
            level=old.level + np.clip(rise, -reach * old.gain, reach * old.gain),
        )
        if distance(old, sites, sweep.variance) < _SETTLED:
            break
    sites = sites.about(first.mean)
    return np.array([sites.gradient - first.gradient, sites.level - first.level])
