"""The compiled side of a part, and the areas' densities that the parts add up to.

Everything is on the standardised scale, and arrays are padded like a `State`'s.
"""

from libc.math cimport erfc, log, sqrt
from libc.string cimport memcpy, memset

from pyfh._kernels cimport Workspace, choose_level, log_prior_at, predict

import numpy as np

from pyfh._kernels import tail_terms


cdef extern from "cells.h" nogil:
    double pyfh_tail_terms[]
    double pyfh_pieces[128][8]
    const double PYFH_KNEE
    const int PYFH_BELOW_ZERO
    double pyfh_upper_tail(double x)
    void pyfh_roots(const double *x, Py_ssize_t n, double *out)
    void pyfh_log_masses(
        const double *mean, const double *sd, const double *lower, const double *upper,
        Py_ssize_t n, int sides, double *out,
    )
    void pyfh_cut_normals(
        const double *mean, const double *sd, const double *lower, const double *upper,
        const double *counts, Py_ssize_t n, int sides, double *m, double *v, double *total,
    )


cdef double smooth_part(double t) noexcept:
    """g(t) of `cells.h`."""
    if t < 0:
        return log(0.5 * PYFH_KNEE * erfc(PYFH_KNEE * t / sqrt(2)))
    return log(PYFH_KNEE / (1 - t) * pyfh_upper_tail(PYFH_KNEE * t / (1 - t)))


cdef fill_quintics():
    cdef double[::1] points = np.polynomial.chebyshev.chebpts1(6) / 2
    cdef double[:, ::1] values = np.empty((6, PYFH_BELOW_ZERO + 32))
    cdef int j, piece
    for piece in range(values.shape[1]):
        for j in range(6):
            values[j, piece] = smooth_part((piece - PYFH_BELOW_ZERO + 0.5 + points[j]) / 32)
    values = np.linalg.solve(np.vander(points, increasing=True), values)
    for piece in range(values.shape[1]):
        for j in range(6):
            pyfh_pieces[piece][j] = values[j, piece]


choose_level()
for _power, _term in enumerate(tail_terms()):
    pyfh_tail_terms[_power] = _term
fill_quintics()


cdef class Bounds:
    """An interval for each area, to which its normal is cut."""

    def __init__(self, lower, upper):
        self.lower, self.upper = lower, upper
        self.sides = (np.isfinite(lower).astype(int) + np.isfinite(upper)).max(initial=0)

    cdef void log_masses(
        self, Py_ssize_t first, Py_ssize_t count, const double *mean, const double *sd, double *out
    ) noexcept nogil:
        """log(sd·Z) for `count` areas from the `first`; Z is the probability of the interval."""
        pyfh_log_masses(mean, sd, &self.lower[first], &self.upper[first], count, self.sides, out)

    cdef double cut(
        self, const double *mean, const double *sd, const double *counts, double *m, double *v
    ) noexcept nogil:
        """Write the means and variances within the bounds; returns Σ counts·log(sd·Z)."""
        cdef double total
        pyfh_cut_normals(
            mean, sd, &self.lower[0], &self.upper[0], counts, self.lower.shape[0], self.sides,
            m, v, &total,
        )
        return total

    def log_mass(self, const double[::1] mean, const double[::1] sd):
        """The sum that `cut` returns."""
        cdef double[:, ::1] out = np.ones((3, mean.shape[0]))
        return self.cut(&mean[0], &sd[0], &out[0, 0], &out[1, 0], &out[2, 0])

    def moments(self, const double[::1] mean, const double[::1] sd):
        """Rows of log(sd·Z), mean and variance."""
        cdef double[:, ::1] out = np.ones((3, mean.shape[0]))
        self.cut(&mean[0], &sd[0], &out[0, 0], &out[1, 0], &out[2, 0])
        self.log_masses(0, mean.shape[0], &mean[0], &sd[0], &out[0, 0])
        return out.base


cdef class Density:
    """A likelihood that is not Gaussian. The state's data term is then only a guide to it."""

    cdef void log_densities(
        self, Py_ssize_t first, Py_ssize_t count, const double *theta, double *out
    ) noexcept nogil:
        """Of the data of `count` areas from the `first`, up to constants; 0 without data."""

    def values(self, const double[:, ::1] theta):
        """Those of the first areas, whose θ are these in order."""
        cdef double[:, ::1] out = np.empty_like(theta)
        self.log_densities(0, theta.shape[0] * theta.shape[1], &theta[0, 0], &out[0, 0])
        return out.base

    def slopes(self, theta):
        """Their derivatives in θ."""
        raise NotImplementedError


