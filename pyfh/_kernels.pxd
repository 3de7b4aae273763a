from libc.math cimport exp, log, sqrt

from pyfh._random cimport Rng, gamma


cdef extern from "areas.h" nogil:
    enum:
        LANES "PYFH_LANES"

    ctypedef struct State "pyfh_state":
        Py_ssize_t n, p
        const double *design
        const double *direct
        const double *active
        const double *beta_precision
        const double *beta_pull
        double *variance
        double *theta
        double *mean
        double *beta
        double delta2
        double *cross
        double *normals
        double *noise
        double *partials
        Rng *rng

    # A module that uses these loops calls choose_level once.
    int choose_level "pyfh_choose_level"()
    void predict "pyfh_predict"(const State *s)
    void draw_areas "pyfh_draw_areas"(const State *s)
    void conditionals "pyfh_conditionals"(const State *s, double *centre, double *sd)
    void cross "pyfh_cross"(const State *s)
    void normal_equations "pyfh_normal_equations"(const State *s, double *matrix, double *vector)
    void deviance "pyfh_deviance"(const State *s, double *out)
    void report "pyfh_report"(const double *theta, const double *units, Py_ssize_t n, double *out)


# A prior on a variance v. With scale = 0 it is the inverse gamma v^(-shape-1) exp(-rate/v),
# which covers the flat priors. Otherwise v | ξ ~ IG(shape, ξ) and ξ ~ Gamma(shape, 1/scale).
cdef struct VariancePrior:
    double shape
    double rate
    double scale


cdef inline double log_prior(const VariancePrior *prior, double log_v) noexcept nogil:
    """The density of log v, up to a constant."""
    if prior.scale:
        return prior.shape * (log_v - 2 * log(prior.scale + exp(log_v)))
    return -prior.shape * log_v - (prior.rate * exp(-log_v) if prior.rate else 0)


cdef inline double draw_rate(Rng *rng, const VariancePrior *prior, double current) noexcept nogil:
    """The rate of the inverse gamma prior, given the `current` variance."""
    if prior.scale:
        return gamma(rng, 2 * prior.shape) / (1 / prior.scale + 1 / current)
    return prior.rate


cdef inline void factorise(double *matrix, double *vector, Py_ssize_t p) noexcept nogil:
    """Overwrite a lower triangle with its Cholesky factor L, and the vector b with L⁻¹b.

    The diagonal is left as its reciprocal.
    """
    cdef Py_ssize_t i, j, k
    cdef double total
    for i in range(p):
        for j in range(i + 1):
            total = matrix[i * p + j]
            for k in range(j):
                total -= matrix[i * p + k] * matrix[j * p + k]
            matrix[i * p + j] = total * matrix[j * p + j] if j < i else 1 / sqrt(total)
        total = vector[i]
        for k in range(i):
            total -= matrix[i * p + k] * vector[k]
        vector[i] = total * matrix[i * p + i]


cdef inline void back_substitute(const double *factor, double *vector, Py_ssize_t p) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(p - 1, -1, -1):
        vector[i] *= factor[i * p + i]
        for k in range(i):
            vector[k] -= factor[i * p + k] * vector[i]


cdef void add_beta_prior(
    const State *s, const double *origin, double *matrix, double *vector
) noexcept nogil


cdef double *address(const double[::1] values) except? NULL


cdef class Workspace:
    cdef State state
    cdef object data
    cdef object stream
    cdef object storage
    cdef readonly object theta
    cdef double[::1] matrix
    cdef double[::1] vector


cdef class Step:
    cdef void apply(self, State *s) noexcept nogil
    cdef void settle(self) noexcept
