"""Moves that carry θ along with the parameters (Yu and Meng 2011).

Where the direct estimates say little, θ pins β and δ² down and they pin θ, so that Gibbs steps
crawl. These moves hold the standardised residuals (θ - mean)/δ fixed instead. Each draws a
distance along one line, on which the likelihood is Gaussian and the constraints are an interval.
"""

from libc.math cimport INFINITY, log, sqrt

from pyfh._kernels cimport LANES, State, Step, VariancePrior, choose_level, log_prior, predict
from pyfh._random cimport accept, truncated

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


cdef void move(State *s, Sparse areas, const double *coefficients, double distance) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(areas.count):
        s.theta[areas.index[k]] += distance * areas.value[k]
    for k in range(s.p):
        s.beta[k] += distance * coefficients[k]


cdef class Interweaving(Step):
    """Shifts the coefficients, and rescales δ. `plan` is an `interweaving.Plan`."""

    cdef VariancePrior prior
    cdef Directions area_shifts
    cdef const double[:, ::1] limits, correction, coefficient_shifts
    cdef const double[::1] firmness
    cdef const int[::1] row, maximum, moving
    cdef double[::1] imbalance, area_step, coefficient_step, room_step
    cdef bint scale_delta

    def __init__(self, plan):
        self.prior, self.firmness, self.scale_delta = plan.prior, plan.firmness, plan.scale_delta
        self.area_shifts, self.coefficient_shifts = plan.area_shifts, plan.coefficient_shifts
        self.limits, self.correction = plan.limits, plan.correction
        self.row, self.maximum, self.moving = plan.row, plan.maximum, plan.moving
        self.coefficient_step = np.zeros(len(plan.correction))
        self.imbalance = np.zeros(plan.correction.shape[1] + 1)
        self.area_step, self.room_step = np.zeros((2, plan.limits.shape[1] + 1))

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t k
        cdef Sparse areas
        cdef Line line
        if self.scale_delta:
            self.rescale(s)
        for k in range(self.coefficient_shifts.shape[0]):
            areas = self.area_shifts.get(k)
            line = self.line(s, areas, &self.coefficient_shifts[k, 0])
            if line.curvature > 1e-50:
                move(s, areas, &self.coefficient_shifts[k, 0], self.draw(s, line))

    cdef Line line(self, const State *s, Sparse areas, const double *coefficients) noexcept nogil:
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
        for i in range(0 if s.beta_precision == NULL else s.p):
            slope += coefficients[i] * s.beta_pull[i]
            for m in range(s.p):
                w = coefficients[i] * s.beta_precision[i * s.p + m]
                slope -= w * s.beta[m]
                curvature += w * coefficients[m]
        # Rounding may have left θ just outside a bound; staying put is always allowed.
        return Line(slope, curvature, min(low, 0.0), max(high, 0.0))

    cdef double draw(self, State *s, Line line) noexcept nogil:
        return truncated(
            s.rng, line.slope / line.curvature, 1 / sqrt(line.curvature), line.low, line.high
        )

    cdef void rescale(self, State *s) noexcept nogil:
        """Multiply θ - mean and δ by one factor; the coefficients absorb the totals."""
        cdef Py_ssize_t p = s.p, i, j, k
        cdef double *step = &self.coefficient_step[0]
        cdef const double *x
        cdef double v
        predict(s)
        self.imbalance[:] = 0
        for i in range(self.row.shape[0]):
            if self.row[i] >= 0:
                self.imbalance[self.row[i]] += self.limits[2, i] * (s.theta[i] - s.mean[i])
        for j in range(p):
            step[j] = 0
            for k in range(self.correction.shape[1]):
                step[j] -= self.correction[j, k] * self.imbalance[k]

        # `moving` ends with the room under each maximum, which is known once the areas are done.
        for k in range(self.moving.shape[0]):
            i = self.moving[k]
            if i >= s.n:
                self.area_step[k], self.room_step[i - s.n] = self.room_step[i - s.n], 0
                continue
            v, x = s.theta[i] - s.mean[i], s.design + (i - i % LANES) * p + i % LANES
            for j in range(p):
                v += x[j * LANES] * step[j]
            self.area_step[k] = v
            if self.maximum[i] >= 0:
                self.room_step[self.maximum[i]] -= self.limits[2, i] * v

        cdef Sparse areas = Sparse(&self.moving[0], &self.area_step[0], self.moving.shape[0])
        cdef Line line = self.line(s, areas, step)
        if not line.curvature > 1e-50:
            return
        line.low = max(line.low, -1.0)
        # The line's density is the conditional under a flat prior on the sd.
        cdef double t = self.draw(s, line), before = log(s.delta2), growth = 2 * log(1 + t)
        cdef double gain = log_prior(&self.prior, before + growth) - log_prior(&self.prior, before)
        if t > -1 and accept(s.rng, gain - growth / 2):
            move(s, areas, step, t)
            s.delta2 *= (1 + t) * (1 + t)
