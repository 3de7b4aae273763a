"""Draws of a Gaussian model: the parameters from their marginal posterior, and all else exactly."""

import numpy as np
from scipy import sparse

from pyfh._chains import Advance
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.mcmc.mixture import independence_scan, normalised
from pyfh.posterior import Array
from pyfh.sae.core._sparse import Rows
from pyfh.sae.core.sparse import LANES, batches, embedded
from pyfh.sae.engines.latent.cells import model_scale
from pyfh.sae.engines.latent.marginal import Marginal
from pyfh.sae.engines.latent.records import Recorder
from pyfh.sae.engines.latent.system import System, data_sites
from pyfh.sae.engines.sampler import Sampler
from pyfh.sae.spec import Spec, once

# In a large model, this many draws with all but equal parameters share a factor.
_SHARING = 8


@once
def marginal_of(spec: Spec) -> Marginal:
    return Marginal(System(spec, data_sites(spec)))


class Gaussian(Sampler):
    """An independence Metropolis chain on the parameters for each seed."""

    def __init__(self, spec: Spec, schedule: Schedule, marginal: Marginal | None = None) -> None:
        """The ``marginal`` of an approximation gives draws from that."""
        self.marginal = marginal or marginal_of(spec)
        super().__init__(spec, schedule, "structured", self.marginal.system.form.work)
        seeds = schedule.seeds.spawn(schedule.chains)
        self._rngs = [np.random.default_rng(seed.spawn(1)[0]) for seed in seeds]
        self._streams = [Stream(seed) for seed in seeds]
        self._states: list[tuple[Array, float]] = [(self.marginal.peak.point, -np.inf)] * len(seeds)
        system, (offset, unit) = self.marginal.system, model_scale(spec)
        self.recorder = Recorder(spec, system)
        theta = sparse.diags_array(unit) @ system.theta
        theta += embedded(offset[:, None], 0, system.size - 1, system.size, len(offset))
        picked = sparse.eye_array(system.size, format="csr")[self.recorder.picked]
        self._rows = Rows(system.form.placed(sparse.vstack([theta, picked])))
        self.cheap = not self.marginal.costly or self.marginal.interpolant is not None
        self.iterations = 20 if schedule.burn is None else schedule.burn
        for chain in range(schedule.chains):
            self._parameters(chain, 1, self.iterations + 1)

    @property
    def most_thin(self) -> int:
        return 256 if self.cheap else 16

    def first_thin(self) -> int:
        """The thin, from how long the chain would stay at each of the marginal's last points."""
        ranked = np.sort(normalised(self.marginal.log_weights))
        leaving = (
            ranked.cumsum() / np.maximum(ranked, 1e-300) + np.arange(len(ranked))[::-1]
        ) / len(ranked)
        time = float(ranked @ (2 / np.maximum(leaving, 1e-3) - 1))
        # Spare proposals cost little beside the factors that a second try would need.
        spare = max(3 if self.marginal.costly else 2, self.work / 1e6)
        return min(self.schedule.spacing((spare if self.cheap else 1) * time), self.most_thin)

    def _parameters(self, chain: int, draws: int, thin: int) -> Array:
        rng, (point, weight), marginal = self._rngs[chain], self._states[chain], self.marginal
        proposed, log_odds = marginal.proposal.draw(draws * thin, rng)
        weights = marginal.log_density(proposed) - log_odds
        path = independence_scan(weights, rng.random(len(weights)), weight)
        kept = np.vstack([proposed, point])[path[thin - 1 :: thin]]
        self._states[chain] = kept[-1], np.append(weights, weight)[path[-1]]
        return kept

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        chains = range(self.schedule.chains)
        points = np.array([self._parameters(chain, draws, thin) for chain in chains])
        theta = np.empty((len(chains), draws, len(self.spec.areas)))
        others = np.empty((len(chains), draws, len(self.recorder.picked)))
        sharing = _SHARING if self.marginal.costly and draws >= 400 else 1
        jobs = [
            self._job(chain, points[chain], sharing, theta[chain], others[chain])
            for chain in chains
        ]
        self.run(jobs, -(-draws // (LANES * sharing)), self.work, label)
        self.iterations += draws * thin
        self._meet_totals(theta)
        return theta, self.recorder.named(points, others)

    def _job(self, chain: int, points: Array, sharing: int, theta: Array, others: Array) -> Advance:
        """Each group of draws takes the parameters of its first, which is a draw like any other."""
        system, stream = self.marginal.system, self._streams[chain]
        groups = _nearest_groups(points, sharing, self._rngs[chain])
        groups = np.pad(groups, [(0, -len(groups) % LANES), (0, 0)], constant_values=-1)
        weights = batches(system.prior.weights(points[groups[:, 0]]).terms)
        slots = np.ascontiguousarray(groups.reshape(-1, LANES, sharing).swapaxes(1, 2))
        done, factor = 0, system.factor()

        def advance(count: int) -> None:
            nonlocal done
            span, done = slice(done, done + count), done + count
            factor.draw(weights[span], stream, self._rows, slots[span], theta, others)

        return advance

    def _meet_totals(self, theta: Array) -> None:
        """Take away what rounding leaves between the sums and their totals."""
        spec, squares = self.spec, model_scale(self.spec)[1] ** 2
        for totals in spec.region.sets if spec.gaussian else ():
            shares = totals.weights * squares * totals.binding
            shares /= np.maximum(totals.sums(shares), 1e-300)[totals.groups.codes]
            for chain in theta:
                gaps = totals.amounts - totals.groups.weighted_sums(chain, totals.weights)
                chain += gaps[:, totals.groups.codes] * shares


def _nearest_groups(points: Array, size: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of this many points that lie close, each in random order. The last is padded by -1."""
    count, dimensions = points.shape
    order, block = np.arange(count), count
    slabs = int(np.ceil((count / size) ** (1 / dimensions)))
    for k in range(dimensions if size > 1 else 0):
        order = order[np.lexsort((points[order, k], np.arange(count) // block))]
        block = size * slabs ** (dimensions - 1 - k)
    order = order[np.lexsort((rng.permutation(count), np.arange(count) // size))]
    return np.pad(order, (0, -count % size), constant_values=-1).reshape(-1, size)
