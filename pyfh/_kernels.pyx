"""The Fay-Herriot samplers' loops.

A chain is a state and a list of steps, each of which updates a part of it. The plain model's
steps are here; constraints and estimated variances bring theirs in `pyfh.sae`.
Everything is on the standardised scale of `pyfh.sae.core.scaled`.
"""

cimport cython
from libc.math cimport M_PI, erfc, fabs
from libc.string cimport memcpy

from pyfh._random cimport Stream, accept, fill_gamma, fill_normal, normal

import numpy as np


cdef extern from "areas.h" nogil:
    void pyfh_overrelax(const State *s)

cdef extern from "tails.h" nogil:
    enum:
        PYFH_TERMS
    const double PYFH_PIVOT
    void pyfh_exponentiate(double *x, Py_ssize_t n)


choose_level()
ROW = LANES


cdef void add_beta_prior(
    const State *s, const double *origin, double *matrix, double *vector
) noexcept nogil:
    """Add the prior's terms to the normal equations of β - origin (of β, if origin is NULL)."""
    cdef Py_ssize_t j, k
    if s.beta_precision == NULL:
        return
    for j in range(s.p):
        vector[j] += s.beta_pull[j]
        for k in range(s.p):
            matrix[j * s.p + k] += s.beta_precision[j * s.p + k]
            if origin != NULL:
                vector[j] -= s.beta_precision[j * s.p + k] * origin[k]


cdef double *address(const double[::1] values) except? NULL:
    return NULL if values is None else <double *> &values[0]


