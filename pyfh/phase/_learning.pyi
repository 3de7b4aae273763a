from typing import Any, final

from pyfh.phase._noise import Noise

@final
class Learner:
    def __init__(
        self, survey: Any, noise: Noise, constrained: bool, priors: tuple[float, ...], out: Any
    ) -> None: ...
    def run(self, first: int, last: int) -> None: ...
