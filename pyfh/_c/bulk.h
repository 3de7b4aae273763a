/* Random numbers by the array. Several generators step together, and branches are rare. */
#ifndef PYFH_BULK_H
#define PYFH_BULK_H

#include <stddef.h>

#include "lookup.h"
#include "rng.h"

#ifdef PYFH_X86
/* pyfh_words with the generators in registers, where compilers do not keep them. */
PYFH_AVX2 void pyfh_words_avx2(pyfh_rng *rng, uint64_t *words, int n) {
    typedef uint64_t four __attribute__((vector_size(32), aligned(8)));
    four *s = (four *)rng->lanes, *out = (four *)words;
    four a[2] = {s[0], s[1]}, b[2] = {s[2], s[3]}, c[2] = {s[4], s[5]};
    four counter = (four){0} + rng->counter;
    for (int row = 0; row < n; row += PYFH_LANES, out += 2, counter += 1) {
        PYFH_SFC64(out[0], a[0], b[0], c[0], counter);
        PYFH_SFC64(out[1], a[1], b[1], c[1], counter);
    }
    s[0] = a[0], s[1] = a[1], s[2] = b[0], s[3] = b[1], s[4] = c[0], s[5] = c[1];
    rng->counter = counter[0];
}

PYFH_AVX2 unsigned pyfh_bits_avx2(const pyfh_mask *masks) {
    return _mm256_movemask_pd(_mm256_loadu_pd((const double *)masks)) +
           16 * _mm256_movemask_pd(_mm256_loadu_pd((const double *)masks + 4));
}

/* Half of pyfh_layer_row. */
PYFH_AVX2 unsigned pyfh_layer_four(int kind, const double *edge, const uint64_t *words, double *x) {
    __m256d fraction = _mm256_or_pd(
        _mm256_castsi256_pd(_mm256_srli_epi64(_mm256_loadu_si256((const __m256i *)words), 12)),
        _mm256_set1_pd(kind == PYFH_NORMAL ? 2.0 + 2.0 * PYFH_ULP : 1.0));
    fraction -= kind == PYFH_NORMAL ? 3.0 : 1.0;
#define PYFH_EDGES(k) edge + (words[k] & (PYFH_LAYERS - 1))
    __m256d outer, inner;
    pyfh_four_pairs(PYFH_EDGES(0), PYFH_EDGES(1), PYFH_EDGES(2), PYFH_EDGES(3), &outer, &inner);
    __m256d wide = fraction * outer;
    __m256d size = kind == PYFH_NORMAL ? _mm256_andnot_pd(_mm256_set1_pd(-0.0), wide) : wide;
    _mm256_storeu_pd(x, wide);
    return _mm256_movemask_pd(_mm256_cmp_pd(size, inner, _CMP_GE_OQ));
}
#endif

/* Writes n words, rounded up to whole rows of lanes. */
PYFH_INLINE void pyfh_words(pyfh_rng *rng, uint64_t *__restrict words, int n) {
#ifdef PYFH_X86
    if (pyfh_level) {
        pyfh_words_avx2(rng, words, n);
        return;
    }
#endif
    for (int row = 0; row < n; row += PYFH_LANES, rng->counter++) PYFH_EACH_LANE(k)
        PYFH_SFC64(words[row + k], rng->lanes[0][k], rng->lanes[1][k], rng->lanes[2][k], rng->counter);
}

PYFH_INLINE int pyfh_lowest_bit(uint64_t word) {
#if defined(__GNUC__)
    return __builtin_ctzll(word);
#else
    int i = 0;
    while (!(word >> i & 1)) i++;
    return i;
#endif
}

/* Lists the places of the masks that are set, among up to a block, and returns their number. */
PYFH_INLINE int pyfh_where(pyfh_mask *masks, int n, int *places) {
    int found = 0;
    for (; n % PYFH_LANES; n++) masks[n] = 0;
    for (int first = 0; first < n; first += 64) {
        uint64_t bits = 0;
        int i = n < first + 64 ? n : first + 64;
#ifdef PYFH_X86
        for (; pyfh_level && i > first; i -= PYFH_LANES) bits = bits << 8 | pyfh_bits_avx2(masks + i - 8);
#endif
        for (; i > first; i--) bits = 2 * bits - masks[i - 1];
        for (; bits; bits &= bits - 1) places[found++] = first + pyfh_lowest_bit(bits);
    }
    return found;
}

/* The ziggurat's first step for a row of words. Returns a bit for each value that fell outside its
   layer's inner rectangle. `level` is pyfh_level. */
PYFH_INLINE uint64_t pyfh_layer_row(int level, int kind, const double *edge, const uint64_t *words,
                                    double *x) {
    uint64_t outside = 0;
#ifdef PYFH_X86
    if (level)
        return pyfh_layer_four(kind, edge, words, x) + 16 * pyfh_layer_four(kind, edge, words + 4, x + 4);
#endif
    for (int k = 0; k < PYFH_LANES; k++) {
        size_t layer = words[k] & (PYFH_LAYERS - 1);
        x[k] = edge[layer] *
               (kind == PYFH_NORMAL ? pyfh_signed_fraction(words[k]) : pyfh_fraction(words[k]));
        if (PYFH_RARELY(fabs(x[k]) >= edge[layer + 1])) outside |= 1u << k;
    }
    return outside;
}

