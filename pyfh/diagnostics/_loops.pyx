"""The loops of the diagnostics. Each takes a block whose first axis is the quantity."""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, log, log10, sqrt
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


def sort_keys(const double[:, ::1] rows):
    """Integers that sort nearly as the values do, and hold each one's position in the low bits."""
    cdef Py_ssize_t n = rows.shape[1], q, i
    cdef int64_t bits, mask = index_mask(n)
    cdef double offset
    keys = np.empty((rows.shape[0], n), dtype=np.int64)
    cdef int64_t[:, ::1] out = keys
    with nogil:
        for q in range(rows.shape[0]):
            for i in range(n):
                # Without the digits that all draws share, the high bits tell more of them apart.
                offset = rows[q, i] - rows[q, 0]
                memcpy(&bits, &offset, 8)
                out[q, i] = ((bits ^ ((bits >> 63) & INT64_MAX)) & ~mask) | i
    return keys


def finish_sort(const double[:, ::1] rows, int64_t[:, ::1] keys):
    """Turn sorted keys into the exact order, in place, and return the values in that order."""
    cdef Py_ssize_t n = rows.shape[1], q, i, j, moves
    cdef int64_t position, mask = index_mask(n)
    cdef double value
    ordered = np.empty((rows.shape[0], n))
    cdef double[:, ::1] out = ordered
    for q in range(rows.shape[0]):
        moves = 0
        with nogil:
            for i in range(n):
                position = keys[q, i] & mask
                value = rows[q, position]
                j = i
                while j > 0 and out[q, j - 1] > value:
                    out[q, j], keys[q, j] = out[q, j - 1], keys[q, j - 1]
                    j -= 1
                out[q, j], keys[q, j] = value, position
                moves += i - j
                if moves > MOVES_PER_VALUE * n:
                    break
        if moves > MOVES_PER_VALUE * n:
            np.asarray(keys)[q] = np.argsort(rows[q])
            ordered[q] = np.sort(rows[q])
    return ordered


def fold(const double[:, ::1] ordered, const int64_t[:, ::1] order, const double[::1] median):
    """Sorted distances from the median and their order, by merging from both ends inwards."""
    cdef Py_ssize_t n = ordered.shape[1], q, i, low, high, taken
    cdef bint from_low
    distances = np.empty((ordered.shape[0], n))
    positions = np.empty((ordered.shape[0], n), dtype=np.int64)
    cdef double[:, ::1] distance = distances
    cdef int64_t[:, ::1] position = positions
    with nogil:
        for q in range(ordered.shape[0]):
            low, high = 0, n - 1
            for i in range(n - 1, -1, -1):
                # Arithmetic instead of a branch, which would be mispredicted half the time.
                from_low = median[q] - ordered[q, low] > ordered[q, high] - median[q]
                taken = high + from_low * (low - high)
                distance[q, i] = fabs(ordered[q, taken] - median[q])
                position[q, i] = order[q, taken]
                low += from_low
                high -= 1 - from_low
    return distances, positions


def scores(const double[:, ::1] ordered, const int64_t[:, ::1] order, const double[::1] table):
    """Give each draw, at its own position, the table's entry for its average rank."""
    cdef Py_ssize_t n = ordered.shape[1], q, i, first, last
    result = np.empty((ordered.shape[0], n))
    cdef double[:, ::1] out = result
    with nogil:
        for q in range(ordered.shape[0]):
            first = 0
            for last in range(n):
                if last == n - 1 or ordered[q, last + 1] != ordered[q, last]:
                    out[q, order[q, last]] = table[first + last]
                    for i in range(first, last):
                        out[q, order[q, i]] = table[first + last]
                    first = last + 1
    return result


cdef double centre_chains(const double[:, ::1] chains, double[:, ::1] out) noexcept nogil:
    """Write each chain less its mean, and return the variance of those means."""
    cdef double mean = 0, squares = 0, value, step
    cdef Py_ssize_t c
    for c in range(chains.shape[0]):
        value = centre(&chains[c, 0], &out[c, 0], chains.shape[1])
        step = value - mean
        mean += step / (c + 1)
        squares += step * (value - mean)
    return squares / (chains.shape[0] - 1)


def rhat(const double[:, :, ::1] halves):
    """R-hat of each quantity's half chains."""
    cdef Py_ssize_t chains = halves.shape[1], n = halves.shape[2], q
    cdef double between, within
    result = np.empty(halves.shape[0])
    cdef double[::1] out = result
    cdef double[:, ::1] centred = np.empty((chains, n))
    with nogil:
        for q in range(halves.shape[0]):
            between = n * centre_chains(halves[q], centred)
            within = dot(&centred[0, 0], &centred[0, 0], chains * n) / (chains * (n - 1))
            out[q] = sqrt((between / within + n - 1) / n)
    return result


@cython.final
@cython.internal
cdef class Autocovariance:
    """The mean autocovariance of centred chains, computed only as far as it is asked for."""

    cdef double[:, ::1] centred
    cdef double[::1] sums
    cdef bint transformed

    cdef double at(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t chains = self.centred.shape[0], n = self.centred.shape[1], c
        cdef double total = 0
        if lag < DIRECT_LAGS:
            for c in range(chains):
                total += dot(&self.centred[c, 0], &self.centred[c, lag], n - lag)
            return total / (chains * n)
        if not self.transformed:
            size = 1 << int(2 * n - 1).bit_length()
            waves = np.fft.rfft(self.centred, size)
            self.sums = np.fft.irfft((waves.real**2 + waves.imag**2).sum(axis=0), size)
            self.transformed = True
        return self.sums[lag] / (chains * n)


def ess(const double[:, :, ::1] halves):
    """Effective sample size of each quantity's half chains, by Geyer's monotone sequence."""
    cdef Py_ssize_t chains = halves.shape[1], n = halves.shape[2], q, lag
    cdef double between, variance, within, pooled, even, odd, pair, total, time
    result = np.full(halves.shape[0], NAN)
    cdef double[::1] out = result
    cdef Autocovariance covariance = Autocovariance()
    covariance.centred = np.empty((chains, n))
    for q in range(halves.shape[0] if n >= 3 else 0):
        between = centre_chains(halves[q], covariance.centred)
        covariance.transformed = False
        variance = covariance.at(0)
        within, pooled = variance * n / (n - 1), variance + between
        if pooled == 0:
            continue
        lag, total, pair = 0, 0, INFINITY
        even, odd = 1, 1 - (within - covariance.at(1)) / pooled
        while lag < n - 5 and even + odd > 0:
            pair = min(pair, even + odd)
            total += pair
            lag += 2
            even = 1 - (within - covariance.at(lag)) / pooled
            odd = 1 - (within - covariance.at(lag + 1)) / pooled
        if lag == 0:
            # With no pair to sum, R's posterior takes half the draws.
            time = 2
        else:
            time = 2 * total - 1 + (even if even > 0 or even + odd >= 0 else 0)
        out[q] = chains * n / max(time, 1 / log10(chains * n))
    return result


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
