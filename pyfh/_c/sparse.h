/* Four sparse symmetric matrices with one pattern, factored side by side as L S L'.

   S is a diagonal of signs. Every entry is four doubles, one for each matrix. A column of L
   starts with the reciprocal of its diagonal entry. A supernode is a run of columns of one sign
   that have the same rows below the run. */
#ifndef PYFH_SPARSE_H
#define PYFH_SPARSE_H

#include <math.h>
#include <stddef.h>

#include "dispatch.h"

#define PYFH_WIDEST 32
#define PYFH_CORNER_BLOCK 12 /* with 100 coefficients, so many columns fill the fastest cache */

typedef struct {
    int size, supernodes;
    int negative, border; /* the columns from `negative` up to `border` have the sign -1 */
    const int *start;     /* by column: its first entry */
    const int *row;       /* by entry */
    const int *first;     /* by supernode: its first column */
    const int *owner;     /* by column: its supernode */
    /* For each supernode in turn, and each later one that it updates: how far from the end of that
       one's columns each remaining row is. `back_start` is by supernode. */
    const int *back;
    const ptrdiff_t *back_start;
} pyfh_pattern;

/* The code below is written for one matrix. It runs once on vectors, or else four times. */
#if defined(__GNUC__) && !defined(PYFH_NO_QUADS)
typedef double pyfh_quad __attribute__((vector_size(32), aligned(8), may_alias));
#define PYFH_EACH_MATRIX
#define PYFH_AT(x, i) (((pyfh_quad *)(x))[i])
#define PYFH_ROOT(q) ((pyfh_quad){sqrt(q[0]), sqrt(q[1]), sqrt(q[2]), sqrt(q[3])})
#else
typedef double pyfh_quad;
#define PYFH_EACH_MATRIX for (int lane = 0; lane < 4; lane++)
#define PYFH_AT(x, i) ((x)[4 * (ptrdiff_t)(i) + lane])
#define PYFH_ROOT(q) sqrt(q)
#endif

/* out = base (or zero) + the sum of weights[k] times term k, whose entries run up to ends[k]. The
   first `fixed` entries are in no term, and are simply added. */
PYFH_VECTOR(pyfh_assemble,
            (ptrdiff_t entries, const double *base, int fixed, int terms, const int *ends,
             const int *place, const double *value, const double *weights, double *out),
            (entries, base, fixed, terms, ends, place, value, weights, out)) {
    if (base) memcpy(out, base, 4 * entries * sizeof *out);
    else memset(out, 0, 4 * entries * sizeof *out);
    PYFH_EACH_MATRIX {
        for (int e = 0; e < fixed; e++) PYFH_AT(out, place[e]) += value[e];
        for (int k = 0, e = fixed; k < terms; k++) {
            const pyfh_quad weight = PYFH_AT(weights, k);
            for (; e < ends[k]; e++) PYFH_AT(out, place[e]) += weight * value[e];
        }
    }
}

/* Independent nodes, whose variances are the sums of weights[k] times row k of `shapes`. Their
   precisions go to `own`, and are added to `out` at `place`. */
PYFH_VECTOR(pyfh_add_own,
            (int count, int kinds, const double *shapes, const double *weights, const int *place,
             double *own, double *out),
            (count, kinds, shapes, weights, place, own, out)) {
    PYFH_EACH_MATRIX for (int i = 0; i < count; i++) {
        pyfh_quad variance = {0};
        for (int k = 0; k < kinds; k++)
            variance += PYFH_AT(weights, k) * shapes[(ptrdiff_t)k * count + i];
        PYFH_AT(out, place[i]) += PYFH_AT(own, i) = 1.0 / variance;
    }
}

/* A column that is updated. The row with r rows from there on is at `end` - back[-r], or at
   `end` - r if `back` is NULL. */
typedef struct {
    int end;
    const int *back;
} pyfh_target;

/* Subtracts a tile of products, which stays in registers: `rows` rows, of which the first is
   `left` from the end, in `columns` targets. The first target's own row is `count` from it. */
