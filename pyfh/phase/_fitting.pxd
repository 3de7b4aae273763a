from pyfh.phase._formulas cimport Curve


cdef double polish(
    const Curve* curve, double* p, const double* low, const double* high,
    bint tied, double tolerance,
) noexcept nogil
