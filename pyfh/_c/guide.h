/* The loops of the guide in _guide.pyx. n is whole rows of lanes.

   An area's speed is rate * (a + b x + c x^2) / (1 + ease x), with x = theta - anchor. `shape` is
   rows of n: anchor, a, b and c. Only an area with just one bound has an ease. */
#ifndef PYFH_GUIDE_H
#define PYFH_GUIDE_H

#include "areas.h"
#include "exp.h"

PYFH_VECTOR(pyfh_dot, (const double *a, const double *b, ptrdiff_t n, double *out), (a, b, n, out)) {
    double sum[PYFH_LANES] = {0};
    for (ptrdiff_t row = 0; row < n; row += PYFH_LANES)
        PYFH_EACH_LANE(k) sum[k] += a[row + k] * b[row + k];
    *out = pyfh_total(sum);
}

/* Adds each a[i] b[i] to out[group[i]]. The group is the same from each start to the next. */
PYFH_VECTOR(pyfh_dots,
            (const double *a, const double *b, const int *group, const int *starts, ptrdiff_t runs,
             double *__restrict out),
            (a, b, group, starts, runs, out)) {
    for (ptrdiff_t run = 0; run < runs; run++) {
        ptrdiff_t i = starts[run], end = starts[run + 1];
        double total = 0.0;
        if (end - i >= PYFH_LANES) {
            double sum[PYFH_LANES] = {0};
            for (; i + PYFH_LANES <= end; i += PYFH_LANES)
                PYFH_EACH_LANE(k) sum[k] += a[i + k] * b[i + k];
            total = pyfh_total(sum);
        }
        for (; i < end; i++) total += a[i] * b[i];
        out[group[end - 1]] += total;
    }
}

/* out = origin + factor[group] * a, likewise. A NULL origin is zero. */
PYFH_VECTOR(pyfh_steps,
            (const double *origin, const double *factor, const double *a, const int *group,
             const int *starts, ptrdiff_t runs, double *__restrict out),
            (origin, factor, a, group, starts, runs, out)) {
    for (ptrdiff_t run = 0; run < runs; run++) {
        const ptrdiff_t first = starts[run], end = starts[run + 1];
        const double by = factor[group[first]];
        for (ptrdiff_t i = first; i < end; i++) out[i] = origin ? origin[i] + by * a[i] : by * a[i];
    }
}

PYFH_VECTOR(pyfh_times, (const double *a, const double *b, ptrdiff_t n, double *out), (a, b, n, out)) {
    for (ptrdiff_t row = 0; row < n; row += PYFH_LANES)
        PYFH_EACH_LANE(k) out[row + k] = a[row + k] * b[row + k];
}

/* How far a unit of tilt moves each centre. */
PYFH_VECTOR(pyfh_levers, (const double *slope, const double *sd, ptrdiff_t n, double *__restrict out),
            (slope, sd, n, out)) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = slope[i] * sd[i] * sd[i];
}

/* Each moving area's conditional normal, and the squared errors of the data about the prior. An
   area that does not move is its own datum, and has no precision. */
PYFH_VECTOR(pyfh_condition,
            (const pyfh_state *s, const double *moves, double *base, double *sd, double *precision,
             double *squares),
            (s, moves, base, sd, precision, squares)) {
    const double *mean = s->mean, *spread = s->spread, *direct = s->direct, *theta = s->theta;
    const double *variance = s->variance, *active = s->active;
    double sum[PYFH_LANES] = {0};
    PYFH_EACH_ROW(row, s) PYFH_EACH_LANE(k) {
        const ptrdiff_t i = row + k;
        pyfh_mask moving = pyfh_less(0.0, moves[i]);
        double noise = variance[i] * moves[i], weight = 1.0 / (spread[i] + noise);
        double gap = pyfh_choose(moving, direct[i], theta[i]) - mean[i];
        double own = pyfh_choose(moving, spread[i] * noise * weight, 1.0);
        sum[k] += active[i] * gap * gap * weight;
        base[i] = mean[i] + spread[i] * weight * gap;
        sd[i] = sqrt(own), precision[i] = moves[i] / own;
    }
    *squares = pyfh_total(sum);
}

PYFH_INLINE double pyfh_shape(const double *shape, ptrdiff_t n, ptrdiff_t i, double x) {
    return shape[n + i] + x * (shape[2 * n + i] + x * shape[3 * n + i]);
}

PYFH_VECTOR(pyfh_speeds,
            (const double *shape, const double *rate, const double *ease, const double *theta,
             ptrdiff_t n, double *__restrict out),
            (shape, rate, ease, theta, n, out)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double x = theta[i] - shape[i];
        out[i] = rate[i] * pyfh_shape(shape, n, i, x) / (1.0 + ease[i] * x);
    }
}

/* The speeds at which a unit of distance moves each mean as a unit of tilt would. Beside one bound
   it moves the whole distribution nearly so. */
PYFH_VECTOR(pyfh_rates,
            (const double *shape, const double *m, const double *v, const double *slope,
             const double *precision, ptrdiff_t n, double *__restrict rate, double *__restrict ease),
            (shape, m, v, slope, precision, n, rate, ease)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double x = m[i] - shape[i], typical = pyfh_shape(shape, n, i, x) + v[i] * shape[3 * n + i];
        pyfh_mask one = ~pyfh_less(0.0, shape[n + i] - shape[3 * n + i]);
        rate[i] = slope[i] * pyfh_choose(one, typical, v[i] / typical);
        ease[i] = pyfh_choose(one, x * precision[i], 0.0);
    }
}

