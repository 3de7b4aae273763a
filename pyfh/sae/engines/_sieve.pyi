import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh.posterior import Array

@disjoint_base
class Sieve:
    def __init__(
        self,
        sites: NDArray[np.float32],
        design: NDArray[np.float32],
        ends: NDArray[np.intp],
        amounts: NDArray[np.float32],
    ) -> None: ...
    def at(self, delta2: float, beta: Array) -> float: ...
