/* The loops of _redraw.pyx, over the areas of one total. n is whole rows of lanes.

   A draw that is x from its anchor moves by distance * cap * x / (x + knee): not at all on the
   bound, and as a tilt would move it when far away. The knee has the sign of x. */
#ifndef PYFH_REDRAW_H
#define PYFH_REDRAW_H

#include <stddef.h>

#include "sums.h"

/* A row of numbers for each of these. */
typedef struct {
    double *lower, *upper, *weight, *anchor, *knee, *cap;
    double *usual, *lever; /* the mean at some typical parameters, and weight times the variance */
    double *theta, *centre, *sd, *precision, *drawn, *speed, *slope;
} pyfh_rows;

#define PYFH_EACH_AREA(row, k) \
    for (ptrdiff_t row = first; row < last; row += PYFH_LANES) PYFH_EACH_LANE(k)

/* Writes the precisions, and by about how much the sum's mean exceeds the usual one. */
PYFH_VECTOR(pyfh_pull, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double *out),
            (rows, first, last, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES] = {0};
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        r.precision[i] = 1.0 / (r.sd[i] * r.sd[i]);
        sum[k] += r.lever[i] * (r.centre[i] - r.usual[i]) * r.precision[i];
    }
    *out = pyfh_total(sum);
}

PYFH_VECTOR(pyfh_tilt, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double tilt),
            (rows, first, last, tilt)) {
    const pyfh_rows r = *rows;
    for (ptrdiff_t i = first; i < last; i++) r.centre[i] += tilt * r.weight[i] * (r.sd[i] * r.sd[i]);
}

/* The weighted sum of `drawn`, or NaN if theta lies beyond an anchor that stands in for a bound. */
PYFH_VECTOR(pyfh_sum, (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double *out),
            (rows, first, last, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES] = {0};
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        sum[k] += pyfh_choose(pyfh_less(r.theta[i], r.lower[i]), NAN, r.weight[i] * r.drawn[i]);
    }
    *out = pyfh_total(sum);
}

/* Moves `drawn` onto the amount, and theta off it by that distance plus `lead`. *out is the log
   weight of the first over that of the second, or NaN if either leaves its bounds. */
PYFH_VECTOR(pyfh_land,
            (const pyfh_rows *rows, ptrdiff_t first, ptrdiff_t last, double amount, double lead,
             double *out),
            (rows, first, last, amount, lead, out)) {
    const pyfh_rows r = *rows;
    double sum[PYFH_LANES], speed[PYFH_LANES], loss[PYFH_LANES];
    double new_stretch[PYFH_LANES], old_stretch[PYFH_LANES];
    pyfh_clear(sum), pyfh_clear(speed), pyfh_clear(loss);
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double x = r.drawn[i] - r.anchor[i], per = 1.0 / (x + r.knee[i]), ease = r.cap[i] * per;
        r.speed[i] = ease * x, r.slope[i] = ease * r.knee[i] * per;
        sum[k] += r.weight[i] * r.drawn[i], speed[k] += r.weight[i] * r.speed[i];
    }
    const double new_speed = pyfh_total(speed), distance = (amount - pyfh_total(sum)) / new_speed;
    const double back = distance + lead;
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) new_stretch[k] = old_stretch[k] = 1.0;
    pyfh_clear(speed);
    /* Short loops, so that the processor can overlap their long chains of operations. */
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double step = distance * r.speed[i], to = r.drawn[i] + step;
        double y = r.theta[i] - r.anchor[i], b = y - r.knee[i] - back * r.cap[i];
        double lost = r.precision[i] * step * (to + r.drawn[i] - 2.0 * r.centre[i]);
        loss[k] += pyfh_choose(pyfh_less(to, r.lower[i]) | pyfh_less(r.upper[i], to), NAN, lost);
        new_stretch[k] *= 1.0 + distance * r.slope[i];
        r.drawn[i] = to;
        /* Where theta came from solves a quadratic. */
        r.speed[i] = b, r.slope[i] = copysign(sqrt(b * b + 4.0 * r.knee[i] * y), r.knee[i]);
    }
    PYFH_EACH_AREA(row, k) {
        const ptrdiff_t i = row + k;
        double x = 0.5 * (r.speed[i] + r.slope[i]), per = 1.0 / (x + r.knee[i]);
        double own = r.cap[i] * x * per, step = back * own, from = r.theta[i] - step;
        double lost = r.precision[i] * step * (r.theta[i] + from - 2.0 * r.centre[i]);
        pyfh_mask below = pyfh_less(pyfh_min(from, r.theta[i]), r.lower[i]);
        loss[k] -= pyfh_choose(below | pyfh_less(r.upper[i], from), NAN, lost);
        old_stretch[k] *= r.slope[i] * per;
        speed[k] += r.weight[i] * own;
    }
    double ratio = pyfh_total(speed) / new_speed;
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) new_stretch[k] /= old_stretch[k];
    PYFH_UNROLLED for (int k = 0; k < PYFH_LANES; k++) ratio *= new_stretch[k];
    *out = log(ratio) - 0.5 * pyfh_total(loss);
}

#endif
