/* exp and log without branches, so that loops over them vectorise. */
#ifndef PYFH_EXP_H
#define PYFH_EXP_H

#include <math.h>
#include <stddef.h>

#include "dispatch.h"

/* Horner's rule as four interleaved chains, which do not wait for each other. */
PYFH_INLINE double pyfh_polynomial(const double *c, const int terms, double x) {
    double x2 = x * x, x4 = x2 * x2;
    double a = c[terms - 4], b = c[terms - 3], d = c[terms - 2], e = c[terms - 1];
    for (int j = terms - 8; j >= 0; j -= 4)
        a = a * x4 + c[j], b = b * x4 + c[j + 1], d = d * x4 + c[j + 2], e = e * x4 + c[j + 3];
    return (a + b * x) + (d + e * x) * x2;
}

/* exp(x) for |x| < 708, to a relative 1e-14 */
PYFH_INLINE double pyfh_exp(double x) {
    static const double taylor[12] = {
        1.0,       1.0,        1.0 / 2,     1.0 / 6,      1.0 / 24,      1.0 / 120,
        1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800};
    const double rounder = 6755399441055744.0; /* adding it leaves an integer in the low bits */
    double power = x * 1.4426950408889634 + rounder, halvings = power - rounder;
    /* log 2 in two parts, of which the first multiplies exactly */
    double rest = x - halvings * 0.693359375 + halvings * 2.1219444005469058e-4;
    return pyfh_from_bits((pyfh_bits(power) + 1023) << 52) * pyfh_polynomial(taylor, 12, rest);
}

/* log(x), to 1e-15; NaN unless x is positive */
PYFH_INLINE double pyfh_ln(double x) {
    static const double odd[12] = {2.0,      2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                   2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21, 2.0 / 23};
    const uint64_t root_half = 0x3FE6A09E667F3BCDULL, one = 0x3FF0000000000000ULL;
    /* x = rest * 2^power, with rest within a factor of root two of 1 */
    const uint64_t bits = pyfh_bits(x) + (one - root_half);
    const double power = pyfh_from_bits((bits >> 52) | 0x4330000000000000ULL);
    const double rest = pyfh_from_bits((bits & 0x000FFFFFFFFFFFFFULL) + root_half);
    double s = (rest - 1.0) / (rest + 1.0);
    double found = (power - (4503599627370496.0 + 1023.0)) * 0.6931471805599453 +
                   s * pyfh_polynomial(odd, 12, s * s);
    return pyfh_choose(pyfh_less(0.0, x), found, NAN);
}

PYFH_VECTOR(pyfh_exponentiate, (double *x, ptrdiff_t n), (x, n)) {
    for (ptrdiff_t i = 0; i < n; i++)
        x[i] = pyfh_choose(pyfh_less(708.0, x[i]), INFINITY,
                           pyfh_choose(pyfh_less(x[i], -708.0), 0.0, pyfh_exp(x[i])));
}

#endif
