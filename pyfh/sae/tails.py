"""Whether a posterior is proper, and which of its moments exist.

Each quantity has an *order*: its moments below that order are finite. So the mean needs an
order above 1 and the sd one above 2. All follow from how fast the posterior of log δ² falls,
which is exp(-κ log δ²) with κ = (n - p)/2 plus the prior's shape.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.columns import Groups, Mask
from pyfh.sae.constraints import Region

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot

_PROPER = "a proper prior such as pyfh.Shrinkage()"


@dataclass(frozen=True)
class Orders:
    theta: Array
    beta: Array
    delta2: float
    tau2: float


def blank_moments(table: dict[str, Array], order: Array, positive: Mask | bool = False) -> None:
    """Replace the moments that do not exist: by inf, or by NaN for a mean with two tails."""
    table["mean"] = np.where(order > 1, table["mean"], np.where(positive, np.inf, np.nan))
    table["sd"] = np.where(order > 2, table["sd"], np.inf)


def require_enough_areas(model: "FayHerriot") -> None:
    n, p = int(model.areas.sampled.sum()), model.areas.X.shape[1]
    free = p * model.flat_beta
    shapes = [model.delta2_prior.shape, model.tau2_prior.shape if model.areas.districts else 0]
    needed = max(p, int(free - 2 * sum(min(shape, 0) for shape in shapes)) + (min(shapes) < 0))
    if n < needed:
        raise InputError(
            f"Too few areas for this prior: {p} coefficient{'s' * (p > 1)} need at least {needed} "
            f"sampled areas, and there are {n}. Add areas, use fewer covariates"
            + (f", or choose {_PROPER}." if n >= p else ".")
        )


def _between_districts(model: "FayHerriot", known: Mask) -> tuple[int, Array]:
    """The districts with a known area, and the directions of β that are constant within them."""
    districts, scaled = model.areas.districts, model.scaled
    assert districts is not None
    codes = districts.codes[known]
    X = scaled.X[known] * model.areas.effect_scale[known, None]
    _, first, place = np.unique(codes, return_index=True, return_inverse=True)
    _, singular, rotation = np.linalg.svd(np.linalg.qr(X - X[first][place], mode="r"))
    constant = rotation[singular < 1e-9 * np.linalg.norm(X)]
    return len(first), constant if model.flat_beta else constant[:0]


def require_proper(model: "FayHerriot") -> None:
    """Refuse a posterior whose mass escapes to τ² = ∞, or to δ² = 0."""
    areas = model.areas
    if areas.districts and not model.tau2_prior.proper:
        count, constant = _between_districts(model, areas.sampled)
        needed = int(len(constant) - 2 * model.tau2_prior.shape) + 1
        if count < needed:
            raise InputError(
                f"Too few districts for a flat prior on τ: it needs {needed} with a sampled area, "
                f"and there are {count}. Set tau_prior= to {_PROPER}, or leave nested_in= out."
            )

    region, scaled = model.region, model.scaled
    if not region.fixed.any() and not (region.totals and region.totals.exact):
        return
    designs = [(scaled.X, model.delta2_prior.rise)]
    if areas.districts:
        used = np.unique(areas.districts.codes[region.fixed | region.counted])
        effects = (areas.districts.codes[:, None] == used) / areas.effect_scale[:, None]
        designs = [
            (np.hstack([scaled.X, effects]), model.delta2_prior.rise),
            (scaled.X, model.delta2_prior.rise + model.tau2_prior.rise),
        ]
    for design, rise in designs:
        if _surplus_on_regression(model, design) >= 2 * rise:
            subject = model.columns.named(region.fixed) if region.fixed.any() else "the totals"
            raise InputError(
                f"The exactly known values ({subject}) lie exactly on a regression, which drives "
                "δ² to 0 and makes the posterior improper. If these are zeros from tiny samples, "
                "use zero_se='unsampled' or smooth=; otherwise use an InverseGamma prior."
            )


def _surplus_on_regression(model: "FayHerriot", design: Array) -> int:
    """By how many the known values outnumber their design's rank, if they fit it exactly."""
    region, scaled, totals = model.region, model.scaled, model.region.totals
    value = np.where(region.fixed, model.bounds[0], 0)
    columns = np.column_stack([design * scaled.unit[:, None], value - scaled.offset, scaled.unit])
    rows, sizes = columns[region.fixed], np.abs(value[region.fixed])
    if totals and totals.exact:
        sums = np.column_stack([totals.sums(np.where(region.counted, x, 0)) for x in columns.T])
        sums[:, -2] += totals.amounts - totals.sums(value)
        open_groups = totals.groups.sums(region.counted) > 0
        rows = np.vstack([rows, sums[open_groups]])
        sizes = np.concatenate([sizes, np.abs(totals.amounts[open_groups])])
    matrix, target = rows[:, :-2] / rows[:, -1:], rows[:, -2] / rows[:, -1]
    solution, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=1e-10)
    rounding = 1e-12 * (1 + np.abs(target).max() + (sizes / rows[:, -1]).max())
    return len(rows) - rank if np.abs(matrix @ solution - target).max() <= rounding else 0


def _held(model: "FayHerriot") -> tuple[Mask, Mask, int]:
    """The areas held from below and from above, and the exact totals that hold further sums."""
    region: Region = model.region
    below, above = model.areas.sampled | np.isfinite(model.bounds)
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


def moment_orders(model: "FayHerriot") -> Orders:
    areas, p = model.areas, model.areas.X.shape[1]
    below, above, sums = _held(model)
    known = below & above
    spare = (known.sum() + sums - p * model.flat_beta) / 2
    # Normalising the prior over the region cancels the likelihood's decay.
    spare = 0 if model.restricts_prior else spare
    delta2, tau2 = spare + model.delta2_prior.shape, np.inf
    spread, beta = np.full(len(areas), delta2), np.full(p, delta2)
    if areas.districts:
        count, constant = _between_districts(model, known)
        both = delta2 + model.tau2_prior.shape
        delta2 = min(delta2, both)
        tau2 = min((count - len(constant)) / 2 + model.tau2_prior.shape, both)
        seen = (areas.districts.sums(known) > 0)[areas.districts.codes]
        spread = np.where(seen, delta2, min(delta2, tau2))
        basis = model.scaled.basis
        moved = np.linalg.norm(basis @ constant.T, axis=1) > 1e-7 * np.linalg.norm(basis, axis=1)
        beta = np.where(moved, min(delta2, tau2), delta2)
    theta = np.where(known, np.inf, 2 * spread)
    if areas.transform.name == "log":
        # exp(θ) has no moments unless θ's upper tail is lighter than any power's.
        # Two cases bend that rule. A power tail as steep as df + 2κ = 20 lies beyond any draw's
        # reach, and an estimate with a CV over 200% leaves a mean that only that far tail sets.
        steep = True if areas.df is None else areas.exact | (areas.df + 2 * spread >= 20)
        theta = np.where(((areas.se <= 2) & steep) | np.isfinite(model.bounds[1]), np.inf, 0)
    elif areas.transform.name:
        theta = np.full(len(areas), np.inf)
    return Orders(theta, 2 * beta if model.flat_beta else np.full(p, np.inf), delta2, tau2)
