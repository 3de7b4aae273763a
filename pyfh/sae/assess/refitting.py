"""Predictive densities for any model: hide some areas' data, sample again, and predict them."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from pyfh._schedule import Schedule
from pyfh.posterior import Array
from pyfh.sae.core._cells import Bounds
from pyfh.sae.core.scaled import UNSAMPLED
from pyfh.sae.engines.gibbs import warmed_up
from pyfh.sae.inputs.columns import Codes
from pyfh.sae.region.constraints import read_region
from pyfh.sae.spec import Spec
from pyfh.sae.tails import require_proper

# Whole rows of the kernels' lanes.
_DRAWS = 1600
# Areas are hidden one at a time, until that would sample more than this many in all.
_MOST_AREAS, _FEWEST_FOLDS = 20_000, 20
# The width of the kernel that smooths draws of θ, in their sds.
_BANDWIDTH = 0.3
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


def by_refitting(spec: Spec) -> Array:
    """log p(yᵢ | the other folds) for each sampled area."""
    sampled = np.flatnonzero(spec.areas.sampled)
    # By name, so that two models of the same areas hide the same ones together.
    ordered = sampled[np.argsort(spec.areas.labels[sampled].astype(str))]
    folds = min(len(sampled), max(_FEWEST_FOLDS, _MOST_AREAS // len(sampled)))
    densities, rng = np.empty(len(spec.areas)), np.random.default_rng(0)
    for fold in range(folds):
        hidden = ordered[fold::folds]
        blind = _without(spec, hidden)
        for i, mean, spread in zip(hidden, *_predictions(blind, hidden, fold), strict=True):
            densities[i] = _log_density(spec, blind, i, mean, spread, rng)
    return densities[sampled]


def _without(spec: Spec, hidden: Codes) -> Spec:
    """The same priors and scale, with these areas unsampled."""
    hide, areas, scaled = np.isin(np.arange(len(spec.areas)), hidden), spec.areas, spec.scaled
    y, se = np.where(hide, np.nan, [areas.y, areas.se])
    seen, unseen = np.where(hide, 0, areas.seen), np.where(hide, 1, areas.unseen)
    areas = replace(areas, y=y, se=se, seen=seen, unseen=unseen, units_left=None, noise=None)
    scaled = replace(
        scaled, y=scaled.y * ~hide, variance=np.where(hide, UNSAMPLED, scaled.variance)
    )
    region, _ = read_region(spec.arguments["constraints"], spec.columns, areas)
    blind = replace(spec, areas=areas, scaled=scaled, region=region)
    require_proper(blind)
    return blind


def _predictions(blind: Spec, hidden: Codes, seed: int) -> tuple[Array, Array]:
    """For each hidden area, the standardised normals whose mixture, cut to its bounds, is its θ."""
    schedule = Schedule.checked(_DRAWS, 1, seed, None, None, 1, False)
    theta, mean, spread = np.ones((3, _DRAWS, len(hidden)))
    tied = blind.region.counted[hidden] | blind.restricts_prior
    if blind.restricts_prior:
        from pyfh.sae.engines.two_stage import sample_two_stages

        draws = sample_two_stages(blind, replace(schedule, thin=2), None).arrays["theta"][0]
        theta = blind.scaled.standardise(draws)[:, hidden]
    else:
        sampler, thin = warmed_up(blind, replace(schedule, draws=4000))
        (chain,), row = sampler.chains, np.empty((1, 1))
        means, spreads = chain.work.priors()
        scratch = np.empty((1, len(blind.areas)))
        for k in range(_DRAWS):
            chain.record(scratch, row, thin)
            chain.advance(thin)
            theta[k], mean[k] = chain.work.theta[hidden], means[hidden]
            spread[k] = row[0, 0] if spreads is None else spreads[hidden]

    # A total ties an area to the others, so its prior is not its prediction. Smooth its draws
    # instead, keeping their variance, and widen a few kernels to stand for the unvisited tails.
    centre, variance = theta.mean(axis=0), theta.var(axis=0)
    widths = np.where(np.arange(_DRAWS) % 50, _BANDWIDTH, 1.5)[:, None] ** 2
    smoothed = centre + np.sqrt(1 - widths.mean()) * (theta - centre)
    return np.where(tied, smoothed, mean).T, np.where(tied, widths * variance, spread).T


def _log_density(
    spec: Spec, blind: Spec, i: int, mean: Array, spread: Array, rng: np.random.Generator
) -> float:
    scaled, (lower, upper) = spec.scaled, (blind.limits.lower[i], blind.limits.upper[i])
    if lower == upper:
        mean, spread, lower, upper = np.full(_DRAWS, lower), np.full(_DRAWS, 1e-20), -np.inf, np.inf
    bounds = Bounds(np.full(_DRAWS, lower), np.full(_DRAWS, upper))
    y, noise = scaled.y[i], np.full(_DRAWS, scaled.variance[i])
    for part in spec.parts:
        noise = part.draw_variances(noise, i, rng)
    mean, total = np.ascontiguousarray(mean), spread + noise
    centre, sd = mean + spread / total * (y - mean), np.sqrt(spread * noise / total)
    after, centre, variance = bounds.moments(centre, sd)
    before = bounds.moments(mean, np.sqrt(spread))[0]
    # Up to the Gaussian's constant, which a count's own density replaces.
    terms = after - before - 0.5 * (y - mean) ** 2 / total
    if spec.likelihood:
        theta = np.clip(centre[:, None] + np.sqrt(variance)[:, None] * _NODES, lower, upper)
        excess = spec.likelihood.log_density(scaled.offset[i] + scaled.unit[i] * theta, i)
        excess += 0.5 * (y - theta) ** 2 / noise[:, None]
        terms += logsumexp(excess, axis=1, b=_WEIGHTS / _WEIGHTS.sum())
    else:
        terms -= 0.5 * np.log(2 * np.pi * noise) + np.log(scaled.unit[i])
    return float(logsumexp(terms) - np.log(_DRAWS))
