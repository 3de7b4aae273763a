"""The posterior density of a phase curve, in coordinates where it is nearly Gaussian.

Given the noise level and the "outer" parameters (d; c1 and c2; G12), the others are nearly
normal, about a centre and with a spread that least squares gives. The sampler sees them
standardised by those two, which straightens the funnels and curved ridges that a loose width
makes. The change of variables is exact: a poor centre costs speed, never correctness.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_LN10, exp, isfinite, log

from pyfh.phase._callable cimport low_level
from pyfh.phase._formulas cimport (
    HG, HG1G2, HG12, HG12STAR, LINEXP, LINEXP_FLUX, POL_BASIS, POL_LINEXP, WIDTH, Curve, Factor,
    Formula, Quadratic, allowed, backward, descend, expand, factorise, gain, misfit,
)

# How a coordinate gives its parameter; in the order of pyfh.phase.target.Role.
cdef enum:
    STANDARDISED, PLAIN, LOGARITHM

# The rows of the table of priors. The log prior is power·log p − precision·(p − mean)²/2.
cdef enum:
    LOW, HIGH, MEAN, PRECISION, POWER, CENTRE, TIGHTNESS


@cython.final
cdef class Density:
    """The model's parameters come first, then the noise level if it is estimated."""

    cdef Curve curve
    cdef object owned
    cdef int size, dimension, rounds
    cdef bint linear, in_flux, cached, tied
    cdef int role[WIDTH + 1]
    cdef bint inner[WIDTH]
    cdef double prior[7][WIDTH + 1]
    cdef double anchor[WIDTH]
    cdef double constant
    cdef Quadratic at_anchor

    def __init__(
        self, int formula, const double[:, ::1] terms, const double[::1] values,
        const double[::1] weights, const double[::1] anchor, bint tied, roles,
        const double[:, ::1] priors, double constant,
    ):
        cdef int j, row
        self.owned = terms, values, weights
        self.curve = Curve(<Formula>formula, values.shape[0], &terms[0, 0], &values[0], &weights[0])
        self.size, self.dimension, self.constant = anchor.shape[0], len(roles), constant
        for j in range(self.dimension):
            self.role[j] = roles[j]
            for row in range(7):
                self.prior[row][j] = priors[row, j]
        for j in range(self.size):
            self.anchor[j], self.inner[j] = anchor[j], roles[j] == STANDARDISED
        # Whether the curve itself is linear in the standardised parameters, or its flux is.
        self.linear = formula in (HG12, LINEXP, POL_LINEXP, POL_BASIS)
        self.in_flux = formula in (HG, HG1G2, HG12STAR, LINEXP_FLUX)
        self.cached = roles.count(STANDARDISED) == self.size
        self.rounds = 1 if self.linear or self.cached else 3
        self.at_anchor = expand(&self.curve, self.anchor)
        self.tied = tied
        if tied and self.cached and anchor[1] + anchor[2] >= 1 - 1e-12:
            # The centre stays on the edge G1 + G2 = 1, which `descend` does not know of.
            for j in range(WIDTH):
                self.at_anchor.pull[j] = 0

    cdef double through_flux(self, const double* start, double* p) noexcept nogil:
        """Bend the step from start to p so that the flux, a linear mixture, changes linearly.

        Returns the Jacobian, or -1 if the flux scale would not be positive.
        """
        cdef double scale = 1 - (M_LN10 / 2.5) * (p[0] - start[0])
        cdef double jacobian = 1 / scale
        cdef int j
        if not scale > 0:
            return -1
        p[0] = start[0] - (2.5 / M_LN10) * log(scale)
        for j in range(1, self.size):
            if self.inner[j]:
                p[j] = start[j] + (p[j] - start[j]) / scale
                jacobian /= scale
        return jacobian

    cdef double at(self, const double* x, double* p) noexcept nogil:
        """The log density at x, leaving the parameters in p."""
        cdef Quadratic near, trial, guide
        cdef Factor factor
        cdef double start[WIDTH]
        cdef double step[WIDTH]
        cdef double sigma = 1, total = self.constant, volume = 1, precision, chi2
        cdef int j, k, turn
        for j in range(WIDTH):
            start[j] = self.anchor[j]
        for j in range(self.dimension):
            if self.role[j] == STANDARDISED:
                continue
            p[j] = exp(x[j]) if self.role[j] == LOGARITHM else x[j]
            if not self.prior[LOW][j] <= p[j] <= self.prior[HIGH][j]:
                return -INFINITY
            if self.role[j] == LOGARITHM:
                total += (1 + self.prior[POWER][j]) * x[j]
            if j < self.size:
                start[j] = p[j]
            else:
                sigma = p[j]
                total -= self.curve.n * x[j]
        precision = 1 / (sigma * sigma)

        near = self.at_anchor if self.cached else expand(&self.curve, start)
        for turn in range(self.rounds):
            if turn > 0:
                if self.in_flux and self.through_flux(start, p) < 0:
                    for j in range(WIDTH):
                        p[j] = start[j]
                for j in range(self.size):
                    p[j] = min(max(p[j], self.prior[LOW][j]), self.prior[HIGH][j])
                trial = expand(&self.curve, p)
                if isfinite(trial.chi2):
                    near = trial
                    for j in range(WIDTH):
                        start[j] = p[j]
            # A normal stand-in for the prior bounds the spread where the data do not.
            for j in range(WIDTH):
                for k in range(WIDTH):
                    guide.gram[j][k] = precision * near.gram[j][k]
                guide.gram[j][j] += self.prior[TIGHTNESS][j]
                guide.pull[j] = precision * near.pull[j] + self.prior[TIGHTNESS][j] * (
                    self.prior[CENTRE][j] - start[j]
                )
            factorise(&guide, self.inner, &factor)
            descend(&guide, &factor, start, self.prior[LOW], self.prior[HIGH], p)

        for k in range(factor.size):
            step[k] = x[factor.index[k]]
            volume *= factor.lower[k][k]
        backward(&factor, step)
        for k in range(factor.size):
            p[factor.index[k]] += step[k]
        if self.in_flux:
            volume *= self.through_flux(start, p)
            if volume < 0:
                return -INFINITY
        if self.dimension > self.size:
            p[self.size] = sigma

        for j in range(self.dimension):
            if not self.prior[LOW][j] <= p[j] <= self.prior[HIGH][j]:
                return -INFINITY
            total -= 0.5 * self.prior[PRECISION][j] * (p[j] - self.prior[MEAN][j]) ** 2
            if self.prior[POWER][j] != 0 and self.role[j] != LOGARITHM:
                total += self.prior[POWER][j] * log(p[j])
        if self.tied and not allowed(self.curve.formula, p):
            return -INFINITY
        if self.linear:
            for j in range(WIDTH):
                step[j] = p[j] - start[j] if j < self.size else 0
            chi2 = near.chi2 - gain(&near, step)
        else:
            chi2 = misfit(&self.curve, p)
        # χ² is NaN where the flux is negative, which no observation can be.
        return total + log(volume) - 0.5 * precision * chi2 if isfinite(chi2) else -INFINITY

    def evaluate(self, const double[:, ::1] points):
        """The log density and the parameters at each row."""
        densities, params = np.empty(points.shape[0]), np.zeros((points.shape[0], WIDTH + 1))
        cdef double[::1] out = densities
        cdef double[:, ::1] p = params
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                out[i] = self.at(&points[i, 0], &p[i, 0])
        return densities, params[:, :self.dimension]

    def compiled(self):
        """The log density as pyfh.mcmc takes it."""
        return low_level(<void*>log_density, self)


cdef double log_density(int dimension, double* x, void* density) noexcept nogil:
    cdef double p[WIDTH + 1]
    return (<Density>density).at(x, p)
