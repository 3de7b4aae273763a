"""The steps of district effects. The part's `values` are u and then τ²."""

from libc.math cimport exp, log, sqrt

from pyfh._kernels cimport (
    State, Step, VariancePrior, Workspace, add_beta_prior, address, choose_level, cross,
    draw_gaussian, draw_variance, log_prior,
)
from pyfh._random cimport exponential, normal, uniform

import numpy as np

choose_level()


cdef class Fused(Step):
    """δ², τ², β and the district effects u, given θ. τ² and β are drawn with u integrated out.

    Area i has `loading[i]` times the effect of `district[i]`. Over a district's active areas,
    `mass` sums the squared loadings and `centres` is the design's mean, weighted by them;
    `within` is the design's cross-product about those means.
    """

    cdef VariancePrior prior, tau_prior
    cdef double count, width
    cdef const int[::1] district, members, starts
    cdef const double[::1] loading, mass
    cdef const double[:, ::1] centres, within
    cdef double[::1] level, noise
    cdef double *u
    cdef double *tau2
    cdef double *matrix
    cdef double *change

    def __init__(
        self, Workspace work, values, VariancePrior prior, VariancePrior tau_prior,
        district, loading, mass, centres, within,
    ):
        self.prior, self.tau_prior, self.count = prior, tau_prior, work.data.active.sum()
        self.u, self.tau2 = address(values), address(values) + len(mass)
        self.tau2[0] = work.dispersal
        self.district, self.loading, self.mass = district, loading, mass
        self.centres, self.within = centres, within
        self.level, self.noise = np.zeros((2, len(mass)))
        self.matrix, self.change = &work.matrix[0], &work.vector[0]
        active = np.flatnonzero(work.data.active)
        self.members = active[np.argsort(district[active], kind="stable")].astype(np.intc)
        self.starts = np.searchsorted(district[self.members], range(len(mass) + 1)).astype(np.intc)
        self.width = 2 + 24 / sqrt(len(mass))

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t p = s.p, districts = self.mass.shape[0], i, g, j, k
        cdef const double *centre
        cdef const double *theta = s.theta
        cdef const double *mean = s.mean
        cdef const double *loading = &self.loading[0]
        cdef const int *members = &self.members[0]
        cdef double weight, residual
        # From θ as it was rounded, like `level`: the two must cancel when δ² is tiny beside τ².
        cross(s)
        s.delta2 = draw_variance(s.rng, &self.prior, s.delta2, self.count, s.cross[p])

        # Each district's mean of θ - Xβ is `level`, with variance τ² + `noise`.
        for g in range(districts):
            residual = 0
            for k in range(self.starts[g], self.starts[g + 1]):
                i = members[k]
                residual += (theta[i] - mean[i]) * loading[i]
            self.level[g] = residual
        for j in range(p):
            self.change[j] = s.cross[j]
            for g in range(districts):
                self.change[j] -= self.centres[g, j] * self.level[g]
            self.change[j] /= s.delta2
            for k in range(j + 1):
                self.matrix[j * p + k] = self.within[j, k] / s.delta2
        for g in range(districts):
            weight = 1 / (self.mass[g] + 1e-100)
            self.level[g] = self.level[g] * weight + self.u[g]
            self.noise[g] = s.delta2 * weight

        cdef double tau2 = exp(self.slice_step(s, log(self.tau2[0])))
        self.tau2[0] = tau2

        for g in range(districts):
            centre, weight = &self.centres[g, 0], 1 / (tau2 + self.noise[g])
            for j in range(p):
                self.change[j] += weight * centre[j] * self.level[g]
                for k in range(j + 1):
                    self.matrix[j * p + k] += weight * centre[j] * centre[k]
        add_beta_prior(s, s.beta, self.matrix, self.change)
        draw_gaussian(s.rng, self.matrix, self.change, p)
        for j in range(p):
            s.beta[j] += self.change[j]

        for g in range(districts):
            residual, weight = self.level[g], tau2 / (tau2 + self.noise[g])
            for j in range(p):
                residual -= self.centres[g, j] * self.change[j]
            self.u[g] = weight * residual + sqrt(weight * self.noise[g]) * normal(s.rng)
        for i in range(self.district.shape[0]):
            s.effect[i] = loading[i] * self.u[self.district[i]]

    cdef double log_density(self, double log_tau2) noexcept nogil:
        cdef double tau2 = exp(log_tau2), total = 0, product = 1, variance
        cdef Py_ssize_t g
        for g in range(self.mass.shape[0]):
            if self.mass[g]:
                variance = tau2 + self.noise[g]
                total += self.level[g] * self.level[g] / variance
                product *= variance
                if not 1e-100 < product < 1e100:
                    total, product = total + log(product), 1
        return log_prior(&self.tau_prior, log_tau2) - 0.5 * (total + log(product))

    cdef double slice_step(self, State *s, double x) noexcept nogil:
        """Neal's (2003) slice sampler, shrinking a wide window that is placed at random."""
        cdef double floor = self.log_density(x) - exponential(s.rng), proposal
        cdef double left = x - 2 * self.width * uniform(s.rng), right = left + 2 * self.width
        while right - left > 1e-12:
            proposal = left + (right - left) * uniform(s.rng)
            if self.log_density(proposal) >= floor:
                return proposal
            if proposal < x:
                left = proposal
            else:
                right = proposal
        return x
