"""Match the inequality within groups to the survey's, as `Outcomes` matches the whole's.

A model can share out the incomes' spread wrongly between and within areas. Every area's Gini
coefficient is then off the same way, by too little to show in any one of them.
"""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes

# The prior sd of that error, in logs. It matters only if few groups have two records.
_DOUBT = 0.05
# The simulated samples are all matched to one distribution, so a few tell their own coefficient.
_FEW = 20


def _mean_gini(y: Array, weight: Array, group: Codes) -> Array:
    """For each row of incomes, the weighted mean of the groups' coefficients. Groups are sorted."""
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    order = np.argsort(y + group * (2 * np.ptp(y)))
    y, own = np.take_along_axis(y, order, 1), weight[order]
    people = np.add.reduceat(weight, starts)
    middles = np.repeat(people.cumsum() - people / 2, np.diff(starts, append=len(group)))
    gaps = np.add.reduceat(own * y * (2 * (own.cumsum(axis=1) - middles) - own), starts, 1)
    amounts = np.add.reduceat(own * y, starts, 1) * people
    ginis = np.divide(gaps, amounts, out=np.zeros(gaps.shape), where=amounts > 0)
    return ginis.clip(0, 1) @ people / people.sum()


def gini_factors(y: Array, simulated: Array, weight: Array, group: Codes) -> Array:
    """For each census, what its groups' coefficients are multiplied by.

    It is the real sample's mean coefficient over that of the census's ``simulated`` sample, each as
    a share of the whole sample's. So it has the survey's own error.
    """
    order = np.argsort(group)
    both, weight = np.vstack([y, simulated])[:, order], weight[order]
    within = _mean_gini(both, weight, group[order])
    whole = _mean_gini(both[: 1 + _FEW], weight, 0 * group)
    if not (within.all() and whole.all()):
        return np.ones(len(simulated))
    logs = np.log(within[0] / within[1:] * whole[1:].mean() / whole[0])
    trust = _DOUBT**2 / (_DOUBT**2 + logs.var())
    return np.exp(trust * logs.mean() + np.sqrt(trust) * (logs - logs.mean()))
