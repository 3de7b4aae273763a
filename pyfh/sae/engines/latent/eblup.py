"""The EBLUP of a model with several variances, and its second-order mean squared error.

With g₁ + g₂ the variance at known parameters, and I⁻¹ the covariance of their estimates, the MSE is
g₁ + g₂ + g₃ - tr(I⁻¹∇²g₁)/2, less ML's bias times ∇g₁. That is Prasad and Rao's g₁ + g₂ + 2g₃ where
the covariance is linear in the parameters, and for SAR the formula of Singh, Shukla and Kundu
(2005). Derivatives are differences along the axes of I⁻¹.
"""

import numpy as np
from scipy import sparse

from pyfh.errors import InputError, listing, warn
from pyfh.posterior import Array
from pyfh.sae.core.sparse import Matrix
from pyfh.sae.engines.eblup import Predictor, normal_table
from pyfh.sae.engines.latent.cells import model_scale
from pyfh.sae.engines.latent.marginal import COSTLY
from pyfh.sae.engines.latent.prior import Prior
from pyfh.sae.engines.latent.search import climb, starts
from pyfh.sae.engines.latent.system import System, data_sites
from pyfh.sae.spec import Spec

# Up to this many nodes in any one field, and cells, I and g₃ are expectations over the data, by
# dense algebra. Beyond, they are their values at the data, which is as accurate to this order.
_DENSE = 600


class LatentEblup(Predictor):
    def __init__(self, spec: Spec, method: str) -> None:
        self.spec, self.method, self.notes = spec, str(method).lower(), []
        if self.method not in ("reml", "ml"):
            raise InputError(f"method must be 'reml' or 'ml' for this model, not {method!r}.")
        self._system = system = System(spec, data_sites(spec))
        self._prior = prior = system.prior
        self._point, curvature, free = self._maximise()
        self._values = np.array(
            [value.item() for value in prior.values(self._point[None]).values()]
        )
        slope = np.array([*prior.values(self._point[None] + 1e-6).values()])[:, 0] - self._values
        information = (curvature / np.outer(slope / 1e-6, slope / 1e-6))[np.ix_(free, free)]
        dense = None
        if max(len(spec.areas), *np.diff(system.starts), 0) <= _DENSE:
            dense = _Dense(spec, prior, self._point, free)
            information = dense.information
        #: Each column is one sd along an axis of the estimates' covariance.
        self._axes = np.zeros((len(free), free.sum()))
        self._axes[free] = _inverse_root(information)

        low, high = np.transpose([parameter.range for parameter in prior.parameters])
        room = np.minimum(self._values - low, high - self._values)[:, None]
        self._step = 0.01 / np.maximum((np.abs(self._axes) / room).max(axis=0), 0.1)
        self._around = np.vstack(
            [self._point, *(self._moved(sign * self._step) for sign in (1, -1))]
        )
        self._predict(dense.g3(self._axes[free]) if dense else None)
        if self.notes:
            warn(" ".join(self.notes))

    def __reduce__(self) -> tuple[type, tuple[Spec, str]]:
        """A factor does not pickle, so the EBLUP is computed again."""
        return type(self), (self.spec, self.method)

    def _objective(self, points: Array) -> Array:
        return self._system.log_likelihoods(points)[int(self.method == "ml")]

    def _maximise(self) -> tuple[Array, Array, np.ndarray]:
        """The best point, the curvature there, and which parameters are inside their range."""
        prior = self._prior
        several = self._system.form.work < COSTLY
        tried = starts(self._objective, prior)[: 4 if several else 1]
        peaks = [climb(self._objective, x, prior.limits, 1e-9 if several else 1e-5) for x in tried]
        point, height, curvature = max(peaks, key=lambda peak: peak.height)
        # Near an end of its range, a parameter's coordinate has all but no curvature.
        free = np.ones(len(point), bool)
        for j in np.flatnonzero(curvature.diagonal() < 0.01):
            ends = np.tile(point, (2, 1))
            ends[:, j] = prior.limits[:, j]
            heights = self._objective(ends)
            if heights.max() > height - 1e-4:
                point, free[j] = ends[int(heights[1] > heights[0] + 1e-4)], False
        if not free.all():
            names = [x.name for x, inside in zip(prior.parameters, free, strict=True) if not inside]
            self.notes.append(
                f"{self.method.upper()} puts {listing(names)} at an end of the range, or cannot "
                "tell the value, so the MSE may be too small. sample() and integrate() allow for "
                "that uncertainty."
            )
        return point, curvature, free

    def _moved(self, lengths: Array) -> Array:
        values = self._values + (self._axes * lengths).T
        columns = zip(self._prior.parameters, values.T, strict=True)
        return np.column_stack([parameter.coordinate(value) for parameter, value in columns])

    def _slopes(self, values: Array) -> Array:
        """Along each axis, of values whose last axis is by point of ``_around``."""
        up, down = np.split(values[..., 1:], 2, axis=-1)
        return (up - down) / (2 * self._step)

    def _predict(self, g3: Array | None) -> None:
        spec, system, (offset, unit) = self.spec, self._system, model_scale(self.spec)
        mean, variance, g2 = system.moments(self._around, system.theta_and_beta(), True)
        n = len(offset)
        self._beta = spec.scaled.origin + mean[n:, 0], np.sqrt(variance[n:, 0])
        known, g1, self._moves = variance[:n, 0], (variance - g2)[:n], self._slopes(mean[:n])
        g3 = np.square(self._moves).sum(axis=1) if g3 is None else g3
        bend = (g1[:, 1:] - g1[:, :1]) @ np.tile(self._step, 2) ** -2.0
        mse = known + g3 - bend / 2
        if self.method == "ml":
            restricted, full = system.log_likelihoods(self._around)
            mse -= self._slopes(g1) @ self._slopes(full - restricted)
        if (small := (mse < known / 2) & (unit > 0)).any():
            mse = known + 2 * g3
            self.notes.append(
                f"The MSE's bias correction would take away most of it for "
                f"{spec.columns.named(small)}, so g₁ + g₂ + 2g₃ is given for all areas."
            )
        self.theta, self._unit = offset + unit * mean[:n, 0], unit
        self.rmse, self._extra = unit * np.sqrt(np.maximum(mse, 0)), unit**2 * (mse - known)

    def errors_times(self, vectors: Array) -> Array:
        rows = sparse.diags_array(self._unit) @ self._system.theta
        return (
            self._system.covariance_times(self._point, rows, vectors)
            + self._extra[:, None] * vectors
        )

    def contrasts(self, rows: Matrix, level: float) -> dict[str, Array]:
        """Of ``rows`` times θ, with g₁ + g₂ + 2g₃. A row may join two cells of an area."""
        system, scaled = System(self.spec, self._system.sites, rows), rows * self._unit
        variance = system.moments(self._point[None], scaled @ system.theta).variance[:, 0]
        rmse = np.sqrt(variance + 2 * np.square(scaled @ self._moves).sum(axis=1))
        return normal_table(rows @ self.theta, rmse, level) | {"median": rows @ self.theta}

    def parameters(self, level: float) -> dict[str, Array]:
        prior, names = self._prior, self.spec.parameter_names[len(self._beta[0]) :]
        reported, known = prior.reported(self._around), {x.name: x for x in prior.parameters}
        values = np.array([reported[name] for name in names])
        units, ends = (
            np.array([prior.units[name] for name in names]),
            [known[x].range for x in names],
        )
        sd = np.linalg.norm(self._slopes(values), axis=1)
        # What is left of a variance at its limit is no estimate.
        mean = np.where(np.abs(values[:, 0]) < 1e-12, 0, values[:, 0])
        table = normal_table(mean, np.where(sd > 1e-12, sd, np.nan), level)
        for side in ("ci_low", "ci_high"):
            table[side] = np.clip(table[side], *np.transpose(ends))
        beta = normal_table(*self._beta, level)
        return {column: np.append(beta[column], table[column] * units) for column in table}


