"""What the other areas predict for each sampled area, given only the variances.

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
        self._loading = scaled.loading[sampled]
        self._group = None
        for effect in spec.effects:
            self._group = np.unique(effect.groups.codes[sampled], return_inverse=True)[1]
        leverage = np.square(np.linalg.qr(scaled.X[sampled])[0]).sum(axis=1)
        # An area that alone determines a coefficient, such as the only one in its category.
        self.unpredictable = (leverage > 1 - 1e-10) & scaled.flat_beta

    def __call__(self, spread: Array | float, tau2: float = 0.0) -> Prediction:
        """``spread`` is the sampled areas' own prior variances, and ``tau2`` that of an effect."""
        weight = 1 / (self.variance + spread)
        root, n = np.sqrt(weight), len(weight)
        rows, whiten = self._data * root[:, None], None
        if self._group is not None:
            whiten = _Whitening(self._group, root * self._loading, tau2)
            rows = whiten(rows)
        # What is left is a regression with unit variances.
        X, y = rows[:, :-1], rows[:, -1]
        white = replace(self._scaled, X=X, y=y, variance=np.zeros(n), active=np.ones(n, bool))
        fit = regress(white, np.ones(1))
        explained = np.linalg.solve(np.linalg.cholesky(fit.precision[0]), X.T).T
        back, whole = np.column_stack([explained, y - X @ fit.beta[0]]), np.ones(n)
        log_likelihood = fit.log_likelihood[0] + np.log(root).sum()
        if whiten:
            back, whole = whiten(back), whiten.diagonal
            log_likelihood -= whiten.log_determinant / 2
        share = np.maximum(whole - np.square(back[:, :-1]).sum(axis=1), 1e-16 * whole)
        return Prediction(back[:, -1] / np.sqrt(share), weight * share, log_likelihood)


class _Whitening:
    """The symmetric root of (I + τ²aa')⁻¹ in each group: it shrinks the part along a."""

    def __init__(self, group: np.ndarray, a: Array, tau2: float) -> None:
        squares = np.bincount(group, a * a)
        self._group = group
        self._direction = a / np.sqrt(squares)[group]
        self._kept = 1 / np.sqrt(1 + tau2 * squares)[group]
        self.log_determinant = np.log1p(tau2 * squares).sum()
        along = a * a / squares[group]
        self.diagonal = (1 - along) + along * self._kept**2

    def __call__(self, columns: Array) -> Array:
        sums = [np.bincount(self._group, self._direction * column) for column in columns.T]
        along = np.transpose(sums)[self._group] * self._direction[:, None]
        return (columns - along) + along * self._kept[:, None]
