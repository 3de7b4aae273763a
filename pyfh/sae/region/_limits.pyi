import numpy as np
from numpy.typing import NDArray

from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes

def enter(limits: object, theta: Array, spread: Array) -> None: ...
def paired(orders: Codes, counts: Codes, stream: Stream) -> NDArray[np.intc]: ...
def laid_out(limits: object, areas: Codes) -> tuple[Array, Codes, Codes, Codes]: ...
