"""What the compiled chains need to weigh a draw from the approximation (see ``_weight.pyx``)."""

from typing import Any

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.sparse import LANES, embedded
from pyfh.sae.engines.latent.drift import Drift
from pyfh.sae.engines.latent.layout import entries, layout_of
from pyfh.sae.engines.latent.propagation import Approximation
from pyfh.sae.engines.latent.system import Coupling, Sites, System
from pyfh.sae.engines.latent.totals import overlaps
from pyfh.sae.spec import Spec


class Raking:
    """The totals, in the order of their own factor. Their multipliers shift each cell in proportion
    to its ``direction``: its gain, times its variance given all else.
    """

    def __init__(self, system: System, sites: Sites, precision: Array, variance: Array) -> None:
        sums, form = system.sums, overlaps(system.sums.rows)
        order = np.argsort(form.position[:-1])
        self.rows, self.amounts, self.form = sums.rows[order], sums.amounts[order], form
        #: Where their multipliers are in x.
        self.places = system.form.position[system.multipliers][order].astype(np.intp)
        self.pairs = form.pairs(sums.rows.T.tocsr(), lower=True).T.tocsr()
        self.direction = sites.gain / (precision + sites.curvature)
        #: Each sum's sd, and what rounding may leave of it.
        self.sd = np.sqrt(self.rows.power(2) @ (sites.gain**2 * variance))
        #: The sds by which a multiplier usually moves its sum.
        self.per_step = self.rows.power(2) @ (sites.gain * self.direction) / self.sd
        self.rounding = 1e-13 * (abs(self.rows) @ np.abs(sites.level) + np.abs(self.amounts))


class Target:
    """Its matrices multiply a chain's vector. ``picked`` entries of x are recorded.

    Up to a ``few`` totals are raked by every effect ``following`` them.
    """

    def __init__(
        self, spec: Spec, approximation: Approximation, drift: Drift, picked: np.ndarray, few: int
    ) -> None:
        system, self.cells = approximation.system, approximation.cells
        self.prior, self.sites, self.drift = system.prior, system.sites, drift
        drifting = system.drifting(drift.gradient, drift.level)
        layout = layout_of(system, drifting, approximation.points)
        self.factor, self.rows, to_x, position, self.given = layout
        self.normals, self.picked = system.size, to_x[picked]
        #: The truncated areas that have an independent effect, with their softness and lift.
        cut = self.cells.cut[: self.cells.areas] & bool(self.prior.independent)
        self.sharpened = np.flatnonzero(cut)
        self.bends = self.cells.softness[self.sharpened], self.cells.lift[self.sharpened]
        errors = Coupling.of(spec, np.sqrt(self.cells.precision), self.cells.direct)
        self.errors = errors and errors.matrix

        # The own effect takes up whatever raking or truncation does to a cell.
        cells, count = len(self.cells.direct), system.shapes.shape[1]
        nodes, terms = np.arange(count - cells, count), []
        for field, start in zip(self.prior.fields, system.starts, strict=False):
            if own := field.role == "own":
                nodes[: self.cells.areas] = start + field.nodes
            terms += [embedded(x if own else [[0]], start, start, system.size) for x in field.terms]
        row, column, term, value = entries(terms)
        row, column = position[row], position[column]
        self.own_prior: Any = position[:count], row, column, term, value
        self.own = sparse.eye_array(self.rows.shape[1], format="csr")[position[nodes]]

        self.raking = None
        self.following = 0 < len(system.sums.amounts) <= few and not (
            self.prior.heavy or self.given
        )
        if len(system.sums.amounts):
            weights = self.prior.weights(approximation.peak.point[None]).terms[:, 0]
            diagonal = (row == column) * value * weights[term]
            precision = np.bincount(row, diagonal, self.rows.shape[1]).astype(float)
            precision[position[:count]] = 1 / (weights[len(terms) :] @ system.shapes)
            self.raking = Raking(system, self.sites, self.own @ precision, approximation.variance)

    def weights(self, points: Array) -> tuple[Array, Array]:
        """As (four points, term, lane), and all of each point's density that is not in a factor."""
        (terms, log_constant, df, scale2), prior = self.prior.weights(points), self.prior
        drift = self.drift(np.clip(points, *prior.limits))
        terms = np.insert(terms, -1 - len(prior.independent), drift, axis=0)
        log_prior = prior.log_density(points) + log_constant
        if df is not None:
            terms = np.vstack([terms, df, 1 / scale2])
            log_prior += prior.log_t_constant(df)
        return terms.reshape(len(terms), -1, LANES).swapaxes(0, 1).copy(), log_prior
