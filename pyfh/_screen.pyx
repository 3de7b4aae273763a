"""Rough mixing figures for many quantities, which tell cheaply which of them mix worst."""

cimport cython

import numpy as np


cdef extern from "screen.h" nogil:
    int pyfh_choose_level()
    void pyfh_accumulate(
        const double *row, Py_ssize_t rows, Py_ssize_t stride, const double *before,
        const double *origin, Py_ssize_t n, double *total, double *squares, double *jumps,
    )

# So many draws are added at a time. Their sums then do not depend on when they are asked for.
cdef enum:
    GROUP = 4


pyfh_choose_level()


@cython.final
cdef class Tally:
    """Sums over every `thin`-th of a chain's (draw, quantity), about its first draw.

    A chain can keep it up to date, which saves fetching the draws from memory again.
    """

    def __init__(self, const double[:, ::1] draws, Py_ssize_t thin):
        self.draws, self.thin, self.length = draws, thin, draws.shape[0] // (2 * thin)
        self.sums = np.zeros((4, draws.shape[1]))

    cdef void catch_up(self, Py_ssize_t made) noexcept nogil:
        """Add what it can of the first `made` draws."""
        cdef Py_ssize_t n = self.draws.shape[1], stride = self.thin * n, half, count
        cdef const double *origin = &self.draws[0, 0]
        cdef const double *row
        while self.done < 2 * self.length:
            half = self.done >= self.length
            count = min(<Py_ssize_t> GROUP, (1 + half) * self.length - self.done)
            if (self.done + count - 1) * self.thin >= made:
                return
            row = origin + self.done * stride
            pyfh_accumulate(
                row, count, stride, row - stride if self.done else row, origin, n,
                &self.sums[half, 0], &self.sums[2, 0], &self.sums[3, 0],
            )
            self.done += count


def measures(list tallies):
    """Three rows, by quantity, from the tallies of finished chains. All are NaN for a constant.

    They are the lag-1 autocorrelation, the share of variance that lies between half-chains, and
    how much less than the others the slowest chain moves.
    """
    cdef Tally tally, first = tallies[0]
    cdef Py_ssize_t n = first.draws.shape[1], i, half
    cdef double per_draw = 1.0 / first.length, per_half = 0.5 / len(tallies)
    # The half-chains' means and their squares, the variance within, and the usual and least jump.
    cdef double[:, ::1] sums = np.zeros((5, n)), out = np.empty((3, n))
    cdef double mean, between, variance
    sums[4, :] = np.inf
    for tally in tallies:
        with nogil:
            tally.catch_up(tally.draws.shape[0])
        for i in range(n):
            for half in range(2):
                mean = tally.sums[half, i] * per_draw
                sums[2, i] -= per_half * mean * mean
                mean += tally.draws[0, i] - first.draws[0, i]
                sums[0, i] += per_half * mean
                sums[1, i] += per_half * mean * mean
            sums[2, i] += per_half * per_draw * tally.sums[2, i]
            sums[3, i] += per_half * per_draw * tally.sums[3, i]
            sums[4, i] = min(sums[4, i], 0.5 * per_draw * tally.sums[3, i])
    for i in range(n):
        between = sums[1, i] - sums[0, i] * sums[0, i]
        variance = sums[2, i] + between
        out[0, i], out[1, i] = 1 - sums[3, i] / (2 * variance), between / variance
        out[2, i] = 1 - sums[4, i] / sums[3, i]
    return out.base


def screen(draws, Py_ssize_t thin=1):
    """The `measures` of (chain, draw, quantity), from every `thin`-th draw."""
    return measures([Tally(chain, thin) for chain in draws])
