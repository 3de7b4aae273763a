cdef extern from "sparse.h" nogil:
    ctypedef struct Layout "pyfh_pattern":
        int size, supernodes, negative, border
        const int *start
        const int *row
        const int *first
        const int *owner
        const int *back
        const Py_ssize_t *back_start


cdef class Pattern:
    cdef Layout layout
    cdef readonly object start
    cdef readonly int[::1] row
    cdef int[::1] first, owner, back
    cdef Py_ssize_t[::1] back_start

    cdef void find_supernodes(self)
    cdef void find_updates(self)
    cdef inline int find(self, int low, int end, int row) noexcept


cdef class Factor:
    cdef Pattern pattern
    cdef int fixed
    cdef const double[::1] values
    cdef const double[:, ::1] shapes
    cdef const int[::1] ends, places, own_places
    # `own` is the precision of each independent node.
    cdef double[:, ::1] base, L, own
    cdef readonly object entries

    cdef void factorise(self, const double *weights) noexcept nogil
    cdef void measure(self, double *out) noexcept nogil
    cdef void constrain(self, double *x, bint transposed) noexcept nogil
    cdef void solve_lower(self, double *x) noexcept nogil
    cdef void solve_upper(self, double *x) noexcept nogil
    cdef void back(self, double *x, bint centred) noexcept nogil
    cdef void forward(self, double *x) noexcept nogil


cdef class Rows:
    cdef const int[::1] start, column
    cdef const double[::1] value
    cdef int count

    cdef void apply(self, const double *x, double *out) noexcept nogil
