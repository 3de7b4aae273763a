"""The mean, sd and exact quantiles of draws, without sorting them."""

from libc.math cimport INFINITY, NAN, isfinite, isnan, sqrt
from libc.stdint cimport uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memchr, memset

from pyfh.diagnostics._series cimport (
    BUCKETS,
    Extent,
    bucket,
    choose_level,
    copy_columns,
    measure,
    moments,
)

import numpy as np

cdef enum:
    # So few values are ranked by comparing each with all the others.
    FEW = 12
    # Only values of wildly unlike sizes outlast this many rounds of buckets, and are sorted.
    ROUNDS = 12
    # The quantities that are copied together fill a cache line.
    TOGETHER = 8


choose_level()


cdef struct Wanted:
    # Rising ranks, of which `below` belong to values that have been set aside as smaller.
    const Py_ssize_t* ranks
    Py_ssize_t count, below
    double* found


cdef int compare(const void* a, const void* b) noexcept nogil:
    cdef double x = (<const double*>a)[0], y = (<const double*>b)[0]
    return (x > y) - (x < y)


cdef void sort_few(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    """Without a branch that depends on the values."""
    cdef Py_ssize_t i, j, rank
    for i in range(n):
        rank = 0
        for j in range(n):
            rank += (x[j] < x[i]) | ((x[j] == x[i]) & (j < i))
        out[rank] = x[i]


cdef (double, double) bulk(const double* x, Py_ssize_t n) noexcept nogil:
    """A range that holds most of the values, and that no far tail stretches."""
    cdef double[FEW] sample, rising
    cdef Extent extent
    cdef Py_ssize_t k
    cdef double width
    if n > BUCKETS:
        for k in range(FEW):
            sample[k] = x[k * (n // FEW)]
        sort_few(sample, FEW, rising)
        width = rising[FEW - 3] - rising[2]
        if 0 < width < INFINITY:
            return rising[2] - width, rising[FEW - 3] + width
    measure(x, n, &extent)
    return extent.least, extent.most


cdef void select(
    double* x, Py_ssize_t n, Wanted wanted, double* spare, uint8_t* codes, int rounds
) noexcept nogil:
    """Find the values of some ranks among numbers, which it overwrites, as it does the scratch."""
    cdef double low, high, factor
    cdef Py_ssize_t k
    if n <= FEW:
        sort_few(x, n, spare)
        x = spare
    else:
        low, high = bulk(x, n)
        factor = BUCKETS / (high - low)
        if rounds and 0 < factor < INFINITY:
            bucket(x, n, low, factor, codes)
            search_buckets(x, n, wanted, spare, codes, rounds)
            return
        if low < high:
            qsort(x, n, sizeof(double), compare)
    for k in range(wanted.count):
        wanted.found[k] = x[wanted.ranks[k] - wanted.below]


cdef void search_buckets(
    double* x, Py_ssize_t n, Wanted wanted, double* spare, uint8_t* codes, int rounds
) noexcept nogil:
    """Count the values in each bucket, and go on with only the buckets that hold a wanted rank."""
    cdef Py_ssize_t[BUCKETS] sizes, kept
    cdef Wanted[BUCKETS] shares
    cdef Py_ssize_t i, code = 0, k = 0, buckets = 0, below = wanted.below
    cdef double* members = spare
    cdef const uint8_t* at
    memset(sizes, 0, sizeof(sizes))
    for i in range(n):
        sizes[codes[i]] += 1
    while k < wanted.count:
        while below + sizes[code] <= wanted.ranks[k]:
            below += sizes[code]
            code += 1
        shares[buckets] = Wanted(wanted.ranks + k, 0, below, wanted.found + k)
        while k < wanted.count and wanted.ranks[k] < below + sizes[code]:
            shares[buckets].count += 1
            k += 1
        at = codes
        for i in range(sizes[code]):
            at = <const uint8_t*>memchr(at, code, codes + n - at)
            members[i] = x[at - codes]
            at += 1
        kept[buckets] = sizes[code]
        members += sizes[code]
        buckets += 1
    for k in range(buckets):
        select(spare, kept[k], shares[k], x, codes, rounds - 1)
        spare += kept[k]


cdef bint any_nan(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if isnan(x[i]):
            return True
    return False


cdef (double, double) mean_and_sd(const double* x, Py_ssize_t n, Extent extent) noexcept nogil:
    cdef double[2] sums
    cdef double rough = extent.sum / n
    if not isfinite(rough):
        return rough, NAN
    # Held within the range, it is exact for a constant.
    rough = min(max(rough, extent.least), extent.most)
    moments(x, n, rough, sums)
    return rough + sums[0] / n, sqrt((sums[1] - sums[0] / n * sums[0]) / (n - 1))


def summaries(const double[:, :] draws, shares):
    """Rows of the mean, the sd and each of these quantiles, for (draw, quantity).

    Quantiles are interpolated as NumPy's are. A quantity with a NaN has only NaN.
    """
    cdef Py_ssize_t n = draws.shape[0], quantities = draws.shape[1], first, q, k, j
    result = np.full((2 + len(shares), quantities), NAN)
    if not n:
        return result
    if not all([0 <= share <= 1 for share in shares]):
        raise ValueError("Quantiles must lie between 0 and 1.")
    places = [share * (n - 1) for share in shares]
    needed = sorted({min(int(place) + step, n - 1) for place in places for step in (0, 1)})
    cdef Py_ssize_t[::1] ranks = np.array(needed, np.intp)
    cdef Py_ssize_t[::1] under = np.array([needed.index(int(place)) for place in places], np.intp)
    cdef double[::1] parts = np.array([place % 1 for place in places], float)
    cdef double[::1] found = np.empty(len(needed))
    cdef double[:, ::1] out = result, rows = np.empty((1 + min(TOGETHER, quantities), n))
    cdef uint8_t[::1] codes = np.empty(n, np.uint8)
    cdef Wanted wanted = Wanted(&ranks[0], ranks.shape[0], 0, &found[0])
    cdef Extent extent
    cdef double* x
    with nogil:
        for q in range(quantities):
            first = q - q % TOGETHER
            if q == first:
                copy_columns(draws, first, min(TOGETHER, quantities - first), &rows[1, 0], n)
            x = &rows[1 + q - first, 0]
            measure(x, n, &extent)
            if isnan(extent.sum) and any_nan(x, n):
                continue
            out[0, q], out[1, q] = mean_and_sd(x, n, extent)
            select(x, n, wanted, &rows[0, 0], &codes[0], ROUNDS)
            for k in range(parts.shape[0]):
                j = under[k]
                out[2 + k, q] = found[j]
                if parts[k] and found[j + 1] != found[j]:
                    out[2 + k, q] += parts[k] * (found[j + 1] - found[j])
    return result
