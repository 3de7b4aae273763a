"""Reduced records → Spec, so that constraints, parts, checks and results are those of any model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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
from pyfh.sae.parts.links import Logit
from pyfh.sae.records.reduced import Reduced
from pyfh.sae.region.constraints import Constraints
from pyfh.sae.registry import Options, with_defaults
from pyfh.sae.spec import Spec


def assemble(
    columns: Columns,
    reduced: Reduced,
    constraints: Constraints | None,
    options: Options,
    stored: dict[str, Any],
) -> Spec:
    """``stored`` is what else a saved fit keeps among its arguments."""
    r, setup = reduced, _setup(columns, reduced)
    chosen: dict[str, Any] = {"beta_prior": _prior(r)}
    structured = options.get("effects") or options.get("time") is not None
    if r.outliers_show and options.get("residual") is None and not structured:
        from pyfh.sae.parts.student import StudentT

        chosen["residual"] = StudentT()
    setup.resolved.update(stored)
    options = with_defaults({**options, **chosen})
    return complete(columns, setup, constraints, options, Shrinkage(r.scale**2))


def assemble_responses(
    cells: Stacked,
    each: Sequence[Reduced],
    constraints: Constraints | None,
    options: Options,
    stored: dict[str, Any],
) -> Spec:
    setup = stack(cells, [_setup(cells.wide, r) for r in each], np.array([r.scale for r in each]))
    setup.resolved.update(stored)
    options = with_defaults({**options, "beta_prior": Shrunken.joined(list(map(_prior, each)))})
    return complete(cells, setup, constraints, options, Shrinkage(1.0))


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
        from pyfh.sae.parts.counts import Binomial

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
