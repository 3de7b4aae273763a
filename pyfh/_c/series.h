/* Loops over one quantity's draws, for their summaries and diagnostics. */
#ifndef PYFH_SERIES_H
#define PYFH_SERIES_H

#include <math.h>
#include <stddef.h>

#include "dispatch.h"
#include "sums.h"

#define PYFH_BUCKETS 256
#define PYFH_DIGIT 11
#define PYFH_LAGS 4
#define PYFH_RUN 128

typedef struct {
    double least, most, sum;
} pyfh_extent;

/* The least and the most pass over any NaN. */
PYFH_VECTOR(pyfh_measure, (const double *x, ptrdiff_t n, pyfh_extent *out), (x, n, out)) {
    double least[PYFH_LANES], most[PYFH_LANES], sum[PYFH_LANES];
    ptrdiff_t i = 0;
    PYFH_EACH_LANE(k) least[k] = INFINITY, most[k] = -INFINITY, sum[k] = 0;
    for (; i + PYFH_LANES <= n; i += PYFH_LANES) PYFH_EACH_LANE(k) {
        least[k] = pyfh_min(x[i + k], least[k]);
        most[k] = pyfh_max(x[i + k], most[k]);
        sum[k] += x[i + k];
    }
    pyfh_extent all = {INFINITY, -INFINITY, pyfh_total(sum)};
    for (int k = 0; k < PYFH_LANES; k++)
        all.least = pyfh_min(least[k], all.least), all.most = pyfh_max(most[k], all.most);
    for (; i < n; i++) {
        all.least = pyfh_min(x[i], all.least), all.most = pyfh_max(x[i], all.most);
        all.sum += x[i];
    }
    *out = all;
}

/* The sums of x - origin and of its squares. */
PYFH_VECTOR(pyfh_moments, (const double *x, ptrdiff_t n, double origin, double *out),
            (x, n, origin, out)) {
    double sum[PYFH_LANES], squares[PYFH_LANES];
    ptrdiff_t i = 0;
    pyfh_clear(sum), pyfh_clear(squares);
    for (; i + PYFH_LANES <= n; i += PYFH_LANES) PYFH_EACH_LANE(k) {
        double gap = x[i + k] - origin;
        sum[k] += gap, squares[k] += gap * gap;
    }
    out[0] = pyfh_total(sum), out[1] = pyfh_total(squares);
    for (; i < n; i++) {
        double gap = x[i] - origin;
        out[0] += gap, out[1] += gap * gap;
    }
}

/* (x - origin) * factor; `out` may be `x`. */
PYFH_VECTOR(pyfh_rescale, (const double *x, ptrdiff_t n, double origin, double factor, double *out),
            (x, n, origin, factor, out)) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = (x[i] - origin) * factor;
}

/* The sums of x[i] * x[i + lag], for PYFH_LAGS lags from `first` on. */
PYFH_VECTOR(pyfh_lagged, (const double *x, ptrdiff_t n, ptrdiff_t first, double *out),
            (x, n, first, out)) {
    double a[PYFH_LANES], b[PYFH_LANES], c[PYFH_LANES], d[PYFH_LANES];
    ptrdiff_t i = 0;
    pyfh_clear(a), pyfh_clear(b), pyfh_clear(c), pyfh_clear(d);
    for (; i + first + PYFH_LANES + PYFH_LAGS <= n; i += PYFH_LANES) PYFH_EACH_LANE(k) {
        const double *later = x + first + i + k;
        a[k] += x[i + k] * later[0], b[k] += x[i + k] * later[1];
        c[k] += x[i + k] * later[2], d[k] += x[i + k] * later[3];
    }
    double sums[PYFH_LAGS] = {pyfh_total(a), pyfh_total(b), pyfh_total(c), pyfh_total(d)};
    for (int lag = 0; lag < PYFH_LAGS; lag++) {
        double sum = sums[lag];
        for (ptrdiff_t j = i; j + first + lag < n; j++) sum += x[j] * x[j + first + lag];
        out[lag] = sum;
    }
}

/* Buckets of width 1 / factor around a middle, and the moments about it of the values so far. */
typedef struct {
    double middle, factor, sum, squares;
} pyfh_ruler;

