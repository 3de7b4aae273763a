/* Truncated normals by the array, by rejection: right however far out or narrow the interval. */
#ifndef PYFH_TRUNCATED_H
#define PYFH_TRUNCATED_H

#include "hazard.h"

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
static double pyfh_truncated(pyfh_rng *rng, double mean, double sd, double low, double high) {
    for (;;) {
        double x = mean + sd * pyfh_normal(rng), loss;
        if (!(x < low || high < x)) return x;
        double e = pyfh_exponential(rng);
        x = high - low < INFINITY ? pyfh_try_exponential(mean, sd, low, high, e, &loss, 1)
                                  : pyfh_try_exponential(mean, sd, low, high, e, &loss, 0);
        if (!(pyfh_exponential(rng) < loss)) return x;
    }
}

/* The functions below make a first try for up to a block of values, and then give those that
   they refused to pyfh_truncated.

   A try is kept if a standard exponential `credit` covers its loss. What is left of the credit is
   again a standard exponential, independent of all else, so it serves the next try. */

PYFH_INLINE void pyfh_by_exponential(pyfh_rng *rng, const double *mean, const double *sd,
                                     const double *low, const double *high, double *__restrict out,
                                     int n, const int closed) {
    PYFH_ALIGNED double e[PYFH_BLOCK], loss[PYFH_BLOCK];
    PYFH_ALIGNED pyfh_mask refused[PYFH_BLOCK];
    int places[PYFH_BLOCK];
    double *credit = rng->credit;
    if (PYFH_RARELY(!credit[0])) pyfh_fill_exponential(rng, credit, PYFH_BLOCK);
    pyfh_fill_exponential(rng, e, PYFH_WHOLE_ROWS(n));
    for (int i = 0; i < n; i++)
        out[i] = pyfh_try_exponential(mean[i], sd[i], low[i], high[i], e[i], loss + i, closed);
    for (int i = 0; i < n; i++) refused[i] = ~pyfh_less(loss[i], credit[i]), credit[i] -= loss[i];
    for (int k = 0, left = pyfh_where(refused, n, places); k < left; k++) {
        const int i = places[k];
        credit[i] = pyfh_exponential(rng);
        out[i] = pyfh_truncated(rng, mean[i], sd[i], low[i], high[i]);
    }
}

/* The rare path of pyfh_tails_by_hazard: a try `z` at the hazard `h`, with the `credit` for it. */
PYFH_COLD double pyfh_mend_tail(pyfh_rng *rng, double depth, double h, double z, double credit) {
    const int below = h < PYFH_LEAST_HAZARD;
    if (below) { /* the chords end there, and the try is from the normal itself */
        double edge = pyfh_chords[0][0] + pyfh_chords[0][1] * PYFH_LEAST_HAZARD;
        z = pyfh_truncated(rng, 0.0, 1.0, -INFINITY, edge);
    }
    if (z < depth || credit < (below ? 0.5 * PYFH_MOST_LOSS : pyfh_chord_loss(h)))
        return pyfh_truncated(rng, 0.0, 1.0, depth, INFINITY);
    return z;
}

/* Turns standard exponentials in `z` into standard normals beyond `depth`, in whole rows of lanes. */
PYFH_INLINE void pyfh_tails_by_hazard(pyfh_rng *rng, const double *depth, double *__restrict z, int n) {
    PYFH_ALIGNED double h[PYFH_BLOCK], x[PYFH_BLOCK];
    PYFH_ALIGNED uint64_t which[PYFH_BLOCK];
    const double shallowest = pyfh_hidden(PYFH_SHALLOWEST), deepest = pyfh_hidden(PYFH_DEEPEST);
    const double least = pyfh_hidden(PYFH_LEAST_HAZARD);
    pyfh_mask doubtful = 0;
    for (int i = 0; i < n; i++) {
        x[i] = pyfh_min(pyfh_max(depth[i], shallowest), deepest);
        which[i] = 2 * pyfh_tangent_at(x[i]);
    }
    pyfh_lines((double *)pyfh_tangents, which, x, x, n);
    for (int i = 0; i < n; i++) {
        double unused;
        h[i] = z[i] + x[i];
        which[i] = 2 * pyfh_chord_at(pyfh_max(h[i], least)), x[i] = pyfh_bent(h[i], &unused);
    }
    pyfh_lines((double *)pyfh_chords, which, x, z, n);
    for (int i = 0; i < n; i++)
        doubtful |= pyfh_less(z[i], depth[i]) | pyfh_less(h[i], PYFH_LEAST_HAZARD);
    /* One credit passes along the tries. Each is charged the greatest loss, and only the one at
       which it runs out needs its own loss worked out. */
    double credit = pyfh_exponential(rng);
    for (int i = 0; i < n; i++) {
        const int end = (int)pyfh_min(i + credit * (1.0 / PYFH_MOST_LOSS), n);
        credit -= (end - i) * PYFH_MOST_LOSS;
        for (; doubtful && i < end; i++)
            if (z[i] < depth[i] || h[i] < PYFH_LEAST_HAZARD)
                z[i] = pyfh_mend_tail(rng, depth[i], h[i], z[i], INFINITY);
        if ((i = end) == n) break;
        z[i] = pyfh_mend_tail(rng, depth[i], h[i], z[i], credit);
        credit = pyfh_exponential(rng);
    }
}

