"""The loops of the diagnostics. Each takes a block whose first axis is the quantity."""

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport (
    INFINITY, M_PI, M_SQRT1_2, NAN, ceil, erfc, exp, fabs, floor, isfinite, isnan, log, log10, sqrt
)
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.string cimport memcpy, memset

from pyfh.diagnostics._series cimport (
    DIGIT, LAGS, Extent, choose_level, digits, lagged, measure, moments, rescale
)

import numpy as np

cdef enum:
    # Beyond this lag a Fourier transform of all lags is cheaper than going on one by one.
    DIRECT_LAGS = 128
    # Above 10 log10(n) for any n.
    MOST_ORDERS = 200
    # Insertion sort may move each value this far on average before a full sort takes over.
    MOVES_PER_VALUE = 8
    # Among more draws than this, too many would share their two leading digits.
    SHORT = 1 << 17
    BASE = 1 << DIGIT


choose_level()


cdef inline double centre(const double* x, double* out, Py_ssize_t n) noexcept nogil:
    """Write x less its mean, exactly zero if x is constant, and return the mean."""
    cdef double[2] sums
    moments(x, n, x[0], sums)
    cdef double mean = x[0] + sums[0] / n
    rescale(x, n, mean, 1, out)
    return mean


cdef inline double sum_of_squares(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double[2] sums
    moments(x, n, 0, sums)
    return sums[1]


cdef double reach(const double* x, Py_ssize_t n) noexcept nogil:
    """The largest distance from the first value; NaN unless all are finite."""
    cdef Extent extent
    cdef Py_ssize_t i
    measure(x, n, &extent)
    # A sum of finite values can overflow too.
    for i in range(0 if isfinite(extent.sum) else n):
        if not isfinite(x[i]):
            return NAN
    return max(extent.most - x[0], x[0] - extent.least)


def gather(const double[:, :, :] draws):
    """Copy (chain, draw, quantity) to (quantity, chain, draw)."""
    cdef Py_ssize_t chains = draws.shape[0], n = draws.shape[1], count = draws.shape[2]
    cdef Py_ssize_t q, c, i, tile
    cdef double[:, :, ::1] out = np.empty((count, chains, n))
    with nogil:
        for c in range(chains):
            for tile in range(0, n, 32):
                for q in range(count):
                    for i in range(tile, min(tile + 32, n)):
                        out[q, c, i] = draws[c, i, q]
    return out.base


def unusable(const double[:, :, ::1] block):
    """The quantities with a draw that is not finite, or with a chain that never moves."""
    cdef Py_ssize_t q, c
    found = []
    for q in range(block.shape[0]):
        for c in range(block.shape[1]):
            if not reach(&block[q, c, 0], block.shape[2]) > 0:
                found.append(q)
                break
    return found


cdef double shrink(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    """Bring values within [-1, 1], where squares are safe, and return the divisor."""
    cdef double scale = reach(x, n) + DBL_MIN
    rescale(x, n, x[0], 1 / scale, out)
    return scale


def standardised(const double[:, :, ::1] block):
    """Each quantity after `shrink`, and the divisors."""
    cdef Py_ssize_t n = block.shape[1] * block.shape[2], q
    cdef double[:, :, ::1] out = np.empty_like(block)
    scales = [shrink(&block[q, 0, 0], n, &out[q, 0, 0]) for q in range(block.shape[0])]
    return out.base, np.array(scales)


cdef inline int64_t index_mask(Py_ssize_t n) noexcept nogil:
    cdef int64_t mask = 1
    while mask < n - 1:
        mask = 2 * mask + 1
    return mask


cdef void make_keys(const double* row, int64_t* keys, Py_ssize_t n) noexcept nogil:
    """Integers that sort nearly as the values do, and hold each one's position in the low bits."""
    cdef int64_t bits, mask = index_mask(n)
    cdef double first = row[0], offset
    cdef Py_ssize_t i
    for i in range(n):
        # Without the digits that all draws share, the high bits tell more of them apart.
        offset = row[i] - first
        memcpy(&bits, &offset, 8)
        keys[i] = ((bits ^ ((bits >> 63) & INT64_MAX)) & ~mask) | i


cdef void sort_by_digits(uint32_t* keys, uint32_t* spare, Py_ssize_t n) noexcept nogil:
    """Replace keys of two digits by their positions, in rising order: a radix sort."""
    cdef uint32_t[BASE] low, high
    cdef uint32_t key, low_start = 0, high_start = 0
    cdef Py_ssize_t i
    memset(low, 0, sizeof(low))
    memset(high, 0, sizeof(high))
    for i in range(n):
        key = keys[i]
        low[key % BASE] += 1
        high[key // BASE] += 1
    for i in range(BASE):
        low[i], low_start = low_start, low_start + low[i]
        high[i], high_start = high_start, high_start + high[i]
    for i in range(n):
        key = keys[i]
        low_start = low[key % BASE]
        # The position takes the place of the digit that is done with.
        spare[low_start], low[key % BASE] = key // BASE + i * BASE, low_start + 1
    for i in range(n):
        key = spare[i]
        high_start = high[key % BASE]
        keys[high_start], high[key % BASE] = key // BASE, high_start + 1


cdef void share_ranks(
    const uint32_t* order, const uint32_t* ties, Py_ssize_t count, const double* table, double* out
) noexcept nogil:
    """Score ties by their average rank. `ties` are the ranks that equal the one before, rising."""
    cdef Py_ssize_t k = 0, first, last, i
    while k < count:
        first = last = ties[k] - 1
        while k < count and ties[k] == last + 1:
            k, last = k + 1, last + 1
        for i in range(first, last + 1):
            out[order[i]] = table[first + last]


@cython.final
@cython.internal
cdef class Ranking:
    """One quantity's `values` at a time, rising, and the `order` of their positions."""

    cdef Py_ssize_t n
    cdef double[::1] values
    cdef uint32_t[:, ::1] rows
    cdef uint32_t* order
    cdef uint32_t* spare
    cdef uint32_t* ties

    def __init__(self, Py_ssize_t n):
        if n >> 32:
            raise OverflowError("Too many draws to rank.")
        self.n, self.values, self.rows = n, np.empty(n), np.empty((3, n), np.uint32)
        self.order, self.spare, self.ties = &self.rows[0, 0], &self.rows[1, 0], &self.rows[2, 0]

    cdef int sort(self, const double* row) except -1:
        """Roughly, in ever slower and finer ways until little is left for insertion sort."""
        cdef Py_ssize_t n = self.n
        cdef double factor = 1 / reach(row, n)
        if n <= SHORT and 0 < factor < INFINITY:
            digits(row, n, row[0], factor, self.order)
            sort_by_digits(self.order, self.spare, n)
            if self.finish(row):
                return 0
        # NumPy's vectorised sort of integers is several times faster than its argsort.
        keys, order = np.empty(n, np.int64), self.rows.base[0]
        cdef int64_t[::1] view = keys
        make_keys(row, &view[0], n)
        keys.sort()
        np.bitwise_and(keys, index_mask(n), out=order, casting="unsafe")
        if not self.finish(row):
            order[:] = np.argsort(<const double[:n]>row)
            self.finish(row)
        return 0

    cdef bint finish(self, const double* row) noexcept nogil:
        """Make the order exact and write the values in it, unless that is slow."""
        cdef Py_ssize_t n = self.n, i, j, moves = 0
        cdef uint32_t* order = self.order
        cdef double* values = &self.values[0]
        cdef double value, largest = -INFINITY
        cdef uint32_t position
        for i in range(n):
            position = order[i]
            value = row[position]
            if value >= largest:
                values[i] = largest = value
                continue
            j = i
            while j > 0 and values[j - 1] > value:
                values[j], order[j] = values[j - 1], order[j - 1]
                j -= 1
            values[j], order[j] = value, position
            moves += i - j
            if moves > MOVES_PER_VALUE * n:
                return False
        return True

    cdef void score(self, const double* table, double* out) noexcept nogil:
        """Give each draw, at its own position, the table's entry for its average rank."""
        cdef Py_ssize_t i, tied = 0
        cdef const uint32_t* order = self.order
        cdef const double* values = &self.values[0]
        cdef double before = -INFINITY
        for i in range(self.n):
            if values[i] <= before:
                self.ties[tied] = i
                tied += 1
            before = values[i]
            out[order[i]] = table[2 * i]
        share_ranks(order, self.ties, tied, table, out)

    cdef void score_distances(self, double median, const double* table, double* out) noexcept nogil:
        """The same for distances from the median, by merging from both ends. It spoils `values`."""
        cdef Py_ssize_t n = self.n, i, taken, low = 0, high = n - 1, untied = n
        cdef const uint32_t* order = self.order
        cdef uint32_t* merged = self.spare
        cdef double* distances = &self.values[0]
        cdef int64_t left, right, size, before = -1
        cdef Py_ssize_t from_low
        for i in range(n):
            distances[i] = fabs(distances[i] - median)
        for i in range(n - 1, -1, -1):
            # Distances compare as their bits do, and each step waits less for integers.
            memcpy(&left, distances + low, 8)
            memcpy(&right, distances + high, 8)
            # Arithmetic instead of a branch, which would be mispredicted half the time.
            from_low, size = left > right, max(left, right)
            taken = high + ((low - high) & -from_low)
            low += from_low
            high += from_low - 1
            merged[i] = order[taken]
            out[merged[i]] = table[2 * i]
            if size == before:
                untied -= 1
                self.ties[untied] = i + 1
            before = size
        share_ranks(merged, self.ties + untied, n - untied, table, out)


def score_table(Py_ssize_t count):
    """Φ⁻¹((r − 3/8)/(count + 1/4)) for the ranks r = 1, 1.5, ... count; ties give the halves."""
    cdef double[::1] table = np.zeros(2 * count - 1)
    cdef double z = 0, p, step
    cdef Py_ssize_t i
    # Newton's method from each entry to the next costs far less than importing scipy.special.
    for i in range(count - 2, -1, -1):
        p, step = (i / 2.0 + 0.625) / (count + 0.25), 1
        while fabs(step) > 1e-7:
            step = (erfc(-z * M_SQRT1_2) / 2 - p) * sqrt(2 * M_PI) * exp(z * z / 2)
            z -= step
        table[i], table[2 * count - 2 - i] = z, -z
    return table.base


@cython.final
@cython.internal
cdef class Halves:
    """One quantity's half chains at a time, centred, with their R-hat and ESS."""

    cdef Py_ssize_t chains, n
    cdef double[:, ::1] centred
    cdef double[::1] lag_sums
    cdef bint transformed
    # The sums of products at the first `known` lags.
    cdef double[DIRECT_LAGS] direct
    cdef Py_ssize_t known
    cdef double within, between

    def __init__(self, Py_ssize_t chains, Py_ssize_t n):
        self.chains, self.n, self.centred = chains, n, np.empty((chains, n))

    cdef void load(self, const double* values) noexcept:
        cdef Py_ssize_t chains = self.chains, n = self.n, c
        cdef double mean = 0, squares = 0, value, step
        cdef double* centred = &self.centred[0, 0]
        for c in range(chains):
            value = centre(values + c * n, centred + c * n, n)
            step = value - mean
            mean += step / (c + 1)
            squares += step * (value - mean)
        self.between = squares / (chains - 1)
        self.within = sum_of_squares(centred, chains * n) / (chains * (n - 1))
        self.transformed, self.known = False, 0

    cdef double pooled(self) noexcept:
        return self.within * (self.n - 1) / self.n + self.between

    cdef double rhat(self) noexcept:
        return sqrt(self.pooled() / self.within)

    cdef void more_lags(self) noexcept:
        cdef double[LAGS] sums
        cdef double* totals = &self.direct[self.known]
        cdef Py_ssize_t c, k
        for c in range(self.chains):
            lagged(&self.centred[c, 0], self.n, self.known, sums)
            for k in range(LAGS):
                totals[k] = totals[k] + sums[k] if c else sums[k]
        self.known += LAGS

    cdef double correlation(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t n = self.n
        cdef double total
        if lag < DIRECT_LAGS:
            while self.known <= lag:
                self.more_lags()
            total = self.direct[lag]
        else:
            if not self.transformed:
                size = 1 << int(2 * n - 1).bit_length()
                waves = np.fft.rfft(self.centred, size)
                self.lag_sums = np.fft.irfft((waves.real**2 + waves.imag**2).sum(axis=0), size)
                self.transformed = True
            total = self.lag_sums[lag]
        return 1 - (self.within - total / (self.chains * n)) / self.pooled()

    cdef double ess(self) except? -1:
        """By Geyer's initial monotone sequence, which needs only the first few lags."""
        if self.n < 3 or self.pooled() == 0:
            return NAN
        cdef Py_ssize_t lag = 0, draws = self.chains * self.n
        cdef double even = 1, odd = self.correlation(1), pair = INFINITY, time = -1
        while lag < self.n - 5 and even + odd > 0:
            pair = min(pair, even + odd)
            time += 2 * pair
            lag += 2
            even, odd = self.correlation(lag), self.correlation(lag + 1)
        if lag == 0:
            # With no pair to sum, R's posterior takes half the draws.
            time = 2
        elif even > 0 or even + odd >= 0:
            time += even
        return draws / max(time, 1 / log10(draws))


def ess(const double[:, :, ::1] halves):
    """Effective sample size of each quantity's half chains."""
    cdef Halves work = Halves(halves.shape[1], halves.shape[2])
    cdef double[::1] out = np.empty(halves.shape[0])
    cdef Py_ssize_t q
    for q in range(halves.shape[0]):
        work.load(&halves[q, 0, 0])
        out[q] = work.ess()
    return out.base


def ranked(
    const double[:, :, ::1] halves, const double[::1] table, const double[::1] medians,
    bint want_rhat, bint want_ess,
):
    """Rows of R-hat and ESS, from normal scores. With no `medians`, they are those of `halves`."""
    cdef Py_ssize_t n = halves.shape[1] * halves.shape[2], q
    cdef Halves work = Halves(halves.shape[1], halves.shape[2])
    cdef double[:, ::1] out = np.full((2, halves.shape[0]), NAN)
    # Scratch for one quantity stays in the cache, and costs no fresh pages.
    cdef Ranking ranking = Ranking(n)
    cdef double* scores = &work.centred[0, 0]
    cdef double median, bulk, tails
    for q in range(halves.shape[0]):
        ranking.sort(&halves[q, 0, 0])
        ranking.score(&table[0], scores)
        work.load(scores)
        bulk = work.rhat()
        if want_ess:
            out[1, q] = work.ess()
        if want_rhat:
            if medians is None:
                median = ranking.values[n // 2 - 1] / 2 + ranking.values[n // 2] / 2
            else:
                median = medians[q]
            ranking.score_distances(median, &table[0], scores)
            work.load(scores)
            tails = work.rhat()
            out[0, q] = bulk if bulk > tails else tails
    return out.base


cdef double density_at_zero(const double* x, Py_ssize_t n, double squares) noexcept nogil:
    """The spectral density at zero of a centred series, by Levinson-Durbin and AIC."""
    cdef double[MOST_ORDERS] covariance, phi, previous
    cdef double slope = 0, innovation = squares / n, reflection, gain = 1, aic
    cdef double best_aic = n * log(innovation), best = squares / (n - 1)
    cdef Py_ssize_t i, k
    for i in range(n // 2):
        slope += (i - 0.5 * (n - 1)) * (x[i] - x[n - 1 - i])
    # A series on a straight line has no noise to measure.
    if n < 3 or 12 * slope * slope / (n * (<double>n * n - 1)) >= squares * (1 - 1e-12):
        return 0
    for k in range(1, min(n - 1, <Py_ssize_t>(10 * log10(n))) + 1):
        if k % LAGS == 1:
            lagged(x, n, k, &covariance[k])
        covariance[k] /= n
        reflection = covariance[k]
        for i in range(1, k):
            previous[i] = phi[i]
            reflection -= phi[i] * covariance[k - i]
        reflection /= innovation
        for i in range(1, k):
            phi[i] -= reflection * previous[k - i]
        phi[k] = reflection
        innovation *= 1 - reflection * reflection
        gain *= 1 - reflection
        aic = n * log(innovation) + 2 * k
        if aic < best_aic:
            best_aic, best = aic, innovation * n / (n - k - 1) / (gain * gain)
    return best


cdef (double, double, double) spectrum(double* x, Py_ssize_t n, double* centred) noexcept nogil:
    """The mean, the variance and the spectral density at zero."""
    cdef double mean = centre(x, centred, n), squares = sum_of_squares(centred, n)
    return mean, squares / (n - 1), density_at_zero(centred, n, squares)


def ess_spectral(const double[:, :, ::1] block):
    """Each quantity's n·variance/density, summed over its chains."""
    cdef Py_ssize_t n = block.shape[2], q, c
    cdef double variance, density, _
    cdef double[::1] out = np.zeros(block.shape[0]), chain = np.empty(n)
    with nogil:
        for q in range(block.shape[0]):
            for c in range(block.shape[1]):
                shrink(&block[q, c, 0], n, &chain[0])
                _, variance, density = spectrum(&chain[0], n, &chain[0])
                if density > 0:
                    out[q] += n * variance / density
    return out.base


def geweke(const double[:, :, ::1] block):
    """z by chain and quantity, of the first tenth against the last half as coda cuts them."""
    cdef Py_ssize_t n = block.shape[2], q, c
    cdef Py_ssize_t first = <Py_ssize_t>ceil(1 + 0.1 * (n - 1))
    cdef Py_ssize_t last = <Py_ssize_t>floor(n - 0.5 * (n - 1)) - 1
    cdef double early, late, early_density, late_density, _
    cdef double[:, ::1] out = np.empty((block.shape[1], block.shape[0])), rows = np.empty((2, n))
    with nogil:
        for q in range(block.shape[0]):
            for c in range(block.shape[1]):
                # Each chain stands alone: one that is stuck or not finite hides no other.
                shrink(&block[q, c, 0], n, &rows[0, 0])
                early, _, early_density = spectrum(&rows[0, 0], first, &rows[1, 0])
                late, _, late_density = spectrum(&rows[0, last], n - last, &rows[1, 0])
                out[c, q] = (early - late) / sqrt(early_density / first + late_density / (n - last))
    return out.base


def smallest_p(const double[:, ::1] z):
    """For each column, its smallest two-sided p times the number of rows; NaN if any is."""
    cdef double[::1] out = np.ones(z.shape[1])
    cdef Py_ssize_t q, c
    cdef double p
    for q in range(z.shape[1]):
        for c in range(z.shape[0]):
            p = z.shape[0] * erfc(fabs(z[c, q]) * M_SQRT1_2)
            if p < out[q] or isnan(p):
                out[q] = p
    return out.base
