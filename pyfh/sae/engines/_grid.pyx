"""The grid's loops over rows of log integrands, each of which has a value for every node."""

from libc.math cimport INFINITY, exp, fabs, isnan

import numpy as np


cdef double highest(const double[:] row) noexcept nogil:
    """NaN if any value is."""
    cdef double top = -INFINITY
    cdef Py_ssize_t i
    for i in range(row.shape[0]):
        if row[i] > top or isnan(row[i]):
            top = row[i]
    return top


def relevant(const double[:, :] values, double negligible):
    """The first and the last node that matters, or beside which a peak that matters could hide."""
    cdef Py_ssize_t n = values.shape[1], first = n, last = -1, k, i
    cdef double top, reach, left, right
    for k in range(values.shape[0]):
        top = highest(values[k])
        for i in range(n):
            reach = values[k, i] - top
            if 0 < i < n - 1:
                left, right = values[k, i] - values[k, i - 1], values[k, i] - values[k, i + 1]
                if left >= 0 and right >= 0:
                    reach += max(left, right)
            if reach > -negligible:
                first, last = min(first, i), max(last, i)
    if last < 0:
        raise ValueError("No integrand has a finite peak.")
    return first, last


def sharpest(const double[:] row):
    """The largest second difference, weighted by the integrand as a share of its peak."""
    cdef double top = highest(row), most = 0, bend
    cdef Py_ssize_t i
    for i in range(1, row.shape[0] - 1):
        bend = fabs(row[i + 1] - 2 * row[i] + row[i - 1]) * exp(row[i] - top)
        if bend > most or isnan(bend):
            most = bend
    return most


def died_away(const double[:, :] values, double depth):
    """Whether both ends of every row lie this far below its peak."""
    cdef Py_ssize_t last = values.shape[1] - 1, k
    cdef double limit
    for k in range(values.shape[0]):
        limit = highest(values[k]) - depth
        if not (values[k, 0] < limit and values[k, last] < limit):
            return False
    return True


def interpolated(
    const double[::1] values, const double[:, ::1] weights, double floor, double least
):
    """Points between the middle two of each six nodes, from a row of `weights` for each of the six.

    It keeps those from the first to the last that is above `floor`, raised to at `least`, and
    says how many it left out before them.
    """
    cdef Py_ssize_t each = weights.shape[1], last = (values.shape[0] - 5) * each, first = 0, i, k
    cdef double[::1] fine = np.empty(last)
    cdef double a, b, c, d, e, f, point
    for i in range(values.shape[0] - 5):
        a, b, c = values[i], values[i + 1], values[i + 2]
        d, e, f = values[i + 3], values[i + 4], values[i + 5]
        for k in range(each):
            point = a * weights[0, k] + b * weights[1, k] + c * weights[2, k]
            point += d * weights[3, k] + e * weights[4, k] + f * weights[5, k]
            fine[i * each + k] = max(point, least)
    while first < last and not fine[first] > floor:
        first += 1
    while last > first and not fine[last - 1] > floor:
        last -= 1
    if first == last:
        raise ValueError("No point is above the floor.")
    return fine.base[first:last], first
