// Handing the blocks of a product to its epilogue.
#include "writeback.h"

static matrix stored_part(const writeback *writeback, const task *task, int64_t part, region block)
{
    const program *epilogue = writeback->epilogue;
    return corner((matrix){workspace_of(task) + writeback->workspace, epilogue->columns, 1},
                  part * epilogue->rows + block.rows.first, block.columns.first,
                  dtype_bytes(writeback->type));
}

void write_back(const writeback *writeback, const task *task, matrix result, region block,
                int64_t part)
{
    if (writeback->parts == 1)
        run_epilogue((runner *)task->scratch, result, block);
    else
        copy_block(task->queue, dtype_bytes(writeback->type),
                   stored_part(writeback, task, part, block), result, block.rows.count,
                   block.columns.count);
}

static void add_parts(const void *state, const task *task)
{
    enum { PIECE = 4096 }; // elements: a sum that stays in L1
    const writeback *writeback = state;
    runner *epilogue = start_runner(writeback->epilogue, task, 0);
    element_loop *add = loops_for(task->queue, writeback->type)->instructions[NN_INSTR_ADD];
    int64_t columns = writeback->epilogue->columns;
    int64_t step = max(PIECE / columns, 1);
    span share = part_of(writeback->epilogue->rows, task->index, task->count, 1);
    for (int64_t done = 0; done < share.count; done += step) {
        region block = {{share.first + done, min(step, share.count - done)}, {0, columns}};
        matrix sum = stored_part(writeback, task, 0, block);
        for (int64_t part = 1; part < writeback->parts; part++)
            combine(add, dtype_bytes(writeback->type), sum.data,
                    stored_part(writeback, task, part, block).data, block.rows.count * columns);
        run_epilogue(epilogue, sum, block);
    }
}

void close_writeback(builder *builder, writeback *writeback)
{
    if (writeback->parts == 1)
        return;
    const program *epilogue = writeback->epilogue;
    int64_t count = epilogue->rows * epilogue->columns;
    writeback->workspace =
        reserve(&builder->workspace, writeback->parts * count * dtype_bytes(writeback->type));
    double cost = (double)count * (0.3 * (double)writeback->parts + epilogue->cost);
    add_job(builder, add_parts, writeback, count_tasks(builder, cost, epilogue->rows), cost,
            epilogue->scratch_bytes);
}