/* A block's words, and the bits that pyfh_layer_row gave for them. */
typedef struct {
    PYFH_ALIGNED uint64_t words[PYFH_BLOCK];
    uint8_t outside[PYFH_BLOCK / PYFH_LANES];
} pyfh_layers;

PYFH_INLINE void pyfh_begin_block(pyfh_rng *rng, pyfh_layers *block, int n) {
    memset(block->outside, 0, sizeof block->outside);
    pyfh_words(rng, block->words, n);
}

/* Writes the row that starts at place `i` of the block. */
PYFH_INLINE void pyfh_block_row(int level, int kind, const double *edge, pyfh_layers *block, size_t i,
                                double *x) {
    block->outside[i / PYFH_LANES] = pyfh_layer_row(level, kind, edge, block->words + i, x);
}

PYFH_INLINE void pyfh_finish_block(pyfh_rng *rng, int kind, const pyfh_layers *block, double *x) {
    PYFH_UNROLLED for (int first = 0; first < PYFH_BLOCK; first += 64) {
        uint64_t outside = 0;
        PYFH_UNROLLED for (int row = 0; row < 8; row++)
            outside |= (uint64_t)block->outside[first / PYFH_LANES + row] << 8 * row;
        for (; outside; outside &= outside - 1) {
            int i = first + pyfh_lowest_bit(outside);
            x[i] = pyfh_ziggurat_edge(rng, kind, (int)(block->words[i] & (PYFH_LAYERS - 1)), x[i]);
        }
    }
}

/* Writes up to a block of normals or exponentials, rounded up to whole rows of lanes. */
PYFH_INLINE void pyfh_block(pyfh_rng *rng, int kind, double *__restrict out, int n) {
    const double *edge = rng->tables->edge[kind];
    pyfh_layers block;
    pyfh_begin_block(rng, &block, n);
    for (size_t i = 0, end = n, level = pyfh_level; i < end; i += PYFH_LANES)
        pyfh_block_row(level, kind, edge, &block, i, out + i);
    pyfh_finish_block(rng, kind, &block, out);
}

PYFH_INLINE void pyfh_fill(pyfh_rng *rng, int kind, double *out, ptrdiff_t n) {
    double spare[PYFH_BLOCK];
    for (; n > 0; n -= PYFH_BLOCK, out += PYFH_BLOCK) {
        const int count = n < PYFH_BLOCK ? n : PYFH_BLOCK;
        pyfh_block(rng, kind, count % PYFH_LANES ? spare : out, count);
        if (count % PYFH_LANES) memcpy(out, spare, count * sizeof(double));
    }
}

PYFH_VECTOR(pyfh_fill_normal, (pyfh_rng *rng, double *out, ptrdiff_t n), (rng, out, n)) {
    pyfh_fill(rng, PYFH_NORMAL, out, n);
}

PYFH_VECTOR(pyfh_fill_exponential, (pyfh_rng *rng, double *out, ptrdiff_t n), (rng, out, n)) {
    pyfh_fill(rng, PYFH_EXPONENTIAL, out, n);
}

/* Gamma(shape, rate 1). Most values pass the quick test of Marsaglia and Tsang together.
   `step` is 1 / sqrt(9 shape - 3), or NULL to have it worked out. */
PYFH_VECTOR(pyfh_fill_gamma,
            (pyfh_rng *rng, const double *shape, const double *step, double *__restrict out,
             ptrdiff_t n),
            (rng, shape, step, out, n)) {
    for (; n > 0; n -= PYFH_BLOCK, shape += PYFH_BLOCK, out += PYFH_BLOCK) {
        const int count = n < PYFH_BLOCK ? n : PYFH_BLOCK;
        double z[PYFH_BLOCK], steps[PYFH_BLOCK];
        const double *c = step ? step : steps;
        if (step) step += count;
        else for (int i = 0; i < count; i++) steps[i] = 1.0 / sqrt(9.0 * shape[i] - 3.0);
        uint64_t words[PYFH_BLOCK];
        pyfh_mask doubtful[PYFH_BLOCK];
        int place[PYFH_BLOCK];
        pyfh_block(rng, PYFH_NORMAL, z, count);
        pyfh_words(rng, words, count);
        for (int i = 0; i < count; i++) {
            double d = shape[i] - 1.0 / 3.0, x = z[i] * c[i], v = 1.0 + x, x2 = x * x;
            /* Minus the log of the acceptance probability is at most 3 d x^4 / (4 min(v, 1)). */
            pyfh_mask passed = pyfh_less(0.75 * d * x2 * x2,
                                         (1.0 - pyfh_fraction(words[i])) * pyfh_min(v, 1.0));
            out[i] = d * v * v * v;
            doubtful[i] = ~passed | pyfh_less(shape[i], 1.0);
        }
        for (int k = 0, found = pyfh_where(doubtful, count, place); k < found; k++) {
            int i = place[k];
            double d = shape[i] - 1.0 / 3.0;
            if (shape[i] < 1.0 || !pyfh_gamma_accepts(d, z[i], out[i] / d, pyfh_fraction(words[i])))
                out[i] = pyfh_gamma(rng, shape[i]);
        }
    }
}

#endif
