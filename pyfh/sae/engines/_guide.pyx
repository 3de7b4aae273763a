"""A close, cheap stand-in for the distribution of θ given the parameters, and its exact weight.

Each area's conditional normal is cut to its bounds, and tilted until the totals hold on average.
A draw is then moved onto the totals, by one `distance` for each, at a speed that is zero on the
bounds. That distance is an auxiliary variable with a normal density of its own, which makes the
move one to one. The weight is the posterior's density over the guide's, Jacobian included, so a
Metropolis-Hastings step that uses it is exact however rough the guide.
"""

from libc.math cimport INFINITY, NAN, fabs, pow, log, sqrt
from libc.string cimport memcpy, memset

from pyfh._kernels cimport (
    LANES, Workspace, add_beta_prior, back_substitute, choose_level, factorise,
)
from pyfh._random cimport fill_truncated, normal, truncated

import numpy as np

from pyfh._kernels import aligned


cdef extern from "guide.h" nogil:
    void pyfh_dot(const double *a, const double *b, Py_ssize_t n, double *out)
    void pyfh_dots(
        const double *a, const double *b, const int *group, const int *starts, Py_ssize_t runs,
        double *out,
    )
    void pyfh_steps(
        const double *origin, const double *factor, const double *a, const int *group,
        const int *starts, Py_ssize_t runs, double *out,
    )
    void pyfh_times(const double *a, const double *b, Py_ssize_t n, double *out)
    void pyfh_levers(const double *slope, const double *sd, Py_ssize_t n, double *out)
    void pyfh_condition(
        const State *s, const double *moves, double *base, double *sd, double *precision,
        double *squares,
    )
    void pyfh_speeds(
        const double *shape, const double *rate, const double *ease, const double *theta,
        Py_ssize_t n, double *out,
    )
    void pyfh_rates(
        const double *shape, const double *m, const double *v, const double *slope,
        const double *precision, Py_ssize_t n, double *rate, double *ease,
    )
    void pyfh_transport(
        const double *shape, const double *moves, const double *start, const double *m,
        const double *v, const double *new_m, const double *new_v, Py_ssize_t n, double *to,
        double *out,
    )
    void pyfh_move_back(
        const double *shape, const double *push, const double *ease, const double *theta,
        Py_ssize_t n, double *drawn,
    )
    void pyfh_move_weight(
        const double *shape, const double *push, const double *ease, const double *base,
        const double *centre, const double *precision, const double *lower, const double *upper,
        const double *theta, const double *drawn, Py_ssize_t n, double *out,
    )


choose_level()


