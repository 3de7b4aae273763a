from collections.abc import Iterable

from typing_extensions import disjoint_base

from pyfh._kernels import Workspace
from pyfh.posterior import Array

@disjoint_base
class Bounds:
    def __init__(self, lower: Array, upper: Array) -> None: ...
    def log_mass(self, mean: Array, sd: Array) -> float: ...
    def moments(self, mean: Array, sd: Array) -> Array: ...

@disjoint_base
class Density:
    def values(self, theta: Array) -> Array: ...
    def slopes(self, theta: Array) -> Array: ...

@disjoint_base
class Curve:
    def values(self, theta: Array) -> Array: ...

@disjoint_base
class Term: ...

@disjoint_base
class Cells:
    def __init__(
        self,
        work: Workspace,
        prior: dict[str, float],
        terms: Iterable[Term],
        bounds: Bounds,
        density: Density | None,
        anchors: tuple[object, Array, Array],
    ) -> None: ...
