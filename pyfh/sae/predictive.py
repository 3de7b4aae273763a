"""What the other areas predict for each sampled area, given only the variances δ² and τ².

With V the covariance of y, and P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹, the error of predicting yᵢ from the
rest is (Py)ᵢ/Pᵢᵢ and its variance is 1/Pᵢᵢ. One regression therefore serves every area.
Constraints play no part.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pyfh.posterior import Array

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot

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

    def __init__(self, model: "FayHerriot") -> None:
        scaled, districts, sampled = model.scaled, model.areas.districts, model.areas.sampled
        self.variance = np.maximum(scaled.variance[sampled], _LEAST_VARIANCE)
        self._data = np.column_stack([scaled.X[sampled], scaled.y[sampled]])
        self._prior_rows = self._data[:0]
        if scaled.beta_precision is not None and scaled.beta_mean is not None:
            root: Array = np.linalg.cholesky(scaled.beta_precision).T.astype(float)
            self._prior_rows = np.column_stack([root, root @ scaled.beta_mean])
        self._district = None
        if districts is not None:
            self._district = np.unique(districts.codes[sampled], return_inverse=True)[1]
            self._loading = scaled.district_scale / scaled.unit[sampled]
        leverage = np.square(np.linalg.qr(scaled.X[sampled])[0]).sum(axis=1)
        # An area that alone determines a coefficient, such as the only one in its category.
        self.unpredictable = (leverage > 1 - 1e-10) & (scaled.beta_precision is None)

    def __call__(self, delta2: float, tau2: float = 0.0) -> Prediction:
        weight = 1 / (self.variance + delta2)
        root, n = np.sqrt(weight), len(weight)
        whiten = None
        if self._district is not None:
            whiten = _Whitening(self._district, root * self._loading, tau2)
        rows = self._data * root[:, None]
        rows = np.vstack([whiten(rows) if whiten else rows, self._prior_rows])
        q, r = np.linalg.qr(rows[:, :-1])
        left = rows[:, -1] - q @ (q.T @ rows[:, -1])
        deviance = left @ left - np.log(weight).sum() + 2 * np.log(np.abs(r.diagonal())).sum()
        back, whole = np.column_stack([q, left])[:n], np.ones(n)
        if whiten:
            back, whole, deviance = whiten(back), whiten.diagonal, deviance + whiten.log_determinant
        share = np.maximum(whole - np.square(back[:, :-1]).sum(axis=1), 1e-16 * whole)
        return Prediction(back[:, -1] / np.sqrt(share), weight * share, -0.5 * deviance)


class _Whitening:
    """The symmetric root of (I + τ²aa')⁻¹ in each district: it shrinks the part along a."""

    def __init__(self, district: np.ndarray, a: Array, tau2: float) -> None:
        squares = np.bincount(district, a * a)
        self._district = district
        self._direction = a / np.sqrt(squares)[district]
        self._kept = 1 / np.sqrt(1 + tau2 * squares)[district]
        self.log_determinant = np.log1p(tau2 * squares).sum()
        along = a * a / squares[district]
        self.diagonal = (1 - along) + along * self._kept**2

    def __call__(self, columns: Array) -> Array:
        sums = [np.bincount(self._district, self._direction * column) for column in columns.T]
        along = np.transpose(sums)[self._district] * self._direction[:, None]
        return (columns - along) + along * self._kept[:, None]
