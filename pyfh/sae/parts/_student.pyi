from typing_extensions import disjoint_base

from pyfh._kernels import Workspace
from pyfh.posterior import Array
from pyfh.sae.core._cells import Term

@disjoint_base
class StudentTerm(Term):
    def __init__(self, work: Workspace, values: Array, areas: int, df: float) -> None: ...
