"""Standard errors from replicate weights, as in R's ``svrepdesign``.

The variance is scale · Σ rscaleᵣ (θᵣ − centre)².
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.survey_design import Codes, Floats

METHODS = ("sdr", "brr", "fay", "jk1", "jk2", "jkn", "bootstrap", "other")
# Factors that differ by less than this differ only by the arithmetic.
_ROUNDED = 1e-9


def multipliers(
    method: str | None,
    count: int,
    rho: float | None,
    scale: float | None,
    rscales: ArrayLike | None,
) -> Floats:
    """What multiplies each replicate's square. A ``scale`` takes the place of the method's."""
    if method is None and (scale is not None or rscales is not None):
        method = "other"
    if method not in METHODS:
        raise InputError(
            f"replicates= needs replicate_method=, one of {listing(map(repr, METHODS), 10)}, not "
            f"{method!r}. The ACS and the CPS use 'sdr', successive differences"
        )
    if count < 2:
        raise InputError("replicates must name two or more columns of weights")
    if (method == "fay") != (rho is not None) or not 0 <= (rho or 0) < 1:
        raise InputError(
            "replicate_method='fay' and fay_rho= go together: give the survey's Fay coefficient, "
            "from 0 to below 1, such as 0.5"
        )
    if method in ("jkn", "other") and scale is None and rscales is None:
        raise InputError(
            f"replicate_method={method!r} needs rscales=, a multiplier for each replicate, or "
            "scale=, one for all, from the survey's guide. In a stratified jackknife a replicate's "
            "is (n - 1)/n, for the n clusters of its stratum"
        )
    if scale is None:
        halves = 1 / (count * (1 - (rho or 0)) ** 2)
        usual = {"sdr": 4 / count, "jk1": 1 - 1 / count, "bootstrap": 1 / (count - 1)}
        scale = (usual | {"brr": halves, "fay": halves}).get(method, 1.0)
    try:
        found = float(scale) * np.broadcast_to(
            np.array(1 if rscales is None else rscales, float), count
        )
    except (TypeError, ValueError):
        found = np.zeros(count)
    if not (np.isfinite(found).all() and found.min() >= 0 and found.any()):
        raise InputError(
            f"scale must be a positive number, and rscales one such number or {count}, in the "
            "order of replicates="
        )
    return found


@dataclass(frozen=True, eq=False)
class Replicates:
    """``factors`` is (replicate, record): a replicate's weight over the full one, less 1."""

    factors: Floats
    multipliers: Floats
    area: Codes

    def sums(self, terms: Floats) -> Floats:
        """(replicate, area): the sums of these weighted terms, under each replicate's weights."""
        return np.array([np.bincount(self.area, (1 + row) * terms) for row in self.factors])

    def standard_errors(self, estimates: Floats, full: Floats, about_full: bool) -> Floats:
        """From (replicate, area). A replicate that gives an area no weight is left out for it."""
        usable = np.isfinite(estimates) & (self.multipliers > 0)[:, None]
        gaps = np.where(usable, estimates - full, 0)
        if not about_full:
            gaps -= usable * gaps.sum(axis=0) / np.maximum(usable.sum(axis=0), 1)
        return np.sqrt(self.multipliers @ np.square(gaps))

    def variance_of_sum(self, scores: Floats) -> float:
        """Over the whole sample."""
        return float(self.multipliers @ np.square(self.factors @ scores))

    @cached_property
    def degrees_of_freedom(self) -> Floats:
        """Satterthwaite's (1946), for each area's mean.

        Its variance estimate is a quadratic form y'Ay, which has (tr A)²/tr A² degrees of freedom.
        The records of one cluster share their factors, so that is about the clusters less the
        strata. Unlike A's rank, it hardly changes when each replicate is calibrated anew.
        """
        ends, found = np.cumsum(np.bincount(self.area))[:-1], []
        for records in np.split(np.argsort(self.area, kind="stable"), ends):
            root = self.factors[:, records]
            root = (root - root.mean(axis=1, keepdims=True)) * np.sqrt(self.multipliers)[:, None]
            form = root @ root.T if len(root) < len(records) else root.T @ root
            varies = np.abs(root).max() > _ROUNDED
            found.append(np.trace(form) ** 2 / np.square(form).sum() if varies else 0)
        return np.round(found)
