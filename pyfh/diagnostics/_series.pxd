from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef extern from "series.h" nogil:
    enum:
        BUCKETS "PYFH_BUCKETS"
        DIGIT "PYFH_DIGIT"
        LAGS "PYFH_LAGS"

    ctypedef struct Extent "pyfh_extent":
        double least, most, sum

    ctypedef struct Ruler "pyfh_ruler":
        double middle, factor, sum, squares

    # A module that uses these loops calls choose_level once.
    int choose_level "pyfh_choose_level"()
    void measure "pyfh_measure"(const double* x, Py_ssize_t n, Extent* out)
    void moments "pyfh_moments"(const double* x, Py_ssize_t n, double origin, double* out)
    void rescale "pyfh_rescale"(
        const double* x, Py_ssize_t n, double origin, double factor, double* out
    )
    void lagged "pyfh_lagged"(const double* x, Py_ssize_t n, Py_ssize_t first, double* out)
    void distribute "pyfh_distribute"(
        const double* x, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t step, Py_ssize_t count,
        Ruler* rulers, uint8_t* codes,
    )
    void tally "pyfh_tally"(const uint8_t* codes, Py_ssize_t n, Py_ssize_t* sizes)
    void count_below "pyfh_count_below"(const double* x, Py_ssize_t n, int64_t* below)
    void digits "pyfh_digits"(
        const double* x, Py_ssize_t n, double origin, double factor, uint32_t* keys
    )
