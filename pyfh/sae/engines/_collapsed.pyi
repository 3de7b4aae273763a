from typing import final

from typing_extensions import disjoint_base

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array
from pyfh.sae.engines._centred import Centred
from pyfh.sae.engines._guide import Guide

@final
class Outline:
    def __init__(
        self, nodes: Array, beta: Array, factor: Array, chances: Array, tilts: Array, rough: bool
    ) -> None: ...

@disjoint_base
class Collapsed(Step):
    def __init__(self, work: Workspace, guide: Guide, centred: Centred, steady: bool) -> None: ...
    def follow(self, outline: Outline, restart: bool) -> None: ...
