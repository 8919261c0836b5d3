// Softmax, layer norm and attention's scores, a row at a time.
#include "exponential.h"

// A long sum is made in runs of this many elements, whose totals are added in double.
enum { RUN = 64 * LANES };

INLINE int64_t run_end(int64_t start, int64_t n)
{
    return start + RUN < n ? start + RUN : n;
}

// Ignores NaN, which the sum that follows carries instead.
static real largest(const real *x, int64_t n)
{
    vector most = splat(-INFINITY);
    for (int64_t i = 0; i < n; i += LANES)
        most = larger(load_some(x + i, n - i, -INFINITY), most);
    return largest_lane(most);
}

// The sum of exp(x - shift). The terms go to `y`, unless it is NULL.
static double sum_exponentials(real *y, const real *x, int64_t n, real shift)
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

// Where the largest is infinite, the shifted row holds NaN whether or not x does.
static double finish_logsumexp(const real *x, int64_t n, real most, double sum)
{
    if (!isinf(most))
        return most + BY_WIDTH(logf, log)((real)sum);
    for (int64_t i = 0; i < n; i++)
        if (isnan(x[i]))
            return NAN;
    return most;
}

static double logsumexp(const void *x, int64_t n)
{
    real most = largest(x, n);
    return finish_logsumexp(x, n, most, sum_exponentials(NULL, x, n, most));
}

