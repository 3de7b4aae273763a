from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable
from typing_extensions import disjoint_base

__pyx_capi__: dict[str, Any]
SIGNATURE: str

@disjoint_base
class Raised(Density):
    def __init__(
        self, base: Density, starts: np.ndarray, ends: np.ndarray, height: float
    ) -> None: ...
    def lifts(self, points: np.ndarray) -> np.ndarray: ...

rosenbrock: LowLevelCallable

@disjoint_base
class Argument:
    def __init__(self, size: int) -> None: ...

@disjoint_base
class Density:
    source: Any
    lower: np.ndarray
    upper: np.ndarray
    size: int
    compiled: bool
    def __init__(self, source: Any, lower: np.ndarray, upper: np.ndarray) -> None: ...
    def evaluate(self, points: ArrayLike) -> np.ndarray: ...
