"""The likelihood of one object's observations, with its Gaussian effects integrated out.

A residual is the sum of effects for its band, station, apparition, night and cell, and its own
noise. A "cell" is a night's rows in one band, and a night is one station's. Cells lie within nights
and nights within apparitions, so each of those is eliminated by a rank-one update, in time linear
in the rows. That leaves a small dense system for the bands, followed by the stations.

The trust of a row or a night multiplies its precision but not its normalising constant: it is the
expected precision under a distribution with outliers.
"""

import numpy as np

cimport cython
from libc.math cimport log, sqrt
from libc.string cimport memset

from pyfh.phase._formulas cimport HG1G2, WIDTH, Formula, Quadratic, prepare, value_at


cdef enum:
    # The column of residuals comes after a column of slopes for each parameter.
    RESIDUAL = WIDTH

# The slopes in G1 and G2 blow up towards G1 = G2 = 0, where no asteroid is, but poor fits are.
cdef double LEAST_SUM = 0.4


cdef inline double dot(
    const double* w, const double* x, const double* y, Py_ssize_t n
) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i, whole = n - n % 4
    for i in range(0, whole, 4):
        a += w[i] * x[i] * y[i]
        b += w[i + 1] * x[i + 1] * y[i + 1]
        c += w[i + 2] * x[i + 2] * y[i + 2]
        d += w[i + 3] * x[i + 3] * y[i + 3]
    for i in range(whole, n):
        a += w[i] * x[i] * y[i]
    return (a + b) + (c + d)


cdef inline double sum_of_logs(const double* x, Py_ssize_t n) noexcept nogil:
    """The factors share as few logarithms as they can without overflowing."""
    cdef double total = 0, product = 1
    cdef Py_ssize_t i
    for i in range(n):
        product *= x[i]
        if not 1e-150 < product < 1e150:
            total, product = total + log(product), 1
    return total + log(product)


cdef inline void add_outer(
    double* block, Py_ssize_t stride, double c, const double* x, const double* y
) noexcept nogil:
    """Add c·xy' to a block of the bands' system. The level's entry of x and y is 1."""
    cdef double a = c * x[0], b = c * x[1], u = y[0], v = y[1]
    block[0] += a * u
    block[1] += a * v
    block[2] += a
    block[stride] += b * u
    block[stride + 1] += b * v
    block[stride + 2] += b
    block[2 * stride] += c * u
    block[2 * stride + 1] += c * v
    block[2 * stride + 2] += c


