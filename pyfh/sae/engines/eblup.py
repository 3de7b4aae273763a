"""The empirical best linear unbiased predictor, and its second-order mean squared error."""

from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from pyfh.errors import InputError, warn
from pyfh.posterior import Array, column_blocks, tail_probabilities
from pyfh.sae.engines.grid import cover
from pyfh.sae.engines.marginal import regress, search_range
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.spec import Spec


def normal_table(mean: Array, sd: Array, level: float) -> dict[str, Array]:
    low, high = mean + np.outer(ndtri(tail_probabilities(level)), sd)
    return {"mean": mean, "sd": sd, "ci_low": low, "ci_high": high}


class Predictor:
    """Point estimates ``theta`` with their root MSEs. Intervals are normal."""

    method: str
    notes: list[str]
    theta: Array
    rmse: Array
    #: The areas' errors are independent but for this times a few standard normals, those of β̂.
    #: Where they are not, it is None, and `errors_times` is overridden.
    lever: Any = None

    def areas(self, level: float) -> dict[str, Array]:
        return normal_table(self.theta, self.rmse, level) | {"median": self.theta}

    def errors_times(self, vectors: Array) -> Array:
        """The covariance of the areas' errors, times each column."""
        return self._own()[:, None] * vectors + self.lever @ (self.lever.T @ vectors)

    def _own(self) -> Array:
        return np.maximum(self.rmse**2 - np.square(self.lever).sum(axis=1), 0)

    def with_own_sum(self, groups: Groups, weights: Array) -> Array:
        """The covariance of each area's error with that of its group's weighted sum."""
        if self.lever is not None:
            shared = sum(x * groups.sums(weights * x)[groups.codes] for x in self.lever.T)
            return self._own() * weights + shared
        out, width = np.empty(len(weights)), max(4, 4_000_000 // len(weights))
        for first in range(0, len(groups), width):
            members = groups.codes[:, None] == np.arange(first, min(first + width, len(groups)))
            out[members.any(axis=1)] = self.errors_times(members * weights[:, None])[members]
        return out

    def contrasts(self, rows: Any, level: float) -> dict[str, Array]:
        """As `areas`, of sparse ``rows`` times θ."""
        blocks = (rows[k].toarray().T for k in column_blocks(rows.shape[1] // 32, rows.shape[0]))
        mse = np.concatenate([np.einsum("ij,ij->j", x, self.errors_times(x)) for x in blocks])
        estimate = rows @ self.theta
        return normal_table(estimate, np.sqrt(np.maximum(mse, 0)), level) | {"median": estimate}

    def parameters(self, level: float) -> dict[str, Array]:
        raise NotImplementedError


class Eblup(Predictor):
    """Of the plain model."""

    def __init__(self, spec: Spec, method: str) -> None:
        self.spec, self.method = spec, str(method).lower()
        areas, scaled = spec.areas, spec.scaled
        if self.method not in ("reml", "ml", "fh"):
            raise InputError(f"method must be 'reml', 'ml' or 'fh', not {method!r}.")
        if areas.sampled.sum() <= areas.X.shape[1]:
            raise InputError(f"An EBLUP needs at least {areas.X.shape[1] + 1} sampled areas here.")
        if self.method == "ml" and 0 < areas.exact.sum() <= areas.X.shape[1]:
            raise InputError(
                f"With exact {spec.columns.named(areas.exact)} the likelihood grows without limit "
                "as δ² nears 0. Use method='reml'."
            )
        self._delta2 = delta2 = self._estimate()
        self._beta, self._covariance, weight, leverage = self._regression(delta2)

        w = weight[areas.sampled]
        n, first, second = len(w), w.sum(), w @ w
        self._delta2_variance = 2 * n / first**2 if self.method == "fh" else 2 / second
        bias = {
            "reml": 0,
            "ml": -(weight**2 @ leverage) / second,
            "fh": 2 * (n * second - first**2) / first**3,
        }[self.method]
        shrinkage = scaled.variance * weight
        plain = shrinkage * delta2 + shrinkage**2 * (leverage + 2 * self._delta2_variance * weight)
        mse = plain - shrinkage**2 * bias

        self.notes = []
        if (negative := mse < 0).any():
            mse = plain
            self.notes.append(
                f"The MSE's bias correction would make it negative for "
                f"{spec.columns.named(negative)}, so it is left out for all areas."
            )
        if delta2 == 0:
            self.notes.append(
                f"{self.method.upper()} estimates δ² = 0: the estimates are the regression alone, "
                "with no weight on an area's own direct estimate, and their MSE may be too small. "
                "sample() and integrate() allow for the uncertainty in δ²."
            )
        if self.notes:
            warn(" ".join(self.notes))
        theta = shrinkage * (scaled.X @ self._beta) + delta2 * weight * scaled.y
        self.theta = np.where(areas.exact, areas.direct, scaled.offset + scaled.unit * theta)
        self.rmse = scaled.unit * np.sqrt(mse) * ~areas.exact
        values, vectors = np.linalg.eigh(self._covariance)
        root = vectors * np.sqrt(np.maximum(values, 0))
        self.lever = (scaled.unit * shrinkage * ~areas.exact)[:, None] * (scaled.X @ root)

    def _regression(self, delta2: float) -> tuple[Array, Array, Array, Array]:
        """β̂, its covariance Q, the weights 1/v and each area's x'Qx."""
        scaled = self.spec.scaled
        fit = regress(scaled, np.array([delta2]))
        root = np.linalg.inv(np.linalg.cholesky(fit.precision[0]))
        leverage = np.square(scaled.X @ root.T).sum(axis=1)
        return fit.beta[0], root.T @ root, 1 / (scaled.variance + delta2), leverage

    def _equation(self, log_delta2: float) -> float:
        """The estimating equation, which is positive below a solution."""
        scaled, areas = self.spec.scaled, self.spec.areas
        beta, _, weight, leverage = self._regression(np.exp(log_delta2))
        squares = weight * (scaled.y - scaled.X @ beta) ** 2
        if self.method == "fh":
            return float(squares.sum() - areas.sampled.sum() + len(beta))
        return float(weight @ (squares - 1 + (self.method == "reml") * weight * leverage))

    def _objective(self, delta2: Array) -> Array:
        fits = regress(self.spec.scaled, delta2)
        return fits.log_likelihood + (self.method == "ml") * fits.log_determinant / 2

    def _estimate(self) -> float:
        low, high = search_range(self.spec.scaled)
        if self.method == "fh":
            brackets = [(low, high)]
        else:
            # The likelihood can have several peaks: refine each one that rounding cannot explain.
            grid, _, (values,) = cover(
                lambda nodes: self._objective(np.exp(nodes))[None],
                low,
                high,
                step=0.25,
                finest=1,
                limits=(low, high),
            )
            rise, fall = values[1:-1] - values[:-2], values[1:-1] - values[2:]
            noise = 1e-14 * np.abs(values[1:-1])
            peaks = np.flatnonzero((rise >= 0) & (fall >= 0) & (rise + fall > noise))
            brackets = list(zip(grid[peaks], grid[peaks + 2], strict=True))
        equation = cache(self._equation)
        roots = [
            np.exp(brentq(equation, a, b, xtol=1e-13))
            for a, b in brackets
            if equation(a) > 0 > equation(b)
        ]
        candidates = np.array([0.0, *roots])
        return float(
            candidates[-1 if self.method == "fh" else self._objective(candidates).argmax()]
        )

    def parameters(self, level: float) -> dict[str, Array]:
        scaled = self.spec.scaled
        delta2 = self._delta2 * scaled.scale**2
        variances = np.append(
            np.einsum("ij,jk,ik->i", scaled.basis, self._covariance, scaled.basis),
            self._delta2_variance * scaled.scale**4,
        )
        mean = np.append(scaled.coefficients(self._beta), delta2)
        table = normal_table(mean, np.sqrt(np.abs(variances)), level)
        table["ci_low"][-1] = max(table["ci_low"][-1], 0)
        return table
