"""The Gibbs step for estimated sampling variances."""

from pyfh._kernels cimport State, Step, choose_level
from pyfh._random cimport Rng


cdef extern from "bulk.h" nogil:
    void pyfh_fill_gamma(
        Rng *rng, const double *shape, const double *step, double *out, Py_ssize_t n
    )

cdef extern from "areas.h" nogil:
    void pyfh_draw_variances(const State *s, const double *squares, double *out)


choose_level()


cdef class Variances(Step):
    """σᵢ² | θᵢ ~ IG((dᵢ + 1)/2, (dᵢsᵢ² + (yᵢ - θᵢ)²)/2), for each padded area.

    An area whose variance is known has an enormous dᵢ.
    """

    cdef const double[::1] shape, step, squares

    def __init__(self, df, estimates):
        self.shape, self.squares = (df + 1) / 2, df * estimates
        self.step = (4.5 * df + 1.5) ** -0.5

    cdef void apply(self, State *s) noexcept nogil:
        pyfh_fill_gamma(s.rng, &self.shape[0], &self.step[0], s.noise, s.n)
        pyfh_draw_variances(s, &self.squares[0], s.variance)
