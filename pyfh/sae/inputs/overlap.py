"""Periods such as 2014-2018 and 2015-2019 share years of their samples, and so of their errors."""

from typing import Any

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Panel, Stacked
from pyfh.sae.inputs.times import Periods, periods
from pyfh.sae.registry import Options


def _periods(columns: Columns) -> tuple[Periods, int] | None:
    """A panel's periods, if they have several years, and the years in one of its steps."""
    if not isinstance(columns, Panel) or isinstance(columns, Stacked):
        return None
    if (found := periods(columns.slot.labels)) is None or found.years == 1:
        return None
    return found, round(np.ptp(found.starts) / columns.steps.max())


def steps_covered(columns: Columns) -> int:
    """The number of a panel's steps of which each period is the mean."""
    found = _periods(columns)
    return 1 if found is None else max(round(found[0].years / found[1]), 1)


def _shared(years: int, step: int) -> list[float]:
    """By lag, the share of its years that a period has in common with another.

    That is the correlation of their errors, if each is the mean of independent yearly samples.
    """
    return [(years - gap) / years for gap in range(step, years, step)]


def lag_correlations(columns: Columns, given: Any) -> Any:
    """``error_correlation`` as the model takes it: as ``given``, or else from the overlap."""
    if (found := _periods(columns)) is None:
        return given
    (starts, years), step = found
    if given is not None:
        # The list that is published for a survey is by year, whatever the table's step.
        yearly = _shared(years, 1)
        by_year = np.shape(given) == (len(yearly),) and np.asarray(given).dtype.kind == "f"
        by_year = by_year and np.allclose(given, yearly, atol=0.01)
        return (_shared(years, step) or [0.0]) if by_year and step > 1 else given
    # 2018-2019 may be a school year, and the United Nations' 2010-2015 ends where the next starts.
    may_touch = years == 2 or (years == 6 and not (starts % 5).any())
    if may_touch and step == years - 1:
        assert isinstance(columns, Panel)
        raise InputError(
            f"Do the periods {listing(columns.slot.labels, 3)} overlap? If each pools the samples "
            f"of {years} calendar years, give error_correlation={1 / years:.2g}. If one ends "
            "where the next begins, give error_correlation=0."
        )
    return _shared(years, step) or None


def overlap_notes(columns: Columns, arguments: Options) -> list[str]:
    """What a model of periods takes their sampling errors to be."""
    found, lags = _periods(columns), arguments["error_correlation"]
    if found is None or lags is None or not np.any(lags):
        return []
    step = f"{found[1]} year{'s' * (found[1] > 1)}"
    return [
        f"In steps of {step}, the periods' sampling errors were taken to correlate by "
        f"{', '.join(f'{lag:.2g}' for lag in lags)} (error_correlation=)."
    ]
