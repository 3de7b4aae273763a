from typing import Any, final

@final
class Noise:
    def __init__(self, survey: Any, level_sd: float) -> None: ...
