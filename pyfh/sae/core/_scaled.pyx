"""The steps that standardise a model. For few areas, calling NumPy costs more than the sums.

X, y and the masks have an entry for every area, and `variance` one for each that is sampled.
"""

from libc.math cimport INFINITY, fabs, sqrt

from pyfh.sae.core._dense cimport decomposed, product, solution

import numpy as np

ctypedef unsigned char Flag


cdef double[:, ::1] rows_of(const double[:, :] X, const Flag[:] used):
    cdef Py_ssize_t count = 0, i, j
    for i in range(X.shape[0]):
        count += used[i] != 0
    cdef double[:, ::1] out = np.empty((count, X.shape[1]))
    count = 0
    for i in range(X.shape[0]):
        if used[i]:
            for j in range(X.shape[1]):
                out[count, j] = X[i, j]
            count += 1
    return out


cdef void divide_rows(double[:, :] matrix, const double[:] divisors) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] /= divisors[i]


cpdef double median(const double[:] values) except? -1:
    cdef Py_ssize_t n = values.shape[0]
    rising = np.empty(n)
    cdef double[::1] view = rising
    view[:] = values
    rising.sort()
    return (view[(n - 1) // 2] + view[n // 2]) / 2 if n else 0


cdef Py_ssize_t constant_column(const double[:, :] X) noexcept nogil:
    """The first that is not zero, or -1."""
    cdef Py_ssize_t i, j
    for j in range(X.shape[1]):
        for i in range(X.shape[0]):
            if X[i, j] != X[0, j] or X[i, j] == 0:
                break
        else:
            return j
    return -1


cdef double weighted_mean(
    const double[:] x, const double[:] scale, const Flag[:] used
) noexcept nogil:
    """With weights 1/scale². It is exact for a constant, however many values there are."""
    cdef double origin = 0, total = 0, mass = 0, weight
    cdef Py_ssize_t i
    for i in range(x.shape[0]):
        if used[i]:
            if not mass:
                origin = x[i]
            weight = 1 / (scale[i] * scale[i])
            total += weight * (x[i] - origin)
            mass += weight
    return origin + total / mass


def orthonormal_basis(const double[:, :] X, const double[:] scale, const Flag[:] sampled):
    """X/scale made orthonormal over the sampled areas, and the matrix that does so.

    They mean nothing if X is collinear, which the singular values and vectors that follow show.
    """
    cdef Py_ssize_t n = X.shape[0], p = X.shape[1], intercept = constant_column(X), i, j
    cdef double[:, ::1] centred = np.empty((n, p)), centring = np.zeros((p, p))
    cdef double[::1] norms = np.empty(p)
    cdef double mean, size, left, squares
    for j in range(p):
        centring[j, j], mean = 1, 0
        # Centring first keeps a covariate with a large mean from passing for the intercept.
        if 0 <= intercept != j:
            mean = weighted_mean(X[:, j], scale, sampled)
            centring[intercept, j] = -mean / X[0, intercept]
        size = left = squares = 0
        for i in range(n):
            centred[i, j] = (X[i, j] - mean) / scale[i]
            size = max(size, fabs(X[i, j]))
            if sampled[i]:
                left = max(left, fabs(X[i, j] - mean))
                squares += centred[i, j] * centred[i, j]
        norms[j] = INFINITY if left <= 1e-14 * size else sqrt(squares)
    cdef double[:, ::1] rows = rows_of(centred, sampled)
    divide_rows(rows.T, norms)
    cdef double[:, ::1] found = decomposed(rows), basis = np.empty((p, p))
    for i in range(p):
        for j in range(p):
            basis[i, j] = found[i, j] / found[p, j] / norms[i]
    vectors, singular = found.base[:p], found.base[p]
    return product(centred, basis).base, product(centring, basis).base, singular, vectors


def rough_fit(
    const double[:, :] X, const double[:] y, const double[:] variance, const Flag[:] sampled, given
):
    """Coefficients, unless they are `given`; X times those; and a typical size of the residuals.

    The weights of the fit are those that a δ² of the median variance would give.
    """
    cdef Py_ssize_t n = variance.shape[0], noisy = 0, i
    cdef double[::1] scratch = np.empty(n)
    for i in range(n):
        if variance[i] > 0:
            scratch[noisy] = variance[i]
            noisy += 1
    cdef double typical = median(scratch[:noisy]), largest = 0
    cdef double[:, ::1] rough, seen = rows_of(y[:, None], sampled), rows, targets
    if given is None:
        for i in range(n):
            scratch[i] = sqrt(1 + variance[i] / (typical or 1))
        rows, targets = rows_of(X, sampled), rows_of(y[:, None], sampled)
        divide_rows(rows, scratch)
        divide_rows(targets, scratch)
        rough = solution(rows, targets)
    else:
        rough = np.array(given)[:, None]
    cdef double[:, ::1] fitted = product(X, rough), expected = rows_of(fitted, sampled)
    for i in range(n):
        scratch[i] = (seen[i, 0] - expected[i, 0]) ** 2
        largest = max(largest, fabs(seen[i, 0] - expected[i, 0]))
    cdef double scale = sqrt(typical + median(scratch)) or largest or 1
    return rough.base.ravel(), fitted.base.ravel(), scale


def orthonormaliser(const double[:, :] X, const Flag[:] used):
    """A matrix that makes X orthonormal over these rows."""
    cdef double[:, ::1] found = decomposed(rows_of(X, used))
    cdef Py_ssize_t p = X.shape[1]
    divide_rows(found[:p].T, found[p])
    return found.base[:p]


def turned(
    const double[:, :] change, const double[:, :] X, const double[:] variance, const Flag[:] sampled
):
    """`change`, turned so that X times it has orthogonal columns under the weights 1/variance."""
    cdef double[:, ::1] rows = product(rows_of(X, sampled), change)
    cdef Py_ssize_t i, j
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            rows[i, j] /= sqrt(variance[i])
    return product(change, decomposed(rows)[: X.shape[1]]).base
