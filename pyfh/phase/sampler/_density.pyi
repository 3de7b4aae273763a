from typing import Any, final

from pyfh._random import Stream
from pyfh.phase._arrays import Floats
from pyfh.phase._noise import Noise

@final
class Density:
    def __init__(
        self,
        noise: Noise,
        stream: Stream,
        learned: Any,
        guide_values: Floats,
        anchor: Floats,
        inner: list[int],
        tied: bool,
        prior: Floats,
    ) -> None: ...
    def evaluate(self, shared: Floats, scales: Floats, bands: Floats, out: Floats) -> None: ...
