"""Independent draws from the plain model: δ², then β with θ integrated out, and then θ."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt

from pyfh._kernels cimport (
    State, Step, Workspace, add_beta_prior, back_substitute, choose_level, factorise,
    normal_equations,
)
from pyfh._random cimport fill_normal, uniform

import numpy as np


cdef extern from "areas.h" nogil:
    void pyfh_draw_only(const State *s)

cdef extern from "exp.h" nogil:
    void pyfh_exponentiate(double *x, Py_ssize_t n)

# The parameters are drawn this many at a time, which lets the processor overlap their steps.
cdef enum:
    BATCH = 16


choose_level()


@cython.final
cdef class Table:
    """A density on the line that is linear between evenly spaced points."""

    cdef const double[::1] density
    cdef double[::1] cumulative
    cdef double start, spacing, total

    def __init__(self, double start, double spacing, const double[::1] density):
        cdef Py_ssize_t n = density.shape[0], i
        cdef double[::1] cumulative = np.empty(n)
        cdef double total = 0
        self.start, self.spacing = start, spacing
        self.density, self.cumulative = density, cumulative
        cumulative[0] = 0
        for i in range(1, n):
            total += density[i - 1] + density[i]
            cumulative[i] = total
        for i in range(n):
            cumulative[i] /= total
        self.total = total

    cdef inline void invert(self, double *x, int count) noexcept nogil:
        """Overwrite up to a batch of probabilities with their quantiles."""
        cdef const double *cumulative = &self.cumulative[0]
        cdef Py_ssize_t cells[BATCH]
        cdef Py_ssize_t span = self.cumulative.shape[0] - 1, half, cell
        cdef double part, left, right
        cdef int k
        for k in range(count):
            cells[k] = 0
        while span > 1:
            half = span >> 1
            for k in range(count):
                cells[k] += half * (cumulative[cells[k] + half] <= x[k])
            span -= half
        for k in range(count):
            cell = cells[k]
            left, right = self.density[cell], self.density[cell + 1]
            part = (x[k] - cumulative[cell]) * self.total
            part /= left + sqrt(max(left * left + part * (right - left), 0.0))
            x[k] = self.start + (cell + part) * self.spacing

    def quantile(self, double probability):
        self.invert(&probability, 1)
        return probability


@cython.final
cdef class Fits:
    """β's posterior given δ², at evenly spaced `nodes` of log δ² and between them.

    It is analytic in log δ², so six nodes give it to about a millionth of a posterior sd, and a
    draw of β needs no pass over the areas.
    """

    # At each node, the factor of the precision and then the mean as one more row.
    cdef double[:, ::1] rows
    cdef double start, per_step

    def __init__(self, Workspace work, const double[::1] nodes):
        cdef State *s = &work.state
        cdef Py_ssize_t p = s.p, k
        cdef const double[::1] delta2 = np.exp(nodes)
        cdef double *row
        self.start, self.per_step = nodes[0], 1 / (nodes[1] - nodes[0])
        self.rows = np.zeros((nodes.shape[0], p * (p + 1)))
        for k in range(nodes.shape[0]):
            s.delta2, row = delta2[k], &self.rows[k, 0]
            normal_equations(s, row, row + p * p)
            add_beta_prior(s, NULL, row, row + p * p)
            factorise(row, row + p * p, p)
            back_substitute(row, row + p * p, p)
            PyErr_CheckSignals()

    cdef inline void interpolate(self, double x, double *out, Py_ssize_t size) noexcept nogil:
        """Lagrange's formula, through three nodes on each side. `size` is that of a row."""
        cdef Py_ssize_t j
        x = (x - self.start) * self.per_step
        cdef Py_ssize_t first = max(0, min(<Py_ssize_t> x - 2, self.rows.shape[0] - 6))
        cdef const double *row = &self.rows[first, 0]
        x -= first
        cdef double left = x * (x - 1), middle = (x - 2) * (x - 3), right = (x - 4) * (x - 5)
        cdef double outer = left * right * (1.0 / 12)
        cdef double a = (1 - x) * middle * right * (1.0 / 120), b = x * middle * right * (1.0 / 24)
        cdef double c = (3 - x) * outer, d = (x - 2) * outer
        cdef double e = (5 - x) * left * middle * (1.0 / 24)
        cdef double f = (x - 4) * left * middle * (1.0 / 120)
        for j in range(size):
            out[j] = (
                (a * row[j] + b * row[size + j]) + (c * row[2 * size + j] + d * row[3 * size + j])
                + (e * row[4 * size + j] + f * row[5 * size + j])
            )

    def at(self, double log_delta2):
        cdef double[::1] out = np.empty(self.rows.shape[1])
        self.interpolate(log_delta2, &out[0], out.shape[0])
        return out.base


@cython.final
cdef class Exact(Step):
    cdef Table table
    cdef Fits fits
    cdef double[::1] fit
    cdef double[:, ::1] beta
    cdef double delta2[BATCH]
    cdef int left

    def __init__(self, Workspace work, Table table, Fits fits):
        self.table, self.fits = table, fits
        self.fit, self.beta = np.empty(fits.rows.shape[1]), np.empty((BATCH, work.state.p))

    cdef void apply(self, State *s) noexcept nogil:
        cdef Py_ssize_t j
        if not self.left:
            self.draw_parameters(s)
            self.left = BATCH
        self.left -= 1
        s.delta2 = self.delta2[self.left]
        for j in range(s.p):
            s.beta[j] = self.beta[self.left, j]
        pyfh_draw_only(s)

    cdef void draw_parameters(self, const State *s) noexcept nogil:
        cdef double small[20]
        cdef Py_ssize_t k
        for k in range(BATCH):
            self.delta2[k] = uniform(s.rng)
        self.table.invert(self.delta2, BATCH)
        fill_normal(s.rng, &self.beta[0, 0], BATCH * s.p)
        # The loops unroll for a constant size.
        if s.p == 1:
            self.draw_betas(small, 1)
        elif s.p == 2:
            self.draw_betas(small, 2)
        elif s.p == 3:
            self.draw_betas(small, 3)
        elif s.p == 4:
            self.draw_betas(small, 4)
        else:
            self.draw_betas(&self.fit[0], s.p)
        pyfh_exponentiate(self.delta2, BATCH)

    cdef inline void draw_betas(self, double *fit, Py_ssize_t p) noexcept nogil:
        """From standard normals in `beta`, and the logs in `delta2`."""
        cdef double *beta = &self.beta[0, 0]
        cdef Py_ssize_t j, k
        for k in range(BATCH):
            self.fits.interpolate(self.delta2[k], fit, p * (p + 1))
            back_substitute(fit, beta + k * p, p)
            for j in range(p):
                beta[k * p + j] += fit[p * p + j]
