"""The loops of the diagnostics. Each takes a block whose first axis is the quantity."""

cimport cython
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, NAN, erfc, exp, fabs, isfinite, log, log10, sqrt
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from pyfh.diagnostics._series cimport (
    LAGS,
    Extent,
    choose_level,
    lagged,
    measure,
    moments,
    rescale,
    short_keys,
)

import numpy as np

cdef enum:
    # Beyond this lag a Fourier transform of all lags is cheaper than going on one by one.
    DIRECT_LAGS = 128
    # Above 10 log10(n) for any n.
    MOST_ORDERS = 200
    # Insertion sort may move each value this far on average before a full sort takes over.
    MOVES_PER_VALUE = 8
    # Up to this many draws, keys of 32 bits have room for a position and for enough digits.
    SHORT = 16384

ctypedef fused Key:
    int32_t
    int64_t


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
    """Copy (chain, draw, quantity) to (quantity, chain, draw), and list the unusable quantities."""
    cdef Py_ssize_t chains = draws.shape[0], n = draws.shape[1], count = draws.shape[2]
    cdef Py_ssize_t q, c, i, tile
    block, unusable = np.empty((count, chains, n)), []
    cdef double[:, :, ::1] out = block
    with nogil:
        for c in range(chains):
            if draws.strides[1] == sizeof(double):
                for q in range(count):
                    memcpy(&out[q, c, 0], &draws[c, 0, q], n * sizeof(double))
                continue
            for tile in range(0, n, 32):
                for q in range(count):
                    for i in range(tile, min(tile + 32, n)):
                        out[q, c, i] = draws[c, i, q]
    for q in range(count):
        for c in range(chains):
            if not reach(&out[q, c, 0], n) > 0:
                unusable.append(q)
                break
    return block, unusable


cdef double shrink(double* x, Py_ssize_t n) noexcept nogil:
    """Bring values within [-1, 1] in place, where squares are safe, and return the divisor."""
    cdef double scale = reach(x, n) + DBL_MIN
    rescale(x, n, x[0], 1 / scale, x)
    return scale


def standardise(double[:, :, ::1] block):
    """`shrink` each quantity, and return the divisors."""
    cdef Py_ssize_t n = block.shape[1] * block.shape[2], q
    return np.array([shrink(&block[q, 0, 0], n) for q in range(block.shape[0])])


cdef inline int64_t index_mask(Py_ssize_t n) noexcept nogil:
    cdef int64_t mask = 1
    while mask < n - 1:
        mask = 2 * mask + 1
    return mask


cdef void long_keys(const double* row, int64_t* keys, Py_ssize_t n) noexcept nogil:
    """Integers that sort nearly as the values do, and hold each one's position in the low bits."""
    cdef int64_t bits, mask = index_mask(n)
    cdef double first = row[0], offset
    cdef Py_ssize_t i
    for i in range(n):
        # Without the digits that all draws share, the high bits tell more of them apart.
        offset = row[i] - first
        memcpy(&bits, &offset, 8)
        keys[i] = ((bits ^ ((bits >> 63) & INT64_MAX)) & ~mask) | i


cdef bint finish_sort(
    const double* row, const Key* keys, int64_t* order, double* out, Py_ssize_t n
) noexcept nogil:
    """Turn sorted keys into the exact order and write the values in it, unless that is slow."""
    cdef Py_ssize_t i, j, moves = 0
    cdef int64_t position, mask = index_mask(n)
    cdef double value
    for i in range(n):
        position = keys[i] & mask
        value = row[position]
        j = i
        while j > 0 and out[j - 1] > value:
            out[j], order[j] = out[j - 1], order[j - 1]
            j -= 1
        out[j], order[j] = value, position
        moves += i - j
        if moves > MOVES_PER_VALUE * n:
            return False
    return True


