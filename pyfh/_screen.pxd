cimport cython


@cython.final
cdef class Tally:
    cdef const double[:, ::1] draws
    # Rows of the sums in each half of the chain, of the squares, and of the squared jumps.
    cdef double[:, ::1] sums
    cdef Py_ssize_t thin, length, done

    cdef void catch_up(self, Py_ssize_t made) noexcept nogil