cdef class Curve:
    """What an area adds to a total, as a function of its θ. This one is the identity."""

    cdef void inverse(
        self, Py_ssize_t n, const double *theta, double *value, double *slope
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            value[i], slope[i] = theta[i], 1

    def values(self, const double[::1] theta):
        cdef double[:, ::1] out = np.empty((2, theta.shape[0]))
        self.inverse(theta.shape[0], &theta[0], &out[0, 0], &out[1, 0])
        return out.base[0]

    cdef void forward(self, Py_ssize_t n, const double *value, double *theta) noexcept nogil:
        """NaN for a value that no θ gives."""
        memcpy(theta, value, n * sizeof(double))


cdef class Term:
    """A part of the areas' prior. A subclass overrides the methods that it needs."""

    def __cinit__(self):
        self.free = np.empty(0)

    cdef void contribute(self, State *s) noexcept nogil:
        """Add to `effect`, and add to or multiply `spread`, from the current parameters."""

    cdef double log_prior(self) noexcept nogil:
        """The log density of the logs of `free`, as far as it depends on them."""
        return 0

    cdef void update(self, State *s, Cells cells) noexcept nogil:
        """Update whatever is not `free`, given θ. The areas are refreshed afterwards."""


cdef class Cells:
    """One chain's prior N(mean, spread) for each area, normalised over the area's `bounds`."""

    def __init__(
        self, Workspace work, VariancePrior prior, terms, Bounds bounds, Density density, anchors
    ):
        cdef Term term
        cdef Py_ssize_t k
        self.prior, self.terms, self.bounds, self.density = prior, list(terms), bounds, density
        self.spread, self.sd = np.ones((2, work.state.n))
        self.moments = np.zeros((3, work.state.n))
        self.anchored, self.anchor_mean, self.anchor_spread = anchors
        self.active = work.data.active.copy()
        self.active.base[anchors[0]] = 0
        work.state.spread, work.state.active = &self.spread[0], &self.active[0]
        self.free[0], self.free_count = &work.state.delta2, 1
        for term in self.terms:
            if self.count == 8 or self.free_count + term.free.shape[0] > 32:
                raise ValueError("A prior holds at most 8 terms and 32 free parameters.")
            self.pointers[self.count] = <void *> term
            self.count += 1
            for k in range(term.free.shape[0]):
                self.free[self.free_count] = &term.free[k]
                self.free_count += 1
        self.refresh(&work.state)

    cdef void refresh(self, State *s) noexcept nogil:
        """Work out every mean and spread from the parameters."""
        cdef Py_ssize_t k
        cdef double *spread = s.spread
        cdef double *sd = &self.sd[0]
        cdef double delta2 = s.delta2, delta = sqrt(delta2)
        for k in range(s.n):
            spread[k] = delta2
        memset(s.effect, 0, s.n * sizeof(double))
        for k in range(self.count):
            (<Term> self.pointers[k]).contribute(s)
        predict(s)
        for k in range(self.anchored.shape[0]):
            s.mean[self.anchored[k]] = self.anchor_mean[k]
            spread[self.anchored[k]] = self.anchor_spread[k]
        if self.count or self.anchored.shape[0]:
            pyfh_roots(spread, s.n, sd)
        else:
            for k in range(s.n):
                sd[k] = delta

    cdef void update_terms(self, State *s) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.count):
            (<Term> self.pointers[k]).update(s, self)
            self.refresh(s)

    cdef double log_prior(self, const State *s) noexcept nogil:
        """Of β and the logs of the free parameters."""
        cdef double total = log_prior_at(&self.prior, s.delta2)
        cdef Py_ssize_t j, k
        for j in range(s.p if s.beta_precision != NULL else 0):
            total += s.beta[j] * s.beta_pull[j]
            for k in range(s.p):
                total -= 0.5 * s.beta[j] * s.beta_precision[j * s.p + k] * s.beta[k]
        for k in range(self.count):
            total += (<Term> self.pointers[k]).log_prior()
        return total

    cdef double log_normaliser(self, const State *s, bint moments) noexcept nogil:
        """Σ log(sd·Z) over the active areas. It may leave `moments` stale unless asked for them."""
        cdef double *means = &self.moments[0, 0] if moments or self.bounds.sides != 1 else NULL
        return self.bounds.cut(s.mean, &self.sd[0], s.active, means, &self.moments[1, 0])

    cdef double log_joint(self, const State *s) noexcept nogil:
        """The log density of the parameters and the active areas' θ."""
        cdef double squares = 0, gap
        cdef Py_ssize_t i
        for i in range(s.n):
            gap = s.active[i] * (s.theta[i] - s.mean[i])
            squares += gap * gap / s.spread[i]
        return self.log_prior(s) - 0.5 * squares - self.log_normaliser(s, True)

    cdef void log_densities(
        self, const State *s, const double *mean, const double *spread, double *out
    ) noexcept nogil:
        """Each θ's log density under another mean and spread; 0 if the area is not active."""
        cdef Py_ssize_t i
        cdef double gap
        pyfh_roots(spread, s.n, &self.moments[2, 0])
        self.bounds.log_masses(0, s.n, mean, &self.moments[2, 0], out)
        for i in range(s.n):
            gap = s.theta[i] - mean[i]
            out[i] = -s.active[i] * (0.5 * gap * gap / spread[i] + out[i])

    cdef void excess(
        self, const State *s, Py_ssize_t first, Py_ssize_t count, const double *theta, double *out
    ) noexcept nogil:
        """By how much these areas' log likelihoods exceed those of the state's data term."""
        cdef Py_ssize_t k
        cdef double gap
        if self.density is None:
            memset(out, 0, count * sizeof(double))
            return
        self.density.log_densities(first, count, theta, out)
        for k in range(count):
            gap = s.direct[first + k] - theta[k]
            out[k] += 0.5 * gap * gap / s.variance[first + k]
