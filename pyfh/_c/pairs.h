/* The conditional distribution of an amount that passes from one area to another, in the units
   of their total, so that the total is kept. */
#ifndef PYFH_PAIRS_H
#define PYFH_PAIRS_H

#include "areas.h"

/* For an amount added to each entry of theta, rows of `size`: the slope and curvature of the log
   density, and how far it may go down and up. `limits` is as in ConstrainedAreas. */
PYFH_VECTOR(pyfh_pair_terms,
            (const pyfh_state *s, const double *limits, ptrdiff_t size, double *__restrict terms),
            (s, limits, size, terms)) {
    const double *lower = limits, *upper = lower + size, *weight = upper + size;
    const double *per_weight = weight + size, *theta = s->theta, *mean = s->mean;
    const double *direct = s->direct, *variance = s->variance;
    const double prior = 1.0 / s->delta2;
    const ptrdiff_t n = s->n;
    for (ptrdiff_t i = 0; i < n; i++) {
        double data = 1.0 / variance[i];
        terms[i] = (data * (direct[i] - theta[i]) + prior * (mean[i] - theta[i])) * per_weight[i];
        terms[size + i] = (data + prior) * per_weight[i] * per_weight[i];
    }
    for (ptrdiff_t i = 0; i < size; i++) {
        terms[2 * size + i] = (theta[i] - lower[i]) * weight[i];
        terms[3 * size + i] = (upper[i] - theta[i]) * weight[i];
    }
}

/* For each pair, rows of `count` (whole rows of lanes): the amount's mean, sd, lower limit and upper limit. */
PYFH_VECTOR(pyfh_pair_conditionals,
            (const double *terms, ptrdiff_t size, const int *first, const int *second,
             ptrdiff_t count, double *__restrict out),
            (terms, size, first, second, count, out)) {
    const double *slope = terms, *curvature = slope + size, *down = curvature + size;
    const double *up = down + size;
    double *mean = out, *sd = mean + count, *low = sd + count, *high = low + count;
    for (ptrdiff_t row = 0; row < count; row += PYFH_LANES) PYFH_EACH_LANE(lane) {
        ptrdiff_t k = row + lane;
        int i = first[k], j = second[k];
        double variance = 1.0 / (curvature[i] + curvature[j]);
        mean[k] = (slope[i] - slope[j]) * variance;
        sd[k] = sqrt(variance);
        low[k] = -pyfh_min(down[i], up[j]);
        high[k] = pyfh_min(up[i], down[j]);
    }
}

/* From those rows, and standard exponentials in `amount`, a Metropolis move to the other side of
   the conditional's approximate median. The centre is the same from both ends, so the move is
   its own inverse. Similar areas about swap their residuals, which mixes each faster than a draw. */
PYFH_VECTOR(pyfh_reflections, (const double *rows, ptrdiff_t count, double *__restrict amount),
            (rows, count, amount)) {
    const double *mean = rows, *sd = mean + count, *low = sd + count, *high = low + count;
    for (ptrdiff_t k = 0; k < count; k++) {
        double mode = pyfh_min(pyfh_max(mean[k], low[k]), high[k]), variance = sd[k] * sd[k];
        double reach = 1.35 * variance / (sd[k] + fabs(mode - mean[k]));
        double move = pyfh_max(mode - reach, low[k]) + pyfh_min(mode + reach, high[k]);
        pyfh_mask taken = pyfh_less(move * (0.5 * move - mean[k]), amount[k] * variance);
        taken &= pyfh_less(low[k], move) & pyfh_less(move, high[k]);
        amount[k] = pyfh_choose(taken, move, 0.0);
    }
}

#endif
