"""Four Markov chains of a latent Gaussian model, which advance side by side.

A chain's state is its parameters, and standard normals z that the factor of the Gaussian
approximation turns into the effects. An iteration proposes parameters with z held, and then moves z
by split Hamiltonian dynamics (Shahbaba, Lan, Johnson and Neal 2014).
"""

from libc.math cimport INFINITY, M_PI_2, exp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from pyfh._kernels cimport choose_level
from pyfh._random cimport Stream, accept, fill_normal, uniform
from pyfh.sae.core._sparse cimport Factor, Rows
from pyfh.sae.engines.latent._weight cimport (
    Weight, pyfh_add_all, pyfh_add_terms, pyfh_lane_sums, pyfh_multiply_all,
)

import numpy as np

from pyfh.sae.core._sparse import aligned
from pyfh.sae.engines.latent._weight import Following


cdef extern from "latent.h" nogil:
    void pyfh_kick(const double *force, double time, double most, Py_ssize_t n, double *speed)
    void pyfh_rotate(double angle, Py_ssize_t n, double *z, double *speed, double *copy)
    void pyfh_dense_times(
        const double *X, Py_ssize_t rows, Py_ssize_t p, const double *b, double *out
    )
    void pyfh_add_transposed(
        const double *X, Py_ssize_t rows, Py_ssize_t p, const double *g, double *out
    )
    void pyfh_keep(const int64_t *mask, const double *source, Py_ssize_t count, double *to)


choose_level()

# No kick changes a speed by more sds than this, so that a chain can leave a steep wall.
cdef double HARDEST_KICK = 6
# This share of the moves takes three times the steps, for where the approximation fits worst.
# Half of those go a quarter as far.
cdef double CAREFUL = 0.1


cdef class State:
    """`t` is the cells within their bounds."""

    cdef double[:, ::1] z, x, t, weights
    cdef double log_weight[4]
    # Of the parameters: their log likelihood in the approximation.
    cdef double log_likelihood[4]
    cdef Factor factor

    def __init__(self, Factor factor, normals, size, cells, terms):
        self.z, self.x = aligned(normals), aligned(size)
        self.t, self.weights, self.factor = aligned(cells), aligned(terms), factor


cdef class Given:
    """The 1, the coefficients b that the factor leaves out, and Xb, which end x (see `layout.py`).

    The form is (x, b)'[F R; R' C](x, b), where F = LSL'. With d = SL⁻¹Rb, x is L⁻ᵀ(z - d), and
    integrating it out leaves b'Cb - d'Sd. The weight gains that over b's standard normal.
    """

    cdef Rows columns, rows
    cdef const int[::1] row, column, term
    cdef const double[::1] value
    cdef const double[:, ::1] X
    cdef double[:, ::1] signs, pull, d, v, product
    cdef Py_ssize_t first, count

    def __init__(self, given):
        self.columns, self.rows = Rows(given.columns), Rows(given.rows)
        self.row, self.column, self.term, self.value = given.terms
        self.X, self.first, self.count = given.X, len(given.signs), 1 + given.X.shape[1]
        self.signs, self.pull, self.d, self.v, self.product = (
            aligned(self.columns.count) for _ in range(5)
        )
        np.asarray(self.signs)[:self.first] = given.signs[:, None]

    cdef void back(
        self, Factor factor, const double *weights, double *x, double *log_weight
    ) noexcept nogil:
        cdef double *pull = &self.pull[0, 0]
        cdef double *d = &self.d[0, 0]
        cdef Py_ssize_t k, n = 4 * self.first
        for k in range(4):
            x[n + k] = 1
        pyfh_dense_times(
            &self.X[0, 0], self.X.shape[0], self.X.shape[1], x + n + 4, x + n + 4 * self.count
        )
        self.columns.apply(x, pull)
        pyfh_add_terms(
            self.value.shape[0], &self.row[0], &self.column[0], &self.term[0], &self.value[0],
            weights, x, pull,
        )
        pyfh_add_all(pull + n, -1, x + n, 4 * self.count, pull + n)
        pyfh_lane_sums(x + n, pull + n, -0.5, self.count, log_weight)
        factor.solve_lower(pull)
        pyfh_multiply_all(pull, &self.signs[0, 0], n, d)
        pyfh_lane_sums(pull, d, 0.5, self.first, log_weight)
        factor.constrain(x, False)
        pyfh_add_all(x, -1, d, n, x)
        factor.solve_upper(x)

    cdef void forward(self, Factor factor, double *force) noexcept nogil:
        """From the slope in the last x to that in z and b."""
        cdef double *v = &self.v[0, 0]
        cdef Py_ssize_t k, n = 4 * self.first
        factor.solve_lower(force)
        pyfh_multiply_all(force, &self.signs[0, 0], n, v)
        pyfh_add_all(v, -1, &self.d[0, 0], n, v)
        factor.solve_upper(v)
        self.rows.apply(v, &self.product[0, 0])
        pyfh_add_all(force + n, -1, &self.product[0, 0], 4 * self.rows.count, force + n)
        pyfh_add_all(force + n, -1, &self.pull[self.first, 0], 4 * self.count, force + n)
        pyfh_add_transposed(
            &self.X[0, 0], self.X.shape[0], self.X.shape[1], force + n + 4 * self.count,
            force + n + 4,
        )
        factor.constrain(force, True)
        for k in range(4):
            force[n + k] = 0


