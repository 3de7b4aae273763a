"""The steps of district effects. The part's `values` are u and then τ²."""

from libc.math cimport exp, log, sqrt

from pyfh._kernels cimport (
    State, Step, VariancePrior, Workspace, add_beta_prior, address, choose_level, cross,
    draw_gaussian, draw_variance, log_prior as log_density_of,
)
from pyfh._random cimport accept, exponential, normal, uniform
from pyfh.sae.core._cells cimport Cells, Term

import numpy as np

choose_level()


cdef class DistrictTerm(Term):
    """Area i has `loading[i]` times the effect of `district[i]`. A change of τ rescales them all.

    Each row of `directions` changes β only as much as that row of `levels` would change u.
    """

    cdef VariancePrior prior
    cdef const int[::1] district
    cdef const double[::1] loading
    cdef const double[:, ::1] directions, levels
    cdef double[::1] u
    cdef double[:, ::1] by_district, by_area
    cdef double tau2

    def __init__(
        self, Workspace work, values, VariancePrior prior, district, loading, directions, levels
    ):
        self.prior, self.district, self.loading = prior, district, loading
        self.directions, self.levels = np.ascontiguousarray(directions), levels
        self.u, self.free = values[:len(values) - 1], values[len(values) - 1:]
        self.free[0] = self.tau2 = work.dispersal
        self.by_district, self.by_area = np.zeros((4, len(self.u))), np.zeros((3, work.state.n))

    cdef void contribute(self, State *s) noexcept nogil:
        cdef Py_ssize_t i
        cdef double growth = sqrt(self.free[0] / self.tau2)
        self.tau2 = self.free[0]
        for i in range(self.u.shape[0]):
            self.u[i] *= growth
        for i in range(self.district.shape[0]):
            s.effect[i] += self.loading[i] * self.u[self.district[i]]

    cdef double log_prior(self) noexcept nogil:
        return log_density_of(&self.prior, log(self.free[0]))

    cdef void update(self, State *s, Cells cells) noexcept nogil:
        cdef double squares = 0
        cdef Py_ssize_t g
        self.move_effects(s, cells, False)
        if cells.bounds.sides:
            self.move_effects(s, cells, True)
        for g in range(self.directions.shape[0]):
            self.move_level(s, cells, g)
        for g in range(self.u.shape[0]):
            squares += self.u[g] * self.u[g]
        self.tau2 = draw_variance(s.rng, &self.prior, self.tau2, self.u.shape[0], squares)
        self.free[0] = self.tau2

    cdef void move_effects(self, State *s, Cells cells, bint walk) noexcept nogil:
        """Propose each effect from its conditional without bounds, or else by a random walk."""
        cdef double *precision = &self.by_district[0, 0]
        cdef double *pull = &self.by_district[1, 0]
        cdef double *change = &self.by_district[2, 0]
        cdef double *log_ratio = &self.by_district[3, 0]
        cdef Py_ssize_t i, g
        cdef double weight
        for g in range(self.u.shape[0]):
            precision[g], pull[g] = 1 / self.tau2, -self.u[g] / self.tau2
        for i in range(self.district.shape[0]):
            g, weight = self.district[i], s.active[i] * self.loading[i] / s.spread[i]
            precision[g] += weight * self.loading[i]
            pull[g] += weight * (s.theta[i] - s.mean[i])
        for g in range(self.u.shape[0]):
            change[g], log_ratio[g] = normal(s.rng) / sqrt(precision[g]), 0
            if walk:
                # Bounds widen the conditional, at most to the prior.
                change[g] *= 2 * exp(0.5 * uniform(s.rng) * log(self.tau2 * precision[g]))
            else:
                change[g] += pull[g] / precision[g]
                log_ratio[g] = change[g] * (0.5 * precision[g] * change[g] - pull[g])
            log_ratio[g] -= change[g] * (self.u[g] + 0.5 * change[g]) / self.tau2
        if cells.bounds.sides:
            for i in range(self.district.shape[0]):
                self.by_area[0, i] = s.mean[i] + self.loading[i] * change[self.district[i]]
            cells.log_densities(s, &self.by_area[0, 0], s.spread, &self.by_area[1, 0])
            cells.log_densities(s, s.mean, s.spread, &self.by_area[2, 0])
            for i in range(self.district.shape[0]):
                log_ratio[self.district[i]] += self.by_area[1, i] - self.by_area[2, i]
        for g in range(self.u.shape[0]):
            if not cells.bounds.sides or accept(s.rng, log_ratio[g]):
                self.u[g] += change[g]
        cells.refresh(s)

    cdef void move_level(self, State *s, Cells cells, Py_ssize_t k) noexcept nogil:
        """Trade a coefficient against the effects, by a draw from the effects' prior."""
        cdef double mass = 0, pull = 0, before = cells.log_joint(s)
        cdef Py_ssize_t g
        for g in range(self.u.shape[0]):
            mass += self.levels[k, g] * self.levels[k, g]
            pull += self.levels[k, g] * self.u[g]
        cdef double distance = (pull + sqrt(mass * self.tau2) * normal(s.rng)) / mass
        self.shift(s, cells, k, distance)
        if not accept(s.rng, cells.log_joint(s) - before):
            self.shift(s, cells, k, -distance)

    cdef void shift(self, State *s, Cells cells, Py_ssize_t k, double distance) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(s.p):
            s.beta[j] += distance * self.directions[k, j]
        for j in range(self.u.shape[0]):
            self.u[j] -= distance * self.levels[k, j]
        cells.refresh(s)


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
        return log_density_of(&self.tau_prior, log_tau2) - 0.5 * (total + log(product))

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
