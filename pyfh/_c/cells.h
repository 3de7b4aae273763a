/* Loops for models whose areas differ in their priors: normals that are cut off by bounds. */
#ifndef PYFH_CELLS_H
#define PYFH_CELLS_H

#include "lookup.h"
#include "tails.h"

/* With a bound more sds beyond the mean than this, rounding would swamp a density. It is NaN. */
#define PYFH_FARTHEST 1e6

/* A normal cut to an interval. Its unnormalised mass is factor * exp(-depth). */
typedef struct {
    double factor, depth, mean, variance;
} pyfh_cut;

/* The bound that cuts off more lies `a` sds beyond the mean. `at_a` is the normal's height there,
   over its greatest between the bounds, and `tail` is pyfh_upper_tail. */
PYFH_INLINE double pyfh_nearer(double mean, double sd, double lower, double upper) {
    return pyfh_max(pyfh_max(lower - mean, mean - upper) / sd, -30.0);
}

PYFH_INLINE double pyfh_height(double a) { return pyfh_exp(-0.25 * a * (a - fabs(a))); }

/* `sides` is the most bounds that any of the normals has; a constant lets the rest fold away. */
PYFH_INLINE pyfh_cut pyfh_cut_normal(double mean, double sd, double lower, double upper, double a,
                                     double at_a, double tail, const int sides) {
    const double peak = 0.3989422804014327;
    pyfh_cut cut = {sd, 0.0, mean, sd * sd};
    if (!sides) return cut;
    double below = lower - mean, above = mean - upper, beyond = pyfh_max(a, 0.0);
    double mass = pyfh_choose(pyfh_less(0.0, a), tail, 1.0 - at_a * tail);
    double first = at_a, second = a * at_a, width = INFINITY;
    if (sides == 2) {
        double per_sd = 1.0 / sd;
        width = (upper - lower) * per_sd;
        double b = pyfh_min(-pyfh_min(below, above) * per_sd, beyond + 30.0);
        double at_b = pyfh_exp(pyfh_max(0.5 * (beyond - b) * (beyond + b), -450.0));
        mass = pyfh_choose(pyfh_less(width * (1.0 + fabs(a)), 1e-4),
                           0.5 * peak * width * (at_a + at_b), mass - at_b * pyfh_upper_tail(b));
        first -= at_b, second -= b * at_b;
    }
    double per_mass = peak / mass, shift = first * per_mass;
    double variance = 1.0 + second * per_mass - shift * shift;
    /* Far out or on a narrow interval those cancel, and the normal is all but exponential or flat. */
    pyfh_mask rough = pyfh_less(300.0, a) | pyfh_less(width, 1e-3);
    double reach = pyfh_min(mass * (1.0 / peak), 0.5 * width);
    shift = pyfh_choose(rough, a + reach, shift);
    variance = pyfh_choose(rough, pyfh_min(reach * reach, width * width * (1.0 / 12)), variance);
    cut.factor *= mass, cut.depth = pyfh_choose(pyfh_less(beyond, PYFH_FARTHEST), 0.5 * beyond * beyond, NAN);
    cut.mean += sd * pyfh_choose(pyfh_less(below, above), -shift, shift);
    cut.variance *= pyfh_max(variance, 1e-30);
    return cut;
}

PYFH_INLINE void pyfh_masses_loop(const double *mean, const double *sd, const double *lower,
                                  const double *upper, ptrdiff_t n, double *__restrict out,
                                  const int sides) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double a = pyfh_nearer(mean[i], sd[i], lower[i], upper[i]);
        pyfh_cut cut = pyfh_cut_normal(mean[i], sd[i], lower[i], upper[i], a, pyfh_height(a),
                                       pyfh_upper_tail(fabs(a)), sides);
        out[i] = pyfh_ln(cut.factor) - cut.depth;
    }
}

/* Each normal's log(sd Z), where Z is its probability between the bounds. */
PYFH_VECTOR(pyfh_log_masses,
            (const double *mean, const double *sd, const double *lower, const double *upper,
             ptrdiff_t n, int sides, double *out),
            (mean, sd, lower, upper, n, sides, out)) {
    if (sides == 2) pyfh_masses_loop(mean, sd, lower, upper, n, out, 2);
    else if (sides) pyfh_masses_loop(mean, sd, lower, upper, n, out, 1);
    else pyfh_masses_loop(mean, sd, lower, upper, n, out, 0);
}

PYFH_INLINE void pyfh_cuts_loop(const double *mean, const double *sd, const double *lower,
                                const double *upper, const double *counts, ptrdiff_t n,
                                double *__restrict m, double *__restrict v, double *total,
                                const int sides) {
    double depths[PYFH_LANES] = {0};
    pyfh_product product = PYFH_ONE;
    for (ptrdiff_t start = 0; start < n; start += 128) {
        /* Short loops, so that the processor can overlap their long chains of operations. */
        const int count = n - start < 128 ? n - start : 128;
        double a[128], at_a[128], tail[128], factor[128], depth[128];
        for (ptrdiff_t k = 0, i = start; sides && k < count; k++, i++)
            a[k] = pyfh_nearer(mean[i], sd[i], lower[i], upper[i]);
        for (int k = 0; sides && k < count; k++) at_a[k] = pyfh_height(a[k]);
        for (int k = 0; sides && k < count; k++) tail[k] = pyfh_upper_tail(fabs(a[k]));
        for (int k = 0; k < count; k++) {
            const ptrdiff_t i = start + k;
            pyfh_cut cut = pyfh_cut_normal(mean[i], sd[i], lower[i], upper[i], sides ? a[k] : 0,
                                           sides ? at_a[k] : 0, sides ? tail[k] : 0, sides);
            pyfh_mask counted = pyfh_less(0.0, counts[i]);
            factor[k] = pyfh_choose(counted, cut.factor, 1.0);
            depth[k] = pyfh_choose(counted, cut.depth, 0.0);
            m[i] = cut.mean, v[i] = cut.variance;
        }
        for (int row = 0; row < count; row += PYFH_LANES) PYFH_EACH_LANE(k) {
            pyfh_multiply(&product, k, factor[row + k]);
            depths[k] += depth[row + k];
        }
    }
    *total = pyfh_log(&product) - pyfh_total(depths);
}

