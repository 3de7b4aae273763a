from typing import final

from pyfh.posterior import Array

@final
class Tally:
    def __init__(self, draws: Array, thin: int) -> None: ...

def measures(tallies: list[Tally]) -> Array: ...
def screen(draws: Array, thin: int = 1) -> Array: ...
