"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd


class Contents(NamedTuple):
    title: str | None
    #: What is estimated, and in a few plain sentences how.
    quantity: str
    method: str
    source: str | None
    notes: Sequence[str]
    #: Each has a ``check``, a ``verdict`` and a ``sentence``.
    findings: Sequence[Any]
    level: float
    max_cv: float
    #: Indexed as `pyfh.plots.rows` says. It has the estimates, the checks, the bounds and
    #: ``publish``, and may have ``name`` and ``label``, ``group`` and that group's figures.
    areas: pd.DataFrame
    grouped_by: str
    #: "total" or "average", if the groups have figures.
    group_figure: str
    #: From two times of a panel and a level to each area's change, if the fit can tell.
    change: Callable[..., pd.DataFrame] | None
    goodness: Mapping[str, float]
    parameters: pd.DataFrame
    settings: Mapping[str, str]
    #: As ``fit.covariates()`` ranks them.
    covariates: pd.DataFrame | None = None

    @property
    def percent(self) -> str:
        return f"{100 * self.level:g}%"
