"""The contract between a model's parts and everything that uses them.

A part declares what it adds, and has no sampler: Gaussian `fields` with their `parameters`, a
`family` for the data, or heavy `tails` for the areas' own effects. Each method here has the default
of a part that does not need it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Field, Parameter, Values, Variance, independent
from pyfh.sae.core.priors import Prior, VariancePrior
from pyfh.sae.core.scaled import Scaled, between
from pyfh.sae.inputs.columns import Codes, Groups, Mask


class Variable(NamedTuple):
    """Something that a part draws and keeps. One with no ``labels`` is a row of the summary."""

    name: str
    # What turns the standardised value into the user's units.
    unit: Array | float = 1.0
    # The name of its dimension, and a label for each entry.
    labels: tuple[str, pd.Index] | None = None

    @property
    def size(self) -> int:
        return 1 if self.labels is None else len(self.labels[1])


class Family(NamedTuple):
    """The data's distribution: ``"gaussian"``, ``"student"``, ``"poisson"`` or ``"binomial"``.

    Counts have the mean ``trials``·g⁻¹(θ + ``shift``), and both are zero without data.
    """

    kind: str = "gaussian"
    df: Array | float = 0.0
    events: Array | float = 0.0
    trials: Array | float = 0.0
    shift: Array | float = 0.0


@dataclass(frozen=True)
class Orders:
    """Each quantity's moments below its order are finite; ``variables`` are by name.

    ``theta`` is the order of an area that nothing holds, and ``data`` that of its likelihood.
    ``shape`` is that of the prior on δ².
    """

    theta: Array
    data: Array
    beta: Array
    variables: dict[str, float]
    shape: float


class Part:
    """A part of one model, bound to its areas."""

    #: The keyword that asked for it, for messages.
    keyword = ""
    #: Whether the posterior stays normal with it, given the parameters.
    gaussian = True

    def arguments(self) -> dict[str, Any]:
        """The keywords that bind it again without a table."""
        return {}

    def effect(self) -> Any:
        """The entry of ``effects=`` that does."""

    def settings(self) -> dict[str, str]:
        """Its lines in the report."""
        return {}

    def variables(self, scaled: Scaled) -> list[Variable]:
        return []

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        """What its fields depend on, given the ``prior`` on δ². Its variables show some."""
        return []

    def fields(self, scaled: Scaled) -> list[Field]:
        return []

    def family(self) -> Family | None:
        return None

    def tails(self, values: Values) -> Array | None:
        """The degrees of freedom of the areas' own effects, if it makes those Student t."""
        return None

    def straightened(self, coordinates: Values, back: bool) -> Values:
        """Others in which the likelihood has no curved ridge, by a map whose Jacobian is 1."""
        return coordinates

    def reported(self, values: Values) -> Values:
        """The values of the variables, from those of the parameters with the same names."""
        return values

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        """The orders with this part, from those without. ``known`` areas are held on both sides."""
        return orders

    def scores(self, z: Array, data_share: Array, fitted: pd.Series) -> Array:
        """Normal scores of the errors z; ``data_share`` of each one's variance is the survey's."""
        return z

    def data_scores(self, z: Array, areas: Codes) -> Array:
        """Normal scores of these areas' z = |y - θ|/se, which lie along the last axis."""
        return z


@dataclass(frozen=True, eq=False)
class Effect(Part):
    """An effect that several areas share, whose variance has a ``prior`` of its own."""

    prior: VariancePrior
    # As the user wrote it; None for the default.
    given: Prior | None

    def allows_flat_prior(self, scaled: Scaled) -> bool:
        """Whether its default prior is flat, where nothing else needs a proper one."""
        return False

    def nesting(self) -> Groups | None:
        """Its groups, if it is one effect for each."""
        return getattr(self, "groups", None)

    @staticmethod
    def read_prior(options: Mapping[str, Any], areas: Areas) -> tuple[VariancePrior, Prior | None]:
        given, variances = options["tau_prior"], (areas.se / areas.gain)[areas.sampled] ** 2
        return VariancePrior.of(given or "flat_sd", variances, "tau_prior"), given

    def require_proper(self, scaled: Scaled, sampled: Mask) -> None:
        """Refuse a posterior whose mass escapes to an infinite variance."""


