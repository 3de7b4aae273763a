from typing import final

from pyfh._kernels import Workspace
from pyfh._random import Stream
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
class Exact:
    def __init__(self, table: Table, fits: Fits, areas: Array) -> None: ...

@final
class Run:
    def __init__(self, exact: Exact, stream: Stream, theta: Array, rows: Array) -> None: ...
    def advance(self, draws: int) -> None: ...
