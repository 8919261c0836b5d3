// Handing the blocks of a product to its epilogue.
#include "outlet.h"

static matrix stored_part(const outlet *outlet, const task *task, int64_t part, region block)
{
    const program *epilogue = outlet->epilogue;
    return corner((matrix){workspace_of(task) + outlet->workspace, epilogue->columns, 1},
                  part * epilogue->rows + block.rows.first, block.columns.first,
                  dtype_bytes(outlet->type));
}

void deliver(const outlet *outlet, const task *task, matrix result, region block, int64_t part)
{
    if (outlet->parts == 1)
        run_epilogue((runner *)task->scratch, result, block);
    else
        copy_block(task->queue, dtype_bytes(outlet->type), stored_part(outlet, task, part, block),
                   result, block.rows.count, block.columns.count);
}

static void add_parts(const void *state, const task *task)
{
    enum { PIECE = 4096 }; // elements: a sum that stays in L1
    const outlet *outlet = state;
    runner *epilogue = start_runner(outlet->epilogue, task, 0);
    element_loop *add = loops_for(task->queue, outlet->type)->instructions[NN_INSTR_ADD];
    int64_t columns = outlet->epilogue->columns;
    int64_t step = max(PIECE / columns, 1);
    span share = part_of(outlet->epilogue->rows, task->index, task->count, 1);
    for (int64_t done = 0; done < share.count; done += step) {
        region block = {{share.first + done, min(step, share.count - done)}, {0, columns}};
        matrix sum = stored_part(outlet, task, 0, block);
        for (int64_t part = 1; part < outlet->parts; part++)
            combine(add, dtype_bytes(outlet->type), sum.data,
                    stored_part(outlet, task, part, block).data, block.rows.count * columns);
        run_epilogue(epilogue, sum, block);
    }
}

void close_outlet(builder *builder, outlet *outlet)
{
    if (outlet->parts == 1)
        return;
    const program *epilogue = outlet->epilogue;
    int64_t count = epilogue->rows * epilogue->columns;
    outlet->workspace =
        reserve(&builder->workspace, outlet->parts * count * dtype_bytes(outlet->type));
    double cost = (double)count * (0.3 * (double)outlet->parts + epilogue->cost);
    add_job(builder, add_parts, outlet, count_tasks(builder, cost, epilogue->rows), cost,
            epilogue->scratch_bytes);
}
