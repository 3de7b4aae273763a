"""Gaussian effects with sparse precisions, and the parameters that those depend on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyfh._kernels import log_prior_density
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
    limits, start, range = (-30.0, 14.0), -1.0, (0.0, np.inf)

    def value(self, x: Array) -> Array:
        return np.exp(x)

    def coordinate(self, value: Array) -> Array:
        return np.log(value)

    def log_prior(self, x: Array) -> Array:
        return log_prior_density(self.prior.standardised(self.unit), np.ascontiguousarray(x))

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

    Cell i has ``loading[i]·z[nodes[i]]``. In an ``"own"`` field each cell has a node to itself, and
    bounds cut that field's independent part. An ``"error"`` field is in the direct estimates and
    not in θ, and leaves the share ``rest`` of each sampling variance independent.
    """

    role: Literal["shared", "own", "error"]
    nodes: Codes
    terms: Sequence[Any]
    precision: Callable[[Values], Precision]
    loading: Array | float = 1.0
    # A sparse row for each sum of nodes that is zero.
    constraints: Any = None
    # The variable that keeps the nodes' draws.
    name: str | None = None
    rest: Array | float = 1.0

    @property
    def size(self) -> int:
        return int(self.terms[0].shape[0])


def independent(
    role: Literal["shared", "own"], nodes: Codes, variance: Callable[[Values], Array], **others: Any
) -> Field:
    """A field of independent nodes."""
    from scipy.sparse import eye_array

    size = int(nodes.max()) + 1

    def precision(values: Values) -> Precision:
        return [1 / variance(values)], -size * np.log(variance(values))

    return Field(role, nodes, [eye_array(size)], precision, **others)
