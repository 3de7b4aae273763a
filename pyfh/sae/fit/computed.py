"""The results that keep no draws."""

from typing import Any, Protocol

import numpy as np
import pandas as pd

from pyfh.posterior import Array
from pyfh.sae.assess.checks import Evidence
from pyfh.sae.engines.quadrature import Quadrature
from pyfh.sae.fit.result import AreaResult, estimate_columns
from pyfh.sae.spec import Spec
from pyfh.sae.tails import moment_orders


class IntegratedFit(AreaResult):
    """The posterior with no Monte Carlo error: a mixture of normals over nodes of δ²."""

    def __init__(self, spec: Spec, model: Any) -> None:
        self.spec, self.model, self.info = spec, model, {"method": "integrate"}
        self.quadrature = Quadrature(spec)
        self._tables: dict[float, dict[str, Array]] = {}

    def _area_columns(self, level: float) -> dict[str, Array]:
        if level not in self._tables:
            order, linear = moment_orders(self.spec).theta, self.spec.areas.link.linear
            self._tables[level] = estimate_columns(self.quadrature.areas, level, order, linear)
        return self._tables[level]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, sd, median and central interval of the coefficients and δ²."""
        return self._parameter_table(self.quadrature.parameters(level))

    def _evidence(self) -> Evidence:
        return Evidence(self.spec, self.estimates(), self.summary()["median"], bayesian=True)

    def _method(self) -> str:
        return "Posterior by quadrature"

    def _notes(self) -> list[str]:
        return self._repairs() + self._moment_notes()


class Predictor(Protocol):
    method: str
    notes: list[str]

    def areas(self, level: float) -> dict[str, Array]: ...

    def parameters(self, level: float) -> dict[str, Array]: ...


class EblupFit(AreaResult):
    """``sd`` is the root of the MSE, and intervals are normal."""

    def __init__(self, spec: Spec, model: Any, eblup: Predictor) -> None:
        self.spec, self.model, self._eblup = spec, model, eblup
        self.info = {"method": self._eblup.method}

    def _area_columns(self, level: float) -> dict[str, Array]:
        return estimate_columns(self._eblup.areas, level, np.array(np.inf), linear=True)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Estimate (``mean``), asymptotic standard error and interval of each parameter."""
        return pd.DataFrame(self._eblup.parameters(level), index=self.spec.parameter_names)

    def _evidence(self) -> Evidence:
        return Evidence(self.spec, self.estimates(), self.summary()["mean"], bayesian=False)

    def _method(self) -> str:
        return f"EBLUP, with δ² by {self._eblup.method.upper()}"

    def _notes(self) -> list[str]:
        return self._eblup.notes
