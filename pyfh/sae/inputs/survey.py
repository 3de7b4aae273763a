"""From weighted survey records to the table of direct estimates that the model takes."""

from collections.abc import Mapping, Sequence
from typing import Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyfh.errors import InputError, listing
from pyfh.io.codes import match_codes
from pyfh.io.columns import find_column, require_one_spelling, respell
from pyfh.io.frames import takes_tables
from pyfh.io.numbers import truths
from pyfh.sae.inputs import replicates as replication
from pyfh.sae.inputs.missing import refuse_codes
from pyfh.sae.inputs.survey_design import Codes, Design, Floats, sum_by

Columns = str | Sequence[str] | None

_RESULTS = ("direct", "se", "sample_size", "df", "effective_size")
#: The key in a table's ``attrs`` of the model arguments that suit it.
ATTRIBUTE = "pyfh"
# A standard error this far below the size of its terms is rounding error.
_ROUNDING = 1e-13
# What surveys write for a record that has no weight.
_NO_WEIGHT = (*range(-9, 0), -77, -88, -97, -98, -99, -999, -9999, -99999)


@takes_tables
def direct_estimates(
    records: pd.DataFrame,
    value: str | Sequence[str],
    *,
    area: str,
    weight: str,
    statistic: Literal["mean", "total", "ratio"] = "mean",
    denominator: str | None = None,
    strata: str | None = None,
    cluster: Columns = None,
    fpc: Columns = None,
    areas: pd.DataFrame | ArrayLike | None = None,
    auxiliary_means: Mapping[str, str] | Columns = None,
    population: str | None = None,
    subset: str | ArrayLike | None = None,
    single_unit: Literal["refuse", "adjust"] = "refuse",
    replicates: Columns = None,
    replicate_method: str | None = None,
    fay_rho: float | None = None,
    replicate_centre: Literal["estimate", "mean"] | None = None,
    scale: float | None = None,
    rscales: ArrayLike | None = None,
) -> pd.DataFrame:
    """Estimate each area's mean, total or ratio of `value`, with standard errors.

    Parameters
    ----------
    records
        The whole sample, one row per unit. To leave rows out use `subset`: removing them first
        changes the standard errors.
    value, area, weight, denominator
        Columns of `records`. `denominator` goes with ``statistic="ratio"``. With a list of
        values, the areas are repeated for each, which a first column, ``variable``, names.
    strata, cluster, fpc
        The design. `cluster` and `fpc` are one column, or one for each stage. `fpc` holds the
        number of units in the population, or the fraction sampled; without it the first stage is
        taken as drawn with replacement.
    areas
        Every area, sampled or not: a list, or a table with the column `area`, whose other columns
        are kept. By default, the areas in `records`, sorted.
    auxiliary_means
        Asks for the regression estimator ȳ + (X̄ − x̄)'B, with B fitted to the whole sample. Maps
        columns of `records` to the columns of `areas` that hold their population means X̄; a list
        will do where the names agree.
    population
        The column of `areas` with each area's number of units. A total is then that number times
        the mean, which is far steadier than the weighted sum when samples are small.
    subset
        A column or array that is true for the records to estimate from.
    single_unit
        What to do with a stratum that has one sampled unit: ``"adjust"`` counts the square of the
        unit's whole contribution as its variance, which errs on the large side.
    replicates, replicate_method, fay_rho
        In place of the design: columns of whole replicate weights, and how they were made:
        ``"sdr"``, ``"brr"``, ``"fay"`` with its coefficient, ``"jk1"``, ``"jk2"``, ``"jkn"``,
        ``"bootstrap"`` or ``"other"``.
    scale, rscales
        As in R's ``svrepdesign``: the multiplier of the replicates' sum of squares, in place of the
        method's, and one for each replicate. ``"jkn"`` and ``"other"`` need one or both.
    replicate_centre
        What the replicates' squares are taken about: by default the full ``"estimate"`` for
        ``"sdr"``, as the Census Bureau does, and otherwise their ``"mean"``, as R does.

    Returns
    -------
    The areas' table with ``direct``, ``se``, ``sample_size``, ``df`` and ``effective_size``. An
    unsampled area has no ``direct``, ``se`` or ``df``. ``df`` is the area's first-stage units less
    its strata, and at least 1 where ``se`` is positive. ``effective_size`` is Kish's (Σw)²/Σw²,
    divided by the design effect of clustering. Replicate weights give both by approximation.
    """
    if isinstance(value, list | tuple):
        arguments = dict(locals())
        tables = {name: direct_estimates(**arguments | {"value": name}) for name in value}
        if not tables or len(tables) < len(value) or "variable" in tables[value[0]]:
            raise InputError("name each value once, and leave the column name 'variable' free")
        return pd.concat(tables, names=["variable"]).reset_index("variable").reset_index(drop=True)
    replicates = _names(replicates)
    if replicates or replicate_method or scale is not None or rscales is not None:
        multipliers = replication.multipliers(
            replicate_method, len(replicates), fay_rho, scale, rscales
        )
        if strata or cluster or fpc:
            raise InputError(
                "replicates= stand for the design: leave out strata=, cluster= and fpc="
            )
        if replicate_centre not in (None, "estimate", "mean"):
            raise InputError('replicate_centre must be "estimate" or "mean"')
    auxiliary = (
        dict(auxiliary_means)
        if isinstance(auxiliary_means, Mapping)
        else {name: name for name in _names(auxiliary_means)}
    )
    _check_request(statistic, denominator, bool(auxiliary), population)
    if not isinstance(records, pd.DataFrame) or records.empty:
        raise InputError("records must be a data frame with one row for each sampled unit")
    design = _design(records, strata, _names(cluster), _names(fpc), single_unit)

    rows, weights = _rows_in_use(records, weight, subset)
    used = records.iloc[rows]
    table = _area_table(records, area, areas)
    index = _locate(_labels(used, area), table[area])
    sizes = np.bincount(index, minlength=len(table))
    sampled = sizes > 0
    known = table[sampled].set_index(area, drop=False)
    index = (np.cumsum(sampled) - 1)[index]

    if (weights < 0).any():
        _require_usable_negatives(weights, index, known.index, bool(auxiliary))

    y = _measured(used, cast(str, value))
    magnitude = np.abs(y)
    synthetic: Floats | float = 0.0
    if auxiliary:
        y, synthetic = _regress(y, weights, used, known, auxiliary)
    sums = sum_by(index, weights * y)
    if statistic == "total" and population is None:
        direct, scores, divisor = sums, weights * y, np.ones(len(known))
    else:
        x = np.ones(len(y)) if denominator is None else _measured(used, denominator)
        divisor = sum_by(index, weights * x)
        if (divisor == 0).any():
            raise InputError(
                f"{denominator!r} sums to zero in {listing(known.index[divisor == 0])}, so there "
                "is no ratio. Leave those records out with subset="
            )
        direct = synthetic + sums / divisor
        scores = weights * (y - (sums / divisor)[index] * x)
    if replicates:
        plain = statistic == "total" and population is None
        repeated = replication.Replicates(_factors(used, replicates, weights), multipliers, index)
        with np.errstate(divide="ignore", invalid="ignore"):
            again = repeated.sums(weights * y) / (1 if plain else repeated.sums(weights * x))
        about_full = replicate_centre == "estimate" or (
            not replicate_centre and replicate_method == "sdr"
        )
        spread = repeated.standard_errors(again, sums / divisor, about_full) * np.abs(divisor)
        df = repeated.degrees_of_freedom
    else:
        spread = np.sqrt(design.variance(scores, rows, index, len(known)))
        df = design.degrees_of_freedom(rows, index, len(known)).astype(float)
    spread[spread <= _ROUNDING * sum_by(index, np.abs(weights) * magnitude)] = 0.0
    se = spread / np.abs(divisor)
    if population is not None:
        units = _population(known, population, sizes[sampled])
        direct, se = units * direct, units * se
    df = np.maximum(df, se > 0)

    effective = sum_by(index, weights) ** 2 / sum_by(index, weights**2)
    centred = weights * (y - np.average(y, weights=weights))
    if cluster:
        whole = design.variance(centred, rows, 0 * index, 1)[0]
        clusters = design.clusters(rows, index, len(known))
        effective = _allow_for_clusters(effective, sizes[sampled], clusters, whole, centred)
    elif replicates:
        whole = repeated.variance_of_sum(centred)
        clusters = np.minimum(repeated.degrees_of_freedom + 1, sizes[sampled])
        effective = _allow_for_clusters(effective, sizes[sampled], clusters, whole, centred)

    results = {"direct": direct, "se": se, "df": df, "effective_size": effective}
    found = pd.DataFrame(results, index=table.index[sampled]).reindex(table.index)
    table = table.join(
        found.assign(sample_size=sizes).fillna({"effective_size": 0})[list(_RESULTS)]
    )
    if statistic != "total":
        binary = statistic == "mean" and not auxiliary and np.isin(y, (0, 1)).all()
        kind = "proportion" if binary else "mean"
        table.attrs[ATTRIBUTE] = {"statistic": kind, "size": "effective_size"}
    return table


