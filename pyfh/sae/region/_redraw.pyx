"""All the areas of a total afresh, given the parameters, in one Metropolis-Hastings move.

Each area's conditional normal is cut at its nearer bound, and tilted so that the total holds on
average. A draw from those is moved onto the total, and θ is moved off it by a like distance. Done
twice that changes nothing, so the two may swap places with a probability that needs no normalising
constant. Nearly all moves succeed, unless areas lie close to two bounds. Under a slack maximum,
plain draws soon meet it.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport choose_level, conditionals
from pyfh._random cimport NO_VARIATES, accept, fill_tails, truncated

import numpy as np

from pyfh._kernels import aligned, tail_terms


cdef extern from "redraw.h" nogil:
    void pyfh_conditionals_and_variates(
        const State *s, double *centre, double *sd, int kind, double *out
    )
    void pyfh_pull(const Rows *rows, Py_ssize_t first, Py_ssize_t last, double *out)
    void pyfh_tilt(const Rows *rows, Py_ssize_t first, Py_ssize_t last, double tilt)
    void pyfh_place(const Rows *rows, Py_ssize_t first, Py_ssize_t last, double *out)
    void pyfh_land(
        const Rows *rows, Py_ssize_t first, Py_ssize_t last, double amount, double lead, double *out
    )

cdef extern from "cut.h" nogil:
    double pyfh_tail_terms[]
    void pyfh_cut_normals(
        const double *mean, const double *sd, const double *lower, const double *upper,
        Py_ssize_t n, int sides, double *m, double *v,
    )


choose_level()
for _power, _term in enumerate(tail_terms()):
    pyfh_tail_terms[_power] = _term

# An area with no bound within this many sds is anchored there instead.
cdef double FAR = 1e4


cdef inline void copy(const double *source, double *target, Py_ssize_t size) noexcept nogil:
    memcpy(target, source, size * sizeof(double))


cdef class Redraw:
    """For one chain. `layout` is a `limits.Layout`."""

    def __init__(self, layout):
        cdef Py_ssize_t g
        self.count, self.size = len(layout.amounts), len(layout.weight)
        self.rooms, self.runs = len(layout.firmness), layout.runs
        self.lower, self.upper, self.weights = layout.lower, layout.upper, layout.weight
        self.sides = np.isfinite([layout.lower, layout.upper]).sum(axis=0).max()
        self.in_order, self.ready, self.wanted = layout.in_order, NO_VARIATES, NO_VARIATES
        cdef double[:, ::1] x = aligned(18, self.size)
        x[:, :] = 1
        self.gathered = x[8:11]
        cdef unsigned char[::1] totals = np.zeros(self.count * sizeof(Total), np.uint8)
        self.storage, self.totals = (x, totals), <Total *> &totals[0]
        self.rows = Rows(
            &x[0, 0], &x[1, 0], &x[2, 0], &x[3, 0], &x[4, 0], &x[5, 0], &x[6, 0], &x[7, 0],
            &x[8, 0], &x[9, 0], &x[10, 0], &x[11, 0], &x[12, 0], &x[13, 0], &x[14, 0], &x[15, 0],
            &x[16, 0], &x[17, 0],
        )
        cdef const Py_ssize_t[::1] starts = layout.starts, ends = layout.run_ends
        cdef const double[::1] amounts = layout.amounts, firmness = layout.firmness
        for g in range(self.count):
            self.totals[g].first, self.totals[g].last = starts[g], starts[g + 1]
            self.totals[g].runs, self.totals[g].amount = ends[g], amounts[g]
            self.totals[g].firmness = firmness[g] if self.rooms else 0

    cdef void condition(self, const State *s, double *centre, double *sd) noexcept nogil:
        """Write the conditionals. The next move's random numbers cost little if made with them."""
        self.ready = self.wanted if self.in_order else NO_VARIATES
        if self.ready == NO_VARIATES:
            conditionals(s, centre, sd)
        else:
            pyfh_conditionals_and_variates(s, centre, sd, self.ready, self.rows.drawn)

    cdef void gather(self, const State *s, const double *centre, const double *sd) noexcept nogil:
        cdef Py_ssize_t run, source, target, size
        if self.in_order:
            self.rows.theta, self.rows.centre, self.rows.sd = s.theta, centre, sd
            return
        for run in range(self.runs.shape[0]):
            source, target, size = self.runs[run, 0], self.runs[run, 1], self.runs[run, 2]
            copy(s.theta + source, &self.gathered[0, target], size)
            copy(centre + source, &self.gathered[1, target], size)
            copy(sd + source, &self.gathered[2, target], size)

    cdef void aim(self, Total *total, double gap) noexcept nogil:
        """Choose the normal for the room, and the tilt that leaves about its mean."""
        cdef double keep = 1 / (1 + total.firmness * total.variance), room = 0
        total.room_mean, total.room_sd = keep * gap, sqrt(keep * total.variance)
        if total.firmness:
            room = total.room_mean
        elif self.rooms:
            room = 0.5 * (gap + sqrt(gap * gap + 3 * total.variance))
        total.tilt = (gap - room) / total.variance

    cdef void find_tilts(self) noexcept nogil:
        """By Newton's method. It leaves θ's means in `usual`, and its variances in `lever`."""
        cdef Rows *r = &self.rows
        cdef const double *weight = &self.weights[0]
        cdef Total *total
        cdef Py_ssize_t g, i
        cdef double before
        cdef bint settled
        for _ in range(40):
            for g in range(self.count):
                for i in range(self.totals[g].first, self.totals[g].last):
                    r.drawn[i] = r.centre[i] + self.totals[g].tilt * weight[i] * r.sd[i] * r.sd[i]
            pyfh_cut_normals(
                r.drawn, r.sd, &self.lower[0], &self.upper[0], self.size, self.sides, r.usual,
                r.lever,
            )
            settled = True
            for g in range(self.count):
                total = &self.totals[g]
                total.gap, total.variance, before = total.amount, 0, total.tilt
                for i in range(total.first, total.last):
                    total.gap -= weight[i] * r.usual[i]
                    total.variance += weight[i] * weight[i] * r.lever[i]
                total.gap += before * total.variance
                self.aim(total, total.gap)
                settled &= not fabs(total.tilt - before) * sqrt(total.variance) > 0.02
            if settled:
                return

    cdef void fit(self, const State *s, const double *centre, const double *sd) noexcept nogil:
        """Take these conditionals as typical. Between fits, a move depends on the state alone."""
        cdef Rows *r = &self.rows
        cdef Total *total
        cdef Py_ssize_t g, i
        cdef double below, above, mean, pull
        self.gather(s, centre, sd)
        self.tries, self.ready = 0, NO_VARIATES
        for g in range(self.count):
            self.totals[g].tilt = self.totals[g].taken = 0
        self.find_tilts()
        for g in range(self.count):
            total = &self.totals[g]
            total.span = total.amount
            for i in range(total.first, total.last):
                mean = r.usual[i]
                below, above = mean - self.lower[i], self.upper[i] - mean
                r.sign[i] = 1 if below <= above else -1
                r.usual[i] = min(below, above, FAR * r.sd[i])
                r.anchor[i] = self.lower[i] if below <= above else -self.upper[i]
                if r.usual[i] < min(below, above):
                    r.anchor[i] = r.sign[i] * mean - r.usual[i]
                r.width[i] = r.usual[i] + max(below, above)
                r.weight[i] = r.sign[i] * self.weights[i]
                r.knee[i] = r.sd[i] * r.sd[i] / r.usual[i]
                r.cap[i] = r.sd[i] * r.sd[i] * r.weight[i]
                r.lever[i] *= r.weight[i]
                total.span -= r.weight[i] * r.anchor[i]
                if not r.weight[i]:
                    # The padding's x must not depend on its θ, which nothing renews.
                    r.sign[i] = 0
            pyfh_pull(r, total.first, total.last, &pull)
            total.gap += pull

    cdef void move(self, State *s, const double *centre, const double *sd) noexcept nogil:
        cdef Rows *r = &self.rows
        cdef Total *total
        cdef Py_ssize_t g, run
        cdef double pull, gap, room
        cdef double *source
        cdef double *target
        self.gather(s, centre, sd)
        for g in range(self.count):
            total = &self.totals[g]
            pyfh_pull(r, total.first, total.last, &pull)
            gap = total.gap - pull
            total.slack = self.rooms and not total.firmness and gap > 0.5 * sqrt(total.variance)
            if not total.slack:
                self.aim(total, gap)
                pyfh_tilt(r, total.first, total.last, total.tilt)
        self.wanted = fill_tails(s.rng, r.depth, r.drawn, self.size, self.ready)
        self.ready = NO_VARIATES
        self.tries += 1
        for g in range(self.count):
            total, room = &self.totals[g], s.theta[s.n + g] if self.rooms else 0
            if self.meet(s, total, &room) if total.slack else self.swap(s, total, &room):
                total.taken += 1
                if self.rooms:
                    s.theta[s.n + g] = room
                for run in range(self.totals[g - 1].runs if g else 0, total.runs):
                    source, target = r.proposal + self.runs[run, 1], s.theta + self.runs[run, 0]
                    copy(source, target, self.runs[run, 2])

    cdef bint meet(self, const State *s, const Total *total, double *room) noexcept nogil:
        """Draw until the areas leave some `room`; false if four tries fail."""
        cdef Rows *r = &self.rows
        cdef Py_ssize_t i = total.first, attempt
        for attempt in range(4):
            if attempt:
                fill_tails(s.rng, r.depth + i, r.drawn + i, total.last - i, NO_VARIATES)
            pyfh_place(r, i, total.last, room)
            room[0] = total.span - room[0]
            if room[0] >= 0:
                return True
        return False

    cdef bint swap(self, const State *s, const Total *total, double *room) noexcept nogil:
        """Draw a new `room`, move the draw onto what that leaves, and decide."""
        cdef double before = room[0], least = -INFINITY if total.firmness else 0, log_ratio
        if self.rooms:
            room[0] = truncated(s.rng, total.room_mean, total.room_sd, least, INFINITY)
        # The lead gives θ, once moved off, about the same sum as the draw.
        cdef double lead = (room[0] - before) / total.variance
        pyfh_land(&self.rows, total.first, total.last, total.span - room[0], lead, &log_ratio)
        # The tilt and the total's own error, over the room's proposal.
        cdef double middle = 0.5 * (room[0] + before), slope = total.tilt - total.firmness * middle
        slope += (middle - total.room_mean) / (total.room_sd * total.room_sd)
        return accept(s.rng, log_ratio + slope * (room[0] - before))

    cdef void success(self, double *mean, double *least) noexcept nogil:
        """The share of moves that succeeded since `fit`: over the areas, and in the worst total."""
        cdef double share
        cdef Py_ssize_t g
        mean[0], least[0] = 0, 1
        for g in range(self.count):
            share = self.totals[g].taken / <double> self.tries
            mean[0] += share * (self.totals[g].last - self.totals[g].first) / self.size
            least[0] = min(least[0], share)
