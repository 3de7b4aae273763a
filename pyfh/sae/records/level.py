"""Bring the model for means near the survey's own regression estimate of the whole.

That model trusts most the records that it predicts to be small, and knows a logistic curve only by
the areas' means. Either can put every area too low or too high, which no area's records show.
"""

import numpy as np
from scipy.special import expit

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.sample import Sample

# The level hardly depends on δ², so a rough one will do.
_ROUNDS = 5


def _rough_fit(r: Reduced, sampled: Mask) -> Array:
    """Each area's posterior mode on the model's scale, by penalised quasi-likelihood."""
    X, delta2 = r.X / r.effect_scale[:, None], r.scale**2 / 3
    centre = r.beta if r.prior_mean is None else r.prior_mean
    theta, y, noise = r.offset + r.X @ r.beta, r.y, r.se**2
    for _ in range(_ROUNDS):
        if r.counts is not None:
            events, size, shift = r.counts
            chance = expit(theta + shift)
            noise = 1 / np.maximum(size * chance * (1 - chance), 1e-6)
            y = theta + np.clip(noise * (events - size * chance), -10, 10)
        weight = np.where(sampled, 1 / (noise / r.effect_scale**2 + delta2), 0)
        z = np.where(sampled, (y - r.offset) / r.effect_scale - X @ centre, 0)
        gain = np.eye(len(r.beta)) + r.covariance @ (X.T * weight @ X)
        step = np.linalg.solve(gain, r.covariance @ (weight * z @ X))
        effects = delta2 * weight * (z - X @ step)
        theta = r.offset + r.X @ (centre + step) + r.effect_scale * effects
        delta2 = (effects @ effects + r.scale**2 / 3) / (delta2 * weight.sum() + 1)
    return theta


def added_up(r: Reduced, sample: Sample, means: Array, population: Array, total: bool) -> Reduced:
    """The regression estimate is the model's plus the records' weighted mean residual.

    In a total one giant unit can decide that gap, so it is shrunk by James and Stein's rule, which
    leaves at most a standard error of it.
    """
    y, area, weight = sample.y, sample.area, sample.weight / sample.weight.sum()
    theta, unit = _rough_fit(r, sample.size > 0), population if total else 1
    values = theta if r.counts is None else expit(theta)
    fitted = (r.seen + r.unseen * values) / unit
    index, errors = sample.X @ r.beta - (means @ r.beta)[area], y - fitted[area]
    centred = index - weight @ index
    slope = 1.0
    if r.counts is not None:
        slope = (weight * centred) @ errors / ((weight * centred) @ centred + 1e-12)
    errors -= slope * index
    gap = weight @ errors
    if total:
        terms = np.bincount(sample.psu, weight * (errors - gap))
        gap *= max(1 - terms @ terms / (gap**2 + 1e-300), 0)
    if r.counts is None and y.min() >= 0:
        # With no weights, a sample of the larger units has larger residuals than the rest.
        gap *= min(abs(population @ fitted) / population.sum() / (weight @ y), 1)
    moved = r.effect_scale * (1 if r.counts is None else values * (1 - values))
    # The sampled units stay as they are, so they stand for no gap.
    left = population * r.unseen / unit
    shift = gap * left.sum() / (left @ moved + 1e-300) * r.effect_scale
    if r.counts is None:
        return r._replace(y=r.y + shift, offset=r.offset + shift)
    shift = shift.clip(-1, 1)
    return r._replace(offset=r.offset + shift, counts=r.counts - np.outer([0, 0, 1], shift))
