/* An object's likelihood at several points at once, one in each vector lane.
   This is the elimination of _noise.pyx, in a single pass and for the residuals alone. */
#ifndef PYFH_PHASE_LANES_H
#define PYFH_PHASE_LANES_H

#include "exp.h"

typedef double phase_lanes[PYFH_LANES];

typedef struct {
    ptrdiff_t apparitions, size, stations;
    int timed, blocked;
    const ptrdiff_t *apparition_night, *night_cell, *cell_row, *band, *station;
    const double *stated, *unit, *trust, *night_trust, *design;
} phase_rows;

/* The residuals of an H system, from each lane's H, G1 and G2. */
PYFH_VECTOR(phase_residuals,
            (const double *terms, const double *values, ptrdiff_t n, const double *h,
             const double *g1, const double *g2, double *out),
            (terms, values, n, h, g1, g2, out)) {
    phase_lanes first, second, third, level;
    PYFH_EACH_LANE(k) {
        first[k] = g1[k], second[k] = g2[k], third[k] = 1 - g1[k] - g2[k];
        level[k] = h[k];
    }
    /* In three short loops the processor overlaps more rows than in one long one. */
    for (ptrdiff_t i = 0; i < n; i++) {
        const double x = terms[4 * i], y = terms[4 * i + 1], z = terms[4 * i + 2];
        PYFH_EACH_LANE(k) out[PYFH_LANES * i + k] = first[k] * x + second[k] * y + third[k] * z;
    }
    for (ptrdiff_t i = 0; i < PYFH_LANES * n; i++) out[i] = pyfh_ln(out[i]);
    for (ptrdiff_t i = 0; i < n; i++) {
        double value = values[i], *row = out + PYFH_LANES * i;
        PYFH_EACH_LANE(k) row[k] = value - level[k] + 1.0857362047581296 * row[k];
    }
}

PYFH_INLINE void phase_add(double *to, const double *x, double factor) {
    PYFH_EACH_LANE(k) to[k] += factor * x[k];
}

/* Move a running product into a sum of logarithms, before it can overflow. */
PYFH_INLINE void phase_flush(double *product, double *sum) {
    PYFH_EACH_LANE(k) {
        sum[k] += pyfh_ln(product[k]);
        product[k] = 1;
    }
}

/* Integrate out the cells, nights and apparitions. `variances` has those of a night, an apparition
   and a cell, and then each band's scatter. The lower triangle of the dense system goes to
   `system_`, with its pull in a further row, and the log determinant plus chi-square goes to
   `deviance`. `room` takes a row for each effect and each cell. */
