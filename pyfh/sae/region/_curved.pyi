import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._kernels import Step
from pyfh.sae.core._cells import Cells, Curve

@disjoint_base
class CurvedAreas(Step):
    def __init__(
        self, cells: Cells, curve: Curve | None, limits: object, matchings: NDArray[np.intc]
    ) -> None: ...
