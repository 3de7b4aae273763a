"""One latent regression for the records.

A unit j of area i and cluster k has the latent value

    θᵢ + (fⱼ - fᵢ)'β + aᵢdⱼ + bᵢ|dⱼ| + σᵢsⱼ(cₖ + eⱼ),

where f is the `Basis`, fᵢ is the area's means, and dⱼ is the unit's prediction less the area's.
`Spread` has σ, s and e. The records give β and each area's own estimate of θᵢ. The engine draws θ
from those, with any effects in space and time, and the rest is drawn given θ.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import FEW
from pyfh.sae.inputs.columns import Codes, Mask
from pyfh.sae.records import mixed
from pyfh.sae.records.mixed import Design, Level, Sweep
from pyfh.sae.records.prediction.basis import CONTEXTS, Basis, linear_index
from pyfh.sae.records.prediction.spread import (
    GOLDEN,
    Spread,
    normal_scores,
)
from pyfh.sae.records.reduced import Reduced, area_prior
from pyfh.sae.records.sample import Sample
from pyfh.sae.records.shrinking import handed_over, sites_for

Kind = Literal["binary", "scores", "log"]
# β is learned from about this many records: its error is then far below any area's.
_ENOUGH = 20_000
# The scale of the prior on the sd of the areas' slopes, as a share of the common slope.
_SLOPES = 0.25
# The powers of an area's size that its effect's sd may follow: from none, to that of a mean of
# independent parts. Each is weighed at these multiples of the common sd.
_POWERS, _SDS = np.linspace(-0.5, 0, 11), np.geomspace(0.4, 2.5, 41)
_LOGISTIC_SD = np.pi / np.sqrt(3)


class Frame(NamedTuple):
    """The areas' covariate ``means`` and ``traits``, and the covariates' ``sds`` in the survey.

    For each of the formula's random effects, the areas have ``shares`` of units in its groups.
    """

    means: Array
    traits: Array
    sds: Array
    shares: Sequence[Array]


class Layer:
    """The latent value is a logit's of being positive, a normal score, or log(y + ``shift``).

    The last is the model of Molina and Rao (2010), with no splines, slopes or unequal variances.
    ``unseen`` is how many unsampled units each record stands for. If these are the records with a
    positive value, ``presence`` is the layer that says which those are.
    """

    basis: Basis
    #: The coefficients, and a root of their covariance.
    beta: Array
    root: Array
    #: Each area's means of the basis, and its prediction from them.
    means: Array
    centres: Array

    def __init__(
        self,
        kind: Kind,
        sample: Sample,
        frame: Frame,
        unseen: Array,
        shift: float = 0,
        presence: "Layer | None" = None,
    ) -> None:
        self.kind, self.sample, self.unseen, self.shift = kind, sample, unseen, shift
        self.presence, y, area = presence, sample.y, sample.area
        self._family: Literal["normal", "logistic"] = "logistic" if kind == "binary" else "normal"
        if kind == "binary":
            y = (y > 0).astype(float)
        else:
            y = np.log(y + shift) if kind == "log" else normal_scores(y, sample.weight)
        self._unit = _LOGISTIC_SD if kind == "binary" else float(np.std(y)) or 1.0
        # Within an area, weights add up to Kish's effective size (Pfeffermann and others 1998).
        weight = sample.weight * sample.sums(sample.weight)[area]
        weight /= sample.sums(sample.weight**2)[area]
        used = _enough(sample)
        within = self._learn_coefficients(
            replace(sample, y=y).of_records(used), weight[used], frame
        )

        predicted = mixed.in_pieces(lambda *x: self.basis.of(*x) @ self.beta, sample.X, area)
        gaps, nothing = predicted - self.centres[area], Design.empty(len(y))
        self._bend = float(np.average(np.abs(gaps), weights=weight))
        self.scales, shape = np.ones(sample.areas), np.ones(len(y))
        levels = self._levels(sample, self.slopes(gaps, area))
        fitted = mixed.fit(self._family, nothing, levels, y, weight, predicted)
        found, self.effects = fitted.solution, fitted.solution.effects[-1][0]
        if kind == "log":
            self.spread = Spread.normal(sample.areas, np.sqrt(fitted.variance), weight.sum())
        else:
            self.scales = _scales(found.sweeps[-1], frame.traits[:, 0])
            levels = self._levels(sample, self.slopes(gaps, area))
            self.spread = Spread.logistic(sample.areas)
        if kind == "scores":
            # A residual lacks the part of its error that the effects took.
            kept = np.clip(1 - found.variance * fitted.precision, 0.05, 1)
            errors = (y - predicted - found.mean) / np.sqrt(kept)
            usual, groups = predicted + self.effects[area], self._levels(sample)
            self.spread = Spread.learned(
                sample, errors, weight, usual, gaps, frame.traits, groups, used
            )
            sd = mixed.in_pieces(self.spread.sd, sample.X, area, usual, gaps)
            shape = np.square(sd * np.exp(self.spread.logs.sum(axis=0))[area])
            if sample.cluster is not None:
                levels[0] = levels[0]._replace(loading=np.sqrt(shape))
        if kind != "log":
            found = mixed.fit(self._family, nothing, levels, y, weight, predicted, shape).solution
        self.levels, self.sweeps, self.predicted = levels, found.sweeps, predicted
        self.reduced = self._reduced(within)

    def slopes(self, gaps: Array, area: Codes) -> list[Array]:
        """What each area has a slope on: a unit's gap from the area's prediction, and its size."""
        each = {"log": [], "binary": [gaps], "scores": [np.abs(gaps) - self._bend, gaps]}
        return [x * self.scales[area] for x in each[self.kind]]

    def _levels(self, sample: Sample, slopes: Sequence[Array] = ()) -> list[Level]:
        """Clusters, the areas' slopes, and the areas: each if there is one."""
        ones, levels = np.ones(len(sample.y)), []
        if sample.cluster is not None:
            levels.append(Level(sample.cluster, sample.cluster.max() + 1, ones, self._unit / 2))
        levels += [Level(sample.area, sample.areas, x, _SLOPES) for x in slopes]
        return [*levels, Level(sample.area, sample.areas, ones, self._unit / 2)]

    def _learn_coefficients(self, sample: Sample, weight: Array, frame: Frame) -> Array:
        """Set the basis and β. Gives the precision of the areas' coefficients within areas."""
        self.basis = Basis.plain(len(frame.sds), sample.areas)
        if self.kind != "log":
            others = [] if self.presence is None else [self.presence.effects]
            X, sizes = sample.X[:, : len(frame.sds)], [x.shape[1] for x in frame.shares]
            index = linear_index(X, sample.y, weight)
            self.basis = Basis.learned(X, index, frame.means, others, sizes)
        design = self.basis.design(sample.X, sample.area, frame.sds, self._unit)
        sites = sites_for(sample, None if self.kind == "binary" else sample.y, frame.means)
        design, self._shrunk = design._replace(sites=sites), sites is not None
        levels, p = self._levels(sample), len(frame.sds) + self.basis.context.shape[1]
        fitted = mixed.fit(self._family, design, levels, sample.y, weight)
        self.beta = fitted.solution.beta
        self._pull = fitted.solution.effects[-1][0] / fitted.solution.sweeps[-1].sd ** 2
        self.root = mixed.covariance_root(fitted.solution.information)
        # The splines have no mean of their own, so an area's is taken as zero.
        self.means = frame.means
        if self.kind != "log":
            ones, zeros = np.ones(sample.areas), np.zeros((sample.areas, len(self.basis.knots)))
            self.means = np.column_stack(
                [self.means, self.basis.context, ones, zeros, *frame.shares]
            )
        self.centres = self.means @ self.beta
        free = [sweep.sd for sweep in fitted.solution.sweeps[:-1]] + [1e3 * self._unit]
        within = mixed.solve(fitted.design, levels, free, fitted.y, fitted.precision).information
        return within[:p, :p]

    def with_units_slopes(self, beta: Array, rng: np.random.Generator) -> Array:
        """The engine's draws of β, with the units' own slopes where they differ within areas.

        The engine's are the slopes between areas, which say little if the areas are much alike.
        """
        names, sample = self.sample.names, self.sample
        X, means = sample.X[:, : len(names)], self.means[:, : len(names)]
        within = np.flatnonzero(~np.isclose(X, means[sample.area]).all(axis=0))
        errors = rng.standard_normal((*beta.shape[:2], len(self.beta)))
        own, beta = self.beta[within] + errors @ self.root[within].T, beta.copy()
        if "Intercept" in names:
            centre = means[sample.area][:, within].mean(axis=0)
            beta[..., names.index("Intercept")] += (beta[..., within] - own) @ centre
        beta[..., within] = own
        return beta

    def given(self, theta: Array, presence: Array) -> Array:
        """Draws of θ, as (area, census), moved with those of the layer of ``presence``.

        Its estimated effects were a covariate. Their errors matter where the records say little.
        """
        assert self.presence is not None
        own, slope = self.sweeps[-1], self.beta[len(self.sample.names) + 1]
        errors = presence - presence.mean(axis=1, keepdims=True)
        return theta + slope * (1 - own.mass / own.precision)[:, None] * errors

    def _reduced(self, within: Array) -> Reduced:
        own, sampled, p = self.sweeps[-1], self.sample.size > 0, len(within)
        noise = 1 / np.where(sampled, np.maximum(own.mass, 1e-6 / self._unit**2), np.nan)
        y, se = self.centres + own.coefficients[:, -1] * own.precision * noise, np.sqrt(noise)
        X, ones, delta2 = self.means[:, :p], np.ones(len(y)), own.sd**2
        usual, weights = float(np.nanmedian(noise)), np.nan_to_num(1 / (noise + delta2))
        names = [*self.sample.names, *CONTEXTS][:p]
        # A group that lies in one area was fitted to that area's records, so it predicts nothing.
        known = np.count_nonzero(self.means[:, p:], axis=0) > 1
        reduced = Reduced(
            direct=y,
            direct_se=se,
            y=y,
            se=se,
            X=X,
            names=names,
            offset=self.means[:, p:] @ (self.beta[p:] * known),
            effect_scale=self.scales,
            seen=0 * ones,
            unseen=ones,
            # What the areas say of the context is left to the engine.
            beta=self.beta[:p] * (np.arange(p) < len(self.sample.names)),
            covariance=area_prior(within, X, self.scales, weights, delta2, delta2 + usual),
            scale=float(np.sqrt(3 * delta2 + min(usual, self._unit**2))),
        )
        if not self._shrunk:
            return reduced
        variances = np.square(self.root).sum(axis=1)
        shrunk = handed_over(
            reduced._replace(beta=self.beta[:p]), self.sample, self._pull, delta2, variances
        )
        # The areas can tell a few slopes of their own, which the engine must be free to learn.
        few = len(self.sample.names) <= FEW + 1
        return shrunk._replace(prior_mean=reduced.beta) if few else shrunk


