"""Transition kernels, and the loop that runs them."""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.string cimport memcpy

from pyfh._random cimport Stream, accept, uniform
from pyfh.mcmc._density cimport Argument, Density, array_of
from pyfh.mcmc._proposals cimport Context, Proposal, chain_rows, pick, receive

from copy import deepcopy

import numpy as np

from pyfh.errors import SamplingError


cdef extern from "Python.h" nogil:
    PyObject *item "PyTuple_GET_ITEM"(PyObject *, Py_ssize_t)


# A chain's state at one temperature. Each point is followed by its log density.
cdef struct Walker:
    Context *context
    PyObject *density
    PyObject *argument
    int size
    double beta
    double *x
    double *best
    double *y
    double *here
    double *there


cdef inline double evaluate(Walker *w) except? 1e308 nogil:
    w.y[w.size] = (<Density> w.density).at(w.y, <Argument> w.argument)
    return w.y[w.size]


cdef inline void move(Walker *w) noexcept nogil:
    memcpy(w.x, w.y, (w.size + 1) * sizeof(double))
    w.context.moves += 1
    if w.y[w.size] > w.best[w.size]:
        memcpy(w.best, w.y, (w.size + 1) * sizeof(double))


cdef class Step:
    """One transition that leaves the density, to the power beta, invariant."""

    cdef int step(self, Walker *w) except -1 nogil:
        raise NotImplementedError


cdef class Update(Step):
    """A step that changes one block, and counts each chain's tries and acceptances."""

    cdef const Py_ssize_t[::1] block
    cdef int size
    cdef double[:, ::1] rows
    cdef readonly object counts

    def __init__(self, block, int chains):
        self.block, self.size = np.array(block, dtype=np.intp), len(block)
        self.counts = chain_rows(chains, 2)
        self.rows = self.counts.base

    cdef inline void scatter(self, Walker *w) noexcept nogil:
        cdef int i
        memcpy(w.y, w.x, w.size * sizeof(double))
        for i in range(self.size):
            w.y[self.block[i]] = w.there[i]

    cdef inline void count(self, Walker *w, bint accepted) noexcept nogil:
        self.rows[w.context.chain, 0] += 1
        self.rows[w.context.chain, 1] += accepted


@cython.final
cdef class Metropolis(Update):
    """Propose, then accept or reject. In burn-in a `pilot` may take a share of the turns."""

    cdef Proposal proposal, pilot
    cdef bint whole
    cdef public double pilot_share

    def __init__(self, Proposal proposal not None, Proposal pilot, block, int size, int chains):
        Update.__init__(self, block, chains)
        self.proposal, self.pilot = proposal, proposal if pilot is None else pilot
        self.whole = list(block) == list(range(size))

    cdef int step(self, Walker *w) except -1 nogil:
        cdef bint accepted
        if self.pilot_share > 0 and uniform(w.context.rng) < self.pilot_share:
            return self.attempt(w, self.pilot)
        accepted = self.attempt(w, self.proposal)
        self.count(w, accepted)
        return accepted

    cdef int attempt(self, Walker *w, Proposal proposal) except -1 nogil:
        cdef Context *c = w.context
        cdef double *here = w.x if self.whole else w.here
        cdef double *there = w.y if self.whole else w.there
        cdef bint accepted = False
        cdef int i
        if not self.whole:
            for i in range(self.size):
                here[i] = w.x[self.block[i]]
        proposal.draw(c, here, there)
        if not self.whole:
            self.scatter(w)
        c.log_ratio = w.beta * (evaluate(w) - w.x[w.size])
        if c.log_ratio > -INFINITY:
            c.log_ratio += proposal.hastings(c, here, there)
            accepted = accept(c.rng, c.log_ratio)
        if accepted:
            move(w)
        proposal.learn(c, accepted)
        return accepted


@cython.final
cdef class Conditional(Update):
    """A Gibbs step, from a user's `draw(rng, x)`."""

    cdef object draw

    def __init__(self, draw, block, int chains):
        Update.__init__(self, block, chains)
        self.draw = draw

    cdef int step(self, Walker *w) except -1 nogil:
        with gil:
            drawn = self.draw(<object> w.context.generator, array_of(w.x, w.size))
            receive(drawn, w.there, self.size, "A Gibbs draw")
            self.scatter(w)
            if evaluate(w) == -INFINITY:
                raise SamplingError(
                    f"A Gibbs draw moved to {array_of(w.y, w.size).tolist()}, where the density "
                    "is zero. Draw from the conditional of log_density, within the bounds."
                )
        move(w)
        self.count(w, True)
        return 0


@cython.final
cdef class Series(Step):
    """Every part in turn or, given `weights`, one part at random."""

    cdef tuple parts
    cdef int count
    cdef const double[::1] weights
    cdef bint random

    def __init__(self, parts, weights=None):
        self.parts, self.count = tuple([<Step?> part for part in parts]), len(parts)
        self.weights, self.random = weights, weights is not None

    cdef int step(self, Walker *w) except -1 nogil:
        cdef int k
        if self.random:
            k = pick(w.context.rng, &self.weights[0], self.count)
            return (<Step> item(<PyObject *> self.parts, k)).step(w)
        for k in range(self.count):
            (<Step> item(<PyObject *> self.parts, k)).step(w)
        return 0


cdef enum:
    # Which end of the ladder a state touched last; one not yet seen at the cold end is NEW.
    NEW
    COLD
    HOT


