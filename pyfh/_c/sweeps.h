/* The loop of _sweeps.pyx: many iterations of the plain model's Gibbs sampler. */
#ifndef PYFH_SWEEPS_H
#define PYFH_SWEEPS_H

#include "areas.h"

/* With sums over only half of the lanes, all of them stay in registers. */
#define PYFH_HALF (PYFH_LANES / 2)

PYFH_INLINE void pyfh_sweeps_narrow(pyfh_state *s, const double *z, const double *gammas, double rate,
                                    ptrdiff_t sweeps, const int p) {
    const double *design = s->design, *direct = s->direct, *variance = s->variance;
    const double *edge = s->rng->tables->edge[PYFH_NORMAL];
    const ptrdiff_t n = s->n;
    const int level = pyfh_level;
    double *residual = s->theta, *noise = s->normals, *unfinished = noise;
    double beta[PYFH_NARROW], cross[PYFH_NARROW + 1], delta2 = s->delta2;
    pyfh_rng *rng = s->rng;
    pyfh_layers block;
    pyfh_begin_block(rng, &block, 0);
    for (int j = 0; j < p; j++) beta[j] = s->beta[j];
    for (int j = 0; j <= p; j++) cross[j] = s->cross[j];
    for (; sweeps; sweeps--, z += p, gammas++) {
        double squares = cross[p], delta = sqrt(delta2), sums[PYFH_NARROW + 1][PYFH_HALF];
        PYFH_UNROLLED for (int j = 0; j <= p; j++)
            sums[j][0] = sums[j][1] = sums[j][2] = sums[j][3] = 0.0;
        PYFH_UNROLLED for (int j = 0; j < p; j++) {
            const double change = cross[j] + delta * z[j];
            beta[j] += change, squares += change * (change - 2.0 * cross[j]);
        }
        delta2 = (2.0 * rate + fabs(squares)) * (0.5 / *gammas);
        for (ptrdiff_t first = 0; first < n; first += PYFH_BLOCK) {
            const ptrdiff_t count = n - first < PYFH_BLOCK ? n - first : PYFH_BLOCK;
            PYFH_ALIGNED double shares[PYFH_BLOCK], variances[PYFH_BLOCK];
            /* As late as can be, so that its branches do not hold up the parameters. */
            pyfh_finish_block(rng, PYFH_NORMAL, &block, unfinished);
            pyfh_begin_block(rng, &block, 0);
            unfinished = noise + first;
            /* As in pyfh_pass, the generator works while the divisions and the roots are under way. */
            for (ptrdiff_t at = 0; at < count; at += PYFH_LANES) {
                PYFH_EACH_LANE(k) {
                    const double v = variance[first + at + k];
                    shares[at + k] = delta2 / (delta2 + v), variances[at + k] = shares[at + k] * v;
                }
                pyfh_words(rng, block.words + at, PYFH_LANES);
            }
            for (ptrdiff_t at = 0, row = first; at < count; at += PYFH_LANES, row += PYFH_LANES) {
                const double *x = design + row * p;
                double e[PYFH_LANES];
                PYFH_EACH_LANE(k) {
                    double gap = direct[row + k] - beta[0] * x[k], rest = -0.0;
                    PYFH_UNROLLED for (int j = 1; j < p; j++) rest += beta[j] * x[j * PYFH_LANES + k];
                    residual[row + k] = e[k] =
                        shares[at + k] * (gap - rest) + sqrt(variances[at + k]) * noise[row + k];
                }
                pyfh_block_row(level, PYFH_NORMAL, edge, &block, at, noise + row);
                PYFH_ROLLED for (int k = 0, l = PYFH_HALF; k < PYFH_HALF; k++, l++) {
                    PYFH_UNROLLED for (int j = 0; j < p; j++)
                        sums[j][k] += x[j * PYFH_LANES + k] * e[k] + x[j * PYFH_LANES + l] * e[l];
                    sums[p][k] += e[k] * e[k] + e[l] * e[l];
                }
            }
        }
        PYFH_UNROLLED for (int j = 0; j <= p; j++)
            cross[j] = (sums[j][0] + sums[j][2]) + (sums[j][1] + sums[j][3]);
    }
    pyfh_finish_block(rng, PYFH_NORMAL, &block, unfinished);
    for (int j = 0; j < p; j++) s->beta[j] = beta[j];
    for (int j = 0; j <= p; j++) s->cross[j] = cross[j];
    s->delta2 = delta2;
    pyfh_pass_narrow(s, PYFH_PREDICT, NULL, NULL, p);
    for (ptrdiff_t i = 0; i < n; i++) s->theta[i] += s->mean[i];
}

/* Each sweep takes a row of p standard normals from `z`, and one of the `gammas`. Every area counts,
   so the padding must have no variance. */
PYFH_VECTOR(pyfh_sweeps,
            (pyfh_state *s, const double *z, const double *gammas, double rate, ptrdiff_t sweeps),
            (s, z, gammas, rate, sweeps)) {
    PYFH_BY_WIDTH(s->p, pyfh_sweeps_narrow, s, z, gammas, rate, sweeps)
}

#endif
