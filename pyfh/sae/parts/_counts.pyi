from typing_extensions import disjoint_base

from pyfh.posterior import Array
from pyfh.sae.core._cells import Density

@disjoint_base
class CountDensity(Density):
    def __init__(
        self, offset: Array, unit: Array, logit: bool, events: Array, size: Array
    ) -> None: ...
