/* A normal's upper tail, from a standard exponential and two tables of straight lines.

   With H(x) = -log(1 - Phi(x)), a normal beyond a is H^-1(H(a) + e). Tangents stand in for H and
   slightly bent chords for its inverse. Together they fall short, so a try may fall just below a; and
   the density of the tries is within a factor of exp(PYFH_MOST_LOSS) of the normal's, which a rare
   test mends. */
#ifndef PYFH_HAZARD_H
#define PYFH_HAZARD_H

#include "bulk.h"

#define PYFH_MOST_LOSS 0.005
/* Tangents touch at each sixteenth from here. The first is zero instead: the whole normal. */
#define PYFH_SHALLOWEST (-3.0625)
#define PYFH_DEEPEST 12.0
#define PYFH_TANGENTS 242
/* 64 chords span each doubling of H, from here to beyond H(PYFH_DEEPEST) plus any exponential. */
#define PYFH_LEAST_HAZARD (1.0 / 1024)
#define PYFH_CHORDS (17 * 64)

static double pyfh_tangents[PYFH_TANGENTS][2], pyfh_chords[PYFH_CHORDS][2];

/* H(x), and its slope. */
static double pyfh_hazard(double x, double *slope) {
    double tail = 0.5 * erfc(x * 0.7071067811865476);
    *slope = 0.3989422804014327 * exp(-0.5 * x * x) / tail;
    return -log(tail);
}

static void pyfh_build_hazards(void) {
    double slope, x = PYFH_SHALLOWEST, last_x = 0.0, last_h = 0.0;
    for (int k = 1; k < PYFH_TANGENTS; k++) {
        double a = PYFH_SHALLOWEST + k / 16.0, h = pyfh_hazard(a, &slope);
        /* Lowered by more than any bent chord overshoots. */
        pyfh_tangents[k][0] = 0.99998 * (h - slope * a), pyfh_tangents[k][1] = 0.99998 * slope;
    }
    for (int k = 0; k <= PYFH_CHORDS; k++) {
        double h = ldexp(PYFH_LEAST_HAZARD * (1.0 + k % 64 / 64.0), k / 64), gap;
        do {
            gap = h - pyfh_hazard(x, &slope);
            x += gap / slope;
        } while (fabs(gap) > 1e-7 * h);
        if (k) {
            slope = (x - last_x) / (h - last_h);
            pyfh_chords[k - 1][0] = x - slope * h, pyfh_chords[k - 1][1] = slope;
        }
        last_x = x, last_h = h;
    }
}

/* For a depth within the table. Adding 2^48 leaves the nearest sixteenth in the low bits. */
PYFH_INLINE uint64_t pyfh_tangent_at(double depth) {
    return pyfh_bits(depth + (281474976710656.0 - PYFH_SHALLOWEST)) & 255;
}

/* The exponent and six leading bits of h, which is at least PYFH_LEAST_HAZARD. */
PYFH_INLINE uint64_t pyfh_chord_at(double h) {
    return (pyfh_bits(h) >> 46) - (pyfh_bits(PYFH_LEAST_HAZARD) >> 46);
}

/* Where to read h's chord, so that it curves about as H's inverse does; and that place's slope. */
PYFH_INLINE double pyfh_bent(double h, double *slope) {
    const uint64_t one_chord = (uint64_t)1 << 46, first = pyfh_bits(h) & -one_chord;
    double past = h - pyfh_from_bits(first), left = pyfh_from_bits(first + one_chord) - h;
    double bend = 0.35 / h;
    *slope = 1.0 + bend * (left - past - past * left / h);
    return h + bend * past * left;
}

/* The try at h, of at least PYFH_LEAST_HAZARD, is to be kept with probability exp(-loss). */
PYFH_INLINE double pyfh_chord_loss(double h) {
    const double *chord = pyfh_chords[pyfh_chord_at(h)];
    double slope, x = chord[0] + chord[1] * pyfh_bent(h, &slope);
    return 0.5 * x * x - h - log(0.3989422804014327 * chord[1] * slope) + 0.5 * PYFH_MOST_LOSS;
}

#endif
