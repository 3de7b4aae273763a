"""A sparse quadratic form whose matrix is a weighted sum of fixed terms."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from pyfh.errors import TooLargeError
from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor, Pattern, postorder
from pyfh.sae.inputs.columns import Codes

#: Any of SciPy's sparse arrays.
Matrix = Any
#: This many matrices are factored side by side.
LANES = 4
# Four factors of this size take 2 GB. Those of the 85,000 US tracts are a fifth of it at most.
MOST_ENTRIES = 60_000_000


class Form:
    """(x, 1)'(Σ base + Σ weight·term)(x, 1), for x = (nodes, multipliers, coefficients).

    The ``multipliers`` hold linear constraints, and the last ``dense`` rows may be full: those of
    the coefficients and of the 1. Only the matrices' lower triangles are read. A factor's vectors
    have the nodes in another order, with node i at ``position[i]``. The factor also has an entry
    wherever one of the ``links`` has. The first nodes may be independent: further weights, times
    the rows of ``shapes``, add up to their variances. The ``late`` nodes are eliminated after the
    multipliers, as the coefficients are.
    """

    def __init__(
        self,
        base: Sequence[Matrix],
        terms: Sequence[Matrix],
        multipliers: int = 0,
        dense: int = 1,
        links: Sequence[Matrix] = (),
        shapes: Array | None = None,
        late: Sequence[int] = (),
    ) -> None:
        self.size = size = base[0].shape[0]
        border = size - dense - len(late)
        fixed = tuple(map(np.concatenate, zip(*map(_lower, base), strict=True)))
        lower: list[Any] = [fixed, *map(_lower, terms)]
        rows, columns = np.concatenate([x[:2] for x in (*lower, *map(_lower, links))], axis=1)
        last = np.zeros(size, bool)
        last[[*late, *range(size - dense, size)]] = True
        rank = np.argsort(np.argsort(last, kind="stable"))
        linked = (rows != columns) & ~(last[rows] | last[columns])
        rows, columns = rank[rows[linked]], rank[columns[linked]]
        nodes, place = border - multipliers, np.arange(size, dtype=np.intc)
        place[:nodes] = _ordering(rows[rows < nodes], columns[rows < nodes], nodes)
        self.position = place[rank]
        try:
            graph = _by_row(place[rows], place[columns], border)
            self.pattern = Pattern(graph[0], graph[1], nodes, size - border, MOST_ENTRIES)
        except OverflowError:
            raise TooLargeError(
                f"The model's Cholesky factor would have over {MOST_ENTRIES:,} entries. Check that "
                "the neighbours are those of a map, use fewer covariates, or fit regions apart."
            ) from None
        places = [self.locate(entries[0], entries[1]) for entries in lower]
        self.base = np.bincount(places[0], lower[0][2], self.pattern.start[-1]).astype(float)
        shapes = np.empty((0, 0)) if shapes is None else shapes
        self._terms: Any = (
            np.cumsum([len(where) for where in places[1:]], dtype=np.intc),
            np.concatenate([np.empty(0, np.intc), *places[1:]]),
            np.concatenate([[], *(entries[2] for entries in lower[1:])]),
            self.pattern.start[self.position[: shapes.shape[1]]],
            shapes,
        )
        #: Roughly the multiplications in one factorisation.
        self.work = float(np.square(np.diff(self.pattern.start) + 6.0).sum() / 2)

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> Codes:
        """Where these entries of the matrix are among a factor's ``entries``."""
        return self.pattern.locate(self.position[rows], self.position[columns])

    def factor(self, base: Array | None = None) -> Factor:
        """``base`` stands in for the form's own, and may have a column for each matrix."""
        return Factor(self.pattern, self.base if base is None else base, *self._terms)

    def with_term(self, places: Codes, values: Array) -> "Form":
        """With one more term, after the others, which has these entries."""
        other, (ends, old_places, old_values, *own) = copy(self), self._terms
        places, values = np.append(old_places, places), np.append(old_values, values)
        other._terms = np.append(ends, len(values)).astype(np.intc), places, values, *own
        return other

    def matrices(self, base: Array) -> Iterator[Matrix]:
        """The symmetric matrix that has these entries, and then each term's."""
        ends, places, values = self._terms[:3]
        order, counts = np.argsort(self.position), np.diff(self.pattern.start)
        rows, columns = order[np.asarray(self.pattern.row)], np.repeat(order, counts)
        terms = zip(np.split(places, ends[:-1]), np.split(values, ends[:-1]), strict=True)
        for where, entries in [(np.flatnonzero(base), base[base != 0]), *terms]:
            half = sparse.csr_array((entries, (rows[where], columns[where])), (self.size,) * 2)
            yield half + half.T - sparse.diags_array(half.diagonal())

    def pairs(self, rows: Matrix, lower: bool = False) -> Matrix:
        """For each row r, the entries of r'r: as a sparse row over a factor's entries.

        Those off the diagonal count twice, unless only the ``lower`` triangle is wanted.
        """
        counts = np.diff(rows.indptr)
        row = np.repeat(np.arange(len(counts)), counts)
        first = np.repeat(np.arange(rows.nnz), counts[row])
        ends, row = np.append(0, np.cumsum(counts**2)), row[first]
        second = rows.indptr[row] + (np.arange(len(first)) - ends[row]) % counts[row]
        values = rows.data[first] * rows.data[second] * np.where(lower & (first != second), 0.5, 1)
        places = self.locate(rows.indices[first], rows.indices[second])
        return sparse.csr_array((values, places, ends), (len(counts), len(self.base)))

    def placed(self, matrix: Matrix) -> Matrix:
        """A matrix that multiplies (x, 1), made to multiply a factor's vectors."""
        matrix = sparse.csr_array(matrix)
        columns = self.position[matrix.indices]
        return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], self.size))


