/* The loops of _redraw.pyx, over the areas of one total, which are whole rows of lanes.

   An area is measured by x = sign * theta - anchor, which is zero on its nearer bound. A draw moves
   by distance * cap * x / (x + knee): not at all on the bound, and far away as a tilt moves it. */
#ifndef PYFH_REDRAW_H
#define PYFH_REDRAW_H

#include <stddef.h>

#include "areas.h"

/* A row of numbers for each of these. */
typedef struct {
    double *sign, *anchor, *width, *weight, *knee, *cap;
    double *usual, *lever; /* x's mean at some typical parameters, and weight times its variance */
    const double *theta, *centre, *sd; /* the chain's areas, and their conditional normals */
    double *x, *proposal, *per_sd, *depth, *drawn, *speed, *slope;
} pyfh_rows;

#define PYFH_EACH_AREA(row, k) \
    for (ptrdiff_t row = first; row < last; row += PYFH_LANES) PYFH_EACH_LANE(k)

/* As pyfh_conditionals. While it waits for their roots it also fills
   `out` with standard variates of this kind. */
PYFH_VECTOR(pyfh_conditionals_and_variates,
            (const pyfh_state *s, double *centre, double *sd, int kind, double *out),
            (s, centre, sd, kind, out)) {
    const int work = PYFH_PREDICT | PYFH_CONDITIONAL;
    pyfh_state with = *s;
    with.normals = out;
    if (kind == PYFH_NORMAL) pyfh_pass(&with, work | PYFH_NORMALS, centre, sd);
    else pyfh_pass(&with, work | PYFH_EXPONENTIALS, centre, sd);
}

/* Writes `x`, `per_sd` and `depth`. *out is about how far the sum's mean lies above the usual one. */
PYFH_VECTOR(pyfh_pull, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double *out),
            (rows, first, last, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES] = {0};
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        const double centre = r.sign[i] * r.centre[i] - r.anchor[i], per_sd = 1.0 / r.sd[i];
        sum[k] += r.lever[i] * (centre - r.usual[i]) * per_sd * per_sd;
        r.x[i] = r.sign[i] * r.theta[i] - r.anchor[i];
        r.per_sd[i] = per_sd, r.depth[i] = -centre * per_sd;
    }
    *out = pyfh_total(sum);
}

PYFH_VECTOR(pyfh_tilt, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double tilt),
            (rows, first, last, tilt)) {
    const pyfh_rows r = *rows;
    PYFH_EACH_AREA(row, k) r.depth[row + k] -= tilt * r.weight[row + k] * r.sd[row + k];
}

/* From the standard normals in `drawn`, writes the `proposal`. *out is the sum of weight * x,
   or NaN if the draw is beyond a far bound, or the chain behind an anchor that is no bound. */
PYFH_VECTOR(pyfh_place, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double *out),
            (rows, first, last, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES] = {0};
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        const double x = r.sd[i] * (r.drawn[i] - r.depth[i]);
        sum[k] += pyfh_choose(pyfh_less(pyfh_min(r.width[i] - x, r.x[i]), 0.0), NAN, r.weight[i] * x);
        r.proposal[i] = r.sign[i] * (x + r.anchor[i]);
    }
    *out = pyfh_total(sum);
}

/* The same, but it first moves the draw onto the amount, and the chain's x off it by that distance
   plus `lead`. *out is the log weight of the first over that of the second, or NaN. */
PYFH_VECTOR(pyfh_land,
            (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double amount, double lead,
             double *out),
            (rows, first, last, amount, lead, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES], speed[PYFH_LANES], loss[PYFH_LANES], margin[PYFH_LANES];
    double new_stretch[PYFH_LANES], old_stretch[PYFH_LANES];
    pyfh_clear(sum), pyfh_clear(speed), pyfh_clear(loss), pyfh_clear(margin);
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double x = r.sd[i] * (r.drawn[i] - r.depth[i]), per = 1.0 / (x + r.knee[i]);
        double ease = r.cap[i] * per, own = ease * x;
        sum[k] += r.weight[i] * x, speed[k] += r.weight[i] * own;
        r.proposal[i] = x, r.speed[i] = own, r.slope[i] = ease * r.knee[i] * per;
    }
    const double new_speed = pyfh_total(speed), distance = (amount - pyfh_total(sum)) / new_speed;
    const double back = distance + lead;
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) new_stretch[k] = old_stretch[k] = 1.0;
    pyfh_clear(speed);
    /* Short loops, so that the processor can overlap their long chains of operations. */
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double step = distance * r.speed[i], to = r.proposal[i] + step, sds = step * r.per_sd[i];
        double x = r.x[i], b = x - r.knee[i] - back * r.cap[i];
        loss[k] += sds * (r.drawn[i] + 0.5 * sds);
        new_stretch[k] *= 1.0 + distance * r.slope[i];
        margin[k] = pyfh_min(margin[k], pyfh_min(pyfh_min(to, x), r.width[i] - to));
        r.proposal[i] = r.sign[i] * (to + r.anchor[i]);
        /* Where x came from solves a quadratic. */
        r.speed[i] = b, r.slope[i] = sqrt(b * b + 4.0 * r.knee[i] * x);
    }
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double from = 0.5 * (r.speed[i] + r.slope[i]), per = 1.0 / (from + r.knee[i]);
        double own = r.cap[i] * from * per, sds = back * own * r.per_sd[i];
        loss[k] -= sds * (r.x[i] * r.per_sd[i] + r.depth[i] - 0.5 * sds);
        old_stretch[k] *= r.slope[i] * per;
        speed[k] += r.weight[i] * own;
    }
    double ratio = pyfh_total(speed) / new_speed;
    PYFH_EACH_LANE(k) new_stretch[k] /= old_stretch[k];
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) ratio *= new_stretch[k];
    *out = pyfh_total(margin) < 0.0 ? NAN : log(ratio) - pyfh_total(loss);
}

#endif
