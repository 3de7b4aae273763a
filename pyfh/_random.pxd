from libc.stdint cimport uint64_t


cdef extern from "rng.h" nogil:
    ctypedef struct Ziggurats "pyfh_ziggurats":
        double edge[2][1025]
        double height[2][1025]

    ctypedef struct Rng "pyfh_rng":
        uint64_t state[4]
        uint64_t lanes[3][8]
        uint64_t counter
        const Ziggurats *tables
        double credit[128]

    double uniform "pyfh_uniform"(Rng *rng)
    double normal "pyfh_normal"(Rng *rng)
    double exponential "pyfh_exponential"(Rng *rng)
    double gamma "pyfh_gamma"(Rng *rng, double shape)
    bint accept "pyfh_accept"(Rng *rng, double log_ratio)


cdef void fill_normal(Rng *rng, double *out, Py_ssize_t n) noexcept nogil
cdef void fill_exponential(Rng *rng, double *out, Py_ssize_t n) noexcept nogil
cdef void fill_gamma(Rng *rng, const double *shape, double *out, Py_ssize_t n) noexcept nogil
cdef void fill_truncated(
    Rng *rng, const double *mean, const double *sd, const double *low, const double *high,
    double *out, Py_ssize_t n,
) noexcept nogil
cdef double truncated(Rng *rng, double mean, double sd, double low, double high) noexcept nogil


cdef class Stream:
    cdef Rng rng
    # Keeps two threads' streams off one cache line.
    cdef char padding[64]
