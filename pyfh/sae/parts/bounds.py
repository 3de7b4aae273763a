"""What bounds add to a model when they lie close to the truth.

A floor that is a count of part of the same thing says much of an area's value. So it becomes a
covariate, and the *slack* above it, whose mean is S, sets the scale of the priors. Everything here
is standardised; docs/methods.md has the reasons.
"""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.core.field import Field, Parameter, Precision, Values, Variance, constant, independent
from pyfh.sae.core.part import Bounding
from pyfh.sae.core.priors import VariancePrior
from pyfh.sae.core.scaled import Scaled
from pyfh.sae.inputs.columns import Mask

# In multiples of S: the prior sd of each of the slack's slopes, and that of its mean.
_SLOPE_SD, _MEAN_SD = 0.6, 1.0
# A bound that the covariates explain to this share of S adds nothing to them.
_EXPLAINED = 1e-6


class Slack(NamedTuple):
    """The close ``bounds`` of the areas ``among`` one response, the closest first.

    Its ``sign`` is 1 for a floor and -1 for a ceiling, and its ``mean`` is S.
    """

    among: Mask
    bounds: list[Array]
    sign: float
    mean: float


@dataclass(frozen=True, eq=False)
class CloseBounds(Bounding):
    slacks: list[Slack]

    def settings(self) -> dict[str, str]:
        return {"Bounds": "a link; they lie close to the estimates, so they are a covariate too"}

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        """An inverse gamma whose mean is the variance that the bound explains elsewhere."""
        return [
            Variance(f"unbounded {k}", VariancePrior(3, rate=2 * variance), 1)
            for k, slack in enumerate(self.slacks)
            if (variance := _missing_variance(scaled, slack))
        ]

    def fields(self, scaled: Scaled) -> list[Field]:
        fields = [_regression(scaled, slack) for slack in self.slacks]
        for k, slack in enumerate(self.slacks):
            if _missing_variance(scaled, slack):
                cells, missing = np.arange(len(slack.among)), ~np.isfinite(slack.bounds[0])
                loading, variance = 1.0 * (slack.among & missing), itemgetter(f"unbounded {k}")
                fields.append(independent("own", cells, variance, loading=loading))
        return fields


def _unexplained(scaled: Scaled, slack: Slack, bound: Array) -> Array:
    """What the covariates leave of a bound; zero for an area that has none."""
    used, left = slack.among & np.isfinite(bound), np.zeros(len(bound))
    X = scaled.determined[used]
    left[used] = bound[used] - X @ np.linalg.lstsq(X, bound[used])[0]
    return left * (np.abs(left).max() > _EXPLAINED * slack.mean)


def _missing_variance(scaled: Scaled, slack: Slack) -> float:
    """How much an area without the bound varies for not knowing it; 0 if there is no such area."""
    used = slack.among & np.isfinite(slack.bounds[0])
    if used.sum() == slack.among.sum():
        return 0.0
    return float(np.mean(_unexplained(scaled, slack, slack.bounds[0])[used] ** 2))


def _regression(scaled: Scaled, slack: Slack) -> Field:
    """The bounds as covariates, apart from the user's, and the prior on the slack's regression."""
    from scipy import sparse

    bound, X = slack.bounds[0], scaled.X
    used = slack.among & np.isfinite(bound)
    columns = [left for x in slack.bounds if (left := _unexplained(scaled, slack, x)).any()]
    # Every node has a vague prior of its own.
    precisions = [1e-4 / np.mean(left**2) for left in columns]
    if variance := _missing_variance(scaled, slack):
        # The bounded areas' own regression strays from that of all, as any sample's does.
        basis, singular, _ = np.linalg.svd(scaled.determined * used[:, None], full_matrices=False)
        own = list(basis.T[singular > 1e-7 * singular[0]])
        columns += own
        precisions += [1 / (variance * (1 - used.sum() / slack.among.sum()))] * len(own)
    loading = np.reshape(columns, (-1, len(X))).T
    # These rows give each bounded area's slack from (nodes, β, 1).
    rows = slack.sign * np.column_stack([loading, X, -np.where(used, bound, 0)])[used]
    mean = rows.mean(axis=0)
    form = (rows - mean).T @ (rows - mean) / len(rows) / (_SLOPE_SD * slack.mean) ** 2
    mean[-1] -= slack.mean
    form += np.outer(mean, mean) / (_MEAN_SD * slack.mean) ** 2
    form[np.diag_indices(len(precisions))] += precisions

    def precision(values: Values) -> Precision:
        return [constant(values)], 0 * constant(values)

    nodes = np.broadcast_to(np.arange(len(columns)), loading.shape)
    return Field("shared", nodes, [sparse.coo_array(form)], precision, loading, bordered=True)
