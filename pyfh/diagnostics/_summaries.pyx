"""The mean, sd and exact quantiles of draws, without sorting or copying them.

Each value gets the number of a bucket, which rises with it. The buckets' sizes tell which of them
hold the wanted ranks, and only their members are looked at again.
"""

from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport qsort
from libc.string cimport memchr

from pyfh.diagnostics._series cimport (
    BUCKETS, Extent, Ruler, choose_level, count_below, distribute, measure, tally
)

import numpy as np

cdef enum:
    # So few values are ranked by comparing each with all the others.
    FEW = 64
    SAMPLE = 12
    # Only values of wildly unlike sizes outlast this many rounds of buckets, and are sorted.
    ROUNDS = 12
    # The quantities that are distributed in one pass.
    TOGETHER = 32
    MOST_SHARES = 16


choose_level()


cdef struct Series:
    const double* values
    Py_ssize_t n, stride


cdef struct Wanted:
    # Rising ranks, of which `below` belong to values that have been set aside as smaller.
    const Py_ssize_t* ranks
    Py_ssize_t count, below
    double* found


cdef int compare(const void* a, const void* b) noexcept nogil:
    cdef double x = (<const double*>a)[0], y = (<const double*>b)[0]
    return (x > y) - (x < y)


cdef void select_few(const double* x, Py_ssize_t n, Wanted wanted) noexcept nogil:
    cdef int64_t[FEW] below
    cdef double[FEW] rising
    cdef Py_ssize_t i, rank
    count_below(x, n, below)
    for i in range(n):
        rising[i] = NAN
    for i in range(n):
        rising[below[i]] = x[i]
    for i in range(wanted.count):
        rank = wanted.ranks[i] - wanted.below
        # Ties all went to the first of their places.
        while rank and isnan(rising[rank]):
            rank -= 1
        wanted.found[i] = rising[rank]


cdef Ruler ruler_for(double middle, double reach) noexcept nogil:
    # NaN puts everything in one bucket, which is never out of order.
    cdef double factor = BUCKETS / 2.0 / reach if 0 < reach < INFINITY else NAN
    return Ruler(middle if isfinite(middle) else 0, factor, 0, 0)


