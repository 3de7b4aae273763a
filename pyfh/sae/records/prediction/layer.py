"""One latent regression for the records, and draws of any unit's outcome from it.

A unit j of area i and cluster k has the latent value

    θᵢ + (fⱼ - fᵢ)'β + bᵢdⱼ + cₖ + σᵢ·sdⱼ·eⱼ,

where f is the `Basis`, fᵢ is the area's means, and dⱼ is the unit's prediction less the area's. The
records give β and each area's own estimate of θᵢ. The engine draws θ from those, with any effects
in space and time, and the rest is drawn given θ.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Mask
from pyfh.sae.records.prediction import mixed
from pyfh.sae.records.prediction.basis import CONTEXTS, Basis, linear_index
from pyfh.sae.records.prediction.mixed import Design, Level
from pyfh.sae.records.prediction.spread import (
    GOLDEN,
    QUANTILES,
    Places,
    Spread,
    normal_scores,
    quantiles,
)
from pyfh.sae.records.prediction.units import evenly
from pyfh.sae.records.reduced import Reduced, area_prior
from pyfh.sae.records.sample import Sample

Kind = Literal["binary", "scores", "log"]
# β is learned from about this many records: its error is then far below any area's.
_ENOUGH = 20_000
# As many records stand for a larger sample, when the latent scale is matched to the response's.
_MATCHED = 8000
# The latent scale is looked up in this many steps.
_STEPS = 2048
# The scale of the prior on the sd of the areas' slopes, as a share of the common slope.
_SLOPES = 0.25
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
    """The latent value is a logit's, the response's normal score, or log(y + ``shift``).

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
        if kind != "binary":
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
        levels = self._levels(sample, self.slopes(gaps))
        fitted = mixed.fit(self._family, nothing, levels, y, weight, predicted)
        self.effects = fitted.solution.effects[-1][0]
        if kind == "binary":
            self.spread = Spread.logistic(sample.areas)
        elif kind == "log":
            self.spread = Spread.normal(sample.areas, np.sqrt(fitted.variance), weight.sum())
        else:
            found, usual = fitted.solution, predicted + self.effects[area]
            # A residual lacks the part of its error that the effects took.
            kept = np.clip(1 - found.variance * fitted.precision, 0.05, 1)
            errors, groups = (y - predicted - found.mean) / np.sqrt(kept), self._levels(sample)
            spread = Spread.learned(sample, errors, weight, usual, gaps, frame.traits, groups, used)
            sd = mixed.in_pieces(spread.sd, sample.X, area, usual, gaps)
            factors = np.exp(spread.logs[0] + spread.logs[1])
            if sample.cluster is not None:
                levels[0] = levels[0]._replace(loading=sd * factors[area])
            fitted = mixed.fit(
                "normal", nothing, levels, y, weight, predicted, (sd * factors[area]) ** 2
            )
            self.spread = spread
        self.levels, self.sweeps, self.predicted = levels, fitted.solution.sweeps, predicted
        self.reduced = self._reduced(within)

    def slopes(self, gaps: Array) -> list[Array]:
        """What each area has a slope on: a unit's gap from the area's prediction, and its size."""
        return {"log": [], "binary": [gaps], "scores": [np.abs(gaps) - self._bend, gaps]}[self.kind]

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
        levels, p = self._levels(sample), len(frame.sds) + self.basis.context.shape[1]
        fitted = mixed.fit(self._family, design, levels, sample.y, weight)
        self.beta = fitted.solution.beta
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
        return Reduced(
            direct=y,
            direct_se=se,
            y=y,
            se=se,
            X=X,
            names=names,
            offset=self.means[:, p:] @ (self.beta[p:] * known),
            effect_scale=ones,
            seen=0 * ones,
            unseen=ones,
            # What the areas say of the context is left to the engine.
            beta=self.beta[:p] * (np.arange(p) < len(self.sample.names)),
            covariance=area_prior(within, X, ones, weights, delta2, delta2 + usual),
            scale=float(np.sqrt(3 * delta2 + min(usual, self._unit**2))),
        )


def _enough(sample: Sample) -> Mask:
    """The records from which coefficients are learned, in whole clusters."""
    drawn = np.arange(len(sample.y)) if sample.cluster is None else sample.cluster
    used = drawn * GOLDEN % 1 < _ENOUGH / len(drawn)
    y = sample.y[used]
    # A rare event needs all its records.
    rare = not len(y) or min(np.sum(y > y.min()), np.sum(y < y.max())) < _ENOUGH / 100
    return used | rare


