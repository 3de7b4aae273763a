"""A bare call is right or refused: find the tables on which the textbook model is biased.

Where standard errors rise with their own estimates, that model trusts the low estimates most.
"""

import re
from contextlib import suppress
from dataclasses import replace
from math import sqrt, tanh
from typing import Any, NamedTuple

import numpy as np

from pyfh.errors import InputError, warn
from pyfh.posterior import Array
from pyfh.sae.assembly import totals
from pyfh.sae.assembly.spec import Call, assemble
from pyfh.sae.assembly.table import MEASURES
from pyfh.sae.core.horseshoe import constants, outline
from pyfh.sae.core.part import Bounding
from pyfh.sae.core.priors import Horseshoe, Normal
from pyfh.sae.inputs.candidates import centred_ranks
from pyfh.sae.inputs.columns import Columns, is_computed
from pyfh.sae.inputs.formulas import response_name, split
from pyfh.sae.inputs.spelling import variables
from pyfh.sae.inputs.survey import ATTRIBUTE
from pyfh.sae.registry import Options
from pyfh.sae.spec import Spec

# Both signs must show: errors that merely follow the true values give a correlation alone, and
# chance gives a shift. Their product passes its limit at, say, 0.8 and half an sd, which takes the
# coverage of a 95% interval to 92%. Chance passes Fisher's z in one table of two thousand.
_CORRELATION, _FISHER_Z, _PRODUCT = 0.4, 3.5, 0.4
_CLOSE = 0.7
# Skewed means show in the sizes of a few large errors, which ranks hide. So in a table of positive
# estimates the logarithms may give the first sign. Chance passes both in one small table of 200.
_LOG_FISHER_Z, _LOG_PRODUCT = 3.0, 0.3
# No estimate of a share has an error above 1. Errors in percent multiply a design effect by 10,000,
# and so leave most areas far less than one unit's information.
_MOST_DESIGN_EFFECT, _LEAST_EFFECTIVE_SIZE = 500, 0.5
# Dropping this share of the estimates because they are zero raises the level by as much.
_DROPPED = 0.05
# With this share more of the estimates at 0 than at 1, arcsines put the level about 5% too low.
_AT_AN_END = 0.1
_MOST_AREAS = 5000
# The options that span all the responses, and play no part in vetting one of them.
_JOINT = ("error_correlation", "error_covariance", "nested_in", "tau_prior")

_REMEDY = (
    "Say what is estimated: add statistic='total' (with exposure=), or statistic='proportion' or "
    "'mean' (with size=). likelihood='normal' fits the model as written."
)


class Vetted(NamedTuple):
    """The Spec to fit differs from the ``written`` one if it was ``repaired``.

    ``written`` is an error if only the repair made the call possible.
    """

    written: Spec | InputError
    spec: Spec
    repaired: str | None = None
    refusal: str | None = None


def vet(call: Call) -> Vetted:
    if len(call.directs) > 1:
        return _vet_responses(call)
    known = _as_estimated(call.options, call.columns)
    try:
        vetted = _judge(call)
    except InputError as error:
        if not known:
            raise
        written: Spec | InputError = error
    else:
        if not (known and vetted.refusal):
            return vetted
        written = vetted.written
    note = (
        "The table's standard errors are too noisy to take as known. It comes from "
        f"direct_estimates, so it was fitted with statistic={known['statistic']!r} and its sizes."
    )
    return Vetted(written, assemble(call.given(**known)), note)


def _vet_responses(call: Call) -> Vetted:
    """Each is judged as if it were alone, and none is repaired."""
    spec, refusal = assemble(call), None
    prior = prior if isinstance(prior := spec.arguments["beta_prior"], Horseshoe) else "flat"
    for name, alone in zip(call.directs, call.by_response(), strict=True):
        found = vet(alone.given(**dict.fromkeys(_JOINT), beta_prior=prior))
        if found.refusal or found.repaired:
            advice = f"The model as written would be biased. {_REMEDY}"
            refusal = f"For {name}: {found.refusal or advice}"
    return Vetted(spec, spec, refusal=refusal)


def _as_estimated(options: Options, columns: Columns) -> dict[str, Any]:
    """What `direct_estimates` noted on its table, if the call says nothing to the contrary."""
    noted = None if columns.data is None else columns.data.attrs.get(ATTRIBUTE)
    if not noted:
        return {}
    settled = ("statistic", "likelihood", "smooth", "transform", "df", "zero_se", "size")
    named = [name for key, name in noted.items() if key != "statistic"]
    own = isinstance(options["se"], str) and options["se"] == "se" and "direct" in columns.read
    usable = own and set(named) <= set(columns.headers)
    return noted if usable and all(options[name] is None for name in settled) else {}


