from typing import final

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array
from pyfh.sae.core._cells import Term
from pyfh.sae.engines._guide import Guide

@final
class Given(Term):
    def __init__(self, mean: Array, spread: Array, lane: int) -> None: ...

@final
class Walker:
    def __init__(
        self,
        work: Workspace,
        guide: Guide,
        areas: Step,
        errors: Array | None,
        slopes: Array,
        lane: int,
    ) -> None: ...
    def sweep(self, times: int) -> None: ...
    def begin(self, sloped: bool) -> None: ...
    def look(self, sloped: bool) -> None: ...
    def finish(self, log_ratio: float) -> bool: ...
    def shape(self) -> tuple[Array, Array]: ...
