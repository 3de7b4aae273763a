"""Proportions from records: a logistic regression, with an effect for each area."""

from dataclasses import replace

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

# The curve of an area's logit on its mean prediction is smooth, and is worked out at so many areas.
_KNOTS = 21
# A fitted curve is surest where most records are. Each logit by which an area lies from the usual
# one adds an error of this many δ, which at the usual δ is a quarter of that distance.
_FAR_OUT = 0.5
# No chance is taken to be nearer to 0 or 1 than 2e-9.
_MOST_LOGIT = 20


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


def _curve(sample: Sample, linear: Array, centres: Array) -> Array:
    """Rows of the logit of each area's mean chance, and its slope on an effect of all the units.

    The units are taken to scatter about their area's mean prediction as the records do in areas
    with nearly that mean: where a covariate has a bound, they hardly scatter near it. The kernel is
    Epanechnikov's, over the nearest n^(4/5) records.
    """
    own, found = centres[sample.area], []
    knots = np.unique(np.quantile(centres, np.linspace(0, 1, _KNOTS)))
    for knot in knots:
        distances = np.abs(own - knot)
        reach = 1.001 * np.quantile(distances, len(own) ** -0.2) + 1e-9
        weight = sample.weight * np.maximum(1 - (distances / reach) ** 2, 0)
        logits = knot + linear - own - np.average(linear - own, weights=weight)
        chance = expit(logits.clip(-_MOST_LOGIT, _MOST_LOGIT))
        mean, variance = np.average([chance, chance * (1 - chance)], 1, weight)
        found.append([logit(mean), variance / (mean * (1 - mean))])
    return np.array([np.interp(centres, knots, x) for x in np.transpose(found)])


def require_binary(y: Array) -> None:
    if not np.isin(y, (0, 1)).all():
        raise InputError(
            "statistic='proportion' needs a response of 0 or 1 for each record, but it has "
            f"{y[~np.isin(y, (0, 1))][0]:g}. Recode it, or use statistic='mean'."
        )


def reduce(sample: Sample, means: Array, population: Array) -> Reduced:
    y, n = sample.y, sample.size
    weight = sample.effective_weight
    sites = sites_for(sample, None, means)
    beta, variances, effects, within = _logistic(sample, weight, sites)
    linear, centres = sample.X @ beta, means @ beta
    chance = expit(linear.clip(-_MOST_LOGIT, _MOST_LOGIT))
    rho = clusters.correlation(sample, y - chance)
    damping = clusters.design_effects(sample, rho)
    damped = replace(sample, weight=weight / damping)
    weight, sampled = damped.weight, n > 0

    expected, slopes = _curve(sample, linear, centres)
    scale = slopes / np.average(slopes, weights=n * expit(expected) * expit(-expected))
    scale *= np.hypot(1, _FAR_OUT * (expected - np.average(expected, weights=n)))
    share, predicted = damped.means(y), damped.means(chance)
    shift = np.nan_to_num(logit(predicted) - expected)
    kish = damped.sums(weight) ** 2 / (clusters.variance_of_sums(sample, weight, rho) + 1e-300)
    # Records whose chances are known to differ vary less, in sum, than a binomial count does. But
    # if they differ more than the area's units do, it is because they say little of its effect.
    own = damped.means(chance * (1 - chance)) / (predicted * (1 - predicted))
    effective = kish * np.minimum(1 / own, own / slopes**2)
    events, effective = np.nan_to_num([effective * share, effective])

    level = np.average(y, weights=weight)
    noise = 1 / (np.maximum(kish, 1e-9) * level * (1 - level))
    weights, usual = sampled / (noise + _DELTA**2), float(np.median(noise[sampled]))
    left = population - n
    # If the design favours events, the units that it left behind have as many fewer.
    excess = np.sum(y - chance) - len(y) * np.average(y - chance, weights=weight)
    behind = np.clip(excess / max(left.sum() * level * (1 - level), 1), -1, 1)
    reduced = Reduced(
        direct=sample.means(y),
        direct_se=np.where(
            sampled, level * (1 - level) * np.sqrt(noise * left / population), np.nan
        ),
        y=n * np.nan,
        se=n * np.nan,
        X=means,
        names=sample.names,
        offset=expected - centres - behind,
        effect_scale=scale,
        seen=sample.sums(y) / population,
        unseen=left / population,
        beta=beta,
        covariance=area_prior(
            within / damping.mean(), means, scale, weights, _DELTA**2, _DELTA**2 + usual
        ),
        scale=_DELTA,
        counts=np.array([events, effective, shift + behind]),
        units_left=left,
        size=n,
        own_se=clusters.own_errors(sample, y) * np.sqrt(left / population),
    )
    if sites is None:
        return reduced
    return handed_over(reduced, sample, effects / damping.mean() / _DELTA**2, _DELTA**2, variances)