@cython.final
cdef class Chain:
    """A state for each temperature, coldest first, and the steps that move them.

    `states` has a row for each, the point and then its log density. `swaps` counts the tries and
    acceptances between neighbours, and `round_trips` the states that went up the ladder and back.
    """

    cdef readonly object states, best, betas, swaps
    cdef public long long round_trips
    cdef Density density
    cdef Argument argument
    cdef tuple steps
    cdef Stream stream
    cdef object seed, generator
    cdef bint calls_python
    cdef Context context
    cdef Walker walker
    cdef double[:, ::1] rows, swap_counts
    cdef double[::1] beta, memory
    cdef signed char[::1] ends
    cdef int rungs, parity
    cdef double[:, :, :] points
    cdef double[:, :] log_densities
    cdef Py_ssize_t kept, thin, wait
    cdef char padding[64]

    def __init__(self, int index, Density density, steps, betas, state, seed, generator):
        cdef int size = density.size, width = size + 1
        self.density, self.argument, self.seed = density, Argument(size), seed
        self.steps, self.rungs = tuple([<Step?> step for step in steps]), len(steps)
        self.stream, self.generator = Stream(seed), generator
        self.calls_python = generator is not None or not density.compiled
        self.beta = self.betas = np.array(betas, dtype=float)
        self.swap_counts = self.swaps = np.zeros((self.rungs - 1, 2))
        self.ends = np.zeros(self.rungs, np.int8)
        self.memory = memory = np.zeros((5 + self.rungs) * width + 16)
        self.best = memory[4 * width : 5 * width]
        self.rows = self.states = memory[5 * width : (5 + self.rungs) * width].reshape(-1, width)
        self.best[:] = self.states[:] = state
        self.context = Context(
            &self.stream.rng, <PyObject *> generator, index, 0, &self.memory[0], 0
        )
        self.walker = Walker(
            &self.context, <PyObject *> density, <PyObject *> self.argument, size, 1, NULL,
            &self.memory[4 * width], &self.memory[3 * width], &self.memory[2 * width],
            &self.memory[width],
        )

    def copy(self):
        """A chain that will go on as this one would, and leave it where it is."""
        cdef Chain twin = Chain(
            self.context.chain, self.density, self.steps, self.betas, self.best, self.seed,
            deepcopy(self.generator),
        )
        twin.stream.rng, twin.parity = self.stream.rng, self.parity
        twin.rows[:] = self.rows
        twin.ends[:] = self.ends
        return twin

    def record(self, points, log_densities, Py_ssize_t thin):
        """From now on keep every `thin`-th iteration, in (rung, draw, ...) arrays, until full."""
        self.points, self.log_densities = points, log_densities
        self.kept, self.thin, self.wait = 0, thin, thin

    def advance(self, Py_ssize_t iterations):
        if self.calls_python:
            self.run(iterations)
        else:
            with nogil:
                self.run(iterations)

    cdef int run(self, Py_ssize_t iterations) except -1 nogil:
        cdef int rung
        cdef Py_ssize_t _
        for _ in range(iterations):
            for rung in range(self.rungs):
                self.walker.x, self.walker.beta = &self.rows[rung, 0], self.beta[rung]
                (<Step> item(<PyObject *> self.steps, rung)).step(&self.walker)
            if self.rungs > 1:
                self.swap()
            self.wait -= 1
            if self.wait == 0 and self.kept < self.points.shape[1]:
                self.keep()
        return 0

    cdef void keep(self) noexcept nogil:
        cdef int rung, i
        for rung in range(self.points.shape[0]):
            for i in range(self.walker.size):
                self.points[rung, self.kept, i] = self.rows[rung, i]
            self.log_densities[rung, self.kept] = self.rows[rung, self.walker.size]
        self.kept, self.wait = self.kept + 1, self.thin

    cdef void swap(self) noexcept nogil:
        """Offer swaps to the even and the odd pairs by turns, which carries states far."""
        cdef int k, i, size = self.walker.size
        cdef double gain
        for k in range(self.parity, self.rungs - 1, 2):
            gain = (self.beta[k] - self.beta[k + 1]) * (self.rows[k + 1, size] - self.rows[k, size])
            self.swap_counts[k, 0] += 1
            if accept(self.context.rng, gain):
                self.swap_counts[k, 1] += 1
                self.ends[k], self.ends[k + 1] = self.ends[k + 1], self.ends[k]
                for i in range(size + 1):
                    self.rows[k, i], self.rows[k + 1, i] = self.rows[k + 1, i], self.rows[k, i]
        self.parity = 1 - self.parity
        self.context.moves += 1
        self.round_trips += self.ends[0] == HOT
        self.ends[0] = COLD
        if self.ends[self.rungs - 1] == COLD:
            self.ends[self.rungs - 1] = HOT


def scan(const double[::1] log_weights, const double[::1] log_uniforms, double current):
    """The loop of `mixture.independence_scan`."""
    cdef Py_ssize_t[::1] path = np.empty(log_weights.shape[0], dtype=np.intp)
    cdef Py_ssize_t i, held = -1
    if log_uniforms.shape[0] != path.shape[0]:
        raise ValueError("Each proposal needs one uniform.")
    for i in range(path.shape[0]):
        if log_uniforms[i] <= log_weights[i] - current:
            held, current = i, log_weights[i]
        path[i] = held
    return path.base
