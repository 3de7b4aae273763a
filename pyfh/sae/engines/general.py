"""The steps for any model: whatever its parts write, and whatever its likelihood."""

import numpy as np

from pyfh._kernels import Workspace
from pyfh.sae.core._cells import Bounds, Cells
from pyfh.sae.engines._centred import Centred
from pyfh.sae.engines._collapsed import Collapsed
from pyfh.sae.engines._guide import Guide, Laplace
from pyfh.sae.engines._leaps import Leaps
from pyfh.sae.engines._sieve import Sieve
from pyfh.sae.engines.outline import Shape, by_laplace, find_outline
from pyfh.sae.engines.sieve import sites
from pyfh.sae.spec import Spec

# No draw comes near a standardised bound beyond this, and measuring from it would lose digits.
_FAR = 1e8


class GuidePlan:
    """The region, as a `Guide` takes it. An area *moves* if it is active and not fixed."""

    def __init__(self, spec: Spec) -> None:
        limits, n = spec.limits, spec.scaled.size
        moves = limits.free[:n] & (spec.scaled.padded.active > 0)
        lower = np.where(moves & (limits.lower[:n] > -_FAR), limits.lower[:n], -np.inf)
        upper = np.where(moves & (limits.upper[:n] < _FAR), limits.upper[:n], np.inf)
        self.moves, self.bounds = moves.astype(float), Bounds(lower, upper)
        self.room_bounds = Bounds(limits.lower[n:], limits.upper[n:])
        self.curve, self.amounts, self.firmness = spec.curve, limits.amounts, limits.firmness
        counted = limits.total[:n] >= 0
        self.weight = limits.weight[:n] * counted
        self.total = np.where(counted, limits.total[:n], len(limits.amounts)).astype(np.intc)
        self.runs = np.flatnonzero(np.diff(self.total, prepend=-1, append=-1)).astype(np.intc)
        # The speed's numerator is a polynomial that is zero on each bound (see guide.h).
        below, above = np.isfinite(lower), np.isfinite(upper)
        self.first_unbounded = np.append(~below & ~above, True).argmax()
        # Whether a redraw renews every area that is not fixed, in a model with nothing else.
        renewed = (moves & (below | above)) == limits.free[:n]
        self.complete = bool(renewed.all()) and not (spec.parts or spec.curve)
        self.shape = np.array(
            [
                np.where(below, lower, np.where(above, upper, 0)),
                ~below & ~above,
                np.where(below, 1, -1 * above),
                -1 / (upper - lower),
            ]
        )


class General:
    """Makes each chain's step for the parameters, and keeps their shared outline up to date."""

    def __init__(self, spec: Spec, seed: np.random.SeedSequence) -> None:
        scaled, self._rng = spec.scaled, np.random.default_rng(seed)
        self.spec, self.plan = spec, GuidePlan(spec)
        self.bounds = Bounds(*spec.prior_bounds)
        self.terms = {part: part.step(scaled) for part in spec.parts if part.in_prior}
        self.density = spec.likelihood.density(scaled) if spec.likelihood else None
        self.cells: dict[Workspace, Cells] = {}
        self.steps: list[Collapsed] = []
        self._laplace: Laplace | None = None

    def step(self, work: Workspace) -> Collapsed:
        spec, scaled = self.spec, self.spec.scaled
        terms = [make(work, work.values[spec.places[part]]) for part, make in self.terms.items()]
        prior = spec.prior.standardised(scaled.scale)
        self.cells[work] = cells = Cells(
            work, prior, terms, self.bounds, self.density, spec.anchors
        )
        guide = Guide(cells, self.plan)
        self._laplace = self._laplace or Laplace(work, guide)
        centred = Centred(cells, scaled.X.shape[1], float(scaled.active.sum()))
        steady = all(part is spec.likelihood for part in spec.parts)
        self.steps.append(Collapsed(work, guide, centred, steady, self.plan.complete))
        return self.steps[-1]

    def survey(self, restart: bool) -> None:
        """Outline the posterior, given the first chain's parts as they now stand."""
        assert self._laplace is not None
        shape, tilts = by_laplace(self._laplace, *self.spec.scaled.X.shape)
        arrays = sites(self.spec, tilts)
        sieves = [
            Sieve(work, cells, *arrays) if arrays else None for work, cells in self.cells.items()
        ]
        heights = (sieves[0] or self._laplace).heights
        outline = find_outline(
            shape, heights, self._rng, cheap=arrays is not None, bent=self._bent(shape)
        )
        for step, sieve in zip(self.steps, sieves, strict=True):
            step.follow(Leaps(outline, sieve), tilts, restart)

    def _bent(self, shape: Shape) -> bool:
        """Whether the regression lies beyond most areas' bounds. It can then tilt until it meets
        one bound or another, so the posterior of β is a boomerang.
        """
        line = self.spec.scaled.X @ shape.centres[shape.heights.argmax()]
        lower, upper = self.spec.prior_bounds[:, : len(line)]
        return bool(((line < lower) | (upper < line)).mean() > 0.5)
