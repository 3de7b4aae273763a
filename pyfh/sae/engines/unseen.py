"""A finite population's value: the units that were seen, and a draw of those that were not."""

import numpy as np

from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec

# From this variance on, a binomial's expansion is within 0.0001 of its distribution function.
_NEARLY_NORMAL = 20
# Values at a time: the arithmetic then stays in the cache.
_BLOCK = 15_000


def binomial(trials: Array, chance: Array, z: Array, rng: np.random.Generator) -> Array:
    """Draws, by the Cornish-Fisher expansion of the normals ``z`` wherever that is accurate.

    The terms are those of Giles and Beentjes (2024), and the rest are drawn exactly.
    """
    mean, pq = trials * chance, chance * (1 - chance)
    variance, square = trials * pq, z * z
    sd = np.sqrt(np.maximum(variance, _NEARLY_NORMAL))
    counts = mean + (2 + 2 * chance + (1 - 2 * chance) * square) / 6
    counts += z * (sd + (14 * pq - 2 - (1 + 2 * pq) * square) / (72 * sd))
    counts = np.minimum(np.maximum(np.floor(counts), 0), trials)
    rows, few = np.divmod(np.flatnonzero(variance < _NEARLY_NORMAL), len(trials))
    counts[rows, few] = rng.binomial(trials[few].astype(np.int64), chance[rows, few])
    return counts


def _about(areas: Areas, expected: Array, z: Array, rng: np.random.Generator) -> Array:
    if areas.noise is not None:
        sd, skewness = areas.noise
        # Wilson and Hilferty's cube of a normal, which is all but a gamma of that skewness.
        k = skewness / 6
        step = k * (z := z - k)
        return expected + sd * z * (1 + step * (1 + step / 3))
    assert areas.units_left is not None
    left = np.maximum(np.round(areas.units_left), 1)
    chance = np.clip((expected - areas.seen) / np.where(areas.unseen > 0, areas.unseen, 1), 0, 1)
    return areas.seen + areas.unseen / left * binomial(left, chance, z, rng)


def draw_unseen(spec: Spec, theta: Array, seeds: np.random.SeedSequence) -> None:
    """Turn draws of each area's expected value into draws of its own, in place.

    The expected values meet the constraints. So the noise about them is cut at the
    bounds, and then scaled down on whichever side would break a total.
    """
    areas, region = spec.areas, spec.region
    sets, flat = [x for x in region.sets if x.binding], theta.reshape(-1, len(areas))
    rng, stream = np.random.default_rng(seeds), Stream(seeds.spawn(1)[0])
    for expected in np.array_split(flat, min(1 + flat.size // _BLOCK, len(flat))):
        drawn = _about(areas, expected, stream.normal(expected.size).reshape(expected.shape), rng)
        drawn = np.minimum(np.maximum(drawn, region.lower), region.upper)
        if len(sets) == 1:
            drawn = _scaled_down(sets[0], expected, drawn)
        elif sets:
            drawn = _projected(spec, sets, expected, drawn)
        expected[:] = drawn


def _scaled_down(totals: Totals, expected: Array, drawn: Array) -> Array:
    noise, rows, members = drawn - expected, totals.rows, totals.weights > 0
    rises, falls = np.maximum(noise, 0), np.maximum(-noise, 0)
    up, down, sums = ((rows @ x.T).T for x in (rises, falls, expected))
    room = 0 if totals.exact else np.maximum(totals.amounts - sums, 0)
    too_much = np.maximum(up - down - room, 0), np.maximum(down - up, 0) * totals.exact
    cut_up, cut_down = (
        (x / (whole + 1e-300)).take(totals.groups.codes, axis=1)
        for x, whole in zip(too_much, (up, down), strict=True)
    )
    return drawn + members * (cut_down * falls - cut_up * rises)


def _projected(spec: Spec, sets: list[Totals], expected: Array, drawn: Array) -> Array:
    """With several sets: noise that changes no sum, and is scaled down if it breaks a bound.

    Each area gives up noise in proportion to its own, so that one with none stays put.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    rows = sparse.vstack([totals.rows for totals in sets], "csr")
    lower, upper = spec.areas.range
    lower, upper = np.maximum(lower, spec.region.lower), np.minimum(upper, spec.region.upper)
    for usual, row in zip(expected, drawn, strict=True):
        noise = row - usual
        shares = sparse.diags_array(np.abs(noise)) @ rows.T
        products = rows @ shares
        # Totals that follow from others make this singular.
        solve = splu((products + sparse.diags_array(1e-9 * products.diagonal() + 1e-200)).tocsc())
        for _ in range(2):
            noise -= shares @ solve.solve(rows @ noise)
        room = np.where(noise > 0, upper - usual, usual - lower)
        row[:] = usual + noise * min(np.min(np.abs(room) / (np.abs(noise) + 1e-300)), 1)
    return drawn
