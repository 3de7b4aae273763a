"""The binomial and Poisson likelihoods."""

from pyfh._kernels cimport choose_level
from pyfh.sae.core._cells cimport Density

import numpy as np


cdef extern from "links.h" nogil:
    void pyfh_count_densities(
        const double *offset, const double *unit, int logit, const double *events,
        const double *size, const double *theta, Py_ssize_t n, double *out,
    )
    void pyfh_count_slopes(
        const double *offset, const double *unit, int logit, const double *events,
        const double *size, const double *theta, Py_ssize_t n, double *out,
    )


choose_level()


cdef class CountDensity(Density):
    """Binomial with `logit`, and otherwise Poisson with mean `size`·exp(offset + unit·θ)."""

    cdef const double[::1] offset, unit, events, size
    cdef bint logit

    def __init__(self, offset, unit, bint logit, events, size):
        self.offset, self.unit, self.logit = offset, unit, logit
        self.events, self.size = events, size

    cdef void log_densities(
        self, Py_ssize_t first, Py_ssize_t count, const double *theta, double *out
    ) noexcept nogil:
        pyfh_count_densities(
            &self.offset[first], &self.unit[first], self.logit, &self.events[first],
            &self.size[first], theta, count, out,
        )

    def slopes(self, const double[:, ::1] theta):
        cdef double[:, ::1] out = np.empty_like(theta)
        pyfh_count_slopes(
            &self.offset[0], &self.unit[0], self.logit, &self.events[0], &self.size[0],
            &theta[0, 0], theta.shape[0] * theta.shape[1], &out[0, 0],
        )
        return out.base
