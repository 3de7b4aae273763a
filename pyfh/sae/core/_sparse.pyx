"""Sparse Cholesky factors of four matrices at once (see `sparse.h`).

A vector is an array of (size, 4), with a column for each matrix.
"""

from libc.math cimport log

from pyfh._kernels cimport choose_level
from pyfh._random cimport Stream, fill_normal

import numpy as np


cdef extern from "sparse.h" nogil:
    enum:
        PYFH_WIDEST

    void pyfh_assemble(
        Py_ssize_t entries, const double *base, int fixed, int terms, const int *ends,
        const int *place, const double *value, const double *weights, double *out,
    )
    void pyfh_add_own(
        int count, int kinds, const double *shapes, const double *weights, const int *place,
        double *own, double *out,
    )
    void pyfh_factor(const Layout *p, double *L)
    void pyfh_solve_back(const Layout *p, const double *L, double *x)
    void pyfh_solve_forward(const Layout *p, const double *L, double *x)
    void pyfh_constrain(const Layout *p, const double *L, int transposed, double *x)
    void pyfh_invert(const Layout *p, double *L, double *square, Py_ssize_t side)
    void pyfh_times(
        int rows, const int *start, const int *column, const double *value, const double *x,
        double *out,
    )


choose_level()


def aligned(Py_ssize_t rows):
    """Zeros of (rows, 4), which start on a cache line."""
    memory = np.zeros(4 * rows + 8)
    skipped = -memory.ctypes.data // 8 % 8
    return memory[skipped:skipped + 4 * rows].reshape(rows, 4)


def postorder(const int[::1] ends, const int[::1] left):
    """New places for a `Pattern`'s rows, with each subtree of the elimination tree together.

    L keeps its number of entries, but columns that update each other then share the cache.
    """
    cdef int size = ends.shape[0] - 1, i, j, e, above
    cdef int[::1] parent = np.full(size, size, np.intc), ancestor = parent.copy()
    cdef int[::1] count = np.ones(size + 1, np.intc), free = np.full(size + 1, size, np.intc)
    cdef int[::1] place = np.empty(size, np.intc)
    for i in range(size):
        for e in range(ends[i], ends[i + 1]):
            j = left[e]
            while j < i:
                above, ancestor[j] = ancestor[j], i
                if above == size:
                    parent[j] = i
                j = above
    for j in range(size):
        count[parent[j]] += count[j]
    for j in range(size - 1, -1, -1):
        place[j] = free[j] = free[parent[j]] - 1
        free[parent[j]] -= count[j]
    return place.base


