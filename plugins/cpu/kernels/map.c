// Map: a scalar program for each element of a domain, whose views may have any strides.
//
// The domain is seen as [rows, columns]. The columns are as many of the last axes as one stride
// leads through in every view, so dense operands make one long row; or more, if that leaves a tile
// in fewer pieces. A task owns a range of rows, or of columns if the rows are few, and runs the
// program on it a tile at a time (see program.h).
#include "kernels.h"

#include <string.h>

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

static bool is_stored(const nn_program *body, int32_t view)
{
    for (int32_t i = 0; i < body->instruction_count; i++)
        if (body->instructions[i]->opcode == NN_INSTR_STORE &&
            body->instructions[i]->number.integer == view)
            return true;
    return false;
}

// The elements of a tile that are moved in one go, in the view where they are fewest.
static int64_t piece_size(const nn_queue *queue, const nn_program *body, int32_t split)
{
    enum { TILE = 1024 };
    int64_t least = TILE;
    for (int32_t i = 0; i < body->view_count; i++) {
        const nn_view *view = body->views[i];
        axis_run rows = merge_axes(view, 0, split, NN_NONE);
        axis_run columns = merge_axes(view, split, view->rank, NN_NONE);
        int64_t width = count_elements(view, split, view->rank);
        if (width <= TILE && rows.count == 1 && rows.strides[0] == 0)
            continue; // it is not moved for each tile
        bool whole = view->slot != NN_NONE && suits_shuffles(queue, &columns, view->dtype) &&
                     !is_stored(body, i);
        least = min(least,
                    min(max(TILE / width, 1), rows.sizes[0]) * (whole ? width : columns.sizes[0]));
    }
    return least;
}

static int32_t choose_split(const nn_queue *queue, const nn_launch *launch)
{
    enum { LARGE_PIECE = 256 }; // takes longer to move than to find
    const nn_program *body = launch->body;
    int32_t split = body->domain.rank - 1;
    if (launch->sums)
        return split;
    while (split > 0 && lines_up(body, split - 1))
        split--;
    for (int32_t other = split - 1; other > 0 && piece_size(queue, body, split) < LARGE_PIECE;
         other--)
        if (piece_size(queue, body, other) > piece_size(queue, body, split))
            split = other;
    return split;
}

// A gradient that is scattered into starts as zeros. The C library writes those without first
// reading each cache line.
static bool only_clears(const nn_program *body)
{
    const nn_instruction *first = body->instructions[0];
    if (body->instruction_count != 2 || body->view_count != 1 ||
        first->opcode != NN_INSTR_CONSTANT || first->number.integer != 0)
        return false;
    axis_run run = merge_axes(body->views[0], 0, body->domain.rank, NN_NONE);
    return run.count == 1 && run.strides[0] == 1 && body->views[0]->shift == NN_NONE;
}

static void clear(const void *state, const task *task)
{
    const nn_view *view = state;
    int64_t bytes = count_elements(view, 0, view->rank) * dtype_bytes(view->dtype);
    span share = part_of(bytes, task->index, task->count, CACHE_LINE);
    memset(address_of(task, view) + share.first, 0, (size_t)share.count);
}

void plan_map(builder *builder)
{
    const nn_program *source = builder->launch->body;
    if (only_clears(source)) {
        double cost = 0.25 * (double)count_elements(source->views[0], 0, source->domain.rank);
        add_job(builder, clear, source->views[0], count_tasks(builder, cost, INT32_MAX), cost, 0);
        return;
    }
    int32_t split = choose_split(builder->queue, builder->launch);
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
