/* Truncated normals by the array, by rejection: right however far out or narrow the interval. */
#ifndef PYFH_TRUNCATED_H
#define PYFH_TRUNCATED_H

#include "bulk.h"

/* A try from Robert's (1995) exponential envelope, given a standard exponential `e`. It is to be
   kept with probability exp(-loss). The envelope starts at the bound that cuts off more, `depth`
   sds beyond the mean, and the density over it is a normal about a `peak` beyond that. If the
   interval may be `closed`, the envelope wraps around within it. */
PYFH_INLINE double pyfh_try_exponential(double mean, double sd, double low, double high, double e,
                                        double *loss, const int closed) {
    const double rounder = 6755399441055744.0;
    double per_sd = 1.0 / sd, depth = pyfh_max(low - mean, mean - high) * per_sd;
    /* Any peak is valid that leaves a positive rate; this is near the best. */
    double peak = pyfh_max(1.0 - 0.1 * depth, 0.0), square = peak * peak;
    peak *= square * square;
    double width = pyfh_max(high - low, 0.0) * per_sd, per_width = 1.0 / width;
    /* A narrow interval wants a flat envelope, but wrapping many times would lose digits. */
    if (closed) peak = pyfh_max(pyfh_min(peak, 0.5 * width), 0.0625 * per_width - depth);
    double far = e / (depth + peak), turns = far * per_width;
    if (closed) {
        double top = pyfh_min(peak, width);
        far -= pyfh_choose(pyfh_less(1.0, turns), (turns - 0.5 + rounder - rounder) * width, 0.0);
        *loss = 0.5 * (far - top) * (far + top - 2.0 * peak);
    } else {
        *loss = 0.5 * (far - peak) * (far - peak);
    }
    double x = pyfh_choose(pyfh_less(low - mean, mean - high), high - sd * far, low + sd * far);
    return closed ? pyfh_max(pyfh_min(x, high), low) : x;
}

/* One value, by plain normals and that envelope in turn. A NaN is never retried. */
PYFH_INLINE double pyfh_truncated(pyfh_rng *rng, double mean, double sd, double low, double high,
                                  const int closed) {
    for (;;) {
        double x = mean + sd * pyfh_normal(rng), loss;
        if (!(x < low || high < x)) return x;
        x = pyfh_try_exponential(mean, sd, low, high, pyfh_exponential(rng), &loss, closed);
        if (!(pyfh_exponential(rng) < loss)) return x;
    }
}

enum { PYFH_BY_NORMAL = 1, PYFH_BY_EXPONENTIAL = 2, PYFH_BY_BOTH = 3 };

/* A first try for all at once, and then those that it refused one by one.

   A try is kept if a standard exponential `credit` covers its loss. What is left of the credit is
   again a standard exponential, independent of all else, so it serves the next try. */
PYFH_INLINE void pyfh_truncated_block(pyfh_rng *rng, const double *mean, const double *sd,
                                      const double *low, const double *high, double *__restrict out,
                                      int n, const int envelopes, const int closed) {
    PYFH_ALIGNED double z[PYFH_BLOCK], e[PYFH_BLOCK], loss[PYFH_BLOCK];
    PYFH_ALIGNED pyfh_mask refused[PYFH_BLOCK];
    double *credit = rng->credit;
    const int size = (n + PYFH_LANES - 1) & -PYFH_LANES;
    int places[PYFH_BLOCK];
    if (envelopes & PYFH_BY_EXPONENTIAL) {
        pyfh_fill_exponential(rng, e, size);
        for (int i = 0; i < n; i++)
            out[i] = pyfh_try_exponential(mean[i], sd[i], low[i], high[i], e[i], loss + i, closed);
    }
    if (envelopes & PYFH_BY_NORMAL) pyfh_fill_normal(rng, z, size);
    for (int i = 0; i < n; i++) {
        refused[i] = -1;
        if (envelopes & PYFH_BY_NORMAL) {
            double x = mean[i] + sd[i] * z[i];
            refused[i] = pyfh_less(x, low[i]) | pyfh_less(high[i], x);
            out[i] = envelopes == PYFH_BY_BOTH ? pyfh_choose(refused[i], out[i], x) : x;
        }
        if (envelopes & PYFH_BY_EXPONENTIAL) {
            pyfh_mask kept = refused[i] & pyfh_less(loss[i], credit[i]);
            credit[i] -= pyfh_choose(kept, loss[i], 0.0);
            refused[i] ^= kept;
        }
    }
    for (int k = 0, left = pyfh_where(refused, n, places); k < left; k++) {
        const int i = places[k];
        if (envelopes & PYFH_BY_EXPONENTIAL) credit[i] = pyfh_exponential(rng);
        out[i] = pyfh_truncated(rng, mean[i], sd[i], low[i], high[i], closed);
    }
}

PYFH_VECTOR(pyfh_fill_truncated,
            (pyfh_rng *rng, const double *mean, const double *sd, const double *low,
             const double *high, double *out, ptrdiff_t n),
            (rng, mean, sd, low, high, out, n)) {
    if (PYFH_RARELY(!rng->credit[0])) pyfh_fill_exponential(rng, rng->credit, PYFH_BLOCK);
    for (ptrdiff_t first = 0; first < n; first += PYFH_BLOCK) {
        const int count = n - first < PYFH_BLOCK ? n - first : PYFH_BLOCK;
        const double *m = mean + first, *s = sd + first, *lo = low + first, *hi = high + first;
        int64_t mild = 0, deep = 0, closed = 0;
        for (int i = 0; i < count; i++) {
            double gap = pyfh_max(lo[i] - m[i], m[i] - hi[i]);
            mild -= pyfh_less(gap, -s[i]), deep -= pyfh_less(s[i], gap);
            closed |= pyfh_less(hi[i] - lo[i], INFINITY);
        }
#define PYFH_TRY(envelopes)                                                              \
    (closed ? pyfh_truncated_block(rng, m, s, lo, hi, out + first, count, envelopes, 1) \
            : pyfh_truncated_block(rng, m, s, lo, hi, out + first, count, envelopes, 0))
        /* An envelope that few values need is left to the retries. */
        if (4 * mild > 3 * count) PYFH_TRY(PYFH_BY_NORMAL);
        else if (4 * deep > 3 * count) PYFH_TRY(PYFH_BY_EXPONENTIAL);
        else PYFH_TRY(PYFH_BY_BOTH);
    }
}

#endif
