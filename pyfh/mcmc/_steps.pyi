from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from pyfh.mcmc._density import Density
from pyfh.mcmc._proposals import Proposal

@disjoint_base
class Step: ...

@disjoint_base
class Update(Step):
    counts: np.ndarray
    def __init__(self, block: Sequence[int], chains: int) -> None: ...

@final
class Metropolis(Update):
    pilot_share: float
    def __init__(
        self,
        proposal: Proposal,
        pilot: Proposal | None,
        block: Sequence[int],
        size: int,
        chains: int,
    ) -> None: ...

@final
class Conditional(Update):
    def __init__(self, draw: Callable[..., Any], block: Sequence[int], chains: int) -> None: ...

@final
class Series(Step):
    def __init__(self, parts: Sequence[Step], weights: np.ndarray | None = None) -> None: ...

@final
class Chain:
    states: np.ndarray
    best: np.ndarray
    betas: np.ndarray
    swaps: np.ndarray
    round_trips: int
    def __init__(
        self,
        index: int,
        density: Density,
        steps: Sequence[Step],
        betas: np.ndarray,
        state: np.ndarray,
        seed: np.random.SeedSequence,
        generator: np.random.Generator | None,
    ) -> None: ...
    def copy(self) -> Chain: ...
    def record(self, points: np.ndarray, log_densities: np.ndarray, thin: int) -> None: ...
    def advance(self, iterations: int) -> None: ...

def scan(log_weights: np.ndarray, log_uniforms: np.ndarray, current: float) -> np.ndarray: ...
