/* The loops of the latent Gaussian engine; docs/methods.md derives them.

   Every array has four entries for each cell, one for each lane. The first `areas` entries are the
   areas', and the rest, up to `size`, are the totals' remainders. A cell's predictor eta becomes t,
   which is within its bounds, and then the value that counts towards totals. */
#ifndef PYFH_LATENT_H
#define PYFH_LATENT_H

#include "exp.h"
#include "sparse.h"

#if defined(__clang__)
#define PYFH_EACH(i, n) \
    _Pragma("clang loop vectorize(assume_safety)") for (ptrdiff_t i = 0; i < (n); i++)
#elif defined(__GNUC__)
#define PYFH_EACH(i, n) _Pragma("GCC ivdep") for (ptrdiff_t i = 0; i < (n); i++)
#else
#define PYFH_EACH(i, n) for (ptrdiff_t i = 0; i < (n); i++)
#endif

#define PYFH_PI 3.141592653589793

enum { PYFH_IDENTITY, PYFH_LOG, PYFH_LOGIT, PYFH_SQUARED_SINE };
enum { PYFH_GAUSSIAN, PYFH_STUDENT, PYFH_POISSON, PYFH_BINOMIAL };

typedef struct {
    ptrdiff_t areas, size;
    int sides; /* 0: no bounds; 1: only lower ones; 2: any */
    int curve, family, truncated;
    /* `cut` is 1 where the bounds truncate the prior, and 0 where they are a link. */
    const double *lower, *upper, *softness, *sharpness, *span, *lift, *cut;
    const double *offset, *unit;                    /* of the curve */
    const double *direct, *precision;               /* Gaussian or Student data */
    const double *df, *origin, *events, *trials;    /* the other families' */
    /* Results. slope = dt/deta and rate = dvalue/deta; bend and turn are the slopes of their logs. */
    double *t, *slope, *bend, *value, *rate, *turn;
    double *density, *score; /* the log likelihood, and its slope in t */
} pyfh_cells;

/* Products of two such values stay finite. */
PYFH_INLINE double pyfh_limited_exp(double x) { return pyfh_exp(pyfh_max(pyfh_min(x, 300.0), -300.0)); }

/* t = eta + c softplus((lower - eta) / c) - c softplus((eta - upper) / c), with c the softness. */
PYFH_INLINE void pyfh_bound_loop(const pyfh_cells c, const double *eta, const int sides) {
    PYFH_EACH(i, c.size) {
        const double x = eta[i] + c.lift[i], a = (x - c.lower[i]) * c.sharpness[i];
        const double low = pyfh_limited_exp(-fabs(a)), per_low = 1.0 / (1.0 + low);
        const double above = pyfh_choose(pyfh_less(a, 0.0), low, 1.0) * per_low;
        double ratio = 1.0 + low, slope = above, bend = 1.0 - above;
        if (sides == 2) {
            const double b = (c.upper[i] - x) * c.sharpness[i];
            const double high = pyfh_limited_exp(-fabs(b)), per_high = 1.0 / (1.0 + high);
            const double below = pyfh_choose(pyfh_less(b, 0.0), high, 1.0) * per_high;
            ratio *= per_high;
            slope *= below * c.span[i], bend += below - 1.0;
        }
        c.t[i] = ratio, c.slope[i] = slope, c.bend[i] = bend * c.sharpness[i];
    }
    /* Two short loops, so that the processor can overlap their long chains of operations. */
    PYFH_EACH(i, c.size) {
        const double t = pyfh_max(eta[i] + c.lift[i], c.lower[i]);
        c.t[i] = (sides == 2 ? pyfh_min(t, c.upper[i]) : t) + c.softness[i] * pyfh_ln(c.t[i]);
    }
}

PYFH_VECTOR(pyfh_bound, (const pyfh_cells *c, const double *eta), (c, eta)) {
    if (c->sides == 2) pyfh_bound_loop(*c, eta, 2);
    else if (c->sides) pyfh_bound_loop(*c, eta, 1);
    else memcpy(c->t, eta, c->size * sizeof *eta);
}

PYFH_INLINE void pyfh_curve_loop(const pyfh_cells c, const int logit) {
    PYFH_EACH(i, c.areas) {
        const double odds = pyfh_limited_exp(c.offset[i] + c.unit[i] * c.t[i]);
        const double rest = logit ? 1.0 / (1.0 + odds) : 1.0, speed = c.unit[i] * c.slope[i];
        c.value[i] = odds * rest, c.rate[i] = speed * odds * rest * rest;
        c.turn[i] = c.bend[i] + speed * (2.0 * rest - 1.0);
    }
}

