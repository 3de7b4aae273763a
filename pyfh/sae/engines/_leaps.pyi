from typing import final

from pyfh.posterior import Array
from pyfh.sae.engines._sieve import Sieve

@final
class Outline:
    def __init__(
        self, nodes: Array, beta: Array, factor: Array, chances: Array, rough: bool
    ) -> None: ...

@final
class Leaps:
    def __init__(self, outline: Outline, sieve: Sieve | None) -> None: ...