def _factors(used: pd.DataFrame, replicates: list[str], weights: Floats) -> Floats:
    """Each replicate's weights over the full ones, less 1."""
    factors = np.empty((len(replicates), len(weights)))
    for row, name in zip(factors, replicates, strict=True):
        row[:] = _numbers(used, name) / weights - 1
    if not 0.2 < 1 + np.mean(factors @ weights) / weights.sum() < 5:
        raise InputError(
            "the replicate weights are not on the scale of weight=. If they are factors, multiply "
            "each by the weight"
        )
    return factors


def _require_usable_negatives(
    weights: Floats, index: Codes, areas: pd.Index, regression: bool
) -> None:
    """Linear calibration can leave a few weights below zero."""
    if (outweighed := sum_by(index, weights) <= 0).any():
        raise InputError(
            f"negative weights outweigh the others in {listing(areas[outweighed])}, so there is no "
            "estimate. Calibrate with bounds, or leave those records out with subset="
        )
    if regression:
        raise InputError("auxiliary_means= needs weights that are zero or more: some are negative")


def _allow_for_clusters(
    effective: Floats, sizes: Codes, clusters: Codes | Floats, variance: float, scores: Floats
) -> Floats:
    """Divide by 1 + ρ(b - 1), for an area's units per cluster b and the whole sample's ρ.

    ``variance`` is that of the sum of all the ``scores``, under the design.
    """
    if not scores.any() or (sizes == clusters).all():
        return effective
    effect = variance / (scores @ scores)
    correlation = np.clip((effect - 1) / (sizes.sum() / clusters.sum() - 1), 0, 1)
    return np.maximum(effective / (1 + correlation * (sizes / clusters - 1)), 1)


