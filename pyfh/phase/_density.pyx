"""The likelihood of an object's shape and noise, with draws of its bands' own effects.

Where a model has "outer" parameters (d; c1 and c2), the others are nearly normal given those,
about a centre and with a spread that least squares gives. The sampler sees them standardised by
those two, which straightens the funnels and curved ridges that a loose width makes. The change of
variables is exact: a poor centre costs speed, never correctness.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, erfc, expm1, isfinite, log
from libc.string cimport memcpy

from pyfh._random cimport Stream, normal, truncated
from pyfh.phase._formulas cimport (
    LINEXP, LINEXP_FLUX, POL_LINEXP, WIDTH, Curve, Factor, Quadratic, allowed, backward, descend,
    expand, factorise, independent,
)
from pyfh.phase._noise cimport LEVEL, Noise, Scales

# The rows of the table of priors: their limits, and a normal stand-in for each.
cdef enum:
    LOW, HIGH, CENTRE, TIGHTNESS


cdef inline double log_tail(double z) noexcept nogil:
    if z < 30:
        return log(0.5 * erfc(z * M_SQRT1_2))
    return -0.5 * z * z - log(z) - 0.5 * log(2 * M_PI) - 1 / (z * z)


cdef inline double log_mass(double low, double high) noexcept nogil:
    """Of a standard normal between two limits."""
    cdef double upper
    if low < -8 and high > 8:
        return 0
    if low + high < 0:
        low, high = -high, -low
    upper = log_tail(low)
    return upper + log(-expm1(log_tail(high) - upper))


@cython.final
cdef class Density:
    """For the only object of a survey, given what its best fit learned; in one thread."""

    cdef Noise noise
    cdef Stream stream
    cdef Curve guide
    cdef const double[::1] guide_values
    cdef const double[:, ::1] prior
    cdef int size, rounds
    cdef bint tied, has_level
    cdef bint inner[WIDTH]
    cdef double anchor[WIDTH]
    cdef double crowding
    cdef double[::1] x, effects

    def __init__(
        self, Noise noise, Stream stream, learned, const double[::1] guide_values,
        const double[::1] anchor, inner, bint tied, const double[:, ::1] prior,
    ):
        cdef const double[::1] trust = learned.trust, night_trust = learned.night_trust
        cdef const double[::1] shared = learned.shared[0]
        cdef Py_ssize_t j
        self.noise, self.stream, self.prior, self.tied = noise, stream, prior, tied
        noise.select(0)
        noise.lay_out(&shared[0])
        noise.trust[:] = trust
        for j in range(noise.nights):
            noise.night_trust[j] = night_trust[noise.cell_row[noise.night_cell[j]]]
        self.guide_values, self.crowding = guide_values, learned.crowding[0]
        self.guide = independent(
            noise.formula, noise.n, &noise.terms[0, 0], &guide_values[0], &noise.weight[0]
        )
        self.size, self.has_level = anchor.shape[0], noise.formula <= LINEXP_FLUX
        for j in range(self.size):
            self.anchor[j], self.inner[j] = anchor[j], j in inner
        self.rounds = 0 if not inner else 1 if noise.formula in (LINEXP, POL_LINEXP) else 3
        if self.has_level:
            self.inner[0] = noise.level_sd > 0
        self.x, self.effects = np.empty((2, noise.size))

    cdef double unstandardise(self, double* p) noexcept nogil:
        """Turn the inner coordinates in p into parameters, and return the log Jacobian."""
        cdef Quadratic near, trial, guide
        cdef Factor factor
        cdef double start[WIDTH]
        cdef double centre[WIDTH]
        cdef double step[WIDTH]
        cdef double volume = 1
        cdef int j, k, turn
        for j in range(WIDTH):
            start[j] = self.anchor[j] if self.inner[j] else p[j]
        near = expand(&self.guide, start)
        for turn in range(self.rounds):
            if turn > 0:
                trial = expand(&self.guide, centre)
                if isfinite(trial.chi2):
                    near = trial
                    memcpy(start, centre, sizeof(start))
            # A normal stand-in for the prior bounds the spread where the data do not.
            for j in range(WIDTH):
                for k in range(WIDTH):
                    guide.gram[j][k] = self.crowding * near.gram[j][k]
                guide.gram[j][j] += self.prior[TIGHTNESS, j]
                guide.pull[j] = self.crowding * near.pull[j] + self.prior[TIGHTNESS, j] * (
                    self.prior[CENTRE, j] - start[j]
                )
            factorise(&guide, self.inner, &factor)
            descend(&guide, &factor, start, &self.prior[LOW, 0], &self.prior[HIGH, 0], centre)
        for k in range(factor.size):
            step[k] = p[factor.index[k]]
        backward(&factor, step)
        # The level comes first, so the others' steps are those of their marginal distribution.
        for k in range(self.has_level and self.inner[0], factor.size):
            p[factor.index[k]] = centre[factor.index[k]] + step[k]
            volume *= factor.lower[k][k]
        return log(volume)

    cdef double draw_effects(self, double level) noexcept nogil:
        """Draw the bands' effects, with each level within its prior's limits.

        Returns the log of the chance of that, over the density of the levels' stand-in prior.
        """
        cdef const double* sums = &self.noise.sums[WIDTH, 0]
        cdef double* x = &self.x[0]
        cdef double total = 0, mean, sd, low, high, scale = self.noise.level_sd
        cdef Py_ssize_t i, j, size = self.noise.size
        for j in range(size - 1, -1, -1):
            mean, sd = sums[j], self.noise.lower[j, j]
            for i in range(j + 1, size):
                mean -= self.noise.lower[i, j] * x[i]
            mean *= sd
            if j >= LEVEL * self.noise.bands and scale > 0:
                low, high = (self.prior[LOW, 0] - level) / scale, (self.prior[HIGH, 0] - level) / scale
                x[j] = truncated(&self.stream.rng, mean, sd, low, high)
                total += log_mass((low - mean) / sd, (high - mean) / sd)
                total += 0.5 * x[j] * x[j] + log(scale) + 0.5 * log(2 * M_PI)
            else:
                x[j] = mean + sd * normal(&self.stream.rng)
        self.noise.unwhiten(x, &self.effects[0])
        return total

    cdef double at(self, double* p, const double* scales, double* bands) noexcept nogil:
        cdef double total = -0.5 * self.noise.weigh(scales + 3)
        cdef Py_ssize_t j
        if self.rounds:
            total += self.unstandardise(p)
        for j in range(self.has_level, self.size):
            if not self.prior[LOW, j] <= p[j] <= self.prior[HIGH, j]:
                return -INFINITY
        if self.tied and not allowed(self.noise.formula, p):
            return -INFINITY
        total -= 0.5 * self.noise.factorise(Scales(scales[0], scales[1], scales[2]))
        total -= 0.5 * self.noise.misfit(p)
        # χ² is NaN where the flux is negative, which no observation can be.
        if not isfinite(total):
            return -INFINITY
        total += self.draw_effects(p[0])
        for j in range(self.noise.bands):
            self.noise.band_parameters(p, &self.effects[0], j, bands + WIDTH * j)
        return total

    def evaluate(
        self, double[:, ::1] shared, const double[:, ::1] scales, double[:, :, ::1] bands,
        double[::1] out,
    ):
        """The log likelihood, less its 2π, at each row of `shared` and `scales`.

        `scales` holds the sds of nights, apparitions and shapes, then each band's scatter. The
        inner coordinates in `shared` become parameters, and `bands` gets each band's.
        """
        cdef Py_ssize_t i
        with nogil:
            for i in range(shared.shape[0]):
                out[i] = self.at(&shared[i, 0], &scales[i, 0], &bands[i, 0, 0])


def walk(const double[::1] log_weights, const double[::1] thresholds, double current):
    """The proposal at which an independence chain stands after each; −1 until it first moves."""
    result = np.empty(log_weights.shape[0], dtype=np.intp)
    cdef Py_ssize_t[::1] path = result
    cdef Py_ssize_t i, at = -1
    for i in range(log_weights.shape[0]):
        if current - log_weights[i] < thresholds[i]:
            at, current = i, log_weights[i]
        path[i] = at
    return result
