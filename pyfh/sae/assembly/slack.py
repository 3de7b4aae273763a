"""How near the areas lie to the bounds that act as a link. Everything is standardised."""

from dataclasses import replace
from math import erfc, exp, pi, sqrt
from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Groups, Mask
from pyfh.sae.parts.bounds import Slack
from pyfh.sae.region.constraints import Constraints, Region, Totals, link_bounds

# A bound this many sds from an area's prediction says next to nothing of it.
_FAR = 3.0
# A bound is a stray if its slack is clearly more than this many times the median slack.
_STRAY = 6.0
# Bounds become a covariate if this share of them is near, and there are this many to spare.
_NEAR_SHARE, _SPARE = 0.1, 3
# Data whose mean is within this many standard errors of a bound are *pressed* against it. A flat
# prior would then put much of the posterior where every area lies on the bound.
_PRESSED = 8.0
# A link bends over this multiple of the mean slack, but over no more than this many residual sds,
# so that a far bound changes nothing.
_SOFTNESS, _MOST_SOFTNESS = 1.0, 0.25
# Records explain much themselves. Their bounds become a covariate only if they stray from that
# regression by more than a mean slack. Few events tell the slack badly, and a wrong one would move
# every area, so without a total a proportion's must stray by this many.
_FOR_PROPORTIONS = 3.0


class Nearness(NamedTuple):
    """Whether any bound is ``near``, each area's ``softness``, and each response's close bounds."""

    near: bool
    softness: Array
    slacks: dict[int, Slack]


def nearness(
    areas: Areas, scaled: Scaled, region: Region, constraints: Constraints, responses: Groups
) -> Nearness:
    bounds = scaled.standardise(link_bounds(constraints, areas))
    bounds = np.where(region.fixed, [[-np.inf], [np.inf]], bounds)
    softness, slacks, any_near = np.full(len(areas), _MOST_SOFTNESS), {}, False
    # Between two bounds the likelihood is flat in a large δ, which only their prior rules out.
    records, between = areas.within is not None, np.isfinite(bounds).all(axis=0).mean() > 0.5
    for response in range(len(responses) * bool(np.isfinite(bounds).any())):
        among, close = (responses.codes == response) & ~region.fixed, []
        for sign, side, given in zip(
            (1, -1), bounds, (constraints.lower, constraints.upper), strict=True
        ):
            used = among & np.isfinite(side)
            if given is not None and used.any():
                used &= ~_stray(scaled, used, sign, side, np.equal(given, 0))
            bound = np.where(used, side, -sign * np.inf)
            if not (near := used & _near(scaled, among, sign, bound)).any():
                continue
            any_near, mean = True, _mean_slack(areas, scaled, region, used, sign, bound)
            softness[among] = np.minimum(softness[among], _SOFTNESS * mean)
            enough = used.sum() >= scaled.determined.shape[1] / len(responses) + _SPARE
            usual = near.sum() >= _NEAR_SHARE * used.sum()
            # One bound for all, such as zero, says nothing of any area in particular.
            varies = given is not None and np.ptp(np.broadcast_to(given, len(used))[used]) > 0
            weights = 1 / scaled.variance[used]
            gap = sign * (scaled.y - bound)[used] @ weights / sqrt(weights.sum())
            telling = varies or (given is not None and gap < _PRESSED)
            if records and not between:
                spread = np.subtract(*np.quantile(bound[used], [0.84, 0.16])) / 2
                told = areas.link.linear or any(totals.exact for totals in region.sets)
                telling = varies and spread > (1 if told else _FOR_PROPORTIONS) * mean
            if telling and constraints.restrict == "bounds" and enough and usual:
                close.append((mean, sign, bound))
        if close:
            close.sort(key=lambda side: side[:2])
            slacks[response] = Slack(among, [side[2] for side in close], close[0][1], close[0][0])
    return Nearness(any_near, softness, slacks)


def linearised(areas: Areas, region: Region) -> Areas:
    """With each arcsine replaced by its tangent at the regression on covariates and bounds.

    The arcsine of a small count is biased downwards, by more than the slack above a close floor.
    """
    bounds = np.clip([region.lower, region.upper], 0, 1)
    X, weights = np.column_stack([areas.X, *bounds]), 1 / np.where(areas.se > 0, areas.se, np.inf)
    used, weights = areas.sampled & ~areas.exact, np.nan_to_num(weights)
    fit = X @ np.linalg.lstsq((X.T * weights).T[used], (areas.direct * weights)[used])[0]
    # Nearer to 0 or 1 than this, one event would move the tangent by several standard errors.
    edge = np.minimum(np.nan_to_num(areas.se) ** 2 / 4, 0.25) + 1e-12
    at = np.clip(np.clip(fit, *bounds), edge, 1 - edge)
    tangent = areas.link.forward(at) + (areas.direct - at) * areas.link.slope(at)
    return replace(areas, y=np.where(used, tangent, areas.y))


