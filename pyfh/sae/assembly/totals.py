"""``statistic="total"``: the formula is for θ/exposure, and no variance follows its estimate."""

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly import smoothing
from pyfh.sae.assembly.moderation import fitted_values, moderated, sampled_share
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.core.link import Link
from pyfh.sae.parts.units import FewUnits
from pyfh.sae.registry import Options


def total(table: Table, options: Options) -> Setup:
    table.require_standard_errors()
    size, population = table.sizes(options)
    if options["exposure"] is not None:
        exposure = table.columns.positive(options["exposure"], "exposure")
    elif population is not None:
        exposure = population
    else:
        raise InputError(
            "statistic='total' needs exposure=: a known size of each area to which its total is "
            "roughly proportional, such as last census's total. The formula is then for their "
            "ratio, as in 'direct ~ 1'."
        )
    if table.noisy.any() and not (table.se[table.noisy] > 0).any():
        raise InputError(f"{table.source} is zero or missing for every area. Correct it.")
    parts: tuple[FewUnits, ...] = ()
    y, variance = table.direct, np.zeros(len(exposure))
    if size is not None and population is not None and (table.se[size > 1] > 0).any():
        y, variance, unit_variance = _from_sizes(table, exposure, size, population)
        parts = (FewUnits(unit_variance / population),)
    elif table.noisy.any():
        variance = _from_curve(table, exposure, size)
    se, least = np.sqrt(variance), -np.inf if (table.direct < 0).any() else 0.0
    areas = table.areas(y, se, Link(), se, gain=exposure, least=least, survey=y)
    return Setup(areas, parts, {"size": size, "population": population, "exposure": exposure})


def _expected(table: Table, y: Array, exposure: Array, weights: Array) -> tuple[Array, Array]:
    """A rough regression estimate of each total, and a positive measure of its size."""
    fitted = fitted_values(table.design.matrix, y / exposure, weights)
    level = np.average(np.abs(y / exposure)[weights > 0], weights=weights[weights > 0]) or 1.0
    magnitude = level if (y < 0).any() else np.clip(fitted, level / 3, 3 * level)
    return fitted * exposure, magnitude * exposure


def _from_curve(table: Table, exposure: Array, size: Array | None) -> Array:
    """Variances on a curve in the exposure, from which those of large samples may stray."""
    noisy, own = table.noisy, np.where(table.noisy, table.se**2, np.nan)
    design = np.column_stack([np.ones(len(own)), np.log(exposure / np.median(exposure))])
    curved = np.unique(exposure[own > 0]).size > 3
    curve = smoothing.regressed(own, None, design[:, : 1 + curved])
    fitted, magnitude = _expected(
        table, table.direct, exposure, table.sampled * exposure**2 / curve
    )
    # Without sizes, the CV tells roughly how many units stand behind an estimate.
    df = np.maximum(magnitude**2 / curve if size is None else size - 1, 1) * (own >= 0)
    return (
        curve
        * noisy
        * moderated(own / curve, df, (table.direct - fitted) / exposure, curve / exposure**2)
    )


def _from_sizes(
    table: Table, exposure: Array, size: Array, population: Array
) -> tuple[Array, Array, Array]:
    """The estimates, their variances, and the variance of N times one unit's value."""
    y, n, share = table.direct, np.maximum(size, 1e-300), sampled_share(size, population)
    squares, per_unit = table.se**2 / (1 - share), table.per_unit(size, population)
    doubt = np.zeros(len(y))
    if _are_sums(table, size, population):
        # Such a sum is its area's total times the ratio of its sample size to the expected one.
        chance = table.noisy & ((per_unit > 0) | (table.se > 0))
        expected, doubt = _expected_sizes(size, population, chance | ~table.sampled)
        factor, doubt = np.where(chance, expected / n, 1), doubt * chance
        squares = np.maximum(squares - y**2 / n * (1 - size / size.sum()), 0) * factor**2
        y = y * factor
    fitted, magnitude = _expected(
        table, y, exposure, np.where(table.sampled, np.maximum(size, 1) * exposure / population, 0)
    )
    df = np.where((per_unit > 0) & ~np.isnan(table.se), np.maximum(size - 1, 0), 0)
    if not df.any():
        df = 1.0 * (table.se > 0)
    own = squares * (size / magnitude) ** 2 / np.maximum(df, 1)
    relative = moderated(own, df, (y - fitted) / magnitude, per_unit)
    return y, magnitude**2 * (relative * per_unit + doubt), magnitude**2 * relative


def _are_sums(table: Table, size: Array, population: Array) -> bool:
    """Whether the estimates are weighted sums over however many units the sample happened to find.

    The squared CV of such a sum is at least about 1/n, even with one unit. That of N times a mean,
    or of a sum whose sample size was planned, has no such floor.
    """
    tested = table.noisy & (table.direct != 0) & (size < population) & ~np.isnan(table.se)
    floor = (1 - sampled_share(size, population))[tested] / size[tested]
    above = (table.se[tested] / table.direct[tested]) ** 2 > floor / 2
    return bool(tested.any() and above.mean() >= 0.9)


def _expected_sizes(size: Array, population: Array, chance: np.ndarray) -> tuple[Array, Array]:
    """Each area's expected sample size, and the squared CV of that figure.

    Sampling rates differ between areas as a gamma variable does, by as much as the sizes show.
    """
    from scipy.special import gammaln

    mean = population * size[chance].sum() / population[chance].sum()
    shapes, n, mu = np.exp(np.linspace(0, 7, 29)), size[chance], mean[chance]
    log_chances = np.array(
        [
            np.sum(gammaln(n + a) - gammaln(a) + a * np.log(a) - (n + a) * np.log(a + mu))
            for a in shapes
        ]
    )
    chances = np.exp(log_chances - log_chances.max()) / np.sqrt(shapes)
    shape = chances.sum() / (chances @ (1 / shapes))
    return mean * (shape + size) / (shape + mean), 1 / (shape + size)
