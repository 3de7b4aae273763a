"""θ given the parameters, held to bounds and totals.

The room left under a `max_total` is one more entry of θ: a non-negative area of weight 1 about
which nothing is known. Under `total_se` it is the total's error, with precision `firmness`.
Every total is then exact.
"""

from pyfh._kernels cimport State, Step, Workspace, choose_level, conditionals, cross, predict
from pyfh._random cimport accept, fill_exponential, fill_truncated

import numpy as np

from pyfh._kernels import aligned


cdef extern from "pairs.h" nogil:
    void pyfh_pair_terms(
        const State *s, const double *limits, Py_ssize_t size, double *terms
    )
    void pyfh_pair_conditionals(
        const double *terms, Py_ssize_t size, const int *first, const int *second,
        Py_ssize_t count, double *out,
    )
    void pyfh_reflections(const double *rows, Py_ssize_t count, double *amount)


choose_level()


cdef class ConstrainedAreas(Step):
    """Moves of single areas, and then of pairs that trade within a total.

    `limits` is rows of lower bound, upper bound, weight and 1/weight for each entry of θ.
    `singles` lists the areas outside any total, and then from `starts[g]` those under maximum g.
    `matchings` is (round, 2, pair); each move of the pairs takes the next round.
    """

    cdef const double[:, ::1] limits
    cdef const double[::1] firmness
    cdef const int[::1] singles, starts
    cdef const int[:, :, ::1] matchings
    cdef double[:, ::1] terms, batch, single_limits
    cdef double[:, ::1] normals
    cdef Py_ssize_t round
    cdef double offered, taken
    cdef bint move_capped, move_pairs

    def __init__(self, Workspace work, limits, firmness, singles, starts, matchings):
        self.firmness = firmness
        self.limits, self.singles, self.starts, self.matchings = limits, singles, starts, matchings
        self.single_limits = np.ascontiguousarray(limits[:3, singles])
        self.terms, self.batch = np.zeros((4, limits.shape[1])), np.zeros((5, limits.shape[1]))
        self.normals = aligned(2, work.state.n)
        self.move_capped, self.move_pairs = len(starts) > 1, matchings.size > 0
        cross(&work.state)

    cdef void settle(self) noexcept:
        # Under a tight maximum most single moves fail; under a slack one pairs add nothing. With
        # several maxima some may be of each kind.
        if self.starts.shape[0] == 2 and self.offered > 20 * self.singles.shape[0]:
            self.move_capped = self.taken > 0.93 * self.offered
            self.move_pairs = not self.move_capped

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t count = self.singles.shape[0] if self.move_capped else self.starts[0]
        if count:
            conditionals(s, &self.normals[0, 0], &self.normals[1, 0])
            self.single_moves(s, count)
        else:
            predict(s)
        if self.move_pairs:
            self.pair_moves(s, False)
            if not self.move_capped:
                self.pair_moves(s, True)
                self.pair_moves(s, True)
        cross(s)

    cdef void single_moves(self, State *s, Py_ssize_t count) noexcept nogil:
        """Propose each area within its own bounds, and accept if its total has the room."""
        cdef const int *area = &self.singles[0]
        cdef const double *weight = &self.single_limits[2, 0]
        cdef double *centre = &self.batch[0, 0]
        cdef double *sd = &self.batch[1, 0]
        cdef double *proposal = &self.batch[2, 0]
        cdef double *theta = s.theta
        cdef double room, need, firmness
        cdef Py_ssize_t k, g, taken = 0
        for k in range(count):
            centre[k], sd[k] = self.normals[0, area[k]], self.normals[1, area[k]]
        fill_truncated(
            s.rng, centre, sd, &self.single_limits[0, 0], &self.single_limits[1, 0], proposal, count
        )
        for k in range(self.starts[0]):
            theta[area[k]] = proposal[k]
        if count == self.starts[0]:
            return
        for g in range(self.starts.shape[0] - 1):
            room, firmness = theta[s.n + g], self.firmness[g]
            for k in range(self.starts[g], self.starts[g + 1]):
                need = weight[k] * (proposal[k] - theta[area[k]])
                if accept(s.rng, firmness * need * (room - need / 2)) if firmness else need <= room:
                    theta[area[k]] = proposal[k]
                    room -= need
                    taken += 1
            theta[s.n + g] = room
        self.taken += taken
        self.offered += count - self.starts[0]

    cdef void pair_moves(self, State *s, bint reflect) noexcept nogil:
        """Draw the amount that passes within each pair from its conditional, or reflect it."""
        cdef Py_ssize_t size = self.limits.shape[1], count = self.matchings.shape[2], k, i, j
        cdef const int *first = &self.matchings[self.round, 0, 0]
        cdef const int *second = first + count
        cdef const double *per_weight = &self.limits[3, 0]
        cdef double *batch = &self.batch[0, 0]
        cdef double *amount = batch + 4 * count
        cdef double *theta = s.theta
        self.round = (self.round + 1) % self.matchings.shape[0]
        pyfh_pair_terms(s, &self.limits[0, 0], size, &self.terms[0, 0])
        for k in range(self.firmness.shape[0]):
            self.terms[0, s.n + k] = -self.firmness[k] * theta[s.n + k]
            self.terms[1, s.n + k] = self.firmness[k]
        pyfh_pair_conditionals(&self.terms[0, 0], size, first, second, count, batch)
        if reflect:
            fill_exponential(s.rng, amount, count)
            pyfh_reflections(batch, count, amount)
        else:
            fill_truncated(
                s.rng, batch, batch + count, batch + 2 * count, batch + 3 * count, amount, count
            )
        for k in range(count):
            i, j = first[k], second[k]
            theta[i] += amount[k] * per_weight[i]
            theta[j] -= amount[k] * per_weight[j]
