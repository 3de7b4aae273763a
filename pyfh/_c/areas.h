/* The Fay-Herriot model's loops over areas, on the standardised scale.

   Arrays are padded to whole rows of PYFH_LANES areas. An area without a direct estimate, like
   the padding, has an enormous sampling variance, so that no loop needs a branch for it. */
#ifndef PYFH_AREAS_H
#define PYFH_AREAS_H

#include <stddef.h>

#include "rng.h"

typedef struct {
    ptrdiff_t n, p;
    const double *design; /* [n / PYFH_LANES][p][PYFH_LANES], orthonormal over the active areas */
    const double *direct;
    const double *active; /* 1 where theta informs the parameters; 0 where it is only predicted */
    const double *beta_precision, *beta_pull; /* a normal prior's P and P m; NULL if flat */
    double *variance;                         /* sampling variances */
    double *effect;                           /* each area's district effect */
    double *theta, *mean;                     /* mean = design beta + effect */
    double *beta, *u;                         /* adjacent, so that they are also one vector */
    double delta2, tau2;
    double *cross;            /* design' e, then e'e, for the active areas' e = theta - mean */
    double *noise, *partials; /* scratch */
    pyfh_rng *rng;
} pyfh_state;

#define PYFH_EACH_ROW(i, s) for (ptrdiff_t i = 0, end = (s)->n; i < end; i += PYFH_LANES)

PYFH_INLINE double pyfh_total(const double *lane) {
    return ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
}

PYFH_INLINE void pyfh_add_product(double *__restrict sum, const double *a, const double *b) {
    PYFH_EACH_LANE(k) sum[k] += a[k] * b[k];
}

PYFH_INLINE void pyfh_row_mean(const pyfh_state *s, ptrdiff_t i, double *__restrict mean) {
    const double *x = s->design + i * s->p, *effect = s->effect + i;
    PYFH_EACH_LANE(k) mean[k] = effect[k];
    for (ptrdiff_t j = 0; j < s->p; j++, x += PYFH_LANES) {
        double beta = s->beta[j];
        PYFH_EACH_LANE(k) mean[k] += beta * x[k];
    }
}

/* The normal distribution of theta given the parameters and the direct estimate. */
PYFH_INLINE void pyfh_row_conditional(const pyfh_state *s, ptrdiff_t i, const double *mean,
                                      double *__restrict centre, double *__restrict sd) {
    const double *variance = s->variance + i, *direct = s->direct + i, delta2 = s->delta2;
    PYFH_EACH_LANE(k) {
        double weight = 1.0 / (variance[k] + delta2), shrinkage = variance[k] * weight;
        centre[k] = shrinkage * mean[k] + delta2 * weight * direct[k];
        sd[k] = sqrt(shrinkage * delta2);
    }
}

PYFH_INLINE void pyfh_row_cross(const pyfh_state *s, ptrdiff_t i, const double *theta,
                                const double *mean) {
    double e[PYFH_LANES];
    const double *x = s->design + i * s->p, *active = s->active + i;
    PYFH_EACH_LANE(k) e[k] = (theta[k] - mean[k]) * active[k];
    for (ptrdiff_t j = 0; j < s->p; j++)
        pyfh_add_product(s->partials + j * PYFH_LANES, x + j * PYFH_LANES, e);
    pyfh_add_product(s->partials + s->p * PYFH_LANES, e, e);
}

/* Takes a sum out of the scratch space, which is left at zero for the next loop. */
PYFH_INLINE double pyfh_collect(double *lane) {
    double total = pyfh_total(lane);
    PYFH_EACH_LANE(k) lane[k] = 0.0;
    return total;
}

PYFH_INLINE void pyfh_collect_cross(const pyfh_state *s) {
    for (ptrdiff_t j = 0; j <= s->p; j++) s->cross[j] = pyfh_collect(s->partials + j * PYFH_LANES);
}

PYFH_INLINE void pyfh_store(double *__restrict to, const double *from) {
    PYFH_EACH_LANE(k) to[k] = from[k];
}

PYFH_VECTOR(pyfh_predict, (const pyfh_state *s), (s)) {
    PYFH_EACH_ROW(i, s) pyfh_row_mean(s, i, s->mean + i);
}

/* Draws every theta from the normals in `noise`, and updates `mean` and `cross`. */
PYFH_VECTOR(pyfh_draw_areas, (const pyfh_state *__restrict s), (s)) {
    PYFH_EACH_ROW(i, s) {
        double mean[PYFH_LANES], theta[PYFH_LANES], sd[PYFH_LANES];
        pyfh_row_mean(s, i, mean);
        pyfh_row_conditional(s, i, mean, theta, sd);
        pyfh_add_product(theta, sd, s->noise + i);
        pyfh_store(s->theta + i, theta);
        pyfh_store(s->mean + i, mean);
        pyfh_row_cross(s, i, theta, mean);
    }
    pyfh_collect_cross(s);
}

