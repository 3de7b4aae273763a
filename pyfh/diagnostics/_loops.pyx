"""The loops of the diagnostics. Each takes a block whose first axis is the quantity."""

cimport cython
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, NAN, erfc, exp, fabs, isfinite, log, log10, sqrt
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

import numpy as np

cdef enum:
    # Beyond this lag a Fourier transform of all lags is cheaper than going on one by one.
    DIRECT_LAGS = 128
    # Above 10 log10(n) for any n.
    MOST_ORDERS = 200
    # Insertion sort may move each value this far on average before a full sort takes over.
    MOVES_PER_VALUE = 8


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    # Separate sums let the compiler use vector instructions without reordering additions.
    cdef double[8] part = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double rest = 0
    cdef Py_ssize_t i, j
    for i in range(n // 8):
        for j in range(8):
            part[j] += a[8 * i + j] * b[8 * i + j]
    for i in range(n - n % 8, n):
        rest += a[i] * b[i]
    for j in range(8):
        rest += part[j]
    return rest


cdef inline double centre(const double* x, double* out, Py_ssize_t n) noexcept nogil:
    """Write x less its mean, exactly zero if x is constant, and return the mean."""
    cdef double[8] part = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef double first = x[0], mean = 0
    cdef Py_ssize_t i, j
    for i in range(n // 8):
        for j in range(8):
            part[j] += x[8 * i + j] - first
    for i in range(n - n % 8, n):
        mean += x[i] - first
    for j in range(8):
        mean += part[j]
    mean = first + mean / n
    for i in range(n):
        out[i] = x[i] - mean
    return mean


def gather(const double[:, :, :] draws):
    """Copy (chain, draw, quantity) to (quantity, chain, draw), and mark the usable quantities."""
    cdef Py_ssize_t chains = draws.shape[0], n = draws.shape[1], count = draws.shape[2]
    cdef Py_ssize_t q, c, i, tile
    cdef bint moves
    block, usable = np.empty((count, chains, n)), np.ones(count, dtype=np.uint8)
    cdef double[:, :, ::1] out = block
    cdef unsigned char[::1] good = usable
    cdef double* row
    with nogil:
        for c in range(chains):
            for tile in range((n + 31) // 32):
                for q in range(count):
                    for i in range(32 * tile, min(32 * tile + 32, n)):
                        out[q, c, i] = draws[c, i, q]
            for q in range(count):
                row = &out[q, c, 0]
                moves = False
                for i in range(n):
                    moves |= row[i] != row[0]
                    if not isfinite(row[i]):
                        good[q] = False
                good[q] &= moves
    return block, usable.view(bool)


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


cdef bint finish_sort(const double* row, int64_t* keys, double* out, Py_ssize_t n) noexcept nogil:
    """Turn sorted keys into the exact order and write the values in it, unless that is slow."""
    cdef Py_ssize_t i, j, moves = 0
    cdef int64_t position, mask = index_mask(n)
    cdef double value
    for i in range(n):
        position = keys[i] & mask
        value = row[position]
        j = i
        while j > 0 and out[j - 1] > value:
            out[j], keys[j] = out[j - 1], keys[j - 1]
            j -= 1
        out[j], keys[j] = value, position
        moves += i - j
        if moves > MOVES_PER_VALUE * n:
            return False
    return True


cdef void fold(
    const double* ordered, const int64_t* order, double median, Py_ssize_t n,
    double* distance, int64_t* position,
) noexcept nogil:
    """Sorted distances from the median and their order, by merging from both ends inwards."""
    cdef Py_ssize_t i, taken, low = 0, high = n - 1
    cdef bint from_low
    for i in range(n - 1, -1, -1):
        # Arithmetic instead of a branch, which would be mispredicted half the time.
        from_low = median - ordered[low] > ordered[high] - median
        taken = low if from_low else high
        distance[i], position[i] = fabs(ordered[taken] - median), order[taken]
        low += from_low
        high = low + i - 1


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


cdef void score(
    const double* ordered, const int64_t* order, const double* table, Py_ssize_t n, double* out
) noexcept nogil:
    """Give each draw, at its own position, the table's entry for its average rank."""
    cdef Py_ssize_t i, last, first = 0
    for last in range(n):
        if last == n - 1 or ordered[last + 1] != ordered[last]:
            out[order[last]] = table[first + last]
            for i in range(first, last):
                out[order[i]] = table[first + last]
            first = last + 1


@cython.final
@cython.internal
cdef class Halves:
    """One quantity's half chains at a time, centred, with their R-hat and ESS."""

    cdef Py_ssize_t chains, n
    cdef double[:, ::1] centred
    cdef double[::1] lag_sums
    cdef bint transformed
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
        self.within = dot(centred, centred, chains * n) / (chains * (n - 1))
        self.transformed = False

    cdef double pooled(self) noexcept:
        return self.within * (self.n - 1) / self.n + self.between

    cdef double rhat(self) noexcept:
        return sqrt(self.pooled() / self.within)

    cdef double correlation(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t n = self.n, c
        cdef double total = 0
        if lag < DIRECT_LAGS:
            for c in range(self.chains):
                total += dot(&self.centred[c, 0], &self.centred[c, lag], n - lag)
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
    keys = np.empty(n, dtype=np.int64)
    cdef int64_t[::1] order = keys, folded_order = np.empty_like(keys)
    cdef double[::1] ordered = np.empty(n), folded = np.empty(n)
    cdef double* scores = &work.centred[0, 0]
    cdef double median, bulk, tails
    for q in range(halves.shape[0]):
        # NumPy's vectorised sort of integers is several times faster than its argsort.
        make_keys(&halves[q, 0, 0], &order[0], n)
        keys.sort()
        if not finish_sort(&halves[q, 0, 0], &order[0], &ordered[0], n):
            keys[:] = np.argsort(halves[q], axis=None)
            finish_sort(&halves[q, 0, 0], &order[0], &ordered[0], n)
        score(&ordered[0], &order[0], &table[0], n, scores)
        work.load(scores)
        bulk = work.rhat()
        if want_ess:
            out[1, q] = work.ess()
        if want_rhat:
            if medians is None:
                median = ordered[n // 2 - 1] / 2 + ordered[n // 2] / 2
            else:
                median = medians[q]
            fold(&ordered[0], &order[0], median, n, &folded[0], &folded_order[0])
            score(&folded[0], &folded_order[0], &table[0], n, scores)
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
        covariance[k] = dot(x, x + k, n - k) / n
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


def spectrum(const double[:, :, ::1] block, Py_ssize_t start, Py_ssize_t stop):
    """The mean, variance and spectral density at zero of each chain's draws start:stop."""
    cdef Py_ssize_t n = stop - start, q, c
    cdef double squares
    result = np.empty((3, block.shape[0], block.shape[1]))
    cdef double[:, :, ::1] out = result
    cdef double[::1] centred = np.empty(n)
    with nogil:
        for q in range(block.shape[0]):
            for c in range(block.shape[1]):
                out[0, q, c] = centre(&block[q, c, start], &centred[0], n)
                squares = dot(&centred[0], &centred[0], n)
                out[1, q, c] = squares / (n - 1)
                out[2, q, c] = density_at_zero(&centred[0], n, squares)
    return result
