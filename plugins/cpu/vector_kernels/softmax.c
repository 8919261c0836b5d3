// Softmax, its gradient, and cross-entropy. x, y, dy and dx are [rows, n] and
// dense; cross-entropy turns logits [rows, n] and targets [rows] into one loss a row.
//
// A task owns a range of rows (see kernels/rows.c). Softmax passes over a row three times: for the
// largest element, for the sum of exp(x - largest), and to normalise. Subtracting the largest keeps
// exp from overflowing. The second pass leaves its terms in y, so each exp is computed once.
// Cross-entropy needs only the first two passes, and stores no probabilities. If they are few, its
// epilogue makes the logits' gradient while the row is still in cache.
#include "kernels/rows.h"
#include "simd/rows.h"

static void softmax(const task *task, const row *row)
{
    int64_t n = row->n;
    real *y = row->result;
    const real *x = row->inputs[0];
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
    plan_rows(builder, (row_kernel){softmax, .input_count = 1, .vector_cost = 12});
}

// dx = y * (dy - sum(dy * y)), and for log-softmax dx = dy - exp(y) * sum(dy).
static void softmax_grad(const task *task, const row *row)
{
    int64_t n = row->n;
    const real *dy = row->inputs[0];
    const real *y = row->inputs[1];
    bool logarithm = task->launch->attributes[0].integer == 1;
    real sum = (real)(logarithm ? sum_row(dy, NULL, n) : sum_row(dy, y, n));
    for (int64_t i = 0; i < n; i += LANES) {
        vector g = load_some(dy + i, n - i, 0);
        vector p = load_some(y + i, n - i, 0);
        store_some((real *)row->result + i, n - i,
                   logarithm ? g - vector_exp(p) * sum : p * (g - sum));
    }
}

void EACH_WIDTH(plan_softmax_grad)(builder *builder)
{
    plan_rows(builder, (row_kernel){softmax_grad, .input_count = 2, .vector_cost = 8});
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

static void cross_entropy(const task *task, const row *row)
{
    int64_t n = row->n;
    const nn_view *targets = task->launch->inputs[1];
    const real *logits = row->inputs[0];
    int64_t at = row->number * targets->strides[0];
    int64_t target = targets->dtype == NN_I64 ? ((const int64_t *)input_of(task, 1))[at]
                                              : ((const int32_t *)input_of(task, 1))[at];
    double total = logsumexp(logits, n);
    bool ignored = target == task->launch->attributes[0].integer;
    bool valid = target >= 0 && target < n;
    if (!valid && !ignored)
        record_fault(task, target, n);
    ((real *)output_of(task, 0))[row->number] =
        valid && !ignored ? (real)(total - logits[target]) : 0;
    ((real *)output_of(task, 1))[row->number] = *(real *)row->result = (real)total;
}

void EACH_WIDTH(plan_cross_entropy)(builder *builder)
{
    plan_rows(builder, (row_kernel){cross_entropy, .input_count = 1, .vector_cost = 10,
                                    .gives_number = true});
}