@cython.final
cdef class Noise:
    """Room to work on any one object of a `pyfh.phase.noise.Survey`, in one thread.

    A row's own variance is stated + unit × the square of its band's scatter.
    """

    def __init__(self, survey, double level_sd):
        cdef int j
        model = survey.model
        self.formula, self.level_sd = <Formula><int>model.formula, level_sd
        self.terms, self.values, self.offsets = survey.terms, survey.values, survey.offsets
        self.stated, self.unit = survey.stated, survey.unit
        self.band, self.night, self.apparition = survey.band, survey.night, survey.apparition
        self.station, self.in_blocks = survey.station, survey.in_blocks.view(np.uint8)
        for j, index in enumerate(model.varied):
            self.varied[j], self.reach[j] = index, model.parameters[index].vague
        for j in model.shape:
            self.in_use[j] = True

        n, size = np.diff(survey.offsets).max(), (KINDS * survey.bands + survey.stations).max()
        apparitions = survey.apparitions.max() + 1
        self.cell_row, self.night_cell, self.apparition_night = np.empty((3, n + 1), np.intp)
        self.trust, self.night_trust, self.weight, self.logs = np.empty((4, n))
        self.cell_weight, self.cell_keeps, self.night_keeps = np.empty((3, n))
        self.design, self.columns = np.empty((n, LEVEL)), np.empty((WIDTH + 1, n))
        # An entry for each effect of the dense system, and then each night, apparition and cell.
        self.gains = np.empty(size + 2 * n + apparitions)
        self.sums = np.empty((WIDTH + 1, size + 2 * n + apparitions))
        self.seen = np.empty((apparitions, size))
        self.gram, self.lower = np.zeros((2, size, size))
        self.work = np.empty(size)

    cdef void select(self, Py_ssize_t index) noexcept nogil:
        """Turn to an object, and trust all its rows. Without times a station's are one night."""
        cdef Py_ssize_t i, row
        cdef bint new_night
        self.first = self.offsets[index]
        self.n, self.timed = self.offsets[index + 1] - self.first, self.night[self.first] >= 0
        self.blocked = self.in_blocks[index]
        self.bands = self.stations = self.cells = self.nights = self.apparitions = 0
        for i in range(self.n):
            row = self.first + i
            self.trust[i] = self.night_trust[i] = self.cell_keeps[i] = 1
            self.bands = max(self.bands, self.band[row] + 1)
            self.stations = max(self.stations, self.station[row] + 1)
            new_night = i == 0 or self.night[row] != self.night[row - 1]
            new_night = new_night or self.station[row] != self.station[row - 1]
            if i == 0 or self.apparition[row] != self.apparition[row - 1]:
                self.apparition_night[self.apparitions] = self.nights
                self.apparitions += 1
            if new_night:
                self.night_cell[self.nights] = self.cells
                self.nights += 1
            if new_night or not self.timed or self.band[row] != self.band[row - 1]:
                self.cell_row[self.cells] = i
                self.cells += 1
        self.cell_row[self.cells], self.night_cell[self.nights] = self.n, self.cells
        self.apparition_night[self.apparitions] = self.nights
        self.size = KINDS * self.bands + self.stations

    cdef void lay_out(self, const double* shared, const double* own) noexcept nogil:
        """Let each band depart from the shared shape in a straight line, towards its own.

        The slopes halfway are those of the chord, but for terms of the third order.
        """
        cdef double at[WIDTH]
        cdef double q[WIDTH]
        cdef double g[WIDTH]
        cdef double lacking
        cdef Py_ssize_t c, i, j, start, stop
        memset(&self.design[0, 0], 0, self.cells * LEVEL * sizeof(double))
        for c in range(self.cells if self.bands > 1 else 0):
            start, stop = self.first + self.cell_row[c], self.first + self.cell_row[c + 1]
            for j in range(WIDTH):
                at[j] = (shared[j] + own[WIDTH * self.band[start] + j]) / 2
            if self.formula == HG1G2:
                lacking = max(LEAST_SUM - at[1] - at[2], 0)
                at[1], at[2] = at[1] + lacking / 2, at[2] + lacking / 2
            prepare(self.formula, at, q)
            for i in range(start, stop):
                value_at(self.formula, at, q, &self.terms[i, 0], g)
                for j in range(LEVEL):
                    self.design[c, j] += g[self.varied[j]] / (stop - start)

    cdef double weigh(self, const double* own) noexcept nogil:
        """Weigh the rows, given each band's scatter. Returns the sum of their log variances."""
        cdef const double* stated = &self.stated[self.first]
        cdef const double* unit = &self.unit[self.first]
        cdef const Py_ssize_t* band = &self.band[self.first]
        cdef double* variance = &self.logs[0]
        cdef double* weight = &self.weight[0]
        cdef double* trust = &self.trust[0]
        cdef Py_ssize_t i, n = self.n
        for i in range(n):
            variance[i] = stated[i] + unit[i] * own[band[i]] * own[band[i]]
        for i in range(n):
            weight[i] = trust[i] / variance[i]
        return sum_of_logs(variance, n)

    cdef double factorise(self, Scales scales) noexcept nogil:
        """Eliminate the effects, after `weigh`. Returns what they add to the log determinant."""
        cdef const Py_ssize_t* band = &self.band[self.first]
        cdef const Py_ssize_t* cell_row = &self.cell_row[0]
        cdef const double* design = &self.design[0, 0]
        cdef double* weight = &self.cell_weight[0]
        cdef double* gram = &self.gram[0, 0]
        cdef double* seen
        cdef double* cell_gains = &self.gains[self.size + self.nights + self.apparitions]
        cdef Py_ssize_t a, night, c, other, i, j, k, b, start, stop
        cdef Py_ssize_t size = self.size, stride = self.gram.shape[1]
        cdef double total, gain, keeps, whole, w, spread, determinant = 0
        cdef double nightly = scales.night * scales.night
        memset(gram, 0, size * stride * sizeof(double))
        for a in range(self.apparitions):
            seen, whole = &self.seen[a, 0], 0
            memset(seen, 0, size * sizeof(double))
            for night in range(self.apparition_night[a], self.apparition_night[a + 1]):
                start, stop, total = self.night_cell[night], self.night_cell[night + 1], 0
                for c in range(start, stop):
                    w = 0
                    for i in range(cell_row[c], cell_row[c + 1]):
                        w += self.weight[i]
                    if self.blocked:
                        self.cell_keeps[c] = 1 / (1 + w * scales.block * scales.block)
                        cell_gains[c] = scales.block * scales.block * self.cell_keeps[c]
                        w *= self.cell_keeps[c]
                    weight[c] = w
                    total += w
                self.logs[night] = self.night_trust[night] + total * nightly
                spread = 1 / self.logs[night]
                gain, keeps = nightly * spread, self.night_trust[night] * spread
                self.gains[size + night], self.night_keeps[night] = gain, keeps
                whole += keeps * total
                for c in range(start, stop):
                    b, w = KINDS * band[cell_row[c]], weight[c]
                    add_outer(
                        gram + b * stride + b, stride, w - gain * w * w,
                        design + LEVEL * c, design + LEVEL * c,
                    )
                    # A night's cells are in the bands' order, so these fall below the diagonal.
                    for other in range(start, c if self.timed else start):
                        add_outer(
                            gram + b * stride + KINDS * band[cell_row[other]], stride,
                            -gain * w * weight[other], design + LEVEL * c, design + LEVEL * other,
                        )
                    seen[b] += keeps * w * design[LEVEL * c]
                    seen[b + 1] += keeps * w * design[LEVEL * c + 1]
                    seen[b + LEVEL] += keeps * w
                    if self.stations:
                        j = self.station_of(c)
                        for k in range(LEVEL):
                            gram[j * stride + b + k] += keeps * w * design[LEVEL * c + k]
                        gram[j * stride + b + LEVEL] += keeps * w
                        gram[j * stride + j] += keeps * w
                        seen[j] += keeps * w
            spread = 1 + whole * scales.apparition * scales.apparition
            determinant += log(spread)
            gain = scales.apparition * scales.apparition / spread
            self.gains[size + self.nights + a] = gain
            for j in range(size):
                for k in range(j + 1):
                    gram[j * stride + k] -= gain * seen[j] * seen[k]
        determinant -= sum_of_logs(&self.cell_keeps[0], self.blocked * self.cells)
        determinant += sum_of_logs(&self.logs[0], self.nights)
        return determinant + self.decompose(scales.shape, scales.station)

    cdef inline Py_ssize_t station_of(self, Py_ssize_t cell) noexcept nogil:
        return KINDS * self.bands + self.station[self.first + self.cell_row[cell]]

    cdef double decompose(self, double shape_sd, double station_sd) noexcept nogil:
        """Factorise the bands' system, given the lower triangle of `gram`; return its log det."""
        cdef Py_ssize_t i, j, k, size = self.size
        cdef double total
        self.scale[0], self.scale[1] = shape_sd * self.reach[0], shape_sd * self.reach[1]
        self.station_sd = station_sd
        for j in range(size):
            self.gains[j] = 1
            for k in range(j):
                self.gram[k, j] = self.gram[j, k]
        # The system for standard normal effects is I + T'GT, where `whiten` applies T'.
        for j in range(size):
            self.whiten(&self.gram[j, 0], &self.lower[j, 0])
        for j in range(size):
            for k in range(size):
                self.work[k] = self.lower[k, j]
            self.whiten(&self.work[0], &self.gram[j, 0])
        for j in range(size):
            for k in range(j + 1):
                total = self.gram[j, k] + (j == k)
                for i in range(k):
                    total -= self.lower[j, i] * self.lower[k, i]
                # The diagonal is kept inverted. Only rounding can take a pivot below 1.
                self.lower[j, k] = total * self.lower[k, k] if k < j else 1 / sqrt(max(total, 1))
            self.work[j] = self.lower[j, j]
        return -2 * sum_of_logs(&self.work[0], size)

    cdef void whiten(self, double* effects, double* out) noexcept nogil:
        """Apply T', where T turns standard normals, by kind, into effects, by band.

        T scales them, and centres each departure from the shape so that the bands' sum to zero.
        """
        cdef Py_ssize_t b, bands = self.bands
        cdef double first = 0, second = 0, share = 1.0 / bands
        for b in range(bands):
            first += share * effects[KINDS * b]
            second += share * effects[KINDS * b + 1]
        for b in range(bands):
            out[b] = self.scale[0] * (effects[KINDS * b] - first)
            out[bands + b] = self.scale[1] * (effects[KINDS * b + 1] - second)
            out[LEVEL * bands + b] = self.level_sd * effects[KINDS * b + LEVEL]
        for b in range(KINDS * bands, self.size):
            out[b] = self.station_sd * effects[b]

    cdef void unwhiten(self, const double* x, double* effects) noexcept nogil:
        """Apply T."""
        cdef Py_ssize_t b, bands = self.bands
        cdef double first = 0, second = 0, share = 1.0 / bands
        for b in range(bands):
            first += share * x[b]
            second += share * x[bands + b]
        for b in range(bands):
            effects[KINDS * b] = self.scale[0] * (x[b] - first)
            effects[KINDS * b + 1] = self.scale[1] * (x[bands + b] - second)
            effects[KINDS * b + LEVEL] = self.level_sd * x[LEVEL * bands + b]
        for b in range(KINDS * bands, self.size):
            effects[b] = self.station_sd * x[b]

    cdef void project(self, int column) noexcept nogil:
        """Find what each effect sees of a column, after `factorise`."""
        cdef const Py_ssize_t* band = &self.band[self.first]
        cdef const Py_ssize_t* cell_row = &self.cell_row[0]
        cdef const double* x = &self.columns[column, 0]
        cdef double* sums = &self.sums[column, 0]
        cdef double* pull = &self.work[0]
        cdef double* own = &self.logs[0]
        cdef Py_ssize_t a, night, c, i, j, b, start, stop, size = self.size
        cdef double total, whole, part
        memset(pull, 0, size * sizeof(double))
        for a in range(self.apparitions):
            whole = 0
            for night in range(self.apparition_night[a], self.apparition_night[a + 1]):
                start, stop, total = self.night_cell[night], self.night_cell[night + 1], 0
                for c in range(start, stop):
                    part = 0
                    for i in range(cell_row[c], cell_row[c + 1]):
                        part += self.weight[i] * x[i]
                    if self.blocked:
                        sums[size + self.nights + self.apparitions + c] = part
                        part *= self.cell_keeps[c]
                    own[c] = part
                    total += part
                sums[size + night] = total
                whole += self.night_keeps[night] * total
                total *= self.gains[size + night]
                for c in range(start, stop):
                    b, part = KINDS * band[cell_row[c]], own[c] - total * self.cell_weight[c]
                    pull[b] += part * self.design[c, 0]
                    pull[b + 1] += part * self.design[c, 1]
                    pull[b + LEVEL] += part
                    if self.stations:
                        pull[self.station_of(c)] += part
            sums[size + self.nights + a] = whole
            whole *= self.gains[size + self.nights + a]
            for j in range(size):
                pull[j] -= whole * self.seen[a, j]
        self.solve(pull, sums)

    cdef double solve(self, double* pull, double* out) noexcept nogil:
        """Apply L⁻¹T', where LL' is the bands' system, and return the result's squared length."""
        cdef Py_ssize_t i, j
        cdef double total, squares = 0
        self.whiten(pull, out)
        for j in range(self.size):
            total = out[j]
            for i in range(j):
                total -= self.lower[j, i] * out[i]
            out[j] = total * self.lower[j, j]
            squares += out[j] * out[j]
        return squares

    cdef double product(self, int j, int k) noexcept nogil:
        """x'V⁻¹y for two columns that have been projected."""
        return dot(&self.weight[0], &self.columns[j, 0], &self.columns[k, 0], self.n) - dot(
            &self.gains[0], &self.sums[j, 0], &self.sums[k, 0],
            self.size + self.nights + self.apparitions + self.blocked * self.cells,
        )

    cdef void linearise(self, const double* p) noexcept nogil:
        """Fill the columns with the slopes and the residuals at p."""
        cdef double q[WIDTH]
        cdef double g[WIDTH]
        cdef Py_ssize_t i, j
        prepare(self.formula, p, q)
        for i in range(self.n):
            self.columns[RESIDUAL, i] = self.values[self.first + i] - value_at(
                self.formula, p, q, &self.terms[self.first + i, 0], g
            )
            for j in range(WIDTH):
                self.columns[j, i] = g[j]

    cdef Quadratic expansion(self) noexcept nogil:
        """The expansion of the generalised χ² in the free shape parameters, after `linearise`."""
        cdef Quadratic out
        cdef int j, k
        memset(&out, 0, sizeof(out))
        self.project(RESIDUAL)
        out.chi2 = self.product(RESIDUAL, RESIDUAL)
        for j in range(WIDTH):
            if self.in_use[j]:
                self.project(j)
                out.pull[j] = self.product(j, RESIDUAL)
                for k in range(j + 1):
                    if self.in_use[k]:
                        out.gram[j][k] = out.gram[k][j] = self.product(j, k)
        return out

    cdef void explain(self, double* effects, double* nightly, double* left) noexcept nogil:
        """The expected effects of the bands and nights, and what is left of each residual."""
        cdef double* sums = &self.sums[RESIDUAL, 0]
        cdef double* x = &self.work[0]
        cdef const double* own
        cdef Py_ssize_t a, night, c, i, j, start, stop, size = self.size
        cdef double shift, part, total
        for j in range(size - 1, -1, -1):
            x[j] = sums[j]
            for i in range(j + 1, size):
                x[j] -= self.lower[i, j] * x[i]
            x[j] *= self.lower[j, j]
        self.unwhiten(x, effects)
        for a in range(self.apparitions):
            shift = sums[size + self.nights + a]
            for j in range(size):
                shift -= self.seen[a, j] * effects[j]
            shift *= self.gains[size + self.nights + a]
            for night in range(self.apparition_night[a], self.apparition_night[a + 1]):
                start, stop, total = self.night_cell[night], self.night_cell[night + 1], 0
                for c in range(start, stop):
                    own = effects + KINDS * self.band[self.first + self.cell_row[c]]
                    part = shift + own[LEVEL]
                    part += own[0] * self.design[c, 0] + own[1] * self.design[c, 1]
                    part += effects[self.station_of(c)] if self.stations else 0
                    for i in range(self.cell_row[c], self.cell_row[c + 1]):
                        left[i] = self.columns[RESIDUAL, i] - part
                        total += self.weight[i] * left[i] * self.cell_keeps[c]
                nightly[night] = self.gains[size + night] * total
                for i in range(self.cell_row[start], self.cell_row[stop]):
                    left[i] -= nightly[night]
        for c in range(self.blocked * self.cells):
            start, stop, total = self.cell_row[c], self.cell_row[c + 1], 0
            for i in range(start, stop):
                total += self.weight[i] * left[i]
            for i in range(start, stop):
                left[i] -= self.gains[size + self.nights + self.apparitions + c] * total

    cdef void band_parameters(
        self, const double* p, const double* effects, Py_ssize_t band, double* out
    ) noexcept nogil:
        """The shared parameters plus a band's effects."""
        cdef int j
        for j in range(WIDTH):
            out[j] = p[j]
        out[0] += effects[KINDS * band + LEVEL]
        for j in range(LEVEL):
            out[self.varied[j]] += effects[KINDS * band + j]