@cython.final
@cython.internal
cdef class Ranking:
    """One quantity's `values` at a time, rising, and the `order` of their positions."""

    cdef Py_ssize_t n
    cdef object keys, wide_keys
    cdef int32_t[::1] narrow
    cdef int64_t[::1] wide, order, unfolded
    cdef double[::1] values

    def __init__(self, Py_ssize_t n):
        self.n, self.values = n, np.empty(n)
        self.order, self.unfolded = np.empty(n, np.int64), np.empty(n, np.int64)
        self.narrow = self.keys = np.empty(min(n, SHORT), np.int32)
        self.wide = self.wide_keys = np.empty(n, np.int64)

    cdef int sort(self, const double* row) except -1:
        """NumPy's vectorised sort of integers is several times faster than its argsort."""
        cdef Py_ssize_t n = self.n
        cdef double factor = 1 / reach(row, n)
        if n <= SHORT and 0 < factor < INFINITY:
            short_keys(row, n, row[0], factor, index_mask(n), &self.narrow[0])
            self.keys.sort()
            if finish_sort(row, &self.narrow[0], &self.order[0], &self.values[0], n):
                return 0
        long_keys(row, &self.wide[0], n)
        self.wide_keys.sort()
        if not finish_sort(row, &self.wide[0], &self.order[0], &self.values[0], n):
            self.wide_keys[:] = np.argsort(<const double[:n]>row)
            finish_sort(row, &self.wide[0], &self.order[0], &self.values[0], n)
        return 0

    cdef void fold(self, double median) noexcept nogil:
        """Become the ranking of the distances from the median, by merging from both ends."""
        cdef Py_ssize_t n = self.n, i, taken, low = 0, high = n - 1
        cdef int64_t* sizes = &self.wide[0]
        cdef int64_t* order = &self.order[0]
        cdef double* values = &self.values[0]
        cdef double distance
        cdef bint from_low
        # Distances compare as their bits do, and each step waits less for integers.
        for i in range(n):
            distance = fabs(values[i] - median)
            memcpy(&sizes[i], &distance, 8)
        memcpy(&self.unfolded[0], order, n * sizeof(int64_t))
        cdef const int64_t* unfolded = &self.unfolded[0]
        for i in range(n - 1, -1, -1):
            # Arithmetic instead of a branch, which would be mispredicted half the time.
            from_low = sizes[low] > sizes[high]
            taken = high + ((low - high) & -<Py_ssize_t>from_low)
            memcpy(&values[i], &sizes[taken], 8)
            order[i] = unfolded[taken]
            low += from_low
            high += from_low - 1

    cdef void score(self, const double* table, double* out) noexcept nogil:
        """Give each draw, at its own position, the table's entry for its average rank."""
        cdef Py_ssize_t n = self.n, i, last, first = 0
        cdef const int64_t* order = &self.order[0]
        cdef const double* values = &self.values[0]
        for last in range(n):
            if last == n - 1 or values[last + 1] != values[last]:
                out[order[last]] = table[first + last]
                for i in range(first, last):
                    out[order[i]] = table[first + last]
                first = last + 1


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
            ranking.fold(median)
            ranking.score(&table[0], scores)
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
    for i in range(n):
        slope += i * x[i]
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


def ess_spectral(double[:, :, ::1] block):
    """Each quantity's n·variance/density, summed over its chains. It overwrites the block."""
    cdef Py_ssize_t n = block.shape[2], q, c
    cdef double variance, density, _
    cdef double[::1] out = np.zeros(block.shape[0])
    with nogil:
        for q in range(block.shape[0]):
            for c in range(block.shape[1]):
                shrink(&block[q, c, 0], n)
                _, variance, density = spectrum(&block[q, c, 0], n, &block[q, c, 0])
                if density > 0:
                    out[q] += n * variance / density
    return out.base


def geweke(double[:, :, ::1] block, Py_ssize_t first, Py_ssize_t last):
    """z by chain and quantity, of the draws :first against last:. It overwrites the block."""
    cdef Py_ssize_t n = block.shape[2], q, c
    cdef double early, late, early_density, late_density, _
    cdef double[:, ::1] out = np.empty((block.shape[1], block.shape[0]))
    cdef double[::1] centred = np.empty(n)
    with nogil:
        for q in range(block.shape[0]):
            for c in range(block.shape[1]):
                # Each chain stands alone: one that is stuck or not finite hides no other.
                shrink(&block[q, c, 0], n)
                early, _, early_density = spectrum(&block[q, c, 0], first, &centred[0])
                late, _, late_density = spectrum(&block[q, c, last], n - last, &centred[0])
                out[c, q] = (early - late) / sqrt(early_density / first + late_density / (n - last))
    return out.base
