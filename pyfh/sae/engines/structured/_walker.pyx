"""One chain's cells, given the mean and spread that the Gaussian fields leave for each.

The caller moves those, in arrays of (cell, 4) that four chains share. A `Guide` takes θ along and
weighs it exactly, with its likelihood, its bounds and its totals.
"""

cimport cython
from libc.math cimport INFINITY, expm1, log1p
from libc.string cimport memcpy
from scipy.special.cython_special cimport log_ndtr, ndtri_exp

from pyfh._kernels cimport State, Step, Workspace
from pyfh._random cimport accept
from pyfh.sae.core._cells cimport Term
from pyfh.sae.engines._guide cimport Frame, Guide, Point

import numpy as np

# How far, in sds, the guide's sums may miss their totals. Any more makes the slopes rough.
cdef double TOLERANCE = 0.02


cdef inline double carried(
    double x, double mean, double sd, double new_mean, double new_sd, double low, double high
) noexcept nogil:
    """From one normal that is cut to these bounds, to the same quantile of another."""
    cdef double a = (low - mean) / sd, b = (high - mean) / sd, z = (x - mean) / sd
    cdef double new_a = (low - new_mean) / new_sd, new_b = (high - new_mean) / new_sd
    if max(a, new_a) < -8.5 and min(b, new_b) > 8.5:
        return new_mean + new_sd * z
    # Logs of upper tails keep their digits, so an interval that lies below its mean is mirrored.
    cdef double side = 1 if a + b >= 0 else -1, new_side = 1 if new_a + new_b >= 0 else -1
    if side < 0:
        a, b, z = -b, -a, -z
    if new_side < 0:
        new_a, new_b = -new_b, -new_a
    cdef double tail = log_ndtr(-a), new_tail = log_ndtr(-new_a), fall = log_ndtr(-z) - tail, share
    if b < INFINITY:
        share = expm1(fall) / expm1(log_ndtr(-b) - tail)
        share = share if side == new_side else 1 - share
        fall = log1p(share * expm1(log_ndtr(-new_b) - new_tail))
    return new_mean - new_side * new_sd * ndtri_exp(new_tail + fall)


@cython.final
cdef class Given(Term):
    """The prior that one column of the shared arrays holds."""

    cdef const double[:, ::1] mean, spread
    cdef Py_ssize_t lane

    def __init__(self, mean, spread, Py_ssize_t lane):
        self.mean, self.spread, self.lane = mean, spread, lane

    cdef void contribute(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.mean.shape[0]):
            s.effect[i], s.spread[i] = self.mean[i, self.lane], self.spread[i, self.lane]


