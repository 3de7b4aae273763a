from pyfh.phase._formulas cimport Curve


cdef double polish(
    const Curve* curve, double* p, const double* low, const double* high,
    bint tied, double tolerance,
) noexcept nogil

cdef double best_fit(
    const Curve* curve, const double[:, :, ::1] starts, const unsigned char[::1] held,
    bint tied, double tolerance, double* best, Py_ssize_t* winner,
) noexcept nogil
