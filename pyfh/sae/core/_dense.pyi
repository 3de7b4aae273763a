import numpy as np
from numpy.typing import NDArray

from pyfh.posterior import Array

__pyx_capi__: dict[str, object]

def axes(matrix: Array) -> tuple[Array, Array]: ...
def residuals(matrix: Array, y: Array) -> Array: ...
def centred_ranks(table: NDArray[np.float32]) -> Array: ...
