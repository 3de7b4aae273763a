"""An area's value is an average over its N units, so its variance is δ² + τ²/N.

The covariates explain an unknown part of the units' variation. So τ is a share of the units' own
sd, uniform from 0 to 1; ``unit_share`` is that share squared.
"""

from dataclasses import dataclass

import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.core.part import Maker, Part, Variable
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.parts._units import UnitTerm


@dataclass(frozen=True, eq=False)
class FewUnits(Part):
    """``most`` is each area's unit variance over its N, on the model's scale."""

    most: Array
    keyword = "population"

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("unit_share")]

    def step(self, scaled: Scaled) -> Maker:
        shares = self.most / scaled.unit**2
        return lambda work, values: UnitTerm(values, shares)

    def spread(self, spread: Array, scaled: Scaled, fitted: pd.Series) -> Array:
        return spread + fitted["unit_share"] * self.most / scaled.unit**2
