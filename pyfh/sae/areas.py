"""The areas' data, checked once, at the door."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, warn
from pyfh.posterior import Array
from pyfh.sae import formulas, smoothing, transforms
from pyfh.sae.columns import Column, Columns, Groups, Mask, find, title
from pyfh.sae.formulas import Design

_MEASURES = ("se", "variance", "cv", "moe")


@dataclass(frozen=True, eq=False)
class Areas:
    """One entry for each area, in input order and in the user's units.

    ``direct`` and ``direct_se`` are as given. ``y`` and ``se`` are what the model sees: they are
    transformed and smoothed, and NaN for an unsampled area.
    """

    labels: pd.Index
    direct: Array
    direct_se: Array
    y: Array
    se: Array
    X: Array
    coefficients: list[str]
    effect_scale: Array
    transform: transforms.Transform
    districts: Groups | None
    df: Array | None
    size: Array | None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sampled(self) -> Mask:
        return ~np.isnan(self.y)

    @cached_property
    def exact(self) -> Mask:
        return self.se == 0


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword arguments of a model that describe its areas; ``FayHerriot`` explains them."""

    se: Column | None = None
    variance: Column | None = None
    cv: Column | None = None
    moe: Column | None = None
    moe_level: float = 0.90
    effect_scale: Column | None = None
    zero_se: str | None = None
    nested_in: Column | None = None
    df: Column | None = None
    smooth: Any = None
    size: Column | None = None
    transform: str | None = None


def with_controlled_zeros(options: Options, columns: Columns, response: str) -> Options:
    """Take zeros as exact if the response's flag column, as from an ACS file, vouches for all."""
    assert columns.data is not None
    given = [kind for kind in _MEASURES if isinstance(getattr(options, kind), str)]
    flag = f"{response}_flag".lower()
    if options.zero_se or not given or flag not in (str(name).lower() for name in columns.data):
        return options
    zero = columns.numbers(getattr(options, given[0]), given[0]) == 0
    controlled = find(columns.data, flag).isin(["controlled"]).to_numpy()
    return replace(options, zero_se="exact") if zero.any() and controlled[zero].all() else options


def read_areas(
    columns: Columns, direct: Array, design: Design, options: Options
) -> tuple[Areas, dict[str, Any]]:
    """The checked areas, and the options with every column name and formula made an array."""
    transform = transforms.named(options.transform)
    _refuse_undefined(options)
    if not design.names:
        raise InputError("The model has no covariates: for a common mean, use an intercept (~ 1).")
    direct_se, source = _standard_errors(columns, direct, options)
    zero_se = options.zero_se or "refuse"
    sampled = ~np.isnan(direct) & ~((direct_se == 0) & (zero_se == "unsampled"))
    if not sampled.any():
        raise InputError("No area has a usable direct estimate, so there is nothing to fit.")
    exact = sampled & (direct_se == 0) & (zero_se == "exact")
    noisy = sampled & ~exact

    y = np.where(sampled, transform.forward(direct), np.nan)
    columns.refuse(
        sampled & ~np.isfinite(y),
        "The direct estimate is out of range",
        f"transform={transform.name!r} {transform.domain}.",
    )
    size = None if options.size is None else columns.positive(options.size, "size", noisy)
    df = None if options.df is None else columns.numbers(options.df, "df", infinite=True)
    se = np.where(exact, 0.0, np.nan)
    noisy_size = None if size is None else size[noisy]
    se[noisy] = transform.standard_error(direct[noisy], direct_se[noisy], noisy_size)

    smooth = _smoothing_design(columns, options.smooth, noisy)
    if isinstance(smooth, str):
        assert noisy_size is not None
        se[noisy] = np.sqrt(smoothing.pooled(se[noisy] ** 2, noisy_size))
    elif smooth is not None:
        se[noisy] = np.sqrt(smoothing.regressed(se[noisy] ** 2, noisy_size, smooth[noisy]))
    columns.refuse(
        noisy & np.isnan(se),
        f"{source} is missing, though there is a direct estimate,",
        "The model needs standard errors: fill it in, blank the estimate to have the area "
        "predicted, or use smooth=.",
    )
    columns.refuse(
        noisy & (se == 0),
        f"{source} gives a standard error of zero",
        "That often means one sampled unit, not certainty. Choose zero_se='unsampled' to predict "
        "such areas, zero_se='exact' to take them as known, or smooth= to borrow a variance.",
    )
    if df is not None:
        columns.positive(options.df, "df", noisy)

    effect_scale = np.ones(len(y))
    if options.effect_scale is not None:
        effect_scale = columns.positive(options.effect_scale, "effect_scale")
    districts = None
    if options.nested_in is not None:
        districts = columns.groups(options.nested_in, "nested_in")
    areas = Areas(
        columns.labels, direct, direct_se, y, se, design.matrix, design.names, effect_scale,
        transform, districts, df, size,
    )  # fmt: skip
    return areas, {
        "se": direct_se,
        "effect_scale": None if options.effect_scale is None else effect_scale,
        "zero_se": zero_se,
        "nested_in": districts.by_area() if districts else None,
        "df": df,
        "smooth": smooth,
        "size": size,
        "transform": transform.name,
    }


