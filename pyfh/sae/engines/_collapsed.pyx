"""Moves of the parameters that take θ along, as if it had been integrated out.

Where the data say little, or bounds are close, θ and the parameters pin each other down and
Gibbs steps crawl. Here the parameters move, and a `Guide` supplies a θ to suit them.
"""

from libc.math cimport INFINITY, exp, log, sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport State, Step, Workspace
from pyfh._random cimport accept, normal
from pyfh.sae.core._cells cimport Cells
from pyfh.sae.engines._centred cimport Centred
from pyfh.sae.engines._guide cimport Frame, Guide, Point
from pyfh.sae.engines._leaps cimport Leaps

import numpy as np


cdef class Collapsed(Step):
    """Updates every parameter of one chain.

    A *leap* proposes β and δ² afresh from the outline. Where too few succeed, a random walk and
    the `Centred` steps join in. Each of the terms' free parameters has a walk of its own.
    """

    cdef Workspace work
    cdef Guide guide
    cdef Cells cells
    cdef Centred centred
    cdef Leaps proposals
    cdef Frame frame, other
    cdef Point point, proposal
    cdef double[::1] scales, factor, z, before
    cdef double weight, tuning
    # How far, in sds, a guide's sums may miss their totals before it is tilted again.
    cdef double tolerance
    # Leaps, and those that landed: with the areas transported, and with them redrawn.
    cdef double leaps[2]
    cdef double landed[2]
    cdef bint leaping, alone, redrawing, steady, complete, prepared
    # A leap's steps under the sieve, or 0; and the leaps in a turn.
    cdef int steps, count
    cdef Py_ssize_t turn

    def __init__(self, Workspace work, Guide guide, Centred centred, bint steady, bint complete):
        """`steady` says that no other step changes anything but θ, and `complete` that a redraw
        leaves nothing for a `ConstrainedAreas` to do.
        """
        cdef Py_ssize_t p = work.state.p
        self.work, self.guide, self.cells, self.centred = work, guide, guide.cells, centred
        self.frame, self.other = guide.new_frame(), guide.new_frame()
        self.point, self.proposal = guide.new_point(), guide.new_point()
        self.factor, self.z, self.before = np.zeros(p * p), np.zeros(p), np.zeros(p)
        self.scales = np.append(2 / np.sqrt(p + 1), np.ones(self.cells.free_count - 1))
        self.steady, self.complete = steady, complete
        self.tolerance = max(0.7 / max(guide.totals, 1), 0.05)

    def follow(self, Leaps proposals, tilts, bint restart):
        """Propose from these, and begin tuning. With `restart`, jump to one of them."""
        cdef State *s = &self.work.state
        self.proposals, self.steps, self.count = proposals, 4 * (proposals.sieve is not None), 1
        self.leaping, self.alone, self.prepared = True, False, False
        self.leaps, self.landed, self.tuning = [0, 0], [0, 0], 1
        self.guide.first_tilt = tilts
        if restart:
            self.start(s)

    cdef void start(self, State *s) noexcept:
        """Jump to a fair θ. An area that began far along the flat of a curve would stay there."""
        cdef Py_ssize_t i
        for _ in range(20):
            self.begin(s)
            # A redraw keeps some residuals, and the dispersed start's may be huge.
            for i in range(s.n):
                self.point.drawn[i] = self.frame.centre[i] + self.frame.sd[i] * normal(s.rng)
            self.weight = -INFINITY
            if self.leap(s, 0, True):
                break
        # That leap was taken however poor it was.
        for _ in range(3 if self.weight > -INFINITY else 0):
            self.leap(s, 0, True)

    cdef void settle(self) noexcept:
        self.leaping = self.leaps[0] < 10 or self.rate(self.redrawing) > 0.02
        self.complete &= self.alone and self.redrawing and self.rate(True) > 0.45
        self.tuning = 0

    cdef double rate(self, bint redrawn) noexcept nogil:
        """A low estimate of the share of such leaps that land."""
        return self.landed[redrawn] / (self.leaps[redrawn] + 4)

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t k
        cdef bint redraw = self.redrawing
        self.turn += 1
        # Even where leaps suffice, the other moves guard against a part that the outline missed.
        cdef bint guarding = self.turn % self.proposals.outline.interval == 0
        cdef bint thorough = guarding or not self.alone
        self.cells.update_terms(s)
        if thorough:
            self.centred.apply(s)
        self.prepared &= self.steady and not thorough
        if not (self.prepared and s.areas_drawn):
            self.begin(s)
        for _ in range(self.leaping * self.count):
            if self.tuning:
                redraw = self.leaps[1] <= self.leaps[0] or self.rate(True) > 0.7
            self.leaps[redraw] += 1
            self.landed[redraw] += self.leap(s, 0 if guarding else self.steps, redraw)
        if thorough:
            self.tune(0, self.walk(s), 0.25)
        for k in range(1, self.cells.free_count):
            self.tune(k, self.move_free(s, k), 0.4)
        s.areas_drawn = self.complete and not self.tuning and not thorough
        if self.tuning:
            self.choose()

    cdef void choose(self) noexcept nogil:
        self.tuning += 1
        # A redraw mixes the areas too, so it wins a near tie.
        self.redrawing = self.rate(True) > 0.8 * self.rate(False)
        cdef double rate = self.rate(self.redrawing), stay
        self.alone = rate > 0.22
        # Where leaps are all that moves the parameters, a second costs less than an iteration.
        self.count = 1 + (self.alone and self.steady and rate < 0.65)
        if self.steps:
            # Enough that about one leap in twenty stays where it is.
            stay = 1 - (self.proposals.moved + 1) / (self.proposals.steps + 2)
            self.steps = <int> min(1 - 3 / log(stay), 32)
            if self.tuning == 60 and rate < 0.3:
                # The sieve may be what misleads them.
                self.steps = 0

    cdef void tune(self, Py_ssize_t k, bint accepted, double wanted) noexcept nogil:
        if self.tuning:
            self.scales[k] = min(self.scales[k] * exp((accepted - wanted) / sqrt(self.tuning)), 8.0)

    cdef void begin(self, State *s) noexcept nogil:
        if not self.prepared:
            self.guide.prepare(s, &self.frame, self.tolerance, True)
            self.proposals.stand(s)
        self.prepared = True
        self.guide.lift(s, &self.frame, &self.point)
        self.weight = self.guide.log_weight(s, &self.frame, &self.point)

    cdef bint attempt(self, State *s, double log_ratio, bint redraw) noexcept nogil:
        """Whether to keep the parameters that are now in the state; if so, θ follows them."""
        self.cells.refresh(s)
        self.guide.prepare(s, &self.other, self.tolerance, True)
        if not self.carry(s, &self.other, log_ratio, redraw):
            return False
        self.frame, self.other = self.other, self.frame
        return True

    cdef bint carry(self, State *s, const Frame *to, double log_ratio, bint redraw) noexcept nogil:
        """Propose a θ in this frame, and take it if the whole move is accepted."""
        if redraw or not self.guide.bounds.sides and not self.guide.rooms:
            self.guide.redraw(s, &self.frame, &self.point, to, &self.proposal)
        else:
            log_ratio += self.guide.transport(s, &self.frame, &self.point, to, &self.proposal)
        if not self.guide.land(to, &self.proposal):
            return False
        cdef double weight = self.guide.log_weight(s, to, &self.proposal)
        if not (weight < INFINITY and accept(s.rng, weight - self.weight + log_ratio)):
            return False
        self.point, self.proposal = self.proposal, self.point
        self.weight = weight
        memcpy(s.theta, self.point.theta, (s.n + self.guide.rooms) * sizeof(double))
        return True

    cdef bint leap(self, State *s, int steps, bint redraw) noexcept nogil:
        cdef double delta2 = s.delta2, log_ratio
        memcpy(&self.before[0], s.beta, s.p * sizeof(double))
        if not self.proposals.propose(s, steps, &log_ratio):
            if redraw:
                # The proposal is the present parameters, and a new θ to go with them costs little.
                self.carry(s, &self.frame, 0, True)
            return False
        # A start that the guide cannot give may be one that the outline cannot either.
        if self.attempt(s, log_ratio if self.weight > -INFINITY else 0, redraw):
            self.proposals.land()
            return True
        self.restore(s, delta2)
        return False

    cdef bint walk(self, State *s) noexcept nogil:
        """A step in log δ² and in z, which is β standardised by the outline at that δ²."""
        cdef Py_ssize_t j
        cdef double *z = &self.z[0]
        cdef double delta2 = s.delta2, scale = self.scales[0]
        cdef double x = log(delta2) + scale * self.proposals.outline.sd * normal(s.rng)
        cdef double log_ratio = -self.proposals.outline.standardise(s, z, &self.factor[0])
        for j in range(s.p):
            self.before[j] = s.beta[j]
            z[j] += scale * normal(s.rng)
        s.delta2 = exp(x)
        log_ratio += self.proposals.outline.place(x, s.delta2, z, s.beta, &self.factor[0])
        if self.attempt(s, log_ratio, False):
            self.proposals.stand(s)
            return True
        self.restore(s, delta2)
        return False

    cdef void restore(self, State *s, double delta2) noexcept nogil:
        s.delta2 = delta2
        memcpy(s.beta, &self.before[0], s.p * sizeof(double))
        self.cells.refresh(s)

    cdef bint move_free(self, State *s, Py_ssize_t k) noexcept nogil:
        cdef double *value = self.cells.free[k]
        cdef double before = value[0]
        value[0] *= exp(self.scales[k] * normal(s.rng))
        if self.attempt(s, 0, self.redrawing and self.alone):
            return True
        value[0] = before
        self.cells.refresh(s)
        return False
