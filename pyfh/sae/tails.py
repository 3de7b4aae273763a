"""Whether a posterior is proper, and which of its moments exist.

Each quantity has an *order*: its moments below that order are finite. So the mean needs an
order above 1 and the sd one above 2. All follow from how fast the posterior of log δ² falls,
which is exp(-κ log δ²) with κ = (n - p)/2 plus the prior's shape.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.part import Orders
from pyfh.sae.core.priors import PROPER, VariancePrior
from pyfh.sae.inputs.columns import Codes, Groups, Mask
from pyfh.sae.spec import Spec, once


def blank_moments(table: dict[str, Array], order: Array, positive: Mask | bool = False) -> None:
    """Replace the moments that do not exist: by inf, or by NaN for a mean with two tails."""
    if np.count_nonzero(order > 2) == order.size:
        return
    table["mean"] = np.where(order > 1, table["mean"], np.where(positive, np.inf, np.nan))
    table["sd"] = np.where(order > 2, table["sd"], np.inf)


def require_enough_areas(n: int, p: int, priors: list[VariancePrior], flat_beta: bool) -> None:
    flatness = sum(min(prior.shape, 0) for prior in priors)
    needed = max(p * flat_beta, int(p * flat_beta - 2 * flatness) + (flatness < 0))
    if n < needed:
        raise InputError(
            f"Too few areas for this prior: {p} coefficient{'s' * (p > 1)} need at least {needed} "
            f"sampled areas, and there are {n}. Add areas, use fewer covariates"
            + (f", or choose {PROPER}." if n >= p else ".")
        )


@once
def require_proper(spec: Spec) -> None:
    """Refuse a posterior whose mass escapes to an infinite variance."""
    scaled, sampled = spec.scaled, spec.areas.sampled
    priors = [spec.prior, *(effect.prior for effect in spec.effects)]
    require_enough_areas(
        int(np.count_nonzero(sampled)), scaled.X.shape[1], priors, scaled.flat_beta
    )
    for effect in spec.effects:
        effect.require_proper(scaled, sampled)
    for part in spec.structures:
        if not spec.prior.proper and (part.freedom(scaled, sampled) <= -2 * spec.prior.shape).any():
            raise InputError(
                "Too few areas, beside the covariates, for a flat prior on δ. Leave prior= out, or "
                f"choose {PROPER}."
            )


def require_scatter(spec: Spec) -> None:
    """Refuse exact values that drive δ² to 0."""
    region = spec.region
    exact_totals = region.totals and region.totals.exact and region.totals.binding
    if not (np.count_nonzero(_pinned(spec)) or exact_totals):
        return
    designs: list[tuple[Codes | None, float]] = [
        (None, spec.prior.rise + sum(effect.prior.rise for effect in spec.effects))
    ]
    designs += [(x.codes, spec.prior.rise) for effect in spec.effects if (x := effect.nesting())]
    for codes, rise in designs:
        if _surplus_on_regression(spec, codes) >= 2 * rise:
            subject = spec.columns.named(region.fixed) if region.fixed.any() else "the totals"
            raise InputError(
                f"The exactly known values ({subject}) lie exactly on a regression, which drives "
                "δ² to 0 and makes the posterior improper. If these are zeros from tiny samples, "
                "use statistic=; otherwise use an InverseGamma prior."
            )


def _pinned(spec: Spec) -> Mask:
    """The areas whose θ is known on the model's scale."""
    return spec.bounds[0] == spec.bounds[1]


