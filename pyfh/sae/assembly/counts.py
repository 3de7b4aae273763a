"""``statistic="proportion"``, and the binomial and Poisson likelihoods."""

from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly.moderation import moderated, sampled_share
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.parts.counts import Binomial, Poisson
from pyfh.sae.parts.links import Log, Logit
from pyfh.sae.registry import Options

# A simple sample shows a design effect up to this, by chance or if its errors lack the finite
# population correction. Its unseen units stay whole, so that an interval can end on the truth.
_COMPLEX = 1.25


def proportion(table: Table, options: Options) -> Setup:
    """Binomial, with the effective sizes that the standard errors imply."""
    share, (size, population) = _shares(table), table.sizes(options)
    variance = share * (1 - share)
    informed = table.noisy & (table.se > 0) & (variance > 0)
    if size is None:
        effective = implied_size(table, variance, table.se**2, options)
    elif informed.any():
        # Each area's design effect has about as many degrees of freedom as it has rare outcomes.
        df = np.where(informed, size * variance, 0)
        own = table.se**2 * size / (1 - sampled_share(size, population)) / (variance + 1e-300)
        effect = moderated(own, df, np.zeros(len(df)), np.ones(len(df)))
        effective = np.maximum(size / effect, np.minimum(size, 1))
    else:
        effective = size
    return _binomial(table, share, effective, size, population)


def implied_size(table: Table, spread: Array, variance: Array, options: Options) -> Array:
    """The simple random sample that has this ``variance``, if one unit's is ``spread``."""
    if options["population"] is not None or table.source is None:
        raise InputError(
            f"statistic={options['statistic']!r} needs size= here: each area's sample size."
        )
    informed = table.noisy & (spread > 0) & (variance > 0)
    table.columns.refuse(
        table.noisy & ~informed,
        "The standard error does not tell the sample size",
        "Give size=, each area's sample size.",
    )
    return np.divide(spread, variance, out=np.zeros(len(spread)), where=informed)


def binomial(table: Table, options: Options) -> Setup:
    size, population = table.sizes(options)
    if size is None:
        raise InputError("likelihood='binomial' needs size=, each area's number of trials.")
    return _binomial(table, _shares(table), size, size, population)


def poisson(table: Table, options: Options) -> Setup:
    columns, events = table.columns, np.where(table.sampled, table.direct, 0)
    columns.refuse(events < 0, "The count is negative", "Correct it, or blank it if it is a code.")
    _require_events(events.any(), "zero")
    given = options["exposure"]
    exposure = None if given is None else columns.positive(given, "exposure")
    offset = np.zeros(len(events)) if exposure is None else np.log(exposure)
    likelihood = Poisson(events, table.sampled.astype(float), np.zeros(len(events)))
    y, se = likelihood.guide(table.design.matrix, offset, table.effect_scale)
    others: dict[str, Any] = {"offset": offset}
    if table.exact.any():
        others |= {"seen": events * table.exact, "unseen": 1.0 - table.exact}
    areas = table.areas(y, se, Log(), np.sqrt(np.maximum(events, 1)), **others)
    return Setup(areas, (likelihood,), {"exposure": exposure})


def _shares(table: Table) -> Array:
    share = np.where(table.sampled, table.direct, 0)
    table.columns.refuse(
        (share < 0) | (share > 1 + 1e-12),
        "The direct estimate is not a proportion from 0 to 1",
        "Divide percentages and their standard errors by 100, and counts by their sample sizes.",
    )
    _require_events(share.any(), "0")
    _require_events((share < 1)[table.sampled].any(), "1")
    return np.minimum(share, 1)


def _require_events(found: Any, value: str) -> None:
    if not found:
        raise InputError(
            f"Every direct estimate is {value}, so the table cannot tell one area from another. "
            "Pool it with other years or groups."
        )


def _binomial(
    table: Table, share: Array, effective: Array, size: Array | None, population: Array | None
) -> Setup:
    # An exact area informs the regression at least as well as any other.
    effective = np.where(table.exact, np.maximum(effective, max(effective.max(), 1)), effective)
    likelihood = Binomial(effective * share, effective, np.zeros(len(share)))
    y, se = likelihood.guide(table.design.matrix, np.zeros(len(share)), table.effect_scale)
    counted, left = table.exact * 1.0, None
    if size is not None and population is not None:
        counted = np.where(table.exact | (size > population * (1 - 1e-9)), 1, size / population)
        # If clusters make the sampled units count for fewer, they do so for the unseen ones too.
        noisy = table.noisy
        design_effect = size[noisy].sum() / effective[noisy].sum() if noisy.any() else 1
        left = population * (1 - counted) / (design_effect if design_effect > _COMPLEX else 1)
    # A zero has no standard error of its own, so it takes that of half an event.
    typical = np.clip(share, *(0.5 + np.array([[-0.5], [0.5]]) * effective / (effective + 1)))
    survey_se = np.sqrt(typical * (1 - typical) * (1 - counted) / np.maximum(effective, 1e-300))
    areas = table.areas(
        y, se, Logit(), survey_se, seen=counted * share, unseen=1 - counted, units_left=left
    )
    return Setup(areas, (likelihood,), {"size": size, "population": population})
