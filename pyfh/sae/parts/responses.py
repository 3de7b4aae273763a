"""``"a + b ~ x"``: the responses of an area have correlated effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.field import Correlation, Field, Parameter, Precision, Values, Variance
from pyfh.sae.core.part import Orders, Structure, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Mask


@dataclass(frozen=True, eq=False)
class Responses(Structure):
    """The areas' ``effect_scale`` holds each response's ``units``, which make them of one size.

    The correlation matrix is uniform. Engines move its partial correlations, each given the
    earlier responses (Lewandowski, Kurowicka and Joe 2009).
    """

    names: list[str]
    units: Array
    # Any response's prior on its δ², where that differs from the model's.
    priors: Mapping[int, VariancePrior] = field(default_factory=dict)
    keyword, has_delta2 = "several responses", True

    @property
    def _variances(self) -> list[str]:
        return [f"delta2[{name}]" for name in self.names]

    @property
    def _correlations(self) -> dict[tuple[int, int], str]:
        pairs = combinations(range(len(self.names)), 2)
        return {(j, k): f"corr[{self.names[j]}, {self.names[k]}]" for j, k in pairs}

    def variables(self, scaled: Scaled) -> list[Variable]:
        variances = map(Variable, self._variances, (scaled.scale * self.units) ** 2)
        return [*variances, *map(Variable, self._correlations.values())]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        count = len(self.names)
        return [
            *(
                Variance(name, self.priors.get(k, prior), scaled.scale)
                for k, name in enumerate(self._variances)
            ),
            *(Correlation(name, (count - j) / 2) for (j, _), name in self._correlations.items()),
        ]

    def _root(self, values: Values) -> Array:
        """The Cholesky factors of the correlation matrices, as (value, row, column)."""
        count = len(self.names)
        root = np.tile(np.eye(count), (len(values[self._variances[0]]), 1, 1))
        for (j, k), name in self._correlations.items():
            root[:, k, j] = values[name] * root[:, k, k]
            root[:, k, k] *= np.sqrt(1 - values[name] ** 2)
        return root

    def reported(self, values: Values) -> Values:
        root = self._root(values)
        matrix = root @ root.swapaxes(1, 2)
        return {**values, **{name: matrix[:, j, k] for (j, k), name in self._correlations.items()}}

    def fields(self, scaled: Scaled) -> list[Field]:
        count, cells = len(self.names), len(scaled.y)
        first, pairs = np.arange(0, cells, count), np.transpose(np.tril_indices(count))
        halves = [
            sparse.csr_array((np.ones(len(first)), (first + j, first + k)), (cells, cells))
            for j, k in pairs
        ]

        def precision(values: Values) -> Precision:
            sd = np.sqrt([values[name] for name in self._variances]).T
            inverse = np.linalg.inv(self._root(values)) / sd[:, None]
            matrix = inverse.swapaxes(1, 2) @ inverse
            diagonal = np.abs(np.diagonal(inverse, axis1=1, axis2=2))
            return [matrix[:, j, k] for j, k in pairs], 2 * len(first) * np.log(diagonal).sum(
                axis=1
            )

        return [Field("own", np.arange(cells), [x.maximum(x.T) for x in halves], precision)]

    def freedom(self, scaled: Scaled, known: Mask) -> Array:
        """By response."""
        count = len(self.names)
        coefficients = scaled.X.shape[1] // count * scaled.flat_beta
        return known.reshape(-1, count).sum(axis=0) - coefficients

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        each, count = self.freedom(scaled, known) / 2 + orders.shape, len(self.names)
        return replace(
            orders,
            theta=np.minimum(orders.theta, np.tile(2 * each, len(known) // count)),
            beta=np.minimum(orders.beta, np.repeat(2 * each, len(orders.beta) // count)),
            variables=orders.variables | dict(zip(self._variances, each, strict=True)),
        )
