from typing_extensions import disjoint_base

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array
from pyfh.sae.engines._centred import Centred
from pyfh.sae.engines._guide import Guide
from pyfh.sae.engines._leaps import Leaps

@disjoint_base
class Collapsed(Step):
    def __init__(
        self, work: Workspace, guide: Guide, centred: Centred, steady: bool, complete: bool
    ) -> None: ...
    def follow(self, proposals: Leaps, tilts: Array, restart: bool) -> None: ...
