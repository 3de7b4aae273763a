"""``integrate()`` for a model that is not Gaussian, by expectation propagation at each node.

An area's density is its marginal under the sites, with its own site swapped for its likelihood.
That is worked out on a grid, and so keeps its skewness and its bounds.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln, log_ndtr, logsumexp, ndtr, ndtri

from pyfh.mcmc.mixture import normalised
from pyfh.posterior import Array, column_blocks, shortest, tail_probabilities
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.sparse import LANES, in_fours
from pyfh.sae.engines.latent._cells import Evaluator
from pyfh.sae.engines.latent.hamiltonian import parameter_draws
from pyfh.sae.engines.latent.propagation import (
    Sweep,
    approximation_of,
    blend,
    distance,
    rough_marginal,
)
from pyfh.sae.engines.latent.quadrature import LatentQuadrature, even_points
from pyfh.sae.spec import Spec
from pyfh.sae.tails import require_proper

# Sweeps at a point stop when the next would move an average cell by this many sds.
_SETTLED, _MOST_SWEEPS = 0.01, 12
# The work to spend on the parameters' density, which is only an approximation here.
_WORK = 3e7
# A correction that leaves less than this much of the parameters' posterior in place is too large to
# interpolate, as with a far outlier or very few events. Chains then draw the parameters.
_LEAST_OVERLAP = 0.7
# A grid is even within about this many sds of the mean, and then spreads out to this many.
_EVEN, _REACH = 1.0, 16.0
# Beyond this many units, one more moves a limit by a small part of an sd.
_FEW = 40


class Conditionals(NamedTuple):
    """By area and point: the marginal under the sites, and the area's own site and tilt.

    ``own`` is its own effect's variance in the approximation, and ``scale2`` that of the t.
    """

    mean: Array
    variance: Array
    gradient: Array
    curvature: Array
    tilt: Array
    level: Array
    gain: Array
    own: Array
    scale2: Array


@cache
def _precisions() -> tuple[Array, Array]:
    """Normal scores at which to take a t's χ², and their weights. Its lower tail matters most."""
    scores = np.linspace(-6.5, 3.5, 14)
    return ndtr(scores), np.exp(-(scores**2) / 2) / np.exp(-(scores**2) / 2).sum()


