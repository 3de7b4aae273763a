"""Compare models by how well they predict each area's direct estimate from the other areas."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.sae.assess.leave_out import log_predictive_densities
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.models import Model
from pyfh.sae.spec import Spec

Candidate = Model | AreaResult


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
    named = {name: _spec(candidate) for name, candidate in named.items()}
    _require_same_data(named)
    terms = {}
    for name, spec in named.items():
        try:
            terms[name] = log_predictive_densities(spec)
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

    It comes from one fit: by quadrature in a Gaussian model, and otherwise from the cavities of
    expectation propagation. Priors and sampling variances stay as the full data set them.
    """
    return log_predictive_densities(_spec(model))


def _spec(candidate: object) -> Spec:
    if isinstance(candidate, Model | AreaResult) and candidate.spec.areas.within is not None:
        raise InputError(
            "Models of unit records do not compare: each makes different data of the records. "
            "Judge them by fit.check()."
        )
    if isinstance(candidate, Model):
        return candidate.vetted()
    if isinstance(candidate, AreaResult):
        return candidate.spec
    raise InputError(f"Expected a FayHerriot model or fit, not a {type(candidate).__name__}.")


def _require_same_data(specs: dict[Any, Spec]) -> None:
    def observed(spec: Spec) -> pd.Series:
        return pd.Series(spec.areas.survey, spec.areas.labels)[spec.areas.sampled]

    def scale(spec: Spec) -> tuple[str | None, type]:
        return spec.areas.link.name, type(spec.likelihood)

    (first, base), *others = specs.items()
    for name, spec in others:
        if scale(spec) != scale(base):
            raise InputError(
                f"{first!r} and {name!r} have different transforms or likelihoods, so their "
                "densities are of different things and do not compare. Judge them by fit.check()."
            )
        ours, theirs = observed(base).align(observed(spec))
        if (differ := ~np.isclose(ours, theirs, rtol=1e-12, atol=0)).any():
            raise InputError(
                f"{first!r} and {name!r} do not use the same direct estimates: see "
                f"{listing(ours.index[differ])}. Only models of the same data compare."
            )
