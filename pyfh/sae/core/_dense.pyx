"""Linear algebra on a design matrix. For a small one, calling NumPy costs more than the sums."""

from libc.float cimport DBL_EPSILON
from libc.math cimport M_PI, copysign, fabs, hypot, sqrt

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


cdef double[:, ::1] product(const double[:, :] left, const double[:, :] right):
    cdef Py_ssize_t n = left.shape[0], i, j, k
    if n * right.shape[0] * right.shape[1] > SMALL:
        return np.ascontiguousarray(np.matmul(left, right))
    cdef double[:, ::1] out = np.empty((n, right.shape[1]))
    cdef double total
    for i in range(n):
        for j in range(right.shape[1]):
            total = 0
            for k in range(right.shape[0]):
                total += left[i, k] * right[k, j]
            out[i, j] = total
    return out


cdef double[:, ::1] decomposed(const double[:, :] matrix):
    """The right singular vectors as columns, above a row of the singular values, largest first."""
    cdef Py_ssize_t n = matrix.shape[0], p = matrix.shape[1], j, k, largest
    cdef double[:, ::1] out = np.zeros((p + 1, p))
    if n * p * p > SMALL:
        _, singular, rotation = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
        out.base[:p], out.base[p, : len(singular)] = rotation.T, singular
        return out
    cdef double[:, ::1] rows = orthogonalised(matrix)
    cdef double* sizes = &out[p, 0]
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
            out[k, j] = sign * rows[j, n + k]
    return out


cdef double[:, ::1] solution(const double[:, :] matrix, const double[:, :] y):
    """The shortest least-squares solution for each column of y, as NumPy's lstsq gives it."""
    cdef Py_ssize_t n = matrix.shape[0], p = matrix.shape[1], i, j, k
    if n * p * p > SMALL:
        return np.ascontiguousarray(np.linalg.lstsq(matrix, y)[0])
    cdef double[:, ::1] rows = orthogonalised(matrix), out = np.zeros((p, y.shape[1]))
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
    return out


def axes(matrix):
    """The singular values, largest first, and the right singular vectors as columns."""
    found = decomposed(matrix).base
    return found[len(found) - 1], found[: len(found) - 1]


def residuals(const double[:, :] matrix, const double[:, :] y):
    """What least squares leaves of each column of y."""
    cdef double[:, ::1] left = product(matrix, solution(matrix, y))
    cdef Py_ssize_t i, k
    for i in range(y.shape[0]):
        for k in range(y.shape[1]):
            left[i, k] = y[i, k] - left[i, k]
    return left.base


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
