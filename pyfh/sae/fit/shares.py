"""A fit of shares. Its parameters, residuals and their checks are those of its steps."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyfh.sae.assess.checks import Checks, Evidence, area_checks, check
from pyfh.sae.core.part import Orders
from pyfh.sae.engines.shares import Shares
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.tails import fitted_orders

_OF_STEPS = ("Outliers", "Moran's I")


class SharesFit(Fit):
    """In every draw, each area's shares add up to one."""

    spec: Shares

    def _moment_orders(self) -> Orders:
        def reach(name: str, variable: str) -> float:
            return self._reach(f"{variable}[{name}]")

        each = {k: fitted_orders(step, partial(reach, k)) for k, step in self.spec.steps.items()}
        bounded = np.full(len(self.spec.areas), np.inf)
        beta = np.concatenate([x.beta for x in each.values()])
        others = {f"{v}[{k}]": order for k, x in each.items() for v, order in x.variables.items()}
        return Orders(bounded, bounded, beta, others, np.nan)

    def _evidence(self) -> Evidence:
        return super()._evidence()._replace(fitted=pd.Series(dtype=float))

    def _of_steps(self) -> list[Evidence]:
        """Each step's, with its category's estimates and labels."""
        whole, found = super()._evidence(), []
        for (name, step), place in zip(self.spec.steps.items(), self.spec.places, strict=False):
            own = whole.estimates.iloc[place :: len(self.spec.columns.slot)].droplevel(-1)
            fitted = pd.Series({x: whole.fitted[f"{x}[{name}]"] for x in step.parameter_names})
            if not own.index.equals(step.areas.labels):  # A report calls areas by their names.
                step = replace(step, areas=replace(step.areas, labels=own.index))
            found.append(Evidence(step, own, fitted, bayesian=True))
        return found

    def _with_steps(self, table: pd.DataFrame, each: list[pd.DataFrame]) -> pd.DataFrame:
        """The commonest category is what the others leave, and has no residual of its own."""
        count, rest = len(self.spec.columns.slot), np.ones(len(each[0]))
        synthetic, residual, outlier = (
            table[name].to_numpy(copy=True) for name in ("synthetic", "residual", "outlier")
        )
        for place, own in zip(self.spec.places, each, strict=False):
            residual[place::count], outlier[place::count] = own["residual"], own["outlier"]
            synthetic[place::count] = rest * own["synthetic"]
            rest = rest - synthetic[place::count]
        synthetic[self.spec.places[-1] :: count] = rest
        return table.assign(synthetic=synthetic, residual=residual, outlier=outlier)

    def _area_table(self, level: float = 0.95) -> pd.DataFrame:
        each = [area_checks(step) for step in self._of_steps()]
        return self._with_steps(super()._area_table(level), each)

    def check(self, neighbours: Any = None) -> Checks:
        """As for any fit. Outliers and Moran's I are judged for each category but the commonest."""
        whole, each = super().check(), [check(step, neighbours) for step in self._of_steps()]
        findings = [x for x in whole.findings if x.check not in _OF_STEPS]
        findings[1:1] = [
            x._replace(check=f"{x.check}, {name}")
            for name, own in zip(self.spec.steps, each, strict=True)
            for x in own.findings
            if x.check in _OF_STEPS
        ]
        return Checks(tuple(findings), self._with_steps(whole.areas, [x.areas for x in each]))

    def _readings(self) -> list[str]:
        return [self.spec.reading, *super()._readings()]
