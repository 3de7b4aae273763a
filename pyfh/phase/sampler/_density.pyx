"""The likelihood of an object's shape and noise, with draws of its bands' own effects.

Where a model has "outer" parameters (d; c1 and c2), the others are nearly normal given those,
about a centre and with a spread that least squares gives. The sampler sees them standardised by
those two, which straightens the funnels and curved ridges that a loose width makes. The change of
variables is exact: a poor centre costs speed, never correctness.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, erfc, expm1, isfinite, log, sqrt
from libc.string cimport memcpy

from pyfh._random cimport Stream, normal, truncated
from pyfh.phase._formulas cimport (
    HG12STAR, LINEXP, LINEXP_FLUX, POL_LINEXP, WIDTH, Curve, Factor, Quadratic, allowed, backward,
    descend, expand, factorise, independent, prepare, value_at,
)
from pyfh.phase._noise cimport KINDS, LEVEL, Noise


cdef extern from "_lanes.h" nogil:
    enum:
        LANES "PYFH_LANES"

    ctypedef struct Rows "phase_rows":
        Py_ssize_t apparitions, size, stations
        int timed, blocked
        const Py_ssize_t* apparition_night
        const Py_ssize_t* night_cell
        const Py_ssize_t* cell_row
        const Py_ssize_t* band
        const Py_ssize_t* station
        const double* stated
        const double* unit
        const double* trust
        const double* night_trust
        const double* design

    int pyfh_choose_level()
    void phase_residuals(
        const double* terms, const double* values, Py_ssize_t n, const double* h, const double* g1,
        const double* g2, double* out,
    )
    void phase_eliminate(
        const Rows* rows, const double* variances, const double* residuals, double* system,
        double* room, double* deviance,
    )

pyfh_choose_level()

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
    cdef double[::1] x, pull, effects
    # These have a column for each lane.
    cdef double[:, ::1] mixture, variances, residuals, system, room

    def __init__(
        self, Noise noise, Stream stream, learned, const double[::1] guide_values,
        const double[::1] anchor, inner, bint tied, const double[:, ::1] prior,
    ):
        cdef const double[::1] trust = learned.trust, night_trust = learned.night_trust
        cdef const double[:, ::1] shared = learned.shared, own = learned.params
        cdef Py_ssize_t j
        self.noise, self.stream, self.prior, self.tied = noise, stream, prior, tied
        noise.select(0)
        noise.lay_out(&shared[0, 0], &own[0, 0])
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
        self.x, self.pull, self.effects = np.empty((3, noise.size))
        self.mixture, self.variances = np.zeros((3, LANES)), np.ones((3 + noise.bands, LANES))
        self.residuals, self.room = np.zeros((2, noise.n + noise.size, LANES))
        self.system = np.empty(((noise.size + 1) * noise.size, LANES))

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
        """Draw the bands' effects from the solved pull in x, each level within its limits.

        Returns the log of the chance of that, over the density of the levels' stand-in prior.
        """
        cdef double* x = &self.x[0]
        cdef double total = 0, mean, sd, low, high, scale = self.noise.level_sd
        cdef Py_ssize_t i, j, size = self.noise.size
        for j in range(size - 1, -1, -1):
            mean, sd = x[j], self.noise.lower[j, j]
            for i in range(j + 1, size):
                mean -= self.noise.lower[i, j] * x[i]
            mean *= sd
            if LEVEL * self.noise.bands <= j < KINDS * self.noise.bands and scale > 0:
                low = (self.prior[LOW, 0] - level) / scale
                high = (self.prior[HIGH, 0] - level) / scale
                x[j] = truncated(&self.stream.rng, mean, sd, low, high)
                total += log_mass((low - mean) / sd, (high - mean) / sd)
                total += 0.5 * x[j] * x[j] + log(scale * sqrt(2 * M_PI))
            else:
                x[j] = mean + sd * normal(&self.stream.rng)
        self.noise.unwhiten(x, &self.effects[0])
        return total

    cdef double load(self, int lane, double* p, const double* scales) noexcept nogil:
        """Put a point in a lane. Returns the log Jacobian, or −∞ if it is not admissible."""
        cdef double q[WIDTH]
        cdef double g[WIDTH]
        cdef double jacobian = 0
        cdef Py_ssize_t i
        if self.rounds:
            self.noise.weigh(scales + 5)
            jacobian = self.unstandardise(p)
        for i in range(self.has_level, self.size):
            if not self.prior[LOW, i] <= p[i] <= self.prior[HIGH, i]:
                return -INFINITY
        if self.tied and not allowed(self.noise.formula, p):
            return -INFINITY
        for i in range(3 + self.noise.bands):
            self.variances[i, lane] = scales[2 + i] ** 2
        prepare(self.noise.formula, p, q)
        self.mixture[0, lane], self.mixture[1, lane], self.mixture[2, lane] = p[0], q[0], q[1]
        for i in range(self.noise.n if self.noise.formula > HG12STAR else 0):
            self.residuals[i, lane] = self.noise.values[i] - value_at(
                self.noise.formula, p, q, &self.noise.terms[i, 0], g
            )
        return jacobian

    cdef void eliminate(self, double* deviance) noexcept nogil:
        cdef Rows rows = Rows(
            self.noise.apparitions, self.noise.size, self.noise.stations, self.noise.timed,
            self.noise.blocked, &self.noise.apparition_night[0], &self.noise.night_cell[0],
            &self.noise.cell_row[0], &self.noise.band[0], &self.noise.station[0],
            &self.noise.stated[0], &self.noise.unit[0], &self.noise.trust[0],
            &self.noise.night_trust[0], &self.noise.design[0, 0],
        )
        if self.noise.formula <= HG12STAR:
            phase_residuals(
                &self.noise.terms[0, 0], &self.noise.values[0], self.noise.n, &self.mixture[0, 0],
                &self.mixture[1, 0], &self.mixture[2, 0], &self.residuals[0, 0],
            )
        phase_eliminate(
            &rows, &self.variances[0, 0], &self.residuals[0, 0], &self.system[0, 0],
            &self.room[0, 0], deviance,
        )

    cdef double unload(
        self, int lane, double deviance, const double* p, const double* scales, double* bands
    ) noexcept nogil:
        """Finish a lane's log likelihood, and draw its bands' parameters."""
        cdef Py_ssize_t j, k, size = self.noise.size
        cdef double total
        for j in range(size):
            self.pull[j] = self.system[size * size + j, lane]
            for k in range(j + 1):
                self.noise.gram[j, k] = self.system[j * size + k, lane]
        deviance += self.noise.decompose(scales[0], scales[1])
        deviance -= self.noise.solve(&self.pull[0], &self.x[0])
        # It is NaN where the flux is negative, which no observation can be.
        if not isfinite(deviance):
            return -INFINITY
        total = self.draw_effects(p[0]) - 0.5 * deviance
        for j in range(self.noise.bands):
            self.noise.band_parameters(p, &self.effects[0], j, bands + WIDTH * j)
        return total

    def evaluate(
        self, double[:, ::1] shared, const double[:, ::1] scales, double[:, :, ::1] bands,
        double[::1] out,
    ):
        """The log likelihood, less its 2π, at each row of `shared` and `scales`.

        `scales` holds the sds of shapes, stations, nights, apparitions and cells, then each band's
        scatter. The inner coordinates in `shared` become parameters, and `bands` gets each band's.
        """
        cdef Py_ssize_t loaded[LANES]
        cdef double deviance[LANES]
        cdef Py_ssize_t i, j
        cdef int lane, used = 0
        with nogil:
            for i in range(shared.shape[0]):
                out[i] = self.load(used, &shared[i, 0], &scales[i, 0])
                if out[i] > -INFINITY:
                    loaded[used] = i
                    used += 1
                if used == LANES or (used > 0 and i == shared.shape[0] - 1):
                    self.eliminate(deviance)
                    for lane in range(used):
                        j = loaded[lane]
                        out[j] += self.unload(
                            lane, deviance[lane], &shared[j, 0], &scales[j, 0], &bands[j, 0, 0]
                        )
                    used = 0
