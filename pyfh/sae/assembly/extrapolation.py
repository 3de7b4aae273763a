"""Areas whose covariates lie far outside the sample's, or were filled in, stray further."""

import numpy as np

from pyfh.errors import listing
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Columns, Mask

# A value is far if it is beyond the sample's range by this share of that range. For 30 normal
# values, that is 4 sds from their mean.
_FAR = 0.5
# Beyond the sample a slope may flatten or steepen: the sd of its change, as a share of itself.
_BEND = 0.5
# Fewer values than this have no range worth the name.
_FEWEST = 10


def beyond(X: Array, low: Array, high: Array) -> Array:
    """How far each value lies outside its column's range; 0 unless it is far."""
    gaps = np.maximum(X - high, low - X)
    return gaps * (gaps > np.maximum(_FAR * (high - low), 1e-9 * np.abs(high)))


def beyond_others(X: Array, sampled: Mask) -> Array:
    """`beyond` the range of the other sampled areas. One alone in its category is not far."""
    if np.count_nonzero(sampled) < _FEWEST:
        return 0 * X
    least, low, high, most = np.sort(X[sampled], axis=0)[[0, 1, -2, -1]]
    own = sampled[:, None] & (high > low)
    return beyond(X, np.where(own & (low > X), low, least), np.where(own & (high < X), high, most))


def note(columns: Columns, gaps: Array, names: list[str]) -> None:
    if gaps.any():
        which = listing((name for name, far in zip(names, gaps.T, strict=True) if far.any()), 5)
        areas = columns.named(np.flatnonzero(gaps.any(axis=1)))
        columns.note(
            f"The covariates of {areas} lie far outside the sample's ({which}), "
            "which widens the interval."
        )


def doubts(gaps: Array, filled: Array | Mask | None, sds: Array) -> Array:
    """The sd, by area and covariate, of what multiplies a slope in the error of a prediction."""
    return _BEND * gaps if filled is None else np.hypot(filled * sds, _BEND * gaps)


def widened(scale: Array, doubts: Array, squared_slopes: Array, delta2: float) -> Array:
    """The effects' ``scale``, with room for those errors."""
    return np.sqrt(scale**2 + doubts**2 @ squared_slopes / delta2) if doubts.any() else scale
