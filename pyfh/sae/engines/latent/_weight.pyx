"""The log of the posterior over its Gaussian approximation, and the slope of that.

docs/methods.md derives both. The slope only steers Hamiltonian moves, so it may be approximate.
"""

from libc.math cimport INFINITY, expm1, fabs, log, sqrt
from libc.string cimport memcpy, memset

from pyfh._kernels cimport choose_level
from pyfh.sae.engines.latent._cells cimport pyfh_bound, pyfh_curve, pyfh_likelihood

import numpy as np

from pyfh.sae.core._sparse import aligned


cdef extern from "latent.h" nogil:
    void pyfh_move(const CellArrays *c, const WeightArrays *w)
    void pyfh_follow_tangents(const CellArrays *c, const WeightArrays *w)
    void pyfh_change(const CellArrays *c, const WeightArrays *w)
    void pyfh_weigh_sites(const CellArrays *c, const WeightArrays *w, int valued)
    void pyfh_weigh_tails(const CellArrays *c, const WeightArrays *w, int valued)
    void pyfh_weigh_change(const CellArrays *c, const WeightArrays *w, int valued)
    void pyfh_weigh_raking(const CellArrays *c, const WeightArrays *w)
    void pyfh_add_by_lane(
        const double *a, const double *times, const double *b, Py_ssize_t count, double *out
    )
    void pyfh_add_diagonal(
        Py_ssize_t count, const int *place, const double *value, const double *x, double *out
    )


choose_level()

cdef enum:
    # Newton's method needs about four passes; the rest are for halving its steps.
    MOST_PASSES = 40

# The gap in each total, and the step that closes it, from which that step is the last. They are in
# sds: for the weight, and for its slope. Such a step leaves about its square.
cdef double EXACT = 1e-5, ROUGH = 0.5
# In sds of the cell's own effect.
cdef double WIDEST_BEND = 0.5


