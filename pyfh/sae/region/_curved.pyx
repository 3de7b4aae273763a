"""θ given the parameters, when the likelihood is not Gaussian or the totals are not linear in θ.

Every move is a Metropolis-Hastings step, proposed for all the areas at once.
"""

from libc.math cimport exp, sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport State, Step, choose_level, conditionals
from pyfh._random cimport fill_exponential, fill_normal, fill_truncated, uniform
from pyfh.sae.core._cells cimport Bounds, Cells, Curve

import numpy as np


cdef extern from "exp.h" nogil:
    double pyfh_ln(double x)


choose_level()


# The areas at some θ: their likelihoods' excess, and their values and slopes on the curve.
cdef struct Place:
    double *theta
    double *excess
    double *value
    double *slope


cdef class CurvedAreas(Step):
    """One sweep. `limits` is a `Limits`, and `matchings` is as in `ConstrainedAreas`."""

    cdef Cells cells
    cdef Curve curve
    cdef Bounds bounds
    cdef const double[::1] lower, upper, weight, amounts, firmness
    cdef const int[::1] singles, total
    cdef const int[:, :, ::1] matchings
    cdef double[:, ::1] rows
    cdef double[::1] gaps
    cdef Place now, next
    cdef double *centre
    cdef double *sd
    cdef double *reach
    cdef double *noise
    cdef double *test
    cdef Py_ssize_t round

    def __init__(self, Cells cells, Curve curve, limits, matchings):
        n = len(limits.lower) - limits.rooms
        self.cells, self.curve, self.matchings = cells, curve or Curve(), matchings
        self.lower, self.upper, self.weight = limits.lower, limits.upper, limits.weight
        self.amounts, self.firmness = limits.amounts, limits.firmness
        ends = np.where(limits.free, [limits.lower, limits.upper], [[-np.inf], [np.inf]])
        self.bounds = Bounds(*ends[:, :n])
        self.singles, self.total = limits.singles()[0], limits.total.astype(np.intc)
        self.rows, self.gaps = np.ones((12, len(limits.lower) + 8)), np.zeros(len(limits.amounts))
        self.now = Place(NULL, &self.rows[0, 0], &self.rows[1, 0], &self.rows[2, 0])
        self.next = Place(&self.rows[3, 0], &self.rows[4, 0], &self.rows[5, 0], &self.rows[6, 0])
        self.centre, self.sd, self.reach = &self.rows[7, 0], &self.rows[8, 0], &self.rows[9, 0]
        self.noise, self.test = &self.rows[10, 0], &self.rows[11, 0]

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        cdef double *middle = self.noise
        self.now.theta = s.theta
        self.evaluate(s, &self.now)
        conditionals(s, self.centre, self.sd)
        self.bounds.cut(self.centre, self.sd, s.active, middle, self.reach)
        for i in range(s.n):
            self.reach[i] = sqrt(self.reach[i])
        if self.singles.shape[0]:
            fill_truncated(
                s.rng, self.centre, self.sd, &self.lower[0], &self.upper[0], self.next.theta, s.n
            )
            self.single_moves(s, False)
        if self.singles.shape[0] and self.cells.density is not None:
            fill_normal(s.rng, self.next.theta, s.n)
            for i in range(s.n):
                self.next.theta[i] = s.theta[i] + 2.4 * self.reach[i] * self.next.theta[i]
            self.single_moves(s, True)
        if not self.matchings.shape[2]:
            return
        # From here `reach` is a precision, in the units of the totals.
        self.curve.inverse(s.n, middle, self.next.value, self.next.slope)
        for i in range(s.n):
            self.reach[i] *= self.weight[i] * self.next.slope[i]
            self.reach[i] = 1 / (self.reach[i] * self.reach[i])
        for i in range(self.firmness.shape[0]):
            self.reach[s.n + i] = self.firmness[i]
        for _ in range(3):
            self.pair_moves(s)

    cdef void evaluate(self, const State *s, Place *place) noexcept nogil:
        self.cells.excess(s, 0, s.n, place.theta, place.excess)
        if self.amounts.shape[0]:
            self.curve.inverse(s.n, place.theta, place.value, place.slope)

    cdef inline double gain(self, const State *s, Py_ssize_t i) noexcept nogil:
        """The rise in an entry's Gaussian log density from now to next; NaN beyond its bounds."""
        cdef double before = self.now.theta[i], after = self.next.theta[i], precision
        if not self.lower[i] <= after <= self.upper[i]:
            return sqrt(-1.0)
        if i >= s.n:
            return 0.5 * self.firmness[i - s.n] * (before - after) * (before + after)
        precision = 1 / (self.sd[i] * self.sd[i])
        return 0.5 * precision * (before - after) * (before + after - 2 * self.centre[i])

    cdef inline void take(self, Py_ssize_t i) noexcept nogil:
        self.now.theta[i], self.now.excess[i] = self.next.theta[i], self.next.excess[i]
        self.now.value[i], self.now.slope[i] = self.next.value[i], self.next.slope[i]

    cdef void single_moves(self, State *s, bint walked) noexcept nogil:
        """Judge the areas that can move alone. Unless `walked`, they came from their normals."""
        cdef Py_ssize_t k, i, room
        cdef double log_ratio
        self.evaluate(s, &self.next)
        fill_exponential(s.rng, self.test, s.n)
        for k in range(self.singles.shape[0]):
            i = self.singles[k]
            log_ratio = self.next.excess[i] - self.now.excess[i]
            if walked:
                log_ratio += self.gain(s, i)
            room = s.n + self.total[i]
            if room >= s.n:
                self.next.theta[room] = (
                    s.theta[room] - self.weight[i] * (self.next.value[i] - self.now.value[i])
                )
                log_ratio += self.gain(s, room)
            if self.test[i] >= -log_ratio:
                self.take(i)
                if room >= s.n:
                    s.theta[room] = self.next.theta[room]

    cdef void pair_moves(self, State *s) noexcept nogil:
        """Pass a random amount within each pair, which keeps their sum on the user's scale."""
        cdef Py_ssize_t count = self.matchings.shape[2], size = self.lower.shape[0], k, i, j
        cdef const int *first = &self.matchings[self.round, 0, 0]
        cdef const int *second = first + count
        cdef double scale = 4 * exp(-1.5 * uniform(s.rng)), amount, log_ratio
        self.round = (self.round + 1) % self.matchings.shape[0]
        for i in range(s.n, size):
            self.now.value[i] = s.theta[i]
        # Rounding in the curve would let a sum drift, so each total's first pair mends it.
        self.gaps[:] = self.amounts
        for i in range(size):
            if self.total[i] >= 0:
                self.gaps[self.total[i]] -= self.weight[i] * self.now.value[i]
        memcpy(self.next.value, self.now.value, size * sizeof(double))
        fill_normal(s.rng, self.noise, count)
        for k in range(count):
            i, j = first[k], second[k]
            if i != j:
                amount = scale * self.noise[k] / sqrt(self.reach[i] + self.reach[j])
                self.next.value[i] += (amount + self.gaps[self.total[i]]) / self.weight[i]
                self.next.value[j] -= amount / self.weight[j]
                self.gaps[self.total[i]] = 0
        self.curve.forward(s.n, self.next.value, self.next.theta)
        memcpy(self.next.theta + s.n, self.next.value + s.n, (size - s.n) * sizeof(double))
        self.evaluate(s, &self.next)
        fill_exponential(s.rng, self.test, count)
        for k in range(count):
            i, j = first[k], second[k]
            log_ratio = self.gain(s, i) + self.gain(s, j) + pyfh_ln(
                self.now.slope[i] * self.now.slope[j] / (self.next.slope[i] * self.next.slope[j])
            )
            log_ratio += self.next.excess[i] - self.now.excess[i]
            log_ratio += self.next.excess[j] - self.now.excess[j]
            if i != j and self.test[k] >= -log_ratio:
                self.take(i)
                self.take(j)