@cython.final
cdef class Walker:
    """`errors` is the cells' shared sampling errors, if they have any.

    `slopes` gets the rough slopes of the log weight, in the means and then in those errors.
    """

    cdef Workspace work
    cdef Guide guide
    cdef Step areas
    cdef Frame frame, other
    cdef Point point, proposal
    cdef const double[::1] y
    cdef double[::1] direct
    cdef const double[:, ::1] errors
    cdef double[:, :, ::1] slopes
    # Each cell's residual, and three rows of scratch.
    cdef double[:, ::1] rows
    cdef Py_ssize_t lane
    cdef double weight
    cdef bint with_errors

    def __init__(self, Workspace work, Guide guide, Step areas, errors, slopes, Py_ssize_t lane):
        self.work, self.guide, self.areas, self.lane = work, guide, areas, lane
        self.errors, self.with_errors, self.slopes = errors, errors is not None, slopes
        self.direct, self.y = work.data.direct, work.data.direct.copy()
        self.frame, self.other = guide.new_frame(), guide.new_frame()
        self.point, self.proposal = guide.new_point(), guide.new_point()
        self.rows = np.zeros((4, work.state.n))

    cdef void load(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.errors.shape[0] if self.with_errors else 0):
            self.direct[i] = self.y[i] - self.errors[i, self.lane]
        self.guide.cells.refresh(s)

    def sweep(self, Py_ssize_t times):
        """Update θ alone."""
        with nogil:
            self.load(&self.work.state)
            while times:
                self.areas.apply(&self.work.state)
                times -= 1

    def begin(self, bint sloped):
        """Start a move from the arrays as they stand."""
        cdef State *s = &self.work.state
        cdef Frame *f = &self.frame
        cdef Py_ssize_t i
        with nogil:
            self.load(s)
            self.guide.prepare(s, f, TOLERANCE)
            self.guide.lift(s, f, &self.point)
            self.weight = self.guide.log_weight(s, f, &self.point)
            if f.constant != f.constant:
                # No move ends where the guide fails, so this is a start that any point improves.
                self.weight = -INFINITY
            if sloped:
                # A move keeps the residual of an unbounded cell, so its path may depend on that.
                for i in range(s.n if self.guide.cells.density is not None else 0):
                    self.rows[0, i] = self.guide.shape[1, i] * (self.point.drawn[i] - f.m[i])
                self.slope(s, f)

    def look(self, bint sloped):
        """Go on to the arrays as they now stand."""
        cdef State *s = &self.work.state
        with nogil:
            self.load(s)
            self.guide.prepare(s, &self.other, TOLERANCE)
            if sloped:
                self.slope(s, &self.other)

    def finish(self, double log_ratio):
        """Whether to stay where it last looked; if so, θ follows."""
        cdef State *s = &self.work.state
        cdef Guide guide = self.guide
        cdef bint kept
        with nogil:
            kept = self.carry(s, guide) and guide.land(&self.other, &self.proposal)
            log_ratio += guide.log_weight(s, &self.other, &self.proposal)
            kept = kept and log_ratio < INFINITY and accept(s.rng, log_ratio - self.weight)
            if kept:
                memcpy(s.theta, self.proposal.theta, (s.n + guide.rooms) * sizeof(double))
        return kept

    cdef bint carry(self, const State *s, Guide guide) noexcept nogil:
        """Give each draw the quantile in the new frame that it had in the old one.

        The guide's density then drops out of the acceptance ratio, however many the cells.
        False if rounding has taken one out of its bounds.
        """
        cdef Frame *old = &self.frame
        cdef Frame *new = &self.other
        cdef double mean, sd, new_mean, new_sd
        cdef Py_ssize_t i
        for i in range(s.n):
            self.proposal.drawn[i] = s.theta[i] if not guide.moves[i] else carried(
                self.point.drawn[i], old.centre[i], old.sd[i], new.centre[i], new.sd[i],
                guide.bounds.lower[i], guide.bounds.upper[i],
            )
            if not guide.bounds.lower[i] <= self.proposal.drawn[i] <= guide.bounds.upper[i]:
                return False
        for i in range(guide.rooms):
            guide.room_normal(old, i, &mean, &sd)
            guide.room_normal(new, i, &new_mean, &new_sd)
            self.proposal.theta[s.n + i] = carried(
                self.point.theta[s.n + i], mean, sd, new_mean, new_sd, guide.room_bounds.lower[i],
                INFINITY,
            )
        return True

    cdef void excess(self, State *s, const Frame *f, double shift, double *out) noexcept nogil:
        cdef double *theta = &self.rows[1, 0]
        cdef const double *residual = &self.rows[0, 0]
        cdef Py_ssize_t i
        for i in range(s.n):
            theta[i] = f.m[i] + residual[i] + shift
        self.guide.cells.excess(s, 0, s.n, theta, out)

    cdef void slope(self, State *s, const Frame *f) noexcept nogil:
        cdef const double *moves = &self.guide.moves[0]
        cdef const double *prior = &self.guide.cells.moments[0, 0]
        cdef double *low = &self.rows[2, 0]
        cdef double *high = &self.rows[3, 0]
        cdef double *out = &self.slopes[0, 0, self.lane]
        cdef Py_ssize_t i, n = self.slopes.shape[1]
        cdef double gap
        if self.guide.cells.density is not None:
            self.excess(s, f, 0, low)
            self.excess(s, f, 1e-6, high)
        for i in range(n):
            gap = f.m[i] + 1e6 * (high[i] - low[i]) * f.v[i] if moves[i] else s.theta[i]
            out[4 * i] = s.active[i] * (gap - prior[i]) / s.spread[i]
        for i in range(n if self.with_errors else 0):
            out[4 * (n + i)] = moves[i] * (s.direct[i] - f.m[i]) / s.variance[i]

    def shape(self):
        """The log weight's shape about the start of the move, which must be `sloped`.

        By cell: its slope in the mean as if there were no total, its curvature times minus the
        spread, and the slope of the cell's total. By total: its tilt, and the variance of its sum.
        """
        cdef State *s = &self.work.state
        cdef Frame *f = &self.frame
        cdef Guide guide = self.guide
        cdef double[:, ::1] cells = np.zeros((3, self.slopes.shape[1])), around = np.zeros((3, s.n))
        cdef double variance, bend
        cdef Py_ssize_t i, k
        for k in range(3 if guide.cells.density is not None else 0):
            self.excess(s, f, 0.01 * (k - 1), &around[k, 0])
        for i in range(cells.shape[1]):
            variance, bend = guide.moves[i] * f.v[i], around[0, i] + around[2, i] - 2 * around[1, i]
            bend = guide.cells.moments[1, i] - variance - 1e4 * bend * variance * variance
            cells[1, i] = s.active[i] * bend / s.spread[i]
            cells[2, i] = s.active[i] * f.slope[i] * variance / s.spread[i]
            cells[0, i] = self.slopes[0, i, self.lane] - f.tilt[guide.total[i]] * cells[2, i]
        k = guide.totals + 1
        totals = np.array([<double[:k]> f.tilt, <double[:k]> f.variance])
        return cells.base, totals[:, :guide.totals]
