"""The steps from a table to results, written down once to be run on one table or on many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd

from pyfh._chains import whole_number
from pyfh.errors import InputError, listing
from pyfh.posterior import tail_probabilities
from pyfh.sae.engines.choice import SAMPLERS
from pyfh.sae.fit import publish
from pyfh.sae.fit.result import AreaResult
from pyfh.sae.fit.rounding import Unit
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.fit.sums import Summable
from pyfh.sae.inputs import candidates
from pyfh.sae.models import FayHerriot, Model

SAMPLE_ARGUMENTS = ("draws", "chains", "burn", "thin", "sweeps", "time_limit")
_EBLUPS = {"eblup": None, "reml": "reml", "ml": "ml", "fh": "fh"}


@dataclass(frozen=True)
class Recipe:
    """Each mapping holds the keyword arguments of the call that it is named after."""

    formula: str
    model: Mapping[str, Any]
    method: str | None = None
    sample: Mapping[str, Any] = field(default_factory=dict)
    benchmark: Mapping[str, Any] | None = None
    aggregate: Mapping[str, Any] | None = None
    above: str | float | None = None
    level: float = 0.95
    max_cv: float | None = None
    round_to: Unit | None = None
    keep: Sequence[str] = ()
    report: Mapping[str, Any] = field(default_factory=dict)
    #: For unit records: the tables ``areas`` and ``census``, where they are given.
    frames: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    change: Sequence[object] | None = None
    disclose: bool = False

    def __post_init__(self) -> None:
        methods = (*SAMPLERS, "integrate", *_EBLUPS)
        if self.method not in (None, *methods):
            raise InputError(f"method must be one of {', '.join(methods)}, not {self.method!r}.")
        if self.frames and self.method == "integrate":
            raise InputError("Unit records are fitted by sampling, or by an EBLUP.")
        afterwards: dict[str, Any] = {"above": self.above}
        if self.method == "integrate":
            afterwards |= {"benchmark": self.benchmark, "aggregate": self.aggregate}
        need_draws = [*self.sample, *(name for name in afterwards if afterwards[name] is not None)]
        if need_draws and self.method not in (None, *SAMPLERS):
            raise InputError(
                f"method {self.method!r} makes no draws, so it cannot take {listing(need_draws)}."
            )
        for name, count in self.sample.items():
            if name != "time_limit":
                whole_number(name, count, least=int(name != "burn"))
            elif not (isinstance(count, Real) and float(count) > 0):
                raise InputError(f"time_limit must be a number of seconds above 0, not {count!r}.")
        if self.change and (len(self.change) != 2 or self.model.get("time") is None):
            raise InputError("change needs a model with time=, and two of its times.")
        tail_probabilities(self.level)
        publish.check_arguments(self._max_cv, self.round_to)

    @property
    def _max_cv(self) -> float:
        return publish.MAX_CV if self.max_cv is None else self.max_cv

    @property
    def report_columns(self) -> dict[str, Any]:
        return {name: self.report.get(name) for name in ("names", "by", "weights")}

    def written_out(self, data: pd.DataFrame, each: Sequence[str] = ()) -> "Recipe":
        """The recipe with its formula's dot less the columns that its steps name."""
        if self.frames:
            return self
        steps = [self.benchmark, self.aggregate, self.report_columns, self.above]
        named = [*steps, *self.keep, *each]
        return replace(self, formula=candidates.without(self.formula, data.columns, named))

    def build(self, data: pd.DataFrame) -> Model:
        if not self.frames:
            return FayHerriot(self.formula, data, **self.model)
        from pyfh.sae.unit_level import UnitLevel

        arguments: dict[str, Any] = {**self.model, **self.frames}
        return UnitLevel(self.formula, data, **arguments)

    def fit(
        self, model: Any, seed: int | None, threads: int | None, progress: bool | None
    ) -> AreaResult:
        if self.method == "integrate":
            return model.integrate()
        if self.method in _EBLUPS:
            fit = model.eblup(_EBLUPS[self.method])
        else:
            fit = model.sample(
                seed=seed, method=self.method, threads=threads, progress=progress, **self.sample
            )
        return fit.benchmark(**self.benchmark) if self.benchmark else fit

    def write_report(self, fit: AreaResult, path: Path, group: str = "") -> None:
        title = ": ".join(filter(None, [self.report.get("title"), group])) or None
        usual: dict[str, Any] = {
            "level": self.level,
            "max_cv": self._max_cv,
            "round_to": self.round_to,
        }
        usual["disclose"] = self.disclose
        fit.report(path, **{**usual, **self.report, "title": title})

    def tables(self, fit: AreaResult) -> dict[str, pd.DataFrame]:
        """The ``estimates`` and the ``summary``, and any ``aggregates`` and ``changes``."""
        if self.max_cv is None and self.round_to is None:
            estimates = fit.estimates(self.level)
        else:
            estimates = fit.publish(self._max_cv, self.round_to, self.level, disclose=self.disclose)
        tables = {"estimates": estimates, "summary": fit.summary(self.level)}
        tables["summary"].index.name = "parameter"
        if isinstance(fit, Fit) and self.above is not None:
            estimates["probability_above"] = fit.probability_above(self.above)
        if isinstance(fit, Summable) and self.aggregate:
            tables["aggregates"] = fit.aggregate(**self.aggregate, level=self.level)
        if self.change:
            tables["changes"] = fit.change(self.change[0], self.change[1], self.level)
        for name in self.keep:
            if name in estimates.columns or name in estimates.index.names:
                raise InputError(f"Cannot keep {name!r}: the results have a column of that name.")
            estimates[name] = fit.spec.columns.values(name, "keep")
        return tables
