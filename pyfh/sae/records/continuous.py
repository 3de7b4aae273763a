"""Means and totals from records. How the units' variance grows with their size is learned."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import Regression, outline
from pyfh.sae.records import clusters
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.reduced import Reduced, area_prior
from pyfh.sae.records.sample import Sample
from pyfh.sae.records.shrinking import handed_over, sites_for

_POWERS = np.linspace(0, 1.25, 6)
# The power is learned with a covariate for each so many records, and no more than so many.
_RECORDS_EACH, _MOST_STRONG = 10, 15
# Units whose errors have a larger kurtosis make an odd area look like an odd unit.
_MOST_KURTOSIS = 6
# The excess kurtosis of Student's t at its prior's mean, 22 degrees of freedom.
_USUAL_EXCESS = 1 / 3
# With fewer areas, the standard error of a kurtosis is over half of that.
_MANY_AREAS = 864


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


def _power(sample: Sample, size: Array, total: bool) -> float:
    """The posterior mean of the power of their ``size`` that the units' sd follows."""
    if not np.ptp(size):
        return 0.0
    evidence = -_POWERS * np.log(size).sum()
    for k, power in enumerate(_POWERS):
        precisions = sample.effective_weight / size ** (2 * power)
        z = size ** (1 if total else min(power, 1))
        evidence[k] += Nested.of(sample, sample.y, precisions, z).posterior()[0]
    # Heavy tails make the normal likelihood far too sure of itself.
    evidence = (evidence - evidence.max()) * min(1, 200 / len(size))
    return float(np.average(_POWERS, weights=np.exp(evidence)))


def _excess(errors: Array, weight: Array, records: Array) -> Array:
    """The part of an outlier that all areas share, as any of them might have drawn it.

    It lies beyond 4 sd, and would move the mean of the area's ``records`` by a standard error.
    """
    limit = np.sqrt(np.maximum(records, 16) * np.average(errors**2, weights=weight))
    excess = errors - np.clip(errors, -limit, limit)
    return excess - np.average(excess, weights=weight)


def _is_normal(scores: Array) -> bool:
    """Whether the areas are so many, and their residuals so tame, that t effects add only time.

    None is an outlier at the 5% level for all of them, and their kurtosis is two standard errors
    below what the t's prior expects.
    """
    z = (scores - scores.mean()) / (scores.std() or 1)
    excess = np.mean(z**4) - 3 + 2 * np.sqrt(24 / len(z))
    return bool(
        len(z) > _MANY_AREAS and excess < _USUAL_EXCESS and np.abs(z).max() < -ndtri(0.025 / len(z))
    )