PYFH_INLINE void pyfh_tile(double *L, const int *ends, int width, int count, int left, double sign,
                           const pyfh_target *to, const int columns, const int rows) {
    PYFH_EACH_MATRIX {
        pyfh_quad sums[8] = {0};
        for (int k = 0; k < width; k++) {
            const double *own = L + 4 * (ptrdiff_t)(ends[k] - count), *x = own + 4 * (count - left);
            PYFH_UNROLLED for (int e = 0; e < columns * rows; e++)
                sums[e] += PYFH_AT(own, e / rows) * PYFH_AT(x, e % rows);
        }
        PYFH_UNROLLED for (int e = 0; e < columns * rows; e++) {
            const int c = e / rows, r = left - e % rows;
            if (!c || r <= count - c) PYFH_AT(L, to[c].end - (to[c].back ? to[c].back[-r] : r)) -= sign * sums[e];
        }
    }
}

/* Updates 1 or 4 `columns` from `width` earlier ones, which end at ends[k]. Their last `count` rows
   are those of the columns, and then those below. */
PYFH_INLINE void pyfh_update(double *L, const int *ends, int width, int count, double sign,
                             const pyfh_target *to, const int columns) {
    const int rows = columns == 1 ? 4 : 2;
    int left = count;
    for (; left >= rows; left -= rows) pyfh_tile(L, ends, width, count, left, sign, to, columns, rows);
    for (; left; left--) pyfh_tile(L, ends, width, count, left, sign, to, columns, 1);
}

/* The same of a run of `columns`, which end at `end` and have no other rows. */
PYFH_INLINE void pyfh_update_run(double *L, const int *ends, int width, int count, double sign,
                                 const int *end, int columns) {
    for (; columns >= 4; columns -= 4, count -= 4, end += 4) {
        const pyfh_target to[4] = {{end[0], NULL}, {end[1], NULL}, {end[2], NULL}, {end[3], NULL}};
        pyfh_update(L, ends, width, count, sign, to, 4);
    }
    for (int c = 0; c < columns; c++) pyfh_update(L, ends, width, count - c, sign, &(pyfh_target){end[c], NULL}, 1);
}

PYFH_INLINE double pyfh_sign(const pyfh_pattern *p, int column) {
    return column >= p->negative && column < p->border ? -1.0 : 1.0;
}

/* In place. The last column is only updated, so it ends as a Schur complement.

   Every column has the rows of the border, so a block of columns updates that corner at once. */
PYFH_VECTOR(pyfh_factor, (const pyfh_pattern *p, double *L), (p, L)) {
    const int *start = p->start, dense = p->size - p->border;
    for (int node = 0, waiting = 0; node < p->supernodes - 1; node++) {
        const int first = p->first[node], next = p->first[node + 1], width = next - first;
        const int *ends = start + first + 1, *back = p->back + p->back_start[node];
        const double sign = pyfh_sign(p, first);
        for (int k = 0; k < width; k++) {
            const int top = ends[k - 1], end = ends[k];
            /* A column is updated from the earlier fours with its own four, and then from that. */
            if (k % 4) pyfh_update_run(L, ends + k - k % 4, k % 4, end - top, sign, ends + k, 1);
            else if (k) pyfh_update_run(L, ends, k, end - top, sign, ends + k, width - k < 4 ? width - k : 4);
            PYFH_EACH_MATRIX {
                const pyfh_quad pivot = sign * PYFH_AT(L, top), scale = 1.0 / PYFH_ROOT(pivot);
                const pyfh_quad signed_scale = sign * scale;
                PYFH_AT(L, top) = scale;
                for (int e = top + 1; e < end; e++) PYFH_AT(L, e) *= signed_scale;
            }
        }
        const int *last_row = p->row + ends[width - 1];
        int count = ends[width - 1] - ends[width - 2] - 1;
        const int least = first < p->border ? dense : 0;
        for (int owner = -1, columns; count > least; count -= columns) {
            pyfh_target to[4];
            columns = width > 1 && count - least >= 4 ? 4 : 1;
            for (int c = 0; c < columns; c++) {
                const int column = last_row[c - count];
                if (p->owner[column] != owner) owner = p->owner[column], back += count - c;
                to[c] = (pyfh_target){start[column + 1], back};
            }
            if (width == 1) pyfh_update(L, ends, 1, count, sign, to, 1);
            else if (columns == 1) pyfh_update(L, ends, width, count, sign, to, 1);
            else pyfh_update(L, ends, width, count, sign, to, 4);
        }
        const int all = next == p->negative || next == p->border;
        while (first < p->border && next - waiting >= (all ? 1 : PYFH_CORNER_BLOCK)) {
            const int block = next - waiting < PYFH_CORNER_BLOCK ? next - waiting : PYFH_CORNER_BLOCK;
            pyfh_update_run(L, start + waiting + 1, block, dense, sign, start + p->border + 1, dense);
            waiting += block;
        }
    }
}

