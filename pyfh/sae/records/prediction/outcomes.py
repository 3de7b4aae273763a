"""Draws of any unit's outcome from a `Layer`, in each simulated census."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.records.prediction._lookup import errors_at, places_at
from pyfh.sae.records.prediction.layer import Layer
from pyfh.sae.records.prediction.spread import QUANTILES, UNCHECKED, Places, quantiles
from pyfh.sae.records.prediction.units import evenly

# As many records stand for a larger sample, when the latent scale is matched to the response's.
_MATCHED = 8000
# The latent scale is looked up in this many steps.
_STEPS = 2048
# So many units are enough for NumPy's overhead not to count.
_TOGETHER = 2000
# The multiples of their roots are unrelated to each other.
_PRIMES = [n for n in range(2, 100) if all(n % k for k in range(2, n))]


class Terms(NamedTuple):
    """What no census changes of some units, which lie along the last axis.

    ``loadings`` are on β's errors, on 1, on the area's slopes, and on θ. A unit's errors have this
    ``sd``, and begin at ``start`` in their table.
    """

    loadings: NDArray[np.float32]
    sd: NDArray[np.float32]
    start: Codes


class Outcomes:
    """A layer's parameters for each simulated census, given ``theta`` as (area, census).

    Layers whose outcomes are multiplied need a different ``lattice`` each. With a lower ``tail``,
    positive outcomes go on below the least record's, as a log-normal's would.
    """

    def __init__(
        self, layer: Layer, theta: Array, lattice: int, rng: np.random.Generator, tail: bool
    ) -> None:
        self._layer, sample, count = layer, layer.sample, theta.shape[1]
        self._tail = tail
        self._turn = np.sqrt(_PRIMES[lattice % len(_PRIMES)])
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
        used, stands_for, shares = np.arange(len(weight)), 1.0, weight / weight.sum()
        if len(weight) > _MATCHED:
            order = np.argsort(layer.predicted + layer.effects[sample.area])
            used = order[evenly(weight[order], np.zeros(len(order), np.intp), np.array([_MATCHED]))]
            stands_for, shares = effective / _MATCHED, np.full(_MATCHED, 1 / _MATCHED)
        clusters, counts = None, np.full(len(used), stands_for)
        errors = layer.spread.places(None, counts, len(self._beta), self._turn, rng)
        if self._clusters is not None and sample.cluster is not None:
            clusters = self._clusters[sample.cluster[used]].T
        area, terms = sample.area[used], self._terms(sample.X[used], sample.area[used])
        latent = self._noise(terms, clusters, errors) * self._factors[area].T
        shared, own = np.split(terms.loadings, [self._beta.shape[1]])
        latent += self._beta @ shared
        for effects, loading in zip(self._effects, own, strict=True):
            latent += effects[area].T * loading
        low, high, count = latent.min(axis=1), latent.max(axis=1), len(latent)
        if self._tail:
            # The slope of the response's log in the latent scale, from the least to the median.
            rise, run = np.log(np.median(sample.y) / sample.y.min()), np.median(latent, 1) - low
            self._least, self._log_slope = low[:, None], rise / run.mean()
        step = (high - low) / (_STEPS - 4)
        # A random origin, so that the steps round no threshold the same way every time.
        self._scales = np.column_stack([low - step * (1 + rng.random(count, np.float32)), step])
        steps = np.tile(np.arange(_STEPS, dtype=np.uint16), (count, 1))
        places = places_at(steps, latent, self._scales) + _STEPS * np.arange(count)[:, None]
        self._sample = used, shares, places
        mass = np.bincount(places.ravel(), np.tile(shares, count), count * _STEPS).reshape(
            count, -1
        )
        # n values make n + 1 gaps, and the two outer ones are the least and the greatest value's.
        chances = (mass.cumsum(axis=1) - mass / 2 + 0.5 / effective) / (1 + 1 / effective)
        # Places among the quantiles take a quarter of the memory of values, and stay in the cache.
        self._places = (chances * QUANTILES).astype(np.uint16)
        self._values = quantiles(sample.y, weight, (np.arange(QUANTILES) + 0.5) / QUANTILES)

    def sample(self) -> tuple[Codes, Array, Array]:
        """The records that were matched, their weights, and their values in each census."""
        used, shares, places = self._sample
        used, first, own = np.unique(used, return_index=True, return_inverse=True)
        values = self._values[self._places.take(places[:, first])]
        return used, np.bincount(own, shares).astype(float), values

    def _terms(self, X: Array, area: Codes) -> Terms:
        layer = self._layer
        features = layer.basis.of(X, area) - layer.means[area]
        gaps = features @ layer.beta
        usual = gaps + (layer.centres[area] + layer.effects[area])
        rows = [(features @ layer.root).T, gaps, *layer.slopes(gaps, area), np.ones(len(gaps))]
        sd = layer.spread.sd(X, area, usual, gaps).astype(np.float32)
        start = QUANTILES * layer.spread.edges.searchsorted(usual)
        return Terms(np.vstack(rows, dtype=np.float32), sd, start)

    def by_area(self, X: Array, area: Codes) -> Iterator[Terms]:
        """For units that are sorted by area. Small areas' are worked out together."""
        edges = np.flatnonzero(np.diff(area, prepend=-1, append=-1))
        first = last = 0
        for start, end in pairwise(edges.tolist()):
            if end > last:
                first, last = start, max(end, start + _TOGETHER)
                terms = self._terms(X[first:last], area[first:last])
            own = slice(start - first, end - first)
            yield Terms(terms.loadings[:, own], terms.sd[own], terms.start[own])

    def _noise(self, terms: Terms, clusters: NDArray[np.float32] | None, errors: Places) -> Any:
        """Without the area's factor. ``errors`` are their places."""
        noise = errors_at(self._errors, errors, terms.start)
        if clusters is not None:
            noise += clusters
        noise *= terms.sd
        return noise

    def of(
        self,
        terms: Terms,
        area: int,
        cluster: Codes | None,
        counts: Array,
        rng: np.random.Generator,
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
        errors = layer.spread.places(area, counts, len(self._beta), self._turn, rng)
        latent = self._noise(terms, clusters, errors)
        latent *= self._factors[area, :, None]
        latent += np.hstack([self._beta, self._effects[:, area].T]) @ terms.loadings
        if self._layer.kind == "log":
            return np.exp(latent, dtype=float) - self._layer.shift
        values = self._values.take(places_at(self._places, latent, self._scales), mode=UNCHECKED)
        if self._tail:
            values *= np.exp(self._log_slope * np.minimum(latent - self._least, 0))
        return values
