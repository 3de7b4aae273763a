from typing import final

from pyfh._kernels import Step

MOST_COEFFICIENTS: int

@final
class Sweeps(Step):
    def __init__(self, prior: dict[str, float], count: float) -> None: ...
