"""Expectation propagation (Minka 2001): a Gaussian site in place of each cell's likelihood.

A sweep finds each cell's marginal under the sites, swaps its own site for its true likelihood,
bounds and curve, and chooses the site that gives the marginal the moments which result.
"""

from contextlib import suppress
from copy import copy
from functools import cache
from typing import NamedTuple

import numpy as np

from pyfh.errors import SamplingError
from pyfh.posterior import Array
from pyfh.sae.core.sparse import LANES
from pyfh.sae.engines.latent._cells import Evaluator
from pyfh.sae.engines.latent.cells import KNOWN, Cells, cells_of
from pyfh.sae.engines.latent.marginal import Marginal
from pyfh.sae.engines.latent.search import Peak, climb, summit
from pyfh.sae.engines.latent.system import Coupling, Projection, Sites, System, data_sites
from pyfh.sae.spec import Spec, once

# Quadrature about the old marginal cannot see a much narrower or wider one, so a variance changes
# by at most this factor in a sweep.
_MOST_CHANGE = 6.0
# A truncated cell's coordinate bends over this many of its sds.
_SOFTNESS = 0.35
# Sites are trusted this far from where they were fitted, in any parameter's coordinate.
_REACH = 1.5
_MOST_ROUNDS = 14
# The sites have settled when a sweep would move all the cells together by this many sds.
_SETTLED = 0.2
# A step has overshot if it leaves them this many times as far from that, and they are lost beyond
# this many sds for each cell.
_OVERSHOT, _LOST = 3.0, 1.0


@cache
def _hermite(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum())


class Sweep(NamedTuple):
    """By cell and lane. The ``old`` sites and the ``new`` are measured from the marginal's mean."""

    old: Sites
    new: Sites
    variance: Array
    # What the totals multiply a cell's value by, in the exponent.
    tilt: Array
    # The tilted distribution's mean less the marginal's, its sd, and how far a truncated cell's
    # coordinate lies above its value.
    shift: Array
    sd: Array
    lead: Array
    # If the areas' own effects are t: their variances in the approximation, and their squares.
    own_variance: Array
    own_squares: Array | None
    # The mean and sd of the user's coefficients.
    beta: Array
    # By lane: the parameters' log likelihood under the sites, and what the cells' own add to it.
    log_likelihood: Array
    excess: Array


class Propagation:
    def __init__(self, system: System, cells: Cells) -> None:
        self.system, self._projection = system, Projection(system, system.cells)
        self._shares = system.sums.rows.T.tocsr()
        self.adopt(cells)

    def adopt(self, cells: Cells) -> None:
        self.cells, self.evaluator = cells, Evaluator(cells)
        bounded = np.isfinite([cells.lower, cells.upper]).any()
        # Bounds this close would make a site so sharp that the factor lost the rest to rounding.
        self._pinched = cells.cut & (cells.upper - cells.lower < np.sqrt(12 * KNOWN))
        self._nodes = _hermite(21 if bounded or cells.family.kind == "student" else 11)

    def sweep(self, sites: Sites, points: Array) -> Sweep:
        """At four points."""
        system = self.system.with_sites(sites)
        gaussian = system.log_likelihoods(points, factor := system.factor())[0]
        x = self._projection.means(factor)
        mean, variance = self._projection.moments(factor, x)
        # A cell that the totals all but fix has a variance that is only rounding.
        variance = np.maximum(variance, 1e-14)
        old, sd = sites.in_lanes().about(mean), np.sqrt(variance)
        cells, fitting = self.cells, _SOFTNESS * sd.mean(axis=1)
        if (blunt := cells.cut & (cells.softness > 3 * fitting)).any():
            # Such a bend would carry the nodes far from the marginal.
            softness = np.where(blunt, fitting, cells.softness)
            self.adopt(cells._replace(softness=softness, lift=cells.lift * ~blunt))
        tilt = -(self._shares @ x[system.form.position[system.multipliers]])
        given = np.array([mean, sd, old.gradient, old.curvature, tilt, old.level, old.gain])
        sums = self.evaluator.tilted(given, *self._nodes)
        shift, square, value, product, z = sums[2:] / sums[1]
        spread = np.maximum(square - shift**2, 1e-12 * variance)
        gain = np.maximum((product - value * shift) / spread, old.gain / _MOST_CHANGE)
        # Where the nodes all fall on a bound, they cannot show a slope.
        gain = np.where(self.cells.cut[:, None] & (spread < 1e-6 * variance), old.gain, gain)
        spread[self._pinched] = KNOWN
        limited = np.clip(spread, variance / _MOST_CHANGE, variance * _MOST_CHANGE)
        curvature = np.maximum(old.curvature + 1 / limited - 1 / variance, 0)
        cavity = np.maximum(1 / variance - old.curvature, 0)
        gradient = old.gradient + (cavity + curvature) * shift
        new = Sites(mean, gradient, curvature, old.level + value - gain * shift, gain)

        log_mass = sums[0] + np.log(sums[1])
        constants = mean * (old.gradient + old.curvature * mean / 2)
        own_variance, own_squares = np.ones((1, LANES)), None
        if system.prior.heavy:
            nodes, own_variance = np.arange(self.cells.areas), 1 / factor.own_precision
            own_squares = x[system.form.position[nodes]] ** 2
            own_squares += factor.entries[system.form.locate(nodes, nodes)]
        basis, covariance = system.scaled.basis, factor.entries[system.crossed[system.beta, :-1]]
        beta = [
            system.scaled.origin[:, None] + basis @ x[system.beta],
            np.sqrt(np.abs(np.einsum("ij,ijk->ik", basis, np.tensordot(basis, covariance, 1)))),
        ]
        return Sweep(
            old, new, variance, tilt, shift, np.sqrt(limited), sd * z - shift, own_variance,
            own_squares, np.array(beta), gaussian, (log_mass - constants).sum(axis=0),
        )  # fmt: skip


