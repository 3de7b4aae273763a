/* Sums and sums of logarithms that are kept a lane at a time. */
#ifndef PYFH_SUMS_H
#define PYFH_SUMS_H

#include <math.h>

#include "dispatch.h"

/* Lane by lane: GCC would clear several sums at once with an instruction that is slow to start. */
PYFH_INLINE void pyfh_clear(double *lane) {
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) lane[k] = 0.0;
}

PYFH_INLINE double pyfh_total(const double *lane) {
#if defined(__GNUC__) /* the same sum, which GCC would make one lane at a time */
    typedef double two __attribute__((vector_size(16)));
    two a = {lane[0], lane[1]}, b = {lane[2], lane[3]}, c = {lane[4], lane[5]}, d = {lane[6], lane[7]};
    a = (a + c) + (b + d);
    return a[0] + a[1];
#else
    return ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
#endif
}

/* A product of positive numbers whose binary exponents are carried apart, so it cannot overflow. */
typedef struct {
    double mantissa[PYFH_LANES];
    int64_t exponent[PYFH_LANES];
} pyfh_product;

#define PYFH_ONE {{1, 1, 1, 1, 1, 1, 1, 1}, {0}}

PYFH_INLINE void pyfh_multiply(pyfh_product *product, int lane, double factor) {
    const uint64_t bits = pyfh_bits(factor * product->mantissa[lane]);
    product->exponent[lane] += (int64_t)(bits >> 52) - 1023;
    product->mantissa[lane] = pyfh_from_bits((bits & 0x000FFFFFFFFFFFFFULL) | 0x3FF0000000000000ULL);
}

PYFH_INLINE double pyfh_log(const pyfh_product *product) {
    double mantissa = 1.0;
    int64_t exponent = 0;
    for (int k = 0; k < PYFH_LANES; k++)
        exponent += product->exponent[k], mantissa *= product->mantissa[k];
    return (double)exponent * 0.6931471805599453 + log(mantissa);
}

#endif
