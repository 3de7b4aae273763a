"""Moves of the parameters that take θ along, as if it had been integrated out.

Where the data say little, or bounds are close, θ and the parameters pin each other down and
Gibbs steps crawl. Here the parameters move, and a `Guide` supplies a θ to suit them.
"""

cimport cython
from libc.math cimport INFINITY, exp, log, log1p, sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport State, Step, Workspace, back_substitute, times_factor
from pyfh._random cimport Rng, accept, gamma, normal, uniform
from pyfh.sae.core._cells cimport Cells
from pyfh.sae.engines._centred cimport Centred
from pyfh.sae.engines._guide cimport Frame, Guide, Point

import numpy as np


@cython.final
cdef class Outline:
    """The posterior's rough shape: at even nodes of log δ², β's mode and its precision's factor.

    `chances` are those of equal cells of log δ² from the first node to the last. A `rough`
    outline proposes β with heavier tails, and has the other moves join in more often.
    """

    cdef const double[::1] delta2, cumulative, log_heights, tilts
    cdef const double[:, ::1] beta
    cdef const double[:, :, ::1] factor
    cdef double start, step, cell, sd, df
    cdef Py_ssize_t interval

    def __init__(self, nodes, beta, factor, chances, tilts, bint rough):
        self.df = 2 + beta.shape[1] / 4.0 if rough else 5 + beta.shape[1]
        self.interval = 12 if rough else 48
        self.delta2, self.beta, self.factor, self.tilts = np.exp(nodes), beta, factor, tilts
        self.start, self.step = nodes[0], nodes[1] - nodes[0]
        self.cell = self.step * (len(nodes) - 1) / len(chances)
        self.cumulative, self.log_heights = np.append(0, chances.cumsum()), np.log(chances)
        centres = self.cell * np.arange(len(chances))
        self.sd = np.sqrt((centres - centres @ chances) ** 2 @ chances)

    cdef double draw(self, Rng *rng) noexcept nogil:
        cdef Py_ssize_t cell = 0, span = self.log_heights.shape[0], half
        cdef double chance = uniform(rng)
        while span > 1:
            half = span >> 1
            cell += half * (self.cumulative[cell + half] <= chance)
            span -= half
        return self.start + (cell + uniform(rng)) * self.cell

    cdef double log_density(self, double x) noexcept nogil:
        x = (x - self.start) / self.cell
        return self.log_heights[<Py_ssize_t> x] if 0 <= x < self.log_heights.shape[0] else -INFINITY

    cdef double at(self, double delta2, double *beta, double *factor) noexcept nogil:
        """Interpolate in δ², in which the ridge along close bounds is straight; returns -log|L|."""
        cdef Py_ssize_t p = self.beta.shape[1], j
        cdef Py_ssize_t k = <Py_ssize_t> max(
            0.0, min((log(delta2) - self.start) / self.step, self.delta2.shape[0] - 2.0)
        )
        cdef double share = (delta2 - self.delta2[k]) / (self.delta2[k + 1] - self.delta2[k])
        cdef const double *left = &self.factor[k, 0, 0]
        cdef double total = 0
        share = max(0.0, min(share, 1.0))
        for j in range(p * p):
            factor[j] = left[j] + share * (left[p * p + j] - left[j])
        for j in range(p):
            beta[j] = self.beta[k, j] + share * (self.beta[k + 1, j] - self.beta[k, j])
            total += log(factor[j * p + j])
        return total


