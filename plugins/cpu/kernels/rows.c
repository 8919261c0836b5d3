// Sharing out the rows of x [rows, n]. A task owns a range of rows, and each row is computed by
// one thread, so no sum depends on the number of threads.
//
// A task takes a band of rows at a time, of a quarter of L1. It widens bf16 and f16 into the
// scratch, and the epilogue reads the results while they are still there. If the epilogue
// transposes, a band is a multiple of GRAIN rows where those fit in L2, so that its stores fill
// cache lines.
#include "rows.h"

typedef struct rowwise {
    row_kernel kernel;
    int64_t rows, n, band;
    int64_t bytes;                                         // of the compute type
    const program *epilogue;                               // or NULL
    int64_t input_offsets[MOST_ROW_INPUTS], result_offset; // in the scratch, or NN_NONE
} rowwise;

// An input [n] has a row stride of 0.
static matrix find_input(const rowwise *plan, const task *task, int32_t number, span rows)
{
    const nn_view *view = task->launch->inputs[number];
    matrix all = {input_of(task, number), view->rank == 2 ? plan->n : 0, 1};
    matrix band = corner(all, rows.first, 0, dtype_bytes(view->dtype));
    if (!is_narrow(view->dtype))
        return band;
    matrix wide = {task->scratch + plan->input_offsets[number], band.row_stride, 1};
    load_block(task->queue, view->dtype, wide, band, view->rank == 2 ? rows.count : 1, plan->n);
    return wide;
}

static void run_band(const rowwise *plan, const task *task, runner *epilogue, span rows)
{
    matrix inputs[MOST_ROW_INPUTS];
    for (int32_t k = 0; k < plan->kernel.input_count; k++)
        inputs[k] = find_input(plan, task, k, rows);
    const nn_view *output = task->launch->outputs[0];
    matrix stored = {0};
    if (!epilogue && !plan->kernel.gives_number)
        stored = corner((matrix){output_of(task, 0), plan->n, 1}, rows.first, 0,
                        dtype_bytes(output->dtype));
    matrix results = stored;
    if (plan->result_offset != NN_NONE)
        results = plan->kernel.gives_number
                      ? (matrix){task->scratch + plan->result_offset, 1, 0}
                      : (matrix){task->scratch + plan->result_offset, plan->n, 1};
    for (int64_t i = 0; i < rows.count; i++) {
        row row = {rows.first + i, plan->n, .result = corner(results, i, 0, plan->bytes).data};
        for (int32_t k = 0; k < plan->kernel.input_count; k++)
            row.inputs[k] = corner(inputs[k], i, 0, plan->bytes).data;
        plan->kernel.function(task, &row);
    }
    if (epilogue)
        run_epilogue(epilogue, results, (region){rows, {0, plan->n}});
    else if (stored.data && stored.data != results.data)
        store_block(task->queue, output->dtype, stored, results, rows.count, plan->n);
}

static void run_rows(const void *state, const task *task)
{
    const rowwise *plan = state;
    runner *epilogue = plan->epilogue ? start_runner(plan->epilogue, task, 0) : NULL;
    span share = part_of(plan->rows, task->index, task->count, 1);
    for (int64_t done = 0; done < share.count; done += plan->band)
        run_band(plan, task, epilogue,
                 (span){share.first + done, min(plan->band, share.count - done)});
}

static int64_t lay_out_scratch(const nn_launch *launch, rowwise *plan)
{
    int64_t total = plan->epilogue ? plan->epilogue->scratch_bytes : 0;
    int64_t band_bytes = plan->band * plan->n * plan->bytes;
    for (int32_t i = 0; i < plan->kernel.input_count; i++)
        plan->input_offsets[i] =
            is_narrow(launch->inputs[i]->dtype) ? reserve(&total, band_bytes) : NN_NONE;
    plan->result_offset = NN_NONE;
    if (plan->kernel.gives_number)
        plan->result_offset = reserve(&total, plan->band * plan->bytes);
    else if (plan->epilogue || is_narrow(launch->outputs[0]->dtype))
        plan->result_offset = reserve(&total, band_bytes);
    return total;
}

void plan_rows(builder *builder, row_kernel kernel)
{
    enum { ROW_OVERHEAD = 60 };
    const nn_view *x = builder->launch->inputs[0];
    const routines *simd = routines_for(builder->queue, x->dtype);
    int64_t row_bytes = x->sizes[1] * simd->bytes;
    rowwise *plan = plan_memory(builder, sizeof *plan);
    *plan = (rowwise){kernel, x->sizes[0], x->sizes[1],
                      max(builder->queue->l1_bytes / 4 / row_bytes, 1), .bytes = simd->bytes};
    double vectors = (double)divide_up(plan->n, simd->products->lanes);
    double cost = (double)plan->rows * (kernel.vector_cost * vectors + ROW_OVERHEAD);
    if (builder->launch->epilogue) {
        plan->epilogue = compile_epilogue(builder, 1, x->dtype);
        cost += program_cost(plan->epilogue);
        if (plan->epilogue->transposes && row_bytes <= builder->queue->l2_bytes / GRAIN)
            plan->band = round_up(plan->band, GRAIN);
    }
    add_job(builder, run_rows, plan, count_tasks(builder, cost, plan->rows), cost,
            lay_out_scratch(builder->launch, plan));
}
