cimport cython

from pyfh._kernels cimport State
from pyfh._random cimport Rng
from pyfh.sae.engines._sieve cimport POINTS, Sieve


@cython.final
cdef class Outline:
    cdef const double[::1] delta2, cumulative, log_heights
    cdef const double[:, ::1] beta
    cdef const double[:, :, ::1] factor
    cdef double start, step, cell, sd, df
    cdef Py_ssize_t interval

    cdef double draw(self, Rng *rng) noexcept nogil
    cdef double log_density(self, double x, const double *z) noexcept nogil
    cdef double at(self, double x, double delta2, double *beta, double *factor) noexcept nogil
    cdef double standardise(self, const State *s, double *z, double *scratch) noexcept nogil
    cdef double place(
        self, double x, double delta2, double *z, double *beta, double *scratch
    ) noexcept nogil


@cython.final
cdef class Leaps:
    cdef Outline outline
    cdef Sieve sieve
    # A batch of proposals, with their log densities under the outline and under the sieve.
    cdef double delta2[POINTS]
    cdef double chances[POINTS]
    cdef double levels[POINTS]
    cdef double[:, ::1] beta
    cdef double[::1] z, scratch
    cdef int left
    # The same for the chain's own parameters, and for those last proposed.
    cdef double chance, level, new_chance, new_level
    # Steps under the sieve, and those that moved.
    cdef double steps, moved

    cdef void renew(self, const State *s) noexcept nogil
    cdef void stand(self, const State *s) noexcept nogil
    cdef bint propose(self, State *s, int steps, double *log_ratio) noexcept nogil
    cdef void land(self) noexcept nogil
