from typing_extensions import disjoint_base

from pyfh.posterior import Array
from pyfh.sae.core._cells import Curve

@disjoint_base
class Exponential(Curve):
    def __init__(self, offset: Array, unit: Array, logit: bool) -> None: ...
