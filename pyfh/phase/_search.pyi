from typing import final

from scipy import LowLevelCallable

from pyfh.phase._arrays import Floats, Indices

@final
class Objective:
    def __init__(
        self,
        formula: int,
        base: Floats,
        design: Floats,
        spans: Indices,
        checks: int,
        values: Floats,
        weights: Floats,
        offsets: Indices,
        starts: Floats,
        box: Floats,
        tied: bool,
        slack: float,
    ) -> None: ...
    def mean_rms(self, x: Floats) -> float: ...
    def compiled(self) -> LowLevelCallable: ...
