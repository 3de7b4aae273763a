/* The loops of _exact.pyx: a block of independent draws from the plain model. */
#ifndef PYFH_EXACT_H
#define PYFH_EXACT_H

#include "areas.h"
#include "exp.h"

/* Rows of p (p + 1) numbers at even nodes of log delta2: the Cholesky factor of beta's precision,
   with the reciprocals on its diagonal, and then beta's mean. */
typedef struct {
    const double *rows;
    ptrdiff_t nodes, p;
    double start, per_step;
} pyfh_fits;

/* Lagrange's formula, through three nodes on each side. */
PYFH_INLINE void pyfh_fit_at(const pyfh_fits *fits, double x, double *__restrict out,
                             const ptrdiff_t p) {
    const ptrdiff_t size = p * (p + 1);
    x = (x - fits->start) * fits->per_step;
    const ptrdiff_t first = (ptrdiff_t)pyfh_max(0.0, pyfh_min(x - 2.0, fits->nodes - 6.0));
    const double *row = fits->rows + first * size;
    x -= first;
    const double left = x * (x - 1), middle = (x - 2) * (x - 3), right = (x - 4) * (x - 5);
    const double outer = left * right * (1.0 / 12), low = middle * right, high = left * middle;
    const double a = (1 - x) * (1.0 / 120) * low, b = x * (1.0 / 24) * low;
    const double c = (3 - x) * outer, d = (x - 2) * outer;
    const double e = (5 - x) * (1.0 / 24) * high, f = (x - 4) * (1.0 / 120) * high;
    for (ptrdiff_t j = 0; j < size; j++)
        out[j] = (a * row[j] + b * row[size + j]) + (c * row[2 * size + j] + d * row[3 * size + j]) +
                 (e * row[4 * size + j] + f * row[5 * size + j]);
}

PYFH_INLINE void pyfh_betas_narrow(const pyfh_fits *fits, const double *x, ptrdiff_t count,
                                   double *__restrict fit, double *__restrict rows, const ptrdiff_t p) {
    /* Two short loops, so that the processor can overlap the draws. */
    for (ptrdiff_t k = 0; k < count; k++) pyfh_fit_at(fits, x[k], fit + k * p * (p + 1), p);
    for (; count; count--, fit += p * (p + 1), rows += 1 + p) {
        double *beta = rows + 1;
        for (ptrdiff_t i = p - 1; i >= 0; i--) {
            const double z = beta[i] * fit[i * p + i];
            for (ptrdiff_t j = 0; j < i; j++) beta[j] -= fit[i * p + j] * z;
            beta[i] = fit[p * p + i] + z;
        }
    }
}

/* Each of `rows` is a place for delta2, and then standard normals, which become a draw of beta
   given the log delta2 in `x`. `fit` is scratch for `count` rows of the fits. */
PYFH_VECTOR(pyfh_draw_betas,
            (const pyfh_fits *fits, const double *x, ptrdiff_t count, double *fit, double *rows),
            (fits, x, count, fit, rows)) {
    PYFH_BY_WIDTH(fits->p, pyfh_betas_narrow, fits, x, count, fit, rows)
    pyfh_betas_narrow(fits, x, count, fit, rows, fits->p);
}

/* Some areas' data, the units of pyfh_report, and the columns of the design. */
typedef struct {
    double direct[PYFH_LANES], variance[PYFH_LANES], sd[PYFH_LANES];
    double offset[PYFH_LANES], unit[PYFH_LANES], lower[PYFH_LANES], upper[PYFH_LANES];
    double design[][PYFH_LANES];
} pyfh_lanes;

PYFH_INLINE void pyfh_thetas_narrow(pyfh_rng *rng, double *normals, const double *areas, ptrdiff_t n,
                                    const double *rows, ptrdiff_t count, double *theta,
                                    const ptrdiff_t p) {
    const double *edge = rng->tables->edge[PYFH_NORMAL];
    const int level = pyfh_level;
    ptrdiff_t left = count * PYFH_WHOLE_ROWS(n), at = 0;
    pyfh_layers block;
    pyfh_begin_block(rng, &block, left < PYFH_BLOCK ? left : PYFH_BLOCK);
    for (; count; count--, rows += 1 + p, theta += n) {
        const double delta2 = rows[0];
        double beta[PYFH_NARROW];
        for (int j = 0; j < p && j < PYFH_NARROW; j++) beta[j] = rows[1 + j];
        for (ptrdiff_t row = 0; row < n; row += PYFH_LANES, at += PYFH_LANES) {
            const pyfh_lanes *a = (const pyfh_lanes *)(areas + row * (7 + p));
            double rest[PYFH_LANES] = {0};
            if (at == PYFH_BLOCK) {
                pyfh_finish_block(rng, PYFH_NORMAL, &block, normals);
                left -= PYFH_BLOCK, at = 0;
                pyfh_begin_block(rng, &block, left < PYFH_BLOCK ? left : PYFH_BLOCK);
            }
            for (ptrdiff_t j = PYFH_NARROW; j < p; j++)
                PYFH_EACH_LANE(k) rest[k] += rows[1 + j] * a->design[j][k];
            /* The output is in no cache yet. */
            PYFH_PREFETCH(theta + row + 256, 1);
            PYFH_EACH_LANE(k) {
                double m = beta[0] * a->design[0][k], root = sqrt(delta2 / (delta2 + a->variance[k]));
                PYFH_UNROLLED for (int j = 1; j < PYFH_NARROW; j++)
                    if (j < p) m += beta[j] * a->design[j][k];
                if (p > PYFH_NARROW) m += rest[k];
                m += root * (root * (a->direct[k] - m) + a->sd[k] * normals[at + k]);
                m = a->offset[k] + a->unit[k] * m;
                theta[row + k] = pyfh_min(a->upper[k], pyfh_max(a->lower[k], m));
            }
            /* The next normals are made while the processor waits for these roots. */
            pyfh_block_row(level, PYFH_NORMAL, edge, &block, at, normals + at);
        }
    }
    pyfh_finish_block(rng, PYFH_NORMAL, &block, normals);
}

/* A row of n in `theta`, in the user's units, for each of the `rows` of delta2 and beta. It spoils up
   to a row of lanes beyond them. `normals` is a block of standard normals, which it renews. */
PYFH_VECTOR(pyfh_draw_thetas,
            (pyfh_rng *rng, double *normals, const double *areas, ptrdiff_t n, ptrdiff_t p,
             const double *rows, ptrdiff_t count, double *theta),
            (rng, normals, areas, n, p, rows, count, theta)) {
    PYFH_BY_WIDTH(p, pyfh_thetas_narrow, rng, normals, areas, n, rows, count, theta)
    if (p > PYFH_NARROW) pyfh_thetas_narrow(rng, normals, areas, n, rows, count, theta, p);
}

#endif
