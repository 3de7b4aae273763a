"""Means and totals from records. How the units' variance grows with their size is learned."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import outline
from pyfh.sae.records import clusters
from pyfh.sae.records.nested import Fitted, Nested
from pyfh.sae.records.reduced import Reduced, area_prior
from pyfh.sae.records.sample import Sample
from pyfh.sae.records.shrinking import handed_over, sites_for

_POWERS = np.linspace(0, 1.25, 6)
# The power is learned with a covariate for each so many records, and no more than so many.
_RECORDS_EACH, _MOST_STRONG = 10, 15


class Sizes(NamedTuple):
    """A positive measure that is linear in the covariates: ``X @ weights + least``."""

    weights: Array
    least: float

    def of(self, X: Array) -> Array:
        return np.maximum(X @ self.weights, 0) + self.least


def _exposure(sample: Sample) -> Sizes | None:
    """The covariate that a total follows best, if there is one."""
    X, y = sample.X, sample.y
    usable = (X.min(axis=0) >= 0) & (np.mean(X > 0, axis=0) > 0.9) & (np.ptp(X, axis=0) > 0)
    # In ``size + size:x`` it is the size, however well a product happens to fit.
    alone = {name for name, used in zip(sample.names, usable, strict=True) if used}
    usable &= [":" not in name or alone.isdisjoint(name.split(":")) for name in sample.names]
    fits = usable * ((y - y.mean()) @ X) / (len(y) * y.std() * X.std(axis=0) + 1e-300)
    if y.min() < 0 or fits.max() <= 0.3:
        return None
    j = int(fits.argmax())
    mean = X[:, j].mean()
    return Sizes(np.eye(len(fits))[j] / mean, 0.02 * np.median(X[:, j]) / mean)


def _fitted_mean(sample: Sample, columns: Array) -> Sizes:
    """On these combinations of the covariates. A response that can be negative has no size."""
    X, y = sample.X @ columns, sample.y
    if y.min() < 0:
        return Sizes(np.zeros(len(columns)), 1.0)
    return Sizes(columns @ np.linalg.lstsq(X.T @ X, X.T @ y, rcond=1e-15)[0] / y.mean(), 0.1)


def _strongest(X: Array, columns: Array, beta: Array) -> Array:
    """A basis for these combinations of the covariates, and for those with the largest effects.

    The combinations alone would favour the weights with which they were fitted.
    """
    count = min(len(X) // _RECORDS_EACH, _MOST_STRONG)
    X = np.hstack([X @ columns, X[:, np.argsort(-np.abs(beta) * X.std(axis=0))[:count]]])
    X /= np.linalg.norm(X, axis=0) + 1e-300
    values, vectors = np.linalg.eigh(X.T @ X)
    return X @ vectors[:, values > 1e-13]


def _errors(nested: Nested, fit: Fitted, sample: Sample, y: Array, z: Array) -> Array:
    """What is left of each record once its area's shrunken effect is taken out."""
    return y - sample.X @ fit.beta - z * (fit.trust * nested.effects(fit.beta))[sample.area]


def _excess(errors: Array, weight: Array, records: Array) -> Array:
    """The part of an outlier that all areas share, as any of them might have drawn it.

    It lies beyond 4 sd, and would move the mean of the area's ``records`` by a standard error.
    """
    limit = np.sqrt(np.maximum(records, 16) * np.average(errors**2, weights=weight))
    excess = errors - np.clip(errors, -limit, limit)
    return excess - np.average(excess, weights=weight)


