"""What a published table must not show: one or two respondents' values, or an area's floor."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Mask
from pyfh.sae.inputs.panel import rows_of
from pyfh.sae.spec import Spec

#: Of two respondents, each could subtract its own value and have the other's.
FEWEST = 3
# A limit within this many sds of a bound tells a reader what the bound is.
_NEAR = 0.25


def records(spec: Spec) -> Array:
    """How many records each direct estimate comes from; NaN where the model was not told."""
    given = spec.arguments
    if "reduced" in given:
        kept = given.get("shown", given["reduced"])
        # Several responses each have their own sums, of the same records.
        first = next(iter(kept.values()))
        size = (first if isinstance(first, dict) else kept).get("size")
        # Before format 4 their numbers were not kept, so any record may be alone.
        rows = len(rows_of(spec.columns).labels)
        return (np.ones(rows) if size is None else size[:rows]).repeat(len(spec.areas) // rows)
    if given.get("size") is not None:
        return spec.columns.numbers(given["size"], "size", True)
    return 1 + spec.columns.numbers(np.nan if given.get("df") is None else given["df"], "df", True)


def units(spec: Spec) -> Array:
    """How many units each area has; NaN where the model was not told."""
    given = spec.arguments
    population = given.get("units", given.get("plain", given).get("population"))
    counts = spec.columns.numbers(np.nan if population is None else population, "population", True)
    return np.where(np.isnan(counts) & spec.areas.exact, records(spec), counts)


def too_few(counts: Array) -> Mask:
    return (counts > 0) & (counts < FEWEST)


def certain(table: pd.DataFrame) -> Mask:
    """The estimates that have no error, but for the computer's rounding."""
    return (table["sd"] <= 1e-9 * table["estimate"].abs()).to_numpy()


def private(bounds: Array) -> Array:
    """Rows of the bounds that are each area's own. One number for all is no secret."""
    own = (bounds != bounds[:, :1]).any(axis=1, keepdims=True)
    return np.where(own, bounds, [[-np.inf], [np.inf]])


def blurred(table: pd.DataFrame, bounds: Array, limits: Array, level: float) -> pd.DataFrame:
    """With each limit that is near a bound moved out, to the normal limit or a whole number of sds.

    It then follows from the estimate and its sd, and stays within the public ``limits``.
    """
    estimate, sd = table["estimate"].to_numpy(), table["sd"].to_numpy()
    z, moved = NormalDist().inv_cdf((1 + level) / 2), {}
    for side, (name, sign) in enumerate([("ci_low", -1), ("ci_high", 1)]):
        limit = table[name].to_numpy()
        with np.errstate(all="ignore"):
            near = np.isfinite(bounds[side]) & ~(sign * (bounds[side] - limit) > _NEAR * sd)
            distance = sign * (limit - estimate) / sd
            wider = estimate + sign * sd * np.where(distance <= z, z, np.ceil(distance))
        # Bounds that are never negative are those of a quantity that is not.
        least = np.maximum(limits[0], np.where(bounds[0] >= 0, 0, -np.inf))
        moved[name] = np.where(near & ~certain(table), np.clip(wider, least, limits[1]), limit)
    return table.assign(**moved)