cdef class Guide:
    """For one chain. `plan` is a `general.GuidePlan`."""

    def __init__(self, Cells cells, plan):
        self.cells, self.bounds, self.room_bounds = cells, plan.bounds, plan.room_bounds
        self.curve, self.linear = plan.curve or Curve(), plan.curve is None
        self.moves, self.weight, self.shape = plan.moves, plan.weight, plan.shape
        self.total, self.amounts, self.firmness = plan.total, plan.amounts, plan.firmness
        self.n, self.totals, self.rooms = len(plan.moves), len(plan.amounts), len(plan.firmness)
        self.runs, self.first_unbounded = plan.runs, plan.first_unbounded
        self.squared_weight = np.square(plan.weight)
        self.first_tilt, self.leverage = np.zeros(self.totals + 1), np.ones(self.totals + 1)
        self.scratch, self.sums = aligned(5, self.n), np.zeros((2, self.totals + 1))
        self.storage = []

    cdef double *allocate(self, Py_ssize_t size) except NULL:
        cdef double[::1] values = aligned(1, size)[0]
        self.storage.append(values)
        return &values[0]

    cdef Frame new_frame(self) except *:
        cdef Py_ssize_t n = self.n, g = self.totals + 1
        cdef double *x = self.allocate(9 * n + 4 * g)
        # The slopes, which only a curve changes.
        memcpy(x + 6 * n, &self.weight[0], n * sizeof(double))
        return Frame(
            x, x + n, x + 2 * n, x + 3 * n, x + 4 * n, x + 5 * n, x + 6 * n, x + 7 * n,
            x + 8 * n, x + 9 * n, x + 9 * n + g, x + 9 * n + 2 * g, x + 9 * n + 3 * g, 0, 0, 0,
        )

    cdef Point new_point(self) except *:
        cdef Py_ssize_t size = self.n + self.rooms
        cdef double *x = self.allocate(2 * size + self.totals + 1)
        return Point(x, x + size, x + 2 * size)

    cdef void add_up(self, const double *a, const double *b, double *out) noexcept nogil:
        """Σ a·b over each total. The entry after the last is for the areas in none."""
        if self.totals == 1:
            pyfh_dot(a, b, self.n, out)
            return
        memset(out, 0, (self.totals + 1) * sizeof(double))
        pyfh_dots(a, b, &self.total[0], &self.runs[0], self.runs.shape[0] - 1, out)

    cdef void step_by(
        self, const double *origin, const double *factor, const double *a, double *out
    ) noexcept nogil:
        """origin + factor·a, with one factor for each total."""
        pyfh_steps(origin, factor, a, &self.total[0], &self.runs[0], self.runs.shape[0] - 1, out)

    cdef void measure(self, Frame *f) noexcept nogil:
        """The mean and variance of each sum, from the areas' moments."""
        cdef double *high = &self.scratch[0, 0]
        cdef double *low = &self.scratch[1, 0]
        cdef double *at = &self.scratch[2, 0]
        cdef double *spread = &self.scratch[3, 0]
        cdef const double *weight = &self.weight[0]
        cdef Py_ssize_t i
        if self.linear:
            self.add_up(weight, f.m, f.mean)
            self.add_up(&self.squared_weight[0], f.v, f.variance)
            return
        # From the curve's values one sd to each side.
        for i in range(self.n):
            spread[i] = sqrt(f.v[i])
            at[i] = f.m[i] + spread[i]
        self.curve.inverse(self.n, at, high, f.slope)
        for i in range(self.n):
            at[i] = f.m[i] - spread[i]
        self.curve.inverse(self.n, at, low, f.slope)
        for i in range(self.n):
            f.slope[i] = weight[i] * (high[i] - low[i]) / (2 * spread[i])
            high[i] = 0.5 * (high[i] + low[i])
        self.add_up(weight, high, f.mean)
        pyfh_times(f.slope, f.v, self.n, at)
        self.add_up(f.slope, at, f.variance)

    cdef void measure_leverage(self, const Frame *f, const double *lever) noexcept nogil:
        """How fast each sum's mean rises with its tilt, over its variance: 1 without a curve."""
        cdef double *reach = &self.scratch[0, 0]
        cdef Py_ssize_t i
        for i in range(self.n):
            reach[i] = lever[i] * f.v[i] * f.precision[i]
        self.add_up(f.slope, reach, &self.leverage[0])
        for i in range(self.totals):
            self.leverage[i] /= f.variance[i]

    cdef void prepare(
        self, const State *s, Frame *f, double tolerance, bint sparing=False
    ) noexcept nogil:
        """Fit a frame to the parameters, with each sum's mean within `tolerance` sds of its aim.

        If that fails its constant is NaN, and no move is made to or from these parameters.
        With `sparing`, a maximum that nine draws in ten would meet is marked as `spare`, and the
        cells' `moments` are not worked out.
        """
        cdef Py_ssize_t g, turn
        cdef double squares, mass = 0, gap, slack, step
        cdef double *lever = &self.scratch[4, 0]
        cdef bint settled = True
        pyfh_condition(s, &self.moves[0], f.base, f.sd, f.precision, &squares)
        memcpy(f.tilt, &self.first_tilt[0], self.totals * sizeof(double))
        if not self.linear:
            self.bounds.cut(f.base, f.sd, &self.moves[0], f.m, f.v)
            self.measure(f)
        # From the slopes before any tilt. Levers that followed a curve would swing or run away.
        pyfh_levers(f.slope, f.sd, self.n, lever)
        for turn in range(25 if self.linear else 50):
            if turn == 25:
                # Far from the mode, the first tilts can be worse than none.
                memset(f.tilt, 0, self.totals * sizeof(double))
            self.step_by(f.base, f.tilt, lever, f.centre)
            mass = self.bounds.cut(f.centre, f.sd, &self.moves[0], f.m, f.v)
            if not self.totals:
                break
            self.measure(f)
            if not self.linear:
                self.measure_leverage(f, lever)
            settled = True
            for g in range(self.totals):
                slack = 1 / self.firmness[g] if self.rooms and self.firmness[g] else 0
                gap = self.amounts[g] - f.mean[g] - f.tilt[g] * slack
                # Not as a difference of tilts, in which the step of a runaway curve rounds to 0.
                step = gap / (f.variance[g] * self.leverage[g] + slack)
                if self.rooms and not slack:
                    step = min(step, -f.tilt[g])
                gap = step * self.leverage[g] * sqrt(f.variance[g])
                if not fabs(gap) <= tolerance:
                    # A curve can run away from a long step.
                    f.tilt[g] += step / (1 if self.linear else max(1.0, gap / 8))
                    settled = False
            if settled:
                break
        f.landings = 0
        for g in range(self.totals):
            f.spare[g] = (
                sparing and self.rooms and self.linear and not (self.firmness[g] or f.tilt[g])
                and self.amounts[g] - f.mean[g] > 1.3 * sqrt(f.variance[g])
            )
            f.landings += not f.spare[g]
        if f.landings:
            pyfh_rates(&self.shape[0, 0], f.m, f.v, f.slope, f.precision, self.n, f.rate, f.ease)
        f.constant = self.cells.log_prior(s) - self.cells.log_normaliser(s, not sparing)
        f.constant += mass - 0.5 * squares
        f.mass = mass
        if not settled:
            f.constant = NAN

    cdef void room_normal(
        self, const Frame *f, Py_ssize_t g, double *mean, double *sd
    ) noexcept nogil:
        """The guide for what a total's areas leave of it, before that is cut to its bounds."""
        cdef double keep = 1 / (1 + self.firmness[g] * f.variance[g])
        mean[0] = keep * (self.amounts[g] - f.mean[g] + f.tilt[g] * f.variance[g])
        sd[0] = sqrt(keep * f.variance[g])

    cdef void lift(self, const State *s, const Frame *f, Point *point) noexcept nogil:
        """The chain's θ as a point: draw its distances, and find the draw that it came from."""
        cdef Py_ssize_t g
        cdef double gap
        cdef double *push = &self.scratch[0, 0]
        memcpy(point.theta, s.theta, (self.n + self.rooms) * sizeof(double))
        if not f.landings:
            memcpy(point.drawn, s.theta, self.n * sizeof(double))
            return
        for g in range(self.totals):
            gap = self.amounts[g] - f.mean[g] - (s.theta[self.n + g] if self.rooms else 0)
            point.distance[g] = (gap + sqrt(f.variance[g]) * normal(s.rng)) / f.variance[g]
            if f.spare[g]:
                point.distance[g] = 0
        self.step_by(NULL, point.distance, f.rate, push)
        pyfh_move_back(&self.shape[0, 0], push, f.ease, s.theta, self.n, point.drawn)

    cdef double log_room(self, const Frame *f, Py_ssize_t g, double room) noexcept nogil:
        cdef double mean, sd, mass
        self.room_normal(f, g, &mean, &sd)
        self.room_bounds.log_masses(g, 1, &mean, &sd, &mass)
        return -0.5 * (room - mean) * (room - mean) / (sd * sd) - mass

    cdef double log_guide(self, const Frame *f, const Point *point) noexcept nogil:
        """The guide's log density at a point's draw of the areas."""
        cdef double *squares = &self.scratch[0, 0]
        cdef double total
        cdef Py_ssize_t i
        for i in range(self.n):
            squares[i] = (point.drawn[i] - f.centre[i]) * (point.drawn[i] - f.centre[i])
        pyfh_dot(squares, f.precision, self.n, &total)
        return -0.5 * total - f.mass

    cdef void draw_room(
        self, const State *s, const Frame *f, Py_ssize_t g, Point *point
    ) noexcept nogil:
        cdef double mean, sd
        if not f.spare[g]:
            self.room_normal(f, g, &mean, &sd)
            point.theta[self.n + g] = truncated(
                s.rng, mean, sd, self.room_bounds.lower[g], INFINITY
            )

    cdef void redraw(
        self, const State *s, const Frame *old, const Point *start, const Frame *f, Point *point
    ) noexcept nogil:
        """Draw each area that has bounds afresh. One without keeps its standardised residual."""
        cdef const double *unbounded = &self.shape[1, 0]
        cdef Py_ssize_t i
        cdef double residual
        if self.bounds.sides:
            fill_truncated(
                s.rng, f.centre, f.sd, &self.bounds.lower[0], &self.bounds.upper[0], point.drawn,
                self.n,
            )
        for i in range(self.first_unbounded, self.n):
            if unbounded[i]:
                residual = (start.drawn[i] - old.centre[i]) * old.sd[i] * old.precision[i]
                point.drawn[i] = f.centre[i] + f.sd[i] * residual if self.moves[i] else s.theta[i]
        for i in range(self.rooms):
            self.draw_room(s, f, i, point)

    cdef double transport(
        self, const State *s, const Frame *old, const Point *start, const Frame *f, Point *point
    ) noexcept nogil:
        """Carry every area to a like place in the new frame; returns what the log ratio gains.

        The guide's errors at the two points then mostly cancel, however many they are.
        """
        cdef double total = 0, mean, sd, new_mean, new_sd, middle, new_middle, power
        cdef double room, new_room
        cdef Py_ssize_t g
        pyfh_transport(
            &self.shape[0, 0], &self.moves[0], start.drawn, old.m, old.v, f.m, f.v, self.n,
            point.drawn, &total,
        )
        for g in range(self.rooms):
            if old.spare[g] or f.spare[g]:
                self.draw_room(s, f, g, point)
                continue
            self.room_normal(old, g, &mean, &sd)
            self.room_normal(f, g, &new_mean, &new_sd)
            room = start.theta[self.n + g]
            if self.firmness[g]:
                new_room = new_mean + new_sd / sd * (room - mean)
                total += log(new_sd / sd)
            else:
                # Roughly the mean of a normal above zero, and then the ratio of two CVs.
                middle = mean + sqrt(mean * mean + 3 * sd * sd)
                new_middle = new_mean + sqrt(new_mean * new_mean + 3 * new_sd * new_sd)
                power = sqrt((4 + pow(middle / sd, 2)) / (4 + pow(new_middle / new_sd, 2)))
                new_room = new_middle / 2 * pow(2 * room / middle, power)
                total += log(power * new_room / room)
            point.theta[self.n + g] = new_room
            total += self.log_room(f, g, new_room) - self.log_room(old, g, room)
        return total + self.log_guide(f, point) - self.log_guide(old, start)

    cdef bint land(self, const Frame *f, Point *point) noexcept nogil:
        """Move a point's draw onto the totals; false if that fails."""
        cdef Py_ssize_t n = self.n, g
        cdef double *speed = &self.scratch[0, 0]
        cdef double *value = &self.scratch[1, 0]
        cdef double *slope = &self.scratch[2, 0]
        cdef double change, largest
        memcpy(point.theta, point.drawn, n * sizeof(double))
        if f.landings < self.totals:
            self.add_up(&self.weight[0], point.drawn, &self.sums[0, 0])
        for g in range(self.totals):
            point.distance[g] = 0
            if f.spare[g]:
                point.theta[n + g] = self.amounts[g] - self.sums[0, g]
                if not point.theta[n + g] >= 0:
                    return False
        if not f.landings:
            return True
        pyfh_speeds(&self.shape[0, 0], f.rate, f.ease, point.drawn, n, speed)
        # Newton's method, which is exact at once on a straight line.
        for _ in range(30):
            if self.linear:
                value, slope = point.theta, speed
            else:
                self.curve.inverse(n, point.theta, value, slope)
                pyfh_times(slope, speed, n, slope)
            self.add_up(&self.weight[0], value, &self.sums[0, 0])
            self.add_up(&self.weight[0], slope, &self.sums[1, 0])
            largest = 0
            for g in range(self.totals):
                change = self.amounts[g] - (point.theta[n + g] if self.rooms else 0)
                change = 0 if f.spare[g] else (change - self.sums[0, g]) / self.sums[1, g]
                point.distance[g] += change
                largest += change * change * f.variance[g]
            self.step_by(point.drawn, point.distance, speed, point.theta)
            if self.linear or not largest > 1e-14:
                return largest == largest
        return False

    cdef double log_weight(self, const State *s, const Frame *f, const Point *point) noexcept nogil:
        """NaN for a point that the guide cannot give."""
        cdef Py_ssize_t n = self.n, g
        cdef double *push = &self.scratch[0, 0]
        cdef double *value = &self.scratch[1, 0]
        cdef double *slope = &self.scratch[2, 0]
        cdef double total = 0, term, room, gap
        if f.landings:
            self.step_by(NULL, point.distance, f.rate, push)
            pyfh_move_weight(
                &self.shape[0, 0], push, f.ease, f.base, f.centre, f.precision,
                &self.bounds.lower[0], &self.bounds.upper[0], point.theta, point.drawn, n, &total,
            )
        if self.cells.density is not None:
            self.cells.excess(s, 0, n, point.theta, value)
            pyfh_dot(value, &self.moves[0], n, &term)
            total += term
        if not f.landings:
            return total + f.constant
        pyfh_speeds(&self.shape[0, 0], f.rate, f.ease, point.drawn, n, push)
        if not self.linear:
            self.curve.inverse(n, point.theta, value, slope)
            pyfh_times(push, slope, n, push)
        self.add_up(&self.weight[0], push, &self.sums[0, 0])
        for g in range(self.totals):
            if f.spare[g]:
                continue
            room = point.theta[n + g] if self.rooms else 0
            gap = point.distance[g] * f.variance[g] - (self.amounts[g] - room - f.mean[g])
            total += log(sqrt(f.variance[g]) / self.sums[0, g]) - 0.5 * gap * gap / f.variance[g]
            if self.rooms:
                total -= self.log_room(f, g, room) + 0.5 * self.firmness[g] * room * room
        return total + f.constant


