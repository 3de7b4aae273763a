"""The priors that a model gets by default, and the tapers that keep flat ones proper."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyfh.errors import InputError
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect, Likelihood, Part, Structure
from pyfh.sae.core.priors import HalfCauchy, Normal, Shrinkage, VariancePrior
from pyfh.sae.core.scaled import Scaled, least_squares, standardise, with_unit_information_prior
from pyfh.sae.region.constraints import Constraints, Region
from pyfh.sae.registry import Options
from pyfh.sae.spec import normalises

# A flat prior falls away at this many residual sds of the direct estimates.
_FAR = 10.0
# With fewer degrees of freedom, a flat prior leaves δ improper, or without a mean.
_FEWEST = 3


class Priors(NamedTuple):
    """``given`` is the prior on δ² as the user could have written it."""

    scaled: Scaled
    delta2: VariancePrior
    given: Any
    parts: tuple[Part, ...]


def choose_priors(
    areas: Areas,
    parts: tuple[Part, ...],
    region: Region,
    constraints: Constraints,
    options: Options,
) -> Priors:
    given, beta_prior = options["prior"], options["beta_prior"]
    if beta_prior is not None and not isinstance(beta_prior, Normal):
        raise InputError(
            f"beta_prior must be a pyfh.Normal, not {beta_prior!r}. Left out, it is flat, "
            "except where that would make the posterior improper."
        )
    groups = next((part.groups for part in parts if isinstance(part, Effect)), None)
    scaled = standardise(areas, region.restricted, beta_prior, groups)
    normalised = normalises(constraints, areas)
    counts = any(isinstance(part, Likelihood) for part in parts)
    if not (normalised or counts or constraints.restrict == "prior"):
        if given is None:
            given = "flat_sd"
            structures = [part for part in parts if isinstance(part, Structure)]
            if any((part.freedom(scaled, areas.sampled) < _FEWEST).any() for part in structures):
                variance = max(least_squares(scaled, weighted=True)[1], 1.0)
                given = HalfCauchy(float(np.sqrt(variance) * scaled.scale))
        return Priors(scaled, VariancePrior.of(given, areas.variances), given, parts)

    # Here the likelihood can tend to a constant as β or δ grows, so every prior must be proper.
    fit, variance = least_squares(scaled, weighted=constraints.restrict != "prior")
    if constraints.restrict == "prior":
        if beta_prior is None and variance < 1e-20:
            raise InputError(
                "The direct estimates lie exactly on the regression, so restrict='prior' has no "
                "default prior for β. Give beta_prior=pyfh.Normal(mean, sd)."
            )
        default: Any = Shrinkage()
    else:
        variance = max(variance, 1.0)
        sd = float(np.sqrt(variance) * scaled.scale)
        # Above a close floor the slack is proportional to δ², so a prior that is flat on δ near
        # zero would pile the areas onto their floors.
        bounded = constraints.lower is not None or constraints.upper is not None
        default = Shrinkage(sd**2) if normalised and bounded else HalfCauchy(sd)
    given = default if given is None else given
    prior = VariancePrior.of(given, areas.variances)
    if constraints.restrict != "prior":
        prior = prior.tapered(_FAR * sd)
        shared = sd * scaled.effect_unit / scaled.scale
        parts = tuple(
            replace(part, prior=part.prior.tapered(shared * (_FAR if part.given else 1)))
            if isinstance(part, Effect)
            else part
            for part in parts
        )
    if beta_prior is None:
        wide = 1 if normalised or constraints.restrict == "prior" else _FAR**2
        scaled = with_unit_information_prior(scaled, fit, wide * variance)
    return Priors(scaled, prior, given, parts)
