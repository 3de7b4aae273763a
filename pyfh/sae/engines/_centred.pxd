from pyfh._kernels cimport State, Step
from pyfh.sae.core._cells cimport Cells


cdef class Centred(Step):
    cdef Cells cells
    cdef double[::1] matrix, widths
    cdef double[:, ::1] vectors

    cdef double newton(self, State *s, double *pull) noexcept nogil
    cdef double move_beta(self, State *s) noexcept nogil
    cdef double slice_step(self, State *s, Py_ssize_t k, double level) noexcept nogil
