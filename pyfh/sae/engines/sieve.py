"""A model as a `Sieve` takes it: with each area turned so that its bound is a lower one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyfh.posterior import Array
from pyfh.sae.spec import Spec

# These stand for no bound and for no error, within the range of single precision.
_FAR, _EXACT = 1e4, 1e7
# With more areas the outline is close anyway, and single precision's rounding adds up.
_MOST_AREAS = 2000


class Sites(NamedTuple):
    """The arrays of ``pyfh_sift`` in ``sieve.h``."""

    sites: NDArray[np.float32]
    design: NDArray[np.float32]
    ends: NDArray[np.intp]
    amounts: NDArray[np.float32]


def sites(spec: Spec, tilts: Array) -> Sites | None:
    """None for a model that the sieve does not know. ``tilts`` are the totals', and then a zero."""
    limits, scaled, n = spec.limits, spec.scaled, len(spec.areas)
    if spec.parts or spec.curve or len(spec.anchors.areas) or n > _MOST_AREAS:
        return None
    free = limits.free[:n]
    region = np.where(free, [limits.lower[:n], limits.upper[:n]], [[-np.inf], [np.inf]])
    lower, upper = np.clip(np.stack([region, spec.prior_bounds[:, :n]], axis=1), -_FAR, _FAR)
    turned = (upper < _FAR).any(axis=0)
    if (turned & (lower > -_FAR).any(axis=0)).any():
        return None
    sign, totals = np.where(turned, -1.0, 1.0), len(limits.amounts)
    total = np.where(limits.total[:n] < 0, totals, limits.total[:n])
    weight = sign * limits.weight[:n] * (total < totals)
    areas = [
        sign * np.where(free, scaled.y, limits.lower[:n]),
        np.where(free, np.minimum(1 / scaled.variance, _EXACT), _EXACT),
        *np.where(turned, -upper, lower),
        weight,
        weight * tilts[total],
    ]
    rooms = np.zeros((len(areas), totals))
    rooms[1] = np.minimum(limits.firmness, _EXACT) if limits.rooms else _EXACT
    rooms[2] = np.maximum(limits.lower[scaled.size :], -_FAR) if limits.rooms else -_FAR
    rooms[5] = tilts[:totals]
    order = np.argsort(np.append(total, np.arange(totals)), kind="stable")
    design = np.vstack([scaled.X * sign[:, None], np.zeros((totals, scaled.X.shape[1]))])
    return Sites(
        np.hstack([areas, rooms]).T[order].astype(np.float32),
        design[order].astype(np.float32),
        np.append(np.flatnonzero(order >= n), len(order)),
        np.append(limits.amounts, 0).astype(np.float32),
    )
