"""``residual=StudentT()``: area effects with heavy tails."""

from dataclasses import dataclass, replace
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Field, Parameter, Values, Variance, constant, independent
from pyfh.sae.core.part import Orders, Part, Variable, student_scores
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.registry import Options


@dataclass(frozen=True)
class Freedom(Parameter):
    """Degrees of freedom, which less 2 are Gamma(2, rate 0.1) (Juárez and Steel 2010)."""

    limits, start, range = (-6.0, 6.0), 2.5, (2.0, np.inf)

    def value(self, x: Array) -> Array:
        return 2 + np.exp(x)

    def log_prior(self, x: Array) -> Array:
        return 2 * x - 0.1 * np.exp(x)

    def smooth(self, x: Array) -> Array:
        return 1 / self.value(x)

    def bounded(self, x: Array, centre: float) -> Array:
        return self.smooth(x)


@dataclass(frozen=True)
class StudentT(Part):
    """Each area's effect is δ times a Student t, so that a few odd areas do not inflate δ.

    Unless ``df`` is given it is learned, with df - 2 ~ Gamma(2, rate 0.1), and is a row of the
    summary. With `SAR`, times or several responses no row has an independent effect, so each gets
    a further one for these tails, whose squared scale is ``residual2``.
    """

    df: float | None = None
    keyword, gaussian = "residual", False

    def __post_init__(self) -> None:
        if self.df is not None and not (isinstance(self.df, Real) and 1 <= self.df < np.inf):
            raise InputError(f"StudentT's df must be a number of at least 1, not {self.df!r}.")

    def bind(self, options: Options, columns: Columns, areas: Areas) -> Part:
        return self

    def arguments(self) -> dict[str, Any]:
        return {"residual": self}

    def settings(self) -> dict[str, str]:
        return {"Area effects": f"Student t, with {self.df or 'learned'} degrees of freedom"}

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [] if self.df else [Variable("df")]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [] if self.df else [Freedom("df")]

    def tails(self, values: Values) -> Array:
        return self.df * constant(values) if self.df else values["df"]

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        # A learned df is above 2, and its prior leaves the variance finite.
        return replace(orders, theta=np.minimum(orders.theta, self.df or 2.5))

    def scores(self, z: Array, data_share: Array, fitted: pd.Series) -> Array:
        return student_scores(z, 1 - data_share, np.full(len(z), self.df or fitted["df"]))


@dataclass(frozen=True, eq=False)
class Residuals(Part):
    """An independent effect for each cell. Its ``prior`` is flat on the variance near zero."""

    prior: VariancePrior

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("residual2", scaled.scale**2)]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Variance("residual2", self.prior, scaled.scale)]

    def fields(self, scaled: Scaled) -> list[Field]:
        return [independent("own", np.arange(len(scaled.y)), itemgetter("residual2"))]

    def straightened(self, coordinates: Values, back: bool) -> Values:
        """The data tell the sum of this variance and the next most local, but not their ratio."""
        if not (name := next((x for x in ("time2", "delta2") if x in coordinates), None)):
            return coordinates
        other, own = coordinates[name], coordinates["residual2"]
        if back:
            other, own = other - np.logaddexp(0, own), other - np.logaddexp(0, -own)
        else:
            other, own = np.logaddexp(other, own), own - other
        return {**coordinates, name: other, "residual2": own}