static double softmax(void *out, const void *in, int64_t n, bool logarithm)
{
    real *y = out;
    const real *x = in;
    real most = largest(x, n);
    if (isinf(most)) {
        double total = finish_logsumexp(x, n, most, 0);
        for (int64_t i = 0; i < n; i++)
            y[i] = NAN;
        return total;
    }
    real sum = (real)sum_exponentials(logarithm ? NULL : y, x, n, most);
    real log_sum = BY_WIDTH(logf, log)(sum);
    real scale = 1 / sum;
    for (int64_t i = 0; i < n; i += LANES)
        store_some(y + i, n - i,
                   logarithm ? load_some(x + i, n - i, 0) - most - log_sum
                             : load_some(y + i, n - i, 0) * scale);
    return (double)most + log_sum;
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

static double dot(const void *a, const void *b, int64_t n)
{
    return sum_row(a, b, n);
}

static void softmax_grad(void *out, const void *upstream, const void *result, int64_t n,
                         bool logarithm)
{
    const real *dy = upstream;
    const real *y = result;
    real sum = (real)(logarithm ? sum_row(dy, NULL, n) : dot(dy, y, n));
    for (int64_t i = 0; i < n; i += LANES) {
        vector g = load_some(dy + i, n - i, 0);
        vector p = load_some(y + i, n - i, 0);
        store_some((real *)out + i, n - i, logarithm ? g - vector_exp(p) * sum : p * (g - sum));
    }
}

// ---- Layer norm ---------------------------------------------------------------------------------

static row_statistics norm(void *out, const void *in, const void *weight, const void *bias,
                           int64_t n, double epsilon, bool centred)
{
    const real *x = in;
    real mean = centred ? (real)(sum_row(x, NULL, n) / (double)n) : 0;
    double squares = 0;
    for (int64_t start = 0; start < n; start += RUN) {
        vector sum = {0};
        for (int64_t i = start; i < run_end(start, n); i += LANES) {
            vector distance = load_some(x + i, n - i, mean) - mean;
            sum += distance * distance;
        }
        squares += add_lanes(sum);
    }
    real rstd = (real)(1 / sqrt(squares / (double)n + epsilon));
    for (int64_t i = 0; i < n; i += LANES) {
        vector normal = (load_some(x + i, n - i, 0) - mean) * rstd;
        store_some((real *)out + i, n - i,
                   normal * load_some((const real *)weight + i, n - i, 0) +
                       load_some((const real *)bias + i, n - i, 0));
    }
    return (row_statistics){mean, rstd};
}

// dx = rstd * (g - mean(g) - normal * mean(g * normal)), where g = dy * weight.
static void norm_grad(void *out, const void *upstream, const void *in, const void *weights,
                      int64_t n, row_statistics statistics, bool centred)
{
    const real *dy = upstream;
    const real *x = in;
    const real *weight = weights;
    real mean = centred ? (real)statistics.mean : 0;
    real rstd = (real)statistics.rstd;
    double total = 0;
    double total_along = 0;
    for (int64_t start = 0; start < n; start += RUN) {
        vector sum = {0};
        vector sum_along = {0};
        for (int64_t i = start; i < run_end(start, n); i += LANES) {
            vector g = load_some(dy + i, n - i, 0) * load_some(weight + i, n - i, 0);
            sum += g;
            sum_along += g * ((load_some(x + i, n - i, mean) - mean) * rstd);
        }
        total += add_lanes(sum);
        total_along += add_lanes(sum_along);
    }
    real average = centred ? (real)(total / (double)n) : 0;
    real along = (real)(total_along / (double)n);
    for (int64_t i = 0; i < n; i += LANES) {
        vector g = load_some(dy + i, n - i, 0) * load_some(weight + i, n - i, 0);
        vector normal = (load_some(x + i, n - i, 0) - mean) * rstd;
        store_some((real *)out + i, n - i, (g - average - normal * along) * rstd);
    }
}

// ---- Attention ----------------------------------------------------------------------------------

static void add_mask(void *row, const void *bias, int64_t n, double scale)
{
    real *scores = row;
    for (int64_t i = 0; i < n; i += LANES)
        store(scores + i, load(scores + i) * (real)scale + load((const real *)bias + i));
}

// The lanes from column j on that row i sees.
INLINE mask seen(const score_block *block, int64_t i, int64_t j)
{
    int64_t visible =
        (block->visible + i < block->columns ? block->visible + i : block->columns) - j;
    return first_lanes(visible < 0 ? 0 : visible < LANES ? visible : LANES);
}

// Each pass goes through all rows, so that one row's sum across lanes overlaps the next row.
static void weigh_scores(const score_block *scores, void *totals)
{
    const score_block block = *scores;
    real *shifts = totals;
    real sums[MOST_SCORE_ROWS] = {0};
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        vector most = splat(-INFINITY);
        for (int64_t j = 0; j < block.columns; j += LANES) {
            vector x =
                choose(seen(&block, i, j), load(row + j) * (real)block.scale, splat(-INFINITY));
            store(row + j, x);
            most = larger(x, most);
        }
        real shift = largest_lane(most);
        shifts[i] = shift == -INFINITY ? 0 : shift;
    }
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        sums[i] = (real)sum_exponentials(row, row, (block.columns + LANES - 1) / LANES * LANES,
                                         shifts[i]);
    }
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        real scale = sums[i] == 0 ? 0 : 1 / sums[i];
        for (int64_t j = 0; j < block.columns; j += LANES)
            store(row + j, load(row + j) * scale);
        shifts[i] += BY_WIDTH(logf, log)(sums[i]);
    }
}

static void score_grad(const score_block *scores, void *upstream, const void *totals,
                       const double *deltas, double scale)
{
    const score_block block = *scores;
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = (real *)block.data + i * block.stride;
        real *dp = (real *)upstream + i * block.stride;
        real total = ((const real *)totals)[i];
        real delta = (real)deltas[i];
        for (int64_t j = 0; j < block.columns; j += LANES) {
            mask inside = seen(&block, i, j) & (splat(total) != -INFINITY);
            vector p = bounded_exp(load(row + j) * (real)block.scale - total);
            store(row + j, choose(inside, p, splat(0)));
            store(dp + j, choose(inside, p * (load(dp + j) - delta) * (real)scale, splat(0)));
        }
    }
}

const row_routines NAMED(rows) = {logsumexp, softmax,      softmax_grad, norm, norm_grad,
                                  add_mask,  weigh_scores, score_grad,   dot};
