"""Proposals: how to draw `there` from `here`, and the density q(here → there) of doing so."""

cimport cython
from libc.math cimport INFINITY, exp, fabs, log, sqrt

from pyfh._random cimport Stream, gamma, normal, uniform
from pyfh.mcmc._density cimport array_of, number

import math

import numpy as np

from pyfh.errors import InputError, SamplingError


cdef extern from "Python.h" nogil:
    PyObject *item "PyTuple_GET_ITEM"(PyObject *, Py_ssize_t)


cdef object chain_rows(int chains, int width):
    # The spare columns keep two chains off one cache line.
    return np.zeros((chains, width + 16))[:, :width]


cdef int pick(Rng *rng, const double *weights, int count) noexcept nogil:
    """An index, drawn with `weights` that sum to one."""
    cdef double u = uniform(rng)
    cdef int i, chosen = 0
    for i in range(count - 1):
        u -= weights[i]
        chosen += u >= 0
    return chosen


cdef int receive(object values, double *out, int size, str source) except -1:
    """Check and copy what a user's function drew."""
    cdef const double[:] drawn
    cdef int i
    array = np.asarray(values)
    if array.size != size or array.dtype.kind not in "biuf":
        raise InputError(
            f"{source} must return {size} real number{'s' * (size > 1)}, but returned {values!r}."
        )
    drawn = array.astype(float, copy=False).ravel()
    for i in range(size):
        if not fabs(drawn[i]) < INFINITY:
            raise SamplingError(f"{source} returned {array.tolist()}, which is not finite.")
        out[i] = drawn[i]
    return 0


cdef inline double add_logs(double a, double b) noexcept nogil:
    if a < b:
        a, b = b, a
    return a if b == -INFINITY else a + log(1 + exp(b - a))


cdef inline double half_power(double base, int halves) noexcept nogil:
    """base^(halves/2)"""
    cdef double result = sqrt(base) if halves & 1 else 1
    while halves > 1:
        halves >>= 1
        if halves & 1:
            result *= base
        base *= base
    return result


cdef inline double displace(
    Context *c, int size, const double *origin, const double *root, double scale, double *out
) noexcept nogil:
    """Set out = origin + scale·z·root for a standard normal row z, and return |scale·z|²."""
    cdef double squares = 0, total, z, p, q, r, s
    cdef const double *row
    cdef int i, j, fours = size & ~3
    for i in range(size):
        c.work[i] = scale * normal(c.rng)
        squares += c.work[i] * c.work[i]
    # Four columns at a time keep the processor's adders busy.
    for j in range(0, fours, 4):
        p = q = r = s = 0
        for i in range(size):
            z, row = c.work[i], root + i * size + j
            p, q, r, s = p + z * row[0], q + z * row[1], r + z * row[2], s + z * row[3]
        out[j], out[j + 1] = origin[j] + p, origin[j + 1] + q
        out[j + 2], out[j + 3] = origin[j + 2] + r, origin[j + 3] + s
    for j in range(fours, size):
        total = 0
        for i in range(size):
            total += c.work[i] * root[i * size + j]
        out[j] = origin[j] + total
    return squares


cdef inline double distance(
    int size, const double *origin, const double *inverse, const double *x
) noexcept nogil:
    """|(x − origin)·inverse|², the squared Mahalanobis distance."""
    cdef double squares = 0, total, gap, a, b, c, d
    cdef const double *row
    cdef int i, j, fours = size & ~3
    for j in range(0, fours, 4):
        a = b = c = d = 0
        for i in range(size):
            gap, row = x[i] - origin[i], inverse + i * size + j
            a, b, c, d = a + gap * row[0], b + gap * row[1], c + gap * row[2], d + gap * row[3]
        squares += (a * a + b * b) + (c * c + d * d)
    for j in range(fours, size):
        total = 0
        for i in range(size):
            total += (x[i] - origin[i]) * inverse[i * size + j]
        squares += total * total
    return squares


