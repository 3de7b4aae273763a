"""``"a + b ~ x"``: the responses of an area have correlated effects.

Effects in space and time are separable: a field's covariance is the Kronecker product of that for
one response and the responses' own (Gelfand and Vounatsou 2003; Fay, Planty and Diallo 2013).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.field import Correlation, Field, Parameter, Precision, Values, Variance, constant
from pyfh.sae.core.part import AreaEffect, Effect, Orders, Structure, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Groups, Mask


@dataclass(frozen=True, eq=False)
class Responses(Structure):
    """The areas' ``effect_scale`` holds each response's ``units``, which make them of one size.

    The correlation matrix is uniform. Engines move its partial correlations, each given the
    earlier responses (Lewandowski, Kurowicka and Joe 2009). ``each`` is the areas' effect, as it
    would be for one response.
    """

    names: list[str]
    units: Array
    each: AreaEffect
    # Any response's prior on its δ², where that differs from the model's.
    priors: Mapping[int, VariancePrior] = field(default_factory=dict)
    has_delta2 = True

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return "several responses" if self.neighbours() is None else self.each.keyword

    def neighbours(self) -> Any:
        return self.each.neighbours()

    def effect(self) -> Any:
        return self.each.effect()

    def settings(self) -> dict[str, str]:
        return self.each.settings()

    def named(self, variance: str) -> list[str]:
        return [f"{variance}[{name}]" for name in self.names]

    def variances(self, variance: str, scaled: Scaled) -> list[Variable]:
        return list(map(Variable, self.named(variance), (scaled.scale * self.units) ** 2))

    @property
    def _correlations(self) -> dict[tuple[int, int], str]:
        pairs = combinations(range(len(self.names)), 2)
        return {(j, k): f"corr[{self.names[j]}, {self.names[k]}]" for j, k in pairs}

    def variables(self, scaled: Scaled) -> list[Variable]:
        correlations = map(Variable, self._correlations.values())
        return [*self.variances("delta2", scaled), *correlations, *self.each.variables(scaled)]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        count = len(self.names)
        return [
            *(
                Variance(name, self.priors.get(k, prior), scaled.scale)
                for k, name in enumerate(self.named("delta2"))
            ),
            *(Correlation(name, (count - j) / 2) for (j, _), name in self._correlations.items()),
            *self.each.parameters(scaled, prior)[1:],
        ]

    def _root(self, values: Values) -> Array:
        """The Cholesky factors of the correlation matrices, as (value, row, column)."""
        count = len(self.names)
        root = np.tile(np.eye(count), (len(constant(values)), 1, 1))
        for (j, k), name in self._correlations.items():
            root[:, k, j] = values[name] * root[:, k, k]
            root[:, k, k] *= np.sqrt(1 - values[name] ** 2)
        return root

    def reported(self, values: Values) -> Values:
        root = self._root(values)
        matrix = root @ root.swapaxes(1, 2)
        return {**values, **{name: matrix[:, j, k] for (j, k), name in self._correlations.items()}}

    def fields(self, scaled: Scaled) -> list[Field]:
        return [self.across(field, "delta2") for field in self.each.fields(scaled)]

    def across(self, one: Field, variance: str) -> Field:
        """From the field of one response, whose covariance is in proportion to this parameter."""
        count, held = len(self.names), one.constraints
        pairs, eye = np.transpose(np.tril_indices(count)), np.eye(count)
        halves = [np.outer(eye[j], eye[k]) for j, k in pairs]
        terms = [sparse.kron(x, np.maximum(y, y.T), "csr") for x in one.terms for y in halves]
        rank = one.size - (0 if held is None else held.shape[0])

        def precision(values: Values) -> Precision:
            weights, log_determinant = one.precision({**values, variance: constant(values)})
            sd = np.sqrt([values[name] for name in self.named(variance)]).T
            inverse = np.linalg.inv(self._root(values)) / sd[:, None]
            matrix = inverse.swapaxes(1, 2) @ inverse
            logs = np.log(np.abs(np.diagonal(inverse, axis1=1, axis2=2))).sum(axis=1)
            products = [weight * matrix[:, j, k] for weight in weights for j, k in pairs]
            return products, count * log_determinant + 2 * rank * logs

        nodes = np.stack([count * one.nodes + k for k in range(count)], axis=1)
        nodes = nodes.reshape(-1, *one.nodes.shape[1:])
        held = None if held is None else sparse.kron(held, eye, "csr")
        return Field(one.role, nodes, terms, precision, one.loading, held)

    def freedom(self, scaled: Scaled, known: Mask) -> Array:
        """By response."""
        count = len(self.names)
        areas = [np.count_nonzero(self.each.areas.sums(known[k::count])) for k in range(count)]
        return np.array(areas) - scaled.X.shape[1] // count * scaled.flat_beta

    def at_limits(self, orders: Orders, scaled: Scaled, reach: Callable[[str], float]) -> Orders:
        areas = Groups(self.each.areas.codes.repeat(len(self.names)), self.each.areas.labels)
        return replace(self.each, areas=areas).at_limits(orders, scaled, reach)

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        each, count = self.freedom(scaled, known) / 2 + orders.shape, len(self.names)
        return replace(
            orders,
            theta=np.minimum(orders.theta, np.tile(2 * each, len(known) // count)),
            beta=np.minimum(orders.beta, np.repeat(2 * each, len(orders.beta) // count)),
            variables=orders.variables | dict(zip(self.named("delta2"), each, strict=True)),
        )


@dataclass(frozen=True, eq=False)
class SeriesOfResponses(Structure):
    """Each has a ``time2`` of its own. They share ρ, and the correlations of the areas' effects."""

    each: Structure
    responses: Responses

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return self.each.keyword

    def effect(self) -> Any:
        return self.each.effect()

    def settings(self) -> dict[str, str]:
        return self.each.settings()

    def variables(self, scaled: Scaled) -> list[Variable]:
        return self.responses.variances("time2", scaled) + self.each.variables(scaled)[1:]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        time2, *others = self.each.parameters(scaled, prior)
        return [*(replace(time2, name=name) for name in self.responses.named("time2")), *others]

    def fields(self, scaled: Scaled) -> list[Field]:
        return [self.responses.across(field, "time2") for field in self.each.fields(scaled)]


