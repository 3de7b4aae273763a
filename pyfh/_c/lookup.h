/* A table of straight lines, read by the array. n is whole rows of lanes. */
#ifndef PYFH_LOOKUP_H
#define PYFH_LOOKUP_H

#include "dispatch.h"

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

#endif
