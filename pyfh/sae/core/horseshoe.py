"""The regularised horseshoe (Piironen and Vehtari 2017), as a normal prior that any engine takes.

Expectation propagation puts a Gaussian site in place of each slope's prior. The site gives that
slope the posterior mean and variance that the horseshoe would, with its own scale λ and the common
scale τ summed out on grids. docs/methods.md has the derivation.
"""

from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.priors import Horseshoe
from pyfh.sae.core.scaled import median
from pyfh.sae.inputs.columns import Mask

#: With more slopes than this, rough preliminary fits take the covariates as one `outline`.
FEW = 5
# Grids of τλ and of τ, and the half-Cauchy's chance of each τλ given each τ.
_SCALES, _TAUS = np.exp(np.arange(-11, 3.1, 0.5)), np.exp(np.arange(-10, 2.1, 0.25))
_EDGES = np.concatenate([[0], np.sqrt(_SCALES[1:] * _SCALES[:-1]), [np.inf]])
_CHANCES = np.diff(np.arctan(_EDGES / _TAUS[:, None]), axis=1)
# The slab's sd: in sds of the response, and for a record's logit, whose unit is 1.
_SLAB, _LOGIT_SLAB = 1.0, 3.0
# What the other columns leave of one counts as at least this share of its variance.
_LEAST_OWN = 1e-4
# A site cannot have a negative precision, and one near zero would need a mean far away, to which
# the slope would run when δ is large. It keeps this share of the precision of a site at zero.
_LEAST_SHARE = 0.2
# Correlated slopes move together, so a whole step of all their sites overshoots.
_STEP = 0.6
# A change of this much in a slope over its sd, or in a log sd, moves no interval.
SETTLED, MOST_ROUNDS = 0.01, 60
# A column that varies by less than this share of its size is constant but for rounding.
_CONSTANT = 1e-13


def apart_from(free: Array, columns: Array, weights: Array | None = None) -> Array:
    """What a regression on the ``free`` columns leaves of the others."""
    root = np.ones((len(free), 1)) if weights is None else np.sqrt(weights)[:, None]
    free = free / (np.abs(free).max(axis=0) + 1e-300)
    left = columns - free @ np.linalg.lstsq(free * root, columns * root)[0]
    return left * (np.abs(left).max(axis=0) > _CONSTANT * np.abs(columns).max(axis=0))


def spreads(free: Array, columns: Array, weights: Array | None = None) -> Array:
    """The root mean square of that. If an intercept alone is free, it is the sd."""
    return np.sqrt(np.average(apart_from(free, columns, weights) ** 2, 0, weights))


def constants(X: Array) -> Mask:
    """The intercept; or without one, the dummies of a factor, which add up to it."""
    found = (np.ptp(X, axis=0) <= _CONSTANT * np.abs(X[0])) & (X[0] != 0)
    if found.any():
        return found & (found.cumsum() == 1)
    dummies = ((X == 0) | (X == 1)).all(axis=0) & X.any(axis=0)
    for start in np.flatnonzero(dummies):
        stop, sums = start, np.zeros(len(X))
        while stop < len(found) and dummies[stop] and (sums + X[:, stop]).max() < 2:
            stop, sums = stop + 1, sums + X[:, stop]
        if sums.all():
            found[start:stop] = True
            break
    return found


def outline(X: Array, free: Mask, beta: Array) -> Array:
    """The matrix that takes X to its ``free`` columns and the others' joint prediction."""
    columns = np.column_stack([np.eye(len(free))[:, free], beta * ~free])
    return columns if apart_from(X[:, free], X @ columns[:, -1:]).any() else columns[:, :-1]