def _judge(call: Call) -> Vetted:
    spec, options, design = assemble(call), call.options, call.design
    given, areas = spec.arguments, spec.areas
    _require_one_scale(spec, options)
    if refusal := _errors_in_percent(spec):
        # A saved fit has arrays, and must always open.
        if any(isinstance(options[kind], str) for kind in MEASURES):
            raise InputError(refusal)
        return Vetted(spec, spec, refusal=refusal)
    if given["statistic"] or given["likelihood"]:
        return Vetted(spec, spec, refusal=totals.doubt(given))
    dropped = (areas.direct == 0) & ~areas.sampled
    if np.count_nonzero(dropped) > _DROPPED * np.count_nonzero(dropped | areas.sampled):
        return Vetted(
            spec,
            spec,
            refusal=f"zero_se='unsampled' drops the zeros of {spec.columns.named(dropped)}, which "
            f"would make every estimate too high. {_REMEDY}",
        )
    if areas.link.stabilises:
        return _judge_arcsine(call, spec)
    if given["smooth"] is not None or not (fault := _fault(spec)):
        return Vetted(spec, spec)
    if not _is_ratio_model(spec):
        return Vetted(spec, spec, refusal=f"{fault} {_REMEDY}")
    as_total = {"statistic": "total", "exposure": given["effect_scale"], "effect_scale": None}
    ratios = replace(design, matrix=design.matrix / given["effect_scale"][:, None])
    repaired = assemble(replace(call, design=ratios).given(**as_total))
    remedy = "So they were fitted as totals (statistic='total'), with effect_scale as the exposure."
    return Vetted(spec, repaired, f"{fault} {remedy}")


def _judge_arcsine(call: Call, spec: Spec) -> Vetted:
    """Its errors follow from the sizes alone, but the arcsine of a small count is biased."""
    direct = spec.areas.direct[spec.areas.se > 0]
    zeros, ones = np.count_nonzero(direct == 0), np.count_nonzero(direct == 1)
    # Under close bounds the curve's tangent is used, which has no bias.
    tangent = any(isinstance(part, Bounding) for part in spec.parts)
    if tangent or abs(zeros - ones) <= _AT_AN_END * len(direct):
        return Vetted(spec, spec)
    count, end, side = (zeros, 0, "low") if zeros > ones else (ones, 1, "high")
    fault = f"{count:,} of {len(direct):,} estimates are {end}, so their arcsines are too {side}."
    # The user's priors are on the arcsine's scale, and some options take no counts.
    options = call.options
    if not (options["prior"] or options["tau_prior"] or isinstance(options["beta_prior"], Normal)):
        with suppress(InputError):
            counts = assemble(call.given(transform=None, statistic="proportion"))
            return Vetted(spec, counts, f"{fault} They were fitted with statistic='proportion'.")
    remedy = "Use statistic='proportion' instead. likelihood='normal' fits the model as written."
    return Vetted(spec, spec, refusal=f"{fault} {remedy}")


def _require_one_scale(spec: Spec, options: Options) -> None:
    """A formula that computes a rate leaves the standard errors as those of the count."""
    formula = spec.arguments["formula"]
    kind = next((k for k in ("se", "variance", "moe") if isinstance(options[k], str)), None)
    if not (kind and formula and re.search("[*/].*~", formula)):
        return
    side, areas = split(formula)[0], spec.areas
    if response_name(formula) or is_computed(options[kind], spec.columns.headers):
        return
    remedy = "Compute the error likewise, as in se='count_se / population'."
    if np.median(areas.direct_se[areas.sampled]) > 3 * np.ptp(areas.direct[areas.sampled]) > 0:
        raise InputError(f"{options[kind]!r} is far too large to be the error of {side}. {remedy}")
    if len(variables(side)) == 1:
        warn(f"{options[kind]!r} is taken to be the error of {side}. If it is not: {remedy}")


def _errors_in_percent(spec: Spec) -> str | None:
    """Whether a table of proportions has standard errors that no proportion can have."""
    areas, size = spec.areas, spec.arguments["size"]
    if areas.link.name not in ("logit", "arcsine"):
        return None
    share, se = areas.direct, areas.direct_se
    known = (se > 0) & (share > 0) & (share < 1)
    if not known.any():
        return None
    effective = (share * (1 - share))[known] / se[known] ** 2
    wrong = np.median(effective) < _LEAST_EFFECTIVE_SIZE or se[known].max() > 1
    if not wrong and (size is None or np.median(size[known] / effective) < _MOST_DESIGN_EFFECT):
        return None
    worst = np.flatnonzero(known)[effective.argmin()]
    return (
        f"The standard errors are too large for proportions: {spec.columns.name(worst)} has "
        f"{se[worst]:.4g} for {share[worst]:.4g}. If they are in percent, divide them by 100."
    )


