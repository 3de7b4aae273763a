/* The Fay-Herriot model's loops over areas, on the standardised scale.

   Arrays are padded to whole rows of PYFH_LANES areas. An area without a direct estimate, like
   the padding, has an enormous sampling variance, so that no loop needs a branch for it. */
#ifndef PYFH_AREAS_H
#define PYFH_AREAS_H

#include <stddef.h>

#include "bulk.h"
#include "sums.h"

typedef struct {
    ptrdiff_t n, p;
    const double *design; /* [n / PYFH_LANES][p][PYFH_LANES], orthonormal over the active areas */
    const double *direct;
    const double *active; /* 1 where theta informs the parameters; 0 where it is only predicted */
    const double *beta_precision, *beta_pull; /* a normal prior's P and P m; NULL if flat */
    double *variance;                         /* sampling variances */
    double *theta, *mean;                     /* mean = design beta */
    double *beta;
    double delta2;
    double *cross;            /* design' e, then e'e, for the active areas' e = theta - mean */
    double *normals;          /* standard normals, ready for the next draw of the areas */
    double *noise, *partials; /* scratch */
    pyfh_rng *rng;
} pyfh_state;

#define PYFH_EACH_ROW(i, s) for (ptrdiff_t i = 0, end = (s)->n; i < end; i += PYFH_LANES)

/* The loops over this many columns of the design unroll, and their sums stay in registers. */
#define PYFH_NARROW 4
#define PYFH_BY_WIDTH(p, narrow, ...)              \
    switch (p) {                                   \
    case 1: narrow(__VA_ARGS__, 1); return;        \
    case 2: narrow(__VA_ARGS__, 2); return;        \
    case 3: narrow(__VA_ARGS__, 3); return;        \
    case 4: narrow(__VA_ARGS__, 4); return;        \
    }

/* Takes a sum out of the scratch space, which is left at zero for the next loop. */
PYFH_INLINE double pyfh_collect(double *lane) {
    double total = pyfh_total(lane);
    pyfh_clear(lane);
    return total;
}

/* What one pass over the areas does: any of these, in this order. */
enum {
    PYFH_PREDICT = 1,       /* update `mean` */
    PYFH_CONDITIONAL = 2,   /* write the mean and sd of theta given the parameters and the data */
    PYFH_DRAW = 4,          /* draw theta from that normal, and renew `normals` */
    PYFH_CROSS = 8,         /* update `cross` */
    PYFH_OVERRELAX = 16     /* the draw has the correlation PYFH_LEAN with the last */
};

#define PYFH_LEAN (-0.28)
#define PYFH_STALE 0.04 /* 1 - sqrt(1 - PYFH_LEAN^2) */

PYFH_INLINE void pyfh_pass_narrow(const pyfh_state *s, const int work, double *centre, double *sd,
                                  const int p) {
    const double *design = s->design, *direct = s->direct, *variance = s->variance;
    const double *active = s->active;
    const int renew = work & PYFH_DRAW, kind = PYFH_NORMAL;
    const double delta2 = s->delta2, *edge = renew ? s->rng->tables->edge[kind] : NULL;
    const int level = pyfh_level;
    double *theta = s->theta, *mean = s->mean, *noise = s->normals;
    double beta[PYFH_NARROW], sums[PYFH_NARROW + 1][PYFH_LANES];
    pyfh_layers block;
    for (int j = 0; j < p; j++) beta[j] = s->beta[j];
    PYFH_UNROLLED for (int j = 0; j <= p; j++) pyfh_clear(sums[j]);
    for (ptrdiff_t first = 0, n = s->n; first < n; first += PYFH_BLOCK) {
        const size_t count = n - first < PYFH_BLOCK ? n - first : PYFH_BLOCK;
        PYFH_ALIGNED double shares[PYFH_BLOCK], variances[PYFH_BLOCK];
        if (renew) pyfh_begin_block(s->rng, &block, 0);
        /* The generators step while the processor waits for these divisions. */
        for (size_t at = 0; work & (PYFH_CONDITIONAL | PYFH_DRAW) && at < count; at += PYFH_LANES) {
            PYFH_EACH_LANE(k) {
                const ptrdiff_t i = first + at + k;
                shares[at + k] = delta2 / (variance[i] + delta2);
                variances[at + k] = shares[at + k] * variance[i];
            }
            if (renew) pyfh_words(s->rng, block.words + at, PYFH_LANES);
        }
        for (size_t at = 0, row = first; at < count; at += PYFH_LANES, row += PYFH_LANES) {
            const double *x = design + row * p;
            PYFH_EACH_LANE(k) {
                const ptrdiff_t i = row + k;
                double m = work & PYFH_PREDICT ? 0.0 : mean[i], e = theta[i] - m;
                if (work & PYFH_PREDICT) {
                    for (int j = 0; j < p; j++) m += beta[j] * x[j * PYFH_LANES + k];
                    mean[i] = m;
                }
                if (work & PYFH_CONDITIONAL)
                    centre[i] = m + shares[at + k] * (direct[i] - m), sd[i] = sqrt(variances[at + k]);
                if (work & PYFH_DRAW) {
                    double pull = shares[at + k] * (direct[i] - m);
                    double scatter = sqrt(variances[at + k]) * noise[i];
                    /* The parameters were drawn with the inactive areas integrated out. */
                    double lean = PYFH_LEAN * active[i], fresh = 1.0 - PYFH_STALE * active[i];
                    if (work & PYFH_OVERRELAX)
                        e = (1.0 - lean) * pull + fresh * scatter + lean * (theta[i] - m);
                    else e = pull + scatter;
                    theta[i] = m + e;
                }
                if (work & PYFH_CROSS) {
                    e *= active[i];
                    for (int j = 0; j < p; j++) sums[j][k] += x[j * PYFH_LANES + k] * e;
                    sums[p][k] += e * e;
                }
            }
            /* The next normals are made while the processor waits for these roots. */
            if (renew) pyfh_block_row(level, kind, edge, &block, at, noise + row);
        }
        if (renew) pyfh_finish_block(s->rng, kind, &block, noise + first);
    }
    if (work & PYFH_CROSS)
        for (int j = 0; j <= p; j++) s->cross[j] = pyfh_total(sums[j]);
}

