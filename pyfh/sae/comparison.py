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

    A `UnitLevel` model is fitted ten times, each without the records of a tenth of the areas.
    """
    named: dict[Any, Any]
    if len(models) == 1 and isinstance(models[0], Mapping):
        named = dict(models[0])
    else:
        named = {f"model {i}": model for i, model in enumerate(models, 1)}
    if len(named) < 2:
        raise InputError("Give two or more models or fits, as in compare({'a': a, 'b': b}).")
    records = [_of_records(candidate) is not None for candidate in named.values()]
    if any(records) and not all(records):
        raise InputError(
            "A model of records and one of a table make different data of the survey, and do not "
            "compare. Judge them by fit.check()."
        )
    if not any(records):
        named = {name: _spec(candidate) for name, candidate in named.items()}
        _require_same_data(named)
    terms: dict[Any, Any] = {}
    for name, one in named.items():
        try:
            terms[name] = _of_records(one).held_out() if any(records) else _densities(one)
        except InputError as error:
            raise InputError(f"Cannot score {name!r}. {error}") from None
    if any(records):
        _require_same_directs({name: table["direct"] for name, table in terms.items()})
        # Each model pools the sampling variances in its own way, and none may gain by that.
        variance: Any = sum(table["direct_se"] ** 2 for table in terms.values()) / len(terms)
        terms = {name: _normal_densities(table, variance) for name, table in terms.items()}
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
    if (records := _of_records(model)) is not None:
        table = records.held_out()
        return _normal_densities(table, table["direct_se"] ** 2)
    return _densities(_spec(model))


def _densities(spec: Spec) -> pd.Series:
    """Shares are a product of steps."""
    if not (steps := getattr(spec, "steps", None)):
        return log_predictive_densities(spec)
    each = pd.concat(map(log_predictive_densities, steps.values()), axis=1)
    return each.sum(axis=1).rename("elpd")


def _normal_densities(table: pd.DataFrame, sampling_variance: pd.Series) -> pd.Series:
    """The score of Dawid and Sebastiani (1999), which is proper whatever the prediction's shape."""
    variance = table["sd"] ** 2 + sampling_variance
    squares = (table["direct"] - table["estimate"]) ** 2 / variance
    return (-(squares + np.log(2 * np.pi * variance)) / 2).rename("elpd")


def _of_records(candidate: object) -> Any:
    """Its model, if that is a `UnitLevel`."""
    model = candidate.model if isinstance(candidate, AreaResult) else candidate
    return model if hasattr(model, "held_out") else None


def _spec(candidate: object) -> Spec:
    if isinstance(candidate, Model):
        return candidate.vetted()
    if isinstance(candidate, AreaResult):
        return candidate.spec
    raise InputError(f"Expected a model or a fit, not a {type(candidate).__name__}.")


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
    _require_same_directs({name: observed(spec) for name, spec in specs.items()})


def _require_same_directs(directs: dict[Any, pd.Series]) -> None:
    (first, base), *others = directs.items()
    for name, direct in others:
        if direct.index.nlevels != base.index.nlevels:
            raise InputError(
                f"{first!r} and {name!r} estimate different things, and do not compare."
            )
        ours, theirs = base.align(direct)
        if (differ := ~np.isclose(ours, theirs, rtol=1e-12, atol=0)).any():
            raise InputError(
                f"{first!r} and {name!r} do not use the same direct estimates: see "
                f"{listing(ours.index[differ])}. Only models of the same data compare."
            )
