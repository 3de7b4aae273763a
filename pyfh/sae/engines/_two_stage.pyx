"""The probability of the region θ ≥ lower, Σ w·θ ≤ amount for independent normals, the density
that `restrict="prior"` builds from it, and draws of θ within the region.

An area's weighted excess over its bound is a truncated normal with standardised mean z and
scale s. Their sum S has the cumulant function K(t) = Σ log E(z + st) - log E(z), where
E(x) = Φ(x) exp(x²/2). Areas without a bound add one plain normal to S.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, cos, exp, fabs, log, sin, sqrt
from libc.stdlib cimport free, malloc
from scipy.special.cython_special cimport log_ndtr, wofz

from pyfh._kernels cimport VariancePrior, log_prior
from pyfh._random cimport Stream, accept, fill_truncated

import numpy as np
from scipy import LowLevelCallable

from pyfh._kernels import tail_terms


cdef extern from "tails.h" nogil:
    enum:
        PYFH_LANES
    double pyfh_tail_terms[]
    int pyfh_choose_level()
    double upper_tail "pyfh_upper_tail"(double x)
    void pyfh_cumulants(const double *z, const double *s, Py_ssize_t n, double t, double *out)


pyfh_choose_level()
for _power, _term in enumerate(tail_terms()):
    pyfh_tail_terms[_power] = _term


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + PYFH_LANES - 1) // PYFH_LANES * PYFH_LANES


cdef enum:
    MOST_NODES = 4096
    # Draws of θ that are swept together, one to a vector lane.
    BATCH = 64


# The event S ≤ room.
cdef struct Event:
    Py_ssize_t n
    double *z
    double *s
    double normal_mean
    double normal_variance
    double room


# K(t) + Σ log Φ(z), less the -z²/2 of each negative z, and K's first three derivatives.
cdef struct Tilt:
    double t
    double log_mass
    double mean
    double variance
    double third


cdef Tilt tilted(const Event *e, double t) noexcept nogil:
    cdef double mean = e.normal_mean + t * e.normal_variance
    cdef double[4] k = [0.5 * t * (e.normal_mean + mean), mean, e.normal_variance, 0]
    pyfh_cumulants(e.z, e.s, padded(e.n), t, k)
    return Tilt(t, k[0], k[1], k[2], k[3])


cdef Tilt saddlepoint(const Event *e, Tilt k) noexcept nogil:
    """From any tilt, the one that brings the mean of S within 0.02 sd of the room."""
    cdef double low = -INFINITY, high = INFINITY, gap, t
    for _ in range(300):
        gap = k.mean - e.room
        if not gap * gap > 4e-4 * k.variance:
            break
        if gap > 0:
            high = k.t
        else:
            low = k.t
        # Halley's step is exact both for normal and for exponential excesses.
        t = k.t - gap / max(k.variance - 0.5 * gap * k.third / k.variance, 0.02 * k.variance)
        k = tilted(e, t if low < t < high else 0.5 * (low + high))
    return k


cdef double complex characteristic(const Event *e, double t, double u) noexcept nogil:
    """The characteristic function of S - room, under the tilt t."""
    cdef double angle = u * (e.normal_mean + t * e.normal_variance - e.room), x, y, scale
    cdef double complex product = exp(-0.5 * u * u * e.normal_variance), term
    cdef Py_ssize_t i
    for i in range(e.n):
        x, y = e.z[i] + e.s[i] * t, e.s[i] * u
        if x > 9:
            product *= exp(-0.5 * y * y)
            angle += x * y
        elif x > 0:
            scale = exp(-0.5 * x * x)
            term = exp(-0.5 * y * y) * (cos(x * y) + 1j * sin(x * y))
            term -= 0.5 * scale * wofz((1j * x - y) * M_SQRT1_2)
            product *= term * (1 / (1 - scale * upper_tail(x)))
        else:
            product *= wofz((y - 1j * x) * M_SQRT1_2) * (0.5 / upper_tail(-x))
    return product * (cos(angle) + 1j * sin(angle))


cdef double tapered_sum(const double *terms, Py_ssize_t count) noexcept nogil:
    cdef double total = 0, x
    cdef Py_ssize_t j
    for j in range(count):
        x = (<double> j / count) * (<double> j / count)
        total += terms[j] * exp(-30 * (x * x) * (x * x))
    return total


cdef double inversion(const Event *e, Tilt k, double tolerance) noexcept nogil:
    """Invert the Laplace transform by the trapezoid rule, along a line clear of the pole at 0."""
    cdef double terms[MOST_NODES]
    if k.t * sqrt(k.variance) > -2:
        # With room to spare, a stronger tilt would leave the answer to cancellation.
        k = tilted(e, k.t - 2 / (sqrt(k.variance) + max(e.room - k.mean, 0.0)))
    # The rule's error is a log-concave density's value one period away from the room.
    cdef double spread = sqrt(k.variance + 1 / (k.t * k.t))
    cdef double step = 2 * M_PI / (fabs(k.mean - 1 / k.t - e.room) + (2 - log(tolerance)) * spread)
    cdef double total = -0.5 / k.t, earlier = INFINITY, tapered, u
    cdef double complex term
    cdef Py_ssize_t j
    terms[0] = total
    for j in range(1, MOST_NODES):
        u = j * step
        term = characteristic(e, k.t, u) * (1j * u - k.t) * (1 / (k.t * k.t + u * u))
        terms[j] = term.real
        total += term.real
        if j * (fabs(term.real) + fabs(term.imag)) < 4 * tolerance * total:
            break
        # With a few dominant areas the terms die slowly but oscillate, and a taper converges.
        if j >= 31 and (j + 1) & j == 0:
            tapered = tapered_sum(terms, j + 1)
            if fabs(tapered - earlier) < tolerance * tapered or j + 1 == MOST_NODES:
                total = tapered
                break
            earlier = tapered
    return k.log_mass - k.t * e.room + log(total * step / M_PI)


cdef double barndorff_nielsen(const Event *e, Tilt k, double log_mass) noexcept nogil:
    """The saddlepoint formula r*, which first completes the last step to the saddlepoint."""
    cdef double step = (e.room - k.mean) / k.variance
    step -= 0.5 * step * step * k.third / k.variance
    cdef double t = k.t + step, variance = k.variance + k.third * step
    cdef double gain = (
        k.t * e.room - (k.log_mass - log_mass)
        + step * step * (0.5 * k.variance + step * k.third / 3)
    )
    cdef double v = t * sqrt(variance), w = sqrt(2 * fabs(gain)) * (1 if t > 0 else -1)
    if fabs(v) < 0.05:
        return log_mass + log_ndtr(w + k.third / (6 * variance * sqrt(variance)))
    return log_mass + log_ndtr(w + log(v / w) / w)


cdef double log_event(const Event *e, double tolerance) noexcept nogil:
    """log P(region): by inversion to this tolerance, or by r* if it is zero."""
    cdef Tilt start = tilted(e, 0)
    cdef double base = 0
    cdef Py_ssize_t i
    for i in range(e.n):
        base -= 0.5 * e.z[i] * e.z[i] if e.z[i] < 0 else 0
    if e.room - start.mean > (30 if e.n < 30 else 20) * sqrt(start.variance):
        return base + start.log_mass
    if tolerance:
        if start.mean > e.room:
            start = saddlepoint(e, start)
        return base + inversion(e, start, tolerance)
    return base + barndorff_nielsen(e, saddlepoint(e, start), start.log_mass)


@cython.final
cdef class Region:
    """θ ≥ lower (-inf for no bound) and Σ weight·θ ≤ amount."""

    cdef const double[::1] lower, weight
    cdef double amount, room
    cdef Py_ssize_t n

    def __init__(self, lower, weight, double amount):
        self.lower, self.weight, self.amount, self.n = lower, weight, amount, len(lower)
        self.room = amount - np.where(np.isfinite(lower), lower, 0) @ weight

    cdef Event event(self, const double *mean, const double *sd, double *scratch) noexcept nogil:
        cdef Event e = Event(0, scratch, scratch + padded(self.n), 0, 0, self.room)
        cdef Py_ssize_t i
        for i in range(self.n):
            if self.lower[i] == -INFINITY:
                e.normal_mean += self.weight[i] * mean[i]
                e.normal_variance += (self.weight[i] * sd[i]) * (self.weight[i] * sd[i])
            else:
                e.z[e.n], e.s[e.n] = (mean[i] - self.lower[i]) / sd[i], self.weight[i] * sd[i]
                e.n += 1
        for i in range(e.n, padded(e.n)):
            e.z[i], e.s[i] = 40, 0
        return e

    def log_probability(self, const double[::1] mean, const double[::1] sd, double tolerance):
        cdef double[::1] scratch = np.empty(2 * padded(self.n))
        cdef Event e = self.event(&mean[0], &sd[0], &scratch[0])
        return log_event(&e, tolerance)


@cython.final
cdef class Target:
    """The posterior of (β, log δ²) when θ's prior is normalised over the region, and θ given them.

    `tolerance` is that of the region's probability; 0 takes the saddlepoint formula.
    """

    cdef Region region
    cdef const double[:, ::1] design, beta_precision
    cdef const double[::1] direct, variance, beta_mean
    cdef VariancePrior prior
    cdef double tolerance

    def __init__(self, scaled, Region region, VariancePrior prior, double tolerance):
        self.design, self.direct, self.variance = scaled.X, scaled.y, scaled.variance
        self.beta_mean, self.beta_precision = scaled.beta_mean, scaled.beta_precision
        self.region, self.prior, self.tolerance = region, prior, tolerance

    def compiled(self):
        """The log density, for as long as this object lives."""
        return LowLevelCallable(
            PyCapsule_New(<void *> call_target, "double (int, double *, void *)", NULL),
            PyCapsule_New(<void *> self, NULL, NULL),
        )

    def __call__(self, const double[::1] x):
        return self.log_density(&x[0])

    cdef void prior_normals(self, const double *x, double *mean, double *sd) noexcept nogil:
        cdef Py_ssize_t p = self.design.shape[1], i, j
        cdef double delta = exp(0.5 * x[p]), total
        for i in range(self.region.n):
            total = 0
            for j in range(p):
                total += self.design[i, j] * x[j]
            mean[i], sd[i] = total, delta

    cdef double update(self, double *mean, double *sd) noexcept nogil:
        """Turn θ's prior into its conditional posterior; returns the log likelihood."""
        cdef double delta2 = sd[0] * sd[0], total = 0, product = 1, weight, residual
        cdef Py_ssize_t i
        for i in range(self.region.n):
            weight, residual = 1 / (self.variance[i] + delta2), self.direct[i] - mean[i]
            total += weight * residual * residual
            mean[i] += delta2 * weight * residual
            sd[i] = sqrt(delta2 * self.variance[i] * weight)
            product *= weight
            if not 1e-100 < product < 1e100:
                total, product = total - log(product), 1
        return -0.5 * (total - log(product))

    cdef double log_density(self, const double *x) noexcept nogil:
        cdef Py_ssize_t n = self.region.n, p = self.design.shape[1], j, k
        if fabs(x[p]) > 100:
            return -INFINITY
        cdef double total = log_prior(&self.prior, x[p])
        for j in range(p):
            for k in range(p):
                total -= 0.5 * (
                    (x[j] - self.beta_mean[j]) * self.beta_precision[j, k]
                    * (x[k] - self.beta_mean[k])
                )
        # Chains call this from several threads at once.
        cdef double *mean = <double *> malloc(4 * padded(n) * sizeof(double))
        if mean == NULL:
            return INFINITY
        cdef double *sd = mean + n
        self.prior_normals(x, mean, sd)
        cdef Event e = self.region.event(mean, sd, sd + n)
        cdef double normaliser = log_event(&e, self.tolerance)
        # Further out, rounding would swamp the difference between the two log probabilities.
        if normaliser > -1e11:
            total += self.update(mean, sd)
            e = self.region.event(mean, sd, sd + n)
            total += log_event(&e, self.tolerance) - normaliser
        free(mean)
        return total if normaliser > -1e11 else -INFINITY


