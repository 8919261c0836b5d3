// The softmax over a block of attention's scores, and its gradient.
#ifndef CPU_SIMD_SCORES_H
#define CPU_SIMD_SCORES_H

#include "rows.h"

enum { MOST_SCORE_ROWS = 4 * GRAIN };

// Rows that are padded to whole vectors. Row i sees the columns from first[i] to end[i] - 1, and
// the others become zero.
typedef struct score_block {
    char *data;
    int64_t rows, columns, stride;
    double scale; // still to be applied
    const int64_t *first, *end;
} score_block;

static inline void add_mask(real *scores, const real *terms, int64_t n, double scale)
{
    for (int64_t i = 0; i < n; i += LANES)
        store(scores + i, load(scores + i) * (real)scale + load(terms + i));
}

// Scales and caps a row. `slopes`, unless it is NULL, gets the derivatives of both steps together.
static inline void cap_scores(real *scores, real *slopes, int64_t n, double scale, double cap)
{
    for (int64_t i = 0; i < n; i += LANES) {
        vector unit = vector_tanh(load(scores + i) * (real)scale / (real)cap);
        store(scores + i, unit * (real)cap);
        if (slopes)
            store(slopes + i, (1 - unit * unit) * (real)scale);
    }
}

// The lanes of x, from column j on, that row i sees; and `fill` in the others.
INLINE vector if_seen(const score_block *block, int64_t i, int64_t j, vector x, real fill)
{
    if (__builtin_expect(j >= block->first[i] && j + LANES <= block->end[i], 1))
        return x;
    return choose(first_lanes(block->end[i] - j) & ~first_lanes(block->first[i] - j), x,
                  splat(fill));
}

// Turns scores into weights that are still to be multiplied by their row's factor, and gives each
// row's logsumexp. A row that sees nothing has the factor `when_blind`.
// Each pass goes through all rows, so that one row's sum across lanes overlaps the next row.
static inline void softmax_scores(const score_block *scores, void *totals, real *factors,
                                  real when_blind)
{
    const score_block block = *scores;
    real *shifts = totals;
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        vector most = splat(-INFINITY);
        for (int64_t j = 0; j < block.columns; j += LANES) {
            vector x = if_seen(&block, i, j, load(row + j) * (real)block.scale, -INFINITY);
            store(row + j, x);
            most = larger(x, most);
        }
        real shift = largest_lane(most);
        shifts[i] = shift == -INFINITY ? 0 : shift;
    }
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        factors[i] = (real)sum_exponentials(row, row, (block.columns + LANES - 1) / LANES * LANES,
                                            shifts[i]);
    }
    for (int64_t i = 0; i < block.rows; i++) {
        shifts[i] += BY_WIDTH(logf, log)(factors[i]);
        factors[i] = factors[i] == 0 ? when_blind : 1 / factors[i];
    }
}

// A logsumexp so large that the logarithm of the sum is lost in it, as when a mask of -1e9 hides
// all of a row's keys, leaves probabilities that add up to more than one. Gives what they then
// need.
static inline real lost_factor(const score_block *block, int64_t i, real total)
{
    const real *row = (real *)block->data + i * block->stride;
    if (!isfinite(total) || fabs((double)total) < BY_WIDTH(0x1p8, 0x1p16))
        return 1;
    vector sums = splat(0);
    for (int64_t j = 0; j < block->columns; j += LANES)
        sums += if_seen(block, i, j, bounded_exp(load(row + j) * (real)block->scale - total), 0);
    return 1 / add_lanes(sums);
}

// Computes the probabilities from the logsumexps, and turns their gradients dp into scale * p * (dp
// - delta).
static inline void score_grad(const score_block *scores, void *upstream, const void *totals,
                              const double *deltas, double scale)
{
    const score_block block = *scores;
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        real *dp = (real *)upstream + i * block.stride;
        real total = ((const real *)totals)[i];
        real delta = (real)deltas[i];
        real factor = lost_factor(&block, i, total);
        int64_t j = 0;
        for (; j < block.end[i] && total != -INFINITY; j += LANES) {
            vector p = factor * bounded_exp(load(row + j) * (real)block.scale - total);
            store(row + j, if_seen(&block, i, j, p, 0));
            store(dp + j, if_seen(&block, i, j, p * (load(dp + j) - delta) * (real)scale, 0));
        }
        for (; j < block.columns; j += LANES) {
            store(row + j, splat(0));
            store(dp + j, splat(0));
        }
    }
}

#endif
