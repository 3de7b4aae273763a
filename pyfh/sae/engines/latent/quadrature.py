"""A latent Gaussian posterior without draws: a mixture over a few values of the parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from pyfh.mcmc.mixture import normalised
from pyfh.posterior import Array, column_blocks, tail_probabilities
from pyfh.sae.core.sparse import Matrix
from pyfh.sae.engines.latent.cells import model_scale
from pyfh.sae.engines.latent.gaussian import marginal_of
from pyfh.sae.engines.latent.marginal import Marginal, polynomials
from pyfh.sae.engines.latent.prior import prior_of
from pyfh.sae.engines.latent.system import System
from pyfh.sae.engines.quadrature import Mixtures, mixture_quantile
from pyfh.sae.spec import Spec
from pyfh.sae.tails import moment_orders, require_proper

# The points at which the parameters' density is found: at most so many, and so much work.
_POINTS, _WORK = 32_000, 3e8
# The work of one point where that density is interpolated.
_INTERPOLATED = 5e3


def even_points(marginal: Marginal, work: float) -> tuple[Array, Array]:
    """As many as this ``work`` pays for, with that of a few more factors."""
    factor = marginal.system.form.work
    affordable = (work + 20 * factor) / (_INTERPOLATED if marginal.interpolant else factor)
    return marginal.proposal.spread_evenly(int(np.clip(affordable, 600, _POINTS)))


class LatentQuadrature(Mixtures):
    """The parameters are summarised on many even ``points``, and the cells on a few ``nodes``.

    Those are chosen, with their weights, to integrate up to ``most`` polynomials just as the points
    do.
    """

    # The mean and sd of each of the user's coefficients, at each node.
    _beta: tuple[Array, Array]

    def __init__(self, spec: Spec, points: Array, log_weights: Array, most: int) -> None:
        # A copy: the Spec keeps this object, and a cycle would delay freeing both.
        self.spec, self._prior = replace(spec), prior_of(spec)
        weights = normalised(log_weights)
        self.points, self.point_weights = points[weights > 0], weights[weights > 0]
        self.nodes, self._node_weights = self._reduced(most)

    def __reduce__(self) -> tuple[type, tuple[Spec]]:
        return type(self), (self.spec,)

    def _reduced(self, most: int) -> tuple[Array, Array]:
        points, weights, parameters = self.points, self.point_weights, self._prior.parameters
        columns = zip(parameters, points.T, strict=True)
        z = np.column_stack([x.bounded(column, weights @ column) for x, column in columns])
        z -= weights @ z
        z = np.tanh(z @ np.linalg.inv(np.linalg.cholesky(z.T * weights @ z)).T / 6)
        # A cell without data has a variance in step with these, however long their tails.
        orders, values = moment_orders(self.spec).variables, self._prior.values(points)
        variances = [value for name, value in values.items() if 1 < orders.get(name, 0) < 30]
        features = np.column_stack([polynomials(z, most), *variances])
        features /= np.sqrt(weights @ features**2)
        # Candidates are taken evenly from a flatter density, so that they reach into the tails.
        reach = np.cumsum(np.sqrt(weights) * np.linalg.norm(features, axis=1) ** 0.5)
        chosen = np.unique(
            reach.searchsorted(np.linspace(0, reach[-1], 12 * features.shape[1])[:-1])
        )
        root = np.linalg.inv(np.linalg.qr(features[chosen], mode="r"))
        found = nnls(
            (features[chosen] @ root).T, weights @ features @ root, maxiter=50 * len(chosen)
        )[0]
        return points[chosen[found > 0]], found[found > 0] / found.sum()

    def weights(self, power: int = 0) -> Array:
        return self._node_weights

    def _table(self, means: Array, sds: Array, level: float) -> list[Array]:
        probabilities = 0.5, *tail_probabilities(level)
        quantiles = (mixture_quantile(self.weights(), means, sds, q) for q in probabilities)
        return [*self._moments(means, sds**2), *quantiles]

    @cached_property
    def _ranked(self) -> dict[str, tuple[Array, Array]]:
        """Each parameter's values in the user's units, in order, and their weights."""
        found = {}
        for name, values in self._prior.reported(self.points).items():
            order = values.argsort()
            found[name] = values[order] * self._prior.units[name], self.point_weights[order]
        return found

    def reach(self, name: str) -> float:
        values, weights = self._ranked[name]
        return float(np.abs(np.interp([1e-4, 1 - 1e-4], weights.cumsum(), values)).max())

    def parameters(self, level: float) -> dict[str, Array]:
        table = [np.array(self._table(*self._beta, level))]
        for name in self.spec.parameter_names[len(self._beta[0]) :]:
            values, weights = self._ranked[name]
            mean, levels = weights @ values, weights.cumsum() - weights / 2
            quantiles = np.interp([0.5, *tail_probabilities(level)], levels, values)
            table.append(np.array([mean, np.sqrt(weights @ (values - mean) ** 2), *quantiles]))
        return dict(zip(self.COLUMNS, np.column_stack(table), strict=True))


class GaussianQuadrature(LatentQuadrature):
    """Each area is a mixture of normals."""

    def __init__(self, spec: Spec) -> None:
        require_proper(spec)
        marginal = marginal_of(spec)
        points, log_odds = even_points(marginal, _WORK)
        log_weights = marginal.log_density(points) - log_odds
        super().__init__(spec, points, log_weights, 40 if marginal.costly else 220)
        system, (offset, unit) = marginal.system, model_scale(spec)
        mean, variance, _ = system.moments(self.nodes, system.theta_and_beta())
        n, self._sites = len(offset), system.sites
        self._cells = (
            offset[:, None] + unit[:, None] * mean[:n],
            unit[:, None] * np.sqrt(variance[:n]),
        )
        self._beta = spec.scaled.origin[:, None] + mean[n:], np.sqrt(variance[n:])

    def conditionals(self) -> Iterator[tuple[slice, Array, Array]]:
        means, sds = self._cells
        return ((rows, means[rows], sds[rows]) for rows in column_blocks(*means.T.shape))

    def contrasts(self, rows: Matrix, level: float) -> dict[str, Array]:
        """The same of ``rows`` times θ on the model's scale. A row joins two cells of an area."""
        system, (offset, unit) = System(self.spec, self._sites, rows), model_scale(self.spec)
        mean, variance, _ = system.moments(
            self.nodes, rows @ sparse.diags_array(unit) @ system.theta
        )
        table = self._table(mean + (rows @ offset)[:, None], np.sqrt(variance), level)
        return dict(zip(self.COLUMNS, table, strict=True))
