"""An area's value is an average over its N units, so its variance is δ² + τ²/N.

The covariates explain an unknown part of the units' variation. So τ is a share of the units' own
sd, uniform from 0 to 1; ``unit_share`` is that share squared.
"""

from dataclasses import dataclass

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.field import Field, Parameter, Share, independent
from pyfh.sae.core.part import Part, Variable
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled


@dataclass(frozen=True, eq=False)
class FewUnits(Part):
    """``most`` is each area's unit variance over its N, on the model's scale."""

    most: Array
    keyword = "population"

    def variables(self, scaled: Scaled) -> list[Variable]:
        return [Variable("unit_share")]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Share("unit_share", power=0.5)]

    def fields(self, scaled: Scaled) -> list[Field]:
        cells, loading = np.arange(len(self.most)), np.sqrt(self.most) / scaled.unit
        return [independent("own", cells, lambda values: values["unit_share"], loading=loading)]
