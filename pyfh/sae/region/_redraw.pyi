from typing_extensions import disjoint_base

from pyfh.sae.region.limits import Layout

@disjoint_base
class Redraw:
    def __init__(self, layout: Layout) -> None: ...
