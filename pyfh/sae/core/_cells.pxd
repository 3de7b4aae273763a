from pyfh._kernels cimport State, VariancePrior


cdef class Bounds:
    cdef const double[::1] lower, upper
    # The most bounds that any area has.
    cdef int sides

    cdef void log_masses(
        self, Py_ssize_t first, Py_ssize_t count, const double *mean, const double *sd, double *out
    ) noexcept nogil
    cdef double cut(
        self, const double *mean, const double *sd, const double *counts, double *m, double *v
    ) noexcept nogil


cdef class Density:
    cdef void log_densities(
        self, Py_ssize_t first, Py_ssize_t count, const double *theta, double *out
    ) noexcept nogil


cdef class Curve:
    cdef void inverse(
        self, Py_ssize_t n, const double *theta, double *value, double *slope
    ) noexcept nogil
    cdef void forward(self, Py_ssize_t n, const double *value, double *theta) noexcept nogil


cdef class Cells


cdef class Term:
    # Positive parameters, which the engine moves on the log scale.
    cdef double[::1] free

    cdef void contribute(self, State *s) noexcept nogil
    cdef double log_prior(self) noexcept nogil
    cdef void update(self, State *s, Cells cells) noexcept nogil


cdef class Cells:
    cdef VariancePrior prior
    cdef Bounds bounds
    cdef Density density
    cdef list terms
    cdef void *pointers[8]
    cdef Py_ssize_t count
    # δ², and then the terms' free parameters.
    cdef double *free[32]
    cdef Py_ssize_t free_count
    cdef double[::1] spread, sd, active
    cdef const Py_ssize_t[::1] anchored
    cdef const double[::1] anchor_mean, anchor_spread
    # Rows of each area's prior mean and variance between its bounds, and one of scratch.
    cdef double[:, ::1] moments

    cdef void refresh(self, State *s) noexcept nogil
    cdef void update_terms(self, State *s) noexcept nogil
    cdef double log_prior(self, const State *s) noexcept nogil
    cdef double log_normaliser(self, const State *s, bint moments) noexcept nogil
    cdef double log_joint(self, const State *s) noexcept nogil
    cdef void log_densities(
        self, const State *s, const double *mean, const double *spread, double *out
    ) noexcept nogil
    cdef void excess(
        self, const State *s, Py_ssize_t first, Py_ssize_t count, const double *theta, double *out
    ) noexcept nogil
