"""Adjust every draw, after sampling, so that the areas add up to given totals."""

import numpy as np

from pyfh.errors import InfeasibleError, InputError, listing
from pyfh.posterior import Array
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec

# A total is a mistake if it is this many sds from the fit, and also differs by this factor.
_FAR, _FACTOR = 5.0, 1.75


def adjust(
    spec: Spec, theta: Array, totals: Totals, method: str, rng: np.random.Generator | None
) -> Array:
    """New draws that meet the totals. Exact areas, and those with no weight, stay as they are.

    Without ``rng``, a total with an error is met as it stands.
    """
    if method not in ("ratio", "difference"):
        raise InputError(f"method must be 'ratio' or 'difference', not {method!r}.")
    areas, groups = spec.areas, totals.groups
    moves = (totals.weights > 0) & ~areas.exact
    weights = totals.weights * moves
    amounts = totals.amounts - totals.sums(np.where(areas.exact, areas.direct, 0))
    sums, mass = groups.weighted_sums(theta, weights), groups.sums(weights)
    stuck = mass == 0
    if (unmet := stuck & (np.abs(amounts) > 1e-9 * np.abs(totals.amounts))).any():
        raise InfeasibleError(
            f"No area can move to meet {listing(map(totals.name, np.flatnonzero(unmet)))}: each is "
            "exact or has no weight."
        )
    _require_plausible(totals, sums + (totals.amounts - amounts))
    if totals.se is not None and rng:
        amounts = amounts + totals.se * rng.standard_normal(sums.shape)
    if method == "difference":
        adjusted = ((amounts - sums) / np.where(stuck, 1, mass)).take(groups.codes, axis=-1)
        adjusted *= moves
        adjusted += theta
    else:
        if (crossing := ~stuck & ~(sums * amounts > 0).all(axis=(0, 1))).any():
            raise InputError(
                f"The areas' sum is zero or of the other sign than "
                f"{listing(map(totals.name, np.flatnonzero(crossing)))} in some draws, so a ratio "
                "makes no sense. Use method='difference', or give the total as a constraint."
            )
        adjusted = (amounts / np.where(stuck, 1, sums)).take(groups.codes, axis=-1)
        adjusted[..., ~moves] = 1
        adjusted *= theta
    # An area that moves alone is its total, without the noise of rounding.
    alone = moves & (groups.sums(moves) == 1)[groups.codes]
    adjusted[..., alone] = amounts[..., groups.codes[alone]] / weights[alone]
    return _within_region(spec, adjusted)


def _require_plausible(totals: Totals, sums: Array) -> None:
    """Refuse a total that is a mistake, such as one in other units."""
    low, middle, high = np.quantile(sums, [0.16, 0.5, 0.84], axis=(0, 1))
    sd = np.hypot((high - low) / 2, 0 if totals.se is None else totals.se)
    with np.errstate(all="ignore"):
        ratio, z = totals.amounts / middle, np.abs(totals.amounts - middle) / sd
        # A positive sum can be a thousand times too large and yet few sds above its total.
        z = np.where((ratio < 0.1) & (sums * middle > 0).all(axis=(0, 1)), np.inf, z)
    if (far := np.flatnonzero((z > _FAR) & ~((ratio > 1 / _FACTOR) & (ratio < _FACTOR)))).size:
        gaps = [f"{totals.name(g)}, against {middle[g]:,.6g} ± {2 * sd[g]:,.3g}" for g in far]
        raise InputError(
            f"The benchmark is far outside the fit's own uncertainty: {listing(gaps, 3)}. Check "
            "its units and weights=, and that no row of the table is itself a total."
        )


def _within_region(spec: Spec, theta: Array) -> Array:
    region, link = spec.region, spec.areas.link
    lower, upper = np.maximum(region.lower, link.low), np.minimum(region.upper, link.high)
    least, most = theta.min(axis=(0, 1)), theta.max(axis=(0, 1))
    rounding = 1e-12 * np.maximum(np.abs(least), np.abs(most))
    if (outside := (least < lower - rounding) | (most > upper + rounding)).any():
        raise InfeasibleError(
            f"Benchmarking would break the bounds of {spec.columns.named(outside)}. Instead give "
            "the total as a constraint, with Constraints(total=)."
        )
    for totals in filter(lambda totals: totals.binding, region.sets):
        excess = totals.groups.weighted_sums(theta, totals.weights) - totals.amounts
        excess = (np.abs(excess) if totals.exact else excess).max(axis=(0, 1))
        if (broken := excess > 1e3 * totals.sums(rounding)).any():
            raise InfeasibleError(
                f"Benchmarking would break {listing(map(totals.name, np.flatnonzero(broken)))}, "
                "which the model has as a constraint. Fit again with the totals that should hold."
            )
    return np.clip(theta, lower, upper, out=theta)