def _fault(spec: Spec) -> str | None:
    areas, scaled = spec.areas, spec.scaled
    noisy = (areas.se > 0).nonzero()[0]
    noisy = noisy[:: 1 + len(noisy) // _MOST_AREAS]
    X, whitened = areas.X, scaled.X
    if scaled.wide:
        # Many covariates would explain anything, so their joint prediction stands for them.
        X = X @ outline(X, constants(X), scaled.origin)
        whitened = np.linalg.qr(X / areas.effect_scale[:, None])[0]
    spare = len(noisy) - X.shape[1] - 1
    if spare < 4:
        return None
    table = (np.concatenate([[areas.y, areas.se], X.T]) / areas.effect_scale).T[noisy]
    correlation = _partial_correlation(np.column_stack([*map(centred_ranks, table.T)]))
    if not abs(correlation) > _CORRELATION:
        return None
    by_ranks = abs(correlation) > tanh(_FISHER_Z / sqrt(spare - 1))
    harm = -correlation * _shift(whitened[noisy], scaled.y[noisy], scaled.variance[noisy])
    # An estimate that rests on one or two units is hardly more than its own standard error.
    wild = areas.link.linear and correlation > _CLOSE and np.median(table[:, 0] / table[:, 1]) < 2
    wild = wild and (table[:, 0] >= 0).all()
    if not (by_ranks and (harm > _PRODUCT or wild)):
        if not (harm > _LOG_PRODUCT and correlation > 0 and (table[:, 0] > 0).all()):
            return None
        on_logs = _partial_correlation(np.column_stack([np.log(table[:, :2]), table[:, 2:]]))
        if not on_logs > max(_CLOSE, tanh(_LOG_FISHER_Z / sqrt(spare - 1))):
            return None
    moves, side = ("rise", "low") if correlation > 0 else ("fall", "high")
    return (
        f"The standard errors {moves} with their own estimates (rank correlation "
        f"{correlation:.2f}), so the model as written would trust the {side} ones most and come "
        f"out too {side}."
    )


def _partial_correlation(table: Array) -> float:
    """Of the first two columns, given the others and a constant."""
    pair, others = table[:, :2], table[:, 2:]
    others = (others - others.mean(axis=0)) / (np.abs(others).max(axis=0) + 1e-300)
    pair = pair - pair.mean(axis=0)
    left = pair - others @ np.linalg.lstsq(others, pair, rcond=1e-10)[0]
    (first, both), (_, second) = (left.T @ left).tolist()
    return both / sqrt(first * second + 1e-6)


def _shift(X: Array, y: Array, variance: Array) -> float:
    """The mean of (estimate - y)/sd in a rough textbook fit."""
    delta2, ridge = 0.5, 1e-12 * np.eye(X.shape[1])
    for _ in range(8):
        weight = 1 / (variance + delta2)
        covariance = np.linalg.inv(X.T * weight @ X + ridge)
        residual = y - X @ (covariance @ (X.T @ (weight * y)))
        information = float(weight @ weight)
        step = float(np.square(weight * residual).sum() - weight.sum()) / information
        # A posterior stays about one standard error clear of δ² = 0.
        delta2, before = max(delta2 + step, delta2 / 10, information**-0.5), delta2
        if abs(delta2 - before) < 0.2 * before:
            break
    shrinkage = variance * weight
    sd = np.sqrt(
        shrinkage * (1 / weight - variance + shrinkage * np.sum(X @ covariance * X, axis=1))
    )
    return float(np.mean(-shrinkage * residual / sd))


def _is_ratio_model(spec: Spec) -> bool:
    """Whether the call says that each estimate is a total, in proportion to its effect_scale."""
    areas, scale = spec.areas, spec.arguments["effect_scale"]
    if scale is None:
        return False
    ratios = areas.X / scale[:, None]
    proportional = (np.ptp(ratios, axis=0) <= 1e-9 * np.abs(ratios[0])).any()
    plain = (
        areas.link.linear and not any(x.keyword for x in spec.parts) and not spec.restricts_prior
    )
    return bool(plain and proportional and np.ptp(scale) > 0)
