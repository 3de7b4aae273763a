"""The vector that a chain holds, and the factor that makes it from standard normals.

A factor with p coefficients costs p² for each cell. But the posterior of most combinations of many
coefficients hardly depends on the parameters. Those are whitened once and left out of the factor,
which then gives the rest *given* them. The chain's weight makes up the difference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor, aligned
from pyfh.sae.core.sparse import Form, Matrix, embedded
from pyfh.sae.engines.latent.system import System

# Leaving out fewer would not pay for the two more solves in each step.
_FEWEST = 16
# The variance that those left out may add to the log weight, about an sd from the parameters' peak.
_MOST_MISMATCH = 0.15


class Given(NamedTuple):
    """After the factor's own entries come a 1, the coefficients b that are left out, and ``X``b.

    The form has these ``columns`` for them, and these entries in its ``terms``. ``rows`` is the
    transpose of both at the peak, and ``signs`` are the factor's.
    """

    X: Array
    columns: Matrix
    terms: Any
    rows: Matrix
    signs: Array


class Layout(NamedTuple):
    """Times a chain's vector, ``rows`` gives each cell's η, and ``to_x`` the system's (x, 1).

    Node i is at ``position[i]``.
    """

    factor: Callable[[], Factor]
    rows: Matrix
    to_x: Matrix
    position: np.ndarray
    given: Given | None = None


def entries(terms: list[Matrix]) -> Any:
    """Their rows, columns, terms and values, as the kernels take them."""
    each = [sparse.coo_array(term) for term in terms]
    found = [np.array([x.row, x.col, np.full(x.nnz, k), x.data]) for k, x in enumerate(each)]
    *places, values = np.concatenate([np.empty((4, 0)), *found], axis=1)
    return *(x.astype(np.intc) for x in places), values


def _steadiest(system: System, points: Array) -> tuple[Array, Array, int]:
    """β's mean, a root of its covariance whose last columns vary least with the four ``points``,
    and how many of those can be left out.
    """
    ((_, factor),) = system.factors(points)
    factor.colour(x := aligned(system.size))
    factor.invert()
    means, covariances = x[system.beta], factor.entries[system.crossed[system.beta, :-1]].T
    values, vectors = np.linalg.eigh(covariances.mean(axis=0))
    sds = np.sqrt(np.maximum(values, 1e-14 * values[-1]))
    whiten = (vectors / sds).T
    changes = whiten @ covariances @ whiten.T - np.eye(len(sds))
    mismatch = (changes @ changes).mean(axis=0) / 2 + np.cov(whiten @ means, ddof=0)
    variances, axes = np.linalg.eigh(mismatch)
    count = int(np.count_nonzero(variances.cumsum() < _MOST_MISMATCH))
    return means.mean(axis=1), vectors * sds @ axes[:, ::-1], count


def layout_of(system: System, drifting: System, points: Array) -> Layout:
    """For the system with its sites ``drifting``, which is at home at the four ``points``."""
    if system.beta.stop - system.beta.start >= _FEWEST:
        mean, root, count = _steadiest(system, points)
        if count >= _FEWEST:
            kept = len(mean) - count
            change = np.vstack([np.insert(root, kept, mean, 1), np.arange(len(mean) + 1) == kept])
            return _leaving_out(drifting, change, count, system.prior.weights(points).terms.mean(1))
    form = drifting.form
    to_x = form.placed(sparse.eye_array(form.size))
    return Layout(drifting.factor, form.placed(system.cells), to_x, form.position)


def _changed(matrix: Matrix, change: Array) -> Matrix:
    """The same quadratic form, when its last variables are ``change`` times others."""
    first = -len(change)
    beside, corner = matrix[:first, first:] @ change, change.T @ (matrix[first:, first:] @ change)
    blocks = [[matrix[:first, :first], beside], [beside.T, corner]]
    return sparse.block_array([[sparse.csr_array(x) for x in row] for row in blocks], format="csr")


def _leaving_out(system: System, change: Array, count: int, weights: Array) -> Layout:
    """(β, 1) is ``change`` times (the coefficients that are kept, 1, ``count`` others)."""
    nodes, first, size = int(system.starts[-1]), system.beta.start, system.size
    one, sites = size - count - 1, system.sites
    whole, *terms = (_changed(x, change) for x in system.form.matrices(system.base[:, 0]))
    base, *own = (embedded(x[:one, :one], 0, 0, one + 1) for x in (whole, *terms))
    form = Form([base], own, first - nodes, one + 1 - first, shapes=system.shapes, late=system.late)
    position = np.append(form.position, np.arange(one + 1, size)).astype(np.intc)
    order, cells = np.argsort(position), system.cells.shape[0]

    X = system.cells[:, first:] @ change
    loads = sparse.hstack([system.cells[:, :first], sparse.csr_array(X[:, :-count])], "csr")
    X = np.pad(X[:, -count:], [(0, -cells % 4), (0, 0)])
    width = size + len(X)
    rows = embedded(loads[:, order[: one + 1]], 0, 0, width, cells)
    rows += sparse.eye_array(cells, width, k=size)

    # The sites join b to the rest only through Xb, and that way their part is sparse.
    curvature = sparse.diags_array(sites.curvature)
    through = loads.T @ (curvature + sites.coupling.matrix if sites.coupling else curvature)
    through += embedded(system.sums.rows * sites.gain, system.multipliers.start, 0, cells, one + 1)
    prior = _changed(next(system.form.matrices(system.form.base)), change)
    above = sparse.hstack(
        [whole[:one, one : one + 1], prior[:one, one + 1 :], through[:one]], "csr"
    )
    fixed = embedded(above[order[:one]], 0, one, width) + embedded(
        whole[one:, one:], one, one, width
    )
    weighted = [embedded(x[order][:, one:], 0, one, width) for x in terms]
    usual = sum((w * x for w, x in zip(weights, weighted[:-1], strict=False)), fixed)
    signs = np.where((order >= nodes) & (order < first), -1.0, 1.0)[:one]
    given = Given(X, fixed, entries(weighted), sparse.csr_array(usual[:one, one:].T), signs)
    to_x = sparse.block_diag([sparse.eye_array(first), change], "csr")[:, order]
    return Layout(form.factor, rows, to_x, position, given)
