"""The horseshoe for unit records: its scales, and how the areas' model takes it over."""

from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly import extrapolation, shrinkage
from pyfh.sae.core.horseshoe import FEW, Sites, apart_from, constants, spreads
from pyfh.sae.core.priors import USUAL_LOG_SD, Horseshoe, Normal
from pyfh.sae.inputs.columns import Codes, Mask
from pyfh.sae.records import mixed
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.sample import Sample

# Cross-products lose twice the digits by which a column's mean is above its sd.
_LARGEST_MEAN = 1e6


def read_prior(given: Any) -> Horseshoe | None:
    """``beta_prior=``, with None for a flat one."""
    if isinstance(found := Horseshoe() if given is None else shrinkage.read_prior(given), Normal):
        raise InputError("For records, beta_prior must be pyfh.Horseshoe() or 'flat'.")
    return found


def sites_for(
    sample: Sample,
    y: Array | None,
    means: Array,
    exposure: Mask | bool = False,
    sizes: tuple[Array, Array] | None = None,
) -> Sites | None:
    """For a response ``y``, or None for a logit. There are none if no slope is shrunk.

    A total's ``exposure`` is not, and gives the records and the areas these ``sizes``.
    """
    X = sample.X[:, : means.shape[1]]
    if sample.horseshoe is None or (free := constants(X) | exposure).all():
        return None
    if sizes is not None and y is not None:
        X, y, means = X / sizes[0][:, None], y / sizes[0], means / sizes[1][:, None]
    # A category that the sample lacks varies only between the areas.
    sds = np.maximum(spreads(X[:, free], X), spreads(means[:, free], means))
    if (lost := (sds > 0) & (np.abs(X).max(axis=0) > _LARGEST_MEAN * sds) & ~free).any():
        raise InputError(
            f"{sample.names[lost.argmax()]} is nearly constant in the records. Leave it out, or "
            "subtract a large mean."
        )
    unit = None if y is None else float(spreads(X[:, free], y[:, None])[0]) or 1.0
    sites = Sites(sample.horseshoe, X, free, sds, unit)
    if sample.sharing is not None and np.count_nonzero(~free) > FEW:
        _fit_in_groups(sites, sample, sample.sharing, X, y, unit)
    return sites


def _fit_in_groups(
    sites: Sites, sample: Sample, groups: Codes, X: Array, y: Array | None, unit: float | None
) -> None:
    """Areas that share an effect say less of a covariate that they also share.

    Later fits know nothing of that effect, so they leave the sites as they are.
    """
    ones, scale = np.ones(len(X)), unit / 2 if unit else USUAL_LOG_SD
    levels = [mixed.Level(x, x.max() + 1, ones, scale) for x in (sample.area, groups[sample.area])]
    design = mixed.Design(X, np.zeros(X.shape[1]), sites=sites)
    if y is None:
        mixed.fit("logistic", design, levels, sample.y, sample.effective_weight)
    else:
        mixed.fit("normal", design, levels, y, sample.effective_weight)
    sites.settled = True


def handed_over(
    r: Reduced, sample: Sample, pull: Array, delta2: float, variances: Array
) -> Reduced:
    """With the prior mean from which the areas' data lead to the shrunken β, and no further.

    In the fit that gave β these posterior ``variances``, ``pull`` is the gradient of each area's
    log likelihood in its prediction.
    """
    p, sampled = len(sample.names), sample.size > 0
    X, means = sample.X[:, :p], r.X[:, :p]
    far = extrapolation.beyond(means, X.min(axis=0), X.max(axis=0))
    filled = sample.filled
    if filled is not None:
        filled = np.pad(filled, ((0, 0), (0, p - filled.shape[1])))
    doubts = extrapolation.doubts(far, filled, means.std(axis=0))
    scale = extrapolation.widened(r.effect_scale, doubts, (r.beta**2)[:p] + variances[:p], delta2)
    # The level's prior is so weak that any pull on it would put its mean far away. Areas that
    # share effects say too little of the level to bring it back.
    rows, pull = (r.X / scale[:, None])[sampled], (pull * r.effect_scale**2 / scale)[sampled]
    level = np.ones((len(rows), 1)) if not (free := constants(r.X)).any() else rows[:, free]
    pull = apart_from(level, pull[:, None])[:, 0]
    # A few slopes are hardly shrunk, and are better left free to differ between the areas.
    score = pull @ rows * (p > FEW + 1)
    kept = np.pad(far, ((0, 0), (0, len(r.names) - p))) if far.any() else None
    return r._replace(prior_mean=r.beta - r.covariance @ score, effect_scale=scale, far=kept)
