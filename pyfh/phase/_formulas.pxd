"""Each model's formula and gradient, and the small linear algebra that kernels share."""

from libc.math cimport M_LN10, M_PI, cos, exp, log, sin, sqrt
from libc.string cimport memset

cdef enum:
    # Parameters and terms are padded to this many, so that loops over them unroll.
    WIDTH = 4

# In the order of pyfh.phase.models.Formula.
cdef enum Formula:
    HG, HG1G2, HG12, HG12STAR, LINEXP, LINEXP_FLUX, POL_LINEXP, POL_TRIG, POL_BASIS

# χ² near a point: chi2 − 2 pull·step + step'·gram·step.
cdef struct Quadratic:
    double chi2
    double pull[WIDTH]
    double gram[WIDTH][WIDTH]

cdef struct Curve:
    Formula formula
    Py_ssize_t n
    const double* terms  # (n, WIDTH): what the formula needs to know of each angle
    const double* values
    const double* weights
    # If the errors are correlated, best fits expand χ² with this, and pass it the context.
    Quadratic (*correlated)(void* context, const double* p) noexcept nogil
    void* context


cdef inline Curve independent(
    Formula formula, Py_ssize_t n, const double* terms, const double* values, const double* weights
) noexcept nogil:
    return Curve(formula, n, terms, values, weights, NULL, NULL)


cdef inline void prepare(Formula formula, const double* p, double* q) noexcept nogil:
    """Work out what all angles share. For an H system: G1, G2 and their slopes in p[1]."""
    q[0] = q[1] = q[2] = q[3] = 0
    if formula == HG:
        q[0], q[1], q[2], q[3] = 1 - p[1], p[1], -1, 1
    elif formula == HG1G2:
        q[0], q[1], q[2] = p[1], p[2], 1
    elif formula == HG12 and p[1] < 0.2:
        q[2], q[3] = 0.7527, -0.9612
        q[0], q[1] = 0.06164 + q[2] * p[1], 0.6270 + q[3] * p[1]
    elif formula == HG12:
        q[2], q[3] = 0.9529, -0.6125
        q[0], q[1] = 0.02162 + q[2] * p[1], 0.5572 + q[3] * p[1]
    elif formula == HG12STAR:
        q[2], q[3] = 0.84293649, -0.53513350
        q[0], q[1] = q[2] * p[1], q[3] * (p[1] - 1)
    elif formula == LINEXP or formula == LINEXP_FLUX:
        q[0] = 1 / p[2]
    elif formula == POL_LINEXP:
        q[0] = 1 / p[1]
    elif formula == POL_TRIG:
        q[0], q[1] = cos(p[3] * (M_PI / 180)), sin(p[3] * (M_PI / 180))


cdef inline double value_at(
    Formula formula, const double* p, const double* q, const double* x, double* g
) noexcept nogil:
    """The curve at an angle whose terms are x, with its gradient in g."""
    cdef double flux, rate, e, wave
    g[2] = g[3] = 0
    if formula <= HG12STAR:
        flux = q[0] * x[0] + q[1] * x[1] + (1 - q[0] - q[1]) * x[2]
        rate = (-2.5 / M_LN10) / flux
        g[0], g[1] = 1, rate * (q[2] * (x[0] - x[2]) + q[3] * (x[1] - x[2]))
        if formula == HG1G2:
            g[2] = rate * (x[1] - x[2])
        return p[0] - (2.5 / M_LN10) * log(flux)
    if formula == POL_BASIS:
        g[0], g[1] = x[0], x[1]
        return p[0] * x[0] + p[1] * x[1]
    if formula == POL_TRIG:
        e = exp(p[1] * x[2] + p[2] * x[3])
        wave = e * (x[0] * q[0] - x[1] * q[1])
        g[0], g[1], g[2] = wave, p[0] * wave * x[2], p[0] * wave * x[3]
        g[3] = (-M_PI / 180) * p[0] * e * (x[1] * q[0] + x[0] * q[1])
        return p[0] * wave
    # Far from opposition the term is nothing, and subnormal numbers are slow.
    e = exp(-x[0] * q[0]) if x[0] * q[0] < 200 else 0
    rate = e * x[0] * q[0] * q[0]
    if formula == LINEXP:
        g[0], g[1], g[2], g[3] = 1, -e, -p[1] * rate, x[0]
        return p[0] - p[1] * e + p[3] * x[0]
    if formula == POL_LINEXP:
        g[0], g[1], g[2] = e - 1, p[0] * rate, x[0]
        return p[0] * (e - 1) + p[2] * x[0]
    flux = 1 + p[1] * e + p[3] * x[0]
    wave = (-2.5 / M_LN10) / flux
    g[0], g[1], g[2], g[3] = 1, wave * e, wave * p[1] * rate, wave * x[0]
    return p[0] - (2.5 / M_LN10) * log(flux)


