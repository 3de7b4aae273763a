"""``statistic="shares"``: a binomial model for each category, among the units that are left.

The rarest category comes first, so the order in the formula plays no part. Each step then keeps
most of the sample, and a small share is not the product of several uncertain factors.
"""

from dataclasses import replace

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.assembly.counts import implied_size, proportion
from pyfh.sae.assembly.moderation import sampled_share
from pyfh.sae.assembly.responses import options_of_each, stack
from pyfh.sae.assembly.spec import Call
from pyfh.sae.assembly.table import MEASURES, Table
from pyfh.sae.assembly.vetting import vet
from pyfh.sae.engines.shares import Shares
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.inputs.panel import Stacked
from pyfh.sae.registry import Options
from pyfh.sae.spec import Spec, open_region

# What rounding to whole percentages can take from a share, or add to it.
_ROUNDING = 0.005


def assemble_shares(call: Call) -> Shares:
    """Inside, arrays have a row for each category."""
    columns, options, names = call.columns, call.options, list(call.directs)
    if len(names) < 2:
        raise InputError(
            "statistic='shares' needs every category before the ~, as in 'employed + unemployed + "
            "inactive ~ x'. For one category, use statistic='proportion'."
        )
    if call.constraints:
        raise InputError(
            "Shares take their totals and bounds after the fit: leave constraints= out, and give "
            "them to benchmark(), which keeps each area's sum at one."
        )
    each = zip(call.directs.values(), options_of_each(names, options), strict=True)
    tables = [Table.read(columns, y, call.design, own) for y, own in each]
    se = np.array([table.se for table in tables])
    sampled = np.any([table.sampled for table in tables], axis=0)
    exact = np.all([table.exact for table in tables], axis=0)
    direct, sampled = _shares(columns, np.array([x.direct for x in tables]), sampled, options)
    level = Design(np.ones((len(sampled), 1)), ["Intercept"])
    whole = replace(tables[0], design=level, sampled=sampled, exact=exact)
    size, population = whole.sizes(options)
    share = np.where(sampled, direct, 0)
    spread, variance = (np.sort(x, axis=0).sum(axis=0) for x in (share * (1 - share), se**2))
    trials = implied_size(whole, spread, variance, options) if size is None else size
    trials = np.where(exact, np.maximum(trials, max(trials.max(), 1)), trials)

    pooled = (share * trials).sum(axis=1)
    order = sorted(range(len(names)), key=lambda k: (pooled[k], names[k]))
    if absent := [name for name, found in zip(names, pooled, strict=True) if not found]:
        raise InputError(
            f"No sampled unit is in {listing(absent)}. Leave that category out, or pool the table "
            "with other years or groups."
        )
    # The steps model the chances, which a finite population's correction does not concern.
    errors = se / np.sqrt(1 - sampled_share(trials, population))
    steps = {}
    for place, k in enumerate(order[:-1]):
        rest = share[order[place:]].sum(axis=0)
        with np.errstate(all="ignore"):
            # The error that a share of the rest has, with its category's design effect.
            error = errors[k] * np.sqrt((rest - share[k]) / (rest**3 * np.abs(1 - share[k])))
            ratio = share[k] / rest
        own = dict.fromkeys([*MEASURES, "zero_se", "population"]) | {"statistic": "proportion"}
        own |= {"size": trials * rest, "se": tables[k].source and np.nan_to_num(error, posinf=0)}
        steps[names[k]] = _step(replace(call, formula=None, directs={names[k]: ratio}).given(**own))

    first = next(iter(steps.values()))
    arguments = first.arguments | {
        "formula": call.formula,
        "statistic": "shares",
        "y": dict(zip(names, direct, strict=True)),
        "se": tables[0].source and dict(zip(names, se, strict=True)),
        "size": size,
        "population": population,
        "zero_se": options["zero_se"],
        "prior": options["prior"],
    }
    # Each category is seen as a proportion would be. The steps have the regressions.
    cells = Stacked.of_responses(columns, names)
    sizes = {"size": trials if size is None else size, "population": population}
    alone = zip(direct, se, strict=True)
    setups = [proportion(replace(whole, direct=p, se=own), sizes) for p, own in alone]
    areas = stack(cells, setups, np.ones(len(names))).areas
    areas = replace(
        areas,
        y=np.where(areas.sampled, areas.direct, np.nan),
        se=areas.survey_se,
        X=np.empty((len(areas), 0)),
        coefficients=[f"{x}[{name}]" for name in steps for x in call.design.names],
    )
    return Shares(
        cells, areas, (), open_region(areas), first.scaled, first.prior, arguments,
        steps=steps, last=names[order[-1]],
    )  # fmt: skip


def _shares(columns: Columns, given: Array, sampled: Mask, options: Options) -> tuple[Array, Mask]:
    """The direct shares, from shares or from the sample's counts; and the areas that have any."""
    blanks = np.isnan(given).sum(axis=0)
    columns.refuse(
        (blanks > 0) & (blanks < len(given)),
        "Some categories are blank and others not",
        "Write 0 for a category with no one in it, or blank them all to have the area predicted.",
    )
    columns.refuse(given.min(axis=0) < 0, "A share is negative", "Correct it.")
    # Sorted, so that not even the rounding depends on the order of the categories.
    sums = np.sort(given, axis=0).sum(axis=0)
    size = columns.numbers(np.nan if options["size"] is None else options["size"], "size")
    sampled = sampled & ~((sums == 0) & (size == 0))
    counts = np.allclose(sums[sampled], size[sampled], rtol=1e-6)
    if not counts or any(options[kind] is not None for kind in MEASURES):
        wrong = sampled & (np.abs(sums - 1) > _ROUNDING * len(given) + 1e-9)
        if wrong.any():
            columns.fail(
                wrong,
                "The shares do not add up to 1",
                f"In the first, they add up to {sums[wrong][0]:,.6g}. "
                "Name every category, with one for the rest. Divide percentages by 100, and "
                "estimated totals by their sum; and their standard errors likewise. A sample's "
                "counts must add up to size=, and take no standard errors.",
            )
    return given / np.where(np.abs(sums - 1) < 1e-12, 1, np.where(sums > 0, sums, np.nan)), sampled


def _step(call: Call) -> Spec:
    try:
        found = vet(call)
        if found.refusal:
            raise InputError(found.refusal)
    except InputError as error:
        message = str(error).replace("statistic='proportion'", "statistic='shares'")
        raise type(error)(f"For {listing(call.directs)}: {message}") from None
    return found.spec
