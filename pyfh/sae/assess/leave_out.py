"""log p(yᵢ | y₋ᵢ): how well the other areas predict each sampled area's direct estimate."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pyfh._kernels import log_prior_density
from pyfh._schedule import Schedule
from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.assess.predictive import Predictor
from pyfh.sae.engines.grid import cover
from pyfh.sae.engines.marginal import search_range
from pyfh.sae.spec import Spec

# A standardised log variance that still matters out here has no proper posterior.
_LIMITS = -96.0, 48.0


def log_predictive_densities(spec: Spec) -> pd.Series:
    areas, predict = spec.areas, Predictor(spec)
    labels = areas.labels[areas.sampled]
    if predict.unpredictable.any():
        raise InputError(
            f"The other areas cannot predict {listing(labels[predict.unpredictable])}, which alone "
            "determines a coefficient. Merge its category with another, or give a beta_prior."
        )
    if spec.restricts_prior:
        densities = _from_two_stages(spec)
    elif not spec.features:
        return pd.Series(_by_quadrature(spec, predict), labels, name="elpd")
    elif spec.gaussian:
        from pyfh.sae.assess import residuals

        densities = residuals.log_predictive_densities(spec)
    elif spec.error_precision is not None:
        raise InputError(
            "Correlated sampling errors are scored only in a Gaussian model, with no bounds. "
            "Judge it by fit.check()."
        )
    else:
        from pyfh.sae.engines.latent.tilted import TiltedQuadrature

        densities = TiltedQuadrature(spec).log_predictive_densities()
    return pd.Series(densities[areas.sampled], labels, name="elpd")


def _by_quadrature(spec: Spec, predict: Predictor) -> Array:
    """The evidence with all the areas, over that without each one.

    Leaving out an outlier can move δ²'s posterior far from where all the areas put it, so the grid
    covers every one of those posteriors.
    """
    scaled = spec.scaled

    def evaluate(nodes: Array) -> Array:
        found = map(predict, np.exp(nodes))
        values = np.column_stack([x.log_likelihood - np.append(0, x.log_density) for x in found])
        return values + log_prior_density(spec.prior.standardised(scaled.scale), nodes)

    high = search_range(scaled)[1]
    grid = cover(evaluate, -10, high, widest=1, bend=0.7, negligible=14, limits=_LIMITS)
    if not grid.covers(depth=10):
        raise InputError(
            "With an area left out, too few remain to give the variances a proper posterior. "
            "Use fewer covariates, or a proper prior such as pyfh.Shrinkage()."
        )
    evidences = logsumexp(grid.values, axis=1)
    return evidences[0] - evidences[1:] - np.log(scaled.unit[spec.areas.sampled])


def _from_two_stages(spec: Spec) -> Array:
    """The harmonic mean, over one fit's draws, of each estimate's density given the other areas.

    Given those and the parameters, an area is a normal within the room that they leave it.
    """
    from pyfh.sae.engines.latent.tilted import log_mass
    from pyfh.sae.engines.two_stage import sample_two_stages

    areas, totals = spec.areas, spec.region.sets[0]
    arrays = sample_two_stages(
        spec, Schedule.checked(2000, 2, 0, None, None, 1, False), None
    ).arrays
    theta, beta, delta2 = (np.concatenate(arrays[name]) for name in ("theta", "beta", "delta2"))
    mean = areas.offset + areas.gain * (beta @ areas.X.T)
    spread = delta2[:, None] * (areas.gain * areas.effect_scale) ** 2
    room = (totals.amounts - theta @ totals.weights)[:, None] / np.maximum(totals.weights, 1e-100)
    ends, total = np.array([0 * theta + spec.region.lower, theta + room]), spread + areas.se**2
    after = (ends - mean - spread / total * (areas.y - mean)) / np.sqrt(spread / total) / areas.se
    densities = log_mass(*after) - log_mass(*(ends - mean) / np.sqrt(spread))
    densities -= (np.log(2 * np.pi * total) + (areas.y - mean) ** 2 / total) / 2
    return np.log(len(theta)) - logsumexp(-densities, axis=0)
