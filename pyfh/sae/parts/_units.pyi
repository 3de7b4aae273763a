from typing_extensions import disjoint_base

from pyfh.posterior import Array
from pyfh.sae.core._cells import Term

@disjoint_base
class UnitTerm(Term):
    def __init__(self, values: Array, shares: Array) -> None: ...
