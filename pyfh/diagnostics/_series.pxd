from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy


cdef extern from "series.h" nogil:
    enum:
        BUCKETS "PYFH_BUCKETS"
        LAGS "PYFH_LAGS"

    ctypedef struct Extent "pyfh_extent":
        double least, most, sum

    # A module that uses these loops calls choose_level once.
    int choose_level "pyfh_choose_level"()
    void measure "pyfh_measure"(const double* x, Py_ssize_t n, Extent* out)
    void moments "pyfh_moments"(const double* x, Py_ssize_t n, double origin, double* out)
    void rescale "pyfh_rescale"(
        const double* x, Py_ssize_t n, double origin, double factor, double* out
    )
    void lagged "pyfh_lagged"(const double* x, Py_ssize_t n, Py_ssize_t first, double* out)
    void bucket "pyfh_bucket"(
        const double* x, Py_ssize_t n, double least, double factor, uint8_t* out
    )
    void short_keys "pyfh_short_keys"(
        const double* x, int32_t n, double origin, double factor, int32_t mask, int32_t* keys
    )


cdef inline void copy_columns(
    const double[:, :] table, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t pitch
) noexcept nogil:
    """Copy `count` columns from `first` on, each to its own row of `out`, `pitch` apart."""
    cdef Py_ssize_t n = table.shape[0], tile, q, i
    if table.strides[0] == sizeof(double):
        for q in range(count):
            memcpy(out + q * pitch, &table[0, first + q], n * sizeof(double))
        return
    for tile in range(0, n, 64):
        for q in range(count):
            for i in range(tile, min(tile + 64, n)):
                out[q * pitch + i] = table[i, first + q]
