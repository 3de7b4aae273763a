"""Several responses: each has its own sampling model, and their cells make one table."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.assembly.table import MEASURES, Setup
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import AreaEffect, Part
from pyfh.sae.core.priors import Shrinkage
from pyfh.sae.core.scaled import standardise
from pyfh.sae.inputs.overlap import steps_covered
from pyfh.sae.inputs.panel import Stacked, areas_of, each_response
from pyfh.sae.registry import OPTIONS, Kind, Options

MOST_RESPONSES = 6
_WORDS_BY_RESPONSE = ("smooth", "zero_se", "total_from")


def require_unitless(prior: Any) -> None:
    if not (prior is None or isinstance(prior, str) or prior == Shrinkage()):
        raise InputError(
            f"prior={prior} has a scale, which cannot suit responses in different units. Use "
            "'flat_sd', 'flat_variance' or pyfh.Shrinkage()."
        )


def require_stackable(cells: Stacked, options: Options) -> None:
    names = list(cells.slot.labels)
    if len(names) > MOST_RESPONSES:
        raise InputError(f"Give at most {MOST_RESPONSES} responses.")
    if steps_covered(cells.wide) > 1 or isinstance(options.get("error_correlation"), list):
        raise InputError(
            "With several responses, sampling errors correlate between them, and not over time as "
            "those of overlapping periods do. Fit the responses one by one, or give "
            "error_correlation= as a mapping by pairs of responses, for periods that are apart."
        )


def options_of_each(names: list[str], options: Options) -> list[Options]:
    """A list of columns, or a mapping by response, gives each of these responses its own value."""
    if len(names) == 1:
        return [options]
    each: list[Any] = [dict(options) for _ in names]
    shares = options["statistic"] == "shares"
    for name, value in options.items():
        divisible = OPTIONS[name].kind is Kind.NUMBERS or name in _WORDS_BY_RESPONSE
        values = each_response(names, value, name) if divisible else None
        lacking = values is None or (shares and any(x is None for x in values))
        if lacking and name in MEASURES and value is not None:
            raise InputError(
                f"Give {name}= for each {'category' if shares else 'response'}, as a list of "
                f"columns in the order {listing(map(repr, names), 20)}, or as a mapping."
                + " To fit their sum, write I(a + b)."
                * (not shares)
            )
        for own, given in zip(each, values or [], strict=False):
            own[name] = given
    return each


def stack(cells: Stacked, setups: Sequence[Setup], units: Array | None = None) -> Setup:
    """One sampling model from each response's. ``units`` are their typical sds, if known."""
    from scipy.linalg import block_diag

    from pyfh.sae.parts.responses import Responses

    names, each = list(cells.slot.labels), [setup.areas for setup in setups]
    if len({areas.link.name for areas in each}) > 1:
        raise InputError("The responses must be of one kind: all proportions, or none.")
    if units is None:
        units = np.array([standardise(x, x.sampled, None).scale for x in each])
    by_cell = {
        field.name: _interleaved([getattr(areas, field.name) for areas in each])
        for field in fields(Areas)
        if field.name not in ("labels", "X", "coefficients", "link", "least", "within")
    }
    by_cell["effect_scale"] = by_cell["effect_scale"] * units[cells.slot.codes]
    within = [areas.within for areas in each if areas.within is not None]
    order = np.arange(len(cells.labels)).reshape(len(names), -1).T.ravel()
    areas = Areas(
        labels=cells.labels,
        X=block_diag(*(areas.X for areas in each))[order],
        coefficients=[f"{c}[{name}]" for name in names for c in each[0].coefficients],
        link=each[0].link,
        least=np.array([areas.least for areas in each])[cells.slot.codes],
        within=block_diag(*within) if within else None,
        **by_cell,
    )
    resolved = {
        key: _by_response(names, [setup.resolved.get(key) for setup in setups])
        for key in setups[0].resolved
    }
    parts = (
        Responses(names, units, AreaEffect(areas_of(cells.wide))),
        *_stacked_parts([setup.parts for setup in setups]),
    )
    return Setup(areas, parts, resolved)


def _by_response(names: list[str], values: list[Any]) -> Any:
    return None if all(x is None for x in values) else dict(zip(names, values, strict=True))


def _interleaved(arrays: list[Any]) -> Any:
    """Along the last axis. A response that lacks the array has zeros."""
    if not (given := [array for array in arrays if array is not None]):
        return None
    filled = [0 * given[0] if array is None else array for array in arrays]
    return np.stack(filled, axis=-1).reshape(*given[0].shape[:-1], -1)


def _stacked_parts(each: list[tuple[Part, ...]]) -> list[Part]:
    """A sampling model has at most one part, whose fields are all by area."""
    found: list[Any] = [parts[0] if parts else None for parts in each]
    if (first := next(filter(None, found), None)) is None:
        return []
    names = [field.name for field in fields(first)]
    return [
        replace(first, **{n: _interleaved([x and getattr(x, n) for x in found]) for n in names})
    ]
