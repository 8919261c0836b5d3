// Layer norm and RMS norm. x [rows, n], weight [n] and bias [n] give y [rows, n],
// and each row's mean and rstd = 1 / sqrt(variance + epsilon). All are dense.
//
// A task owns a range of rows (see kernels/rows.c). The variance has a pass of its own, over the
// distances from the mean, since mean(x^2) - mean(x)^2 cancels when the mean is large. The gradient
// reuses the saved mean and rstd, and takes both of its sums in one pass. It gives only dx: the
// gradients of weight and bias sum across rows, and are left to `reduce`.
#include "kernels/rows.h"
#include "simd/rows.h"

static void layer_norm(const task *task, const row *row)
{
    int64_t n = row->n;
    const real *x = row->inputs[0];
    const real *weight = row->inputs[1];
    const real *bias = row->inputs[2];
    double epsilon = task->launch->attributes[0].real;
    bool centred = task->launch->attributes[1].integer != 1;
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
        store_some((real *)row->result + i, n - i,
                   normal * load_some(weight + i, n - i, 0) + load_some(bias + i, n - i, 0));
    }
    ((real *)output_of(task, 1))[row->number] = mean;
    ((real *)output_of(task, 2))[row->number] = rstd;
}

void EACH_WIDTH(plan_layer_norm)(builder *builder)
{
    plan_rows(builder, (row_kernel){layer_norm, .input_count = 3, .vector_cost = 8});
}

// dx = rstd * (g - mean(g) - normal * mean(g * normal)), where g = dy * weight.
static void layer_norm_grad(const task *task, const row *row)
{
    int64_t n = row->n;
    const real *dy = row->inputs[0];
    const real *x = row->inputs[1];
    const real *weight = row->inputs[2];
    bool centred = task->launch->attributes[1].integer != 1;
    real mean = centred ? ((const real *)input_of(task, 3))[row->number] : 0;
    real rstd = ((const real *)input_of(task, 4))[row->number];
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
        store_some((real *)row->result + i, n - i, (g - average - normal * along) * rstd);
    }
}

void EACH_WIDTH(plan_layer_norm_grad)(builder *builder)
{
    plan_rows(builder, (row_kernel){layer_norm_grad, .input_count = 3, .vector_cost = 8});
}