@dataclass(frozen=True, eq=False)
class Bounding(Part):
    """What close bounds add. Without them, the model has these ``others`` and this ``prior``."""

    others: tuple[Part, ...]
    prior: VariancePrior


class Structure(Part):
    """Effects in space, over time or across responses, and correlated sampling errors."""

    #: Whether it has the effect that δ² belongs to.
    has_delta2 = False
    #: Whether each cell still has an independent effect of its own.
    independent_part = False

    def neighbours(self) -> Any:
        """The areas' sparse matrix of neighbours."""

    def error_correlation(self) -> Any:
        """The cells' sparse matrix of correlations between sampling errors."""

    def error_precision(self) -> Any:
        """The inverse of that."""

    def freedom(self, scaled: Scaled, known: Mask) -> Array:
        """The degrees of freedom that these cells leave for each δ² that it has."""
        return np.empty(0)

    def at_limits(self, orders: Orders, scaled: Scaled, reach: Callable[[str], float]) -> Orders:
        """The orders, given how far from zero a fit's posterior takes each variable.

        A variance may be infinite at an end of a correlation's range. That matters only where the
        posterior comes near it.
        """
        return orders


@dataclass(frozen=True, eq=False)
class AreaEffect(Structure):
    """The effect that δ² belongs to. This one is independent, and an area's cells share it."""

    areas: Groups
    keyword, has_delta2 = "time", True

    @property
    def role(self) -> Literal["own", "shared"]:
        return "own" if len(self.areas) == len(self.areas.codes) else "shared"

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Variance("delta2", prior, scaled.scale)]

    def fields(self, scaled: Scaled) -> list[Field]:
        return [independent(self.role, self.areas.codes, lambda values: values["delta2"])]

    def freedom(self, scaled: Scaled, known: Mask) -> Array:
        count, constant = between(self.areas, scaled.X, known)
        return np.array([count - len(constant) * scaled.flat_beta])

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        delta2 = min(orders.variables["delta2"], self.freedom(scaled, known)[0] / 2 + orders.shape)
        seen = (self.areas.sums(known) > 0)[self.areas.codes]
        return replace(
            orders,
            theta=np.where(seen, orders.theta, np.minimum(orders.theta, 2 * delta2)),
            beta=np.minimum(orders.beta, 2 * delta2),
            variables=orders.variables | {"delta2": delta2},
        )


class Likelihood(Part):
    """A likelihood that is not Gaussian. The areas' ``y`` and ``se`` are then a guide to it."""

    gaussian = False

    def log_constants(self) -> Array:
        """What the kernels leave out of each area's log likelihood."""
        raise NotImplementedError

    def tail(self, eta: Array, areas: Codes) -> Array:
        """P(Y < y) + P(Y = y)/2 for these areas, which lie along the last axis."""
        raise NotImplementedError


def student_scores(z: Array, share: Array, df: Array) -> Array:
    """The normal score of z when this ``share`` of its variance is that of a Student t."""
    from scipy.special import gammainccinv, log_ndtr, logsumexp, ndtr, ndtri_exp

    score, uncertain = z.copy(), np.isfinite(df) & (df > 0) & ~np.isnan(z)
    z, share = z[uncertain, None], share[uncertain, None]
    # Average over the χ² behind the t, at quantiles that are dense in its tails.
    grid = np.linspace(-7, 7, 57)
    levels, level = np.unique(df[uncertain], return_inverse=True)
    precision = (gammainccinv(levels[:, None] / 2, ndtr(grid)) / levels[:, None] * 2)[level]
    sd = np.sqrt(1 - share + share / np.maximum(precision, 1e-300))
    log_weights = -(grid**2) / 2 - logsumexp(-(grid**2) / 2)
    tail = logsumexp(log_ndtr(-np.abs(z) / sd) + log_weights, axis=1)
    score[uncertain] = -np.sign(z[:, 0]) * ndtri_exp(tail)
    return score
