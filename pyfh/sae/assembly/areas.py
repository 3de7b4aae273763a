"""The areas' estimates and standard errors, from a model's keywords."""

from statistics import NormalDist
from typing import Any

import numpy as np

from pyfh.errors import InputError, warn
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.assembly import smoothing
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.link import Link
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Columns, Mask, title
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.parts import links
from pyfh.sae.registry import Options

MEASURES = ("se", "variance", "cv", "moe")


def with_controlled_zeros(options: Options, columns: Columns, response: str | None) -> Options:
    """Take zeros as exact if the response's flag column, as from an ACS file, vouches for all."""
    assert columns.data is not None
    given = [kind for kind in MEASURES if isinstance(options[kind], str)]
    flag = response and match_column(columns.data.columns, f"{response}_flag")
    if options["zero_se"] or not given or not flag:
        return options
    zero = columns.numbers(options[given[0]], given[0]) == 0
    controlled = columns.data[flag].isin(["controlled"]).to_numpy()
    return {**options, "zero_se": "exact"} if zero.any() and controlled[zero].all() else options


def read_areas(
    columns: Columns, direct: Array, design: Design, options: Options
) -> tuple[Areas, dict[str, Any]]:
    """The checked areas, and the options with every column name and formula made an array."""
    link = links.named(options["transform"])
    _refuse_undefined(options, link)
    if not design.names:
        raise InputError("The model has no covariates: for a common mean, use an intercept (~ 1).")
    direct_se, source = _standard_errors(columns, direct, options, optional=link.stabilises)
    zero_se = options["zero_se"] or "refuse"
    sampled = ~np.isnan(direct) & ~((direct_se == 0) & (zero_se == "unsampled"))
    if not sampled.any():
        raise InputError("No area has a usable direct estimate, so there is nothing to fit.")
    exact = sampled & (direct_se == 0) & (zero_se == "exact")
    noisy = sampled & ~exact

    y = np.where(sampled, link.forward(direct), np.nan)
    columns.refuse(
        sampled & ~np.isfinite(y),
        "The direct estimate is out of range",
        f"transform={link.name!r} {link.domain}.",
    )
    size = None if options["size"] is None else columns.positive(options["size"], "size", noisy)
    se = np.where(exact, 0.0, np.nan)
    noisy_size = None if size is None else size[noisy]
    se[noisy] = link.standard_error(direct[noisy], direct_se[noisy], noisy_size)

    smooth = _smoothing_design(columns, options["smooth"], noisy)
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

    effect_scale = None
    if options["effect_scale"] is not None:
        effect_scale = columns.positive(options["effect_scale"], "effect_scale")
    areas = Areas(
        labels=columns.labels,
        direct=direct,
        direct_se=direct_se,
        y=y,
        se=se,
        X=design.matrix,
        coefficients=design.names,
        effect_scale=np.ones(len(y)) if effect_scale is None else effect_scale,
        link=link,
    )
    resolved = {"se": direct_se, "effect_scale": effect_scale, "smooth": smooth, "size": size}
    return areas, resolved | {"zero_se": zero_se, "transform": link.name}


def _refuse_undefined(options: Options, link: Link) -> None:
    if options["zero_se"] not in (None, "refuse", "exact", "unsampled"):
        raise InputError(
            f"zero_se must be 'refuse', 'exact' or 'unsampled', not {options['zero_se']!r}."
        )
    if link.stabilises:
        if options["df"] is not None or options["smooth"] is not None:
            raise InputError(
                f"transform={link.name!r} takes its variances from size=, so there is nothing "
                "for df= or smooth= to act on. Leave them out, or use transform='logit'."
            )
        if options["size"] is None:
            raise InputError(f"transform={link.name!r} needs size=, the effective sample sizes.")
    if (
        isinstance(options["smooth"], str)
        and options["smooth"] == "pooled"
        and options["size"] is None
    ):
        raise InputError("smooth='pooled' needs size=, the sample sizes.")


def _standard_errors(
    columns: Columns, direct: Array, options: Options, optional: bool
) -> tuple[Array, str]:
    """The standard errors, from whichever measure was given, and what to call its column."""
    given = [kind for kind in MEASURES if options[kind] is not None]
    if not given and optional:
        return np.full(len(direct), np.nan), "se"
    if len(given) != 1:
        raise InputError(
            "The model needs standard errors: give exactly one of se=, variance=, cv= (percent) "
            "or moe=."
        )
    kind = given[0]
    source = title(options[kind], kind)
    values = columns.numbers(options[kind], kind)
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
        if not 0.5 <= options["moe_level"] < 1:
            raise InputError(f"moe_level must be like 0.90 or 0.95, not {options['moe_level']!r}.")
        # The Census Bureau makes its 90% margins with the rounded 1.645.
        z = (
            1.645
            if options["moe_level"] == 0.9
            else NormalDist().inv_cdf((1 + options["moe_level"]) / 2)
        )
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
    return formulas.from_matrix(smooth, None, columns, "smooth", needed).matrix