/* The values, from t. Under the identity they share its memory. */
PYFH_VECTOR(pyfh_curve, (const pyfh_cells *c), (c)) {
    if (c->curve == PYFH_IDENTITY) return;
    if (c->curve == PYFH_LOG) pyfh_curve_loop(*c, 0);
    else if (c->curve == PYFH_LOGIT) pyfh_curve_loop(*c, 1);
    else for (ptrdiff_t i = 0; i < c->areas; i++) {
        const double angle = pyfh_min(pyfh_max(2.0 * (c->offset[i] + c->unit[i] * c->t[i]), 0.0), PYFH_PI);
        c->value[i] = 0.5 - 0.5 * cos(angle);
        c->rate[i] = c->unit[i] * c->slope[i] * fabs(sin(angle)), c->turn[i] = c->bend[i];
    }
    for (ptrdiff_t i = c->areas; i < c->size; i++)
        c->value[i] = c->t[i], c->rate[i] = c->slope[i], c->turn[i] = c->bend[i];
}

PYFH_INLINE void pyfh_likelihood_loop(const pyfh_cells c, const int family, const int valued) {
    PYFH_EACH(i, c.size) {
        const double gap = c.direct[i] - c.t[i];
        double score = c.precision[i] * gap, density = -0.5 * score * gap;
        if (family == PYFH_STUDENT) {
            const double growth = 1.0 + score * gap / c.df[i];
            score *= (c.df[i] + 1.0) / (c.df[i] * growth);
            if (valued) density = -0.5 * (c.df[i] + 1.0) * pyfh_ln(growth);
        } else if (family != PYFH_GAUSSIAN) {
            const double x = c.origin[i] + c.unit[i] * c.t[i], odds = pyfh_limited_exp(x);
            const int logit = family == PYFH_BINOMIAL;
            score += c.unit[i] * (c.events[i] - c.trials[i] * (logit ? odds / (1.0 + odds) : odds));
            if (valued)
                density += c.events[i] * pyfh_min(x, 300.0) -
                           c.trials[i] * (logit ? pyfh_ln(1.0 + odds) : odds);
        }
        c.score[i] = score;
        if (valued) c.density[i] = density;
    }
}

#define PYFH_FAMILY(family)                                \
    case family:                                           \
        if (valued) pyfh_likelihood_loop(*c, family, 1);   \
        else pyfh_likelihood_loop(*c, family, 0);          \
        break;

/* The score at t and, if `valued`, the density. That includes a truncated cell's Jacobian. */
PYFH_VECTOR(pyfh_likelihood, (const pyfh_cells *cells, int valued), (cells, valued)) {
    const pyfh_cells copy = *cells, *c = &copy;
    switch (c->family) {
        PYFH_FAMILY(PYFH_GAUSSIAN) PYFH_FAMILY(PYFH_STUDENT)
        PYFH_FAMILY(PYFH_POISSON) PYFH_FAMILY(PYFH_BINOMIAL)
    }
    if (valued && c->truncated) PYFH_EACH(i, c->size) c->density[i] += c->cut[i] * pyfh_ln(c->slope[i]);
}

/* ---- Expectation propagation */

/* Each cell's marginal, and its site in d = eta - mean: gradient d - curvature d^2 / 2. The totals
   tilt a cell by exp(tilt (value - level - gain d)). `sums` has seven rows. */
typedef struct {
    const double *mean, *sd, *gradient, *curvature, *tilt, *level, *gain;
    double *sums;
} pyfh_tilted;

/* Adds the node at z sds, whose log weight includes z^2 / 2, to the rows: the largest log weight
   so far, and relative to it the sums of 1, d, d^2, value - level, that times d, and z. */
