"""Keep close bounds on some areas from dragging down the prediction of an area that has none."""

from dataclasses import replace

import numpy as np

from pyfh.sae.assess.conflict import conflicts, unconstrained_draws
from pyfh.sae.spec import Anchors, Spec

# The median of a half-normal. Where areas lie nearer their bounds than this many δ, only a
# regression beyond the bounds can explain it.
_CLOSE = 0.674
# A bound this many sds from an area's prediction says next to nothing of it.
_FAR = 2.0
_FEWEST = 10
# An anchor's Monte Carlo error stays in the estimate, however long the fit's own chains.
_DRAWS = 10_000


def anchored(spec: Spec) -> Spec:
    """Give each unsampled area that is far from its bounds the prediction made without any."""
    sampled, scaled, given = spec.areas.sampled, spec.scaled, spec.constraints
    bounded = given.restrict == "bounds" and (given.lower is not None or given.upper is not None)
    if not (bounded and spec.constrained and _FEWEST <= sampled.sum() < len(sampled)):
        return spec
    found, (lower, upper) = conflicts(spec), spec.prior_bounds[:, : len(sampled)]
    mean, sd = scaled.standardise(found.mean), found.sd / scaled.unit
    slack = np.minimum(mean - lower, upper - mean)
    # With several responses there is no one δ, and each is of about the standard size.
    delta = np.sqrt(found.fitted().get("delta2", scaled.scale**2)) / scaled.scale
    far = np.flatnonzero(~sampled & ~spec.region.fixed & (slack > _FAR * sd))
    if not (far.size and np.median(slack[sampled]) < _CLOSE * delta):
        return spec
    theta = scaled.standardise(unconstrained_draws(spec, _DRAWS)[0])[:, far]
    return replace(spec, anchors=Anchors(far, theta.mean(axis=0), theta.var(axis=0)))