def reduce(sample: Sample, means: Array, population: Array, total: bool) -> Reduced:
    X, y, n, area = sample.X, sample.y, sample.size, sample.area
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
    power = _power(brief, size, total)
    sd_shape, z = size**power, size ** (1 if total else min(power, 1))

    def fitted(y: Array, precisions: Array) -> tuple[Nested, Regression, Array]:
        """With each record's scaled error, once its area's shrunken effect is taken out."""
        nested = Nested.of(sample, y, precisions, z)
        fit = nested.fitted(sites)
        effects = nested.trust(fit.ratio) * nested.effects(fit.beta)
        return nested, fit, (y - X @ fit.beta - z * effects[area]) / sd_shape

    precisions, rho = weight / sd_shape**2, 0.0
    nested, fit, errors = fitted(y, precisions)
    if (excess := _excess(errors, weight, n[area])).any():
        y = y - excess * sd_shape
        nested, fit, errors = fitted(y, precisions)
    if sample.cluster is not None:
        rho = clusters.correlation(sample, (y - X @ fit.beta) / sd_shape)
        precisions /= clusters.design_effects(sample, rho)
        nested, fit, errors = fitted(y, precisions)

    mass, sampled, trust = np.where(n > 0, nested.mass, 1), n > 0, nested.trust(fit.ratio)
    spent = trust @ (clusters.variance_of_sums(sample, np.ones(len(y)), rho) / np.maximum(n, 1))
    inflation = len(y) / max(len(y) - fit.spent - float(spent) - 2, 1)
    noise = inflation * np.average(errors**2, weights=weight)
    noise *= clusters.variance_of_sums(sample, precisions * z * sd_shape, rho) / mass**2
    # A weighted mean of few records keeps part of the bias of an unweighted one.
    plain, weighted = precisions / weight * z, precisions * z
    bias = (plain / (plain @ z) - weighted / (weighted @ z)) @ (errors * sd_shape)
    effects = nested.effects(fit.beta) - bias / np.maximum(n, 1)

    left = population - n
    rest = (population[:, None] * means - sample.sums(X)) / np.maximum(left, 1e-300)[:, None]
    rest = np.where(left[:, None] > 1e-9 * population[:, None], rest, means)
    typical = np.maximum(sizes.of(rest), 0.1 * sizes.of(means))
    loading = typical ** (1 if total else min(power, 1))
    lever = rest - loading[:, None] * nested.centres[:, :-1]
    # β's error counts against an area's own estimate, whose records may be unusual ones.
    from_beta = np.sum(lever @ fit.covariance * lever, axis=1)
    se2 = loading**2 * noise + from_beta
    delta2, usual = fit.ratio * fit.variance, float(np.median(noise[sampled]))
    within = nested.within[:-1, :-1] / fit.variance + (np.diag(sites.precision) if sites else 0)
    prior = area_prior(within, rest, loading, sampled / (noise + delta2), delta2, delta2 + usual)
    scatter = np.sqrt(se2 + loading**2 * delta2)
    scores = loading * effects / scatter
    # If the design favours high values, the units that it left behind are low by as much in sum.
    offset = -loading * bias * z.sum() / max(left @ loading, z.mean())

    # The unsampled units have their outliers in full.
    mean_square, third, fourth = (np.average((errors + excess) ** k, 0, weight) for k in (2, 3, 4))
    # Unequal units vary more, in sum, than as many of the average size. So do whole clusters.
    unequal = np.average((size / sizes.of(means)[area]) ** (2 * power), weights=weight)
    effect = 1 + rho * np.maximum(np.minimum(clusters.usual_size(sample), left) - 1, 0)
    variance = inflation * mean_square * left * effect * typical ** (2 * power)
    variance *= 1 + (unequal - 1) * (1 - 1 / np.maximum(left, 1))
    # β's error is no part of the residuals' scatter, so the areas' model would take it from δ.
    sd = np.sqrt(variance + (left * trust) ** 2 * from_beta)
    skewness = np.clip(third / mean_square**1.5 * np.sqrt(effect / np.maximum(left, 1)), -2, 2)

    unit = np.ones(len(n)) if total else 1 / population
    finite = np.sqrt(left * population) * unit
    relative = (sizes.of(means) / np.average(size, weights=weight)) ** power
    reduced = Reduced(
        direct=sample.means(sample.y) * population * unit,
        direct_se=clusters.direct_errors(sample, sample.y, rho) * finite * relative,
        own_se=clusters.own_errors(sample, sample.y) * finite,
        y=np.where(sampled, offset + rest @ fit.beta + loading * effects, np.nan),
        se=np.where(sampled, np.sqrt(se2), np.nan),
        X=rest,
        names=sample.names,
        offset=offset,
        effect_scale=loading,
        seen=unit * sample.sums(sample.y),
        unseen=unit * left,
        beta=fit.beta,
        covariance=prior,
        scale=float(np.sqrt(3 * delta2 + usual)),
        size=n,
        noise=np.array([unit * sd, skewness]),
        outliers_show=bool(fourth / mean_square**2 < _MOST_KURTOSIS)
        and not _is_normal(scores[sampled]),
    )
    if sites is not None:
        reduced = handed_over(reduced, sample, scores / scatter, delta2, fit.covariance.diagonal())
    # The floor slows the fit of a mean, so it is left out where no interval comes near it.
    near = (rest @ fit.beta < reduced.scale * reduced.effect_scale + 2 * unit * sd).any()
    floored = sample.y.min() >= 0 and (total or near or sample.many_zeros)
    return reduced._replace(least=0.0) if floored else reduced
