"""Draws of a Gaussian model: the parameters from their marginal posterior, and all else exactly."""

import numpy as np
from scipy import sparse

from pyfh._chains import Advance, run_chains
from pyfh._random import Stream
from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.core._sparse import Rows
from pyfh.sae.core.sparse import LANES, Matrix, batches, embedded
from pyfh.sae.engines.gibbs import Sampler
from pyfh.sae.engines.structured.marginal import Marginal, normalised
from pyfh.sae.engines.structured.records import Recorder
from pyfh.sae.engines.structured.system import Sums, System, data_sites, model_scale, weights_of
from pyfh.sae.spec import Spec, once

# In a large model, this many draws with all but equal parameters share a factor.
_SHARING = 8


def is_gaussian(spec: Spec) -> bool:
    """Whether the posterior is normal given the parameters: it may have totals, but no bounds."""
    bounded = (np.isfinite(spec.bounds) & ~spec.region.fixed).any() or spec.normalised
    capped = spec.constrained and (spec.limits.firmness == 0).any()
    return not (spec.likelihood or spec.curve or bounded or capped)


def total_rows(spec: Spec, weights: Array) -> Matrix:
    """A sparse row for each total, with these weights for its cells."""
    limits = spec.limits
    cells = np.flatnonzero(limits.total[: limits.areas] >= 0)
    shape = len(limits.amounts), limits.areas
    return sparse.csr_array((weights[cells], (limits.total[cells], cells)), shape)


@once
def marginal_of(spec: Spec) -> Marginal:
    sites = data_sites(spec)
    if spec.region.counted.any():
        limits = spec.limits
        variance = 1 / limits.firmness if limits.rooms else 0 * limits.amounts
        sites = sites._replace(sums=Sums(total_rows(spec, limits.weight), limits.amounts, variance))
    return Marginal(System(spec, sites))


class Gaussian(Sampler):
    """An independence Metropolis chain on the parameters for each seed."""

    def __init__(self, spec: Spec, schedule: Schedule) -> None:
        self.marginal = marginal_of(spec)
        super().__init__(spec, schedule, [], "structured", self.marginal.system.form.work)
        seeds = schedule.seeds.spawn(schedule.chains)
        self._rngs = [np.random.default_rng(seed.spawn(1)[0]) for seed in seeds]
        self._streams = [Stream(seed) for seed in seeds]
        self._states: list[tuple[Array, float]] = [(self.marginal.peak.point, -np.inf)] * len(seeds)
        system, (offset, unit) = self.marginal.system, model_scale(spec)
        self.recorder = Recorder(spec, system)
        theta = sparse.diags_array(unit) @ system.theta
        theta += embedded(offset[:, None], 0, system.size - 1, system.size, len(offset))
        self._rows = Rows(system.form.placed(sparse.vstack([theta, self.recorder.rows])))
        self.cheap = not self.marginal.costly or self.marginal.interpolant is not None
        self.iterations = 20 if schedule.burn is None else schedule.burn
        for chain in range(schedule.chains):
            self._parameters(chain, 1, self.iterations + 1)

    @property
    def most_thin(self) -> int:
        return 256 if self.cheap else 16

    def pilot(self) -> int:
        """The thin, from how long the chain would stay at each of the marginal's last points."""
        ranked = np.sort(normalised(self.marginal.log_weights))
        leaving = (
            ranked.cumsum() / np.maximum(ranked, 1e-300) + np.arange(len(ranked))[::-1]
        ) / len(ranked)
        time = float(ranked @ (2 / np.maximum(leaving, 1e-3) - 1))
        return min(self.schedule.spacing((3 if self.cheap else 1) * time), self.most_thin)

    def _parameters(self, chain: int, draws: int, thin: int) -> Array:
        rng, (point, weight), marginal = self._rngs[chain], self._states[chain], self.marginal
        proposed = marginal.proposal.draw(draws * thin, rng)
        weights = marginal.log_density(proposed) - marginal.proposal.log_density(proposed)
        bars = weights + rng.standard_exponential(len(weights))
        place, places = -1, []
        for k, (bar, new) in enumerate(zip(bars.tolist(), weights.tolist(), strict=True)):
            if bar > weight:
                place, weight = k, new
            places.append(place)
        kept = np.vstack([proposed, point])[places[thin - 1 :: thin]]
        self._states[chain] = kept[-1], weight
        return kept

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        """θ on the model's scale, and standardised rows of δ² and the chain's values."""
        schedule, chains = self.schedule, range(self.schedule.chains)
        points = np.array([self._parameters(chain, draws, thin) for chain in chains])
        theta = np.empty((len(chains), draws, len(self.spec.areas)))
        others = np.empty((len(chains), draws, self.recorder.rows.shape[0]))
        sharing = _SHARING if self.marginal.costly and draws >= 400 else 1
        jobs = [
            self._job(chain, points[chain], sharing, theta[chain], others[chain])
            for chain in chains
        ]
        run_chains(
            jobs,
            -(-draws // (LANES * sharing)),
            threads=schedule.threads if self.work * draws > 1e8 else 1,
            progress=schedule.progress,
            label=label,
            first_chunk=int(2e7 / self.work),
        )
        self._meet_totals(theta)
        return theta, self.recorder.named(points, others)

    def _job(self, chain: int, points: Array, sharing: int, theta: Array, others: Array) -> Advance:
        """Each group of draws takes the parameters of its first, which is a draw like any other."""
        system, stream = self.marginal.system, self._streams[chain]
        groups = _nearest_groups(points, sharing, self._rngs[chain])
        groups = np.pad(groups, [(0, -len(groups) % LANES), (0, 0)], constant_values=-1)
        weights = batches(weights_of(system.prior.precisions(points[groups[:, 0]])))
        slots = np.ascontiguousarray(groups.reshape(-1, LANES, sharing).swapaxes(1, 2))
        done, factor = 0, system.form.factor()

        def advance(count: int) -> None:
            nonlocal done
            span, done = slice(done, done + count), done + count
            factor.draw(weights[span], stream, self._rows, slots[span], theta, others)

        return advance

    def _meet_totals(self, theta: Array) -> None:
        """Take away what rounding leaves between the sums and their totals."""
        spec, totals = self.spec, self.spec.region.totals
        if not (totals and totals.binding):
            return
        shares = totals.weights * model_scale(spec)[1] ** 2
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
