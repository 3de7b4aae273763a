from collections.abc import Sequence

from typing_extensions import disjoint_base

from pyfh.posterior import Array
from pyfh.sae.core._cells import Term

@disjoint_base
class CovariateTerm(Term):
    def __init__(
        self, covariates: Sequence[object], slopes: Array, trades: Array, per_unit: Array
    ) -> None: ...
