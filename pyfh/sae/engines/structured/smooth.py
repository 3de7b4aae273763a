"""Counts without constraints: θ is a linear function of x, and the likelihood has slopes."""

from collections.abc import Sequence

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.field import Precision
from pyfh.sae.core.sparse import LANES, Product
from pyfh.sae.engines.structured.system import Sites, System
from pyfh.sae.engines.structured.weigher import Position, Slopes
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.spec import Spec


class Smooth:
    """A `Weigher` whose cells are θ, and whose shadow is a `System`."""

    noises, acceptance = 0, 0.88

    def __init__(self, spec: Spec, seed: np.random.SeedSequence) -> None:
        assert spec.likelihood
        self._spec, self._rng = spec, np.random.default_rng(seed)
        self._density = spec.likelihood.density(spec.scaled, LANES)

    def fit(self, sightings: Sequence[Array], damping: float) -> System:
        """Sites with the slope and the curvature that the likelihood has on average."""
        theta = np.array(sightings)
        below, slope, above = (
            np.array([self._density.slopes(x + step) for x in theta]) for step in (-0.01, 0, 0.01)
        )
        precision = np.maximum((below - above).mean(axis=(0, 2)) / 0.02, 0)
        pull = slope.mean(axis=(0, 2)) + precision * theta.mean(axis=(0, 2))
        return System(self._spec, Sites(precision, pull))

    def adopt(self, shadow: System) -> None:
        self.system, self._rows = shadow, Product(shadow.form.placed(shadow.theta))
        self._precision, self._pull = (np.repeat(x[:, None], LANES, 1) for x in shadow.sites[:2])

    def parts(self, precisions: Sequence[Precision]) -> tuple[tuple[()], list[Array]]:
        return (), []

    def begin(self, parts: object, position: Position, sloped: bool) -> None:
        self._theta = position.cells

    def look(self, parts: object, x: Array, noise: Array, sloped: bool, last: bool) -> Position:
        self._theta = theta = self._rows(x)
        height = np.zeros(LANES)
        if last:
            excess = theta * (self._pull - self._precision * theta / 2) - self._density.values(
                theta
            )
            height = np.ones(len(theta)) @ excess
        return Position(x, theta, height)

    def slopes(self, parts: object) -> Slopes:
        slopes = self._density.slopes(self._theta) + self._precision * self._theta - self._pull
        return self._rows.back(slopes), np.empty((0, LANES))

    def finish(self, log_ratio: Array) -> Mask:
        return self._rng.standard_exponential(LANES) > -log_ratio

    def rest(self, parts: object, position: Position) -> None:
        pass

    def theta(self, position: Position, lane: int) -> Array:
        return position.cells[:, lane]

    def sightings(self, parts: object, position: Position) -> list[Array]:
        return [position.cells]
