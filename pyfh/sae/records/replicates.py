"""Replicate weights, which tell a model what a public file withholds: its clusters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Columns, Groups, Mask
from pyfh.sae.inputs.replicates import Replicates, multipliers
from pyfh.sae.inputs.survey import _factors

# The factors of one cluster's records have a cosine of 1, less the noise of calibration. Those of
# two clusters have about 0, and at most 1/2 in successive differences.
_ALIKE = 0.75
# Records are compared in blocks of this many, so that the cost is linear in their number.
_BLOCK = 1000


class Replication(NamedTuple):
    """``factors`` is (replicate, record): a replicate's weight over the full one, less 1."""

    factors: Array
    multipliers: Array
    about_full: bool

    @classmethod
    def read(
        cls, rows: Columns, names: Sequence[str], weights: Array, method: str | None, *more: Any
    ) -> "Replication":
        """``more`` is Fay's coefficient, and the multipliers of all and of each."""
        assert rows.data is not None
        each = multipliers(method, len(names), *more)
        factors = _factors(rows.data[weights > 0], list(names), weights[weights > 0])
        if not np.isfinite(factors).all():
            raise InputError("A replicate weight is missing. Fill it in, or remove the record.")
        return cls(factors, each, method == "sdr")

    def of_records(self, which: Mask) -> "Replication":
        return self._replace(factors=self.factors[:, which])

    def clusters(self, area: Codes) -> Codes | None:
        """The records of an area that the replicates drop or raise together; None if no two are."""
        norms = np.sqrt(np.einsum("ij,ij->j", self.factors, self.factors)) + 1e-300
        # Along any direction, records that are alike lie near each other.
        along = np.random.default_rng(0).standard_normal(len(self.factors)) @ self.factors / norms
        leader = np.arange(len(area))
        for own in Groups(area, pd.RangeIndex(area.max() + 1)).members():
            own = own[np.argsort(along[own])]
            for block in np.split(own, range(_BLOCK, len(own), _BLOCK)) if len(own) else ():
                unit = self.factors[:, block] / norms[block]
                alike = (unit.T @ unit > _ALIKE) | np.eye(len(block), dtype=bool)
                leader[block] = block[alike.argmax(axis=1)]
        while (leader[leader] != leader).any():
            leader = leader[leader]
        found = pd.factorize(leader)[0]
        return found if found.max() + 1 < len(found) else None

    def errors(self, y: Array, weight: Array, area: Codes, means: Array) -> Array:
        """The standard errors of the areas' weighted ``means``, as `direct_estimates` has them."""
        repeated, found = Replicates(self.factors, self.multipliers, area), np.nan * means
        with np.errstate(divide="ignore", invalid="ignore"):
            again = repeated.sums(weight * y) / repeated.sums(weight)
        some = slice(again.shape[1])
        found[some] = repeated.standard_errors(again, means[some], self.about_full)
        return found
