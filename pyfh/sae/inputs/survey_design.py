"""The sampling variance of area totals under a stratified, multistage design."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyfh.errors import InputError, listing

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]


def sum_by(codes: Codes, values: Floats, length: int = 0) -> Floats:
    """The sum of the values that have each code."""
    return np.asarray(np.bincount(codes, values, length), float)


def _cross(outer: Codes, inner: Codes) -> tuple[Codes, Codes, Codes]:
    """Number the distinct pairs; give each element's number, and each number's two parts."""
    width = int(inner.max(initial=0)) + 1
    codes, pairs = pd.factorize(outer * width + inner)
    return codes, pairs // width, pairs % width


@dataclass(frozen=True)
class _Stage:
    """One stage of selection. Below the first, a stratum is a unit of the stage above."""

    unit: Codes  # by record
    stratum: Codes  # by unit
    count: Codes  # by stratum: the units drawn
    factor: Floats  # by stratum: what multiplies its sum of squares

    def variance(self, scores: Floats, records: Codes, area: Codes, areas: int) -> Floats:
        cell, unit, cell_area = _cross(self.unit[records], area)
        totals = sum_by(cell, scores)
        group, stratum, group_area = _cross(self.stratum[unit], cell_area)
        count = self.count[stratum]
        centre = np.where(count > 1, sum_by(group, totals) / count, 0.0)
        # The stratum's units with no record in the area have a total of zero.
        absent = count - np.bincount(group)
        squares = sum_by(group, (totals - centre[group]) ** 2) + absent * centre**2
        return sum_by(group_area, self.factor[stratum] * squares, areas)


class Design:
    """How the records were drawn.

    `units` labels each record's unit at each stage, within its unit of the stage above. `fpc`
    gives, stage by stage, the number of units that there were to draw from, or the fraction drawn.
    """

    def __init__(
        self,
        strata: pd.Series,
        units: Sequence[pd.Series],
        fpc: Sequence[pd.Series],
        allow_single: bool,
    ) -> None:
        self._stages: list[_Stage] = []
        labels, outer = strata, pd.factorize(strata)[0]
        reached = np.ones(len(strata))
        # Units drawn with replacement carry the variance of all the stages below them.
        for level, inner in enumerate(units[: max(len(fpc), 1)]):
            unit, stratum, _ = _cross(outer, pd.factorize(inner)[0])
            count = np.bincount(stratum)
            first = np.unique(outer, return_index=True)[1]
            names = labels.iloc[first]
            fraction = _fraction(fpc[level], outer, first, count, names) if fpc else 0.0 * count
            single = (count == 1) & (fraction < 1)
            if single.any() and not allow_single:
                raise InputError(
                    f"only one unit was sampled in {_places(names, single)}, which gives no "
                    "variance. If it was certain to be drawn, give it an fpc= of 1. Or merge "
                    'it with a similar one, or pass single_unit="adjust"'
                )
            factor = reached[first] * (1 - fraction) * count / np.maximum(count - 1, 1)
            self._stages.append(_Stage(unit, stratum, count, factor))
            reached = reached * fraction[outer]
            labels, outer = inner, unit

    def variance(self, scores: Floats, records: Codes, area: Codes, areas: int) -> Floats:
        """The variance of each area's sum of `scores`, which belong to the rows `records`."""
        return np.sum([s.variance(scores, records, area, areas) for s in self._stages], axis=0)

    def clusters(self, records: Codes, area: Codes, areas: int) -> Codes:
        """The first-stage units with a record in each area."""
        return np.bincount(_cross(self._stages[0].unit[records], area)[2], minlength=areas)

    def degrees_of_freedom(self, records: Codes, area: Codes, areas: int) -> Codes:
        """First-stage units less strata, counting those with a record in the area."""
        stage = self._stages[0]
        _, unit, unit_area = _cross(stage.unit[records], area)
        _, _, stratum_area = _cross(stage.stratum[unit], unit_area)
        return np.bincount(unit_area, minlength=areas) - np.bincount(stratum_area, minlength=areas)


def _places(names: pd.Series, where: NDArray[np.bool_]) -> str:
    return "the sample" if names.name is None else f"{names.name!r} {listing(names[where])}"


def _fraction(
    fpc: pd.Series, stratum: Codes, first: Codes, count: Codes, names: pd.Series
) -> Floats:
    values = fpc.to_numpy(float)
    given = values[first]
    varies = np.bincount(stratum, ~np.isclose(values, given[stratum], rtol=1e-6, atol=0)) > 0
    if varies.any():
        raise InputError(
            f"fpc column {fpc.name!r} varies within {_places(names, varies)}: it must hold one "
            "value for each stratum. Is strata= missing?"
        )
    if given.min() >= 0 and given.max() <= 1:
        return given
    if (given < count).any():
        raise InputError(
            f"fpc column {fpc.name!r} is below the number of units sampled in "
            f"{_places(names, given < count)}: give population counts throughout, or sampling "
            "fractions throughout"
        )
    return count / given
