"""A finite population's value: the units that were seen, and a draw of those that were not."""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.spec import Spec


def _about(areas: Areas, expected: Array, rng: np.random.Generator) -> Array:
    if areas.noise is not None:
        sd, skewness = areas.noise
        # Wilson and Hilferty's cube of a normal, which is all but a gamma of that skewness.
        z, k = rng.standard_normal(expected.shape), skewness / 6
        return expected + sd * ((z - k) * (1 + k * (z - k) * (1 + k * (z - k) / 3)))
    assert areas.units_left is not None
    left = np.maximum(np.round(areas.units_left), 1).astype(np.int64)
    chance = np.clip((expected - areas.seen) / np.where(areas.unseen > 0, areas.unseen, 1), 0, 1)
    return areas.seen + areas.unseen * rng.binomial(left, chance) / left


def draw_unseen(spec: Spec, theta: Array, rng: np.random.Generator) -> None:
    """Turn draws of each area's expected value into draws of its own, in place.

    The expected values meet the constraints. So the noise about them is cut at the
    bounds, and then scaled down on whichever side would break a total.
    """
    areas, region, totals = spec.areas, spec.region, spec.region.totals
    for expected in theta:
        drawn = _about(areas, expected, rng)
        np.clip(drawn, region.lower, region.upper, out=drawn)
        if totals and totals.binding:
            noise, codes = drawn - expected, totals.groups.codes
            up, down, sums = (
                totals.groups.weighted_sums(x, totals.weights)
                for x in (np.maximum(noise, 0), np.maximum(-noise, 0), expected)
            )
            room = 0 if totals.exact else np.maximum(totals.amounts - sums, 0)
            keep_up = np.minimum((down + room) / (up + 1e-300), 1)
            keep_down = np.minimum(up / (down + 1e-300), 1) if totals.exact else np.ones_like(up)
            keep = np.where(noise > 0, keep_up[:, codes], keep_down[:, codes])
            drawn = np.where((keep < 1) & (totals.weights > 0), expected + keep * noise, drawn)
        expected[:] = drawn
