import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array

@disjoint_base
class ConstrainedAreas(Step):
    def __init__(
        self,
        work: Workspace,
        limits: Array,
        firmness: Array,
        singles: NDArray[np.intc],
        starts: NDArray[np.intc],
        matchings: NDArray[np.intc],
    ) -> None: ...