PYFH_VECTOR(pyfh_add_node,
            (const pyfh_cells *cells, const pyfh_tilted *tilted, double z, double log_weight),
            (cells, tilted, z, log_weight)) {
    const pyfh_cells c = *cells;
    const pyfh_tilted q = *tilted;
    const ptrdiff_t n = c.size;
    PYFH_EACH(i, n) {
        const double d = pyfh_choose(pyfh_less(0.0, c.cut[i]), c.t[i] - q.mean[i], z * q.sd[i]);
        const double far = d / q.sd[i], value = c.value[i] - q.level[i];
        /* Without a limit, a tilt of an exponential curve would have no finite integral. */
        const double tilt = pyfh_min(q.tilt[i] * (value - q.gain[i] * d), 2.0);
        const double here = log_weight + c.density[i] + tilt - 0.5 * far * far -
                            d * (q.gradient[i] - 0.5 * q.curvature[i] * d);
        const double small = pyfh_limited_exp(-fabs(here - q.sums[i]));
        const pyfh_mask higher = pyfh_less(q.sums[i], here);
        const double old = pyfh_choose(higher, small, 1.0), w = pyfh_choose(higher, 1.0, small);
        q.sums[i] = pyfh_max(here, q.sums[i]);
        q.sums[n + i] = old * q.sums[n + i] + w;
        q.sums[2 * n + i] = old * q.sums[2 * n + i] + w * d;
        q.sums[3 * n + i] = old * q.sums[3 * n + i] + w * d * d;
        q.sums[4 * n + i] = old * q.sums[4 * n + i] + w * value;
        q.sums[5 * n + i] = old * q.sums[5 * n + i] + w * value * d;
        q.sums[6 * n + i] = old * q.sums[6 * n + i] + w * z;
    }
}

/* ---- The importance weight of a draw from the Gaussian approximation */

typedef struct {
    const double *mean, *curvature;            /* of the sites */
    double *gradient;
    const double *direction;                   /* in which the totals rake the cells */
    const double *own_precision;               /* of the own effects, in the approximation */
    double *df, *per_scale2;                   /* of their t, and 1/scale^2; NULL if they are normal */
    /* The predictor and its own effect as drawn; what raking adds; the predictor after that and
       after a stretch of the own effect's tails, which has the slope `stretch`. */
    double *eta, *own, *shift, *moved, *stretch, *stretch_turn;
    double *change;              /* of the own effect, in all */
    double *pull, *more_pull;    /* the prior's precision times the effects, and times `change` */
    double *leverage, *tilt;     /* of the totals */
    double *in_eta, *in_own, *scratch;
} pyfh_weight;

/* Over this many cells, the first term of the series below errs enough to pin df. With fewer, the
   second is left out, since its far tails can strand a chain. */
#define PYFH_MANY_CELLS 1000

/* Cornish and Fisher's series takes a normal towards a t, as far as the cell's data allow. */
PYFH_VECTOR(pyfh_move, (const pyfh_cells *c, const pyfh_weight *weight), (c, weight)) {
    const pyfh_weight w = *weight;
    PYFH_EACH(i, c->size) w.moved[i] = w.eta[i] + w.shift[i];
    const double second = c->areas >= 4 * PYFH_MANY_CELLS ? 1.0 / 6.0 : 0.0;
    if (w.df) PYFH_EACH(i, c->areas) {
        const double p = w.own_precision[i], v = w.own[i] + w.shift[i];
        const double left = w.curvature[i] / (p + w.curvature[i]);
        const double k = (1.0 - left * left) / (4.0 * w.df[i] + 4.0), square = p * v * v;
        const double k2 = second * k * k * (1.0 - left) * (1.0 - left);
        w.moved[i] += v * (k * (square - 3.0) + k2 * ((5.0 * square + 16.0) * square + 3.0));
        w.stretch[i] = 1.0 + 3.0 * k * (square - 1.0) + k2 * ((25.0 * square + 48.0) * square + 3.0);
        w.stretch_turn[i] = (6.0 * k + k2 * (100.0 * square + 96.0)) * p * v / w.stretch[i];
    }
}

/* t follows `moved`, which was at `scratch`, along its tangent. */
PYFH_VECTOR(pyfh_follow_tangents, (const pyfh_cells *cells, const pyfh_weight *weight), (cells, weight)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    PYFH_EACH(i, c.size) c.t[i] += c.slope[i] * (w.moved[i] - w.scratch[i]);
}

PYFH_VECTOR(pyfh_change, (const pyfh_cells *cells, const pyfh_weight *weight), (cells, weight)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    PYFH_EACH(i, c.size) w.change[i] = w.moved[i] - w.eta[i] + c.cut[i] * (c.t[i] - w.moved[i]);
}

/* Each of the next three adds to the density if `valued`, and otherwise to the slopes. */

