/* Loops for the log and logit scales, on which eta = offset + unit * theta. */
#ifndef PYFH_LINKS_H
#define PYFH_LINKS_H

#include "exp.h"

/* Products of two such values stay finite. */
PYFH_INLINE double pyfh_limited_exp(double x) { return pyfh_exp(pyfh_max(pyfh_min(x, 300.0), -300.0)); }

PYFH_VECTOR(pyfh_from_link,
            (const double *offset, const double *unit, int logit, const double *theta, ptrdiff_t n,
             double *__restrict value, double *__restrict slope),
            (offset, unit, logit, theta, n, value, slope)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double odds = pyfh_limited_exp(offset[i] + unit[i] * theta[i]);
        double rest = 1.0 / (1.0 + logit * odds);
        value[i] = odds * rest, slope[i] = unit[i] * odds * rest * rest;
    }
}

PYFH_VECTOR(pyfh_to_link,
            (const double *offset, const double *unit, int logit, const double *value, ptrdiff_t n,
             double *__restrict theta),
            (offset, unit, logit, value, n, theta)) {
    for (ptrdiff_t i = 0; i < n; i++)
        theta[i] = (pyfh_ln(value[i] / (1.0 - logit * value[i])) - offset[i]) / unit[i];
}

/* events * eta - size * b(eta), where b is log(1 + exp) under the logit, and exp under the log. */
PYFH_VECTOR(pyfh_count_densities,
            (const double *offset, const double *unit, int logit, const double *events,
             const double *size, const double *theta, ptrdiff_t n, double *__restrict out),
            (offset, unit, logit, events, size, theta, n, out)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double eta = offset[i] + unit[i] * theta[i];
        if (logit) {
            double softplus = pyfh_max(eta, 0.0) + pyfh_ln(1.0 + pyfh_limited_exp(-fabs(eta)));
            out[i] = events[i] * eta - size[i] * softplus;
        } else {
            out[i] = events[i] * eta - size[i] * pyfh_limited_exp(eta);
        }
    }
}

PYFH_VECTOR(pyfh_count_slopes,
            (const double *offset, const double *unit, int logit, const double *events,
             const double *size, const double *theta, ptrdiff_t n, double *__restrict out),
            (offset, unit, logit, events, size, theta, n, out)) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double odds = pyfh_limited_exp(offset[i] + unit[i] * theta[i]);
        out[i] = unit[i] * (events[i] - size[i] * odds / (1.0 + logit * odds));
    }
}

#endif
