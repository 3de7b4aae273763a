from typing_extensions import disjoint_base

from pyfh._kernels import Step
from pyfh.sae.core._cells import Cells

@disjoint_base
class Centred(Step):
    def __init__(self, cells: Cells, p: int, count: float) -> None: ...
