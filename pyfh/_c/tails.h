/* Normal tails without branches, and the cumulants of a sum of truncated normals. */
#ifndef PYFH_TAILS_H
#define PYFH_TAILS_H

#include <stddef.h>

#include "exp.h"
#include "sums.h"

#define PYFH_TERMS 24
#define PYFH_PIVOT 5.0

/* (x + PIVOT) (1 - Phi(x)) exp(x^2 / 2) in powers of (x - PIVOT) / (x + PIVOT), for x >= 0.
   The module that includes this file copies them from _kernels.tail_terms. */
static double pyfh_tail_terms[PYFH_TERMS];

/* (1 - Phi(x)) exp(x^2 / 2) for x >= 0 */
PYFH_INLINE double pyfh_upper_tail(double x) {
    double r = 1.0 / (x + PYFH_PIVOT);
    return r * pyfh_polynomial(pyfh_tail_terms, PYFH_TERMS, (x - PYFH_PIVOT) * r);
}

/* With E(x) = Phi(x) exp(x^2 / 2) and x = z + s t, adds to out[0] the sum of log E(x), less z^2 / 2
   where z > 0, and to out[1], out[2] and out[3] its derivatives in t. n is whole rows of lanes;
   an entry with s = 0 and a large z adds nothing. */
PYFH_VECTOR(pyfh_cumulants, (const double *z, const double *s, ptrdiff_t n, double t, double *out),
            (z, s, n, t, out)) {
    double sums[4][PYFH_LANES];
    PYFH_UNROLLED for (int j = 0; j < 4; j++) pyfh_clear(sums[j]);
    pyfh_product product = PYFH_ONE;
    for (; n > 0; n -= 128, z += 128, s += 128) {
        /* Short loops, so that the processor can overlap their long chains of operations. */
        const int count = n < 128 ? n : 128;
        double tail[128], height[128];
        for (int i = 0; i < count; i++) tail[i] = pyfh_upper_tail(fabs(z[i] + s[i] * t));
        for (int i = 0; i < count; i++) {
            double x = z[i] + s[i] * t;
            height[i] = pyfh_exp(pyfh_choose(pyfh_less(x, 30.0), -0.25 * x * (x + fabs(x)), -450.0));
        }
        for (int row = 0; row < count; row += PYFH_LANES) PYFH_EACH_LANE(k) {
            const int i = row + k;
            double shift = s[i] * t, x = z[i] + shift;
            pyfh_mask right = pyfh_less(0.0, x), inside = pyfh_less(0.0, z[i]);
            pyfh_mask deep = pyfh_less(x, -30.0);
            double factor = pyfh_choose(right, 1.0 - height[i] * tail[i], tail[i]);
            double r = 1.0 / pyfh_choose(deep, x, factor), y = r * r;
            double hazard = 0.3989422804014327 * height[i] * r, mean = x + hazard;
            double variance = 1.0 - hazard * mean, third = hazard * (mean * mean - variance);
            /* Far to the left those formulas cancel; these are their asymptotic series. */
            mean = pyfh_choose(deep, -r * (1 - y * (2 - y * (10 - y * (74 - 706 * y)))), mean);
            variance = pyfh_choose(deep, y * (1 - y * (6 - y * (50 - 518 * y))), variance);
            third = pyfh_choose(deep, -2 * y * r * (1 - 12 * y), third);
            pyfh_multiply(&product, k, factor);
            sums[0][k] += pyfh_choose(
                right, pyfh_choose(inside, shift * (z[i] + 0.5 * shift), 0.5 * x * x),
                pyfh_choose(inside, -0.5 * z[i] * z[i], 0.0));
            sums[1][k] += s[i] * mean;
            sums[2][k] += s[i] * s[i] * variance;
            sums[3][k] += s[i] * s[i] * s[i] * third;
        }
    }
    out[0] += pyfh_log(&product);
    for (int j = 0; j < 4; j++) out[j] += pyfh_total(sums[j]);
}

#endif