class TiltedQuadrature(LatentQuadrature):
    def __init__(self, spec: Spec) -> None:
        require_proper(spec)
        self._approximation = approximation = approximation_of(spec)
        self.spec, marginal, cells = spec, rough_marginal(spec), approximation.cells
        if approximation.system.prior.heavy:
            self._make_grid(approximation.system.sites.mean, approximation.variance)

        # The sites' own marginal is all but right, so few points find the rest.
        size, large = len(marginal.peak.point), marginal.costly or cells.areas > 1000
        design = marginal.proposal.spread_evenly(min(8 * size if large else 32 * size, 96))[0]
        design = np.clip(design, *approximation.system.prior.limits)
        gaps = self._log_posterior(design) - marginal.capped(design)
        points, log_odds = even_points(marginal, _WORK)
        whiten = np.linalg.cholesky(marginal.peak.curvature + 0.1 * np.eye(size))
        correction = _interpolated(design @ whiten, gaps, points @ whiten)
        rough = marginal.capped(points) - log_odds
        log_weights = rough + correction
        if np.minimum(normalised(rough), normalised(log_weights)).sum() < _LEAST_OVERLAP:
            points = parameter_draws(spec)
            log_weights = np.zeros(len(points))
        super().__init__(spec, points, log_weights, 10 if large else 35)

        found = [(self._conditionals(*x), x[1].beta) for x in self._sweeps(self.nodes)]
        at, beta = (np.concatenate(x, -1)[..., : len(self.nodes)] for x in zip(*found, strict=True))
        self._at, self._beta = Conditionals(*at), (beta[0], beta[1])
        df = self._prior.weights(self.nodes).df
        mean = self._at.mean @ self.weights()
        self._make_grid(
            mean, (self._at.variance + (self._at.mean.T - mean).T ** 2) @ self.weights()
        )
        self._mass, self._log_totals = np.empty(self._t.shape), np.empty(self._at.mean.shape)
        for rows, masses, log_totals in self._masses(self._at, df, True):
            self._mass[rows], self._log_totals[rows] = self.weights() @ masses, log_totals

    def _make_grid(self, mean: Array, variance: Array) -> None:
        """For each area: η, the width that each point stands for, t, its value and likelihood."""
        cells = self._approximation.cells
        n, bounded = cells.areas, np.isfinite([cells.lower, cells.upper]).any()
        mean, unit = mean[:n, None], _EVEN * np.sqrt(variance[:n, None])
        # A truncated area's η is its t, so its grid ends at its bounds.
        ends = np.where(cells.cut, [cells.lower, cells.upper], [[-np.inf], [np.inf]])[:, :n, None]
        mean = np.clip(mean, *ends)
        low, high = np.arcsinh(np.clip((ends - mean) / unit, -_REACH / _EVEN, _REACH / _EVEN))
        u = low + (high - low) * np.linspace(0, 1, 96 if bounded else 48)
        self._eta, self._widths = mean + unit * np.sinh(u), unit * np.cosh(u) * (u[:, 1:2] - low)
        self._widths[:, [0, -1]] /= 2
        evaluator = Evaluator(cells.uncut())
        eta, found = np.zeros((len(cells.lower), LANES)), np.empty((3, *u.shape))
        for lanes in in_fours(u.shape[1]):
            eta[:n] = self._eta[:, lanes]
            found[..., lanes] = evaluator.at(eta)[::2, :n]
        self._t, self._value, self._log_likelihood = found

    def _log_posterior(self, points: Array) -> Array:
        prior, heights = self._approximation.system.prior, []
        for batch, sweep in self._sweeps(points):
            height = sweep.log_likelihood + sweep.excess
            if prior.heavy:
                at, df = self._conditionals(batch, sweep), prior.weights(batch).df
                for kind, sign in ((df, 1), (None, -1)):
                    height += sign * sum(x.sum(axis=0) for *_, x in self._masses(at, kind))
            heights.append(height)
        return np.concatenate(heights)[: len(points)] + prior.log_density(points)

    def _sweeps(self, points: Array) -> Iterator[tuple[Array, Sweep]]:
        """Four points at a time, with the last sweep there."""
        for batch in in_fours(len(points)):
            four = np.resize(points[batch], (LANES, points.shape[1]))
            yield four, self._settled(four)

    def _conditionals(self, points: Array, sweep: Sweep) -> Conditionals:
        mean, gradient, curvature, level, gain, _ = sweep.old
        each = mean, sweep.variance, gradient, curvature, sweep.tilt, level, gain
        rows = [x[: self._approximation.cells.areas] for x in (*each, sweep.own_variance)]
        scale2 = self._approximation.system.prior.weights(points).scale2
        return Conditionals(*np.broadcast_arrays(*rows, scale2))

    def _settled(self, points: Array) -> Sweep:
        approximation, share, moved = self._approximation, 1.0, np.inf
        sites = approximation.system.sites
        for _ in range(_MOST_SWEEPS):
            sweep, before = approximation.propagation.sweep(sites, points), moved
            moved = distance(sweep.old, sweep.new, sweep.variance) / np.sqrt(len(sites.mean))
            if moved < _SETTLED:
                break
            share = share / 2 if moved > before else share
            coupling = approximation.system.sites.coupling
            sites = blend(sweep.old, sweep.new, share)._replace(coupling=coupling)
        return sweep

    def _masses(
        self, at: Conditionals, df: Array | None, wanted: bool = False
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Blocks of areas: probabilities as (area, point, grid), and their logs' normalisers."""
        for rows in column_blocks(4 * at.mean.shape[1] * self._t.shape[1], len(self._t)):
            mean, variance, gradient, curvature, tilt, level, gain, own, scale2 = (
                x[rows, :, None] for x in at
            )
            d, cavity = self._eta[rows, None] - mean, np.maximum(1 / variance - curvature, 1e-9)
            logs = self._log_likelihood[rows, None] - d * (gradient + cavity * d / 2)
            if tilt.any():
                logs += np.minimum(tilt * (self._value[rows, None] - level - gain * d), 2)
            if df is not None:
                # The cavity, less the totals' pull, is the rest of the predictor plus a normal own
                # effect. Make that a t.
                squares = (d + (gradient + tilt * gain) / cavity) ** 2 / 2
                rest = np.maximum(1 / cavity - own, 0)
                (levels, weights), mixed = _precisions(), 1e-300
                for p, weight in zip(levels, weights, strict=True):
                    total = rest + scale2 * (df / 2 / gammaincinv(df / 2, p))[:, None]
                    mixed = mixed + weight / np.sqrt(total) * np.exp(-squares / total)
                logs += np.log(mixed * np.sqrt(rest + own)) + squares / (rest + own)
            top = logs.max(axis=2, keepdims=True)
            masses = np.exp(logs - top) * self._widths[rows, None]
            totals = masses.sum(axis=2, keepdims=True)
            yield rows, masses / totals if wanted else masses, (top + np.log(totals))[..., 0]

    def log_predictive_densities(self) -> Array:
        """Of each area's data given the others', which is what its cavity predicts."""
        at, cells, spec = self._at, self._approximation.cells, self.spec
        n, cavity = cells.areas, np.maximum(1 / at.variance - at.curvature, 1e-9)
        whole = at.gradient**2 / cavity / 2 - np.log(cavity / (2 * np.pi)) / 2
        ends = np.where(cells.cut, [cells.lower, cells.upper], [[-np.inf], [np.inf]])[:, :n, None]
        whole += log_mass(*(ends - at.mean + at.gradient / cavity) * np.sqrt(cavity))
        densities = -logsumexp(whole - self._log_totals, axis=1, b=self.weights())
        if spec.likelihood:
            return densities + spec.likelihood.log_constants()
        df = cells.family.df[:n] if cells.family.kind == "student" else np.full(n, 1e8)  # type: ignore[index]
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df * np.pi) / 2
        with np.errstate(divide="ignore"):
            return densities + constant + np.log(cells.precision[:n]) / 2 - np.log(spec.scaled.unit)

    def areas(self, level: float, median: bool = True) -> dict[str, Array]:
        spec, mass = self.spec, self._mass
        areas, region = spec.areas, spec.region
        theta = spec.scaled.offset[:, None] + spec.scaled.unit[:, None] * self._t
        values = areas.to_user(theta.T.copy()).T
        mean = np.einsum("ij,ij->i", mass, values)
        variance = np.einsum("ij,ij->i", mass, (values - mean[:, None]) ** 2)
        shares = [0.5, *tail_probabilities(level), 1 - level, level]
        limits = _quantiles(theta, mass, shares)
        if areas.finite:
            noise = _noise(areas, mean, variance)
            stretch = np.sqrt(1 + noise / np.maximum(variance, 1e-300))
            limits, variance = limits[0] + stretch * (limits - limits[0]), variance + noise
        areas.to_user(limits)
        if areas.finite and areas.noise is None:
            _count_few(areas, values, mass, shares, limits)
        limits = np.clip(limits, region.lower, region.upper)
        if spec.linked:
            limits[1:3] = shortest(limits[1:], np.array([region.lower, region.upper]))
        table = np.array([mean, np.sqrt(variance), *limits[:3]])
        table[:, region.fixed] = np.outer([1, 0, 1, 1, 1], region.lower[region.fixed])
        table[0] = _raked(spec, table[0], table[1] ** 2)
        return dict(zip(self.COLUMNS, table, strict=True))


