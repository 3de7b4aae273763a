"""A rough likelihood of β and δ² under bounds and totals, at a twentieth of the exact cost."""

from pyfh._kernels cimport LANES, choose_level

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
    """For one chain. Its arguments are those of `sieve.sites`."""

    def __init__(self, sites, design, ends, amounts):
        self.sites, self.design, self.ends, self.amounts = sites, design, ends, amounts
        self.points = np.ones((1 + design.shape[1], POINTS), np.float32)

    cdef void log_likelihoods(
        self, const double *delta2, const double *beta, int count, double *out
    ) noexcept nogil:
        """At up to `POINTS` values of δ² and rows of β. `out` is written in whole rows of lanes."""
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

    def at(self, double delta2, const double[::1] beta):
        cdef double out[LANES]
        self.log_likelihoods(&delta2, &beta[0], 1, out)
        return out[0]
