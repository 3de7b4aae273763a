"""The posterior of the parameters, with every effect and β integrated out."""

from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from pyfh.mcmc.mixture import normalised
from pyfh.posterior import Array
from pyfh.sae.core.field import Variance
from pyfh.sae.engines.latent.proposal import Proposal
from pyfh.sae.engines.latent.search import Peak, summit
from pyfh.sae.engines.latent.system import System

#: Above this work for one factor, which is that of about 800 areas, factors are used sparingly.
COSTLY = 3e5
# The error that an interpolated log density may have near its peak.
_TOLERANCE = 0.005
# Above this sd of its log, a variance's likelihood is too far from any polynomial.
_WIDE = 0.3


def polynomials(z: Array, most: int) -> Array:
    """Every product of z's columns, to the highest degree up to 6 that gives at most ``most``."""
    size = z.shape[1]
    degree = max([2, *(k for k in range(2, 7) if comb(size + k, k) <= most)])
    columns: dict[tuple[int, ...], Array] = {(): np.ones(len(z))}
    for k in range(1, degree + 1):
        for term in combinations_with_replacement(range(size), k):
            columns[term] = columns[term[:-1]] * z[:, term[-1]]
    return np.array(list(columns.values())).T


class Interpolant:
    """A polynomial through values of the log likelihood, which knows where it can be trusted.

    With many areas that is wherever the posterior has any mass.
    """

    def __init__(self, system: System, points: Array, likelihood: Array) -> None:
        self._prior = system.prior
        density = likelihood + self._prior.log_density(points)
        self._top, near = density.max(), density > density.max() - 25
        points, likelihood, density = points[near], likelihood[near], density[near]
        self._middle = np.median(points, axis=0)
        variances = [isinstance(x, Variance) for x in self._prior.parameters]
        self._wide = variances & (points.std(axis=0) > _WIDE)
        weights, smooth = self._weights(density), self._prior.smooth(points)
        self._centre, self._level = np.average(smooth, 0, weights), likelihood.max()
        spread = np.cov(smooth.T, aweights=weights, ddof=0) + 1e-14 * np.eye(points.shape[1])
        self._whiten = np.linalg.inv(np.linalg.cholesky(spread)).T / 2
        basis = self._basis(points) * weights[:, None]
        self._error = np.inf
        if len(basis) < 1.5 * basis.shape[1]:
            return
        left, singular, right = np.linalg.svd(basis, full_matrices=False)
        self._root = right.T / np.maximum(singular, 1e-12 * singular[0])
        target = (likelihood - self._level) * weights
        self._coefficients = self._root @ (left.T @ target)
        residual = target - basis @ self._coefficients
        self._error = np.sqrt(residual @ residual / (len(basis) - basis.shape[1]))

    def _weights(self, density: Array) -> Array:
        """An error matters less where the density is low."""
        return np.exp(np.minimum(density - self._top, 0) / 3)

    def _basis(self, points: Array) -> Array:
        smooth = polynomials((self._prior.smooth(points) - self._centre) @ self._whiten, 130)
        # A variance v of few effects has a log likelihood like -Σ log(v + vₖ)/2 - S/2v.
        d = (np.clip(points, *self._prior.limits) - self._middle)[:, self._wide]
        bends = (np.logaddexp(d, k) for k in range(-8, 3, 2))
        return np.column_stack([smooth, d, np.exp(-np.maximum(d, -8)), *bends])

    @property
    def useful(self) -> bool:
        return self._error < _TOLERANCE / 2

    def __call__(self, points: Array) -> Array:
        """NaN where it may be wrong."""
        basis = self._basis(points)
        likelihood = self._level + basis @ self._coefficients
        density = likelihood + self._prior.log_density(points)
        doubt = self._error * np.linalg.norm(basis @ self._root, axis=1)
        trusted = doubt * self._weights(density + 3 * doubt) < _TOLERANCE
        return np.where(trusted, likelihood, np.nan)


class Marginal:
    """It depends on no seed. ``log_weights`` are those of the last importance sample."""

    def __init__(self, system: System, peak: Peak | None = None, slope: Any = None) -> None:
        """Given its ``peak``, the system is only an approximation, and its proposal is rough.

        Its log likelihood then gains a ``slope`` in the parameters' smooth scales.
        """
        rough, self._slope = peak is not None, slope
        self.system, prior, rng = system, system.prior, np.random.default_rng(0)
        self.costly, size = system.form.work > COSTLY, len(prior.parameters)
        self._interpolates = system.form.work > COSTLY / 10
        self.interpolant: Interpolant | None = None
        self._known = np.empty((0, size)), np.empty(0)
        self.peak = peak or summit(system, 0.02)
        covariance = np.linalg.inv(self.peak.curvature + 0.1 * np.eye(size))
        self._sds = np.sqrt(covariance.diagonal())
        self.proposal = Proposal.around(prior, self.peak.point, 1.7 * covariance)
        first = max(64, 2.5 * polynomials(np.empty((0, size)), 130).shape[1])
        # More parameters need more points. Where each costs a small factor, fewer rounds pay.
        plenty = (1500 if self.costly else 400 if rough else 750) * int(np.clip(size - 2, 1, 4))
        rounds = 6 if self.costly else 2 + (size > 4) + (not rough)
        for turn in range(rounds):
            cheap = self.interpolant or not self.costly
            count = plenty if cheap else int(first)
            points, log_odds = self.proposal.draw(count, rng)
            self.log_weights = (self.capped if rough else self.log_density)(points) - log_odds
            weights = normalised(self.log_weights)
            worth = 1 / (weights @ weights)
            if self._interpolates and (self.costly or not turn):
                found = Interpolant(system, *self._known)
                self.interpolant = found if found.useful else None
            if (turn == rounds - 1 and not rough) or (turn and worth / len(weights) > 0.8):
                break
            if self.interpolant and not cheap:
                continue
            if worth < 10 * size:
                # Too few points carry the weight to fit to, so it is spread.
                weights = normalised(self.log_weights / 2)
            self.proposal = self.proposal.fitted(points, weights, 1 / float(weights @ weights))

    def capped(self, points: Array) -> Array:
        """The log density of an approximation, which is reflected in a heavy-tailed envelope.

        Sites with no curvature make a likelihood that grows without limit as the variances do.
        """
        density = self.log_density(points)
        if self._slope is not None:
            density += self.system.prior.smooth(points) @ self._slope
        squares = np.square(np.maximum(points - self.peak.point, 0) / self._sds).sum(axis=1)
        envelope = self.peak.height + 1 - (1 + points.shape[1]) * np.log1p(squares / 8)
        return np.where(density > envelope, 2 * envelope - density, density)

    def log_density(self, points: Array) -> Array:
        prior = self.system.prior.log_density(points)
        likelihood = np.full(len(points), np.nan)
        for first in range(0, len(points) if self.interpolant else 0, 2000):
            assert self.interpolant
            likelihood[first : first + 2000] = self.interpolant(points[first : first + 2000])
        if (wanted := np.isnan(likelihood) & (prior > -np.inf)).any():
            likelihood[wanted] = self.system.log_likelihoods(points[wanted])[0]
            if self._interpolates:
                known, values = self._known
                self._known = (
                    np.vstack([known, points[wanted]]),
                    np.append(values, likelihood[wanted]),
                )
        return np.where(prior > -np.inf, likelihood + prior, -np.inf)
