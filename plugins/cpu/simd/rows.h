// Sums along a row, which the kernels that work a row at a time share.
#ifndef CPU_SIMD_ROWS_H
#define CPU_SIMD_ROWS_H

#include "exponential.h"

// A long sum is made in runs of this many elements, whose totals are added in double.
enum { RUN = 64 * LANES };

INLINE int64_t run_end(int64_t start, int64_t n)
{
    return start + RUN < n ? start + RUN : n;
}

// Ignores NaN, which the sum that follows carries instead.
static inline real largest(const real *x, int64_t n)
{
    vector most = splat(-INFINITY);
    for (int64_t i = 0; i < n; i += LANES)
        most = larger(load_some(x + i, n - i, -INFINITY), most);
    return largest_lane(most);
}

// The sum of exp(x - shift). The terms go to `y`, unless it is NULL.
static inline double sum_exponentials(real *y, const real *x, int64_t n, real shift)
{
    double total = 0;
    for (int64_t start = 0; start < n; start += RUN) {
        vector sum = {0};
        for (int64_t i = start; i < run_end(start, n); i += LANES) {
            vector term = bounded_exp(load_some(x + i, n - i, -INFINITY) - shift);
            sum += term;
            if (y)
                store_some(y + i, n - i, term);
        }
        total += add_lanes(sum);
    }
    return total;
}

// The sum of a, or of a * b.
INLINE double sum_row(const real *a, const real *b, int64_t n)
{
    double total = 0;
    for (int64_t start = 0; start < n; start += RUN) {
        vector sum = {0};
        for (int64_t i = start; i < run_end(start, n); i += LANES)
            sum += load_some(a + i, n - i, 0) * (b ? load_some(b + i, n - i, 0) : splat(1));
        total += add_lanes(sum);
    }
    return total;
}

#endif
