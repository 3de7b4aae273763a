"""The table to publish: a flag from the CV, and rounding that keeps totals and bounds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyfh.errors import InputError, warn
from pyfh.posterior import Array
from pyfh.sae.fit.disclosure import certain
from pyfh.sae.fit.rounding import Unit, ceil, floor, tidy, units_of
from pyfh.sae.inputs.columns import Columns, Mask
from pyfh.sae.inputs.panel import rows_of
from pyfh.sae.region.constraints import Totals

MAX_CV = 30.0


def check_arguments(max_cv: float, round_to: Unit | None) -> None:
    if not max_cv > 0:
        raise InputError(f"max_cv must be a percentage above zero, such as 30, not {max_cv!r}.")
    if round_to is not None:
        units_of(round_to, np.zeros(1))


def with_rounded(table: pd.DataFrame, estimate: Array, units: Array) -> pd.DataFrame:
    """The table about these rounded estimates. Its ``cv`` counts the error of rounding too."""
    before, exact = table["estimate"].to_numpy(), certain(table)
    sd, low, high = (table[name].to_numpy() for name in ("sd", "ci_low", "ci_high"))
    error = np.hypot(sd, estimate - before)
    with np.errstate(all="ignore"):
        cv = np.where(error == 0, 0, 100 * error / np.abs(before))
    # Uncertainty is rounded outwards, even past a bound, so that it never claims precision.
    outwards = {
        "sd": ceil(sd / units) * units,
        "ci_low": np.where(exact, estimate, np.minimum(floor(low / units) * units, estimate)),
        "ci_high": np.where(exact, estimate, np.maximum(ceil(high / units) * units, estimate)),
    }
    columns = {name: np.where(x == estimate, x + 0, tidy(x, units)) for name, x in outwards.items()}
    return table.assign(estimate=estimate, **columns, cv=ceil(10 * cv) / 10 + 0)


def shielded(
    columns: Columns, table: pd.DataFrame, units: Array, confidential: Mask, known: Sequence[Totals]
) -> Mask:
    """The confidential areas, and as many others as keep them from following from the totals."""
    if not (confidential.any() and known):
        return confidential
    from scipy.sparse import csr_array

    from pyfh.sae.fit.suppression import Figures, complemented

    weights = np.max([totals.weights for totals in known], axis=0)
    values = table["estimate"].to_numpy()
    empty = (weights == 0) | (certain(table) & (values == 0) & ~confidential)
    count = len(values) // len(rows_of(columns).labels)
    figures = Figures(weights * values, weights * units, empty, known, count)
    withheld, exposed = complemented(
        confidential, csr_array((0, len(values))), [figures], confidential
    )
    if exposed.any():
        warn(f"A known total gives away {columns.named(exposed)}, whatever else is withheld.")
    return withheld
