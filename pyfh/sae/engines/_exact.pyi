from typing_extensions import disjoint_base

from pyfh._kernels import Step
from pyfh.posterior import Array

@disjoint_base
class Exact(Step):
    def __init__(self, log_delta2: Array, nodes: Array, fits: Array) -> None: ...
