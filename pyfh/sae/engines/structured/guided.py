"""Bounds and totals: x gives each cell a mean, and a walker takes its θ along within the region."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from pyfh._kernels import Workspace
from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.core._cells import Bounds, Cells
from pyfh.sae.core.field import Precision
from pyfh.sae.core.sparse import LANES
from pyfh.sae.engines._guide import Guide
from pyfh.sae.engines.chains import area_step
from pyfh.sae.engines.general import GuidePlan
from pyfh.sae.engines.structured._walker import Given, Walker
from pyfh.sae.engines.structured.shadow import Shadow, Sighting, fit_shadow
from pyfh.sae.engines.structured.split import Parts
from pyfh.sae.engines.structured.system import prior_of
from pyfh.sae.engines.structured.weigher import Position, Slopes
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.spec import Spec


class Guided:
    """A `Weigher` whose cells are rows of the means and of any shared sampling errors."""

    acceptance = 0.68

    def __init__(self, spec: Spec, seed: np.random.SeedSequence) -> None:
        self._spec, scaled, n = spec, spec.scaled, len(spec.areas)
        rows = 1 if spec.error_correlation is None else 2
        # The walkers read and write these.
        self._cells, self._slopes = np.zeros((2, rows, n, LANES))
        self._spread, self._walkers, self._thetas = np.ones((n, LANES)), [], []
        self._errors = self._cells[1] if rows > 1 else None
        density = spec.likelihood.density(scaled) if spec.likelihood else None
        cells: dict[Workspace, Cells] = {}
        areas, plan, bounds = (
            area_step(spec, seed, cells),
            GuidePlan(spec),
            Bounds(*spec.prior_bounds),
        )
        for lane, own in enumerate(seed.spawn(LANES)):
            data = SimpleNamespace(**vars(scaled.padded))
            data.direct = data.direct.copy()
            data.variance = data.variance * scaled.pad(prior_of(spec).rest, 1)
            work = Workspace(data, Stream(own), 0, spec.limits.rooms)
            work.theta[:n] = scaled.y / (1 + scaled.variance)
            term, unused = Given(self._cells[0], self._spread, lane), spec.prior.standardised(1)
            cells[work] = Cells(work, unused, [term], bounds, density, spec.anchors)
            guide = Guide(cells[work], plan)
            self._walkers.append(Walker(work, guide, areas(work), self._errors, self._slopes, lane))
            self._thetas.append(work.theta[:n])

    def fit(self, sightings: Sequence[Sighting], damping: float) -> Shadow:
        return fit_shadow(self._spec, sightings, damping)

    def adopt(self, shadow: Shadow) -> None:
        self._shadow, self.system, self.noises = shadow, shadow.system, shadow.split.count

    def parts(self, precisions: Sequence[Precision]) -> tuple[Parts, list[Array]]:
        parts = self._shadow.split.parts(precisions)
        return parts, self._shadow.drifted(parts.spread)

    def _weigh(self, wanted: bool) -> Array:
        found = self._shadow.weigh(self._cells[0], self._errors, self._spread, wanted)
        height, *self._shadow_slopes = found
        return height

    def begin(self, parts: Parts, position: Position, sloped: bool) -> None:
        self._cells[:], self._spread[:] = position.cells, parts.spread
        for walker in self._walkers:
            walker.begin(sloped)
        if sloped:
            self._weigh(False)

    def look(self, parts: Parts, x: Array, noise: Array, sloped: bool, last: bool) -> Position:
        split = self._shadow.split
        cells = np.array(
            [split.mean(parts, x, noise), *([split.errors(x)] if split.errors else [])]
        )
        self._cells[:], self._spread[:] = cells, parts.spread
        for walker in self._walkers:
            walker.look(sloped)
        return Position(x, cells, self._weigh(last))

    def slopes(self, parts: Parts) -> Slopes:
        split, (in_mean, in_errors) = self._shadow.split, self._shadow_slopes
        in_x, in_noise = split.back(parts, self._slopes[0] - in_mean)
        if split.errors:
            in_x += split.errors.back(self._slopes[1] - in_errors)
        return in_x, in_noise

    def finish(self, log_ratio: Array) -> Mask:
        return np.array([x.finish(r) for x, r in zip(self._walkers, log_ratio, strict=True)])

    def rest(self, parts: Parts, position: Position) -> None:
        self._cells[:], self._spread[:] = position.cells, parts.spread
        for walker in self._walkers:
            walker.sweep(2)

    def theta(self, position: Position, lane: int) -> Array:
        return self._thetas[lane]

    def sightings(self, parts: Parts, position: Position) -> list[Sighting]:
        self.begin(parts, position, True)
        mean, errors = position.cells[0], position.cells[1:].sum(axis=0)
        return [
            Sighting(mean[:, k], errors[:, k], parts.spread[:, k], *walker.shape())
            for k, walker in enumerate(self._walkers)
        ]
