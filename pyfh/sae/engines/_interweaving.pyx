"""Moves that carry θ along with the parameters (Yu and Meng 2011).

Where the direct estimates say little, θ pins β and δ² down and they pin θ, so that Gibbs steps
crawl. These moves hold the standardised residuals (θ - mean)/δ fixed instead. Each draws a
distance along one line, on which the likelihood is Gaussian and the constraints are an interval.
"""

from libc.math cimport INFINITY, log, sqrt

from pyfh._kernels cimport LANES, State, Step, VariancePrior, choose_level, log_prior, predict
from pyfh._random cimport accept, truncated
from pyfh.sae.core._cells cimport Cells

import numpy as np

choose_level()


# exp(slope t - curvature t²/2) on [low, high]
cdef struct Line:
    double slope
    double curvature
    double low
    double high


cdef struct Sparse:
    const int *index
    const double *value
    Py_ssize_t count


cdef class Directions:
    """Sparse vectors, from a list of (indices, values)."""

    cdef const int[::1] index
    cdef const double[::1] value
    cdef const Py_ssize_t[::1] starts

    def __init__(self, vectors):
        self.index = np.concatenate([*[v[0] for v in vectors], [0]]).astype(np.intc)
        self.value = np.concatenate([*[v[1] for v in vectors], [0.0]])
        self.starts = np.cumsum([0, *[len(v[0]) for v in vectors]], dtype=np.intp)

    cdef Sparse get(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t start = self.starts[k]
        return Sparse(&self.index[start], &self.value[start], self.starts[k + 1] - start)


cdef inline void shift(double *target, Sparse direction, double distance) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(direction.count):
        target[direction.index[k]] += distance * direction.value[k]


cdef class Interweaving(Step):
    """Shifts the coefficients, and rescales δ and an effect's sd, τ.

    `plan` is an `interweaving.Plan`. With `cells` the Gaussian on a line is only a proposal.
    """

    cdef VariancePrior prior, tau_prior
    cdef Directions area_shifts, coefficient_shifts
    cdef const double[:, ::1] limits, correction
    cdef Cells cells
    cdef const double[::1] loading, firmness
    cdef const int[::1] group, row, maximum, moving, every
    cdef double[::1] residual, imbalance, area_step, coefficient_step, room_step
    cdef bint scale_delta, scale_tau
    # Where the effect's values, and its variance, are among the chain's.
    cdef Py_ssize_t first, last

    def __init__(self, plan, Cells cells):
        self.cells, self.firmness = cells, plan.firmness
        self.prior, self.tau_prior = plan.prior, plan.tau_prior
        self.first, self.last = plan.first, plan.last
        self.area_shifts, self.coefficient_shifts = plan.area_shifts, plan.coefficient_shifts
        self.limits, self.correction = plan.limits, plan.correction
        self.group, self.loading = plan.group, plan.loading
        self.row, self.maximum, self.moving = plan.row, plan.maximum, plan.moving
        self.scale_delta, self.scale_tau = plan.scale_delta, plan.scale_tau
        self.every = np.arange(len(plan.correction), dtype=np.intc)
        self.coefficient_step = np.zeros(len(plan.correction))
        self.imbalance = np.zeros(plan.correction.shape[1] + 1)
        self.residual, self.area_step, self.room_step = np.zeros((3, plan.limits.shape[1] + 1))

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t k, i
        cdef Sparse areas, coefficients
        cdef Line line
        cdef double t
        if self.scale_delta:
            predict(s)
            for i in range(self.row.shape[0]):
                self.residual[i] = s.theta[i] - s.mean[i]
            s.delta2 = self.rescale(s, s.delta2, &self.prior, False)
        if self.scale_tau:
            for i in range(self.row.shape[0]):
                self.residual[i] = self.loading[i] * s.beta[self.first + self.group[i]]
            s.beta[self.last] = self.rescale(s, s.beta[self.last], &self.tau_prior, True)
        for k in range(self.area_shifts.starts.shape[0] - 1):
            areas, coefficients = self.area_shifts.get(k), self.coefficient_shifts.get(k)
            line = self.line(s, areas, coefficients)
            if line.curvature > 1e-50:
                t = self.draw(s, line)
                if self.cells is None or accept(s.rng, self.surplus(s, areas, t)):
                    self.move(s, areas, coefficients, t)
        if self.cells is not None:
            self.cells.refresh(s)
            return
        for i in range(self.group.shape[0]):
            s.effect[i] = self.loading[i] * s.beta[self.first + self.group[i]]

    cdef double surplus(self, const State *s, Sparse areas, double t) noexcept nogil:
        """What a move changes beyond the line's Gaussian: likelihoods, and priors' normalisers."""
        cdef double total = 0, step, theta, mean, excess, mass
        cdef Py_ssize_t k, i, after
        for k in range(areas.count):
            i = areas.index[k]
            for after in range(2 if i < s.n else 0):
                step = after * t * areas.value[k]
                theta, mean = s.theta[i] + step, s.mean[i] + step
                self.cells.excess(s, i, 1, &theta, &excess)
                self.cells.bounds.log_masses(i, 1, &mean, &self.cells.sd[i], &mass)
                total += excess - mass if after else mass - excess
        return total

    cdef Line line(self, const State *s, Sparse areas, Sparse coefficients) noexcept nogil:
        """The density of a move by t times these directions, which leaves θ - mean's prior out."""
        cdef double slope = 0, curvature = 0, low = -INFINITY, high = INFINITY, v, w, a, b
        cdef Py_ssize_t k, m, i
        for k in range(areas.count):
            i, v = areas.index[k], areas.value[k]
            if i < s.n:
                w = v / s.variance[i]
                slope += w * (s.direct[i] - s.theta[i])
                curvature += w * v
            else:
                w = v * self.firmness[i - s.n]
                slope -= w * s.theta[i]
                curvature += w * v
            if v:
                w = 1 / v
                a, b = (self.limits[0, i] - s.theta[i]) * w, (self.limits[1, i] - s.theta[i]) * w
                low, high = max(low, min(a, b)), min(high, max(a, b))
        for k in range(coefficients.count):
            i, v = coefficients.index[k], coefficients.value[k]
            if i >= s.p:
                slope -= v * s.beta[i] / s.beta[self.last]
                curvature += v * v / s.beta[self.last]
            elif s.beta_precision != NULL:
                # A direction that touches β lists all of it, first.
                slope += v * s.beta_pull[i]
                for m in range(s.p):
                    slope -= v * s.beta_precision[i * s.p + m] * s.beta[m]
                    curvature += v * s.beta_precision[i * s.p + m] * coefficients.value[m]
        # Rounding may have left θ just outside a bound; staying put is always allowed.
        return Line(slope, curvature, min(low, 0.0), max(high, 0.0))

    cdef double draw(self, State *s, Line line) noexcept nogil:
        return truncated(
            s.rng, line.slope / line.curvature, 1 / sqrt(line.curvature), line.low, line.high
        )

    cdef void move(self, State *s, Sparse areas, Sparse coefficients, double t) noexcept nogil:
        shift(s.theta, areas, t)
        shift(s.beta, coefficients, t)
        cdef Py_ssize_t k
        for k in range(areas.count if self.cells is not None else 0):
            if areas.index[k] < s.n:
                s.mean[areas.index[k]] += t * areas.value[k]

    cdef double rescale(
        self, State *s, double variance, const VariancePrior *prior, bint with_u
    ) noexcept nogil:
        """Multiply `residual` and its sd by one factor; the coefficients absorb the totals."""
        cdef Py_ssize_t p = s.p, size = self.every.shape[0], i, j, k
        cdef double *step = &self.coefficient_step[0]
        cdef const double *x
        cdef double v
        self.imbalance[:] = 0
        for i in range(self.row.shape[0]):
            if self.row[i] >= 0:
                self.imbalance[self.row[i]] += self.limits[2, i] * self.residual[i]
        for j in range(size):
            step[j] = 0
            for k in range(self.correction.shape[1]):
                step[j] -= self.correction[j, k] * self.imbalance[k]

        # `moving` ends with the room under each maximum, which is known once the areas are done.
        for k in range(self.moving.shape[0]):
            i = self.moving[k]
            if i >= s.n:
                self.area_step[k], self.room_step[i - s.n] = self.room_step[i - s.n], 0
                continue
            v, x = self.residual[i], s.design + (i - i % LANES) * p + i % LANES
            for j in range(p):
                v += x[j * LANES] * step[j]
            if size > p:
                v += self.loading[i] * step[p + self.group[i]]
            self.area_step[k] = v
            if self.maximum[i] >= 0:
                self.room_step[self.maximum[i]] -= self.limits[2, i] * v

        cdef Sparse areas = Sparse(&self.moving[0], &self.area_step[0], self.moving.shape[0])
        cdef Sparse coefficients = Sparse(&self.every[0], step, size)
        cdef Line line = self.line(s, areas, coefficients)
        if not line.curvature > 1e-50:
            return variance
        line.low = max(line.low, -1.0)
        # The line's density is the conditional under a flat prior on the sd.
        cdef double t = self.draw(s, line), before = log(variance), growth = 2 * log(1 + t)
        cdef double log_ratio = log_prior(prior, before + growth) - log_prior(prior, before)
        if not (t > -1 and accept(s.rng, log_ratio - growth / 2)):
            return variance
        self.move(s, areas, coefficients, t)
        if with_u:
            for j in range(size - p):
                s.beta[self.first + j] *= 1 + t
        return variance * (1 + t) * (1 + t)