def blend(old: Sites, new: Sites, share: float) -> Sites:
    """Sites that are measured from the same means."""
    return Sites(*np.add(old[:5], share * np.subtract(new[:5], old[:5])))


def distance(old: Sites, new: Sites, variance: Array) -> float:
    """About how far, in sds, the new sites would move the cells together."""
    moves = (new.gradient - old.gradient) ** 2 * variance
    moves += ((new.curvature - old.curvature) * variance) ** 2 / 2
    moves += (new.level - old.level) ** 2 / (old.gain**2 * variance + 1e-300)
    return float(np.sqrt(moves.sum(axis=0).max()))


def _pooled(sites: Sites) -> Sites:
    mean = np.repeat(sites.mean.mean(axis=1, keepdims=True), LANES, axis=1)
    return Sites(*np.mean(sites.about(mean)[:5], axis=2))


class Approximation:
    """One set of sites that serves wherever the parameters are likely to be.

    They are the average of those at four ``points`` around the ``peak`` of their own posterior.
    A site that would need a negative curvature gets none, and so biases that posterior. The cells'
    own likelihoods mend that, with a ``slope`` in the parameters' smooth scales.
    """

    def __init__(self, spec: Spec, sweeps: int = 3, longest: float = 0.9) -> None:
        """So many ``sweeps`` follow each climb, and go at most the ``longest`` share of the way."""
        self._spec, cells = spec, cells_of(spec)
        sites, cells = _first_sites(spec, cells)
        self.propagation = Propagation(System(spec, sites), cells)
        self.system, self._share, self._longest = self.propagation.system, 1.0, longest
        self.slope = np.zeros(len(self.system.prior.start))
        point, self.moved = summit(self.system, 0.5).point, np.inf
        for _ in range(_MOST_ROUNDS):
            near = np.clip(point + np.array([[-_REACH], [_REACH]]), *self.system.prior.limits)
            self.peak = climb(self._log_posterior, point, near, 0.02)
            step, point = self.peak.point - point, self.peak.point
            if self.moved < _SETTLED and step @ self.peak.curvature @ step < 0.25:
                break
            self.points = _around(self.peak)
            self.system = self.system.with_sites(self._refined(self.system.sites, sweeps))

    def _log_posterior(self, points: Array) -> Array:
        return self.system.log_posterior(points) + self.system.prior.smooth(points) @ self.slope

    def about(self, peak: Peak) -> "Approximation":
        """The same with sites that suit another place, where chains have found the parameters.

        It stays as it is if they do not settle.
        """
        other = copy(self)
        if self.system.prior.heavy:
            # Its form holds the outliers' variances, which are fitted again too.
            other.system = System(self._spec, self.system.sites)
            other.system.shapes[:] = self.system.shapes
        other.propagation = Propagation(other.system, self.cells)
        other.peak, other.points, other._share = peak, _around(peak), self._longest
        with np.errstate(all="ignore"):
            other.system = other.system.with_sites(other._refined(self.system.sites, 12))
        return other if other.moved < 5 * _SETTLED else self

    def _refined(self, sites: Sites, sweeps: int) -> Sites:
        self.moved, last = np.inf, (sites, sites)
        for _ in range(sweeps):
            sweep = self.propagation.sweep(sites, self.points)
            old, new = _pooled(sweep.old), _pooled(sweep.new)
            moved = distance(old, new, sweep.variance.mean(axis=1))
            if not moved <= _OVERSHOT * max(self.moved, 1):
                # As in Newton's method, a step onto the flat of a link is taken back.
                self._share /= 3
                sites = self._coupled(blend(*last, self._share))
                continue
            # Cells that are updated together can overshoot.
            share = max(self._share / 2, 0.2) if moved > self.moved else 1.2 * self._share
            self._share, last = min(share, self._longest), (old, new)
            sites = self._coupled(blend(old, new, self._share if moved > _SETTLED else 1))
            self.variance, self.moved = sweep.variance.mean(axis=1), moved + self._reshape(sweep)
            self.slope = self._slope_of(sweep.excess) / (1 + moved**2)
            if self.moved < _SETTLED:
                break
        return sites

    def _slope_of(self, values: Array) -> Array:
        """Of a plane through these values at the four points."""
        smooth = self.system.prior.smooth(self.points)
        size = smooth.std(axis=0) + 1e-100
        smooth = (smooth - smooth.mean(axis=0)) / size
        return np.linalg.lstsq(smooth, values - values.mean(), rcond=0.01)[0] / size

    @property
    def cells(self) -> Cells:
        return self.propagation.cells

    def _reshape(self, sweep: Sweep) -> float:
        """Fit the truncated cells' coordinates, and widen outlying own effects; say by how much."""
        cells, system = self.cells, self.system
        if cells.cut.any():
            sd, lead = sweep.sd.mean(axis=1), sweep.lead.mean(axis=1)
            softness = np.where(cells.cut, _SOFTNESS * sd, cells.softness)
            lift = np.clip(cells.lift + lead, -sd / 2, sd / 2) * cells.cut
            self.propagation.adopt(cells._replace(softness=softness, lift=lift))
        if sweep.own_squares is None:
            return 0.0
        # A t is a normal whose variance is about (df·scale² + squares)/(df + 1). What an outlier
        # adds to that does not shrink with the scale, and so goes with the weight that is 1.
        *_, df, scale2 = system.prior.weights(self.points)
        assert df is not None
        wider, added = (1 + 1 / df) ** 2, system.shapes[-1, : cells.areas]
        wanted = wider * (df * scale2 + sweep.own_squares) / (df + 3 * wider)
        usual = np.mean(wider * scale2)
        before, added[:] = usual + added, np.maximum(wanted.mean(axis=1) - usual, 0)
        return float(np.abs(np.log((usual + added) / before)).max())

    def _coupled(self, sites: Sites) -> Sites:
        """With correlated sampling errors, as they are where t is linear in η."""
        if self._spec.error_precision is None:
            return sites
        t, slope = self.propagation.evaluator.at(sites.in_lanes().mean)[:2, :, 0]
        root = np.sqrt(self.cells.precision)
        # With any more, the sites and their coupling might not be a proper Gaussian.
        per_sd = np.minimum(root * slope, np.sqrt(sites.curvature)) + 1e-6
        centre = sites.mean + root * (self.cells.direct - t) / per_sd
        return sites._replace(coupling=Coupling.of(self._spec, per_sd, centre))


