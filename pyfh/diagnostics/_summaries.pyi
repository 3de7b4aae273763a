from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def summaries(draws: NDArray[np.float64], shares: Sequence[float]) -> NDArray[np.float64]: ...
