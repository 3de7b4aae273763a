"""A formula's ``(1 | g)``, ``(x | g)`` and ``s(x)``: coefficients with learned variances."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import (
    Correlation,
    Field,
    Parameter,
    Precision,
    Values,
    Variance,
    independent,
)
from pyfh.sae.core.part import Effect, Part, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs import formulas
from pyfh.sae.inputs.columns import Columns, Groups
from pyfh.sae.inputs.terms import Term
from pyfh.sae.registry import Options

# A smooth has at most this many knots inside its range, and four distinct values for each.
_KNOTS = 10


@dataclass(frozen=True, eq=False)
class FormulaTerm:
    """A `Term` with its columns as arrays, which is how a saved fit keeps it."""

    name: str
    groups: Any
    covariate: Any

    @classmethod
    def read(cls, term: Term, columns: Columns) -> "FormulaTerm":
        name, groups, values = ":".join(term.groups), None, None
        if term.groups:
            groups = columns.groups(list(term.groups), f"(… | {name})").by_area()
        if term.covariate is not None:
            design = formulas.covariates(f"0 + {term.covariate}", columns)
            if len(design.names) != 1 or np.ptp(design.matrix) == 0:
                raise InputError(
                    f"{term.covariate} must be one column of numbers that vary, to be in s() or to "
                    "have a slope for each group. For categories, write (1 | g:category)."
                )
            name = f"{term.covariate} | {name}" if name else f"s({term.covariate})"
            values = design.matrix[:, 0]
        if term.correlated:
            return CorrelatedTerm(":".join(term.groups), groups, None, cls(name, groups, values))
        return cls(name, groups, values)

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        prior = Effect.read_prior(options, areas)
        if self.groups is None:
            return Smooth(*prior, self, _bends(columns.numbers(self.covariate, self.name)))
        groups = columns.groups(self.groups, self.name)
        if len(groups) < 2 or (len(groups) == len(areas) and self.covariate is None):
            raise InputError(
                f"(1 | {self.name}) needs two or more groups, and fewer than there are rows: each "
                "row has an effect of its own already. Leave it out."
            )
        slope = columns.numbers(1.0 if self.covariate is None else self.covariate, self.name)
        return Grouped(*prior, self, groups, slope)


@dataclass(frozen=True, eq=False)
class CorrelatedTerm(FormulaTerm):
    """``(x | g)`` is the term ``(1 | g)``, with the ``slope`` that ``(0 + x | g)`` would be."""

    slope: FormulaTerm

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        intercept, x = super().bind(options, columns, areas), self.slope
        return Correlated(**vars(intercept), name=x.name, x=columns.numbers(x.covariate, x.name))


@dataclass(frozen=True, eq=False)
class _OfTerm(Effect):
    term: FormulaTerm

    @property
    def keyword(self) -> str:  # type: ignore[override]
        name = self.term.name
        return name if self.term.groups is None else f"({'1 | ' * ('|' not in name)}{name})"

    @property
    def _variance(self) -> str:
        return f"tau2[{self.term.name}]"

    def effect(self) -> FormulaTerm:
        return self.term

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Variance(self._variance, self.prior, scaled.effect_unit)]


@dataclass(frozen=True, eq=False)
class Grouped(_OfTerm):
    groups: Groups
    slope: Array

    @property
    def _size(self) -> float:
        return float(np.sqrt(np.mean(self.slope**2)))

    def settings(self) -> dict[str, str]:
        return {self.keyword: f"{len(self.groups):,} groups"}

    def variables(self, scaled: Scaled) -> list[Variable]:
        name, unit = self.term.name, scaled.effect_unit / self._size
        labels: tuple[str, pd.Index] = f"group[{name}]", self.groups.labels
        return [Variable(f"u[{name}]", unit, labels), Variable(self._variance, unit**2)]

    def fields(self, scaled: Scaled) -> list[Field]:
        loading, name = scaled.loading * self.slope / self._size, f"u[{self.term.name}]"
        variance = itemgetter(self._variance)
        return [independent("shared", self.groups.codes, variance, loading=loading, name=name)]


@dataclass(frozen=True, eq=False)
class Correlated(Grouped):
    """Each group has an intercept and a slope on ``x``, whose correlation is uniform.

    The intercepts are at the mean of x, so that the priors do not depend on where its zero is.
    """

    name: str
    x: Array

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return f"({self.name})"

    @property
    def _names(self) -> list[str]:
        return [self._variance, f"tau2[{self.name}]", f"corr[{self.name}]"]

    def settings(self) -> dict[str, str]:
        return {self.keyword: f"{len(self.groups):,} groups, intercepts at {self.x.mean():.6g}"}

    def variables(self, scaled: Scaled) -> list[Variable]:
        units = scaled.effect_unit / np.array([1, self.x.std()])
        labels = [f"{x}: {kind}" for kind in ("intercept", "slope") for x in self.groups.labels]
        dimension = f"group[{self.name}]", pd.Index(labels)
        effects = Variable(f"u[{self.name}]", units.repeat(len(self.groups)), dimension)
        return [effects, *map(Variable, self._names, [*units**2, 1.0])]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        variances = [Variance(name, self.prior, scaled.effect_unit) for name in self._names[:2]]
        return [*variances, Correlation(self._names[2])]

    def fields(self, scaled: Scaled) -> list[Field]:
        from scipy.sparse import eye_array, kron

        count, entries = len(self.groups), [[[1, 0], [0, 0]], [[0, 0], [0, 1]], [[0, 1], [1, 0]]]

        def precision(values: Values) -> Precision:
            a, b, rho = (values[name] for name in self._names)
            determinant = a * b * (1 - rho**2)
            inverse = [x / determinant for x in (b, a, -rho * np.sqrt(a * b))]
            return inverse, -count * np.log(determinant)

        terms = [kron(np.array(entry, float), eye_array(count), "csr") for entry in entries]
        design = np.column_stack([self.slope, (self.x - self.x.mean()) / self.x.std()])
        nodes = np.column_stack([self.groups.codes, count + self.groups.codes])
        loading = scaled.loading[:, None] * design
        return [Field("shared", nodes, terms, precision, loading, name=f"u[{self.name}]")]


@dataclass(frozen=True, eq=False)
class Smooth(_OfTerm):
    """Its variance is the mean square of what it adds to the straight line."""

    bends: Array

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable(self._variance, scaled.effect_unit**2)]

    def fields(self, scaled: Scaled) -> list[Field]:
        nodes = np.broadcast_to(np.arange(self.bends.shape[1]), self.bends.shape)
        loading = scaled.loading[:, None] * self.bends
        return [independent("shared", nodes, itemgetter(self._variance), loading=loading)]


def _bends(x: Array) -> Array:
    """A P-spline (Eilers and Marx 1996) as a mixed model, less any straight line.

    Its coefficients are the second differences of those of cubic B-splines on even knots.
    """
    from scipy.interpolate import BSpline

    if (distinct := len(np.unique(x))) < 4:
        raise InputError("s() needs four or more distinct values. Write C() for categories.")
    pieces, x = min(distinct // 4, _KNOTS) + 1, (x - x.min()) / np.ptp(x)
    basis = BSpline.design_matrix(x, np.arange(-3, pieces + 4) / pieces, 3).toarray()
    bends = basis @ np.linalg.pinv(np.diff(np.eye(pieces + 3), 2, axis=0))
    line = np.column_stack([np.ones(len(x)), x])
    bends -= line @ np.linalg.lstsq(line, bends)[0]
    return bends / np.sqrt(np.square(bends).sum() / len(x))
