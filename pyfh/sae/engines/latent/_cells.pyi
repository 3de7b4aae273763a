from typing_extensions import disjoint_base

from pyfh.posterior import Array
from pyfh.sae.engines.latent.cells import Cells

CURVES: tuple[str | None, ...]
FAMILIES: tuple[str, ...]

@disjoint_base
class Evaluator:
    def __init__(self, cells: Cells) -> None: ...
    def at(self, eta: Array) -> Array: ...
    def tilted(self, given: Array, nodes: Array, log_weights: Array) -> Array: ...