/* A plain normal, or one beyond the bound that cuts off more. */
PYFH_INLINE void pyfh_by_normal(pyfh_rng *rng, const double *mean, const double *sd, const double *low,
                                const double *high, double *__restrict out, int n, const int beyond) {
    PYFH_ALIGNED double z[PYFH_BLOCK], depth[PYFH_BLOCK];
    PYFH_ALIGNED pyfh_mask refused[PYFH_BLOCK];
    int places[PYFH_BLOCK];
    if (beyond) {
        for (int i = 0; i < n; i++) /* any further is left to the retry, which keeps more digits */
            depth[i] = pyfh_min(pyfh_max(low[i] - mean[i], mean[i] - high[i]) / sd[i], PYFH_DEEPEST);
        for (int i = n; i % PYFH_LANES; i++) depth[i] = 0.0;
        pyfh_fill_exponential(rng, z, PYFH_WHOLE_ROWS(n));
        pyfh_tails_by_hazard(rng, depth, z, PYFH_WHOLE_ROWS(n));
    } else {
        pyfh_fill_normal(rng, z, PYFH_WHOLE_ROWS(n));
    }
    for (int i = 0; i < n; i++) {
        pyfh_mask down = beyond ? pyfh_less(low[i] - mean[i], mean[i] - high[i]) : 0;
        out[i] = mean[i] + sd[i] * (beyond ? pyfh_choose(down, -z[i], z[i]) : z[i]);
        refused[i] = pyfh_less(out[i], low[i]) | pyfh_less(high[i], out[i]);
    }
    for (int k = 0, left = pyfh_where(refused, n, places); k < left; k++) {
        const int i = places[k];
        out[i] = pyfh_truncated(rng, mean[i], sd[i], low[i], high[i]);
    }
}

PYFH_VECTOR(pyfh_fill_truncated,
            (pyfh_rng *rng, const double *mean, const double *sd, const double *low,
             const double *high, double *out, ptrdiff_t n),
            (rng, mean, sd, low, high, out, n)) {
    for (ptrdiff_t first = 0; first < n; first += PYFH_BLOCK) {
        const int count = n - first < PYFH_BLOCK ? n - first : PYFH_BLOCK;
        const double *m = mean + first, *s = sd + first, *lo = low + first, *hi = high + first;
        int64_t mild = 0, deep = 0, narrow = 0, closed = 0;
        for (int i = 0; i < count; i++) {
            double gap = pyfh_max(lo[i] - m[i], m[i] - hi[i]), width = hi[i] - lo[i];
            mild -= pyfh_less(gap, -2.0 * s[i]), deep -= pyfh_less(PYFH_DEEPEST * s[i], gap);
            narrow -= pyfh_less(width, s[i]), closed |= pyfh_less(width, INFINITY);
        }
        /* Any way is right for any value; this picks the one that refuses few. */
        if (8 * (deep + narrow) > count) {
            if (closed) pyfh_by_exponential(rng, m, s, lo, hi, out + first, count, 1);
            else pyfh_by_exponential(rng, m, s, lo, hi, out + first, count, 0);
        } else if (8 * mild > 7 * count) {
            pyfh_by_normal(rng, m, s, lo, hi, out + first, count, 0);
        } else {
            pyfh_by_normal(rng, m, s, lo, hi, out + first, count, 1);
        }
    }
}

#endif