cdef class Proposal:
    """The base, whose draws count as symmetric unless `hastings` says otherwise."""

    def __init__(self, int size, int chains, int width):
        self.size = size
        self.state = chain_rows(chains, width)
        self.rows = self.state.base

    def forget(self):
        """Drop whatever was remembered about the chains' present states."""

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        raise NotImplementedError

    cdef double log_q(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        raise NotImplementedError

    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        """log q(there → here) − log q(here → there), for the draw just made."""
        return 0

    cdef void learn(self, Context *c, bint accepted) noexcept nogil:
        pass


cdef double asymmetry(
    Proposal proposal, Context *c, const double *here, const double *there
) except? 1e308 nogil:
    cdef double forward = proposal.log_q(c, here, there)
    if forward == -INFINITY:
        with gil:
            raise SamplingError(
                f"A proposal drew {array_of(there, proposal.size).tolist()} from "
                f"{array_of(here, proposal.size).tolist()}, where its own density is zero. "
                "Its log_density takes the new point first."
            )
    return proposal.log_q(c, there, here) - forward


@cython.final
cdef class Walk(Proposal):
    """A Gaussian step. Its state is each chain's scale, and the steps that have tuned it."""

    cdef const double[:, ::1] root, inverse
    cdef double log_peak
    cdef public double acceptance  # the rate to tune the scale to; 0 holds it fixed

    def __init__(self, int size, int chains):
        Proposal.__init__(self, size, chains, 2)
        self.state[:, 0] = 1

    def reshape(self, frame):
        self.root, self.inverse = frame.root, frame.inverse
        self.log_peak = -frame.log_volume - self.size / 2.0 * math.log(2 * math.pi)

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        displace(c, self.size, here, &self.root[0, 0], self.rows[c.chain, 0], there)
        return 0

    cdef double log_q(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        cdef double scale = self.rows[c.chain, 0]
        cdef double squares = distance(self.size, here, &self.inverse[0, 0], there)
        return self.log_peak - self.size * log(scale) - 0.5 * squares / (scale * scale)

    cdef void learn(self, Context *c, bint accepted) noexcept nogil:
        cdef double *row = &self.rows[c.chain, 0]
        cdef double rate = self.acceptance
        if rate > 0:
            row[1] += 1
            row[0] *= exp(0.5 * (accepted - rate) / sqrt(rate * (1 - rate) * (row[1] + 5)))
            row[0] = min(max(row[0], 1e-30), 1e30)


@cython.final
cdef class Axes(Proposal):
    """The pilot: a step along each row of a root in turn, each with a scale that tunes itself.

    Its state is the next row, the scales, and each row's run of rejections.
    """

    cdef const double[:, ::1] root
    cdef public bint tuning

    def __init__(self, int size, int chains):
        Proposal.__init__(self, size, chains, 1 + 2 * size)
        self.scales[:] = 1
        self.tuning = True

    @property
    def scales(self):
        return self.state[:, 1 : 1 + self.size]

    def reshape(self, frame):
        self.root = frame.root

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        cdef double *row = &self.rows[c.chain, 0]
        cdef int j, axis = <int> row[0]
        # Two humps, at the best length for a unit normal, waste no call on a tiny step.
        cdef double step = (2.2 if uniform(c.rng) < 0.5 else -2.2) + 0.7 * normal(c.rng)
        for j in range(self.size):
            there[j] = here[j] + step * row[1 + axis] * self.root[axis, j]
        return 0

    cdef void learn(self, Context *c, bint accepted) noexcept nogil:
        cdef double *row = &self.rows[c.chain, 0]
        cdef int axis = <int> row[0]
        cdef double *scale = row + 1 + axis
        cdef double *rejections = scale + self.size
        row[0] = (axis + 1) % self.size
        if not self.tuning:
            return
        # The mild factors balance at a third accepted. The bold ones cross powers of ten, when
        # the density is seen to be flat, a long climb, or far narrower than the step.
        if not accepted:
            rejections[0] += 1
            scale[0] *= 0.25 if rejections[0] > 2 and c.log_ratio < -100 else 0.89
        else:
            scale[0] *= 2.5 if c.log_ratio > 4 or fabs(c.log_ratio) < 0.02 else 1.26
            rejections[0] = 0
        scale[0] = min(max(scale[0], 1e-30), 1e30)


cdef enum:
    # A Student's state: log q of the last draw, then of the chain's state, and when that was.
    DRAWN
    HELD
    HELD_AT


@cython.final
cdef class Student(Proposal):
    """Independent draws from a mixture of multivariate t densities; normal if df is infinite."""

    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] roots, inverses
    cdef const double[::1] weights, log_peaks, peaks
    cdef double df, log_top
    cdef int count, halves
    cdef readonly object mixture

    def __init__(self, int size, int chains):
        Proposal.__init__(self, size, chains, 3)

    def reshape(self, mixture):
        self.mixture = mixture
        self.means, self.roots, self.inverses = mixture.means, mixture.roots, mixture.inverses
        self.weights, self.log_peaks, self.df = mixture.weights, mixture.log_peaks, mixture.df
        self.count, self.log_top = self.weights.shape[0], mixture.log_peaks.max()
        self.peaks = np.exp(mixture.log_peaks - self.log_top)
        self.halves = <int> self.df + self.size if self.df < 100 and self.df % 1 == 0 else 0
        self.forget()

    def forget(self):
        self.state[:, HELD_AT] = -1

    cdef inline double falloff(self, double squares) noexcept nogil:
        if self.df == INFINITY:
            return 0.5 * squares
        return 0.5 * (self.df + self.size) * log(1 + squares / self.df)

    cdef inline double term(self, int k, const double *x) noexcept nogil:
        """Component k's density over the highest peak, for a whole number df."""
        cdef double squares = distance(self.size, &self.means[k, 0], &self.inverses[k, 0, 0], x)
        return self.peaks[k] * half_power(self.df / (self.df + squares), self.halves)

    cdef void shares(self, const double *x, double *out) noexcept nogil:
        """Each component's share of the density at x; equal shares if all underflow."""
        cdef double total = 0
        cdef int k
        for k in range(self.count):
            out[k] = self.term(k, x) + 1e-300
            total += out[k]
        for k in range(self.count):
            out[k] /= total

    cdef double at(self, const double *x) noexcept nogil:
        cdef double total = 0, squares
        cdef int k
        # A sum of powers is several times quicker than a sum of logarithms, unless it underflows.
        if self.halves:
            for k in range(self.count):
                total += self.term(k, x)
            if total > 1e-280:
                return self.log_top + log(total)
        total = -INFINITY
        for k in range(self.count):
            squares = distance(self.size, &self.means[k, 0], &self.inverses[k, 0, 0], x)
            total = add_logs(total, self.log_peaks[k] - self.falloff(squares))
        return total

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        cdef int k = pick(c.rng, &self.weights[0], self.count) if self.count > 1 else 0
        cdef double scale = 1, squares
        if self.df < INFINITY:
            scale = sqrt(0.5 * self.df / gamma(c.rng, 0.5 * self.df))
        squares = displace(c, self.size, &self.means[k, 0], &self.roots[k, 0, 0], scale, there)
        self.rows[c.chain, DRAWN] = (
            self.at(there) if self.count > 1 else self.log_peaks[0] - self.falloff(squares)
        )
        return 0

    cdef double log_q(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        return self.at(there)

    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        cdef double *row = &self.rows[c.chain, 0]
        if row[HELD_AT] != c.moves:
            row[HELD], row[HELD_AT] = self.at(here), c.moves
        return row[HELD] - row[DRAWN]

    cdef void learn(self, Context *c, bint accepted) noexcept nogil:
        cdef double *row = &self.rows[c.chain, 0]
        if accepted:
            row[HELD], row[HELD_AT] = row[DRAWN], c.moves

    def sample(self, Stream stream, Py_ssize_t n):
        """`n` draws and the log density of each."""
        cdef double[:, ::1] points = np.empty((n, self.size))
        cdef double[::1] log_q = np.empty(n), work = np.empty(self.size)
        cdef Context c
        cdef Py_ssize_t i
        c.rng, c.chain, c.work = &stream.rng, 0, &work[0]
        for i in range(n):
            self.draw(&c, NULL, &points[i, 0])
            log_q[i] = self.rows[0, DRAWN]
        return points.base, log_q.base

    def evaluate(self, const double[:, ::1] points):
        """The log density of each row."""
        cdef double[::1] out = np.empty(points.shape[0])
        cdef Py_ssize_t i
        for i in range(points.shape[0]):
            out[i] = self.at(&points[i, 0])
        return out.base


cdef enum:
    # A Local's state: its last component and log Jacobian, and then every component's share.
    CHOSEN
    JACOBIAN
    SHARES


@cython.final
cdef class Local(Proposal):
    """A move within one of a Student's components, chosen by its share of the density here.

    It is a step of that component's shape or else a stretch from its centre, of a random length.
    These follow a funnel, a ridge or a heavy tail beyond where the Student itself proposes.
    """

    cdef Student student
    cdef public double stretching  # the share of the moves that are stretches

    def __init__(self, Student student not None, int most_components):
        Proposal.__init__(self, student.size, len(student.state), SHARES + most_components)
        self.student, self.stretching = student, 1

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        cdef double *row = &self.rows[c.chain, 0]
        cdef double length = exp(1 - 2 * uniform(c.rng)) / sqrt(self.size), factor
        cdef int j, k = 0
        if self.student.count > 1:
            self.student.shares(here, row + SHARES)
            k = pick(c.rng, row + SHARES, self.student.count)
        row[CHOSEN], row[JACOBIAN] = k, 0
        if uniform(c.rng) >= self.stretching:
            displace(c, self.size, here, &self.student.roots[k, 0, 0], 1.5 * length, there)
            return 0
        length *= 2 * normal(c.rng)
        row[JACOBIAN], factor = self.size * length, exp(length)
        for j in range(self.size):
            there[j] = self.student.means[k, j] + factor * (here[j] - self.student.means[k, j])
        return 0

    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        cdef double *row = &self.rows[c.chain, 0]
        cdef double *share = row + SHARES + <int> row[CHOSEN]
        cdef double before = share[0]
        if self.student.count == 1:
            return row[JACOBIAN]
        self.student.shares(there, row + SHARES)
        return row[JACOBIAN] + log(share[0] / before)


@cython.final
cdef class Written(Proposal):
    """A user's `draw(rng, here)` and `log_density(there, here)`."""

    cdef object drawer, density
    cdef bint symmetric

    def __init__(self, int size, draw, log_density, bint symmetric):
        Proposal.__init__(self, size, 0, 0)
        self.drawer, self.density, self.symmetric = draw, log_density, symmetric

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        with gil:
            drawn = self.drawer(<object> c.generator, array_of(here, self.size))
            return receive(drawn, there, self.size, "A proposal's draw")

    cdef double log_q(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        cdef double value
        with gil:
            returned = self.density(array_of(there, self.size), array_of(here, self.size))
            value = number(returned, "A proposal's log_density")
            if not value < INFINITY:
                raise SamplingError(
                    f"A proposal's log_density returned {value} for the move from "
                    f"{array_of(here, self.size).tolist()} "
                    f"to {array_of(there, self.size).tolist()}."
                )
            return value

    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        return 0 if self.symmetric else asymmetry(self, c, here, there)


@cython.final
cdef class Blend(Proposal):
    """One of several proposals, judged by the density of the whole mixture.

    Its state is the part that each chain chose last.
    """

    cdef readonly tuple parts
    cdef readonly object shares
    cdef const double[::1] weights, log_weights
    cdef int count

    def __init__(self, parts, weights, int chains):
        Proposal.__init__(self, parts[0].size, chains, 1)
        self.parts, self.count = tuple([<Proposal?> part for part in parts]), len(parts)
        self.shares, self.weights, self.log_weights = weights, weights, np.log(weights)

    cdef int draw(self, Context *c, const double *here, double *there) except -1 nogil:
        cdef int k = pick(c.rng, &self.weights[0], self.count)
        self.rows[c.chain, 0] = k
        return (<Proposal> item(<PyObject *> self.parts, k)).draw(c, here, there)

    cdef double log_q(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        cdef double total = -INFINITY, term
        cdef int k
        for k in range(self.count):
            term = (<Proposal> item(<PyObject *> self.parts, k)).log_q(c, here, there)
            total = add_logs(total, self.log_weights[k] + term)
        return total

    cdef double hastings(
        self, Context *c, const double *here, const double *there
    ) except? 1e308 nogil:
        return asymmetry(self, c, here, there)

    cdef void learn(self, Context *c, bint accepted) noexcept nogil:
        (<Proposal> item(<PyObject *> self.parts, <int> self.rows[c.chain, 0])).learn(c, accepted)
