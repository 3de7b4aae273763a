from pyfh.sae.core._sparse cimport Factor, Rows
from pyfh.sae.engines.latent._cells cimport CellArrays, Evaluator


cdef extern from "latent.h" nogil:
    ctypedef struct WeightArrays "pyfh_weight":
        const double *mean
        double *gradient
        const double *curvature
        const double *direction
        const double *own_precision
        double *per_scale2
        double *df
        double *eta
        double *own
        double *shift
        double *moved
        double *stretch
        double *stretch_turn
        double *change
        double *pull
        double *more_pull
        double *leverage
        double *tilt
        double *in_eta
        double *in_own
        double *scratch

    void pyfh_add_all(const double *a, double times, const double *b, Py_ssize_t n, double *out)
    void pyfh_multiply_all(const double *a, const double *b, Py_ssize_t n, double *out)
    void pyfh_add_terms(
        Py_ssize_t count, const int *row, const int *column, const int *term, const double *value,
        const double *weights, const double *x, double *out,
    )
    void pyfh_lane_sums(
        const double *a, const double *b, double times, Py_ssize_t count, double *out
    )


cdef class Weight:
    cdef Evaluator evaluator
    cdef CellArrays *cells
    cdef WeightArrays arrays
    cdef Py_ssize_t size, totals
    # Whether any own effect differs from the one that was drawn, and whether they are t.
    cdef bint changes, heavy
    # The sites' gradients are the first, plus the second times a weight.
    cdef const double *gradient
    cdef const double *drift
    cdef Rows rows, columns, own_rows, own_columns
    cdef double[:, ::1] vector, product
    # The own effects' prior precision: the independent nodes' places, and the others' entries.
    cdef const int[::1] independent, row, column, term
    cdef const double[::1] value
    # Sampling errors' correlations, in the likelihood and in the approximation.
    cdef Rows errors, approximate_errors
    cdef const double *centre
    # The totals. `jacobian` is M, and `pairs` makes its entries.
    cdef Rows sums, shares, squares, pairs
    cdef Factor jacobian
    cdef const double[::1] amounts, sd, rounding, per_step
    cdef double[:, ::1] multipliers, step, gap

    cdef void evaluate(
        self, double *x, Factor factor, const double *weights, double *slope, double *out
    ) noexcept nogil
    cdef bint sharpens
    cdef const Py_ssize_t[::1] sharpened
    cdef const double[:, ::1] bends
    cdef void sharpen(self, const double *own_precision) noexcept nogil
    cdef void place(self) noexcept nogil
    cdef void rake(self, double *x, double *out) noexcept nogil
    cdef void aim(self, Factor factor, const double *weights) noexcept nogil
    cdef void spread(self) noexcept nogil
    cdef void linearise(self) noexcept nogil
    cdef void solve(self, double *x) noexcept nogil
    cdef void settle(self, double *x, double *out) noexcept nogil
    cdef void react(self) noexcept nogil
    cdef void prior_times(
        self, Factor factor, const double *weights, const double *x, double *out
    ) noexcept nogil
    cdef void correlate(
        self, Rows matrix, const double *at, const double *centre, double sign, double *slope,
        double *out,
    ) noexcept nogil