cdef double call_target(int size, double *x, void *target) noexcept nogil:
    return (<Target> target).log_density(x)


@cython.final
cdef class AreaStage:
    """Fills `theta`, standardised, with one draw for each row (β, log δ²) of `points`.

    Each draw is exact, and is then moved by `sweeps` Gibbs sweeps. From a fixed start, 100 sweeps
    would leave means 0.2 sd out when the floors are tight.
    """

    cdef Target target
    cdef Stream stream
    cdef const double[:, ::1] points
    cdef double[:, ::1] theta, work
    cdef double[:, :, ::1] lanes
    cdef Py_ssize_t sweeps, done

    def __init__(self, Target target, Stream stream, points, theta, Py_ssize_t sweeps):
        self.target, self.stream, self.points, self.theta = target, stream, points, theta
        self.sweeps = sweeps
        self.work = np.full((5, padded(theta.shape[1])), np.inf)
        self.lanes = np.empty((theta.shape[1] if sweeps else 0, 3, BATCH))

    @property
    def steps(self):
        """How many steps of `advance` fill `theta`."""
        if self.sweeps:
            return (self.points.shape[0] + BATCH - 1) // BATCH * self.sweeps
        return self.points.shape[0]

    def advance(self, Py_ssize_t steps):
        with nogil:
            for _ in range(steps):
                if self.sweeps:
                    self.sweep(self.done // self.sweeps * BATCH, self.done % self.sweeps)
                else:
                    self.exact(self.done)
                self.done += 1

    cdef void conditionals(self, Py_ssize_t draw) noexcept nogil:
        self.target.prior_normals(&self.points[draw, 0], &self.work[0, 0], &self.work[1, 0])
        self.target.update(&self.work[0, 0], &self.work[1, 0])

    cdef void exact(self, Py_ssize_t draw) noexcept nogil:
        """Rejection from truncated normals that are tilted towards the total."""
        cdef Py_ssize_t n = self.theta.shape[1], i
        cdef const double *weight = &self.target.region.weight[0]
        cdef double *mean = &self.work[0, 0]
        cdef double *sd = &self.work[1, 0]
        cdef double *theta = &self.theta[draw, 0]
        cdef double t = 0, room
        self.conditionals(draw)
        cdef Event e = self.target.region.event(mean, sd, &self.work[2, 0])
        cdef Tilt k = tilted(&e, 0)
        if k.mean > e.room:
            t = saddlepoint(&e, k).t
        for i in range(n):
            mean[i] += t * weight[i] * sd[i] * sd[i]
        while True:
            fill_truncated(
                &self.stream.rng, mean, sd, &self.target.region.lower[0], &self.work[4, 0], theta, n
            )
            room = self.target.region.amount
            for i in range(n):
                room -= weight[i] * theta[i]
            if room != room or room >= 0 and accept(&self.stream.rng, t * room):
                return

    cdef void sweep(self, Py_ssize_t first, Py_ssize_t number) noexcept nogil:
        """One Gibbs sweep of a batch of draws. `lanes[i]` is area i's means, sds and values."""
        cdef Py_ssize_t n = self.theta.shape[1], i, k
        cdef Py_ssize_t count = min(<Py_ssize_t> BATCH, self.points.shape[0] - first)
        cdef double room[BATCH]
        cdef double low[BATCH]
        cdef double high[BATCH]
        cdef double *theta
        cdef double weight, per_weight, lower
        for k in range(count if number == 0 else 0):
            self.exact(first + k)
            self.conditionals(first + k)
            for i in range(n):
                self.lanes[i, 0, k], self.lanes[i, 1, k] = self.work[0, i], self.work[1, i]
                self.lanes[i, 2, k] = self.theta[first + k, i]
        for k in range(BATCH):
            room[k] = self.target.region.amount
        for i in range(n):
            theta, weight = &self.lanes[i, 2, 0], self.target.region.weight[i]
            for k in range(count):
                room[k] -= weight * theta[k]
        for i in range(n):
            theta, weight = &self.lanes[i, 2, 0], self.target.region.weight[i]
            lower, per_weight = self.target.region.lower[i], 1 / (weight + 1e-150)
            for k in range(count):
                room[k] += weight * theta[k]
                low[k], high[k] = lower, room[k] * per_weight if weight else INFINITY
            fill_truncated(
                &self.stream.rng, theta - 2 * BATCH, theta - BATCH, low, high, theta, count
            )
            for k in range(count):
                room[k] -= weight * theta[k]
        for k in range(count if number == self.sweeps - 1 else 0):
            for i in range(n):
                self.theta[first + k, i] = self.lanes[i, 2, k]
