/* Random numbers, one at a time: the SFC64 generator and 1024-layer ziggurats. */
#ifndef PYFH_RNG_H
#define PYFH_RNG_H

#include <math.h>
#include <stdint.h>

#include "dispatch.h"

#define PYFH_LAYERS 1024
#define PYFH_BLOCK 128 /* values that bulk.h makes at a time */
#define PYFH_ULP (1.0 / 4503599627370496.0) /* 2^-52 */

enum { PYFH_NORMAL, PYFH_EXPONENTIAL, PYFH_KINDS };

/* Layers of equal area under a decreasing density. Layer i is edge[i] wide and lies wholly
   under the curve as far as edge[i + 1]. Layer 0 stands for the base together with the tail. */
typedef struct {
    double edge[PYFH_KINDS][PYFH_LAYERS + 1];
    double height[PYFH_KINDS][PYFH_LAYERS + 1];
} pyfh_ziggurats;

typedef struct {
    uint64_t state[4];
    uint64_t lanes[3][PYFH_LANES], counter; /* further generators, stepped together by bulk.h */
    const pyfh_ziggurats *tables;
    double credit[PYFH_BLOCK]; /* standard exponentials for truncated.h; zero until it first runs */
} pyfh_rng;

/* One step, of one generator or of a vector of them. */
#define PYFH_SFC64(word, a, b, c, counter) \
    (word = a + b + counter, a = b ^ (b >> 11), b = c + (c << 3), c = ((c << 24) | (c >> 40)) + word)

PYFH_INLINE uint64_t pyfh_word(pyfh_rng *rng) {
    uint64_t word, *s = rng->state;
    PYFH_SFC64(word, s[0], s[1], s[2], s[3]++);
    return word;
}

/* A word's top 52 bits, in [0, 1). Its low 10 bits are left to choose a layer. */
PYFH_INLINE double pyfh_fraction(uint64_t word) {
    return pyfh_from_bits(word >> 12 | 0x3FF0000000000000ULL) - 1.0;
}

/* The same in (-1, 1). Setting the last bit makes it symmetric about zero. */
PYFH_INLINE double pyfh_signed_fraction(uint64_t word) {
    return pyfh_from_bits(word >> 12 | 0x4000000000000001ULL) - 3.0;
}

/* Uniform on the open interval (0, 1). */
PYFH_INLINE double pyfh_uniform(pyfh_rng *rng) {
    return pyfh_fraction(pyfh_word(rng)) + 0.5 * PYFH_ULP;
}

PYFH_INLINE double pyfh_density(int kind, double x) {
    return exp(kind == PYFH_NORMAL ? -0.5 * x * x : -x);
}

/* Finishes a draw x that fell outside the inner rectangle of its layer. */
PYFH_COLD double pyfh_ziggurat_edge(pyfh_rng *rng, int kind, int layer, double x) {
    const double *edge = rng->tables->edge[kind], *height = rng->tables->height[kind];
    for (;;) {
        if (layer == 0) {
            if (kind == PYFH_EXPONENTIAL) return edge[1] - log(pyfh_uniform(rng));
            for (;;) { /* Marsaglia's (1964) normal tail */
                double excess = -log(pyfh_uniform(rng)) / edge[1];
                if (-2.0 * log(pyfh_uniform(rng)) > excess * excess)
                    return copysign(edge[1] + excess, x);
            }
        }
        if (height[layer] + pyfh_uniform(rng) * (height[layer + 1] - height[layer]) <
            pyfh_density(kind, x))
            return x;
        uint64_t word = pyfh_word(rng);
        layer = word & (PYFH_LAYERS - 1);
        x = edge[layer] * (kind == PYFH_NORMAL ? pyfh_signed_fraction(word) : pyfh_fraction(word));
        if (fabs(x) < edge[layer + 1]) return x;
    }
}

/* The draw that `word` and its `fraction` stand for. */
PYFH_INLINE double pyfh_ziggurat(pyfh_rng *rng, const double *edge, int kind, uint64_t word,
                                 double fraction) {
    size_t layer = word & (PYFH_LAYERS - 1);
    double x = fraction * edge[layer];
    return PYFH_RARELY(fabs(x) >= edge[layer + 1]) ? pyfh_ziggurat_edge(rng, kind, layer, x) : x;
}

PYFH_INLINE double pyfh_normal(pyfh_rng *rng) {
    uint64_t word = pyfh_word(rng);
    return pyfh_ziggurat(rng, rng->tables->edge[PYFH_NORMAL], PYFH_NORMAL, word,
                         pyfh_signed_fraction(word));
}

PYFH_INLINE double pyfh_exponential(pyfh_rng *rng) {
    uint64_t word = pyfh_word(rng);
    return pyfh_ziggurat(rng, rng->tables->edge[PYFH_EXPONENTIAL], PYFH_EXPONENTIAL, word,
                         pyfh_fraction(word));
}

PYFH_INLINE int pyfh_gamma_accepts(double d, double z, double cube, double u) {
    return !(cube <= 0.0 || log(u) >= 0.5 * z * z + d * (1.0 - cube + log(cube)));
}

/* Gamma(shape, rate 1), by Marsaglia and Tsang (2000). */
PYFH_INLINE double pyfh_gamma(pyfh_rng *rng, double shape) {
    double boost = 1.0;
    if (PYFH_RARELY(shape < 1.0)) {
        boost = exp(-pyfh_exponential(rng) / shape);
        shape += 1.0;
    }
    double d = shape - 1.0 / 3.0, c = 1.0 / sqrt(9.0 * d);
    for (;;) {
        double z = pyfh_normal(rng), v = 1.0 + c * z, u = pyfh_uniform(rng), z2 = z * z;
        if (v <= 0.0) continue;
        v = v * v * v;
        if (u < 1.0 - 0.0331 * z2 * z2 || pyfh_gamma_accepts(d, z, v, u)) return d * v * boost;
    }
}

/* The Metropolis-Hastings decision: true with probability min(1, exp(log_ratio)); NaN rejects. */
PYFH_INLINE int pyfh_accept(pyfh_rng *rng, double log_ratio) {
    return pyfh_exponential(rng) >= -log_ratio;
}

#endif
