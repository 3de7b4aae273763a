import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._kernels import Workspace
from pyfh.posterior import Array
from pyfh.sae.core._cells import Cells

@disjoint_base
class Sieve:
    def __init__(
        self,
        work: Workspace,
        cells: Cells,
        sites: NDArray[np.float32],
        design: NDArray[np.float32],
        ends: NDArray[np.intp],
        amounts: NDArray[np.float32],
    ) -> None: ...
    def heights(self, delta2: Array, beta: Array) -> Array: ...
