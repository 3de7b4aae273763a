from typing import final

from pyfh.posterior import Array
from pyfh.sae.core._cells import Cells
from pyfh.sae.engines._sieve import Sieve

@final
class Outline:
    def __init__(
        self, nodes: Array, beta: Array, factor: Array, chances: Array, tilts: Array, rough: bool
    ) -> None: ...
    @property
    def tilts(self) -> Array: ...

@final
class Leaps:
    def __init__(self, outline: Outline, cells: Cells, sieve: Sieve | None) -> None: ...