cdef class Weight:
    """Of a `hamiltonian.Target`, for four chains. Each cell's own effect takes up its raking."""

    def __init__(self, target):
        cdef WeightArrays *w = &self.arrays
        cdef Evaluator e = Evaluator(target.cells)
        self.evaluator, self.cells, self.size = e, &e.arrays, target.rows.shape[1]
        self.rows, self.columns = Rows(target.rows), Rows(target.rows.T.tocsr())
        self.own_rows, self.own_columns = Rows(target.own), Rows(target.own.T.tocsr())
        self.independent, self.row, self.column, self.term, self.value = target.own_prior
        self.vector, self.product = aligned(self.size), aligned(self.size)
        w.mean, w.gradient = e.lanes(target.sites.mean), e.lanes(0)
        self.gradient, self.drift = e.lanes(target.sites.gradient), e.lanes(target.drift.gradient)
        w.curvature = e.lanes(target.sites.curvature)
        w.eta, w.in_eta, w.scratch, w.change = e.lanes(0), e.lanes(0), e.lanes(0), e.lanes(0)
        self.heavy, raking = target.prior.heavy, target.raking
        self.changes = self.heavy or raking is not None or self.cells.truncated
        if self.changes:
            w.own, w.shift, w.moved, w.in_own = e.lanes(0), e.lanes(0), e.lanes(0), e.lanes(0)
            w.pull, w.more_pull, w.stretch = e.lanes(0), e.lanes(0), e.lanes(1)
            w.direction = w.leverage = w.stretch_turn = e.lanes(0)
        if self.heavy:
            w.df, w.per_scale2, w.stretch_turn = e.lanes(0), e.lanes(0), e.lanes(0)
        if target.sharpened.size:
            self.sharpened, self.bends = target.sharpened, np.array(target.bends)
        self.sharpens = target.sharpened.size > 0
        if target.errors is not None:
            self.errors = Rows(target.errors)
            self.approximate_errors = Rows(target.sites.coupling.matrix)
            self.centre = e.lanes(target.sites.coupling.centre)
        if raking is not None:
            self.totals, self.amounts = len(raking.amounts), raking.amounts
            self.sd, self.rounding, self.per_step = raking.sd, raking.rounding, raking.per_step
            self.jacobian = raking.form.factor(aligned(len(raking.form.base)))
            self.sums, self.shares = Rows(raking.rows), Rows(raking.rows.T.tocsr())
            self.squares, self.pairs = Rows(raking.rows.power(2).T.tocsr()), Rows(raking.pairs)
            w.direction, w.leverage, w.tilt = e.lanes(raking.direction), e.lanes(0), e.lanes(0)
            self.multipliers, self.step, self.gap = np.zeros((3, self.totals + 1, 4))

    cdef void evaluate(
        self, double *x, Factor factor, const double *weights, double *slope, double *out
    ) noexcept nogil:
        """Either write the `slope` in x, or add the log weights to `out`. The other is NULL."""
        cdef CellArrays *c = self.cells
        cdef WeightArrays *w = &self.arrays
        cdef bint valued = out != NULL
        self.rows.apply(x, w.eta)
        if self.heavy:
            self.own_rows.apply(x, w.own)
        if self.totals:
            self.rake(x, out)
        elif self.changes:
            self.place()
        else:
            pyfh_bound(c, w.eta)
        pyfh_likelihood(c, valued)
        if self.errors is not None:
            self.correlate(self.errors, c.t, c.direct, -1, c.score, out)
        pyfh_weigh_sites(c, w, valued)
        if self.errors is not None:
            self.correlate(self.approximate_errors, w.eta, self.centre, 1, w.in_eta, out)
        if self.changes:
            pyfh_change(c, w)
            self.prior_times(factor, weights, x, w.pull)
            self.own_columns.apply(w.change, &self.vector[0, 0])
            self.prior_times(factor, weights, &self.vector[0, 0], w.more_pull)
            if not valued:
                memset(w.in_own, 0, c.size * sizeof(double))
            if self.heavy:
                pyfh_weigh_tails(c, w, valued)
            pyfh_weigh_change(c, w, valued)
        if valued:
            pyfh_lane_sums(c.density, NULL, 1, c.size // 4, out)
            return
        if self.totals:
            self.react()
            self.shares.apply(&self.step[0, 0], w.tilt)
            pyfh_weigh_raking(c, w)
        self.columns.apply(w.in_eta, slope)
        if self.changes:
            pyfh_add_all(slope, -1, &self.product[0, 0], 4 * self.size, slope)
        if self.heavy:
            self.own_columns.apply(w.in_own, &self.vector[0, 0])
            pyfh_add_all(slope, 1, &self.vector[0, 0], 4 * self.size, slope)

    cdef void sharpen(self, const double *own_precision) noexcept nogil:
        """A truncated cell's own effect takes up its bend, which so can be no wider than that."""
        cdef CellArrays *c = self.cells
        cdef Py_ssize_t i, j, k
        cdef double share, softness
        for j in range(self.sharpened.shape[0]):
            for k in range(4):
                i = 4 * self.sharpened[j] + k
                share = min(WIDEST_BEND / (self.bends[0, j] * sqrt(own_precision[i])), 1.0)
                if (softness := share * self.bends[0, j]) != c.softness[i]:
                    (<double *> c.softness)[i], (<double *> c.sharpness)[i] = softness, 1 / softness
                    (<double *> c.span)[i] = -expm1((c.lower[i] - c.upper[i]) / softness)
                    (<double *> c.lift)[i] = share * self.bends[1, j]

    cdef void place(self) noexcept nogil:
        pyfh_move(self.cells, &self.arrays)
        pyfh_bound(self.cells, self.arrays.moved)

    cdef void rake(self, double *x, double *out) noexcept nogil:
        """Shift the cells until they meet the totals, by Newton's method.

        The last step just follows the tangents. A lane waits as soon as it is near enough for that,
        so its result does not depend on the others.
        """
        cdef WeightArrays *w = &self.arrays
        cdef double enough = ROUGH if out == NULL else EXACT, gap, size
        cdef double best[4]
        cdef bint done[4]
        cdef bint better[4]
        cdef bint last
        cdef Py_ssize_t g, k, turn
        best, done = [INFINITY, INFINITY, INFINITY, INFINITY], [False, False, False, False]
        self.multipliers[:, :] = 0
        memset(w.shift, 0, self.cells.size * sizeof(double))
        for turn in range(MOST_PASSES):
            self.place()
            pyfh_curve(self.cells)
            self.sums.apply(self.cells.value, &self.gap[0, 0])
            self.linearise()
            for k in range(4):
                size = 0
                for g in range(self.totals):
                    gap = self.amounts[g] - self.gap[g, k]
                    self.gap[g, k] = 0 if fabs(gap) < self.rounding[g] else gap
                    size += (self.gap[g, k] / self.sd[g]) ** 2
                better[k] = size <= best[k]
                if better[k]:
                    best[k] = size
            self.solve(&self.gap[0, 0])
            for k in range(4):
                # On the flat of a link, a small gap can need a long step.
                done[k] = better[k] and best[k] < enough * enough * self.totals
                for g in range(self.totals):
                    done[k] &= fabs(self.gap[g, k]) * self.per_step[g] < enough
            last = turn == MOST_PASSES - 1 or (done[0] and done[1] and done[2] and done[3])
            for k in range(4):
                for g in range(self.totals if done[k] == last else 0):
                    self.step[g, k] = self.gap[g, k] if better[k] else 0.5 * self.step[g, k]
                    self.multipliers[g, k] += self.step[g, k] if better[k] else -self.step[g, k]
            self.spread()
            if last:
                break
        memcpy(w.scratch, w.moved, self.cells.size * sizeof(double))
        pyfh_move(self.cells, w)
        pyfh_follow_tangents(self.cells, w)
        self.settle(x, out)
        for k in range(4):
            if out != NULL and not done[k]:
                out[k] = -INFINITY

    cdef void aim(self, Factor factor, const double *weights) noexcept nogil:
        """At other parameters, whose `factor` was made from these `weights`.

        Its last term is the sites' drift, and the last two rows are the df and 1/scale² of any t.
        """
        cdef WeightArrays *w = &self.arrays
        cdef Py_ssize_t i, k = 4 * (factor.ends.shape[0] - 1)
        pyfh_add_by_lane(self.gradient, weights + k, self.drift, self.cells.size // 4, w.gradient)
        if self.heavy:
            k = 4 * (factor.ends.shape[0] + factor.shapes.shape[0])
            for i in range(self.cells.areas):
                w.df[i], w.per_scale2[i] = weights[k + (i & 3)], weights[k + 4 + (i & 3)]
            w.own_precision = &factor.own[0, 0]
        if self.sharpens:
            self.sharpen(&factor.own[0, 0])

    cdef void spread(self) noexcept nogil:
        """The cells' shifts, from the multipliers."""
        cdef WeightArrays *w = &self.arrays
        self.shares.apply(&self.multipliers[0, 0], w.tilt)
        pyfh_multiply_all(w.tilt, w.direction, self.cells.size, w.shift)

    cdef void linearise(self) noexcept nogil:
        """Factor M, the slope of the sums in the multipliers."""
        cdef WeightArrays *w = &self.arrays
        pyfh_multiply_all(self.cells.rate, w.direction, self.cells.size, w.scratch)
        if self.heavy:
            pyfh_multiply_all(w.scratch, w.stretch, self.cells.size, w.scratch)
        self.pairs.apply(w.scratch, &self.jacobian.base[0, 0])
        self.jacobian.factorise(NULL)

    cdef void solve(self, double *x) noexcept nogil:
        self.jacobian.forward(x)
        self.jacobian.back(x, False)

    cdef void settle(self, double *x, double *out) noexcept nogil:
        """The Jacobian, and the slope of log |M| as it would be if no two totals shared a cell."""
        cdef double logs[12]
        cdef Py_ssize_t g, k
        for g in range(self.totals):
            for k in range(4):
                self.gap[g, k] = 1 / self.jacobian.base[self.jacobian.pattern.layout.start[g], k]
        self.squares.apply(&self.gap[0, 0], self.arrays.leverage)
        if out != NULL:
            self.jacobian.measure(logs)
            pyfh_add_all(out, -1, logs, 4, out)

    cdef void react(self) noexcept nogil:
        """`step` gets the weight's slope in each total."""
        self.sums.apply(self.arrays.scratch, &self.step[0, 0])
        self.solve(&self.step[0, 0])

    cdef void prior_times(
        self, Factor factor, const double *weights, const double *x, double *out
    ) noexcept nogil:
        """The own effects' prior precision times x: in `product`, and by cell in `out`."""
        cdef double *product = &self.product[0, 0]
        memset(product, 0, 4 * self.size * sizeof(double))
        pyfh_add_diagonal(factor.own.shape[0], &self.independent[0], &factor.own[0, 0], x, product)
        pyfh_add_terms(
            self.value.shape[0], &self.row[0], &self.column[0], &self.term[0], &self.value[0],
            weights, x, product,
        )
        self.own_rows.apply(product, out)

    cdef void correlate(
        self, Rows matrix, const double *at, const double *centre, double sign, double *slope,
        double *out,
    ) noexcept nogil:
        """Add `sign` times half of the quadratic form in `at - centre`, and its slope."""
        cdef WeightArrays *w = &self.arrays
        pyfh_add_all(at, -1, centre, self.cells.size, w.scratch)
        matrix.apply(w.scratch, w.change)
        pyfh_add_all(slope, sign, w.change, self.cells.size, slope)
        if out != NULL:
            pyfh_lane_sums(w.scratch, w.change, 0.5 * sign, self.cells.size // 4, out)


cdef class Following(Weight):
    """Raking moves every effect and β, as the approximation's mean would follow the totals.

    Own effects have no room for it when δ is near zero. But this way costs a solve for each total.
    """

    # By total: its multiplier's place in x, and how x and η respond when it grows by 1. The
    # multipliers' own responses are minus the precision of the sums.
    cdef const Py_ssize_t[::1] places
    cdef double[:, :, ::1] response, along
    # The multipliers' means, and M⁻¹ by column, row and lane.
    cdef double[:, ::1] means, spare
    cdef double[:, :, ::1] inverse
    cdef double log_determinant[4]

    def __init__(self, target):
        super().__init__(target)
        m, self.places = self.totals, target.raking.places
        cells = target.rows.shape[0]
        self.response, self.along, self.inverse = (
            aligned(m * count).reshape(m, count, 4) for count in (self.size, cells, m)
        )
        self.means, self.spare = aligned(m), aligned(m)
        self.arrays.direction, self.per_step = self.evaluator.lanes(1), 1 / target.raking.sd

    cdef void aim(self, Factor factor, const double *weights) noexcept nogil:
        cdef Py_ssize_t j, g, k
        Weight.aim(self, factor, weights)
        self.response[:, :, :] = 0
        for j in range(self.totals):
            self.response[j, self.places[j], :] = 1
            factor.solve_lower(&self.response[j, 0, 0])
            for k in range(4):
                self.means[j, k] = self.response[j, self.size - 1, k]
                self.response[j, self.size - 1, k] = 0
                for g in range(self.totals):
                    self.response[j, self.places[g], k] *= -1
            factor.solve_upper(&self.response[j, 0, 0])
            self.rows.apply(&self.response[j, 0, 0], &self.along[j, 0, 0])

    cdef void follow(self, double[:, :, ::1] each, double *x) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.totals):
            pyfh_add_by_lane(x, &self.multipliers[j, 0], &each[j, 0, 0], each.shape[1], x)

    cdef void spread(self) noexcept nogil:
        memset(self.arrays.shift, 0, self.cells.size * sizeof(double))
        self.follow(self.along, self.arrays.shift)

    cdef void linearise(self) noexcept nogil:
        """M is near the identity, so Gauss-Jordan elimination needs no pivoting."""
        cdef double *scratch = self.arrays.scratch
        cdef Py_ssize_t i, j, g, k, m = self.totals
        cdef double pivot, times
        for j in range(m):
            pyfh_multiply_all(self.cells.rate, &self.along[j, 0, 0], self.cells.size, scratch)
            self.sums.apply(scratch, &self.inverse[j, 0, 0])
        for k in range(4):
            self.log_determinant[k] = 0
            for j in range(m):
                pivot, self.inverse[j, j, k] = self.inverse[j, j, k], 1
                self.log_determinant[k] += log(pivot)
                for g in range(m):
                    self.inverse[j, g, k] /= pivot
                for i in range(m):
                    if i != j:
                        times, self.inverse[i, j, k] = self.inverse[i, j, k], 0
                        for g in range(m):
                            self.inverse[i, g, k] -= times * self.inverse[j, g, k]

    cdef void solve(self, double *x) noexcept nogil:
        cdef double *spare = &self.spare[0, 0]
        cdef Py_ssize_t j
        self.spare[:, :] = 0
        for j in range(self.totals):
            pyfh_add_by_lane(spare, x + 4 * j, &self.inverse[j, 0, 0], self.totals, spare)
        memcpy(x, spare, 4 * self.totals * sizeof(double))

    cdef void settle(self, double *x, double *out) noexcept nogil:
        """The raking becomes part of x. `step` gets the slope of the approximation's density."""
        cdef WeightArrays *w = &self.arrays
        cdef Py_ssize_t j, g, k, n = self.cells.size
        self.follow(self.response, x)
        pyfh_add_all(w.eta, 1, w.shift, n, w.eta)
        memset(w.leverage, 0, n * sizeof(double))
        for j in range(self.totals):
            for g in range(self.totals):
                for k in range(4):
                    self.spare[g, k] = self.inverse[g, j, k]
            self.shares.apply(&self.spare[0, 0], w.tilt)
            pyfh_multiply_all(w.tilt, &self.along[j, 0, 0], n, w.tilt)
            pyfh_add_all(w.leverage, 1, w.tilt, n, w.leverage)
            for k in range(4):
                self.step[j, k] = self.means[j, k]
                for g in range(self.totals):
                    self.step[j, k] += self.multipliers[g, k] * self.response[g, self.places[j], k]
                if out != NULL:
                    out[k] += self.multipliers[j, k] * (self.means[j, k] + self.step[j, k]) / 2
        if out != NULL:
            pyfh_add_all(out, -1, self.log_determinant, 4, out)

    cdef void react(self) noexcept nogil:
        cdef Py_ssize_t j, n = self.along.shape[1]
        memcpy(&self.spare[0, 0], &self.step[0, 0], 4 * self.totals * sizeof(double))
        for j in range(self.totals):
            pyfh_lane_sums(&self.along[j, 0, 0], self.arrays.in_eta, 1, n, &self.spare[j, 0])
            pyfh_lane_sums(
                &self.response[j, 0, 0], &self.product[0, 0], -1, self.size, &self.spare[j, 0]
            )
        self.step[:, :] = 0
        for j in range(self.totals):
            pyfh_lane_sums(
                &self.inverse[j, 0, 0], &self.spare[0, 0], 1, self.totals, &self.step[j, 0]
            )
