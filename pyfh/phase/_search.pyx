"""The figure of merit of a trial basis: the mean rms of its fits to a set of objects."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free, malloc

from pyfh.phase._callable cimport low_level
from pyfh.phase._fitting cimport polish
from pyfh.phase._formulas cimport POL_BASIS, WIDTH, Curve, Formula, independent

cdef double TOLERANCE = 1e-6


@cython.final
cdef class Objective:
    """Basis functions are affine in the trial values x.

    At row i, function f is base[i, f] plus design[i, k]·x[k] over k in spans[f]:spans[f + 1].
    The first `checks` rows are the angles at which the conditions are enforced. Object j has
    rows offsets[j]:offsets[j + 1] of the rest, and weights that add up to 1.
    """

    cdef Formula formula
    cdef const double[:, ::1] base, design, starts, box
    cdef const double[::1] values, weights
    cdef const Py_ssize_t[::1] spans, offsets
    cdef Py_ssize_t checks, longest
    cdef bint tied
    cdef double slack

    def __init__(
        self, int formula, base, design, spans, checks, values, weights, offsets, starts, box,
        tied, slack,
    ):
        self.formula, self.checks, self.tied, self.slack = <Formula>formula, checks, tied, slack
        self.base, self.design, self.spans = base, design, spans
        self.values, self.weights, self.offsets = values, weights, offsets
        self.starts, self.box = starts, box
        self.longest = np.diff(offsets).max()

    cdef inline double function(self, Py_ssize_t row, int f, const double* x) noexcept nogil:
        cdef double total = self.base[row, f]
        cdef Py_ssize_t k
        for k in range(self.spans[f], self.spans[f + 1]):
            total += self.design[row, k] * x[k]
        return total

    cdef bint meets_conditions(self, const double* x) noexcept nogil:
        cdef double now, before = INFINITY
        cdef Py_ssize_t row
        cdef int f
        if self.formula == POL_BASIS:
            for row in range(self.checks):
                now = self.function(row, 0, x)
                if not now > 0:
                    return False
                now = self.function(row, 1, x) / now
                if now > before:
                    return False
                before = now
            return True
        for f in range(3):
            before = INFINITY
            for row in range(self.checks):
                now = self.function(row, f, x)
                if now > before + self.slack:
                    return False
                before = now
            if before < -self.slack:
                return False
        return x[self.spans[3] - 1] <= 0

    cdef double at(self, const double* x) noexcept nogil:
        cdef Curve curve
        cdef double p[WIDTH]
        cdef double total = 0
        cdef Py_ssize_t i, j, first, objects = self.offsets.shape[0] - 1
        cdef int f
        if not self.meets_conditions(x):
            return INFINITY
        # Chains on several threads share this object, so each call has its own scratch.
        cdef double* terms = <double*>malloc(self.longest * WIDTH * sizeof(double))
        if terms == NULL:
            return INFINITY
        for j in range(objects):
            first = self.offsets[j]
            curve = independent(
                self.formula, self.offsets[j + 1] - first, terms,
                &self.values[first], &self.weights[first],
            )
            for i in range(curve.n):
                for f in range(self.spans.shape[0] - 1):
                    terms[WIDTH * i + f] = self.function(self.checks + first + i, f, x)
            for f in range(WIDTH):
                p[f] = self.starts[j, f]
            total += sqrt(polish(&curve, p, &self.box[0, 0], &self.box[1, 0], self.tied, TOLERANCE))
        free(terms)
        return total / objects

    def mean_rms(self, const double[::1] x):
        return self.at(&x[0])

    def compiled(self):
        """The figure of merit as pyfh.mcmc takes it."""
        return low_level(<void*>merit, self)


cdef double merit(int dimension, double* x, void* objective) noexcept nogil:
    return -(<Objective>objective).at(x)