/* It never falls as the place rises. The first and the last take all that lies beyond them. */
PYFH_INLINE uint8_t pyfh_bucket(float place) {
    place += PYFH_BUCKETS / 2;
    place = place > 0 ? place : 0;
    return (uint8_t)(int32_t)(place < PYFH_BUCKETS - 1 ? place : PYFH_BUCKETS - 1);
}

/* Write the buckets of up to PYFH_RUN values, and add the values to the moments. */
PYFH_INLINE void pyfh_distribute_run(const double *x, ptrdiff_t stride, ptrdiff_t n,
                                     pyfh_ruler *ruler, uint8_t *__restrict codes) {
    double middle = ruler->middle, factor = ruler->factor, sum[PYFH_LANES], squares[PYFH_LANES];
    float places[PYFH_RUN];
    ptrdiff_t i = 0;
    pyfh_clear(sum), pyfh_clear(squares);
    for (; i + PYFH_LANES <= n; i += PYFH_LANES) PYFH_EACH_LANE(k) {
        double gap = x[(i + k) * stride] - middle;
        sum[k] += gap, squares[k] += gap * gap, places[i + k] = (float)(gap * factor);
    }
    ruler->sum += pyfh_total(sum), ruler->squares += pyfh_total(squares);
    for (; i < n; i++) {
        double gap = x[i * stride] - middle;
        ruler->sum += gap, ruler->squares += gap * gap, places[i] = (float)(gap * factor);
    }
    for (i = 0; i < n; i++) codes[i] = pyfh_bucket(places[i]);
}

/* The same for `count` series that start `step` apart, each with a ruler and a row of n codes.
   They advance together, so that the columns of a table are read from memory once. */
PYFH_VECTOR(pyfh_distribute,
            (const double *x, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t step, ptrdiff_t count,
             pyfh_ruler *rulers, uint8_t *codes),
            (x, stride, n, step, count, rulers, codes)) {
    for (ptrdiff_t i = 0; i < n; i += PYFH_RUN)
        for (ptrdiff_t q = 0; q < count; q++)
            pyfh_distribute_run(x + i * stride + q * step, stride,
                                n - i < PYFH_RUN ? n - i : PYFH_RUN, rulers + q, codes + q * n + i);
}

/* Count the values in each bucket. To read eight codes at once keeps the stores out of the way. */
PYFH_INLINE void pyfh_tally(const uint8_t *codes, ptrdiff_t n, ptrdiff_t *sizes) {
    ptrdiff_t i = 0;
    memset(sizes, 0, PYFH_BUCKETS * sizeof *sizes);
    for (uint64_t word; i + 8 <= n; i += 8) {
        memcpy(&word, codes + i, sizeof word);
        PYFH_UNROLLED for (int k = 0; k < 8; k++) sizes[(uint8_t)(word >> 8 * k)]++;
    }
    for (; i < n; i++) sizes[codes[i]]++;
}

/* How many of the values lie below each. */
PYFH_VECTOR(pyfh_count_below, (const double *x, ptrdiff_t n, int64_t *__restrict below),
            (x, n, below)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        int64_t count = 0;
        for (ptrdiff_t j = 0; j < n; j++) count -= pyfh_less(x[j], x[i]);
        below[i] = count;
    }
}

/* Integers of two digits that never fall as (x - origin) * factor rises, within [-1, 1]. */
PYFH_VECTOR(pyfh_digits,
            (const double *x, ptrdiff_t n, double origin, double factor, uint32_t *__restrict keys),
            (x, n, origin, factor, keys)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        /* With 2^-14 added, the exponent takes only four bits, and leaves more to the mantissa. */
        float gap = (float)((x[i] - origin) * factor), size = fabsf(gap) + 0x1p-14f;
        uint32_t bits;
        memcpy(&bits, &size, sizeof bits);
        bits = (bits - ((127 - 14) << 23)) << 4 | 1u << 31;
        keys[i] = (gap < 0 ? ~bits : bits) >> (32 - 2 * PYFH_DIGIT);
    }
}

#endif
