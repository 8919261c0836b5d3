// Softmax, cross-entropy and layer norm, which share out whole rows.
#include "kernels.h"

// A task's rows of operands shaped like the first input.
typedef struct row_share {
    const row_routines *routines;
    nn_dtype dtype;
    int64_t first, end;
    int64_t n, row_bytes;
} row_share;

static row_share share_rows(const task *task)
{
    const nn_view *x = task->launch->inputs[0];
    span rows = part_of(x->sizes[0], task->index, task->count, 1);
    return (row_share){routines_for(task->queue, x->dtype)->rows,
                       x->dtype,
                       rows.first,
                       rows.first + rows.count,
                       x->sizes[1],
                       x->sizes[1] * dtype_bytes(x->dtype)};
}

// `passes` is the cost of a vector, in cycles.
static void plan_rows(builder *builder, task_function *function, double passes)
{
    enum { ROW_OVERHEAD = 60 };
    const nn_view *x = builder->launch->inputs[0];
    int64_t vectors =
        divide_up(x->sizes[1], routines_for(builder->queue, x->dtype)->products->lanes);
    double cost = (double)x->sizes[0] * (passes * (double)vectors + ROW_OVERHEAD);
    add_job(builder, function, NULL, count_tasks(builder, cost, x->sizes[0]), cost, 0);
}

static void softmax(const void *state, const task *task)
{
    (void)state;
    row_share rows = share_rows(task);
    for (int64_t i = rows.first; i < rows.end; i++)
        rows.routines->softmax(output_of(task, 0) + i * rows.row_bytes,
                               input_of(task, 0) + i * rows.row_bytes, rows.n,
                               task->launch->attributes[0].integer == 1);
}

void plan_softmax(builder *builder)
{
    plan_rows(builder, softmax, 12);
}

static void softmax_grad(const void *state, const task *task)
{
    (void)state;
    row_share rows = share_rows(task);
    for (int64_t i = rows.first; i < rows.end; i++)
        rows.routines->softmax_grad(output_of(task, 0) + i * rows.row_bytes,
                                    input_of(task, 0) + i * rows.row_bytes,
                                    input_of(task, 1) + i * rows.row_bytes, rows.n,
                                    task->launch->attributes[0].integer == 1);
}

void plan_softmax_grad(builder *builder)
{
    plan_rows(builder, softmax_grad, 8);
}

static void cross_entropy(const void *state, const task *task)
{
    (void)state;
    row_share rows = share_rows(task);
    const nn_view *targets = task->launch->inputs[1];
    for (int64_t i = rows.first; i < rows.end; i++) {
        const char *logits = input_of(task, 0) + i * rows.row_bytes;
        int64_t at = i * targets->strides[0];
        int64_t target = targets->dtype == NN_I64 ? ((const int64_t *)input_of(task, 1))[at]
                                                  : ((const int32_t *)input_of(task, 1))[at];
        double total = rows.routines->logsumexp(logits, rows.n);
        bool ignored = target == task->launch->attributes[0].integer;
        bool valid = target >= 0 && target < rows.n;
        if (!valid && !ignored)
            record_fault(task, target, rows.n);
        write_real(output_of(task, 0), i, rows.dtype,
                   valid && !ignored ? total - read_real(logits, target, rows.dtype) : 0);
        write_real(output_of(task, 1), i, rows.dtype, total);
    }
}

void plan_cross_entropy(builder *builder)
{
    plan_rows(builder, cross_entropy, 10);
}

static void layer_norm(const void *state, const task *task)
{
    (void)state;
    row_share rows = share_rows(task);
    const nn_number *attributes = task->launch->attributes;
    for (int64_t i = rows.first; i < rows.end; i++) {
        row_statistics statistics = rows.routines->norm(
            output_of(task, 0) + i * rows.row_bytes, input_of(task, 0) + i * rows.row_bytes,
            input_of(task, 1), input_of(task, 2), rows.n, attributes[0].real,
            attributes[1].integer != 1);
        write_real(output_of(task, 1), i, rows.dtype, statistics.mean);
        write_real(output_of(task, 2), i, rows.dtype, statistics.rstd);
    }
}

void plan_layer_norm(builder *builder)
{
    plan_rows(builder, layer_norm, 8);
}

static void layer_norm_grad(const void *state, const task *task)
{
    (void)state;
    row_share rows = share_rows(task);
    for (int64_t i = rows.first; i < rows.end; i++) {
        row_statistics statistics = {read_real(input_of(task, 3), i, rows.dtype),
                                     read_real(input_of(task, 4), i, rows.dtype)};
        rows.routines->norm_grad(output_of(task, 0) + i * rows.row_bytes,
                                 input_of(task, 0) + i * rows.row_bytes,
                                 input_of(task, 1) + i * rows.row_bytes, input_of(task, 2), rows.n,
                                 statistics, task->launch->attributes[1].integer != 1);
    }
}

void plan_layer_norm_grad(builder *builder)
{
    plan_rows(builder, layer_norm_grad, 8);
}