PYFH_VECTOR(phase_eliminate,
            (const phase_rows *rows, const double *variances, const double *residuals,
             double *system_, double *room, double *deviance),
            (rows, variances, residuals, system_, room, deviance)) {
    const phase_rows o = *rows;
    const ptrdiff_t size = o.size;
    const phase_lanes *variance = (const phase_lanes *)variances;
    const phase_lanes *r = (const phase_lanes *)residuals;
    phase_lanes *gram = (phase_lanes *)system_, *pull = gram + size * size;
    phase_lanes *seen = (phase_lanes *)room, *cell_weight = seen + size;
    phase_lanes sum = {0}, product;
    int factors = 0;
    PYFH_EACH_LANE(k) product[k] = 1;
    memset(gram, 0, (size + 1) * size * sizeof *gram);

    for (ptrdiff_t a = 0; a < o.apparitions; a++) {
        phase_lanes whole = {0}, whole_pull = {0}, gain, keeps, part;
        memset(seen, 0, size * sizeof *seen);
        for (ptrdiff_t night = o.apparition_night[a]; night < o.apparition_night[a + 1]; night++) {
            const ptrdiff_t start = o.night_cell[night], stop = o.night_cell[night + 1];
            phase_lanes total = {0}, total_pull = {0};
            for (ptrdiff_t c = start; c < stop; c++) {
                const ptrdiff_t band = o.band[o.cell_row[c]], b = 3 * band;
                const double u = o.design[2 * c], v = o.design[2 * c + 1];
                phase_lanes weight = {0}, own = {0};
                for (ptrdiff_t i = o.cell_row[c]; i < o.cell_row[c + 1]; i++) {
                    const double stated = o.stated[i], unit = o.unit[i], trust = o.trust[i];
                    PYFH_EACH_LANE(k) {
                        double spread = stated + unit * variance[3 + band][k], w = trust / spread;
                        product[k] *= spread;
                        weight[k] += w;
                        own[k] += w * r[i][k];
                        sum[k] += w * r[i][k] * r[i][k];
                    }
                    if (++factors >= 8) phase_flush(product, sum), factors = 0;
                }
                if (o.blocked) {
                    PYFH_EACH_LANE(k) {
                        double spread = 1 + weight[k] * variance[2][k];
                        sum[k] += pyfh_ln(spread) - variance[2][k] * own[k] * own[k] / spread;
                        weight[k] /= spread, own[k] /= spread;
                    }
                }
                phase_lanes *block = gram + b * size + b;
                phase_add(block[0], weight, u * u);
                phase_add(block[size], weight, u * v);
                phase_add(block[size + 1], weight, v * v);
                phase_add(block[2 * size], weight, u);
                phase_add(block[2 * size + 1], weight, v);
                phase_add(block[2 * size + 2], weight, 1);
                phase_add(pull[b], own, u);
                phase_add(pull[b + 1], own, v);
                phase_add(pull[b + 2], own, 1);
                phase_add(total, weight, 1);
                phase_add(total_pull, own, 1);
                PYFH_EACH_LANE(k) cell_weight[c][k] = weight[k];
            }
            if (!o.timed && !o.stations) continue;

            const double trust = o.night_trust[night];
            PYFH_EACH_LANE(k) {
                double spread = trust + total[k] * variance[0][k], inverse = 1 / spread;
                product[k] *= spread;
                gain[k] = variance[0][k] * inverse;
                keeps[k] = trust * inverse;
                whole[k] += keeps[k] * total[k];
                whole_pull[k] += keeps[k] * total_pull[k];
                sum[k] -= gain[k] * total_pull[k] * total_pull[k];
            }
            factors++;
            const ptrdiff_t s = size - o.stations + o.station[o.cell_row[start]];
            if (o.stations) {
                PYFH_EACH_LANE(k) {
                    gram[s * size + s][k] += keeps[k] * total[k];
                    seen[s][k] += keeps[k] * total[k];
                    pull[s][k] += keeps[k] * total_pull[k];
                }
            }
            for (ptrdiff_t c = start; c < stop; c++) {
                const ptrdiff_t band = o.band[o.cell_row[c]], b = 3 * band;
                const double x[3] = {o.design[2 * c], o.design[2 * c + 1], 1};
                const double *weight = cell_weight[c];
                PYFH_EACH_LANE(k) part[k] = keeps[k] * weight[k];
                for (int j = 0; j < 3; j++) phase_add(seen[b + j], part, x[j]);
                for (int j = 0; j < 3 && o.stations; j++)
                    phase_add(gram[s * size + b + j], part, x[j]);
                if (!o.timed) continue;
                PYFH_EACH_LANE(k) part[k] = gain[k] * weight[k] * total_pull[k];
                for (int j = 0; j < 3; j++) phase_add(pull[b + j], part, -x[j]);
                for (ptrdiff_t d = start; d <= c; d++) {
                    const ptrdiff_t other = o.band[o.cell_row[d]];
                    const double y[3] = {o.design[2 * d], o.design[2 * d + 1], 1};
                    phase_lanes *block = gram + b * size + 3 * other;
                    PYFH_EACH_LANE(k) part[k] = gain[k] * weight[k] * cell_weight[d][k];
                    for (int j = 0; j < 3; j++)
                        for (int m = 0; m < 3; m++)
                            if (m <= j || d < c) phase_add(block[j * size + m], part, -x[j] * y[m]);
                }
            }
        }
        if (!o.timed) continue;

        PYFH_EACH_LANE(k) {
            double spread = 1 + whole[k] * variance[1][k];
            gain[k] = variance[1][k] / spread;
            sum[k] += pyfh_ln(spread) - gain[k] * whole_pull[k] * whole_pull[k];
        }
        for (ptrdiff_t j = 0; j < size; j++) {
            PYFH_EACH_LANE(k) {
                part[k] = gain[k] * seen[j][k];
                pull[j][k] -= part[k] * whole_pull[k];
            }
            for (ptrdiff_t m = 0; m <= j; m++)
                PYFH_EACH_LANE(k) gram[j * size + m][k] -= part[k] * seen[m][k];
        }
    }
    phase_flush(product, sum);
    PYFH_EACH_LANE(k) deviance[k] = sum[k];
}

#endif