def _refuse_undefined(options: Options) -> None:
    if options.zero_se not in (None, "refuse", "exact", "unsampled"):
        raise InputError(
            f"zero_se must be 'refuse', 'exact' or 'unsampled', not {options.zero_se!r}."
        )
    if options.df is not None and options.smooth is not None:
        raise InputError(
            "df= and smooth= do not combine: df describes each area's own variance estimate, "
            "which smoothing replaces. Choose one."
        )
    if options.transform == "arcsine":
        if options.df is not None or options.smooth is not None:
            raise InputError(
                "transform='arcsine' takes its variances from size=, so there is nothing for df= "
                "or smooth= to act on. Leave them out, or use transform='logit'."
            )
        if options.size is None:
            raise InputError("transform='arcsine' needs size=, the effective sample sizes.")
    if isinstance(options.smooth, str) and options.smooth == "pooled" and options.size is None:
        raise InputError("smooth='pooled' needs size=, the sample sizes.")


def _standard_errors(columns: Columns, direct: Array, options: Options) -> tuple[Array, str]:
    """The standard errors, from whichever measure was given, and what to call its column."""
    given = [kind for kind in _MEASURES if getattr(options, kind) is not None]
    if not given and options.transform == "arcsine":
        return np.full(len(direct), np.nan), "se"
    if len(given) != 1:
        raise InputError(
            "The model needs standard errors: give exactly one of se=, variance=, cv= (percent) "
            "or moe=."
        )
    kind = given[0]
    source = title(getattr(options, kind), kind)
    values = columns.numbers(getattr(options, kind), kind)
    columns.refuse(
        values < 0,
        f"{source} is negative",
        "Correct it; if it is a code for a missing value, blank it and the estimate.",
    )
    if kind == "variance":
        return np.sqrt(values), source
    if kind == "cv":
        if (values > 0).any() and np.nanmax(values) < 1:
            warn(f"{source} is below 1 everywhere. cv= is in percent: multiply fractions by 100.")
        return np.abs(direct) * values / 100, source
    if kind == "moe":
        if not 0.5 <= options.moe_level < 1:
            raise InputError(f"moe_level must be like 0.90 or 0.95, not {options.moe_level!r}.")
        # The Census Bureau makes its 90% margins with the rounded 1.645.
        z = 1.645 if options.moe_level == 0.9 else NormalDist().inv_cdf((1 + options.moe_level) / 2)
        return values / z, source
    return values, source


def _smoothing_design(columns: Columns, smooth: Any, needed: Mask) -> str | Array | None:
    if smooth is None or (isinstance(smooth, str) and smooth == "pooled"):
        return smooth
    if isinstance(smooth, str):
        if columns.data is None or "~" in smooth.strip()[1:]:
            raise InputError(
                f"smooth must be 'pooled' or a right-hand formula such as '~ log(n)', not "
                f"{smooth!r}. Without a table, give the formula's matrix."
            )
        return formulas.covariates(smooth.strip().lstrip("~"), columns, needed).matrix
    return read_design(smooth, None, columns, "smooth", needed).matrix


def read_design(
    matrix: Any, names: Any, columns: Columns, argument: str, needed: Mask | bool = True
) -> Design:
    """A design matrix given as an array or a data frame."""
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame()
    if isinstance(matrix, pd.DataFrame):
        names = matrix.columns if names is None else names
        matrix = matrix.to_numpy()[columns.positions(matrix.index, argument)]
    matrix = np.asarray(matrix)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != len(columns.labels):
        raise InputError(
            f"{argument} has shape {matrix.shape}: it needs a row for each of the "
            f"{len(columns.labels):,} areas."
        )
    if names is None:
        names = [f"x{j}" for j in range(matrix.shape[1])]
        for j in np.flatnonzero((matrix == 1).all(axis=0))[:1]:
            names[j] = "Intercept"
    names = [str(name) for name in names]
    if len(set(names)) != matrix.shape[1]:
        raise InputError(f"The {matrix.shape[1]} columns of {argument} need a different name each.")
    values = [columns.numbers(x, name) for name, x in zip(names, matrix.T, strict=True)]
    design = Design(np.reshape(values, (-1, len(matrix))).T, names)
    formulas.require_complete(design, columns, needed)
    return design
