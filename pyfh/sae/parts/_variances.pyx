"""The Gibbs step for estimated sampling variances."""

from pyfh._kernels cimport State, Step
from pyfh._random cimport fill_gamma


cdef class Variances(Step):
    """σᵢ² | θᵢ ~ IG((dᵢ + 1)/2, (dᵢsᵢ² + (yᵢ - θᵢ)²)/2), for each padded area.

    An area whose variance is known has an enormous dᵢ.
    """

    cdef const double[::1] shape, squares

    def __init__(self, df, estimates):
        self.shape, self.squares = (df + 1) / 2, df * estimates

    cdef void apply(self, State *s) noexcept nogil:
        cdef const double *squares = &self.squares[0]
        cdef const double *direct = s.direct
        cdef const double *theta = s.theta
        cdef double *variance = s.variance
        cdef double *gammas = s.noise
        cdef Py_ssize_t i
        fill_gamma(s.rng, &self.shape[0], gammas, s.n)
        for i in range(s.n):
            variance[i] = (squares[i] + (direct[i] - theta[i]) ** 2) / (2 * gammas[i])
