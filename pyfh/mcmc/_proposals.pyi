from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from pyfh._random import Stream
from pyfh.mcmc._frame import Frame
from pyfh.mcmc.mixture import Mixture

__pyx_capi__: dict[str, Any]

@disjoint_base
class Proposal:
    size: int
    state: np.ndarray
    def __init__(self, size: int, chains: int, width: int) -> None: ...
    def forget(self) -> None: ...

@final
class Walk(Proposal):
    acceptance: float
    def __init__(self, size: int, chains: int) -> None: ...
    def reshape(self, frame: Frame) -> None: ...

@final
class Axes(Proposal):
    tuning: bool
    scales: np.ndarray
    def __init__(self, size: int, chains: int) -> None: ...
    def reshape(self, frame: Frame) -> None: ...

@final
class Student(Proposal):
    mixture: Mixture
    def __init__(self, size: int, chains: int) -> None: ...
    def reshape(self, mixture: Mixture) -> None: ...
    def sample(self, stream: Stream, n: int) -> tuple[np.ndarray, np.ndarray]: ...
    def evaluate(self, points: np.ndarray) -> np.ndarray: ...

@final
class Local(Proposal):
    stretching: float
    def __init__(self, student: Student, most_components: int) -> None: ...

@final
class Written(Proposal):
    def __init__(
        self,
        size: int,
        draw: Callable[..., Any],
        log_density: Callable[..., Any] | None,
        symmetric: bool,
    ) -> None: ...

@final
class Blend(Proposal):
    parts: tuple[Proposal, ...]
    shares: np.ndarray
    def __init__(self, parts: Sequence[Proposal], weights: np.ndarray, chains: int) -> None: ...
