/* Tables of polynomials, read by the array. n is whole rows of lanes. */
#ifndef PYFH_LOOKUP_H
#define PYFH_LOOKUP_H

#include "dispatch.h"

/* Of a quintic, for one value or a vector of them. */
#define PYFH_HEIGHT(c, x) (c[0] + c[1] * x + x * x * (c[2] + c[3] * x + x * x * (c[4] + c[5] * x)))
#define PYFH_SLOPE(c, x) \
    (c[1] + x * (2.0 * c[2] + 3.0 * (c[3] * x)) + x * x * x * (4.0 * c[4] + 5.0 * (c[5] * x)))
#define PYFH_BEND(c, x) (2.0 * c[2] + 6.0 * (c[3] * x) + x * x * (12.0 * c[4] + 20.0 * (c[5] * x)))

#ifdef PYFH_X86
#include <immintrin.h>
#define PYFH_AVX2 __attribute__((target("avx2"))) static inline

/* The firsts and the seconds of four pairs. One load fetches a pair, which compilers do not find
   for themselves. */
PYFH_AVX2 void pyfh_four_pairs(const double *a, const double *b, const double *c, const double *d,
                               __m256d *first, __m256d *second) {
    __m256d even = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(a)), _mm_loadu_pd(c), 1);
    __m256d odd = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(b)), _mm_loadu_pd(d), 1);
    *first = _mm256_unpacklo_pd(even, odd), *second = _mm256_unpackhi_pd(even, odd);
}

PYFH_AVX2 void pyfh_lines_avx2(const double *table, const uint64_t *start, const double *x,
                               double *height, int n) {
    for (int i = 0; i < n; i += 4) {
        __m256d a, b;
        pyfh_four_pairs(table + start[i], table + start[i + 1], table + start[i + 2],
                        table + start[i + 3], &a, &b);
        _mm256_storeu_pd(height + i, a + b * _mm256_loadu_pd(x + i));
    }
}

PYFH_AVX2 void pyfh_quintics_avx2(const double *table, const uint64_t *start, const double *x,
                                  double *height, double *slope, double *bend, int n) {
    for (int i = 0; i < n; i += 4) {
        const double *p = table + start[i], *q = table + start[i + 1];
        const double *r = table + start[i + 2], *s = table + start[i + 3];
        __m256d c[6], y = _mm256_loadu_pd(x + i);
        PYFH_UNROLLED for (int j = 0; j < 6; j += 2)
            pyfh_four_pairs(p + j, q + j, r + j, s + j, c + j, c + j + 1);
        _mm256_storeu_pd(height + i, PYFH_HEIGHT(c, y));
        if (!slope) continue;
        _mm256_storeu_pd(slope + i, PYFH_SLOPE(c, y));
        _mm256_storeu_pd(bend + i, PYFH_BEND(c, y));
    }
}
#endif

/* A straight line's coefficients lie from each `start`. Writes its height at x. */
PYFH_INLINE void pyfh_lines(const double *table, const uint64_t *start, const double *x, double *height,
                            int n) {
#ifdef PYFH_X86
    if (pyfh_level) {
        pyfh_lines_avx2(table, start, x, height, n);
        return;
    }
#endif
    for (int i = 0; i < n; i++) height[i] = table[start[i]] + table[start[i] + 1] * x[i];
}

/* A quintic's coefficients lie from each `start`. Writes its height at x and, unless `slope` is NULL,
   its first two derivatives. */
PYFH_INLINE void pyfh_quintics(const double *table, const uint64_t *start, const double *x,
                               double *height, double *slope, double *bend, int n) {
#ifdef PYFH_X86
    if (pyfh_level) {
        pyfh_quintics_avx2(table, start, x, height, slope, bend, n);
        return;
    }
#endif
    for (int i = 0; i < n; i++) {
        const double *c = table + start[i], y = x[i];
        height[i] = PYFH_HEIGHT(c, y);
        if (slope) slope[i] = PYFH_SLOPE(c, y), bend[i] = PYFH_BEND(c, y);
    }
}

#endif
