"""The loops of `limits.py`. Where one takes `limits`, that is a `Limits`."""

from libc.math cimport fabs

from pyfh._kernels cimport LANES
from pyfh._random cimport Stream, below

import numpy as np


def enter(limits, double[::1] theta, const double[::1] spread):
    """Move θ into the region, each entry by about its share of the variance ``spread``²."""
    cdef const double[::1] lower = limits.lower, upper = limits.upper, weight = limits.weight
    cdef const Py_ssize_t[::1] total = limits.total
    cdef Py_ssize_t n = theta.shape[0], i, g
    cdef double[::1] room = np.empty(n)
    cdef double[:, ::1] sums = np.zeros((3, len(limits.amounts)))
    cdef double[::1] variance = sums[0], gap = sums[1], offered = sums[2]
    cdef const double[::1] amounts = limits.amounts
    cdef double share
    for i in range(n):
        theta[i] = min(max(theta[i], lower[i]), upper[i])
        if total[i] >= 0:
            variance[total[i]] += (weight[i] * spread[i]) ** 2
    # What the bounds keep from the first round is then made up by any entry with room.
    for first in (True, False):
        for g in range(amounts.shape[0]):
            gap[g], offered[g] = amounts[g], 0
        for i in range(n):
            if total[i] >= 0:
                gap[total[i]] -= weight[i] * theta[i]
        for i in range(n):
            g = total[i]
            if g >= 0:
                share = (weight[i] * spread[i]) ** 2 / variance[g] if first else 1
                room[i] = weight[i] * (upper[i] - theta[i] if gap[g] > 0 else theta[i] - lower[i])
                room[i] = min(max(room[i], 0.0), fabs(gap[g]) * share)
                offered[g] += room[i]
        for i in range(n):
            g = total[i]
            if g >= 0 and gap[g]:
                theta[i] += gap[g] * room[i] / max(offered[g], fabs(gap[g])) / weight[i]


def paired(const Py_ssize_t[:, ::1] orders, const Py_ssize_t[::1] counts, Stream stream):
    """Neighbours in each row of `orders`, which lists each total's `counts` of entries in turn.

    One of an odd number sits the round out. The first and the last are the slowest to mix, so it is
    seldom one of them, except that the first and the middle round pair each with either neighbour.
    """
    cdef Py_ssize_t rounds = orders.shape[0], size = 0, row, g, count, start, cut, place, k
    for g in range(counts.shape[0]):
        size += counts[g] // 2
    # The padding pairs an area with itself, which changes nothing.
    padding = orders[0, 0] if size else 0
    cdef int[:, :, ::1] pairs = np.full((rounds, 2, (size + LANES - 1) & -LANES), padding, np.intc)
    for row in range(rounds):
        start = k = 0
        for g in range(counts.shape[0]):
            count = counts[g]
            if row == 0 or row == rounds // 2:
                cut = 0 if row else count
            else:
                cut = below(&stream.rng, count) if count % 2 else count
            # The entry at the cut goes last.
            for place in range(count - count % 2):
                pairs[row, place % 2, k + place // 2] = orders[
                    row, start + (place + (place >= cut)) % count
                ]
            start, k = start + count, k + count // 2
    return pairs.base


def laid_out(limits, const Py_ssize_t[::1] areas):
    """A `Layout`'s rows of bounds and weights, `starts`, `runs` and `run_ends`, for these `areas`.

    They are all those in totals, in the order of their totals.
    """
    cdef const double[::1] lower = limits.lower, upper = limits.upper, weight = limits.weight
    cdef const Py_ssize_t[::1] total = limits.total
    cdef Py_ssize_t count = len(limits.amounts), n = areas.shape[0], run = -1, place = 0, k, i, g
    cdef Py_ssize_t[::1] starts = np.zeros(count + 1, np.intp), run_ends = np.zeros(count, np.intp)
    cdef Py_ssize_t[:, ::1] runs = np.zeros((n, 3), np.intp)
    cdef double[:, ::1] rows = np.empty((3, n + LANES * count))
    rows[0, :], rows[1, :], rows[2, :] = -np.inf, np.inf, 0
    for k in range(n):
        i, g = areas[k], total[areas[k]]
        place = max(place, starts[g])
        if place == starts[g] or i != areas[k - 1] + 1:
            run += 1
            runs[run, 0], runs[run, 1] = i, place
        runs[run, 2] += 1
        rows[0, place], rows[1, place], rows[2, place] = lower[i], upper[i], weight[i]
        place += 1
        starts[g + 1], run_ends[g] = (place + LANES - 1) & -LANES, run + 1
    return rows.base[:, :starts[count]], starts.base, runs.base[:run + 1], run_ends.base
