"""Bounded least squares for many phase curves, and the curves' values."""

import numpy as np

from libc.math cimport INFINITY, NAN, isfinite, sqrt

from pyfh.phase._formulas cimport (
    HG1G2, LINEXP_FLUX, WIDTH, Curve, Factor, Formula, Quadratic, allowed, descend, expand,
    factorise, forward, gain, independent, prepare, value_at,
)

cdef enum:
    MOST_STARTS = 64
    MOST_STEPS = 2000

# Iterations stop once a step promises less than this share of χ².
cdef double ROUGH = 1e-4, EXACT = 1e-14


cdef inline Quadratic expand_any(const Curve* curve, const double* p) noexcept nogil:
    return curve.correlated(curve.context, p) if curve.correlated else expand(curve, p)


cdef inline Quadratic expand_tied(
    const Curve* curve, double* p, const double* low, const double* high
) noexcept nogil:
    """The expansion along the edge of `allowed`, where G1 + G2 = 1 or A = kd.

    A parameter that is not held fixed follows the others.
    """
    cdef double slope[WIDTH]
    cdef int j, k, tied
    slope[0] = slope[1] = slope[2] = slope[3] = 0
    if curve.formula == HG1G2:
        tied = 2 if low[2] < high[2] else 1
        p[tied], slope[3 - tied] = 1 - p[3 - tied], -1
    elif low[0] < high[0]:
        tied = 0
        p[0], slope[1], slope[2] = p[1] * p[2], p[2], p[1]
    else:
        tied = 2 if low[2] < high[2] else 1
        p[tied], slope[3 - tied] = p[0] / p[3 - tied], -p[0] / (p[3 - tied] * p[3 - tied])
    cdef Quadratic full = expand_any(curve, p), out = full
    for j in range(WIDTH):
        out.pull[j] += slope[j] * full.pull[tied]
        for k in range(WIDTH):
            out.gram[j][k] += (
                slope[j] * full.gram[tied][k] + slope[k] * full.gram[j][tied]
                + slope[j] * slope[k] * full.gram[tied][tied]
            )
    out.gram[tied][tied] = 0
    return out


cdef inline Quadratic look(
    const Curve* curve, double* p, const double* low, const double* high, bint on_edge
) noexcept nogil:
    """The expansion at p, once H or m0, which only shifts the curve, is at its best.

    That takes the bend out of the valley along which H trades against the opposition surge.
    """
    cdef Quadratic near = expand_tied(curve, p, low, high) if on_edge else expand_any(curve, p)
    cdef bint shifts = curve.formula <= LINEXP_FLUX and near.gram[0][0] > 0
    cdef double shift = near.pull[0] / near.gram[0][0] if shifts else 0
    cdef int j
    if shift != 0 and low[0] < p[0] + shift < high[0]:
        p[0] += shift
        near.chi2 = max(near.chi2 - shift * near.pull[0], 0)
        for j in range(WIDTH):
            near.pull[j] -= shift * near.gram[j][0]
    return near


cdef double settle(
    const Curve* curve, double* p, const double* low, const double* high,
    bint on_edge, double tolerance,
) noexcept nogil:
    """Move p to a local minimum in the box by Levenberg-Marquardt steps, and return χ²."""
    cdef Quadratic damped, there, here = look(curve, p, low, high, on_edge)
    cdef Factor factor
    cdef bint free[WIDTH]
    cdef double to[WIDTH]
    cdef double step[WIDTH]
    cdef double promised, damping = 1e-10
    cdef int j
    if not isfinite(here.chi2):
        return INFINITY
    for _ in range(MOST_STEPS):
        damped = here
        for j in range(WIDTH):
            damped.gram[j][j] *= 1 + damping
            free[j] = here.gram[j][j] > 1e-100 and not (
                (p[j] <= low[j] and here.pull[j] <= 0) or (p[j] >= high[j] and here.pull[j] >= 0)
            )
        factorise(&damped, free, &factor)
        descend(&damped, &factor, p, low, high, to)
        for j in range(WIDTH):
            step[j] = to[j] - p[j]
        promised = gain(&here, step)
        if not promised > tolerance * here.chi2 or damping > 1e12:
            break
        there = look(curve, to, low, high, on_edge)
        if here.chi2 - there.chi2 > 0.5 * promised:
            damping = max(damping / 5, 1e-14)
        elif not here.chi2 - there.chi2 > 0.2 * promised:
            damping = max(damping * 8, 1e-8)
        if there.chi2 < here.chi2:
            here = there
            for j in range(WIDTH):
                p[j] = to[j]
    return here.chi2


cdef double polish(
    const Curve* curve, double* p, const double* low, const double* high,
    bint tied, double tolerance,
) noexcept nogil:
    """As `settle`; if `tied`, a minimum that is not `allowed` gives way to one on the edge."""
    cdef double chi2 = settle(curve, p, low, high, False, tolerance)
    if tied and not allowed(curve.formula, p):
        return settle(curve, p, low, high, True, tolerance)
    return chi2