cdef class Collapsed(Step):
    """Updates every parameter of one chain.

    A *leap* proposes β and δ² afresh from the outline. Where too few succeed, a random walk and
    the `Centred` steps join in. Each of the terms' free parameters has a walk of its own.
    """

    cdef Workspace work
    cdef Guide guide
    cdef Cells cells
    cdef Centred centred
    cdef Outline outline
    cdef Frame frame, other
    cdef Point point, proposal
    cdef double[::1] scales, factor
    cdef double[:, ::1] vectors
    cdef double weight, tuning, df
    # How far, in sds, a guide's sums may miss their totals before it is tilted again.
    cdef double tolerance
    # Leaps, and those that landed: with the areas transported, and with them redrawn.
    cdef double leaps[2]
    cdef double landed[2]
    cdef bint leaping, alone, redrawing, steady, prepared
    cdef Py_ssize_t turn

    def __init__(self, Workspace work, Guide guide, Centred centred, bint steady):
        """`steady` says that no other step changes anything but θ."""
        cdef Py_ssize_t p = work.state.p
        self.work, self.guide, self.cells, self.centred = work, guide, guide.cells, centred
        self.frame, self.other = guide.new_frame(), guide.new_frame()
        self.point, self.proposal = guide.new_point(), guide.new_point()
        self.factor, self.vectors = np.zeros(p * p), np.zeros((3, p))
        self.scales = np.append(2 / np.sqrt(p + 1), np.ones(self.cells.free_count - 1))
        self.steady, self.tolerance = steady, max(0.7 / max(guide.totals, 1), 0.05)

    def follow(self, Outline outline, bint restart):
        """Propose from this outline, and begin tuning. With `restart`, jump to a draw from it."""
        cdef State *s = &self.work.state
        self.outline, self.df = outline, outline.df
        self.leaping, self.alone, self.prepared = True, False, False
        self.leaps, self.landed, self.tuning = [0, 0], [0, 0], 1
        self.guide.first_tilt[:] = outline.tilts
        for _ in range(20 if restart else 0):
            self.begin(s)
            self.weight = -INFINITY
            if self.move_regression(s, True, True):
                break

    cdef void settle(self) noexcept:
        self.leaping = self.leaps[0] < 10 or self.rate(self.redrawing) > 0.02
        self.tuning = 0

    cdef double rate(self, bint redrawn) noexcept nogil:
        """A low estimate of the share of such leaps that land."""
        return self.landed[redrawn] / (self.leaps[redrawn] + 4)

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t k
        cdef bint redraw = self.redrawing
        self.turn += 1
        # Even where leaps suffice, the other moves guard against a part that the outline missed.
        cdef bint thorough = not self.alone or self.turn % self.outline.interval == 0
        self.cells.update_terms(s)
        if thorough:
            self.centred.apply(s)
        self.prepared &= self.steady and not thorough
        self.begin(s)
        # Where leaps are all that moves the parameters, a second costs less than an iteration.
        for _ in range(self.leaping + (self.alone and self.steady)):
            if self.tuning:
                redraw = self.leaps[1] < self.leaps[0]
            self.leaps[redraw] += 1
            self.landed[redraw] += self.move_regression(s, True, redraw)
        if thorough:
            self.tune(0, self.move_regression(s, False, False), 0.25)
        for k in range(1, self.cells.free_count):
            self.tune(k, self.move_free(s, k), 0.4)
        if self.tuning:
            self.tuning += 1
            # A redraw mixes the areas too, so it wins a near tie.
            self.redrawing = self.rate(True) > 0.8 * self.rate(False)
            self.alone = self.rate(self.redrawing) > 0.22

    cdef void tune(self, Py_ssize_t k, bint accepted, double wanted) noexcept nogil:
        if self.tuning:
            self.scales[k] = min(self.scales[k] * exp((accepted - wanted) / sqrt(self.tuning)), 8.0)

    cdef void begin(self, State *s) noexcept nogil:
        if not self.prepared:
            self.guide.prepare(s, &self.frame, self.tolerance)
        self.prepared = True
        self.guide.lift(s, &self.frame, &self.point)
        self.weight = self.guide.log_weight(s, &self.frame, &self.point)

    cdef bint attempt(self, State *s, double log_ratio, bint redraw) noexcept nogil:
        """Whether to keep the parameters that are now in the state; if so, θ follows them."""
        self.cells.refresh(s)
        self.guide.prepare(s, &self.other, self.tolerance)
        if redraw or not self.guide.bounds.sides and not self.guide.rooms:
            self.guide.redraw(s, &self.frame, &self.point, &self.other, &self.proposal)
        else:
            log_ratio += self.guide.transport(&self.frame, &self.point, &self.other, &self.proposal)
        if not self.guide.land(&self.other, &self.proposal):
            return False
        cdef double weight = self.guide.log_weight(s, &self.other, &self.proposal)
        if not (weight < INFINITY and accept(s.rng, weight - self.weight + log_ratio)):
            return False
        self.frame, self.other = self.other, self.frame
        self.point, self.proposal = self.proposal, self.point
        self.weight = weight
        memcpy(s.theta, self.point.theta, (s.n + self.guide.rooms) * sizeof(double))
        return True

    cdef double log_leap(self, double x, const double *z, Py_ssize_t p) noexcept nogil:
        cdef double squares = 0
        cdef Py_ssize_t j
        for j in range(p):
            squares += z[j] * z[j]
        return self.outline.log_density(x) - 0.5 * (self.df + p) * log1p(squares / self.df)

    cdef bint move_regression(self, State *s, bint leap, bint redraw) noexcept nogil:
        """Leap or walk in x = log δ² and z, which is β standardised by the outline at that δ²."""
        cdef Py_ssize_t p = s.p, j
        cdef double *z = &self.vectors[0, 0]
        cdef double *mode = &self.vectors[1, 0]
        cdef double *before = &self.vectors[2, 0]
        cdef double *factor = &self.factor[0]
        cdef double delta2 = s.delta2, x = log(delta2), scale = self.scales[0]
        cdef double log_ratio = -self.outline.at(delta2, mode, factor)
        for j in range(p):
            before[j], z[j] = s.beta[j], s.beta[j] - mode[j]
        times_factor(factor, z, p)
        if leap:
            if self.weight > -INFINITY:
                log_ratio += self.log_leap(x, z, p)
            x, scale = self.outline.draw(s.rng), sqrt(self.df / (2 * gamma(s.rng, self.df / 2)))
            for j in range(p):
                z[j] = scale * normal(s.rng)
            log_ratio -= self.log_leap(x, z, p)
        else:
            x += scale * self.outline.sd * normal(s.rng)
            for j in range(p):
                z[j] += scale * normal(s.rng)
        s.delta2 = exp(x)
        log_ratio += self.outline.at(s.delta2, mode, factor)
        back_substitute(factor, z, p)
        for j in range(p):
            s.beta[j] = mode[j] + z[j]
        if self.attempt(s, log_ratio, redraw):
            return True
        s.delta2 = delta2
        memcpy(s.beta, before, p * sizeof(double))
        self.cells.refresh(s)
        return False

    cdef bint move_free(self, State *s, Py_ssize_t k) noexcept nogil:
        cdef double *value = self.cells.free[k]
        cdef double before = value[0]
        value[0] *= exp(self.scales[k] * normal(s.rng))
        if self.attempt(s, 0, self.redrawing and self.alone):
            return True
        value[0] = before
        self.cells.refresh(s)
        return False
