"""``covariate_se=``: covariates that are themselves estimates (Ybarra and Lohr 2008).

A covariate's true value has a normal prior, whose mean is a regression on the other covariates.
That regression and its variance are learned. The true values are integrated out, which pulls each
observed value towards its prior and widens the area's spread.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Maker, Part
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Columns, title
from pyfh.sae.parts._covariate_error import CovariateTerm
from pyfh.sae.registry import Options


class Noisy(NamedTuple):
    """A covariate, less its fit on the ``others`` (orthonormal), in units of what is left's sd."""

    column: int
    sd: float
    observed: Array
    error: Array
    others: Array


def bind(options: Options, columns: Columns, areas: Areas) -> Part:
    given, names = options["covariate_se"], areas.coefficients
    if not isinstance(given, Mapping) or not given:
        raise InputError("covariate_se must map covariates to their errors, as in {'x': 'x_se'}.")
    errors, covariates = {}, []
    for key, value in given.items():
        name = match_column(names, key)
        if name is None or name in errors or np.ptp(areas.X[:, names.index(name)]) == 0:
            raise InputError(
                f"covariate_se names {key!r}, which must be a numeric term of the formula, named "
                f"once. The terms are {listing(map(repr, names))}."
            )
        if derived := [n for n in names if n != name and re.search(rf"\b{re.escape(name)}\b", n)]:
            raise InputError(
                f"{listing(derived)} would carry the error of {name!r} too. A covariate with "
                "errors may enter the formula only as itself."
            )
        errors[name] = se = columns.numbers(value, f"covariate_se[{key!r}]")
        columns.refuse(
            ~(se >= 0),
            f"{title(value, f'The standard error of {name!r}')} is missing or negative",
            "Fill it in; 0 marks a covariate that is known exactly.",
        )
        covariates.append(_noisy(areas.X, names.index(name), se, name))
    return CovariateErrors(errors, covariates)


def _noisy(X: Array, column: int, se: Array, name: str) -> Noisy:
    others = np.column_stack([np.ones(len(X)), np.delete(X - X.mean(axis=0), column, axis=1)])
    others /= np.maximum(np.linalg.norm(others, axis=0), 1e-300)
    basis, singular, _ = np.linalg.svd(others, full_matrices=False)
    basis = np.ascontiguousarray(basis[:, singular > 1e-9])
    left = X[:, column] - basis @ (basis.T @ X[:, column])
    sd = float(np.sqrt(left @ left / max(len(X) - basis.shape[1], 1)))
    if not np.median(se) < 1.5 * sd:
        raise InputError(
            f"The standard errors of {name!r} (median {np.median(se):.3g}) are well above its "
            f"spread, given the other covariates ({sd:.3g}). Check that they are standard errors "
            "in its units; if they are, it is all noise: leave it out."
        )
    return Noisy(column, sd, left / sd, (se / sd) ** 2, basis)


@dataclass(frozen=True, eq=False)
class CovariateErrors(Part):
    errors: dict[str, Array]
    covariates: list[Noisy]
    keyword = "covariate_se"

    def arguments(self) -> dict[str, Any]:
        return {"covariate_se": self.errors}

    def settings(self) -> dict[str, str]:
        return {"Covariates with errors": listing(self.errors)}

    def step(self, scaled: Scaled) -> Maker:
        # Each covariate's coefficient, per unit of `observed`, is a row of this times (1, β).
        slopes = np.column_stack([scaled.origin, scaled.basis])
        slopes = np.array([slopes[noisy.column] * noisy.sd for noisy in self.covariates])
        # The changes of β that add 1 to one of those, and nothing to the other covariates' fit.
        per_unit = scaled.loading / scaled.effect_unit
        own = np.column_stack([noisy.observed * per_unit for noisy in self.covariates])
        trades = np.linalg.lstsq(scaled.X, own)[0].T
        trades = trades / np.einsum("ij,ij->i", slopes[:, 1:], trades)[:, None]
        return lambda work, values: CovariateTerm(self.covariates, slopes, trades, per_unit)

    def spread(self, spread: Array, scaled: Scaled, fitted: pd.Series) -> Array:
        for name, noisy in zip(self.errors, self.covariates, strict=True):
            true = max(1 - noisy.error.mean(), 0.1)
            left = noisy.error * true / (noisy.error + true)
            spread = (
                spread + left * (fitted[name] * noisy.sd * scaled.loading / scaled.effect_unit) ** 2
            )
        return spread
