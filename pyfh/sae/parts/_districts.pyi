import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from pyfh._kernels import Step, Workspace
from pyfh.posterior import Array
from pyfh.sae.core._cells import Term

@disjoint_base
class DistrictTerm(Term):
    def __init__(
        self,
        work: Workspace,
        values: Array,
        prior: dict[str, float],
        district: NDArray[np.intc],
        loading: Array,
        directions: Array,
        levels: Array,
    ) -> None: ...

@disjoint_base
class Fused(Step):
    def __init__(
        self,
        work: Workspace,
        values: Array,
        prior: dict[str, float],
        tau_prior: dict[str, float],
        district: NDArray[np.intc],
        loading: Array,
        mass: Array,
        centres: Array,
        within: Array,
    ) -> None: ...
