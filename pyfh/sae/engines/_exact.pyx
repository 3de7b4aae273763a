"""Independent draws from the plain model: δ², then β with θ integrated out, and then θ."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt
from libc.string cimport memcpy

from pyfh._kernels cimport (
    LANES, State, Workspace, add_beta_prior, back_substitute, choose_level, factorise,
    normal_equations,
)
from pyfh._random cimport Rng, Stream, fill_normal, uniform

import numpy as np


cdef extern from "exact.h" nogil:
    enum:
        PYFH_BLOCK

    ctypedef struct pyfh_fits:
        const double *rows
        Py_ssize_t nodes, p
        double start, per_step

    void pyfh_exponentiate(double *x, Py_ssize_t n)
    void pyfh_fit_at(const pyfh_fits *fits, double x, double *out, Py_ssize_t p)
    void pyfh_draw_betas(
        const pyfh_fits *fits, const double *x, Py_ssize_t count, double *fit, double *rows
    )
    void pyfh_draw_thetas(
        Rng *rng, double *normals, const double *areas, Py_ssize_t n, Py_ssize_t p,
        const double *rows, Py_ssize_t count, double *theta,
    )

# Up to this many draws are made at a time, which lets the processor overlap their steps.
cdef enum:
    BATCH = 32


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

    cdef double[:, ::1] rows
    cdef pyfh_fits fits

    def __init__(self, Workspace work, const double[::1] nodes):
        cdef State *s = &work.state
        cdef Py_ssize_t p = s.p, k
        cdef const double[::1] delta2 = np.exp(nodes)
        cdef double *row
        self.rows = np.zeros((nodes.shape[0], p * (p + 1)))
        self.fits = pyfh_fits(&self.rows[0, 0], len(nodes), p, nodes[0], 1 / (nodes[1] - nodes[0]))
        for k in range(nodes.shape[0]):
            s.delta2, row = delta2[k], &self.rows[k, 0]
            normal_equations(s, row, row + p * p)
            add_beta_prior(s, NULL, row, row + p * p)
            factorise(row, row + p * p, p)
            back_substitute(row, row + p * p, p)
            PyErr_CheckSignals()

    def at(self, double log_delta2):
        cdef double[::1] out = np.empty(self.rows.shape[1])
        pyfh_fit_at(&self.fits, log_delta2, &out[0], self.fits.p)
        return out.base


@cython.final
cdef class Exact:
    """What the chains share. `areas` is a `pyfh_lanes` of `exact.h` for each row of lanes."""

    cdef Table table
    cdef Fits fits
    cdef const double[::1] areas

    def __init__(self, Table table, Fits fits, const double[::1] areas):
        self.table, self.fits, self.areas = table, fits, areas


@cython.final
cdef class Run:
    """Fills one chain's `theta`, in the user's units, and its `rows` of δ² and β."""

    cdef Exact exact
    cdef Stream stream
    cdef double[:, ::1] theta, rows
    cdef double[::1] scratch
    cdef double normals[PYFH_BLOCK]
    cdef Py_ssize_t block, made, wanted

    def __init__(self, Exact exact, Stream stream, double[:, ::1] theta, double[:, ::1] rows):
        cdef Py_ssize_t n = theta.shape[1], size = exact.fits.rows.shape[1]
        self.exact, self.stream, self.theta, self.rows = exact, stream, theta, rows
        self.block = max(1, min(<Py_ssize_t> BATCH, 4096 // max(n, size)))
        self.scratch = np.empty(self.block * max(n, size) + LANES)
        fill_normal(&stream.rng, self.normals, PYFH_BLOCK)

    def advance(self, Py_ssize_t draws):
        """Whole blocks are made, so that the draws do not depend on how they are asked for."""
        self.wanted = min(self.wanted + draws, self.theta.shape[0])
        with nogil:
            while self.made < self.wanted:
                self.draw(min(self.block, self.theta.shape[0] - self.made))

    cdef void draw(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t n = self.theta.shape[1], p = self.exact.fits.fits.p, k
        cdef double *theta = &self.theta[self.made, 0]
        cdef double *rows = &self.rows[self.made, 0]
        cdef double x[BATCH]
        for k in range(count):
            x[k] = uniform(&self.stream.rng)
        self.exact.table.invert(x, count)
        fill_normal(&self.stream.rng, rows, count * (1 + p))
        pyfh_draw_betas(&self.exact.fits.fits, x, count, &self.scratch[0], rows)
        pyfh_exponentiate(x, count)
        for k in range(count):
            rows[k * (1 + p)] = x[k]
        self.made += count
        # Near the end, what the loop spoils would be another chain's.
        cdef bint last = (self.theta.shape[0] - self.made) * n < LANES
        pyfh_draw_thetas(
            &self.stream.rng, self.normals, &self.exact.areas[0], n, p, rows, count,
            &self.scratch[0] if last else theta,
        )
        if last:
            memcpy(theta, &self.scratch[0], count * n * sizeof(double))
