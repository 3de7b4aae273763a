/* Random numbers by the array. Several generators step together, and branches are rare. */
#ifndef PYFH_BULK_H
#define PYFH_BULK_H

#include <stddef.h>

#include "rng.h"

#define PYFH_BLOCK 64 /* values made at a time: one for each bit of a word */

/* Writes n words, rounded up to whole rows of lanes. */
PYFH_INLINE void pyfh_words(pyfh_rng *rng, uint64_t *__restrict words, int n) {
    uint64_t *__restrict s = rng->lanes[0];
    for (int row = 0; row < n; row += PYFH_LANES, words += PYFH_LANES)
        PYFH_EACH_LANE(k)
            words[k] = pyfh_sfc64(s + k, s + PYFH_LANES + k, s + 2 * PYFH_LANES + k,
                                  s + 3 * PYFH_LANES + k);
}

PYFH_INLINE int pyfh_lowest_bit(uint64_t word) {
#if defined(__GNUC__)
    return __builtin_ctzll(word);
#else
    int i = 0;
    while (!(word >> i & 1)) i++;
    return i;
#endif
}

#ifdef PYFH_X86
#include <immintrin.h>

/* The second loop of pyfh_block, for whole fours. One load fetches both edges of a layer, which
   compilers do not find for themselves. */
__attribute__((target("avx2"), unused)) static uint64_t
pyfh_widen_fours(const double *edge, const uint64_t *words, double *x, ptrdiff_t n) {
    uint64_t outside = 0;
    for (ptrdiff_t i = n - 4; i >= 0; i -= 4) {
#define PYFH_EDGES(k) _mm_loadu_pd(edge + (words[i + k] & (PYFH_LAYERS - 1)))
        __m256d even = _mm256_insertf128_pd(_mm256_castpd128_pd256(PYFH_EDGES(0)), PYFH_EDGES(2), 1);
        __m256d odd = _mm256_insertf128_pd(_mm256_castpd128_pd256(PYFH_EDGES(1)), PYFH_EDGES(3), 1);
        __m256d wide = _mm256_mul_pd(_mm256_loadu_pd(x + i), _mm256_unpacklo_pd(even, odd));
        __m256d size = _mm256_andnot_pd(_mm256_set1_pd(-0.0), wide);
        __m256d beyond = _mm256_cmp_pd(size, _mm256_unpackhi_pd(even, odd), _CMP_GE_OQ);
        _mm256_storeu_pd(x + i, wide);
        outside = 16 * outside + (unsigned)_mm256_movemask_pd(beyond);
    }
    return outside;
}
#endif

PYFH_INLINE void pyfh_block(pyfh_rng *rng, int kind, double *__restrict out, int n) {
    uint64_t words[PYFH_BLOCK], outside = 0;
    const double *edge = rng->tables->edge[kind];
    int done = 0;
    pyfh_words(rng, words, n);
    for (int i = 0; i < n; i++)
        out[i] = kind == PYFH_NORMAL ? pyfh_signed_fraction(words[i]) : pyfh_fraction(words[i]);
#ifdef PYFH_X86
    if (pyfh_level) done = n & ~3, outside = pyfh_widen_fours(edge, words, out, done);
#endif
    for (int i = done; i < n; i++) {
        size_t layer = words[i] & (PYFH_LAYERS - 1);
        out[i] *= edge[layer];
        if (PYFH_RARELY(fabs(out[i]) >= edge[layer + 1])) outside |= (uint64_t)1 << i;
    }
    for (; outside; outside &= outside - 1) {
        int i = pyfh_lowest_bit(outside);
        out[i] = pyfh_ziggurat_edge(rng, kind, (int)(words[i] & (PYFH_LAYERS - 1)), out[i]);
    }
}

PYFH_VECTOR(pyfh_fill_normal, (pyfh_rng *rng, double *out, ptrdiff_t n), (rng, out, n)) {
    for (; n > 0; n -= PYFH_BLOCK, out += PYFH_BLOCK)
        pyfh_block(rng, PYFH_NORMAL, out, n < PYFH_BLOCK ? n : PYFH_BLOCK);
}

PYFH_VECTOR(pyfh_fill_exponential, (pyfh_rng *rng, double *out, ptrdiff_t n), (rng, out, n)) {
    for (; n > 0; n -= PYFH_BLOCK, out += PYFH_BLOCK)
        pyfh_block(rng, PYFH_EXPONENTIAL, out, n < PYFH_BLOCK ? n : PYFH_BLOCK);
}