/* In place, x becomes the solution of L'x = x, but for its last entry, which is taken as given. */
PYFH_VECTOR(pyfh_solve_back, (const pyfh_pattern *p, const double *L, double *x), (p, L, x)) {
    const int *start = p->start, *row = p->row;
    PYFH_EACH_MATRIX for (int j = p->size - 2; j >= 0; j--) {
        pyfh_quad a = PYFH_AT(x, j), b = {0};
        int e = start[j + 1] - 1;
        for (; e > start[j] + 1; e -= 2) {
            a -= PYFH_AT(L, e) * PYFH_AT(x, row[e]);
            b += PYFH_AT(L, e - 1) * PYFH_AT(x, row[e - 1]);
        }
        if (e > start[j]) a -= PYFH_AT(L, e) * PYFH_AT(x, row[e]);
        PYFH_AT(x, j) = (a - b) * PYFH_AT(L, start[j]);
    }
}

/* The same for Lx = x. */
PYFH_VECTOR(pyfh_solve_forward, (const pyfh_pattern *p, const double *L, double *x), (p, L, x)) {
    const int *start = p->start, *row = p->row;
    PYFH_EACH_MATRIX for (int j = 0; j < p->size - 1; j++) {
        const pyfh_quad solved = PYFH_AT(x, j) *= PYFH_AT(L, start[j]);
        for (int e = start[j] + 1; e < start[j + 1]; e++)
            PYFH_AT(x, row[e]) -= PYFH_AT(L, e) * solved;
    }
}

/* Gives the negative columns of x the values with which `solve_back` keeps their constraints, or
   applies the transpose of that map. A column's rows among them lie just before the border's. */
PYFH_VECTOR(pyfh_constrain, (const pyfh_pattern *p, const double *L, int transposed, double *x),
            (p, L, transposed, x)) {
    const pyfh_quad zero = {0};
    const int *start = p->start, *row = p->row, negative = p->negative, border = p->border;
    const int dense = p->size - border;
    if (negative < border) PYFH_EACH_MATRIX {
        for (int j = border - 1; transposed && j >= 0; j--) {
            pyfh_quad sum = zero;
            for (int e = start[j + 1] - dense - 1; e > start[j] && row[e] >= negative; e--)
                sum += PYFH_AT(L, e) * PYFH_AT(x, row[e]);
            if (j < negative) PYFH_AT(x, j) += sum;
            else PYFH_AT(x, j) = (PYFH_AT(x, j) - sum) * PYFH_AT(L, start[j]);
        }
        for (int j = negative; j < border; j++) PYFH_AT(x, j) = zero;
        for (int j = 0; !transposed && j < border; j++) {
            if (j + 12 < border) PYFH_PREFETCH(L + 4 * (ptrdiff_t)(start[j + 12] - dense - 1), 0);
            const pyfh_quad own = j < negative ? PYFH_AT(x, j) : -(PYFH_AT(x, j) *= PYFH_AT(L, start[j]));
            for (int e = start[j + 1] - dense - 1; e > start[j] && row[e] >= negative; e--)
                PYFH_AT(x, row[e]) += PYFH_AT(L, e) * own;
        }
    }
}

