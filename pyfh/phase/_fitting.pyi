import numpy as np
from numpy.typing import NDArray

from pyfh.phase._arrays import Floats, Indices

__pyx_capi__: dict[str, object]

def fit(
    formula: int,
    terms: Floats,
    values: Floats,
    weights: Floats,
    offsets: Indices,
    starts: Floats,
    held: NDArray[np.uint8],
    fixed: NDArray[np.uint8],
    tied: bool,
    params: Floats,
    errors: Floats,
) -> None: ...
def fitted(formula: int, params: Floats, terms: Floats, offsets: Indices) -> Floats: ...
def evaluate(formula: int, params: Floats, terms: Floats) -> Floats: ...
def mixture(formula: int, params: Floats) -> Floats: ...
def are_allowed(formula: int, params: Floats) -> NDArray[np.bool_]: ...
