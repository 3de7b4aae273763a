from cpython.object cimport PyObject

from pyfh._random cimport Rng


# What a proposal needs of the chain that it moves. The vectors hold one block's coordinates.
cdef struct Context:
    Rng *rng
    PyObject *generator  # NumPy's, for users' functions
    int chain
    long long moves  # changes whenever the state does
    double *work
    double log_ratio  # of the step just decided


cdef class Proposal:
    cdef readonly int size
    # A row for each chain, so that all chains share one object from their own threads.
    cdef double[:, ::1] rows
    cdef readonly object state
    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil
    cdef double log_q(self, Context *c, const double *here, const double *there) except? 1e308 nogil
    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil
    cdef void learn(self, Context *c, bint accepted) noexcept nogil


cdef object chain_rows(int chains, int width)
cdef int pick(Rng *rng, const double *weights, int count) noexcept nogil
cdef int receive(object values, double *out, int size, str source) except -1
