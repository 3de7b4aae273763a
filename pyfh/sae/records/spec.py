"""Records → Spec, so that constraints, parts, checks and results are those of any model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.assembly import extrapolation
from pyfh.sae.assembly.responses import stack
from pyfh.sae.assembly.spec import complete
from pyfh.sae.assembly.table import Setup
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.horseshoe import FEW, constants, outline
from pyfh.sae.core.link import Link
from pyfh.sae.core.part import Part
from pyfh.sae.core.priors import Normal, Shrinkage, Shrunken
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked
from pyfh.sae.parts.counts import Binomial
from pyfh.sae.parts.links import Logit
from pyfh.sae.parts.student import StudentT
from pyfh.sae.records import binary, continuous
from pyfh.sae.records.level import added_up
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.prediction.simulation import Prediction
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.records.responses import with_correlations
from pyfh.sae.records.sample import Sample
from pyfh.sae.region.constraints import listed
from pyfh.sae.registry import Options, with_defaults
from pyfh.sae.spec import Spec


def latent_specs(
    prediction: Prediction, areas: Columns, options: Options, stored: dict[str, Any]
) -> list[Spec]:
    """The areas' model for each layer. The first layers of several responses have one together."""
    names = [] if prediction.request.shares else prediction.request.responses
    first, others = prediction.layers[: len(names) or 1], prediction.layers[len(names) or 1 :]
    joint = with_correlations(options, [x.sample for x in first], names)
    alone = {**options, "error_correlation": None} if names else options
    return [
        assemble(areas, [x.reduced for x in first], names, None, joint, stored),
        *(assemble(areas, [x.reduced], [], None, alone, stored) for x in others),
    ]


def summed_spec(
    areas: Columns,
    samples: list[Sample],
    names: list[str],
    means: Array,
    sizes: Array,
    stored: dict[str, Any],
    constraints: Any,
    options: Options,
    tails: bool,
) -> Spec:
    """The model that needs only the areas' means of the covariates. It may get heavy ``tails``."""
    total = stored["statistic"] == "total"
    if stored["statistic"] == "proportion":
        each = [binary.reduce(x, means, sizes) for x in samples]
    else:
        each = [continuous.reduce(x, means, sizes, total) for x in samples]
        options = with_correlations(options, samples, names)
    if free := all(given.total is None for given in listed(constraints)):
        each = [added_up(*pair, means, sizes, total) for pair in zip(each, samples, strict=True)]
    if not names:
        # Heavy tails would put a total's whole surprise on one area, with no telling which.
        if tails and free and each[0].outliers_show:
            options = {**options, "residual": options.get("residual") or StudentT()}
        ones = np.ones(len(samples[0].y))
        plain = {"sums": Nested.of(samples[0], samples[0].y, ones, ones)._asdict(), "means": means}
        stored = stored | {"plain": plain | {"population": sizes, "total": total}}
    return assemble(areas, each, names, constraints, options, stored)


def assemble(
    areas: Columns,
    each: Sequence[Reduced],
    names: Sequence[str],
    constraints: Any,
    options: Options,
    stored: dict[str, Any],
) -> Spec:
    """Several responses have ``names``. ``stored`` is what else a saved fit keeps."""
    setups, scale = [_setup(areas, r) for r in each], each[0].scale
    setup = setups[0]
    if names:
        areas, scale = Stacked.of_responses(areas, list(names)), 1.0
        setup = stack(areas, setups, np.array([r.scale for r in each]))
    setup.resolved.update(stored)
    options = with_defaults({**options, "beta_prior": Shrunken.joined(list(map(_prior, each)))})
    return complete(areas, setup, constraints, options, Shrinkage(scale**2))


def _prior(r: Reduced) -> Shrunken:
    root = Normal(r.beta, cov=r.covariance).moments(r.names)[1]
    return Shrunken(r.beta if r.prior_mean is None else r.prior_mean, root, r.beta, False)


def _setup(columns: Columns, r: Reduced) -> Setup:
    if r.far is not None:
        extrapolation.note(columns, r.far, r.names)
    parts = tuple[Part, ...]()
    if r.counts is None:
        # On a linear scale the units that were seen are only an offset.
        open_ = r.unseen > 0
        gain, seen = np.where(open_, r.unseen, 1), np.where(open_, r.seen, 0)
        scale: dict[str, Any] = {
            "y": seen + gain * r.y,
            "se": gain * r.se,
            "link": Link(),
            "offset": seen + gain * r.offset,
            "gain": gain,
            "seen": np.where(open_, 0, r.seen),
            "unseen": open_ * 1.0,
        }
    else:
        parts = (likelihood := Binomial(*r.counts),)
        X = r.X
        if r.prior_mean is not None and len(r.names) > FEW + 1:
            X = X @ outline(X, constants(X), r.beta)
        y, se = likelihood.guide(X, r.offset, r.effect_scale)
        scale = {"y": y, "se": se, "link": Logit(), "offset": r.offset, "gain": np.ones(len(y))}
        scale |= {"seen": r.seen, "unseen": r.unseen}
    areas = Areas(
        labels=columns.labels,
        direct=np.where(r.unseen > 0, r.direct, r.seen),
        direct_se=r.direct_se if r.own_se is None else np.where(r.unseen > 0, r.own_se, 0),
        survey=r.direct,
        survey_se=r.direct_se,
        X=r.X,
        coefficients=r.names,
        effect_scale=r.effect_scale,
        least=r.least,
        noise=r.noise,
        units_left=r.units_left,
        within=_prior(r).root,
        **scale,
    )
    return Setup(areas, parts, {"reduced": r._asdict()})
