// Softmax, its gradient, and cross-entropy, in f32 and f64. x, y, dy and dx are [rows, n] and
// dense; cross-entropy turns logits [rows, n] and targets [rows] into one loss a row.
//
// A task owns a range of rows (see kernels/rows.c). Softmax passes over a row three times: for the
// largest element, for the sum of exp(x - largest), and to normalise. Subtracting the largest keeps
// exp from overflowing. The second pass leaves its terms in y, so each exp is computed once.
// Cross-entropy needs only the first two passes, and stores no probabilities.
#include "kernels/rows.h"
#include "simd/rows.h"

static void softmax(const task *task, void *out, int64_t row, int64_t n)
{
    real *y = out;
    const real *x = (const real *)input_of(task, 0) + row * n;
    bool logarithm = task->launch->attributes[0].integer == 1;
    real most = largest(x, n);
    if (isinf(most)) {
        for (int64_t i = 0; i < n; i++)
            y[i] = NAN;
        return;
    }
    real sum = (real)sum_exponentials(logarithm ? NULL : y, x, n, most);
    real log_sum = logarithm ? BY_WIDTH(logf, log)(sum) : 0;
    real scale = 1 / sum;
    for (int64_t i = 0; i < n; i += LANES)
        store_some(y + i, n - i,
                   logarithm ? load_some(x + i, n - i, 0) - most - log_sum
                             : load_some(y + i, n - i, 0) * scale);
}

void EACH_WIDTH(plan_softmax)(builder *builder)
{
    plan_rows(builder, softmax, 12);
}

// dx = y * (dy - sum(dy * y)), and for log-softmax dx = dy - exp(y) * sum(dy).
static void softmax_grad(const task *task, void *out, int64_t row, int64_t n)
{
    const real *dy = (const real *)input_of(task, 0) + row * n;
    const real *y = (const real *)input_of(task, 1) + row * n;
    bool logarithm = task->launch->attributes[0].integer == 1;
    real sum = (real)(logarithm ? sum_row(dy, NULL, n) : sum_row(dy, y, n));
    for (int64_t i = 0; i < n; i += LANES) {
        vector g = load_some(dy + i, n - i, 0);
        vector p = load_some(y + i, n - i, 0);
        store_some((real *)out + i, n - i, logarithm ? g - vector_exp(p) * sum : p * (g - sum));
    }
}

void EACH_WIDTH(plan_softmax_grad)(builder *builder)
{
    plan_rows(builder, softmax_grad, 8);
}

static double logsumexp(const real *x, int64_t n)
{
    real most = largest(x, n);
    if (!isinf(most))
        return most + BY_WIDTH(logf, log)((real)sum_exponentials(NULL, x, n, most));
    // Less an infinity, the row would hold NaN whether or not x does.
    for (int64_t i = 0; i < n; i++)
        if (isnan(x[i]))
            return NAN;
    return most;
}

static void cross_entropy(const task *task, void *loss, int64_t row, int64_t n)
{
    const nn_view *targets = task->launch->inputs[1];
    const real *logits = (const real *)input_of(task, 0) + row * n;
    int64_t at = row * targets->strides[0];
    int64_t target = targets->dtype == NN_I64 ? ((const int64_t *)input_of(task, 1))[at]
                                              : ((const int32_t *)input_of(task, 1))[at];
    double total = logsumexp(logits, n);
    bool ignored = target == task->launch->attributes[0].integer;
    bool valid = target >= 0 && target < n;
    if (!valid && !ignored)
        record_fault(task, target, n);
    *(real *)loss = valid && !ignored ? (real)(total - logits[target]) : 0;
    ((real *)output_of(task, 1))[row] = (real)total;
}

void EACH_WIDTH(plan_cross_entropy)(builder *builder)
{
    plan_rows(builder, cross_entropy, 10)->result_bytes = sizeof(real);
}
