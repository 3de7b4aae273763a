from pyfh._kernels cimport Workspace
from pyfh.sae.core._cells cimport Cells


cdef extern from "sieve.h" nogil:
    enum:
        POINTS "PYFH_POINTS"


cdef class Sieve:
    cdef Workspace work
    cdef Cells cells
    cdef const float[:, ::1] sites, design
    cdef const Py_ssize_t[::1] ends
    cdef const float[::1] amounts
    cdef float[:, ::1] points

    cdef void sift(
        self, const double *delta2, const double *beta, int count, double *out
    ) noexcept nogil
