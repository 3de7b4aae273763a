"""``statistic="mean"``: sampling variances σᵢ²(1/n - 1/N), with each σᵢ² moderated."""

import numpy as np

from pyfh.errors import InputError
from pyfh.sae.assembly.moderation import fitted_values, moderated, sampled_share, to_one_unit
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.core.link import Link
from pyfh.sae.parts.units import FewUnits
from pyfh.sae.registry import Options


def mean(table: Table, options: Options) -> Setup:
    table.require_standard_errors()
    size, population = table.sizes(options)
    if size is None:
        raise InputError(
            "statistic='mean' needs size=, each area's sample size, to tell how far its standard "
            "error can be trusted."
        )
    per_unit = table.per_unit(size, population)
    df = np.where((per_unit > 0) & ~np.isnan(table.se), np.maximum(size - 1, 0), 0)
    if not (df * (table.se > 0)).any():
        if per_unit.any():
            raise InputError(
                f"{table.source} is zero or missing wherever size= is above 1, so the table says "
                "nothing of the sampling variance. Correct the standard errors."
            )
        variance = np.zeros(len(size))
    else:
        own = table.se**2 * to_one_unit(size) / (1 - sampled_share(size, population))
        residuals = table.direct - fitted_values(table.design.matrix, table.direct, size)
        variance = moderated(own, df, residuals, per_unit)
    se = np.sqrt(variance * per_unit)
    parts = (FewUnits(variance / population),) if population is not None and variance.any() else ()
    areas = table.areas(table.direct, se, Link(), se)
    return Setup(areas, parts, {"size": size, "population": population})