PYFH_INLINE void pyfh_pass(const pyfh_state *s, const int work, double *centre, double *sd) {
    const ptrdiff_t p = s->p;
    const double *design = s->design, *beta = s->beta, *active = s->active;
    double *theta = s->theta, *mean = s->mean, *partials = s->partials;
    PYFH_BY_WIDTH(p, pyfh_pass_narrow, s, work, centre, sd)
    if (work & PYFH_PREDICT) PYFH_EACH_ROW(i, s) {
        double sum[PYFH_LANES] = {0};
        for (ptrdiff_t j = 0; j < p; j++)
            PYFH_EACH_LANE(k) sum[k] += beta[j] * design[i * p + j * PYFH_LANES + k];
        PYFH_EACH_LANE(k) mean[i + k] = sum[k];
    }
    pyfh_pass_narrow(s, work & ~(PYFH_PREDICT | PYFH_CROSS), centre, sd, 0);
    if (!(work & PYFH_CROSS)) return;
    PYFH_EACH_ROW(i, s) {
        double e[PYFH_LANES];
        PYFH_EACH_LANE(k) e[k] = (theta[i + k] - mean[i + k]) * active[i + k];
        for (ptrdiff_t j = 0; j < p * PYFH_LANES; j += PYFH_LANES)
            PYFH_EACH_LANE(k) partials[j + k] += design[i * p + j + k] * e[k];
        PYFH_EACH_LANE(k) partials[p * PYFH_LANES + k] += e[k] * e[k];
    }
    for (ptrdiff_t j = 0; j <= p; j++) s->cross[j] = pyfh_collect(partials + j * PYFH_LANES);
}

PYFH_VECTOR(pyfh_predict, (const pyfh_state *s), (s)) { pyfh_pass(s, PYFH_PREDICT, NULL, NULL); }

PYFH_VECTOR(pyfh_cross, (const pyfh_state *s), (s)) { pyfh_pass(s, PYFH_CROSS, NULL, NULL); }

PYFH_VECTOR(pyfh_conditionals, (const pyfh_state *s, double *centre, double *sd), (s, centre, sd)) {
    pyfh_pass(s, PYFH_PREDICT | PYFH_CONDITIONAL, centre, sd);
}

PYFH_VECTOR(pyfh_draw_areas, (const pyfh_state *s), (s)) {
    pyfh_pass(s, PYFH_PREDICT | PYFH_DRAW | PYFH_CROSS, NULL, NULL);
}

PYFH_VECTOR(pyfh_draw_only, (const pyfh_state *s), (s)) { pyfh_pass(s, PYFH_PREDICT | PYFH_DRAW, NULL, NULL); }

PYFH_VECTOR(pyfh_overrelax, (const pyfh_state *s), (s)) {
    pyfh_pass(s, PYFH_PREDICT | PYFH_DRAW | PYFH_OVERRELAX | PYFH_CROSS, NULL, NULL);
}