/* Gamma(shape, rate 1). Most values pass the quick test of Marsaglia and Tsang together.
   `step` is 1 / sqrt(9 shape - 3), or NULL to have it worked out. */
PYFH_VECTOR(pyfh_fill_gamma,
            (pyfh_rng *rng, const double *shape, const double *step, double *__restrict out,
             ptrdiff_t n),
            (rng, shape, step, out, n)) {
    for (; n > 0; n -= PYFH_BLOCK, shape += PYFH_BLOCK, out += PYFH_BLOCK) {
        const int count = n < PYFH_BLOCK ? n : PYFH_BLOCK;
        double z[PYFH_BLOCK], found[PYFH_BLOCK];
        const double *c = step ? step : found;
        if (step) step += count;
        else for (int i = 0; i < count; i++) found[i] = 1.0 / sqrt(9.0 * shape[i] - 3.0);
        uint64_t words[PYFH_BLOCK], doubtful = 0;
        pyfh_block(rng, PYFH_NORMAL, z, count);
        pyfh_words(rng, words, count);
        for (int64_t i = 0; i < count; i++) {
            double d = shape[i] - 1.0 / 3.0, x = z[i] * c[i], v = 1.0 + x, x2 = x * x;
            /* Minus the log of the acceptance probability is at most 3 d x^4 / (4 min(v, 1)). */
            pyfh_mask passed = pyfh_less(0.75 * d * x2 * x2,
                                         (1.0 - pyfh_fraction(words[i])) * pyfh_min(v, 1.0));
            out[i] = d * v * v * v;
            doubtful |= (uint64_t)((~passed | pyfh_less(shape[i], 1.0)) & 1) << i;
        }
        for (; doubtful; doubtful &= doubtful - 1) {
            int i = pyfh_lowest_bit(doubtful);
            double d = shape[i] - 1.0 / 3.0;
            if (shape[i] < 1.0 || !pyfh_gamma_accepts(d, z[i], out[i] / d, pyfh_fraction(words[i])))
                out[i] = pyfh_gamma(rng, shape[i]);
        }
    }
}

/* The fraction that an envelope's ziggurat takes: signed for the normal only. */
PYFH_INLINE double pyfh_fraction_for(int64_t kind, uint64_t word) {
    return pyfh_choose(-(pyfh_mask)(kind == PYFH_NORMAL), pyfh_signed_fraction(word),
                       pyfh_fraction(word));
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
#define PYFH_REFUSED(i, v, test)                                \
    (pyfh_less(out[i], low[i]) | pyfh_less(top[i], out[i]) |    \
     pyfh_less(test, (square[i] * v + linear[i]) * v + constant[i]))

    /* Work from the bound that cuts off more, `depth` sds beyond the mean. These loops are short
       so that the processor can overlap their divisions. */
    double depth[PYFH_BLOCK], widths[PYFH_BLOCK], means[PYFH_BLOCK];
    for (int i = 0; i < n; i++) {
        double per_sd = 1.0 / sd[i];
        top[i] = pyfh_max(high[i], low[i]);
        depth[i] = pyfh_max(low[i] - mean[i], mean[i] - top[i]) * per_sd;
        widths[i] = (top[i] - low[i]) * per_sd;
    }
    for (int i = 0; i < n; i++) means[i] = 2.0 / (depth[i] + sqrt(depth[i] * depth[i] + 4.0));
    for (int i = 0; i < n; i++) {
        double lo = low[i], hi = top[i], centre = mean[i], s = sd[i];
        double below = lo - centre, above = centre - hi, a = depth[i], width = widths[i];
        double m = means[i];                    /* the best exponential's mean */
        double mass = m * (1.0 + 0.65 * m * m); /* about its envelope's area */
        pyfh_mask down = pyfh_less(below, above), tail = pyfh_less(-0.45, a);
        pyfh_mask flat = pyfh_less(width, pyfh_choose(tail, mass, root_two_pi));
        double inside = 0.5 * (a - fabs(a)), half = pyfh_choose(tail, 0.5 * m * m, 0.0);
        double length = pyfh_choose(flat, hi - lo, pyfh_choose(tail, m * s, s));
        kinds[i] = (flat & PYFH_UNIFORM) | (~flat & tail & PYFH_EXPONENTIAL);
        origin[i] = pyfh_choose(flat | tail, pyfh_choose(down, hi, lo), centre);
        step[i] = pyfh_choose(down, -length, length);
        square[i] = pyfh_choose(flat, 0.5 * width * width, half);
        linear[i] = pyfh_choose(flat, a * width, -2.0 * half);
        constant[i] = pyfh_choose(flat, 0.5 * inside * inside, half);
    }

    /* The first try, for all at once. */
    const pyfh_ziggurats *tables = rng->tables;
    uint64_t refused = 0;
    pyfh_block(rng, PYFH_EXPONENTIAL, test, n);
    pyfh_words(rng, words, n);
    for (int i = 0; i < n; i++) out[i] = pyfh_fraction_for(kinds[i], words[i]);
    for (int i = 0; i < n; i++)
        out[i] = pyfh_ziggurat(rng, tables->edge[kinds[i]], kinds[i], words[i], out[i]);
    for (int64_t i = 0; i < n; i++) {
        double v = out[i];
        out[i] = origin[i] + step[i] * v;
        refused |= (uint64_t)(PYFH_REFUSED(i, v, test[i]) & 1) << i;
    }

    /* Then those that it refused, one by one. */
    for (; refused; refused &= refused - 1) {
        int i = pyfh_lowest_bit(refused);
        double v;
        do {
            uint64_t word = pyfh_word(rng);
            v = pyfh_ziggurat(rng, tables->edge[kinds[i]], kinds[i], word,
                              pyfh_fraction_for(kinds[i], word));
            out[i] = origin[i] + step[i] * v;
        } while (PYFH_REFUSED(i, v, pyfh_exponential(rng)));
    }
}

