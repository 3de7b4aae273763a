import numpy as np
from numpy.typing import NDArray

from pyfh.sae.inputs.columns import Codes

def errors_at(
    table: NDArray[np.float32], places: NDArray[np.uint16], start: Codes
) -> NDArray[np.float32]: ...
def places_at(
    table: NDArray[np.uint16], latent: NDArray[np.float32], scales: NDArray[np.float32]
) -> NDArray[np.uint16]: ...
