/* Tables whose entries are pairs of numbers, read by the array. n is whole rows of lanes. */
#ifndef PYFH_LOOKUP_H
#define PYFH_LOOKUP_H

#include "dispatch.h"

PYFH_INLINE uint64_t pyfh_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

PYFH_INLINE double pyfh_from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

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

PYFH_AVX2 void pyfh_lines_avx2(double (*table)[2], const uint64_t *which, const double *x,
                               double *height, double *slope, int n) {
    for (int i = 0; i < n; i += 4) {
        __m256d a, b;
        pyfh_four_pairs(table[which[i]], table[which[i + 1]], table[which[i + 2]], table[which[i + 3]],
                        &a, &b);
        _mm256_storeu_pd(height + i, a + b * _mm256_loadu_pd(x + i));
        if (slope) _mm256_storeu_pd(slope + i, b);
    }
}
#endif

/* Each entry is a straight line. Writes its height at x, and its slope unless `slope` is NULL. */
PYFH_INLINE void pyfh_lines(double (*table)[2], const uint64_t *which, const double *x, double *height,
                            double *slope, int n) {
#ifdef PYFH_X86
    if (pyfh_level) {
        pyfh_lines_avx2(table, which, x, height, slope, n);
        return;
    }
#endif
    for (int i = 0; i < n; i++) {
        height[i] = table[which[i]][0] + table[which[i]][1] * x[i];
        if (slope) slope[i] = table[which[i]][1];
    }
}

#endif
