import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor
from pyfh.sae.engines.latent import layout
from pyfh.sae.engines.latent.target import Target

@disjoint_base
class State:
    def __init__(self, factor: Factor, normals: int, size: int, cells: int, terms: int) -> None: ...

@disjoint_base
class Given:
    def __init__(self, given: layout.Given) -> None: ...

@disjoint_base
class Chains:
    @property
    def accepted(self) -> Array: ...
    def __init__(self, target: Target, stream: Stream, terms: int) -> None: ...
    def start(self, weights: Array, spread: float) -> Array: ...
    def run(
        self,
        weights: Array,
        log_prior: Array,
        current: Array,
        ends: NDArray[np.intp],
        kicks: Array | None,
        held: NDArray[np.intp],
    ) -> None: ...
    def record(self, t: Array, picked: Array) -> None: ...
