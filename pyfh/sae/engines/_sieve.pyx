"""A rough posterior density of β and δ² under bounds and totals, at a tenth of a leap's cost."""

from pyfh._kernels cimport LANES, State, choose_level

import numpy as np


cdef extern from "sieve.h" nogil:
    ctypedef struct pyfh_site:
        pass

    void pyfh_sift(
        const pyfh_site *sites, const float *design, Py_ssize_t n, Py_ssize_t p,
        const Py_ssize_t *ends, const float *amounts, const float *delta2, const float *beta,
        int count, double *out,
    )


choose_level()


cdef class Sieve:
    """For one chain. The arrays are a `sieve.Sites`."""

    def __init__(self, Workspace work, Cells cells, sites, design, ends, amounts):
        self.work, self.cells = work, cells
        self.sites, self.design, self.ends, self.amounts = sites, design, ends, amounts
        self.points = np.ones((1 + design.shape[1], POINTS), np.float32)

    cdef void sift(
        self, const double *delta2, const double *beta, int count, double *out
    ) noexcept nogil:
        """Log densities at up to `POINTS` values of δ² and rows of β, in whole rows of lanes."""
        cdef State there = self.work.state
        cdef Py_ssize_t p = self.design.shape[1], j, k
        for k in range(count):
            self.points[0, k] = delta2[k]
            for j in range(p):
                self.points[1 + j, k] = beta[k * p + j]
        pyfh_sift(
            <const pyfh_site *> &self.sites[0, 0], &self.design[0, 0], self.sites.shape[0], p,
            &self.ends[0], &self.amounts[0], &self.points[0, 0], &self.points[1, 0],
            (count + LANES - 1) // LANES * LANES, out,
        )
        for k in range(count):
            there.delta2, there.beta = delta2[k], <double *> beta + k * p
            out[k] += self.cells.log_prior(&there)

    def heights(self, const double[::1] delta2, const double[:, ::1] beta):
        """The same at any number of points."""
        cdef Py_ssize_t count = delta2.shape[0], k
        cdef double[::1] out = np.empty(count + LANES)
        for k in range(0, count, POINTS):
            self.sift(&delta2[k], &beta[k, 0], min(count - k, POINTS), &out[k])
        return np.fmax(out.base[:count], -np.inf)
