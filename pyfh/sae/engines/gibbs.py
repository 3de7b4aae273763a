"""Run a Spec's chains: burn in, choose the thinning, and keep the draws."""

import numpy as np

from pyfh import diagnostics
from pyfh._chains import Advance
from pyfh._kernels import Chain
from pyfh._schedule import Schedule
from pyfh._screen import Tally, measures, screen
from pyfh.errors import SamplingError
from pyfh.posterior import Array
from pyfh.sae.engines.chains import Markov, advance
from pyfh.sae.engines.draws import Draws, finished, screening_thin
from pyfh.sae.spec import Spec

BURN = 100
# Gibbs steps alone mix well while δ² stays above this multiple of most sampling variances.
WEAK = 0.5
# Draws in one round of warm-up, over all chains.
PILOT = 800
# Left to itself, thinning stops where one more run would update this many areas.
MOST_UPDATES = 2e9


def sample_by_gibbs(spec: Spec, schedule: Schedule) -> Draws:
    return until_converged(*warmed_up(spec, schedule))


def until_converged(sampler: "Sampler", thin: int) -> Draws:
    spec, schedule = sampler.spec, sampler.schedule
    draws = sampler.draws(thin)
    for retry in schedule.retries(thin, sampler.most_thin):
        if not draws.problem:
            break
        # In place, so that the draws never take much more memory than was checked.
        kept = schedule.draws - retry.draws
        fresh = sampler.arrays(retry.draws, retry.thin)
        for name, values in draws.arrays.items():
            for chain, more in zip(values, fresh[name], strict=True):
                chain[:kept], chain[kept:] = chain[retry.first :: 2], more
        changed = {"burn": draws.info["burn"] + retry.burnt, "thin": retry.thin}
        draws = Draws(spec, draws.arrays, draws.info | changed)
    return draws


def warmed_up(spec: Spec, schedule: Schedule) -> tuple["Sampler", int]:
    """Markov chains that are ready to be kept, and the thin that they need."""
    n, p = spec.scaled.X.shape
    markov = Markov(spec, schedule.seeds.spawn(schedule.chains))
    work = n * (p + 8) * (1 if spec.conjugate else 10 + p / 4)
    sampler = Sampler(spec, schedule, markov.chains, "gibbs", work)
    sampler.burn_in(markov, BURN if schedule.burn is None else schedule.burn)
    if schedule.thin is not None and schedule.burn is not None:
        return sampler, schedule.thin
    return sampler, sampler.pilot()


class Sampler:
    def __init__(
        self, spec: Spec, schedule: Schedule, chains: list[Chain], method: str, work: float
    ) -> None:
        self.spec, self.schedule, self.chains = spec, schedule, chains
        self.method, self.work = method, work
        self.iterations = 0
        # The pilot's draws, if they can open the sample.
        self._opening: tuple[Array, Array] | None = None
        # Of the θ that this class last kept.
        self._tallies: list[Tally] = []

    @property
    def most_thin(self) -> int:
        updates = len(self.spec.areas) * max(self.schedule.kept, PILOT)
        return int(min(max(MOST_UPDATES / updates, 10), 2000))

    def advance(self, iterations: int, label: str) -> None:
        if iterations:
            chains: list[Advance] = [chain.advance for chain in self.chains]
            advance(self.schedule, chains, iterations, self.work, label)
        self.iterations += iterations

    def burn_in(self, markov: Markov, iterations: int) -> None:
        # The plain model's Gibbs sampler stays the classic one, to compare with others.
        if self.spec.effects if markov.general else self.spec.features:
            scaled, weak = self.spec.scaled, True
            if iterations >= BURN:
                delta2 = self.keep(10, BURN // 10, "Warming up")[1][:, 3:, 0]
                variances = np.sort(scaled.variance[scaled.active])
                weak = not delta2.min() > WEAK * variances[3 * len(variances) // 4]
            if weak:
                markov.interweave()
        if markov.general and self.spec.parts:
            # The parts have moved since the first survey, and the steps tune to the new one.
            iterations *= 3 if self.schedule.burn is None else 1
            self.advance(max(iterations // 2 - self.iterations, 0), "Warming up")
            markov.general.survey(restart=False)
        self.advance(iterations - self.iterations, "Warming up")
        for chain in self.chains:
            chain.settle()

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        """θ on the model's scale, and standardised rows of δ² and the chain's values."""
        shape = len(self.chains), draws
        theta = np.empty((*shape, len(self.spec.areas)))
        rows = np.empty((*shape, 1 + self.spec.width))
        done = 0
        if self._opening:
            done = self._opening[0].shape[1]
            (theta[:, :done], rows[:, :done]), self._opening = self._opening, None
        self._tallies = [Tally(chain, screening_thin(*shape)) for chain in theta]
        for k, chain in enumerate(self.chains):
            chain.record(theta[k], rows[k], thin, done, self._tallies[k])
        self.advance((draws - done) * thin, label)
        if not np.isfinite(rows).all():
            raise SamplingError(
                "A chain ran off to infinity or collapsed to δ² = 0. The data hardly determine "
                "this model: choose a prior on their scale, such as pyfh.Shrinkage()."
            )
        return theta, rows

    def pilot(self) -> int:
        """Run ever longer rounds until one is long enough to show the thinning that is needed."""
        spec, schedule, thin = self.spec, self.schedule, 1
        draws = max(20, min(PILOT // schedule.chains, int(2e7 / len(spec.areas))))
        count = draws * schedule.chains
        shown = [variable.labels is None for variable in spec.variables]
        sizes = [1 + len(spec.areas.coefficients), *(variable.size for variable in spec.variables)]
        watched = np.repeat([True, *shown], sizes)
        while True:
            theta, rows = self.keep(draws, thin, "Warming up")
            share = np.fmax(diagnostics.ess_bulk(rows[..., watched]), 1).min() / count
            # The largest of many noisy correlations overstates the largest true one.
            noise = np.sqrt(np.log(theta.shape[2]) / count)
            lagged = (measures(self._tallies) if self._tallies else screen(theta))[0]
            slowest = np.fmax.reduce(lagged[~spec.region.fixed], initial=0)
            correlation = max(slowest - noise * (1 - slowest), (1 - share) / (1 + share))
            each = min(max(correlation, 0.01), 0.99) ** (1 / thin)
            needed = schedule.spacing((1 + each) / (1 - each), theta.shape[2])
            if schedule.thin or needed <= 6 * thin or thin == self.most_thin:
                # A subclass that has no `chains` keeps its draws in its own way.
                if (
                    self.chains
                    and not schedule.thin
                    and needed == thin == 1
                    and draws < schedule.draws
                ):
                    self._opening = theta, rows
                return schedule.thin or min(needed, self.most_thin)
            thin = min(needed, 20 * thin, self.most_thin)

    def draws(self, thin: int) -> Draws:
        seed = self.schedule.seeds.entropy
        burn = self.iterations - (self._opening[0].shape[1] if self._opening else 0)
        info = {"method": self.method, "seed": seed, "burn": burn, "thin": thin}
        arrays, areas = self.arrays(self.schedule.draws, thin), self.spec.areas
        as_tallied = self._tallies and areas.link.linear and not areas.finite
        return Draws(self.spec, arrays, info, measures(self._tallies) if as_tallied else None)

    def arrays(self, draws: int, thin: int) -> dict[str, Array]:
        return finished(self.spec, *self.keep(draws, thin, "Sampling"), self.schedule.seeds)
