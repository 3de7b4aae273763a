"""The plain model's step that draws β given δ², with θ integrated out."""

from libc.math cimport exp

from pyfh._kernels cimport State, Step, choose_level
from pyfh._random cimport normal


cdef extern from "areas.h" nogil:
    void pyfh_draw_only(const State *s)


choose_level()


cdef class Exact(Step):
    """Takes each log δ² in turn, and draws β and then θ. No draw depends on the last.

    At each of the even `nodes`, (standard normals, 1) times the `fits` is a draw of β. That is
    analytic in log δ², so Lagrange's formula on six nodes gives it to about a millionth of an sd,
    and a draw needs no pass over the areas.
    """

    cdef const double[::1] log_delta2, nodes
    cdef const double[:, :, ::1] fits
    cdef Py_ssize_t made

    def __init__(self, log_delta2, nodes, fits):
        self.log_delta2, self.nodes, self.fits = log_delta2, nodes, fits

    cdef void apply(self, State *s) noexcept nogil:
        cdef double x = self.log_delta2[self.made], z
        cdef double[6] weights = [-1.0 / 120, 1.0 / 24, -1.0 / 12, 1.0 / 12, -1.0 / 24, 1.0 / 120]
        cdef Py_ssize_t first, i, j, k
        self.made, s.delta2 = self.made + 1, exp(x)
        x = (x - self.nodes[0]) / (self.nodes[1] - self.nodes[0])
        first = <Py_ssize_t> max(0.0, min(x - 2, self.nodes.shape[0] - 6.0))
        for k in range(6):
            for j in range(6):
                weights[k] *= 1 if j == k else x - first - j
        for j in range(s.p):
            s.beta[j] = 0
        for i in range(s.p + 1):
            z = normal(s.rng) if i < s.p else 1
            for k in range(6):
                for j in range(min(i + 1, s.p)):
                    s.beta[j] += z * weights[k] * self.fits[first + k, i, j]
        pyfh_draw_only(s)