def log_mass(low: Array, high: Array) -> Array:
    """log(Φ(high) - Φ(low)), however far out."""
    low, high = np.where(low > 0, [-high, -low], [low, high])
    return log_ndtr(high) + np.log1p(-np.exp(log_ndtr(low) - log_ndtr(high)))


def _interpolated(known: Array, values: Array, wanted: Array) -> Array:
    """By a cubic radial spline, which never goes beyond the values that it was given."""
    known, values = known[np.isfinite(values)], values[np.isfinite(values)]

    def basis(points: Array) -> Array:
        squares = (points**2).sum(axis=1)[:, None] + (known**2).sum(axis=1) - 2 * points @ known.T
        return np.column_stack([np.abs(squares) ** 1.5, np.ones(len(points)), points])

    rows = basis(known)
    sides = np.pad(rows[:, len(known) :].T, [(0, 0), (0, known.shape[1] + 1)])
    values, level = values - np.median(values), np.zeros(len(sides))
    found = np.linalg.lstsq(np.vstack([rows, sides]), np.append(values, level), rcond=1e-10)[0]
    return np.clip(basis(wanted) @ found, values.min(), values.max())


def _quantiles(grid: Array, mass: Array, shares: list[float]) -> Array:
    """As (share, area). Between grid points, the normal score of the distribution is linear."""
    below, rows = mass.cumsum(axis=1) - mass / 2, np.arange(len(grid))
    # Each end stands for half a step, all of it inside the grid. Euler and Maclaurin give the rest.
    below[:, 1:-1] -= (mass[:, 2:] - mass[:, :-2]) / 24
    below[:, 0], below[:, -1] = 0, 1
    found = []
    for share in shares:
        k = np.clip((below < share).sum(axis=1), 1, grid.shape[1] - 1)
        ends = below[rows, k - 1], below[rows, k]
        low, high = (ndtri(np.clip(x, 1e-12, 1 - 1e-12)) for x in ends)
        by_score = (ndtri(share) - low) / np.maximum(high - low, 1e-300)
        plainly = (share - ends[0]) / np.maximum(ends[1] - ends[0], 1e-300)
        along = np.clip(np.where((k == 1) | (k == grid.shape[1] - 1), plainly, by_score), 0, 1)
        found.append(grid[rows, k - 1] + along * (grid[rows, k] - grid[rows, k - 1]))
    return np.array(found)


