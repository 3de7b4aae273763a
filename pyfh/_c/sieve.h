/* The loops of _sieve.pyx: a rough posterior density at many values of the parameters at once.

   Single precision and short formulas do, since a Metropolis-Hastings step corrects for them. Each
   area is turned so that its one bound is a lower one. */
#ifndef PYFH_SIEVE_H
#define PYFH_SIEVE_H

#include <stddef.h>

#include "exp.h"

#define PYFH_POINTS 64

/* An area, or the room that a total leaves. `pull` is its weight times the total's tilt. */
typedef struct {
    float direct, precision, lower, prior_lower, weight, pull;
} pyfh_site;

/* By point: a normal prior, and what the sites have added up to. The density is
   mantissa * 2^exponent * exp(-squares / 2); `sum` and `variance` are those of the present total. */
typedef struct {
    float mean[PYFH_POINTS], precision[PYFH_POINTS], per_sd[PYFH_POINTS];
    float squares[PYFH_POINTS], mantissa[PYFH_POINTS], sum[PYFH_POINTS], variance[PYFH_POINTS];
    int32_t exponent[PYFH_POINTS];
} pyfh_points;

PYFH_INLINE float pyfh_maxf(float a, float b) { return a > b ? a : b; }

PYFH_INLINE float pyfh_if_negative(float x, float yes, float no) {
    int32_t a, b, mask = -(x < 0.0f);
    memcpy(&a, &yes, sizeof a);
    memcpy(&b, &no, sizeof b);
    a = (a & mask) | (b & ~mask);
    memcpy(&yes, &a, sizeof a);
    return yes;
}

/* A standard normal's mean excess over s >= 0, to 0.5%. */
PYFH_INLINE float pyfh_rough_excess(float s) { return (s + 3.079f) / (s * (s + 2.902f) + 3.859f); }

/* exp(-s^2 / 2), to 0.001. */
PYFH_INLINE float pyfh_rough_bell(float s) {
    float x = pyfh_maxf(1.0f - s * s * (1.0f / 32), 0.0f);
    x = 0.5f + 0.5f * x * x;
    x *= x, x *= x, x *= x;
    return x * x;
}

/* Integrates one site out. Its prior is cut to its bound too, if `normalised`. */
PYFH_INLINE void pyfh_add_site(pyfh_points *__restrict at, const pyfh_site site, int count,
                               const int normalised) {
    const float root_two_pi = 2.5066283f, data = site.precision * site.direct + site.pull;
    PYFH_ALIGNED float depth[PYFH_POINTS], sd[PYFH_POINTS], factor[PYFH_POINTS];
    /* Each integral is its integrand's greatest height within the bound, times a bounded mass. */
    for (int k = 0; k < count; k++) {
        float mean = at->mean[k], prior = at->precision[k], precision = site.precision + prior;
        float variance = 1.0f / precision, base = (data + prior * mean) * variance;
        float top = pyfh_maxf(base, site.lower), miss = top - site.direct;
        float prior_top = normalised ? pyfh_maxf(mean, site.prior_lower) : mean;
        sd[k] = sqrtf(variance), depth[k] = (site.lower - base) * precision * sd[k];
        at->squares[k] += site.precision * miss * miss - 2.0f * site.pull * top +
                          prior * (top - prior_top) * (top + prior_top - 2.0f * mean);
        at->sum[k] += site.weight * top;
    }
    for (int k = 0; k < count; k++) {
        float a = (site.prior_lower - at->mean[k]) * at->per_sd[k], s = fabsf(a);
        float hazard = s + pyfh_rough_excess(s);
        float mass = pyfh_if_negative(a, root_two_pi * hazard - pyfh_rough_bell(s), 1.0f);
        factor[k] = at->mantissa[k] * sd[k] * at->per_sd[k] * (normalised ? hazard / mass : 1.0f);
    }
    for (int k = 0; k < count; k++) {
        float a = depth[k], s = fabsf(a), excess = pyfh_rough_excess(s), hazard = s + excess;
        float bell = pyfh_rough_bell(s), mass = pyfh_if_negative(a, root_two_pi * hazard - bell, 1.0f);
        float per = 1.0f / (mass * hazard), lift = bell * hazard * hazard * per;
        float square = excess * excess, scale = site.weight * sd[k];
        float variance = pyfh_if_negative(a, 1.0f - lift * (lift + s),
                                          square * (1.0f - square * (1.705f - 1.308f * excess)));
        at->sum[k] += scale * pyfh_if_negative(a, lift, excess);
        at->variance[k] += scale * scale * variance;
        float product = factor[k] * mass * mass * per;
        int32_t bits;
        memcpy(&bits, &product, sizeof bits);
        at->exponent[k] += (bits >> 23) - 127;
        bits = (bits & 0x007FFFFF) | 0x3F800000;
        memcpy(at->mantissa + k, &bits, sizeof bits);
    }
}

/* The log likelihood of `count` points, which is whole rows of lanes, up to a constant. `beta` is p
   rows of PYFH_POINTS. The sites are the areas of each total and then its room, whose place is in
   `ends`, and last the areas in no total; each has a row of `design`. */
PYFH_VECTOR(pyfh_sift,
            (const pyfh_site *sites, const float *design, ptrdiff_t n, ptrdiff_t p,
             const ptrdiff_t *ends, const float *amounts, const float *delta2, const float *beta,
             int count, double *out),
            (sites, design, n, p, ends, amounts, delta2, beta, count, out)) {
    PYFH_ALIGNED pyfh_points at;
    for (int k = 0; k < count; k++) at.squares[k] = 0.0f, at.mantissa[k] = 1.0f, at.exponent[k] = 0;
    for (ptrdiff_t i = 0; i < n; i++, ends++, amounts++) {
        for (int k = 0; k < count; k++) {
            at.precision[k] = 1.0f / delta2[k], at.per_sd[k] = sqrtf(at.precision[k]);
            at.sum[k] = at.variance[k] = 0.0f;
        }
        for (; i < *ends; i++) {
            const float *x = design + i * p;
            for (int k = 0; k < count; k++) at.mean[k] = x[0] * beta[k];
            for (ptrdiff_t j = 1; j < p; j++)
                for (int k = 0; k < count; k++) at.mean[k] += x[j] * beta[j * PYFH_POINTS + k];
            pyfh_add_site(&at, sites[i], count, 1);
        }
        if (i == n) break;
        /* The sum is about normal, which gives the room a prior. */
        for (int k = 0; k < count; k++) {
            at.mean[k] = *amounts - at.sum[k];
            at.precision[k] = 1.0f / at.variance[k], at.per_sd[k] = sqrtf(at.precision[k]);
        }
        pyfh_add_site(&at, sites[i], count, 0);
    }
    for (int k = 0; k < count; k++)
        out[k] = pyfh_ln(at.mantissa[k]) + 0.6931471805599453 * at.exponent[k] - 0.5 * at.squares[k];
}

#endif
