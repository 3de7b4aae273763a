"""The plain model's Gibbs sampler as one loop: `Regression` and `Areas` at four fifths the cost."""

cimport cython

from pyfh._kernels cimport State, Step, VariancePrior, Workspace, choose_level
from pyfh._random cimport fill_gamma, fill_normal


cdef extern from "sweeps.h" nogil:
    enum:
        PYFH_NARROW

    void pyfh_sweeps(
        State *s, const double *z, const double *gammas, double rate, Py_ssize_t sweeps
    )

# The parameters' random numbers are drawn for this many iterations at a time.
cdef enum:
    AHEAD = 128


choose_level()
MOST_COEFFICIENTS = PYFH_NARROW


@cython.final
cdef class Sweeps(Step):
    """For areas that are all sampled, up to `MOST_COEFFICIENTS` with a flat prior, and a `prior`
    on δ² that has no scale.
    """

    cdef double normals[AHEAD * PYFH_NARROW]
    cdef double shapes[AHEAD]
    cdef double gammas[AHEAD]
    cdef double rate
    cdef Py_ssize_t used

    def __init__(self, Workspace work, VariancePrior prior):
        cdef Py_ssize_t k
        cdef double count = 0
        for k in range(work.state.n):
            count += work.state.active[k]
            work.state.variance[k] *= work.state.active[k]
        self.rate, self.used = prior.rate, AHEAD
        for k in range(AHEAD):
            self.shapes[k] = prior.shape + 0.5 * count

    cdef void apply(self, State *s) noexcept nogil:
        self.repeat(s, 1)

    cdef void repeat(self, State *s, Py_ssize_t times) noexcept nogil:
        cdef Py_ssize_t count
        while times:
            if self.used == AHEAD:
                fill_normal(s.rng, self.normals, AHEAD * s.p)
                fill_gamma(s.rng, self.shapes, self.gammas, AHEAD)
                self.used = 0
            count = min(times, AHEAD - self.used)
            pyfh_sweeps(
                s, &self.normals[self.used * s.p], &self.gammas[self.used], self.rate, count
            )
            self.used, times = self.used + count, times - count