def _names(columns: Columns) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def _check_request(
    statistic: str, denominator: str | None, regression: bool, population: str | None
) -> None:
    if statistic not in ("mean", "total", "ratio"):
        raise InputError(f'statistic must be "mean", "total" or "ratio", not {statistic!r}')
    if (statistic == "ratio") != (denominator is not None):
        raise InputError('statistic="ratio" and denominator= go together: give both or neither')
    if population is not None and statistic != "total":
        raise InputError('population= turns means into totals: give statistic="total" with it')
    if regression and statistic == "ratio":
        raise InputError("auxiliary_means= serves means and totals, not ratios")
    if regression and statistic == "total" and population is None:
        raise InputError(
            "a regression estimate of a total needs population=, the column of areas with each "
            "area's number of units"
        )


def _column(frame: pd.DataFrame, name: str, table: str) -> pd.Series:
    if not isinstance(name, str | int):
        raise InputError(f"give the name of a column of {table}, not a {type(name).__name__}")
    return frame[find_column(frame, name, table)]


def _labels(frame: pd.DataFrame, name: str, table: str = "records") -> pd.Series:
    labels = _column(frame, name, table)
    if labels.isna().any():
        raise InputError(
            f"column {name!r} of {table} is empty at index {listing(frame.index[labels.isna()])}: "
            "fill it in"
        )
    if labels.dtype.kind == "O":
        require_one_spelling(labels.unique(), name)
    return labels


def _numbers(frame: pd.DataFrame, name: str, table: str = "records") -> Floats:
    column = _column(frame, name, table)
    values = pd.to_numeric(pd.Series(truths(column)), errors="coerce").to_numpy(
        float, na_value=np.nan
    )
    # An infinite population, as R allows, is one sampled with replacement.
    bad = ~np.isfinite(values) & ~((values > 0) & (table == "the design"))
    if bad.any():
        other = ", or leave those records out with subset=" if table == "records" else ""
        raise InputError(
            f"column {name!r} of {table} has no finite number at index {listing(frame.index[bad])} "
            f"(the first holds {str(column[bad].iloc[0])!r}): correct it{other}"
        )
    return values


def _measured(frame: pd.DataFrame, name: str, table: str = "records") -> Floats:
    """Numbers among which a code for a missing value may hide."""
    values = _numbers(frame, name, table)
    refuse_codes(name, values, lambda where: f"index {listing(frame.index[where])}")
    return values


