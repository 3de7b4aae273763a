"""Each cell's bounds, curve and likelihood, at four points at once (see `latent.h`)."""

from pyfh._kernels cimport choose_level

import numpy as np

from pyfh.sae.core._sparse import aligned


cdef extern from "latent.h" nogil:
    ctypedef struct Tilted "pyfh_tilted":
        const double *mean
        const double *sd
        const double *gradient
        const double *curvature
        const double *tilt
        const double *level
        const double *gain
        double *sums

    void pyfh_add_node(const CellArrays *c, const Tilted *q, double z, double log_weight)
    void pyfh_add_all(const double *a, double times, const double *b, Py_ssize_t n, double *out)


choose_level()

CURVES = None, "log", "logit", "arcsine"
FAMILIES = "gaussian", "student", "poisson", "binomial"
# These stand for no bound, and keep a product with any softness finite.
cdef double FAR = 1e100


cdef class Evaluator:
    """Of a `cells.Cells`. It holds the results, so each thread needs its own."""

    def __init__(self, cells):
        cdef CellArrays *c = &self.arrays
        self.kept, c.areas, c.size = [], 4 * cells.areas, 4 * len(cells.lower)
        c.curve, c.family = CURVES.index(cells.curve), FAMILIES.index(cells.family.kind)
        c.sides = 2 if np.isfinite(cells.upper).any() else np.isfinite(cells.lower).any()
        c.truncated = cells.cut.any()
        c.cut, c.direct = self.lanes(cells.cut), self.lanes(cells.direct)
        c.precision = self.lanes(cells.precision)
        if c.sides:
            c.lower = self.lanes(np.maximum(cells.lower, -FAR))
            c.upper = self.lanes(np.minimum(cells.upper, FAR))
            c.softness, c.sharpness = self.lanes(cells.softness), self.lanes(1 / cells.softness)
            c.span = self.lanes(-np.expm1((cells.lower - cells.upper) / cells.softness))
            c.lift = self.lanes(cells.lift)
        c.offset, c.unit = self.lanes(cells.offset), self.lanes(cells.unit)
        if cells.family.kind == "student":
            c.df = self.lanes(cells.family.df)
        elif c.family:
            c.origin = self.lanes(cells.offset + cells.family.shift)
            c.events, c.trials = self.lanes(cells.family.events), self.lanes(cells.family.trials)
        c.value = c.t = self.lanes(0)
        c.rate = c.slope = self.lanes(1)
        c.turn = c.bend = self.lanes(0)
        if c.curve:
            c.value, c.rate, c.turn = self.lanes(0), self.lanes(1), self.lanes(0)
        c.density, c.score = self.lanes(0), self.lanes(0)

    cdef double *lanes(self, values) except NULL:
        """New memory with these values, which are by cell or by cell and lane."""
        array = aligned(self.arrays.size // 4)
        array.T[:] = np.transpose(values)
        self.kept.append(array)
        cdef double[:, ::1] view = array
        return &view[0, 0]

    def at(self, const double[:, ::1] eta):
        """Each cell's t and its slope in η, its value and its slope, and its log likelihood."""
        cdef CellArrays *c = &self.arrays
        pyfh_bound(c, &eta[0, 0])
        pyfh_curve(c)
        pyfh_likelihood(c, True)
        cdef Py_ssize_t n = eta.shape[0]
        return np.array([
            <double[:n, :4]> c.t, <double[:n, :4]> c.slope, <double[:n, :4]> c.value,
            <double[:n, :4]> c.rate, <double[:n, :4]> c.density,
        ])

    def tilted(
        self, const double[:, :, ::1] given, const double[::1] nodes, const double[::1] log_weights
    ):
        """The sums of `pyfh_add_node`, for the rows of `pyfh_tilted` in order."""
        cdef CellArrays *c = &self.arrays
        cdef double[:, :, ::1] sums = np.zeros((7, given.shape[1], 4))
        cdef double[:, ::1] eta = np.empty((given.shape[1], 4))
        cdef Tilted q = Tilted(
            &given[0, 0, 0], &given[1, 0, 0], &given[2, 0, 0], &given[3, 0, 0], &given[4, 0, 0],
            &given[5, 0, 0], &given[6, 0, 0], &sums[0, 0, 0],
        )
        cdef Py_ssize_t k
        sums[0, :, :] = -FAR
        with nogil:
            for k in range(nodes.shape[0]):
                pyfh_add_all(q.mean, nodes[k], q.sd, c.size, &eta[0, 0])
                pyfh_bound(c, &eta[0, 0])
                pyfh_curve(c)
                pyfh_likelihood(c, True)
                pyfh_add_node(c, &q, nodes[k], log_weights[k] + 0.5 * nodes[k] * nodes[k])
        return sums.base
