"""Warm up and run the chains of a structured model that is not Gaussian."""

from functools import partial
from typing import Any

import numpy as np

from pyfh._chains import Advance, run_chains
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.core.sparse import LANES
from pyfh.sae.engines.gibbs import Sampler
from pyfh.sae.engines.structured.guided import Guided
from pyfh.sae.engines.structured.lanes import Lanes
from pyfh.sae.engines.structured.marginal import Marginal
from pyfh.sae.engines.structured.mixture import fit_mixture
from pyfh.sae.engines.structured.records import Recorder
from pyfh.sae.engines.structured.shadow import Shadow
from pyfh.sae.engines.structured.smooth import Smooth
from pyfh.sae.engines.structured.system import System, data_sites
from pyfh.sae.spec import Spec

# The iterations between one fit of the shadow and the next. Only a hard model needs them all.
_ROUNDS = 20, 40, 80, 160
_SIGHTINGS = 8
# A share of leaps that leaves little to gain.
_ENOUGH = 0.55


class Markov(Sampler):
    """Chains come in fours, and any beyond those that were asked for are dropped."""

    def __init__(self, spec: Spec, schedule: Schedule) -> None:
        system = System(spec, data_sites(spec))
        super().__init__(spec, schedule, [], "structured", system.form.work)
        self._rng = np.random.default_rng(schedule.seeds.spawn(1)[0])
        seeds = schedule.seeds.spawn(-(-schedule.chains // LANES))
        smooth = spec.likelihood and not spec.constrained
        shadow = system if smooth else Shadow(system)
        self.groups = [
            Lanes((Smooth if smooth else Guided)(spec, seed.spawn(1)[0]), seed) for seed in seeds
        ]
        marginal = Marginal(system, rough=True)
        for lanes in self.groups:
            lanes.adopt(shadow, np.tile(marginal.peak.point, (LANES, 1)))
        # Damped Newton steps, as it were, take the effects to where the bounds want them.
        for damping in 0.5 ** np.arange(1, 11) if spec.constrained else []:
            self._refit([x for lanes in self.groups for x in lanes.sightings()], damping)
        if spec.constrained and not spec.normalised:
            marginal = Marginal(self.groups[0].weigher.system, rough=True)
        self._warm_up(marginal)

    @property
    def most_thin(self) -> int:
        return int(np.clip(2e8 / (len(self.spec.areas) + 500) / self.schedule.kept, 4, 80))

    def _refit(self, sightings: list[Any], damping: float = 0.0) -> None:
        shadow = self.groups[0].weigher.fit(sightings, damping)
        for lanes in self.groups:
            lanes.adopt(shadow)

    def _warm_up(self, marginal: Marginal) -> None:
        proposal, size = marginal.proposal, len(marginal.peak.point)
        covariance = np.linalg.inv(marginal.peak.curvature + np.eye(size))
        for turn, length in enumerate(_ROUNDS):
            points, sightings = [], []
            for lanes in self.groups:
                lanes.propose_from(proposal, covariance)
                for left in range(length, 0, -1):
                    lanes.advance()
                    points += [lanes.place.points] if left < 0.8 * length else []
                    if left <= length / 2 and not left % -(-length // (2 * _SIGHTINGS)):
                        sightings += lanes.sightings()
            self.iterations += length
            self._refit(sightings)
            if turn and np.mean([lanes.landed for lanes in self.groups]) > _ENOUGH * length:
                if not self.spec.constrained:
                    proposal = Marginal(self.groups[0].weigher.system).proposal
                break
            if turn:
                seen = np.concatenate(points)
                covariance = (np.cov(seen.T) + 0.05 * covariance) / size
                fitted = fit_mixture(seen, np.ones(len(seen)), len(seen) / 5, self._rng)
                proposal = fitted._replace(roots=1.15 * fitted.roots).joined(marginal.proposal, 0.2)
        for lanes in self.groups:
            lanes.propose_from(proposal, covariance)
        burn = self.schedule.burn
        self.advance(length if burn is None else max(burn - self.iterations, 20), "Warming up")
        for lanes in self.groups:
            lanes.tuning = 0

    def _run(self, jobs: list[Advance], steps: int, label: str) -> None:
        progress = self.schedule.progress
        progress = None if progress and label != "Sampling" else progress
        run_chains(jobs, steps, threads=self.schedule.threads, progress=progress, label=label)

    def advance(self, iterations: int, label: str) -> None:
        def advance(lanes: Lanes, count: int) -> None:
            for _ in range(count):
                lanes.advance()

        self._run([partial(advance, lanes) for lanes in self.groups], iterations, label)
        self.iterations += iterations

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        """θ on the model's scale, and standardised rows of δ² and the chain's values."""
        spec, system, chains = self.spec, self.groups[0].weigher.system, self.schedule.chains
        recorder = Recorder(spec, system)
        picked = system.form.placed(recorder.rows).indices
        theta = np.empty((chains, draws, len(spec.areas)))
        points = np.empty((chains, draws, len(system.prior.parameters)))
        others, done = np.empty((chains, draws, len(picked))), [0] * len(self.groups)

        def advance(group: int, count: int) -> None:
            lanes = self.groups[group]
            for draw in range(done[group], done[group] + count):
                for _ in range(thin):
                    lanes.advance()
                for lane, chain in enumerate(range(chains)[LANES * group : LANES * (group + 1)]):
                    theta[chain, draw], points[chain, draw] = (
                        lanes.weigher.theta(lanes.position, lane),
                        lanes.place.points[lane],
                    )
                    others[chain, draw] = lanes.position.x[picked, lane]
            done[group] += count

        self._run([partial(advance, group) for group in range(len(done))], draws, label)
        self.iterations += draws * thin
        theta *= spec.scaled.unit
        theta += spec.scaled.offset
        return np.clip(theta, *spec.bounds, out=theta), recorder.named(points, others)
