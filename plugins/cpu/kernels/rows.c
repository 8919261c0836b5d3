// Softmax, cross-entropy and layer norm, which share out whole rows.
#include "kernels.h"

typedef struct rowwise rowwise;

// Computes one row, which in the first input starts at byte `offset`. Its first output goes to `y`.
typedef void row_function(const rowwise *plan, const task *task, char *y, int64_t row,
                          int64_t offset);

struct rowwise {
    row_function *function;
    const row_routines *routines;
    nn_dtype dtype;
    int64_t rows, n;
    int64_t band; // rows that go to the epilogue at once
    int64_t result_bytes;
    const program *epilogue; // or NULL
};

static void run_rows(const void *state, const task *task)
{
    const rowwise *plan = state;
    int64_t row_bytes = plan->n * dtype_bytes(plan->dtype);
    runner *epilogue = plan->epilogue ? start_runner(plan->epilogue, task, 0) : NULL;
    span share = part_of(plan->rows, task->index, task->count, 1);
    for (int64_t done = 0; done < share.count; done += plan->band) {
        span rows = {share.first + done, min(plan->band, share.count - done)};
        char *y = epilogue ? task->scratch + plan->epilogue->scratch_bytes
                           : output_of(task, 0) + rows.first * plan->result_bytes;
        for (int64_t i = 0; i < rows.count; i++)
            plan->function(plan, task, y + i * plan->result_bytes, rows.first + i,
                           (rows.first + i) * row_bytes);
        if (epilogue)
            run_epilogue(epilogue, (matrix){y, plan->n, 1}, (region){rows, {0, plan->n}});
    }
}

// `vector_cost` is in cycles.
static rowwise *plan_rows(builder *builder, row_function *function, double vector_cost)
{
    enum { ROW_OVERHEAD = 60 };
    const nn_view *x = builder->launch->inputs[0];
    const routines *kit = routines_for(builder->queue, x->dtype);
    int64_t row_bytes = x->sizes[1] * kit->bytes;
    rowwise *plan = plan_memory(builder, sizeof *plan);
    *plan = (rowwise){function,    kit->rows,   x->dtype,
                      x->sizes[0], x->sizes[1], max(builder->queue->l1_bytes / 4 / row_bytes, 1),
                      row_bytes,   NULL};
    double cost = (double)plan->rows *
                  (vector_cost * (double)divide_up(plan->n, kit->products->lanes) + ROW_OVERHEAD);
    int64_t scratch = 0;
    if (builder->launch->epilogue) {
        plan->epilogue = compile_epilogue(builder, 1, x->dtype);
        cost += whole_cost(plan->epilogue);
        if (plan->epilogue->transposes && row_bytes <= builder->queue->l2_bytes / GRAIN)
            plan->band = round_up(plan->band, GRAIN);
        scratch = plan->epilogue->scratch_bytes + plan->band * row_bytes;
    }
    add_job(builder, run_rows, plan, count_tasks(builder, cost, plan->rows), cost, scratch);
    return plan;
}

static void softmax(const rowwise *plan, const task *task, char *y, int64_t row, int64_t offset)
{
    (void)row;
    plan->routines->softmax(y, input_of(task, 0) + offset, plan->n,
                            task->launch->attributes[0].integer == 1);
}

void plan_softmax(builder *builder)
{
    plan_rows(builder, softmax, 12);
}

static void softmax_grad(const rowwise *plan, const task *task, char *dx, int64_t row,
                         int64_t offset)
{
    (void)row;
    plan->routines->softmax_grad(dx, input_of(task, 0) + offset, input_of(task, 1) + offset,
                                 plan->n, task->launch->attributes[0].integer == 1);
}

void plan_softmax_grad(builder *builder)
{
    plan_rows(builder, softmax_grad, 8);
}

static void cross_entropy(const rowwise *plan, const task *task, char *loss, int64_t row,
                          int64_t offset)
{
    const nn_view *targets = task->launch->inputs[1];
    const char *logits = input_of(task, 0) + offset;
    int64_t at = row * targets->strides[0];
    int64_t target = targets->dtype == NN_I64 ? ((const int64_t *)input_of(task, 1))[at]
                                              : ((const int32_t *)input_of(task, 1))[at];
    double total = plan->routines->logsumexp(logits, plan->n);
    bool ignored = target == task->launch->attributes[0].integer;
    bool valid = target >= 0 && target < plan->n;
    if (!valid && !ignored)
        record_fault(task, target, plan->n);
    write_real(loss, 0, plan->dtype,
               valid && !ignored ? total - read_real(logits, target, plan->dtype) : 0);
    write_real(output_of(task, 1), row, plan->dtype, total);
}

void plan_cross_entropy(builder *builder)
{
    rowwise *plan = plan_rows(builder, cross_entropy, 10);
    plan->result_bytes = dtype_bytes(plan->dtype);
}

static void layer_norm(const rowwise *plan, const task *task, char *y, int64_t row, int64_t offset)
{
    const nn_number *attributes = task->launch->attributes;
    row_statistics statistics =
        plan->routines->norm(y, input_of(task, 0) + offset, input_of(task, 1), input_of(task, 2),
                             plan->n, attributes[0].real, attributes[1].integer != 1);
    write_real(output_of(task, 1), row, plan->dtype, statistics.mean);
    write_real(output_of(task, 2), row, plan->dtype, statistics.rstd);
}

void plan_layer_norm(builder *builder)
{
    plan_rows(builder, layer_norm, 8);
}

static void layer_norm_grad(const rowwise *plan, const task *task, char *dx, int64_t row,
                            int64_t offset)
{
    row_statistics statistics = {read_real(input_of(task, 3), row, plan->dtype),
                                 read_real(input_of(task, 4), row, plan->dtype)};
    plan->routines->norm_grad(dx, input_of(task, 0) + offset, input_of(task, 1) + offset,
                              input_of(task, 2), plan->n, statistics,
                              task->launch->attributes[1].integer != 1);
}

void plan_layer_norm_grad(builder *builder)
{
    plan_rows(builder, layer_norm_grad, 8);
}