/* When no own effect changes: the likelihood over the sites. */
PYFH_VECTOR(pyfh_weigh_sites, (const pyfh_cells *cells, const pyfh_weight *weight, int valued),
            (cells, weight, valued)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    if (valued) PYFH_EACH(i, c.size) {
        const double d = w.eta[i] - w.mean[i];
        c.density[i] -= d * (w.gradient[i] - 0.5 * w.curvature[i] * d);
    } else PYFH_EACH(i, c.size) {
        const double d = w.eta[i] - w.mean[i];
        w.in_eta[i] = c.score[i] * c.slope[i] - w.gradient[i] + w.curvature[i] * d;
    }
}

/* A t density over the normal one that stands for it. `in_own` gets its slope. */
PYFH_VECTOR(pyfh_weigh_tails, (const pyfh_cells *cells, const pyfh_weight *weight, int valued),
            (cells, weight, valued)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    if (valued) PYFH_EACH(i, c.areas) {
        const double v = w.own[i] + w.change[i], p = w.own_precision[i], df = w.df[i];
        c.density[i] += 0.5 * (p * v * v - (df + 1.0) * pyfh_ln(1.0 + w.per_scale2[i] / df * v * v) +
                               pyfh_ln(w.stretch[i] * w.stretch[i] * w.per_scale2[i] / p));
    } else PYFH_EACH(i, c.areas) {
        const double v = w.own[i] + w.change[i], per_scale2 = w.per_scale2[i], df = w.df[i];
        w.in_own[i] = v * (w.own_precision[i] - (df + 1.0) * per_scale2 / (df + per_scale2 * v * v));
    }
}

/* What the change of the own effects adds. `scratch` gets the slope in each cell's shift, times
   its direction. */
PYFH_VECTOR(pyfh_weigh_change, (const pyfh_cells *cells, const pyfh_weight *weight, int valued),
            (cells, weight, valued)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    if (valued) PYFH_EACH(i, c.size) {
        c.density[i] -= w.change[i] * (w.pull[i] + 0.5 * w.more_pull[i]);
    } else PYFH_EACH(i, c.size) {
        const double prior = w.in_own[i] - w.pull[i] - w.more_pull[i];
        const double more = c.cut[i] * (prior * (c.slope[i] - 1.0) + c.bend[i]) -
                            w.leverage[i] * w.direction[i] * c.rate[i] * c.turn[i];
        const double in_moved = prior + c.score[i] * c.slope[i] + more;
        const double stretched = in_moved * (w.stretch[i] - 1.0) + w.stretch_turn[i];
        w.in_eta[i] += more, w.in_own[i] += stretched;
        w.scratch[i] = (in_moved + stretched) * w.direction[i];
    }
}

/* Raking takes back part of any move. */
PYFH_VECTOR(pyfh_weigh_raking, (const pyfh_cells *cells, const pyfh_weight *weight), (cells, weight)) {
    const pyfh_cells c = *cells;
    const pyfh_weight w = *weight;
    PYFH_EACH(i, c.size) {
        const double back = w.tilt[i] * c.rate[i];
        w.in_eta[i] -= back, w.in_own[i] -= back * (w.stretch[i] - 1.0);
    }
}

/* ---- Arithmetic on whole arrays */

PYFH_VECTOR(pyfh_multiply_all, (const double *a, const double *b, ptrdiff_t n, double *out), (a, b, n, out)) {
    PYFH_EACH(i, n) out[i] = a[i] * b[i];
}

/* out = a + times b */
PYFH_VECTOR(pyfh_add_all, (const double *a, double times, const double *b, ptrdiff_t n, double *out),
            (a, times, b, n, out)) {
    PYFH_EACH(i, n) out[i] = a[i] + times * b[i];
}

/* The same over `count` rows, with a number for each lane. */
PYFH_VECTOR(pyfh_add_by_lane,
            (const double *a, const double *times, const double *b, ptrdiff_t count, double *out),
            (a, times, b, count, out)) {
    PYFH_EACH_MATRIX for (ptrdiff_t i = 0; i < count; i++)
        PYFH_AT(out, i) = PYFH_AT(a, i) + PYFH_AT(times, 0) * PYFH_AT(b, i);
}

