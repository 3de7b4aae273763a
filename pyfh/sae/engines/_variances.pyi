from typing_extensions import disjoint_base

from pyfh._kernels import Step
from pyfh.posterior import Array

@disjoint_base
class Variances(Step):
    def __init__(self, df: Array, estimates: Array) -> None: ...
