// Map: a scalar program for each element of a domain, whose views may have any strides.
//
// The domain is seen as [rows, columns]. The columns are as many of the last axes as one stride
// leads through in every view, so dense operands make one long row. A task owns a range of rows,
// or of columns if the rows are few, and runs the program on it a tile at a time (see program.h).
#include "kernels.h"

region share_of_domain(const task *task, int64_t rows, int64_t columns)
{
    if (rows < 4 * task->count && columns > rows)
        return (region){{0, rows}, part_of(columns, task->index, task->count, GRAIN)};
    int64_t multiple = rows >= 8 * GRAIN * task->count ? GRAIN : 1;
    return (region){part_of(rows, task->index, task->count, multiple), {0, columns}};
}

// An update selects each old value if there is a fault, which is a quarter of Adam's time. So it is
// also compiled without those selections.
typedef struct versions {
    const program *faultless, *general;
} versions;

static void map(const void *state, const task *task)
{
    const versions *plan = state;
    bool faulted = atomic_load_explicit(&task->queue->faulted, memory_order_relaxed);
    const program *body = faulted ? plan->general : plan->faultless;
    runner *runner = start_runner(body, task, 0);
    region share = share_of_domain(task, body->rows, body->columns);
    if (share.rows.count > 0 && share.columns.count > 0)
        run_block(runner, share);
}

// Whether one stride leads through the axes from `first` on, in every view.
static bool lines_up(const nn_program *body, int32_t first)
{
    for (int32_t i = 0; i < body->view_count; i++)
        if (merge_axes(body->views[i], first, body->domain.rank, NN_NONE).count > 1)
            return false;
    return true;
}

void plan_map(builder *builder)
{
    const nn_program *source = builder->launch->body;
    int32_t split = source->domain.rank - 1;
    while (split > 0 && !builder->launch->sums && lines_up(source, split - 1))
        split--;
    versions *plan = plan_memory(builder, sizeof *plan);
    const program *body = plan->faultless =
        compile_program(builder, source, (program_layout){.split = split, .faultless = true});
    plan->general = body->tests_fault
                        ? compile_program(builder, source, (program_layout){.split = split})
                        : body;
    int64_t count = body->rows * body->columns;
    double cost = program_cost(body);
    add_job(builder, map, plan, count_tasks(builder, cost, count / GRAIN), cost,
            max(body->scratch_bytes, plan->general->scratch_bytes));
}