cdef class Pattern:
    """Where L has entries. The matrix's row i has its columns `left[ends[i]:ends[i + 1]]`.

    Only those before the diagonal count. `dense` more rows, which are full, follow. The columns
    from `negative` up to those are constraints. OverflowError if L would pass `most` entries.
    """

    def __init__(
        self, const int[::1] ends, const int[::1] left, int negative, int dense, Py_ssize_t most
    ):
        cdef int border = ends.shape[0] - 1, size = border + dense, i, j, e
        cdef int[::1] parent = np.full(size, -1, np.intc), seen = parent.copy()
        cdef int[::1] place = np.minimum(np.arange(size, 0, -1), dense + 1).astype(np.intc)
        cdef Py_ssize_t entries = <Py_ssize_t> size * (dense + 1)
        cdef bint filling
        # Row i of L is the paths up the elimination tree from its entries: count, and then fill.
        for filling in (False, True):
            if filling:
                self.start = np.append(0, np.cumsum(place)).astype(np.intc)
                self.row, place = np.empty(self.start[size], np.intc), self.start[:size] + 1
                seen[:] = -1
            for i in range(border):
                seen[i] = i
                for e in range(ends[i], ends[i + 1]):
                    j = left[e]
                    while j < i and seen[j] != i:
                        if filling:
                            self.row[place[j]] = i
                        elif parent[j] < 0:
                            parent[j] = i
                        place[j] += 1
                        entries += not filling
                        seen[j], j = i, parent[j]
                if entries > most:
                    raise OverflowError
        cdef int[::1] start = self.start
        for j in range(size):
            self.row[start[j]] = j
            for e in range(place[j], start[j + 1]):
                self.row[e] = size - (start[j + 1] - e)
        self.layout.size, self.layout.negative, self.layout.border = size, negative, border
        self.layout.start, self.layout.row = &start[0], &self.row[0]
        self.find_supernodes()
        self.find_updates()

    cdef void find_supernodes(self):
        cdef Layout *p = &self.layout
        cdef int j, count = 0
        self.first, self.owner = np.empty((2, p.size + 1), np.intc)
        for j in range(p.size):
            if (
                j == 0 or j == p.negative or j == p.border or j == p.size - 1
                or j - self.first[count - 1] == PYFH_WIDEST or p.row[p.start[j - 1] + 1] != j
                or p.start[j] - p.start[j - 1] != p.start[j + 1] - p.start[j] + 1
            ):
                self.first[count] = j
                count += 1
            self.owner[j] = count - 1
        self.first[count] = p.size
        p.supernodes, p.first, p.owner = count, &self.first[0], &self.owner[0]

    cdef void find_updates(self):
        cdef Layout *p = &self.layout
        cdef int node, last, e, i, owner, there, end
        cdef Py_ssize_t count = 0
        cdef bint filling
        self.back_start = np.empty(p.supernodes, np.intp)
        for filling in (False, True):
            self.back, count = np.empty(count + 1, np.intc), 0
            for node in range(p.supernodes):
                last, owner, self.back_start[node] = p.first[node + 1] - 1, -1, count
                for e in range(p.start[last] + 1, p.start[last + 1]):
                    if p.owner[p.row[e]] == owner:
                        continue
                    owner = p.owner[p.row[e]]
                    there, end = p.start[p.row[e]], p.start[p.row[e] + 1]
                    for i in range(e, p.start[last + 1] if filling else e):
                        there = self.find(there, end, p.row[i])
                        self.back[count + i - e] = end - there
                        there += 1
                    count += p.start[last + 1] - e
        p.back, p.back_start = &self.back[0], &self.back_start[0]

    cdef inline int find(self, int low, int end, int row) noexcept:
        """The first entry from `low` whose row is at least this."""
        cdef int middle
        while self.row[low] < row:
            middle = (low + end) // 2
            if self.row[middle] <= row:
                low = middle if self.row[middle] == row else middle + 1
            else:
                end = middle
        return low

    def locate(self, const int[::1] rows, const int[::1] columns):
        """The entries at these places of the matrix, or at their mirror images."""
        cdef int[::1] out = np.empty(rows.shape[0], np.intc)
        cdef const int *start = self.layout.start
        cdef Py_ssize_t k
        cdef int column
        for k in range(rows.shape[0]):
            column = min(rows[k], columns[k])
            out[k] = self.find(start[column], start[column + 1], max(rows[k], columns[k]))
        return out.base


cdef void add_logs(
    const double *x, const int *places, int first, int end, double times, double *out
) noexcept nogil:
    """Add `times` the logs of some rows of x, by lane. One logarithm serves several rows."""
    cdef double product[4]
    cdef int block, j, k
    for block in range(first, end, 12):
        product = [1, 1, 1, 1]
        for j in range(block, min(block + 12, end)):
            for k in range(4):
                product[k] *= x[4 * <Py_ssize_t> (j if places == NULL else places[j]) + k]
        for k in range(4):
            out[k] += times * log(product[k])