def reduce(sample: Sample, y: Array, means: Array, population: Array, total: bool) -> Reduced:
    X, n, area = sample.X, sample.size, sample.area
    weight, sizes = sample.effective_weight, _exposure(sample) if total else None
    if sizes is None:
        sites, size = sites_for(sample, y, means), np.ones(len(y))
    else:
        size = sizes.of(X)
        sites = sites_for(sample, y, means, sizes.weights > 0, (size, sizes.of(means)))
    columns, brief = np.eye(X.shape[1]), sample
    if sites is not None:
        # Many covariates would overfit the sizes and their power, and be slow about it.
        rough = Nested.of(sample, y, weight / size**1.5, size).fitted(sites).beta
        columns = outline(X, sites.free, rough)
        brief = replace(sample, X=_strongest(X / size[:, None], columns, rough) * size[:, None])
    sizes = sizes or _fitted_mean(sample, columns)
    size = sizes.of(X)

    def model(
        power: float, damping: Array | float = 1.0, sample: Sample = sample
    ) -> tuple[Nested, Array, Array]:
        precisions = weight / damping / size ** (2 * power)
        z = size ** (1 if total else min(power, 1))
        return Nested.of(sample, y, precisions, z), precisions, z

    power = 0.0
    if np.ptp(size) > 0:
        logs = np.sum(np.log(size))
        evidence = np.array([model(k, 1, brief)[0].posterior()[0] - k * logs for k in _POWERS])
        # Heavy tails make the normal likelihood far too sure of itself.
        evidence = (evidence - evidence.max()) * min(1, 200 / len(y))
        power = float(np.average(_POWERS, weights=np.exp(evidence)))
    sd_shape, rho = size**power, 0.0
    nested, precisions, z = model(power)
    fit, observed = nested.fitted(sites), y
    excess = _excess(_errors(nested, fit, sample, y, z) / sd_shape, weight, n[area])
    if excess.any():
        y = y - excess * sd_shape
        nested, precisions, z = model(power)
        fit = nested.fitted(sites)
    if sample.cluster is not None:
        rho = clusters.correlation(sample, (y - X @ fit.beta) / sd_shape)
        nested, precisions, z = model(power, clusters.design_effects(sample, rho))
        fit = nested.fitted(sites)
    ratio, beta, covariance, squares, trust, _ = fit

    mass, sampled = np.where(n > 0, nested.mass, 1), n > 0
    errors = _errors(nested, fit, sample, y, z) / sd_shape
    spent = fit.spent + np.sum(
        trust * clusters.variance_of_sums(sample, np.ones(len(y)), rho) / np.maximum(n, 1)
    )
    mean_square = np.average(errors**2, weights=weight)
    variance = mean_square * len(y) / max(len(y) - spent - 2, 1)
    scale2 = squares / (len(y) - fit.spent)
    noise = variance * clusters.variance_of_sums(sample, precisions * z * sd_shape, rho) / mass**2
    # A weighted mean of few records keeps part of the bias of an unweighted one.
    plain = precisions / weight * z
    bias = (
        plain @ (errors * sd_shape) / (plain @ z)
        - (precisions * z) @ (errors * sd_shape) / nested.mass.sum()
    )
    effects = nested.effects(beta) - bias / np.maximum(n, 1)

    left = population - n
    rest = (population[:, None] * means - sample.sums(X)) / np.maximum(left, 1e-300)[:, None]
    rest = np.where(left[:, None] > 1e-9 * population[:, None], rest, means)
    typical = np.maximum(sizes.of(rest), 0.1 * sizes.of(means))
    loading = typical ** (1 if total else min(power, 1))
    lever = rest - loading[:, None] * nested.centres[:, :-1]
    # β's error counts against an area's own estimate, whose records may be unusual ones.
    from_beta = scale2 * np.sum(lever @ covariance * lever, axis=1)
    se2 = loading**2 * noise + from_beta
    delta2, usual = ratio * scale2, float(np.median(noise[sampled]))
    weights = sampled / (noise + delta2)
    within = nested.within[:-1, :-1] / scale2 + (0 if sites is None else np.diag(sites.precision))
    prior = area_prior(within, rest, loading, weights, delta2, delta2 + usual)

    unit = np.ones(len(n)) if total else 1 / population
    direct = sample.means(observed) * (population if total else 1)
    direct_se = clusters.direct_errors(sample, observed, rho)
    reduced = Reduced(
        direct=direct,
        direct_se=direct_se,
        y=np.where(sampled, rest @ beta + loading * effects, np.nan),
        se=np.where(sampled, np.sqrt(se2), np.nan),
        X=rest,
        names=sample.names,
        offset=np.zeros(len(n)),
        effect_scale=loading,
        seen=np.zeros(len(n)),
        unseen=np.ones(len(n)),
        beta=beta,
        covariance=prior,
        scale=float(np.sqrt(3 * delta2 + usual)),
        size=n,
        noise=np.array([np.full(len(n), np.sqrt(variance)), np.zeros(len(n))]),
    )

    if sites is not None:
        pull = loading * effects / (se2 + loading**2 * delta2)
        reduced = handed_over(reduced, sample, pull, delta2, scale2 * covariance.diagonal())

    # The unsampled units have their outliers in full.
    errors = errors + excess
    whole = np.average(errors**2, weights=weight)
    variance, mean_square = variance * whole / mean_square, whole
    # Unequal units vary more, in sum, than as many of the average size.
    unequal = np.average((size / sizes.of(means)[area]) ** (2 * power), weights=weight)
    effect = clusters.population_effects(sample, rho, left)
    sd = (
        np.sqrt(variance * left * effect * (1 + (unequal - 1) * (1 - 1 / np.maximum(left, 1))))
        * typical**power
    )
    # That error is no part of the residuals' scatter, so the areas' model would take it from δ.
    sd = np.sqrt(sd**2 + (left * trust) ** 2 * from_beta)
    third = np.average(errors**3, weights=weight) / mean_square**1.5
    skewness = np.clip(third * np.sqrt(effect / np.maximum(left, 1)), -2, 2)
    finite = np.sqrt(left / population) * (population if total else 1)
    # If the design favours high values, the units that it left behind are low by as much in sum.
    offset = -loading * bias * z.sum() / max(left @ loading, z.mean())
    return reduced._replace(
        y=reduced.y + offset,
        offset=offset,
        direct_se=direct_se
        * finite
        * (sizes.of(means) / np.average(size, weights=weight)) ** power,
        own_se=clusters.own_errors(sample, observed) * finite,
        seen=unit * sample.sums(observed),
        unseen=unit * left,
        outliers_show=bool(np.average(errors**4, weights=weight) / mean_square**2 < 6),
        least=0.0 if total and observed.min() >= 0 else -np.inf,
        noise=np.array([unit * sd, skewness]),
    )
