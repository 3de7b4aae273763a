"""``statistic="total"``: the formula is for θ/exposure, and no variance follows its estimate."""

from dataclasses import replace

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly import smoothing
from pyfh.sae.assembly.moderation import (
    effective_df,
    fitted_values,
    moderated,
    sampled_share,
    to_one_unit,
)
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.core.link import Link
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.parts.units import FewUnits
from pyfh.sae.registry import Options

_READINGS = {
    "sum": "weighted sums, and corrected for the number of units that fell in each area",
    "mean": "they stand, like N times a mean",
}
# Totals are corrected only if the table favours sums by these odds.
_LOG_ODDS = np.log(20)
# In doubt they stand, as their standard errors hold either way. But weighting sums by their sample
# sizes raises the level by the squared CV of those sizes, and above this much the user is asked.
_MOST_BIAS = 0.04
# With this many lone units a blank standard error is no accident. Areas like theirs then have about
# so many degrees of freedom at most.
_FEWEST_LONE, _DF_NEAR_LONE = 3, 3


def total(table: Table, options: Options) -> Setup:
    """An area with no units has exactly none. A zero exposure is too small to have been counted."""
    columns, given = table.columns, {x: options[x] for x in ("population", "exposure")}
    read = {name: columns.numbers(x, name) for name, x in given.items() if x is not None}
    if not any((x == 0).any() and (x > 0).any() for x in read.values()):
        return _total(table, options)
    empty = read.get("population", np.ones(len(table.direct))) == 0
    columns.refuse(
        empty & (np.abs(table.direct) > 0),
        "The population is zero, but the estimate is not",
        "Correct one of them.",
    )
    usable = {
        name: np.where(x == 0, share * np.min(x, initial=np.inf, where=x > 0), x)
        for name, x in read.items()
        for share in [0.5 if name == "exposure" else 1e-6]
    }
    if (uncounted := (read.get("exposure", 1) == 0) & ~empty).any():
        columns.note(
            f"The exposure of {columns.named(uncounted)} is zero, and was taken as half the least "
            "of the others. An area that has none at all needs a population of zero."
        )
    direct, sampled = np.where(empty, 0, table.direct), table.sampled & ~empty
    table = replace(table, direct=direct, sampled=sampled, exact=table.exact & ~empty)
    areas, parts, resolved = _total(table, {**options, **usable})
    parts = tuple(replace(x, most=x.most * ~empty) for x in parts if isinstance(x, FewUnits))
    return Setup(replace(areas, unseen=1.0 - empty), parts, resolved | read)


def _total(table: Table, options: Options) -> Setup:
    table.require_standard_errors()
    size, population = table.sizes(options)
    reading = options["total_from"]
    if reading not in (None, *_READINGS):
        raise InputError(f"total_from must be 'sum' or 'mean', not {reading!r}.")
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
        reading = reading or _reading(table, exposure, size, population)
        sums = reading != "mean"
        y, variance, unit_variance = _from_sizes(table, exposure, size, population, sums)
        parts = (FewUnits(unit_variance / population),)
    elif reading == "sum":
        raise InputError(
            "total_from='sum' needs size= and population=, and an area with a standard error from "
            "two or more units. Without them, leave it out."
        )
    else:
        reading = None if size is None or population is None else "mean"
        if table.noisy.any():
            variance = _from_curve(table, exposure, size)
    se, least = np.sqrt(variance), -np.inf if (table.direct < 0).any() else 0.0
    areas = table.areas(y, se, Link(), se, gain=exposure, least=least, survey=y)
    resolved = {"size": size, "population": population, "exposure": exposure}
    return Setup(areas, parts, resolved | {"total_from": reading})


def doubt(arguments: Options) -> str | None:
    """The question to put, if a model's table does not tell how its totals were made."""
    sized = arguments["size"] is not None and arguments["population"] is not None
    if arguments["statistic"] != "total" or not sized or arguments["total_from"]:
        return None
    return (
        "The table does not show how its totals were made, and the estimates depend on it. Give "
        "total_from='sum' for weighted sums over however many units fell in each area, or "
        "total_from='mean' for N times a mean, as when each area's sample size was planned."
    )


