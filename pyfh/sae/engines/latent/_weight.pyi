from typing_extensions import disjoint_base

from pyfh.sae.engines.latent.target import Target

@disjoint_base
class Weight:
    def __init__(self, target: Target) -> None: ...

@disjoint_base
class Following(Weight): ...
