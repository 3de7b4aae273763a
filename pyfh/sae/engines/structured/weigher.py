"""What `Lanes` asks of the part of a model that is not Gaussian.

Each kind fits a *shadow*: a `System` whose Gaussian sites have about the effect of the likelihood
and the constraints. That only supplies the coordinates in which the chains move, so its errors cost
time and nothing else. Arrays have a last axis for the four chains.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pyfh.posterior import Array
from pyfh.sae.core.field import Precision
from pyfh.sae.engines.structured.system import System
from pyfh.sae.inputs.columns import Mask


class Position(NamedTuple):
    """x, and the ``cells`` that follow from it, in whatever form the weigher keeps them.

    ``height`` is the log of the shadow's likelihood over the true one, but for any part of the
    latter that `Weigher.finish` accounts for.
    """

    x: Array
    cells: Array
    height: Array


#: The slope of the true weight over the shadow's, in x and in the weigher's own noises.
Slopes = tuple[Array, Array]


class Weigher(Protocol):
    """``parts`` is what it works out from the parameters alone."""

    system: System
    #: How many standard normals it needs beside those of x.
    noises: int
    #: The share of Hamiltonian moves to aim at. No step is short enough to cure a noisy weight.
    acceptance: float

    def fit(self, sightings: Sequence[Any], damping: float) -> Any:
        """A shadow from what `sightings` gave. ``damping``, up to 1, holds it near to those."""

    def adopt(self, shadow: Any) -> None: ...

    def parts(self, precisions: Sequence[Precision]) -> tuple[Any, list[Array]]:
        """With them, the weights of any terms that the shadow has beyond the fields'."""

    def begin(self, parts: Any, position: Position, sloped: bool) -> None:
        """Start a move."""

    def look(self, parts: Any, x: Array, noise: Array, sloped: bool, last: bool) -> Position:
        """Go on to x. Only the ``last`` position of a move needs its height."""

    def slopes(self, parts: Any) -> Slopes:
        """Where it began or last looked."""

    def finish(self, log_ratio: Array) -> Mask:
        """Which chains stay where it last looked."""

    def rest(self, parts: Any, position: Position) -> None:
        """Update whatever the moves leave alone."""

    def theta(self, position: Position, lane: int) -> Array: ...

    def sightings(self, parts: Any, position: Position) -> list[Any]: ...
