"""The variance that an area has because it is an average of few units."""

from libc.math cimport INFINITY, log

from pyfh._kernels cimport State
from pyfh.sae.core._cells cimport Term


cdef class UnitTerm(Term):
    """Adds `shares` times the one value, whose root is uniform from 0 to 1, to the spreads."""

    cdef const double[::1] shares

    def __init__(self, values, shares):
        self.free, self.shares = values, shares
        self.free[0] = 0.25

    cdef void contribute(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.shares.shape[0]):
            s.spread[i] += self.free[0] * self.shares[i]

    cdef double log_prior(self) noexcept nogil:
        return 0.5 * log(self.free[0]) if self.free[0] <= 1 else -INFINITY
