/* Running sums over draws, from which to tell cheaply which quantities mix worst. */
#ifndef PYFH_SCREEN_H
#define PYFH_SCREEN_H

#include <stddef.h>

#include "dispatch.h"

PYFH_INLINE void pyfh_add_rows(const double *row, ptrdiff_t stride, const double *before,
                               const double *origin, ptrdiff_t n, double *__restrict total,
                               double *__restrict squares, double *__restrict jumps, const int rows) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double sum = 0.0, square = 0.0, jump = 0.0, last = before[i] - origin[i];
        PYFH_UNROLLED for (int t = 0; t < rows; t++) {
            double x = row[t * stride + i] - origin[i];
            sum += x, square += x * x, jump += (x - last) * (x - last), last = x;
        }
        total[i] += sum, squares[i] += square, jumps[i] += jump;
    }
}

/* Adds rows of n, which lie `stride` apart, to the sums; `before` is the row before them. */
PYFH_VECTOR(pyfh_accumulate,
            (const double *row, ptrdiff_t rows, ptrdiff_t stride, const double *before,
             const double *origin, ptrdiff_t n, double *total, double *squares, double *jumps),
            (row, rows, stride, before, origin, n, total, squares, jumps)) {
    if (rows == 4) pyfh_add_rows(row, stride, before, origin, n, total, squares, jumps, 4);
    else for (; rows; rows--, before = row, row += stride)
        pyfh_add_rows(row, stride, before, origin, n, total, squares, jumps, 1);
}

#endif