/* With one bound a sds beyond the mean, let r = 1 / (PYFH_KNEE + max(a, 0)). Then log Z is
   g(a r) + log r - max(a, 0)^2 / 2, where g is smooth on each side of zero. On each 32nd from
   -68 / 32, it is a quintic in the distance from the middle, in 32nds. _cells.pyx fills them in,
   to about 1e-11. */
#define PYFH_KNEE 4.0
#define PYFH_BELOW_ZERO 68
static PYFH_ALIGNED double pyfh_pieces[128][8];

/* pyfh_cuts_loop for one side, at half the cost. The moments come from the derivatives of log Z. */
PYFH_INLINE void pyfh_one_sided_loop(const double *mean, const double *sd, const double *lower,
                                     const double *upper, const double *counts, ptrdiff_t n,
                                     double *__restrict m, double *__restrict v, double *total) {
    const double rounder = 6755399441055744.0, zero = PYFH_BELOW_ZERO - 0.5, none = pyfh_hidden(0.0);
    double sums[PYFH_LANES] = {0};
    pyfh_product product = PYFH_ONE;
    for (ptrdiff_t start = 0; start < n; start += 128) {
        const int count = n - start < 128 ? n - start : 128;
        PYFH_ALIGNED double beyond[128], r[128], x[128], height[128], slope[128], bend[128];
        PYFH_ALIGNED uint64_t piece[128];
        for (ptrdiff_t k = 0, i = start; k < count; k++, i++) {
            /* One division serves for a and for r. */
            double gap = pyfh_max(pyfh_max(lower[i] - mean[i], mean[i] - upper[i]), -8.49 * sd[i]);
            double cut = pyfh_max(gap, none), span = PYFH_KNEE * sd[i] + cut, per = 1.0 / (span * sd[i]);
            beyond[k] = cut * (span * per), per *= sd[i];
            r[k] = sd[i] * per, x[k] = 32.0 * gap * per + zero;
        }
        for (int k = 0; k < count; k++) {
            double nearest = x[k] + rounder;
            piece[k] = 8 * (pyfh_bits(nearest) & 127), x[k] -= nearest - rounder;
        }
        pyfh_quintics((double *)pyfh_pieces, piece, x, height, m ? slope : NULL, bend, count);
        for (ptrdiff_t row = 0; row < count; row += PYFH_LANES) PYFH_EACH_LANE(lane) {
            const ptrdiff_t k = row + lane, i = start + k;
            pyfh_mask counted = pyfh_less(0.0, counts[i]);
            double g = height[k] - 0.5 * beyond[k] * beyond[k];
            g = pyfh_choose(pyfh_less(beyond[k], PYFH_FARTHEST), g, NAN);
            sums[lane] += pyfh_choose(counted, g, 0.0);
            pyfh_multiply(&product, lane, pyfh_choose(counted, sd[i] * r[k], 1.0));
        }
        for (ptrdiff_t k = 0, i = start; m && k < count; k++, i++) {
            double speed = 32.0 * PYFH_KNEE * r[k] * r[k], first = speed * slope[k];
            pyfh_mask inside = -(pyfh_mask)((int64_t)piece[k] < 8 * PYFH_BELOW_ZERO);
            double shift = sd[i] * (beyond[k] + pyfh_choose(inside, 0.0, r[k]) - first);
            double rest = pyfh_choose(inside, 1.0, r[k] * (r[k] - 2.0 * first));
            m[i] = mean[i] + pyfh_choose(pyfh_less(lower[i] - mean[i], mean[i] - upper[i]), -shift, shift);
            v[i] = sd[i] * sd[i] * (speed * speed * bend[k] + rest);
        }
    }
    *total = pyfh_log(&product) + pyfh_total(sums);
}

/* The means and variances between the bounds, and the sum of log(sd Z) over those that count.
   n is whole rows of lanes. With one side, m may be NULL for the sum alone. */
PYFH_VECTOR(pyfh_cut_normals,
            (const double *mean, const double *sd, const double *lower, const double *upper,
             const double *counts, ptrdiff_t n, int sides, double *m, double *v, double *total),
            (mean, sd, lower, upper, counts, n, sides, m, v, total)) {
    if (sides == 2) pyfh_cuts_loop(mean, sd, lower, upper, counts, n, m, v, total, 2);
    else if (!sides) pyfh_cuts_loop(mean, sd, lower, upper, counts, n, m, v, total, 0);
    else if (m) pyfh_one_sided_loop(mean, sd, lower, upper, counts, n, m, v, total);
    else pyfh_one_sided_loop(mean, sd, lower, upper, counts, n, NULL, NULL, total);
}

PYFH_VECTOR(pyfh_roots, (const double *x, ptrdiff_t n, double *__restrict out), (x, n, out)) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = sqrt(x[i]);
}

#endif