def _design(
    records: pd.DataFrame, strata: str | None, cluster: list[str], fpc: list[str], single_unit: str
) -> Design:
    if single_unit not in ("refuse", "adjust"):
        raise InputError(f'single_unit must be "refuse" or "adjust", not {single_unit!r}')
    units = [_labels(records, name) for name in cluster] or [pd.Series(np.arange(len(records)))]
    if fpc and len(fpc) != len(units):
        raise InputError(
            f"fpc names {len(fpc)} column(s) for {len(units)} stage(s): give one for each column "
            "of cluster, or none"
        )
    return Design(
        pd.Series(np.zeros(len(records), int)) if strata is None else _labels(records, strata),
        units,
        [pd.Series(_numbers(records, name, "the design"), name=name) for name in fpc],
        allow_single=single_unit == "adjust",
    )


def _rows_in_use(
    records: pd.DataFrame, weight: str, subset: str | ArrayLike | None
) -> tuple[Codes, Floats]:
    rows = np.arange(len(records))
    if subset is not None:
        if isinstance(subset, pd.Series):
            subset = subset if subset.index.equals(records.index) else subset.reindex(records.index)
        chosen = _column(records, subset, "records") if isinstance(subset, str) else subset
        flags = pd.Series(truths(np.ravel(chosen)))
        if len(flags) != len(records) or not flags.isin([True, False, 0, 1]).all():
            raise InputError(f"subset must be true or false for each of the {len(rows):,} records")
        rows = rows[flags.to_numpy(bool)]
    weights = _numbers(records.iloc[rows], weight)
    if (coded := np.isin(weights, _NO_WEIGHT)).any():
        raise InputError(
            f"weight column {weight!r} is negative at index {listing(records.index[rows[coded]])}, "
            f"where {weights[coded][0]:g} looks like a code for no weight: make it 0"
        )
    if not (weights > 0).any():
        raise InputError("no record with a positive weight is left to estimate from")
    return rows[weights != 0], weights[weights != 0]


def _area_table(
    records: pd.DataFrame, area: str, areas: pd.DataFrame | ArrayLike | None
) -> pd.DataFrame:
    if areas is None:
        areas = pd.factorize(_column(records, area, "records"), sort=True)[1]
    table = areas if isinstance(areas, pd.DataFrame) else pd.DataFrame({area: np.ravel(areas)})
    table = table.reset_index(drop=area in table.columns or table.index.name != area)
    table = respell(table, [area])
    labels = _labels(table, area, "areas")
    if labels.duplicated().any():
        raise InputError(
            f"areas lists {listing(labels[labels.duplicated()].unique())} more than once: "
            "give each area one row"
        )
    if taken := [name for name in _RESULTS if name in table.columns]:
        raise InputError(f"the result needs the column name {listing(taken)}: rename it in areas")
    return table


def _locate(labels: pd.Series, areas: pd.Series) -> Codes:
    index = match_codes(labels, areas, "the records")
    if (index < 0).any():
        raise InputError(
            f"records has {labels.name!r} {listing(map(repr, labels[index < 0].unique().tolist()))}"
            f", but areas lists {listing(map(repr, areas.tolist()), 3)}. Add the missing areas, "
            "or spell them alike"
        )
    return index


def _regress(
    y: Floats, weights: Floats, used: pd.DataFrame, known: pd.DataFrame, auxiliary: dict[str, str]
) -> tuple[Floats, Floats]:
    """The residuals of the weighted regression, and its prediction of each area's mean."""
    x = np.column_stack([_measured(used, name) for name in auxiliary])
    means = np.column_stack([_measured(known, name, "areas") for name in auxiliary.values()])
    centre, width = np.average(x, axis=0, weights=weights), np.ptp(x, axis=0)
    width[width == 0] = 1.0
    x, means = (x - centre) / width, (means - centre) / width
    level, root = np.average(y, weights=weights), np.sqrt(weights)
    slopes, _, rank, _ = np.linalg.lstsq(root[:, None] * x, root * (y - level), rcond=1e-10)
    if rank < len(auxiliary) or not np.ptp(x, axis=0).all() or len(y) <= rank + 1:
        raise InputError(
            f"the records cannot give a regression on {listing(map(repr, auxiliary))}: there are "
            "too few, or a column is constant or follows from the others. Drop one"
        )
    for name, far in zip(auxiliary.values(), (np.abs(means) > 3).T, strict=True):
        if far.any():
            raise InputError(
                f"column {name!r} of areas is far outside the records' values in "
                f"{listing(known.index[far])}: it must hold means per unit, not totals, on the "
                "records' scale"
            )
    return y - level - x @ slopes, level + means @ slopes


def _population(known: pd.DataFrame, name: str, sizes: Codes) -> Floats:
    units = _measured(known, name, "areas")
    if (units < sizes).any():
        raise InputError(
            f"population column {name!r} is below the number of records in "
            f"{listing(known.index[units < sizes])}: it must count all of the area's units"
        )
    return units