def compute(factor: Factor, weights: Array) -> Array:
    """The three rows of `Factor.compute` for each column of ``weights``, which is by term."""
    return factor.compute(batches(weights)).swapaxes(0, 1).reshape(3, -1)[:, : weights.shape[1]]


def batches(weights: Array) -> Array:
    """From (term, matrix) to (batch, term, 4). The last matrix fills up the last batch."""
    count, fours = weights.shape[1], -(-weights.shape[1] // LANES)
    padded = weights[:, np.minimum(np.arange(fours * LANES), count - 1)]
    return np.ascontiguousarray(padded.reshape(len(weights), fours, LANES).swapaxes(0, 1))


def in_fours(count: int) -> Iterator[slice]:
    return (slice(first, min(first + LANES, count)) for first in range(0, count, LANES))


def embedded(matrix: Matrix, row: int, column: int, size: int, rows: int = 0) -> Matrix:
    """Zeros in ``size`` columns, and as many ``rows`` by default, with this at (row, column)."""
    matrix = sparse.coo_array(matrix)
    places = matrix.row + row, matrix.col + column
    return sparse.coo_array((matrix.data, places), (rows or size, size))


def _lower(matrix: Matrix) -> tuple[Codes, Codes, Array]:
    matrix = sparse.coo_array(matrix)
    kept = matrix.row >= matrix.col
    return matrix.row[kept], matrix.col[kept], matrix.data[kept].astype(float)


def _ordering(rows: Codes, columns: Codes, size: int) -> Any:
    """Each node's place in a minimum-degree order, which keeps the factor sparse."""
    if not len(rows):
        return np.arange(size)
    graph = sparse.csc_array((np.ones(len(rows)), (rows, columns)), (size, size))
    graph = graph + graph.T
    # A node that is linked to very many goes last unasked, because the search is slow on those.
    crowded = np.diff(graph.indptr) > 100 + 3 * np.sqrt(size)
    if crowded.any():
        graph = graph[~crowded][:, ~crowded]
    # SuperLU gives its order only with a factor. That of a dominant diagonal is all but free.
    dominant = sparse.csc_array(graph + 1e12 * sparse.eye_array(graph.shape[0]))
    options = {"SymmetricMode": True, "Equil": False}
    found = spilu(dominant, 0.5, 1, permc_spec="MMD_AT_PLUS_A", relax=1, options=options)
    position = np.empty(size, np.intp)
    position[~crowded], position[crowded] = found.perm_c, np.arange(graph.shape[0], size)
    return postorder(*_by_row(position[rows], position[columns], size))[position]


def _by_row(rows: Any, columns: Any, size: int) -> tuple[Any, Any]:
    """The lower triangle's pattern, in compressed rows."""
    ends = np.maximum(rows, columns), np.minimum(rows, columns)
    graph = sparse.csr_array((np.ones(len(rows), bool), ends), (size, size))
    return graph.indptr.astype(np.intc), graph.indices.astype(np.intc)
