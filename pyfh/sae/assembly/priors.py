"""The priors that a model gets by default, and the tapers that keep flat ones proper."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.assembly.slack import nearness
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect, Likelihood, Part, Structure
from pyfh.sae.core.priors import (
    USUAL_LOG_SD,
    HalfCauchy,
    Rayleigh,
    Shrinkage,
    Shrunken,
    VariancePrior,
)
from pyfh.sae.core.scaled import (
    Scaled,
    least_squares,
    median,
    standardise,
    with_unit_information_prior,
)
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.region.constraints import Constraints, Region
from pyfh.sae.registry import Options

# A flat prior falls away at this many residual sds of the direct estimates.
_FAR = 10.0
# With fewer degrees of freedom, a flat prior leaves δ improper, or without a mean.
_FEWEST = 3
# With this many areas, a prior that is flat in δ² leaves it a mean and an sd.
_ENOUGH = 10
# The mode of δ's prior under close bounds, in mean slacks. A slack that is exponential has 1.
_MODE = 1.2
# On the log and logit scales, no covariate's effect over one of its sds is much above this.
_LARGEST_EFFECT = 5.0


class Priors(NamedTuple):
    """``given`` is the prior on δ² as the user could write it, unless close bounds set it."""

    scaled: Scaled
    delta2: VariancePrior
    given: Any
    parts: tuple[Part, ...]
    softness: Array | float = 1.0


def choose_priors(
    areas: Areas,
    parts: tuple[Part, ...],
    region: Region,
    constraints: Constraints,
    options: Options,
    responses: Groups,
    default: Any = None,
) -> Priors:
    """``default`` is the prior on δ² that the sampling model suggests, if it has one."""
    given, beta_prior = options["prior"], options["beta_prior"]
    scaled = standardise(areas, region.restricted, beta_prior)
    if constraints.restrict == "prior":
        return _of_two_stages(areas, scaled, parts, given or default or Shrinkage())
    near, softness, slacks = nearness(areas, scaled, region, constraints, responses)
    slacks = slacks if options["close_bounds"] else {}
    # Here the likelihood can tend to a constant as β or δ grows, so every prior must be proper.
    counts = any(isinstance(part, Likelihood) for part in parts)
    proper = near or counts
    structures = [part for part in parts if isinstance(part, Structure)]
    few = any((part.freedom(scaled, areas.sampled) < _FEWEST).any() for part in structures)
    if scaled.wide and not (counts or few) and scaled.sampled.sum() >= _ENOUGH:
        # Many covariates can explain the areas by chance, so the data hardly rule out δ = 0. A
        # prior that is flat in δ would then make the intervals too short.
        default = default or "flat_variance"
    if counts and isinstance(beta_prior, Shrunken) and len(responses) == 1:
        # Few events say little of δ, and its long tail would raise every rare event's mean.
        default = default or Shrinkage((USUAL_LOG_SD / median(areas.effect_scale)) ** 2)
    if not (parts or proper):
        given = given or default or "flat_sd"
        return Priors(scaled, VariancePrior.of(given, areas.variances), given, parts, softness)

    fit, variance = least_squares(scaled, weighted=True)
    variance = max(variance, 1.0)
    sd = float(np.sqrt(variance) * scaled.scale)
    default = default or (HalfCauchy(sd) if proper or few else "flat_sd")

    def chosen(prior: Any, sd: float) -> VariancePrior:
        found = VariancePrior.of(given or prior, areas.variances)
        return found.tapered(_FAR * sd) if proper else found

    def with_effects(sd: float) -> tuple[Part, ...]:
        shared = sd * scaled.effect_unit / scaled.scale
        return tuple(
            replace(part, prior=part.prior.tapered(shared * (_FAR if part.given else 1)))
            if isinstance(part, Effect) and (proper or not part.allows_flat_prior(scaled))
            else part
            for part in parts
        )

    prior, free = chosen(default, sd), with_effects(sd)
    if proper and beta_prior is None:
        wide = _FAR**2 * variance
        if counts:
            wide = min(wide, (_LARGEST_EFFECT / scaled.effect_unit) ** 2)
        scaled = with_unit_information_prior(scaled, fit, wide)
    if not slacks:
        return Priors(scaled, prior, given or default, free, softness)

    from pyfh.sae.parts.bounds import CloseBounds

    if areas.within is not None:
        # The slack's prior must not sharpen the slopes that records give, so it sees none of them.
        basis = np.linalg.qr(scaled.determined).Q
        scaled = replace(scaled, X=basis @ (basis.T @ scaled.X))
    # The data may say nothing of δ, and a prior that is flat near zero would then make the
    # intervals too short.
    sds = {k: min(slack.mean * scaled.scale, sd) for k, slack in slacks.items()}
    priors = {
        k: chosen(given, x) if given else Rayleigh(scale=(_MODE * x) ** 2) for k, x in sds.items()
    }
    bounding = CloseBounds(free, prior, list(slacks.values()))
    if len(responses) > 1:
        own = [replace(x, priors=priors) if hasattr(x, "priors") else x for x in free]  # type: ignore[type-var]
        return Priors(scaled, prior, given, (*own, bounding), softness)
    parts = (*with_effects(sds[0]), bounding)
    return Priors(scaled, priors[0], given, parts, softness)


def _of_two_stages(areas: Areas, scaled: Scaled, parts: tuple[Part, ...], given: Any) -> Priors:
    """Under ``restrict="prior"`` the likelihood tends to a constant as β grows."""
    if scaled.flat_beta:
        fit, variance = least_squares(scaled, weighted=False)
        if variance < 1e-20:
            raise InputError(
                "The direct estimates lie exactly on the regression, so restrict='prior' has no "
                "default prior for β. Give beta_prior=pyfh.Normal(mean, sd)."
            )
        scaled = with_unit_information_prior(scaled, fit, variance)
    return Priors(scaled, VariancePrior.of(given, areas.variances), given, parts)
