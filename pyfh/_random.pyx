"""Random streams for the kernels: uniform, normal, exponential, gamma and truncated normal."""

from libc.math cimport M_PI, erfc, exp, log, sqrt

import numpy as np


cdef extern from "truncated.h" nogil:
    enum:
        PYFH_LANES
        PYFH_LAYERS
        PYFH_NORMAL
        PYFH_EXPONENTIAL
        PYFH_KINDS

    int pyfh_choose_level()
    double pyfh_density(int kind, double x)
    uint64_t pyfh_word(Rng *rng)
    void pyfh_words(Rng *rng, uint64_t *words, int n)
    void pyfh_fill_normal(Rng *rng, double *out, Py_ssize_t n)
    void pyfh_fill_exponential(Rng *rng, double *out, Py_ssize_t n)
    void pyfh_fill_gamma(
        Rng *rng, const double *shape, const double *step, double *out, Py_ssize_t n
    )
    void pyfh_build_hazards()
    double pyfh_chord_loss(double h)
    double pyfh_truncated(Rng *rng, double mean, double sd, double low, double high)
    void pyfh_fill_truncated(
        Rng *rng, const double *mean, const double *sd, const double *low, const double *high,
        double *out, Py_ssize_t n,
    )


cdef Ziggurats tables


cdef bint stack_layers(int kind, double start) noexcept:
    """Build a ziggurat whose tail begins at `start`; false if it outgrows the density."""
    cdef double *edge = tables.edge[kind]
    cdef double *height = tables.height[kind]
    cdef bint gaussian = kind == PYFH_NORMAL
    cdef double area
    cdef int i
    edge[1], height[0], height[1] = start, 0, pyfh_density(kind, start)
    area = start * height[1] + (sqrt(M_PI / 2) * erfc(start / sqrt(2)) if gaussian else exp(-start))
    edge[0] = area / height[1]
    for i in range(1, PYFH_LAYERS):
        height[i + 1] = height[i] + area / edge[i]
        if height[i + 1] > 1:
            return False
        edge[i + 1] = sqrt(-2 * log(height[i + 1])) if gaussian else -log(height[i + 1])
    edge[PYFH_LAYERS], height[PYFH_LAYERS] = 0, 1
    return True


cdef void build_tables() noexcept:
    cdef double low, high
    cdef int kind
    for kind in range(PYFH_KINDS):
        # Bisect for the tail's start at which the last layer just reaches the mode.
        low, high = 2, 12
        for _ in range(54):
            if stack_layers(kind, (low + high) / 2):
                high = (low + high) / 2
            else:
                low = (low + high) / 2
        stack_layers(kind, high)


build_tables()
pyfh_build_hazards()
INSTRUCTION_SET = ("baseline", "avx2", "avx512")[pyfh_choose_level()]


cdef void fill_normal(Rng *rng, double *out, Py_ssize_t n) noexcept nogil:
    pyfh_fill_normal(rng, out, n)


cdef void fill_exponential(Rng *rng, double *out, Py_ssize_t n) noexcept nogil:
    pyfh_fill_exponential(rng, out, n)


cdef void fill_gamma(Rng *rng, const double *shape, double *out, Py_ssize_t n) noexcept nogil:
    pyfh_fill_gamma(rng, shape, NULL, out, n)


cdef void fill_truncated(
    Rng *rng, const double *mean, const double *sd, const double *low, const double *high,
    double *out, Py_ssize_t n,
) noexcept nogil:
    pyfh_fill_truncated(rng, mean, sd, low, high, out, n)


cdef double truncated(Rng *rng, double mean, double sd, double low, double high) noexcept nogil:
    return pyfh_truncated(rng, mean, sd, low, high)


def chord_loss(double h):
    """That of `hazard.h`, whose draws are exact only if it stays within its stated bounds."""
    return pyfh_chord_loss(h)


cdef class Stream:
    """One chain's random numbers, from a `numpy.random.SeedSequence`; for one thread at a time.

    It holds nine SFC64 generators, seeded as NumPy seeds its own from successive triples of the
    sequence's words. The first serves single draws, and the others fill arrays together.
    """

    def __init__(self, seed):
        cdef uint64_t[::1] words = seed.generate_state(3 * (1 + PYFH_LANES), np.uint64)
        cdef uint64_t[PYFH_LANES] discarded
        cdef int i, lane
        self.rng.tables = &tables
        self.rng.state[3] = self.rng.counter = 1
        for i in range(3):
            self.rng.state[i] = words[i]
            for lane in range(PYFH_LANES):
                self.rng.lanes[i][lane] = words[3 * (1 + lane) + i]
        for _ in range(12):
            pyfh_word(&self.rng)
            pyfh_words(&self.rng, discarded, PYFH_LANES)

    @property
    def used(self):
        """How many words the generators have given. A normal draw takes about one."""
        return self.rng.state[3] + PYFH_LANES * self.rng.counter - 13 * (1 + PYFH_LANES)

    def words(self, Py_ssize_t n):
        """The next `n` words of each generator, a column each."""
        cdef uint64_t[:, ::1] out = np.empty((n, 1 + PYFH_LANES), np.uint64)
        cdef Py_ssize_t i
        for i in range(n):
            out[i, 0] = pyfh_word(&self.rng)
            pyfh_words(&self.rng, &out[i, 1], PYFH_LANES)
        return out.base

    def normal(self, Py_ssize_t n):
        cdef double[::1] out = np.empty(n)
        fill_normal(&self.rng, &out[0], n)
        return out.base

    def exponential(self, Py_ssize_t n):
        cdef double[::1] out = np.empty(n)
        fill_exponential(&self.rng, &out[0], n)
        return out.base

    def gamma(self, double shape, Py_ssize_t n):
        cdef double[::1] out = np.empty(n)
        cdef Py_ssize_t i
        for i in range(n):
            out[i] = gamma(&self.rng, shape)
        return out.base

    def gammas(self, const double[::1] shapes):
        cdef double[::1] out = np.empty(shapes.shape[0])
        fill_gamma(&self.rng, &shapes[0], &out[0], out.shape[0])
        return out.base

    def truncated(self, mean, sd, low, high):
        """Normal draws held to [low, high], one for each element of the broadcast arguments."""
        cdef double[:, ::1] rows = np.array(np.broadcast_arrays(mean, sd, low, high), float)
        cdef double[::1] out = np.empty(rows.shape[1])
        fill_truncated(
            &self.rng, &rows[0, 0], &rows[1, 0], &rows[2, 0], &rows[3, 0], &out[0], out.shape[0]
        )
        return out.base
