"""Gaussian effects with sparse precisions, and the parameters that those depend on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import Any, Literal

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.inputs.columns import Codes

#: Parameters by name, on the standardised scale. Each is an array of the values to try.
Values = Mapping[str, Array]
#: The weight of each of a precision's terms, and its log determinant up to a constant.
Precision = tuple[Sequence[Array], Array]


@dataclass(frozen=True)
class Parameter:
    """Engines move its coordinate x, between ``limits`` that hold all but a trace of the prior."""

    name: str
    limits = (0.0, 0.0)
    start = 0.0
    #: The values that it can have.
    range = (0.0, 1.0)

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def coordinate(self, value: Array) -> Array:
        raise NotImplementedError

    def log_prior(self, x: Array) -> Array:
        """Of x, up to a constant."""
        raise NotImplementedError

    def smooth(self, x: Array) -> Array:
        """A scale on which a log likelihood is close to a polynomial."""
        return self.value(x)

    def bounded(self, x: Array, centre: float) -> Array:
        """One on which the areas' estimates are."""
        return self.value(x)


@dataclass(frozen=True)
class Variance(Parameter):
    """Its sd is measured in multiples of ``unit``."""

    prior: VariancePrior
    unit: float
    range = (0.0, np.inf)

    @property
    def limits(self) -> tuple[float, float]:  # type: ignore[override]
        least = self.prior.least / self.unit**2
        return (log(least) if least else min(-30.0, self.start - 10)), 14.0

    @property
    def start(self) -> float:  # type: ignore[override]
        """At most the prior's median, since close bounds can make that tiny."""
        median = (self.prior.scale or self.prior.rate / (self.prior.shape or 1)) / self.unit**2
        return min(-1.0, log(median)) if median else -1.0

    def value(self, x: Array) -> Array:
        return np.exp(x)

    def coordinate(self, value: Array) -> Array:
        return np.log(value)

    def log_prior(self, x: Array) -> Array:
        return self.prior.log_density(x, self.unit)

    def smooth(self, x: Array) -> Array:
        return np.exp(x / 2)

    def bounded(self, x: Array, centre: float) -> Array:
        return np.tanh((x - centre) / 4)


@dataclass(frozen=True)
class Share(Parameter):
    """Its ``power`` is uniform from 0 to 1."""

    power: float = 1.0
    limits = (-16.0, 14.0)

    def value(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def coordinate(self, value: Array) -> Array:
        return np.log(value / (1 - value))

    def log_prior(self, x: Array) -> Array:
        return -self.power * np.logaddexp(0, -x) - np.logaddexp(0, x)


@dataclass(frozen=True)
class Correlation(Parameter):
    """Beta(``shape``, ``shape``), stretched from -1 to 1."""

    shape: float = 1.0
    limits, start, range = (-6.0, 6.0), 0.5, (-1.0, 1.0)

    def value(self, x: Array) -> Array:
        return np.tanh(x)

    def coordinate(self, value: Array) -> Array:
        return np.arctanh(value)

    def log_prior(self, x: Array) -> Array:
        return -2 * self.shape * np.logaddexp(x, -x)


@dataclass(frozen=True, eq=False)
class Field:
    """Normal nodes z, with mean 0 and a ``precision`` that is a weighted sum of sparse ``terms``.

    Cell i has ``loading[i]·z[nodes[i]]``, summed over a second axis if those have one. In an
    ``"own"`` field each cell has a node to itself. The terms of a ``bordered`` field are quadratic
    forms in (z, β, 1), so it can have a mean and say something of the coefficients.
    """

    role: Literal["shared", "own"]
    nodes: Codes
    terms: Sequence[Any]
    precision: Callable[[Values], Precision]
    loading: Array | float = 1.0
    # A sparse row for each sum of nodes that is zero.
    constraints: Any = None
    # The variable that keeps the nodes' draws.
    name: str | None = None
    bordered: bool = False
    # That of every node, if they are independent.
    variance: Callable[[Values], Array] | None = None

    @property
    def size(self) -> int:
        return int(self.nodes.max(initial=-1)) + 1 if self.bordered else self.terms[0].shape[0]

    def loadings(self) -> Any:
        """As a sparse matrix of (cell, node)."""
        from scipy.sparse import csr_array

        cells, values = len(self.nodes), (np.ones(self.nodes.shape) * self.loading).ravel()
        starts = np.arange(cells + 1) * (self.nodes.size // cells)
        matrix = csr_array((values, self.nodes.ravel(), starts), (cells, self.size), copy=True)
        matrix.eliminate_zeros()
        return matrix


def constant(values: Values) -> Array:
    """A 1 for each of the values."""
    return np.ones(len(next(iter(values.values()))))


def independent(
    role: Literal["shared", "own"], nodes: Codes, variance: Callable[[Values], Array], **others: Any
) -> Field:
    """A field of independent nodes."""
    from scipy.sparse import eye_array

    size = int(nodes.max()) + 1

    def precision(values: Values) -> Precision:
        return [1 / variance(values)], -size * np.log(variance(values))

    return Field(role, nodes, [eye_array(size)], precision, variance=variance, **others)
