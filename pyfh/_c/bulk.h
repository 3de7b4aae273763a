/* Random numbers by the array. Several generators step together, and branches are rare. */
#ifndef PYFH_BULK_H
#define PYFH_BULK_H

#include <stddef.h>

#include "rng.h"

#define PYFH_BLOCK 256 /* values made at a time: their working arrays stay in the first cache */

/* Writes n words, rounded up to whole rows of lanes. */
PYFH_INLINE void pyfh_words(pyfh_rng *rng, uint64_t *__restrict words, int n) {
    uint64_t *__restrict s = rng->lanes[0];
    for (int row = 0; row < n; row += PYFH_LANES, words += PYFH_LANES)
        PYFH_EACH_LANE(k)
            words[k] = pyfh_sfc64(s + k, s + PYFH_LANES + k, s + 2 * PYFH_LANES + k,
                                  s + 3 * PYFH_LANES + k);
}

PYFH_INLINE void pyfh_block(pyfh_rng *rng, int kind, double *__restrict out, int n) {
    uint64_t words[PYFH_BLOCK];
    const double *edge = rng->tables->edge[kind];
    pyfh_words(rng, words, n);
    for (int i = 0; i < n; i++)
        out[i] = kind == PYFH_NORMAL ? pyfh_signed_fraction(words[i]) : pyfh_fraction(words[i]);
    for (int i = 0; i < n; i++) out[i] = pyfh_ziggurat(rng, edge, kind, words[i], out[i]);
}

PYFH_VECTOR(pyfh_fill_normal, (pyfh_rng *rng, double *out, ptrdiff_t n), (rng, out, n)) {
    for (; n > 0; n -= PYFH_BLOCK, out += PYFH_BLOCK)
        pyfh_block(rng, PYFH_NORMAL, out, n < PYFH_BLOCK ? n : PYFH_BLOCK);
}

/* Truncated normals by rejection. Each value takes the tightest of three envelopes, and then
   all are tried alike: draw v from the envelope, set x = origin + step v, and keep an x within
   the bounds with probability exp(-(square v^2 + linear v + constant)). At least about half of
   the tries succeed, however far out or narrow the interval. A NaN is never retried. */
PYFH_INLINE void pyfh_truncated_block(pyfh_rng *rng, const double *__restrict mean,
                                      const double *__restrict sd, const double *__restrict low,
                                      const double *__restrict high, double *__restrict out,
                                      int n) {
    const double root_two_pi = 2.5066282746310002;
    double origin[PYFH_BLOCK], step[PYFH_BLOCK], top[PYFH_BLOCK], test[PYFH_BLOCK];
    double square[PYFH_BLOCK], linear[PYFH_BLOCK], constant[PYFH_BLOCK];
    uint64_t words[PYFH_BLOCK];
    int64_t kinds[PYFH_BLOCK];
    int pending[PYFH_BLOCK];

    for (int i = 0; i < n; i++) {
        double lo = low[i], hi = pyfh_max(high[i], lo), centre = mean[i], s = sd[i];
        double per_sd = 1.0 / s, below = lo - centre, above = centre - hi;
        /* Work from the bound that cuts off more, a sds beyond the mean. */
        double a = pyfh_max(-40.0, pyfh_max(below, above) * per_sd), width = (hi - lo) * per_sd;
        double m = 2.0 / (a + sqrt(a * a + 4.0)); /* the best exponential's mean */
        double mass = m * (1.0 + 0.65 * m * m);   /* about its envelope's area */
        double inside = pyfh_min(a, 0.0), bound = below < above ? hi : lo;
        int flat = width < pyfh_min(mass, root_two_pi), tail = mass < root_two_pi;
        double length = flat ? hi - lo : tail ? m * s : s, half = tail ? 0.5 * m * m : 0.0;
        top[i] = hi;
        kinds[i] = flat ? PYFH_UNIFORM : tail ? PYFH_EXPONENTIAL : PYFH_NORMAL;
        origin[i] = flat | tail ? bound : centre;
        step[i] = below < above ? -length : length;
        square[i] = flat ? 0.5 * width * width : half;
        linear[i] = flat ? a * width : -2.0 * half;
        constant[i] = flat ? 0.5 * inside * inside : half;
    }
    for (int i = 0; i < n; i++) pending[i] = i;

    while (n) {
        int left = 0;
        pyfh_block(rng, PYFH_EXPONENTIAL, test, n);
        pyfh_words(rng, words, n);
        for (int j = 0; j < n; j++) {
            static const double stretch[3] = {2.0, 1.0, 1.0}, shift[3] = {1.0 - PYFH_ULP, 0.0, 0.0};
            int i = pending[j], kind = (int)kinds[i];
            double v = pyfh_ziggurat(rng, rng->tables->edge[kind], kind, words[j],
                                     stretch[kind] * pyfh_fraction(words[j]) - shift[kind]);
            double x = out[i] = origin[i] + step[i] * v;
            pending[left] = i;
            left += (x < low[i]) | (x > top[i]) |
                    (test[j] < (square[i] * v + linear[i]) * v + constant[i]);
        }
        n = left;
    }
}

PYFH_VECTOR(pyfh_fill_truncated,
            (pyfh_rng *rng, const double *mean, const double *sd, const double *low,
             const double *high, double *out, ptrdiff_t n),
            (rng, mean, sd, low, high, out, n)) {
    for (ptrdiff_t i = 0; i < n; i += PYFH_BLOCK)
        pyfh_truncated_block(rng, mean + i, sd + i, low + i, high + i, out + i,
                             n - i < PYFH_BLOCK ? n - i : PYFH_BLOCK);
}

#endif
