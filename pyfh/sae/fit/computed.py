"""The results that keep no draws."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array, frame
from pyfh.sae.assess.checks import Evidence
from pyfh.sae.engines.eblup import Eblup, Predictor, normal_table
from pyfh.sae.engines.quadrature import Quadrature
from pyfh.sae.fit.benchmarked import benchmarked
from pyfh.sae.fit.result import AreaResult, estimate_columns
from pyfh.sae.fit.sums import Summable
from pyfh.sae.inputs.columns import Codes, Groups
from pyfh.sae.spec import Spec


class IntegratedFit(AreaResult):
    """The posterior with no Monte Carlo error: a mixture of normals over the parameters' values."""

    def __init__(self, spec: Spec, model: Any) -> None:
        self.spec, self.model, self.info = spec, model, {"method": "integrate"}
        self.quadrature: Any
        if spec.features or spec.areas.finite:
            from pyfh.sae.engines.latent.integration import quadrature_of

            self.quadrature = quadrature_of(spec)
        else:
            self.quadrature = Quadrature(spec)
        self._tables: dict[float, dict[str, Array]] = {}

    def _reach(self, name: str) -> float:
        return self.quadrature.reach(name)

    def _area_columns(self, level: float) -> dict[str, Array]:
        if level not in self._tables:
            order, linear = self._moment_orders().theta, self.spec.areas.link.linear
            areas = partial(self.quadrature.areas, median=order.min() <= 1)
            self._tables[level] = estimate_columns(areas, level, order, linear)
        return self._tables[level]

    def _change_columns(self, first: Codes, second: Codes, level: float) -> dict[str, Array]:
        if not (self.spec.areas.link.linear and hasattr(self.quadrature, "contrasts")):
            raise InputError("In this model, a change or a difference needs draws. Use sample().")
        changes = partial(self.quadrature.contrasts, _differences(self.spec, first, second))
        order = self._moment_orders().theta
        return estimate_columns(changes, level, np.minimum(order[first], order[second]), True)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, sd, median and central interval of the coefficients and the variances."""
        return self._parameter_table(self.quadrature.parameters(level))

    def _evidence(self) -> Evidence:
        return Evidence(self.spec, self.estimates(), self.summary()["median"], bayesian=True)

    def _method(self) -> str:
        return "Posterior by quadrature" + " and expectation propagation" * (not self.spec.gaussian)

    def _notes(self) -> list[str]:
        return self._readings() + self._moment_notes()


def predictor(spec: Spec, method: str | None) -> Predictor:
    if spec.arguments["covariate_se"]:
        from pyfh.sae.engines.ybarra_lohr import YbarraLohr

        return YbarraLohr(spec, method)
    if spec.parts:
        from pyfh.sae.engines.latent.eblup import LatentEblup

        return LatentEblup(spec, method or "reml")
    return Eblup(spec, method or "reml")


class EblupFit(Summable):
    """``sd`` is the root of the MSE, and intervals are normal."""

    def __init__(self, spec: Spec, model: Any, eblup: Predictor) -> None:
        self.spec, self.model, self._eblup = spec, model, eblup
        self.info = {"method": self._eblup.method}

    def _area_columns(self, level: float) -> dict[str, Array]:
        return estimate_columns(self._eblup.areas, level, np.array(np.inf), linear=True)

    def _change_columns(self, first: Codes, second: Codes, level: float) -> dict[str, Array]:
        changes = partial(self._eblup.contrasts, _differences(self.spec, first, second))
        return estimate_columns(changes, level, np.array(np.inf), linear=True)

    def _adjusted(self, info: dict[str, Any]) -> Self:
        eblup = benchmarked(self.spec, self._eblup, info["benchmarks"])
        fit = type(self)(self.spec, self.model, eblup)
        fit.info = info
        return fit

    def _sum_columns(self, groups: Groups, shares: Array, level: float) -> dict[str, Array]:
        eblup = self._eblup
        sums = groups.sums(shares * eblup.theta)
        mse = groups.sums(shares * eblup.with_own_sum(groups, shares))
        # A sum that meets a benchmark has only rounding for an error.
        rmse = np.sqrt(np.where(mse > 1e-12 * groups.sums((shares * eblup.rmse) ** 2), mse, 0))
        table = normal_table(sums, rmse, level) | {"median": sums}
        return estimate_columns(lambda _: table, level, np.array(np.inf), linear=True)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Estimate (``mean``), asymptotic standard error and interval of each parameter."""
        return frame(self._eblup.parameters(level), self.spec.parameter_names)

    def _evidence(self) -> Evidence:
        return Evidence(self.spec, self.estimates(), self.summary()["mean"], bayesian=False)

    def _method(self) -> str:
        how = self._eblup.method.upper().replace("MOMENTS", "moments")
        benchmarks = self._benchmark_words()
        return f"EBLUP, with {'the variances' if self.spec.parts else 'δ²'} by {how}{benchmarks}"

    def _notes(self) -> list[str]:
        return self._readings() + self._eblup.notes


def _differences(spec: Spec, first: Codes, second: Codes) -> Any:
    from scipy.sparse import eye_array

    cells = eye_array(len(spec.areas), format="csr")
    return cells[second] - cells[first]
