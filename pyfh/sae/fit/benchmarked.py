"""An EBLUP that is moved onto totals, and the errors that follow."""

from dataclasses import replace

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.engines.eblup import Predictor
from pyfh.sae.fit.benchmarking import AIM, Record, adjust, require_met, standing, totals_of
from pyfh.sae.fit.groups import natural_range
from pyfh.sae.region.constraints import Totals
from pyfh.sae.spec import Spec

# Crossing margins agree in ten or twenty. Each one lengthens every later sum's error.
_MOST_SWEEPS = 60


def benchmarked(spec: Spec, eblup: Predictor, records: list[Record]) -> Predictor:
    """With the last of these benchmarks, and then each in turn again until all hold."""
    records = standing(records)
    sets, method = [totals_of(record) for record in records], records[-1]["method"]
    if any(not record.get("exact", True) or "bounds" in record for record in records):
        raise InputError("An EBLUP is benchmarked to totals only. For bounds, use sample().")
    eblup = Benchmarked(spec, eblup, sets[-1], method)
    for _ in range(_MOST_SWEEPS):
        misses = []
        for totals in sets:
            size = totals.sums(np.abs(eblup.theta)) + 1e-300
            misses.append(np.abs(totals.sums(eblup.theta) - totals.amounts) / size)
            if misses[-1].max() > AIM:
                eblup = Benchmarked(spec, eblup, totals, method)
        if max(miss.max() for miss in misses) <= AIM:
            break
    require_met(sets, misses)
    return eblup


class Benchmarked(Predictor):
    """Each error e becomes ``gain·(e - share·Σ weight·e)``, plus its share of the total's own.

    That is, to first order, what benchmarking does to every draw of a posterior.
    """

    def __init__(self, spec: Spec, eblup: Predictor, totals: Totals, method: str) -> None:
        self.method, self.notes, self._eblup = eblup.method, eblup.notes, eblup
        self._groups, codes = totals.groups, totals.groups.codes
        self._weights = weights = totals.weights * ~spec.areas.exact
        own = eblup.with_own_sum(totals.groups, weights)
        variance = np.maximum(totals.groups.sums(weights * own), 0)
        self._noise = np.zeros(len(variance)) if totals.se is None else totals.se**2
        judged = replace(totals, se=np.sqrt(variance + self._noise))
        bounds = [np.where(spec.areas.exact, eblup.theta, x) for x in natural_range(spec)]
        point = eblup.theta[None, None]
        self.theta = adjust(point, [judged], method, spec.areas.exact, bounds, None)[0, 0]
        size = (weights > 0) * (eblup.theta if method == "ratio" else 1.0)
        before, after = (totals.groups.sums(weights * x)[codes] for x in (size, self.theta))
        self._share = np.divide(size, before, out=np.zeros(len(size)), where=weights > 0)
        scaled = (weights > 0) & (method == "ratio")
        self._gain = np.divide(after, before, out=np.ones(len(size)), where=scaled)
        mse = eblup.rmse**2 - 2 * self._share * own + self._share**2 * variance[codes]
        self.rmse = np.sqrt(
            np.maximum(self._gain**2 * mse, 0) + self._share**2 * self._noise[codes]
        )

    def _sums(self, weights: Array, vectors: Array) -> Array:
        """Each area's group's weighted sum of each column."""
        return self._groups.weighted_sums(vectors.T, weights).T[self._groups.codes]

    def errors_times(self, vectors: Array) -> Array:
        share, gain, weights = self._share, self._gain[:, None], self._weights
        inner = self._eblup.errors_times(
            gain * vectors - weights[:, None] * self._sums(share, gain * vectors)
        )
        noise = self._noise[self._groups.codes, None] * self._sums(share, vectors)
        return gain * inner + share[:, None] * (noise - gain * self._sums(weights, inner))

    def parameters(self, level: float) -> dict[str, Array]:
        return self._eblup.parameters(level)