class Outcomes:
    """A layer's parameters for each simulated census, given ``theta`` as (area, census)."""

    def __init__(self, layer: Layer, theta: Array, rng: np.random.Generator) -> None:
        self._layer, sample, count = layer, layer.sample, theta.shape[1]
        # β's standardised errors, and then 1 for its estimate.
        self._beta = rng.standard_normal((count, len(layer.beta) + 1), np.float32)
        self._beta[:, -1] = 1
        self._factors = layer.spread.factors(count, rng).astype(np.float32)
        self._errors = layer.spread.errors.astype(np.float32)

        # Each level given those after it, from the areas down.
        drawn = [(theta - layer.centres[:, None]).astype(np.float32)]
        for level, sweep in zip(layer.levels[-2::-1], layer.sweeps[-2::-1], strict=True):
            area = np.zeros(level.groups, np.intp)
            area[level.group] = sample.area
            rows = sweep.coefficients.T[..., None].astype(np.float32)
            effects = rng.standard_normal((level.groups, count), np.float32)
            effects /= np.sqrt(sweep.precision)[:, None].astype(np.float32)
            for coefficient, later in zip(rows, drawn, strict=False):
                effects -= coefficient * later[area]
            drawn.insert(0, effects + rows[-1])
        # The areas' slopes, and then θ.
        self._effects = np.array([*drawn[sample.cluster is not None : -1], theta], np.float32)
        self._clusters = None if sample.cluster is None else drawn[0]
        if sample.cluster is not None:
            # If the design favours high clusters, those that it left behind are low.
            sizes, weights = np.bincount(sample.cluster), np.bincount(sample.cluster, layer.unseen)
            self._others = (weights / weights.sum() - sizes / sizes.sum()) @ drawn[0]
        if layer.kind != "log":
            self._match_scales(rng)

    def _match_scales(self, rng: np.random.Generator) -> None:
        """For each census, the increasing map that takes a simulated sample to the real one.

        So no impossible value is drawn, and the whole agrees with the survey's own regression
        estimate, whatever the model. The simulated sample's noise gives the map its uncertainty.
        """
        layer, sample, weight = self._layer, self._layer.sample, self._layer.unseen
        effective = weight.sum() ** 2 / (weight @ weight)
        used, fresh, shares = np.arange(len(weight)), 1.0, weight / weight.sum()
        if len(weight) > _MATCHED:
            order = np.argsort(layer.predicted + layer.effects[sample.area])
            used = order[evenly(weight[order], np.zeros(len(order), np.intp), np.array([_MATCHED]))]
            fresh, shares = _MATCHED / effective, np.full(_MATCHED, 1 / _MATCHED)
        clusters, counts = None, np.full(len(used), 1 / fresh)
        errors = layer.spread.places(None, counts, len(self._beta), layer.kind == "binary", rng)
        if self._clusters is not None and sample.cluster is not None:
            clusters = self._clusters[sample.cluster[used]].T
        latent = self._latent(sample.X[used], sample.area[used], clusters, errors)
        low, high, count = latent.min(axis=1), latent.max(axis=1), len(latent)
        self._step = ((high - low) / (_STEPS - 4))[:, None]
        # A random origin, so that the steps round no threshold the same way every time.
        self._origin = low[:, None] - self._step * (1 + rng.random((count, 1), np.float32))
        places = self._places(latent).ravel()
        mass = np.bincount(places, np.tile(shares, count), count * _STEPS).reshape(count, -1)
        # n values make n + 1 gaps, and the two outer ones are the least and the greatest value's.
        chances = (mass.cumsum(axis=1) - mass / 2 + 0.5 / effective) / (1 + 1 / effective)
        self._values = quantiles(sample.y, weight, chances.ravel())

    def _places(self, latent: Array) -> Codes:
        latent -= self._origin
        latent /= self._step
        places = np.clip(latent, 0, _STEPS - 1, out=latent).astype(np.intp)
        places += np.arange(0, len(places) * _STEPS, _STEPS)[:, None]
        return places

    def _latent(
        self, X: Array, area: Codes, clusters: NDArray[np.float32] | None, errors: Places
    ) -> Array:
        """``area`` has each unit's, or one for them all. ``errors`` are their places."""
        layer = self._layer
        features = layer.basis.of(X, area) - layer.means[area]
        gaps = features @ layer.beta
        usual = gaps + (layer.centres[area] + layer.effects[area])
        sd = layer.spread.sd(X, area, usual, gaps)
        latent = self._errors.take(errors + QUANTILES * layer.spread.edges.searchsorted(usual))
        if clusters is not None:
            latent += clusters
        latent *= sd.astype(np.float32)
        latent *= self._factors[area].T
        shared = np.column_stack([features @ layer.root, gaps]).T
        loadings = np.array([*layer.slopes(gaps), np.ones(len(gaps))], np.float32)
        if len(area) == 1:
            coefficients = np.hstack([self._beta, self._effects[:, area[0]].T])
            latent += coefficients @ np.vstack([shared, loadings], dtype=np.float32)
            return latent
        latent += self._beta @ shared.astype(np.float32)
        for effects, loading in zip(self._effects, loadings, strict=True):
            latent += effects[area].T * loading
        return latent

    def of(
        self, X: Array, area: int, cluster: Codes | None, counts: Array, rng: np.random.Generator
    ) -> Array:
        """As (census, unit), for units of one area. Clusters that have no record are negative."""
        clusters = None
        if self._clusters is not None and cluster is not None:
            codes, place = np.unique(cluster, return_inverse=True)
            effects = rng.standard_normal((len(codes), len(self._beta)), np.float32)
            effects = effects * self._layer.sweeps[0].sd + self._others.astype(np.float32)
            # A cluster with no positive record is unknown to the layer of positive values.
            known = (codes >= 0) & (codes < len(self._clusters))
            effects[known] = self._clusters[codes[known]]
            clusters = effects.T[:, place]
        layer = self._layer
        errors = layer.spread.places(area, counts, len(self._beta), layer.kind == "binary", rng)
        latent = self._latent(X, np.array([area]), clusters, errors)
        if self._layer.kind == "log":
            return np.exp(latent, dtype=float) - self._layer.shift
        return self._values.take(self._places(latent))