class Sites:
    """Each coefficient's log prior is ``pull``·β - ``precision``·β²/2, or 0 if it is ``free``.

    The columns have these ``sds``, and the response has ``unit``, or None for a record's logit.
    """

    #: If so, `update` does nothing.
    settled = False

    def __init__(self, prior: Horseshoe, X: Array, free: Mask, sds: Array, unit: float | None):
        self.free, self._shrunk = free, np.flatnonzero(~free & (sds > 0))
        count, slab = max(len(self._shrunk), 1), prior.slab or (_SLAB if unit else _LOGIT_SLAB)
        self._units = (unit or 1) / sds[self._shrunk]
        self._precisions = _SCALES**-2 + slab**-2
        if 1 < count <= FEW:
            # A few are chosen on purpose, and x and x² need large slopes to make a small bend.
            left = apart_from(X[:, free], X[:, self._shrunk]) / sds[self._shrunk]
            moments = left.T @ left / len(X) + _LEAST_OWN * np.eye(count)
            self._units *= np.sqrt(np.linalg.inv(moments).diagonal() * moments.diagonal())
        # τ's scale is the odds that a slope matters, if one does.
        rate = 1 / prior.scale if prior.scale else count - 1
        self._log_prior = np.log(_TAUS) - np.log1p((rate * _TAUS) ** 2)
        # A constant column says nothing, and is held at zero.
        self.precision = ~free * (1e6 * (np.abs(X[0]) + (X[0] == 0)) / (unit or 1)) ** 2
        self.precision[self._shrunk] = 2 * count / self._units**2
        self.pull = np.zeros(len(free))

    def posterior(self, information: Array, score: Array) -> tuple[Array, Array]:
        """β's mean and covariance, if its log likelihood is score·β - β'·information·β/2."""
        precision = information + np.diag(self.precision)
        norms = np.outer(*2 * [np.sqrt(precision.diagonal())])
        covariance = np.linalg.inv(precision / norms + 1e-14 * np.eye(len(norms))) / norms
        return covariance @ (score + self.pull), covariance

    def update(self, mean: Array, variance: Array) -> None:
        """One step of every site, from the posterior that they give."""
        if self.settled:
            return
        k, units = self._shrunk, self._units
        # The cavities, standardised: what all but its own site say of each slope.
        precision = np.maximum((1 / variance[k] - self.precision[k]) * units**2, 0)
        pull = (mean[k] / variance[k] - self.pull[k]) * units
        given = 1 / (precision[:, None] + self._precisions)
        logs = (np.log(given * self._precisions) + pull[:, None] ** 2 * given) / 2
        likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
        evidence = likelihoods @ _CHANCES.T
        taus = np.log(evidence).sum(axis=0) + self._log_prior
        taus = np.exp(taus - taus.max())
        chances = likelihoods * ((taus / taus.sum() / evidence) @ _CHANCES)
        first = np.sum(chances * given, axis=1)
        tilted = first + pull**2 * np.sum(chances * (given - first[:, None]) ** 2, axis=1)
        at_zero = np.sum(chances * given * self._precisions, axis=1) / first
        site = np.maximum(1 / tilted - precision, _LEAST_SHARE * at_zero)
        step = _STEP if len(k) > 1 else 1
        self.precision[k] += step * (site / units**2 - self.precision[k])
        self.pull[k] += step * (pull * (first * (site + precision) - 1) / units - self.pull[k])


class Regression(NamedTuple):
    """``spent`` is the effective number of coefficients, and ``ratio`` is δ² over ``variance``."""

    beta: Array
    covariance: Array
    ratio: float
    variance: float
    spent: float


def regression(
    sites: Sites,
    rows: Array,
    noise: Array,
    within: Array | None = None,
    records: int = 0,
    typical: float = 0,
) -> Regression:
    """Fit the sites to areas' ``rows`` of covariates and response, of variance σ²(noise + ratio).

    σ² is 1, unless there are ``records`` with these cross-products ``within`` areas. The log of the
    ratio is at its mode under the prior Shrinkage(``typical``), by MacKay's (1992) fixed point.
    """
    X, y, p = rows[:, :-1], rows[:, -1], rows.shape[1] - 1
    typical = typical or median(noise[noise > 0]) or (float(np.var(y)) if len(y) else 0) or 1.0
    if not records and np.count_nonzero(~sites.free) > FEW:
        # Precise areas must not draw δ towards zero, where many slopes can fit them all.
        typical = max(typical, float(np.var(y)))
    ratio, variance, before = typical, 1.0, np.full(p, np.inf)
    for turn in range(MOST_ROUNDS):
        weights = 1 / (noise + ratio)
        products = rows.T * weights @ rows + (0 if within is None else within)
        if records and not turn:
            level = np.append(sites.free, True)
            variance = 1 / np.linalg.pinv(_scaled(products[level][:, level]))[-1, -1]
            variance *= products[p, p] / records
        beta, covariance = sites.posterior(products[:p, :p] / variance, products[:p, p] / variance)
        variances = covariance.diagonal()
        found = Regression(beta, covariance, ratio, variance, p - sites.precision @ variances)
        trust, both = ratio * weights, np.append(beta, -1)
        learned = trust @ (1 - weights * np.einsum("ij,ij->i", X @ covariance, X) / variance)
        squares = np.sum((trust * (y - X @ beta)) ** 2) / variance
        ratio = float((squares + 2 * ratio) / (max(learned, 0) + 4 * ratio / (typical + ratio)))
        if records:
            squares = max(both @ products @ both, 1e-14 * products[p, p])
            variance = float(squares / max(records - found.spent, 1))
        moved = np.append((beta - before) / np.sqrt(variances), np.log(variance / found.variance))
        if max(np.abs(moved).max(), abs(np.log(ratio / found.ratio)) / 2) < SETTLED:
            break
        before = beta
        if turn < MOST_ROUNDS - 1:
            sites.update(beta, variances)
    return found


def _scaled(products: Array) -> Array:
    norms = np.sqrt(products.diagonal()) + 1e-300
    return products / norms / norms[:, None]