cdef Ruler ruler_for_bulk(Series x) noexcept nogil:
    """From a sample, so that no far tail stretches it. Ties can leave it useless."""
    cdef double[SAMPLE] sample
    cdef Py_ssize_t[3] ranks = [2, SAMPLE // 2, SAMPLE - 3]
    cdef double[3] found
    cdef Py_ssize_t k
    for k in range(SAMPLE):
        sample[k] = x.values[k * x.n // SAMPLE * x.stride]
    select_few(sample, SAMPLE, Wanted(&ranks[0], 3, 0, &found[0]))
    return ruler_for(found[1], 2 * (found[2] - found[0]))


cdef inline bint separates(const Ruler* ruler) noexcept nogil:
    return 0 < ruler.factor < INFINITY


cdef void select(
    double* x, Py_ssize_t n, Wanted wanted, double* spare, uint8_t* codes, int rounds
) noexcept nogil:
    """Find the values of some ranks among numbers, which it overwrites, as it does the scratch."""
    cdef Series series = Series(x, n, 1)
    cdef Extent extent
    cdef Ruler ruler
    cdef Py_ssize_t k
    if n <= FEW:
        select_few(x, n, wanted)
        return
    measure(x, n, &extent)
    ruler = ruler_for_bulk(series)
    if not separates(&ruler):
        ruler = ruler_for(extent.least / 2 + extent.most / 2, (extent.most - extent.least) / 2)
    if rounds and separates(&ruler):
        distribute(x, 1, n, 0, 1, &ruler, codes)
        search_buckets(series, wanted, spare, x, codes, rounds - 1)
        return
    if extent.least < extent.most:
        qsort(x, n, sizeof(double), compare)
    for k in range(wanted.count):
        wanted.found[k] = x[wanted.ranks[k] - wanted.below]


cdef void search_buckets(
    Series x, Wanted wanted, double* members, double* spare, uint8_t* codes, int rounds
) noexcept nogil:
    """Go on with the buckets that hold a wanted rank. The `spare` scratch may be x's own values."""
    cdef Py_ssize_t[BUCKETS] sizes
    cdef Py_ssize_t[2 * MOST_SHARES + 1] starts
    cdef Wanted[2 * MOST_SHARES] parts
    cdef Py_ssize_t i, code = 0, k = 0, kept = 0, below = wanted.below
    cdef const uint8_t* at
    tally(codes, x.n, sizes)
    starts[0] = 0
    while k < wanted.count:
        while below + sizes[code] <= wanted.ranks[k]:
            below += sizes[code]
            code += 1
        parts[kept] = Wanted(wanted.ranks + k, 0, below, wanted.found + k)
        while k < wanted.count and wanted.ranks[k] < below + sizes[code]:
            parts[kept].count += 1
            k += 1
        at, starts[kept + 1] = codes, starts[kept] + sizes[code]
        for i in range(starts[kept], starts[kept + 1]):
            at = <const uint8_t*>memchr(at, code, codes + x.n - at)
            members[i] = x.values[(at - codes) * x.stride]
            at += 1
        kept += 1
    for k in range(kept):
        select(members + starts[k], starts[k + 1] - starts[k], parts[k], spare, codes, rounds)


cdef bint any_nan(Series x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(x.n):
        if isnan(x.values[i * x.stride]):
            return True
    return False


cdef inline Series column(const double[:, :] draws, Py_ssize_t q) noexcept nogil:
    return Series(&draws[0, q], draws.shape[0], draws.strides[0] // <Py_ssize_t>sizeof(double))


cdef void distribute_columns(
    const double[:, :] draws, Py_ssize_t first, Ruler* rulers, uint8_t[:, ::1] codes
) noexcept nogil:
    """In one pass, for as many quantities from `first` on as there are rows of codes."""
    cdef Py_ssize_t count = min(codes.shape[0], draws.shape[1] - first), q
    cdef Py_ssize_t step = draws.strides[1] // <Py_ssize_t>sizeof(double)
    cdef Series x = column(draws, first)
    for q in range(count):
        rulers[q] = ruler_for_bulk(column(draws, first + q))
    distribute(x.values, x.stride, x.n, step, count, rulers, &codes[0, 0])


def summaries(const double[:, :] draws, shares):
    """Rows of the mean, the sd and each of these quantiles, for (draw, quantity).

    Quantiles are interpolated as NumPy's are. A quantity with a NaN has only NaN.
    """
    cdef Py_ssize_t n = draws.shape[0], quantities = draws.shape[1], count = len(shares), q, k, j
    if count > MOST_SHARES or not all([0 <= share <= 1 for share in shares]):
        raise ValueError(f"Give at most {MOST_SHARES} quantiles, each from 0 to 1.")
    if not n or not quantities:
        return np.full((2 + count, quantities), NAN)
    if (draws.strides[0] | draws.strides[1]) % sizeof(double):
        draws = np.array(draws)
    cdef Py_ssize_t[2 * MOST_SHARES] ranks, under
    cdef double[2 * MOST_SHARES] found, parts
    places = [float(share) * (n - 1) for share in shares]
    needed = sorted({min(int(place) + step, n - 1) for place in places for step in (0, 1)})
    for k, rank in enumerate(needed):
        ranks[k] = rank
    for k, place in enumerate(places):
        under[k], parts[k] = needed.index(int(place)), place % 1
    cdef Wanted wanted = Wanted(&ranks[0], len(needed), 0, &found[0])
    result = np.empty((2 + count, quantities))
    cdef double[:, ::1] out = result, spare = np.empty((2, n))
    cdef uint8_t[:, ::1] codes = np.empty((min(TOGETHER, quantities), n), np.uint8)
    cdef Ruler[TOGETHER] rulers
    cdef Ruler* ruler
    cdef double shift, squares
    with nogil:
        for q in range(quantities):
            j = q % TOGETHER
            if j == 0:
                distribute_columns(draws, q, rulers, codes)
            ruler = &rulers[j]
            shift = ruler.sum / n
            if isnan(shift) and any_nan(column(draws, q)):
                out[:, q] = NAN
                continue
            squares = ruler.squares - n * shift * shift
            out[0, q], out[1, q] = ruler.middle + shift, sqrt(fabs(squares) / (n - 1))
            search_buckets(
                column(draws, q), wanted, &spare[0, 0], &spare[1, 0], &codes[j, 0], ROUNDS
            )
            for k in range(count):
                j = under[k]
                out[2 + k, q] = found[j]
                if parts[k] and found[j + 1] != found[j]:
                    out[2 + k, q] += parts[k] * (found[j + 1] - found[j])
    return result
