from typing import final

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array

@final
class Table:
    def __init__(self, start: float, spacing: float, density: Array) -> None: ...
    def quantile(self, probability: float) -> float: ...

@final
class Fits:
    def __init__(self, work: Workspace, nodes: Array) -> None: ...
    def at(self, log_delta2: float) -> Array: ...

@final
class Exact(Step):
    def __init__(self, work: Workspace, table: Table, fits: Fits) -> None: ...