def _scales(areas: Sweep, log_sizes: Array) -> Array:
    """The areas' effects over the usual one's: a power of their sizes, at its posterior mean.

    A small area averages over fewer neighbourhoods, and so strays further (Fairfield Smith 1938).
    """
    sampled = areas.mass > 0
    log_sizes = log_sizes - np.average(log_sizes, weights=areas.mass / areas.precision)
    estimates = (areas.coefficients[:, -1] * areas.precision)[sampled] / areas.mass[sampled]
    sds = areas.sd * _SDS[:, None, None] * np.exp(_POWERS[:, None] * log_sizes[sampled])
    variances = sds**2 + 1 / areas.mass[sampled]
    evidence = -np.sum(np.log(variances) + estimates**2 / variances, axis=-1) / 2
    power = np.average(_POWERS, weights=np.exp(evidence - evidence.max()).sum(axis=0))
    return np.exp(power * log_sizes)


def _enough(sample: Sample) -> Mask:
    """The records from which coefficients are learned, in whole clusters."""
    used = sample.psu * GOLDEN % 1 < _ENOUGH / len(sample.y)
    y = sample.y[used]
    # A rare event needs all its records.
    rare = not len(y) or min(np.sum(y > y.min()), np.sum(y < y.max())) < _ENOUGH / 100
    return used | rare
