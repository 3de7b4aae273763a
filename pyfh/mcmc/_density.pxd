ctypedef double (*Function)(int, double *, void *) noexcept nogil


cdef class Argument:
    cdef object array
    cdef double[::1] values
    cdef Py_ssize_t size, references
    cdef object holding(self, const double *x)


cdef class Density:
    cdef readonly object source, lower, upper
    cdef readonly int size
    cdef readonly bint compiled
    cdef const double[::1] low, high
    cdef Function function
    cdef void *user_data
    cdef double at(self, double *x, Argument argument) except? 1e308 nogil


cdef object array_of(const double *x, Py_ssize_t size)
cdef double number(object value, str source) except? 1e308
