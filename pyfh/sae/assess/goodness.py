"""The likelihood of the plain model at a fit's parameters, and what follows from them."""

import numpy as np

from pyfh.sae.assess.checks import Evidence


def goodness(fit: Evidence) -> dict[str, float]:
    """Nothing for a model with parts or constraints, whose likelihood is not this one."""
    spec, areas = fit.spec, fit.spec.areas
    if spec.features or areas.within is not None or "delta2" not in fit.fitted:
        return {}
    used = areas.sampled
    regression = (areas.X @ fit.fitted[areas.coefficients].to_numpy())[used]
    effects = fit.fitted["delta2"] * areas.effect_scale[used] ** 2
    gain = areas.gain[used]
    variance = areas.se[used] ** 2 + gain**2 * effects
    if not (variance > 0).all():
        return {}
    error = areas.y[used] - areas.offset[used] - gain * regression
    log_likelihood = -0.5 * np.sum(np.log(2 * np.pi * variance) + error**2 / variance)
    count, between = len(areas.coefficients) + 1, regression.var() + effects.mean()
    return {
        "explained": regression.var() / between if between > 0 else np.nan,
        "direct_weight": float(np.median(gain**2 * effects / variance)),
        "log_likelihood": log_likelihood,
        "aic": 2 * count - 2 * log_likelihood,
        "bic": np.log(used.sum()) * count - 2 * log_likelihood,
    }
