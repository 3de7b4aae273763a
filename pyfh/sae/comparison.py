"""Compare models by how well they predict each area's direct estimate from the other areas."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import fmin

from pyfh._kernels import log_prior_density
from pyfh.errors import InputError, listing
from pyfh.posterior import Array
from pyfh.sae.model import FayHerriot
from pyfh.sae.predictive import Predictor
from pyfh.sae.results import AreaResult

Candidate = FayHerriot | AreaResult

# The lattice stops where every integrand is this far below its sum so far, in logs.
_NEGLIGIBLE = 14.0
# The trapezoid rule then errs by about 1e-6, however wide the posterior of a log variance is.
_WIDEST_STEP = 0.7
# A standardised log variance that still matters here has no proper posterior.
_IMPROPER = 48.0


def compare(*models: Candidate | Mapping[Any, Candidate]) -> pd.DataFrame:
    """Rank models, or the models of fits, by their leave-one-area-out predictive density.

    Give them one after another, or as a mapping from names. ``elpd`` is Σ log p(yᵢ | y₋ᵢ), and
    higher is better. ``difference`` is from the best model; ``se`` and ``difference_se`` come from
    the spread of the areas' terms. A difference within two of its standard errors means little.
    """
    named: dict[Any, Any]
    if len(models) == 1 and isinstance(models[0], Mapping):
        named = dict(models[0])
    else:
        named = {f"model {i}": model for i, model in enumerate(models, 1)}
    if len(named) < 2:
        raise InputError("Give two or more models or fits, as in compare({'a': a, 'b': b}).")
    named = {name: _model(candidate) for name, candidate in named.items()}
    _require_same_data(named)
    terms = {}
    for name, model in named.items():
        try:
            terms[name] = leave_one_out(model)
        except InputError as error:
            raise InputError(f"Cannot score {name!r}. {error}") from None
    table = pd.DataFrame(terms)
    gaps = table.sub(table[table.sum().idxmax()], axis=0)
    root = np.sqrt(len(table))
    return pd.DataFrame(
        {
            "elpd": table.sum(),
            "se": table.std() * root,
            "difference": gaps.sum(),
            "difference_se": gaps.std() * root,
        }
    ).sort_values("elpd", ascending=False, kind="stable")


def leave_one_out(model: Candidate) -> pd.Series:
    """log p(yᵢ | y₋ᵢ) for each sampled area, on the scale of the model's transform.

    θ, β and district effects are integrated out exactly, and the variances by quadrature. Priors
    and smoothed sampling variances stay as the full data set them.
    """
    model = _model(model)
    areas, scaled = model.areas, model.scaled
    if model.constrained:
        raise InputError(
            "Its predictive density would depend on the probability of the constraints, which "
            "compare does not compute. Compare the same models without constraints=."
        )
    if areas.df is not None:
        raise InputError(
            "With estimated variances θ cannot be integrated out exactly. Compare the same models "
            "without df=."
        )
    predict = Predictor(model)
    labels = areas.labels[areas.sampled]
    if predict.unpredictable.any():
        raise InputError(
            f"The other areas cannot predict {listing(labels[predict.unpredictable])}, which alone "
            "determines a coefficient. Merge its category with another, or give a beta_prior."
        )
    priors = [model.delta2_prior.standardised(scaled.scale)]
    if areas.districts:
        priors.append(model.tau2_prior.standardised(scaled.district_scale))

    def integrands(point: Array) -> Array:
        """Log joint densities of the log variances: with all areas, then without each one."""
        prediction = predict(*np.exp(point))
        prior = sum(log_prior_density(p, point[k : k + 1])[0] for k, p in enumerate(priors))
        return prediction.log_likelihood + prior - np.append(0, prediction.log_density)

    sums = _log_sums(integrands, len(priors))
    return pd.Series(sums[0] - sums[1:] - np.log(scaled.unit[areas.sampled]), labels, name="elpd")


def _model(candidate: object) -> FayHerriot:
    model = getattr(candidate, "model", candidate)
    if not isinstance(model, FayHerriot):
        raise InputError(f"Expected a FayHerriot model or fit, not a {type(candidate).__name__}.")
    return model


def _require_same_data(models: dict[Any, Any]) -> None:
    def observed(model: FayHerriot) -> pd.Series:
        return pd.Series(model.areas.direct, model.areas.labels)[model.areas.sampled]

    (first, base), *others = models.items()
    for name, model in others:
        if model.areas.transform.name != base.areas.transform.name:
            raise InputError(
                f"{first!r} and {name!r} have different transforms. Each takes a different "
                "function of the data as its known variance, so their densities do not compare. "
                "Judge them by fit.check()."
            )
        ours, theirs = observed(base).align(observed(model))
        if (differ := ~np.isclose(ours, theirs, rtol=1e-12, atol=0)).any():
            raise InputError(
                f"{first!r} and {name!r} do not use the same direct estimates: see "
                f"{listing(ours.index[differ])}. Only models of the same data compare."
            )


def _log_sums(integrands: Callable[[Array], Array], dimensions: int) -> Array:
    """The log of each integrand's sum over one lattice, which grows until it covers them all.

    Leaving out an outlier can move the variances' posterior far from where all the areas put it.
    """

    def depth(point: Array) -> float:
        return -float(integrands(point)[0])

    scan = np.array(list(product(np.arange(-20.0, 32, 2 * dimensions), repeat=dimensions)))
    depths = np.array([depth(point) for point in scan])
    start = scan[depths.argmin()]
    simplex = start + np.vstack([np.zeros(dimensions), np.eye(dimensions)])
    mode = fmin(depth, start, xtol=1e-3, ftol=1e-2, initial_simplex=simplex, disp=False)
    least, nudge = depth(mode), 0.02
    bends = [depth(mode + e) + depth(mode - e) - 2 * least for e in nudge * np.eye(dimensions)]
    step = _WIDEST_STEP / np.sqrt(1 + 2 * np.maximum(bends, 0) / nudge**2)

    # The scan's high points seed any other peak.
    seeds = np.rint((scan[depths < least + _NEGLIGIBLE] - mode) / step).astype(int)
    queue = list(dict.fromkeys([(0,) * dimensions, *map(tuple, seeds.tolist())]))
    seen, sums = set(queue), np.array(-np.inf)
    for node in queue:
        point = mode + step * node
        if np.abs(point).max() > 2 * _IMPROPER or point.max() > _IMPROPER:
            raise InputError(
                "With an area left out, too few remain to give the variances a proper posterior. "
                "Use fewer covariates, or a proper prior such as pyfh.Shrinkage()."
            )
        values = integrands(point)
        sums = np.logaddexp(sums, values)
        if (values > sums - _NEGLIGIBLE).any():
            for axis, move in product(range(dimensions), (-1, 1)):
                neighbour = (*node[:axis], node[axis] + move, *node[axis + 1 :])
                if neighbour not in seen:
                    seen.add(neighbour)
                    queue.append(neighbour)
    return sums
