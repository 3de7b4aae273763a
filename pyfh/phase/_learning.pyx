"""Best fits that learn an object's noise and find its outliers.

Three steps take turns: the scales of the noise climb their restricted likelihood, the curve is
fitted by generalised least squares, and each row and night is trusted as far as it is likely not
to be an outlier.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_PI, exp, fabs, isfinite, log, log1p, sqrt
from libc.string cimport memcpy, memset

from pyfh.phase._fitting cimport best_fit, polish
from pyfh.phase._formulas cimport (
    LINEXP_FLUX, WIDTH, Curve, Factor, Quadratic, factorise, forward, independent,
)
from pyfh.phase._noise cimport KINDS, LEVEL, Noise, Scales

# The coordinates of the noise: log scatter, the log odds of the night's share of its variance,
# and of the cell's share of the rest; the log sds of apparitions, of the bands' shapes and of
# stations; and then a standard normal for each band.
cdef enum:
    SCATTER, SHARE, BLOCK, APPARITION, SHAPE, STATION, BANDS

cdef enum:
    MOST_ROUNDS = 200
    WARY_ROUNDS = 6
    # The bands' departures then keep their directions, so that the height can settle.
    LAYING_ROUNDS = 8
    # Among more rows than this, a few outliers cannot hide by inflating the scatter.
    FEW_ROWS = 300

# This share of rows, and of nights, are Cauchy, with a scale of this many standard deviations.
cdef double OUTLYING = 0.01, TAIL = 3
cdef double TOLERANCE = 1e-11, SETTLED = 5e-5, PROBE = 0.02


cdef Quadratic correlated(void* learner, const double* p) noexcept nogil:
    (<Learner>learner).noise.linearise(p)
    return (<Learner>learner).expansion(p)


cdef inline double judge(double square, bint wary, double* trust) noexcept nogil:
    """Set the expected precision of a term with this squared z-score.

    Returns the log of its density with outliers, over that of a normal with this precision.
    """
    cdef double usual = (1 - OUTLYING) * exp(-0.5 * min(square, 1000))
    cdef double outlying = OUTLYING * sqrt(2 / M_PI) * TAIL / (TAIL * TAIL + square)
    if wary:
        trust[0] = 2 / (1 + square)
    else:
        trust[0] = (usual + outlying * 2 / (TAIL * TAIL + square)) / (usual + outlying)
    return log(usual + outlying) + 0.5 * trust[0] * square


cdef inline double log_prior(double log_sd, double typical) noexcept nogil:
    """Of the logarithm of a `pyfh.phase.scales.Lomax` variable."""
    return log_sd - 4 * log1p(exp(log_sd) / (3 * typical))


@cython.final
cdef class Learner:
    """Fits the objects of a survey, and writes to a `pyfh.phase.noise.Learned`."""

    cdef Noise noise
    cdef Curve curve
    cdef Scales scales
    cdef const double[:, :, ::1] starts
    cdef const unsigned char[::1] held
    cdef const double[::1] typical, least, most
    cdef const Py_ssize_t[::1] first_curve, reference
    cdef bint constrained, tied, robust, factor
    cdef double apparition_sd, shape_sd, station_sd, band_sd, penalty
    cdef double tightness[WIDTH]
    cdef double usual[WIDTH]
    cdef double p[WIDTH]
    cdef Quadratic near
    cdef Py_ssize_t index
    cdef double[::1] x, own, effects, asked, whitened, nightly, left
    cdef double[:, ::1] band_params

    cdef double[:, ::1] shared, coordinates, params, se, lever, reference_lever
    cdef double[:, :, ::1] gram
    cdef double[::1] penalties, crowding, colour_se, trust, night_trust, residuals, offsets

    def __init__(self, survey, Noise noise, bint constrained, priors, out):
        cdef int j
        model = survey.model
        self.noise, self.starts, self.held = noise, model.starts(constrained), model.profiled
        self.constrained, self.tied = constrained, constrained and model.tied
        self.robust, self.factor = survey.robust, survey.factor
        self.first_curve, self.reference = survey.first_curve, survey.reference
        self.typical = survey.typical
        self.least, self.most = survey.scatter_limits
        self.apparition_sd, self.shape_sd, self.station_sd, self.band_sd = priors
        for j in model.shape:
            parameter = model.parameters[j]
            self.tightness[j] = 12 / (parameter.high - parameter.low) ** 2
            self.usual[j] = parameter.start
        self.x, self.own = np.zeros((2, out.coordinates.shape[1]))
        self.effects, self.asked, self.whitened = np.zeros((3, noise.work.shape[0]))
        self.band_params = np.zeros((survey.bands.max(), WIDTH))
        self.nightly, self.left = np.zeros((2, noise.weight.shape[0]))
        self.shared, self.coordinates, self.gram = out.shared, out.coordinates, out.gram
        self.penalties, self.crowding = out.penalty, out.crowding
        self.params, self.se = out.params, out.se
        self.lever, self.reference_lever = out.lever, out.reference_lever
        self.colour_se, self.offsets = out.colour_se, out.station_offsets
        self.trust, self.night_trust, self.residuals = out.trust, out.night_trust, out.residuals

    def run(self, Py_ssize_t first, Py_ssize_t last):
        """Fit these objects, from the shared parameters that they have."""
        cdef Py_ssize_t index
        cdef double found
        cdef double start[WIDTH]
        with nogil:
            for index in range(first, last):
                self.index = index
                memcpy(start, &self.shared[index, 0], sizeof(start))
                found = self.learn(start, 0)
                self.report()
                if self.robust and self.noise.n <= FEW_ROWS and self.is_scattered():
                    if self.learn(start, WARY_ROUNDS) > found + 1:
                        self.report()

    cdef bint is_scattered(self) noexcept nogil:
        return self.factor or exp(self.x[SCATTER]) > 0.5 * self.typical[self.index]

    cdef bint leans(self) noexcept nogil:
        """Nights and apparitions can leave a shape so loose that its likeliest value is wild."""
        return self.constrained and self.noise.timed

    cdef Quadratic expansion(self, const double* p) noexcept nogil:
        """Of χ² at p, with any pull towards the usual shape, as weak as the default prior."""
        cdef Quadratic out = self.noise.expansion()
        cdef int j
        for j in range(WIDTH if self.leans() else 0):
            out.chi2 += self.tightness[j] * (self.usual[j] - p[j]) ** 2
            out.pull[j] += self.tightness[j] * (self.usual[j] - p[j])
            out.gram[j][j] += self.tightness[j]
        return out

    cdef double height(self) noexcept nogil:
        """The log density of the noise's coordinates, with a linearised curve integrated out."""
        cdef double* x = &self.x[0]
        cdef Py_ssize_t b, bands = self.noise.bands
        cdef double total = 0, mean = 0, share = 0, scatter = exp(x[SCATTER])
        cdef double unit = self.typical[self.index] if self.factor else 1
        cdef Quadratic bounded
        cdef Factor factor
        self.scales = Scales(0, 0, 0, 0, 0)
        if self.noise.timed:
            share = 1 / (1 + exp(-x[SHARE]))
            self.scales.night = unit * scatter * sqrt(share)
            self.scales.apparition = exp(x[APPARITION])
            total += log(share * (1 - share)) + log_prior(x[APPARITION], self.apparition_sd)
        if self.noise.blocked:
            scatter, share = scatter * sqrt(1 - share), 1 / (1 + exp(-x[BLOCK]))
            self.scales.block = unit * scatter * sqrt(share)
            total += log(share * (1 - share))
        if self.noise.stations:
            self.scales.station = exp(x[STATION])
            total += log_prior(x[STATION], self.station_sd)
        self.own[0] = scatter * sqrt(1 - share)
        if bands > 1:
            self.scales.shape = exp(x[SHAPE])
            total += log_prior(x[SHAPE], self.shape_sd)
            for b in range(bands):
                mean += x[BANDS + b] / bands
                total -= 0.5 * x[BANDS + b] * x[BANDS + b]
            for b in range(bands):
                self.own[b] = scatter * sqrt(1 - share) * exp(self.band_sd * (x[BANDS + b] - mean))
        total -= 0.5 * self.noise.weigh(&self.own[0])
        total -= 0.5 * self.noise.factorise(self.scales)
        bounded = self.near = self.expansion(self.p)
        for b in range(0 if self.leans() else WIDTH):
            bounded.gram[b][b] += self.tightness[b]
        factorise(&bounded, self.noise.in_use, &factor)
        for b in range(factor.size):
            total += log(factor.lower[b][b])
        return total - 0.5 * self.near.chi2

    cdef double climb(self, Py_ssize_t j, double here, double low, double high) noexcept nogil:
        """Take a Newton step in one coordinate, and return the new height."""
        cdef double start = self.x[j], up, down, bend, step, there, further
        if not low < high:
            return here
        self.x[j] = start + PROBE
        up = self.height()
        self.x[j] = start - PROBE
        down = self.height()
        bend = 2 * here - up - down
        step = 0.5 * PROBE * (up - down) / bend if bend > 0 else up - down
        if bend <= 0 or fabs(step) > 1:
            step = 1 if step > 0 else -1
        if start <= low and step < 0:
            self.x[j] = start
            return here
        for _ in range(4):
            self.x[j] = min(max(start + step, low), high)
            there = self.height()
            if there >= here:
                break
            step /= 3
        else:
            self.x[j] = start
            return here
        if j == SCATTER and step < -0.3:
            # Newton's steps only creep along the plateau that leads to no scatter at all.
            start, self.x[j] = self.x[j], low
            further = self.height()
            self.x[j] = low + 1
            if further > there and further >= self.height():
                self.x[j] = low
                return further
            self.x[j] = start
        return there

    cdef double sweep(self) noexcept nogil:
        cdef Py_ssize_t b
        cdef double here = self.climb(
            SCATTER, self.height(), log(self.least[self.index]), log(self.most[self.index])
        )
        if self.noise.timed:
            here = self.climb(SHARE, here, -20, 20)
            here = self.climb(APPARITION, here, -20, 20)
        if self.noise.blocked:
            here = self.climb(BLOCK, here, -20, 20)
        if self.noise.stations:
            here = self.climb(STATION, here, -20, 20)
        if self.noise.bands > 1:
            here = self.climb(SHAPE, here, -20, 20)
            for b in range(self.noise.bands):
                here = self.climb(BANDS + b, here, -20, 20)
        return self.height()

    cdef void judge_all(self, bint wary) noexcept nogil:
        """Trust each row and night by its expected squared z-score."""
        cdef Py_ssize_t night, i
        cdef double doubt, square
        self.noise.explain(&self.effects[0], &self.nightly[0], &self.left[0])
        self.penalty = 0
        for night in range(self.noise.nights):
            doubt = self.noise.gains[self.noise.size + night]
            if self.noise.timed:
                square = (self.nightly[night] ** 2 + doubt) / self.scales.night ** 2
                self.penalty += judge(square, wary, &self.noise.night_trust[night])
            for i in range(
                self.noise.cell_row[self.noise.night_cell[night]],
                self.noise.cell_row[self.noise.night_cell[night + 1]],
            ):
                square = (self.left[i] ** 2 + doubt) * self.noise.weight[i] / self.noise.trust[i]
                self.penalty += judge(square, wary, &self.noise.trust[i])

    cdef void begin(self, const double* start) noexcept nogil:
        """Start from a scatter as large as the residuals, since none at all is a plateau."""
        cdef Py_ssize_t i, first
        cdef double total = 0
        self.noise.select(self.index)
        first = self.noise.first
        self.curve = independent(
            self.noise.formula, self.noise.n, &self.noise.terms[first, 0],
            &self.noise.values[first], &self.noise.weight[0],
        )
        if self.noise.timed or self.noise.size > KINDS:
            self.curve.correlated, self.curve.context = correlated, <void*>self
        memcpy(self.p, start, sizeof(self.p))
        self.noise.linearise(self.p)
        for i in range(self.noise.n):
            total += self.noise.columns[WIDTH, i] ** 2 / self.noise.unit[first + i]
        memset(&self.x[0], 0, self.x.shape[0] * sizeof(double))
        self.x[SCATTER] = log(
            min(max(sqrt(total / self.noise.n), self.least[self.index]), self.most[self.index])
        )
        self.x[APPARITION], self.x[SHAPE] = log(self.apparition_sd), log(self.shape_sd)
        self.x[STATION], self.penalty = log(self.station_sd), 0
        memset(&self.effects[0], 0, self.noise.size * sizeof(double))
        self.lay_out()

    cdef void lay_out(self) noexcept nogil:
        cdef Py_ssize_t b
        for b in range(self.noise.bands):
            self.noise.band_parameters(self.p, &self.effects[0], b, &self.band_params[b, 0])
        self.noise.lay_out(self.p, &self.band_params[0, 0])

    cdef double learn(self, const double* start, int wary_rounds) noexcept nogil:
        """Iterate to a mode, and return its height. The first rounds may treat all as Cauchy."""
        cdef double found = -INFINITY, before, chi2
        cdef double other[WIDTH]
        cdef Py_ssize_t winner = 0
        cdef int turn
        cdef bint several = self.starts.shape[0] > 1, search = several
        self.begin(start)
        for turn in range(MOST_ROUNDS):
            before, found = found, self.sweep() + self.penalty
            if not isfinite(found):
                break
            if turn > wary_rounds + 1 and fabs(found - before) < SETTLED * self.noise.n:
                if search or not several:
                    break
                search = True
            else:
                search = several and turn == 0
            if search:
                chi2 = best_fit(
                    &self.curve, self.starts, self.held, self.tied, TOLERANCE, other, &winner
                )
                if isfinite(chi2):
                    memcpy(self.p, other, sizeof(other))
                    if self.curve.correlated and self.noise.formula <= LINEXP_FLUX:
                        self.p[0] = start[0]
            else:
                polish(
                    &self.curve, self.p, &self.starts[winner, 1, 0], &self.starts[winner, 2, 0],
                    self.tied, TOLERANCE,
                )
            self.noise.linearise(self.p)
            if self.robust:
                self.height()
                self.judge_all(turn < wary_rounds)
                if turn < wary_rounds + LAYING_ROUNDS:
                    self.lay_out()
        return found

    cdef double standard_error(self, int parameter) noexcept nogil:
        """Of a shared parameter (or of none, for −1) plus the effects weighted by `asked`."""
        cdef double* x = &self.whitened[0]
        cdef double slope[WIDTH]
        cdef bint free[WIDTH]
        cdef Factor factor
        cdef Py_ssize_t i, j, size = self.noise.size
        cdef double total = self.noise.solve(&self.asked[0], x)
        memset(&self.asked[0], 0, size * sizeof(double))
        for j in range(WIDTH):
            free[j] = self.near.gram[j][j] > 1e-100
        if parameter >= 0 and self.noise.in_use[parameter] and not free[parameter]:
            return INFINITY
        factorise(&self.near, free, &factor)
        for j in range(factor.size):
            slope[j] = factor.index[j] == parameter
            for i in range(size):
                slope[j] -= self.noise.sums[factor.index[j], i] * x[i]
        forward(&factor, slope)
        for j in range(factor.size):
            total += slope[j] * slope[j]
        return sqrt(total)

    cdef void report(self) noexcept nogil:
        cdef Py_ssize_t b, c, i, night, curve, index = self.index, first = self.noise.first
        cdef int j, kind
        cdef Py_ssize_t other = max(self.reference[index], 0)
        cdef double crowding = 0
        self.height()
        if self.noise.bands > 1:
            self.noise.explain(&self.effects[0], &self.nightly[0], &self.left[0])
            self.lay_out()
            self.height()
        self.noise.explain(&self.effects[0], &self.nightly[0], &self.residuals[first])
        memcpy(&self.shared[index, 0], self.p, sizeof(self.p))
        memcpy(&self.gram[index, 0, 0], self.near.gram, sizeof(self.near.gram))
        memcpy(&self.coordinates[index, 0], &self.x[0], self.x.shape[0] * sizeof(double))
        memcpy(&self.trust[first], &self.noise.trust[0], self.noise.n * sizeof(double))
        for night in range(self.noise.nights):
            for i in range(
                self.noise.cell_row[self.noise.night_cell[night]],
                self.noise.cell_row[self.noise.night_cell[night + 1]],
            ):
                self.night_trust[first + i] = self.noise.night_trust[night]
                if self.noise.stations:
                    c = self.noise.night_cell[night]
                    self.offsets[first + i] = self.effects[self.noise.station_of(c)]
                crowding += self.noise.night_keeps[night] / self.noise.n
        self.penalties[index], self.crowding[index] = self.penalty, crowding

        for b in range(self.noise.bands):
            self.average_slopes(b, &self.lever[self.first_curve[index] + b, 0])
            for j in range(WIDTH):
                self.band_params[b, j] = self.band_params[other, j]
        self.noise.lay_out(self.p, &self.band_params[0, 0])
        for b in range(self.noise.bands):
            curve = self.first_curve[index] + b
            self.average_slopes(b, &self.reference_lever[curve, 0])
            self.noise.band_parameters(self.p, &self.effects[0], b, &self.params[curve, 0])
            for j in range(WIDTH):
                self.asked[KINDS * b + LEVEL] = j == 0
                for kind in range(LEVEL):
                    self.asked[KINDS * b + kind] = j == self.noise.varied[kind]
                self.se[curve, j] = self.standard_error(j)
            for kind in range(KINDS):
                j = self.noise.varied[kind] if kind < LEVEL else 0
                self.asked[KINDS * b + kind] += self.lever[curve, j]
                self.asked[KINDS * other + kind] -= self.reference_lever[curve, j]
            self.colour_se[curve] = self.standard_error(-1)

    cdef void average_slopes(self, Py_ssize_t band, double* out) noexcept nogil:
        """How far each parameter moves the mean of a band's rows, as they are now laid out."""
        cdef Py_ssize_t c, j
        cdef double total = 0
        memset(out, 0, WIDTH * sizeof(double))
        for c in range(self.noise.cells):
            if self.noise.band[self.noise.first + self.noise.cell_row[c]] == band:
                total += self.noise.cell_weight[c]
                for j in range(LEVEL):
                    out[self.noise.varied[j]] += self.noise.cell_weight[c] * self.noise.design[c, j]
        for j in range(WIDTH):
            out[j] = out[j] / total if j else 1
