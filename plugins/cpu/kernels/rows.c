// Sharing out the rows of x [rows, n]. A task owns a range of rows, and each row is computed by
// one thread, so no sum depends on the number of threads.
//
// With an epilogue, results gather in the scratch in bands of a quarter of L1, and the epilogue
// reads each band while it is still there. If the epilogue transposes, a band is a multiple of
// GRAIN rows where those fit in L2, so that its stores fill cache lines.
#include "rows.h"

static void run_rows(const void *state, const task *task)
{
    const rowwise *plan = state;
    runner *epilogue = plan->epilogue ? start_runner(plan->epilogue, task, 0) : NULL;
    span share = part_of(plan->rows, task->index, task->count, 1);
    for (int64_t done = 0; done < share.count; done += plan->band) {
        span rows = {share.first + done, min(plan->band, share.count - done)};
        char *y = epilogue ? task->scratch + plan->epilogue->scratch_bytes
                           : output_of(task, 0) + rows.first * plan->result_bytes;
        for (int64_t i = 0; i < rows.count; i++)
            plan->function(task, y + i * plan->result_bytes, rows.first + i, plan->n);
        if (epilogue)
            run_epilogue(epilogue, (matrix){y, plan->n, 1}, (region){rows, {0, plan->n}});
    }
}

rowwise *plan_rows(builder *builder, row_function *function, double vector_cost)
{
    enum { ROW_OVERHEAD = 60 };
    const nn_view *x = builder->launch->inputs[0];
    const routines *simd = routines_for(builder->queue, x->dtype);
    int64_t row_bytes = x->sizes[1] * simd->bytes;
    rowwise *plan = plan_memory(builder, sizeof *plan);
    *plan = (rowwise){function,    x->sizes[0],
                      x->sizes[1], max(builder->queue->l1_bytes / 4 / row_bytes, 1),
                      row_bytes,   NULL};
    double cost = (double)plan->rows *
                  (vector_cost * (double)divide_up(plan->n, simd->products->lanes) + ROW_OVERHEAD);
    int64_t scratch = 0;
    if (builder->launch->epilogue) {
        plan->epilogue = compile_epilogue(builder, 1, x->dtype);
        cost += program_cost(plan->epilogue);
        if (plan->epilogue->transposes && row_bytes <= builder->queue->l2_bytes / GRAIN)
            plan->band = round_up(plan->band, GRAIN);
        scratch = plan->epilogue->scratch_bytes + plan->band * row_bytes;
    }
    add_job(builder, run_rows, plan, count_tasks(builder, cost, plan->rows), cost, scratch);
    return plan;
}