/* For each column j, the sums are of its products with columns 0 ... j and then with the data. */
PYFH_INLINE void pyfh_products_narrow(const pyfh_state *s, double *matrix, double *vector, const int p) {
    const double *design = s->design, *direct = s->direct, *variance = s->variance;
    const double delta2 = s->delta2;
    double sums[PYFH_NARROW][PYFH_NARROW + 1][PYFH_LANES];
    PYFH_UNROLLED for (int j = 0; j < p; j++)
        PYFH_UNROLLED for (int l = 0; l <= j + 1; l++) pyfh_clear(sums[j][l]);
    PYFH_EACH_ROW(row, s) {
        const double *x = design + row * p;
        PYFH_EACH_LANE(k) {
            const ptrdiff_t i = row + k;
            const double weight = 1.0 / (variance[i] + delta2);
            PYFH_UNROLLED for (int j = 0; j < p; j++) {
                const double weighted = weight * x[j * PYFH_LANES + k];
                PYFH_UNROLLED for (int l = 0; l < p; l++)
                    if (l <= j) sums[j][l][k] += weighted * x[l * PYFH_LANES + k];
                sums[j][j + 1][k] += weighted * direct[i];
            }
        }
    }
    PYFH_UNROLLED for (int j = 0; j < p; j++) {
        PYFH_UNROLLED for (int l = 0; l <= j; l++) matrix[j * p + l] = pyfh_total(sums[j][l]);
        vector[j] = pyfh_total(sums[j][j + 1]);
    }
}

/* X'WX (lower triangle, by rows of p) and X'Wy, with W = 1 / (variance + delta2). */
PYFH_VECTOR(pyfh_normal_equations, (const pyfh_state *s, double *matrix, double *vector),
            (s, matrix, vector)) {
    const double *design = s->design, *direct = s->direct, *variance = s->variance;
    const double delta2 = s->delta2;
    const ptrdiff_t p = s->p;
    double *sums = s->partials;
    PYFH_BY_WIDTH(p, pyfh_products_narrow, s, matrix, vector)
    PYFH_EACH_ROW(i, s) {
        double weight[PYFH_LANES], weighted[PYFH_LANES], *sum = sums;
        const double *x = design + i * p;
        PYFH_EACH_LANE(k) weight[k] = 1.0 / (variance[i + k] + delta2);
        for (ptrdiff_t j = 0; j < p; j++, sum += PYFH_LANES) {
            PYFH_EACH_LANE(k) weighted[k] = weight[k] * x[j * PYFH_LANES + k];
            for (ptrdiff_t l = 0; l <= j; l++, sum += PYFH_LANES)
                PYFH_EACH_LANE(k) sum[k] += weighted[k] * x[l * PYFH_LANES + k];
            PYFH_EACH_LANE(k) sum[k] += weighted[k] * direct[i + k];
        }
    }
    for (ptrdiff_t j = 0; j < p; j++, sums += PYFH_LANES) {
        for (ptrdiff_t l = 0; l <= j; l++, sums += PYFH_LANES) matrix[j * p + l] = pyfh_collect(sums);
        vector[j] = pyfh_collect(sums);
    }
}

/* With v = variance + delta2: out[0] = sum of log v, and out[1] = sum of (direct - mean)^2 / v. */
PYFH_VECTOR(pyfh_deviance, (const pyfh_state *__restrict s, double *out), (s, out)) {
    double squares[PYFH_LANES] = {0};
    pyfh_product product = PYFH_ONE;
    const double delta2 = s->delta2;
    pyfh_predict(s);
    PYFH_EACH_ROW(i, s) {
        const double *variance = s->variance + i, *direct = s->direct + i, *mean = s->mean + i;
        PYFH_EACH_LANE(k) {
            double v = variance[k] + delta2, r = direct[k] - mean[k];
            squares[k] += r * r / v;
            pyfh_multiply(&product, k, v);
        }
    }
    out[0] = pyfh_log(&product);
    out[1] = pyfh_total(squares);
}

/* Inverse gamma sampling variances, from standard gammas in `noise`. */
PYFH_VECTOR(pyfh_draw_variances, (const pyfh_state *s, const double *squares, double *__restrict out),
            (s, squares, out)) {
    const double *direct = s->direct, *theta = s->theta, *gammas = s->noise;
    for (ptrdiff_t i = 0, n = s->n; i < n; i++)
        out[i] = (squares[i] + (direct[i] - theta[i]) * (direct[i] - theta[i])) / (2.0 * gammas[i]);
}

/* Writes theta in the user's units; `units` is rows of n: offset, unit, lower and upper bound.
   Only rounding can have crossed a bound. */
PYFH_VECTOR(pyfh_report,
            (const double *theta, const double *units, ptrdiff_t n, double *__restrict out),
            (theta, units, n, out)) {
    const double *unit = units + n, *lower = unit + n, *upper = lower + n;
    /* The next draw's row, which is in no cache yet. */
    for (ptrdiff_t i = 0; i < n && i < 512; i += PYFH_LANES) PYFH_PREFETCH(out + n + i, 1);
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = pyfh_min(upper[i], pyfh_max(lower[i], units[i] + unit[i] * theta[i]));
}

#endif
