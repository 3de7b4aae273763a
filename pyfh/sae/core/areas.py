"""The areas' data, as every layer sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.core.link import Link
from pyfh.sae.inputs.columns import Mask


@dataclass(frozen=True, eq=False)
class Areas:
    """One entry for each area, in input order.

    ``direct`` and ``direct_se`` are as given. ``y`` and ``se`` are what the model sees: they are
    transformed and smoothed, and NaN for an unsampled area.
    """

    labels: pd.Index
    direct: Array
    direct_se: Array
    y: Array
    se: Array
    X: Array
    coefficients: list[str]
    effect_scale: Array
    link: Link

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sampled(self) -> Mask:
        return ~np.isnan(self.y)

    @cached_property
    def exact(self) -> Mask:
        return self.se == 0
