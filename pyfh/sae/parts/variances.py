"""``df=``: sampling variances that are themselves estimates (You and Chapman 2006)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Family, Orders, Part, student_scores
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Codes, Columns, Mask
from pyfh.sae.registry import Options


def bind(options: Options, columns: Columns, areas: Areas) -> Part:
    if options["smooth"] is not None:
        raise InputError(
            "df= and smooth= do not combine: df describes each area's own variance estimate, "
            "which smoothing replaces. Choose one."
        )
    return EstimatedVariances(columns.positive(options["df"], "df", areas.se > 0), areas.se > 0)


@dataclass(frozen=True, eq=False)
class EstimatedVariances(Part):
    given: Array
    noisy: Mask
    keyword, gaussian = "df", False

    @property
    def df(self) -> Array:
        return np.where(self.noisy, self.given, np.inf)

    def arguments(self) -> dict[str, Any]:
        return {"df": self.given}

    def family(self) -> Family:
        """With its variance integrated out, a direct estimate is a Student t."""
        return Family("student", self.df)

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        return replace(orders, data=np.minimum(orders.data, self.df))

    def scores(self, z: Array, data_share: Array, fitted: pd.Series) -> Array:
        return student_scores(z, data_share, self.df)

    def data_scores(self, z: Array, areas: Codes) -> Array:
        from scipy.special import ndtri, stdtr

        return -ndtri(stdtr(self.df[areas], -z))
