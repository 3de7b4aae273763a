"""``covariate_se=``: covariates that are themselves estimates (Ybarra and Lohr 2008).

A covariate's true value has a normal prior, whose mean is a regression on the other covariates.
That regression and its variance are learned. Given that variance and the covariate's slope, the
model is normal, so those two are parameters and the errors are a field.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Field, Parameter, Precision, Values, Variance, constant
from pyfh.sae.core.horseshoe import FEW
from pyfh.sae.core.part import Part
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Columns, title
from pyfh.sae.registry import Options

# The variance with which a standardised coefficient is tied to the parameter that stands for it.
_TIE = 1e-7
# A slope of exactly zero would give the field no variance.
_LEAST_SLOPE = 1e-5


@dataclass(frozen=True)
class Slope(Parameter):
    """What a covariate adds to a typical standardised area, for each sd. It has β's prior."""

    start: float
    limits, range = (-1e6, 1e6), (-np.inf, np.inf)

    def value(self, x: Array) -> Array:
        return x

    def coordinate(self, value: Array) -> Array:
        return value

    def log_prior(self, x: Array) -> Array:
        return 0 * x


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
    if basis.shape[1] > (most := max(len(X) // 10, FEW + 1)):
        # Many covariates would explain this one by chance, so their leading components stand in.
        leading = np.linalg.svd(others[:, 1:], full_matrices=False)[0][:, : most - 1]
        basis = np.column_stack([others[:, 0], leading])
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

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        # Flat on the variance near 0, where one flat on the sd would leave the slope improper.
        true = VariancePrior(1, scale=1)
        return [
            parameter
            for k, noisy in enumerate(self.covariates)
            for parameter in (
                Variance(f"true variance {k}", true, 1),
                Slope(f"slope {k}", float(_slope(scaled, noisy)[-1])),
            )
        ]

    def fields(self, scaled: Scaled) -> list[Field]:
        return [_field(scaled, noisy, k) for k, noisy in enumerate(self.covariates)]


def _slope(scaled: Scaled, noisy: Noisy) -> Array:
    """The row that gives the `Slope` from (β, 1)."""
    row = np.append(scaled.basis[noisy.column], scaled.origin[noisy.column])
    return row * noisy.sd / scaled.effect_unit


def _field(scaled: Scaled, noisy: Noisy, k: int) -> Field:
    """With b the slope, e an area's error in its sds and α the true values' regression, the nodes
    are -b·e and b·α. The true value less its prior mean is then ``observed + (gaps @ nodes)/b``.
    """
    (n, q), p, sd = noisy.others.shape, scaled.X.shape[1], np.sqrt(noisy.error)
    size = n + q + p + 1
    blocks: list[Any] = [sparse.diags_array(sd), -noisy.others, sparse.csr_array((n, p + 1))]
    gaps: Any = sparse.hstack(blocks)
    one = sparse.csr_array(([1.0], ([0], [size - 1])))
    observed = sparse.csr_array(noisy.observed[:, None]) @ one
    tie = sparse.csr_array(np.append(np.zeros(n + q), _slope(scaled, noisy))[None])
    crossed, tied = gaps.T @ observed, tie.T @ one
    terms = [
        sparse.diags_array(1.0 * (np.arange(size) < n)),
        gaps.T @ gaps,
        crossed + crossed.T,
        tie.T @ tie,
        tied + tied.T,
        one.T @ one,
    ]

    def precision(values: Values) -> Precision:
        true, b = values[f"true variance {k}"], values[f"slope {k}"]
        b = np.copysign(np.maximum(np.abs(b), _LEAST_SLOPE), b)
        weights = [b**-2, b**-2 / true, 1 / (b * true), constant(values) / _TIE, -b / _TIE]
        weights.append(b**2 / _TIE + noisy.observed @ noisy.observed / true)
        return weights, -n * np.log(true) - (n + q) * np.log(b**2)

    # No cell loads on α; the last of its nodes only tells the field its size.
    nodes = np.column_stack([np.arange(n), np.full(n, n + q - 1)])
    loading = np.column_stack([sd * scaled.loading, np.zeros(n)])
    return Field("shared", nodes, terms, precision, loading, bordered=True)
