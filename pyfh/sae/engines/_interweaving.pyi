from collections.abc import Sequence

from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from pyfh._kernels import Step

@disjoint_base
class Directions:
    def __init__(self, vectors: Sequence[tuple[ArrayLike, ArrayLike]]) -> None: ...

@disjoint_base
class Interweaving(Step):
    def __init__(self, plan: object) -> None: ...
