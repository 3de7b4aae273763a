cdef extern from "latent.h" nogil:
    ctypedef struct CellArrays "pyfh_cells":
        Py_ssize_t areas, size
        int sides, curve, family, truncated
        const double *lower
        const double *upper
        const double *softness
        const double *sharpness
        const double *span
        const double *lift
        const double *cut
        const double *offset
        const double *unit
        const double *direct
        const double *precision
        const double *df
        const double *origin
        const double *events
        const double *trials
        double *t
        double *slope
        double *bend
        double *value
        double *rate
        double *turn
        double *density
        double *score

    void pyfh_bound(const CellArrays *c, const double *eta)
    void pyfh_curve(const CellArrays *c)
    void pyfh_likelihood(const CellArrays *c, int valued)


cdef class Evaluator:
    cdef CellArrays arrays
    cdef list kept

    cdef double *lanes(self, values) except NULL
