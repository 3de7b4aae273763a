from typing import final

from scipy import LowLevelCallable

from pyfh._random import Stream
from pyfh.posterior import Array

@final
class Region:
    def __init__(self, lower: Array, weight: Array, amount: float) -> None: ...
    def log_probability(self, mean: Array, sd: Array, tolerance: float) -> float: ...

@final
class Target:
    def __init__(
        self, scaled: object, region: Region, prior: dict[str, float], tolerance: float
    ) -> None: ...
    def compiled(self) -> LowLevelCallable: ...
    def __call__(self, x: Array) -> float: ...

@final
class AreaStage:
    def __init__(
        self, target: Target, stream: Stream, points: Array, theta: Array, sweeps: int
    ) -> None: ...
    @property
    def steps(self) -> int: ...
    def advance(self, steps: int) -> None: ...