def _first_sites(spec: Spec, cells: Cells) -> tuple[Sites, Cells]:
    """The data as if they were Gaussian, with links and totals linear at shrunken estimates."""
    sites = data_sites(spec)
    precision = np.maximum(sites.curvature, cells.precision * (cells.family.kind == "gaussian"))
    sd, lower, upper = 1 / np.sqrt(1 + precision), cells.lower, cells.upper
    cells = cells._replace(softness=np.where(cells.cut, _SOFTNESS * sd, cells.softness))
    c, shrunken = cells.softness, sites.mean * precision * sd**2
    beyond = np.maximum(np.maximum(lower - shrunken, shrunken - upper), 0)
    # An estimate that is precise beside the link's softness lies far out on its flat.
    precise = ~cells.cut & np.isfinite([lower, upper]).any(axis=0) & (sd < c / 2)
    margin = np.where(precise, sd**2 / (sd + beyond), 2 * c)
    margin = np.minimum(margin, (upper - lower) / 2)
    t = np.clip(shrunken, lower + margin, upper - margin)
    eta = t + precise * c * np.log(np.expm1((lower - t) / c) / np.expm1((t - upper) / c))
    _, slope, level, gain, _ = Evaluator(cells.uncut()).at(np.tile(eta[:, None], LANES))[..., 0]
    gradient = sites.about(t).gradient
    # Data beyond a bound would drag the first fit onto the flat of the link.
    gradient[~cells.cut & (t != shrunken) & (gradient * (t - shrunken) < 0)] = 0
    bent = np.minimum(precision * slope**2 + precision * beyond * slope / c, 1 / KNOWN)
    curvature = np.where(precise, bent, sites.curvature)
    gradient = np.where(precise, gradient * slope, gradient)
    return Sites(eta, gradient, curvature, level, gain + 1e-12, sites.coupling), cells


def _around(peak: Peak) -> Array:
    """Four points about an sd from the peak, whose mean it is."""
    size = len(peak.point)
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])[:, np.arange(size) % 3]
    root = np.linalg.cholesky(np.linalg.inv(peak.curvature + np.eye(size)))
    return peak.point + 0.8 * signs @ root.T


@once
def approximation_of(spec: Spec) -> Approximation:
    """Bounds that a total all but pins an area to need many short steps."""
    with np.errstate(all="ignore"):
        with suppress(SamplingError):
            if (found := Approximation(spec)).moved < _LOST * np.sqrt(len(found.variance)):
                return found
        return Approximation(spec, 25, 0.3)


@once
def rough_marginal(spec: Spec) -> Marginal:
    """The parameters' posterior in the approximation, which is the model if that is Gaussian."""
    if spec.gaussian:
        system = System(spec, data_sites(spec))
        return Marginal(system, summit(system, 0.02))
    approximation = approximation_of(spec)
    return Marginal(approximation.system, approximation.peak, approximation.slope)
