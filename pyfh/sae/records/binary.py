"""Proportions from records: a logistic regression, with an effect for each area."""

import numpy as np
from scipy.special import expit, logit

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.horseshoe import SETTLED, Sites
from pyfh.sae.core.priors import USUAL_LOG_SD as _DELTA
from pyfh.sae.records import clusters
from pyfh.sae.records.reduced import Reduced, area_prior
from pyfh.sae.records.sample import Sample
from pyfh.sae.records.shrinking import handed_over, sites_for


def _logistic(sample: Sample, weight: Array, sites: Sites | None) -> tuple[Array, ...]:
    """β and its variances, the areas' effects, and β's precision from within the areas.

    Without ``sites``, a weak prior (Gelman and others 2008) keeps β finite if a covariate separates
    the outcomes.
    """
    X, y = sample.X, sample.y
    ridge, prior_pull = (X.std(axis=0) / 2.5) ** 2, np.zeros(X.shape[1])
    beta, effects = np.zeros(X.shape[1]), np.zeros(sample.areas)
    for _ in range(50):
        if sites is not None:
            ridge, prior_pull = sites.precision.copy(), sites.pull.copy()
        chance = expit(X @ beta + effects[sample.area])
        bend, slope = weight * chance * (1 - chance), weight * (y - chance)
        mass, pull = sample.sums(bend) + _DELTA**-2, sample.sums(slope) - effects / _DELTA**2
        centres = sample.sums(X * bend[:, None])
        precision = X.T * bend @ X + np.diag(ridge)
        covariance = np.linalg.inv(precision - centres.T / mass @ centres)
        step = covariance @ (slope @ X + prior_pull - ridge * beta - (pull / mass) @ centres)
        change = X @ step
        if sites is not None:
            sites.update(beta + step, covariance.diagonal())
        damping = max(1.0, np.abs(change).mean())
        beta, effects = beta + step / damping, effects + (pull - centres @ step) / mass / damping
        if np.abs(change).max() < (1e-4 if sites is None else SETTLED):
            break
    own = np.maximum(mass - _DELTA**-2, 1e-300)
    return beta, covariance.diagonal(), effects, precision - centres.T / own @ centres


def require_binary(y: Array) -> None:
    if not np.isin(y, (0, 1)).all():
        raise InputError(
            "statistic='proportion' needs a response of 0 or 1 for each record, but it has "
            f"{y[~np.isin(y, (0, 1))][0]:g}. Recode it, or use statistic='mean'."
        )


def reduce(sample: Sample, means: Array, population: Array) -> Reduced:
    y, n, area = sample.y, sample.size, sample.area
    require_binary(y)
    weight = sample.effective_weight
    sites = sites_for(sample, None, means)
    beta, variances, effects, within = _logistic(sample, weight, sites)
    linear, centres = sample.X @ beta, means @ beta
    chance = expit(linear)
    rho = clusters.correlation(sample, y - chance)
    damping = clusters.design_effects(sample, rho)
    weight, sampled = weight / damping, n > 0

    # An area's units are taken to scatter about its means as the records do about theirs.
    scatter = np.quantile(
        linear - centres[area],
        np.linspace(0.005, 0.995, 100),
        weights=sample.weight,
        method="inverted_cdf",
    )
    expected = logit(expit(centres[:, None] + scatter - scatter.mean()).mean(axis=1))
    total = np.where(sampled, sample.sums(weight), 1)
    effective = (
        sampled * total**2 / np.maximum(clusters.variance_of_sums(sample, weight, rho), 1e-300)
    )
    share = sample.sums(weight * y) / total
    shift = np.where(
        sampled, logit(np.clip(sample.sums(weight * chance) / total, 1e-9, 1 - 1e-9)) - expected, 0
    )

    level = np.average(y, weights=weight)
    noise = 1 / (np.maximum(effective, 1e-9) * level * (1 - level))
    weights, usual = sampled / (noise + _DELTA**2), float(np.median(noise[sampled]))
    ones, left = np.ones(len(n)), population - n
    # If the design favours events, the units that it left behind have as many fewer.
    excess = np.sum(y - chance) - len(y) * np.average(y - chance, weights=weight)
    behind = np.clip(excess / max(left.sum() * level * (1 - level), 1), -1, 1)
    reduced = Reduced(
        direct=sample.means(y),
        direct_se=np.where(
            sampled, level * (1 - level) * np.sqrt(noise * left / population), np.nan
        ),
        y=ones * np.nan,
        se=ones * np.nan,
        X=means,
        names=sample.names,
        offset=expected - centres - behind,
        effect_scale=ones,
        seen=sample.sums(y) / population,
        unseen=left / population,
        beta=beta,
        covariance=area_prior(
            within / damping.mean(), means, ones, weights, _DELTA**2, _DELTA**2 + usual
        ),
        scale=_DELTA,
        counts=np.array([effective * share, effective, shift + behind]),
        units_left=left,
        size=n,
        own_se=clusters.own_errors(sample, y) * np.sqrt(left / population),
    )
    if sites is None:
        return reduced
    return handed_over(reduced, sample, means, effects / damping.mean(), _DELTA**2, variances)
