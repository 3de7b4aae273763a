"""What the other areas predict for each sampled area, in the plain model, given δ².

With V the covariance of y, and P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹, the error of predicting yᵢ from the
rest is (Py)ᵢ/Pᵢᵢ and its variance is 1/Pᵢᵢ. One regression therefore serves every area.
Constraints play no part.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.engines.marginal import regress
from pyfh.sae.spec import Spec

# On the standardised scale. It keeps the weight of an exact area finite as δ² nears zero.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True)
class Prediction:
    """``residual`` is each error over its sd, and ``precision`` is one over its variance."""

    residual: Array
    precision: Array
    # Of all the areas, up to a constant.
    log_likelihood: float

    @property
    def log_density(self) -> Array:
        return 0.5 * (np.log(self.precision / (2 * np.pi)) - self.residual**2)


class Predictor:
    """Works on the model's standardised scale, and on its sampled areas only."""

    def __init__(self, spec: Spec) -> None:
        scaled, sampled = spec.scaled, spec.areas.sampled
        self._scaled = scaled
        self.variance = np.maximum(scaled.variance[sampled], _LEAST_VARIANCE)
        self._data = np.column_stack([scaled.X[sampled], scaled.y[sampled]])
        leverage = np.square(np.linalg.qr(scaled.X[sampled])[0]).sum(axis=1)
        # An area that alone determines a coefficient, such as the only one in its category.
        self.unpredictable = (leverage > 1 - 1e-10) & scaled.flat_beta

    def __call__(self, delta2: float) -> Prediction:
        weight = 1 / (self.variance + delta2)
        root, n = np.sqrt(weight), len(weight)
        rows = self._data * root[:, None]
        # What is left is a regression with unit variances.
        X, y = rows[:, :-1], rows[:, -1]
        white = replace(self._scaled, X=X, y=y, variance=np.zeros(n), active=np.ones(n, bool))
        fit = regress(white, np.ones(1))
        explained = np.linalg.solve(np.linalg.cholesky(fit.precision[0]), X.T).T
        share = np.maximum(1 - np.square(explained).sum(axis=1), 1e-16)
        log_likelihood = fit.log_likelihood[0] + np.log(root).sum()
        return Prediction((y - X @ fit.beta[0]) / np.sqrt(share), weight * share, log_likelihood)
