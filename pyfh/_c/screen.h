/* Running sums over draws, from which to tell cheaply which quantities mix worst. */
#ifndef PYFH_SCREEN_H
#define PYFH_SCREEN_H

#include <stddef.h>

#include "dispatch.h"

PYFH_VECTOR(pyfh_accumulate,
            (const double *row, const double *before, const double *origin, ptrdiff_t n,
             double *__restrict total, double *__restrict squares, double *__restrict jumps),
            (row, before, origin, n, total, squares, jumps)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double x = row[i] - origin[i], jump = row[i] - before[i];
        total[i] += x;
        squares[i] += x * x;
        jumps[i] += jump * jump;
    }
}

#endif