cdef class Laplace:
    """Laplace's approximation to the posterior of β at any δ², with θ roughly integrated out."""

    cdef Guide guide
    cdef Workspace work
    cdef Frame frame
    cdef Point point
    cdef double[:, ::1] pulls
    cdef double[::1] step

    def __init__(self, Workspace work, Guide guide):
        self.work, self.guide = work, guide
        self.frame, self.point = guide.new_frame(), guide.new_point()
        self.pulls, self.step = np.zeros((guide.totals + 1, work.state.p)), np.zeros(work.state.p)

    def tilts(self):
        """The tilts at the last δ² that was fitted."""
        return np.array(<double[:self.guide.totals + 1]> self.frame.tilt)

    def fit(self, const double[::1] delta2, double[:, ::1] beta, double[:, :, ::1] factor):
        """The log marginal density of each log δ², in turn. `beta[0]` is the first one's start.

        It writes each mode, and the factor of its precision. The chain's state is put back.
        """
        cdef State *s = &self.work.state
        cdef Py_ssize_t k, j
        cdef double[::1] out = np.empty(delta2.shape[0])
        saved = s.delta2, self.work.values.copy()
        with nogil:
            memcpy(s.beta, &beta[0, 0], s.p * sizeof(double))
            for k in range(delta2.shape[0]):
                s.delta2 = delta2[k]
                out[k] = self.climb(s, &factor[k, 0, 0])
                for j in range(s.p):
                    out[k] += log(factor[k, j, j])
                    beta[k, j] = s.beta[j]
        s.delta2, self.work.values[:] = saved
        self.guide.cells.refresh(s)
        return out.base

    def heights(self, const double[::1] delta2, const double[:, ::1] beta):
        """The rough log posterior density of β and log δ² at these points."""
        cdef State *s = &self.work.state
        cdef Py_ssize_t k
        cdef double[::1] out = np.empty(delta2.shape[0])
        saved = s.delta2, self.work.values.copy()
        with nogil:
            for k in range(delta2.shape[0]):
                s.delta2 = delta2[k]
                memcpy(s.beta, &beta[k, 0], s.p * sizeof(double))
                out[k] = self.height(s, 0.3)
        s.delta2, self.work.values[:] = saved
        self.guide.cells.refresh(s)
        return out.base

    cdef double height(self, State *s, double tolerance) noexcept nogil:
        """The weight at the guide's mean."""
        cdef Frame *f = &self.frame
        cdef Py_ssize_t g
        self.guide.cells.refresh(s)
        self.guide.prepare(s, f, tolerance)
        if f.constant != f.constant:
            # A curve's tilt may never settle that closely, and a rough height is better than none.
            self.guide.prepare(s, f, 0.7)
        memcpy(self.point.theta, f.m, s.n * sizeof(double))
        memcpy(self.point.drawn, f.m, s.n * sizeof(double))
        cdef double left, total = 0
        for g in range(self.guide.totals):
            left = self.guide.amounts[g] - f.mean[g]
            if self.guide.rooms:
                self.point.theta[s.n + g] = max(left, self.guide.room_bounds.lower[g])
                left -= self.point.theta[s.n + g]
            total -= f.tilt[g] * self.guide.leverage[g] * left
        total += self.guide.log_weight(s, f, &self.point)
        return total if total < INFINITY else -INFINITY

    cdef double climb(self, State *s, double *matrix) noexcept nogil:
        """Newton's steps to the mode, each halved until it rises."""
        cdef double *step = &self.step[0]
        cdef double level = self.height(s, 0.02), gain, found = NAN
        cdef Py_ssize_t j
        for _ in range(30):
            if not self.curvature(s, matrix, False):
                self.curvature(s, matrix, True)
            gain = 0
            for j in range(s.p):
                gain += step[j] * step[j]
            if not gain > 0.02:
                break
            back_substitute(matrix, step, s.p)
            for j in range(s.p):
                s.beta[j] += step[j]
            for _ in range(12):
                found = self.height(s, 0.02)
                if found > level:
                    break
                for j in range(s.p):
                    step[j] /= 2
                    s.beta[j] -= step[j]
            if not found > level:
                for j in range(s.p):
                    s.beta[j] -= step[j]
                break
            level = found
        return level

    cdef bint curvature(self, State *s, double *matrix, bint cautious) noexcept nogil:
        """Factor the precision as LL', and put L⁻¹ of the gradient in `step`; false if it fails.

        `cautious` counts every area as curving downwards.
        """
        cdef Frame *f = &self.frame
        cdef Py_ssize_t p = s.p, i, j, k, g
        cdef const double *x
        cdef double precision, slope, bend, moves
        for j in range(p * p):
            matrix[j] = 0
        self.step[:] = 0
        self.pulls[:, :] = 0
        for i in range(s.n):
            x, precision = s.design + (i - i % LANES) * p + i % LANES, s.active[i] / s.spread[i]
            moves = self.guide.moves[i]
            slope = ((f.m[i] if moves else s.theta[i]) - self.guide.cells.moments[0, i]) * precision
            bend = (self.guide.cells.moments[1, i] - moves * f.v[i]) * precision * precision
            bend = fabs(bend) + 1e-12 * precision if cautious else bend
            for j in range(p):
                self.step[j] += slope * x[j * LANES]
                self.pulls[self.guide.total[i], j] += f.slope[i] * f.v[i] * precision * x[j * LANES]
                for k in range(j + 1):
                    matrix[j * p + k] += bend * x[j * LANES] * x[k * LANES]
        for g in range(self.guide.totals):
            bend = 1 / f.variance[g]
            if self.guide.rooms and self.guide.firmness[g]:
                bend = 1 / (f.variance[g] + 1 / self.guide.firmness[g])
            elif self.guide.rooms:
                # A maximum holds the sum less and less as it leaves more room.
                slope = (self.guide.amounts[g] - f.mean[g]) * sqrt(bend)
                bend *= 1 if f.tilt[g] else 0.6 / (1 + slope * slope * slope * slope)
            for j in range(p):
                for k in range(j + 1):
                    matrix[j * p + k] += bend * self.pulls[g, j] * self.pulls[g, k]
        add_beta_prior(s, s.beta, matrix, &self.step[0])
        factorise(matrix, &self.step[0], p)
        return matrix[p * p - 1] > 0