/* Carries `from`, with mean m and variance v, to a like place under the new m and v. The map is a
   straight line, on the log scale beside one bound and on the logit scale between two. Adds the
   log of its Jacobian to *out. */
PYFH_VECTOR(pyfh_transport,
            (const double *shape, const double *moves, const double *from, const double *m,
             const double *v, const double *new_m, const double *new_v, ptrdiff_t n, double *to,
             double *out),
            (shape, moves, from, m, v, new_m, new_v, n, to, out)) {
    pyfh_product product = PYFH_ONE;
    const double *bend = shape + 3 * n;
    for (ptrdiff_t start = 0; start < n; start += 128) {
        /* Short loops, so that the processor can overlap their long chains of operations. */
        const ptrdiff_t count = n - start < 128 ? n - start : 128;
        double growth[128], power[128], step[128], factor[128];
        for (ptrdiff_t k = 0, i = start; k < count; k++, i++) {
            double x = from[i] - shape[i], old = m[i] - shape[i], now = new_m[i] - shape[i];
            growth[k] = sqrt(new_v[i] / v[i]);
            power[k] = pyfh_shape(shape, n, i, old) / pyfh_shape(shape, n, i, now) * growth[k];
            step[k] = x * (1.0 + bend[i] * old) / (old * (1.0 + bend[i] * x));
        }
        for (ptrdiff_t k = 0; k < count; k++) step[k] = power[k] * pyfh_ln(step[k]);
        for (ptrdiff_t k = 0; k < count; k++)
            factor[k] = pyfh_exp(pyfh_max(pyfh_min(step[k], 300.0), -300.0));
        for (ptrdiff_t row = 0; row < count; row += PYFH_LANES) PYFH_EACH_LANE(lane) {
            const ptrdiff_t k = row + lane, i = start + k;
            pyfh_mask unbounded = pyfh_less(0.0, shape[n + i]), moving = pyfh_less(0.0, moves[i]);
            double x = from[i] - shape[i], old = m[i] - shape[i], now = new_m[i] - shape[i];
            double odds = factor[k] * now;
            double y = pyfh_choose(unbounded, now + growth[k] * (x - old),
                                   odds / (1.0 + bend[i] * now - bend[i] * odds));
            double stretch = power[k] * pyfh_shape(shape, n, i, y) / pyfh_shape(shape, n, i, x);
            pyfh_mask sound = pyfh_less(0.0, stretch) & pyfh_less(stretch, 1e100) &
                              (unbounded | pyfh_less(fabs(step[k]), 300.0));
            to[i] = pyfh_choose(moving, pyfh_choose(sound, shape[i] + y, NAN), from[i]);
            pyfh_multiply(&product, lane, pyfh_choose(moving & sound, stretch, 1.0));
        }
    }
    *out += pyfh_log(&product);
}

/* Solves theta = drawn + distance * speed(drawn), on the branch where that rises. `push` is the
   distance times the rate. */
PYFH_VECTOR(pyfh_move_back,
            (const double *shape, const double *push, const double *ease, const double *theta,
             ptrdiff_t n, double *__restrict drawn),
            (shape, push, ease, theta, n, drawn)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double y = theta[i] - shape[i] - push[i] * shape[n + i];
        double a = ease[i] + push[i] * shape[3 * n + i], b = 1.0 + push[i] * shape[2 * n + i] - ease[i] * y;
        /* Of the root's two forms, the one that does not cancel. */
        double sum = fabs(b) + sqrt(b * b + 4.0 * a * y);
        pyfh_mask negative = pyfh_less(b, 0.0);
        drawn[i] = pyfh_choose(negative, sum, 2.0 * y) / pyfh_choose(negative, 2.0 * a, sum);
    }
    for (ptrdiff_t i = 0; i < n; i++)
        drawn[i] = theta[i] - push[i] * pyfh_shape(shape, n, i, drawn[i]) / (1.0 + ease[i] * drawn[i]);
}

/* The log of the conditionals at theta, over the tilted ones at drawn, times the move's Jacobian.
   It is NaN unless both lie within the bounds, and the move keeps their order. */
PYFH_VECTOR(pyfh_move_weight,
            (const double *shape, const double *push, const double *ease, const double *base,
             const double *centre, const double *precision, const double *lower, const double *upper,
             const double *theta, const double *drawn, ptrdiff_t n, double *out),
            (shape, push, ease, base, centre, precision, lower, upper, theta, drawn, n, out)) {
    double sum[PYFH_LANES] = {0};
    pyfh_product product = PYFH_ONE;
    for (ptrdiff_t row = 0; row < n; row += PYFH_LANES) PYFH_EACH_LANE(k) {
        const ptrdiff_t i = row + k;
        double from = drawn[i] - centre[i], to = theta[i] - base[i], x = drawn[i] - shape[i];
        double slope = shape[2 * n + i] + 2.0 * x * shape[3 * n + i], eased = 1.0 + ease[i] * x;
        double stretch = 1.0 + push[i] * slope / (eased * eased);
        pyfh_mask outside = pyfh_less(pyfh_min(theta[i], drawn[i]), lower[i]) |
                            pyfh_less(upper[i], pyfh_max(theta[i], drawn[i]));
        pyfh_mask sound = pyfh_less(0.0, stretch) & ~outside;
        sum[k] += pyfh_choose(sound, (from - to) * (from + to) * precision[i], NAN);
        pyfh_multiply(&product, k, stretch);
    }
    *out = 0.5 * pyfh_total(sum) + pyfh_log(&product);
}

#endif
