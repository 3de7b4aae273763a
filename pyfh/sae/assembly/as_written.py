"""The Gaussian model exactly as the user wrote it, with any transformation and smoothing."""

from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly import smoothing
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.parts import links
from pyfh.sae.registry import Options


def normal(table: Table, options: Options) -> Setup:
    columns, direct, noisy = table.columns, table.direct, table.noisy
    link = links.named(options["transform"])
    if not link.stabilises:
        table.require_standard_errors()
    elif options["df"] is not None or options["smooth"] is not None:
        raise InputError(
            f"transform={link.name!r} takes its variances from size=, so there is nothing for "
            "df= or smooth= to act on. Leave them out, or use transform='logit'."
        )
    elif options["size"] is None:
        raise InputError(f"transform={link.name!r} needs size=, the effective sample sizes.")
    y = link.forward(direct)
    columns.refuse(
        table.sampled & ~np.isfinite(y),
        "The direct estimate is out of range",
        f"transform={link.name!r} {link.domain}.",
    )
    size = None if options["size"] is None else columns.positive(options["size"], "size", noisy)
    se, noisy_size = np.zeros(len(y)), None if size is None else size[noisy]
    se[noisy] = link.standard_error(direct[noisy], table.se[noisy], noisy_size)

    smooth = _smoothing_design(columns, options["smooth"], noisy)
    if isinstance(smooth, str):
        se[noisy] = np.sqrt(smoothing.pooled(se[noisy] ** 2, noisy_size))
    elif smooth is not None:
        se[noisy] = np.sqrt(smoothing.regressed(se[noisy] ** 2, noisy_size, smooth[noisy]))
    columns.refuse(
        noisy & np.isnan(se),
        f"{table.source} is missing, though there is a direct estimate,",
        "The model needs standard errors: fill it in, blank the estimate to have the area "
        "predicted, or use smooth=.",
    )
    columns.refuse(
        noisy & (se == 0),
        f"{table.source} gives a standard error of zero",
        "That often means one sampled unit or no events, not certainty. Say what is estimated, "
        "with statistic='mean', 'proportion' or 'total' and size=, and such areas count as data. "
        "If they really are known, give zero_se='exact'.",
    )
    survey_se = se
    if not link.linear:
        with np.errstate(divide="ignore", invalid="ignore"):
            survey_se = se / link.slope(direct)
    if link.stabilises:
        # The sizes only stand in for the survey's own standard errors.
        survey_se = np.where(table.se > 0, table.se, survey_se)
    return Setup(table.areas(y, se, link, survey_se), (), {"smooth": smooth, "size": size})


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