def aligned(Py_ssize_t rows, Py_ssize_t n):
    """Zeros that start on a cache line, so that no vector of them lies across two."""
    cdef double[::1] storage = np.zeros(rows * n + LANES)
    cdef Py_ssize_t start = LANES - (<size_t> &storage[0] // sizeof(double)) % LANES
    return storage.base[start:start + rows * n].reshape(rows, n)


cdef class Workspace:
    """The memory behind a `State`, for the arrays of `Scaled.padded`.

    `theta` has `spare` entries after the padded areas.
    """

    def __init__(self, data, Stream stream=None, Py_ssize_t spare=0):
        cdef State *s = &self.state
        cdef Py_ssize_t n = len(data.direct), p = len(data.design) // n
        self.data, self.stream = data, stream
        self.matrix, self.vector = np.zeros(p * p), np.zeros(p)
        partials = LANES * (p + 1) * (p + 2) // 2
        sizes = n, n, n, n, partials, n + spare, p, p + 1
        # One allocation, aligned for vector loads and clear of other threads' cache lines.
        self.storage = np.zeros(sum(sizes) + 3 * LANES)
        cdef double *base = address(self.storage)
        cdef Py_ssize_t start = 2 * LANES - (<size_t> base // sizeof(double)) % LANES
        cdef double *parts[8]
        for k in range(8):
            parts[k] = base + start
            start += sizes[k]
        s.n, s.p = n, p
        s.design, s.direct = address(data.design), address(data.direct)
        s.active = address(data.active)
        s.beta_precision, s.beta_pull = address(data.beta_precision), address(data.beta_pull)
        s.variance, s.mean, s.noise, s.normals = parts[0], parts[1], parts[2], parts[3]
        s.partials, s.theta, s.beta, s.cross = parts[4], parts[5], parts[6], parts[7]
        s.delta2 = 1
        if stream is not None:
            s.rng = &stream.rng
            fill_normal(s.rng, s.normals, n)
        memcpy(s.variance, address(data.variance), n * sizeof(double))
        self.theta = self.storage[s.theta - base:s.beta - base]

    def disperse(self):
        """Start from parameters spread more widely than a posterior's, and θ given them."""
        cdef State *s = &self.state
        cdef Py_ssize_t j
        for j in range(s.p):
            s.beta[j] = 3 * normal(s.rng)
        s.delta2 = exp(normal(s.rng))
        draw_areas(s)

    def regressions(self, const double[::1] delta2, double[:, ::1] terms, double[:, :, ::1] fits):
        """Weighted least squares at each δ², under β's prior.

        A row of `terms` gets Σ log v (plus a constant), log|precision| and r'Wr. `fits` gets the
        lower triangle of the precision with β̂ as one more row.
        """
        cdef State *s = &self.state
        cdef Py_ssize_t p = s.p, node, j
        cdef double *matrix = &self.matrix[0]
        cdef double sums[2]
        with nogil:
            for node in range(delta2.shape[0]):
                s.delta2 = delta2[node]
                normal_equations(s, matrix, s.beta)
                add_beta_prior(s, NULL, matrix, s.beta)
                memcpy(&fits[node, 0, 0], matrix, p * p * sizeof(double))
                factorise(matrix, s.beta, p)
                back_substitute(matrix, s.beta, p)
                memcpy(&fits[node, p, 0], s.beta, p * sizeof(double))
                # From the residuals: y'Wy less the explained part cancels for precise areas.
                deviance(s, sums)
                terms[node, 0], terms[node, 1], terms[node, 2] = sums[0], 0, sums[1]
                for j in range(p):
                    terms[node, 1] -= 2 * log(matrix[j * p + j])


def exponentiate(double[::1] x):
    """exp, in place. NumPy's is vectorised only on AVX-512, and would cost half of the draws."""
    pyfh_exponentiate(&x[0], x.shape[0])


def tail_terms():
    """The polynomial of `tails.h`, interpolated at Chebyshev points: accurate to about 1e-15."""
    points = np.polynomial.chebyshev.chebpts1(PYFH_TERMS)
    shifted = 2 * PYFH_PIVOT / (1 - points)
    values = [x * scaled_tail(x - PYFH_PIVOT) for x in shifted]
    return np.linalg.solve(np.vander(points, increasing=True), values)


cdef double scaled_tail(double x) noexcept:
    """(1 - Φ(x)) exp(x²/2); far out by Laplace's continued fraction."""
    cdef double fraction = x
    cdef int k
    if x < 3:
        return 0.5 * erfc(x / sqrt(2)) * exp(0.5 * x * x)
    for k in range(200, 0, -1):
        fraction = x + k / fraction
    return 1 / (fraction * sqrt(2 * M_PI))


def log_prior_density(VariancePrior prior, const double[::1] log_v):
    """The prior density of a log variance, up to a constant."""
    cdef double[::1] out = np.empty(log_v.shape[0])
    cdef Py_ssize_t i
    for i in range(log_v.shape[0]):
        out[i] = log_prior(&prior, log_v[i])
    return out.base


cdef class Step:
    """One update of a chain. A step may hold scratch space, so each chain has its own."""

    cdef void apply(self, State *s) noexcept nogil:
        pass

    cdef void settle(self) noexcept:
        """Fix any choices that the burn-in was to inform."""


cdef class Areas(Step):
    """θ given the parameters, when nothing constrains it."""

    cdef void apply(self, State *s) noexcept nogil:
        draw_areas(s)


cdef class OverrelaxedAreas(Step):
    """The same, leaning away from the last draw. No other step may have integrated θ out."""

    cdef void apply(self, State *s) noexcept nogil:
        pyfh_overrelax(s)


cdef double overrelaxed_gamma(Rng *rng, double shape, double current, double lean) noexcept nogil:
    """A Metropolis-Hastings move of a gamma variable, with a correlation of about `lean`.

    It is Adler's move on the variable's fourth root, which is nearly normal (Hawkins and Wixley).
    """
    cdef double d = shape - 0.25, root = 4 * sqrt(d), old = sqrt(sqrt(current * (1 / d)))
    cdef double z = (old - 1) * root, to = lean * z + sqrt(1 - lean * lean) * normal(rng)
    cdef double new = 1 + to * (1 / root), proposal = d * (new * new) * (new * new)
    cdef double log_ratio = 0.5 * (to * to - z * z) + current - proposal + 4 * d * log(new / old)
    return proposal if accept(rng, log_ratio) else current


def overrelaxed_gammas(Stream stream, double shape, double[::1] values, double lean):
    """Move each of these gamma variables once, in place."""
    cdef Py_ssize_t i
    for i in range(values.shape[0]):
        values[i] = overrelaxed_gamma(&stream.rng, shape, values[i], lean)


cdef class Regression(Step):
    """β and then δ² given θ: the Gibbs steps of Chen, Nandram and Cruze (2019).

    With `overrelax`, after the burn-in each draw leans away from the last (Adler 1981), by about
    as much as cancels the memory that θ carries from one to the next.
    """

    cdef VariancePrior prior
    # Random numbers for the next `left` iterations, which cost less by the array.
    cdef double[:, ::1] normals
    cdef double[::1] shapes, gammas
    cdef Py_ssize_t left
    cdef double *matrix
    cdef double *change
    # Each draw's correlation with the last, given θ.
    cdef double beta_lean, delta2_lean
    # Over the burn-in: iterations, and the sums of log δ², its squares and its squared jumps.
    cdef bint watching
    cdef double seen, total, squares, jumps, last

    def __init__(self, Workspace work, VariancePrior prior, double count, bint overrelax=False):
        self.prior, self.normals = prior, np.empty((64, work.state.p))
        self.shapes, self.gammas = np.full((2, 64), prior.shape + 0.5 * count)
        self.matrix, self.change = &work.matrix[0], &work.vector[0]
        # With few areas the fourth root of δ²'s gamma variable is too far from normal.
        self.watching, self.seen = overrelax and count >= 10, -10

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t j, k, p = s.p
        cdef double pull = 1 - self.beta_lean, noise = 1 - self.beta_lean * self.beta_lean
        cdef double squares = s.cross[p]
        if not self.left:
            self.renew(s.rng)
        self.left -= 1
        cdef const double *z = &self.normals[self.left, 0]
        if s.beta_precision == NULL:
            noise = sqrt(noise * s.delta2)
            for j in range(p):
                self.change[j] = pull * s.cross[j] + noise * z[j]
        else:
            for j in range(p):
                self.change[j] = s.cross[j] / s.delta2
                for k in range(p):
                    self.matrix[j * p + k] = (j == k) / s.delta2
            add_beta_prior(s, s.beta, self.matrix, self.change)
            factorise(self.matrix, self.change, p)
            for j in range(p):
                self.change[j] = pull * self.change[j] + sqrt(noise) * z[j]
            back_substitute(self.matrix, self.change, p)
        for j in range(p):
            s.beta[j] += self.change[j]
            squares += self.change[j] * (self.change[j] - 2 * s.cross[j])
        squares = draw_rate(s.rng, &self.prior, s.delta2) + 0.5 * fabs(squares)
        if self.delta2_lean:
            s.delta2 = squares / overrelaxed_gamma(
                s.rng, self.shapes[0], squares / s.delta2, self.delta2_lean
            )
        else:
            s.delta2 = squares / self.gammas[self.left]
        if self.watching:
            self.watch(log(s.delta2))

    cdef void renew(self, Rng *rng) noexcept nogil:
        self.left = self.normals.shape[0]
        fill_normal(rng, &self.normals[0, 0], self.left * self.normals.shape[1])
        if not self.delta2_lean:
            fill_gamma(rng, &self.shapes[0], &self.gammas[0], self.left)

    cdef void watch(self, double x) noexcept nogil:
        self.seen += 1
        if self.seen > 0:
            self.total += x
            self.squares += x * x
            self.jumps += (x - self.last) * (x - self.last)
        self.last = x

    cdef void settle(self) noexcept:
        cdef double variation, fresh
        if self.watching and self.seen >= 50:
            # One less the autocorrelation. For δ² it is about the square of what it is for β.
            variation = self.squares - self.total * self.total / self.seen
            fresh = self.jumps / (2 * variation)
            # The estimate is rough, and to lean too far costs less than to fall short.
            fresh = 0.92 * min(fresh, 1.0)
            if fresh > 0:
                self.delta2_lean = max(1 - 1 / fresh, -0.8)
                self.beta_lean = max(1 - 1 / sqrt(fresh), -0.5)
        self.watching = False


@cython.final
cdef class Chain:
    """Applies the steps in turn. They end with the one that draws θ."""

    cdef readonly Workspace work
    cdef list steps
    cdef void *pointers[16]
    cdef const double[:, ::1] units
    cdef double[:, ::1] theta_out, parameters_out
    cdef Py_ssize_t thin, wait, kept, room

    def __init__(self, Workspace work, steps, const double[:, ::1] units):
        self.work, self.steps, self.units = work, [], units
        for position, step in enumerate(steps):
            self.insert(position, step)

    def insert(self, Py_ssize_t position, Step step not None):
        if len(self.steps) == 16:
            raise ValueError("A chain holds at most 16 steps.")
        self.steps.insert(position, step)
        for k, step in enumerate(self.steps):
            self.pointers[k] = <void *> step

    def settle(self):
        """End the burn-in."""
        cdef Step step
        for step in self.steps:
            step.settle()

    def record(
        self, double[:, ::1] theta, double[:, ::1] parameters, Py_ssize_t thin, Py_ssize_t kept=0
    ):
        """From now on keep every `thin`-th state in the rows after the `kept`, until all are full.

        θ goes out in the user's units. A row of `parameters` is δ² and then β.
        """
        self.theta_out, self.parameters_out = theta, parameters
        self.thin = self.wait = thin
        self.kept, self.room = kept, theta.shape[0]

    def advance(self, Py_ssize_t iterations):
        cdef State *s = &self.work.state
        cdef Py_ssize_t k, count = len(self.steps)
        with nogil:
            for _ in range(iterations):
                for k in range(count):
                    (<Step> self.pointers[k]).apply(s)
                self.wait -= 1
                if self.wait == 0 and self.kept < self.room:
                    self.keep(s)

    cdef void keep(self, const State *s) noexcept nogil:
        cdef double *row = &self.parameters_out[self.kept, 0]
        report(s.theta, &self.units[0, 0], self.units.shape[1], &self.theta_out[self.kept, 0])
        row[0] = s.delta2
        memcpy(row + 1, s.beta, (self.parameters_out.shape[1] - 1) * sizeof(double))
        self.kept += 1
        self.wait = self.thin
