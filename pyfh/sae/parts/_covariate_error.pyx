"""Covariates measured with error, with their true values integrated out."""

from libc.math cimport exp, log

from pyfh._kernels cimport State, VariancePrior, draw_gaussian, log_prior as log_density_of
from pyfh._random cimport accept, normal, uniform
from pyfh.sae.core._cells cimport Cells, Term

import numpy as np


cdef class CovariateTerm(Term):
    """`covariates` are `Noisy`; `free` is the variance of each one's true value about its mean."""

    cdef const double[:, ::1] observed, error, slopes, trades
    cdef const double[:, :, ::1] others
    cdef const double[::1] per_unit
    # By covariate and area: the prior mean, and the true value's expected error and variance.
    cdef double[:, ::1] prior_mean, shift, variance
    # By covariate: the variance at which those were found, and the observed values' log density.
    cdef double[::1] seen, log_density
    cdef double[::1] matrix, vector, before

    def __init__(self, covariates, slopes, trades, per_unit):
        width = max([noisy.others.shape[1] for noisy in covariates])
        self.slopes, self.per_unit = slopes, per_unit
        self.trades = np.ascontiguousarray(trades)
        self.observed = np.array([noisy.observed for noisy in covariates])
        self.error = np.array([noisy.error for noisy in covariates])
        self.others = np.array(
            [np.pad(c.others, ((0, 0), (0, width - c.others.shape[1]))) for c in covariates]
        )
        self.prior_mean, self.shift, self.variance = np.zeros((3, len(slopes), len(per_unit)))
        self.free, self.seen, self.log_density = np.outer([0.5, 0, 0], np.ones(len(slopes)))
        self.matrix, self.vector = np.zeros(width * width), np.zeros(width)
        self.before = np.zeros(len(per_unit))

    cdef void shrink(self, Py_ssize_t c) noexcept nogil:
        cdef double weight, gap, total = 0, product = 1
        cdef Py_ssize_t i
        for i in range(self.per_unit.shape[0]):
            weight = 1 / (self.error[c, i] + self.free[c])
            gap = self.prior_mean[c, i] - self.observed[c, i]
            self.shift[c, i] = self.error[c, i] * weight * gap
            self.variance[c, i] = self.error[c, i] * weight * self.free[c]
            total, product = total - gap * gap * weight, product * weight
            if not 1e-100 < product < 1e100:
                total, product = total + log(product), 1
        self.seen[c], self.log_density[c] = self.free[c], 0.5 * (total + log(product))

    cdef double slope(self, const State *s, Py_ssize_t c) noexcept nogil:
        cdef double total = self.slopes[c, 0]
        cdef Py_ssize_t j
        for j in range(s.p):
            total += self.slopes[c, 1 + j] * s.beta[j]
        return total

    cdef void contribute(self, State *s) noexcept nogil:
        cdef Py_ssize_t c, i
        cdef double slope, loading
        for c in range(self.free.shape[0]):
            if self.free[c] != self.seen[c]:
                self.shrink(c)
            slope = self.slope(s, c)
            for i in range(self.per_unit.shape[0]):
                loading = slope * self.per_unit[i]
                s.effect[i] += loading * self.shift[c, i]
                s.spread[i] += loading * loading * self.variance[c, i]

    cdef double log_prior(self) noexcept nogil:
        # Flat on the variance near 0, where one flat on the sd would leave the slope improper.
        cdef VariancePrior prior = VariancePrior(1, 0, 1)
        cdef double total = 0
        cdef Py_ssize_t c
        for c in range(self.free.shape[0]):
            total += log_density_of(&prior, log(self.free[c])) + self.log_density[c]
        return total

    cdef void update(self, State *s, Cells cells) noexcept nogil:
        """Propose each prior mean from the observed covariate alone, and let θ judge it."""
        cdef Py_ssize_t c, i
        cdef double before
        for c in range(self.free.shape[0]):
            self.trade(s, cells, c)
            before = cells.log_joint(s) - self.log_density[c]
            for i in range(self.before.shape[0]):
                self.before[i] = self.prior_mean[c, i]
            self.draw_mean(s, c)
            self.shrink(c)
            cells.refresh(s)
            if not accept(s.rng, cells.log_joint(s) - self.log_density[c] - before):
                for i in range(self.before.shape[0]):
                    self.prior_mean[c, i] = self.before[i]
                self.shrink(c)
                cells.refresh(s)

    cdef (double, double) averages(self, const State *s, Py_ssize_t c) noexcept nogil:
        """The share of a covariate's variation that counts, and the spread per squared slope."""
        cdef double kept = 0, whole = 0, doubt = 0, weight
        cdef Py_ssize_t i, n = self.per_unit.shape[0]
        for i in range(n):
            weight = self.per_unit[i] * self.per_unit[i]
            doubt += weight * self.variance[c, i]
            weight *= self.observed[c, i] * self.observed[c, i]
            kept += weight * self.free[c] / (self.error[c, i] + self.free[c])
            whole += weight
        return kept / whole, doubt / n

    cdef void trade(self, State *s, Cells cells, Py_ssize_t c) noexcept nogil:
        """Walk along the ridge on which the slope and δ² make up for a change of the variance."""
        cdef double before = cells.log_joint(s), variance = self.free[c], delta2 = s.delta2
        cdef double slope = self.slope(s, c), kept, doubt, now_kept, now_doubt, change
        cdef Py_ssize_t j
        kept, doubt = self.averages(s, c)
        self.free[c] *= exp(exp(-2 * uniform(s.rng)) * normal(s.rng))
        self.shrink(c)
        now_kept, now_doubt = self.averages(s, c)
        change = slope * (kept / now_kept - 1)
        s.delta2 += slope * slope * doubt - (slope + change) * (slope + change) * now_doubt
        for j in range(s.p):
            s.beta[j] += change * self.trades[c, j]
        if s.delta2 > 0:
            cells.refresh(s)
            before -= log(kept * delta2 / now_kept / s.delta2)
            if accept(s.rng, cells.log_joint(s) - before):
                return
        self.free[c], s.delta2 = variance, delta2
        for j in range(s.p):
            s.beta[j] -= change * self.trades[c, j]
        cells.refresh(s)

    cdef void draw_mean(self, State *s, Py_ssize_t c) noexcept nogil:
        cdef Py_ssize_t q = self.vector.shape[0], i, j, k
        cdef double weighted
        self.matrix[:] = 0
        self.vector[:] = 0
        for i in range(self.before.shape[0]):
            for j in range(q):
                weighted = self.others[c, i, j] / (self.error[c, i] + self.free[c])
                self.vector[j] += weighted * self.observed[c, i]
                for k in range(j + 1):
                    self.matrix[j * q + k] += weighted * self.others[c, i, k]
        # A column that only pads the design is zero.
        for j in range(q):
            self.matrix[j * q + j] += self.matrix[j * q + j] == 0
        draw_gaussian(s.rng, &self.matrix[0], &self.vector[0], q)
        for i in range(self.before.shape[0]):
            self.prior_mean[c, i] = 0
            for j in range(q):
                self.prior_mean[c, i] += self.others[c, i, j] * self.vector[j]
