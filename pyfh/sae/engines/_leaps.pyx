"""Proposals of β and δ² that do not depend on where the chain is."""

cimport cython
from libc.math cimport INFINITY, exp, log, sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport LANES, back_substitute, times_factor
from pyfh._random cimport accept, fill_gamma, fill_normal, uniform

import numpy as np


@cython.final
cdef class Outline:
    """The posterior's rough shape: at even nodes of log δ², β's mode and its precision's factor.

    `chances` are those of equal cells of log δ² from the first node to the last. A `rough`
    outline proposes β with heavier tails, and has the other moves join in more often.
    """

    def __init__(self, nodes, beta, factor, chances, bint rough):
        self.df = 2 + beta.shape[1] / 4.0 if rough else 5 + beta.shape[1]
        self.interval = 12 if rough else 48
        self.delta2, self.beta, self.factor = np.exp(nodes), beta, factor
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

    cdef double log_density(self, double x, const double *z) noexcept nogil:
        """Of x = log δ², and of z, which is β standardised at that δ²."""
        cdef Py_ssize_t p = self.beta.shape[1], j
        cdef double squares = 0
        x = (x - self.start) / self.cell
        if not 0 <= x < self.log_heights.shape[0]:
            return -INFINITY
        for j in range(p):
            squares += z[j] * z[j]
        return self.log_heights[<Py_ssize_t> x] - 0.5 * (self.df + p) * log(self.df + squares)

    cdef double at(self, double x, double delta2, double *beta, double *factor) noexcept nogil:
        """Interpolate in δ², in which the ridge along close bounds is straight; returns -log|L|."""
        cdef Py_ssize_t p = self.beta.shape[1], j
        cdef Py_ssize_t k = <Py_ssize_t> max(
            0.0, min((x - self.start) / self.step, self.delta2.shape[0] - 2.0)
        )
        cdef double share = (delta2 - self.delta2[k]) / (self.delta2[k + 1] - self.delta2[k])
        cdef const double *left = &self.factor[k, 0, 0]
        cdef const double *mode = &self.beta[k, 0]
        cdef double total = 0, product = 1
        share = max(0.0, min(share, 1.0))
        for j in range(p * p):
            factor[j] = left[j] + share * (left[p * p + j] - left[j])
        for j in range(p):
            beta[j] = mode[j] + share * (mode[p + j] - mode[j])
            product *= factor[j * p + j]
            if j % 8 == 7 or j == p - 1:
                total, product = total + log(product), 1
        return total

    cdef double standardise(self, const State *s, double *z, double *scratch) noexcept nogil:
        """Write the chain's z; returns log|∂β/∂z|. `scratch` holds p² numbers."""
        cdef double volume = self.at(log(s.delta2), s.delta2, z, scratch)
        cdef Py_ssize_t j
        for j in range(s.p):
            z[j] = s.beta[j] - z[j]
        times_factor(scratch, z, s.p)
        return volume

    cdef double place(
        self, double x, double delta2, double *z, double *beta, double *scratch
    ) noexcept nogil:
        """The reverse: write the β of a z, which is overwritten."""
        cdef double volume = self.at(x, delta2, beta, scratch)
        cdef Py_ssize_t p = self.beta.shape[1], j
        back_substitute(scratch, z, p)
        for j in range(p):
            beta[j] += z[j]
        return volume


@cython.final
cdef class Leaps:
    """One chain's draws from an outline.

    With a `Sieve`, a proposal is the end of several Metropolis-Hastings steps on that rough
    posterior (Liu's surrogate transitions), so it is nearly a draw from the true one.
    """

    def __init__(self, Outline outline, Sieve sieve):
        cdef Py_ssize_t p = outline.beta.shape[1]
        self.outline, self.sieve = outline, sieve
        self.beta, self.z, self.scratch = np.zeros((POINTS, p)), np.zeros(p), np.zeros(p * p)

    cdef void renew(self, const State *s) noexcept nogil:
        cdef double *z = &self.z[0]
        cdef double[POINTS] shapes, gammas
        cdef double x, scale, df = self.outline.df
        cdef Py_ssize_t j, k
        # Short loops, so that the processor can overlap the draws.
        for k in range(POINTS):
            self.delta2[k], shapes[k] = self.outline.draw(s.rng), df / 2
        fill_gamma(s.rng, shapes, gammas, POINTS)
        fill_normal(s.rng, &self.beta[0, 0], POINTS * s.p)
        for k in range(POINTS):
            x, scale = self.delta2[k], sqrt(df / (2 * gammas[k]))
            for j in range(s.p):
                z[j] = scale * self.beta[k, j]
            self.delta2[k], self.chances[k] = exp(x), self.outline.log_density(x, z)
            self.chances[k] -= self.outline.place(
                x, self.delta2[k], z, &self.beta[k, 0], &self.scratch[0]
            )
        if self.sieve is not None:
            self.sieve.sift(self.delta2, &self.beta[0, 0], POINTS, self.levels)
        self.left = POINTS

    cdef void stand(self, const State *s) noexcept nogil:
        """Note the chain's parameters, after anything but a leap has moved them."""
        cdef double levels[LANES]
        self.chance = -self.outline.standardise(s, &self.z[0], &self.scratch[0])
        self.chance += self.outline.log_density(log(s.delta2), &self.z[0])
        if self.sieve is not None:
            self.sieve.sift(&s.delta2, s.beta, 1, levels)
            self.level = levels[0]

    cdef bint propose(self, State *s, int steps, double *log_ratio) noexcept nogil:
        """Put a proposal in the state, from so many `steps` under the sieve, or from a plain draw
        if they are 0. False if every step stayed. `log_ratio` is the proposal's part of the ratio.
        """
        cdef bint found = False
        self.new_chance, self.new_level = self.chance, self.level
        for _ in range(max(steps, 1)):
            if not self.left:
                self.renew(s)
            self.left -= 1
            if steps and not accept(
                s.rng,
                self.levels[self.left] - self.chances[self.left] - self.new_level + self.new_chance,
            ):
                continue
            self.new_chance, self.new_level = self.chances[self.left], self.levels[self.left]
            s.delta2, found = self.delta2[self.left], True
            memcpy(s.beta, &self.beta[self.left, 0], s.p * sizeof(double))
            self.moved += steps > 0
        self.steps += steps
        log_ratio[0] = self.level - self.new_level if steps else self.chance - self.new_chance
        return found

    cdef void land(self) noexcept nogil:
        """The last proposal was accepted."""
        self.chance, self.level = self.new_chance, self.new_level
