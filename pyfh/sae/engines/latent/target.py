"""What the compiled chains need to weigh a draw from the approximation (see ``_weight.pyx``)."""

from typing import Any

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core.sparse import LANES, Matrix
from pyfh.sae.engines.latent.drift import Drift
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
        self.rows, self.amounts, self.factor = sums.rows[order], sums.amounts[order], form.factor
        self.pairs = form.pairs(sums.rows.T.tocsr(), lower=True).T.tocsr()
        self.direction = sites.gain / (precision + sites.curvature)
        #: Each sum's sd, and what rounding may leave of it.
        self.sd = np.sqrt(self.rows.power(2) @ (sites.gain**2 * variance))
        self.rounding = 1e-13 * (abs(self.rows) @ np.abs(sites.level) + np.abs(self.amounts))


class Target:
    """Its matrices multiply vectors in the factor's order. ``picked`` entries of x are recorded."""

    def __init__(
        self, spec: Spec, approximation: Approximation, drift: Drift, picked: np.ndarray
    ) -> None:
        system, self.cells = approximation.system, approximation.cells
        self.prior, self.sites, self.drift = system.prior, system.sites, drift
        self.factor = system.drifting(drift.gradient, drift.level).factor
        self.rows = system.form.placed(system.cells)
        self.picked = system.form.position[picked].astype(np.intp)
        self.widening = None
        if self.prior.heavy:
            self.widening = np.maximum(system.shapes[0], 1)
        #: The truncated areas that have an independent effect, with their softness and lift.
        cut = self.cells.cut[: self.cells.areas] & bool(self.prior.independent)
        self.sharpened = np.flatnonzero(cut)
        self.bends = self.cells.softness[self.sharpened], self.cells.lift[self.sharpened]
        errors = Coupling.of(spec, np.sqrt(self.cells.precision), self.cells.direct)
        self.errors = errors and errors.matrix

        # The own effect takes up whatever raking or truncation does to a cell.
        position, count = system.form.position, system.shapes.shape[1]
        cells, rooms = len(self.cells.direct), len(system.sums.variances)
        nodes, entries = np.arange(count - cells, count), [np.empty((4, 0))]
        first_terms = np.cumsum([0, *(len(field.terms) for field in self.prior.fields)])
        for field, start, first in zip(self.prior.fields, system.starts, first_terms, strict=False):
            if field.role == "own":
                nodes[: cells - rooms] = start + field.nodes
                entries += [
                    _entries(term, position[start:], first + k)
                    for k, term in enumerate(field.terms)
                ]
        row, column, term, value = np.concatenate(entries, axis=1)
        places = (x.astype(np.intc) for x in (position[:count], row, column, term))
        self.own_prior: Any = (*places, value)
        self.own = sparse.eye_array(system.size, format="csr")[position[nodes]]

        self.raking = None
        if len(system.sums.amounts):
            weights = self.prior.weights(approximation.peak.point[None]).terms[:, 0]
            diagonal = (row == column) * value * weights[term.astype(int)]
            precision = np.bincount(row.astype(int), diagonal, system.size).astype(float)
            precision[position[:count]] = 1 / (weights[first_terms[-1] :] @ system.shapes)
            self.raking = Raking(system, self.sites, self.own @ precision, approximation.variance)

    def weights(self, points: Array) -> tuple[Array, Array]:
        """As (four points, term, lane), and all of each point's density that is not in a factor."""
        (terms, log_constant, df), prior = self.prior.weights(points), self.prior
        drift = self.drift(np.clip(points, *prior.limits))
        terms = np.insert(terms, -1 - len(prior.independent), drift, axis=0)
        log_prior = prior.log_density(points) + log_constant
        if df is not None:
            terms, log_prior = np.vstack([terms, df]), log_prior + prior.log_t_constant(df)
        return terms.reshape(len(terms), -1, LANES).swapaxes(0, 1).copy(), log_prior


def _entries(term: Matrix, position: np.ndarray, number: int) -> Array:
    term = sparse.coo_array(term)
    return np.array([position[term.row], position[term.col], np.full(term.nnz, number), term.data])
