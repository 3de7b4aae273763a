"""What is kept of the records, and saved: a few numbers for each area."""

from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.records.mixed import covariance_root


class Reduced(NamedTuple):
    """An area's value is ``seen + unseen·g⁻¹(offset + x'β + effect_scale·u)``, and then its noise.

    ``y`` and ``se`` estimate the part in brackets, unless there are ``counts``: rows of events,
    effective sizes, and the sample's own shift on the logit scale.
    """

    direct: Array
    direct_se: Array
    y: Array
    se: Array
    X: Array
    names: list[str]
    offset: Array
    effect_scale: Array
    seen: Array
    unseen: Array
    # The prior on β that the records give, and the scale of that on δ.
    beta: Array
    covariance: Array
    scale: float
    least: float = -np.inf
    # Whether an outlying area can be told from an area with an outlying unit.
    outliers_show: bool = False
    noise: Array | None = None
    counts: Array | None = None
    units_left: Array | None = None
    # Each area's number of records, and the error that those alone give: ``direct_se`` is pooled.
    size: Array | None = None
    own_se: Array | None = None
    # Under a horseshoe ``beta`` is the posterior mean, and this is the prior's.
    prior_mean: Array | None = None
    # How far each area's covariates lie outside the records', if any area's are far.
    far: Array | None = None


def area_prior(
    within: Array, X: Array, scale: Array, weights: Array, delta2: float, spread: float
) -> Array:
    """The covariance of β in the areas' regression, from the records' precision ``within`` areas.

    Between areas a covariate's slope may differ from that within them, by a tenth of δ: few areas
    cannot tell more. The level is left to the areas, with about one area's worth of information.
    """
    X = (X / scale[:, None])[weights > 0]
    moments = X.T * weights[weights > 0] @ X / weights.sum()
    root = covariance_root(within + moments / spread)
    # Only directions in which the areas really differ can have a slope of their own.
    values, vectors = np.linalg.eigh(root.T @ moments @ root)
    real = values > 1e-4 * values.max() / weights.size
    directions = root @ vectors[:, real] / np.sqrt(values[real])
    between = 0.01 * delta2 / max(real.sum() - 1, 1) * (directions @ directions.T)
    return root @ root.T + between