def _inverse_root(information: Array) -> Array:
    """R with RR' the inverse, but for directions that the data cannot tell at all."""
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-300
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    return vectors / np.sqrt(np.where(values > 1e-8, values, np.inf)) / scale[:, None] + 1e-30


class _Dense:
    """The expected information of REML, and the expected g₃."""

    def __init__(self, spec: Spec, prior: Prior, point: Array, free: np.ndarray) -> None:
        self._prior, scaled = prior, spec.scaled
        precision, correlation = data_sites(spec).curvature, spec.error_correlation
        seen, G = precision > 0, self._covariance(point)
        correlation = np.eye(len(seen)) if correlation is None else correlation.toarray()
        root = np.sqrt(precision[seen])
        V = G[np.ix_(seen, seen)] + correlation[np.ix_(seen, seen)] / np.outer(root, root)
        self._inverse = inverse = np.linalg.inv(V)
        X, gain = inverse @ scaled.X[seen], G[:, seen] @ inverse
        P = inverse - X @ np.linalg.solve(scaled.X[seen].T @ X, X.T)
        products, self._changes = [], []
        for j in np.flatnonzero(free):
            up, down = point + 1e-4 * np.outer([1, -1], np.arange(len(point)) == j)
            change = self._covariance(up) - self._covariance(down)
            change = change[:, seen] / np.subtract(
                *prior.parameters[j].value(np.array([up[j], down[j]]))
            )
            products.append(P @ change[seen])
            self._changes.append(change - gain @ change[seen])
        sums = [np.sum(a * b.T) / 2 for a in products for b in products]
        self.information = np.reshape(sums, (len(products),) * 2)

    def _covariance(self, point: Array) -> Array:
        """Of the areas' effects."""
        prior, values = self._prior, self._prior.values(point[None])
        total = np.zeros((prior.areas, prior.areas))
        for field in [*prior.independent, *prior.fields]:
            weights, held = field.precision(values)[0], field.constraints
            matrix: Matrix = sum(w[0] * term for w, term in zip(weights, field.terms, strict=True))
            if held is not None:
                held = held * matrix.diagonal().mean()
                matrix = sparse.block_array([[matrix, held.T], [held, None]])
            inverse = np.linalg.inv(matrix.toarray())[: field.size, : field.size]
            total += field.loadings() @ (field.loadings() @ inverse).T
        return total

    def g3(self, axes: Array) -> Array:
        total = np.zeros(self._prior.areas)
        for axis in axes.T:
            change = np.tensordot(axis, self._changes, 1)
            total += np.einsum("ij,ij->i", change @ self._inverse, change)
        return total
