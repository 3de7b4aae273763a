from typing import final

from pyfh._kernels import Step, Workspace

MOST_COEFFICIENTS: int

@final
class Sweeps(Step):
    def __init__(self, work: Workspace, prior: dict[str, float]) -> None: ...
