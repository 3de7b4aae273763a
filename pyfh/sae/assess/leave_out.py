"""log p(yᵢ | y₋ᵢ): how well the other areas predict each sampled area's direct estimate."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pyfh._kernels import log_prior_density
from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.assess.predictive import Predictor
from pyfh.sae.assess.refitting import by_refitting
from pyfh.sae.engines.grid import cover
from pyfh.sae.engines.marginal import search_range
from pyfh.sae.spec import Spec

# A standardised log variance that still matters out here has no proper posterior.
_LIMITS = -96.0, 48.0


def log_predictive_densities(spec: Spec) -> pd.Series:
    areas, scaled = spec.areas, spec.scaled
    predict = Predictor(spec)
    labels = areas.labels[areas.sampled]
    if predict.unpredictable.any():
        raise InputError(
            f"The other areas cannot predict {listing(labels[predict.unpredictable])}, which alone "
            "determines a coefficient. Merge its category with another, or give a beta_prior."
        )
    if spec.structures:
        from pyfh.sae.assess import structured

        densities = structured.log_predictive_densities(spec)
    elif spec.constrained or list(spec.parts) != spec.effects[:1]:
        return pd.Series(by_refitting(spec), labels, name="elpd")
    else:
        densities = _by_quadrature(spec, predict)
    return pd.Series(densities - np.log(scaled.unit[areas.sampled]), labels, name="elpd")


def _by_quadrature(spec: Spec, predict: Predictor) -> Array:
    """The evidence with all the areas, over that without each one.

    Leaving out an outlier can move the variances' posterior far from where all the areas put it,
    so the grids cover every one of those posteriors.
    """
    scaled = spec.scaled
    priors = [spec.prior.standardised(scaled.scale)]
    priors += [effect.prior.standardised(scaled.effect_unit) for effect in spec.effects]
    low, high = -10.0, search_range(scaled)[1]

    def integrals(*outer: float) -> Array:
        """Log evidences, given the last log variances and integrated over the others."""
        if len(outer) == len(priors):
            prediction = predict(*np.exp(outer))
            return prediction.log_likelihood - np.append(0, prediction.log_density)

        def evaluate(nodes: Array) -> Array:
            values = np.column_stack([integrals(node, *outer) for node in nodes])
            return values + log_prior_density(priors[-1 - len(outer)], nodes)

        grid = cover(evaluate, low, high, widest=1, bend=0.7, negligible=14, limits=_LIMITS)
        if not grid.covers(depth=10):
            raise InputError(
                "With an area left out, too few remain to give the variances a proper posterior. "
                "Use fewer covariates, or a proper prior such as pyfh.Shrinkage()."
            )
        return logsumexp(grid.values, axis=1) + np.log(grid.step)

    evidences = integrals()
    return evidences[0] - evidences[1:]