def _stray(scaled: Scaled, used: Mask, sign: int, bound: Array, zero: Mask) -> Mask:
    """Bounds that are much further off than the usual one, and so tell nothing of their areas.

    A bound of ``zero`` often stands for no record at all, and gets no benefit of the doubt.
    """
    # An unsampled area has only the regression.
    gaps, variance = sign * (scaled.y - bound), np.where(scaled.sampled, scaled.variance, 1)
    told = used & ~zero if (used & ~zero).any() else used
    weights = 1 / (variance[told] + 0.1) * np.where(scaled.sampled[told], 1, 1e-6)
    usual = np.quantile(gaps[told], 0.5, weights=weights, method="inverted_cdf")
    usual = max(usual, 0) + np.sum(1 / (variance[told] + 1e-12)) ** -0.5
    doubtful = zero & ~told
    gaps = np.where(doubtful, np.maximum(gaps, -sign * bound), gaps - _FAR * np.sqrt(variance))
    return gaps > np.where(doubtful, 2, _STRAY) * usual


def _near(scaled: Scaled, among: Mask, sign: int, bound: Array) -> Mask:
    """The areas whose bound is near the rough regression, or near their shrunken estimate."""
    y, variance = scaled.y, scaled.variance
    weights = among / (1 + variance) ** 2 + 1e-300
    delta2 = max(
        np.average(np.minimum(y**2, 16 * (1 + variance)) - variance, weights=weights), 0.25
    )
    trust = delta2 / (delta2 + variance)
    by_regression = -sign * bound < _FAR * np.sqrt(delta2)
    return by_regression | (sign * (trust * y - bound) < _FAR * np.sqrt(trust * variance))


def _mean_slack(
    areas: Areas, scaled: Scaled, region: Region, used: Mask, sign: int, bound: Array
) -> float:
    """S: its estimate from the survey and from any totals, as a normal that is cut at zero."""
    gaps, variance = sign * (scaled.y - bound)[used], scaled.variance[used]
    # An unsampled area has only the regression.
    variance, slack = np.minimum(variance, 1e4), 1.0
    totals = [x for x in region.sets if x.exact or sign > 0]
    implied = [
        found for x in totals if (found := _implied(areas, scaled, region, x, used, sign, bound))
    ]
    for _ in range(4):
        weights = 1 / (variance + (slack / 2) ** 2)
        mean, precision = weights @ gaps / weights.sum(), weights.sum()
        for centre, sd, exact in implied:
            if exact:
                mean, precision = (mean * precision + centre / sd**2), precision + sd**-2
                mean /= precision
        z = max(mean * sqrt(precision), -30.0)
        slack = (z + sqrt(2 / pi) * exp(-z * z / 2) / erfc(-z / sqrt(2))) / sqrt(precision)
        slack = min([slack, *(centre for centre, _, exact in implied if not exact)])
    return slack


def _implied(
    areas: Areas,
    scaled: Scaled,
    region: Region,
    totals: Totals,
    used: Mask,
    sign: int,
    bound: Array,
) -> tuple[float, float, bool] | None:
    """The one slack with which the groups whose areas all have the bound would meet their totals,
    its sd, and whether it is more than a maximum.
    """
    free = (totals.weights > 0) & ~region.fixed
    whole = (totals.groups.sums(free & ~used) == 0) & (totals.groups.sums(free) > 0)
    if not whole.any():
        return None
    counted, bound = whole[totals.groups.codes] & free, np.where(used, bound, 0)
    amount = (totals.amounts - totals.sums(np.where(region.fixed, region.lower, 0))) @ whole
    slacks = np.geomspace(1e-9, 1e3, 121)
    theta = (scaled.offset + scaled.unit * bound)[counted] + sign * np.outer(
        slacks, scaled.unit[counted]
    )
    with np.errstate(all="ignore"):
        sums = sign * areas.to_user(theta, counted) @ totals.weights[counted]
    se = 0 if totals.se is None else np.linalg.norm(totals.se[whole])
    if se and sign * amount < sums[0]:
        # A noisy total can lie beyond the bounds, where the curve goes on as a straight line.
        sd = float(np.interp(sums[0] + se, sums, slacks))
        return sd * (sign * amount - sums[0]) / se, sd, totals.exact
    low, centre, high = np.interp(sign * amount + np.array([-se, 0, se]), sums, slacks)
    return centre, max(high - centre, centre - low, 1e-3 * centre), totals.exact
