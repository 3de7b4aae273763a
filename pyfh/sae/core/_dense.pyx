"""Arithmetic on a design matrix. For a small one, calling NumPy costs more than the sums."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_PI, copysign, fabs, hypot, sqrt

import numpy as np

cdef enum:
    # LAPACK is the quicker once rows × columns² is above this.
    SMALL = 5000
    # Jacobi's method converges quadratically; only a column of rounding noise never settles.
    SWEEPS = 30


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef bint rotate(double* a, double* b, Py_ssize_t n, Py_ssize_t length) noexcept nogil:
    """Turn two rows until their first n entries are orthogonal; false if they already are."""
    cdef double aa = dot(a, a, n), bb = dot(b, b, n), ab = dot(a, b, n)
    if not fabs(ab) > 1e-14 * sqrt(aa) * sqrt(bb):
        return False
    cdef double slope = (bb - aa) / (2 * ab)
    cdef double tangent = copysign(1, slope) / (fabs(slope) + hypot(1, slope))
    cdef double cosine = 1 / sqrt(1 + tangent * tangent), sine = cosine * tangent
    cdef Py_ssize_t i
    for i in range(length):
        a[i], b[i] = cosine * a[i] - sine * b[i], sine * a[i] + cosine * b[i]
    return True


cdef double[:, ::1] orthogonalised(const double[:, :] matrix):
    """For A = UΣV', rows that each hold a column of UΣ and then of V: one-sided Jacobi."""
    cdef Py_ssize_t n = matrix.shape[0], p = matrix.shape[1], i, j, k
    cdef double[:, ::1] rows = np.zeros((p, n + p))
    cdef bint moved
    for j in range(p):
        for i in range(n):
            rows[j, i] = matrix[i, j]
        rows[j, n + j] = 1
    for _ in range(SWEEPS):
        moved = False
        for j in range(p):
            for k in range(j):
                moved |= rotate(&rows[k, 0], &rows[j, 0], n, n + p)
        if not moved:
            break
    return rows


cdef double lean(const double* x, Py_ssize_t n) noexcept nogil:
    """1 or -1, by a sum that no regular design makes zero."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += x[i] / (i + M_PI)
    return copysign(1, total)


def axes(matrix):
    """The singular values, largest first, and the right singular vectors as rows."""
    cdef Py_ssize_t n = matrix.shape[0], p = matrix.shape[1], j, k, largest
    if n * p * p > SMALL:
        return np.linalg.svd(np.linalg.qr(matrix, mode="r"))[1:]
    singular, rotation = np.empty(p), np.empty((p, p))
    cdef double[:, ::1] rows = orthogonalised(matrix), vectors = rotation
    cdef double[::1] sizes = singular
    cdef double sign
    for j in range(p):
        sizes[j] = sqrt(dot(&rows[j, 0], &rows[j, 0], n))
    # Rounding must decide neither order nor sign, or a change of units would change the draws.
    for j in range(p):
        largest = j
        for k in range(j + 1, p):
            if sizes[k] > sizes[largest] * (1 + 1e-9):
                largest = k
        sizes[j], sizes[largest] = sizes[largest], sizes[j]
        for k in range(n + p):
            rows[j, k], rows[largest, k] = rows[largest, k], rows[j, k]
        sign = lean(&rows[j, 0], n)
        for k in range(p):
            vectors[j, k] = sign * rows[j, n + k]
    return singular, rotation


def solve(matrix, targets):
    """The shortest least-squares solution for each column of `targets`, as NumPy's lstsq."""
    cdef Py_ssize_t n = matrix.shape[0], p = matrix.shape[1], i, j, k
    if n * p * p > SMALL:
        return np.linalg.lstsq(matrix, targets)[0]
    solution = np.zeros((p, targets.shape[1]))
    cdef const double[:, :] y = targets
    cdef double[:, ::1] rows = orthogonalised(matrix), out = solution
    cdef double squares, share, negligible = 0
    for j in range(p):
        negligible = max(negligible, dot(&rows[j, 0], &rows[j, 0], n))
    negligible *= (DBL_EPSILON * max(n, p)) ** 2
    for j in range(p):
        squares = dot(&rows[j, 0], &rows[j, 0], n)
        if squares <= negligible:
            continue
        for k in range(y.shape[1]):
            share = 0
            for i in range(n):
                share += rows[j, i] * y[i, k]
            for i in range(p):
                out[i, k] += share / squares * rows[j, n + i]
    return solution


def centred(const double[:, :] X, const double[:] scale, sampled):
    """X/scale, centred if it has an intercept; the matrix that centres X; and the columns' norms.

    Means and norms are over the `sampled` rows. A column that is zero there but for rounding has
    an infinite norm. Centring keeps a covariate with a large mean from passing for the intercept.
    """
    cdef Py_ssize_t n = X.shape[0], p = X.shape[1], intercept = constant_column(X), i, j
    result = np.empty((p, n)).T, np.zeros((p, p)), np.empty(p)
    cdef const unsigned char[:] used = sampled
    cdef double[:, :] out = result[0], centring = result[1]
    cdef double[::1] norms = result[2]
    cdef double mean, size, left, squares
    for j in range(p):
        centring[j, j], mean = 1, 0
        if 0 <= intercept != j:
            mean = weighted_mean(X[:, j], scale, used)
            centring[intercept, j] = -mean / X[0, intercept]
        size = left = squares = 0
        for i in range(n):
            out[i, j] = (X[i, j] - mean) / scale[i]
            size = max(size, fabs(X[i, j]))
            if used[i]:
                left = max(left, fabs(X[i, j] - mean))
                squares += out[i, j] * out[i, j]
        norms[j] = INFINITY if left <= 1e-14 * size else sqrt(squares)
    return result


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
    const double[:] x, const double[:] scale, const unsigned char[:] used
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


def centred_ranks(table):
    """Twice the distance of each rank in a column from the middle rank. Ties share theirs."""
    ranks = np.empty(table.shape)
    cdef const float[:, :] values = table
    cdef const Py_ssize_t[:, :] order = table.argsort(axis=0)
    cdef double[:, ::1] out = ranks
    cdef Py_ssize_t n = values.shape[0], first, stop, i, j
    for j in range(values.shape[1]):
        first = 0
        for stop in range(1, n + 1):
            if stop == n or values[order[stop, j], j] != values[order[first, j], j]:
                for i in range(first, stop):
                    out[order[i, j], j] = first + stop - n
                first = stop
    return ranks