def assumed(arguments: Options) -> list[str]:
    """How a model's totals were read, in a sentence for each response."""
    given = arguments["total_from"]
    readings = given.items() if isinstance(given, dict) else [("", given)]
    return [
        f"The totals{f' of {name}' * bool(name)} were taken as {_READINGS[reading]} "
        f"(total_from={reading!r})."
        for name, reading in readings
        if reading
    ]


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
    residuals, per_unit = (table.direct - fitted) / exposure, curve / exposure**2
    if size is not None:
        df = np.maximum(size - 1, 1) * (own >= 0)
        return curve * noisy * moderated(own / curve, df, residuals, per_unit)
    # An estimate with no standard error rests on one unit, so it is among the worst in the table.
    lone = noisy & (np.isnan(own) | ((own == 0) & (table.direct != 0)))
    worst = np.quantile((own / magnitude**2)[own > 0], 0.9) * magnitude**2
    # If the units have a CV of 1, an estimate's own tells how many stand behind it.
    most = magnitude**2 / curve
    if lone.sum() >= _FEWEST_LONE:
        most *= min(_DF_NEAR_LONE / np.median(most[lone]), 1)
    df = effective_df(own / curve, most)
    ratios = moderated(own / curve, np.maximum(df, 1) * (noisy & ~lone), residuals, per_unit)
    return np.maximum(curve * noisy * ratios, lone * worst)


def _from_sizes(
    table: Table, exposure: Array, size: Array, population: Array, sums: bool
) -> tuple[Array, Array, Array]:
    """The estimates, their variances, and the variance of N times one unit's value."""
    y, n, share = table.direct, np.maximum(size, 1e-300), sampled_share(size, population)
    squares, per_unit = table.se**2 / (1 - share), table.per_unit(size, population)
    doubt = np.zeros(len(y))
    if sums:
        factor, doubt = _correction(table, size, population)
        squares = np.maximum(squares - y**2 / n * (1 - size / size.sum()), 0) * factor**2
        y = y * factor
    fitted, magnitude = _expected(
        table, y, exposure, np.where(table.sampled, np.maximum(size, 1) * exposure / population, 0)
    )
    df = np.where((per_unit > 0) & ~np.isnan(table.se), np.maximum(size - 1, 0), 0)
    if not df.any():
        df = 1.0 * (table.se > 0)
    own = squares * to_one_unit(size) / magnitude**2
    relative = moderated(own, df, (y - fitted) / magnitude, per_unit)
    return y, magnitude**2 * (relative * per_unit + doubt), magnitude**2 * relative


def _correction(table: Table, size: Array, population: Array) -> tuple[Array, Array]:
    """What multiplies each weighted sum, and the squared CV of that factor.

    Such a sum is its area's total times the ratio of its sample size to the expected one.
    """
    chance = table.noisy & ((table.per_unit(size, population) > 0) | (table.se > 0))
    expected, cv2 = _expected_sizes(size, population, chance | ~table.sampled)
    return np.where(chance, expected / np.maximum(size, 1e-300), 1), cv2 * chance


def _reading(table: Table, exposure: Array, size: Array, population: Array) -> str | None:
    """How the table shows that its totals were made: "sum", "mean", or None if it does not.

    The squared CV of a weighted sum is at least about 1/n, so smaller ones rule it out. Larger
    ones prove nothing, as skewed units give a mean the same, unless n is 1: a mean then has none.
    """
    tested = table.noisy & (table.direct != 0) & (size < population) & ~np.isnan(table.se)
    unseen, n = 1 - sampled_share(size, population)[tested], size[tested]
    of_floor = (table.se[tested] / table.direct[tested]) ** 2 * n / unseen
    if not tested.any() or np.mean(of_floor > 0.5) < 0.9:
        return "mean"
    alone = np.abs(table.se[tested] / table.direct[tested])[n == 1]
    if len(alone) > 1 and ((alone > 0.7) & (alone < 1.01)).all():
        return "sum"
    luck = 1 / _correction(table, size, population)[0][tested] - 1
    sampling = np.median(of_floor) * unseen / n
    log_odds = _log_odds_of_sums(table, exposure, tested, luck, sampling)
    if log_odds > _LOG_ODDS:
        return "sum"
    bias = np.average(luck**2, weights=n / (1 + luck))
    return "mean" if log_odds < -_LOG_ODDS or bias < _MOST_BIAS else None


def _log_odds_of_sums(
    table: Table, exposure: Array, tested: Mask, luck: Array, sampling: Array
) -> float:
    """The estimates' relative residuals have a slope on ``luck`` of 1 for sums, and 0 for means.

    ``luck`` is n/E(n) - 1, and ``sampling`` the squared CVs that the sample sizes give.
    """
    weights = np.zeros(len(tested))
    weights[tested] = 1 / (sampling + np.median(sampling))
    fitted, magnitude = (x[tested] for x in _expected(table, table.direct, exposure, weights))
    root, X = np.sqrt(weights[tested]), table.design.matrix[tested]
    X = X * (exposure[tested] / magnitude)[:, None]
    y, z = (
        root * (x - fitted_values(X, x, root**2))
        for x in (table.direct[tested] / magnitude, luck * fitted / magnitude)
    )
    spare = len(y) - X.shape[1] - 1
    if spare < 3 or not z.any():
        return 0.0
    # With the residual variance unknown, the odds are a power of the ratio of the sums of squares.
    return float(spare / 2 * np.log((y @ y + 1e-300) / ((y - z) @ (y - z) + 1e-300)))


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
