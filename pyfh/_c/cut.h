/* The means and variances of normals that are cut off by bounds. */
#ifndef PYFH_CUT_H
#define PYFH_CUT_H

#include "tails.h"

/* `sides` is the most bounds that any of the normals has; a constant lets the rest fold away. */
PYFH_INLINE void pyfh_cuts_loop(const double *mean, const double *sd, const double *lower,
                                const double *upper, ptrdiff_t n, double *__restrict m,
                                double *__restrict v, const int sides) {
    const double peak = 0.3989422804014327;
    for (ptrdiff_t i = 0; i < n; i++) {
        /* The bound that cuts off more lies `a` sds beyond the mean. `at_a` is the normal's height
           there, over its greatest between the bounds. */
        const double below = lower[i] - mean[i], above = mean[i] - upper[i], per_sd = 1.0 / sd[i];
        const double a = pyfh_max(pyfh_max(below, above) * per_sd, -30.0), beyond = pyfh_max(a, 0.0);
        const double at_a = pyfh_exp(-0.25 * a * (a - fabs(a))), tail = pyfh_upper_tail(fabs(a));
        double mass = pyfh_choose(pyfh_less(0.0, a), tail, 1.0 - at_a * tail);
        double first = at_a, second = a * at_a, width = INFINITY;
        if (sides == 2) {
            width = (upper[i] - lower[i]) * per_sd;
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
        m[i] = mean[i] + sd[i] * pyfh_choose(pyfh_less(below, above), -shift, shift);
        v[i] = sd[i] * sd[i] * pyfh_max(variance, 1e-30);
    }
}

PYFH_VECTOR(pyfh_cut_normals,
            (const double *mean, const double *sd, const double *lower, const double *upper,
             ptrdiff_t n, int sides, double *m, double *v),
            (mean, sd, lower, upper, n, sides, m, v)) {
    if (sides == 2) pyfh_cuts_loop(mean, sd, lower, upper, n, m, v, 2);
    else pyfh_cuts_loop(mean, sd, lower, upper, n, m, v, 1);
}

#endif