PYFH_INLINE void pyfh_finish_waiting(pyfh_rng *rng, double (*rest)[2 * PYFH_BLOCK],
                                     const ptrdiff_t *place, double *out, int *waiting) {
    /* Copies of the last one make up whole vectors, which are quicker than a scalar remainder. */
    int n = *waiting;
    for (; n % 4; n++)
        for (int row = 0; row < 4; row++) rest[row][n] = rest[row][n - 1];
    for (int i = 0; i < n; i += PYFH_BLOCK)
        pyfh_truncated_block(rng, rest[0] + i, rest[1] + i, rest[2] + i, rest[3] + i, rest[4] + i,
                             n - i < PYFH_BLOCK ? n - i : PYFH_BLOCK);
    for (int i = 0; i < *waiting; i++) out[place[i]] = rest[4][i];
    *waiting = 0;
}

PYFH_VECTOR(pyfh_fill_truncated,
            (pyfh_rng *rng, const double *mean, const double *sd, const double *low,
             const double *high, double *out, ptrdiff_t n),
            (rng, mean, sd, low, high, out, n)) {
    /* Where the bounds cut off little, a plain normal is tried first, and the few that fall
       outside wait in these rows of mean, sd, low, high and result. */
    double rest[5][2 * PYFH_BLOCK];
    ptrdiff_t place[2 * PYFH_BLOCK];
    int waiting = 0;
    for (ptrdiff_t first = 0; first < n; first += PYFH_BLOCK) {
        const int count = n - first < PYFH_BLOCK ? n - first : PYFH_BLOCK;
        const double *m = mean + first, *s = sd + first, *lo = low + first, *hi = high + first;
        double *__restrict x = out + first;
        int64_t mild = 0;
        uint64_t outside = 0;
        for (int i = 0; i < count; i++)
            mild -= pyfh_less(0.3 * s[i], pyfh_min(m[i] - lo[i], hi[i] - m[i]));
        if (2 * mild < count) {
            pyfh_truncated_block(rng, m, s, lo, hi, x, count);
            continue;
        }
        pyfh_block(rng, PYFH_NORMAL, x, count);
        for (int64_t i = 0; i < count; i++) {
            x[i] = m[i] + s[i] * x[i];
            outside |= (uint64_t)((pyfh_less(x[i], lo[i]) | pyfh_less(hi[i], x[i])) & 1) << i;
        }
        for (; outside; outside &= outside - 1, waiting++) {
            int i = pyfh_lowest_bit(outside);
            rest[0][waiting] = m[i], rest[1][waiting] = s[i];
            rest[2][waiting] = lo[i], rest[3][waiting] = hi[i];
            place[waiting] = first + i;
        }
        if (waiting >= PYFH_BLOCK) pyfh_finish_waiting(rng, rest, place, out, &waiting);
    }
    pyfh_finish_waiting(rng, rest, place, out, &waiting);
}

#endif