/* Adds, by lane, `times` the sum of a (or of a b) over `count` rows. */
PYFH_VECTOR(pyfh_lane_sums, (const double *a, const double *b, double times, ptrdiff_t count, double *out),
            (a, b, times, count, out)) {
    PYFH_EACH_MATRIX {
        pyfh_quad sum = {0};
        for (ptrdiff_t i = 0; b && i < count; i++) sum += PYFH_AT(a, i) * PYFH_AT(b, i);
        for (ptrdiff_t i = 0; !b && i < count; i++) sum += PYFH_AT(a, i);
        PYFH_AT(out, 0) += times * sum;
    }
}

/* Adds to out a symmetric matrix times x. Its entry e is weights[term[e]] value[e]. */
PYFH_VECTOR(pyfh_add_terms,
            (ptrdiff_t count, const int *row, const int *column, const int *term, const double *value,
             const double *weights, const double *x, double *out),
            (count, row, column, term, value, weights, x, out)) {
    PYFH_EACH_MATRIX for (ptrdiff_t e = 0; e < count; e++)
        PYFH_AT(out, row[e]) += value[e] * PYFH_AT(weights, term[e]) * PYFH_AT(x, column[e]);
}

/* The same for a diagonal matrix, with the entries `value` at `place`. */
PYFH_VECTOR(pyfh_add_diagonal,
            (ptrdiff_t count, const int *place, const double *value, const double *x, double *out),
            (count, place, value, x, out)) {
    PYFH_EACH_MATRIX for (ptrdiff_t e = 0; e < count; e++)
        PYFH_AT(out, place[e]) += PYFH_AT(value, e) * PYFH_AT(x, place[e]);
}

/* out = Xb, for a dense X whose `rows` come in fours. */
PYFH_VECTOR(pyfh_dense_times, (const double *X, ptrdiff_t rows, ptrdiff_t p, const double *b, double *out),
            (X, rows, p, b, out)) {
    PYFH_EACH_MATRIX for (ptrdiff_t i = 0; i < rows; i += 4) {
        pyfh_quad sums[4] = {0};
        for (ptrdiff_t j = 0; j < p; j++) {
            PYFH_UNROLLED for (int k = 0; k < 4; k++) sums[k] += X[(i + k) * p + j] * PYFH_AT(b, j);
        }
        for (int k = 0; k < 4; k++) PYFH_AT(out, i + k) = sums[k];
    }
}

/* out += X'g */
PYFH_VECTOR(pyfh_add_transposed, (const double *X, ptrdiff_t rows, ptrdiff_t p, const double *g, double *out),
            (X, rows, p, g, out)) {
    PYFH_EACH_MATRIX for (ptrdiff_t i = rows - 4; i >= 0; i -= 4) {
        const pyfh_quad a = PYFH_AT(g, i), b = PYFH_AT(g, i + 1), c = PYFH_AT(g, i + 2), d = PYFH_AT(g, i + 3);
        const double *x = X + i * p;
        for (ptrdiff_t j = 0; j < p; j++)
            PYFH_AT(out, j) += (x[j] * a + x[p + j] * b) + (x[2 * p + j] * c + x[3 * p + j] * d);
    }
}

/* speed += time force, but by at most `most` in any coordinate. */
PYFH_VECTOR(pyfh_kick, (const double *force, double time, double most, ptrdiff_t n, double *speed),
            (force, time, most, n, speed)) {
    PYFH_EACH(i, n) speed[i] += pyfh_max(pyfh_min(time * force[i], most), -most);
}

/* The exact Hamiltonian flow of standard normals. `copy` gets the new z too. */
PYFH_VECTOR(pyfh_rotate, (double angle, ptrdiff_t n, double *z, double *speed, double *copy),
            (angle, n, z, speed, copy)) {
    const double along = cos(angle), across = sin(angle);
    PYFH_EACH(i, n) {
        const double old = z[i];
        copy[i] = z[i] = along * old + across * speed[i];
        speed[i] = along * speed[i] - across * old;
    }
}

/* Copies the lanes whose mask is set. */
PYFH_VECTOR(pyfh_keep, (const int64_t *mask, const double *from, ptrdiff_t count, double *to),
            (mask, from, count, to)) {
    const int64_t kept[4] = {mask[0], mask[1], mask[2], mask[3]};
    for (ptrdiff_t i = 0; i < 4 * count; i += 4) {
        PYFH_ROLLED for (int k = 0; k < 4; k++) to[i + k] = pyfh_choose(kept[k], from[i + k], to[i + k]);
    }
}

#endif