@dataclass(frozen=True, eq=False)
class OfResponse(Effect):
    """One response's own copy of an effect that areas share, with a variance of its own."""

    shared: Effect
    responses: Groups
    response: int

    @property
    def keyword(self) -> str:  # type: ignore[override]
        return self.shared.keyword

    @property
    def groups(self) -> Groups | None:
        return self.shared.nesting()

    def effect(self) -> Any:
        return None if self.response else self.shared.effect()

    def arguments(self) -> dict[str, Any]:
        given = self.shared.arguments()
        return given and given | {"nested_in": given["nested_in"][:: len(self.responses)]}

    def settings(self) -> dict[str, str]:
        return self.shared.settings()

    def _named(self, name: str) -> str:
        return f"{name}[{self.responses.labels[self.response]}]"

    def _own(self, scaled: Scaled) -> Scaled:
        """In which the effect loads on this response alone, and is in its units."""
        among = self.responses.codes == self.response
        usual = float(np.median(scaled.loading[among]))
        loading, unit = among * scaled.loading / usual, scaled.effect_unit / usual
        return replace(scaled, loading=loading, effect_unit=unit)

    def variables(self, scaled: Scaled) -> list[Variable]:
        found = self.shared.variables(self._own(scaled))
        return [x._replace(name=self._named(x.name)) for x in found]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        found = replace(self.shared, prior=self.prior).parameters(scaled, prior)
        return [replace(x, name=self._named(x.name)) for x in found]

    def fields(self, scaled: Scaled) -> list[Field]:
        (one,) = self.shared.fields(self._own(scaled))
        names = [x.name for x in self.shared.parameters(scaled, self.prior)]

        def precision(values: Values) -> Precision:
            return one.precision({name: values[self._named(name)] for name in names})

        name = one.name and self._named(one.name)
        return [replace(one, precision=precision, variance=None, name=name)]
