from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._random import Stream
from pyfh.posterior import Array

def aligned(rows: int) -> Array: ...
def postorder(ends: NDArray[np.intc], left: NDArray[np.intc]) -> NDArray[np.intc]: ...

@disjoint_base
class Pattern:
    @property
    def start(self) -> NDArray[np.intc]: ...
    @property
    def row(self) -> Any: ...
    def __init__(
        self, ends: NDArray[np.intc], left: NDArray[np.intc], negative: int, dense: int, most: int
    ) -> None: ...
    def locate(self, rows: NDArray[np.intc], columns: NDArray[np.intc]) -> NDArray[np.intp]: ...

@disjoint_base
class Factor:
    @property
    def entries(self) -> Array: ...
    def __init__(
        self,
        pattern: Pattern,
        base: Array,
        ends: Any,
        places: Any,
        values: Array,
        own_places: Any,
        shapes: Array,
    ) -> None: ...
    @property
    def own_precision(self) -> Array: ...
    def compute(self, weights: Array) -> Array: ...
    def colour(self, x: Array, centred: bool = True) -> None: ...
    def pull_back(self, x: Array) -> None: ...
    def invert(self) -> None: ...
    def draw(
        self,
        weights: Array,
        stream: Stream,
        rows: Rows,
        slots: NDArray[np.intp],
        cells: Array,
        others: Array,
    ) -> None: ...

@disjoint_base
class Rows:
    def __init__(self, matrix: Any) -> None: ...
