"""Compare models by how well they predict each area's direct estimate from the other areas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.sae.assess.leave_out import log_predictive_densities
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.models import FayHerriot

Candidate = FayHerriot | AreaResult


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
    return log_predictive_densities(_model(model).spec)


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
        if model.areas.link.name != base.areas.link.name:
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
