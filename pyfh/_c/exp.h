/* The exponential function without branches, so that loops over it vectorise. */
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
    uint64_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits = (bits + 1023) << 52;
    memcpy(&power, &bits, sizeof bits);
    return power * pyfh_polynomial(taylor, 12, rest);
}

PYFH_VECTOR(pyfh_exponentiate, (double *x, ptrdiff_t n), (x, n)) {
    for (ptrdiff_t i = 0; i < n; i++)
        x[i] = pyfh_choose(pyfh_less(708.0, x[i]), INFINITY,
                           pyfh_choose(pyfh_less(x[i], -708.0), 0.0, pyfh_exp(x[i])));
}

#endif