/* Overwrites the factor with the same entries of the inverse of the matrix less its last row and
   column (Takahashi, Fagan and Chen 1973). `square` is `side` by `side` zeros, which is room for
   the longest column. Each supernode works in its last rows, where the border's corner so stays. */
PYFH_VECTOR(pyfh_invert, (const pyfh_pattern *p, double *L, double *square, ptrdiff_t side),
            (p, L, square, side)) {
    const int *start = p->start;
    const pyfh_quad zero = {0};
    PYFH_EACH_MATRIX {
        PYFH_AT(L, start[p->size - 1]) = zero;
        for (int node = p->supernodes - 2; node >= 0; node--) {
            const int first = p->first[node], width = p->first[node + 1] - first;
            const ptrdiff_t m = start[first + 1] - start[first];
            const int *row = p->row + start[first], *back = p->back + p->back_start[node];
            double *Z = square + 4 * (side - m) * (side + 1);
            for (ptrdiff_t t = width, owner = -1; row[t] < p->border; t++) {
                if (p->owner[row[t]] != owner) owner = p->owner[row[t]], back += m - t;
                for (ptrdiff_t i = t; i < m; i++)
                    PYFH_AT(Z, t * side + i) = PYFH_AT(L, start[row[t] + 1] - back[i - m]);
            }
            for (ptrdiff_t j = width - 1; j >= 0; j--) {
                double *column = L + 4 * (start[first + j] - j), *out = Z + 4 * j * side;
                const pyfh_quad scale = PYFH_AT(column, j);
                pyfh_quad own = pyfh_sign(p, first) * scale;
                for (ptrdiff_t i = j + 1; i < m; i++) PYFH_AT(out, i) = zero;
                for (ptrdiff_t t = j + 1; t < m; t++) {
                    const double *line = Z + 4 * t * side;
                    const pyfh_quad weight = PYFH_AT(column, t);
                    pyfh_quad sum = PYFH_AT(out, t) + PYFH_AT(line, t) * weight;
                    for (ptrdiff_t i = t + 1; i < m; i++) {
                        sum += PYFH_AT(line, i) * PYFH_AT(column, i);
                        PYFH_AT(out, i) += PYFH_AT(line, i) * weight;
                    }
                    PYFH_AT(out, t) = -sum * scale;
                    own -= PYFH_AT(out, t) * weight;
                }
                PYFH_AT(out, j) = own * scale;
                for (ptrdiff_t i = j; i < m; i++) PYFH_AT(column, i) = PYFH_AT(out, i);
            }
        }
    }
}

/* out = Mx, for M stored by compressed rows. */
PYFH_VECTOR(pyfh_times,
            (int rows, const int *start, const int *column, const double *value, const double *x,
             double *out),
            (rows, start, column, value, x, out)) {
    PYFH_EACH_MATRIX for (int i = 0; i < rows; i++) {
        pyfh_quad a = {0};
        int e = start[i];
        if (e + 8 <= start[i + 1]) { /* four sums, which do not wait for each other */
            pyfh_quad b = {0}, c = {0}, d = {0};
            for (; e + 4 <= start[i + 1]; e += 4) {
                a += value[e] * PYFH_AT(x, column[e]), b += value[e + 1] * PYFH_AT(x, column[e + 1]);
                c += value[e + 2] * PYFH_AT(x, column[e + 2]), d += value[e + 3] * PYFH_AT(x, column[e + 3]);
            }
            a = (a + b) + (c + d);
        }
        for (; e < start[i + 1]; e++) a += value[e] * PYFH_AT(x, column[e]);
        PYFH_AT(out, i) = a;
    }
}

#endif