cdef class Factor:
    """Of `base` plus a weighted sum of terms. Term k's `places` and `values` run up to `ends[k]`.

    The matrix is the quadratic form of (x, 1), so x is normal given its constraints. The nodes at
    `own_places` are independent: the last weights, times the rows of `shapes`, add up to their
    variances. A `base` with no lanes is the same in all four, and its zeros then take no memory.
    """

    def __init__(self, Pattern pattern, base, ends, places, values, own_places, shapes):
        filled = np.flatnonzero(base if base.ndim == 1 else []).astype(np.intc)
        self.pattern, self.base, self.fixed = pattern, base if base.ndim == 2 else None, len(filled)
        self.ends, self.places = ends + self.fixed, np.append(filled, places)
        self.values = np.append(base[filled], values)
        self.own_places, self.shapes = own_places, shapes
        self.L = self.entries = aligned(len(base))
        self.own = aligned(len(own_places))

    cdef void factorise(self, const double *weights) noexcept nogil:
        pyfh_assemble(
            self.L.shape[0], NULL if self.base is None else &self.base[0, 0], self.fixed,
            self.ends.shape[0], &self.ends[0], &self.places[0], &self.values[0], weights,
            &self.L[0, 0],
        )
        pyfh_add_own(
            self.own.shape[0], self.shapes.shape[0], &self.shapes[0, 0],
            weights + 4 * self.ends.shape[0], &self.own_places[0], &self.own[0, 0], &self.L[0, 0],
        )
        pyfh_factor(&self.pattern.layout, &self.L[0, 0])

    cdef void measure(self, double *out) noexcept nogil:
        """The three rows of `compute`."""
        cdef const Layout *p = &self.pattern.layout
        cdef int k
        for k in range(4):
            out[k] = out[4 + k] = 0
            out[8 + k] = self.L[p.start[p.size - 1], k]
        add_logs(&self.L[0, 0], p.start, 0, p.border, -2, out)
        add_logs(&self.own[0, 0], NULL, 0, self.own.shape[0], -1, out)
        add_logs(&self.L[0, 0], p.start, p.border, p.size - 1, -2, out + 4)

    def compute(self, const double[:, :, ::1] weights):
        """Factor for each (term, 4) of `weights` in turn, and keep the last.

        Returns the log determinant without the coefficients (plus the logs of the independent
        nodes' variances), what the coefficients add to it, and the form's least value, as
        (batch, 3, 4).
        """
        cdef double[:, :, ::1] out = np.empty((weights.shape[0], 3, 4))
        cdef Py_ssize_t batch
        with nogil:
            for batch in range(weights.shape[0]):
                self.factorise(&weights[batch, 0, 0])
                self.measure(&out[batch, 0, 0])
        return out.base

    @property
    def own_precision(self):
        return np.asarray(self.own)

    cdef void constrain(self, double *x, bint transposed) noexcept nogil:
        pyfh_constrain(&self.pattern.layout, &self.L[0, 0], transposed, x)

    cdef void solve_lower(self, double *x) noexcept nogil:
        pyfh_solve_forward(&self.pattern.layout, &self.L[0, 0], x)

    cdef void solve_upper(self, double *x) noexcept nogil:
        pyfh_solve_back(&self.pattern.layout, &self.L[0, 0], x)

    cdef void back(self, double *x, bint centred) noexcept nogil:
        cdef int k
        for k in range(4):
            x[4 * (self.pattern.layout.size - 1) + k] = centred
        self.constrain(x, False)
        self.solve_upper(x)

    cdef void forward(self, double *x) noexcept nogil:
        cdef int k
        self.solve_lower(x)
        self.constrain(x, True)
        for k in range(4):
            x[4 * (self.pattern.layout.size - 1) + k] = 0

    def colour(self, double[:, ::1] x, bint centred=True):
        """Turn standard normals into a draw of x, in place; unless `centred`, less its mean."""
        with nogil:
            self.back(&x[0, 0], centred)

    def pull_back(self, double[:, ::1] x):
        """The transpose of that map: from a gradient in x to one in the normals."""
        with nogil:
            self.forward(&x[0, 0])

    def invert(self):
        """Replace the `entries` by those of x's covariance."""
        cdef Py_ssize_t side = np.diff(self.pattern.start).max() + 1
        cdef double[:, ::1] square = aligned(side * side)
        with nogil:
            pyfh_invert(&self.pattern.layout, &self.L[0, 0], &square[0, 0], side)

    def draw(
        self, const double[:, :, ::1] weights, Stream stream, Rows rows,
        const Py_ssize_t[:, :, ::1] slots, double[:, ::1] cells, double[:, ::1] others,
    ):
        """Factor for each batch of `weights`, and draw x from the four factors in turns.

        `rows` times a draw goes to row `slots[batch, turn, k]` of `cells` and on into `others`,
        unless that is negative.
        """
        cdef const Layout *p = &self.pattern.layout
        cdef double[:, ::1] x = aligned(p.size), out = aligned(rows.count)
        cdef Py_ssize_t batch, turn, i, k, slot, n = cells.shape[1]
        with nogil:
            for batch in range(weights.shape[0]):
                self.factorise(&weights[batch, 0, 0])
                for turn in range(slots.shape[1]):
                    fill_normal(&stream.rng, &x[0, 0], 4 * p.size)
                    self.back(&x[0, 0], True)
                    rows.apply(&x[0, 0], &out[0, 0])
                    for k in range(4):
                        slot = slots[batch, turn, k]
                        for i in range(n if slot >= 0 else 0):
                            cells[slot, i] = out[i, k]
                        for i in range(others.shape[1] if slot >= 0 else 0):
                            others[slot, i] = out[n + i, k]


cdef class Rows:
    """A SciPy matrix of compressed rows, which multiplies four vectors at once."""

    def __init__(self, matrix):
        self.start, self.column = matrix.indptr.astype(np.intc), matrix.indices.astype(np.intc)
        self.value, self.count = matrix.data, matrix.shape[0]

    cdef void apply(self, const double *x, double *out) noexcept nogil:
        pyfh_times(self.count, &self.start[0], &self.column[0], &self.value[0], x, out)