cdef inline void keep(const int64_t *mask, double[:, ::1] new, double[:, ::1] old) noexcept nogil:
    pyfh_keep(mask, &new[0, 0], new.shape[0], &old[0, 0])


cdef class Chains:
    """`accepted` adds up the chances of the parameters' moves, and of the effects'."""

    cdef Weight weight
    cdef Stream stream
    cdef State now, new
    cdef Given given
    cdef Rows picked
    cdef double[:, ::1] speed, force, recorded
    cdef Py_ssize_t size
    cdef int64_t mask[4]
    cdef double[::1] chances
    cdef readonly object accepted

    def __init__(self, target, Stream stream, Py_ssize_t terms):
        self.weight = (Following if target.following else Weight)(target)
        self.stream, self.picked = stream, Rows(target.picked)
        self.given = target.given and Given(target.given)
        (cells, size), self.size = target.rows.shape, target.normals
        self.now, self.new = (
            State(target.factor(), self.size, size, cells, terms) for _ in range(2)
        )
        self.speed, self.recorded = aligned(self.size), aligned(self.picked.count)
        self.force = aligned(size)
        self.chances = self.accepted = np.zeros(2)

    def start(self, const double[:, ::1] weights, double spread):
        """At these parameters, and at normals of this sd. Returns the log weights."""
        np.asarray(self.now.z)[:] = spread * self.stream.normal(4 * self.size).reshape(-1, 4)
        self.visit(self.now, &self.now.z[0, 0], &weights[0, 0])
        return np.array(self.now.log_weight)

    cdef void visit(self, State state, const double *z, const double *weights) noexcept nogil:
        """Fill in a state, but for its z, at new parameters."""
        cdef double logs[12]
        cdef int k
        memcpy(&state.weights[0, 0], weights, 4 * state.weights.shape[0] * sizeof(double))
        state.factor.factorise(weights)
        state.factor.measure(logs)
        self.weight.aim(state.factor, weights)
        for k in range(4):
            state.log_likelihood[k] = -0.5 * (logs[k] + logs[4 + k] + logs[8 + k])
        memcpy(&state.x[0, 0], z, 4 * self.size * sizeof(double))
        self.weigh(state, state)

    cdef void colour(self, State state, State parameters) noexcept nogil:
        """Turn the normals in its x into the effects."""
        state.log_weight = [0, 0, 0, 0]
        if self.given is None:
            parameters.factor.back(&state.x[0, 0], True)
        else:
            self.given.back(
                parameters.factor, &parameters.weights[0, 0], &state.x[0, 0], state.log_weight
            )

    cdef void weigh(self, State state, State parameters) noexcept nogil:
        self.colour(state, parameters)
        self.weight.evaluate(
            &state.x[0, 0], parameters.factor, &parameters.weights[0, 0], NULL, state.log_weight
        )
        memcpy(&state.t[0, 0], self.weight.cells.t, self.weight.cells.size * sizeof(double))

    cdef void judge(self, double *log_ratio, int kind) noexcept nogil:
        """Take the new state in the lanes that Metropolis accepts, and mark them in `mask`."""
        cdef int k
        for k in range(4):
            log_ratio[k] += self.new.log_weight[k] - self.now.log_weight[k]
            if not self.new.log_weight[k] + self.new.log_likelihood[k] < INFINITY:
                log_ratio[k] = -INFINITY
            self.mask[k] = -<int64_t> accept(&self.stream.rng, log_ratio[k])
            if log_ratio[k] > -INFINITY:
                self.chances[kind] += 0.25 * exp(min(log_ratio[k], 0.0))
            if self.mask[k]:
                self.now.log_weight[k] = self.new.log_weight[k]
        keep(self.mask, self.new.x, self.now.x)
        keep(self.mask, self.new.t, self.now.t)

    cdef void move_parameters(
        self, const double *weights, double *log_prior, double *current
    ) noexcept nogil:
        cdef double log_ratio[4]
        cdef int k
        self.visit(self.new, &self.now.z[0, 0], weights)
        for k in range(4):
            log_ratio[k] = log_prior[k] + self.new.log_likelihood[k]
            log_ratio[k] -= current[k] + self.now.log_likelihood[k]
        self.judge(log_ratio, 0)
        if self.mask[0] & self.mask[1] & self.mask[2] & self.mask[3]:
            self.now.factor.L, self.new.factor.L = self.new.factor.L, self.now.factor.L
        else:
            keep(self.mask, self.new.factor.L, self.now.factor.L)
        keep(self.mask, self.new.factor.own, self.now.factor.own)
        keep(self.mask, self.new.weights, self.now.weights)
        for k in range(4):
            if self.mask[k]:
                current[k], self.now.log_likelihood[k] = log_prior[k], self.new.log_likelihood[k]
            log_prior[k], self.new.log_likelihood[k] = log_ratio[k], 0

    cdef void kick(self, double time) noexcept nogil:
        """By the log weight's slope in the normals."""
        cdef double *force = &self.force[0, 0]
        self.colour(self.new, self.now)
        self.weight.evaluate(
            &self.new.x[0, 0], self.now.factor, &self.now.weights[0, 0], force, NULL
        )
        if self.given is None:
            self.now.factor.forward(force)
        else:
            self.given.forward(self.now.factor, force)
        pyfh_kick(force, time, HARDEST_KICK, 4 * self.size, &self.speed[0, 0])

    cdef void move_effects(self, const double[:, ::1] kicks) noexcept nogil:
        """About a quarter turn, after which z would be independent if the weight were constant."""
        cdef double *z = &self.new.z[0, 0]
        cdef double *speed = &self.speed[0, 0]
        cdef double log_ratio[4]
        cdef double care = uniform(&self.stream.rng), turned = 0, due
        cdef int part, parts = 3 if care < CAREFUL else 1, k
        cdef double angle = M_PI_2 * (0.85 + 0.35 * uniform(&self.stream.rng)) / parts
        if care < CAREFUL / 2:
            angle /= 4
        memcpy(z, &self.now.z[0, 0], 4 * self.size * sizeof(double))
        fill_normal(&self.stream.rng, speed, 4 * self.size)
        log_ratio = [0, 0, 0, 0]
        pyfh_lane_sums(z, z, 0.5, self.size, log_ratio)
        pyfh_lane_sums(speed, speed, 0.5, self.size, log_ratio)
        self.weight.aim(self.now.factor, &self.now.weights[0, 0])
        for part in range(parts):
            for k in range(kicks.shape[1]):
                due = angle * (part + kicks[0, k])
                pyfh_rotate(due - turned, 4 * self.size, z, speed, &self.new.x[0, 0])
                self.kick(angle * kicks[1, k])
                turned = due
        pyfh_rotate(angle * parts - turned, 4 * self.size, z, speed, &self.new.x[0, 0])
        self.weigh(self.new, self.now)
        pyfh_lane_sums(z, z, -0.5, self.size, log_ratio)
        pyfh_lane_sums(speed, speed, -0.5, self.size, log_ratio)
        self.judge(log_ratio, 1)
        keep(self.mask, self.new.z, self.now.z)

    def run(
        self, const double[:, :, ::1] weights, double[:, ::1] log_prior, double[::1] current,
        const Py_ssize_t[::1] ends, const double[:, ::1] kicks, Py_ssize_t[::1] held,
    ):
        """Iteration i tries the proposals of the parameters from `ends[i]` up to `ends[i + 1]`.

        `log_prior` is each one's, over the density of proposing it, and `current` the same of the
        chains' own. It is replaced by the log of Metropolis's ratio. `held` gets the last proposal
        that each chain accepted, if it accepted any.
        `kicks` is a row of their times and one of their lengths, in a move of length 1.
        """
        cdef Py_ssize_t iteration, move, k
        with nogil:
            for iteration in range(ends.shape[0] - 1):
                for move in range(ends[iteration], ends[iteration + 1]):
                    self.move_parameters(&weights[move, 0, 0], &log_prior[move, 0], &current[0])
                    for k in range(4):
                        if self.mask[k]:
                            held[k] = move
                if kicks is not None:
                    self.move_effects(kicks)

    def record(self, double[:, :] t, double[:, :] picked):
        """Copy out the areas, and some entries of x, for as many chains as these have rows."""
        cdef Py_ssize_t i, k
        self.picked.apply(&self.now.x[0, 0], &self.recorded[0, 0])
        for k in range(t.shape[0]):
            for i in range(t.shape[1]):
                t[k, i] = self.now.t[i, k]
            for i in range(picked.shape[1]):
                picked[k, i] = self.recorded[i, k]