def _surplus_on_regression(spec: Spec, codes: Codes | None) -> int:
    """By how many the known values outnumber their design's rank, if they fit it exactly.

    The design is the covariates, and an effect for each group that has one of these ``codes``.
    """
    region, scaled, totals = spec.region, spec.scaled, spec.region.totals
    fixed = _pinned(spec)
    value = np.where(fixed, spec.bounds[0], 0)
    # A known value is a weighted sum of cells, so each cell has a weight in some known row.
    cells, amounts = np.flatnonzero(fixed), value[fixed]
    row, weights, sizes = np.arange(len(cells)), np.ones(len(cells)), np.abs(amounts)
    if totals and totals.exact and totals.binding and not spec.curved:
        counted = np.flatnonzero(region.counted & (totals.weights > 0))
        used, own = np.unique(totals.groups.codes[counted], return_inverse=True)
        cells, row = np.append(cells, counted), np.append(row, len(row) + own)
        weights = np.append(weights, totals.weights[counted])
        amounts = np.append(amounts, (totals.amounts - totals.sums(value))[used])
        sizes = np.append(sizes, np.abs(totals.amounts[used]))
    units = np.bincount(row, weights * scaled.unit[cells])
    shares = weights * scaled.unit[cells] / units[row]
    target = (amounts - np.bincount(row, weights * scaled.offset[cells])) / units
    matrix = np.column_stack([np.bincount(row, shares * x) for x in scaled.X[cells].T])
    if codes is not None:
        # An effect that enters only one row fits it exactly, and says nothing of the others.
        group, holder = np.unique([codes[cells], row], axis=1)
        kept = ~np.isin(np.arange(len(units)), holder[np.bincount(group)[group] == 1])
        groups, column = np.unique(codes[cells][left := kept[row]], return_inverse=True)
        loadings, places = np.zeros((kept.sum(), len(groups))), (kept.cumsum() - 1)[row[left]]
        np.add.at(loadings, (places, column), (shares * scaled.loading[cells])[left])
        matrix, target = np.hstack([matrix[kept], loadings]), target[kept]
    if not len(target):
        return 0
    solution, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=1e-10)
    rounding = 1e-12 * (1 + np.abs(target).max() + (sizes / units).max())
    return len(target) - int(rank) if np.abs(matrix @ solution - target).max() <= rounding else 0


def _held(spec: Spec) -> tuple[Mask, Mask, int]:
    """The areas held from below and from above, and the exact totals that hold further sums."""
    region = spec.region
    below, above = spec.areas.sampled | np.isfinite(spec.bounds)
    totals = region.totals
    if totals is None:
        return below, above, 0

    def others_held(held: Mask, groups: Groups) -> Mask:
        loose = region.counted & ~held
        return region.counted & (groups.sums(loose)[groups.codes] == loose)

    below, above = (
        below | (others_held(above, totals.groups) & totals.exact),
        above | others_held(below, totals.groups),
    )
    open_sums = totals.groups.sums(region.counted & ~(below & above)) > 0
    return below, above, int(open_sums.sum()) * totals.exact


@once
def moment_orders(spec: Spec) -> Orders:
    """The orders of the results: ``theta`` is each area's own, on the user's scale."""
    areas, scaled, p = spec.areas, spec.scaled, spec.areas.X.shape[1]
    below, above, sums = _held(spec)
    known = below & above
    # Between two bounds a link's likelihood tends to a constant, which says nothing of δ.
    informative = known
    if spec.linked:
        informative = known & ~np.isfinite(spec.link_bounds).all(axis=0)
    spare = (int(np.count_nonzero(informative)) + sums - p * scaled.flat_beta) / 2
    # Normalising the prior over the region cancels the likelihood's decay.
    delta2 = (0 if spec.restricts_prior else spare) + spec.prior.shape
    orders = Orders(
        theta=np.full(len(areas), 2 * delta2),
        data=np.full(len(areas), np.inf),
        beta=np.full(p, 2 * delta2),
        variables={"delta2": delta2},
        shape=spec.prior.shape,
    )
    for part in spec.parts:
        orders = part.orders(orders, scaled, known)
    theta = np.where(known, np.inf, orders.theta)
    if not areas.link.linear:
        capped = np.isfinite(spec.bounds[1]) | spec.region.counted
        theta = areas.link.orders(theta, areas.se, orders.data + orders.theta, capped)
    return replace(
        orders, theta=theta, beta=orders.beta if scaled.flat_beta else np.full(p, np.inf)
    )


def fitted_orders(spec: Spec, reach: Callable[[str], float]) -> Orders:
    """`moment_orders`, given how far from zero a fit's posterior takes each variable."""
    orders = found = moment_orders(spec)
    if not spec.structures:
        return orders
    for part in spec.structures:
        found = part.at_limits(found, spec.scaled, reach)
    below, above, _ = _held(spec)
    loose = ~(below & above) & spec.areas.link.linear
    return replace(found, theta=np.where(loose, found.theta, orders.theta))