/* The two halves of pyfh_draw_areas, for samplers that draw theta in some other way. */
PYFH_VECTOR(pyfh_conditionals, (const pyfh_state *__restrict s, double *centre, double *sd),
            (s, centre, sd)) {
    PYFH_EACH_ROW(i, s) {
        double mean[PYFH_LANES];
        pyfh_row_mean(s, i, mean);
        pyfh_row_conditional(s, i, mean, centre + i, sd + i);
        pyfh_store(s->mean + i, mean);
    }
}

PYFH_VECTOR(pyfh_cross, (const pyfh_state *__restrict s), (s)) {
    PYFH_EACH_ROW(i, s) pyfh_row_cross(s, i, s->theta + i, s->mean + i);
    pyfh_collect_cross(s);
}

/* X'WX (lower triangle, by rows of p) and X'Wy, with W = 1 / (variance + delta2). */
PYFH_VECTOR(pyfh_normal_equations, (const pyfh_state *__restrict s, double *matrix, double *vector),
            (s, matrix, vector)) {
    const ptrdiff_t p = s->p;
    const double delta2 = s->delta2;
    double *sum;
    PYFH_EACH_ROW(i, s) {
        double weight[PYFH_LANES], weighted[PYFH_LANES];
        const double *x = s->design + i * p, *variance = s->variance + i;
        PYFH_EACH_LANE(k) weight[k] = 1.0 / (variance[k] + delta2);
        sum = s->partials;
        for (ptrdiff_t j = 0; j < p; j++, sum += PYFH_LANES) {
            const double *column = x + j * PYFH_LANES;
            PYFH_EACH_LANE(k) weighted[k] = weight[k] * column[k];
            for (ptrdiff_t l = 0; l <= j; l++, sum += PYFH_LANES)
                pyfh_add_product(sum, weighted, x + l * PYFH_LANES);
            pyfh_add_product(sum, weighted, s->direct + i);
        }
    }
    sum = s->partials;
    for (ptrdiff_t j = 0; j < p; j++, sum += PYFH_LANES) {
        for (ptrdiff_t l = 0; l <= j; l++, sum += PYFH_LANES) matrix[j * p + l] = pyfh_collect(sum);
        vector[j] = pyfh_collect(sum);
    }
}

/* With v = variance + delta2: out[0] = sum of log v, and out[1] = sum of (direct - mean)^2 / v.
   The first is the log of a product, whose binary exponent is carried apart. */
PYFH_VECTOR(pyfh_deviance, (const pyfh_state *__restrict s, double *out), (s, out)) {
    double squares[PYFH_LANES] = {0}, product[PYFH_LANES], exponents = 0.0, mantissas = 1.0;
    int64_t exponent[PYFH_LANES] = {0};
    const double delta2 = s->delta2;
    PYFH_EACH_LANE(k) product[k] = 1.0;
    PYFH_EACH_ROW(i, s) {
        double mean[PYFH_LANES];
        const double *variance = s->variance + i, *direct = s->direct + i;
        pyfh_row_mean(s, i, mean);
        PYFH_EACH_LANE(k) {
            double v = variance[k] + delta2, r = direct[k] - mean[k], grown = product[k] * v;
            uint64_t bits;
            squares[k] += r * r / v;
            memcpy(&bits, &grown, sizeof bits);
            exponent[k] += (int64_t)(bits >> 52) - 1023;
            product[k] = 1.0 + pyfh_fraction(bits << 12);
        }
    }
    for (int k = 0; k < PYFH_LANES; k++) exponents += (double)exponent[k], mantissas *= product[k];
    out[0] = exponents * 0.6931471805599453 + log(mantissas);
    out[1] = pyfh_total(squares);
}

/* Writes theta in the user's units; `units` is rows of n: offset, unit, lower and upper bound.
   Only rounding can have crossed a bound. */
PYFH_VECTOR(pyfh_report,
            (const double *theta, const double *units, ptrdiff_t n, double *__restrict out),
            (theta, units, n, out)) {
    const double *unit = units + n, *lower = unit + n, *upper = lower + n;
    for (ptrdiff_t i = 0; i < n; i++)
        out[i] = pyfh_min(upper[i], pyfh_max(lower[i], units[i] + unit[i] * theta[i]));
}

#endif
