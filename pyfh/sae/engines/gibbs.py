"""The Gibbs sampler of Chen, Nandram and Cruze (2019), for independent Gaussian areas.

It takes bounds that condition the posterior, one set of totals, and estimated variances.
"""

from collections.abc import Callable

import numpy as np

from pyfh._kernels import Areas, Chain, OverrelaxedAreas, Regression, Step, Workspace
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.errors import SamplingError
from pyfh.posterior import Array
from pyfh.sae.engines._interweaving import Interweaving
from pyfh.sae.engines._variances import Variances
from pyfh.sae.engines.draws import user_units
from pyfh.sae.engines.interweaving import Plan
from pyfh.sae.engines.sampler import PILOT, Sampler
from pyfh.sae.region._constrained import ConstrainedAreas
from pyfh.sae.spec import Spec

BURN = 100
# Gibbs steps alone mix well while δ² stays above this multiple of most sampling variances.
WEAK = 0.5
# Left to itself, thinning stops where one more run would update this many areas.
MOST_UPDATES = 2e9
# A gamma variable with this shape is constant to rounding error, so no loop needs a branch.
_KNOWN = 1e100


class Gibbs(Sampler):
    """A Markov chain for each seed, started apart."""

    def __init__(self, spec: Spec, schedule: Schedule) -> None:
        scaled, (n, p) = spec.scaled, spec.scaled.X.shape
        super().__init__(spec, schedule, "gibbs", n * (p + 8))
        seeds, self.chains = schedule.seeds.spawn(schedule.chains), []
        prior, area_step = spec.prior.standardised(scaled.scale), _area_step(spec, seeds[0])
        for seed in seeds:
            work = Workspace(scaled.padded, Stream(seed), spec.constrained and spec.limits.rooms)
            work.disperse()
            steps: list[Step] = [Regression(work, prior, scaled.active.sum(), bool(spec.features))]
            if spec.family.kind == "student":
                df = np.where(scaled.sampled, np.fmin(spec.family.df, _KNOWN), _KNOWN)
                steps.append(Variances(scaled.pad(df, _KNOWN), scaled.padded.variance))
            self.chains.append(Chain(work, [*steps, area_step(work)], user_units(spec)))
        # The pilot's draws, if they can open the sample.
        self._opening: tuple[Array, Array] | None = None
        self._burn_in(BURN if schedule.burn is None else schedule.burn)

    @property
    def most_thin(self) -> int:
        updates = len(self.spec.areas) * max(self.schedule.kept, PILOT)
        return int(min(max(MOST_UPDATES / updates, 10), 2000))

    def _advance(self, iterations: int, label: str) -> None:
        with self.timed(iterations):
            self.run([chain.advance for chain in self.chains], iterations, self.work, label)

    def _burn_in(self, iterations: int) -> None:
        spec, weak = self.spec, True
        # The plain model's Gibbs sampler stays the classic one, to compare with others.
        if spec.features and iterations >= BURN:
            delta2 = self.keep(10, BURN // 10, "Warming up")[1][:, 3:, 0]
            variances = np.sort(spec.scaled.variance[spec.scaled.active])
            weak = not delta2.min() > WEAK * variances[3 * len(variances) // 4]
        if spec.features and weak:
            for hold_maxima in (True, False) if spec.limits.rooms else (True,):
                plan = Plan(spec, hold_maxima)
                for chain in self.chains:
                    chain.insert(1, Interweaving(plan))
        self._advance(iterations - self.iterations, "Warming up")
        for chain in self.chains:
            chain.settle()

    def open_with(self, theta: Array, rows: Array) -> None:
        self._opening = theta, rows

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        shape = len(self.chains), draws
        theta = np.empty((*shape, len(self.spec.areas)))
        rows = np.empty((*shape, 1 + len(self.spec.areas.coefficients)))
        done = 0
        if self._opening:
            done = min(self._opening[0].shape[1], draws)
            theta[:, :done], rows[:, :done] = (x[:, :done] for x in self._opening)
        for k, chain in enumerate(self.chains):
            chain.record(theta[k], rows[k], thin, done)
        self._opening = None
        self._advance((draws - done) * thin, label)
        if not np.isfinite(rows).all():
            raise SamplingError(
                "A chain ran off to infinity or collapsed to δ² = 0. The data hardly determine "
                "this model: choose a prior on their scale, such as pyfh.Shrinkage()."
            )
        return theta, rows


def _area_step(spec: Spec, seed: np.random.SeedSequence) -> Callable[[Workspace], Step]:
    """What is shared is prepared once; each chain then gets its own step."""
    if not spec.constrained:
        return lambda work: OverrelaxedAreas() if spec.parts else Areas()
    limits = spec.limits
    spread, rows, singles = limits.spread(spec.scaled), limits.rows(), limits.singles()
    matchings = limits.matchings(spread, np.random.default_rng(seed.spawn(1)[0]))

    def make(work: Workspace) -> Step:
        work.theta[:] = limits.entered(work.theta, spread)
        return ConstrainedAreas(work, rows, limits.firmness, *singles, matchings)

    return make
