from pyfh._kernels cimport State


cdef extern from "redraw.h" nogil:
    ctypedef struct Rows "pyfh_rows":
        double *sign
        double *anchor
        double *width
        double *weight
        double *knee
        double *cap
        double *usual
        double *lever
        const double *theta
        const double *centre
        const double *sd
        double *x
        double *proposal
        double *per_sd
        double *depth
        double *drawn
        double *speed
        double *slope


# One total. Its areas lie from `first` to `last` in the rows, and in the runs before `runs`.
cdef struct Total:
    Py_ssize_t first, last, runs
    # `span` is the amount less the anchors' share of it.
    double amount, span, firmness
    # Untilted, the sum would fall short of the amount by about `gap` less the areas' pull.
    double gap, variance
    double tilt, room_mean, room_sd
    bint slack
    Py_ssize_t taken


cdef class Redraw:
    cdef Rows rows
    cdef Total *totals
    cdef Py_ssize_t count, size, tries
    cdef bint rooms, in_order
    cdef double[:, ::1] gathered
    # The kind of standard variates that `drawn` holds, and the kind that the last draw began with.
    cdef int ready, wanted
    # The most bounds that any area has.
    cdef int sides
    cdef const double[::1] lower, upper, weights
    cdef const Py_ssize_t[:, ::1] runs
    cdef object storage

    cdef void condition(self, const State *s, double *centre, double *sd) noexcept nogil
    cdef void gather(self, const State *s, const double *centre, const double *sd) noexcept nogil
    cdef void aim(self, Total *total, double gap) noexcept nogil
    cdef void find_tilts(self) noexcept nogil
    cdef void fit(self, const State *s, const double *centre, const double *sd) noexcept nogil
    cdef void move(self, State *s, const double *centre, const double *sd) noexcept nogil
    cdef bint meet(self, const State *s, const Total *total, double *room) noexcept nogil
    cdef bint swap(self, const State *s, const Total *total, double *room) noexcept nogil
    cdef void success(self, double *mean, double *least) noexcept nogil
