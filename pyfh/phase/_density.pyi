from collections.abc import Sequence
from typing import final

from scipy import LowLevelCallable

from pyfh.phase._arrays import Floats

@final
class Density:
    def __init__(
        self,
        formula: int,
        terms: Floats,
        values: Floats,
        weights: Floats,
        anchor: Floats,
        tied: bool,
        roles: Sequence[int],
        priors: Floats,
        constant: float,
    ) -> None: ...
    def evaluate(self, points: Floats) -> tuple[Floats, Floats]: ...
    def compiled(self) -> LowLevelCallable: ...