def _noise(areas: Areas, mean: Array, variance: Array) -> Array:
    """The variance that an area's unseen units add to its expected value."""
    if areas.noise is not None:
        return areas.noise[0] ** 2
    assert areas.units_left is not None
    above = mean - areas.seen
    binomial = np.maximum(above * (areas.unseen - above) - variance, 0)
    return binomial / np.maximum(np.round(areas.units_left), 1)


def _count_few(areas: Areas, values: Array, mass: Array, shares: list[float], out: Array) -> None:
    """Replace the quantiles of proportions at which few unseen units have the trait, or lack it.

    Such a quantile is a count, which is often 0. It is found by summing binomials over the grid.
    """
    assert areas.units_left is not None
    left, unseen = np.maximum(np.round(areas.units_left), 1), np.maximum(areas.unseen, 1e-300)
    chance = np.clip((values - areas.seen[:, None]) / unseen[:, None], 1e-12, 1 - 1e-12)
    counts, levels = (out - areas.seen) / unseen * left, np.array(shares)[:, None]
    for lacking in (False, True):
        rows = np.flatnonzero((left - counts if lacking else counts).min(axis=0) < _FEW / 2)
        p, n, weights = np.abs(lacking - chance[rows]), left[rows], mass[rows]
        terms, odds = weights * (1 - p) ** n[:, None], p / (1 - p)
        below, found = np.zeros(len(rows)), np.zeros((len(shares), len(rows)))
        for k in range(_FEW):
            below += terms.sum(axis=1)
            found += (below < np.abs(lacking - levels)) & (k < n)
            terms *= odds * (np.maximum(n - k, 0) / (k + 1))[:, None]
        exact = areas.seen[rows] + areas.unseen[rows] * np.abs(lacking - found / n)
        out[:, rows] = np.where(found < _FEW, exact, out[:, rows])


def _raked(spec: Spec, mean: Array, variance: Array) -> Array:
    """Take away the little by which the approximation's means miss their totals."""
    exact = [totals for totals in spec.region.sets if totals.exact and totals.binding]
    for totals in exact * (1 if len(exact) == 1 else 50):
        shares = totals.weights * variance
        gaps = (totals.amounts - totals.sums(mean)) / np.maximum(totals.sums(shares), 1e-300)
        mean = np.clip(
            mean + shares * gaps[totals.groups.codes], spec.region.lower, spec.region.upper
        )
    return mean
