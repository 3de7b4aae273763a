"""The log and logit scales, for totals."""

from pyfh._kernels cimport choose_level
from pyfh.sae.core._cells cimport Curve


cdef extern from "links.h" nogil:
    void pyfh_from_link(
        const double *offset, const double *unit, int logit, const double *theta, Py_ssize_t n,
        double *value, double *slope,
    )
    void pyfh_to_link(
        const double *offset, const double *unit, int logit, const double *value, Py_ssize_t n,
        double *theta,
    )


choose_level()


cdef class Exponential(Curve):
    """exp(offset + unit·θ), or with `logit` the proportion that has those odds."""

    cdef const double[::1] offset, unit
    cdef bint logit

    def __init__(self, offset, unit, bint logit):
        self.offset, self.unit, self.logit = offset, unit, logit

    cdef void inverse(
        self, Py_ssize_t n, const double *theta, double *value, double *slope
    ) noexcept nogil:
        pyfh_from_link(&self.offset[0], &self.unit[0], self.logit, theta, n, value, slope)

    cdef void forward(self, Py_ssize_t n, const double *value, double *theta) noexcept nogil:
        pyfh_to_link(&self.offset[0], &self.unit[0], self.logit, value, n, theta)
