"""How a fit was made, in the words of its report."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyfh import __version__
from pyfh.errors import listing
from pyfh.sae.core.priors import Horseshoe
from pyfh.sae.fit.rounding import Unit
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec


def quantity(spec: Spec) -> str:
    """What is estimated, as the formula or the indicator names it; or nothing."""
    given = spec.arguments
    response = _words(given.get("derived") or (given["formula"] or "").rpartition("~")[0])
    return f"{given['indicator']} of {response}" if "indicator" in given else response


def _words(term: str) -> str:
    """A term of a formula, without the syntax that only a program needs."""
    term = re.sub(r"^(?:I|C|Q)\((.*)\)$", r"\1", term.strip())
    return re.sub(r"\bnp\.|`", "", term).replace("_", " ")


def description(spec: Spec, bayesian: bool, derived: bool) -> str:
    """The method, for a reader who is no statistician."""
    if derived:
        return (
            "These estimates are computed from those of other models, and carry their uncertainty."
        )
    # A covariate may have a coefficient for each level or response, named in brackets.
    terms = dict.fromkeys(_words(name.partition("[")[0]) for name in spec.areas.coefficients)
    names = [term for term in terms if term != "Intercept"]
    prediction = f"a prediction from {listing(names, 5)}" if names else "what the other areas show"
    records = spec.areas.within is not None
    own = "the area's own survey records" if records else "the area's own survey result"
    model = "unit-level" if records else "Fay-Herriot"
    levels = spec.areas.labels.names[1:]
    others = ["neighbouring areas"] if {"BYM2", "SAR"} & set(spec.features) else []
    if "response" in levels:
        others.append("the other responses")
    elif levels:
        others.append("other times")
    kind = "a Bayesian" if bayesian else "the EBLUP of a"
    borrows = f" It also draws on {listing(others)}." if others else ""
    return (
        f"Each estimate combines {own} with {prediction}, and leans on the survey more where the "
        f"survey is more precise.{borrows} The method is {kind} {model} model."
    )


def unit_words(round_to: Unit) -> str:
    if not isinstance(round_to, Mapping):
        return f"to {round_to:,g}"
    scale = sorted((float(size), unit) for size, unit in round_to.items())
    return ", ".join(f"to {unit:,g} from {size:,.12g}" for size, unit in scale)


def _column_with(spec: Spec, values: Any) -> str:
    """A model keeps its inputs' values, so their column is found by those."""
    data, read = spec.columns.data, spec.columns.read
    if data is not None and isinstance(values, np.ndarray) and (given := np.isfinite(values)).any():
        for header in sorted(data.select_dtypes("number").columns, key=lambda x: x not in read):
            column = np.asarray(spec.columns.values(data[header].to_numpy(float), ""))
            if (column == values)[given].all():
                return f"the column {header}"
    return "as given"


def inputs(spec: Spec, sets: list[Totals]) -> dict[str, str]:
    """Where the exposure, the bounds and the totals come from."""
    given = {"Exposure": spec.arguments["exposure"]}
    for name, bound in {
        "Floors": spec.constraints.lower,
        "Ceilings": spec.constraints.upper,
    }.items():
        given[name] = None if bound is None or np.isinf(bound).all() else bound
    lines = {name: _column_with(spec, x) for name, x in given.items() if x is not None}
    if sets:
        lines["Totals"] = listing(_column_with(spec, x.given_amounts[x.groups.codes]) for x in sets)
    return lines


def settings(
    spec: Spec, method: str, info: dict[str, Any], sets: list[Totals], round_to: Unit | None
) -> dict[str, str]:
    areas, given, closing = spec.areas, spec.arguments, inputs(spec, sets)
    if sets:
        closing["Totals"] += ": " + listing(x.name(g) for x in sets for g in range(len(x.groups)))
    if round_to is not None:
        closing["Rounding"] = unit_words(round_to)
    closing["Version"] = f"pyfh {__version__}"
    if "derived" in given:
        return {"Fit": method} | closing
    beta_prior = (
        "flat" if spec.scaled.flat_beta else given["beta_prior"] or "proper, scaled by the data"
    )
    lines = {
        "Model": str(spec),
        "Fit": method,
        "Seed": str(info.get("seed", "none: this fit uses no random numbers")),
        "Prior on β": str(beta_prior),
    }
    if given["statistic"] and areas.within is None:
        lines["Statistic"] = f"a {given['statistic']}, with moderated sampling variances"
    for part in spec.parts:
        lines |= part.settings()
    if areas.within is not None:
        shrunk = isinstance(given["beta_prior"], Horseshoe)
        lines["Prior on β"] = f"{beta_prior}, and " * shrunk + "from the records within areas"
    if given["effect_scale"] is not None:
        scale = areas.effect_scale
        lines["Effect scale"] = f"from {scale.min():,.6g} to {scale.max():,.6g}"
    if given["smooth"] is not None:
        pooled = isinstance(given["smooth"], str)
        lines["Sampling variances"] = "pooled" if pooled else "smoothed by regression"
    if areas.exact.any():
        lines["Exact areas"] = str(areas.exact.sum())
    return lines | closing