cdef double best_fit(
    const Curve* curve, const double[:, :, ::1] starts, const unsigned char[::1] held,
    bint tied, double tolerance, double* best, Py_ssize_t* winner,
) noexcept nogil:
    """Profile χ² over the starts with the `held` parameters fixed, then polish each dip.

    `winner` gets the start that led to the best, which is NaN if no start gives a curve.
    """
    cdef double points[MOST_STARTS][WIDTH]
    cdef double profile[MOST_STARTS]
    cdef double low[WIDTH]
    cdef double high[WIDTH]
    cdef double chi2, least = INFINITY
    cdef Py_ssize_t s, last = starts.shape[0] - 1
    cdef int j
    cdef bint profiled = held[0] or held[1] or held[2] or held[3]
    winner[0] = 0
    for j in range(WIDTH):
        best[j] = NAN
    for s in range(last + 1):
        for j in range(WIDTH):
            points[s][j] = starts[s, 0, j]
            low[j] = points[s][j] if held[j] else starts[s, 1, j]
            high[j] = points[s][j] if held[j] else starts[s, 2, j]
        profile[s] = polish(curve, points[s], low, high, tied, ROUGH) if profiled else 0
    for s in range(last + 1):
        if profiled and (
            (s > 0 and profile[s - 1] <= profile[s]) or (s < last and profile[s + 1] < profile[s])
        ):
            continue
        chi2 = polish(curve, points[s], &starts[s, 1, 0], &starts[s, 2, 0], tied, tolerance)
        if chi2 < least:
            least, winner[0] = chi2, s
            for j in range(WIDTH):
                best[j] = points[s][j]
    return least


cdef void standard_errors(
    const Curve* curve, const double* p, const unsigned char[::1] fixed, double* out
) noexcept nogil:
    """Roots of the diagonal of the inverse Gram matrix; infinite for a parameter of no effect."""
    cdef Quadratic near = expand(curve, p)
    cdef Factor factor
    cdef bint free[WIDTH]
    cdef double x[WIDTH]
    cdef double total
    cdef int j, m
    for j in range(WIDTH):
        free[j], out[j] = near.gram[j][j] > 1e-100 and not fixed[j], 0 if fixed[j] else INFINITY
    factorise(&near, free, &factor)
    for m in range(factor.size):
        for j in range(WIDTH):
            x[j] = j == m
        forward(&factor, x)
        total = 0
        for j in range(factor.size):
            total += x[j] * x[j]
        out[factor.index[m]] = sqrt(total)


def fit(
    int formula, const double[:, ::1] terms, const double[::1] values, const double[::1] weights,
    const Py_ssize_t[::1] offsets, const double[:, :, ::1] starts, const unsigned char[::1] held,
    const unsigned char[::1] fixed, bint tied, double[:, ::1] params, double[:, ::1] errors,
):
    """Fit curve i to rows offsets[i]:offsets[i + 1]. A start is (point, low, high)."""
    cdef Curve curve
    cdef Py_ssize_t i, row, winner
    if starts.shape[0] > MOST_STARTS:
        raise ValueError("too many starts")
    with nogil:
        for i in range(offsets.shape[0] - 1):
            row = offsets[i]
            curve = independent(
                <Formula>formula, offsets[i + 1] - row, &terms[row, 0], &values[row], &weights[row]
            )
            best_fit(&curve, starts, held, tied, EXACT, &params[i, 0], &winner)
            standard_errors(&curve, &params[i, 0], fixed, &errors[i, 0])


def fitted(
    int formula, const double[:, ::1] params, const double[:, ::1] terms,
    const Py_ssize_t[::1] offsets,
):
    """Curve i at the angles of rows offsets[i]:offsets[i + 1]."""
    cdef double[::1] out = np.empty(terms.shape[0])
    cdef double q[WIDTH]
    cdef double g[WIDTH]
    cdef Py_ssize_t i, row
    with nogil:
        for i in range(params.shape[0]):
            prepare(<Formula>formula, &params[i, 0], q)
            for row in range(offsets[i], offsets[i + 1]):
                out[row] = value_at(<Formula>formula, &params[i, 0], q, &terms[row, 0], g)
    return out.base


def evaluate(int formula, const double[:, ::1] params, const double[:, ::1] terms):
    """The curve for each row of parameters, at each angle."""
    cdef double[:, ::1] out = np.empty((params.shape[0], terms.shape[0]))
    cdef double q[WIDTH]
    cdef double g[WIDTH]
    cdef Py_ssize_t s, i
    with nogil:
        for s in range(params.shape[0]):
            prepare(<Formula>formula, &params[s, 0], q)
            for i in range(terms.shape[0]):
                out[s, i] = value_at(<Formula>formula, &params[s, 0], q, &terms[i, 0], g)
    return out.base


def mixture(int formula, const double[:, ::1] params):
    """G1 and G2 of an H system, for each row of parameters."""
    cdef double[:, ::1] out = np.empty((params.shape[0], WIDTH))
    cdef Py_ssize_t s
    for s in range(params.shape[0]):
        prepare(<Formula>formula, &params[s, 0], &out[s, 0])
    return out.base[:, :2]


def are_allowed(int formula, const double[:, ::1] params):
    """Whether each row of parameters meets the conditions that tie them together."""
    cdef unsigned char[::1] out = np.empty(params.shape[0], dtype=np.uint8)
    cdef Py_ssize_t s
    for s in range(params.shape[0]):
        out[s] = allowed(<Formula>formula, &params[s, 0])
    return out.base.view(bool)