cdef inline bint allowed(Formula formula, const double* p) noexcept nogil:
    """The conditions that tie parameters together, beyond each one's own range."""
    if formula == HG1G2:
        return p[1] + p[2] <= 1
    if formula == POL_LINEXP:
        return p[0] >= p[1] * p[2]
    return True


cdef inline Quadratic expand(const Curve* curve, const double* p) noexcept nogil:
    """The Gauss-Newton expansion of χ² at p."""
    cdef Quadratic out
    cdef double q[WIDTH]
    cdef double g[WIDTH]
    cdef double r, weighted
    cdef Py_ssize_t i
    cdef int j, k
    memset(&out, 0, sizeof(out))
    prepare(curve.formula, p, q)
    for i in range(curve.n):
        r = curve.values[i] - value_at(curve.formula, p, q, curve.terms + WIDTH * i, g)
        out.chi2 += curve.weights[i] * r * r
        for j in range(WIDTH):
            weighted = curve.weights[i] * g[j]
            out.pull[j] += weighted * r
            for k in range(j + 1):
                out.gram[j][k] += weighted * g[k]
    for j in range(WIDTH):
        for k in range(j):
            out.gram[k][j] = out.gram[j][k]
    return out


cdef inline double gain(const Quadratic* near, const double* step) noexcept nogil:
    """How far the expansion says that a step lowers χ²."""
    cdef double total = 0
    cdef int j, k
    for j in range(WIDTH):
        total += 2 * near.pull[j] * step[j]
        for k in range(WIDTH):
            total -= step[j] * near.gram[j][k] * step[k]
    return total


# The Cholesky factor of the rows and columns `index[:size]` of a Gram matrix.
cdef struct Factor:
    int size
    int index[WIDTH]
    double lower[WIDTH][WIDTH]  # with the diagonal inverted


cdef inline void factorise(const Quadratic* near, const bint* free, Factor* out) noexcept nogil:
    cdef int j, k, m
    cdef double total
    out.size = 0
    for j in range(WIDTH):
        if free[j]:
            out.index[out.size] = j
            out.size += 1
    for j in range(out.size):
        for k in range(j + 1):
            total = near.gram[out.index[j]][out.index[k]]
            for m in range(k):
                total -= out.lower[j][m] * out.lower[k][m]
            if k < j:
                out.lower[j][k] = total * out.lower[k][k]
            else:
                # Rounding can take the pivot of a singular matrix below zero.
                out.lower[j][j] = 1 / sqrt(
                    max(total, 1e-15 * near.gram[out.index[j]][out.index[j]])
                )


cdef inline void forward(const Factor* factor, double* x) noexcept nogil:
    """x ← L⁻¹x."""
    cdef int j, k
    for j in range(factor.size):
        for k in range(j):
            x[j] -= factor.lower[j][k] * x[k]
        x[j] *= factor.lower[j][j]


cdef inline void backward(const Factor* factor, double* x) noexcept nogil:
    """x ← L⁻ᵀx."""
    cdef int j, k
    for j in range(factor.size - 1, -1, -1):
        for k in range(j + 1, factor.size):
            x[j] -= factor.lower[k][j] * x[k]
        x[j] *= factor.lower[j][j]


cdef inline void descend(
    const Quadratic* near, const Factor* whole, const double* p,
    const double* low, const double* high, double* to,
) noexcept nogil:
    """Go from p towards the expansion's minimum, pinning each parameter that meets a bound."""
    cdef Factor factor = whole[0]
    cdef bint free[WIDTH]
    cdef double move[WIDTH]
    cdef double share, edge, stop = 0
    cdef int j, k, m, first
    for j in range(WIDTH):
        to[j], free[j] = p[j], False
    while True:
        for m in range(factor.size):
            j = factor.index[m]
            free[j], move[m] = True, near.pull[j]
            for k in range(WIDTH):
                move[m] -= near.gram[j][k] * (to[k] - p[k])
        forward(&factor, move)
        backward(&factor, move)
        share, first = 1, -1
        for m in range(factor.size):
            j = factor.index[m]
            edge = high[j] if move[m] > 0 else low[j]
            if move[m] != 0 and (edge - to[j]) / move[m] < share:
                share, first, stop = (edge - to[j]) / move[m], j, edge
        for m in range(factor.size):
            j = factor.index[m]
            to[j] = min(max(to[j] + share * move[m], low[j]), high[j])
        if first < 0:
            return
        to[first], free[first] = stop, False
        factorise(near, free, &factor)
