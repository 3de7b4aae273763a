"""Student t area effects, as normals whose precisions are Gamma(df/2, rate df/2)."""

from libc.math cimport exp, lgamma, log, sqrt

from pyfh._kernels cimport State, Workspace
from pyfh._random cimport accept, fill_gamma
from pyfh.sae.core._cells cimport Cells, Term

import numpy as np


cdef inline double log_sd(double df) noexcept nogil:
    """Roughly the sd of a precision's log, whose mean is about -1/df."""
    return sqrt(2 / (df - 1))


cdef class StudentTerm(Term):
    """With `df` = 0 it is learned: `free` is then df - 2, and `values` holds df.

    A change of df moves the precisions so that each keeps its place in their distribution.
    """

    cdef double df, sums
    cdef double[::1] values, precision, log_precision
    cdef double[:, ::1] rows

    def __init__(self, Workspace work, values, Py_ssize_t areas, double df):
        self.values, self.df = values, df or 2 + 8 * work.dispersal
        self.free = np.full(len(values), self.df - 2)
        self.values[:] = self.df
        self.precision, self.log_precision = np.ones(areas), np.zeros(areas)
        self.rows, self.sums = np.ones((6, work.state.n)), -areas

    cdef void contribute(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        if self.free.shape[0] and self.free[0] + 2 != self.df:
            self.change_df(self.free[0] + 2)
        for i in range(self.precision.shape[0]):
            s.spread[i] += s.delta2 * (1 / self.precision[i] - 1)

    cdef void change_df(self, double df) noexcept nogil:
        cdef double growth = log_sd(df) / log_sd(self.df)
        cdef Py_ssize_t i
        self.sums = 0
        for i in range(self.precision.shape[0]):
            self.log_precision[i] = (self.log_precision[i] + 1 / self.df) * growth - 1 / df
            self.precision[i] = exp(self.log_precision[i])
            self.sums += self.log_precision[i] - self.precision[i]
        self.values[0] = self.df = df

    cdef double log_prior(self) noexcept nogil:
        if not self.free.shape[0]:
            return 0
        cdef double half = self.df / 2
        cdef double each = half * log(half) - lgamma(half) + log(log_sd(self.df))
        cdef double precisions = self.precision.shape[0] * each + half * self.sums
        return 2 * log(self.free[0]) - 0.1 * self.free[0] + precisions

    cdef void update(self, State *s, Cells cells) noexcept nogil:
        self.propose(s, cells, 1)
        if cells.bounds.sides:
            # Against a bound, the distance from the mean says little about the precision.
            cells.refresh(s)
            self.propose(s, cells, 0)

    cdef void propose(self, State *s, Cells cells, double trust) noexcept nogil:
        """From each precision's conditional in the plain model, or with no `trust` its prior."""
        cdef double *shape = &self.rows[0, 0]
        cdef double *squares = &self.rows[1, 0]
        cdef double *proposal = &self.rows[2, 0]
        cdef double *spread = &self.rows[3, 0]
        cdef double gap, others, log_proposal, log_ratio
        cdef Py_ssize_t i, n = self.precision.shape[0]
        for i in range(n):
            shape[i] = 0.5 * (self.df + trust * s.active[i])
        fill_gamma(s.rng, shape, proposal, n)
        for i in range(n):
            gap = trust * s.active[i] * (s.theta[i] - s.mean[i])
            others = max(s.spread[i] - s.delta2 / self.precision[i], 0.0)
            squares[i] = gap * gap / (s.delta2 + others)
            proposal[i] *= 2 / (self.df + squares[i])
            spread[i] = s.delta2 / proposal[i] + others
        cells.log_densities(s, s.mean, spread, &self.rows[4, 0])
        cells.log_densities(s, s.mean, s.spread, &self.rows[5, 0])
        self.sums = 0
        for i in range(n):
            log_proposal = log(proposal[i])
            log_ratio = self.rows[4, i] - self.rows[5, i] + 0.5 * (
                squares[i] * (proposal[i] - self.precision[i])
                - trust * s.active[i] * (log_proposal - self.log_precision[i])
            )
            if accept(s.rng, log_ratio):
                self.precision[i], self.log_precision[i] = proposal[i], log_proposal
            self.sums += self.log_precision[i] - self.precision[i]
