"""The EBLUP for covariates with errors, and its jackknife MSE (Ybarra and Lohr 2008)."""

import numpy as np

from pyfh.errors import InputError, warn
from pyfh.posterior import Array
from pyfh.sae.engines.eblup import Predictor, normal_table
from pyfh.sae.spec import Spec

# With more sampled areas than this, the jackknife leaves out a group at a time.
_MOST_GROUPS = 200


class YbarraLohr(Predictor):
    """β and δ² are the paper's moment estimators."""

    method = "moments"

    def __init__(self, spec: Spec, method: str | None) -> None:
        areas, self.notes = spec.areas, []
        if method not in (None, "fh", "moments"):
            raise InputError("With covariate_se=, the EBLUP is by moments: leave method= out.")
        b, errors = areas.effect_scale, spec.arguments["covariate_se"]
        self._X, self._y = areas.X / b[:, None], np.nan_to_num(areas.y / b)
        self._noise = np.where(areas.sampled, (areas.se / b) ** 2, np.inf)
        self._errors = np.column_stack([errors.get(x, 0 * b) / b for x in areas.coefficients]) ** 2
        # In this basis the normal equations keep their digits.
        self._basis = spec.scaled.basis
        sampled = np.flatnonzero(areas.sampled)
        if len(sampled) < len(areas.coefficients) + 3:
            raise InputError(
                f"This EBLUP needs at least {len(areas.coefficients) + 3} sampled areas."
            )
        fitted = self._estimate(sampled)
        theta, known, trust = self._predict(fitted)
        count = min(len(sampled), _MOST_GROUPS)
        bias, spread, gaps = np.zeros(len(b)), np.zeros(len(b)), np.empty((count, len(fitted)))
        for group in range(count):
            again = self._estimate(np.delete(sampled, slice(group, None, count)))
            theta_again, known_again, _ = self._predict(again)
            bias, spread = bias + known_again - known, spread + (theta_again - theta) ** 2
            gaps[group] = again - fitted
        share = (count - 1) / count
        self.theta = np.where(areas.exact, areas.direct, b * theta)
        self.rmse = b * np.sqrt(np.maximum(known - share * bias, known / 2) + share * spread)
        self.lever = (
            (b * (1 - trust))[:, None] * (self._X @ np.linalg.qr(gaps[:, :-1]).R.T) * share**0.5
        )
        self._parameters = fitted, np.sqrt(share * np.square(gaps).sum(axis=0))
        if fitted[-1] == 0:
            self.notes.append(
                "The moments estimate δ² = 0, so the MSE may be too small. sample() allows for the "
                "uncertainty in δ²."
            )
            warn(self.notes[0])

    def _estimate(self, used: np.ndarray) -> Array:
        """β and then δ²."""
        X, y, noise, errors = (x[used] for x in (self._X, self._y, self._noise, self._errors))
        basis, weight = self._basis, np.ones(len(y))
        Z = X @ basis
        for _ in range(500):
            moments = Z.T * weight @ Z - basis.T * (weight @ errors) @ basis
            if np.linalg.eigvalsh(moments)[0] <= 0:
                raise InputError(
                    "The covariates' errors are as large as their spread, so the moments give no "
                    "slope. Use sample()."
                )
            beta = basis @ np.linalg.solve(moments, Z.T @ (weight * y))
            known = noise + errors @ beta**2
            delta2 = max(float(np.sum((y - X @ beta) ** 2 - known)) / (len(y) - len(beta)), 0)
            weight, before = 1 / np.maximum(delta2 + known, 1e-12 * known.max() + 1e-300), weight
            if np.abs(weight / before - 1).max() < 1e-11:
                break
        return np.append(beta, delta2)

    def _predict(self, fitted: Array) -> tuple[Array, Array, Array]:
        """θ, its variance were the parameters known, and the weight on the direct estimate."""
        spread = fitted[-1] + self._errors @ fitted[:-1] ** 2
        trust = np.divide(
            spread, spread + self._noise, out=np.ones(len(spread)), where=self._noise > 0
        )
        return trust * self._y + (1 - trust) * (self._X @ fitted[:-1]), (1 - trust) * spread, trust

    def parameters(self, level: float) -> dict[str, Array]:
        table = normal_table(*self._parameters, level)
        table["ci_low"][-1] = max(table["ci_low"][-1], 0)
        return table
