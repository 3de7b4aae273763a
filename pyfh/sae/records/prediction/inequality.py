"""Match the inequality within groups to the survey's, as `Outcomes` matches the whole's.

A model can share out the incomes' spread wrongly between and within areas. Every area's Gini
coefficient is then off the same way, by too little to show in any one of them.
"""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes

# The prior sd of such an error, in logs: no model of incomes is known to be right to much better.
_DOUBT = 0.05
# The simulated samples are all matched to one distribution, so a few tell their own coefficient.
_FEW = 20


def _ginis(y: Array, weight: Array, group: Codes) -> Array:
    """For each row of incomes, the coefficient of each group that occurs. Groups are sorted."""
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    order = np.argsort(y + group * (2 * np.ptp(y)))
    y, own = np.take_along_axis(y, order, 1), weight[order]
    people = np.add.reduceat(weight, starts)
    middles = np.repeat(people.cumsum() - people / 2, np.diff(starts, append=len(group)))
    gaps = np.add.reduceat(own * y * (2 * (own.cumsum(axis=1) - middles) - own), starts, 1)
    amounts = np.add.reduceat(own * y, starts, 1) * people
    return np.divide(gaps, amounts, out=np.zeros(gaps.shape), where=amounts > 0).clip(0, 1)


def _errors(ginis: Array) -> Array:
    """Posterior draws of the log of the first row over the others, or 0 where there is none."""
    known = (ginis > 1e-9).all(axis=0)
    logs = np.log(ginis[0] / ginis[1:], where=known, out=np.zeros(ginis[1:].shape))
    trust = _DOUBT**2 / (_DOUBT**2 + logs.var(axis=0))
    return trust * logs.mean(axis=0) + np.sqrt(trust) * (logs - logs.mean(axis=0))


def gini_factors(
    y: Array, simulated: Array, weight: Array, group: Codes, groups: int, each: bool
) -> Array:
    """By census and group, what its coefficient is multiplied by. It has the survey's own error.

    It is the real sample's mean coefficient over that of the census's ``simulated`` sample, each as
    a share of the whole sample's. ``each`` group may have a factor of its own too, as it needs if
    the model gave it no spread of its own.
    """
    order = np.argsort(group)
    both, weight, group = np.vstack([y, simulated])[:, order], weight[order], group[order]
    ginis, whole = _ginis(both, weight, group), _ginis(both[: 1 + _FEW], weight, 0 * group)
    ginis[0] *= whole[1:].mean() / max(whole[0, 0], 1e-300)
    present, logs = np.unique(group), np.zeros((len(simulated), groups + group.max() + 1))
    means = ginis @ np.bincount(group, weight)[present, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        if each:
            logs[:, present] = _errors(ginis / means)
        return np.exp(logs[:, :groups] + _errors(means))
