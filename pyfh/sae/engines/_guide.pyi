from typing_extensions import disjoint_base

from pyfh._kernels import Workspace
from pyfh.posterior import Array
from pyfh.sae.core._cells import Cells

@disjoint_base
class Guide:
    def __init__(self, cells: Cells, plan: object) -> None: ...

@disjoint_base
class Laplace:
    def __init__(self, work: Workspace, guide: Guide) -> None: ...
    def tilts(self) -> Array: ...
    def fit(self, delta2: Array, beta: Array, factor: Array) -> Array: ...
