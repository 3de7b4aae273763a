"""The parameters of any prior, given θ."""

from libc.math cimport exp, log

from pyfh._kernels cimport (
    LANES, State, Step, add_beta_prior, back_substitute, factorise, times_factor,
)
from pyfh._random cimport accept, exponential, normal, uniform
from pyfh.sae.core._cells cimport Cells

import numpy as np


cdef class Centred(Step):
    """β by a Newton proposal, which is a Gibbs draw where no bound is near; then each variance."""

    def __init__(self, Cells cells, Py_ssize_t p, double count):
        self.cells = cells
        self.matrix, self.vectors = np.zeros(p * p), np.zeros((3, p))
        self.widths = np.full(cells.free_count, 1 + 8 / np.sqrt(count))

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t k
        cdef double level = self.move_beta(s)
        for k in range(self.cells.free_count):
            level = self.slice_step(s, k, level)

    cdef double newton(self, State *s, double *pull) noexcept nogil:
        """Factor β's curvature as LL', and write L⁻¹ of its gradient; returns log|L|.

        It follows `log_joint`, which leaves the moments.
        """
        cdef Py_ssize_t p = s.p, i, j, k
        cdef double *matrix = &self.matrix[0]
        cdef const double *x
        cdef double slope, bend, precision, total = 0
        self.matrix[:] = 0
        for j in range(p):
            pull[j] = 0
        for i in range(s.n):
            x, precision = s.design + (i - i % LANES) * p + i % LANES, s.active[i] / s.spread[i]
            slope = (s.theta[i] - self.cells.moments[0, i]) * precision
            bend = self.cells.moments[1, i] * precision * precision
            for j in range(p):
                pull[j] += slope * x[j * LANES]
                for k in range(j + 1):
                    matrix[j * p + k] += bend * x[j * LANES] * x[k * LANES]
        add_beta_prior(s, s.beta, matrix, pull)
        factorise(matrix, pull, p)
        for j in range(p):
            total -= log(matrix[j * p + j])
        return total

    cdef double move_beta(self, State *s) noexcept nogil:
        """Returns the log joint density afterwards."""
        cdef double *pull = &self.vectors[0, 0]
        cdef double *change = &self.vectors[1, 0]
        cdef double *before = &self.vectors[2, 0]
        cdef double level = self.cells.log_joint(s), z
        cdef double log_ratio = -self.newton(s, change)
        cdef Py_ssize_t j
        for j in range(s.p):
            z = normal(s.rng)
            change[j] += z
            log_ratio += 0.5 * z * z
        back_substitute(&self.matrix[0], change, s.p)
        for j in range(s.p):
            before[j] = s.beta[j]
            s.beta[j] += change[j]
        self.cells.refresh(s)
        cdef double proposed = self.cells.log_joint(s)
        log_ratio += proposed - level + self.newton(s, pull)
        times_factor(&self.matrix[0], change, s.p)
        for j in range(s.p):
            log_ratio -= 0.5 * (change[j] + pull[j]) * (change[j] + pull[j])
        if accept(s.rng, log_ratio):
            return proposed
        for j in range(s.p):
            s.beta[j] = before[j]
        self.cells.refresh(s)
        return level

    cdef double slice_step(self, State *s, Py_ssize_t k, double level) noexcept nogil:
        """Neal's (2003) slice sampler on the log of a free parameter, in a window placed at random.

        It takes the log joint density before, and returns it after.
        """
        cdef double *value = self.cells.free[k]
        cdef double start = value[0], floor = level - exponential(s.rng), step, found
        cdef double left = -self.widths[k] * uniform(s.rng), right = left + self.widths[k]
        while right - left > 1e-12:
            step = left + (right - left) * uniform(s.rng)
            value[0] = start * exp(step)
            self.cells.refresh(s)
            found = self.cells.log_joint(s)
            if found >= floor:
                return found
            if step < 0:
                left = step
            else:
                right = step
        value[0] = start
        self.cells.refresh(s)
        return level
